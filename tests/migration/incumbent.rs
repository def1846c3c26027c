//! A real keepalived, with haproxy beside it.

use std::net::SocketAddr;

use lab::{Host, Process, eventually};

pub struct Incumbent {
    pub keepalived: Process,
    pub haproxy: Process,
}

impl Incumbent {
    /// Starts haproxy first, so that the VIP never arrives before its listener.
    pub fn start(host: &Host, haproxy_cfg: &str, keepalived_conf: &str) -> Self {
        // Otherwise a `maxconn` past this machine's limit on descriptors is fatal.
        let haproxy = lab::haproxy(host, &format!("global\nno strict-limits\n{haproxy_cfg}"));
        let listener = SocketAddr::new(host.address(), 8443);
        eventually("haproxy serves", || host.client().backend(listener).is_ok());
        let keepalived = lab::keepalived(host, keepalived_conf);
        eventually("keepalived has joined the election", || {
            let log = keepalived.output();
            log.contains("Entering BACKUP STATE") || log.contains("Entering MASTER STATE")
        });
        Self {
            keepalived,
            haproxy,
        }
    }

    /// keepalived logs each advertisement that it drops or doubts.
    #[track_caller]
    pub fn assert_accepted_every_advertisement(&self) {
        let log = self.keepalived.output().to_lowercase();
        let complaints = [
            "invalid",
            "mismatch",
            "wrong",
            "bogus",
            "not present",
            "unexpected",
            "dropping",
        ];
        let complaint = complaints.iter().find(|word| log.contains(*word));
        assert_eq!(complaint, None, "{log}");
    }
}
