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
    /// Judges an answer as haproxy does, and speaks of no apiserver.
    pub(super) fn for_other_service(self, path: Option<&str>) -> Self {
        let answered = |code| format!("{} answered {code}", path.unwrap_or_default());
        let (verdict, code, reason) = match self.http_status {
            Some(code @ 200..=399) => (Verdict::Ready, "L7OK", answered(code)),
            Some(code) => {
                let fix = "see its log, and check `healthCheck.path`";
                (
                    Verdict::NotReady,
                    "L7STS",
                    format!("{}; {fix}", answered(code)),
                )
            }
            None => {
                let reason = self.reason.replace("the apiserver", "the backend");
                (
                    self.verdict,
                    self.code,
                    reason.replace("an apiserver", "the right port"),
                )
            }
        };
        Self {
            verdict,
            code,
            reason,
            ..self
        }
    }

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
