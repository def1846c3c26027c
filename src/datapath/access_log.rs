//! The line that `log.access` writes for each connection, on either data path.

use std::net::SocketAddr;
use std::time::Duration;

use crate::pool::Cause;

/// What the access log says of a client's backend.
#[derive(Default)]
pub(super) struct Served<'a> {
    pub backend: &'a str,
    pub bytes_to_backend: u64,
    pub bytes_from_backend: u64,
}

pub(super) fn write(client: SocketAddr, served: Served, duration: Duration, ending: &str) {
    tracing::info!(
        target: "access",
        client = %client,
        backend = served.backend,
        bytesToBackend = served.bytes_to_backend,
        bytesFromBackend = served.bytes_from_backend,
        durationMs = duration.as_millis() as u64,
        ended = ending,
        "connection ended"
    );
}

pub(super) fn eviction_label(cause: Cause) -> &'static str {
    match cause {
        Cause::Drained => "drained",
        Cause::Silent => "backend-silent",
        Cause::Rebalanced => "rebalanced",
        Cause::Operator => "operator",
    }
}
