//! TLS for PostgreSQL, by the `ssl*` parameters of its JDBC driver.

use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{ConnectConfiguration, SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::MakeTlsConnector;
use tamias_runtime::options::{local_path, parse};
use tamias_runtime::{Error, Result};
use tokio_postgres::config::SslMode;

use crate::db::url::Parameters;

/// Where systems keep the authorities that they trust. An OpenSSL that is built in does not know.
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub(super) struct Tls {
    pub(super) mode: SslMode,
    check: Check,
    /// The authorities to trust, in place of the system's.
    roots: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    key_password: String,
}

/// What is verified of the server.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    Nothing,
    Authority,
    Name,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Factory {
    LibPq,
    /// Java's own factory verifies the authority in every mode, and does not know `root.crt`.
    Java,
    NonValidating,
}

impl Tls {
    pub(super) fn new(parameters: &Parameters<'_>) -> Result<Self> {
        let modes = |text: &str| {
            let choices = [
                ("disable", (SslMode::Disable, Check::Nothing)),
                ("allow", (SslMode::Prefer, Check::Nothing)),
                ("prefer", (SslMode::Prefer, Check::Nothing)),
                ("require", (SslMode::Require, Check::Nothing)),
                ("verify-ca", (SslMode::Require, Check::Authority)),
                ("verify-full", (SslMode::Require, Check::Name)),
            ];
            parse::one_of(text, &choices)
        };
        let factories = |text: &str| {
            let choices = [
                ("org.postgresql.ssl.LibPQFactory", Factory::LibPq),
                ("org.postgresql.ssl.DefaultJavaSSLFactory", Factory::Java),
                ("org.postgresql.ssl.NonValidatingFactory", Factory::NonValidating),
            ];
            parse::one_of(text, &choices)
        };
        let default = match parameters.flag("ssl")? {
            Some(true) => (SslMode::Require, Check::Name),
            _ => (SslMode::Prefer, Check::Nothing),
        };
        let (mode, check) = parameters.get("sslmode", modes)?.unwrap_or(default);
        let file = |key, usual: &str| {
            let usual = std::env::home_dir().map(|home| home.join(".postgresql").join(usual));
            let given = parameters.text(key).map(local_path).transpose()?;
            Ok::<_, Error>(given.or(usual.filter(|path| path.exists())))
        };
        let factory = parameters.get("sslfactory", factories)?.unwrap_or(Factory::LibPq);
        let has_roots = factory != Factory::Java || parameters.text("sslrootcert").is_some();
        Ok(Self {
            mode,
            check: match (factory, check) {
                (Factory::NonValidating, _) => Check::Nothing,
                (Factory::Java, Check::Nothing) if mode != SslMode::Disable => Check::Authority,
                _ => check,
            },
            roots: match file("sslrootcert", "root.crt")? {
                roots if has_roots => roots,
                _ => None,
            },
            certificate: file("sslcert", "postgresql.crt")?,
            key: file("sslkey", "postgresql.pk8")?,
            key_password: parameters.text("sslpassword").unwrap_or_default().to_owned(),
        })
    }

    pub(super) fn connector(&self) -> Result<MakeTlsConnector> {
        let mut connector = MakeTlsConnector::new(self.context()?);
        let checks_name = self.check == Check::Name;
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(connector)
    }

    /// As [`connector`](Self::connector), for one connection that blocks.
    pub(super) fn blocking_connector(&self) -> Result<ConnectConfiguration> {
        let connection = self
            .context()?
            .configure()
            .map_err(|cause| Error::internal(format!("cannot set up TLS: {cause}")))?;
        Ok(connection.verify_hostname(self.check == Check::Name))
    }

    /// The files are read for each connection, so that they can be renewed.
    fn context(&self) -> Result<SslConnector> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())
            .map_err(|cause| Error::internal(format!("cannot set up TLS: {cause}")))?;
        let system_roots = || {
            let chosen = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
            chosen.or_else(|| SYSTEM_ROOTS.iter().map(PathBuf::from).find(|path| path.exists()))
        };
        if self.check == Check::Nothing {
            builder.set_verify(SslVerifyMode::NONE);
        } else if let Some(path) = self.roots.clone().or_else(system_roots) {
            load(&path, "sslrootcert", |bytes| {
                let mut store = X509StoreBuilder::new()?;
                certificates(bytes)?.into_iter().try_for_each(|certificate| store.add_cert(certificate))?;
                builder.set_verify_cert_store(store.build())
            })?;
        }
        if self.mode != SslMode::Disable {
            self.identify(&mut builder)?;
        }
        Ok(builder.build())
    }

    /// Adds the client's certificate and key. The key is PKCS 8, as PEM or DER, or PKCS 12 with its certificate.
    fn identify(&self, builder: &mut SslConnectorBuilder) -> Result<()> {
        if let Some(path) = &self.certificate {
            load(path, "sslcert", |bytes| add_chain(builder, certificates(bytes)?))?;
        }
        let Some(path) = &self.key else { return Ok(()) };
        load(path, "sslkey", |bytes| {
            let password = self.key_password.replace('\0', "");
            if let Ok(archive) = Pkcs12::from_der(bytes) {
                let archive = archive.parse2(&password)?;
                add_chain(builder, archive.cert.into_iter().chain(archive.ca.into_iter().flatten()))?;
                return archive.pkey.iter().try_for_each(|key| builder.set_private_key(key));
            }
            let key = PKey::private_key_from_pem_passphrase(bytes, password.as_bytes())
                .or_else(|_| PKey::private_key_from_der(bytes))
                .or_else(|_| PKey::private_key_from_pkcs8_passphrase(bytes, password.as_bytes()))?;
            builder.set_private_key(&key)
        })
    }
}

fn add_chain(
    builder: &mut SslConnectorBuilder,
    chain: impl IntoIterator<Item = X509>,
) -> Result<(), ErrorStack> {
    chain.into_iter().enumerate().try_for_each(|(index, certificate)| match index {
        0 => builder.set_certificate(&certificate),
        _ => builder.add_extra_chain_cert(certificate),
    })
}

/// Reads one or more certificates in PEM, or one in DER.
fn certificates(bytes: &[u8]) -> Result<Vec<X509>, ErrorStack> {
    match X509::stack_from_pem(bytes)? {
        all if all.is_empty() => X509::from_der(bytes).map(|one| vec![one]),
        all => Ok(all),
    }
}

fn load(path: &Path, parameter: &str, take: impl FnOnce(&[u8]) -> Result<(), ErrorStack>) -> Result<()> {
    let unusable = |cause: &str| {
        Error::invalid_option(format!("cannot use `{}` as the URL's {parameter}: {cause}", path.display()))
    };
    let bytes = std::fs::read(path).map_err(|cause| unusable(&cause.to_string()))?;
    take(&bytes).map_err(|cause| {
        unusable(cause.errors().last().and_then(|error| error.reason()).unwrap_or("it is not valid"))
            .help("certificates are PEM or DER; a key is PKCS 8 or PKCS 12, with sslpassword if it has one")
    })
}
