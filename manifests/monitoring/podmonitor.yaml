# For the Prometheus Operator. Add the labels that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kubeha-lb
  namespace: kube-system
spec:
  # Gives job="kubeha-lb", which the alerts rely on.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: kubeha-lb
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      interval: 15s
