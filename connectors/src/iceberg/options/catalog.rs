//! The options that say where a catalog is, and how it and its files are reached.

use tamias_runtime::internal::options::is_secret;
use tamias_runtime::options::{Options, local_path};
use tamias_runtime::{Error, Result};
use ureq::http::Uri;

use super::{CATALOG_DATABASE, CATALOG_NAME, CATALOG_TABLE, HIDDEN_PARTITIONS, SOURCE_CATALOG};
use crate::s3;

pub(crate) const WAREHOUSE: &str = "warehouse";

/// Keys, and prefixes that end in a dot or a dash, which belong to a catalog. No table keeps them as its properties.
const CATALOG_KEYS: [&str; 38] = [
    "connector",
    "property-version",
    "catalog-type",
    "catalog-impl",
    CATALOG_NAME,
    CATALOG_DATABASE,
    CATALOG_TABLE,
    SOURCE_CATALOG,
    HIDDEN_PARTITIONS,
    "default-database",
    "base-namespace",
    WAREHOUSE,
    "uri",
    "prefix",
    "token",
    "token-",
    "credential",
    "oauth2-server-uri",
    "scope",
    "audience",
    "resource",
    "header.",
    "rest.",
    "rest-",
    "io-impl",
    "s3.",
    "s3a.",
    "presto.s3.",
    "client.",
    "fs.",
    "hadoop.",
    "table-default.",
    "table-override.",
    // These tune Iceberg's own client.
    "cache-enabled",
    "cache.",
    "clients",
    "http-client.",
    "snapshot-loading-mode",
];

/// The classes of `io-impl` that read the local disk and S3.
const FILE_IO_CLASSES: [&str; 3] = [".S3FileIO", ".HadoopFileIO", ".ResolvingFileIO"];

/// Iceberg's names for the options of S3, where a session has others.
const S3_NAMES: [(&str, &str); 3] = [
    ("s3.access-key-id", "s3.access-key"),
    ("s3.secret-access-key", "s3.secret-key"),
    ("client.region", "s3.endpoint.region"),
];
const S3_KEYS: [&str; 3] = ["s3.access-key", "s3.secret-key", "s3.session.token"];

#[derive(Clone)]
pub(crate) struct CatalogOptions {
    pub(crate) kind: CatalogKind,
    pub(crate) base_namespace: Vec<String>,
    /// All of them, with each `${env:NAME}` replaced.
    pub(crate) given: Options,
    /// The session's options for S3, which count where the catalog has none.
    session: Options,
}

/// Neither address ends in a slash.
#[derive(Clone)]
pub(crate) enum CatalogKind {
    Hadoop { warehouse: String },
    Rest { uri: String },
}

impl CatalogOptions {
    /// Takes those of `options` that belong to a catalog.
    pub(crate) fn new(options: &Options, session: &Options) -> Result<Self> {
        let given: Options = options.iter().filter(|(key, _)| is_catalog_key(key)).collect();
        let required = |key: &str| {
            let value = given.text(key).map(str::trim).filter(|value| !value.is_empty());
            value.ok_or_else(|| Error::invalid_option(format!("the required option `{key}` is missing")))
        };
        let kind = match catalog_type(&given)?.as_str() {
            "hadoop" => CatalogKind::Hadoop { warehouse: warehouse_uri(required(WAREHOUSE)?)? },
            "rest" => CatalogKind::Rest { uri: server_address("uri", required("uri")?)? },
            other => {
                return Err(Error::unsupported(format!("the Iceberg catalog `{other}`"))
                    .help("`catalog-type` may be 'hadoop' or 'rest'. Glue and Hive 4.1 can both be reached as 'rest'"));
            }
        };
        if let Some(class) = given.text("io-impl")
            && !FILE_IO_CLASSES.iter().any(|known| class.ends_with(known))
        {
            return Err(Error::unsupported(format!("`io-impl` = '{class}'"))
                .help("files may be on the local disk or on S3"));
        }
        let levels = given.text("base-namespace").into_iter().flat_map(|levels| levels.split('.'));
        let is_for_s3 = |key: &str| key.contains("s3.") || key.contains("s3a.");
        let own = Self {
            kind,
            base_namespace: levels.filter(|level| !level.is_empty()).map(str::to_owned).collect(),
            session: session.iter().filter(|(key, _)| is_for_s3(key)).collect(),
            given,
        };
        own.s3_options(&own.given).map(|_| own)
    }

    /// The options for a client of S3: those among a catalog's `settings`, over those of the session.
    pub(crate) fn s3_options(&self, settings: &Options) -> Result<Options> {
        let mut own = Options::default();
        for (key, value) in settings.iter() {
            let key = key.strip_prefix("hadoop.").unwrap_or(key);
            let is_off = ["false", "none"].iter().any(|off| value.eq_ignore_ascii_case(off));
            if key.starts_with("client.assume-role.") || (key == "s3.remote-signing-enabled" && !is_off) {
                return Err(Error::unsupported(format!("the option `{key}`"))
                    .help("give the catalog keys for S3, or have its server lend them"));
            }
            match S3_NAMES.iter().find(|(name, _)| *name == key) {
                Some((_, name)) => own.set(*name, value),
                None if key == "s3.sse.type" && is_off => {}
                None if s3::options::without_prefix(key).is_some() => {
                    own.set(s3::options::own_key(key).unwrap_or(key), value);
                }
                None => {}
            }
        }
        // A token belongs to its keys, so those of the catalog and of the session are not mixed.
        let has_keys = S3_KEYS.iter().any(|key| own.text(key).is_some());
        for (key, value) in self.session.iter() {
            let key = s3::options::own_key(key).unwrap_or(key);
            if own.text(key).is_none() && !(has_keys && S3_KEYS.contains(&key)) {
                own.set(key, value);
            }
        }
        Ok(own)
    }
}

/// Any secret counts as one, since all readers of a table see its properties. Those under `write.` may end in a column's name.
pub(crate) fn is_catalog_key(key: &str) -> bool {
    (is_secret(key) && !key.starts_with("write."))
        || CATALOG_KEYS
            .iter()
            .any(|known| key == *known || (known.ends_with(['.', '-']) && key.starts_with(known)))
}

/// The type in lower case, or the class that stands for one.
fn catalog_type(given: &Options) -> Result<String> {
    match (given.text("catalog-type"), given.text("catalog-impl")) {
        (Some(name), None) => Ok(name.trim().to_lowercase()),
        (None, Some("org.apache.iceberg.hadoop.HadoopCatalog")) => Ok("hadoop".to_owned()),
        (None, Some("org.apache.iceberg.rest.RESTCatalog")) => Ok("rest".to_owned()),
        (None, Some(class)) => Ok(class.to_owned()),
        (Some(_), Some(_)) => {
            Err(Error::invalid_option("`catalog-type` and `catalog-impl` are both set").help("keep one"))
        }
        (None, None) => {
            Err(Error::unsupported("the Iceberg catalog `hive`, which is what no `catalog-type` means")
                .help("set `catalog-type` to 'hadoop' or 'rest'"))
        }
    }
}

/// A URI keeps its scheme, by which other engines choose their client. A path becomes absolute.
fn warehouse_uri(text: &str) -> Result<String> {
    s3::storage_path(text)?;
    match text.contains(":/") {
        true => Ok(text.trim_end_matches('/').to_owned()),
        false => Ok(local_path(text)?.display().to_string()),
    }
}

/// The value of an option that is the URL of a server, without a slash at its end.
pub(crate) fn server_address(key: &str, text: &str) -> Result<String> {
    let is_plain = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.authority().is_some_and(|authority| !authority.as_str().contains('@'))
            && uri.query().is_none()
    };
    match text.trim().parse::<Uri>() {
        Ok(uri) if is_plain(&uri) => Ok(text.trim().trim_end_matches('/').to_owned()),
        _ => Err(Error::invalid_option(format!("`{key}` is not the address of a server"))
            .help("write it as `http://host:8181` or `https://host/path`, without a password")),
    }
}
