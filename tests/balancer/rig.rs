//! One kubeha-lb and its backends, on the loopback of a host of their own.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use kubeha_lb::model::{BackendStatus, FrontendStatus, Health};
use lab::{Apiserver, Host, Lab, Node, PATIENCE, Process, Signal, eventually};
use serde_json::{Value, json};
use socket2::{Domain, SockRef, Socket, Type};

pub const SERVICE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8443);
pub const NAMES: [&str; 3] = ["a", "b", "c"];
/// With this, only the first check counts, so the relay meets a failure before the checks do.
pub const RARE_CHECKS: &str = "healthCheck: {interval: 1h}";

pub fn lone_host() -> Host {
    Lab::new().unplugged_host("lb", 11)
}

pub fn backend_address(index: usize) -> SocketAddr {
    ([127, 0, 1, 1 + index as u8], 6443).into()
}

pub fn client_address(number: u8) -> IpAddr {
    [127, 0, 2, number].into()
}

/// The first `count` backends, each with its `extra` settings, as YAML.
pub fn backends(extras: &[Value]) -> String {
    let entry = |(index, extra): (usize, &Value)| {
        let mut entry = json!({"name": NAMES[index], "address": backend_address(index)});
        for (key, value) in extra.as_object().into_iter().flatten() {
            entry[key] = value.clone();
        }
        entry
    };
    json!({"backends": extras.iter().enumerate().map(entry).collect::<Vec<_>>()}).to_string()
}

/// A TCP server with a thread for each connection. Dropping it closes only its port.
pub struct Server(Arc<TcpListener>);

impl Server {
    pub fn start(
        host: &Host,
        address: SocketAddr,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = Arc::new(host.run(|| TcpListener::bind(address)).unwrap());
        SockRef::from(&*listener).listen(1024).unwrap();
        let (accepting, serve) = (listener.clone(), Arc::new(serve));
        thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                let serve = serve.clone();
                thread::spawn(move || serve(stream));
            }
        });
        Self(listener)
    }

    /// Sends its one-letter name, then echoes.
    pub fn named(host: &Host, index: usize) -> Self {
        Self::start(host, backend_address(index), move |stream| {
            (&stream).write_all(NAMES[index].as_bytes())?;
            io::copy(&mut &stream, &mut &stream).map(drop)
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        SockRef::from(&*self.0).shutdown(Shutdown::Both).unwrap();
    }
}

pub fn apiserver(host: &Host, index: usize) -> Apiserver {
    let identity = lab::ca().server(["localhost"]);
    Apiserver::start_with(Some(host), NAMES[index], backend_address(index), &identity)
}

pub fn connect(host: &Host, source: SocketAddr, server: SocketAddr) -> io::Result<TcpStream> {
    let socket = host.run(|| Socket::new(Domain::for_address(server), Type::STREAM, None))?;
    socket.set_reuse_address(true)?;
    socket.bind(&source.into())?;
    socket.connect(&server.into())?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket.into())
}

pub fn reset(stream: TcpStream) {
    SockRef::from(&stream)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

/// A connection to a [`Server::named`].
#[derive(Debug)]
pub struct Session {
    pub stream: TcpStream,
    pub backend: char,
}

impl Session {
    pub fn greet(mut stream: TcpStream) -> io::Result<Self> {
        let mut name = [0];
        stream.read_exact(&mut name)?;
        let backend = name[0].into();
        Ok(Self { stream, backend })
    }

    pub fn echoes(&self) -> bool {
        let (mut stream, mut echo) = (&self.stream, [0; 4]);
        stream.write_all(b"ping").is_ok()
            && stream.read_exact(&mut echo).is_ok()
            && &echo == b"ping"
    }

    /// Waits in silence for the end: `UnexpectedEof` for a close, `ConnectionReset` for a reset.
    pub fn end(&self) -> ErrorKind {
        (&self.stream).read_exact(&mut [0]).unwrap_err().kind()
    }
}

pub struct Rig {
    pub process: Process,
    pub servers: Vec<Option<Server>>,
    pub node: Node,
}

impl Rig {
    /// With `count` named servers, under quick TCP checks.
    pub fn start(count: usize, yamls: &[&str]) -> Self {
        Self::start_under(&[], count, yamls)
    }

    /// As `start`, with the daemon run by a `wrapper` command.
    pub fn start_under(wrapper: &[&str], count: usize, yamls: &[&str]) -> Self {
        let host = lone_host();
        let servers = (0..count).map(|index| Some(Server::named(&host, index)));
        let servers = servers.collect();
        let rig = Self::launch(&host, wrapper, count, yamls);
        Self { servers, ..rig }.settled()
    }

    /// With `count` stand-in apiservers, under HTTPS checks.
    pub fn with_apiservers(count: usize, yamls: &[&str]) -> (Self, Vec<Apiserver>) {
        let host = lone_host();
        let servers = (0..count).map(|index| apiserver(&host, index)).collect();
        let yamls = [&["healthCheck: {kind: https, interval: 400ms}"], yamls].concat();
        (Self::launch(&host, &[], count, &yamls).settled(), servers)
    }

    /// Starts only the daemon, and waits for nothing.
    pub fn launch(host: &Host, wrapper: &[&str], count: usize, yamls: &[&str]) -> Self {
        let config = json!({
            "apiVersion": "kubeha-lb/v1",
            "threads": 2,
            "healthCheck": {"kind": "tcp", "interval": "200ms"},
        });
        // Keeps clients' ports below those of witnesses, whatever the machine's own setting.
        host.sysctl("ipv4/ip_local_port_range", "32768 60999");
        let node = Node::new(host.clone(), config, false);
        node.configure(&backends(&vec![Value::Null; count]));
        yamls.iter().for_each(|yaml| node.configure(yaml));
        let mut command = host.command("env");
        command.args(wrapper).arg(lab::binary());
        command.arg("run").arg("--config").arg(node.config_path());
        Self {
            process: Process::spawn("kubeha-lb", &mut command),
            servers: Vec::new(),
            node,
        }
    }

    pub fn settled(self) -> Self {
        eventually("every backend is ready", || {
            let backends = self.node.status().backends;
            backends.iter().all(|one| one.health == Health::Ready)
        });
        self
    }

    pub fn host(&self) -> &Host {
        &self.node.host
    }

    pub fn connect(&self, client: u8) -> io::Result<TcpStream> {
        connect(self.host(), (client_address(client), 0).into(), SERVICE)
    }

    pub fn try_open(&self, client: u8) -> io::Result<Session> {
        Session::greet(self.connect(client)?)
    }

    #[track_caller]
    pub fn open(&self, client: u8) -> Session {
        self.try_open(client).unwrap()
    }

    /// The backend of one short connection from each client.
    pub fn visit(&self, clients: impl IntoIterator<Item = u8>) -> String {
        let backend = |client| self.open(client).backend;
        clients.into_iter().map(backend).collect()
    }

    pub fn tls_client(&self, client: u8) -> lab::Client {
        let plain = self.host().client().with_timeout(PATIENCE);
        plain.with_source(client_address(client))
    }

    pub fn frontend(&self) -> FrontendStatus {
        self.node.status().frontend
    }

    pub fn backend(&self, index: usize) -> BackendStatus {
        self.node.status().backends.swap_remove(index)
    }

    #[track_caller]
    pub fn wait_for_health(&self, index: usize, health: Health) {
        let what = format!("backend {index} is {health:?}");
        eventually(&what, || self.backend(index).health == health);
    }

    pub fn reload(&self, yaml: &str) {
        let before = self.node.status().reload.reloads;
        self.node.configure(yaml);
        self.process.signal(Signal::HUP);
        eventually("the config is reloaded", || {
            self.node.status().reload.reloads > before
        });
    }

    /// One of haproxy's commands, on the control socket.
    pub fn command(&self, line: &str) {
        let mut socket = UnixStream::connect(self.node.socket()).unwrap();
        writeln!(socket, "{line}").unwrap();
        assert_eq!(io::read_to_string(socket).unwrap().trim(), "", "{line}");
    }

    /// How many of the daemon's descriptors are of a kind, such as `socket` or `pipe`.
    pub fn descriptors(&self, kind: &str) -> usize {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.process.pid())).unwrap();
        let links = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        links
            .filter(|link| link.to_string_lossy().starts_with(kind))
            .count()
    }
}

pub fn tally(backends: &str) -> [usize; 3] {
    NAMES.map(|name| backends.matches(name).count())
}
