//! The cryptography behind every TLS connection that we make.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, and builds statically"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        // The first is what a client offers, and P-384 costs both sides milliseconds on each check.
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..ring::default_provider()
    })
}
