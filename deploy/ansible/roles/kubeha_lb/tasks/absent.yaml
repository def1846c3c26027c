- name: Look for the program
  ansible.builtin.command:
    argv: [sh, -c, "command -v /usr/local/bin/kubeha-lb || command -v /usr/bin/kubeha-lb || true"]
  register: kubeha_lb_program
  check_mode: false
  changed_when: false

# The pod outlives the package, since it runs from its image.
- name: Look for a static pod that has lost its program
  ansible.builtin.stat:
    path: /etc/kubernetes/manifests/kubeha-lb.yaml
  when: kubeha_lb_program.stdout == ''
  register: kubeha_lb_manifest

- name: Refuse to leave that pod running
  ansible.builtin.fail:
    msg: >-
      The static pod is installed, but the program that removes it is not. Install the package, or
      copy the binary to /usr/local/bin/kubeha-lb, and run this again.
  when: kubeha_lb_program.stdout == '' and kubeha_lb_manifest.stat.exists

- name: Hand over the VIP, and remove the static pod and the config
  ansible.builtin.command:
    argv: >-
      {{ [kubeha_lb_program.stdout, 'uninstall', '--purge', '--output', 'json']
      + (['--dry-run'] if ansible_check_mode else []) }}
  when: kubeha_lb_program.stdout != ''
  register: kubeha_lb_uninstall
  check_mode: false
  changed_when: kubeha_lb_uninstall.rc == 0 and (kubeha_lb_uninstall.stdout | from_json).changed

- name: Remove the package
  ansible.builtin.shell: |
    {{ item.value.query }} >/dev/null 2>&1 || exit 0
    echo installed
    {{ '' if ansible_check_mode else item.value.remove }}
  loop: "{{ kubeha_lb_formats | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
  register: kubeha_lb_removal
  check_mode: false
  changed_when: kubeha_lb_removal.stdout is match('installed')
