//! The options that both CDC sources have, under Flink CDC's names and with its defaults.

use std::time::Duration;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tamias_runtime::connector::{ClusterTable, TableContext};
use tamias_runtime::internal::connector::not_in_flink;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::{Error, Result};

use crate::db::url::Login;
use crate::pattern::WholeMatch;

pub(super) const HOSTNAME: ConfigOption<String> = required("hostname", "The server's name or address.");
const USERNAME: ConfigOption<String> = required("username", "The user to log in as.");
const PASSWORD: ConfigOption<String> = required("password", "That user's password.");
pub(super) const DATABASE_NAME: ConfigOption<String> = required("database-name", "The database to read.");
pub(super) const TABLE_NAME: ConfigOption<String> =
    required("table-name", "A regular expression for the tables to read.");

const CHUNK_SIZE: ConfigOption<usize> = ConfigOption {
    key: "scan.incremental.snapshot.chunk.size",
    default: Some("8096"),
    parse: parse::positive,
    doc: "The rows in each chunk of the snapshot.",
};
const CHUNK_COLUMN: ConfigOption<String> = ConfigOption {
    key: "scan.incremental.snapshot.chunk.key-column",
    default: None,
    parse: parse::string,
    doc: "The column by which the snapshot of a table without a unique key is cut.",
};
const SNAPSHOT_CONNECTIONS: ConfigOption<usize> = ConfigOption {
    key: "connection.pool.size",
    default: Some("20"),
    parse: parse::positive,
    doc: "The most connections that read the snapshot.",
};
const CONNECT_TIMEOUT: ConfigOption<Duration> = ConfigOption {
    key: "connect.timeout",
    default: Some("30 s"),
    parse: parse::duration,
    doc: "How long the server may take to answer.",
};
const CONNECT_MAX_RETRIES: ConfigOption<u32> = ConfigOption {
    key: "connect.max-retries",
    default: Some("3"),
    parse: parse::integer,
    doc: "For how many more times `connect.timeout` the source waits for a server that is away.",
};
const APPEND_ONLY: ConfigOption<bool> =
    flag("scan.read-changelog-as-append-only.enabled", "Emits each change as an inserted row.");
const IGNORE_TRUNCATE: ConfigOption<bool> = flag(
    "ignore-truncate",
    "Skips a TRUNCATE of the table instead of failing. The rows that it removed stay in the results.",
);
const IGNORE_PARSE_ERRORS: ConfigOption<bool> =
    flag("ignore-parse-errors", "Reads a value that its column cannot hold as NULL, instead of failing.");
const SKIPPED_OPERATIONS: ConfigOption<SkippedOperations> = ConfigOption {
    key: "debezium.skipped.operations",
    default: Some("none"),
    parse: SkippedOperations::parse,
    doc: "The kinds of change to leave out.",
};

/// The options that choose between ways of Flink CDC's, of which Tamias has one that gives the results of the best.
const ALWAYS_SO: [&str; 3] = [
    "scan.incremental.snapshot.backfill.skip",
    "scan.incremental.close-idle-reader.enabled",
    "scan.newly-added-table.enabled",
];

/// The options that tune Flink CDC or Debezium, and can change no result here.
const WITHOUT_EFFECT: &str = "
    scan.snapshot.fetch.size scan.incremental.snapshot.unbounded-chunk-first.enabled
    chunk-meta.group.size chunk-key.even-distribution.factor.upper-bound chunk-key.even-distribution.factor.lower-bound
    split-key.even-distribution.factor.upper-bound split-key.even-distribution.factor.lower-bound
    debezium.bigint.unsigned.handling.mode debezium.connect.keep.alive debezium.connect.keep.alive.interval.ms
    debezium.connect.timeout.ms debezium.database.server.name debezium.decimal.handling.mode
    debezium.event.deserialization.failure.handling.mode debezium.event.processing.failure.handling.mode
    debezium.heartbeat.action.query debezium.heartbeat.interval.ms debezium.include.schema.changes
    debezium.include.unknown.datatypes debezium.inconsistent.schema.handling.mode debezium.max.batch.size
    debezium.max.queue.size debezium.max.queue.size.in.bytes debezium.min.row.count.to.stream.results
    debezium.min.row.count.to.stream.result debezium.poll.interval.ms debezium.snapshot.fetch.size debezium.snapshot.locking.mode
    debezium.snapshot.lock.timeout.ms debezium.snapshot.max.threads debezium.status.update.interval.ms
    debezium.tombstones.on.delete debezium.snapshot.new.tables debezium.database.history
    debezium.database.history.instance.name debezium.database.zeroDateTimeBehavior
    debezium.database.history.skip.unparseable.ddl
    debezium.database.history.store.only.captured.tables.ddl debezium.database.history.store.only.monitored.tables.ddl";

/// What the code that both databases share needs to know of a table.
pub(super) struct CaptureOptions {
    /// The table's name in the catalog, for messages.
    pub(super) table: String,
    pub(super) primary_key: Vec<String>,
    /// The database, for a server that has schemas within it.
    pub(super) database: Option<String>,
    /// The zone in which a wall clock and an instant correspond.
    pub(super) zone: TimeZone,
    pub(super) takes_snapshot: bool,
    pub(super) follows_log: bool,
    pub(super) chunk_rows: usize,
    pub(super) chunk_column: Option<String>,
    pub(super) snapshot_connections: usize,
    pub(super) connect_timeout: Duration,
    pub(super) longest_outage: Duration,
    pub(super) is_append_only: bool,
    /// Whether updates have no `-U`, and a delete may have only its key.
    pub(super) is_upsert: bool,
    pub(super) skipped: SkippedOperations,
    pub(super) ignores_parse_errors: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SkippedOperations {
    pub(super) inserts: bool,
    pub(super) updates: bool,
    pub(super) deletes: bool,
    pub(super) truncates: bool,
}

impl CaptureOptions {
    /// The options of a source that takes a snapshot and follows the log, in UTC. The caller changes what differs.
    pub(super) fn new(table: &TableContext<'_>) -> Result<Self> {
        let options = &table.options;
        if !table.partition_keys.is_empty() {
            return Err(Error::unsupported("PARTITIONED BY on a CDC table").help("leave it out"));
        }
        for key in ALWAYS_SO {
            options.get(&flag(key, ""))?;
        }
        warn_of_unused(options, WITHOUT_EFFECT);
        let connect_timeout = options.get(&CONNECT_TIMEOUT)?.max(Duration::from_secs(1));
        let parallelism =
            table.config.text("parallelism.default").and_then(|text| parse::positive(text).ok());
        let mut skipped = options.get(&SKIPPED_OPERATIONS)?;
        skipped.truncates |= options.get(&IGNORE_TRUNCATE)?;
        Ok(Self {
            table: table.name.to_owned(),
            primary_key: table.primary_key.to_vec(),
            database: None,
            zone: TimeZone::UTC,
            takes_snapshot: true,
            follows_log: true,
            chunk_rows: options.get(&CHUNK_SIZE)?,
            chunk_column: options.get_optional(&CHUNK_COLUMN)?,
            snapshot_connections: parallelism.unwrap_or(1).max(2).min(options.get(&SNAPSHOT_CONNECTIONS)?),
            connect_timeout,
            longest_outage: connect_timeout
                .saturating_mul(options.get(&CONNECT_MAX_RETRIES)?.saturating_add(1)),
            is_append_only: options.get(&APPEND_ONLY)?,
            is_upsert: false,
            skipped,
            ignores_parse_errors: options.get(&IGNORE_PARSE_ERRORS)?,
        })
    }
}

impl SkippedOperations {
    fn parse(text: &str) -> Result<Self, String> {
        let mut skipped = Self::default();
        for letter in text.split(',').map(str::trim) {
            match letter {
                "c" => skipped.inserts = true,
                "u" => skipped.updates = true,
                "d" => skipped.deletes = true,
                "t" => skipped.truncates = true,
                "none" | "" => {}
                _ => return Err("a list of c, u, d and t, or none".to_owned()),
            }
        }
        Ok(skipped)
    }

    /// The kinds of row that are left out, if any are.
    pub(super) fn describe(self) -> Option<String> {
        let kinds = [(self.inserts, "inserts"), (self.updates, "updates"), (self.deletes, "deletes")];
        let names = kinds.iter().filter(|(is_skipped, _)| *is_skipped).map(|(_, name)| name).join(", ");
        (!names.is_empty()).then(|| format!("without {names}"))
    }
}

/// Where a server is and how to log in to it, in the terms of the clients in [`db`](crate::db).
pub(super) struct Endpoint {
    /// `host:port`
    pub(super) address: String,
    pub(super) login: Login,
}

impl Endpoint {
    pub(super) fn new(options: &OptionReader<'_>, default_port: &'static str) -> Result<Self> {
        let host = options.get(&HOSTNAME)?;
        let host = host.trim().trim_matches(['[', ']']);
        let port: u16 = options.get(&ConfigOption {
            key: "port",
            default: Some(default_port),
            parse: parse::integer,
            doc: "",
        })?;
        let address = match host.parse::<std::net::Ipv6Addr>() {
            Ok(_) => format!("[{host}]:{port}"),
            Err(_) if !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c)) => {
                format!("{host}:{port}")
            }
            Err(_) => {
                return Err(Error::invalid_option("`hostname` is not the name or the address of a host")
                    .help("give it without a scheme, a user or a port; the port has the option `port`"));
            }
        };
        Ok(Self {
            address,
            login: Login { user: options.get(&USERNAME)?, password: options.get(&PASSWORD)? },
        })
    }

    /// A JDBC URL without its scheme.
    pub(super) fn url(&self, database: &str, parameters: &[(&str, &str)]) -> String {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let parameters = parameters.iter().map(|(key, value)| format!("{key}={}", encode(value))).join("&");
        format!("//{}/{}?{parameters}", self.address, encode(database))
    }
}

/// The start-up mode, by Flink CDC's option or else by `debezium`'s.
///
/// Flink CDC heeds the latter only if its snapshot is not incremental, for which `incremental_default` is the connector's default.
pub(super) fn startup_mode<T>(
    options: &OptionReader<'_>,
    own: &ConfigOption<T>,
    debezium: &ConfigOption<T>,
    incremental_default: &'static str,
) -> Result<T> {
    let incremental =
        ConfigOption { default: Some(incremental_default), ..flag("scan.incremental.snapshot.enabled", "") };
    if !options.get(&incremental)? && options.contains(debezium.key) {
        options.get(own)?;
        return options.get(debezium);
    }
    if options.contains(debezium.key) && options.text(debezium.key) != Some("initial") {
        warn(format!(
            "`{}` has no effect while `{}` is true, as in Flink CDC; `{}` says where a job starts",
            debezium.key, incremental.key, own.key
        ));
    }
    options.get(own)
}

/// Accepts the options that `keys` lists, with one warning.
pub(super) fn warn_of_unused(options: &OptionReader<'_>, keys: &str) {
    // Asking only for those that are set keeps them out of the list of options that an error gives.
    let set = keys.split_whitespace().filter(|key| options.contains(key) && options.text(key).is_some());
    match &set.map(|key| format!("`{key}`")).collect_vec()[..] {
        [] => {}
        [key] => warn(format!("{key} has no effect: it tunes a part of Flink CDC that Tamias does not have")),
        keys => warn(format!(
            "{} have no effect: they tune parts of Flink CDC that Tamias does not have",
            keys.join(", ")
        )),
    }
}

/// Refuses the options that Flink CDC does not have.
pub(super) fn translate(table: &ClusterTable) -> Result<()> {
    match [IGNORE_TRUNCATE.key, IGNORE_PARSE_ERRORS.key]
        .into_iter()
        .find(|key| table.options.text(key).is_some())
    {
        Some(key) => Err(not_in_flink(key)),
        None => Ok(()),
    }
}

pub(super) const fn required(key: &'static str, doc: &'static str) -> ConfigOption<String> {
    ConfigOption { key, default: None, parse: parse::string, doc }
}

pub(super) const fn flag(key: &'static str, doc: &'static str) -> ConfigOption<bool> {
    ConfigOption { key, default: Some("false"), parse: parse::boolean, doc }
}

/// A regular expression for whole names. As in Flink CDC, case does not matter.
pub(super) struct NamePattern {
    pub(super) text: String,
    matcher: WholeMatch,
}

impl NamePattern {
    pub(super) fn of(options: &OptionReader<'_>, option: &ConfigOption<String>) -> Result<Self> {
        let parse = |text: &str| WholeMatch::new(&format!("(?i){text}"));
        let matcher =
            options.get(&ConfigOption { key: option.key, default: None, parse, doc: option.doc })?;
        Ok(Self { text: options.get(option)?, matcher })
    }

    pub(super) fn matches(&self, name: &str) -> Result<bool> {
        Ok(name == self.text || self.matcher.matches(name)?)
    }
}
