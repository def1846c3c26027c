- name: Copy the program, and the files that the config names
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ kubeha_lb_stage.path }}/{{ program if item == kubeha_lb_source else item | basename }}"
    mode: "0700"
  vars:
    program: "{{ 'package' + kubeha_lb_ending if kubeha_lb_is_package | bool else 'kubeha-lb' }}"
  loop: "{{ [kubeha_lb_source] + kubeha_lb_files }}"
  changed_when: false

- name: Write the config, and show none of it
  block:
    # Ansible quotes the whole of a template that it can't render.
    - name: Write the config
      ansible.builtin.template:
        src: "{{ kubeha_lb_config }}"
        dest: "{{ kubeha_lb_stage.path }}/config.yaml"
        mode: "0600"
      no_log: true
      changed_when: false
  rescue:
    - name: Say what to look for
      ansible.builtin.fail:
        msg: >-
          Cannot write {{ kubeha_lb_config }}. Check that it exists, that it is a valid template
          whose variables are all defined, and that /var/lib has room. Ansible's own message is
          hidden, since it may quote the secret.
