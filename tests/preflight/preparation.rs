use lab::Cluster;

use super::support::*;

const SWAPS: &str = "Filename\tType\tSize\tUsed\tPriority\n/dev/dm-1   partition\t2097148\t0\t-2";
const KUBELET: &str = "var/lib/kubelet/config.yaml";

#[test]
fn swap_that_is_on_or_will_return() {
    let cluster = balancer_only();
    let swapping = || Preflight::on(&cluster).file("proc/swaps", SWAPS);
    swapping()
        .run()
        .only("error[swap]", &["/dev/dm-1", "swapoff -a"]);
    swapping().file(KUBELET, "failSwapOn: false").run().none();
    let fstab = |line| Preflight::on(&cluster).file("etc/fstab", line).run();
    fstab("/swap.img\tnone\tswap\tsw\t0\t0").only("warning[swap]", &["/swap.img", "next boot"]);
    fstab("/swap.img none swap sw,noauto 0 0").none();

    cluster.nodes[0].configure("backends: [{address: 192.0.2.50}]");
    swapping().run().none();
    swapping()
        .file("usr/bin/kubelet", "")
        .run()
        .only("error[swap]", &[]);
}

#[test]
fn swap_that_the_kubelet_is_told_to_allow() {
    let cluster = balancer_only();
    let swapping = || Preflight::on(&cluster).file("proc/swaps", SWAPS);
    let set = |settings: &str| {
        cluster.nodes[0].configure("kubeadm: null");
        cluster.nodes[0].configure(&format!("kubeadm: {{{settings}}}"));
    };
    let flags = |text| swapping().file("etc/default/kubelet", text).run();
    flags("KUBELET_EXTRA_ARGS=\"--fail-swap-on=false\"").none();
    flags("#KUBELET_EXTRA_ARGS=--fail-swap-on=false").only("error[swap]", &[]);
    flags("KUBELET_EXTRA_ARGS='--v 2 --fail-swap-on=\"false\"'").none();
    let with_drop_in = || {
        let unit = "[Service]\nEnvironment=\"KUBELET_EXTRA_ARGS=--fail-swap-on=false\"";
        swapping().file("etc/systemd/system/kubelet.service.d/20-swap.conf", unit)
    };
    with_drop_in().run().none();
    let replaced = with_drop_in().file("etc/default/kubelet", "KUBELET_EXTRA_ARGS=");
    replaced.run().only("error[swap]", &[]);

    set("extraArgs: {kubelet: {fail-swap-on: false}}");
    swapping().run().none();
    set("extraArgs: {kubelet: {fail-swap-on: true}}");
    let overridden = swapping().file(KUBELET, "failSwapOn: false").run();
    overridden.only("error[swap]", &[]);
    for check in ["Swap", "all"] {
        set(&format!("ignorePreflightErrors: [{check}]"));
        swapping()
            .run()
            .only("warning[swap]", &["only kubeadm", "fail-swap-on"]);
    }

    set("patchesDirectory: /patches");
    swapping().run().only("warning[swap]", &["not here yet"]);
    let patch = |name: &str, text| swapping().file(&format!("patches/{name}"), text).run();
    patch("kubeletconfiguration.yaml", "failSwapOn: false").none();
    let operations = r#"[{"op": "add", "path": "/failSwapOn", "value": false}]"#;
    patch("kubeletconfiguration0+json.json", operations).none();
    patch("etcd.yaml", "failSwapOn: false").only("error[swap]", &[]);
}

#[test]
fn a_volume_that_a_master_lacks() {
    let cluster = balancer_only();
    let mounting = |path_type: &str| {
        let volume = format!("{{name: audit, hostPath: /etc/audit, pathType: {path_type}}}");
        cluster.nodes[0].configure(&format!(
            "kubeadm: {{extraVolumes: {{apiServer: [{volume}]}}}}"
        ));
        Preflight::on(&cluster)
    };
    mounting("File")
        .run()
        .only("error[volumes]", &["/etc/audit", "is missing"]);
    mounting("null")
        .run()
        .only("warning[volumes]", &["empty directory"]);
    mounting("DirectoryOrCreate").run().none();
    mounting("File").file("etc/audit", "").run().none();
    let misfit = mounting("Directory").file("etc/audit", "").run();
    misfit.only("error[volumes]", &["`pathType`"]);
}

#[test]
fn forwarding_is_read_from_the_kernel() {
    let cluster = balancer_only();
    let node = &cluster.nodes[0];
    let findings = |value| {
        node.host.sysctl("ipv4/ip_forward", value);
        Findings::of(&mut node.command(&["preflight"]))
    };
    findings("0").has("warning[forwarding]", &["sysctl -w net.ipv4.ip_forward=1"]);
    assert!(findings("1").0.iter().all(|it| it["check"] != "forwarding"));
}

#[test]
fn ipv6_settings_matter_only_with_an_ipv6_subnet() {
    let cluster = balancer_only();
    let run = || {
        Preflight::on(&cluster)
            .file("proc/sys/net/ipv6/conf/all/forwarding", "0")
            .run()
    };
    run().none();
    cluster.nodes[0].configure("kubeadm: {podSubnet: [10.244.0.0/16, 'fd00::/56']}");
    run().only("warning[forwarding]", &["net.ipv6.conf.all.forwarding"]);
}

#[test]
fn bridged_traffic_that_skips_netfilter() {
    const SETTING: &str = "proc/sys/net/bridge/bridge-nf-call-iptables";
    let cluster = balancer_only();
    Preflight::on(&cluster)
        .file(SETTING, "0")
        .run()
        .only("warning[bridge]", &["bridge-nf-call-iptables=1"]);
    Preflight::on(&cluster)
        .without(SETTING)
        .run()
        .only("warning[bridge]", &["modprobe br_netfilter"]);
}

#[test]
fn ipvs_modules_that_are_neither_loaded_nor_built_in() {
    let cluster = balancer_only();
    cluster.nodes[0].configure("kubeadm: {proxyMode: ipvs}");
    let loaded = "ip_vs_rr 16384 0 - Live 0x0\nip_vs 176128 2 ip_vs_rr, Live 0x0\nnf_conntrack 1 1 - Live 0x0";
    let some = || Preflight::on(&cluster).file("proc/modules", loaded);
    some()
        .run()
        .only("warning[ipvs]", &["`modprobe -a ip_vs_wrr ip_vs_sh`"]);
    let built_in = "kernel/net/netfilter/ipvs/ip_vs_wrr.ko\nkernel/net/netfilter/ipvs/ip_vs_sh.ko";
    some()
        .file("lib/modules/6.1.0-18-amd64/modules.builtin", built_in)
        .run()
        .none();
}

#[test]
fn selinux_that_enforces() {
    let findings = Preflight::on(&balancer_only())
        .file("sys/fs/selinux/enforce", "1")
        .run();
    findings.only("warning[selinux]", &["setenforce 0"]);
}

#[test]
fn firewalld_until_its_zones_open_what_is_needed() {
    let cluster = hosts(1);
    let zone = |rules| {
        let running = Preflight::on(&cluster).file("proc/812/comm", "firewalld");
        running.file("etc/firewalld/zones/public.xml", rules).run()
    };
    let missing = "--permanent --add-port=8405/tcp --add-port=8443/tcp --add-protocol=vrrp &&";
    zone(r#"<zone><port protocol="tcp" port="6443"/><port protocol="udp" port="8443"/></zone>"#)
        .only("warning[firewalld]", &[missing]);
    zone(r#"<zone><port port="6000-9000" protocol="tcp"/><protocol value="vrrp"/></zone>"#).none();
}

/// A script stands for `ctr`, whose own version differs from the daemon's.
fn with_containerd<'a>(cluster: &'a Cluster, version: &str, toml: &str) -> Preflight<'a> {
    let answer = format!("Client:\n  Version:  v2.1.0\n\nServer:\n  Version:  {version}");
    let script = format!("#!/bin/sh\necho '{answer}'");
    let ctr = cluster.lab.scratch().script("bin/ctr", &script);
    Preflight::on(cluster)
        .env("PATH", ctr.parent().unwrap().to_str().unwrap())
        .file("run/containerd/containerd.sock", "")
        .file("etc/containerd/config.toml", toml)
}

#[test]
fn containerd_2_gives_the_kubelet_its_driver_whatever_the_format_of_its_config() {
    let cluster = balancer_only();
    let run = |version, format: u8| {
        let toml = format!("version = {format}\nSystemdCgroup = false");
        with_containerd(&cluster, version, &toml).run()
    };
    for format in [2, 3, 4] {
        run("v2.3.0", format).none();
    }
    run("", 3).none();
    run("", 4).none();
    run("", 2).only("warning[cgroup-driver]", &["unless it is containerd 2"]);
    cluster.nodes[0].configure("kubeadm: {kubernetesVersion: v1.30.0}");
    run("v2.3.0", 4).only("error[cgroup-driver]", &["SystemdCgroup = true"]);
    cluster.nodes[0].configure("kubeadm: {extraArgs: {kubelet: {cgroup-driver: cgroupfs}}}");
    run("v2.3.0", 4).none();
}

#[test]
fn a_cgroup_driver_that_the_runtime_does_not_use() {
    let cluster = balancer_only();
    let containerd = |toml| with_containerd(&cluster, "1.7.27", toml);
    let cgroupfs = "version = 2\n# SystemdCgroup = true\n  SystemdCgroup = false";
    containerd(cgroupfs).run().only(
        "error[cgroup-driver]",
        &["SystemdCgroup = true", "cgroupDriver: cgroupfs`"],
    );
    containerd("")
        .run()
        .only("warning[cgroup-driver]", &["containerd uses the cgroupfs"]);
    containerd("version = 2\nSystemdCgroup = true").run().none();
    containerd(cgroupfs)
        .file(KUBELET, "cgroupDriver: cgroupfs")
        .run()
        .none();

    let docker = |driver| {
        let options = format!(r#"{{"exec-opts": ["native.cgroupdriver={driver}"]}}"#);
        containerd(cgroupfs)
            .file("run/docker.sock", "")
            .file("etc/docker/daemon.json", &options)
            .run()
    };
    cluster.nodes[0].configure("kubeadm: {kubernetesVersion: v1.18.0}");
    docker("systemd").none();
    cluster.nodes[0].configure("kubeadm: {cgroupDriver: cgroupfs}");
    docker("cgroupfs").none();
    docker("systemd").only(
        "error[cgroup-driver]",
        &["Docker", "native.cgroupdriver=cgroupfs"],
    );
    let crio = Preflight::on(&cluster)
        .file("run/crio/crio.sock", "")
        .file("etc/crio/crio.conf", "[crio]");
    crio.run()
        .only("error[cgroup-driver]", &["cgroup_manager = \"cgroupfs\""]);
}

#[test]
fn a_cloud_is_told_from_dmi_until_a_notify_command_is_set() {
    let cluster = Cluster::builder(1).build();
    let dmi =
        |field, text| Preflight::on(&cluster).file(&format!("sys/class/dmi/id/{field}"), text);
    let huawei = dmi("chassis_asset_tag", "HUAWEICLOUD")
        .file("sys/class/dmi/id/product_name", "OpenStack Nova");
    huawei
        .run()
        .only("warning[cloud]", &["Huawei Cloud", "192.0.2.100"]);
    dmi("sys_vendor", "Amazon EC2")
        .run()
        .only("warning[cloud]", &["notify.command"]);
    dmi("sys_vendor", "Microsoft Corporation").run().none();

    cluster.nodes[0].configure("notify: {command: [/opt/move-vip]}");
    dmi("sys_vendor", "Amazon EC2").run().none();
}
