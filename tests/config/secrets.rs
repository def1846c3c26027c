//! No output of `check` shows a secret, wherever a slip has put it.

use super::support::*;

fn assert_hidden(secret: &str, lines: &str) {
    let checked = check(format!("{BASE}{}\n", lines.replace("SECRET", secret)));
    assert_eq!(checked.code, Some(1), "{lines}");
    let shown = checked.stdout + &checked.stderr;
    assert!(shown.contains("config.yaml:"), "{lines}: {shown}");
    assert!(!shown.contains(secret), "{lines}: {shown}");
}

#[test]
fn a_valid_config_is_printed_masked() {
    let checked = check(sample("every-key.yaml"));
    assert_eq!(checked.stdout.matches("********").count(), 4);
    assert!(!checked.stdout.contains("SECRET"));
}

#[test]
fn an_error_near_a_secret_does_not_quote_it() {
    for lines in [
        "secret: SECRET\nsecret: SECRET",
        "secret: *SECRET",
        "secret: \"SECRET",
        "secret: {a: SECRET}",
        "secret: “SECRET”",
        "secret:SECRET\nport: 1",
        "secret:\nSECRET:",
        "secert: SECRET",
        "psk: SECRET",
        "port: 1\n  secret:SECRET",
        "port: 1\n#secret:\n  - SECRET",
        "port: x # was SECRET",
        "port: x\t# was SECRET",
        "vrrp: password:SECRET",
        "vrrp: {password:SECRET}",
        "vrrp: {password=SECRET}",
        "vrrp: {priority: 0, password: SECRET}",
        "vrrp:\n  auth_pass: SECRET",
        "vrrp:\n  pwd: SECRET",
        "admin: {user: a, password: x,SECRET}",
        "admin:\n  user: a:SECRET",
        "admin:\n  auth: a:SECRET",
        "admin:\n  user: a\n    password: SECRET",
    ] {
        assert_hidden("tr0ub4dor", lines);
    }
}

#[test]
fn a_generated_secret_is_hidden_even_under_another_key() {
    for secret in [
        "q3Zr8+Lk0aW/xT5nVb7YcD1eGh2JmP4sUo6iKf9NwAE",
        "9f86d081884c7d659a2feaa0c55ad015",
    ] {
        for lines in [
            "backends:\n  - {address: a}\n#secret:\n  - SECRET",
            "vip:\n  - 192.0.2.100\n#secret:\n  - SECRET",
            "peerPort: SECRET",
            "SECRET: 1",
        ] {
            assert_hidden(secret, lines);
        }
    }
}
