//! The balancer, the health checks and the relay.

mod decisions;
mod rig;

mod checks;
mod choice;
mod exhaustion;
mod failover;
mod fairness;
mod limits;
mod operating;
mod probes;
mod relay;
mod removal;
mod succession;
mod troubles;
