apiVersion: kubeha-lb/v1
vip: 192.0.2.100
nodes:
  - {name: cp1, address: 192.0.2.11}
  - {name: cp2, address: 192.0.2.12}
