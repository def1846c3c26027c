# The commands are dpkg's and rpm's own: the packages need no repository, and Ansible's modules
# for them need Python libraries that a small host lacks.
kubeha_lb_formats:
  .deb:
    unpack: dpkg-deb --fsys-tarfile package.deb | tar -xO ./usr/bin/kubeha-lb
    install: dpkg --install package.deb
    query: dpkg-query --search /usr/bin/kubeha-lb
    remove: dpkg --purge kubeha-lb
  .rpm:
    unpack: rpm2archive - <package.rpm | tar -xzO ./usr/bin/kubeha-lb
    install: rpm --upgrade --oldpackage --replacepkgs --replacefiles package.rpm
    query: rpm --query kubeha-lb
    remove: rpm --erase kubeha-lb
kubeha_lb_ending: "{{ kubeha_lb_source | splitext | last }}"
kubeha_lb_is_package: "{{ kubeha_lb_ending in kubeha_lb_formats }}"
