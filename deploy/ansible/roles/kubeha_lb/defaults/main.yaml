# `present` installs or upgrades the static pod. `absent` removes it, with the config and the program.
kubeha_lb_state: present
# A .deb, an .rpm or a bare binary, on the machine that runs Ansible.
kubeha_lb_source: ""
# The config, on the machine that runs Ansible. It is a template, and may be encrypted.
kubeha_lb_config: ""
# Files that the config names by a bare name, such as its `secretFile`.
kubeha_lb_files: []
# Further arguments for `kubeha-lb install`. `--no-wait` needs a play of one host.
kubeha_lb_install_arguments: []
