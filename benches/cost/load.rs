//! The clients. Every load is a fixed amount of work, and checks the length of each reply.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::PATIENCE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::backend::{REQUEST_BYTES, Reply};

/// The pause between the requests whose latency is measured.
const PACE: Duration = Duration::from_micros(500);
const LONGEST_LOAD: Duration = Duration::from_secs(120);

pub fn runtime() -> Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().expect("descriptors suffice")
}

/// A client's address, and what it dials.
pub type Route = (Ipv4Addr, SocketAddr);

fn on_loopback(number: usize, server: SocketAddr) -> Route {
    (Ipv4Addr::from_bits(0x7f10_0000 + number as u32), server)
}

async fn connect((source, server): Route) -> io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind((source, 0).into())?;
    socket.connect(server).await
}

async fn exchange(stream: &mut TcpStream, reply: Reply, buffer: &mut [u8]) -> io::Result<()> {
    stream.write_all(&reply.request()).await?;
    let mut received = 0;
    while received < reply.bytes() {
        match stream.read(buffer).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => received += length,
        }
    }
    assert_eq!(received, reply.bytes(), "the proxy added bytes");
    Ok(())
}

/// Connects, and makes one small request.
async fn visit(route: Route) -> io::Result<TcpStream> {
    let mut stream = connect(route).await?;
    exchange(&mut stream, Reply::Small, &mut [0; 2 * REQUEST_BYTES]).await?;
    Ok(stream)
}

/// The last byte of the address of the host that answers.
pub fn answering_host(route: Route) -> u8 {
    let mut reply = [0; REQUEST_BYTES];
    let ask = async { exchange(&mut connect(route).await?, Reply::Small, &mut reply).await };
    let answer = runtime().block_on(async { timeout(PATIENCE, ask).await? });
    answer.expect("a reply");
    reply[0]
}

async fn all<T: Send + 'static>(
    clients: impl Iterator<Item = impl Future<Output = T> + Send + 'static>,
) -> Vec<T> {
    let all = clients.collect::<JoinSet<T>>().join_all();
    timeout(LONGEST_LOAD, all).await.expect("the load ends")
}

fn side_by_side<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    clients: usize,
    client: impl Fn(usize) -> F,
) -> Vec<T> {
    runtime().block_on(all((0..clients).map(client)))
}

/// Lasting connections, each of which has carried a request.
pub struct Clients {
    runtime: Runtime,
    streams: Vec<TcpStream>,
}

impl Clients {
    pub fn connect(server: SocketAddr, count: usize) -> Self {
        Self::along((0..count).map(|number| on_loopback(number, server)))
    }

    pub fn along(routes: impl Iterator<Item = Route>) -> Self {
        let runtime = runtime();
        let open = |route| async move { visit(route).await.expect("a reply") };
        let streams = runtime.block_on(all(routes.map(open)));
        Self { runtime, streams }
    }

    /// `total` requests, shared among the connections.
    pub fn request(&mut self, total: usize, reply: Reply) {
        let each = total / self.streams.len();
        let client = |mut stream| async move {
            let mut buffer = vec![0; (2 * reply.bytes()).min(1 << 20)];
            for _ in 0..each {
                exchange(&mut stream, reply, &mut buffer)
                    .await
                    .expect("a reply");
            }
            stream
        };
        let clients = self.streams.drain(..).map(client);
        self.streams = self.runtime.block_on(all(clients));
    }
}

/// `total` connections of one request each, `clients` at a time, from this many `addresses`.
pub fn connections(server: SocketAddr, clients: usize, total: usize, addresses: usize) {
    let route = |number| on_loopback(number % addresses, server);
    visit_each((0..total).map(route), clients, drop);
}

/// Connections that have carried one request and now stay idle.
pub fn idle(server: SocketAddr, total: usize) -> Vec<std::net::TcpStream> {
    let routes = (0..total).map(|number| on_loopback(number % 1000, server));
    visit_each(routes, 16, keep)
}

pub fn keep(stream: TcpStream) -> std::net::TcpStream {
    stream.into_std().expect("it is registered")
}

/// A connection of one request along each route, `clients` at a time, each then given to `end`.
pub fn visit_each<T: Send + 'static>(
    routes: impl Iterator<Item = Route> + Clone,
    clients: usize,
    end: fn(TcpStream) -> T,
) -> Vec<T> {
    let batches = side_by_side(clients, |first| {
        let own: Vec<Route> = routes.clone().skip(first).step_by(clients).collect();
        async move {
            let mut ended = Vec::new();
            for route in own {
                ended.push(end(visit(route).await.expect("a reply")));
            }
            ended
        }
    });
    batches.into_iter().flatten().collect()
}

/// One connection from each source, all at once. Returns those that were served.
pub fn storm(server: SocketAddr, sources: &[Ipv4Addr]) -> Vec<std::net::TcpStream> {
    let attempts = side_by_side(sources.len(), |index| {
        let attempt = timeout(PATIENCE, visit((sources[index], server)));
        async { attempt.await.ok()?.ok()?.into_std().ok() }
    });
    attempts.into_iter().flatten().collect()
}

/// A client that reads `first` large replies, then asks for two more and never reads them.
pub fn stalled_reader(server: SocketAddr, first: usize) -> std::net::TcpStream {
    let mut stream = std::net::TcpStream::connect(server).expect("a connection");
    // Its own buffer must not grow to take the whole reply.
    let small = socket2::SockRef::from(&stream).set_recv_buffer_size(128 << 10);
    small.expect("a TCP socket");
    for _ in 0..first + 2 {
        let request = Reply::Bulk.request();
        stream.write_all(&request).expect("room for a request");
    }
    let mut replies = (&stream).take((first * Reply::Bulk.bytes()) as u64);
    io::copy(&mut replies, &mut io::sink()).expect("replies");
    stream
}

/// The sorted round trips, in microseconds, of up to 2,000 requests a second on one connection.
pub fn round_trips(server: SocketAddr, mut goes_on: impl FnMut(usize) -> bool) -> Vec<f64> {
    let mut stream = std::net::TcpStream::connect(server).expect("a connection");
    stream.set_nodelay(true).expect("a TCP socket");
    stream
        .set_read_timeout(Some(PATIENCE))
        .expect("it is not 0");
    let mut round_trip = || {
        let start = Instant::now();
        stream
            .write_all(&Reply::Small.request())
            .expect("room for a request");
        stream.read_exact(&mut [0; REQUEST_BYTES]).expect("a reply");
        let elapsed = start.elapsed();
        sleep(PACE.saturating_sub(elapsed));
        elapsed.as_secs_f64() * 1e6
    };
    // The first also waits for the proxy to connect.
    round_trip();
    let mut times = Vec::new();
    while times.is_empty() || goes_on(times.len()) {
        times.push(round_trip());
    }
    times.sort_by(f64::total_cmp);
    times
}
