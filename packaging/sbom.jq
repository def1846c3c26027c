# Turns the output of packaging/components into CycloneDX 1.5. $sha256 is the binary's.

def purl: "pkg:cargo/\(.name)@\(.version | @uri)";
def component($purl): {
    type: "library", "bom-ref": $purl, purl: $purl, name, version, licenses: [{expression: .license}]
};
def hashed($content): . + {hashes: [{alg: "SHA-256", $content}]};

. as {$product, $crates, $glibc, $rust}
| [
    ({name: "glibc", version: $glibc.version, license: "LGPL-2.1-or-later"}
        | component("pkg:deb/\($glibc.distribution)/glibc@\(.version | @uri)?arch=source")),
    ({name: "rust-std", version: $rust, license: "MIT OR Apache-2.0"}
        | component("pkg:generic/rust-std@\(.version | @uri)"))
] as $runtime
| {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: {
        timestamp: (env.SOURCE_DATE_EPOCH | tonumber | todate),
        component: ($product | component(purl) + {type: "application", description} | hashed($sha256)),
        properties: [{name: "architecture", value: .arch}]
    },
    components: ($runtime + [$crates[] | .sha256 as $sum | component(purl) | hashed($sum)]),
    dependencies: [
        ($product | {ref: purl, dependsOn: [$runtime[].purl, (.uses[] | purl)]}),
        ($crates[] | {ref: purl, dependsOn: [.uses[] | purl]})
    ]
}
