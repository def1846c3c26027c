//! The TLS side of a check: whom it trusts, and whom it claims to be.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, RootCertStore};

use super::validity::Validity;
use crate::config::HealthCheck;
use crate::model::Trouble;

const MAX_PEM_BYTES: usize = 1 << 20;
/// Every apiserver's certificate has this name, though not always the address that we dial.
const APISERVER_NAME: &str = "kubernetes";

/// The text of the files that the checks use.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Credentials {
    ca: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Credentials {
    pub fn read(settings: &HealthCheck) -> anyhow::Result<Self> {
        let read = |setting: &str, path: Option<&Path>| {
            let text = path.map(|path| {
                crate::text::read(path, MAX_PEM_BYTES).with_context(|| {
                    let path = path.display();
                    format!("cannot read `healthCheck.{setting}` {path}; correct the path")
                })
            });
            text.transpose()
        };
        Ok(Self {
            ca: read("caFile", settings.ca_file.as_deref())?,
            certificate: read("certFile", settings.cert_file.as_deref())?,
            key: read("keyFile", settings.key_file.as_deref())?,
        })
    }
}

pub(super) struct Tls {
    pub client: Arc<ClientConfig>,
    roots: Option<RootCertStore>,
    own_dates: Option<Validity>,
    ca_dates: Vec<Validity>,
}

impl Tls {
    pub fn new(credentials: &Credentials) -> anyhow::Result<Self> {
        let roots = credentials.ca.as_deref().map(roots).transpose()?;
        let builder = crate::crypto::accepting_any_chain(roots.is_some())?;
        let mut client = match &credentials.certificate {
            Some(certificate) => {
                let key = credentials.key.as_ref().unwrap_or(certificate);
                // The parser's own error may quote the key.
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context(
                    "`healthCheck.keyFile` holds no private key; give an unencrypted one, in PEM",
                )?;
                builder
                    .with_client_auth_cert(certificates("certFile", certificate)?, key)
                    .context(
                        "`healthCheck.keyFile` does not fit `certFile`; give a matching pair",
                    )?
            }
            None => builder.with_no_client_auth(),
        };
        // A resumed session would hide a renewed certificate.
        client.resumption = Resumption::disabled();
        let client = Arc::new(client);
        Ok(Self {
            client,
            roots,
            own_dates: dates(credentials.certificate.as_deref()).next(),
            ca_dates: dates(credentials.ca.as_deref()).collect(),
        })
    }

    /// What is wrong with the dates of `certFile` and `caFile` at `time`, and the fix.
    pub fn out_of_date(&self, time: i64) -> Vec<String> {
        let own = (self.own_dates.as_ref()).and_then(|dates| dates.trouble_at(time));
        // While a CA is rotated, the file holds the old one beside the new.
        let ca = self.ca_dates.iter().map(|dates| dates.trouble_at(time));
        let files = [
            (
                "certFile",
                own,
                "apiservers refuse it and their readiness can't be read",
            ),
            (
                "caFile",
                ca.min().flatten(),
                "clients that trust it refuse every apiserver",
            ),
        ];
        let describe = |(setting, trouble, effect): (&str, Option<Trouble>, &str)| {
            let (state, fix) = match trouble? {
                Trouble::CertificateExpired => ("has expired", "renew it"),
                _ => ("is not valid yet", "check this host's clock"),
            };
            Some(format!(
                "`healthCheck.{setting}` {state}, so {effect}; {fix}"
            ))
        };
        files.into_iter().filter_map(describe).collect()
    }

    /// Checks a finished handshake's chain against `caFile`, if there is one.
    pub fn verify(&self, chain: &[CertificateDer], name: &ServerName) -> Result<(), rustls::Error> {
        let Some(roots) = &self.roots else {
            return Ok(());
        };
        let parts = chain.split_first();
        let (leaf, intermediates) = parts.ok_or(rustls::Error::NoCertificatesPresented)?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        let (now, algorithms) = (
            UnixTime::now(),
            self.client
                .crypto_provider()
                .signature_verification_algorithms
                .all,
        );
        verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, algorithms)?;
        let apiserver = ServerName::try_from(APISERVER_NAME).expect("it is a valid DNS name");
        verify_server_name(&leaf, &apiserver).or_else(|_| verify_server_name(&leaf, name))
    }
}

fn certificates(setting: &str, pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = found.unwrap_or_default();
    ensure!(
        !found.is_empty(),
        "`healthCheck.{setting}` holds no readable certificate; \
         give a PEM file, which has a line -----BEGIN CERTIFICATE-----"
    );
    Ok(found)
}

fn dates(pem: Option<&str>) -> impl Iterator<Item = Validity> {
    let found = CertificateDer::pem_slice_iter(pem.unwrap_or_default().as_bytes());
    found.filter_map(|der| Validity::of(&der.ok()?))
}

fn roots(pem: &str) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates("caFile", pem)? {
        roots.add(certificate).context(
            "`healthCheck.caFile` holds a damaged certificate; copy the cluster's ca.crt again",
        )?;
    }
    Ok(roots)
}
