//! Which part of src/ may use which.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::sources::{Crate, is_within};

const GROUND: [&str; 5] = ["model", "config", "sync", "text", "yaml"];
const PURE: [&str; 2] = ["pool", "election"];
const APART: [&str; 3] = ["datapath", "vip", "peers"];
const INPUT_AND_OUTPUT: [&str; 18] = [
    "libc",
    "rtnetlink",
    "rustix",
    "socket2",
    "std::fs",
    "std::net::*",
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::net::ToSocketAddrs",
    "std::net::UdpSocket",
    "std::os",
    "std::process",
    "std::thread::sleep",
    "tokio::fs",
    "tokio::io",
    "tokio::net",
    "tokio::process",
    "tokio::time",
];

/// From each importer to what it imports.
type Graph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

pub fn violations(code: &Crate) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let (mut parts, mut files) = (Graph::new(), Graph::new());
    for (name, module) in &code.0 {
        if name != "crate::sync" && locks_directly(&module.text) {
            found.insert(format!("{name} must lock through crate::sync::lock"));
        }
        let Some(from) = part(name) else { continue };
        for path in code.paths(name) {
            if PURE.contains(&from) && INPUT_AND_OUTPUT.iter().any(|io| is_within(&path, io)) {
                found.insert(format!("{name} uses {path}, but must do no I/O"));
            }
            let homes = code.homes(&path);
            // A re-export does not hide the part that it passes through.
            let named = code.0.keys().filter(|each| is_within(&path, each));
            let used = named.map(String::as_str).chain(homes.iter().copied());
            for to in used.filter_map(part).filter(|to| *to != from) {
                parts.entry(from).or_default().insert(to);
                let rule = forbidding(from, to);
                found.extend(rule.map(|rule| format!("{name} uses {path}, but {rule}")));
            }
            let is_unrelated = |home: &&str| !is_within(home, name) && !is_within(name, home);
            let unrelated = homes.into_iter().filter(is_unrelated);
            files.entry(name).or_default().extend(unrelated);
        }
    }
    for (kind, graph) in [("parts", &parts), ("files", &files)] {
        let circles = graph.keys().filter_map(|start| circle(graph, start));
        found.extend(circles.map(|circle| format!("{kind} form a circle: {circle}")));
    }
    found
}

/// The top-level module.
fn part(module: &str) -> Option<&str> {
    module.split("::").nth(1)
}

fn forbidding(from: &str, to: &str) -> Option<&'static str> {
    if to == "daemon" && from != "cli" {
        Some("only cli may import daemon")
    } else if APART.contains(&from) && APART.contains(&to) {
        Some("datapath, vip and peers must not import each other")
    } else if PURE.contains(&from) && !PURE.contains(&to) && !GROUND.contains(&to) {
        Some("pool and election must import no part that does I/O")
    } else if GROUND.contains(&from) && !GROUND.contains(&to) {
        Some("the ground must import no higher part")
    } else {
        None
    }
}

/// Tokio's lock is awaited, and a standard stream's is no mutex.
fn locks_directly(text: &str) -> bool {
    let code = text.lines().filter(|line| !line.trim().starts_with("//"));
    let mut code: String = code.flat_map(str::split_whitespace).collect();
    for allowed in [".lock().await", "stdout().lock()", "stderr().lock()"] {
        code = code.replace(allowed, "");
    }
    code.contains(".lock()") || code.contains("Mutex::lock")
}

/// The shortest circle in which `start` comes first by name, so that each is reported once.
fn circle(graph: &Graph, start: &str) -> Option<String> {
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([(start, start.to_owned())]);
    while let Some((last, way)) = queue.pop_front() {
        for &next in graph.get(last).into_iter().flatten() {
            let way = format!("{way} -> {next}");
            if next == start {
                return Some(way);
            } else if next > start && seen.insert(next) {
                queue.push_back((next, way));
            }
        }
    }
    None
}
