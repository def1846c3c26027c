//! The authenticated channel between nodes.
