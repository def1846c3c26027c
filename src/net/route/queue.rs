//! What kind of queue an interface sends through.

use super::{Link, Netlink};
use crate::net::Result;
use crate::net::error::ErrorContext;
use crate::net::netlink::attribute;

/// `struct tcmsg`, and where it has the interface's index.
const HEADER_LENGTH: usize = 20;
const LINK_INDEX: std::ops::Range<usize> = 4..8;

/// These keep packets in order, whatever their priority or flow. The defaults don't: `pfifo_fast`
/// goes by priority, and `fq` and `fq_codel` let a sparse flow pass.
const IN_ORDER: [&[u8]; 6] = [
    b"tbf\0", b"htb\0", b"hfsc\0", b"netem\0", b"pfifo\0", b"bfifo\0",
];

impl Netlink {
    /// Whether an urgent packet may have to wait behind everything else that `link` sends.
    pub fn is_shaped(&self, link: &Link) -> Result<bool> {
        let in_order = self
            .0
            .list(libc::RTM_GETQDISC, &[0; HEADER_LENGTH], |body| {
                let kind = attribute(body.get(HEADER_LENGTH..)?, libc::TCA_KIND)?;
                let is_ours = body.get(LINK_INDEX)? == link.index.to_ne_bytes();
                (is_ours && IN_ORDER.contains(&kind)).then_some(())
            });
        Ok(!in_order.doing("list the queueing disciplines")?.is_empty())
    }
}
