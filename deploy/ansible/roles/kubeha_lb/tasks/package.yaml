# Two builds may share a version, so the programs are compared. A config that the new one refuses
# ends the run before the package has changed.
- name: Check the config with the package's program, and compare that with the installed one
  ansible.builtin.shell:
    cmd: |
      set -e
      {{ kubeha_lb_formats[kubeha_lb_ending].unpack }} >kubeha-lb
      chmod 700 kubeha-lb
      ./kubeha-lb check --config config.yaml >/dev/null
      [ -e /usr/bin/kubeha-lb ] && [ "$(sha256sum <kubeha-lb)" = "$(sha256sum </usr/bin/kubeha-lb)" ] ||
          echo differs
    chdir: "{{ kubeha_lb_stage.path }}"
  register: kubeha_lb_package
  check_mode: false
  changed_when: kubeha_lb_package.stdout == 'differs'

- name: Install or replace the package
  ansible.builtin.command:
    cmd: "{{ kubeha_lb_formats[kubeha_lb_ending].install }}"
    chdir: "{{ kubeha_lb_stage.path }}"
  when: kubeha_lb_package is changed and not ansible_check_mode
  register: kubeha_lb_package_install
  # An automatic update may hold dpkg's lock.
  until: "'lock' not in kubeha_lb_package_install.stderr | default('')"
  retries: 30
  delay: 10
