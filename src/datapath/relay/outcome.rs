//! Tells the pool whether a backend served a connection or failed it. It makes no system call.

use std::time::{Duration, Instant};

use super::client::ClientSocket;
use super::context::Context;
use super::duplex::{Duplex, StallWatch};
use super::ending::{Ending, Need};
use crate::pool::{Balancer, Client, Failure, FailureKind};

/// An apiserver closes as soon as its client has. If it stays quiet for this long instead, its
/// close is stuck behind packets that never arrive, and the client has given up on those.
const STALL: Duration = Duration::from_secs(2);

/// For a connection that has nothing to do. Returns what it needs next.
pub(super) fn watch(client: &ClientSocket, duplex: &mut Duplex, context: &Context) -> Need {
    let [client_closed, _] = duplex.closes();
    // A backend with bytes or a close that we have yet to pass on is waiting for the client.
    if !client_closed || duplex.backend.readable || duplex.backend.hung_up {
        return Need::Events;
    }
    let closed = match duplex.stall {
        StallWatch::Unarmed => context.now,
        StallWatch::ClientClosed(at) => at,
        StallWatch::Reported => return Need::Events,
    };
    let due = closed.max(duplex.last_active) + STALL;
    if context.now < due {
        duplex.stall = StallWatch::ClientClosed(closed);
        return Need::WakeAt(due);
    }
    duplex.stall = StallWatch::Reported;
    if let Client::Regular(ip) = client.kind {
        let failure = Failure {
            kind: FailureKind::Stall,
            opened: client.arrived,
            failed: closed,
        };
        let pool = &context.shared.pool;
        pool.decide(|balancer| balancer.failed(ip, duplex.target.id, failure, context.now));
    }
    Need::Events
}

pub(super) fn report(
    balancer: &mut Balancer,
    client: &ClientSocket,
    duplex: &Duplex,
    ending: Ending,
    now: Instant,
) {
    let Client::Regular(ip) = client.kind else {
        return;
    };
    let (backend, served) = (duplex.target.id, duplex.served());
    match ending {
        Ending::ClientClosed | Ending::BackendClosed if served.bytes_from_backend > 0 => {
            balancer.served(ip, backend);
            if let StallWatch::Reported = duplex.stall {
                balancer.recovered(ip, backend);
            }
        }
        // After a close, a reset is the usual answer to the other side's last words.
        Ending::BackendReset if duplex.closes() == [false; 2] => {
            let failure = Failure {
                kind: FailureKind::Reset,
                opened: client.arrived,
                failed: now,
            };
            balancer.failed(ip, backend, failure, now);
        }
        _ => {}
    }
}
