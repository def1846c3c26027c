//! The manifests of kube-vip and osixia/keepalived, as `kubeha-lb import` reads them.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    kubeha_lb_fuzz::check_importer(kubeha_lb::import::from_manifest, file);
});
