//! A line on the control socket.
#![no_main]

use kubeha_lb::admin::control::{Line, parse};

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if let Line::Haproxy(commands) = parse(&String::from_utf8_lossy(line)) {
        assert!(!commands.is_empty(), "every line gets an answer");
    }
});
