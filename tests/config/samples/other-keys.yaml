# The keys that exclude one in every-key.yaml.
apiVersion: kubeha-lb/v1
listenAddress: 127.0.0.1
secretFile: /etc/kubeha-lb/secret
backends:
  - address: "[2001:db8::11]:6443"
healthCheck:
  kind: tls
  interval: 500ms
kubeadm:
  etcd:
    external:
      endpoints: [https://192.0.2.21:2379]
      caFile: /etc/etcd/ca.crt
      certFile: /etc/etcd/client.crt
      keyFile: /etc/etcd/client.key
