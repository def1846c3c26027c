//! From bare hosts to a cluster: kubeadm configs, the static pod and host checks.
