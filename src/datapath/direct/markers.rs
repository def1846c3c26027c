//! How nodes tell each other what a packet is, without changing its addresses.
//!
//! The TTL says it. Systems start at 64, 128 or 255, so no client's packet arrives with one of
//! these values, as it might with a small one. Packet marks are left to the network plugin.

use std::ops::RangeInclusive;

/// The holder chose this node for it.
pub const STEERED: u8 = 200;
/// The chosen node sent it itself, and has passed it on, since it would be a martian there.
pub const PASSED_ON: u8 = 201;
/// Every node got it, and none may pass it on. A steered packet that a node without our rules has
/// routed back to the holder is in this range too, so it can't go round in a circle.
pub const COPIED: RangeInclusive<u8> = 192..=199;
pub const PROBE: u8 = 205;
/// A probe that is answered before any other program's rules see it.
pub const EARLY_PROBE: u8 = 206;
/// The answers to a probe, by whether the node's apiserver listens.
pub const LISTENING: u8 = 210;
pub const CLOSED: u8 = 211;
pub const ANY: RangeInclusive<u8> = *COPIED.start()..=CLOSED;

/// The source port of a SYN that only tries a firewall, in the name of a client that it dropped.
pub const TRIAL_PORT: u16 = 1;
/// The source ports of probes, one for each node. No client uses them.
pub const PROBE_PORTS: RangeInclusive<u16> = 2..=511;
/// Added to the source port of an early probe.
pub const EARLY_PORT_OFFSET: u16 = 512;

/// The socket mark of the segments that the daemon makes up. Like the witness's, it avoids the
/// bits of kube-proxy, Calico and Cilium.
pub const OWN_SEGMENT_MARK: u32 = 0x50;
