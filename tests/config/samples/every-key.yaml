# Every key of kubeha-lb/v1 that can stand beside the others, none at its default.
apiVersion: kubeha-lb/v1
vip: [192.0.2.100/24, "2001:db8::100"]
interface: bond0
port: 16443
nodes:
  - name: cp1
    address: 192.0.2.11
    secondaryAddress: 2001:db8::11
    priority: 150
    interface: ens192
  - name: cp2
    address: 192.0.2.12
secret:
  - SECRET-in-use-0123456789
  - SECRET-accepted-0123456789
peerPort: 9405
backends:
  - name: first
    address: 192.0.2.11:7443
    weight: 3
    maxConnections: 2000
  - address: spare.example.org
    backup: true
balance: least-connections
sticky:
  enabled: false
  expire: 1h30m
  size: 1000
healthCheck:
  path: /livez?exclude=etcd
  interval: 2s
  timeout: 1500ms
  rise: 4
  fall: 5
  caFile: /etc/kubernetes/pki/ca.crt
  certFile: /etc/kubeha-lb/check.crt
  keyFile: /etc/kubeha-lb/check.key
slowStart: 20s
timeouts:
  connect: 3s
  queue: 7s
  drain: 2m
  idle: 4h
retries: 6
maxConnections: 9000
maxQueue: 128
threads: 3
rebalance:
  automatic: true
  rate: 25
vrrp:
  version: 2
  routerId: 77
  priority: 120
  advertInterval: 2s
  preempt: true
  preemptDelay: 45s
  multicast: true
  password: SECRET12
notify:
  command: [/opt/bin/move-vip, --region, north]
  timeout: 15s
admin:
  listen: 127.0.0.1:1080
  statsPath: /haproxy?stats
  monitorPath: /monitor
  socket: /run/lb/control.sock
  user: operator
  password: SECRET-login
log:
  format: json
  access: true
kubeadm:
  kubernetesVersion: v1.30.2
  endpoint: api.example.org:443
  clusterName: production
  imageRepository: registry.example.org/k8s
  podSubnet: [10.244.0.0/16, "fd00:10:244::/56"]
  serviceSubnet: 10.100.0.0/16
  dnsDomain: k8s.internal
  certSANs: [lb.example.org, 198.51.100.1]
  proxyMode: ipvs
  cgroupDriver: cgroupfs
  criSocket: unix:///run/containerd/containerd.sock
  etcd:
    local:
      dataDir: /data/etcd
      imageTag: 3.5.12-0
  extraArgs:
    apiServer: {audit-log-maxage: "30"}
    controllerManager: {bind-address: 0.0.0.0}
    scheduler: {profiling: "false"}
    etcd: {snapshot-count: "5000"}
    kubelet: {max-pods: "200"}
  ignorePreflightErrors: [NumCPU]
  skipPhases: [addon/kube-proxy]
  patchesDirectory: /etc/kubernetes/patches
