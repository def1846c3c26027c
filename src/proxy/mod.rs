//! Accepts clients, connects to backends and relays bytes.
