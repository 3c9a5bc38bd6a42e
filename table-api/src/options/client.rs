//! The options that the `tamias` command honours, rather than the session: those of its console, its shell and its log.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use tamias_runtime::options::{AnyOption, ConfigOption, Options, local_path, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::{Error, Result};
use tracing::Level;

use super::max_column_width;

pub(crate) const REST_PORT: ConfigOption<u16> = ConfigOption {
    key: "rest.port",
    default: None,
    parse: |text| parse::integer(text).map_err(|_| "a port from 0 to 65535".to_owned()),
    doc: "The port on which the `tamias` command serves its [console](console.md). Zero is any that is free. If `execution.target` is `remote`, it is the cluster's, by default 8081.",
};

pub(super) const BIND_ADDRESS: ConfigOption<IpAddr> = ConfigOption {
    key: "rest.bind-address",
    default: Some("127.0.0.1"),
    parse: |text| match text.trim() {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        address => address.parse().map_err(|_| "an IP address, such as 0.0.0.0, or localhost".to_owned()),
    },
    doc: "The address on which the console listens. Any but a loopback address needs `tamias.console.token`.",
};

pub(crate) const TOKEN: ConfigOption<String> = ConfigOption {
    key: "tamias.console.token",
    default: None,
    parse: |text| match text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(text.to_owned()),
        false => Err("16 or more ASCII characters without spaces".to_owned()),
    },
    doc: "What every request to the console must carry, as a bearer token or as the password of any user.",
};

const CERTIFICATE: ConfigOption<PathBuf> = ConfigOption {
    key: "tamias.console.tls.certificate",
    default: None,
    parse: |text| local_path(text).map_err(|_| "the path of a file".to_owned()),
    doc: "A PEM file of a certificate and its chain, with which the console and the SQL gateway speak only HTTPS.",
};

const PRIVATE_KEY: ConfigOption<PathBuf> = ConfigOption {
    key: "tamias.console.tls.key",
    doc: "A PEM file of that certificate's private key, without a passphrase.",
    ..CERTIFICATE
};

const RESULT_MODE: ConfigOption<ResultMode> = ConfigOption {
    key: "sql-client.execution.result-mode",
    default: Some("table"),
    parse: |text| {
        let changelog = ResultMode::Changelog;
        parse::one_of(text, &[("table", ResultMode::Table), ("changelog", changelog), ("tableau", changelog)])
    },
    doc: "How the [shell](shell.md) shows a query: `table` updates in place; `changelog` and `tableau` print each change. \
          A script always prints each change.",
};

const MAX_TABLE_ROWS: ConfigOption<usize> = ConfigOption {
    key: "sql-client.execution.max-table-result.rows",
    default: Some("1000000"),
    parse: parse::positive,
    doc: "The most rows that the shell's table holds. Beyond that, the oldest leave it.",
};

const LOG_LEVEL: ConfigOption<Level> = ConfigOption {
    key: "tamias.log.level",
    default: Some("info"),
    parse: |text| {
        parse::one_of(
            text,
            &[
                ("error", Level::ERROR),
                ("warn", Level::WARN),
                ("warning", Level::WARN),
                ("info", Level::INFO),
            ],
        )
    },
    doc: "The least that the `tamias` command [logs](command-line.md#the-log): `info`, `warning` or `error`.",
};

const LOG_FORMAT: ConfigOption<bool> = ConfigOption {
    key: "tamias.log.format",
    default: Some("text"),
    parse: |text| parse::one_of(text, &[("text", false), ("json", true)]),
    doc: "`text`, or `json` for one object on each line.",
};

pub(crate) const OPTIONS: &[&dyn AnyOption] = &[
    &REST_PORT,
    &BIND_ADDRESS,
    &TOKEN,
    &CERTIFICATE,
    &PRIVATE_KEY,
    &RESULT_MODE,
    &MAX_TABLE_ROWS,
    &LOG_LEVEL,
    &LOG_FORMAT,
];

/// Where a console listens, and whom it lets in.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsoleOptions {
    /// `rest.bind-address`.
    pub address: IpAddr,
    /// `rest.port`.
    pub port: u16,
    /// `tamias.console.token`. There is one unless the address is a loopback address.
    pub token: Option<String>,
    /// With these, it speaks HTTPS.
    pub tls: Option<TlsFiles>,
}

/// The PEM files of a server's identity.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsFiles {
    /// `tamias.console.tls.certificate`.
    pub certificate: PathBuf,
    /// `tamias.console.tls.key`.
    pub key: PathBuf,
}

/// How a shell shows a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShellOptions {
    /// `sql-client.execution.result-mode`.
    pub result_mode: ResultMode,
    /// `sql-client.execution.max-table-result.rows`.
    pub max_rows: usize,
    /// `table.display.max-column-width`.
    pub max_column_width: usize,
}

/// What is logged, and how.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct LogOptions {
    /// `tamias.log.level`.
    pub level: Level,
    /// Whether `tamias.log.format` is `json`.
    pub is_json: bool,
    /// `table.local-time-zone`.
    pub zone: TimeZone,
}

/// What a shell makes of a query's changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultMode {
    /// It applies them to a table.
    Table,
    /// It prints them.
    Changelog,
}

impl ConsoleOptions {
    /// The console that `options` ask for, if they set `rest.port`.
    pub(crate) fn read(options: &Options) -> Result<Option<Self>> {
        let Some(port) = options.get_optional(&REST_PORT)? else { return Ok(None) };
        let address = options.get(&BIND_ADDRESS)?;
        let token = options.get_optional(&TOKEN)?;
        if !address.is_loopback() && token.is_none() {
            let message =
                format!("a console on {address} can be reached from other machines, and so needs a token");
            return Err(Error::invalid_option(message)
                .help(format!("SET '{}' = '${{env:CONSOLE_TOKEN}}'", TOKEN.key)));
        }
        Ok(Some(Self { address, port, token, tls: TlsFiles::read(options)? }))
    }
}

impl TlsFiles {
    pub(super) fn read(options: &Options) -> Result<Option<Self>> {
        if options.text(CERTIFICATE.key).or(options.text(PRIVATE_KEY.key)).is_none() {
            return Ok(None);
        }
        Ok(Some(Self { certificate: options.get(&CERTIFICATE)?, key: options.get(&PRIVATE_KEY)? }))
    }
}

impl ShellOptions {
    pub(crate) fn read(options: &Options) -> Result<Self> {
        Ok(Self {
            result_mode: options.get(&RESULT_MODE)?,
            max_rows: options.get(&MAX_TABLE_ROWS)?,
            max_column_width: max_column_width(options)?,
        })
    }
}

impl LogOptions {
    /// Those among `options`.
    pub fn read(options: &Options) -> Result<Self> {
        let zone = tamias_planner::internal::config::time_zone(options)?;
        Ok(Self { level: options.get(&LOG_LEVEL)?, is_json: options.get(&LOG_FORMAT)?, zone })
    }
}

impl fmt::Debug for ConsoleOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsoleOptions")
            .field("address", &self.address)
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}
