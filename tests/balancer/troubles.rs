//! Backends that pass their checks and fail real clients, on both data paths.

use std::io::Write;
use std::time::Duration;

use kubeha_lb::model::{AlarmKind, BackendStatus, Health, Trouble};
use lab::{Behaviour, Client, Cluster, Identity, Node, ca, eventually, holds_for};

use crate::direct::support::{self as direct, ms, remote_clients};

const SETTINGS: &str = "healthCheck: {interval: 100ms, fall: 30}";

/// A cluster, and clients that it has not seen yet.
struct Site {
    cluster: Cluster,
    clients: Vec<Client>,
    holder: usize,
    sick: usize,
}

impl Site {
    fn relayed() -> Self {
        Self::of(Cluster::builder(3).yaml(SETTINGS).start())
    }

    fn direct() -> Self {
        Self::of(direct::start(direct::direct(3).yaml(SETTINGS)))
    }

    fn of(cluster: Cluster) -> Self {
        let holder = cluster.holder();
        Self {
            clients: remote_clients(&cluster, 100),
            sick: (holder + 1) % 3,
            holder,
            cluster,
        }
    }

    fn holder(&self) -> &Node {
        &self.cluster.nodes[self.holder]
    }

    fn sick(&self) -> &Node {
        &self.cluster.nodes[self.sick]
    }

    fn backends(&self) -> Vec<BackendStatus> {
        self.holder().status().backends
    }

    /// Finds a new client that is stuck to the sick backend, which must be in use.
    #[track_caller]
    fn stuck_client(&mut self) -> Client {
        let (service, name) = (self.cluster.service, self.sick().name().to_owned());
        let mut unused = std::iter::from_fn(|| self.clients.pop());
        let stuck = unused.find(|client| client.backend(service).unwrap() == name);
        stuck.expect("the backend gets new clients")
    }

    #[track_caller]
    fn wait_until_served_elsewhere(&self, client: &Client, path: &str) {
        let is_served = || {
            let reply = client.get(self.cluster.service, path);
            reply.is_ok_and(|reply| !reply.body.starts_with(self.sick().name()))
        };
        eventually(
            "another backend serves the client ten times in a row",
            || (0..10).all(|_| is_served()),
        );
    }

    fn all_are_in_use(&self) -> bool {
        self.backends().iter().all(BackendStatus::is_usable)
    }

    #[track_caller]
    fn wait_until_well(&self) {
        for node in &self.cluster.nodes {
            eventually("no trouble stands", || {
                let status = node.status();
                status.alarms.is_empty() && status.backends.iter().all(BackendStatus::is_usable)
            });
        }
    }

    /// The client sends nothing until the backend is out, so only the probes can have found it.
    #[track_caller]
    fn loses_its_clients(&mut self, trouble: Trouble, spoil: impl Fn(&Node), mend: impl Fn(&Node)) {
        let client = self.stuck_client();
        spoil(self.sick());
        eventually(&format!("the backend is out for {trouble:?}"), || {
            let backend = &self.backends()[self.sick];
            (backend.health, backend.trouble) == (Health::NotReady, Some(trouble))
        });
        self.wait_until_served_elsewhere(&client, "/");
        assert_names(self.holder(), self.sick().name(), trouble);
        let summary = self.holder().cli(&["status"]).success();
        let named = format!("({}: {})", self.sick().name(), trouble.label());
        assert!(
            summary.starts_with("Degraded") && summary.contains(&named),
            "{summary}"
        );
        mend(self.sick());
        self.wait_until_well();
    }
}

#[track_caller]
fn assert_names(node: &Node, backend: &str, trouble: Trouble) {
    let alarms = node.status().alarms;
    let alarm = alarms
        .iter()
        .find(|one| one.kind == AlarmKind::BackendFailsClients);
    let message = &alarm.expect("an alarm stands").message;
    assert!(
        message.contains(backend) && message.ends_with(trouble.cause_and_fix()),
        "{message}"
    );
    let cause = trouble.label();
    let series = format!("kubeha_backend_trouble{{backend=\"{backend}\",cause=\"{cause}\"}} 1");
    assert!(node.admin_get("/metrics").unwrap().body.contains(&series));
}

fn valid_between(first_year: i32, last_year: i32) -> Identity {
    let mut params = rcgen::CertificateParams::new(["kubernetes".into()]).unwrap();
    params.not_before = rcgen::date_time_ymd(first_year, 1, 1);
    params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    ca().sign(&params)
}

fn behave(behaviour: Behaviour) -> impl Fn(&Node) {
    move |node| node.apiserver().set_behaviour(behaviour)
}

/// Makes the switch drop the large packets that match, without a word to their sender.
fn drop_large(node: &Node, matching: &str) {
    node.host.lab().nft(&format!(
        "add table bridge narrow
         add chain bridge narrow forward {{ type filter hook forward priority 0; }}
         add rule bridge narrow forward {matching} {} meta length > 1300 drop",
        node.host.port()
    ));
}

fn widen(node: &Node) {
    node.host.lab().nft("delete table bridge narrow");
}

fn probes_take_a_backend_out_until_it_is_mended(mut site: Site) {
    let serve =
        |first, last| move |node: &Node| node.apiserver().set_identity(&valid_between(first, last));
    site.loses_its_clients(
        Trouble::CertificateExpired,
        serve(2000, 2001),
        serve(2000, 4000),
    );
    site.loses_its_clients(
        Trouble::CertificateNotYetValid,
        serve(3000, 4000),
        serve(2000, 4000),
    );
    let (reset, answer) = (behave(Behaviour::Resetting), behave(Behaviour::Serving));
    site.loses_its_clients(Trouble::ResetsRequests, &reset, &answer);
    let narrow = |node: &Node| drop_large(node, "oifname");
    site.loses_its_clients(Trouble::DropsLargePackets, narrow, widen);
    site.stuck_client();

    let times_out = || site.holder().log().matches(" is out: ").count();
    eventually("each was logged once", || times_out() == 4);
    site.cluster.nodes.iter().for_each(&reset);
    eventually("every backend has the trouble", || {
        site.backends().iter().all(|one| one.trouble.is_some())
    });
    assert!(site.all_are_in_use());
    assert!(site.holder().cli(&["status"]).stdout.starts_with("Failing"));
    assert_eq!(times_out(), 4);
}

#[test]
fn probes_take_a_relayed_backend_out_until_it_is_mended() {
    probes_take_a_backend_out_until_it_is_mended(Site::relayed());
}

#[test]
fn probes_take_a_direct_backend_out_until_it_is_mended() {
    // Only its peers can see that the holder's own backend is behind a narrow link.
    let mut site = Site::direct();
    site.sick = site.holder;
    probes_take_a_backend_out_until_it_is_mended(site);
}

fn clients_move_only_themselves(mut site: Site) {
    let (service, name) = (site.cluster.service, site.sick().name().to_owned());
    let moved = |site: &Site| -> u64 {
        let backends = site
            .cluster
            .nodes
            .iter()
            .flat_map(|node| node.status().backends);
        backends.map(|one| one.clients_moved).sum()
    };
    let [bystander, aborting, first, second, stalling] = [(); 5].map(|()| site.stuck_client());
    let rogues = [(); 2].map(|()| site.stuck_client());

    // A client's own resets are not the backend's.
    holds_for(ms(1500), "nobody is moved", || {
        let connection = aborting.connect(service).unwrap();
        let socket = socket2::SockRef::from(connection.tcp());
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        bystander
            .tcp(service)
            .unwrap()
            .write_all(b"junk\r\n")
            .unwrap();
        moved(&site) == 0
    });

    behave(Behaviour::ResettingClients)(site.sick());
    site.wait_until_served_elsewhere(&first, "/");
    site.wait_until_served_elsewhere(&second, "/");
    let has_trouble = |node: &&Node| node.status().backends[site.sick].trouble.is_some();
    let observer = lab::wait_for("the node that saw it says so", || {
        site.cluster.nodes.iter().find(has_trouble)
    });
    assert_names(observer, &name, Trouble::ResetsClients);
    assert!(
        observer
            .log()
            .contains(&format!("away from backend {name}"))
    );
    behave(Behaviour::Serving)(site.sick());
    assert_eq!(bystander.backend(service).unwrap(), name);
    site.wait_until_well();

    // No probe meets this, since their answers are small.
    drop_large(site.sick(), "tcp sport { 6443, 8443 } iifname");
    site.wait_until_served_elsewhere(&stalling.with_timeout(ms(400)), "/large");
    widen(site.sick());

    let before = moved(&site);
    eventually("clients that fail everywhere have moved on", || {
        (rogues.iter()).for_each(|rogue| drop(rogue.get(service, "/reset")));
        assert!(site.all_are_in_use());
        moved(&site) >= before + 4
    });
    assert_eq!(bystander.backend(service).unwrap(), name);
    for node in &site.cluster.nodes {
        assert!(!node.log().contains(" is out: "));
    }
}

#[test]
fn relayed_clients_that_fail_move_only_themselves() {
    clients_move_only_themselves(Site::relayed());
}

#[test]
fn direct_clients_that_fail_move_only_themselves() {
    clients_move_only_themselves(Site::direct());
}

#[test]
fn a_direct_client_stays_if_it_is_served_between_resets_or_gets_over_its_stalls() {
    let mut site = Site::direct();
    let (service, client) = (site.cluster.service, site.stuck_client());
    let mut watches = Vec::new();
    for _ in 0..3 {
        let mut watch = client.watch(service).unwrap();
        client.get(service, "/reset").unwrap_err();
        site.cluster.client_host.drop_incoming("meta length > 1300");
        std::thread::scope(|scope| {
            scope.spawn(|| watch.echo(&"x".repeat(2000)).unwrap());
            std::thread::sleep(ms(2900));
            site.cluster.client_host.open_firewall();
        });
        watches.push(watch);

        // The server's last words come after the client's close, and draw a reset.
        let mut connection = client.connect(service).unwrap();
        connection.get("/").unwrap();
        connection.close();
        std::thread::sleep(ms(1100));
    }
    assert_eq!(client.backend(service).unwrap(), site.sick().name());
}
