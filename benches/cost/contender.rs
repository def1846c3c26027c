//! The proxies under comparison, and the host that they run on.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Host, Lab, Process, eventually};
use serde_json::json;

use crate::backend::Backends;
use crate::machine;

const NGINX_STREAM_MODULE: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kubeha,
    Haproxy,
    TunedHaproxy,
    Nginx,
    /// No peer: it only shows what passing on a half-close costs, which nginx omits by default.
    HalfClosingNginx,
    /// Another kubeha-lb binary, to judge a change by.
    Build(&'static str),
}

impl Kind {
    pub const PEERS: [Self; 3] = [Self::Haproxy, Self::TunedHaproxy, Self::Nginx];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeha => "kubeha-lb",
            Self::Haproxy => "haproxy",
            Self::TunedHaproxy => "haproxy tuned",
            Self::Nginx => "nginx",
            Self::HalfClosingNginx => "nginx with half-close",
            Self::Build(path) => path,
        }
    }

    pub fn program(self) -> PathBuf {
        match self {
            Self::Kubeha => lab::binary(),
            Self::Haproxy | Self::TunedHaproxy => lab::program("haproxy"),
            Self::Nginx | Self::HalfClosingNginx => lab::program("nginx"),
            Self::Build(path) => std::path::absolute(path).expect("the path is not empty"),
        }
    }
}

/// A host with only loopback, and 30 backends on it.
pub struct Arena {
    pub host: Host,
    pub backends: Vec<SocketAddr>,
    _servers: Backends,
}

impl Arena {
    pub fn new() -> Self {
        let host = Lab::new().unplugged_host("arena", 11);
        forget_closed_connections(&host);
        let backends: Vec<_> = (1..=30)
            .map(|last| ([127, 0, 1, last], 6443).into())
            .collect();
        Self {
            _servers: Backends::start(&host, backends.clone()),
            host,
            backends,
        }
    }

    pub fn start(&self, kind: Kind) -> Contender {
        Contender::start(&self.host, kind, &self.backends[..3], &[])
    }

    pub fn start_all(&self, kinds: &[Kind]) -> Vec<Contender> {
        kinds.iter().map(|kind| self.start(*kind)).collect()
    }
}

/// Ports in TIME_WAIT slow every connect, so each contender would pay for the one before it.
pub fn forget_closed_connections(host: &Host) {
    host.sysctl("ipv4/tcp_max_tw_buckets", "0");
}

pub struct Contender {
    pub process: Process,
    pub address: SocketAddr,
    pub control_socket: PathBuf,
}

impl Contender {
    /// Runs it on the proxy's core, under a `wrapper` command if there is one.
    pub fn start(host: &Host, kind: Kind, backends: &[SocketAddr], wrapper: &[&str]) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(9000);
        let port = NEXT_PORT.fetch_add(2, Relaxed);
        let scratch = host.lab().scratch();
        let control_socket = scratch.path().join(format!("{port}/admin.sock"));
        let (arguments, config) = match kind {
            Kind::Kubeha | Kind::Build(_) => {
                (["run", "--config"], kubeha(port, backends, &control_socket))
            }
            Kind::Nginx | Kind::HalfClosingNginx => {
                (["-estderr", "-c"], nginx(kind, port, backends))
            }
            Kind::Haproxy | Kind::TunedHaproxy => (["-db", "-f"], haproxy(kind, port, backends)),
        };
        let mut command = host.command("taskset");
        command.args(["-c", &machine::proxy_core()]).args(wrapper);
        command
            .arg(kind.program())
            .args(arguments)
            .arg(scratch.write(&format!("{port}/config"), config));
        let process = Process::spawn(kind.name(), command.current_dir(scratch.path()));
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        eventually("the proxy listens", || {
            host.run(|| TcpStream::connect(address).is_ok())
        });
        sleep(Duration::from_millis(100));
        Self {
            process,
            address,
            control_socket,
        }
    }

    /// The seconds of processor time that it spends on `work`, and the seconds that pass.
    pub fn cost(&self, work: impl FnOnce()) -> [f64; 2] {
        let before = self.processor_time_at_rest();
        let start = Instant::now();
        work();
        let elapsed = start.elapsed();
        [self.processor_time_at_rest() - before, elapsed].map(|time| time.as_secs_f64())
    }

    /// Lets the last closes arrive. The kernel's count also lags while a thread runs.
    fn processor_time_at_rest(&self) -> Duration {
        sleep(Duration::from_millis(3));
        machine::processor_time(&self.process)
    }

    pub fn resident_bytes(&self) -> f64 {
        machine::resident_bytes(&self.process)
    }
}

/// Defaults: stickiness, an HTTPS check of each backend every second, and metrics.
fn kubeha(port: u16, backends: &[SocketAddr], socket: &Path) -> String {
    let backends = backends.iter().map(|address| json!({"address": address}));
    let config = json!({
        "apiVersion": "kubeha-lb/v1",
        "port": port,
        "backends": backends.collect::<Vec<_>>(),
        "admin": {"listen": format!("127.0.0.1:{}", port + 1), "socket": socket},
    });
    config.to_string()
}

/// Its checks only connect, which is its cheapest kind.
fn haproxy(kind: Kind, port: u16, backends: &[SocketAddr]) -> String {
    let (pipes, splice) = match kind {
        Kind::TunedHaproxy => ("tune.pipesize 1048576", "option splice-response"),
        _ => ("", ""),
    };
    let server = |(index, address)| format!("  server s{index} {address} check inter 1s\n");
    let servers: String = backends.iter().enumerate().map(server).collect();
    let (limit, stats_port) = (machine::most_connections() + 100, port + 1);
    format!(
        "global
  maxconn {limit}
  maxpipes 128
  {pipes}
defaults
  mode tcp
  timeout connect 2s
  timeout client 1h
  timeout server 1h
  {splice}
frontend metrics
  mode http
  bind 127.0.0.1:{stats_port}
  http-request use-service prometheus-exporter
listen kubernetes
  bind :{port}
  balance roundrobin
  stick-table type ip size 200k expire 30m
  stick on src
{servers}"
    )
}

/// One process. It has no active checks or metrics, and hashes in place of a stick table.
fn nginx(kind: Kind, port: u16, backends: &[SocketAddr]) -> String {
    let half_close = match kind {
        Kind::HalfClosingNginx => "proxy_half_close on;",
        _ => "",
    };
    let is_module = Path::new(NGINX_STREAM_MODULE).exists();
    let module = is_module.then(|| format!("load_module {NGINX_STREAM_MODULE};"));
    let servers: String = backends
        .iter()
        .map(|one| format!("server {one};"))
        .collect();
    format!(
        "{} daemon off; master_process off; error_log stderr; pid /dev/null;
events {{ worker_connections {}; }}
stream {{
  upstream kubernetes {{ hash $remote_addr; {servers} }}
  server {{ listen {port} backlog=65535; proxy_pass kubernetes; proxy_timeout 1h; {half_close} }}
}}
",
        module.unwrap_or_default(),
        2 * machine::most_connections() + 200,
    )
}
