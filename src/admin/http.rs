//! The routes on `admin.listen`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::digest::{SHA256, digest};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::link::Link;
use super::{accept, metrics};
use crate::config::Admin;
use crate::model::{BackendStatus, Status};

pub const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, and ends by this time whatever its client does.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Requests other than probes take turns, which bounds a flood's CPU and its password guesses.
const REQUEST_SPACING: Duration = Duration::from_millis(5);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

type Request = hyper::Request<Incoming>;
type Response = hyper::Response<Full<Bytes>>;

struct Server {
    link: Arc<Link>,
    started: SystemTime,
    next_turn: Mutex<Instant>,
}

pub async fn serve(listener: TcpListener, link: Arc<Link>) {
    let server = Arc::new(Server {
        link,
        started: SystemTime::now(),
        next_turn: Mutex::new(Instant::now()),
    });
    accept::serve_each(MAX_CONNECTIONS, || async {
        let (stream, client) = listener.accept().await?;
        Ok((client.ip(), server.clone().converse(stream)))
    })
    .await;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Route {
    Live,
    Ready,
    Metrics,
    Status,
    Unknown,
}

impl Route {
    /// `target` includes the query, since haproxy's paths often have one: `/haproxy?stats`.
    fn of(target: &str, admin: &Admin) -> Self {
        let path = target.split('?').next().unwrap_or(target);
        let monitor = admin.monitor_path.as_deref();
        match path {
            "/healthz" => Self::Live,
            "/readyz" => Self::Ready,
            "/metrics" => Self::Metrics,
            "/status" => Self::Status,
            _ if monitor == Some(path) || monitor == Some(target) => Self::Live,
            _ => Self::Unknown,
        }
    }

    fn is_probe(self) -> bool {
        matches!(self, Self::Live | Self::Ready)
    }

    fn needs_login(self) -> bool {
        matches!(self, Self::Status)
    }

    fn methods(self) -> &'static str {
        match self {
            // OPTIONS is what haproxy's `option httpchk` sends.
            Self::Live | Self::Ready => "GET, HEAD, OPTIONS",
            _ => "GET, HEAD",
        }
    }

    fn allows(self, method: &Method) -> bool {
        self.methods().split(", ").any(|name| name == method)
    }
}

impl Server {
    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| async {
            let response = self
                .respond(request)
                .await
                .unwrap_or_else(|no_answer| text(StatusCode::SERVICE_UNAVAILABLE, &no_answer));
            Ok::<_, Infallible>(response)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(false)
            .half_close(true)
            // hyper's date panics on a clock that was set to before 1970.
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service);
        // A client's failure is its own affair, and logging it would let anyone fill the log.
        let _ = timeout(CONNECTION_TIMEOUT, connection).await;
    }

    /// The error says that the daemon did not answer.
    async fn respond(&self, request: Request) -> Result<Response, String> {
        let config = self.link.config();
        let target = request.uri().path_and_query().map_or("", |t| t.as_str());
        let route = Route::of(target, &config.admin);
        if !route.is_probe() {
            self.take_turn().await;
        }
        if route != Route::Unknown && !route.allows(request.method()) {
            let response = text(StatusCode::METHOD_NOT_ALLOWED, "method not allowed");
            return Ok(with(response, header::ALLOW, route.methods()));
        }
        if route.needs_login() && !is_logged_in(&request, &config.admin) {
            let advice = "log in with `admin.user` and `admin.password`";
            let challenge = r#"Basic realm="kubeha-lb", charset="UTF-8""#;
            let response = text(StatusCode::UNAUTHORIZED, advice);
            return Ok(with(response, header::WWW_AUTHENTICATE, challenge));
        }
        let status = self.link.status();
        Ok(match route {
            Route::Live => verdict(liveness(&*status.await?)),
            Route::Ready => verdict(readiness(&*status.await?)),
            Route::Metrics => {
                let process = metrics::Process::read(self.started);
                let body = metrics::render(&*status.await?, &process);
                reply(StatusCode::OK, metrics::CONTENT_TYPE, body)
            }
            Route::Status => {
                let json = serde_json::to_string_pretty(&*status.await?);
                let json = json.expect("a status has only text for keys");
                reply(StatusCode::OK, "application/json", json + "\n")
            }
            Route::Unknown => text(
                StatusCode::NOT_FOUND,
                "not found; try /metrics, /healthz, /readyz, /status or `admin.statsPath`",
            ),
        })
    }

    async fn take_turn(&self) {
        let mut next_turn = self.next_turn.lock().await;
        if *next_turn > Instant::now() {
            sleep_until(*next_turn).await;
        }
        *next_turn = Instant::now() + REQUEST_SPACING;
    }
}

fn liveness(status: &Status) -> Result<(), &'static str> {
    let stuck = "the relay or the election is stuck; read the log, and restart the daemon";
    status.live.then_some(()).ok_or(stuck)
}

fn readiness(status: &Status) -> Result<(), &'static str> {
    liveness(status)?;
    let usable = status.backends.iter().any(BackendStatus::is_usable);
    let none = "no backend is usable; `kubeha-lb status` says why";
    usable.then_some(()).ok_or(none)
}

fn verdict(result: Result<(), &str>) -> Response {
    match result {
        Ok(()) => text(StatusCode::OK, "ok"),
        Err(reason) => text(StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}

fn is_logged_in(request: &Request, admin: &Admin) -> bool {
    let (Some(user), Some(password)) = (&admin.user, &admin.password) else {
        return true;
    };
    let offered = || {
        let value = request.headers().get(header::AUTHORIZATION)?;
        let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
        let decoded = base64::engine::general_purpose::STANDARD.decode(encoded.trim());
        decoded
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))
    };
    let expected = format!("{user}:{}", password.expose());
    offered().is_some_and(|offered| is_same_secret(&offered, expected.as_bytes()))
}

/// Compares digests, so that the time taken says nothing of how much of a guess was right.
fn is_same_secret(offered: &[u8], expected: &[u8]) -> bool {
    digest(&SHA256, offered).as_ref() == digest(&SHA256, expected).as_ref()
}

fn text(code: StatusCode, line: &str) -> Response {
    reply(code, PLAIN_TEXT, format!("{line}\n"))
}

fn reply(code: StatusCode, content_type: &'static str, body: String) -> Response {
    let response = hyper::Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    let response = response.body(body.into());
    response.expect("these headers are constants")
}

fn with(mut response: Response, name: HeaderName, value: &str) -> Response {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(name, value);
    }
    response
}
