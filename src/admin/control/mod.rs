//! The control socket. A line that starts with `{` is a JSON call from our own CLI; any other holds
//! haproxy's commands. The socket's mode is its only guard.

mod answer;
mod client;
mod grammar;
mod protocol;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

pub use self::client::{Client, ClientError};
pub use self::grammar::{HaproxyCommand, Line, parse};
pub use self::protocol::{Call, Reply};
use super::accept;
use super::daemon_handle::DaemonHandle;

pub const MAX_CONNECTIONS: usize = 32;
const MAX_LINE_BYTES: usize = 16 << 10;
/// The time to send a line, and to read a reply.
const TIMEOUT: Duration = Duration::from_secs(10);
/// After `prompt` a person may be typing.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) async fn serve(listener: UnixListener, daemon: Arc<DaemonHandle>) {
    accept::serve_each(MAX_CONNECTIONS, || async {
        let (stream, _) = listener.accept().await?;
        let process = accept::Client {
            id: stream.peer_cred().ok().and_then(|peer| peer.pid()),
            allowance: 0,
        };
        let session = Session {
            stream: BufReader::new(stream),
            daemon: daemon.clone(),
            prompting: false,
        };
        Ok((process, async { drop(session.converse().await) }))
    })
    .await;
}

struct Session {
    stream: BufReader<UnixStream>,
    daemon: Arc<DaemonHandle>,
    prompting: bool,
}

impl Session {
    /// As haproxy does, answers one line and closes, unless that line asked for a prompt.
    async fn converse(mut self) -> io::Result<()> {
        while let Some(line) = self.read_line().await? {
            match parse(&line) {
                Line::Call(call) => {
                    let reply = answer::call(&self.daemon, call).await;
                    self.write(&(serde_json::to_string(&reply)? + "\n")).await?;
                }
                Line::Haproxy(commands) => {
                    for command in commands {
                        let text = match command {
                            Ok(HaproxyCommand::Quit) => return Ok(()),
                            Ok(HaproxyCommand::Prompt) => {
                                self.prompting = !self.prompting;
                                String::new()
                            }
                            Ok(command) => answer::haproxy_command(&self.daemon, command).await,
                            Err(complaint) => complaint + "\n",
                        };
                        // An empty line ends each answer.
                        self.write(&(text + "\n")).await?;
                    }
                }
            }
            if !self.prompting {
                break;
            }
            self.write("> ").await?;
        }
        Ok(())
    }

    fn time_limit(&self) -> Duration {
        if self.prompting {
            PROMPT_TIMEOUT
        } else {
            TIMEOUT
        }
    }

    async fn read_line(&mut self) -> io::Result<Option<String>> {
        let limit = self.time_limit();
        let mut line = Vec::new();
        let mut reader = (&mut self.stream).take(MAX_LINE_BYTES as u64 + 1);
        timeout(limit, reader.read_until(b'\n', &mut line)).await??;
        if line.len() > MAX_LINE_BYTES {
            let kib = MAX_LINE_BYTES >> 10;
            let refusal =
                format!("This line is over the limit of {kib} KiB; send it in parts.\n\n");
            self.write(&refusal).await?;
            return Ok(None);
        }
        Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).into_owned()))
    }

    async fn write(&mut self, text: &str) -> io::Result<()> {
        let limit = self.time_limit();
        match timeout(limit, self.stream.write_all(text.as_bytes())).await? {
            // `socat -u` leaves without reading, and the rest of its line must still be obeyed.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }
}
