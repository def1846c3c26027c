//! As much of nftables' netlink encoding as one table needs. Attribute numbers are those of
//! <linux/netfilter/nf_tables.h>, whose names stand beside them.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rtnetlink::packet_core::{NLA_F_NESTED, NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP};

use crate::net::{ip, netlink};

const VERDICT: i32 = libc::NFT_REG_VERDICT;
const FIRST: i32 = libc::NFT_REG_1;
const SECOND: i32 = libc::NFT_REG_2;

/// Changes to one table of the `inet` family, which the kernel applies all or not at all.
pub struct Batch {
    table: &'static str,
    messages: Vec<u8>,
    rules: usize,
}

impl Batch {
    pub fn new(table: &'static str) -> Self {
        Self {
            table,
            messages: boundary(libc::NFNL_MSG_BATCH_BEGIN),
            rules: 0,
        }
    }

    pub fn add_table(&mut self) -> &mut Self {
        self.push(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, Attributes::default())
    }

    pub fn delete_table(&mut self) -> &mut Self {
        self.push(libc::NFT_MSG_DELTABLE, 0, Attributes::default())
    }

    pub fn add_chain(&mut self, name: &str, hook: i32, priority: i32) -> &mut Self {
        let hook = Attributes::default()
            .number(1, hook) // HOOK_HOOKNUM
            .number(2, priority); // HOOK_PRIORITY
        let chain = Attributes::default()
            .text(3, name) // CHAIN_NAME
            .nested(4, hook) // CHAIN_HOOK
            .text(7, "filter"); // CHAIN_TYPE
        self.push(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, chain)
    }

    /// A set of ports that rules fill, and that forgets each after `timeout`.
    pub fn add_port_set(&mut self, name: &str, timeout: Duration) -> &mut Self {
        const INET_SERVICE: i32 = 13;
        let set = Attributes::default()
            .text(2, name) // SET_NAME
            .number(3, libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL) // SET_FLAGS
            .number(4, INET_SERVICE) // SET_KEY_TYPE
            .number(5, 2) // SET_KEY_LEN
            .number(10, 1) // SET_ID
            .bytes(11, &(timeout.as_millis() as u64).to_be_bytes()); // SET_TIMEOUT
        self.push(libc::NFT_MSG_NEWSET, NLM_F_CREATE, set)
    }

    pub fn add_rule(&mut self, chain: &str, rule: Rule) -> &mut Self {
        self.rules += 1;
        let rule = Attributes::default()
            .text(2, chain) // RULE_CHAIN
            .nested(4, rule.0); // RULE_EXPRESSIONS
        self.push(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, rule)
    }

    pub fn rule_count(&self) -> usize {
        self.rules
    }

    pub fn encode(&self) -> Vec<u8> {
        [&self.messages[..], &boundary(libc::NFNL_MSG_BATCH_END)].concat()
    }

    fn push(&mut self, kind: i32, flags: u16, attributes: Attributes) -> &mut Self {
        (self.messages).extend(message(self.table, kind, flags, attributes));
        self
    }
}

/// A request that is answered with one message for each rule in `table`.
pub fn list_rules(table: &str) -> Vec<u8> {
    let nothing = Attributes::default();
    message(table, libc::NFT_MSG_GETRULE, NLM_F_DUMP, nothing)
}

/// One answer to [`list_rules`], less the header, which changes with any table's transactions.
pub fn listed_rule(body: &[u8]) -> Option<Vec<u8>> {
    body.get(4..).map(Vec::from)
}

fn message(table: &str, kind: i32, flags: u16, attributes: Attributes) -> Vec<u8> {
    // Tables, chains, sets and rules all name their table in attribute 1.
    let table = Attributes::default().text(1, table);
    let header = [libc::NFPROTO_INET as u8, 0, 0, 0];
    let body = [&header[..], &table.0, &attributes.0].concat();
    netlink::request(
        (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16,
        flags,
        &body,
    )
}

fn boundary(kind: i32) -> Vec<u8> {
    netlink::request(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8])
}

/// Each method is given with the words that `nft list` prints for it.
#[derive(Clone, Default)]
pub struct Rule(Attributes);

impl Rule {
    /// `ip daddr ADDRESS tcp dport PORT`, or the like for IPv6 and UDP.
    pub fn toward(destination: SocketAddr, protocol: i32) -> Self {
        let address = ip::octets(destination.ip());
        let offset = if destination.is_ipv4() { 16 } else { 24 };
        Self::default()
            .load_meta(libc::NFT_META_NFPROTO)
            .equals(&[family_of(destination.ip()) as u8])
            .load(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, address.len())
            .equals(&address)
            .load_meta(libc::NFT_META_L4PROTO)
            .equals(&[protocol as u8])
            .load_port()
            .equals(&destination.port().to_be_bytes())
    }

    /// `fib daddr type local`
    pub fn if_local(self) -> Self {
        let fib = Attributes::default()
            .number(1, FIRST) // FIB_DREG
            .number(2, 3) // FIB_RESULT: ADDRTYPE
            .number(3, 2); // FIB_FLAGS: DADDR
        let local = u32::from(libc::RTN_LOCAL).to_ne_bytes();
        self.then("fib", fib).equals(&local)
    }

    /// `tcp flags syn / syn,ack`
    pub fn if_opening(self) -> Self {
        use pnet_packet::tcp::TcpFlags::{ACK, SYN};
        let mask = Attributes::default()
            .number(1, FIRST) // BITWISE_SREG
            .number(2, FIRST) // BITWISE_DREG
            .number(3, 1) // BITWISE_LEN
            .value(4, &[SYN | ACK]) // BITWISE_MASK
            .value(5, &[0]); // BITWISE_XOR
        let flags = self.load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1);
        flags.then("bitwise", mask).equals(&[SYN])
    }

    /// `th dport @SET`
    pub fn if_port_in(self, set: &str) -> Self {
        let lookup = Attributes::default()
            .text(1, set) // LOOKUP_SET
            .number(2, FIRST); // LOOKUP_SREG
        self.load_port().then("lookup", lookup)
    }

    /// `meta mark MARK`
    pub fn if_marked(self, mark: u32) -> Self {
        (self.load_meta(libc::NFT_META_MARK)).equals(&mark.to_ne_bytes())
    }

    /// `meta mark set MARK`
    pub fn mark(self, mark: u32) -> Self {
        let meta = Attributes::default()
            .number(2, libc::NFT_META_MARK) // META_KEY
            .number(3, FIRST); // META_SREG
        self.set(FIRST, &mark.to_ne_bytes()).then("meta", meta)
    }

    /// `update @SET { th dport }`
    pub fn refresh_port_in(self, set: &str) -> Self {
        let update = Attributes::default()
            .text(1, set) // DYNSET_SET_NAME
            .number(3, libc::NFT_DYNSET_OP_UPDATE) // DYNSET_OP
            .number(4, FIRST); // DYNSET_SREG_KEY
        self.load_port().then("dynset", update)
    }

    /// `tproxy to LISTENER`. The rule ends here if there is no such transparent socket.
    pub fn tproxy(self, listener: SocketAddr) -> Self {
        let tproxy = Attributes::default()
            .number(1, family_of(listener.ip())) // TPROXY_FAMILY
            .number(2, FIRST) // TPROXY_REG_ADDR
            .number(3, SECOND); // TPROXY_REG_PORT
        self.set(FIRST, &ip::octets(listener.ip()))
            .set(SECOND, &listener.port().to_be_bytes())
            .then("tproxy", tproxy)
    }

    /// `reject with tcp reset`
    pub fn reset(self) -> Self {
        let reject = Attributes::default().number(1, libc::NFT_REJECT_TCP_RST); // REJECT_TYPE
        self.then("reject", reject)
    }

    /// `accept` or `drop`
    pub fn verdict(self, code: i32) -> Self {
        let code = Attributes::default().number(1, code); // VERDICT_CODE
        let immediate = Attributes::default()
            .number(1, VERDICT) // IMMEDIATE_DREG
            .nested(2, Attributes::default().nested(2, code)); // IMMEDIATE_DATA, DATA_VERDICT
        self.then("immediate", immediate)
    }

    fn load_port(self) -> Self {
        self.load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2)
    }

    fn load(self, header: i32, offset: i32, length: usize) -> Self {
        let payload = Attributes::default()
            .number(1, FIRST) // PAYLOAD_DREG
            .number(2, header) // PAYLOAD_BASE
            .number(3, offset) // PAYLOAD_OFFSET
            .number(4, length as i32); // PAYLOAD_LEN
        self.then("payload", payload)
    }

    fn load_meta(self, key: i32) -> Self {
        let meta = Attributes::default()
            .number(1, FIRST) // META_DREG
            .number(2, key); // META_KEY
        self.then("meta", meta)
    }

    fn set(self, register: i32, value: &[u8]) -> Self {
        let immediate = Attributes::default()
            .number(1, register) // IMMEDIATE_DREG
            .value(2, value); // IMMEDIATE_DATA
        self.then("immediate", immediate)
    }

    fn equals(self, value: &[u8]) -> Self {
        let comparison = Attributes::default()
            .number(1, FIRST) // CMP_SREG
            .number(2, libc::NFT_CMP_EQ) // CMP_OP
            .value(3, value); // CMP_DATA
        self.then("cmp", comparison)
    }

    fn then(self, name: &str, data: Attributes) -> Self {
        let expression = Attributes::default()
            .text(1, name) // EXPR_NAME
            .nested(2, data); // EXPR_DATA
        Self(self.0.nested(1, expression)) // LIST_ELEM
    }
}

fn family_of(ip: IpAddr) -> i32 {
    match ip {
        IpAddr::V4(_) => libc::NFPROTO_IPV4,
        IpAddr::V6(_) => libc::NFPROTO_IPV6,
    }
}

#[derive(Clone, Default)]
struct Attributes(Vec<u8>);

impl Attributes {
    fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn number(self, kind: u16, number: i32) -> Self {
        self.bytes(kind, &number.to_be_bytes())
    }

    fn text(self, kind: u16, text: &str) -> Self {
        self.bytes(kind, &[text.as_bytes(), &[0]].concat())
    }

    fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &inner.0)
    }

    fn value(self, kind: u16, value: &[u8]) -> Self {
        self.nested(kind, Self::default().bytes(1, value)) // DATA_VALUE
    }
}
