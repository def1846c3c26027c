//! Metrics, the status page and the control socket.
