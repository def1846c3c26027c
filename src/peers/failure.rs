//! Why a connection could not be made.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustls::{AlertDescription, CertificateError};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("no secret is configured; set `secret` or `secretFile` on every node")]
    NoSecret,
    #[error("cannot dial from {0}; give this host that address, or correct `nodes`")]
    NoSource(IpAddr),
    #[error(
        "{0} refuses connections; start kubeha-lb there with a secret, \
         or open that TCP port in its firewall"
    )]
    Refused(SocketAddr),
    #[error(
        "{0} does not answer; check that the host is up and that its firewall allows that TCP port"
    )]
    Unreachable(SocketAddr),
    #[error(
        "it has a wrong secret; give every node the same `secret`, \
         and list both while you change it"
    )]
    WrongSecret,
    #[error("the handshake did not finish in time; check whether it is frozen or overloaded")]
    Stalled,
    #[error("it hung up during the handshake; check that it is kubeha-lb and has a secret")]
    HungUp,
    #[error("it does not speak the peer protocol; check that `peerPort` is the same on every node")]
    Foreign,
    #[error(
        "two running nodes are named {0}; give each its own name in `nodes`, \
         or with `nodes: auto` its own host name"
    )]
    NameTaken(String),
    #[error("too many peers are connected; stop the nodes that have left the cluster")]
    Crowded,
    /// Both sides dialled at once, or one has yet to notice that the last connection ended.
    #[error("another connection between the two nodes is still open")]
    Duplicate,
    #[error("it declined: {0}")]
    Declined(String),
    #[error("cannot open a connection: {0}; check this host's limits on files and ports")]
    Local(String),
}

impl Failure {
    pub(super) fn of_connect(error: &io::Error, target: SocketAddr) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            ConnectionRefused | ConnectionReset => Self::Refused(target),
            TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown | PermissionDenied => {
                Self::Unreachable(target)
            }
            _ => Self::Local(error.to_string()),
        }
    }

    pub(super) fn of_handshake(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(
                rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure)
                | rustls::Error::AlertReceived(AlertDescription::AccessDenied),
            ) => Self::WrongSecret,
            _ if error.kind() == io::ErrorKind::InvalidData => Self::Foreign,
            _ => Self::HungUp,
        }
    }
}
