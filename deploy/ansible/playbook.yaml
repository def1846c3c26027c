# Give the role's variables in the inventory, or with --extra-vars.
- name: Manage kubeha-lb
  hosts: masters
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles: [kubeha_lb]
