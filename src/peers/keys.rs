//! Turns secrets into TLS 1.3 identities: raw Ed25519 public keys (RFC 7250), the same on each node.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::{hkdf, hmac};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};

use crate::config::Secret;

/// A release that changes the wire incompatibly offers its own name beside this one.
const PROTOCOL: &[u8] = b"kubeha-lb/1";
const SALT: &[u8] = b"kubeha-lb peer channel";
/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410 §7).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// Keying material that is unique to one direction of one connection.
pub type Binding = [u8; 32];

pub struct Keys {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
    proof_keys: Vec<hmac::Key>,
}

impl Keys {
    /// Presents the first secret's key, and accepts the key of any. `None` without a secret.
    pub fn derive(secrets: &[Secret]) -> Option<Self> {
        let identities: Vec<_> = secrets.iter().map(identity).collect();
        let ours = identities.first()?;
        let provider = crate::crypto::provider();
        let verifier = Arc::new(KnownKeys {
            accepted: identities.iter().map(|key| key.cert[0].clone()).collect(),
            provider: provider.clone(),
        });

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring supports TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                ours.clone(),
            )));
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring supports TLS 1.3")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(
                ours.clone(),
            )));
        client.alpn_protocols = vec![PROTOCOL.to_vec()];
        server.alpn_protocols = vec![PROTOCOL.to_vec()];
        // A resumed session would skip the check of the key.
        client.resumption = Resumption::disabled();
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;

        let proof_key = |secret| hmac::Key::new(hmac::HMAC_SHA256, &expand(secret, b"proof"));
        Some(Self {
            client: Arc::new(client),
            server: Arc::new(server),
            proof_keys: secrets.iter().map(proof_key).collect(),
        })
    }

    /// Shows each secret that we know, so that a connection outlives the secret that opened it.
    pub fn prove(&self, binding: &Binding) -> Vec<String> {
        let prove = |key| BASE64.encode(hmac::sign(key, binding));
        self.proof_keys.iter().map(prove).collect()
    }

    pub fn accepts(&self, binding: &Binding, proofs: &[String]) -> bool {
        let mut tags = proofs.iter().filter_map(|proof| BASE64.decode(proof).ok());
        tags.any(|tag| {
            let matches = |key| hmac::verify(key, binding, &tag).is_ok();
            self.proof_keys.iter().any(matches)
        })
    }
}

fn expand(secret: &Secret, purpose: &[u8]) -> [u8; 32] {
    let mut bytes = [0; 32];
    hkdf::Salt::new(hkdf::HKDF_SHA256, SALT)
        .extract(secret.expose().as_bytes())
        .expand(&[purpose], hkdf::HKDF_SHA256)
        .and_then(|output| output.fill(&mut bytes))
        .expect("SHA-256 yields 32 bytes");
    bytes
}

fn identity(secret: &Secret) -> Arc<CertifiedKey> {
    let pkcs8 = [PKCS8_PREFIX, &expand(secret, b"identity")].concat();
    let key = rustls::crypto::ring::sign::any_eddsa_type(&pkcs8.into())
        .expect("any 32 bytes are an Ed25519 seed");
    let public = key.public_key().expect("an Ed25519 key has a public half");
    Arc::new(CertifiedKey::new(vec![public.to_vec().into()], key))
}

/// Judges both clients and servers.
#[derive(Debug)]
struct KnownKeys {
    accepted: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl KnownKeys {
    fn check_key(&self, key: &CertificateDer) -> Result<(), Error> {
        if self.accepted.iter().any(|known| known[..] == key[..]) {
            return Ok(());
        }
        // rustls sends this as `access_denied`, from which the other side learns the cause.
        Err(CertificateError::ApplicationVerificationFailure.into())
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KnownKeys {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key)
            .map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for KnownKeys {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key)
            .map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
