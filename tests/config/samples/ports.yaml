apiVersion: kubeha-lb/v1
vip: 192.0.2.100
nodes:
  - {name: cp1, address: 192.0.2.11}
extraPorts:
  - {name: supervisor, port: 9345}
  - name: http
    port: 80
    backends: [{address: 192.0.2.21}, {address: "2001:db8::22"}, {address: w3.example.org}]
    sticky: {}
    healthCheck: {path: /healthz, interval: 500ms}
  - name: https
    port: 443
    backends:
      - {name: w1, address: "192.0.2.21:30443", weight: 2, maxConnections: 100}
      - {name: w2, address: "192.0.2.22:6443", backup: true}
    balance: least-connections
    sticky: {enabled: false, expire: 1h, size: 1000}
    healthCheck:
      kind: https
      path: /
      interval: 2s
      timeout: 2s
      rise: 1
      fall: 2
      caFile: /etc/kubeha-lb/ca.crt
      certFile: /etc/kubeha-lb/check.crt
      keyFile: /etc/kubeha-lb/check.key
    timeouts: {connect: 1s, queue: 2s, drain: 1m, idle: 10m}
    maxConnections: 1000
    proxyProtocol: v2
