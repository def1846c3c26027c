//! The dates of certificates. Times are in seconds since 1970.

use std::ops::Range;

use crate::model::Trouble;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Validity(pub Range<i64>);

impl Validity {
    pub fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let dates = certificate.validity();
        Some(Self(
            dates.not_before.timestamp()..dates.not_after.timestamp(),
        ))
    }

    pub fn trouble_at(&self, time: i64) -> Option<Trouble> {
        match time {
            _ if self.0.contains(&time) => None,
            _ if time >= self.0.end => Some(Trouble::CertificateExpired),
            _ => Some(Trouble::CertificateNotYetValid),
        }
    }
}
