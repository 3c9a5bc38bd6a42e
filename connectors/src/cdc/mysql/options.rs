//! The options of `mysql-cdc`.

use std::time::Duration;

use tamias_runtime::connector::TableContext;
use tamias_runtime::internal::TimeZoneExt;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::TypeKind;
use tamias_runtime::{Error, Result};

use super::gtid::Gtids;
use crate::cdc::options::{
    CaptureOptions, DATABASE_NAME, Endpoint, NamePattern, TABLE_NAME, flag, startup_mode,
};
use crate::db::dialect::Dialect;
use crate::db::mysql::Settings;

const SERVER_ID: ConfigOption<u32> = ConfigOption {
    key: "server-id",
    default: None,
    parse: first_server_id,
    doc: "The number by which the server knows the job among its replicas, or a range of which the first is used.",
};
const SERVER_TIME_ZONE: ConfigOption<TimeZone> = ConfigOption {
    key: "server-time-zone",
    default: None,
    parse: TimeZone::from_java_name,
    doc: "The zone in which the server shows a TIMESTAMP. By default, that of this machine.",
};
const HEARTBEAT_INTERVAL: ConfigOption<Duration> = ConfigOption {
    key: "heartbeat.interval",
    default: Some("30 s"),
    parse: parse::duration,
    doc: "The longest time between two signs of life from an idle server.",
};
const STARTUP_MODE: ConfigOption<Mode> = ConfigOption {
    key: "scan.startup.mode",
    default: Some("initial"),
    parse: |text| {
        let modes = [
            ("initial", Mode::Initial),
            ("snapshot", Mode::Snapshot),
            ("earliest-offset", Mode::Earliest),
            ("latest-offset", Mode::Latest),
            ("specific-offset", Mode::Specific),
            ("timestamp", Mode::Timestamp),
        ];
        parse::one_of(text, &modes)
    },
    doc: "Where a job starts that does not resume.",
};
const DEBEZIUM_SNAPSHOT_MODE: ConfigOption<Mode> = ConfigOption {
    key: "debezium.snapshot.mode",
    default: None,
    parse: |text| {
        let modes = [
            ("initial", Mode::Initial),
            ("when_needed", Mode::Initial),
            ("initial_only", Mode::Snapshot),
            ("never", Mode::Earliest),
            ("schema_only", Mode::Latest),
            ("schema_only_recovery", Mode::Latest),
            ("no_data", Mode::Latest),
        ];
        parse::one_of(text, &modes)
    },
    doc: "Debezium's name for `scan.startup.mode`.",
};
const START_FILE: ConfigOption<String> = ConfigOption {
    key: "scan.startup.specific-offset.file",
    default: None,
    parse: parse::string,
    doc: "The file of the log to start in.",
};
const START_BYTE: ConfigOption<u32> = ConfigOption {
    key: "scan.startup.specific-offset.pos",
    default: None,
    parse: parse::integer,
    doc: "The position in that file.",
};
const START_GTIDS: ConfigOption<Gtids> = ConfigOption {
    key: "scan.startup.specific-offset.gtid-set",
    default: None,
    parse: |text| text.parse(),
    doc: "The transactions to start after.",
};
const START_TIME: ConfigOption<i64> = ConfigOption {
    key: "scan.startup.timestamp-millis",
    default: None,
    parse: parse::integer,
    doc: "The time to start at, since the epoch.",
};

/// A snapshot waits for the log, so an idle server is asked for a sign of life at least this often.
const LONGEST_HEARTBEAT: Duration = Duration::from_millis(500);

pub(super) struct MySqlOptions {
    /// For messages.
    pub(super) address: String,
    pub(super) user: String,
    pub(super) for_queries: Settings,
    /// The same, but the server has a time limit for each packet.
    pub(super) for_log: Settings,
    pub(super) databases: NamePattern,
    pub(super) tables: NamePattern,
    pub(super) server_id: Option<u32>,
    /// The zone that the server must have, if it matters.
    pub(super) expected_zone: Option<TimeZone>,
    pub(super) heartbeat: Duration,
    pub(super) startup: Startup,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Initial,
    Snapshot,
    Earliest,
    Latest,
    Specific,
    Timestamp,
}

/// Where in the log a source starts that has no saved position.
pub(super) enum Startup {
    Now,
    Earliest,
    /// Milliseconds since the epoch.
    Time(i64),
    File {
        name: String,
        byte: u32,
    },
    After(Gtids),
}

impl MySqlOptions {
    /// It also completes the options in `capture`.
    pub(super) fn new(table: &TableContext<'_>, capture: &mut CaptureOptions) -> Result<Self> {
        let options = &table.options;
        let endpoint = Endpoint::new(options, "3306")?;
        for key in ["scan.parse.online.schema.changes.enabled", "use.legacy.json.format"] {
            options.get(&flag(key, ""))?;
        }
        let zone = options.get_optional(&SERVER_TIME_ZONE)?;
        let has_times = table
            .columns
            .iter()
            .any(|column| matches!(column.ty.kind, TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_)));
        capture.zone = zone.unwrap_or_else(TimeZone::system);

        let mode = startup_mode(options, &STARTUP_MODE, &DEBEZIUM_SNAPSHOT_MODE, "true")?;
        capture.takes_snapshot = matches!(mode, Mode::Initial | Mode::Snapshot);
        capture.follows_log = mode != Mode::Snapshot;

        let timeout = capture.connect_timeout.as_millis().min(u32::MAX.into()).to_string();
        let mut parameters = vec![("connectTimeout", timeout.as_str())];
        parameters.extend(driver_parameters(options, &endpoint)?);
        let for_queries = settings(&endpoint, &parameters)?;
        parameters.push(("socketTimeout", &timeout));
        let heartbeat = Some(options.get(&HEARTBEAT_INTERVAL)?).filter(|interval| !interval.is_zero());
        Ok(Self {
            address: format!("MySQL at {}", endpoint.address),
            user: endpoint.login.user.clone(),
            for_queries,
            for_log: settings(&endpoint, &parameters)?,
            databases: NamePattern::of(options, &DATABASE_NAME)?,
            tables: NamePattern::of(options, &TABLE_NAME)?,
            server_id: options.get_optional(&SERVER_ID)?,
            expected_zone: (zone.is_some() || has_times).then_some(capture.zone),
            heartbeat: heartbeat
                .unwrap_or(LONGEST_HEARTBEAT)
                .clamp(Duration::from_millis(1), LONGEST_HEARTBEAT),
            startup: startup(options, mode)?,
        })
    }

    /// The user, as a `GRANT` names it.
    pub(super) fn account(&self) -> String {
        format!("'{}'", self.user.replace('\'', "''"))
    }

    /// What decides which tables are read. A position remembers it.
    pub(super) fn selection(&self) -> String {
        format!("{} {}", self.databases.text, self.tables.text)
    }
}

fn settings(endpoint: &Endpoint, parameters: &[(&str, &str)]) -> Result<Settings> {
    Settings::new(Dialect::MySql, &endpoint.url("", parameters), Some(&endpoint.login), TimeZone::UTC)
}

/// The options that stand for parameters of a JDBC URL.
fn driver_parameters<'a>(options: &OptionReader<'a>, endpoint: &Endpoint) -> Result<Vec<(&'a str, &'a str)>> {
    let mut parameters = Vec::new();
    for prefix in ["jdbc.properties.", "debezium.database."] {
        let scoped = options.scoped(prefix);
        let entries = match prefix {
            "jdbc.properties." => scoped.entries(),
            _ => DEBEZIUM_PARAMETERS
                .iter()
                .filter(|(key, _)| scoped.contains(key))
                .filter_map(|(key, _)| Some((*key, scoped.text(key)?)))
                .collect(),
        };
        for (key, value) in entries {
            let renamed =
                DEBEZIUM_PARAMETERS.iter().find(|(own, _)| *own == key).map_or(key, |(_, name)| name);
            let is_word = renamed.chars().all(|c| c.is_ascii_alphanumeric());
            // A source reads zero dates as Flink CDC does, whatever its driver is told.
            if renamed == "zeroDateTimeBehavior" {
                continue;
            }
            if !is_word || settings(endpoint, &[(renamed, value)]).is_err() {
                return Err(Error::invalid_option(format!("`{prefix}{key}` is not known, or cannot have this value"))
                    .help("`jdbc.properties.*` takes the parameters that the `jdbc` connector takes in a URL of MySQL"));
            }
            parameters.push((renamed, value));
        }
    }
    Ok(parameters)
}

/// What follows `debezium.database.`, and the parameter that it stands for.
const DEBEZIUM_PARAMETERS: [(&str, &str); 9] = [
    ("allowPublicKeyRetrieval", "allowPublicKeyRetrieval"),
    ("characterEncoding", "characterEncoding"),
    ("connectionTimeZone", "connectionTimeZone"),
    ("serverTimezone", "serverTimezone"),
    ("ssl.keystore", "clientCertificateKeyStoreUrl"),
    ("ssl.keystore.password", "clientCertificateKeyStorePassword"),
    ("ssl.mode", "sslMode"),
    ("tinyInt1isBit", "tinyInt1isBit"),
    ("useSSL", "useSSL"),
];

fn startup(options: &OptionReader<'_>, mode: Mode) -> Result<Startup> {
    for key in ["scan.startup.specific-offset.skip-events", "scan.startup.specific-offset.skip-rows"] {
        if options.text(key).is_some_and(|count| count.trim() != "0") {
            return Err(
                Error::unsupported(format!("`{key}` other than 0")).help("start where a transaction starts")
            );
        }
    }
    let file = options.get_optional(&START_FILE)?;
    let byte = options.get_optional(&START_BYTE)?;
    let gtids = options.get_optional(&START_GTIDS)?;
    options.get_optional(&START_TIME)?;
    Ok(match (mode, gtids, file.zip(byte)) {
        (Mode::Initial | Mode::Snapshot | Mode::Latest, ..) => Startup::Now,
        (Mode::Earliest, ..) => Startup::Earliest,
        (Mode::Timestamp, ..) => Startup::Time(options.get(&START_TIME)?),
        (Mode::Specific, Some(gtids), _) => Startup::After(gtids),
        (Mode::Specific, None, Some((name, byte))) => Startup::File { name, byte },
        (Mode::Specific, None, None) => {
            return Err(Error::invalid_option(
                "`scan.startup.mode` is 'specific-offset', but no offset is given",
            )
            .help(format!(
                "set `{}`, or both `{}` and `{}`",
                START_GTIDS.key, START_FILE.key, START_BYTE.key
            )));
        }
    })
}

fn first_server_id(text: &str) -> Result<u32, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (parse::integer::<u32>(first), parse::integer::<u32>(last)) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first),
        _ => Err("a number above zero, or a range such as '5400-5408'".to_owned()),
    }
}
