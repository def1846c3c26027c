//! Files as people save and type them load as the clean ones do.

use kubeha_lb::config::{self, Config};

use super::support::*;

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let clean = sample("every-key.yaml");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let expected = settings(&clean);
    for (name, file) in [
        ("BOM and CRLF", windows.clone().into_bytes()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("CR", clean.replace('\n', "\r").into()),
        ("trailing spaces", clean.replace('\n', " \t\n").into()),
        ("no last newline", clean.trim_end().into()),
        ("document marks", format!("---\n{clean}---\n").into()),
        (
            "indented",
            format!("\n{clean}").replace('\n', "\n    ").into(),
        ),
        (
            "a GBK comment",
            [b"# \xb8\xba\xd4\xd8\n", clean.as_bytes()].concat(),
        ),
        (
            "JSON",
            kubeha_lb::yaml::parse_typed(&clean)
                .unwrap()
                .to_string()
                .into(),
        ),
    ] {
        assert_eq!(settings(file), expected, "{name}");
    }
}

#[test]
fn other_spellings_of_a_value_mean_the_same() {
    for (typed, pointer, expected) in [
        ("port: \"16443\"", "/port", "16443"),
        ("port: 06443", "/port", "6443"),
        ("port:\t6443 # the apiserver's", "/port", "6443"),
        ("maxConnections: 10_000", "/maxConnections", "10000"),
        ("vrrp: {preempt: Yes}", "/vrrp/preempt", "true"),
        ("sticky: {enabled: 'off'}", "/sticky/enabled", "false"),
        ("balance: LeastConnections", "/balance", "least-connections"),
        ("slowStart: 500ms", "/slowStart", "500ms"),
        ("slowStart: 1m30s", "/slowStart", "1m30s"),
        ("slowStart: 1.5 min", "/slowStart", "1m30s"),
        ("slowStart: 5M", "/slowStart", "5m"),
        ("timeouts: {idle: 0}", "/timeouts/idle", "never"),
        ("vip: \"[2001:DB8::100]\"", "/vip/0", "2001:db8::100"),
        ("vip: [2001:db8::100]", "/vip/0", "2001:db8::100"),
        ("vip: 192.0.2.100/32", "/vip/0", "192.0.2.100"),
        (
            "listenAddress: [2001:db8::11]",
            "/listenAddress",
            "2001:db8::11",
        ),
        ("listenAddress: [::]", "/listenAddress", "::"),
        (
            "backends: [{address: [2001:db8::11]}]",
            "/backends/0/address",
            "[2001:db8::11]:6443",
        ),
        (
            "backends: [{address: '[::1]:7443'}]",
            "/backends/0/address",
            "[::1]:7443",
        ),
        ("admin: {listen: 9000}", "/admin/listen", ":9000"),
        ("admin: {listen: '*:9000'}", "/admin/listen", ":9000"),
        (
            "kubeadm: {kubernetesVersion: 1.30}",
            "/kubeadm/kubernetesVersion",
            "v1.30.0",
        ),
        ("vrrp:\n#  priority: 5", "/vrrp/priority", "100"),
        ("healthCheck: {<<: {rise: 7}}", "/healthCheck/rise", "7"),
    ] {
        let settings = settings(format!("{BASE}{typed}\n"));
        let value = settings.pointer(pointer).unwrap().to_string();
        assert_eq!(value.trim_matches('"'), expected, "{typed}");
    }
}

/// `check` masks secrets, so these go through the loader that it calls.
fn load(lines: &str) -> Config {
    config::parse(&format!("{BASE}{lines}\n"), "test")
        .unwrap()
        .config
}

#[test]
fn a_password_that_looks_like_another_type_keeps_its_spelling() {
    for typed in ["1111", "0123", "1e10", "0x1F", "1.10", "no", "a#b", "1_000"] {
        let config = load(&format!("vrrp:\n  version: 2\n  password: {typed}"));
        assert_eq!(config.vrrp.password.unwrap().expose(), typed);
    }
}

#[test]
fn a_secret_is_the_same_inline_in_a_block_and_in_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config.yaml");
    std::fs::write(&path, format!("{BASE}secretFile: secret\n")).unwrap();
    std::fs::write(
        directory.path().join("secret"),
        "\u{feff}0123456789abcdef \r\n\r\n",
    )
    .unwrap();
    let expected = config::load(&path).unwrap().config.read_secrets().unwrap();
    assert_eq!(expected[0].expose(), "0123456789abcdef");
    for typed in [
        "0123456789abcdef",
        "|\n  0123456789abcdef",
        "['0123456789abcdef ']",
    ] {
        assert!(
            load(&format!("secret: {typed}")).secret.0 == expected,
            "{typed}"
        );
    }
}
