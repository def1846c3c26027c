//! Frames as bytes: a 32-bit length, a kind, a space and a JSON object.

use std::borrow::Cow;
use std::io;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Message;
use crate::model::{
    ClientConnection, ClientUpdate, DirectMessage, MemberRecord, NodeView, StickEntry,
};
use crate::text::printable;

/// The most bytes that follow a length. The largest real frame is about a third of this.
pub const MAX_FRAME: usize = 1 << 20;
pub const HEADER: usize = 4;
const MAX_NAME: usize = 253;
pub(super) const CLIENTS: &str = "clients";
pub(super) const DIRECT_CLIENTS: &str = "direct-clients";

#[derive(Debug, Clone, PartialEq)]
pub enum Frame {
    Hello(Hello),
    /// The sender will use this connection as its only one to the receiver.
    Join,
    Heartbeat(Heartbeat),
    /// The sender's secrets have changed.
    Proofs(Proofs),
    View(NodeView),
    Message(Message),
    /// The sender ends the connection and lives on.
    Goodbye(Goodbye),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub name: String,
    pub address: Option<IpAddr>,
    /// Random, and new for each process.
    pub instance: u32,
    /// Microseconds since 1970.
    pub clock: i64,
    pub proofs: Vec<String>,
    /// The caller only wants an answer, and is not the node's daemon.
    #[serde(default)]
    pub probe: bool,
    /// The caller has been uninstalled, and asks to be forgotten. It sets `probe` too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub farewell: bool,
}

impl Hello {
    /// The address that the sender has in its own config, or else the other end of its connection.
    pub fn address_or(&self, remote: IpAddr) -> IpAddr {
        self.address.unwrap_or(remote)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Microseconds since 1970.
    pub clock: i64,
    /// The sender's clock when the receiver's last `clock` arrived, minus that `clock`.
    pub lag: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proofs {
    pub proofs: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Goodbye {
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
struct StickEntries<'a> {
    entries: Cow<'a, [StickEntry]>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Clients<'a> {
    replace: bool,
    opened: Cow<'a, [ClientConnection]>,
    closed: Cow<'a, [ClientConnection]>,
}

impl From<Clients<'_>> for ClientUpdate {
    fn from(clients: Clients) -> Self {
        Self {
            replace: clients.replace,
            opened: clients.opened.into_owned(),
            closed: clients.closed.into_owned(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Connections<'a> {
    connections: Cow<'a, [ClientConnection]>,
}

#[derive(Serialize, Deserialize)]
struct CloseConnections<'a> {
    backend: Cow<'a, str>,
}

#[derive(Serialize, Deserialize)]
struct StepDown<'a> {
    to: Option<Cow<'a, str>>,
}

#[derive(Serialize, Deserialize)]
struct Members<'a> {
    records: Cow<'a, [MemberRecord]>,
}

#[derive(Serialize)]
struct Empty {}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME}")]
    TooLong(usize),
    #[error("a `{0}` frame could not be read")]
    Unreadable(String),
}

/// The length of the body that follows `header`.
pub fn body_length(header: [u8; HEADER]) -> Result<usize, Malformed> {
    match u32::from_be_bytes(header) as usize {
        length @ ..=MAX_FRAME => Ok(length),
        length => Err(Malformed::TooLong(length)),
    }
}

/// Reads the next frame. After an outer error the stream is useless, and after an inner one it
/// goes on.
pub async fn read(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Result<Option<Frame>, Malformed>> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header).await?;
    let length =
        body_length(header).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    Ok(decode(&body))
}

/// Reads a frame's body. `None` is a kind that a later release added.
pub fn decode(body: &[u8]) -> Result<Option<Frame>, Malformed> {
    let mut parts = body.splitn(2, |byte| *byte == b' ');
    let kind = str::from_utf8(parts.next().unwrap_or_default()).unwrap_or_default();
    let json = parts.next().unwrap_or_default();
    let addressed = kind.split_once('@');
    let addressed = addressed.and_then(|(kind, port)| Some((kind, port.parse().ok()?)));
    let frame = match addressed {
        None => decode_json(kind, json),
        Some((kind, port)) => decode_json(kind, json).map(|frame| match frame? {
            Frame::Message(it) => Some(Frame::Message(Message::ForPort(port, it.into()))),
            _ => None,
        }),
    };
    frame.map_err(|()| Malformed::Unreadable(kind.to_owned()))
}

fn decode_json(kind: &str, json: &[u8]) -> Result<Option<Frame>, ()> {
    fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, ()> {
        serde_json::from_slice(json).map_err(drop)
    }
    let direct = |message| Frame::Message(Message::Direct(message));
    Ok(Some(match kind {
        "hello" => {
            let hello: Hello = parse(json)?;
            if hello.name.is_empty() || quotable(&hello.name) != hello.name {
                return Err(());
            }
            Frame::Hello(hello)
        }
        "join" => Frame::Join,
        "heartbeat" => Frame::Heartbeat(parse(json)?),
        "proofs" => Frame::Proofs(parse(json)?),
        "view" => Frame::View(parse(json)?),
        "goodbye" => Frame::Goodbye(Goodbye {
            reason: quotable(&parse::<Goodbye>(json)?.reason),
        }),
        "stuck" => Frame::Message(Message::StickEntries(
            parse::<StickEntries>(json)?.entries.into_owned(),
        )),
        CLIENTS => Frame::Message(Message::Clients(parse::<Clients>(json)?.into())),
        DIRECT_CLIENTS => direct(DirectMessage::Clients(parse::<Clients>(json)?.into())),
        "direct-query" => direct(DirectMessage::Query(
            parse::<Connections>(json)?.connections.into_owned(),
        )),
        "direct-denial" => direct(DirectMessage::Denial(
            parse::<Connections>(json)?.connections.into_owned(),
        )),
        "overrides" => Frame::Message(Message::Overrides(parse(json)?)),
        "close-connections" => Frame::Message(Message::CloseConnections {
            backend: parse::<CloseConnections>(json)?.backend.into_owned(),
        }),
        "members" => Frame::Message(Message::Members(
            parse::<Members>(json)?.records.into_owned(),
        )),
        "rebalance" => Frame::Message(Message::Rebalance),
        "take-over" => Frame::Message(Message::TakeOver),
        "step-down" => Frame::Message(Message::StepDown {
            to: parse::<StepDown>(json)?.to.map(Cow::into_owned),
        }),
        _ => return Ok(None),
    }))
}

/// What of a peer's text may go in a log line.
fn quotable(text: &str) -> String {
    printable(text).chars().take(MAX_NAME).collect()
}

/// A whole frame, with its length.
pub fn encode(frame: &Frame) -> Vec<u8> {
    match frame {
        Frame::Hello(hello) => framed("hello", hello),
        Frame::Join => framed("join", &Empty {}),
        Frame::Heartbeat(heartbeat) => framed("heartbeat", heartbeat),
        Frame::Proofs(proofs) => framed("proofs", proofs),
        Frame::View(view) => framed("view", view),
        Frame::Goodbye(goodbye) => framed("goodbye", goodbye),
        Frame::Message(message) => encode_message(message),
    }
}

pub(super) fn encode_message(message: &Message) -> Vec<u8> {
    let clients = |kind, update: &ClientUpdate| {
        encode_clients(kind, update.replace, &update.opened, &update.closed)
    };
    let connections = |kind, list: &[ClientConnection]| {
        framed(
            kind,
            &Connections {
                connections: list.into(),
            },
        )
    };
    match message {
        Message::StickEntries(entries) => encode_stick_entries(entries),
        Message::Clients(update) => clients(CLIENTS, update),
        Message::Direct(DirectMessage::Clients(update)) => clients(DIRECT_CLIENTS, update),
        Message::Direct(DirectMessage::Query(list)) => connections("direct-query", list),
        Message::Direct(DirectMessage::Denial(list)) => connections("direct-denial", list),
        Message::Overrides(overrides) => framed("overrides", overrides),
        Message::CloseConnections { backend } => {
            let backend = backend.into();
            framed("close-connections", &CloseConnections { backend })
        }
        Message::ForPort(port, message) => for_port(*port, &encode_message(message)),
        Message::Members(records) => {
            let records = records.into();
            framed("members", &Members { records })
        }
        Message::Rebalance => framed("rebalance", &Empty {}),
        Message::TakeOver => framed("take-over", &Empty {}),
        Message::StepDown { to } => {
            let to = to.as_ref().map(Cow::from);
            framed("step-down", &StepDown { to })
        }
    }
}

pub(super) fn encode_stick_entries(entries: &[StickEntry]) -> Vec<u8> {
    let entries = entries.into();
    framed("stuck", &StickEntries { entries })
}

pub(super) fn encode_clients(
    kind: &str,
    replace: bool,
    opened: &[ClientConnection],
    closed: &[ClientConnection],
) -> Vec<u8> {
    let clients = Clients {
        replace,
        opened: opened.into(),
        closed: closed.into(),
    };
    framed(kind, &clients)
}

/// Adds `@PORT` to a frame's kind, which a release without `extraPorts` then skips.
pub(super) fn for_port(port: u16, frame: &[u8]) -> Vec<u8> {
    let kind = frame[HEADER..].iter().take_while(|byte| **byte != b' ');
    let (start, json) = frame.split_at(HEADER + kind.count());
    with_length([start, format!("@{port}").as_bytes(), json].concat())
}

fn framed(kind: &str, body: &impl Serialize) -> Vec<u8> {
    let mut bytes = [&[0; HEADER], kind.as_bytes(), b" "].concat();
    serde_json::to_writer(&mut bytes, body).expect("every map in a frame has text keys");
    with_length(bytes)
}

fn with_length(mut bytes: Vec<u8>) -> Vec<u8> {
    let length = u32::try_from(bytes.len() - HEADER).unwrap_or(u32::MAX);
    bytes[..HEADER].copy_from_slice(&length.to_be_bytes());
    bytes
}
