//! The members that `nodes: auto` has found, as part of the config and as a stored file.

use std::net::IpAddr;
use std::time::Instant;

use ipnet::IpNet;
use tracing::warn;

use super::file_writer::FileWriter;
use crate::config::{Config, Identity, Node, Nodes};
use crate::net::Netlink;
use crate::peers::membership::Membership;
use crate::stored::{StateDirectory, StoredMembers};

/// Absent from a daemon whose config has a list.
pub(super) struct Members {
    pub membership: Membership,
    me: Node,
    subnet: Option<IpNet>,
    directory: Option<StateDirectory>,
    writer: FileWriter,
}

impl Members {
    pub fn start(
        config: &Config,
        identity: &Identity,
        directory: Option<&StateDirectory>,
    ) -> anyhow::Result<Option<Self>> {
        let Some(me) = identity.node.clone().filter(|_| config.nodes.is_auto()) else {
            return Ok(None);
        };
        let stored = directory.and_then(|it| it.members(config));
        let records = stored.map(|it| it.records).unwrap_or_default();
        let addresses = Netlink::open()?.addresses()?;
        let own = (addresses.iter()).find(|own| own.ip == me.address.0 && own.has_subnet());
        Ok(Some(Self {
            membership: Membership::new(
                Instant::now(),
                me.clone(),
                config.vip_addresses(),
                records,
            ),
            me,
            subnet: own.and_then(|own| IpNet::new(own.ip, own.prefix).ok()),
            directory: directory.cloned(),
            writer: FileWriter::default(),
        }))
    }

    /// The config to run, given the one in the file.
    pub fn fill(members: Option<&Self>, written: &Config) -> Config {
        let Some(members) = members else {
            return written.clone();
        };
        let on_this_link = Config {
            nodes: Nodes::auto_within(members.subnet),
            ..written.clone()
        };
        on_this_link.with_members(members.membership.members())
    }

    pub fn store(&self, vips: Vec<IpAddr>) {
        let Some(directory) = self.directory.clone() else {
            return;
        };
        let stored = StoredMembers {
            name: self.me.name.clone(),
            address: self.me.address.0,
            vips,
            records: self.membership.records(),
        };
        self.writer.start(move || {
            if let Err(error) = directory.save_members(&stored) {
                let path = directory.path().display();
                warn!("cannot store the members in {path}: {error}; make it writable");
            }
        });
    }
}
