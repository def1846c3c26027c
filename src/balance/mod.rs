//! Which backend a connection gets. No I/O.
