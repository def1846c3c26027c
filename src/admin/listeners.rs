//! The admin port and the control socket, opened before the daemon changes anything on the host.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Config;

const BACKLOG: i32 = 1024;

#[derive(Debug)]
pub struct Listeners {
    tcp: TcpListener,
    unix: UnixListener,
    file: SocketFile,
}

impl Listeners {
    /// Fails if another instance is running. Dropping the result removes the socket's file.
    pub fn bind(config: &Config) -> anyhow::Result<Self> {
        Self::open(config, listens_on_vip(config))
    }

    /// Fails if [`Self::bind`] would for the port's sake.
    pub fn try_port(config: &Config) -> anyhow::Result<()> {
        bind_port(config, listens_on_vip(config)).map(drop)
    }

    /// As [`Self::bind`], on a host that may not have the address in `admin.listen` yet.
    pub fn bind_before_address(config: &Config) -> anyhow::Result<Self> {
        Self::open(config, true)
    }

    fn open(config: &Config, may_lack_address: bool) -> anyhow::Result<Self> {
        let path = &config.admin.socket;
        refuse_second_instance(path)?;
        // Of two instances that start together only one gets the port, and replaces the file.
        let tcp = bind_port(config, may_lack_address)?;
        let (unix, file) = bind_socket(path).map_err(|error| {
            anyhow!(
                "cannot create the control socket {}: {error}; \
                 make its directory writable, or change `admin.socket`",
                path.display()
            )
        })?;
        Ok(Self { tcp, unix, file })
    }

    pub fn http_address(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    pub(super) fn register(
        self,
    ) -> io::Result<(
        tokio::net::TcpListener,
        tokio::net::UnixListener,
        SocketFile,
    )> {
        Ok((self.tcp.try_into()?, self.unix.try_into()?, self.file))
    }
}

/// A VIP is here only while this node holds it.
fn listens_on_vip(config: &Config) -> bool {
    config.vip_addresses().contains(&config.admin.listen.0.ip())
}

fn refuse_second_instance(path: &Path) -> anyhow::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    let shown = path.display();
    ensure!(
        metadata.file_type().is_socket(),
        "{shown} exists and is not a socket; move it away, or change `admin.socket`"
    );
    // A blocking connect would wait for ever on a frozen instance whose backlog is full.
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    match probe.connect(&SockAddr::unix(path)?) {
        Err(error)
            if [ErrorKind::ConnectionRefused, ErrorKind::NotFound].contains(&error.kind()) =>
        {
            Ok(())
        }
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error).with_context(|| {
            format!(
                "cannot tell whether {shown} is in use; run as its owner, or change `admin.socket`"
            )
        }),
        _ => bail!(
            "another instance is already running on this node, and answers on {shown}; \
             stop it first, or look at it with `kubeha-lb status`"
        ),
    }
}

fn bind_port(config: &Config, may_lack_address: bool) -> anyhow::Result<TcpListener> {
    let listen = config.admin.listen;
    // The option covers both families.
    let bound = crate::listen::open(listen.0, BACKLOG, |socket| {
        socket.set_freebind_v4(may_lack_address)
    });
    bound.map(TcpListener::from).map_err(|error| {
        let port = listen.0.port();
        let advice = match error.kind() {
            ErrorKind::AddrInUse => format!(
                "port {port} is in use; stop the program that `ss -ltnp sport = :{port}` names"
            ),
            ErrorKind::AddrNotAvailable => {
                format!("this host lacks that address; write \":{port}\" for every address")
            }
            ErrorKind::PermissionDenied => format!("{error}; grant NET_BIND_SERVICE"),
            _ => format!("{error}; correct that"),
        };
        anyhow!("cannot serve metrics on {listen}: {advice}, or change `admin.listen`")
    })
}

fn bind_socket(path: &Path) -> io::Result<(UnixListener, SocketFile)> {
    if let Some(directory) = path.parent() {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o755).create(directory)?;
    }
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    let file = SocketFile {
        path: path.to_owned(),
        inode: fs::metadata(path)?.ino(),
    };
    // Nobody can connect before `listen`, so the umask's mode is never usable.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    Ok((socket.into(), file))
}

/// Removes the socket's file when dropped, unless a successor has already replaced it.
#[derive(Debug)]
pub(super) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::metadata(&self.path).is_ok_and(|metadata| metadata.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
