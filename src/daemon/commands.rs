//! What operators ask of the running cluster.

use std::net::IpAddr;
use std::time::{Instant, SystemTime};

use tokio::sync::oneshot;
use tracing::info;

use super::state::Daemon;
use crate::election::Event;
use crate::model::{
    AdminState, BackendStatus, Channel, Command, Impairment, Outcome, Override, Role, TurnStage,
    Turns,
};
use crate::peers::Message;
use crate::pool::Overrides;

impl Daemon {
    pub(super) fn execute(&mut self, command: Command, reply: oneshot::Sender<Outcome>) {
        let outcome = match command {
            Command::SetState {
                backend,
                state,
                force,
            } => self.set_state(&backend, state, force),
            Command::SetWeight { backend, weight } => self.set_weight(&backend, weight),
            Command::CloseConnections { backend } => self.close_connections(backend),
            Command::Rebalance => Ok(self.rebalance()),
            Command::Turn(stage) => self.queue_for_turn(stage),
            Command::StepDown { to } => match self.step_down(to) {
                Ok(to) => {
                    let was_holder = self.role() == Some(Role::Holder);
                    self.step_downs.add(to, was_holder, reply);
                    return self.answer_step_downs();
                }
                Err(refusal) => Err(refusal),
            },
        };
        let _ = reply.send(outcome);
    }

    fn set_state(&mut self, backend: &str, state: AdminState, force: bool) -> Outcome {
        let is_remembered = self.api.pool.overrides().changed_on(backend).is_some();
        let backends = match self.backends_including(backend) {
            Err(_) if is_remembered && state == AdminState::Enabled => {
                self.change_override(backend, |old| Override { state, ..old });
                return Ok(format!(
                    "{backend} is not in this node's config, and is no longer drained {}",
                    self.reach()
                ));
            }
            backends => backends?,
        };
        let mut usable = backends.iter().filter(|one| one.is_usable());
        let is_last =
            usable.next().is_some_and(|one| one.name == backend) && usable.next().is_none();
        if is_last && state != AdminState::Enabled && !force {
            return Err(format!(
                "{backend} is the last usable backend; bring another back first, \
                 or run `kubeha-lb drain --force`"
            ));
        }
        self.change_override(backend, |old| Override { state, ..old });
        Ok(format!("{backend} {} {}", in_words(state), self.reach()))
    }

    fn set_weight(&mut self, backend: &str, weight: u16) -> Outcome {
        self.backends_including(backend)?;
        // Back at its configured weight, a backend follows the file again.
        let config = self.config();
        let is_configured = config
            .backends
            .iter()
            .any(|one| one.name == backend && one.weight == weight);
        self.change_override(backend, |old| Override {
            weight: (!is_configured).then_some(weight),
            ..old
        });
        Ok(format!("{backend} has weight {weight} {}", self.reach()))
    }

    fn change_override(&mut self, backend: &str, change: impl FnOnce(Override) -> Override) {
        let (pool, me) = (&self.api.pool, &self.identity.name);
        let before = pool.overrides();
        let value = change(before.get(backend));
        let wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        pool.set_override(
            backend,
            value,
            me,
            wall_clock.as_millis() as u64,
            Instant::now(),
        );
        self.on_overrides_changed(&before);
    }

    /// Logs what differs from `before`, stores the overrides, and gives them to the peers.
    pub(super) fn on_overrides_changed(&self, before: &Overrides) {
        let overrides = self.api.pool.overrides();
        for backend in &self.config().backends {
            let name = &backend.name;
            let (old, new) = (before.get(name), overrides.get(name));
            let Some(node) = overrides.changed_on(name) else {
                continue;
            };
            let cause = match overrides.has_ended(name) {
                true => "since it had left the config".to_owned(),
                false => format!("as an operator asked on {node}"),
            };
            if new.state != old.state {
                let state = in_words(new.state);
                info!("backend {name} {state}, {cause}");
            }
            if new.weight != old.weight {
                let weight = new.weight.unwrap_or(backend.weight);
                info!("backend {name} has weight {weight}, {cause}");
            }
        }
        self.state_file.save(&overrides);
        self.channel.broadcast(Message::Overrides(overrides));
    }

    fn close_connections(&self, backend: String) -> Outcome {
        self.backends_including(&backend)?;
        self.api.close_connections(&backend);
        let outcome = format!("closed the connections to {backend} {}", self.reach());
        self.channel
            .broadcast(Message::CloseConnections { backend });
        Ok(outcome)
    }

    fn rebalance(&self) -> String {
        self.channel.broadcast(Message::Rebalance);
        let (surplus, rate) = (
            self.api.pool.rebalance(Instant::now()),
            self.config().rebalance.rate,
        );
        // A backup has no counts of its own to go by, unless it forwards directly.
        let knows_counts =
            self.api.direct.has_rules() || self.role().is_none_or(|role| role == Role::Holder);
        let reach = self.reach();
        match (surplus, knows_counts) {
            (0, true) => "connections are already even; nothing to close".into(),
            (0, false) => format!("closing surplus connections at {rate} a second {reach}"),
            _ if self.api.direct.has_rules() => {
                format!("closing {surplus} surplus connections at {rate} a second {reach}")
            }
            _ => format!("closing {surplus} surplus connections at {rate} a second"),
        }
    }

    fn queue_for_turn(&mut self, stage: TurnStage) -> Outcome {
        let peers = self.channel.statuses(&self.config()).into_iter();
        let shown = peers.filter_map(|peer| peer.view?.turns);
        let elsewhere = shown.flat_map(Turns::into_values);
        (self.turns).on_own(&self.identity.name, stage, elsewhere, Instant::now());
        self.publish_view();
        Ok(format!("noted {}", self.reach()))
    }

    fn backends_including(&self, name: &str) -> Result<Vec<BackendStatus>, String> {
        let backends = self.api.pool.backend_statuses(Instant::now());
        if backends.iter().any(|backend| backend.name == name) {
            return Ok(backends);
        }
        let names: Vec<&str> = backends
            .iter()
            .map(|backend| backend.name.as_str())
            .collect();
        Err(format!(
            "no backend is named {name}; the backends are {}",
            names.join(", ")
        ))
    }

    /// Which nodes a command has reached.
    fn reach(&self) -> String {
        let peers = self.channel.statuses(&self.config());
        let missing = peers.iter().filter(|peer| peer.channel != Channel::Up);
        let names: Vec<&str> = missing.map(|peer| peer.name.as_str()).collect();
        if !self.channel.is_on() {
            "on this node only, since there is no peer channel (it needs `secret` and `nodes`)"
                .into()
        } else if names.is_empty() {
            "on every node".into()
        } else {
            format!(
                "on every node but {}, which can't be reached now",
                names.join(" and ")
            )
        }
    }

    /// Starts the move, and returns the address of the chosen node, if one was.
    fn step_down(&mut self, to: Option<String>) -> Result<Option<IpAddr>, String> {
        if self.vip.is_none() {
            return Err("no `vip` is configured, so there is nothing to hand over".into());
        }
        let Some(name) = to else {
            self.tell_election(Event::StepDown);
            return Ok(None);
        };
        let config = self.config();
        let Some(address) = self.address_of(&name) else {
            let names: Vec<&str> = config.nodes.iter().map(|node| node.name.as_str()).collect();
            return Err(format!(
                "no node is named {name}; the nodes are {}",
                names.join(", ")
            ));
        };
        let peers = self.channel.statuses(&config);
        let mut views = peers.iter().filter_map(|peer| peer.view.as_ref());
        let shared = self
            .view()
            .impairment()
            .filter(|own| views.all(|it| it.impairment() == Some(*own)));
        let view = match peers.into_iter().find(|peer| peer.name == name) {
            Some(peer) => peer.view,
            None => Some(self.view()),
        };
        // Where every node has the same trouble, it is no reason to prefer one.
        let is_worse = |it: &Impairment| it.is_proven() && shared != Some(*it);
        match view {
            _ if !self.channel.is_on() => Err(
                "choosing a node needs the peer channel; set `secret`, or leave out --to".into(),
            ),
            None => Err(format!(
                "{name} can't be reached on the peer channel; see `kubeha-lb status`"
            )),
            Some(view) if view.priority == 0 => Err(format!(
                "{name} has priority 0, so it never holds the VIP; choose another node"
            )),
            Some(view) if let Some(why) = view.impairment().filter(is_worse) => Err(format!(
                "clients could not reach the VIP on {name}, since {why}; see `kubeha-lb status` there"
            )),
            Some(view) if view.role == Role::Fault => Err(format!(
                "{name} can't hold the VIP now; see `kubeha-lb status` there"
            )),
            Some(_) => {
                self.tell_election(Event::MoveTo(address));
                self.channel.broadcast(Message::StepDown { to: Some(name) });
                Ok(Some(address))
            }
        }
    }

    pub(super) fn answer_step_downs(&mut self) {
        if let Some(standing) = self.standing {
            let holder = standing.holder.map(|address| self.name_of(address));
            self.step_downs
                .on_standing(standing, &self.identity.name, holder.as_deref());
        }
    }
}

fn in_words(state: AdminState) -> &'static str {
    match state {
        AdminState::Enabled => "is back in service",
        AdminState::Drain => "is draining",
        AdminState::Maintenance => "is in maintenance",
    }
}
