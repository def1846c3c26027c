//! The ways in which clients' bytes reach a backend. Each carries out what a pool decides.

mod access_log;
pub mod direct;
mod peer_clients;
pub mod relay;

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::model::FrontendStatus;
use crate::pool::Eviction;

/// The VIP stays on this host until every clone of this has been dropped, or a moment has passed.
pub type ReleaseGuard = Arc<oneshot::Sender<()>>;
/// Resets the clients that would hang once the VIP has left this host.
pub type ClientResetter = Box<dyn Fn(ReleaseGuard) + Send>;

/// Closes the connections that the pool asks for.
pub type Evictor = Box<dyn Fn(&Eviction) + Send>;

/// What the daemon needs of any data path. No method waits for the path's own threads.
pub trait DataPath {
    /// The port has left the config. Resets its clients, and ends the threads.
    fn close(&self);

    /// The pool has changed where clients may go.
    fn on_pool_change(&self);

    /// For the pool's clock thread.
    fn evictor(&self) -> Evictor;

    /// This node has a new role. A new holder resets the connections that the move has broken.
    fn set_holder(&mut self, is_holder: bool);

    /// For the election's thread, which must not wait for the daemon's.
    fn client_resetter(&self) -> ClientResetter;

    /// How many of other nodes' connections it has reset.
    fn clients_reset(&self) -> u64;

    /// Adds its own counts to the pool's.
    fn report(&self, status: &mut FrontendStatus);
}
