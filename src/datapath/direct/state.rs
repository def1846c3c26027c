//! Puts the paths of both IP families into one status.

use std::net::IpAddr;

use super::mailbox::State;
use super::plan::RelayCause;
use super::settings::Settings;
use crate::model::{Alarm, AlarmKind, DirectView, Forwarding, ForwardingStatus, PathCause};

const DIRECT_REASON: &str = "`forwarding` is `direct`, and steered packets get through";

/// `families` has a VIP of each family, first the one that matters most, and why that family's
/// new connections take the relay.
pub fn summarise(
    settings: &Settings,
    families: &[(IpAddr, Option<RelayCause>)],
    view: Option<DirectView>,
) -> State {
    let first = settings
        .relay_cause()
        .or_else(|| families.first()?.1.clone());
    let status = ForwardingStatus {
        configured: settings.configured,
        ..ForwardingStatus::default()
    };
    let status = match (first, families.get(1)) {
        (Some((cause, reason)), _) => ForwardingStatus {
            cause,
            reason,
            ..status
        },
        (None, Some((vip, Some((_, reason))))) => ForwardingStatus {
            path: Forwarding::Direct,
            reason: format!(
                "`forwarding` is `direct`; clients of {vip} take the relay, because {reason}"
            ),
            ..status
        },
        (None, _) => ForwardingStatus {
            path: Forwarding::Direct,
            reason: DIRECT_REASON.into(),
            ..status
        },
    };
    let is_wanted = settings.relay_cause().is_none();
    let mut causes = families.iter().filter_map(|(_, cause)| cause.as_ref());
    let fault = causes
        .find(|(cause, _)| is_wanted && matches!(cause, PathCause::Kernel | PathCause::Blocked));
    let alarm = fault.map(|(_, reason)| Alarm {
        kind: AlarmKind::DirectUnavailable,
        message: format!("new connections take the relay, because {reason}"),
    });
    State {
        status,
        view: view.filter(|_| is_wanted),
        alarm,
    }
}
