//! HTTPS, with a certificate and a key from files.

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslAcceptor, SslMethod};
use openssl::x509::X509;
use tamias_table_api::internal::TlsFiles;
use tamias_table_api::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

/// A connection, with or without TLS.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Tls(SslAcceptor);

impl Tls {
    pub(super) fn load(files: &TlsFiles) -> Result<Self> {
        let read = |path: &std::path::Path| {
            std::fs::read(path)
                .map_err(|cause| Error::io(format_args!("cannot read `{}`", path.display()), &cause))
        };
        let chain = X509::stack_from_pem(&read(&files.certificate)?).unwrap_or_default();
        let Some((certificate, issuers)) = chain.split_first() else {
            return Err(Error::invalid_option(format!(
                "`{}` has no certificate in PEM",
                files.certificate.display()
            )));
        };
        // Without a passphrase of its own, OpenSSL would ask the terminal for one.
        let key = PKey::private_key_from_pem_passphrase(&read(&files.key)?, b"").map_err(|_| {
            Error::invalid_option(format!(
                "`{}` has no private key in PEM, or one with a passphrase",
                files.key.display()
            ))
        })?;
        let build = || {
            let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
            acceptor.set_certificate(certificate)?;
            issuers.iter().try_for_each(|issuer| acceptor.add_extra_chain_cert(issuer.clone()))?;
            acceptor.set_private_key(&key)?;
            acceptor.check_private_key().map(|()| Self(acceptor.build()))
        };
        build().map_err(|cause| {
            let reason =
                cause.errors().first().and_then(|error| error.reason()).unwrap_or("OpenSSL refuses them");
            let (certificate, key) = (files.certificate.display(), files.key.display());
            Error::invalid_option(format!(
                "cannot use the certificate in `{certificate}` with the key in `{key}`: {reason}"
            ))
        })
    }

    /// The handshake is a part of the first read, so a client that stalls in it holds no other up.
    pub(super) fn wrap(&self, stream: TcpStream) -> Result<Box<dyn Stream>, ErrorStack> {
        let mut ssl = Ssl::new(self.0.context())?;
        ssl.set_accept_state();
        Ok(Box::new(SslStream::new(ssl, stream)?))
    }
}
