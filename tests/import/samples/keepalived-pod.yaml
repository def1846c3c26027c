apiVersion: v1
kind: Pod
metadata:
  name: keepalived
  namespace: kube-system
spec:
  hostNetwork: true
  containers:
    - name: keepalived
      image: osixia/keepalived:1.4.5
      securityContext: {privileged: true}
      env:
        - {name: KEEPALIVED_INTERFACE, value: eth0}
        - {name: KEEPALIVED_ROUTER_ID, value: "51"}
        - {name: KEEPALIVED_PRIORITY, value: "100"}
        - {name: KEEPALIVED_PASSWORD, value: quince}
        - {name: KEEPALIVED_VIRTUAL_IPS, value: 192.0.2.100}
        - name: KEEPALIVED_UNICAST_PEERS
          value: "#PYTHON2BASH:['192.0.2.11', '192.0.2.12', '192.0.2.13']"
