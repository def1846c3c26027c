//! The status page, in real Chromium.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use kubeha_lb::model::AdminState;
use lab::{Cluster, Node, eventually};
use serde_json::json;

use super::browser::Browser;
use super::forwarding::start_direct;
use super::{AUTHORIZATION, LOGIN, admin_address, assert_has, backend};

const FITS_THE_SCREEN: &str = "document.documentElement.scrollWidth <= screen.width";
const BACKGROUND_RED: &str = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]";

fn url_with_login(node: &Node) -> String {
    format!(
        "http://ops:p%C3%A4ssword-0123@{}/stats",
        admin_address(node)
    )
}

fn is_drained(node: &Node, name: &str) -> bool {
    let printed = node.cli(&["status", "--output", "json"]).success();
    let status: kubeha_lb::model::Status = serde_json::from_str(&printed).unwrap();
    let mut backends = status.backends.iter();
    backends.any(|backend| backend.name == name && backend.admin_state == AdminState::Drain)
}

/// The lab's own wait reads /status, which a login closes.
fn with_login(cluster: Cluster) -> Cluster {
    for node in &cluster.nodes {
        node.configure(LOGIN);
        eventually("the login applies", || node.try_status().is_none());
    }
    cluster
}

#[test]
fn the_page_follows_the_cluster_and_names_stay_text() {
    let name = "<img/src=x/onerror=document.title='pwned'>\"'&amp;".to_owned() + &"w".repeat(90);
    let backends = json!({"backends": [
        {"name": name, "address": "192.0.2.11"},
        {"name": "cp2", "address": "192.0.2.12"},
    ]});
    let cluster = Cluster::builder(2).yaml(&backends.to_string()).start();
    let (node, holder) = (&cluster.nodes[0], &cluster.nodes[cluster.holder()]);
    let origin = format!("http://{}/", admin_address(node));
    let mut browser = Browser::start(&cluster.client_host);
    browser.open(&origin);

    browser.wait_for_text("h1", "Healthy");
    browser.wait_for_text("#holder", holder.name());
    browser.wait_for_text("#path", "relay");
    browser.wait_for_text("#backends .name", &name);
    browser.wait_for_text("#events", &name);
    assert_eq!(
        browser.evaluate("document.querySelectorAll('img, button').length"),
        0
    );

    cluster.nodes[1].apiserver().set_ready(false);
    browser.wait_for_text("h1", "Degraded");
    browser.wait_for_text("#backends", "not-ready");
    browser.wait_for_text("#backends", &backend(node, "cp2").check.reason);

    for (width, height) in [(320, 640), (800, 600), (1000, 700)] {
        browser.resize(width, height, true);
        browser.wait_until(FITS_THE_SCREEN);
    }
    browser.prefer("light");
    browser.wait_until(&format!("{BACKGROUND_RED} > 200"));
    browser.prefer("dark");
    browser.wait_until(&format!("{BACKGROUND_RED} < 50"));

    node.process().stop();
    browser.wait_for_text("#stale", "not answering");
    node.start();
    browser.wait_until("document.getElementById('stale').hidden");

    assert_eq!(browser.complaints(), [] as [&serde_json::Value; 0]);
    let urls = browser.requested_urls();
    let is_ours = |url: &&str| url.starts_with(&origin) || url.starts_with("data:");
    assert!(urls.len() > 2 && urls.iter().all(is_ours), "{urls:?}");
}

#[test]
fn a_login_brings_buttons_that_only_the_page_can_press() {
    let cluster = with_login(Cluster::start(2));
    let [cp1, cp2] = &cluster.nodes[..] else {
        unreachable!()
    };
    let mut browser = Browser::start(&cluster.client_host);
    browser.open(&url_with_login(cp1));

    browser.click("[aria-label='Drain cp2']");
    browser.wait_for_text("#notice .good", "cp2");
    eventually("the drain reaches the other node", || {
        is_drained(cp2, "cp2")
    });
    browser.click("[aria-label='Drain cp1']");
    browser.wait_for_text("#notice .bad", "--force");
    assert!(!is_drained(cp1, "cp1"));

    // The browser now holds the login, and another site submits a form with it.
    let form = format!(
        "<form method=post action=http://{}/stats><input name=undrain value=Y3Ay></form>\
         <script>document.forms[0].submit()</script>",
        admin_address(cp1)
    );
    let site = cp2.host.run(|| TcpListener::bind("0.0.0.0:8000").unwrap());
    let site = std::thread::spawn(move || {
        let mut stream = site.accept().unwrap().0;
        let head = BufReader::new(&stream).lines().map_while(Result::ok);
        head.take_while(|line| !line.is_empty()).for_each(drop);
        write!(
            stream,
            "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{form}"
        )
        .unwrap();
    });
    browser.open(&format!("http://{}:8000/", cp2.host.address()));
    site.join().unwrap();
    browser.wait_for_text("body", "did not come from the current page");
    assert!(is_drained(cp1, "cp2"));

    browser.disable_scripts();
    browser.open(&url_with_login(cp1));
    browser.click("[aria-label='Undrain cp2']");
    eventually("the form works without a script", || {
        !is_drained(cp1, "cp2")
    });
}

#[test]
fn a_form_needs_the_login_and_the_token() {
    let cluster = Cluster::start(2);
    let (node, client) = (&cluster.nodes[0], cluster.client());
    let post = |headers: &[&str], body: &str| {
        client
            .http(admin_address(node), "POST /stats", headers, body)
            .unwrap()
    };
    let read_only = post(&[], "drain=Y3Ay");
    assert_eq!(read_only.status, 403);
    assert_has(&read_only.body, "admin.password");

    node.configure(LOGIN);
    eventually("the login applies", || node.try_status().is_none());
    let page = client
        .http(admin_address(node), "GET /stats", &[AUTHORIZATION], "")
        .unwrap();
    assert_has(
        page.header("content-security-policy").unwrap(),
        "frame-ancestors 'none'",
    );
    let (_, rest) = page.body.split_once(r#"name="token" value=""#).unwrap();
    let form = format!("token={}&drain=Y3Ay", rest.split('"').next().unwrap());

    assert_eq!(post(&[], &form).status, 401);
    assert_eq!(post(&[AUTHORIZATION], "token=&drain=Y3Ay").status, 403);
    assert_eq!(
        post(&[AUTHORIZATION, "Sec-Fetch-Site: same-site"], &form).status,
        403
    );
    assert_eq!(
        post(&[AUTHORIZATION], &format!("{form}&{}", "x".repeat(4096))).status,
        413
    );
    let by_link = format!("GET /stats?{form}");
    client
        .http(admin_address(node), &by_link, &[AUTHORIZATION], "")
        .unwrap();
    assert!(!is_drained(node, "cp2"));

    assert_eq!(post(&[AUTHORIZATION], &form).status, 200);
    assert!(is_drained(node, "cp2"));
}

#[test]
#[ignore = "rewrites docs/status-page.png, and leaves other views in the target directory"]
fn take_the_screenshots() {
    let cluster = with_login(start_direct(3, "{}"));
    let node = &cluster.nodes[cluster.holder()];
    let addresses = cluster.client_host.add_client_addresses(42).into_iter();
    let watch = |address| {
        cluster
            .client()
            .with_source(address)
            .watch(cluster.service)
            .unwrap()
    };
    let _watches: Vec<_> = addresses.map(watch).collect();
    let mut browser = Browser::start(&cluster.client_host);
    browser.resize(1100, 824, false);
    browser.open(&url_with_login(node));
    cluster.nodes[1].apiserver().set_ready(false);
    browser.wait_for_text("#backends", "not-ready");

    let mut save = |path: &Path, scheme, width, height| {
        browser.resize(width, height, false);
        browser.prefer(scheme);
        std::fs::write(path, browser.screenshot()).unwrap();
    };
    let (project, target) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        Path::new(env!("CARGO_TARGET_TMPDIR")),
    );
    save(&project.join("docs/status-page.png"), "light", 1100, 824);
    save(&target.join("status-page-dark.png"), "dark", 1100, 824);
    save(&target.join("status-page-phone.png"), "dark", 390, 1400);
}
