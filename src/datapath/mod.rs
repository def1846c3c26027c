//! The ways in which clients' bytes reach a backend. Each carries out what a pool decides.

mod peer_clients;
pub mod relay;

use tokio::sync::oneshot;

use crate::model::{ClientUpdate, FrontendStatus};
use crate::pool::Eviction;

/// Resets the clients that would hang once the VIP has left this host. Delete the address as soon
/// as the receiver resolves.
pub type ClientResetter = Box<dyn Fn() -> oneshot::Receiver<()> + Send>;

/// What the daemon needs of any data path. No method waits for the path's own threads.
pub trait DataPath {
    /// The pool has changed where clients may go.
    fn on_pool_change(&self);

    fn evict(&self, eviction: &Eviction);

    /// Takes in which connections a peer serves on this path.
    fn learn_clients(&mut self, peer: &str, update: ClientUpdate);

    fn on_peer_lost(&mut self, peer: &str);

    /// This node has a new role. A new holder resets the connections that the move has broken.
    fn set_holder(&mut self, is_holder: bool);

    /// For the election's thread, which must not wait for the daemon's.
    fn client_resetter(&self) -> ClientResetter;

    /// How many of other nodes' connections it has reset.
    fn clients_reset(&self) -> u64;

    /// Adds its own counts to the pool's.
    fn report(&self, status: &mut FrontendStatus);
}
