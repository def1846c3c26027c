//! No kubeadm 1.11 to 1.14 is at hand, so these compare with the settings of published set-ups
//! that worked on those versions.

use serde_json::json;

use super::workspace::{KEY, TOKEN, Workspace, join_options};

const STACKED_1_11: &str = "apiVersion: kubeha-lb/v1
vip: 172.16.170.151
nodes:
  - {name: server01, address: 172.16.170.128}
  - {name: server02, address: 172.16.170.129}
  - {name: server03, address: 172.16.170.130}
kubeadm:
  kubernetesVersion: v1.11.0
  imageRepository: registry.example.org/google_containers
  podSubnet: 10.211.0.0/16
  serviceSubnet: 10.96.0.0/16
  proxyMode: iptables
  extraArgs:
    controllerManager: {node-monitor-grace-period: 10s, pod-eviction-timeout: 10s}
";

#[test]
fn on_1_11_the_first_master_has_one_document() {
    let documents = Workspace::of(STACKED_1_11).documents("render-kubeadm --node server01");
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1alpha2",
        "kind": "MasterConfiguration",
        "kubernetesVersion": "v1.11.0",
        "imageRepository": "registry.example.org/google_containers",
        "api": {
            "controlPlaneEndpoint": "172.16.170.151:8443",
            "advertiseAddress": "172.16.170.128",
            "bindPort": 6443,
        },
        "apiServerCertSANs": [
            "172.16.170.151",
            "server01", "172.16.170.128", "server02", "172.16.170.129", "server03", "172.16.170.130",
            "127.0.0.1",
        ],
        "controllerManagerExtraArgs": {"node-monitor-grace-period": "10s", "pod-eviction-timeout": "10s"},
        "etcd": {"local": {
            "serverCertSANs": ["server01", "172.16.170.128"],
            "peerCertSANs": ["server01", "172.16.170.128"],
            "extraArgs": {
                "name": "server01",
                "listen-client-urls": "https://127.0.0.1:2379,https://172.16.170.128:2379",
                "advertise-client-urls": "https://172.16.170.128:2379",
                "listen-peer-urls": "https://172.16.170.128:2380",
                "initial-advertise-peer-urls": "https://172.16.170.128:2380",
                "initial-cluster": "server01=https://172.16.170.128:2380",
            },
        }},
        "networking": {"podSubnet": "10.211.0.0/16", "serviceSubnet": "10.96.0.0/16"},
        "kubeProxy": {"config": {"mode": "iptables"}},
        "nodeRegistration": {"name": "server01", "kubeletExtraArgs": {"node-ip": "172.16.170.128"}},
    });
    assert_eq!(documents, [expected]);
}

#[test]
fn on_1_11_and_1_12_the_initial_cluster_grows_with_each_master() {
    let workspace = Workspace::of(STACKED_1_11);
    let two = "server01=https://172.16.170.128:2380,server02=https://172.16.170.129:2380";
    let three = format!("{two},server03=https://172.16.170.130:2380");
    for (version, document) in [("1.11.0", 0), ("1.12.1", 1)] {
        for (node, members) in [("server02", two), ("server03", &three)] {
            let command = format!("render-kubeadm --node {node} --kubernetes-version {version}");
            let flags = &workspace.documents(&command)[document]["etcd"]["local"]["extraArgs"];
            assert_eq!(flags["initial-cluster"], members);
            assert_eq!(flags["initial-cluster-state"], "existing");
        }
    }
}

#[test]
fn on_1_11_a_worker_has_a_node_configuration() {
    let command = format!(
        "render-kubeadm --role worker --node server07 {}",
        join_options()
    );
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1alpha2",
        "kind": "NodeConfiguration",
        "nodeRegistration": {"name": "server07"},
        "token": TOKEN,
        "discoveryTokenAPIServers": ["172.16.170.151:8443"],
        "discoveryTokenCACertHashes": [format!("sha256:{KEY}")],
    });
    assert_eq!(Workspace::of(STACKED_1_11).documents(&command), [expected]);
}

#[test]
fn on_1_12_a_master_with_two_interfaces_and_no_vip_advertises_its_own_address() {
    let workspace = Workspace::of(
        "apiVersion: kubeha-lb/v1
nodes: [{name: Kuber24, address: 10.20.13.24}]
kubeadm: {kubernetesVersion: 1.12.1, podSubnet: 10.1.0.0/16}",
    );
    let documents = workspace.documents("render-kubeadm");
    let (init, cluster) = (&documents[0], &documents[1]);
    assert_eq!(init["apiVersion"], "kubeadm.k8s.io/v1alpha3");
    assert_eq!(
        init["apiEndpoint"],
        json!({"advertiseAddress": "10.20.13.24", "bindPort": 6443})
    );
    assert_eq!(init["nodeRegistration"]["name"], "kuber24");
    assert_eq!(cluster["controlPlaneEndpoint"], "10.20.13.24:8443");
    assert_eq!(
        cluster["apiServerCertSANs"],
        json!(["10.20.13.24", "kuber24", "127.0.0.1"])
    );
    assert_eq!(cluster["networking"]["podSubnet"], "10.1.0.0/16");
}

#[test]
fn on_1_12_a_master_joins_if_etcd_is_external() {
    let workspace =
        Workspace::with("kubeadm: {etcd: {external: {endpoints: 'http://192.0.2.21:2379'}}}");
    let command = format!(
        "render-kubeadm --node cp2 --kubernetes-version 1.12.1 {}",
        join_options()
    );
    let join = &workspace.documents(&command)[0];
    assert_eq!(
        (&join["kind"], &join["controlPlane"]),
        (&json!("JoinConfiguration"), &json!(true))
    );
    assert_eq!(join["apiEndpoint"]["advertiseAddress"], "192.0.2.12");
}

#[test]
fn on_1_14_the_vip_may_have_the_apiservers_port() {
    let workspace = Workspace::of(
        "apiVersion: kubeha-lb/v1
vip: 192.168.2.22
port: 6443
nodes: [{name: master0, address: 192.168.3.42}, {name: master1, address: 192.168.3.43}]
kubeadm: {kubernetesVersion: v1.14.5, podSubnet: 10.244.0.0/16, cgroupDriver: cgroupfs}",
    );
    let documents = workspace.documents("render-kubeadm --node master0");
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta1",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": "v1.14.5",
        "controlPlaneEndpoint": "192.168.2.22:6443",
        "apiServer": {"certSANs": ["192.168.2.22", "master0", "192.168.3.42", "master1", "192.168.3.43", "127.0.0.1"]},
        "networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/12"},
    });
    assert_eq!(documents[1], expected);
    assert_eq!(documents[2]["cgroupDriver"], "cgroupfs");

    let join =
        &workspace.documents(&format!("render-kubeadm --node master1 {}", join_options()))[0];
    let endpoint = json!({"advertiseAddress": "192.168.3.43", "bindPort": 6443});
    assert_eq!(join["controlPlane"], json!({"localAPIEndpoint": endpoint}));
    assert_eq!(
        join["discovery"]["bootstrapToken"]["apiServerEndpoint"],
        "192.168.2.22:6443"
    );
    assert_eq!(join["nodeRegistration"].get("ignorePreflightErrors"), None);
}

#[test]
fn before_1_13_a_volume_is_read_only_unless_it_is_writable() {
    let workspace = Workspace::with(
        "kubeadm: {extraVolumes: {scheduler: [{name: a, hostPath: /a, pathType: File}]}}",
    );
    let volume = |access: &str, value: bool| json!([{"name": "a", "hostPath": "/a", "mountPath": "/a", access: value, "pathType": "File"}]);
    let render = |minor: u8| {
        let command = format!("render-kubeadm --node cp1 --kubernetes-version 1.{minor}");
        workspace.documents(&command).pop().unwrap()
    };
    assert_eq!(
        render(11)["schedulerExtraVolumes"],
        volume("writable", true)
    );
    assert_eq!(
        render(12)["schedulerExtraVolumes"],
        volume("writable", true)
    );
    assert_eq!(
        render(13)["scheduler"]["extraVolumes"],
        volume("readOnly", false)
    );
}
