//! The members that a node with `nodes: auto` knew, so that a cluster restarts without a search.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{StateDirectory, read_json, replace};
use crate::config::Config;
use crate::model::MemberRecord;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredMembers {
    /// The name and the address that this node went by.
    pub name: String,
    pub address: IpAddr,
    /// Tells this cluster from the one in which the host, or its disk image, was before.
    pub vips: Vec<IpAddr>,
    pub records: Vec<MemberRecord>,
}

impl StateDirectory {
    /// Absent unless they are of the cluster that `config` describes.
    pub fn members(&self, config: &Config) -> Option<StoredMembers> {
        let stored: StoredMembers = read_json(&self.members_file()).ok()?;
        let is_ours = config.vip.iter().any(|vip| stored.vips.contains(&vip.ip));
        (is_ours && config.nodes.is_auto()).then_some(stored)
    }

    pub fn save_members(&self, members: &StoredMembers) -> io::Result<()> {
        replace(&self.members_file(), &serde_json::to_vec(members)?)
    }

    fn members_file(&self) -> PathBuf {
        self.path().join("members.json")
    }
}
