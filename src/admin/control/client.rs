//! The commands' end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::{Call, Reply};
use crate::admin::{COMMAND_TIMEOUT, STATUS_TIMEOUT};
use crate::model::Status;
use crate::text::printable;

const MAX_REPLY_BYTES: u64 = 64 << 20;
/// Added to the daemon's own limits, so that its explanation arrives before we give up.
const GRACE: Duration = Duration::from_secs(2);

/// Why there is no answer, and the fix.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "kubeha-lb is not running on this node: nothing answers on {0}; start it, or read its log \
         for why it stopped (`crictl ps -a --name kubeha-lb`, or `journalctl -u kubeha-lb`)"
    )]
    NotRunning(String),
    #[error("no permission to use the control socket {0}; run this as root")]
    Forbidden(String),
    #[error(
        "the daemon on {0} did not answer in time: it is frozen or starved; read its log, and restart it"
    )]
    TimedOut(String),
    #[error("no usable answer on {0}: {1}; check that this is kubeha-lb's socket, and try again")]
    Garbled(String, String),
    #[error("{0}")]
    Refused(String),
}

#[derive(Debug, Clone)]
pub struct Client {
    socket: PathBuf,
}

impl Client {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        let socket = socket.into();
        Self { socket }
    }

    pub fn status(&self) -> Result<Status, ClientError> {
        match self.exchange(&Call::Status, STATUS_TIMEOUT + GRACE)? {
            Reply::Status(status) => Ok(*status),
            Reply::Error(text) | Reply::Done(text) => Err(ClientError::Refused(printable(&text))),
        }
    }

    /// Returns the daemon's sentence about what it did.
    pub fn command(&self, call: &Call) -> Result<String, ClientError> {
        match self.exchange(call, COMMAND_TIMEOUT + GRACE)? {
            Reply::Done(text) => Ok(printable(&text)),
            Reply::Error(text) => Err(ClientError::Refused(printable(&text))),
            Reply::Status(_) => Err(self.explain(io::Error::other("it sent a status"))),
        }
    }

    fn exchange(&self, call: &Call, limit: Duration) -> Result<Reply, ClientError> {
        let exchange = || {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            // The write limit also bounds a connect to a frozen daemon whose backlog is full.
            socket.set_write_timeout(Some(limit))?;
            socket.set_read_timeout(Some(limit))?;
            socket.connect(&SockAddr::unix(&self.socket)?)?;
            let mut stream = UnixStream::from(socket);
            stream.write_all((serde_json::to_string(call)? + "\n").as_bytes())?;
            let mut line = String::new();
            if BufReader::new(stream.take(MAX_REPLY_BYTES)).read_line(&mut line)? == 0 {
                return Err(io::Error::other("it closed the connection"));
            }
            Ok(serde_json::from_str(&line)?)
        };
        exchange().map_err(|error| self.explain(error))
    }

    fn explain(&self, error: io::Error) -> ClientError {
        let socket = printable(&self.socket.to_string_lossy());
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => ClientError::NotRunning(socket),
            ErrorKind::PermissionDenied => ClientError::Forbidden(socket),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => ClientError::TimedOut(socket),
            _ => ClientError::Garbled(socket, printable(&error.to_string())),
        }
    }
}
