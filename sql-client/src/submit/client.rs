//! A client of the SQL gateway of `tamias serve`.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tamias_table_api::internal::{ErrorReport, TableResultExt, TextRow, parse_type};
use tamias_table_api::option::Options;
use tamias_table_api::types::Field;
use tamias_table_api::{ChangelogMode, Error, ErrorKind, Result, RowKind, TableConfig, TableResult};
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::signal::Signal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server answers at once, or says to ask again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The path of the first request.
const INFO: &str = "/v4/info";

pub(super) struct Gateway {
    agent: Agent,
    url: String,
    token: Option<String>,
}

/// A session on the server, which is closed when this is dropped.
pub(super) struct Session(Remote);

/// A statement that has been executed. It is closed when this is dropped, which cancels a query.
pub(super) struct Operation {
    remote: Remote,
    first: Page,
    details: Details,
}

/// A session or an operation.
#[derive(Clone)]
struct Remote {
    gateway: Arc<Gateway>,
    path: String,
    signal: Signal,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    result_type: String,
    #[serde(default)]
    is_query_result: bool,
    #[serde(rename = "jobID")]
    job_id: Option<String>,
    result_kind: Option<String>,
    #[serde(default)]
    results: Results,
    next_result_uri: Option<String>,
    tamias: Option<Details>,
}

#[derive(Clone, Default, Deserialize)]
struct Results {
    columns: Vec<Column>,
    data: Vec<Change>,
}

#[derive(Clone, Deserialize)]
struct Column {
    name: String,
}

#[derive(Clone, Deserialize)]
struct Change {
    #[serde(with = "ChangeKind")]
    kind: RowKind,
    fields: Vec<Option<String>>,
}

#[derive(Deserialize)]
#[serde(remote = "RowKind", rename_all = "SCREAMING_SNAKE_CASE")]
enum ChangeKind {
    Insert,
    UpdateBefore,
    UpdateAfter,
    Delete,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    types: Vec<String>,
    is_insert_only: bool,
    is_bounded: bool,
    job_name: Option<String>,
    resumes_from: Option<String>,
    is_rebuilding: bool,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Refusal {
    errors: Vec<String>,
    tamias: Option<ErrorReport>,
}

impl Gateway {
    /// `url` may leave out `http://`.
    pub(super) fn new(url: &str, token: Option<String>) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let is_sound = |uri: Uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none() && !url.contains('@')
        };
        if !url.parse().is_ok_and(is_sound) {
            return Err(Error::invalid_option(
                "--server takes the URL of a SQL gateway, without a user or a query",
            )
            .help("for example, http://localhost:8083"));
        }
        if token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::invalid_option("a token is one word of ASCII characters"));
        }
        let config = Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .provider(TlsProvider::NativeTls)
                    .root_certs(RootCerts::PlatformVerifier)
                    .build(),
            )
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT));
        Ok(Self { agent: config.build().new_agent(), url: url.trim_end_matches('/').to_owned(), token })
    }

    fn send<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> Result<T> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let exchange = || {
            let mut response = match body {
                Some(body) => self
                    .agent
                    .run(request.header(header::CONTENT_TYPE, "application/json").body(body.to_string())?)?,
                None => self.agent.run(request.body(())?)?,
            };
            Ok((response.status(), response.body_mut().with_config().limit(u64::MAX).read_to_vec()?))
        };
        let (status, bytes) = exchange().map_err(|cause: ureq::Error| {
            Error::new(ErrorKind::Io, format!("cannot talk to the server at {}: {cause}", self.url))
                .help(if path == INFO { "see that it runs, and whether it speaks http or https; SSL_CERT_FILE names a certificate to trust" } else { "the statement may or may not have taken effect; once the server answers again, SHOW JOBS tells" })
        })?;
        match status {
            StatusCode::OK => serde_json::from_slice(&bytes).map_err(|_| self.not_a_gateway()),
            StatusCode::UNAUTHORIZED => {
                let problem =
                    if self.token.is_some() { "does not take this token" } else { "needs its token" };
                Err(Error::invalid_option(format!("the server at {} {problem}", self.url))
                    .help("give --token-file, or set TAMIAS_TOKEN; unless the server was given one, it is in the file `token` of its data folder"))
            }
            StatusCode::NOT_FOUND => Err(self.not_a_gateway()),
            _ => Err(match serde_json::from_slice(&bytes) {
                Ok(Refusal { tamias: Some(report), .. }) => report.into_error(),
                Ok(Refusal { errors, .. }) => Error::new(
                    ErrorKind::Io,
                    format!("the server says: {}", errors.first().map_or("no", String::as_str)),
                ),
                Err(_) => Error::new(ErrorKind::Io, format!("the server at {} answers {status}", self.url)),
            }),
        }
    }

    fn not_a_gateway(&self) -> Error {
        Error::invalid_option(format!("{} is not the SQL gateway of `tamias serve`", self.url))
            .help("its port is 8083, unless `sql-gateway.endpoint.rest.port` says otherwise")
    }
}

impl Session {
    pub(super) fn open(gateway: Gateway, properties: &Options, signal: Signal) -> Result<Self> {
        // Flink's gateway would run the first statement, before its answer showed what it is.
        if gateway.send::<Value>(Method::GET, INFO, None)?["productName"] != "Tamias" {
            return Err(gateway.not_a_gateway());
        }
        let reply: Value = gateway.send(
            Method::POST,
            "/v4/sessions?details=true",
            Some(json!({ "properties": properties })),
        )?;
        let path = format!("/v4/sessions/{}", reply["sessionHandle"].as_str().unwrap_or_default());
        Ok(Self(Remote { gateway: Arc::new(gateway), path, signal }))
    }

    /// Waits until the statement has been executed.
    pub(super) fn execute(&self, statement: &str) -> Result<Operation> {
        let Remote { gateway, path, .. } = &self.0;
        self.0.check_signal()?;
        let reply: Value = gateway.send(
            Method::POST,
            &format!("{path}/statements?details=true"),
            Some(json!({ "statement": statement })),
        )?;
        let path = format!("{path}/operations/{}", reply["operationHandle"].as_str().unwrap_or_default());
        let remote = Remote { path, ..self.0.clone() };
        let uri = format!("{}/result/0?rowFormat=PLAIN_TEXT&details=true", remote.path);
        let mut first = remote.fetch(&uri)?;
        while first.result_type == "NOT_READY" {
            first = remote.fetch(&uri)?;
        }
        let details = first.tamias.take().ok_or_else(|| gateway.not_a_gateway())?;
        Ok(Operation { remote, first, details })
    }

    pub(super) fn options(&self) -> Result<Options> {
        let mut reply: Value = self.0.gateway.send(Method::GET, &self.0.path, None)?;
        serde_json::from_value(reply["properties"].take()).map_err(|_| self.0.gateway.not_a_gateway())
    }
}

impl Operation {
    pub(super) fn warnings(&self) -> &[String] {
        &self.details.warnings
    }

    pub(super) fn is_only_ok(&self) -> bool {
        self.first.result_kind.as_deref() == Some("SUCCESS")
    }

    pub(super) fn is_bounded(&self) -> bool {
        self.details.is_bounded
    }

    /// What has become of the job of an `INSERT`, as a sentence.
    pub(super) fn job_news(&self) -> Option<String> {
        let Details { job_name, resumes_from, is_rebuilding, .. } = &self.details;
        let (name, id) =
            job_name.as_ref().zip(self.first.job_id.as_ref()).filter(|_| !self.first.is_query_result)?;
        Some(match resumes_from {
            _ if *is_rebuilding => format!("job `{name}` is being rebuilt, with id {id}"),
            Some(folder) => format!("job `{name}` resumes from `{folder}`, with id {id}"),
            None => format!("job `{name}` started, with id {id}"),
        })
    }

    /// Its rows, which are fetched as they are read.
    pub(super) fn result(&self, config: &TableConfig) -> Result<TableResult> {
        let columns = self.first.results.columns.iter().zip(&self.details.types);
        let fields = columns
            .map(|(column, ty)| Ok(Field::new(&column.name, parse_type(ty)?)))
            .collect::<Result<_>>()?;
        let mode = if self.details.is_insert_only { ChangelogMode::INSERT_ONLY } else { ChangelogMode::ALL };
        let remote = self.remote.clone();
        let mut next_uri = self.first.next_result_uri.clone();
        let later = std::iter::from_fn(move || {
            let page = remote.fetch(&next_uri.take()?);
            Some(page.inspect(|page| next_uri.clone_from(&page.next_result_uri)))
        });
        let pages =
            std::iter::once(Ok(self.first.clone())).chain(later).map(|page| page.map(Page::into_rows));
        TableResult::of_pages(fields, self.first.is_query_result.then_some(mode), pages, config)
    }
}

impl Remote {
    fn fetch(&self, uri: &str) -> Result<Page> {
        self.check_signal()?;
        self.gateway.send(Method::GET, uri, None)
    }

    fn check_signal(&self) -> Result<()> {
        match self.signal.has_come() {
            true => Err(Error::new(ErrorKind::Cancelled, "the script was interrupted")
                .help("the jobs that it has submitted go on")),
            false => Ok(()),
        }
    }
}

impl Page {
    fn into_rows(self) -> Vec<TextRow> {
        self.results.data.into_iter().map(|change| (change.kind, change.fields)).collect()
    }
}

// If closing fails, the server does it after a while.
impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.0.gateway.send::<Value>(Method::DELETE, &self.0.path, None);
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        let _ =
            self.remote.gateway.send::<Value>(Method::DELETE, &format!("{}/close", self.remote.path), None);
    }
}
