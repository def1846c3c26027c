//! The apiservers' audit logs, which record who ran `exec` and `logs`, and from where.

use std::net::IpAddr;

use serde_json::{Value as Json, json};

use super::site::Site;

const POLICY: &str = "audit/policy.yaml";
const LOG: &str = "/var/log/audit/apiserver.log";

/// What the config's `kubeadm` section needs to turn the log on.
pub fn settings() -> String {
    format!(
        "  extraArgs:
    apiServer: {{audit-policy-file: /policy.yaml, audit-log-path: {LOG}}}
  extraVolumes:
    apiServer:
      - {{name: policy, hostPath: /etc/{POLICY}, mountPath: /policy.yaml, readOnly: true, pathType: File}}
      - {{name: log, hostPath: /var/log/audit, pathType: DirectoryOrCreate}}
"
    )
}

/// Its path under `/etc`, and its text.
pub fn policy() -> (&'static str, String) {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        // One event for each stream.
        "omitStages": ["RequestReceived", "ResponseComplete"],
        "rules": [{"level": "Metadata", "resources": [{"resources": ["pods/exec", "pods/log"]}]}],
    });
    (POLICY, policy.to_string())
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
