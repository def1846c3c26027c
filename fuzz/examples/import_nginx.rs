//! nginx.conf, as `kubeha-lb import` reads it.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    kubeha_lb_fuzz::check_importer(kubeha_lb::import::from_nginx, file);
});
