# packaging/build has filled the build root, and the binary must stay as it is.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: kubeha-lb
Version: %{package_version}
Release: 1
Summary: %{package_summary}
# kubeha-lb's own, glibc's, and those that deny.toml allows the crates.
License: Apache-2.0 AND LGPL-2.1-or-later AND BSD-3-Clause AND ISC AND MIT AND Unicode-3.0 AND Zlib
AutoReqProv: no

%description
%include %{_sourcedir}/description.txt

%post -f %{_sourcedir}/hooks/after-install

%preun -f %{_sourcedir}/hooks/before-remove

%postun -f %{_sourcedir}/hooks/after-remove

%files
%defattr(-, root, root)
/usr/bin/kubeha-lb
/usr/lib/systemd/system/kubeha-lb.service
/usr/lib/systemd/system-preset/80-kubeha-lb.preset
/usr/share/bash-completion/completions/kubeha-lb
/usr/share/fish/vendor_completions.d/kubeha-lb.fish
/usr/share/zsh/site-functions/_kubeha-lb
%doc /usr/share/man/man1/kubeha-lb.1.gz
%license /usr/share/licenses/kubeha-lb
