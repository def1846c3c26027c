//! What `status` finds out by itself when the daemon does not answer: it tries each layer between
//! a client and the apiservers, and names the one that is broken.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::control::Unanswered;
use super::overview::Tone;
use super::terminal::Pen;
use super::words;
use crate::config::{self, Config, Endpoint, Report};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    /// Why the daemon did not answer.
    pub error: String,
    broken_layer: Layer,
    conclusion: String,
    probes: Vec<Finding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Layer {
    Config,
    /// Only the daemon on this node.
    Daemon,
    /// The daemon on every node, or on the holder.
    Balancer,
    Vip,
    Backends,
    /// Nothing is broken, but this user may not ask.
    Permission,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Target {
    Vip,
    Node,
    Backend,
}

#[derive(Debug, Serialize)]
struct Finding {
    kind: Target,
    name: String,
    address: String,
    ok: bool,
    /// It completed a TCP handshake, whatever came after.
    accepts: bool,
    detail: String,
}

impl Diagnosis {
    pub fn make(config_file: &Path, error: &Unanswered) -> Self {
        let (probes, (mut broken_layer, mut conclusion)) = match config::load(config_file) {
            Ok(loaded) => {
                let probes = probe_all(&loaded.config);
                let (layer, conclusion) = conclude(&probes);
                (probes, (layer, conclusion.to_owned()))
            }
            Err(error) => {
                let cause = match error.downcast_ref::<Report>() {
                    Some(report) => report.lines().join("; "),
                    None => format!("{error:#}"),
                };
                let conclusion = format!("the daemon can't start from this config: {cause}");
                (Vec::new(), (Layer::Config, conclusion))
            }
        };
        let is_local = matches!(broken_layer, Layer::Daemon | Layer::Config);
        if is_local && matches!(error, Unanswered::Forbidden(_)) {
            broken_layer = Layer::Permission;
            conclusion = "this user may not ask the daemon; run this as root".into();
        }
        Self {
            error: error.to_string(),
            broken_layer,
            conclusion,
            probes,
        }
    }

    pub fn render(&self, pen: Pen) -> String {
        let heading = format!("Broken layer: {}", words::variant(self.broken_layer));
        let conclusion = pen.write(Tone::Plain, &self.conclusion);
        let mut text = format!("{}\n{conclusion}\n", pen.write(Tone::Bad, &heading));
        let rows = self.probes.iter().map(|finding| {
            let (tone, result) = match finding.ok {
                true => (Tone::Good, "ok"),
                false => (Tone::Bad, "failed"),
            };
            let what = format!("{} {}", words::variant(finding.kind), finding.name);
            (
                tone,
                [&what, result, &finding.address, &finding.detail].map(str::to_owned),
            )
        });
        if !self.probes.is_empty() {
            text.push('\n');
            text += &pen.table(["PROBED FROM HERE", "RESULT", "ADDRESS", "DETAIL"], rows);
        }
        text
    }
}

fn conclude(probes: &[Finding]) -> (Layer, &'static str) {
    let of = |kind| probes.iter().filter(move |finding| finding.kind == kind);
    let works = |kind| of(kind).any(|finding| finding.ok);
    let has_vip = of(Target::Vip).next().is_some();
    let no_node_runs = of(Target::Node).next().is_some() && !works(Target::Node);
    if has_vip && of(Target::Vip).all(|finding| finding.ok) {
        (
            Layer::Daemon,
            "the API is served through the VIP, and only this node's daemon is missing; start it, so that it can take over",
        )
    } else if !works(Target::Backend) {
        (
            Layer::Backends,
            "no apiserver is ready, so no balancer can help; look at kube-apiserver and etcd (`crictl ps -a`), unless `kubeadm init` has yet to run",
        )
    } else if !has_vip {
        (
            Layer::Daemon,
            "an apiserver is ready, but this node's daemon is not balancing; start it",
        )
    } else if no_node_runs {
        (
            Layer::Balancer,
            "an apiserver is ready, but kubeha-lb answers on no node; start it, and meanwhile give kubectl a ready backend with --server",
        )
    } else if of(Target::Vip).any(|finding| finding.accepts && !finding.ok) {
        (
            Layer::Balancer,
            "an apiserver is ready and some host has the VIP, but it does not relay; find it with `ip neigh`, and run `kubeha-lb status` there",
        )
    } else {
        (
            Layer::Vip,
            "an apiserver is ready, but the VIP does not answer: nobody holds it, or the network blocks it; run `kubeha-lb status` on a node that answers",
        )
    }
}

/// All at once, so that dead hosts cost one timeout between them.
fn probe_all(config: &Config) -> Vec<Finding> {
    let vips = config.vip.iter().map(|vip| {
        let address = SocketAddr::new(vip.ip, config.port);
        (Target::Vip, vip.ip.to_string(), address.into())
    });
    let nodes = config.nodes.iter().map(|node| {
        let address = SocketAddr::new(node.address.0, daemon_port(config));
        (Target::Node, node.name.clone(), address.into())
    });
    let backends = config.backends.iter().map(|backend| {
        (
            Target::Backend,
            backend.name.clone(),
            backend.address.clone(),
        )
    });
    std::thread::scope(|scope| {
        let start =
            |(kind, name, address)| scope.spawn(move || probe(config, kind, name, &address));
        let running: Vec<_> = vips.chain(nodes).chain(backends).map(start).collect();
        running
            .into_iter()
            .filter_map(|thread| thread.join().ok())
            .collect()
    })
}

/// A port on a node's own address that only a running kubeha-lb answers on.
fn daemon_port(config: &Config) -> u16 {
    if !config.shares_port_with_backends() && config.listen_address.0.is_unspecified() {
        config.port
    } else if !config.secret.is_empty() || config.secret_file.is_some() {
        config.peer_port
    } else {
        config.admin.listen.0.port()
    }
}

fn probe(_config: &Config, kind: Target, name: String, address: &Endpoint) -> Finding {
    let connect = |address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).map(drop);
    let connected = address.socket_addr().map(connect);
    let (ok, detail) = match (&connected, kind) {
        (Some(Err(error)), _) => (false, format!("cannot connect: {error}")),
        (Some(Ok(())), _) => (true, "accepts connections".to_owned()),
        (None, _) => (false, "host names are not probed".to_owned()),
    };
    Finding {
        kind,
        name,
        address: address.to_string(),
        ok,
        accepts: ok || matches!(connected, Some(Ok(()))),
        detail,
    }
}
