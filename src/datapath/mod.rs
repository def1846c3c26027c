//! The ways in which clients' bytes reach a backend.

pub mod relay;
