//! The Ansible role and the cloud-init example, on a running cluster of three, under traffic.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use kubeha_lb::model::Forwarding;
use lab::eventually_within;
use serde_json::Value as Json;

use super::ansible::Ansible;
use super::machine::{Machine, PATIENCE};
use super::release_files as files;
use super::rollout::while_the_api_answers;
use super::site::Site;

const CONFIG: &str = "/etc/kubeha-lb/config.yaml";

/// Leaves every master with a running pod. The holder gets packages of another build, and a
/// backup the bare binary that it already runs, since each new pod costs many seconds.
pub fn upgrades_removes_and_installs(site: &Site) {
    let mut masters = Vec::from_iter(&site.masters);
    masters.sort_by_key(|master| !master.holds_vip());
    let (holder, backup) = (masters[0], masters[1]);
    let dist = another_release(site);
    let file = |ending| files::path(&dist, files::ARCHITECTURE, ending);
    let mut ansible = Ansible::new(site);
    ansible.add(holder, &file(".deb"));
    ansible.add(backup, lab::binary().to_str().unwrap());
    for master in [holder, backup] {
        master.sh(&files::make_usr_writable(&dist));
    }

    let config = holder.sh(&format!("cat {CONFIG}"));
    let secret = parse(&config)["secret"].as_str().unwrap().to_owned();
    let template = site.share(
        "template.yaml",
        &format!("{config}retries: {{{{ 2 + 5 }}}}\n"),
    );
    let play = |ansible: &Ansible, arguments: &str| {
        let run = ansible.play(&format!("-e kubeha_lb_config={template} {arguments}"));
        assert!(!run.says(&secret), "{:#?}", run.0);
        run.changes()
    };
    let only_holder = format!("--limit {}", holder.name());

    let before = installed_files(holder);
    assert_eq!(play(&ansible, &format!("--check {only_holder}")), [true]);
    assert_eq!(installed_files(holder), before);

    let former = holder.status().build;
    assert_eq!(
        while_the_api_answers(site, || play(&ansible, "")),
        [true; 2]
    );
    assert_ne!(holder.status().build, former);
    assert_eq!(backup.sh(&format!("tail -n 1 {CONFIG}")), "retries: 7\n");
    assert_eq!(play(&ansible, ""), [false; 2]);

    while_the_api_answers(site, || {
        assert_eq!(play(&ansible, "-e kubeha_lb_state=absent"), [true; 2]);
    });
    for master in [holder, backup] {
        assert_eq!(installed_files(master), "");
        assert!(!master.try_sh("kubeha-lb status").succeeded());
    }
    assert_eq!(play(&ansible, "-e kubeha_lb_state=absent"), [false; 2]);

    run_cloud_init_example(site, backup, &config, &file(".deb"));
    ansible.add(holder, &file(".rpm"));
    assert_eq!(play(&ansible, &only_holder), [true]);
    holder.sh("rpm --verify kubeha-lb");
    for master in [holder, backup] {
        eventually_within(PATIENCE, "the pod starts", || {
            master.try_sh("kubeha-lb status").succeeded()
        });
    }
    site.settle_with(Forwarding::Direct);
}

/// With each file's inode, and with any directory that the role has left.
fn installed_files(master: &Machine) -> String {
    let places = "/etc/kubernetes/manifests /usr/local/bin /usr/bin /var/lib";
    let find =
        format!("find {places} -maxdepth 1 -name 'kubeha-lb*' ! -path /var/lib/kubeha-lb -ls");
    master.sh(&format!("{find}; ls -i {CONFIG} || true"))
}

/// Packages of the binary under test, with another build id.
fn another_release(site: &Site) -> PathBuf {
    let scratch = site.lab.scratch();
    let mut bytes = fs::read(lab::binary()).unwrap();
    // The end of the note's header, in elf(5): its type, NT_GNU_BUILD_ID, and its owner.
    let header = b"\x03\0\0\0GNU\0";
    let note = bytes
        .windows(header.len())
        .position(|window| window == header);
    bytes[note.unwrap() + header.len()] ^= 0xff;
    let binary = scratch.write("dist/another", bytes);
    let dist = binary.parent().unwrap();
    lab::run(Command::new("chmod").arg("+x").arg(&binary)).success();
    files::build(&binary, dist);
    lab::run(Command::new("chmod").args(["-R", "a+rX"]).arg(dist)).success();
    dist.to_owned()
}

/// Does what cloud-init would, once the example's blanks are filled in.
fn run_cloud_init_example(site: &Site, master: &Machine, config: &str, package: &str) {
    let example = parse(include_str!("../../deploy/cloud-init.yaml"));
    let text = |value: &Json| value.as_str().unwrap().to_owned();
    let boot = |sum: &str| {
        for file in example["write_files"].as_array().unwrap() {
            let path = text(&file["path"]);
            let content = match path == CONFIG {
                true => config.to_owned(),
                false => text(&file["content"])
                    .replace("url='", &format!("url='file://{package}"))
                    .replace("sha256='", &format!("sha256='{sum}")),
            };
            let mode = file["permissions"].as_str().unwrap_or("0644");
            master.sh(&format!(
                "install -D -m {mode} {} {path}",
                site.share("content", &content)
            ));
        }
        let words = example["runcmd"][0].as_array().unwrap().iter();
        let words = words.map(|word| format!("'{}' ", text(word).replace('\'', r"'\''")));
        master.try_sh(&words.collect::<String>())
    };
    assert!(boot(&"0".repeat(64)).stderr.contains("did NOT match"));
    master.sh("test ! -e /usr/bin/kubeha-lb");
    boot(&master.sh(&format!("sha256sum {package}"))[..64]).success();
}

fn parse(yaml: &str) -> Json {
    kubeha_lb::yaml::parse_typed(yaml).unwrap()
}
