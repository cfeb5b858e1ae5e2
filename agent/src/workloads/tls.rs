//! HTTPS: whom to trust, and what to say when a server's certificate is not trusted.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

/// A connector that trusts `ca_file` and the host's store. `store_file` and `store_dir` take the place of that store.
pub fn connector(ca_file: Option<&Path>, store_file: Option<&Path>, store_dir: Option<&Path>) -> Result<TlsConnector> {
    let store = match (store_file, store_dir) {
        (None, None) => rustls_native_certs::load_native_certs(),
        _ => rustls_native_certs::load_certs_from_paths(store_file, store_dir),
    };
    let own = ca_file.map(read_certificates).transpose()?.unwrap_or_default();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(store.certs.into_iter().chain(own.iter().cloned()));
    ensure!(!roots.is_empty(), "the host trusts no authority; install its ca-certificates package, or set `ca_file`");
    // rustls prefers aws-lc, which `cargo install` could not build without cmake.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let by_authority = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let verifier = Arc::new(Verifier { by_authority, own });
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()).into())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.with_context(|| format!("cannot read the `ca_file` {} on the host", path.display()))?;
    ensure!(!certificates.is_empty(), "the `ca_file` {} has no certificate in PEM form", path.display());
    Ok(certificates)
}

/// `openssl req -x509` makes a certificate that is its own authority. webpki refuses that as a server's, but only
/// after it has checked the dates.
fn is_its_own_authority(error: &CertificateError) -> bool {
    matches!(error, CertificateError::Other(other) if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}

/// Verifies as rustls does, but also accepts a self-signed certificate that is itself in `ca_file`, as curl does.
#[derive(Debug)]
struct Verifier {
    by_authority: Arc<WebPkiServerVerifier>,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.by_authority.verify_server_cert(certificate, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(error)) if is_its_own_authority(&error) && self.own.contains(certificate) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}

/// The cause and the fix, if a handshake failed in a way that trying again would not change.
pub fn refusal(error: &io::Error) -> Option<String> {
    use CertificateError::*;
    const UNKNOWN: &str = "has a certificate from an unknown authority; name that authority's certificate in `ca_file`";
    Some(match error.get_ref()?.downcast_ref::<Error>()? {
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "has an expired certificate; renew it, or check the host's clock".into()
        }
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "has a certificate that is not valid yet; check the host's clock".into()
        }
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => UNKNOWN.into(),
        Error::InvalidCertificate(error) if is_its_own_authority(error) => UNKNOWN.into(),
        Error::InvalidCertificate(error @ (NotValidForName | NotValidForNameContext { .. })) => {
            format!("has a certificate for another name; give `url` one of its subjectAltName ({error})")
        }
        Error::InvalidMessage(_) => "does not speak TLS; write its `url` with http://".into(),
        other => format!("refused the TLS handshake: {other}"),
    })
}
