//! The import rules hold in src/, and each of them can fail.

mod rules;
mod sources;

use std::fs;
use std::path::Path;

use sources::Crate;

#[test]
fn the_source_keeps_the_rules() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let code = Crate::read(&|module| {
        let path = root.join(module.replacen("crate", "src", 1).replace("::", "/"));
        let files = [
            path.join("lib.rs"),
            path.join("mod.rs"),
            path.with_extension("rs"),
        ];
        let text = files.iter().find_map(|file| fs::read_to_string(file).ok());
        text.unwrap_or_else(|| panic!("{module} has no file"))
    });
    let found = Vec::from_iter(rules::violations(&code));
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

/// The violations in a crate of these modules, in which all others are empty.
fn check(files: &[(&str, &str)]) -> String {
    let root = "mod cli; mod config; mod daemon; mod datapath; mod election; mod health;
        mod model; mod net; mod peers; mod pool; mod sync; mod vip;";
    let code = Crate::read(&|module| match module.strip_prefix("crate::") {
        None => root.to_owned(),
        Some(name) => {
            let file = files.iter().find(|(each, _)| *each == name);
            file.map_or("", |(_, text)| text).to_owned()
        }
    });
    Vec::from_iter(rules::violations(&code)).join("\n")
}

#[test]
fn each_forbidden_use_is_found_however_it_is_written() {
    for (module, text, rule) in [
        ("vip", "use crate::{model::A, peers::B};", "each other"),
        ("peers", "type A = super::datapath::B;", "each other"),
        ("datapath", "fn f() { m!(crate::vip::A) }", "each other"),
        ("pool", "use crate::health as h;", "no part that does I/O"),
        ("pool", "use std::net::{IpAddr, TcpStream};", "do no I/O"),
        (
            "pool",
            "use std::net; type A = net::UdpSocket;",
            "do no I/O",
        ),
        ("election", "fn f() { std::fs::read(p); }", "do no I/O"),
        ("election", "fn f() { use tokio::time::*; }", "do no I/O"),
        ("model", "use crate::pool::A;", "no higher part"),
        (
            "config",
            "mod a { use super::super::net; }",
            "no higher part",
        ),
        ("health", "use crate::daemon::A;", "only cli"),
        ("net", "fn f() { m\n.lock()\n.unwrap(); }", "sync::lock"),
        ("net", "fn f() { Mutex::lock(&m); }", "sync::lock"),
    ] {
        let found = check(&[(module, text)]);
        assert!(found.contains(rule), "{module}: {text}\n{found}");
    }
}

#[test]
fn parts_in_a_circle_are_found_even_if_their_files_are_not() {
    let found = check(&[
        ("health", "mod a; mod b;"),
        ("health::a", "use crate::net::A;"),
        ("net", "use crate::health::b::B;"),
    ]);
    assert_eq!(found, "parts form a circle: health -> net -> health");
}

#[test]
fn files_in_a_circle_are_found_through_re_exports() {
    let found = check(&[
        ("net", "mod a; mod b; mod c; pub use b::B; pub use c::*;"),
        ("net::a", "use super::B; pub struct A;"),
        ("net::b", "use crate::net::C; pub struct B;"),
        ("net::c", "use super::a; pub struct C(a::A);"),
    ]);
    let circle = "crate::net::a -> crate::net::b -> crate::net::c -> crate::net::a";
    assert_eq!(found, format!("files form a circle: {circle}"));
}

#[test]
fn what_the_rules_allow_passes() {
    let found = check(&[
        ("cli", "use crate::daemon::A;"),
        ("pool", "mod a; use a::A; use crate::config::C; struct P;"),
        ("pool::a", "use super::P; use std::net::IpAddr; struct A;"),
        ("election", "#[cfg(test)] mod tests { use std::fs; }"),
        ("net", "async fn f() { m.lock().await; }"),
        ("sync", "fn lock() { m.lock(); }"),
    ]);
    assert_eq!(found, "");
}
