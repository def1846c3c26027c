//! Backends that behave as no apiserver does.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use kubeha_lb::model::WITNESS_PORTS;
use lab::{Cluster, Host};
use socket2::{Domain, SockRef, Socket, Type};

use super::{at, port_status, until_usable};

/// Gives each connection to port 80 to `serve`.
fn server(host: &Host, serve: fn(TcpStream, u8)) {
    let listener = host.run(|| TcpListener::bind("0.0.0.0:80").unwrap());
    let id = host.name().as_bytes()[1];
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || serve(stream, id));
        }
    });
}

fn start(settings: &str, serve: fn(TcpStream, u8)) -> (Cluster, [Host; 2]) {
    let backends = "[{name: w1, address: 192.0.2.21}, {name: w2, address: 192.0.2.22}]";
    let port = format!("extraPorts: [{{name: web, port: 80, backends: {backends}, {settings}}}]");
    let cluster = Cluster::builder(1).yaml(&port).build();
    let workers = [("w1", 21), ("w2", 22)].map(|(name, number)| cluster.lab.host(name, number));
    workers.iter().for_each(|host| server(host, serve));
    cluster.nodes[0].start();
    cluster.holder();
    until_usable(&cluster, "web", &["w1", "w2"]);
    (cluster, workers)
}

fn greeting(mut stream: &TcpStream) -> u8 {
    let mut id = [0];
    stream.read_exact(&mut id).unwrap();
    id[0]
}

#[test]
fn a_check_passes_on_a_page_that_is_long_or_never_ends() {
    start("healthCheck: {kind: http}", |mut stream, id| {
        let _ = stream.read(&mut [0; 1024]);
        let page = "x".repeat(if id == b'1' { 200_000 } else { 10 });
        let _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\n{page}");
        let _ = stream.read(&mut [0]);
    });
}

#[test]
fn a_client_keeps_a_server_that_speaks_first_and_resets_it() {
    let (cluster, _workers) = start("sticky: {}", |mut stream, id| {
        let _ = stream.write_all(&[id]);
        let _ = stream.read(&mut [0]);
        let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
    });
    let visit = |_| {
        let mut stream = cluster.client().tcp(at(&cluster, 80)).unwrap();
        let id = greeting(&stream);
        stream.write_all(b"?").unwrap();
        stream.read(&mut [0]).unwrap_err();
        id
    };
    let servers = Vec::from_iter((0..6).map(visit));
    assert_eq!(servers, [servers[0]; 6]);

    // Only the API has witnesses, which are not counted.
    let node = &cluster.nodes[0];
    let socket = (node.host).run(|| Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
    let source = SocketAddr::new(node.host.address(), *WITNESS_PORTS.end());
    socket.bind(&source.into()).unwrap();
    socket.connect(&at(&cluster, 80).into()).unwrap();
    greeting(&socket.into());
    assert_eq!(port_status(node, "web").frontend.connections_total, 7);
}
