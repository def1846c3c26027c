//! What the Ansible role refuses. tests/cluster runs it on a real cluster.

use lab::Lab;

use super::files::in_checkout;
use super::host::PrivateHost;

#[test]
fn the_role_refuses_to_restart_hosts_together_and_to_leave_a_pod_behind() {
    let network = Lab::new().unplugged_host("workstation", 11);
    let host = PrivateHost::on(&network);
    let scratch = network.lab().scratch();
    let inventory = scratch.write(
        "inventory",
        "[masters]
cp1 kubeha_lb_source=a kubeha_lb_config=a kubeha_lb_install_arguments=\"['--no-wait']\"
cp2 kubeha_lb_state=absent
[masters:vars]
ansible_connection=local
ansible_become=false
ansible_python_interpreter=/usr/bin/python3",
    );
    host.sh("install -D /dev/null /etc/kubernetes/manifests/kubeha-lb.yaml");
    let refusal = |limit: &str| {
        let output = host.try_sh(&format!(
            "HOME=/run ANSIBLE_REMOTE_TMP=/run/ansible LC_ALL=C.UTF-8 \
             ansible-playbook --inventory {} --limit {limit} {}",
            inventory.display(),
            in_checkout("deploy/ansible/playbook.yaml").display()
        ));
        assert!(!output.succeeded(), "{output:#?}");
        output.stdout
    };
    assert!(refusal("cp1,cp2").contains("would all restart at once"));
    assert!(refusal("cp2").contains("the program that removes it is not"));
}
