//! Each release of kubeadm reads what we render, and makes files that name the VIP.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use lab::kubernetes_program;
use serde_json::{Value as Json, json};

use super::workspace::{KEY, TOKEN, Workspace, assert_has, documents};

const UNPRIVILEGED: u32 = 200_000;
const EVERY_SETTING: &str = "apiVersion: kubeha-lb/v1
vip: [192.0.2.100, 2001:db8::100]
nodes:
  - {name: cp1, address: 192.0.2.11, secondaryAddress: 2001:db8::11}
  - {name: cp2, address: 192.0.2.12, secondaryAddress: 2001:db8::12}
kubeadm:
  clusterName: on
  imageRepository: registry.example.org/k8s
  podSubnet: 198.18.0.0/16, 2001:db8:1::/56
  serviceSubnet: [198.19.0.0/16, 2001:db8:2::/112]
  dnsDomain: example.internal
  certSANs: [api.example.org, '*.example.net']
  proxyMode: iptables
  cgroupDriver: systemd
  criSocket: /run/containerd/containerd.sock
  ignorePreflightErrors: NumCPU
  etcd: {local: {dataDir: /data/etcd}}
  extraArgs:
    apiServer: {profiling: false, audit-log-maxage: 30}
    controllerManager: {node-monitor-grace-period: 10s}
    scheduler: {v: 2}
    etcd: {heartbeat-interval: 250}
    kubelet: {max-pods: 200}
  extraVolumes:
    apiServer:
      - {name: policy, hostPath: '/etc/a b #c', mountPath: /policy, readOnly: true, pathType: File}
    controllerManager: [{name: '123', hostPath: /var/log/a}]
    scheduler: [{name: 'no', hostPath: /b, pathType: DirectoryOrCreate}]
";
const EXTERNAL_ETCD_ON_IPV6: &str = "apiVersion: kubeha-lb/v1
vip: 2001:db8::100
port: 6443
nodes: [{name: cp1, address: 2001:db8::11}]
kubeadm:
  criSocket: unix:///run/containerd/containerd.sock
  etcd:
    external:
      endpoints: ['https://[2001:db8::21]:2379', https://etcd2.example.org:2379]
      caFile: /etc/etcd/ca.crt
      certFile: /etc/etcd/client.crt
      keyFile: /etc/etcd/client.key
";

/// A kubeadm whose `/` is the workspace, and whose root is an unprivileged user outside.
struct Kubeadm {
    minor: &'static str,
    workspace: Workspace,
}

impl Kubeadm {
    fn new(minor: &'static str, config: &str) -> Self {
        let workspace = Workspace::of(config);
        chown(workspace.directory(), Some(UNPRIVILEGED), None).unwrap();
        Self { minor, workspace }
    }

    /// With no version named, so that kubeha-lb has to ask this kubeadm.
    fn render(&self, file: &str, options: &str) -> String {
        let mut command = self.workspace.command(lab::binary());
        command.env(
            "PATH",
            kubernetes_program(self.minor, "kubeadm").with_file_name(""),
        );
        let rendered = lab::run(command.arg("render-kubeadm").args(options.split(' '))).success();
        self.write(file, &rendered);
        rendered
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.workspace.write(file, text);
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
    }

    fn try_run(&self, arguments: &str) -> lab::Output {
        let mut command = self.workspace.command("setpriv");
        command.args([
            format!("--reuid={UNPRIVILEGED}"),
            format!("--regid={UNPRIVILEGED}"),
        ]);
        command.args(["--clear-groups", "unshare", "--user", "--map-root-user"]);
        command.arg(kubernetes_program(self.minor, "kubeadm"));
        command
            .args(arguments.split(' '))
            .arg("--rootfs")
            .arg(self.workspace.directory());
        lab::run(&mut command)
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        let output = self.try_run(arguments);
        assert!(!complains(&output.stderr), "{output:#?}");
        output.success()
    }

    fn certificate_names(&self) -> String {
        let certificate = "etc/kubernetes/pki/apiserver.crt";
        let mut openssl = self.workspace.command("openssl");
        lab::run(openssl.args([
            "x509",
            "-noout",
            "-ext",
            "subjectAltName",
            "-in",
            certificate,
        ]))
        .success()
    }
}

fn complains(stderr: &str) -> bool {
    let words = [
        "strict",
        "unknown",
        "unmarshal",
        "deprecated",
        "ignored",
        "ignoring",
        "invalid",
    ];
    words
        .iter()
        .any(|word| stderr.to_lowercase().contains(word))
}

fn accepts_every_role(minor: &'static str, api: &str) {
    let kubeadm = Kubeadm::new(minor, EVERY_SETTING);
    let secrets = format!("--token {TOKEN} --certificate-key {KEY}");
    let init = kubeadm.render("init.yaml", &format!("--node cp1 {secrets}"));
    assert_eq!(
        documents(&init)[1]["apiVersion"],
        format!("kubeadm.k8s.io/{api}")
    );
    for phase in [
        "certs ca",
        "certs apiserver",
        "kubeconfig admin",
        "control-plane all",
        "etcd local",
    ] {
        kubeadm.run(&format!("init phase {phase} --config /init.yaml"));
    }
    let made = |name: &str| kubeadm.workspace.read(&format!("etc/kubernetes/{name}"));
    assert_has(
        &made("admin.conf"),
        &["server: https://192.0.2.100:8443\n", "name: \"on\""],
    );
    assert_has(
        &kubeadm.certificate_names(),
        &[
            "Address:192.0.2.100",
            "2001:DB8:0:0:0:0:0:100",
            "DNS:cp2",
            "Address:127.0.0.1",
            "192.0.2.12",
            "DNS:api.example.org",
        ],
    );
    assert_has(
        &made("manifests/kube-apiserver.yaml"),
        &[
            "--advertise-address=192.0.2.11\n",
            "--shutdown-delay-duration=5s\n",
            "--profiling=false\n",
            "--service-cluster-ip-range=198.19.0.0/16,2001:db8:2::/112\n",
            "image: registry.example.org/k8s/kube-apiserver:v1.",
        ],
    );
    assert_has(
        &made("manifests/kube-controller-manager.yaml"),
        &[
            "--cluster-cidr=198.18.0.0/16,2001:db8:1::/56\n",
            "--node-monitor-grace-period=10s\n",
        ],
    );
    assert_has(
        &made("manifests/etcd.yaml"),
        &["--data-dir=/data/etcd\n", "--heartbeat-interval=250\n"],
    );
    mounts_the_extra_volumes(&kubeadm);

    let ca = "etc/kubernetes/pki/ca.crt";
    let hash = format!(
        "sha256:{}",
        hash_by_openssl(&kubeadm.workspace, Path::new(ca))
    );
    for role in ["--node cp2", "--role worker --node-ip 192.0.2.21"] {
        let join = kubeadm.render("join.yaml", &format!("{role} {secrets} --ca-cert {ca}"));
        let read_back = kubeadm.run("config migrate --old-config /join.yaml");
        assert_has(
            &read_back,
            &[
                "apiServerEndpoint: 192.0.2.100:8443\n",
                &hash,
                TOKEN,
                "node-ip",
            ],
        );
        assert_eq!(read_back.contains(KEY), role == "--node cp2");
        assert_eq!(
            read_back.contains("DirAvailable--etc-kubernetes-manifests"),
            minor <= "1.22"
        );

        kubeadm.write(
            "join.yaml",
            &join.replace("nodeRegistration", "nodeRegistrations"),
        );
        let misspelt = kubeadm.try_run("config migrate --old-config /join.yaml");
        assert!(
            complains(&misspelt.stderr),
            "a wrong field would go unnoticed: {misspelt:#?}"
        );
    }

    moves_an_existing_cluster(&kubeadm);
    accepts_external_etcd_on_ipv6(minor);
}

fn mounts_the_extra_volumes(kubeadm: &Kubeadm) {
    for (component, name, expected) in [
        (
            "apiserver",
            "policy",
            json!(["/etc/a b #c", "File", "/policy", true]),
        ),
        (
            "controller-manager",
            "123",
            json!(["/var/log/a", "", "/var/log/a", null]),
        ),
        (
            "scheduler",
            "no",
            json!(["/b", "DirectoryOrCreate", "/b", null]),
        ),
    ] {
        let manifest = format!("etc/kubernetes/manifests/kube-{component}.yaml");
        let pod = &documents(&kubeadm.workspace.read(&manifest))[0]["spec"];
        let named = |list: &Json| {
            let mut items = list.as_array().unwrap().iter();
            items.find(|item| item["name"] == name).unwrap().clone()
        };
        let source = &named(&pod["volumes"])["hostPath"];
        let mount = named(&pod["containers"][0]["volumeMounts"]);
        let found = json!([
            source["path"],
            source["type"],
            mount["mountPath"],
            mount["readOnly"]
        ]);
        assert_eq!(found, expected);
    }
}

/// kubeadm's own defaults stand for what it would have stored in a cluster.
fn moves_an_existing_cluster(kubeadm: &Kubeadm) {
    let defaults = kubeadm.run("config migrate --old-config /init.yaml");
    let mut documents = defaults.split("---\n");
    let current = documents
        .find(|document| document.contains("kind: ClusterConfiguration"))
        .unwrap();
    kubeadm.write("current.yaml", current);
    kubeadm.write(
        "config.yaml",
        &EVERY_SETTING.replace("192.0.2.100", "192.0.2.200"),
    );
    kubeadm.render("moved.yaml", "--node cp1 --existing current.yaml");
    for file in ["apiserver.crt", "apiserver.key"] {
        std::fs::remove_file(
            kubeadm
                .workspace
                .directory()
                .join("etc/kubernetes/pki")
                .join(file),
        )
        .unwrap();
    }
    kubeadm.run("init phase certs apiserver --config /moved.yaml");
    assert_has(
        &kubeadm.certificate_names(),
        &["192.0.2.200", "192.0.2.100", "svc.example.internal"],
    );
}

fn accepts_external_etcd_on_ipv6(minor: &'static str) {
    let kubeadm = Kubeadm::new(minor, EXTERNAL_ETCD_ON_IPV6);
    kubeadm.render("init.yaml", "--role init");
    for phase in ["certs ca", "kubeconfig admin", "control-plane apiserver"] {
        kubeadm.run(&format!("init phase {phase} --config /init.yaml"));
    }
    let made = |name: &str| kubeadm.workspace.read(&format!("etc/kubernetes/{name}"));
    assert_has(
        &made("admin.conf"),
        &["server: https://[2001:db8::100]:6443\n"],
    );
    assert_has(
        &made("manifests/kube-apiserver.yaml"),
        &[
            "--etcd-servers=https://[2001:db8::21]:2379,https://etcd2.example.org:2379\n",
            "--etcd-keyfile=/etc/etcd/client.key\n",
            "--service-cluster-ip-range=fd00:10:96::/112\n",
        ],
    );
}

fn hash_by_openssl(workspace: &Workspace, certificate: &Path) -> String {
    let script =
        r#"openssl x509 -pubkey -noout -in "$0" | openssl pkey -pubin -outform der | sha256sum"#;
    lab::run(
        workspace
            .command("sh")
            .args(["-c", script])
            .arg(certificate),
    )
    .success()[..64]
        .to_owned()
}

#[test]
fn kubeadm_1_17() {
    accepts_every_role("1.17", "v1beta2");
}

#[test]
fn kubeadm_1_18() {
    accepts_every_role("1.18", "v1beta2");
}

#[test]
fn kubeadm_1_22() {
    accepts_every_role("1.22", "v1beta3");
}

#[test]
fn kubeadm_1_25() {
    accepts_every_role("1.25", "v1beta3");
}

#[test]
fn kubeadm_1_30() {
    accepts_every_role("1.30", "v1beta3");
}

#[test]
fn kubeadm_1_34() {
    accepts_every_role("1.34", "v1beta4");
}
