//! The log, and the recent events that `status` shows.
