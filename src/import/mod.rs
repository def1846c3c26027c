//! Turns haproxy, keepalived and kube-vip files into a config.
