# shellcheck shell=bash
# What the scripts share. Source it; don't run it.

PATH=$PATH:/usr/sbin:/sbin

# What any use of the lab needs, as PROGRAM:PACKAGE.
# shellcheck disable=SC2034
declare -ra LAB_NEEDS=(cc:build-essential ip:iproute2 unshare:util-linux nsenter:util-linux)
# What packaging/build needs, and what the tests in tests/packaging need.
declare -ra PACKAGING_NEEDS=(cc:build-essential readelf:binutils jq:jq dpkg-deb:dpkg rpmbuild:rpm)
# shellcheck disable=SC2034
declare -ra PACKAGE_TEST_NEEDS=("${PACKAGING_NEEDS[@]}" podman:podman systemctl:systemd
    strace:strace mount:mount)

die() {
    echo "error: $*" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        die "this needs root, and sudo is missing: $*"
    fi
}

# need PROGRAM:PACKAGE...: installs the Debian package of each program that is missing.
need() {
    local -a programs=() packages=()
    local pair
    for pair in "$@"; do
        has "${pair%%:*}" || { programs+=("${pair%%:*}") && packages+=("${pair#*:}"); }
    done
    ((${#packages[@]})) || return 0
    has apt-get || die "install these programs, then run this again: ${programs[*]}"
    install_packages "${packages[@]}"
}

# install_packages PACKAGE...
install_packages() {
    echo "Installing $*" >&2
    as_root bash -c "$(declare -f install_without_services); install_without_services \"\$@\"" \
        bash "$@" >&2
}

# Debian starts a daemon when it installs one, and at each boot. The tests start their own.
install_without_services() {
    set -eu
    local package
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod 755 /usr/sbin/policy-rc.d
    fi
    # One unreachable third-party source must not stop the install.
    apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "$@"
    for package in "$@"; do
        systemctl disable --quiet "$package.service" 2>/dev/null || true
    done
}

# Makes cargo run tests, benchmarks and examples with the right to make network namespaces.
# The build itself stays with the calling user.
run_cargo_targets_as_root() {
    has cargo || die "cargo is missing; install Rust from https://rustup.rs"
    local host
    host=$(rustc --print host-tuple)
    host=${host^^}
    export "CARGO_TARGET_${host//-/_}_RUNNER=scripts/as-root"
}
