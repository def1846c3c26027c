//! What a rule can do with a packet.

use std::net::{IpAddr, SocketAddr};

use super::{FIRST, Field, NETWORK, Rule, SECOND, Selector, TRANSPORT};
use crate::net::attributes::Attributes;
use crate::net::ip;
use crate::net::nftables::Family;

/// `NFT_DYNSET_OP_DELETE`
const DYNSET_DELETE: i32 = 2;

impl Rule {
    /// `add @SET { KEY }`. The rule ends here if the set is full.
    pub fn add_to(self, set: &str, key: &[Field]) -> Self {
        self.change_set(libc::NFT_DYNSET_OP_ADD, set, key)
    }

    /// `update @SET { KEY }`, which also restarts the element's timeout.
    pub fn refresh_in(self, set: &str, key: &[Field]) -> Self {
        self.change_set(libc::NFT_DYNSET_OP_UPDATE, set, key)
    }

    /// `delete @SET { KEY }`
    pub fn delete_from(self, set: &str, key: &[Field]) -> Self {
        self.change_set(DYNSET_DELETE, set, key)
    }

    /// `meta mark set MARK`
    pub fn set_mark(self, mark: u32) -> Self {
        let meta = Attributes::default()
            .number(2, libc::NFT_META_MARK) // META_KEY
            .number(3, FIRST); // META_SREG
        self.constant(FIRST, &mark.to_ne_bytes()).then("meta", meta)
    }

    /// `ip ttl set TTL`
    pub fn set_ttl(self, ttl: u8) -> Self {
        match self.is_ipv4 {
            // The checksum is updated by the word, so the protocol is written back with it.
            true => self
                .load_ttl(2)
                .mask(&[0, 0xff], &[ttl, 0])
                .store(NETWORK, 8, 2, false),
            false => self.constant(FIRST, &[ttl]).store(NETWORK, 7, 1, false),
        }
    }

    /// `ip saddr set ADDRESS`, or `daddr`
    pub fn set_address(self, field: Field, address: IpAddr) -> Self {
        self.constant(FIRST, &ip::octets(address))
            .store_field(field)
    }

    /// `tcp sport set PORT`, or `dport`
    pub fn set_port(self, field: Field, port: u16) -> Self {
        self.tcp()
            .constant(FIRST, &port.to_be_bytes())
            .store_field(field)
    }

    /// `FIELD set OTHER`
    pub fn copy_field(self, field: Field, from: Field) -> Self {
        self.load(&[from]).store_field(field)
    }

    /// `ip daddr set @th,160,32`, which is what follows a TCP header without options.
    pub fn set_destination_from_payload(self) -> Self {
        let (.., length) = self.place(Field::Destination);
        self.tcp()
            .load_bytes(FIRST, TRANSPORT, 20, length)
            .store_field(Field::Destination)
    }

    /// `ct event set EVENTS`, which holds even while nobody listens for events.
    pub fn set_events(self, events: u32) -> Self {
        let ct = Attributes::default()
            .number(2, libc::NFT_CT_EVENTMASK) // CT_KEY
            .number(4, FIRST); // CT_SREG
        self.constant(FIRST, &events.to_ne_bytes()).then("ct", ct)
    }

    /// `notrack`
    pub fn notrack(self) -> Self {
        self.then("notrack", Attributes::default())
    }

    /// `dup to NEIGHBOUR`. In prerouting, the copy's TTL is one less.
    pub fn dup_to(self, neighbour: IpAddr) -> Self {
        let dup = Attributes::default().number(1, FIRST); // DUP_SREG_ADDR
        self.constant(FIRST, &ip::octets(neighbour))
            .then("dup", dup)
    }

    /// `dup to ip daddr`
    pub fn dup_to_destination(self) -> Self {
        let dup = Attributes::default().number(1, FIRST); // DUP_SREG_ADDR
        self.load(&[Field::Destination]).then("dup", dup)
    }

    /// `fwd ip to NEIGHBOUR device INDEX`. The TTL is lowered by one.
    pub fn forward_to(self, neighbour: IpAddr, link_index: u32) -> Self {
        let fwd = Attributes::default()
            .number(1, FIRST) // FWD_SREG_DEV
            .number(2, SECOND) // FWD_SREG_ADDR
            .number(3, Family::of(neighbour) as i32); // FWD_NFPROTO
        self.constant(FIRST, &link_index.to_ne_bytes())
            .constant(SECOND, &ip::octets(neighbour))
            .then("fwd", fwd)
    }

    /// `dnat to SERVER`
    pub fn dnat_to(self, server: SocketAddr) -> Self {
        let nat = nat(libc::NFT_NAT_DNAT, server.ip()).number(5, SECOND); // NAT_REG_PROTO_MIN
        self.tcp().endpoint(server).then("nat", nat)
    }

    /// `snat to ADDRESS`
    pub fn snat_to(self, address: IpAddr) -> Self {
        self.constant(FIRST, &ip::octets(address))
            .then("nat", nat(libc::NFT_NAT_SNAT, address))
    }

    /// `tproxy to LISTENER`. The rule ends here if there is no such transparent socket.
    pub fn tproxy(self, listener: SocketAddr) -> Self {
        let tproxy = Attributes::default()
            .number(1, Family::of(listener.ip()) as i32) // TPROXY_FAMILY
            .number(2, FIRST) // TPROXY_REG_ADDR
            .number(3, SECOND); // TPROXY_REG_PORT
        self.endpoint(listener).then("tproxy", tproxy)
    }

    /// `reject with tcp reset`
    pub fn reset(self) -> Self {
        let reject = Attributes::default().number(1, libc::NFT_REJECT_TCP_RST); // REJECT_TYPE
        self.tcp().then("reject", reject)
    }

    pub fn accept(self) -> Self {
        self.decide(libc::NF_ACCEPT, None)
    }

    pub fn drop(self) -> Self {
        self.decide(libc::NF_DROP, None)
    }

    pub fn goto(self, chain: &str) -> Self {
        self.decide(libc::NFT_GOTO, Some(chain))
    }

    /// `SELECTOR mod COUNT vmap { 0 : goto CHAIN, … }`
    pub fn goto_one_of(self, selector: Selector, chains: Vec<String>) -> Self {
        let count = chains.len() as i32;
        let mut rule = match selector {
            Selector::Counter => {
                let counter = Attributes::default()
                    .number(1, FIRST) // NG_DREG
                    .number(2, count) // NG_MODULUS
                    .number(3, libc::NFT_NG_INCREMENTAL); // NG_TYPE
                self.then("numgen", counter)
            }
            Selector::Hash(key, seed) => {
                let hash = Attributes::default()
                    .number(1, FIRST) // HASH_SREG
                    .number(2, FIRST) // HASH_DREG
                    .number(3, key.iter().map(|field| self.words(*field) * 4).sum()) // HASH_LEN
                    .number(4, count) // HASH_MODULUS
                    .number(5, seed as i32); // HASH_SEED
                self.load(key).then("hash", hash)
            }
        };
        rule.destinations = Some(chains);
        rule
    }
}

fn nat(kind: i32, address: IpAddr) -> Attributes {
    Attributes::default()
        .number(1, kind) // NAT_TYPE
        .number(2, Family::of(address) as i32) // NAT_FAMILY
        .number(3, FIRST) // NAT_REG_ADDR_MIN
}
