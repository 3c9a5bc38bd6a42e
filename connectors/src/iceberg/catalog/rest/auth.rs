//! Proving to a REST catalog who is asking: by a token, by OAuth2's client credentials, by a password, or by Amazon's SigV4.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::options::{ConfigOption, Options, parse};
use tamias_runtime::{Error, Result};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, Method, Request};

use super::client::{Http, encoded, new_request};
use crate::iceberg::options::catalog::{CatalogOptions, server_address};
use crate::s3::signer::Signer;

#[derive(Clone, Copy, PartialEq)]
enum AuthType {
    None,
    Basic,
    OAuth2,
    SigV4,
}

const AUTH_TYPE: ConfigOption<AuthType> = ConfigOption {
    key: "rest.auth.type",
    default: Some("oauth2"),
    parse: |text| {
        use AuthType::{Basic, None, OAuth2, SigV4};
        parse::one_of(text, &[("none", None), ("basic", Basic), ("oauth2", OAuth2), ("sigv4", SigV4)])
    },
    doc: "How requests are authenticated. Without `token` and `credential`, `oauth2` is as `none`.",
};
const SIGV4_ENABLED: ConfigOption<bool> = ConfigOption {
    key: "rest.sigv4-enabled",
    default: Some("false"),
    parse: parse::boolean,
    doc: "The older way to ask for SigV4.",
};

/// The options that give SigV4 other keys than S3 has, each with the option of S3 in whose place it stands.
const SIGNING_KEYS: [(&str, &str); 3] = [
    ("rest.access-key-id", "s3.access-key"),
    ("rest.secret-access-key", "s3.secret-key"),
    ("rest.session-token", "s3.session.token"),
];

pub(super) struct Authenticator {
    /// The header `Authorization`, if there is one yet.
    current: Mutex<Option<Authorization>>,
    /// How a new token is got.
    token_request: Option<TokenRequest>,
    signer: Option<Signer>,
}

struct Authorization {
    header: HeaderValue,
    renew_at: Option<Instant>,
}

struct TokenRequest {
    url: String,
    form: String,
}

impl Authenticator {
    pub(super) fn new(uri: &str, options: &CatalogOptions) -> Result<Self> {
        let given = &options.given;
        let auth_type = if given.get(&SIGV4_ENABLED)? { AuthType::SigV4 } else { given.get(&AUTH_TYPE)? };
        let header = match auth_type {
            AuthType::None => None,
            AuthType::Basic => Some(basic(given)?),
            AuthType::OAuth2 | AuthType::SigV4 => given.text("token").map(bearer).transpose()?,
        };
        let credential =
            given.text("credential").filter(|_| matches!(auth_type, AuthType::OAuth2 | AuthType::SigV4));
        Ok(Self {
            current: Mutex::new(header.map(|header| Authorization { header, renew_at: None })),
            token_request: credential
                .map(|credential| TokenRequest::new(uri, credential, given))
                .transpose()?,
            signer: (auth_type == AuthType::SigV4).then(|| signer(options)).transpose()?,
        })
    }

    pub(super) fn authorize(&self, request: &mut Request<Vec<u8>>, http: &Http) -> Result<()> {
        let mut current = self.current.lock();
        let is_fresh = |own: &Authorization| own.renew_at.is_none_or(|time| Instant::now() < time);
        if let Some(token_request) = &self.token_request
            && !current.as_ref().is_some_and(is_fresh)
        {
            *current = Some(token_request.send(http)?);
        }
        if let Some(Authorization { header, .. }) = &*current {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        drop(current);
        let Some(signer) = &self.signer else { return Ok(()) };
        // The signature takes the header, and Iceberg's own client moves a token here.
        if let Some(header) = request.headers_mut().remove(AUTHORIZATION) {
            request.headers_mut().insert("Original-Authorization", header);
        }
        signer.sign(request)
    }

    /// Forgets a token that the server has refused, and returns whether another can be got.
    pub(super) fn forget_token(&self) -> bool {
        self.token_request.is_some() && self.current.lock().take().is_some()
    }
}

impl TokenRequest {
    /// `credential` is `id:secret`, or only a secret.
    fn new(uri: &str, credential: &str, given: &Options) -> Result<Self> {
        let (id, secret) =
            credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let fields = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", given.text("scope").or(Some("catalog"))),
            ("audience", given.text("audience")),
            ("resource", given.text("resource")),
        ];
        let mut form =
            fields.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", encoded(value?.trim()))));
        let url = match given.text("oauth2-server-uri") {
            Some(url) => server_address("oauth2-server-uri", url)?,
            None => format!("{uri}/v1/oauth/tokens"),
        };
        Ok(Self { url, form: form.join("&") })
    }

    fn send(&self, http: &Http) -> Result<Authorization> {
        let request = new_request(
            Method::POST,
            &self.url,
            Some(self.form.clone()),
            "application/x-www-form-urlencoded",
        )?;
        let answer = http
            .run(request)?
            .json()
            .map_err(|error| error.context("while getting a token for `credential`"))?;
        let token = answer["access_token"].as_str();
        let token =
            token.ok_or_else(|| Error::invalid_option(format!("`{}` answers without a token", self.url)))?;
        let lifetime = answer["expires_in"].as_u64().map(Duration::from_secs);
        let renew_at = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime / 10 * 9));
        Ok(Authorization { header: bearer(token)?, renew_at })
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| Error::invalid_option("the catalog's token has a character that no header can have"))
}

fn basic(given: &Options) -> Result<HeaderValue> {
    let required = |key| {
        given
            .text(key)
            .ok_or_else(|| Error::invalid_option(format!("the required option `{key}` is missing")))
    };
    let login =
        format!("{}:{}", required("rest.auth.basic.username")?, required("rest.auth.basic.password")?);
    HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login)))
        .map_err(|cause| Error::internal(cause.to_string()))
}

fn signer(options: &CatalogOptions) -> Result<Signer> {
    let given = &options.given;
    let mut s3 = options.s3_options(given)?;
    if SIGNING_KEYS.iter().any(|(key, _)| given.text(key).is_some()) {
        for (key, s3_key) in SIGNING_KEYS {
            s3.set(s3_key, given.text(key).unwrap_or_default());
        }
    }
    if let Some(region) = given.text("rest.signing-region") {
        s3.set("s3.endpoint.region", region);
    }
    Signer::new(given.text("rest.signing-name").unwrap_or("execute-api"), &s3)
}
