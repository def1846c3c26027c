//! What needs the machine of `scripts/test-vm`: kernel modules that a build host may lack, and
//! systemd as process 1. A plain run lists these tests as ignored.

mod bond;
mod ipvs;
mod kube_proxy;
mod pod;
mod support;
mod systemd;
mod vlan;
mod wiring;
