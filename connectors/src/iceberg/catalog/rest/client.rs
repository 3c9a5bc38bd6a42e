//! HTTP to a REST catalog: its settings, its errors, and asking again.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::options::is_secret;
use tamias_runtime::internal::{CancelTokenExt, ErrorExt};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, ErrorKind, Result};
use ureq::Agent;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request};

use super::auth::Authenticator;
use crate::iceberg::options::catalog::CatalogOptions;
use crate::{http, threads};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a job waits for a catalog that has answered before.
const JOB_PATIENCE: Duration = Duration::from_secs(120);
/// How long anything else does.
const STATEMENT_PATIENCE: Duration = Duration::from_millis(500);
const LARGEST_REPLY: u64 = 512 << 20;
const LONGEST_REASON: usize = 400;
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) struct Client {
    http: Http,
    uri: String,
    given: Options,
    /// What the options `header.*` add to each request.
    headers: HeaderMap,
    authenticator: Authenticator,
    /// The given options between the server's defaults and its overrides, once it has been asked for those.
    settings: Mutex<Option<Options>>,
}

/// Sends one request at a time.
pub(super) struct Http {
    agent: Agent,
    cancel: Option<CancelToken>,
    /// The secrets among the options, which a server might quote.
    secrets: Vec<String>,
}

pub(super) struct Reply {
    /// The method and the URL, for messages.
    request: String,
    pub(super) status: u16,
    body: Vec<u8>,
    secrets: Vec<String>,
}

impl Client {
    pub(super) fn new(uri: &str, options: &CatalogOptions, cancel: Option<&CancelToken>) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for (key, value) in options.given.iter() {
            let Some(name) = key.strip_prefix("header.") else { continue };
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) =
                header.ok_or_else(|| Error::invalid_option(format!("`{key}` is no valid header")))?;
            headers.insert(name, value);
        }
        Ok(Self {
            http: Http::new(&options.given, cancel),
            uri: uri.to_owned(),
            given: options.given.clone(),
            headers,
            authenticator: Authenticator::new(uri, options)?,
            settings: Mutex::default(),
        })
    }

    pub(super) fn settings(&self) -> Result<Options> {
        let mut known = self.settings.lock();
        if let Some(settings) = &*known {
            return Ok(settings.clone());
        }
        let query =
            self.given.text("warehouse").map(|warehouse| format!("?warehouse={}", encoded(warehouse)));
        let url = format!("{}/v1/config{}", self.uri, query.unwrap_or_default());
        let answer = self.ask(&url, STATEMENT_PATIENCE)?.json();
        let answer = answer.map_err(|error| error.or_help("check the catalog's `uri` and `warehouse`"))?;
        let mut settings = options_in(&answer["defaults"]);
        settings.extend(self.given.iter());
        settings.extend(options_in(&answer["overrides"]).iter());
        Ok(known.insert(settings).clone())
    }

    /// What is at `path`, unless the server says that nothing is.
    pub(super) fn get(&self, path: &str) -> Result<Option<Json>> {
        let patience = if self.http.cancel.is_some() { JOB_PATIENCE } else { STATEMENT_PATIENCE };
        let reply = self.ask(&self.url(path)?, patience)?;
        // A proxy whose server is down may answer 404 too, but not with an error of Iceberg's.
        if reply.status == 404 && reply.reason().is_some() { Ok(None) } else { reply.json().map(Some) }
    }

    /// Makes a change, which is not repeated if its answer is lost.
    pub(super) fn change(&self, method: Method, path: &str, body: Option<&Json>) -> Result<()> {
        let reply = self.send(method, path, body)?;
        if reply.is_success() { Ok(()) } else { Err(reply.error()) }
    }

    pub(super) fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Reply> {
        self.send_to(method, &self.url(path)?, body)
    }

    /// The server may name another address for itself. That is not followed, so that the keys go only where the user has said.
    fn url(&self, path: &str) -> Result<String> {
        Ok(match self.settings()?.text("prefix").map(|prefix| prefix.trim_matches('/')) {
            None | Some("") => format!("{}/v1/{path}", self.uri),
            Some(prefix) => format!("{}/v1/{prefix}/{path}", self.uri),
        })
    }

    /// Sends a GET until it has an answer that will not pass, or `patience` is over.
    fn ask(&self, url: &str, patience: Duration) -> Result<Reply> {
        let start = Instant::now();
        let mut pause = Duration::from_millis(100);
        loop {
            let reply = self.send_to(Method::GET, url, None);
            let may_pass = reply.as_ref().map_or_else(|error| error.kind() == ErrorKind::Io, Reply::may_pass);
            if !may_pass || start.elapsed() + pause > patience {
                return reply;
            }
            self.http.cancel.clone().unwrap_or_default().sleep(pause)?;
            pause = (pause * 2).min(Duration::from_secs(5));
        }
    }

    fn send_to(&self, method: Method, url: &str, body: Option<&Json>) -> Result<Reply> {
        let attempt = || {
            let mut request =
                new_request(method.clone(), url, body.map(Json::to_string), "application/json")?;
            request.headers_mut().extend(self.headers.clone());
            self.authenticator.authorize(&mut request, &self.http)?;
            self.http.run(request)
        };
        match attempt() {
            Ok(reply) if matches!(reply.status, 401 | 419) && self.authenticator.forget_token() => attempt(),
            reply => reply,
        }
    }
}

impl Http {
    fn new(given: &Options, cancel: Option<&CancelToken>) -> Self {
        let config = http::agent_config(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT));
        // Of a `credential`, what follows the colon is the secret.
        let secrets = given
            .iter()
            .filter(|(key, _)| is_secret(key))
            .filter_map(|(_, value)| value.trim().rsplit(':').next());
        Self {
            agent: config.build().new_agent(),
            cancel: cancel.cloned(),
            secrets: secrets.map(str::to_owned).collect(),
        }
    }

    /// The request has a thread of its own, so that a job that is cancelled need not wait for it.
    pub(super) fn run(&self, request: Request<Vec<u8>>) -> Result<Reply> {
        let url = request.uri().to_string();
        let described = format!("{} {url}", request.method());
        let token =
            request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.rsplit(' ').next());
        let secrets = self.secrets.iter().cloned().chain(token.map(str::to_owned)).collect();
        let agent = self.agent.clone();
        let (sender, answers) = mpsc::channel();
        threads::spawn("tamias-iceberg", move || {
            let response = match request.body().is_empty() {
                true => agent.run(request.map(drop)),
                false => agent.run(request),
            };
            _ = sender.send(response.and_then(|mut response| {
                let body = response.body_mut().with_config().limit(LARGEST_REPLY).read_to_vec()?;
                Ok((response.status().as_u16(), body))
            }));
        })?;
        let goes_on = || self.cancel.as_ref().map_or_else(CancelToken::check_thread, CancelToken::check);
        match threads::wait_for(&answers, goes_on)? {
            Ok((status, body)) => Ok(Reply { request: described, status, body, secrets }),
            Err(cause) => Err(http::cannot_reach(&url, "the catalog's `uri`", &cause)),
        }
    }
}

impl Reply {
    fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the server is busy or away, so that the same request may succeed later.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self.status, 408 | 429 | 500..)
    }

    /// The answer of a request that has succeeded.
    pub(super) fn json(&self) -> Result<Json> {
        if !self.is_success() {
            return Err(self.error());
        }
        serde_json::from_slice(&self.body).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("the answer to `{}` is not JSON: {cause}", self.request))
        })
    }

    /// What the server says of a failure, in the form of a catalog or in that of OAuth2.
    fn reason(&self) -> Option<String> {
        let answer: Json = serde_json::from_slice(&self.body).ok()?;
        let places = [&answer["error"]["message"], &answer["error_description"], &answer["error"]];
        places.into_iter().find_map(Json::as_str).map(str::to_owned)
    }

    pub(super) fn error(&self) -> Error {
        let reason = self.reason().unwrap_or_else(|| String::from_utf8_lossy(&self.body).into_owned());
        // To hide a short word would give it away.
        let secrets = self.secrets.iter().filter(|secret| secret.len() > 5);
        let reason = secrets.fold(reason, |reason, secret| reason.replace(secret, "******"));
        let reason: String = reason.split_whitespace().join(" ").chars().take(LONGEST_REASON).collect();
        let message = format!("`{}` is answered with status {}: {reason}", self.request, self.status);
        match self.status {
            401 | 403 | 419 => Error::invalid_option(message)
                .help("check the catalog's `token`, `credential` or keys for SigV4, and what they are allowed to do"),
            _ if self.may_pass() => Error::new(ErrorKind::Io, message),
            _ => Error::invalid_query(message),
        }
    }
}

pub(super) fn new_request(
    method: Method,
    url: &str,
    body: Option<String>,
    content_type: &str,
) -> Result<Request<Vec<u8>>> {
    let mut request = Request::builder().method(method).uri(url);
    if body.is_some() {
        request = request.header("Content-Type", content_type);
    }
    let request = request.body(body.unwrap_or_default().into_bytes());
    request.map_err(|cause| Error::invalid_option(format!("`{url}` is no valid address: {cause}")))
}

/// Text as one part of a path, or as the value of a parameter.
pub(super) fn encoded(text: &str) -> String {
    match text {
        "." | ".." => text.replace('.', "%2E"),
        _ => utf8_percent_encode(text, IN_URL).to_string(),
    }
}

/// The members of a JSON object whose values are text.
pub(super) fn options_in(object: &Json) -> Options {
    object.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key, value.as_str()?))).collect()
}
