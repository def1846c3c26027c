//! What lets a node join. No error here repeats a token or key, since it may be nearly right.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, ensure};
use x509_parser::pem::Pem;

use crate::bootstrap::sha256_hex;
use crate::config::Secret;

const MAX_CA_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default)]
pub struct Credentials {
    pub token: Option<Token>,
    pub certificate_key: Option<CertificateKey>,
    pub ca_hashes: Vec<CaHash>,
}

/// A bootstrap token.
#[derive(Debug, Clone)]
pub struct Token(pub(super) Secret);

impl FromStr for Token {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_part = |part: &str, length| part.len() == length && part.chars().all(allowed);
        let parts = text.split_once('.');
        ensure!(
            parts.is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16)),
            "the token is malformed: it must be 6 lower-case letters or digits, a dot, \
             and 16 more; make one on a master with `kubeadm token create`"
        );
        Ok(Self(Secret::new(text)))
    }
}

/// The key that encrypts the cluster's uploaded certificates.
#[derive(Debug, Clone)]
pub struct CertificateKey(pub(super) Secret);

impl FromStr for CertificateKey {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let digits = hex_256(text).context(
            "the certificate key is malformed: it must be 64 hex digits; take the last line \
             that `kubeadm init phase upload-certs --upload-certs` prints on a master",
        )?;
        Ok(Self(Secret::new(digits)))
    }
}

/// Pins a CA by its public key, so that it outlasts a renewal of the certificate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CaHash(pub(super) String);

impl CaHash {
    /// One hash for each certificate: a file has two while its CA is being replaced.
    pub fn of_file(path: &Path) -> anyhow::Result<Vec<Self>> {
        let hashes = crate::text::read(path, MAX_CA_FILE_BYTES)
            .map_err(anyhow::Error::from)
            .and_then(|text| Self::of_pem(&text));
        hashes.with_context(|| {
            format!(
                "cannot use {} as the CA certificate; pass --ca-cert with a copy of a master's \
                 /etc/kubernetes/pki/ca.crt, or pass --ca-cert-hash",
                path.display()
            )
        })
    }

    fn of_pem(text: &str) -> anyhow::Result<Vec<Self>> {
        let mut hashes = Vec::new();
        for block in Pem::iter_from_buffer(text.as_bytes()) {
            let block = block.ok().context("it is not valid PEM")?;
            if block.label != "CERTIFICATE" {
                continue;
            }
            let certificate = block.parse_x509().ok().context("it is damaged")?;
            ensure!(certificate.is_ca(), "it is not a CA's certificate");
            let digits = sha256_hex(certificate.public_key().raw);
            hashes.push(Self(format!("sha256:{digits}")));
        }
        ensure!(!hashes.is_empty(), "it holds no PEM certificate");
        Ok(hashes)
    }
}

impl FromStr for CaHash {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let digits = hex_256(text.trim().trim_start_matches("sha256:")).context(
            "the CA hash is malformed: it must be `sha256:` and 64 hex digits; \
             pass --ca-cert FILE to have it computed",
        )?;
        Ok(Self(format!("sha256:{digits}")))
    }
}

fn hex_256(text: &str) -> Option<String> {
    let digits = text.trim().to_ascii_lowercase();
    (digits.len() == 64 && digits.chars().all(|c| c.is_ascii_hexdigit())).then_some(digits)
}
