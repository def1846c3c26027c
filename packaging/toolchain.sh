# shellcheck shell=bash
# Finds or fetches the compilers for an architecture. Source it after scripts/common.sh.

declare -rA CPUS=([amd64]=x86_64 [arm64]=aarch64)

# c_compiler ARCH
c_compiler() {
    if [[ ${CPUS[$1]} == "$(uname -m)" ]]; then echo cc; else echo "${CPUS[$1]}-linux-gnu-gcc"; fi
}

# use_toolchain ARCH: sets the variables with which cargo builds for it.
use_toolchain() {
    local -r cpu=${CPUS[$1]} cc=$(c_compiler "$1")
    if [[ $cc != cc ]]; then
        # The compiler only recommends its C library.
        [[ $("$cc" -print-file-name=libc.a 2>/dev/null) == /* ]] ||
            install_packages "gcc-${cpu//_/-}-linux-gnu" "libc6-dev-$1-cross"
        export "CARGO_TARGET_${cpu^^}_UNKNOWN_LINUX_GNU_LINKER=$cc"
        use_rust_for "$cpu-unknown-linux-gnu"
    fi
    require_built_in_resolver "$cc"
}

# require_built_in_resolver CC
require_built_in_resolver() {
    local major minor
    read -r major minor < <("$1" -E -P -include features.h - <<<'__GLIBC__ __GLIBC_MINOR__' | tail -n 1)
    ((major > 2 || minor >= 34)) ||
        die "$1 links glibc $major.$minor, and a static glibc resolves host names only from 2.34;" \
            "build on Debian 12, Ubuntu 22.04 or later"
}

# use_rust_for TARGET
use_rust_for() {
    local -r prefix=$(realpath -m "${CARGO_TARGET_DIR:-target}/rust-for-$1")
    if [[ -d $(rustc --print target-libdir --target "$1") ]]; then
        return
    elif [[ -e $prefix/complete ]] || { has micromamba && rust_from_conda "$1" "$prefix"; }; then
        export RUSTC=$prefix/bin/rustc
        if [[ $("$RUSTC" --version) == "rustc 1.94."* ]]; then
            export RUSTC_WORKSPACE_WRAPPER=$PWD/packaging/rustc-1.94
        fi
    elif ! has rustup || ! rustup target add "$1"; then
        die "cannot fetch Rust's standard library for $1; install rustup or micromamba"
    fi
}

# rust_from_conda TARGET PREFIX: a standard library works only with its own compiler, and
# conda-forge may have this target's for other versions than the one that is installed.
rust_from_conda() {
    local -ra options=(--yes --quiet --prefix "$2" --no-deps --override-channels --channel conda-forge)
    local version
    rm -rf "$2"
    micromamba create "${options[@]}" "rust-std-$1" >&2 &&
        version=$(jq -r .version "$2"/conda-meta/rust-std-*.json) &&
        micromamba install "${options[@]}" "rust=$version" \
            "rust-std-$(rustc --print host-tuple)=$version" >&2 &&
        touch "$2/complete"
}
