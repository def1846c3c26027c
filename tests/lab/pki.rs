//! One certificate authority for all the labs of a process.

use std::sync::{Arc, LazyLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustls::crypto::ring::kx_group;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// A name in every server certificate, which the lab's client verifies.
pub(super) const SERVER_NAME: &str = "kubernetes";

pub fn ca() -> &'static Authority {
    static CA: LazyLock<Authority> = LazyLock::new(Authority::new);
    &CA
}

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    client_config: Arc<ClientConfig>,
}

impl Authority {
    fn new() -> Self {
        let mut params = subject("lab-ca", Vec::new());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, new_key()).expect("a valid CA");
        let mut roots = RootCertStore::empty();
        roots.add(issuer.der().clone()).expect("a valid root");
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has them")
            .with_root_certificates(roots);
        let mut config = config.with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Self {
            issuer,
            client_config: Arc::new(config),
        }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn client_config(&self) -> Arc<ClientConfig> {
        self.client_config.clone()
    }

    /// A server certificate for these host names and addresses.
    pub fn server(&self, names: impl IntoIterator<Item = impl ToString>) -> Identity {
        let names = names.into_iter().map(|name| name.to_string());
        let names = names.chain([SERVER_NAME.to_owned()]).collect();
        self.sign(&subject("kube-apiserver", names))
    }

    /// A client certificate that Kubernetes treats as an administrator's.
    pub fn administrator(&self) -> Identity {
        let mut params = subject("admin", Vec::new());
        let name = &mut params.distinguished_name;
        name.push(DnType::OrganizationName, "system:masters");
        self.sign(&params)
    }

    pub fn sign(&self, params: &CertificateParams) -> Identity {
        let key = new_key();
        let certificate = params.signed_by(&key, &self.issuer).expect("valid params");
        Identity { certificate, key }
    }
}

pub struct Identity {
    pub certificate: rcgen::Certificate,
    pub key: KeyPair,
}

impl Identity {
    pub fn server_config(&self) -> Arc<ServerConfig> {
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has them")
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.der().clone()], key);
        Arc::new(config.expect("the key matches its certificate"))
    }
}

#[expect(deprecated, reason = "the lab needs no post-quantum key exchange")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // The default prefers P-384, at several milliseconds a handshake.
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    provider.into()
}

/// P-256, because a handshake with the default P-384 takes enough CPU to distort timings.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("the system has randomness")
}

fn subject(common_name: &str, names: Vec<String>) -> CertificateParams {
    let mut params = CertificateParams::new(names).expect("ASCII names");
    params.distinguished_name = DistinguishedName::new();
    let name = &mut params.distinguished_name;
    name.push(DnType::CommonName, common_name);
    params
}
