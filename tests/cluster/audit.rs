//! The apiservers' audit logs, which record who ran `exec` and `logs`, and from where.

use std::net::IpAddr;

use serde_json::{Value as Json, json};

use super::site::Site;

const POLICY: &str = "audit/policy.json";
const LOG: &str = "/var/log/audit/apiserver.log";

/// The files under `/etc` that turn the log on.
pub fn settings() -> [(&'static str, String); 2] {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        // One event for each stream.
        "omitStages": ["RequestReceived", "ResponseComplete"],
        "rules": [{"level": "Metadata", "resources": [{"resources": ["pods/exec", "pods/log"]}]}],
    });
    let add = |list, value| json!({"op": "add", "path": format!("/spec/{list}/-"), "value": value});
    let flag = |flag: String| add("containers/0/command", json!(flag));
    let mut patch = vec![
        flag(format!("--audit-policy-file=/etc/{POLICY}")),
        flag(format!("--audit-log-path={LOG}")),
    ];
    for (name, path) in [("policy", "/etc/audit"), ("log", "/var/log/audit")] {
        let directory = json!({"path": path, "type": "DirectoryOrCreate"});
        let mount = json!({"name": name, "mountPath": path});
        patch.push(add("volumes", json!({"name": name, "hostPath": directory})));
        patch.push(add("containers/0/volumeMounts", mount));
    }
    [
        (POLICY, policy.to_string()),
        ("patches/kube-apiserver+json.json", json!(patch).to_string()),
    ]
}

/// The source of each request that was made with `--as user`, on any apiserver.
pub fn sources(site: &Site, user: &str) -> Vec<IpAddr> {
    let read = format!("[ ! -e {LOG} ] || cat {LOG}");
    let logs: String = site.masters.iter().map(|one| one.sh(&read)).collect();
    logs.lines()
        .map(|line| serde_json::from_str::<Json>(line).unwrap())
        .filter(|event| event["impersonatedUser"]["username"] == user)
        .flat_map(|mut event| {
            serde_json::from_value::<Vec<IpAddr>>(event["sourceIPs"].take()).unwrap()
        })
        .collect()
}
