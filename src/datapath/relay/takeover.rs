//! After a takeover, makes the former holder's idle clients reconnect at once.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use crate::datapath::peer_clients::PeerClients;
use crate::model::ClientConnection;
use crate::net::{Segment, SegmentSender};

/// A client answers a stray SYN-ACK at most every 500 ms, so a lost answer needs that long a wait.
const ROUNDS_MS: [u64; 4] = [0, 550, 1100, 2200];
/// Packets sent before the health checks and the peers get a turn.
const BATCH: usize = 200;
const FULL_BUFFER_WAIT: Duration = Duration::from_millis(1);
/// A buffer that stays full is held by packets to dead hosts, which waiting won't help.
const MOST_WAITS: usize = 20;

pub struct TakeoverResets {
    pub(super) peers: PeerClients,
    sender: Arc<SegmentSender>,
    running: JoinSet<()>,
    pub(super) total: u64,
}

impl TakeoverResets {
    pub fn open() -> anyhow::Result<Self> {
        Ok(Self {
            peers: PeerClients::default(),
            sender: Arc::new(SegmentSender::open(None)?),
            running: JoinSet::new(),
            total: 0,
        })
    }

    pub(super) fn begin(&mut self, vips: &[IpAddr]) {
        let clients = self.take_hanging(vips);
        if !clients.is_empty() {
            self.running.spawn(reset_all(self.sender.clone(), clients));
        }
    }

    /// The clients that a takeover has left hanging. They count as reset.
    pub(super) fn take_hanging(&mut self, vips: &[IpAddr]) -> Vec<ClientConnection> {
        self.cancel();
        let clients = self.peers.take_over(vips);
        if !clients.is_empty() {
            info!(
                "resetting {} connections of the former holder",
                clients.len()
            );
            self.total += clients.len() as u64;
        }
        clients
    }

    pub(super) fn cancel(&mut self) {
        self.running = JoinSet::new();
    }
}

async fn reset_all(sender: Arc<SegmentSender>, clients: Vec<ClientConnection>) {
    let start = Instant::now();
    for offset in ROUNDS_MS {
        sleep_until(start + Duration::from_millis(offset)).await;
        for batch in clients.chunks(BATCH) {
            let mut waits = 0;
            for client in batch {
                let is_full = || {
                    sender
                        .send(Segment::stray_syn_ack(client.service, client.client))
                        .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
                };
                while is_full() && waits < MOST_WAITS {
                    waits += 1;
                    sleep(FULL_BUFFER_WAIT).await;
                }
            }
            yield_now().await;
        }
    }
}
