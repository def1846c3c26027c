//! Files that are too large, too deep or endless are refused with the limit's name.

use kubeha_lb::import::{
    self, Imported, Options, Refusal, from_haproxy, from_keepalived, from_manifest, from_nginx,
};
use proptest::prelude::*;

use super::support::{import_folder, sample, with_nodes};

#[track_caller]
fn assert_refused(result: Result<Imported, Refusal>, words: &str) {
    let cause = result.unwrap_err().error.cause;
    assert!(cause.contains(words), "{cause}");
}

#[test]
fn size_is_limited() {
    let options = Options::default();
    assert_refused(
        import::import_files(&["/dev/zero".into()], &options),
        "1024 KiB",
    );
    let paths = vec!["a".into(); import::MAX_FILES + 1];
    assert_refused(import::import_files(&paths, &options), "limit of 256");
    let long = format!("global\n{}", "x".repeat(import::MAX_LINE_BYTES + 1));
    assert_refused(from_haproxy(&long, &options), "bytes on a line");
    let many = "listen a\n".repeat(import::MAX_SECTIONS + 1);
    assert_refused(from_haproxy(&many, &options), "4096 sections");
    let binds = format!("listen a\n{}", "bind :1\n".repeat(import::MAX_BINDS + 1));
    assert_refused(from_haproxy(&binds, &options), "256 listeners");
    let binds = format!("server {{ {} }}", "listen 1;".repeat(import::MAX_BINDS + 1));
    assert_refused(from_nginx(&binds, &options), "256 listeners");
    let hosts: String = (0..=import::MAX_HOSTS)
        .map(|n| format!("@{n} a\n"))
        .collect();
    assert_refused(from_keepalived(&hosts, &options), "64 hosts");
    let copies = sample("keepalived.conf").repeat(import::MAX_HOSTS + 1);
    assert_refused(from_keepalived(&copies, &options), "64 hosts");
    assert_refused(
        from_keepalived("~SEQ(A, 4097) a", &options),
        "4096 statements",
    );
}

#[test]
fn nesting_is_limited() {
    let (options, depth) = (Options::default(), import::MAX_NESTING + 1);
    assert_refused(
        from_keepalived(&"a {\n".repeat(depth), &options),
        "nested blocks",
    );
    assert_refused(
        from_haproxy(&".if 1\n".repeat(depth), &options),
        "nested conditions",
    );
    assert_refused(
        from_keepalived("$A=${A}\n$A", &options),
        "nested parameters",
    );
    assert_refused(from_nginx(&"a {".repeat(depth), &options), "nested blocks");
    assert_refused(from_manifest(&"[".repeat(5000), &options), "not valid YAML");

    let names: Vec<String> = (0..=depth).map(|level| level.to_string()).collect();
    let chain: Vec<_> = names
        .windows(2)
        .map(|pair| (&*pair[0], format!("include {}", pair[1])))
        .collect();
    assert_refused(import_folder(&chain, 1, &options), "nested includes");
}

#[test]
fn an_include_loop_is_refused_at_the_line_that_closes_it() {
    let files = [
        ("a.conf", "include d/b.conf"),
        ("d/b.conf", "\ninclude ../*.conf"),
    ];
    let error = import_folder(&files, 1, &Options::default())
        .unwrap_err()
        .error;
    assert!(error.cause.contains("loop") && error.file.unwrap().ends_with("b.conf"));
    assert_eq!(error.line, Some(2));
}

#[test]
fn a_small_file_cannot_expand_without_end() {
    let options = Options::default();
    assert_refused(
        from_keepalived("~SEQ(A, 2000000000) ~SEQ(B, 9)", &options),
        "16 MiB",
    );
    let doubling = format!("global\nsetenv A x\n{}", "setenv A \"$A$A\"\n".repeat(64));
    assert_refused(from_haproxy(&doubling, &options), "bytes on a line");
    let shared = format!(
        "defaults\n{}{}",
        "log global\n".repeat(1000),
        "listen a\n".repeat(1000)
    );
    assert_refused(from_haproxy(&shared, &options), "16 MiB");
    let servers = "server a:1;".repeat(1000);
    let passes = "server { proxy_pass a; }".repeat(1000);
    let shared = format!("upstream a {{ {servers} }} {passes}");
    assert_refused(from_nginx(&shared, &options), "16 MiB");
    let long = super::support::with_variable("A", &"x".repeat(100_000));
    assert_refused(
        from_manifest(&format!("a: {}", "$A".repeat(1000)), &long),
        "16 MiB",
    );
}

#[test]
fn warnings_are_limited() {
    let text = sample("haproxy.cfg") + &String::from_iter((0..1000).map(|n| format!("odd{n}\n")));
    let text = text + "bind :8443 accept-proxy";
    let warnings = from_haproxy(&text, &Options::default()).unwrap().warnings;
    assert_eq!(warnings.len(), import::MAX_WARNINGS + 1);
    assert!(warnings.last().unwrap().cause.contains("more warnings"));
    assert!(warnings[0].cause.contains("accept-proxy"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn a_sample_with_swapped_words_gives_a_valid_config_or_a_refusal(
        which in 0..6usize,
        swaps in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..6),
    ) {
        type Importer = fn(&str, &Options) -> Result<Imported, Refusal>;
        let samples: [(&str, Importer); 6] = [
            ("nginx.conf", from_nginx),
            ("haproxy-ports.cfg", from_haproxy),
            ("haproxy-shared.cfg", from_haproxy),
            ("keepalived.conf", from_keepalived),
            ("keepalived-lvs.conf", from_keepalived),
            ("kube-vip.yaml", from_manifest),
        ];
        let (name, importer) = samples[which];
        let text = sample(name);
        let mut words: Vec<&str> = text.split(' ').collect();
        for [one, other] in swaps {
            let count = words.len();
            words.swap(one.index(count), other.index(count));
        }
        if let Ok(imported) = importer(&words.join(" "), &with_nodes(&["a=192.0.2.11"])) {
            let loaded = kubeha_lb::config::parse(&imported.config.to_yaml(), name).unwrap();
            prop_assert_eq!(loaded.config, imported.config);
        }
    }
}
