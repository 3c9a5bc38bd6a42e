//! The options of `postgres-cdc`.

use std::time::Duration;

use tamias_runtime::connector::TableContext;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::{Error, Result};

use crate::cdc::options::{
    CaptureOptions, DATABASE_NAME, Endpoint, NamePattern, TABLE_NAME, flag, required, startup_mode,
    warn_of_unused,
};
use crate::db::postgres::Settings;

const SCHEMA_NAME: ConfigOption<String> =
    required("schema-name", "A regular expression for the schemas to read.");
const SLOT_NAME: ConfigOption<String> = ConfigOption {
    key: "slot.name",
    default: None,
    parse: |text| {
        let is_valid = (1..64).contains(&text.len())
            && text.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        is_valid
            .then(|| text.to_owned())
            .ok_or_else(|| "up to 63 lower-case letters, digits and underscores".to_owned())
    },
    doc: "The replication slot, which is made if it is not there.",
};
const PLUGIN: ConfigOption<&str> = ConfigOption {
    key: "decoding.plugin.name",
    default: Some("decoderbufs"),
    parse: |text| {
        let names = [
            "decoderbufs",
            "pgoutput",
            "wal2json",
            "wal2json_rds",
            "wal2json_streaming",
            "wal2json_rds_streaming",
        ];
        parse::one_of(text, &names.map(|name| (name, name)))
    },
    doc: "The plug-in that Flink CDC would use. Tamias always uses pgoutput.",
};
const IS_UPSERT: ConfigOption<bool> = ConfigOption {
    key: "changelog-mode",
    default: Some("all"),
    parse: |text| parse::one_of(text, &[("all", false), ("upsert", true)]),
    doc: "Whether updates come with their old rows.",
};
const STARTUP_MODE: ConfigOption<Startup> = ConfigOption {
    key: "scan.startup.mode",
    default: Some("initial"),
    parse: |text| {
        let modes = [
            ("initial", Startup::Initial),
            ("snapshot", Startup::Snapshot),
            ("latest-offset", Startup::Latest),
            ("committed-offset", Startup::Committed),
        ];
        parse::one_of(text, &modes)
    },
    doc: "Where a job starts that does not resume.",
};
const DEBEZIUM_SNAPSHOT_MODE: ConfigOption<Startup> = ConfigOption {
    key: "debezium.snapshot.mode",
    default: None,
    parse: |text| {
        let modes = [
            ("initial", Startup::Initial),
            ("exported", Startup::Initial),
            ("always", Startup::Initial),
            ("initial_only", Startup::Snapshot),
            ("never", Startup::Committed),
            ("no_data", Startup::Committed),
        ];
        parse::one_of(text, &modes)
    },
    doc: "Debezium's name for `scan.startup.mode`.",
};
const CHECKPOINTS_DELAY: ConfigOption<usize> = ConfigOption {
    key: "scan.lsn-commit.checkpoints-num-delay",
    default: Some("3"),
    parse: parse::integer,
    doc: "How many later checkpoints must be complete before a position is confirmed.",
};
const PUBLICATION_NAME: ConfigOption<String> = ConfigOption {
    key: "debezium.publication.name",
    default: None,
    parse: |text| {
        (1..64)
            .contains(&text.len())
            .then(|| text.to_owned())
            .ok_or_else(|| "a name of up to 63 bytes".to_owned())
    },
    doc: "The publication to read.",
};
const PUBLICATION_MODE: ConfigOption<PublicationMode> = ConfigOption {
    key: "debezium.publication.autocreate.mode",
    default: Some("filtered"),
    parse: |text| {
        use PublicationMode::{AllTables, Disabled, Filtered};
        parse::one_of(text, &[("filtered", Filtered), ("all_tables", AllTables), ("disabled", Disabled)])
    },
    doc: "Which tables a publication has that the job makes.",
};

/// What follows `debezium.database.`, which is also the name of a parameter of the JDBC driver.
const TLS_PARAMETERS: [&str; 6] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslfactory"];

const WITHOUT_EFFECT: &str = "heartbeat.interval.ms debezium.database.tcpKeepAlive debezium.slot.max.retries \
    debezium.slot.retry.delay.ms debezium.schema.refresh.mode";

pub(super) struct PostgresOptions {
    /// For messages.
    pub(super) address: String,
    pub(super) user: String,
    pub(super) settings: Settings,
    pub(super) schemas: NamePattern,
    pub(super) tables: NamePattern,
    pub(super) slot: String,
    plugin: &'static str,
    pub(super) publication: Option<String>,
    pub(super) publication_mode: PublicationMode,
    pub(super) startup: Startup,
    pub(super) is_upsert: bool,
    pub(super) skips_truncates: bool,
    /// The declared primary key.
    pub(super) key: Vec<String>,
    pub(super) checkpoints_delay: usize,
    pub(super) connect_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Startup {
    Initial,
    Snapshot,
    Latest,
    /// Where the slot stands.
    Committed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PublicationMode {
    Filtered,
    AllTables,
    Disabled,
}

impl PostgresOptions {
    /// It also completes the options in `capture`.
    pub(super) fn new(table: &TableContext<'_>, capture: &mut CaptureOptions) -> Result<Self> {
        let options = &table.options;
        let endpoint = Endpoint::new(options, "5432")?;
        let database = options.get(&DATABASE_NAME)?;
        options.get(&flag("scan.include-partitioned-tables.enabled", ""))?;
        warn_of_unused(options, WITHOUT_EFFECT);
        if options.contains("debezium.slot.drop.on.stop")
            && options.get(&flag("debezium.slot.drop.on.stop", ""))?
        {
            return Err(Error::unsupported(
                "`debezium.slot.drop.on.stop`, with which a job could not resume",
            )
            .help("leave it out, and run SELECT pg_drop_replication_slot('name') when the job is retired"));
        }
        let startup = startup_mode(options, &STARTUP_MODE, &DEBEZIUM_SNAPSHOT_MODE, "false")?;
        capture.takes_snapshot = matches!(startup, Startup::Initial | Startup::Snapshot);
        capture.follows_log = startup != Startup::Snapshot;
        capture.is_upsert = options.get(&IS_UPSERT)?;

        let seconds = capture.connect_timeout.as_secs().min(u32::MAX.into()).to_string();
        let mut parameters = vec![("connectTimeout", seconds.as_str())];
        let tls = options.scoped("debezium.database.");
        parameters.extend(
            TLS_PARAMETERS
                .into_iter()
                .filter(|key| tls.contains(key))
                .filter_map(|key| Some((key, tls.text(key)?))),
        );
        let settings =
            Settings::new(&endpoint.url(&database, &parameters), Some(&endpoint.login), TimeZone::UTC);
        let address = format!("PostgreSQL at {}/{database}", endpoint.address);
        capture.database = Some(database);
        Ok(Self {
            address,
            user: endpoint.login.user,
            settings: settings.map_err(super::connection::in_own_terms)?,
            schemas: NamePattern::of(options, &SCHEMA_NAME)?,
            tables: NamePattern::of(options, &TABLE_NAME)?,
            slot: either(options, SLOT_NAME, "debezium.slot.name")?,
            plugin: either(options, PLUGIN, "debezium.plugin.name")?,
            publication: options.get_optional(&PUBLICATION_NAME)?,
            publication_mode: options.get(&PUBLICATION_MODE)?,
            startup,
            is_upsert: capture.is_upsert,
            skips_truncates: capture.skipped.truncates,
            key: table.primary_key.to_vec(),
            checkpoints_delay: options.get(&CHECKPOINTS_DELAY)?,
            connect_timeout: capture.connect_timeout,
        })
    }

    pub(super) fn warn_of_plugin(&self, table: &str) {
        if self.plugin != "pgoutput" && self.startup != Startup::Snapshot {
            warn(format!(
                "table `{table}` is read through pgoutput, in place of {}; set '{}' = 'pgoutput' to be rid of this warning",
                self.plugin, PLUGIN.key
            ));
        }
    }
}

/// As in Flink CDC, Debezium's name for an option comes before the connector's.
fn either<T>(options: &OptionReader<'_>, option: ConfigOption<T>, debezium_key: &'static str) -> Result<T> {
    if !options.contains(debezium_key) {
        return options.get(&option);
    }
    options.get_optional(&option)?;
    options.get(&ConfigOption { key: debezium_key, ..option })
}
