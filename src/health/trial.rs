//! Trials: requests that are more like a client's than a check is.
//!
//! A check is small, and asks for a path that proxies and the apiserver treat apart. A trial asks
//! for an ordinary one, in full-sized packets. Any answer passes, and so does a slow one.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::findings::Trials;
use super::{MAX_REPLY_BYTES, Observer, Prober};
use crate::config::{Backend, CheckKind, Endpoint, Service};
use crate::model::{Finding, Trouble};

/// Anyone may read it, and the apiserver answers without etcd.
const PATH: &str = "/version";
/// While nothing is in doubt, a trial comes once in this many check intervals.
const QUIET_INTERVALS: u32 = 5;
/// Enough for a jumbo frame.
const MOST_PADDING: u32 = 9000;
/// Some servers limit the length of one header.
const PADDING_LINE: usize = 500;
/// A packet that is only lost by chance is sent three more times within this.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_secs(1);
/// A full queue on the way adds this many times the duration of the handshakes.
const HANDSHAKES_OF_PATIENCE: u32 = 4;

/// Tries `backend` for as long as `ready_at` has its address.
pub(super) async fn run(
    backend: &Backend,
    mut probers: watch::Receiver<Arc<Prober>>,
    ready_at: &watch::Sender<Option<SocketAddr>>,
    observer: impl Observer,
) -> ! {
    let (mut trials, mut finding) = (Trials::default(), Finding::default());
    let (mut changes, mut rest) = (ready_at.subscribe(), 0_u32);
    loop {
        let (prober, address) = (
            probers.borrow_and_update().clone(),
            *changes.borrow_and_update(),
        );
        let is_troubled = finding != Finding::default();
        if prober.settings.kind != CheckKind::Https || prober.settings.service != Service::Api {
            (trials, finding) = Default::default();
        } else if let Some(address) = address
            && (observer.wants_trial(backend) || is_troubled || rest == 0)
            && let Some(met) = attempt(&prober, &backend.address, address).await
        {
            finding = trials.record(met);
            rest = QUIET_INTERVALS;
        }
        observer.report_trial(backend, finding);
        rest = rest.saturating_sub(1);
        tokio::select! {
            () = sleep(prober.settings.interval.0) => {}
            Ok(()) = probers.changed() => {}
            Ok(()) = changes.changed() => rest = 0,
        }
    }
}

/// The trouble that one trial met. `None` if it didn't get as far as a check does.
async fn attempt(
    prober: &Prober,
    endpoint: &Endpoint,
    address: SocketAddr,
) -> Option<Option<Trouble>> {
    let start = Instant::now();
    let limit = prober.settings.timeout.0.max(ACKNOWLEDGE_WITHIN);
    let handshake = prober.handshake(endpoint, address);
    let mut stream = timeout(limit, handshake).await.ok()?.ok()?;

    // Small packets have just got through. The kernel now tells a request that never arrived from
    // one that a busy apiserver is slow to answer.
    let patience = ACKNOWLEDGE_WITHIN + start.elapsed() * HANDSHAKES_OF_PATIENCE;
    let socket = SockRef::from(stream.get_ref().0);
    socket.set_tcp_user_timeout(Some(patience)).ok()?;
    let request = request(endpoint, socket.tcp_mss().ok()?.min(MOST_PADDING) as usize);
    let exchange = async {
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        stream.read_u8().await
    };
    Some(match timeout(patience * 2, exchange).await {
        Ok(Err(error)) => match error.kind() {
            ErrorKind::TimedOut => Some(Trouble::DropsLargePackets),
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof => {
                Some(Trouble::ResetsRequests)
            }
            _ => return None,
        },
        Ok(Ok(_)) => {
            // A polite close keeps the apiserver's log quiet.
            let finish = async {
                let mut rest = (&mut stream).take(MAX_REPLY_BYTES as u64);
                tokio::io::copy(&mut rest, &mut tokio::io::sink()).await?;
                stream.shutdown().await
            };
            timeout(patience, finish).await.ok();
            None
        }
        Err(_) => None,
    })
}

fn request(endpoint: &Endpoint, segment_size: usize) -> String {
    let line = format!("X-Padding: {}\r\n", "x".repeat(PADDING_LINE));
    format!(
        "GET {PATH} HTTP/1.1\r\nHost: {endpoint}\r\nUser-Agent: kubeha-lb/{}\r\n\
         Connection: close\r\n{}\r\n",
        env!("CARGO_PKG_VERSION"),
        line.repeat(segment_size.div_ceil(line.len()))
    )
}
