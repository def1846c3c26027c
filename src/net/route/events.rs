//! Tells when one interface changes or loses an address, and when the node's address turns up.

use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::AsFd;

use rtnetlink::sys::protocols::NETLINK_ROUTE;
use socket2::Socket;
use tokio::io::unix::AsyncFd;

use super::{Link, LinkAddress};
use crate::net::error::ErrorContext;
use crate::net::filter::Filter;
use crate::net::{Result, ip, netlink, raw};
use crate::sys;

// Offsets in a notification. Links, addresses and queues have the index in the same place, and a link's
// first attribute is its name. An address's first attribute is the address.
const MESSAGE_TYPE: i32 = 4;
const LINK_INDEX: i32 = 20;
const LINK_NAME: i32 = 36;
const ADDRESS: i32 = 28;

const QUEUE_CHANGES: [u16; 2] = [libc::RTM_NEWQDISC, libc::RTM_DELQDISC];
const BUFFER_LENGTH: usize = 8192;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// It may have gone down, up, away or come back: look it up again.
    LinkChanged,
    /// By anyone: another program, the end of its lease, or our own release.
    AddressRemoved(IpAddr),
    /// The node's own address was added to some interface, or renewed.
    OwnAddressAdded,
    /// A queueing discipline was added to it, changed or removed.
    QueueChanged,
    /// Events were lost: check everything again.
    Overrun,
}

/// The kernel drops the events of other interfaces and of renewals, so they cost no wake-up.
#[derive(Debug)]
pub struct Events {
    socket: AsyncFd<Socket>,
    name: String,
    own: IpAddr,
}

impl Events {
    /// Follows `link`, and any later interface of the same name. `own` is the node's address.
    pub fn open(link: &Link, own: IpAddr) -> Result<Self> {
        let open = || {
            let socket = netlink::open(NETLINK_ROUTE)?;
            follow(&socket, link, own)?;
            socket.add_membership(libc::RTNLGRP_LINK)?;
            socket.add_membership(libc::RTNLGRP_TC)?;
            socket.add_membership(libc::RTNLGRP_IPV4_IFADDR)?;
            socket.add_membership(libc::RTNLGRP_IPV6_IFADDR)?;
            sys::register(Socket::from(socket.as_fd().try_clone_to_owned()?))
        };
        Ok(Self {
            socket: open().doing(format_args!("watch {} for changes", link.name))?,
            name: link.name.clone(),
            own,
        })
    }

    /// Follows these from now on.
    pub fn turn_to(&mut self, link: &Link, own: IpAddr) -> Result<()> {
        (self.name, self.own) = (link.name.clone(), own);
        let followed = follow(self.socket.get_ref(), link, own);
        followed.doing(format_args!("watch {} for changes", link.name))
    }

    pub async fn recv(&self) -> Event {
        raw::next(&self.socket, || self.try_recv()).await
    }

    fn try_recv(&self) -> Option<Event> {
        let mut buffer = [0; BUFFER_LENGTH];
        match self.socket.get_ref().read(&mut buffer) {
            Ok(length) => Some(self.interpret(&buffer[..length]).unwrap_or(Event::Overrun)),
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Some(Event::Overrun),
            Err(_) => None,
        }
    }

    fn interpret(&self, datagram: &[u8]) -> Option<Event> {
        let message = netlink::messages(datagram).next()?;
        if message.message_type() == libc::RTM_DELADDR {
            let address = LinkAddress::decode(message.payload())?;
            return Some(Event::AddressRemoved(address.ip));
        }
        if message.message_type() == libc::RTM_NEWADDR {
            return Some(Event::OwnAddressAdded);
        }
        if QUEUE_CHANGES.contains(&message.message_type()) {
            return Some(Event::QueueChanged);
        }
        let link = Link::decode(message.payload())?;
        if link.name == self.name {
            follow(self.socket.get_ref(), &link, self.own).ok()?;
        }
        Some(Event::LinkChanged)
    }
}

fn follow(socket: impl AsFd, link: &Link, own: IpAddr) -> io::Result<()> {
    let index = link.index.to_ne_bytes();
    let name = [link.name.as_bytes(), &[0]].concat();
    let mut filter = Filter::default();
    let changes = [libc::RTM_NEWLINK, libc::RTM_DELLINK, libc::RTM_DELADDR];
    for kind in changes.into_iter().chain(QUEUE_CHANGES) {
        filter.accept(&[(MESSAGE_TYPE, &kind.to_ne_bytes()), (LINK_INDEX, &index)]);
    }
    let new_link = libc::RTM_NEWLINK.to_ne_bytes();
    filter.accept(&[(MESSAGE_TYPE, &new_link), (LINK_NAME, &name)]);
    let new_address = libc::RTM_NEWADDR.to_ne_bytes();
    filter.accept(&[(MESSAGE_TYPE, &new_address), (ADDRESS, &ip::octets(own))]);
    filter.attach(socket)
}
