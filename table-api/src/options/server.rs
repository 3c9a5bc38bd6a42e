//! The options of `tamias serve` itself, which no session can change.

use std::net::IpAddr;
use std::time::Duration;

use tamias_runtime::internal::options::option;
use tamias_runtime::options::{AnyOption, ConfigOption, Options, parse};
use tamias_runtime::{Error, Result};

use super::client::{BIND_ADDRESS, ConsoleOptions, REST_PORT, TOKEN, TlsFiles};

/// The console's port, where `rest.port` is not set.
const CONSOLE_PORT: u16 = 8081;

const GATEWAY_PORT: ConfigOption<u16> = ConfigOption {
    key: "sql-gateway.endpoint.rest.port",
    default: Some("8083"),
    doc: "The port of a server's [SQL gateway](gateway.md). Zero is any that is free.",
    ..REST_PORT
};
const GATEWAY_BIND_ADDRESS: ConfigOption<IpAddr> = ConfigOption {
    key: "sql-gateway.endpoint.rest.bind-address",
    default: None,
    doc: "The address on which the gateway listens. By default it is `sql-gateway.endpoint.rest.address`, or else the console's.",
    ..BIND_ADDRESS
};
const GATEWAY_ADDRESS: ConfigOption<String> = option(
    "sql-gateway.endpoint.rest.address",
    None,
    parse::string,
    "The address on which the gateway listens, unless `sql-gateway.endpoint.rest.bind-address` is set.",
);
const NEEDS_TOKEN: ConfigOption<bool> = option(
    "tamias.server.authentication",
    Some("token"),
    |text| parse::one_of(text, &[("token", true), ("none", false)]),
    "`token`, or `none` for clients that cannot send one. That is for loopback alone, and lets [every user of the machine](server.md#access) in.",
);
pub(crate) const ENVIRONMENT: ConfigOption<Vec<String>> = option(
    "tamias.server.environment",
    Some(""),
    variable_patterns,
    "The environment variables that a server's sessions may read, with commas between them. `KAFKA_*` stands for all that start so.",
);
pub(crate) const MAX_JOBS: ConfigOption<usize> = option(
    "tamias.server.max-jobs",
    Some("1000"),
    parse::positive,
    "The most jobs that a server has which run or can be resumed.",
);
const MAX_QUERIES: ConfigOption<usize> = option(
    "tamias.server.max-queries",
    Some("100"),
    parse::positive,
    "The most queries that run on a server at once.",
);
const QUERY_TIMEOUT: ConfigOption<Option<Duration>> = option(
    "tamias.server.query-idle-timeout",
    Some("5 min"),
    parse::duration_or_disabled,
    "How long nobody may ask for a query's rows before it is cancelled. Zero leaves that to its session's end.",
);
const MAX_SESSIONS: ConfigOption<usize> = option(
    "sql-gateway.session.max-num",
    Some("1000"),
    parse::positive,
    "The most sessions that are open at once.",
);
const SESSION_TIMEOUT: ConfigOption<Option<Duration>> = option(
    "sql-gateway.session.idle-timeout",
    Some("10 min"),
    parse::duration_or_disabled,
    "How long a session may go without a request before it is closed. Zero keeps it.",
);

pub(crate) const OPTIONS: &[&dyn AnyOption] = &[
    &GATEWAY_PORT,
    &GATEWAY_BIND_ADDRESS,
    &GATEWAY_ADDRESS,
    &NEEDS_TOKEN,
    &ENVIRONMENT,
    &MAX_JOBS,
    &MAX_QUERIES,
    &QUERY_TIMEOUT,
    &MAX_SESSIONS,
    &SESSION_TIMEOUT,
];

/// Where a server listens, whom it lets in, and how much its clients may hold.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The console's port.
    pub console: ConsoleOptions,
    /// The SQL gateway's port.
    pub gateway: ConsoleOptions,
    /// `sql-gateway.session.max-num`.
    pub max_sessions: usize,
    /// `sql-gateway.session.idle-timeout`.
    pub session_timeout: Option<Duration>,
    /// `tamias.server.max-queries`.
    pub max_queries: usize,
    /// `tamias.server.query-idle-timeout`.
    pub query_timeout: Option<Duration>,
}

impl ServerOptions {
    /// `own_token` gives the token of a server that needs one and has not been given any.
    pub(crate) fn read(options: &Options, own_token: impl FnOnce() -> Result<String>) -> Result<Self> {
        let console_address = options.get(&BIND_ADDRESS)?;
        let gateway_address = match options.get_optional(&GATEWAY_BIND_ADDRESS)? {
            Some(address) => address,
            None => options
                .get_optional(&ConfigOption { key: GATEWAY_ADDRESS.key, ..GATEWAY_BIND_ADDRESS })?
                .unwrap_or(console_address),
        };
        let tls = TlsFiles::read(options)?;
        let token = match (options.get(&NEEDS_TOKEN)?, options.get_optional(&TOKEN)?) {
            (true, token) => Some(token.map_or_else(own_token, Ok)?),
            (false, None) if console_address.is_loopback() && gateway_address.is_loopback() => None,
            (false, None) => return Err(without_token("the server can be reached from other machines")),
            (false, Some(_)) => return Err(without_token(&format!("`{}` is set", TOKEN.key))),
        };
        let port = options.get_optional(&REST_PORT)?.unwrap_or(CONSOLE_PORT);
        let console = ConsoleOptions { address: console_address, port, token, tls };
        Ok(Self {
            gateway: ConsoleOptions {
                address: gateway_address,
                port: options.get(&GATEWAY_PORT)?,
                ..console.clone()
            },
            console,
            max_sessions: options.get(&MAX_SESSIONS)?,
            session_timeout: options.get(&SESSION_TIMEOUT)?,
            max_queries: options.get(&MAX_QUERIES)?,
            query_timeout: options.get(&QUERY_TIMEOUT)?,
        })
    }
}

/// Whether the option `key` is the server's own, and so none of its sessions' or its jobs'.
pub(crate) fn is_for_server(key: &str) -> bool {
    ["rest.", "sql-gateway.", "tamias.console.", "tamias.log.", "tamias.server."]
        .iter()
        .any(|start| key.starts_with(start))
}

fn without_token(although: &str) -> Error {
    Error::invalid_option(format!("`{}` is 'none', but {although}", NEEDS_TOKEN.key))
        .help("a server does without a token only if it has none, and listens on loopback alone")
}

fn variable_patterns(text: &str) -> Result<Vec<String>, String> {
    let is_sound = |pattern: &str| {
        pattern.strip_suffix('*').unwrap_or(pattern).chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let patterns: Vec<&str> = text.split(',').map(str::trim).filter(|pattern| !pattern.is_empty()).collect();
    if !patterns.iter().all(|pattern| is_sound(pattern)) {
        return Err("names of variables with commas between them, each of which may end in `*`".to_owned());
    }
    Ok(patterns.into_iter().map(str::to_owned).collect())
}
