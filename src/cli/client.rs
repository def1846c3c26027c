//! The CLI's end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::admin::control::{Call, Reply};
use crate::admin::{COMMAND_TIMEOUT, STATUS_TIMEOUT};
use crate::config::{self, Admin};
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

    /// Finds the socket even in an invalid file, since `status` is how one learns that it is.
    pub fn from_config_file(path: &Path) -> anyhow::Result<Self> {
        let error = match config::load(path) {
            Ok(loaded) => return Ok(Self::new(loaded.config.admin.socket)),
            Err(error) => error,
        };
        let named = match crate::text::read(path, config::MAX_FILE_BYTES) {
            Ok(source) => {
                socket_setting(&source).map(|socket| path.with_file_name("").join(socket))
            }
            Err(_) if path == Path::new(config::DEFAULT_PATH) => None,
            // A mistyped path must not send a command to some other daemon.
            Err(_) => bail!("{error:#}; or name the daemon with --socket PATH"),
        };
        Ok(Self::new(named.unwrap_or(Admin::default().socket)))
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

/// The value of the config's only key named `socket`, from text that may not even be YAML.
fn socket_setting(source: &str) -> Option<&str> {
    let uncommented = source
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let mut pairs = uncommented
        .filter_map(|line| line.split(" #").next())
        .flat_map(|line| line.split(['{', ',', '}']))
        .filter_map(|pair| pair.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| unquoted(key) == "socket")?;
    Some(unquoted(value)).filter(|value| !value.is_empty())
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_is_found_in_a_broken_file() {
        for source in [
            "admin:\n\tsocket: /run/a.sock # ours\nport: [",
            "# socket: /old\nadmin: {listen: \":1\", socket: '/run/a.sock'}}",
            "{\"criSocket\": \"/run/cri\", \"admin\": {\"socket\": \"/run/a.sock\"",
        ] {
            assert_eq!(socket_setting(source), Some("/run/a.sock"), "{source}");
        }
        assert_eq!(socket_setting("port: 1 # socket: /old"), None);
    }
}
