//! Real clusters, built by running what `kubeha-lb plan` prints: real kubeadm, kubelet, containerd,
//! control plane and etcd, with our image as a static pod. Only systemctl and ssh are stand-ins.

mod existing_cluster;
mod image;
mod machine;
mod new_cluster;
mod site;
