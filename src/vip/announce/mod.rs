//! How the network learns which host has the VIP.

mod arp;

pub(super) use arp::ArpAnnouncer;
