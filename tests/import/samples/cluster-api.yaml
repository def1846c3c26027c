apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
spec:
  kubeadmConfigSpec:
    users:
      - {name: operator, sshAuthorizedKeys: [${SSH_KEYS}]}
    files:
      - path: /etc/prepare-vip.sh
        content: |
          #!/bin/sh
          sed -i s/admin.conf/super-admin.conf/ /etc/kubernetes/manifests/kube-vip.yaml
      - path: /etc/logrotate.conf
        content: |
          include /etc/logrotate.d
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        content: |
          apiVersion: v1
          kind: Pod
          spec:
            containers:
              - name: kube-vip
                image: registry.example.org/mirror/kube-vip:v0.9.1
                env:
                  - name: address
                    value: ${VIP:=192.0.2.100}
                  - name: vip_interface
                    value: ${LINK:=""}
                  - {name: port, value: "${PORT=6443}"}
                  - {name: vip_arp, value: "true"}
                  - {name: cp_enable, value: "true"}
                  - {name: svc_enable, value: "true"}
