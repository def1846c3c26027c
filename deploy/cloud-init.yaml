#cloud-config
# Installs kubeha-lb's static pod on a master's first boot. The same file serves every master.
# The host needs curl and a running container runtime.
write_files:
  - path: /etc/kubeha-lb/config.yaml
    permissions: "0600"
    # Replace this with what `kubeha-lb init` prints, which includes a secret of your own.
    content: |
      apiVersion: kubeha-lb/v1
      vip: 192.0.2.100
      nodes:
        - {name: cp1, address: 192.0.2.11}
        - {name: cp2, address: 192.0.2.12}
        - {name: cp3, address: 192.0.2.13}
  - path: /etc/kubeha-lb/package.env
    permissions: "0600"
    # Where you keep the .deb or the .rpm, and its checksum from the release's SHA256SUMS. Keep the
    # quotes: a shell reads this, and a signed URL has `&` in it.
    content: |
      url=''
      sha256=''

runcmd:
  # One script, since cloud-init goes on to the next entry after a failure.
  - - sh
    - -ec
    - |
      . /etc/kubeha-lb/package.env
      : "${url:?set it in package.env}" "${sha256:?set it in package.env}"
      package=$(mktemp)
      trap 'rm -f "$package"' EXIT
      curl --fail --silent --show-error --location --retry 10 --output "$package" "$url"
      echo "$sha256  $package" | sha256sum --check --quiet
      case ${url%%\?*} in
          *.rpm) set -- rpm --upgrade --replacepkgs ;;
          *) set -- dpkg --install ;;
      esac
      # On a first boot an automatic update often holds the package manager's lock.
      tries=0
      until "$@" "$package"; do
          [ $((tries += 1)) -lt 30 ] || exit 1
          sleep 10
      done
      /usr/bin/kubeha-lb install
