//! Trusting a server whose certificate is its own, or comes from a lab's own authority.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Accepts a server that has one of the certificates, or one that they have signed for its name. The usual check alone
/// refuses what `openssl req -x509` makes, as that certificate calls itself an authority.
#[derive(Debug)]
struct Verifier {
    certificates: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

/// Settings that trust the certificates in the PEM text, and no others. `None` if it has none that can be read.
pub(super) fn trusting(pem: &str) -> Option<ClientConfig> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(certificates.iter().cloned());
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far smaller than aws-lc")]
    let provider = Arc::new(ring::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(authorities.into(), provider.clone()).build().ok()?;
    let settings = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok()?;
    Some(
        settings
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { certificates, usual }))
            .with_no_client_auth(),
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        revocation: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.certificates.iter().any(|known| known == own) {
            return Ok(ServerCertVerified::assertion());
        }
        self.usual.verify_server_cert(own, intermediates, name, revocation, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
