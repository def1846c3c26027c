//! Probes, the login, and what no output may contain.

use std::sync::Arc;

use kubeha_lb::admin::{self, Listeners};
use kubeha_lb::config::{Config, ListenAddress};
use kubeha_lb::model::{Request, Status};
use lab::{Client, Cluster, PATIENCE, Scratch, eventually};
use tokio::sync::{mpsc, watch};

use super::{AUTHORIZATION, LOGIN, admin_address, assert_has, tell};

#[test]
fn dead_backends_fail_readiness_and_never_liveness() {
    let cluster = Cluster::builder(1)
        .yaml("admin: {monitorPath: /monitor}")
        .start();
    let node = &cluster.nodes[0];
    let code = |request: &str| {
        let response = cluster.client().http(admin_address(node), request, &[], "");
        response.unwrap().status
    };
    assert_eq!(code("GET /readyz"), 200);

    node.apiserver().kill();
    eventually("readiness fails", || code("GET /readyz") == 503);
    assert_has(
        &node.admin_get("/readyz").unwrap().body,
        "no backend is usable",
    );
    for request in [
        "GET /healthz",
        "GET /monitor",
        "OPTIONS /monitor?from=outside",
    ] {
        assert_eq!(code(request), 200, "{request}");
    }
    assert_eq!((code("POST /healthz"), code("GET /nothing")), (405, 404));

    let over_ipv6 = cluster
        .client()
        .http_get((node.host.address6(), 8404).into(), "/healthz");
    assert_eq!(over_ipv6.unwrap().body, "ok\n");
}

/// A real daemon can't be made to stall on demand, so the test answers in its place.
#[test]
fn a_stuck_or_silent_daemon_fails_liveness() {
    let (scratch, mut config) = (Scratch::new(), Config::default());
    config.admin.listen = ListenAddress(([127, 0, 0, 1], 0).into());
    config.admin.socket = scratch.path().join("admin.sock");
    let listeners = Listeners::bind(&config).unwrap();
    let address = listeners.http_address().unwrap();
    let (_config, configs) = watch::channel(Arc::new(config));
    let (sender, mut requests) = mpsc::channel(4);
    let server = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime
            .unwrap()
            .block_on(admin::serve(listeners, configs, sender));
    });
    let probe = move || {
        Client::local()
            .with_timeout(PATIENCE)
            .http_get(address, "/healthz")
            .unwrap()
    };

    for (live, expected) in [(true, 200), (false, 503)] {
        let asking = std::thread::spawn(probe);
        let Some(Request::Status(reply)) = requests.blocking_recv() else {
            panic!("a probe asks for the status");
        };
        reply
            .send(Status {
                live,
                ..Status::default()
            })
            .unwrap();
        assert_eq!(asking.join().unwrap().status, expected);
    }
    let unanswered = probe();
    assert_eq!(unanswered.status, 503);
    assert_has(&unanswered.body, "did not answer");
    drop(requests);
    server.join().unwrap();
}

#[test]
fn a_login_guards_the_page_and_status_only() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.configure(LOGIN);
    node.configure("admin: {monitorPath: /monitor, statsPath: '/haproxy?stats'}");
    let code = |path: &str, headers: &[&str]| {
        let response =
            cluster
                .client()
                .http(admin_address(node), &format!("GET {path}"), headers, "");
        response.unwrap().status
    };
    eventually("the reload applies", || code("/monitor", &[]) == 200);

    for path in ["/status", "/haproxy?stats", "/haproxy?stats;csv"] {
        assert_eq!(code(path, &[AUTHORIZATION]), 200, "{path}");
        assert_eq!(code(path, &[]), 401, "{path}");
        for wrong in [
            "Basic b3BzOg==",
            "Basic !",
            "Basic",
            "Bearer b3BzOnDDpHNzd29yZC0wMTIz",
        ] {
            assert_eq!(
                code(path, &[&format!("Authorization: {wrong}")]),
                401,
                "{wrong}"
            );
        }
    }
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(code(path, &[]), 200, "{path}");
    }
}

#[test]
fn no_output_holds_a_secret() {
    let secrets = "{secret: hush-hush-hush-hush, vrrp: {version: 2, password: hush}}";
    let cluster = Cluster::builder(2).yaml(secrets).start();
    let node = &cluster.nodes[0];
    node.configure(LOGIN);
    eventually("the login applies", || node.try_status().is_none());
    // A refused file is the likeliest leak, since its errors quote it.
    let text = std::fs::read_to_string(node.config_path()).unwrap();
    node.write_config(
        &text
            .replace("secret:", "secrte:")
            .replace("password:", "pasword:"),
    );
    eventually("the reload is refused", || {
        node.cli(&["status"]).stdout.contains("reload_failed")
    });

    let mut outputs = vec![tell(
        &node.socket(),
        "show info;show stat;show servers state\n",
    )];
    for path in ["/status", "/stats", "/stats;csv", "/metrics"] {
        let request = format!("GET {path}");
        let response = cluster
            .client()
            .http(admin_address(node), &request, &[AUTHORIZATION], "")
            .unwrap();
        assert_eq!(response.status, 200);
        outputs.push(response.body);
    }
    let running = [
        node.cli(&["status"]),
        node.cli(&["status", "--output", "json"]),
    ];
    node.process().stop();
    for output in running.into_iter().chain([node.cli(&["status"])]) {
        outputs.push(output.stdout + &output.stderr);
    }
    outputs.push(node.log());
    for output in outputs {
        assert!(
            !output.contains("hush") && !output.contains("word-0123"),
            "{output}"
        );
    }
}
