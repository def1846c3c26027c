//! `kubeha-lb import`: the grammars, the choices that it makes, its limits and its command line.

mod command;
mod haproxy;
mod keepalived;
mod limits;
mod manifests;
mod masters;
mod samples;
mod support;
