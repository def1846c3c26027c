apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-vip
spec:
  template:
    spec:
      hostNetwork: true
      containers:
        - name: vip
          image: registry.example.org/mirror/kube-vip:v0.9.1
          args: [manager, --interface, eth0]
          env:
            - {name: address, value: 192.0.2.100}
            - {name: vip_subnet, value: "24"}
            - {name: vip_arp, value: "true"}
            - {name: cp_enable, value: "true"}
            - {name: vip_leaderelection, value: "true"}
            - {name: svc_enable, value: "True"}
