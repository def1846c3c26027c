# Not in /tmp, from which a hardened host runs no program.
- name: Make a private directory
  ansible.builtin.tempfile:
    state: directory
    path: /var/lib
    prefix: kubeha-lb-ansible.
  register: kubeha_lb_stage
  check_mode: false
  changed_when: false

- name: Install from that directory
  block:
    # Check mode does this too, since only the new program can say what it would change.
    - name: Stage the files
      ansible.builtin.import_tasks: stage.yaml
      check_mode: false
      diff: false

    - name: Install the package
      when: kubeha_lb_is_package | bool
      ansible.builtin.include_tasks: package.yaml

    # It takes its turn with the other masters, and puts the old files back if it fails.
    - name: Install the static pod
      vars:
        is_packaged: "{{ kubeha_lb_is_package | bool and not (ansible_check_mode and kubeha_lb_package is changed) }}"
      ansible.builtin.command:
        argv: >-
          {{ ['/usr/bin/kubeha-lb' if is_packaged | bool else './kubeha-lb', 'install']
          + ['--config', 'config.yaml', '--output', 'json']
          + (['--dry-run'] if ansible_check_mode else []) + kubeha_lb_install_arguments }}
        chdir: "{{ kubeha_lb_stage.path }}"
      register: kubeha_lb_install
      check_mode: false
      changed_when: kubeha_lb_install.rc == 0 and (kubeha_lb_install.stdout | from_json).changed

    - name: Show the warnings of the install
      ansible.builtin.debug:
        msg: "{{ (kubeha_lb_install.stdout | from_json).warnings }}"
      when: (kubeha_lb_install.stdout | from_json).warnings | length > 0

  always:
    - name: Remove the private directory
      ansible.builtin.file:
        path: "{{ kubeha_lb_stage.path }}"
        state: absent
      check_mode: false
      diff: false
      changed_when: false
