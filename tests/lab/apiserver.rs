//! A stand-in apiserver, for faults that a real one can't produce on demand.
//!
//! `/readyz` and `/healthz` answer with a set status. `/watch` sends the server's name, then stays
//! idle and echoes. `/large` answers with 20 kB, and `/reset` with a reset.
//! Any other path answers with the server's name.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio_rustls::TlsAcceptor;

use super::{Host, Identity, VIP, VIP6, ca};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Behaviour {
    Serving,
    /// Completes the TLS handshake and holds back its answers, as with a stalled etcd.
    Stalled,
    /// Accepts connections and holds back the handshake, as a frozen process does.
    Silent,
    /// Answers health checks, and resets the connection of any other request.
    Resetting,
    /// The same, but it answers all that kubeha-lb itself asks.
    ResettingClients,
}

#[derive(Clone)]
struct State {
    tls: TlsAcceptor,
    behaviour: Behaviour,
    readyz: u16,
    healthz: u16,
    requests: u64,
    checks: u64,
    open_watches: u64,
}

struct Running {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

pub struct Apiserver {
    name: String,
    host: Option<Host>,
    listen: SocketAddr,
    state: watch::Sender<State>,
    running: Mutex<Option<Running>>,
}

impl Apiserver {
    /// Listens on port 6443 of every address of `host`, and bears its name.
    pub fn start(host: &Host) -> Self {
        Self::start_on_port(host, host.name(), 6443)
    }

    pub fn start_on_port(host: &Host, name: &str, port: u16) -> Self {
        let identity = ca().server([VIP, VIP6, host.address(), host.address6()]);
        let listen = (Ipv6Addr::UNSPECIFIED, port).into();
        Self::start_with(Some(host), name, listen, &identity)
    }

    /// Listens on a free port of 127.0.0.1, where the calling thread is.
    pub fn on_loopback(name: &str) -> Self {
        let identity = ca().server(["127.0.0.1", "localhost"]);
        Self::start_with(None, name, (Ipv4Addr::LOCALHOST, 0).into(), &identity)
    }

    pub fn start_with(
        host: Option<&Host>,
        name: &str,
        listen: SocketAddr,
        identity: &Identity,
    ) -> Self {
        let mut server = Self {
            name: name.to_owned(),
            host: host.cloned(),
            listen,
            state: watch::Sender::new(State {
                tls: identity.server_config().into(),
                behaviour: Behaviour::Serving,
                readyz: 200,
                healthz: 200,
                requests: 0,
                checks: 0,
                open_watches: 0,
            }),
            running: Mutex::default(),
        };
        server.listen = server.launch();
        server
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> SocketAddr {
        match &self.host {
            Some(host) if self.listen.ip().is_unspecified() => {
                (host.address(), self.listen.port()).into()
            }
            _ => self.listen,
        }
    }

    pub fn set_ready(&self, ready: bool) {
        self.set_readyz(if ready { 200 } else { 500 });
    }

    pub fn set_readyz(&self, status: u16) {
        self.state.send_modify(|state| state.readyz = status);
    }

    pub fn set_healthz(&self, status: u16) {
        self.state.send_modify(|state| state.healthz = status);
    }

    pub fn set_behaviour(&self, behaviour: Behaviour) {
        self.state.send_modify(|state| state.behaviour = behaviour);
    }

    /// Serves new connections with another certificate.
    pub fn set_identity(&self, identity: &Identity) {
        let tls = identity.server_config().into();
        self.state.send_modify(|state| state.tls = tls);
    }

    /// Requests answered, health checks and trials aside.
    pub fn requests(&self) -> u64 {
        self.state.borrow().requests
    }

    pub fn checks(&self) -> u64 {
        self.state.borrow().checks
    }

    pub fn open_watches(&self) -> u64 {
        self.state.borrow().open_watches
    }

    /// Closes the port and every connection, as the death of a process does.
    pub fn kill(&self) {
        let running = self.running.lock().expect("unpoisoned").take();
        if let Some(Running { stop, thread }) = running {
            drop(stop);
            let _ = thread.join();
        }
        self.state.send_modify(|state| state.open_watches = 0);
    }

    /// Listens again on the same address.
    pub fn restart(&self) {
        self.kill();
        self.launch();
    }

    fn launch(&self) -> SocketAddr {
        let listener = match &self.host {
            Some(host) => host.run(|| bind(self.listen)),
            None => bind(self.listen),
        };
        let listener = listener.unwrap_or_else(|error| panic!("bind {}: {error}", self.listen));
        let address = listener.local_addr().expect("a bound socket");
        let (stop, stopped) = oneshot::channel();
        let (name, state) = (self.name.clone(), self.state.clone());
        let accept = async move {
            let listener = TcpListener::from_std(listener).expect("a runtime is entered");
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, name.clone(), state.clone()));
            }
        };
        let thread = thread::spawn(move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_io().build().expect("free descriptors");
            runtime.spawn(accept);
            let _ = runtime.block_on(stopped);
        });
        *self.running.lock().expect("unpoisoned") = Some(Running { stop, thread });
        address
    }
}

impl Drop for Apiserver {
    fn drop(&mut self) {
        self.kill();
    }
}

fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    Ok(socket.into())
}

async fn serve(stream: TcpStream, name: String, state: watch::Sender<State>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    until(&state, |behaviour| behaviour != Behaviour::Silent).await;
    let tls = state.borrow().tls.clone();
    let mut stream = BufReader::new(tls.accept(stream).await?);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return stream.shutdown().await;
            }
        }
        let is_held = |behaviour| matches!(behaviour, Behaviour::Stalled | Behaviour::Silent);
        until(&state, |behaviour| !is_held(behaviour)).await;
        let target = head.split([' ', '?']).nth(1).unwrap_or_default();
        let resets = match state.borrow().behaviour {
            Behaviour::Resetting => target != "/readyz",
            Behaviour::ResettingClients => !head.contains("kubeha-lb/"),
            _ => target == "/reset",
        };
        if resets {
            return SockRef::from(stream.get_ref().get_ref().0).set_linger(Some(Duration::ZERO));
        }
        if target == "/watch" {
            state.send_modify(|state| state.open_watches += 1);
            let result = serve_watch(stream, &name).await;
            state.send_modify(|state| state.open_watches -= 1);
            return result;
        }
        let (status, body) = answer(&state, target, &name);
        let body = body.repeat(if target == "/large" {
            20_000 / body.len()
        } else {
            1
        });
        let reply = format!(
            "HTTP/1.1 {status} Status\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(reply.as_bytes()).await?;
        stream.flush().await?;
        let head = head.to_ascii_lowercase();
        if head.contains("connection: close") || head.contains(" http/1.0\r\n") {
            return stream.shutdown().await;
        }
    }
}

async fn until(state: &watch::Sender<State>, wanted: impl Fn(Behaviour) -> bool) {
    let mut changes = state.subscribe();
    let _ = changes.wait_for(|state| wanted(state.behaviour)).await;
}

fn answer<'a>(state: &watch::Sender<State>, path: &str, name: &'a str) -> (u16, &'a str) {
    let health = match path {
        "/readyz" => Some(state.borrow().readyz),
        "/healthz" | "/livez" => Some(state.borrow().healthz),
        _ => None,
    };
    state.send_modify(|state| match health {
        Some(_) => state.checks += 1,
        None => state.requests += u64::from(path != "/version"),
    });
    match health {
        Some(200) => (200, "ok"),
        Some(status) => (status, "[-]etcd failed: reason withheld\n"),
        None => (200, name),
    }
}

async fn serve_watch(
    mut stream: BufReader<tokio_rustls::server::TlsStream<TcpStream>>,
    name: &str,
) -> io::Result<()> {
    let mut line = format!("HTTP/1.1 200 OK\r\n\r\n{name}\n");
    while !line.is_empty() {
        stream.write_all(line.as_bytes()).await?;
        stream.flush().await?;
        line.clear();
        stream.read_line(&mut line).await?;
    }
    Ok(())
}
