//! As much of nftables' netlink protocol as our tables need. Attribute numbers are those of
//! <linux/netfilter/nf_tables.h>, whose names stand beside them.
//!
//! Rules are encoded as the `nft` program encodes them, so that it can list a table and load the
//! listing again: people save whole rule sets that way.

mod batch;
mod rule;
mod set;
mod table;

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use rtnetlink::packet_core::NLM_F_DUMP;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

pub use batch::{Batch, Hook};
pub use rule::{Field, Rule, Selector};
pub use set::{Filler, Key, Set};
pub use table::{Family, Table};

use super::attributes::{self, Attributes};
use super::ip;
use super::netlink::{Connection, all_attributes, attribute, fixed};

/// How a kernel without nftables, or without one of our expressions, answers.
pub const UNSUPPORTED: [i32; 5] = [
    libc::ENOENT,
    libc::EOPNOTSUPP,
    libc::EPROTONOSUPPORT,
    libc::EAFNOSUPPORT,
    libc::EINVAL,
];

/// Listing takes no lock in the kernel. A commit waits for every other program's.
#[derive(Debug)]
pub struct Nftables(Connection);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Element {
    pub key: Vec<u8>,
    /// Zero for an element that never expires.
    pub expires_in: Duration,
}

impl Nftables {
    pub fn open() -> io::Result<Self> {
        Connection::open(NETLINK_NETFILTER).map(Self)
    }

    pub fn commit(&self, batch: &Batch) -> io::Result<()> {
        self.0.execute(&batch.encode())
    }

    /// A number that changes with every commit to any table.
    pub fn generation(&self) -> io::Result<u32> {
        let request =
            Attributes::default().request(libc::NFNL_SUBSYS_NFTABLES, libc::NFT_MSG_GETGEN, 0, 0);
        let ids = self
            .0
            .query(&request, |body| fixed(attributes::of_reply(body)?, 1))?; // GEN_ID
        Ok(ids.first().copied().map_or(0, u32::from_be_bytes))
    }

    pub fn tables(&self, family: Family) -> io::Result<Vec<Table>> {
        let request = Attributes::default().request(
            libc::NFNL_SUBSYS_NFTABLES,
            libc::NFT_MSG_GETTABLE,
            NLM_F_DUMP,
            family as i32,
        );
        self.0.query(&request, |body| {
            let name = text(attributes::of_reply(body)?, 1)?; // TABLE_NAME
            Some(Table { family, name })
        })
    }

    /// A number that no later table of this name gets. `None` if there is no such table.
    pub fn handle(&self, table: &Table) -> io::Result<Option<u64>> {
        let handles = self.list(table, libc::NFT_MSG_GETTABLE, |it| fixed(it, 4))?; // TABLE_HANDLE
        Ok(handles.first().copied().map(u64::from_be_bytes))
    }

    pub fn chains(&self, table: &Table) -> io::Result<Vec<String>> {
        self.list(table, libc::NFT_MSG_GETCHAIN, |chain| text(chain, 3)) // CHAIN_NAME
    }

    /// Those that have a name of their own.
    pub fn sets(&self, table: &Table) -> io::Result<Vec<String>> {
        self.list(table, libc::NFT_MSG_GETSET, |set| {
            text(set, 2).filter(|name| !name.starts_with("__")) // SET_NAME
        })
    }

    /// Each as the kernel lists it, to compare with an earlier listing.
    pub fn rules(&self, table: &Table) -> io::Result<Vec<Vec<u8>>> {
        self.list(table, libc::NFT_MSG_GETRULE, |rule| Some(rule.to_vec()))
    }

    /// The first address that each rule compares a packet with.
    pub fn matched_addresses(&self, table: &Table) -> io::Result<Vec<IpAddr>> {
        let compared = |expression: &[u8]| {
            text(expression, 1).filter(|name| name == "cmp")?; // EXPR_NAME
            let data = attribute(attribute(expression, 2)?, 3)?; // EXPR_DATA, CMP_DATA
            ip::from_octets(attribute(data, 1)?) // DATA_VALUE
        };
        self.list(table, libc::NFT_MSG_GETRULE, |rule| {
            all_attributes(attribute(rule, 4)?, 1).find_map(compared) // RULE_EXPRESSIONS, LIST_ELEM
        })
    }

    pub fn elements(&self, table: &Table, set: &str) -> io::Result<Vec<Element>> {
        let decode = |element: &[u8]| {
            let expiration = fixed(element, 5).map_or(0, u64::from_be_bytes); // SET_ELEM_EXPIRATION
            Some(Element {
                key: attribute(attribute(element, 1)?, 1)?.to_vec(), // SET_ELEM_KEY, DATA_VALUE
                expires_in: Duration::from_millis(expiration),
            })
        };
        let set = Attributes::default().text(2, set); // SET_ELEM_LIST_SET
        let request = table.request(libc::NFT_MSG_GETSETELEM, NLM_F_DUMP, set);
        let pieces = self.0.query(&request, |body| {
            let list = attribute(attributes::of_reply(body)?, 3)?; // SET_ELEM_LIST_ELEMENTS
            Some(
                all_attributes(list, 1)
                    .filter_map(decode)
                    .collect::<Vec<_>>(),
            ) // LIST_ELEM
        })?;
        Ok(pieces.into_iter().flatten().collect())
    }

    fn list<T>(
        &self,
        table: &Table,
        kind: i32,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let request = table.request(kind, NLM_F_DUMP, Attributes::default());
        self.0.query(&request, |body| {
            // The kernel lists the chains of every table, whichever was asked for.
            let item = attributes::of_reply(body)?;
            read(item).filter(|_| text(item, 1).as_ref() == Some(&table.name))
        })
    }
}

fn text(attributes: &[u8], kind: u16) -> Option<String> {
    let bytes = attribute(attributes, kind)?.strip_suffix(&[0])?;
    Some(String::from_utf8_lossy(bytes).into_owned())
}
