//! Originals that listened on the VIP alone give configs that start on nodes without it.

use lab::Lab;

use super::site::imported_cluster;

#[test]
fn a_listener_on_the_vip_alone_serves_before_and_after_a_handover() {
    for port in [8443, 6443] {
        let lab = Lab::new();
        let haproxy = include_str!("../import/samples/haproxy.cfg");
        let haproxy = haproxy.replace("bind :8443", &format!("bind 192.0.2.100:{port}"));
        let files = [lab.scratch().write("haproxy.cfg", haproxy)];
        let flags = [
            "--vip=192.0.2.100",
            "--node=cp1=192.0.2.11,cp2=192.0.2.12,cp3=192.0.2.13",
        ];
        let cluster = imported_cluster(lab, &flags, &files, port);
        assert_eq!(cluster.nodes[0].config()["listenAddress"], "192.0.2.100");
        cluster.nodes.iter().for_each(|node| node.start());

        let traffic = cluster.traffic();
        let holder = cluster.steady_holder_besides(&[]);
        cluster.nodes[holder].process().stop();
        cluster.successor(holder);
        traffic.wait_for_success();
    }
}
