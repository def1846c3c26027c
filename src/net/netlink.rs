//! Requests and replies on a netlink socket of any protocol.

use std::io::{self, Read};
use std::sync::Mutex;

use rtnetlink::packet_core::{NLA_TYPE_MASK, NetlinkBuffer};
use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use rtnetlink::sys::{Socket, SocketAddr};
use socket2::SockRef;

use crate::sync::lock;

const HEADER_LENGTH: usize = 16;
/// The kernel makes no datagram longer than this.
pub const BUFFER_LENGTH: usize = 32 * 1024;
/// How often a listing starts over because what it lists has changed meanwhile.
const DUMP_ATTEMPTS: usize = 5;

pub fn open(protocol: isize) -> io::Result<Socket> {
    let mut socket = Socket::new(protocol)?;
    socket.set_non_blocking(true)?;
    socket.bind(&SocketAddr::new(0, 0))?;
    Ok(socket)
}

pub fn request(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; HEADER_LENGTH], body].concat();
    let length = bytes.len() as u32;
    let mut header = NetlinkBuffer::new(&mut bytes);
    header.set_length(length);
    header.set_message_type(kind);
    header.set_flags(NLM_F_REQUEST | flags);
    bytes
}

/// Splits a datagram into its messages.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = NetlinkBuffer<&[u8]>> {
    std::iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(datagram).ok()?;
        let padded = (message.length() as usize).next_multiple_of(4);
        datagram = datagram.get(padded..).unwrap_or_default();
        Some(message)
    })
}

/// The value of one attribute. Reading no others keeps us safe from those of a newer kernel.
pub fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    all_attributes(attributes, kind).next()
}

pub fn all_attributes(attributes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    each_attribute(attributes).filter_map(move |(its, value)| (its == kind).then_some(value))
}

/// The values of the attributes numbered below `N`, found in one pass.
pub fn by_kind<const N: usize>(attributes: &[u8]) -> [Option<&[u8]>; N] {
    let mut values = [None; N];
    for (kind, value) in each_attribute(attributes) {
        if let Some(place) = values.get_mut(usize::from(kind)) {
            *place = Some(value);
        }
    }
    values
}

/// Conntrack's events make this the daemon's busiest code, and the library's iterator is slow.
fn each_attribute(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let [a, b, c, d] = *rest.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = rest.get(4..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & NLA_TYPE_MASK, value))
    })
}

/// The value of an attribute that has a fixed size.
pub fn fixed<const N: usize>(attributes: &[u8], kind: u16) -> Option<[u8; N]> {
    attribute(attributes, kind)?.try_into().ok()
}

/// The kernel handles a request while we send it, and produces a listing while we read it. So
/// an empty queue is the end of the reply, and nothing here waits.
#[derive(Debug)]
pub struct Connection(Mutex<Socket>);

impl Connection {
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = open(protocol)?;
        // Where the kernel has these, it lists one interface's addresses rather than all, and
        // does not quote a whole request in an error.
        let _ = socket.set_netlink_get_strict_chk(true);
        let _ = socket.set_cap_ack(true);
        Ok(Self(Mutex::new(socket)))
    }

    /// Sends one or more requests, and returns the first error among the replies.
    pub fn execute(&self, requests: &[u8]) -> io::Result<()> {
        self.exchange(requests, |_| {})
    }

    /// Sends a request, and returns what `read` makes of each reply's body.
    pub fn query<T>(
        &self,
        request: &[u8],
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..DUMP_ATTEMPTS {
            let mut is_consistent = true;
            items.clear();
            self.exchange(request, |reply| {
                is_consistent &= reply.flags() & NLM_F_DUMP_INTR == 0;
                if reply.message_type() > NLMSG_DONE {
                    items.extend(read(reply.payload()));
                }
            })?;
            if is_consistent {
                break;
            }
        }
        Ok(items)
    }

    pub fn list<T>(
        &self,
        kind: u16,
        body: &[u8],
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        self.query(&request(kind, NLM_F_DUMP, body), read)
    }

    /// Passes every reply to `on_reply`, even after an error.
    pub fn exchange(
        &self,
        requests: &[u8],
        mut on_reply: impl FnMut(&NetlinkBuffer<&[u8]>),
    ) -> io::Result<()> {
        let socket = lock(&self.0);
        if requests.len() > BUFFER_LENGTH {
            // A transaction is one datagram. The kernel grants up to twice `net.core.wmem_max`.
            let _ = SockRef::from(&*socket).set_send_buffer_size(requests.len());
        }
        socket.send(requests, 0)?;
        let mut buffer = vec![0; BUFFER_LENGTH];
        let mut outcome = Ok(());
        loop {
            let length = match (&*SockRef::from(&*socket)).read(&mut buffer) {
                Ok(length) => length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return outcome,
                // Replies were lost. Those that were not must not be left for the next request.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) && outcome.is_ok() => {
                    outcome = Err(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            for reply in messages(&buffer[..length]) {
                outcome = outcome.and(status(&reply));
                on_reply(&reply);
            }
        }
    }
}

fn status(reply: &NetlinkBuffer<&[u8]>) -> io::Result<()> {
    let code = reply
        .payload()
        .first_chunk()
        .copied()
        .map(i32::from_ne_bytes);
    match (reply.message_type(), code) {
        (NLMSG_ERROR | NLMSG_DONE, Some(code @ ..0)) => {
            Err(io::Error::from_raw_os_error(code.saturating_neg()))
        }
        _ => Ok(()),
    }
}

/// Takes the errors with one of `codes` to mean that there was nothing to do or to find.
pub fn tolerating<T: Default>(codes: &[i32], result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if (error.raw_os_error()).is_some_and(|code| codes.contains(&code)) => {
            Ok(T::default())
        }
        result => result,
    }
}
