apiVersion: kubeha-lb/v1
nodes: [{name: cp1, address: 192.0.2.11}]
kubeadm:
  extraVolumes:
    apiServer:
      - {name: policy, hostPath: /etc/audit.yaml, mountPath: /audit.yaml, readOnly: true, pathType: File}
      - {name: log, hostPath: /var/log/audit}
    controllerManager:
      - {name: cloud, hostPath: /etc/cloud, mountPath: /cloud, readOnly: true, pathType: Directory}
    scheduler:
      - {name: config, hostPath: /etc/scheduler, mountPath: /config, readOnly: false, pathType: DirectoryOrCreate}
