//! The result of one check.

use std::time::Duration;

use super::validity::Validity;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ready,
    /// It answered, if only with a refusal or too late.
    NotReady,
    /// No connect or handshake completed.
    Silent,
    /// This host lacked a descriptor or a port, so the check says nothing about the backend.
    Inconclusive,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckResult {
    pub verdict: Verdict,
    /// In words, with the fix for a failure. It may quote the backend, as printable ASCII.
    pub reason: String,
    /// As haproxy's `check_status`.
    pub code: &'static str,
    /// It talked to us, beyond accepting or refusing the connection.
    pub answered: bool,
    /// It speaks plain HTTP where TLS is due.
    pub plain_http: bool,
    pub http_status: Option<u16>,
    /// The backend's own certificate, in DER.
    pub certificate: Option<Vec<u8>>,
    /// The backend is on this host.
    pub is_local: bool,
    pub duration: Duration,
}

impl CheckResult {
    pub fn new(verdict: Verdict, code: &'static str, reason: impl Into<String>) -> Self {
        Self {
            verdict,
            reason: reason.into(),
            code,
            answered: verdict == Verdict::Ready,
            plain_http: false,
            http_status: None,
            certificate: None,
            is_local: false,
            duration: Duration::ZERO,
        }
    }

    /// A failure of a backend that talks.
    pub(super) fn bad_answer(code: &'static str, reason: impl Into<String>) -> Self {
        Self {
            answered: true,
            ..Self::new(Verdict::NotReady, code, reason)
        }
    }

    /// It passes only for want of credentials to read its readiness with.
    pub fn is_unauthorized(&self) -> bool {
        self.verdict == Verdict::Ready && matches!(self.http_status, Some(401 | 403))
    }

    /// When the certificate expires, in seconds since 1970.
    pub fn certificate_expiry(&self) -> Option<i64> {
        Some(self.validity()?.0.end)
    }

    pub(super) fn validity(&self) -> Option<Validity> {
        Validity::of(self.certificate.as_ref()?)
    }
}
