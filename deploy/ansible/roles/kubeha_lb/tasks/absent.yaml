- name: Look for the program
  ansible.builtin.command:
    argv: [sh, -c, "command -v /usr/local/bin/kubeha-lb || command -v /usr/bin/kubeha-lb || true"]
  register: kubeha_lb_program
  check_mode: false
  changed_when: false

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
