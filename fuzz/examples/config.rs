//! The config file, and the messages about it.
#![no_main]

use kubeha_lb::{config, text};
use kubeha_lb_fuzz::{assert_printable, assert_reloads};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let report = match config::parse(&text::decode(file), "config.yaml") {
        Ok(loaded) => {
            assert_reloads(&loaded.config);
            loaded.report
        }
        Err(report) => report,
    };
    assert_printable(&report.to_string());
});
