//! Who holds the VIP. No I/O.
