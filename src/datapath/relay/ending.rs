//! Why a client's connection ended, or what it needs in order to go on.

use std::time::Instant;

use crate::datapath::access_log::eviction_label;
use crate::pool::Cause;

/// Why a client got no backend, or lost it to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rejection {
    NoBackend,
    ConnectFailed,
    QueueFull,
    QueueTimeout,
    OutOfResources,
    GaveWay,
}

impl Rejection {
    pub const ALL: [Self; 6] = [
        Self::NoBackend,
        Self::ConnectFailed,
        Self::QueueFull,
        Self::QueueTimeout,
        Self::OutOfResources,
        Self::GaveWay,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::NoBackend => "no-backend",
            Self::ConnectFailed => "connect-failed",
            Self::QueueFull => "queue-full",
            Self::QueueTimeout => "queue-timeout",
            Self::OutOfResources => "out-of-resources",
            Self::GaveWay => "gave-way",
        }
    }

    pub fn cause_and_fix(self) -> &'static str {
        match self {
            Self::NoBackend => {
                "every backend is in maintenance, has weight 0 or has no address; \
                 see `kubeha-lb status`"
            }
            Self::ConnectFailed => "no backend took the connection; see `kubeha-lb status`",
            Self::QueueFull => "the queue is full; raise `maxConnections` or `maxQueue`",
            Self::QueueTimeout => {
                "no connection slot came free within `timeouts.queue`; raise `maxConnections`"
            }
            Self::OutOfResources => {
                "this host is out of file descriptors or local ports; \
                 raise the open-file limit, or widen net.ipv4.ip_local_port_range"
            }
            Self::GaveWay => {
                "the relay was full, and other addresses needed the room; \
                 `kubeha-lb status` names the greediest"
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    ClientClosed,
    BackendClosed,
    ClientReset,
    BackendReset,
    Idle,
    VipMoved,
    Evicted(Cause),
    Rejected(Rejection),
}

impl Ending {
    pub fn label(self) -> &'static str {
        match self {
            Self::ClientClosed => "client-closed",
            Self::BackendClosed => "backend-closed",
            Self::ClientReset => "client-reset",
            Self::BackendReset => "backend-reset",
            Self::Idle => "idle",
            Self::VipMoved => "vip-moved",
            Self::Evicted(cause) => eviction_label(cause),
            Self::Rejected(rejection) => rejection.label(),
        }
    }

    /// A failure ends in a reset, which can't be taken for the end of a reply, and which doesn't
    /// wait behind unsent bytes.
    pub fn is_orderly(self) -> bool {
        matches!(
            self,
            Self::ClientClosed
                | Self::BackendClosed
                | Self::Idle
                | Self::Evicted(Cause::Drained | Cause::Rebalanced)
        )
    }
}

/// What a connection needs next.
pub(super) enum Need {
    Events,
    WakeAt(Instant),
    AnotherTurn,
    End(Ending),
}
