//! The cryptography behind every TLS connection that we make.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, and builds statically"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
