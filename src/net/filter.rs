//! Socket filters (classic BPF), so that the kernel drops what would only wake us for nothing.

use std::io;
use std::os::fd::AsFd;

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use socket2::{SockFilter, SockRef};

/// Where the IP header starts, even on a socket that strips it.
pub const IP_HEADER: i32 = libc::SKF_NET_OFF;
/// Four bytes: the index of the interface that the packet came in on.
pub const INTERFACE: i32 = libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX;
/// One byte: `PACKET_HOST`, `PACKET_OTHERHOST` and so on.
pub const PACKET_TYPE: i32 = libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE;

/// An offset, and the bytes expected there.
pub type Field<'a> = (i32, &'a [u8]);

/// A list of rules. The first whose fields all match decides, and the default is to drop.
/// A packet that ends before a field that is being compared is dropped too.
#[derive(Default)]
pub struct Filter(Vec<SockFilter>);

impl Filter {
    pub fn accept(&mut self, fields: &[Field]) -> &mut Self {
        self.rule(fields, u32::MAX)
    }

    pub fn reject(&mut self, fields: &[Field]) -> &mut Self {
        self.rule(fields, 0)
    }

    pub fn attach(&mut self, socket: impl AsFd) -> io::Result<()> {
        self.reject(&[]);
        SockRef::from(&socket).attach_filter(&self.0)
    }

    fn rule(&mut self, fields: &[Field], bytes_to_keep: u32) -> &mut Self {
        let loads: Vec<_> = fields.iter().flat_map(|field| loads(*field)).collect();
        for (done, (size, offset, expected)) in loads.iter().enumerate() {
            let rest_of_rule = 2 * (loads.len() - done) - 1;
            let skip = u8::try_from(rest_of_rule).expect("a rule compares only a few addresses");
            self.push(BPF_LD | BPF_ABS | size, 0, *offset as u32);
            self.push(BPF_JMP | BPF_JEQ | BPF_K, skip, *expected);
        }
        self.push(BPF_RET | BPF_K, 0, bytes_to_keep);
        self
    }

    fn push(&mut self, code: u32, skip_if_false: u8, operand: u32) {
        (self.0).push(SockFilter::new(code as u16, 0, skip_if_false, operand));
    }
}

/// Cuts a field into the sizes that BPF can load: each a size, an offset and a value.
fn loads((mut offset, mut bytes): Field) -> Vec<(u32, i32, u32)> {
    let mut loads = Vec::new();
    while !bytes.is_empty() {
        let (size, length) = match bytes.len() {
            1 => (BPF_B, 1),
            2 | 3 => (BPF_H, 2),
            _ => (BPF_W, 4),
        };
        let (piece, rest) = bytes.split_at(length);
        let value = (piece.iter()).fold(0, |value, byte| value << 8 | u32::from(*byte));
        loads.push((size, offset, value));
        (offset, bytes) = (offset + length as i32, rest);
    }
    loads
}
