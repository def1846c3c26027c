//! Keeps a VIP behind the host's own IPv4 addresses.
//!
//! An address that is deleted and added again goes to the end of its interface's list. The kernel
//! then takes the VIP as the source for masquerading and, if it has promoted the VIP, for
//! everything. The kubelet may take it for the node's address.

use std::net::IpAddr;

use super::{Link, LinkAddress, Netlink};
use crate::net::Result;

impl Netlink {
    /// Whether a lease of one of `vips` has got ahead of `own`, or of whichever address the link
    /// has instead.
    pub fn is_vip_ahead(&self, link: &Link, vips: &[IpAddr], own: IpAddr) -> Result<bool> {
        let mut primaries = self.addresses_on(link)?;
        primaries.retain(|one| one.ip.is_ipv4() && !one.is_secondary);
        let is_ours = |one: &LinkAddress| vips.contains(&one.ip) && one.is_lease();
        let leader = primaries.iter().position(|one| one.ip == own);
        let leader = leader.or_else(|| primaries.iter().position(|one| !one.is_lease()));
        let is_promoted = |one: &LinkAddress| is_ours(one) && one.has_subnet();
        Ok(primaries[..leader.unwrap_or(0)].iter().any(is_ours)
            || primaries.iter().any(is_promoted))
    }

    /// Deletes the IPv4 leases of `vips`, so that the next ones go to the end of the list.
    pub fn make_way(&self, link: &Link, vips: &[IpAddr]) -> Result<()> {
        let mut leases = self.addresses_on(link)?;
        leases.retain(|one| one.ip.is_ipv4() && vips.contains(&one.ip) && one.is_lease());
        // Secondaries first, or the kernel would promote the next VIP.
        leases.sort_by_key(|one| !one.is_secondary);
        let delete = |one: &LinkAddress| match one.is_secondary || !one.has_subnet() {
            true => self.delete(one),
            false => self.delete_primary(one),
        };
        leases.iter().try_for_each(delete)
    }
}
