//! Every error gives the file, line, column, cause and fix, and exit code 1.

use std::process::Command;

use super::support::*;

/// Lines to add to `BASE`; the position; part of the cause; part of the fix.
type Case = (&'static str, &'static str, &'static str, &'static str);

fn assert_reported(base: &str, severity: &str, cases: &[Case]) {
    let mut misses = Vec::new();
    for (lines, position, cause, fix) in cases {
        let checked = check(format!("{base}{lines}\n"));
        let expected_code = i32::from(severity == "error");
        let mut problems = checked.stderr.split("\n\n");
        let is_shown = problems.any(|problem| {
            let (first, rest) = problem.split_once('\n').unwrap_or_default();
            let (place, help) = rest.split_once("= help: ").unwrap_or_default();
            first.starts_with(severity)
                && first.contains(cause)
                && place.contains(&format!("--> config.yaml:{position}\n"))
                && help.contains(fix)
        });
        if !is_shown || checked.code != Some(expected_code) {
            misses.push(format!(
                "{lines:?} should be at {position}:\n{}",
                checked.stderr
            ));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
#[rustfmt::skip]
fn a_misspelt_or_misplaced_key_suggests_the_right_one() {
    assert_reported(BASE, "error", &[
        ("prot: 1", "3:1", "unknown key `prot`", "did you mean `port`?"),
        ("healthcheck: {}", "3:1", "unknown key", "did you mean `healthCheck`?"),
        ("timeout: {}", "3:1", "unknown key", "did you mean `timeouts`?"),
        ("vrrp:\n  advert_int: 1", "4:3", "unknown key", "`advertInterval`"),
        ("vrrp:\n  virtual_router_id: 1", "4:3", "unknown key", "`routerId`"),
        ("router_id: 5", "3:1", "unknown key", "`routerId` belongs under `vrrp`"),
        ("dataDir: /d", "3:1", "unknown key", "under `kubeadm.etcd.local`"),
        ("log:\n  retries: 1", "4:3", "unknown key", "top level"),
        ("backends: [{address: a, port: 1}]", "3:25", "unknown key", "in `address`"),
        ("vrrp: {priority:5}", "3:8", "unknown key", "a space after the colon"),
        ("kind: Config", "3:1", "unknown key", "no Kubernetes object"),
        ("log: {zzz: 1}", "3:7", "unknown key", "format, access"),
    ]);
}

#[test]
#[rustfmt::skip]
fn broken_yaml_names_the_slip() {
    assert_reported(BASE, "error", &[
        ("vrrp:\n\tpriority: 1", "4:2", "not valid YAML", "not tabs"),
        ("port: 1\nport: 2", "4:1", "`port` is set twice", "keep one"),
        ("---\nport: 1", "4:1", "second YAML document", "remove the `---`"),
        ("```", "3:1", "not valid YAML", "remove the ``` lines"),
        ("vip: {{ vip }}", "3:7", "not valid YAML", "template"),
        ("admin:\n  listen: [::1]:8404", "4:16", "not valid YAML", "IPv6 address in quotes"),
        ("listenAddress: ::", "3:17", "not valid YAML", "IPv6 address in quotes"),
        ("port: \0", "3:7", "not valid YAML", "UTF-8"),
        ("port：8443", "3:1", "not valid YAML", "column 5 has a full-width character"),
        ("port:\u{a0}8443", "3:1", "not valid YAML", "column 6 has a special space (U+00A0)"),
        ("vrrp:\n\u{3000}priority: 1", "4:1", "unknown key", "special space (U+3000)"),
        ("vip: 192.0.2.100\u{200b}", "3:6", "not an IP address", "invisible character"),
        ("vrrp:\n  priority:\u{a0}1\n  version: 2", "5:10", "not valid YAML", "on line 4, column 12"),
        ("interface: “eth0”", "3:12", "curly quotes", "straight"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_wrong_value_says_what_is_allowed() {
    assert_reported(BASE, "error", &[
        ("port: 70000", "3:7", "can't be `70000`", "from 1 to 65535"),
        ("port: 8,443", "3:7", "can't be `8,443`", "whole number"),
        ("balance: random", "3:10", "can't be `random`", "round-robin or"),
        ("log: {access: maybe}", "3:15", "can't be `maybe`", "true or false"),
        ("slowStart: 5000", "3:12", "has no unit", "5000s or 5000ms"),
        ("slowStart: soon", "3:12", "not a duration", "1m30s"),
        ("slowStart: 9999d", "3:12", "over a year", "shorter"),
        ("vip: 192.0.2.010", "3:6", "not an IP address", "192.0.2.11"),
        ("vip: 192.0.2.100:8443", "3:6", "not an IP address", "no port"),
        ("vip: 192.0.2.100, 192.0.2.101", "3:6", "not one IP address", "[a, b]"),
        ("vip: 192.0.2.100/33", "3:6", "not a prefix length", "1 to 32"),
        ("backends: [{address: 'https://a:1'}]", "3:22", "a URL", "host and port"),
        ("backends: [{address: 'a:0'}]", "3:22", "not a port", "1 to 65535"),
        ("backends: [{address: 192.0.2.300}]", "3:22", "neither an IP address", "cp1.example.org"),
        ("backends: [{name: a}]", "3:12", "has no `address`", "add `address"),
        ("backends: [192.0.2.11]", "3:12", "a set of keys", "{address: …}"),
        ("sticky: false", "3:9", "a set of keys", "{enabled: …}"),
        ("notify: {command: a b}", "3:19", "must be a list", "[a, b]"),
        ("port: [1]", "3:7", "a single value", "quotes"),
        ("admin: {listen: 127.0.0.1}", "3:17", "has no port", "127.0.0.1:8404"),
        ("kubeadm: {podSubnet: 10.0.0.0}", "3:22", "not a subnet", "10.244.0.0/16"),
        ("kubeadm: {kubernetesVersion: latest}", "3:30", "not a Kubernetes version", "v1.34.0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_value_that_went_missing_switches_nothing_off_silently() {
    assert_reported(BASE, "error", &[
        ("vip:", "3:4", "`vip` has no value", "remove the line"),
        ("secret: #abcdefghijklmnop", "3:7", "`secret` has no value", "in quotes"),
        ("secret: &abcdefghijklmnop", "3:26", "`secret` has no value", "in quotes"),
        ("secret: !abcdefghijklmnop", "3:26", "`secret` has no value", "in quotes"),
        ("secret: ''", "3:9", "is empty", "write one"),
        ("secret: ${KUBEHA_CLUSTER_SECRET}", "3:9", "a variable", "the value itself"),
        ("admin: {user: a, password: '********'}", "3:28", "the mask", "the value itself"),
        ("secretFile: ''", "3:13", "can't be a file's path", "full path"),
        ("secretFile: ~/secret", "3:13", "can't be a file's path", "full path"),
    ]);
}

#[test]
#[rustfmt::skip]
fn settings_that_conflict_are_refused() {
    assert_reported(BASE, "error", &[
        ("vip: 192.0.2.11", "3:6", "address of node cp1", "unused address"),
        ("vip: 224.0.0.18", "3:6", "can't be a VIP", "unused address"),
        ("vip: [192.0.2.9, 192.0.2.9]", "3:18", "listed twice", "remove one"),
        ("vip: 192.0.2.9\nlistenAddress: 192.0.2.11", "4:16", "no connections", "remove"),
        ("interface: eth0:1", "3:12", "interface's name", "ip link"),
        ("vip: 192.0.2.9\nbackends: [{address: '192.0.2.9:8443'}]", "4:22", "would loop", "own address"),
        ("backends: [{address: 0.0.0.0}]", "3:22", "can't be a backend", "own address"),
        ("backends: [{address: a, weight: 0}]", "3:11", "weight 0", "a weight"),
        ("backends: [{name: a, address: a}, {name: a, address: b}]", "3:42", "named a", "own name"),
        ("admin: {listen: 8443}", "3:17", "both port 8443", "own port"),
        ("admin: {listen: 6443}", "3:17", "apiserver listens", "another port"),
        ("secret: aaaaaaaaaaaaaaaaz\nsecretFile: /s", "4:13", "both `secret`", "keep one"),
        ("healthCheck: {timeout: 2s}", "3:24", "longer than `interval`", "1s or less"),
        ("healthCheck: {path: readyz}", "3:21", "not a URL path", "start it with /"),
        ("healthCheck: {certFile: /c}", "3:14", "go together", "set both"),
        ("timeouts: {connect: 1ms}", "3:21", "too short", "10ms or more"),
        ("vrrp: {version: 2, advertInterval: 100ms}", "3:36", "can't advertise", "multiple of 1s"),
        ("admin: {statsPath: /metrics}", "3:20", "already a route", "another"),
        ("admin: {monitorPath: /stats}", "3:22", "already a route", "another"),
        ("admin: {user: a}", "3:8", "go together", "set both"),
        ("admin: {socket: /}", "3:17", "socket's path", "107 bytes"),
        ("notify: {command: ['']}", "3:20", "name is empty", "its path"),
        ("kubeadm: {podSubnet: 10.96.0.0/16}", "3:22", "overlaps", "separate ranges"),
    ]);
    assert_reported("apiVersion: kubeha-lb/v1\nnodes:\n- {name: a, address: 192.0.2.1}\n", "error", &[
        ("- {name: a, address: 192.0.2.2}", "4:10", "two nodes are named a", "own name"),
        ("- {name: b, address: 192.0.2.1}", "4:22", "two nodes have", "own address"),
        ("- {name: b c, address: 192.0.2.2}", "4:10", "can't be a name", "no spaces"),
        ("- {name: b, address: '2001:db8::2'}", "4:22", "can't hear", "one family"),
    ]);
    assert_reported("", "error", &[
        ("# nothing", "1:1", "is empty", "kubeha-lb init"),
        ("port: 1", "1:1", "no `apiVersion`", "apiVersion: kubeha-lb/v1"),
        ("apiVersion: kubeha-lb/v2", "1:13", "can't be", "kubeha-lb/v1"),
        ("apiVersion: kubeha-lb/v1", "1:1", "nothing to balance to", "`nodes` or `backends`"),
    ]);
}

#[test]
#[rustfmt::skip]
fn doubtful_settings_load_with_a_warning() {
    assert_reported(BASE, "warning", &[
        ("secret: short", "3:9", "can be guessed", "/dev/urandom"),
        ("kubeadm: {proxyMode: ipvs, kubernetesVersion: 1.35}", "3:22", "deprecated", "nftables"),
        ("kubeadm: {patchesDirectory: patches}", "3:29", "can't send it", "absolute"),
        ("kubeadm: {extraArgs: {apiServer: {audit-policy-file: /p}}}", "3:54", "will not start", "extraVolumes"),
        ("kubeadm: {extraVolumes: {apiServer: [{name: k8s-certs, hostPath: /a}]}}", "3:45", "kubeadm's own", "another name"),
        ("kubeadm: {extraVolumes: {apiServer: [{name: a, hostPath: /etc/ssl/certs}]}}", "3:58", "will not start", "mountPath"),
        ("vrrp: {password: a}", "3:18", "sends no password", "remove"),
        ("vrrp: {version: 2, password: 123456789}", "3:30", "first 8 bytes", "shorten"),
        ("vrrp: {preemptDelay: 1s}", "3:22", "no effect", "preempt: true"),
        ("healthCheck: {kind: tcp, path: /a}", "3:32", "only https", "kind: https"),
        ("backends: [{address: '2001:db8::1:6443'}]", "3:22", "part of the address", "]:6443"),
    ]);
}

#[test]
fn json_lists_every_error_and_text_stays_on_its_line() {
    let checked = check(format!("{BASE}prot: 1\nretries: \"a\\n\\e[2Jb\"\n"));
    let report = checked.json();
    assert_eq!(report["file"], "config.yaml");
    let first = serde_json::json!({
        "line": 3, "column": 1, "cause": "unknown key `prot`", "fix": "did you mean `port`?"
    });
    assert_eq!(report["errors"][0], first);
    assert_eq!(
        report["errors"][1]["cause"],
        r"`retries` can't be `a\n\u{1b}[2Jb`"
    );
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    for (path, fix) in [("/no/such.yaml", "kubeha-lb init"), ("/usr", "directory")] {
        let output = Command::new(BINARY).args(["check", "-c", path]).output();
        let Checked {
            code,
            stdout,
            stderr,
        } = output.unwrap().into();
        assert_eq!((code, &*stdout), (Some(1), ""));
        assert!(stderr.contains(path) && stderr.contains(fix), "{stderr}");
    }
}
