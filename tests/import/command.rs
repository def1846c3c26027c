//! The binary: what goes to which stream, and with which exit code.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use serde_json::Value;

use super::support::{sample, sample_path};

fn import(arguments: &[&str]) -> Command {
    let mut command = Command::new(lab::binary());
    command
        .current_dir(sample_path(""))
        .arg("import")
        .args(arguments);
    command
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn the_printed_file_is_private_and_passes_check() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.yaml");
    let mut command = import(&["haproxy.cfg", "keepalived-pod.yaml"]);
    let output = command
        .stdout(File::create(&path).unwrap())
        .output()
        .unwrap();
    let said = stderr(&output);
    assert!(output.status.success(), "{said}");
    assert!(
        said.contains("warning: haproxy.cfg:28: `minconn`"),
        "{said}"
    );
    for setting in [
        "healthCheck.kind",
        "timeouts.idle",
        "vrrp.version",
        "forwarding",
    ] {
        assert!(said.contains(&format!("\n  {setting}: ")), "{said}");
    }
    assert!(
        !said.contains("quince") && !said.contains("tamarind"),
        "{said}"
    );
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );

    let check = Command::new(lab::binary())
        .args(["check", "--config"])
        .arg(&path)
        .output()
        .unwrap();
    assert_eq!(
        (check.status.code(), stderr(&check)),
        (Some(0), String::new())
    );
}

#[test]
fn json_has_a_loadable_config_and_the_warnings() {
    let arguments = [
        "-o",
        "json",
        "--node",
        "a=192.0.2.11",
        "--port",
        "7443",
        "--vip",
        "192.0.2.99",
    ];
    let output = import(&arguments).arg("kube-vip.yaml").output().unwrap();
    let json: Value = serde_json::from_slice(&output.stdout).unwrap();
    let config = kubeha_lb::config::parse(json["yaml"].as_str().unwrap(), "json")
        .unwrap()
        .config;
    assert_eq!(
        (config.port, config.vip[0].to_string()),
        (7443, "192.0.2.99".to_owned())
    );
    assert_eq!(json["config"], config.to_masked_json());
    assert_eq!(json["warnings"][0]["file"], "kube-vip.yaml");
    assert_eq!(json["warnings"][1]["line"], 18);
    assert_eq!(json["warnings"][1]["breaksMigration"], false);
    assert!(json["afterMigration"].is_array());
}

#[test]
fn a_refusal_prints_no_config() {
    for (arguments, code, words) in [
        (&["--proxy", "absent", "haproxy.cfg"][..], 1, "write one of"),
        (
            &["haproxy.cfg", "absent.conf"],
            1,
            "cannot read absent.conf",
        ),
        (&["/dev/null"], 1, "is not a haproxy.cfg"),
        (&["--env", "A", "haproxy.cfg"], 2, "NAME=VALUE"),
        (&[], 2, "FILE"),
    ] {
        let output = import(arguments).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0));
        assert!(stderr(&output).contains(words), "{}", stderr(&output));
    }
}

#[test]
fn a_files_text_cannot_act_on_the_terminal() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, sample("haproxy.cfg") + "\\x1b[2Jodd\n").unwrap();
    let said = stderr(&import(&[]).arg(file.path()).output().unwrap());
    assert!(said.contains("[2Jodd") && !said.contains('\x1b'), "{said}");
}

#[test]
fn what_breaks_the_migration_is_printed_first_and_stands_out() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, sample("keepalived.conf").replace("PASS", "AH")).unwrap();
    let said = stderr(&import(&["haproxy.cfg"]).arg(file.path()).output().unwrap());
    let (first, rest) = said.split_once("\n\n").unwrap();
    assert!(
        first.starts_with("DANGER: ") && first.contains("auth_type AH"),
        "{said}"
    );
    assert!(
        rest.starts_with("warning: ") && !rest.contains("DANGER"),
        "{said}"
    );
    assert!(
        rest.contains("\n  also at: haproxy.cfg:29, haproxy.cfg:30\n"),
        "{said}"
    );
}
