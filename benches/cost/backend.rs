//! A backend that does as little as it can, so that the proxy's share of the work shows.
//!
//! A request is 512 bytes, of which the first names the reply. A reply repeats the last byte of its
//! host's address. The same port answers HTTPS health checks.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::thread::JoinHandle;

use lab::{Host, Process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use crate::load;

pub const REQUEST_BYTES: usize = 512;
pub const BULK_BYTES: usize = 8 << 20;
/// Makes this program a backend, at the address that follows.
pub const SERVE_OPTION: &str = "--serve=";
const TLS_HANDSHAKE: u8 = 0x16;
const TLS_RECORD_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub enum Reply {
    Small,
    Bulk,
    /// As long as `Bulk`, and written a TLS record at a time, as an apiserver does.
    Records,
    /// One large object, in records.
    Object,
    /// One page of a list, in records.
    Page,
}

impl Reply {
    const ALL: [Self; 5] = [
        Self::Small,
        Self::Bulk,
        Self::Records,
        Self::Object,
        Self::Page,
    ];

    pub fn request(self) -> [u8; REQUEST_BYTES] {
        [self as u8; REQUEST_BYTES]
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Small => REQUEST_BYTES,
            Self::Bulk | Self::Records => BULK_BYTES,
            Self::Object => 64 << 10,
            Self::Page => 1 << 20,
        }
    }

    fn bytes_per_write(self) -> usize {
        match self {
            Self::Small | Self::Bulk => self.bytes(),
            Self::Records | Self::Object | Self::Page => TLS_RECORD_BYTES,
        }
    }
}

pub struct Backends {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Backends {
    pub fn start(host: &Host, addresses: Vec<SocketAddr>) -> Self {
        let (stop, stopped) = oneshot::channel();
        let (ready, listening) = std::sync::mpsc::channel();
        let own = host.address();
        let thread = host.thread(move || {
            load::runtime().block_on(async {
                listen(own, &addresses);
                ready.send(()).expect("the caller waits");
                stopped.await.ok();
            });
        });
        listening.recv().expect("the backends listen");
        let running = Some((stop, thread));
        Self { running }
    }
}

impl Drop for Backends {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

/// A backend in a process of its own, and so with an open-file limit of its own.
pub fn spawn(host: &Host, address: SocketAddr) -> Process {
    let program = std::env::current_exe().expect("procfs");
    host.spawn(program, &[&format!("{SERVE_OPTION}{address}")])
}

pub fn serve_until_killed(address: SocketAddr) -> ! {
    load::runtime().block_on(async {
        listen(address.ip(), &[address]);
        std::future::pending().await
    })
}

fn listen(host: IpAddr, addresses: &[SocketAddr]) {
    let IpAddr::V4(host) = host else {
        unreachable!("the benchmark uses IPv4");
    };
    let tls = TlsAcceptor::from(lab::ca().server(["localhost"]).server_config());
    let reply: &'static [u8] = vec![host.octets()[3]; BULK_BYTES].leak();
    for address in addresses {
        let accepting = accept(*address, tls.clone(), reply);
        tokio::spawn(accepting.expect("the host's ports are free"));
    }
}

fn accept(
    address: SocketAddr,
    tls: TlsAcceptor,
    reply: &'static [u8],
) -> io::Result<impl Future<Output = ()>> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    let listener = socket.listen(65_535)?;
    Ok(async move {
        loop {
            let (stream, _) = listener.accept().await.expect("descriptors suffice");
            tokio::spawn(serve(stream, tls.clone(), reply));
        }
    })
}

async fn serve(mut stream: TcpStream, tls: TlsAcceptor, reply: &[u8]) -> io::Result<()> {
    // Room to spare makes each read a short one, which saves asking again.
    let mut request = [0; REQUEST_BYTES + 1];
    stream.peek(&mut request[..1]).await?;
    if request[0] == TLS_HANDSHAKE {
        return Box::pin(answer_check(stream, tls)).await;
    }
    loop {
        let mut filled = 0;
        while filled < REQUEST_BYTES {
            match stream.read(&mut request[filled..]).await? {
                0 => return Ok(()),
                length => filled += length,
            }
        }
        let wanted = Reply::ALL[usize::from(request[0])];
        for piece in reply[..wanted.bytes()].chunks(wanted.bytes_per_write()) {
            stream.write_all(piece).await?;
        }
    }
}

async fn answer_check(stream: TcpStream, tls: TlsAcceptor) -> io::Result<()> {
    let mut stream = tls.accept(stream).await?;
    let _request = stream.read(&mut [0; 1024]).await?;
    stream
        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        .await?;
    stream.shutdown().await
}
