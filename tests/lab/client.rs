//! A small blocking HTTP client, plain or over TLS verified against the lab's CA.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::pki::SERVER_NAME;
use super::poll::scaled;
use super::{Host, ca};

/// client-go's period, which is what ends a watch that nothing resets.
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    host: Option<Host>,
    source: Option<IpAddr>,
    timeout: Duration,
}

impl Client {
    /// A client where the calling thread is, for servers on loopback.
    pub fn local() -> Self {
        Self {
            host: None,
            source: None,
            timeout: scaled(Duration::from_secs(10)),
        }
    }

    pub fn on(host: &Host) -> Self {
        Self {
            host: Some(host.clone()),
            ..Self::local()
        }
    }

    pub fn with_source(mut self, source: IpAddr) -> Self {
        self.source = Some(source);
        self
    }

    /// The limit on the connect, and on each read and write.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn tcp(&self, server: SocketAddr) -> io::Result<TcpStream> {
        let open = || Socket::new(Domain::for_address(server), Type::STREAM, None);
        let socket = match &self.host {
            Some(host) => host.run(open),
            None => open(),
        }?;
        if let Some(source) = self.source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        socket.connect_timeout(&server.into(), self.timeout)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        Ok(socket.into())
    }

    /// Connects, and completes the TLS handshake.
    pub fn connect(&self, server: SocketAddr) -> io::Result<Connection> {
        let mut tcp = self.tcp(server)?;
        let name = SERVER_NAME.try_into().expect("a valid host name");
        let mut tls = ClientConnection::new(ca().client_config(), name).expect("a valid config");
        while tls.is_handshaking() {
            tls.complete_io(&mut tcp)?;
        }
        Ok(Connection(BufReader::new(StreamOwned::new(tls, tcp))))
    }

    /// One HTTPS request on a new connection.
    pub fn get(&self, server: SocketAddr, path: &str) -> io::Result<Response> {
        self.connect(server)?.get(path)
    }

    /// The name of the stand-in apiserver that a new connection reaches.
    pub fn backend(&self, server: SocketAddr) -> io::Result<String> {
        Ok(self.get(server, "/")?.body)
    }

    /// Opens an idle watch on a stand-in apiserver.
    pub fn watch(&self, server: SocketAddr) -> io::Result<Watch> {
        let mut connection = self.connect(server)?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
        SockRef::from(connection.tcp()).set_tcp_keepalive(&keepalive.with_interval(KEEPALIVE))?;
        connection.send("GET /watch HTTP/1.1\r\nHost: lab\r\n\r\n")?;
        read_head(&mut connection.0)?;
        Ok(Watch {
            backend: read_line(&mut connection.0)?,
            connection,
            timeout: self.timeout,
            closed: None,
        })
    }

    /// One plain HTTP GET.
    pub fn http_get(&self, server: SocketAddr, path: &str) -> io::Result<Response> {
        self.http(server, &format!("GET {path}"), &[], "")
    }

    /// One plain HTTP request, as in `("POST /x", &["Origin: y"], "body")`.
    pub fn http(
        &self,
        server: SocketAddr,
        method_and_path: &str,
        headers: &[&str],
        body: &str,
    ) -> io::Result<Response> {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let request = format!(
            "{method_and_path} HTTP/1.1\r\nHost: {server}\r\nConnection: close\r\n\
             Content-Length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        let mut stream = self.tcp(server)?;
        stream.write_all(request.as_bytes())?;
        read_response(&mut BufReader::new(stream))
    }
}

/// A TLS connection that stays open between requests.
pub struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Connection {
    pub fn get(&mut self, path: &str) -> io::Result<Response> {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: lab\r\n\r\n"))?;
        read_response(&mut self.0)
    }

    pub fn tcp(&self) -> &TcpStream {
        &self.0.get_ref().sock
    }

    /// Sends TLS's close_notify and a FIN together, and waits for no answer, as Go does.
    pub fn close(mut self) {
        let _ = SockRef::from(self.tcp()).set_tcp_cork(true);
        let StreamOwned { conn, sock } = self.0.get_mut();
        conn.send_close_notify();
        let _ = conn.write_tls(sock);
    }

    fn send(&mut self, text: &str) -> io::Result<()> {
        self.0.get_mut().write_all(text.as_bytes())?;
        self.0.get_mut().flush()
    }
}

/// A connection that sends nothing, so it ends only when something tells it to.
pub struct Watch {
    pub backend: String,
    connection: Connection,
    timeout: Duration,
    closed: Option<ErrorKind>,
}

impl Watch {
    /// Waits in silence for the end, and says how it came: `ConnectionReset` for a reset.
    pub fn wait_closed(&mut self, limit: Duration) -> Option<ErrorKind> {
        let deadline = Instant::now() + limit;
        while self.closed.is_none() {
            let left = deadline.saturating_duration_since(Instant::now());
            self.set_timeout(left.max(Duration::from_millis(1)));
            match read_line(&mut self.connection.0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => self.closed = Some(error.kind()),
                Ok(_) => {}
            }
        }
        self.closed
    }

    /// Whether the client still believes in the connection. Sends nothing.
    pub fn is_open(&mut self) -> bool {
        self.wait_closed(Duration::ZERO).is_none()
    }

    /// Whether a line still gets to the backend and back.
    pub fn echoes(&mut self) -> bool {
        self.echo("ping").is_ok()
    }

    /// Sends a line, and fails unless exactly that line comes back.
    pub fn echo(&mut self, line: &str) -> io::Result<()> {
        self.set_timeout(self.timeout);
        self.connection.send(&format!("{line}\n"))?;
        match read_line(&mut self.connection.0)? == line {
            true => Ok(()),
            false => Err(ErrorKind::InvalidData.into()),
        }
    }

    pub fn tcp(&self) -> &TcpStream {
        self.connection.tcp()
    }

    fn set_timeout(&self, timeout: Duration) {
        let set = self.tcp().set_read_timeout(Some(timeout));
        set.expect("the timeout is not zero");
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let found = headers.find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match reader.read_line(&mut line)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

fn read_head(reader: &mut impl BufRead) -> io::Result<Response> {
    let first = read_line(reader)?;
    let status = first.split(' ').nth(1).and_then(|code| code.parse().ok());
    let status = status.ok_or_else(|| io::Error::other(format!("not HTTP: {first:?}")))?;
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        headers.push((name.to_owned(), value.trim().to_owned()));
    }
    Ok(Response {
        status,
        headers,
        body: String::new(),
    })
}

fn read_response(reader: &mut impl BufRead) -> io::Result<Response> {
    let mut response = read_head(reader)?;
    let mut body = Vec::new();
    if let Some(length) = response.header("content-length") {
        body.resize(length.parse().map_err(io::Error::other)?, 0);
        reader.read_exact(&mut body)?;
    } else if response.header("transfer-encoding") == Some("chunked") {
        let mut length = 1;
        while length > 0 {
            length = u64::from_str_radix(&read_line(reader)?, 16).map_err(io::Error::other)?;
            reader.by_ref().take(length).read_to_end(&mut body)?;
            read_line(reader)?;
        }
    } else {
        reader.read_to_end(&mut body)?;
    }
    response.body = String::from_utf8_lossy(&body).into_owned();
    Ok(response)
}
