//! The real kube-proxy's rules, which share the netfilter hooks with ours.
//!
//! It runs on the worker, and its rules are copied to the masters, whose root has no say over
//! their network. The rules for a ClusterIP are the same on every node.

use lab::{Process, eventually_within};

use super::machine::{Machine, PATIENCE};
use super::site::{POD_SUBNET, SERVICE_SUBNET, Site};

pub struct Mode {
    pub name: &'static str,
    /// Prints the rules.
    save: &'static str,
    /// Loads the file that is its next argument.
    load: &'static [&'static str],
    /// A file that removes the rules.
    removal: &'static str,
}

pub const IPTABLES: Mode = Mode {
    name: "iptables",
    // kube-proxy's named counters exist only where it runs, and decide nothing.
    save: "iptables-save | sed 's/-m nfacct --nfacct-name *[^ ]*//'",
    load: &["iptables-restore"],
    removal: "*filter\nCOMMIT\n*mangle\nCOMMIT\n*nat\nCOMMIT\n",
};

pub const NFTABLES: Mode = Mode {
    name: "nftables",
    save: "nft list table ip kube-proxy",
    load: &["nft", "-f"],
    removal: "delete table ip kube-proxy\n",
};

pub struct KubeProxy<'a> {
    site: &'a Site,
    mode: Mode,
    cluster_ip: String,
    process: Process,
}

impl<'a> KubeProxy<'a> {
    pub fn start(site: &'a Site, mode: Mode) -> Self {
        // With no default route, a connection would fail before it met a rule.
        let route = format!("route replace {SERVICE_SUBNET} dev eth0");
        site.worker.sh(&format!("ip {route}"));
        for master in &site.masters {
            master.port.ip(&route);
        }
        // A user namespace may not tune conntrack.
        let process = site.worker.spawn(&format!(
            "kube-proxy --kubeconfig {} --proxy-mode {} --cluster-cidr {POD_SUBNET} \
             --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
             --conntrack-tcp-timeout-close-wait 0",
            site.share_admin_conf(),
            mode.name
        ));
        let service = "get service kubernetes -o jsonpath={.spec.clusterIP}";
        let proxy = Self {
            site,
            mode,
            cluster_ip: site.kubectl(service).success(),
            process,
        };
        let mut rules = String::new();
        eventually_within(PATIENCE, "kube-proxy writes its rules", || {
            assert!(proxy.process.is_running(), "kube-proxy ended");
            rules = site.worker.try_sh(proxy.mode.save).stdout;
            let is_endpoint = |master: &Machine| rules.contains(&master.address().to_string());
            rules.contains(&proxy.cluster_ip) && site.masters.iter().all(is_endpoint)
        });
        proxy.load_on_masters(&rules);
        proxy.routes_the_kubernetes_service();
        proxy
    }

    /// No host has the ClusterIP, so only the rules can make it answer.
    pub fn routes_the_kubernetes_service(&self) {
        let (config, address) = (self.site.share_admin_conf(), &self.cluster_ip);
        for machine in self.site.masters.iter().chain([&self.site.worker]) {
            machine.sh(&format!(
                "kubectl --kubeconfig {config} --server https://{address} --request-timeout 60s \
                 get --raw /version"
            ));
        }
    }

    /// Leaves no rule that could answer for the next mode.
    pub fn stop(self) {
        self.process.kill();
        self.load_on_masters(self.mode.removal);
        let file = self.site.share("rules", self.mode.removal);
        let load = self.mode.load.join(" ");
        self.site.worker.sh(&format!("{load} {file}"));
    }

    fn load_on_masters(&self, rules: &str) {
        let file = self.site.share("rules", rules);
        let (program, options) = self.mode.load.split_first().unwrap();
        for master in &self.site.masters {
            master.port.exec(program, &[options, &[&file]].concat());
        }
    }
}
