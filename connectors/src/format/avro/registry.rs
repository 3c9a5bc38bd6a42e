//! A client of Confluent's Schema Registry, or of any server with its REST API.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hashbrown::{HashMap, HashSet};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use tamias_runtime::connector::{CancelToken, JobContext};
use tamias_runtime::internal::{ErrorExt, Missing};
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::{Error, ErrorKind, Result};
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use super::graph::SchemaGraph;
use crate::format::problem::excerpt;
use crate::keystore::Store;

const URL: ConfigOption<String> = ConfigOption {
    key: "url",
    default: None,
    parse: parse::string,
    doc: "The address of the schema registry, or several with commas between them.",
};
const AUTO_REGISTER: ConfigOption<bool> = ConfigOption {
    key: "properties.auto.register.schemas",
    default: Some("true"),
    parse: parse::boolean,
    doc: "If false, the subject must have the schema already.",
};
const BASIC_SOURCE: &str = "basic-auth.credentials-source";
const BEARER_SOURCE: &str = "bearer-auth.credentials-source";

/// The waits before each round over the addresses.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(300), Duration::from_secs(2)];
/// For how many schemas that turn out to be missing a reader waits within [`WAITING_PERIOD`]. Messages that are not Avro
/// can have any number of ids.
const MAX_WAITS: usize = 5;
const WAITING_PERIOD: Duration = Duration::from_secs(60);
/// For how long after such a wait, or after a later answer, the schema counts as missing without another request.
const MISS_LIFETIME: Duration = Duration::from_secs(1);
const MAX_REFERENCES: usize = 200;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub(super) struct RegistryOptions {
    /// The registry's URLs, without user information and without a last `/`.
    urls: Vec<String>,
    authorization: Option<String>,
    truststore: Option<Store>,
    keystore: Option<Store>,
    registers: bool,
    /// What the format's options start with, for messages.
    prefix: String,
}

impl RegistryOptions {
    pub(super) fn new(options: &OptionReader<'_>) -> Result<Self> {
        let text = text_of(options, URL.key).map_or_else(|| options.get(&URL), |text| Ok(text.to_owned()))?;
        let mut urls = Vec::new();
        let mut user_of_url = None;
        for url in text.split(',') {
            let url = url.trim().parse::<Uri>().ok();
            let parts =
                url.as_ref().and_then(|url| Some((url.scheme_str()?, url.authority()?.as_str(), url.path())));
            let Some((scheme @ ("http" | "https"), authority, path)) = parts else {
                let message =
                    format!("`{}` must be such as 'http://registry:8081'", options.full_key(URL.key));
                return Err(Error::invalid_option(message));
            };
            let (user, host) = authority.rsplit_once('@').unzip();
            user_of_url =
                user_of_url.or(user.map(|user| percent_decode_str(user).decode_utf8_lossy().into_owned()));
            urls.push(format!("{scheme}://{}{}", host.unwrap_or(authority), path.trim_end_matches('/')));
        }
        let store = |name: &str| {
            let password = text_of(options, &format!("ssl.{name}.password")).map(str::to_owned);
            let key = format!("ssl.{name}.location");
            text_of(options, &key).map(|path| Store::new(options.full_key(&key), path, password))
        };
        Ok(Self {
            urls,
            authorization: authorization(options, user_of_url)?,
            truststore: store("truststore"),
            keystore: store("keystore"),
            registers: options.get(&AUTO_REGISTER)?,
            prefix: options.full_key(""),
        })
    }
}

/// The text of an option, under its name, Flink's older name, or the Java client's among the `properties`.
pub(super) fn text_of<'a>(options: &OptionReader<'a>, key: &str) -> Option<&'a str> {
    let other = match key {
        "url" | "subject" | "schema" => format!("schema-registry.{key}"),
        _ if key.starts_with("ssl.") => format!("properties.schema.registry.{key}"),
        _ => format!("properties.{}", key.replace('-', ".")),
    };
    let other = options.contains(&other).then(|| options.text(&other)).flatten();
    options.text(key).or(other)
}

fn authorization(options: &OptionReader<'_>, user_of_url: Option<String>) -> Result<Option<String>> {
    let user = text_of(options, "basic-auth.user-info");
    let token = text_of(options, "bearer-auth.token");
    let refuse = |key: &str, source: &str, known: &str| {
        Err(Error::unsupported(format!("'{}' = '{source}'", options.full_key(key)))
            .help(format!("use {known}")))
    };
    let missing = |key: &str| {
        Error::invalid_option(format!("the required option `{}` is missing", options.full_key(key)))
            .about_missing(Missing::Option)
    };
    let user = match text_of(options, BASIC_SOURCE) {
        None => user.or(user_of_url.as_deref()),
        Some("URL") => user_of_url.as_deref(),
        Some("USER_INFO") => Some(user.ok_or_else(|| missing("basic-auth.user-info"))?),
        Some(other) => return refuse(BASIC_SOURCE, other, "'USER_INFO' or 'URL'"),
    };
    let token = match text_of(options, BEARER_SOURCE) {
        None => token,
        Some("STATIC_TOKEN") => Some(token.ok_or_else(|| missing("bearer-auth.token"))?),
        Some(other) => return refuse(BEARER_SOURCE, other, "'STATIC_TOKEN'"),
    };
    match (user, token) {
        (Some(_), Some(_)) => {
            Err(Error::invalid_option("the schema registry takes a user or a token, but not both"))
        }
        (Some(user), None) => Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(user)))),
        (None, token) => Ok(token.map(|token| format!("Bearer {}", token.trim()))),
    }
}

pub(super) struct Registry {
    options: RegistryOptions,
    agent: Agent,
    cancel: CancelToken,
    /// The ids that were still missing after a wait, and since when those are counted.
    missing: HashMap<u32, Miss>,
    missing_since: Instant,
}

/// The latest answer that a schema is missing.
struct Miss {
    time: Instant,
    reason: String,
}

/// Why the registry gives no schema, or takes none.
pub(super) struct RegistryError {
    pub(super) reason: String,
    /// Whether something was not found. That may pass, as a registry's nodes learn of a new schema one after another.
    pub(super) is_missing: bool,
}

impl RegistryError {
    fn lasting(reason: String) -> Self {
        Self { reason, is_missing: false }
    }
}

/// Whether to ask again, after a pause, for what is not found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfMissing {
    Wait,
    GiveUp,
}

impl Registry {
    pub(super) fn new(options: &RegistryOptions, job: &JobContext) -> Result<Self> {
        let unreadable = |cause| Error::internal(format!("a certificate or key does not convert: {cause}"));
        let certificates = |pems: &[String]| {
            pems.iter()
                .map(|pem| Certificate::from_pem(pem.as_bytes()).map_err(unreadable))
                .collect::<Result<Vec<_>>>()
        };
        let roots = match &options.truststore {
            Some(store) => RootCerts::new_with_certs(&certificates(&store.certificates()?)?),
            None => RootCerts::PlatformVerifier,
        };
        let identity = options.keystore.as_ref().map(|store| {
            let (key, chain) = store.identity(None)?;
            let key = PrivateKey::from_pem(key.as_bytes()).map_err(unreadable)?;
            Ok::<_, Error>(ClientCert::new_with_certs(&certificates(&chain)?, key))
        });
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots);
        let config = Agent::config_builder()
            .tls_config(tls.client_cert(identity.transpose()?).build())
            .http_status_as_error(false)
            .proxy(None)
            .timeout_connect(Some(Duration::from_secs(3)))
            .timeout_global(Some(Duration::from_secs(15)));
        Ok(Self {
            options: options.clone(),
            agent: config.build().new_agent(),
            cancel: job.cancel.clone(),
            missing: HashMap::new(),
            missing_since: Instant::now(),
        })
    }

    /// The schema with an id, or else why there is none to read by.
    pub(super) fn schema(&mut self, id: u32) -> Result<Result<SchemaGraph, RegistryError>> {
        if self.missing_since.elapsed() >= WAITING_PERIOD {
            self.missing.clear();
            self.missing_since = Instant::now();
        }
        let earlier = self.missing.get(&id);
        if let Some(miss) = earlier.filter(|miss| miss.time.elapsed() < MISS_LIFETIME) {
            return Ok(Err(RegistryError { reason: miss.reason.clone(), is_missing: true }));
        }
        let has_waited = earlier.is_some();
        let waits = self.missing.len() < MAX_WAITS && !has_waited;
        let if_missing = if waits { IfMissing::Wait } else { IfMissing::GiveUp };
        let mut graph = SchemaGraph::default();
        let Err(refusal) =
            self.add(&format!("/schemas/ids/{id}"), if_missing, &mut graph, &mut HashSet::new())?
        else {
            return Ok(Ok(graph));
        };
        let reason = format!("schema {id} of the registry cannot be used: {}", refusal.reason);
        if refusal.is_missing && (waits || has_waited) {
            self.missing.insert(id, Miss { time: Instant::now(), reason: reason.clone() });
        }
        Ok(Err(RegistryError { reason, ..refusal }))
    }

    /// The newest schema of a subject, or else why there is none.
    pub(super) fn latest(&self, subject: &str) -> Result<Result<SchemaGraph, RegistryError>> {
        let path = format!("/subjects/{}/versions/latest", utf8_percent_encode(subject, ESCAPED));
        let mut graph = SchemaGraph::default();
        Ok(self.add(&path, IfMissing::GiveUp, &mut graph, &mut HashSet::new())?.map(|()| graph))
    }

    /// The id of `schema` under `subject`, where it is registered first if that is allowed.
    pub(super) fn id_of(&self, subject: &str, schema: &str) -> Result<u32> {
        let versions = if self.options.registers { "/versions" } else { "" };
        let path = format!("/subjects/{}{versions}", utf8_percent_encode(subject, ESCAPED));
        let answer = self.call(&path, Some(&json!({ "schema": schema }).to_string()), IfMissing::Wait)?;
        let answer = answer.map_err(|refusal| refusal.reason);
        let id = |answer: Value| answer["id"].as_u64().and_then(|id| u32::try_from(id).ok());
        answer.and_then(|answer| id(answer).ok_or_else(|| "its answer has no id".to_owned())).map_err(|why| {
            Error::invalid_option(format!(
                "the schema registry refuses the table's schema for `{subject}`: {why}"
            ))
            .help(format!("change the columns, or set '{0}schema' or '{0}subject'", self.options.prefix))
        })
    }

    /// Adds the schema at `path`, after those that it refers to.
    fn add(
        &self,
        path: &str,
        if_missing: IfMissing,
        graph: &mut SchemaGraph,
        seen: &mut HashSet<String>,
    ) -> Result<Result<(), RegistryError>> {
        let answer = match self.call(path, None, if_missing)? {
            Ok(answer) => answer,
            Err(why) => return Ok(Err(why)),
        };
        if let Some(kind) = answer["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            return Ok(Err(RegistryError::lasting(format!("it is {}, not Avro", excerpt(kind)))));
        }
        for reference in answer["references"].as_array().into_iter().flatten() {
            let subject = utf8_percent_encode(reference["subject"].as_str().unwrap_or_default(), ESCAPED);
            let version = reference["version"].as_i64().unwrap_or(-1);
            // Old messages still need a version that has been deleted from its subject.
            let path = format!("/subjects/{subject}/versions/{version}?deleted=true");
            if seen.len() == MAX_REFERENCES {
                return Ok(Err(RegistryError::lasting(format!(
                    "it refers to more than {MAX_REFERENCES} others"
                ))));
            }
            if seen.insert(path.clone())
                && let Err(why) = self.add(&path, if_missing, graph, seen)?
            {
                return Ok(Err(why));
            }
        }
        Ok(graph.add(answer["schema"].as_str().unwrap_or_default()).map_err(RegistryError::lasting))
    }

    /// Asks each address in turn, a few times over. With a body it is a POST. Something is missing only if every address
    /// says so, since one that does not answer may be the only one that has it.
    fn call(
        &self,
        path: &str,
        body: Option<&str>,
        if_missing: IfMissing,
    ) -> Result<Result<Value, RegistryError>> {
        let prefix = &self.options.prefix;
        // From the latest round: what was wrong with an address, and the reason of one that did not find it.
        let mut trouble = None;
        let mut not_found = String::new();
        for pause in PAUSES {
            trouble = None;
            self.cancel.sleep(pause)?;
            for url in &self.options.urls {
                let (status, text) = match self.send(&format!("{url}{path}"), body) {
                    Ok(reply) => reply,
                    Err(cause) => {
                        trouble = Some(format!("cannot reach the schema registry at `{url}`: {cause}"));
                        continue;
                    }
                };
                let answer: Value = serde_json::from_str(&text).unwrap_or_default();
                let reason = answer["message"].as_str().map_or_else(|| excerpt(&text), str::to_owned);
                let told = format!("the schema registry at `{url}` answers with status {status}: {reason}");
                // A plain 404 is from something that is no registry, and says nothing of the schema.
                let is_refusal = answer["error_code"].as_i64().is_some_and(|code| code != 404);
                match status {
                    200..300 if answer.is_object() => return Ok(Ok(answer)),
                    401 | 403 => {
                        return Err(Error::invalid_option(told).help(format!(
                            "check '{prefix}basic-auth.user-info' or '{prefix}bearer-auth.token'"
                        )));
                    }
                    404 if is_refusal => not_found = reason,
                    409 | 422 if is_refusal => return Ok(Err(RegistryError::lasting(reason))),
                    _ => trouble = Some(told),
                }
            }
            if trouble.is_none() && if_missing == IfMissing::GiveUp {
                break;
            }
        }
        match trouble {
            None => Ok(Err(RegistryError { reason: not_found, is_missing: true })),
            Some(trouble) => Err(Error::new(ErrorKind::Io, trouble).help(format!("check '{prefix}url'"))),
        }
    }

    fn send(&self, url: &str, body: Option<&str>) -> Result<(u16, String), ureq::Error> {
        let request = ureq::http::Request::builder().uri(url);
        let request = self
            .options
            .authorization
            .iter()
            .fold(request, |request, value| request.header("Authorization", value));
        let mut response = match body {
            Some(body) => {
                let request =
                    request.method("POST").header("Content-Type", "application/vnd.schemaregistry.v1+json");
                self.agent.run(request.body(body)?)?
            }
            None => self.agent.run(request.body(())?)?,
        };
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    }
}
