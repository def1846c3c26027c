//! Real kube-apiservers on one real etcd, and real kubectl.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::{
    Host, Identity, KUBERNETES, Lab, Process, VIP, VIP6, ca, eventually_within, kubernetes_program,
};

const START_LIMIT: Duration = Duration::from_secs(240);

pub struct ControlPlane {
    /// In the order of the hosts, on port 6443.
    pub apiservers: Vec<Process>,
    pub etcd: Process,
    etcd_host: Host,
}

impl ControlPlane {
    /// Returns once every apiserver is ready. etcd gets a host of its own, number 40.
    pub fn start(lab: &Lab, hosts: &[&Host]) -> Self {
        let etcd_host = lab.host("etcd", 40);
        let mut plane = Self {
            apiservers: Vec::new(),
            etcd: start_etcd(&etcd_host),
            etcd_host,
        };
        lab.scratch().write("pki/ca.crt", ca().pem());
        write_identity(lab, "admin", &ca().administrator());
        write_identity(lab, "tokens", &ca().administrator());
        plane.apiservers = hosts.iter().map(|host| plane.apiserver(host)).collect();
        for (host, process) in hosts.iter().zip(&plane.apiservers) {
            let what = format!("kube-apiserver on {} is ready", host.name());
            eventually_within(START_LIMIT, &what, || {
                assert!(process.is_running(), "kube-apiserver ended");
                let answer = host.client().get((host.address(), 6443).into(), "/readyz");
                let ready = answer.is_ok_and(|response| response.status == 200);
                if !ready {
                    std::thread::sleep(Duration::from_millis(250));
                }
                ready
            });
        }
        plane
    }

    /// Starts a kube-apiserver, without waiting for it.
    pub fn apiserver(&self, host: &Host) -> Process {
        let lab = host.lab();
        let identity = ca().server([VIP, VIP6, host.address(), host.address6()]);
        write_identity(lab, host.name(), &identity);
        let mut command = host.command(kubernetes_program(KUBERNETES, "kube-apiserver"));
        command.current_dir(pki(lab)).args([
            &format!("--etcd-servers={}", etcd_url(&self.etcd_host)),
            &format!("--advertise-address={}", host.address()),
            &format!("--tls-cert-file={}.crt", host.name()),
            &format!("--tls-private-key-file={}.key", host.name()),
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=tokens.crt",
            "--service-account-signing-key-file=tokens.key",
            "--service-cluster-ip-range=198.18.0.0/24",
        ]);
        Process::spawn(&format!("kube-apiserver on {}", host.name()), &mut command)
    }

    /// kubectl on `host` as an administrator, verifying the certificate of `server`.
    pub fn kubectl(&self, host: &Host, server: SocketAddr) -> Command {
        let (scratch, pki) = (host.lab().scratch(), pki(host.lab()));
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority": pki.join("ca.crt"),
            }}],
            "users": [{"name": "admin", "user": {
                "client-certificate": pki.join("admin.crt"),
                "client-key": pki.join("admin.key"),
            }}],
        });
        let path = scratch.write(&format!("kubeconfig-{server}"), config.to_string());
        let mut command = host.command(kubernetes_program(KUBERNETES, "kubectl"));
        command.env("HOME", scratch.path());
        command.arg("--kubeconfig").arg(path);
        command
    }
}

fn start_etcd(host: &Host) -> Process {
    let (url, data) = (etcd_url(host), host.lab().scratch().path().join("etcd"));
    let mut command = host.command(kubernetes_program(KUBERNETES, "etcd"));
    command.arg("--data-dir").arg(data);
    command.args([
        "--listen-client-urls",
        &url,
        "--advertise-client-urls",
        &url,
    ]);
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Process::spawn("etcd", &mut command)
}

fn etcd_url(host: &Host) -> String {
    format!("http://{}:2379", host.address())
}

fn pki(lab: &Lab) -> PathBuf {
    lab.scratch().path().join("pki")
}

fn write_identity(lab: &Lab, name: &str, identity: &Identity) {
    let scratch = lab.scratch();
    scratch.write(&format!("pki/{name}.crt"), identity.certificate.pem());
    scratch.write(&format!("pki/{name}.key"), identity.key.serialize_pem());
}
