//! Has the other members of `nodes: auto` forget a node whose daemon has ended for good.

use futures_util::future::join_all;

use super::{Action, Outcome};
use crate::config::{Config, Node};
use crate::model::MemberState;
use crate::peers::{self, Failure};
use crate::stored::StateDirectory;

/// One member that hears it tells the rest. A failure is only a warning: the host is clean anyway.
pub(super) fn say(
    config: &Config,
    state: &StateDirectory,
    outcome: &mut Outcome,
) -> anyhow::Result<()> {
    let Some(stored) = state.members(config) else {
        return Ok(());
    };
    let mut others = stored.records;
    others.retain(|record| record.state == MemberState::Member && record.name != stored.name);
    if others.is_empty() {
        return Ok(());
    }
    let from_copy = |_| state.last_good()?.self_contained().read_secrets().ok();
    let settings = peers::Settings {
        me: stored.name.clone(),
        nodes: vec![Node::new(&stored.name, stored.address)].into(),
        port: config.peer_port,
        secrets: config
            .read_secrets()
            .map_or_else(from_copy, Some)
            .unwrap_or_default(),
    };
    let answers: Vec<Result<(), Failure>> = match outcome.dry_run {
        true => vec![Ok(())],
        false => {
            let calls = others
                .iter()
                .map(|it| peers::say_farewell(&settings, it.address));
            crate::runtime::build()?.block_on(join_all(calls))
        }
    };
    let name = &stored.name;
    match &answers[..] {
        [Err(failure), rest @ ..] if rest.iter().all(Result::is_err) => outcome.warnings.push(format!(
            "no other member could be told that {name} has left ({}: {failure}); run `kubeha-lb \
             forget {name}` on one of them",
            others[0].name
        )),
        _ => outcome.record(format!("{name} from the members"), Action::Remove),
    }
    Ok(())
}
