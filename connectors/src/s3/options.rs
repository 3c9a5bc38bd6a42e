//! The session's options for S3, under all the names that Flink's clients know.

use std::time::Duration;

use tamias_runtime::options::{AnyOption, ConfigOption, parse};

const fn text(key: &'static str, doc: &'static str) -> ConfigOption<String> {
    ConfigOption { key, default: None, parse: |text| Ok(text.trim().to_owned()), doc }
}

pub(super) const ACCESS_KEY: ConfigOption<String> =
    text("s3.access-key", "The id of the key for [S3](s3.md). By default `AWS_ACCESS_KEY_ID`.");
pub(super) const SECRET_KEY: ConfigOption<String> =
    text("s3.secret-key", "Its secret. By default `AWS_SECRET_ACCESS_KEY`.");
pub(super) const SESSION_TOKEN: ConfigOption<String> =
    text("s3.session.token", "The token of a temporary key. By default `AWS_SESSION_TOKEN`.");
pub(super) const ENDPOINT: ConfigOption<String> =
    text("s3.endpoint", "The server, if it is not Amazon's. By default `AWS_ENDPOINT_URL`.");
pub(super) const REGION: ConfigOption<String> =
    text("s3.endpoint.region", "The bucket's region. By default `AWS_REGION`, or else `us-east-1`.");
pub(super) const PATH_STYLE: ConfigOption<bool> = ConfigOption {
    key: "s3.path.style.access",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether the bucket is in the path of each request, rather than in the name of its host.",
};
pub(super) const USES_TLS: ConfigOption<bool> = ConfigOption {
    key: "s3.connection.ssl.enabled",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Whether an endpoint without a scheme is reached by HTTPS.",
};
pub(super) const RETRY_TIMEOUT: ConfigOption<Duration> = ConfigOption {
    key: "tamias.s3.retry-timeout",
    default: Some("2 min"),
    parse: parse::duration,
    doc: "How long a job that reads or writes a table on S3 [waits for the store](s3.md#outages) to come back.",
};

/// The options for S3.
pub const OPTIONS: &[&dyn AnyOption] =
    &[&ACCESS_KEY, &SECRET_KEY, &SESSION_TOKEN, &ENDPOINT, &REGION, &PATH_STYLE, &USES_TLS, &RETRY_TIMEOUT];

const PREFIXES: [&str; 4] = ["s3.", "s3a.", "fs.s3a.", "presto.s3."];

/// What else may follow a prefix, each with the key that it stands for.
const OTHER_NAMES: [(&str, &str); 6] = [
    ("access.key", ACCESS_KEY.key),
    ("secret.key", SECRET_KEY.key),
    ("session-token", SESSION_TOKEN.key),
    ("region", REGION.key),
    ("path-style-access", PATH_STYLE.key),
    ("ssl.enabled", USES_TLS.key),
];

/// The key among [`OPTIONS`] that `key` is, or is another name of.
pub fn own_key(key: &str) -> Option<&'static str> {
    let name = without_prefix(key)?;
    let own = OPTIONS.iter().filter_map(|option| Some((without_prefix(option.key())?, option.key())));
    own.chain(OTHER_NAMES).find(|(known, _)| *known == name).map(|(_, key)| key)
}

pub(crate) fn without_prefix(key: &str) -> Option<&str> {
    PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))
}
