//! Files past a limit are refused, within a cap on memory and processor time.

use std::process::Command;

use kubeha_lb::config::MAX_FILE_BYTES;

use super::support::*;

fn check_capped(lines: &str) -> Checked {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        r#"ulimit -v 262144 && ulimit -t 10 && exec "$@""#,
        "sh",
        BINARY,
    ]);
    check_with(shell, format!("{BASE}{lines}"))
}

fn list(items: usize, item: impl Fn(usize) -> String) -> String {
    format!("[{}]", (0..items).map(item).collect::<Vec<_>>().join(","))
}

fn backends(count: usize) -> String {
    format!(
        "backends: {}",
        list(count, |index| format!("{{address: b{index}}}"))
    )
}

#[test]
fn files_at_a_limit_load() {
    for lines in ["#".repeat(MAX_FILE_BYTES - BASE.len()), backends(256)] {
        let checked = check_capped(&lines);
        assert_eq!(checked.code, Some(0), "{}", checked.stderr);
    }
}

#[test]
fn files_past_a_limit_are_refused_in_few_words() {
    let level = |n: usize| format!("a{n}: &a{n} {}\n", list(9, |_| format!("*a{}", n - 1)));
    let laughs = format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>());
    let aliases = |count| list(count, |_| "*a".into());
    for (lines, expected) in [
        (
            "#".repeat(MAX_FILE_BYTES - BASE.len() + 1),
            "limit of 1024 KiB",
        ),
        (
            format!("a: {}{}", "[".repeat(33), "]".repeat(33)),
            "32 levels",
        ),
        (format!("a: {}", "[".repeat(500_000)), "32 levels"),
        (
            format!("a: {}", list(100_001, |_| "1".into())),
            "100000 values",
        ),
        (format!("a: &a x\nb: {}", aliases(1001)), "1000 aliases"),
        (laughs, "aliases"),
        (
            format!("a: &a {}\nb: {}", "x".repeat(500_000), aliases(900)),
            "8 MiB of text",
        ),
        (
            (0..45_000).map(|n| format!("k{n}: 1\n")).collect(),
            "unknown key `k19`",
        ),
        (format!("? {}\n: 1", "k".repeat(900_000)), "unknown key"),
        (format!("port: {}", "x".repeat(900_000)), "xxx…`"),
        (format!("slowStart: {}", "1".repeat(900_000)), "no unit"),
        (backends(257), "at most 256"),
        (
            format!("vip: {}", list(21, |n| format!("198.51.100.{}", n + 1))),
            "at most 20",
        ),
        (
            format!("secret: {}", list(17, |n| format!("{n:0>16}"))),
            "at most 16",
        ),
    ] {
        let Checked { code, stderr, .. } = check_capped(&lines);
        assert!(stderr.len() < 16_384, "{expected}: {} bytes", stderr.len());
        assert_eq!(code, Some(1), "{expected}: {stderr}");
        assert!(stderr.contains(expected), "{expected}: {stderr}");
    }
}
