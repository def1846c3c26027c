//! The ways in which a backend can pass its checks and still fail its clients.

use serde::{Deserialize, Serialize};

/// From the mildest to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trouble {
    // Only clients' connections show these two. A client could feign them, so they take no
    // backend out.
    StallsClients,
    ResetsClients,
    DropsLargePackets,
    ResetsRequests,
    CertificateNotYetValid,
    CertificateExpired,
}

impl Trouble {
    pub const ALL: [Self; 6] = [
        Self::StallsClients,
        Self::ResetsClients,
        Self::DropsLargePackets,
        Self::ResetsRequests,
        Self::CertificateNotYetValid,
        Self::CertificateExpired,
    ];

    /// Its name in JSON and in the metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::StallsClients => "stalls-clients",
            Self::ResetsClients => "resets-clients",
            Self::DropsLargePackets => "drops-large-packets",
            Self::ResetsRequests => "resets-requests",
            Self::CertificateNotYetValid => "certificate-not-yet-valid",
            Self::CertificateExpired => "certificate-expired",
        }
    }

    /// Whether no client at all can expect an answer.
    pub fn is_total(self) -> bool {
        self >= Self::ResetsRequests
    }

    pub fn cause_and_fix(self) -> &'static str {
        match self {
            Self::StallsClients => {
                "its replies don't reach some clients; compare the MTUs on the way from it"
            }
            Self::ResetsClients => {
                "it resets some clients' connections; see its log, and any firewall on the way"
            }
            Self::DropsLargePackets => {
                "the path to it drops large packets; compare the MTUs of both hosts and of the \
                 network between them"
            }
            Self::ResetsRequests => {
                "it passes its checks but resets other requests; see its log, and any firewall \
                 or proxy on the way"
            }
            Self::CertificateNotYetValid => {
                "its certificate is not valid yet; check the clocks of both hosts"
            }
            Self::CertificateExpired => {
                "its certificate has expired; run `kubeadm certs renew all` there, and restart \
                 its control-plane pods"
            }
        }
    }
}

/// What this node's own probes say of a backend's trouble.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Finding {
    /// What the last probe met.
    pub latest: Option<Trouble>,
    /// What enough probes have met to act on.
    pub confirmed: Option<Trouble>,
}

impl Finding {
    pub fn worst(self, other: Self) -> Self {
        Self {
            latest: self.latest.max(other.latest),
            confirmed: self.confirmed.max(other.confirmed),
        }
    }
}
