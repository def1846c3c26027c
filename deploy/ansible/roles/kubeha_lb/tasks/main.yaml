- name: Check the role's variables
  ansible.builtin.assert:
    quiet: true
    that: >-
      kubeha_lb_state == 'absent'
      or (kubeha_lb_state == 'present' and kubeha_lb_source | length > 0 and kubeha_lb_config | length > 0)
    fail_msg: >-
      Set kubeha_lb_source to the path of a package or a binary, and kubeha_lb_config to that of
      the config. Or set kubeha_lb_state to absent.

# `serial` would not help: the next host would start before this one's new pod has.
- name: Keep --no-wait to one host
  ansible.builtin.assert:
    quiet: true
    that: >-
      kubeha_lb_state == 'absent' or ansible_check_mode
      or '--no-wait' not in kubeha_lb_install_arguments or ansible_play_hosts_all | length == 1
    fail_msg: >-
      With --no-wait these hosts would all restart at once, and the API would be down. Name one
      with --limit, and go on to the next when `kubeha-lb status` there shows its new daemon.

- name: Make kubeha-lb {{ kubeha_lb_state }}
  ansible.builtin.include_tasks: "{{ kubeha_lb_state }}.yaml"
