//! HTTP to the servers of one table. Each request goes to the next of them.

use serde_json::Value;
use tamias_runtime::{Error, ErrorKind, Result};
use ureq::Agent;
use ureq::http::{Method, Request};

use super::bulk::{self, Bulk, Outcome};
use super::options::ServerOptions;
use crate::format::problem::excerpt;
use crate::http;

/// The server leaves all else out of its reply, which spares both sides work.
const BULK_PATH: &str = "/_bulk?filter_path=items.*.status,items.*.error,error";
const LARGEST_REPLY: u64 = 256 << 20;

pub(super) struct Client {
    agent: Agent,
    options: ServerOptions,
    /// The number of requests so far, from the writer's own number on.
    turn: usize,
}

/// What one attempt to send a bulk has come to.
pub(super) enum Attempt {
    /// There is one outcome for each action.
    Answered(Vec<Outcome>),
    /// The server is away, and may have carried out some of the actions.
    Unanswered(Error),
}

struct Reply {
    url: String,
    status: u16,
    body: Vec<u8>,
}

impl Client {
    pub(super) fn new(options: &ServerOptions, writer: usize) -> Self {
        let config = http::agent_config(options.allows_insecure)
            .max_idle_connections(options.urls.len())
            .timeout_resolve(options.connection_timeout)
            .timeout_connect(options.connection_timeout)
            .timeout_send_body(options.socket_timeout)
            .timeout_recv_response(options.socket_timeout)
            .timeout_recv_body(options.socket_timeout);
        Self { agent: config.build().new_agent(), options: options.clone(), turn: writer }
    }

    pub(super) fn host_count(&self) -> usize {
        self.options.urls.len()
    }

    /// Fails unless some server answers and knows the user. The user need not be allowed to ask for more than that.
    pub(super) fn greet(&mut self) -> Result<()> {
        let mut reply = self.request(Method::GET, "/", "");
        for _ in 1..self.host_count() {
            reply = reply.or_else(|_| self.request(Method::GET, "/", ""));
        }
        let reply = reply?;
        if reply.status == 401 { Err(reply.error()) } else { Ok(()) }
    }

    /// It is an error if the server refuses the whole request, for a reason that will not pass.
    pub(super) fn send(&mut self, bulk: &Bulk) -> Result<Attempt> {
        let reply = match self.request(Method::POST, BULK_PATH, bulk.body()) {
            Ok(reply) => reply,
            Err(error) => return Ok(Attempt::Unanswered(error)),
        };
        match reply.status {
            200 => match bulk::outcomes(&reply.body).filter(|outcomes| outcomes.len() == bulk.len()) {
                Some(outcomes) => Ok(Attempt::Answered(outcomes)),
                None => Err(Error::new(
                    ErrorKind::Io,
                    format!(
                        "`{}` does not say what became of each of {} actions: {}",
                        reply.url,
                        bulk.len(),
                        reply.reason()
                    ),
                )
                .help("check that `hosts` names Elasticsearch or OpenSearch")),
            },
            429 => {
                let outcome = Outcome { status: reply.status, error: Some(reply.reason().into()) };
                Ok(Attempt::Answered(vec![outcome; bulk.len()]))
            }
            408 | 500.. => Ok(Attempt::Unanswered(reply.error())),
            _ => Err(reply.error()),
        }
    }

    fn request(&mut self, method: Method, path: &str, body: &str) -> Result<Reply> {
        let url = self.options.urls[self.turn % self.host_count()].clone();
        self.turn += 1;
        let send = || {
            let mut request = Request::builder().method(&method).uri(format!("{url}{path}"));
            if let Some(authorization) = &self.options.authorization {
                request = request.header("Authorization", authorization);
            }
            let mut response = match body {
                "" => self.agent.run(request.body(())?)?,
                _ => self.agent.run(request.header("Content-Type", "application/x-ndjson").body(body)?)?,
            };
            let body = response.body_mut().with_config().limit(LARGEST_REPLY).read_to_vec()?;
            Ok::<_, ureq::Error>((response.status().as_u16(), body))
        };
        match send() {
            Ok((status, body)) => Ok(Reply { url, status, body }),
            Err(cause) => Err(http::cannot_reach(&url, "`hosts`", &cause)),
        }
    }
}

impl Reply {
    fn reason(&self) -> String {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        json.get("error").map_or_else(|| excerpt(&String::from_utf8_lossy(&self.body)), bulk::reason)
    }

    fn error(&self) -> Error {
        let message = format!("`{}` answers with status {}: {}", self.url, self.status, self.reason());
        match self.status {
            401 | 403 => Error::invalid_option(message)
                .help("check `username` and `password`, and that the user may write"),
            413 => Error::invalid_option(message).help("lower `sink.bulk-flush.max-size`"),
            400 if message.contains("_type") || message.contains("type is missing") => {
                Error::invalid_option(message)
                    .help("`elasticsearch-6` is for that version, and only for that")
            }
            400 => Error::bad_data(message),
            408 | 500.. => Error::new(ErrorKind::Io, message),
            _ => Error::invalid_option(message).help("check `hosts` and `connection.path-prefix`"),
        }
    }
}
