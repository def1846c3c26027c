//! The real kube-proxy in `ipvs` mode. A real apiserver is too heavy to emulate, so a stand-in
//! lists its Services.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use lab::{Cluster, Host, KUBERNETES, Process, eventually, kubernetes_program};
use serde_json::{Value as Json, json};

pub const CLUSTER_IP: &str = "198.18.0.1";
const POD_SUBNET: &str = "198.51.100.0/24";

/// Starts one on each master, and waits for its rules. `service` is the rest of the `spec` of a
/// Service on port 443 of [`CLUSTER_IP`], whose endpoints are the apiservers.
pub fn start(cluster: &Cluster, service: &Json) -> Vec<Process> {
    let hosts = || cluster.nodes.iter().map(|node| &node.host);
    let start = |host: &Host| {
        // With no default route, a connection would fail before it met a rule.
        host.ip(&format!("route add {CLUSTER_IP} dev eth0"));
        let listener = host.run(|| TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = format!("--master=http://{}", listener.local_addr().unwrap());
        let lists = lists(cluster, host, service);
        std::thread::spawn(move || serve(&listener, &lists));
        host.spawn(
            kubernetes_program(KUBERNETES, "kube-proxy"),
            &[
                &server,
                "--proxy-mode=ipvs",
                "--ipvs-strict-arp",
                &format!("--cluster-cidr={POD_SUBNET}"),
                &format!("--hostname-override={}", host.name()),
                // The size of the table is not a network namespace's to set.
                "--conntrack-max-per-core=0",
            ],
        )
    };
    let proxies = hosts().map(start).collect();
    for host in hosts() {
        eventually("kube-proxy has written its rules", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            let health = (host.client()).http_get(([127, 0, 0, 1], 10256).into(), "/livez");
            health.is_ok_and(|answer| answer.status == 200)
                && host.exec("ipvsadm", &["-Ln"]).contains(CLUSTER_IP)
                && host.nft("list ruleset").contains("KUBE-IPVS-FILTER")
        });
    }
    proxies
}

/// Each resource's name in a URL, and its list.
fn lists(cluster: &Cluster, host: &Host, service: &Json) -> Vec<(&'static str, Json)> {
    let mut spec = json!({
        "clusterIP": CLUSTER_IP,
        "clusterIPs": [CLUSTER_IP],
        "ipFamilies": ["IPv4"],
        "ports": [{"name": "https", "protocol": "TCP", "port": 443, "nodePort": 30443}],
    });
    (spec.as_object_mut().unwrap()).extend(service.as_object().unwrap().clone());
    let endpoint = |node: &lab::Node| json!({"addresses": [node.host.address()]});
    let metadata = json!({
        "name": "api",
        "namespace": "default",
        "labels": {"kubernetes.io/service-name": "api"},
    });
    let slice = json!({
        "metadata": metadata,
        "addressType": "IPv4",
        "endpoints": Vec::from_iter(cluster.nodes.iter().map(endpoint)),
        "ports": [{"name": "https", "protocol": "TCP", "port": 6443}],
    });
    let node = json!({
        "metadata": {"name": host.name()},
        "status": {"addresses": [{"type": "InternalIP", "address": host.address()}]},
    });
    let list = |version: &str, kind: &str, items: Json| json!({"apiVersion": version, "kind": kind, "metadata": {"resourceVersion": "1"}, "items": items});
    let service = json!({"metadata": metadata, "spec": spec});
    vec![
        ("/nodes?", list("v1", "NodeList", json!([node]))),
        ("/services?", list("v1", "ServiceList", json!([service]))),
        (
            "/endpointslices?",
            list("discovery.k8s.io/v1", "EndpointSliceList", json!([slice])),
        ),
        (
            "/servicecidrs?",
            list("networking.k8s.io/v1", "ServiceCIDRList", json!([])),
        ),
    ]
}

/// Nothing changes, so a watch is only kept open.
fn serve(listener: &TcpListener, lists: &[(&str, Json)]) {
    let mut answered: Vec<TcpStream> = Vec::new();
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        let list = lists.iter().find(|(name, _)| head.contains(name));
        let ok = "200 OK\r\nContent-Type: application/json\r\nConnection: close";
        let answer = match list.map(|(_, list)| list.to_string()) {
            Some(_) if head.contains("watch=true") => format!("{ok}\r\n\r\n"),
            Some(list) => format!("{ok}\r\nContent-Length: {}\r\n\r\n{list}", list.len()),
            None => "404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n".into(),
        };
        let _ = write!(stream, "HTTP/1.1 {answer}");
        answered.push(stream);
    }
}
