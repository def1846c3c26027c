//! The other tests trust the lab's faults to bite and its clean-up to work.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use lab::{Apiserver, Behaviour, Client, Host, Lab, Process, Signal, VIP, VIP6, eventually};

/// How long to wait for an answer that must not come.
const BRIEF: Duration = Duration::from_millis(300);

fn reaches(client: &Host, server: &Host) -> bool {
    let client = client.client().with_timeout(BRIEF);
    let addresses = [server.address(), server.address6()].into_iter();
    let mut answers = addresses.map(|address| client.backend((address, 6443).into()));
    answers.all(|answer| answer.is_ok_and(|name| name == server.name()))
}

#[test]
fn each_network_fault_cuts_a_host_off_until_it_is_undone() {
    let lab = Lab::new();
    let (client, server) = (lab.host("client", 50), lab.host("cp1", 11));
    let _apiserver = Apiserver::start(&server);
    let check = |name: &str, cause: &dyn Fn(), undo: &dyn Fn()| {
        cause();
        assert!(!reaches(&client, &server), "{name} had no effect");
        undo();
        client.ip("neigh flush all");
        eventually(&format!("{name} ends"), || reaches(&client, &server));
    };
    eventually("the hosts talk", || reaches(&client, &server));
    check("cut", &|| server.cut(), &|| server.restore());
    check("partition", &|| lab.partition(&[&server]), &|| lab.heal());
    check("loss", &|| lab.lose_packets(100), &|| lab.lose_packets(0));
    check("down", &|| server.link_down(), &|| server.link_up());
    check("delete", &|| server.delete_link(), &|| server.create_link());
    let carrier = |present| server.set_carrier(present);
    check("carrier", &|| carrier(false), &|| carrier(true));
    let close = || server.drop_incoming("tcp dport 6443");
    check("firewall", &close, &|| server.open_firewall());
    assert_eq!(client.neighbour(server.address()), Some(server.mac()));
}

#[test]
fn addresses_are_read_from_the_kernel_and_no_route_leads_out() {
    let host = Lab::new().host("cp1", 11);
    for vip in [VIP, VIP6] {
        assert!(!host.has_address(vip));
        host.add_address(vip);
        assert!(host.has_address(vip));
    }
    assert!(!host.has_address("192.0.2.10".parse().unwrap()));
    assert_eq!(host.exec("ip", &["-4", "route", "show", "default"]), "");
    assert_eq!(host.exec("ip", &["-6", "route", "show", "default"]), "");
}

#[test]
fn the_stand_in_fails_in_each_way_that_it_is_told_to() {
    let server = Apiserver::on_loopback("cp1");
    let (client, address) = (Client::local(), server.address());
    let mut watch = client.watch(address).unwrap();
    assert!(watch.is_open() && watch.echoes());
    server.set_ready(false);
    assert_eq!(client.get(address, "/readyz").unwrap().status, 500);
    assert_eq!(client.get(address, "/healthz").unwrap().status, 200);

    server.set_behaviour(Behaviour::Stalled);
    let mut stalled = client.connect(address).unwrap();
    stalled.tcp().set_read_timeout(Some(BRIEF)).unwrap();
    assert!(stalled.get("/").is_err());
    server.set_behaviour(Behaviour::Silent);
    assert!(client.with_timeout(BRIEF).connect(address).is_err());

    server.kill();
    assert!(watch.wait_closed(lab::PATIENCE).is_some());
}

#[test]
fn a_killed_test_leaves_nothing_behind() {
    const VICTIM: &str = "KUBEHA_LAB_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let lab = Lab::new();
        let host = lab.host("cp1", 11);
        let inside = host.spawn("setsid", &["--wait", "sleep", "600"]);
        let outside = Process::spawn("sleep", Command::new("sleep").arg("600"));
        println!("\nmade {}", lab.scratch().path().display());
        for pid in [inside.pid(), outside.pid(), host.namespace_pid()] {
            println!("made /proc/{pid}/ns/net");
        }
        println!("all made");
        std::thread::sleep(lab::PATIENCE);
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["a_killed_test_leaves_nothing_behind", "--nocapture"]);
    let victim = Process::spawn("the victim", command.env(VICTIM, "1"));
    victim.wait_for_output("all made");
    let output = victim.output();
    let made = output.lines().filter_map(|line| line.strip_prefix("made "));
    let made: Vec<&Path> = made.map(Path::new).collect();
    assert_eq!(made.iter().filter(|path| path.exists()).count(), 4);

    victim.signal(Signal::KILL);
    eventually("all is gone", || !made.iter().any(|path| path.exists()));
}
