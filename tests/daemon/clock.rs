//! A wall clock that jumps changes nothing but the offset that peers report.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use lab::{Cluster, Process, Scratch, eventually, holds_for, run};

use super::transitions;

const YEAR: f64 = 365.0 * 24.0 * 3600.0;

/// Linux has one wall clock for the whole machine, so only libfaketime can give one process
/// another, and it needs a dynamic binary. This links one from the library under test.
fn link_dynamically(scratch: &Scratch) -> PathBuf {
    let dependencies = std::env::current_exe().unwrap().with_file_name("");
    let macros = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .ancestors()
        .skip(1)
        .take(2);
    let libraries = glob::glob(&format!("{}/libkubeha_lb-*.rlib", dependencies.display())).unwrap();
    let newest = libraries
        .flatten()
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap());
    let binary = scratch.path().join("kubeha-lb");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc
        .args([
            "--edition=2024",
            concat!(env!("CARGO_MANIFEST_DIR"), "/src/main.rs"),
            "-o",
        ])
        .arg(&binary);
    rustc
        .arg(format!("--extern=kubeha_lb={}", newest.unwrap().display()))
        .arg("-L")
        .arg(&dependencies);
    let profile = dependencies.parent().unwrap().file_name().unwrap();
    for target in macros {
        rustc.arg("-L").arg(target.join(profile).join("deps"));
    }
    run(&mut rustc).success();
    binary
}

#[test]
fn jumps_of_a_year_move_nothing_and_delay_no_takeover() {
    let mut libfaketime = glob::glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        .unwrap()
        .flatten();
    let libfaketime = libfaketime.next().expect("this test needs libfaketime");
    let cluster = Cluster::builder(2).build();
    let (scratch, steady, jumpy) = (cluster.lab.scratch(), &cluster.nodes[0], &cluster.nodes[1]);
    let mut command = jumpy.host.command("env");
    command
        .arg(format!("LD_PRELOAD={}", libfaketime.display()))
        .arg(format!(
            "FAKETIME_TIMESTAMP_FILE={}",
            scratch.write("offset", "+0").display()
        ))
        .args([
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "NO_FAKE_STAT=1",
        ])
        .arg(link_dynamically(scratch))
        .args(["run", "--config"])
        .arg(jumpy.config_path());
    let _daemon = Process::spawn("jumpy", &mut command);
    assert_eq!(cluster.holder(), 1);
    steady.start();
    let jump_to = |offset: &str, seconds: f64| {
        scratch.write("offset", offset);
        let seen = || steady.status().peers[0].clock_offset_seconds;
        eventually("the peer sees the jump", || {
            seen().is_some_and(|seen| (seen - seconds).abs() < 60.0)
        });
        let before = transitions(&cluster);
        holds_for(Duration::from_secs(1), "nothing moves", || {
            transitions(&cluster) == before
        });
    };

    jump_to("+365d", YEAR);
    jump_to("-365d", -YEAR);
    assert_eq!(transitions(&cluster), [0, 1]);
    jumpy.cli(&["step-down"]).success();
    jump_to("-730d", -2.0 * YEAR);
    steady.host.cut();
    assert_eq!(cluster.successor(0), 1);
}
