//! Packets, raw sockets and netlink.
