//! Makes the client of a bucket from a session's options and the `AWS_` variables. An option comes before a variable.

use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, RetryConfig};
use reqwest::Url;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::options::*;

/// The least wait before a request is repeated. One that has taken less was made only once.
pub(super) const FIRST_BACKOFF: Duration = Duration::from_millis(100);

/// A request is tried for a few seconds. Beyond that, the job's own settings say how long an outage may last.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: FIRST_BACKOFF, max_backoff: Duration::from_secs(1), base: 3.0 },
    max_retries: 8,
    retry_timeout: Duration::from_secs(20),
};

/// A request fails if the store says nothing for this long.
const SILENCE: Duration = Duration::from_secs(30);

/// Parts of the names of Flink's options that would change who writes, where to or how safely, each with what to do instead.
const NOT_BUILT: [(&[&str], &str); 5] = [
    (
        &["encryption", "sse.", "kms"],
        "make encryption the bucket's default, or set `AWS_SERVER_SIDE_ENCRYPTION` and `AWS_SSE_KMS_KEY_ID`",
    ),
    (&["role"], "give the role's temporary keys, or set `AWS_ROLE_ARN` and `AWS_WEB_IDENTITY_TOKEN_FILE`"),
    (&["entropy"], "remove the option, and its marker from the path"),
    (&["proxy"], "set `HTTPS_PROXY`"),
    (&["bucket."], "set the option for all buckets, before the job that uses this one"),
];

const SECRETS: [(Key, &str); 3] = [
    (Key::AccessKeyId, ACCESS_KEY.key),
    (Key::SecretAccessKey, SECRET_KEY.key),
    (Key::Token, SESSION_TOKEN.key),
];

/// The settings of the client of `bucket`. `variables` are the environment's.
pub(super) fn configure(
    bucket: &str,
    session: &Options,
    variables: impl Iterator<Item = (String, String)>,
) -> Result<AmazonS3Builder> {
    session.iter().try_for_each(|(key, _)| check_built(key))?;
    let set = session.iter().filter(|(_, value)| !value.trim().is_empty());
    let options: Options = set.filter_map(|(key, value)| Some((own_key(key)?, value))).collect();
    let has_own_keys = SECRETS.iter().any(|(_, key)| options.text(key).is_some());

    let timeouts = ClientOptions::new().with_read_timeout(SILENCE).with_timeout(10 * SILENCE);
    let mut builder = AmazonS3Builder::new().with_client_options(timeouts);
    for (name, value) in variables.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty()) {
        let Ok(key) = name.to_ascii_lowercase().parse::<Key>() else { continue };
        // A token belongs to its keys, so the options and the variables are not mixed.
        if !has_own_keys || SECRETS.iter().all(|(secret, _)| *secret != key) {
            builder = builder.with_config(key, value.trim());
        }
    }
    for (setting, key) in
        SECRETS.into_iter().chain([(Key::Region, REGION.key), (Key::S3Endpoint, ENDPOINT.key)])
    {
        if let Some(value) = options.text(key) {
            builder = builder.with_config(setting, value.trim());
        }
        // They go into headers.
        if builder
            .get_config_value(&setting)
            .is_some_and(|value| !value.chars().all(|c| c.is_ascii_graphic()))
        {
            return Err(Error::invalid_option(format!(
                "`{key}`, or its variable, has a space or a character beyond ASCII"
            )));
        }
    }
    let has = |key| builder.get_config_value(&key).is_some();
    if has(Key::AccessKeyId) != has(Key::SecretAccessKey) || (has_own_keys && !has(Key::AccessKeyId)) {
        return Err(Error::invalid_option(format!(
            "S3 needs both `{}` and `{}`",
            ACCESS_KEY.key, SECRET_KEY.key
        ))
        .help("give both as options, or both as `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`"));
    }
    if builder.get_config_value(&Key::Region).is_some_and(|region| !is_label(&region)) {
        return Err(Error::invalid_option(format!(
            "`{}`, or its variable, is not the name of a region",
            REGION.key
        )));
    }
    with_address(builder.with_bucket_name(bucket).with_retry(RETRIES), bucket, &options)
}

/// The values that no message may show.
pub(super) fn secrets_of(builder: &AmazonS3Builder) -> Vec<String> {
    SECRETS.iter().filter_map(|(key, _)| builder.get_config_value(key)).collect()
}

/// How the client of `builder` connects, for the requests that it cannot make itself.
pub(super) fn connection_of(builder: &AmazonS3Builder) -> ClientOptions {
    use ClientConfigKey::*;
    let mut options = ClientOptions::new().with_timeout(SILENCE);
    for key in [AllowHttp, AllowInvalidCertificates, ProxyUrl, ProxyCaCertificate, ProxyExcludes] {
        if let Some(value) = builder.get_config_value(&Key::Client(key)) {
            options = options.with_config(key, value);
        }
    }
    options
}

/// Says where requests go. As with Flink, the bucket is part of the host's name unless that cannot work.
fn with_address(mut builder: AmazonS3Builder, bucket: &str, options: &Options) -> Result<AmazonS3Builder> {
    let may_name_host = !options.get(&PATH_STYLE)? && is_label(bucket);
    let Some(endpoint) =
        [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key))
    else {
        return Ok(builder.with_virtual_hosted_style_request(may_name_host));
    };
    let scheme = if options.get(&USES_TLS)? { "https" } else { "http" };
    let whole = if endpoint.contains("://") { endpoint } else { format!("{scheme}://{endpoint}") };
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none()
    };
    let not_an_address = || {
        Error::invalid_option(format!("`{}`, or its variable, is not the address of a server", ENDPOINT.key))
            .help("write it as `http://host:9000` or `https://host`, without keys")
    };
    let mut url = Url::parse(&whole).ok().filter(is_plain).ok_or_else(not_an_address)?;
    let is_in_path = |c: char| c.is_ascii_alphanumeric() || "/-._".contains(c);
    let domain = url.domain().unwrap_or_default().to_owned();
    if !url.path().chars().chain(domain.chars()).all(is_in_path) || url.query().or(url.fragment()).is_some() {
        return Err(not_an_address());
    }
    if url.path().trim_end_matches('/').rsplit('/').next() == Some(bucket) {
        return Err(not_an_address().help(format!("leave the bucket `{bucket}` out of it")));
    }
    let amazon_region = domain.strip_suffix(".amazonaws.com").and_then(|rest| rest.strip_prefix("s3."));
    if let Some(region) =
        amazon_region.filter(|region| is_label(region) && options.text(REGION.key).is_none())
    {
        builder = builder.with_region(region);
    }
    let names_host = may_name_host && domain.contains('.');
    if names_host {
        url.set_host(Some(&format!("{bucket}.{domain}"))).map_err(|_| not_an_address())?;
    }
    Ok(builder
        .with_config(Key::S3Endpoint, url.as_str().trim_end_matches('/'))
        .with_virtual_hosted_style_request(names_host)
        .with_allow_http(url.scheme() == "http"))
}

/// Whether `text` can stand between two dots in the name of a host.
fn is_label(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn check_built(key: &str) -> Result<()> {
    let Some(name) = without_prefix(key) else { return Ok(()) };
    match NOT_BUILT.iter().find(|(parts, _)| parts.iter().any(|part| name.contains(part))) {
        Some((_, remedy)) => Err(Error::unsupported(format!("the option `{key}`")).help(*remedy)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    fn settings(options: Pairs<'_>, variables: Pairs<'_>) -> Result<AmazonS3Builder> {
        let variables = variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        configure("b", &options.iter().copied().collect(), variables)
    }

    #[test]
    fn an_option_comes_before_a_variable_and_keys_are_not_mixed() {
        let variables = [
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_SESSION_TOKEN", "token"),
            ("AWS_REGION", "eu-west-1"),
        ];
        assert_eq!(secrets_of(&settings(&[], &variables).unwrap()), ["id", "secret", "token"]);
        let own =
            settings(&[("fs.s3a.access.key", "a"), ("s3.secret-key", "b\n"), ("s3.region", "x")], &variables);
        assert_eq!(secrets_of(own.as_ref().unwrap()), ["a", "b"]);
        assert_eq!(own.unwrap().get_config_value(&Key::Region).unwrap(), "x");
        assert!(
            settings(&[("s3.access-key", "a")], &variables).unwrap_err().message().contains("needs both")
        );
    }

    #[test]
    fn the_bucket_is_in_the_name_of_a_host_that_can_have_it() {
        let address = |options: Pairs<'_>| {
            let builder = settings(options, &[("AWS_ENDPOINT_URL", "http://store:9000")]).unwrap();
            [Key::S3Endpoint, Key::VirtualHostedStyleRequest, Key::Region]
                .map(|key| builder.get_config_value(&key).unwrap_or_default())
        };
        assert_eq!(address(&[]), ["http://store:9000", "false", ""]);
        assert_eq!(address(&[("s3.endpoint", "http://127.0.0.1:1/")]), ["http://127.0.0.1:1", "false", ""]);
        assert_eq!(address(&[("s3.endpoint", "s.example")]), ["https://b.s.example", "true", ""]);
        let plain =
            [("s3.endpoint", "s.example:80"), ("s3.path-style-access", "true"), ("s3.ssl.enabled", "false")];
        assert_eq!(address(&plain), ["http://s.example", "false", ""]);
        assert_eq!(address(&[("s3.endpoint", "s3.eu-north-1.amazonaws.com")])[2], "eu-north-1");
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_without_its_value() {
        let cases = [
            ("s3.endpoint", "ftp://hush", "not the address"),
            ("s3.endpoint", "http://a:hush@host", "not the address"),
            ("s3.endpoint", "http://host/?hush", "not the address"),
            ("s3.endpoint", "http://hush/b/", "leave the bucket `b` out"),
            ("s3.secret-key", "hush\u{e9}", "beyond ASCII"),
            ("s3.region", "hush/", "name of a region"),
            ("s3.server-side-encryption.key", "hush", "the option `s3.server-side-encryption.key`"),
            ("fs.s3a.assumed.role.arn", "hush", "`AWS_ROLE_ARN`"),
        ];
        for (key, value, expected) in cases {
            let refusal = settings(&[(key, value)], &[]).unwrap_err().to_string();
            assert!(refusal.contains(expected) && !refusal.contains("hush"), "{refusal}");
        }
    }
}
