//! Changes to one table, which the kernel applies all or not at all.

use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE};

use super::rule::{Rule, data, verdict};
use super::set::{INTEGER, Set, note};
use super::table::Table;
use crate::net::attributes::Attributes;
use crate::net::netlink;

/// An attribute's length has 16 bits, so a longer list takes several messages.
const ELEMENTS_PER_MESSAGE: usize = 256;

/// Where a base chain runs: one of `NF_INET_*`, and a priority.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hook {
    Filter(i32, i32),
    /// It sees only the first packet of each connection.
    Nat(i32, i32),
    /// Where the named interface's frames come in.
    Ingress(String),
}

pub struct Batch<'a> {
    table: &'a Table,
    messages: Vec<u8>,
    rules: usize,
    sets: i32,
}

impl<'a> Batch<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self {
            table,
            messages: boundary(libc::NFNL_MSG_BATCH_BEGIN),
            rules: 0,
            sets: 0,
        }
    }

    /// Adding what is already there changes nothing, for chains, sets and elements too.
    pub fn add_table(&mut self) -> &mut Self {
        self.push(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, Attributes::default())
    }

    pub fn delete_table(&mut self) -> &mut Self {
        self.push(libc::NFT_MSG_DELTABLE, 0, Attributes::default())
    }

    pub fn add_chain(&mut self, name: &str, hook: Option<&Hook>) -> &mut Self {
        let mut chain = Attributes::default().text(3, name); // CHAIN_NAME
        if let Some(hook) = hook {
            // HOOK_HOOKNUM and HOOK_PRIORITY
            let at = |number, priority| Attributes::default().number(1, number).number(2, priority);
            let (kind, place) = match hook {
                Hook::Filter(number, priority) => ("filter", at(*number, *priority)),
                Hook::Nat(number, priority) => ("nat", at(*number, *priority)),
                Hook::Ingress(device) => ("filter", at(libc::NF_NETDEV_INGRESS, 0).text(3, device)), // HOOK_DEV
            };
            chain = chain.nested(4, place).text(7, kind); // CHAIN_HOOK, CHAIN_TYPE
        }
        self.push(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, chain)
    }

    pub fn delete_chain(&mut self, name: &str) -> &mut Self {
        self.push(
            libc::NFT_MSG_DELCHAIN,
            0,
            Attributes::default().text(3, name),
        )
    }

    pub fn add_set(&mut self, set: &Set) -> &mut Self {
        self.push_set(set.attributes())
    }

    pub fn delete_set(&mut self, name: &str) -> &mut Self {
        self.push(libc::NFT_MSG_DELSET, 0, Attributes::default().text(2, name))
    }

    pub fn add_elements(&mut self, set: &str, keys: &[Vec<u8>]) -> &mut Self {
        self.push_keys(libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE, set, keys)
    }

    /// Adding first lets the deletion succeed whether or not they were there.
    pub fn delete_elements(&mut self, set: &str, keys: &[Vec<u8>]) -> &mut Self {
        self.add_elements(set, keys)
            .push_keys(libc::NFT_MSG_DELSETELEM, 0, set, keys)
    }

    pub fn add_rule(&mut self, chain: &str, mut rule: Rule) -> &mut Self {
        if let Some(chains) = rule.destinations.take() {
            let (name, id) = self.add_verdict_map(&chains);
            rule = rule.look_up_verdict(name, id);
        }
        self.rules += 1;
        let rule = Attributes::default()
            .text(2, chain) // RULE_CHAIN
            .nested(4, rule.expressions); // RULE_EXPRESSIONS
        self.push(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, rule)
    }

    /// Empties every chain.
    pub fn delete_rules(&mut self) -> &mut Self {
        self.push(libc::NFT_MSG_DELRULE, 0, Attributes::default())
    }

    pub fn rule_count(&self) -> usize {
        self.rules
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&self.messages[..], &boundary(libc::NFNL_MSG_BATCH_END)].concat()
    }

    /// A map from 0, 1, 2… to `goto` each of `chains`, which lives as long as its rule.
    fn add_verdict_map(&mut self, chains: &[String]) -> (&'static str, i32) {
        // The kernel puts a number in the name. Until the commit, the map is known by its id.
        const NAME: &str = "__map%d";
        let flags = libc::NFT_SET_ANONYMOUS | libc::NFT_SET_CONSTANT | libc::NFT_SET_MAP;
        let host_endian = note(0, &1_u32.to_ne_bytes());
        let map = Attributes::default()
            .text(2, NAME) // SET_NAME
            .number(3, flags) // SET_FLAGS
            .number(4, INTEGER) // SET_KEY_TYPE
            .number(5, 4) // SET_KEY_LEN
            .number(6, libc::NFT_DATA_VERDICT as i32) // SET_DATA_TYPE
            .nested(9, Attributes::default().number(1, chains.len() as i32)) // SET_DESC
            .bytes(13, &host_endian); // SET_USERDATA
        let id = self.push_set(map).sets;
        let elements = (0_u32..).zip(chains).map(|(slot, chain)| {
            key(&slot.to_ne_bytes()).nested(2, verdict(libc::NFT_GOTO, Some(chain))) // SET_ELEM_DATA
        });
        let list = Attributes::default().text(2, NAME).number(4, id); // SET_ELEM_LIST_SET_ID
        self.push_elements(
            libc::NFT_MSG_NEWSETELEM,
            NLM_F_CREATE,
            list,
            elements.collect(),
        );
        (NAME, id)
    }

    fn push_set(&mut self, set: Attributes) -> &mut Self {
        self.sets += 1;
        self.push(
            libc::NFT_MSG_NEWSET,
            NLM_F_CREATE,
            set.number(10, self.sets),
        ) // SET_ID
    }

    fn push_keys(&mut self, kind: i32, flags: u16, set: &str, keys: &[Vec<u8>]) -> &mut Self {
        let list = Attributes::default().text(2, set); // SET_ELEM_LIST_SET
        self.push_elements(kind, flags, list, keys.iter().map(|one| key(one)).collect())
    }

    fn push_elements(
        &mut self,
        kind: i32,
        flags: u16,
        list: Attributes,
        elements: Vec<Attributes>,
    ) -> &mut Self {
        for piece in elements.chunks(ELEMENTS_PER_MESSAGE) {
            let add = |all: Attributes, one: &Attributes| all.nested(1, one.clone()); // LIST_ELEM
            let piece = piece.iter().fold(Attributes::default(), add);
            self.push(kind, flags, list.clone().nested(3, piece)); // SET_ELEM_LIST_ELEMENTS
        }
        self
    }

    fn push(&mut self, kind: i32, flags: u16, attributes: Attributes) -> &mut Self {
        self.messages
            .extend(self.table.request(kind, flags, attributes));
        self
    }
}

fn key(bytes: &[u8]) -> Attributes {
    Attributes::default().nested(1, data(bytes)) // SET_ELEM_KEY
}

fn boundary(kind: i32) -> Vec<u8> {
    netlink::request(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8])
}
