//! Bytes, closes and resets pass through unchanged.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use lab::{PATIENCE, eventually};
use socket2::SockRef;

use super::rig::{self, RARE_CHECKS, Rig, Server, Session, backend_address};

/// A rig whose tests hold both ends of each connection.
struct Wire {
    rig: Rig,
    accepted: Receiver<TcpStream>,
    _server: Server,
}

impl Wire {
    fn new() -> Self {
        let (host, (sender, accepted)) = (rig::lone_host(), channel());
        let _server = Server::start(&host, backend_address(0), move |stream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.set_write_timeout(Some(PATIENCE))?;
            sender.send(stream).map_err(std::io::Error::other)
        });
        let rig = Rig::launch(&host, &[], 1, &[RARE_CHECKS]).settled();
        let _the_check = accepted.recv_timeout(PATIENCE).unwrap();
        Self {
            rig,
            accepted,
            _server,
        }
    }

    /// The client's end and the backend's.
    fn pair(&self) -> (TcpStream, TcpStream) {
        let client = self.rig.connect(1).unwrap();
        (client, self.accepted.recv_timeout(PATIENCE).unwrap())
    }
}

/// A size of up to 2^`bits`, in which small ones are as likely as large ones.
fn any_size(rng: &mut Rng, bits: u32) -> usize {
    let most = 1 << rng.u32(0..=bits);
    rng.usize(1..=most)
}

fn dawdle(rng: &mut Rng) {
    if rng.u8(..16) == 0 {
        thread::sleep(Duration::from_millis(rng.u64(..8)));
    }
}

fn send(mut stream: &TcpStream, mut bytes: &[u8], mut rng: Rng) {
    stream.set_nodelay(rng.bool()).unwrap();
    while !bytes.is_empty() {
        let (chunk, rest) = bytes.split_at(any_size(&mut rng, 20).min(bytes.len()));
        stream.write_all(chunk).unwrap();
        bytes = rest;
        dawdle(&mut rng);
    }
    stream.shutdown(Shutdown::Write).unwrap();
}

fn receive(stream: &TcpStream, mut rng: Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    while stream
        .take(any_size(&mut rng, 19) as u64)
        .read_to_end(&mut bytes)
        .unwrap()
        > 0
    {
        dawdle(&mut rng);
    }
    bytes
}

/// Sends and receives at one end. One that `listens_first` sends only after the other's close.
fn converse(stream: &TcpStream, bytes: &[u8], listens_first: bool, mut rng: Rng) -> Vec<u8> {
    let (for_sending, for_receiving) = (rng.fork(), rng.fork());
    if listens_first {
        let received = receive(stream, for_receiving);
        send(stream, bytes, for_sending);
        return received;
    }
    thread::scope(|scope| {
        scope.spawn(|| send(stream, bytes, for_sending));
        receive(stream, for_receiving)
    })
}

fn exchange(seed: u64, client: TcpStream, backend: TcpStream) {
    let mut rng = Rng::with_seed(seed);
    let [request, reply] = [(); 2].map(|()| {
        let large = rng.usize(..2 << 20);
        let mut bytes = vec![0; [0, any_size(&mut rng, 17), large, large][rng.usize(..4)]];
        rng.fill(&mut bytes);
        bytes
    });
    let (order, for_client, for_backend) = (rng.u8(..3), rng.fork(), rng.fork());
    thread::scope(|scope| {
        let at_backend = scope.spawn(|| converse(&backend, &reply, order == 1, for_backend));
        assert!(
            converse(&client, &request, order == 2, for_client) == reply,
            "seed {seed}"
        );
        assert!(at_backend.join().unwrap() == request, "seed {seed}");
    });
}

#[test]
fn bytes_arrive_unchanged_under_any_chunking_back_pressure_and_half_close_order() {
    let wire = Wire::new();
    let sockets = wire.rig.descriptors("socket");
    // Small kernel buffers pass the readers' dawdling on to the relay.
    for (first_seed, buffers) in [(0, "4096 131072 4194304"), (100, "4096 16384 32768")] {
        wire.rig.host().sysctl("ipv4/tcp_wmem", buffers);
        wire.rig.host().sysctl("ipv4/tcp_rmem", buffers);
        thread::scope(|scope| {
            for seed in first_seed..first_seed + 48 {
                let (client, backend) = wire.pair();
                scope.spawn(move || exchange(seed, client, backend));
            }
        });
    }
    eventually("every socket is closed", || {
        wire.rig.descriptors("socket") <= sockets
    });
}

#[test]
fn the_end_of_a_large_reply_and_the_small_ones_after_it_need_no_close_to_arrive() {
    let wire = Wire::new();
    let (mut client, mut backend) = wire.pair();
    backend.set_nodelay(true).unwrap();
    let mut rng = Rng::with_seed(1);
    for length in [16 << 20, 1, 300_000, 100, (1 << 20) + 1, 1].repeat(6) {
        let (mut reply, mut received) = (vec![0; length], vec![0; length]);
        rng.fill(&mut reply);
        thread::scope(|scope| {
            let mut records = reply.chunks(16 << 10);
            let backend = &mut backend;
            scope.spawn(move || records.try_for_each(|record| backend.write_all(record)));
            client.read_exact(&mut received).unwrap();
        });
        assert!(received == reply, "{length} bytes");
    }
}

#[test]
fn a_reset_midway_reaches_the_other_end_as_a_reset() {
    let wire = Wire::new();
    for from_backend in [true, false] {
        let (client, backend) = wire.pair();
        let (mut failing, mut other) = if from_backend {
            (backend, client)
        } else {
            (client, backend)
        };
        failing.write_all(b"half a").unwrap();
        other.read_exact(&mut [0; 6]).unwrap();
        rig::reset(failing);
        assert_eq!(
            other.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }
}

#[test]
fn urgent_data_does_not_stall_what_follows_it() {
    let wire = Wire::new();
    let (mut client, mut backend) = wire.pair();
    wire.rig.process.signal(lab::Signal::STOP);
    client.set_nodelay(true).unwrap();
    client.write_all(b"before").unwrap();
    SockRef::from(&client).send_out_of_band(b"!").unwrap();
    client.write_all(b"after").unwrap();
    wire.rig.process.signal(lab::Signal::CONT);
    let mut received = [0; 11];
    backend.read_exact(&mut received).unwrap();
    assert_eq!(&received, b"beforeafter");
}

#[test]
fn stalled_readers_hold_few_pipes_block_nobody_and_give_them_back() {
    let wire = Wire::new();
    wire.rig.host().sysctl("ipv4/tcp_wmem", "4096 65536 131072");
    let at_rest = wire.rig.descriptors("pipe");
    let stall = |_| {
        let (client, mut backend) = wire.pair();
        backend
            .set_write_timeout(Some(Duration::from_millis(10)))
            .unwrap();
        while backend.write(&[7; 1 << 20]).is_ok() {}
        (client, backend)
    };
    let stalled: Vec<_> = (0..40).map(stall).collect();
    eventually("the pool is used up", || {
        wire.rig.descriptors("pipe") == at_rest + 2 * 32
    });
    for seed in 0..4 {
        let (client, backend) = wire.pair();
        exchange(seed, client, backend);
    }
    assert!(wire.rig.descriptors("pipe") <= at_rest + 2 * 32);
    drop(stalled);
    eventually("the pipes are closed", || {
        wire.rig.descriptors("pipe") == at_rest
    });
}

/// The kernel's memory for the queues of the relay's own sockets.
fn socket_bytes(rig: &Rig) -> usize {
    let filter = "sport = :8443 or dport = :6443";
    let sockets = rig
        .host()
        .exec("ss", &["-tnm", "state", "established", filter]);
    let size = |field: &str| field.strip_prefix(['r', 'w'])?.parse::<usize>().ok();
    sockets.split(['(', ',']).filter_map(size).sum()
}

#[test]
fn a_stalled_reader_pins_under_a_mebibyte_of_socket_buffers_however_fast_it_was() {
    const READERS: usize = 10;
    const FAST_BYTES: u64 = 8 << 20;
    let wire = Wire::new();
    for setting in ["ipv4/tcp_rmem", "ipv4/tcp_wmem"] {
        wire.rig.host().sysctl(setting, "4096 131072 8388608");
    }
    let stall = |index| {
        let (client, backend) = wire.pair();
        let (reader, mut writer) = match index % 2 {
            0 => (client, backend),
            _ => (backend, client),
        };
        thread::scope(|scope| {
            scope.spawn(|| writer.write_all(&vec![7; FAST_BYTES as usize]).unwrap());
            let read = std::io::copy(&mut (&reader).take(FAST_BYTES), &mut std::io::sink());
            assert_eq!(read.unwrap(), FAST_BYTES);
        });
        let patience = Some(Duration::from_millis(100));
        writer.set_write_timeout(patience).unwrap();
        while writer.write(&[7; 1 << 20]).is_ok() {}
        (reader, writer)
    };
    let _stalled: Vec<_> = (0..READERS).map(stall).collect();
    let pinned = socket_bytes(&wire.rig);
    assert!((1..READERS << 20).contains(&pinned), "{pinned} bytes");
}

#[test]
fn both_of_a_lasting_connections_sockets_get_keepalive() {
    let rig = Rig::start(1, &[RARE_CHECKS]);
    let _session: Session = rig.open(1);
    eventually("two sockets have a keepalive timer", || {
        let filter = "sport = :8443 or dport = :6443";
        let sockets = rig
            .host()
            .exec("ss", &["-tno", "state", "established", filter]);
        sockets.matches("keepalive").count() == 2
    });
}

#[test]
fn every_thread_gets_its_share_of_connections() {
    let rig = Rig::start(1, &["threads: 4"]);
    let _sessions: Vec<Session> = (1..=40).map(|client| rig.open(client)).collect();
    let entries = std::fs::read_dir(format!("/proc/{}/fdinfo", rig.process.pid())).unwrap();
    let infos = entries.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    let busy_loops = infos.filter(|info| info.matches("tfd:").count() >= 18);
    assert_eq!(busy_loops.count(), 4);
}
