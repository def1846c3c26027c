# The keys that the first release lacks.
apiVersion: kubeha-lb/v1
vip: 192.0.2.100
forwarding: direct
nodes:
  - {name: cp1, address: 192.0.2.11}
  - {name: cp2, address: 192.0.2.12}
secret: SECRET-in-use-0123456789
