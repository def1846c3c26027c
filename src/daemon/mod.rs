//! Wiring, reload and shutdown. Nothing else knows every part.
