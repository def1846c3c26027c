- name: Check the role's variables
  ansible.builtin.assert:
    quiet: true
    that: >-
      kubeha_lb_state == 'absent'
      or (kubeha_lb_state == 'present' and kubeha_lb_source | length > 0 and kubeha_lb_config | length > 0)
    fail_msg: >-
      Set kubeha_lb_source to the path of a package or a binary, and kubeha_lb_config to that of
      the config. Or set kubeha_lb_state to absent.

- name: Make kubeha-lb {{ kubeha_lb_state }}
  ansible.builtin.include_tasks: "{{ kubeha_lb_state }}.yaml"
