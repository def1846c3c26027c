//! A Cluster API template, and any text as a file within one, as `kubeha-lb import` reads them.
#![no_main]

use kubeha_lb::import::from_manifest;
use kubeha_lb_fuzz::check_importer;

const HEAD: &str = "apiVersion: controlplane.cluster.x-k8s.io/v1beta1\n\
                    kind: KubeadmControlPlane\nspec:\n files:\n - content: |\n    ";

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    check_importer(from_manifest, file);
    // Few mutations leave a block's indentation whole, so this supplies it.
    let embedded = String::from_utf8_lossy(file).replace('\n', "\n    ");
    check_importer(from_manifest, format!("{HEAD}{embedded}").as_bytes());
});
