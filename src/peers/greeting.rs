//! Takes a TCP connection to the point where each side knows who the other is.

use std::io;
use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::keys::{Binding, Keys};
use super::shared::Setup;
use super::wire::{self, Frame, Hello};
use super::{Failure, Settings};

/// The time that a connection may stay unauthenticated.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// Small, because an urgent message waits behind whatever the buffers hold.
const SOCKET_BUFFER: usize = 64 << 10;
/// A node whose link drops large packets needs the channel to hand over, however long a view is.
const MAX_SEGMENT: u32 = 1024;
const BINDING_LABEL: &[u8] = b"EXPORTER-kubeha-lb-proof";

pub type Stream = TlsStream<TcpStream>;

/// A connection whose other end has proved a secret and named itself.
pub struct Greeted {
    pub stream: Stream,
    /// The address that was dialled, or that called.
    pub remote: IpAddr,
    pub ours: Hello,
    pub theirs: Hello,
    /// Our clock when their hello arrived.
    pub arrived: i64,
    pub bindings: Bindings,
}

pub struct Bindings {
    pub ours: Binding,
    pub theirs: Binding,
}

/// Who this end of a connection is.
pub enum Identity {
    Daemon {
        instance: u32,
    },
    Probe,
    /// `uninstall`, once the daemon has ended.
    Farewell,
}

/// Microseconds since 1970.
pub fn wall_clock() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_micros() as i64)
}

/// Must come before `listen` or `connect`, which fix the window's scale.
pub fn tune(socket: SockRef) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_mss(MAX_SEGMENT)?;
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)
}

pub async fn call(
    tcp: TcpStream,
    remote: IpAddr,
    setup: &Setup,
    identity: Identity,
) -> Result<Greeted, Failure> {
    let keys = setup.keys.as_ref().ok_or(Failure::NoSecret)?;
    in_time(async {
        let connector = TlsConnector::from(keys.client.clone());
        let stream = connector.connect(remote.into(), tcp).await;
        let stream = stream.map_err(Failure::of_handshake)?;
        let bindings = bind(stream.get_ref().1, b"caller", b"listener")?;
        let mut stream = Stream::from(stream);
        let ours = hello(&setup.settings, keys, &bindings, identity);
        // If this fails, the alert that says why is waiting to be read.
        let _ = write_frame(&mut stream, &Frame::Hello(ours.clone())).await;
        let theirs = read_hello(&mut stream).await?;
        Ok(Greeted {
            stream,
            remote,
            ours,
            theirs,
            arrived: wall_clock(),
            bindings,
        })
    })
    .await
}

pub async fn answer(
    tcp: TcpStream,
    remote: IpAddr,
    setup: &Setup,
    identity: Identity,
) -> Result<Greeted, Failure> {
    let keys = setup.keys.as_ref().ok_or(Failure::NoSecret)?;
    in_time(async {
        let stream = TlsAcceptor::from(keys.server.clone()).accept(tcp).await;
        let stream = stream.map_err(Failure::of_handshake)?;
        let bindings = bind(stream.get_ref().1, b"listener", b"caller")?;
        let mut stream = Stream::from(stream);
        let theirs = read_hello(&mut stream).await?;
        let ours = hello(&setup.settings, keys, &bindings, identity);
        let written = write_frame(&mut stream, &Frame::Hello(ours.clone())).await;
        written.map_err(Failure::of_handshake)?;
        Ok(Greeted {
            stream,
            remote,
            arrived: ours.clock,
            ours,
            theirs,
            bindings,
        })
    })
    .await
}

pub async fn in_time<T>(step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(step)).await;
    outcome.unwrap_or(Err(Failure::Stalled))
}

fn bind<Side>(
    tls: &rustls::ConnectionCommon<Side>,
    us: &[u8],
    them: &[u8],
) -> Result<Bindings, Failure> {
    let export = |side| {
        let exported = tls.export_keying_material([0; 32], BINDING_LABEL, Some(side));
        exported.map_err(|_| Failure::Foreign)
    };
    Ok(Bindings {
        ours: export(us)?,
        theirs: export(them)?,
    })
}

fn hello(settings: &Settings, keys: &Keys, bindings: &Bindings, identity: Identity) -> Hello {
    let (instance, probe) = match identity {
        Identity::Daemon { instance } => (instance, false),
        Identity::Probe | Identity::Farewell => (0, true),
    };
    Hello {
        name: settings.me.clone(),
        address: settings.my_address(),
        instance,
        proofs: keys.prove(&bindings.ours),
        probe,
        farewell: matches!(identity, Identity::Farewell),
        clock: wall_clock(),
    }
}

async fn read_hello(stream: &mut Stream) -> Result<Hello, Failure> {
    match read_known_frame(stream).await? {
        Frame::Hello(hello) => Ok(hello),
        _ => Err(Failure::Foreign),
    }
}

pub async fn read_known_frame(stream: &mut Stream) -> Result<Frame, Failure> {
    loop {
        let frame = wire::read(stream).await.map_err(Failure::of_handshake)?;
        if let Some(frame) = frame.map_err(|_| Failure::Foreign)? {
            return Ok(frame);
        }
    }
}

pub async fn write_frame(stream: &mut Stream, frame: &Frame) -> io::Result<()> {
    stream.write_all(&wire::encode(frame)).await?;
    stream.flush().await
}
