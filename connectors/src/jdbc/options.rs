//! The options of a `jdbc` table, with Flink's names and defaults.

use std::time::Duration;

use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::{Error, Result};

use crate::db::url::Login;
use crate::options::SINK_PARALLELISM;

pub(super) const URL: ConfigOption<String> = ConfigOption {
    key: "url",
    default: None,
    parse: parse::string,
    doc: "The database, as in 'jdbc:mysql://localhost:3306/shop'.",
};
pub(super) const TABLE_NAME: ConfigOption<String> =
    ConfigOption { key: "table-name", doc: "The table's name in the database.", ..URL };
pub(super) const USERNAME: ConfigOption<String> =
    ConfigOption { key: "username", doc: "The user, who goes with `password`.", ..URL };
pub(super) const PASSWORD: ConfigOption<String> =
    ConfigOption { key: "password", doc: "The password, which goes with `username`.", ..URL };
const DRIVER: ConfigOption<()> = ConfigOption {
    key: "driver",
    default: None,
    parse: |text| {
        let classes = [
            "com.mysql.cj.jdbc.Driver",
            "com.mysql.jdbc.Driver",
            "org.mariadb.jdbc.Driver",
            "org.postgresql.Driver",
            "org.sqlite.JDBC",
        ];
        parse::one_of(text, &classes.map(|class| (class, ())))
    },
    doc: "The class of the usual driver. The URL alone picks the client.",
};
const MAX_RETRY_TIMEOUT: ConfigOption<Duration> = ConfigOption {
    key: "connection.max-retry-timeout",
    default: Some("60 s"),
    parse: |text| match parse::duration(text)? {
        timeout if timeout.as_secs() > 0 => Ok(timeout),
        _ => Err("a second or more".to_owned()),
    },
    doc: "How long each retry waits for the database to come back.",
};
pub(super) const PUSHES_FILTERS: ConfigOption<bool> = ConfigOption {
    key: "filter.handling.policy",
    default: Some("always"),
    parse: |text| parse::one_of(text, &[("always", true), ("never", false)]),
    doc: "Whether a scan passes conditions on to the database.",
};
const PARTITION_COLUMN: ConfigOption<String> = ConfigOption {
    key: "scan.partition.column",
    doc: "The column by which a scan is divided. The four `scan.partition` options go together.",
    ..URL
};
const PARTITION_COUNT: ConfigOption<usize> = ConfigOption {
    key: "scan.partition.num",
    default: None,
    parse: |text| {
        let count = parse::positive(text).ok().filter(|count| *count <= 100_000);
        count.ok_or_else(|| "a whole number from 1 to 100000".to_owned())
    },
    doc: "The number of parts. The four `scan.partition` options go together.",
};
const LOWER_BOUND: ConfigOption<i64> = ConfigOption {
    key: "scan.partition.lower-bound",
    default: None,
    parse: parse::integer,
    doc: "The least value that is read. The four `scan.partition` options go together.",
};
const UPPER_BOUND: ConfigOption<i64> = ConfigOption {
    key: "scan.partition.upper-bound",
    doc: "The greatest value that is read. The four `scan.partition` options go together.",
    ..LOWER_BOUND
};
const FETCH_SIZE: ConfigOption<Option<usize>> = ConfigOption {
    key: "scan.fetch-size",
    default: Some("0"),
    // The least integer asks MySQL's driver to stream.
    parse: |text| Ok(usize::try_from(parse::integer::<i32>(text)?).ok().filter(|rows| *rows > 0)),
    doc: "The most rows that a scan takes from the connection at a time.",
};
const AUTO_COMMIT: ConfigOption<bool> = ConfigOption {
    key: "scan.auto-commit",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Either way, a scan is one statement whose rows are streamed.",
};
const FLUSH_ROWS: ConfigOption<Option<usize>> = ConfigOption {
    key: "sink.buffer-flush.max-rows",
    default: Some("100"),
    parse: |text| Ok(Some(parse::integer(text)?).filter(|rows| *rows > 0)),
    doc: "The number of changes that are written in one transaction. Zero sets no limit.",
};
const FLUSH_INTERVAL: ConfigOption<Option<Duration>> = ConfigOption {
    key: "sink.buffer-flush.interval",
    default: Some("1 s"),
    parse: parse::duration_or_disabled,
    doc: "The longest that a change waits to be written. Zero sets no limit.",
};
const SINK_RETRIES: ConfigOption<u32> = ConfigOption {
    key: "sink.max-retries",
    default: Some("3"),
    parse: parse::integer,
    doc: "How often a failed write is tried again.",
};

pub(super) struct JdbcOptions {
    pub(super) table_name: String,
    pub(super) login: Option<Login>,
    pub(super) max_retry_timeout: Duration,
    pub(super) partitions: Option<Partitions>,
    pub(super) fetch_size: Option<usize>,
    pub(super) flush_rows: Option<usize>,
    pub(super) flush_interval: Option<Duration>,
    pub(super) sink_retries: u32,
    pub(super) sink_parallelism: Option<usize>,
}

pub(super) struct Partitions {
    pub(super) column: String,
    count: usize,
    lower: i64,
    upper: i64,
}

impl JdbcOptions {
    pub(super) fn new(options: &OptionReader<'_>) -> Result<Self> {
        refuse_compatible_mode(options)?;
        options.get_optional(&DRIVER)?;
        options.get(&AUTO_COMMIT)?;
        options.get(&PUSHES_FILTERS)?;
        let login =
            || Ok::<_, Error>(Login { user: options.get(&USERNAME)?, password: options.get(&PASSWORD)? });
        let partitioning = [PARTITION_COLUMN.key, PARTITION_COUNT.key, LOWER_BOUND.key, UPPER_BOUND.key];
        let has_any = |keys: &[&str]| keys.iter().filter_map(|key| options.text(key)).count() > 0;
        Ok(Self {
            table_name: options.get(&TABLE_NAME)?,
            login: has_any(&[USERNAME.key, PASSWORD.key]).then(login).transpose()?,
            max_retry_timeout: options.get(&MAX_RETRY_TIMEOUT)?,
            partitions: has_any(&partitioning).then(|| Partitions::new(options)).transpose()?,
            fetch_size: options.get(&FETCH_SIZE)?,
            flush_rows: options.get(&FLUSH_ROWS)?,
            flush_interval: options.get(&FLUSH_INTERVAL)?,
            sink_retries: options.get(&SINK_RETRIES)?,
            sink_parallelism: options.get_optional(&SINK_PARALLELISM)?,
        })
    }
}

pub(super) fn refuse_compatible_mode(options: &OptionReader<'_>) -> Result<()> {
    if options.contains("compatible-mode") {
        return Err(Error::unsupported("the option `compatible-mode`")
            .help("it is for OceanBase, whose MySQL mode a `jdbc:mysql:` URL reaches"));
    }
    Ok(())
}

impl Partitions {
    fn new(options: &OptionReader<'_>) -> Result<Self> {
        let column = options.get(&PARTITION_COLUMN)?;
        let count = options.get(&PARTITION_COUNT)?;
        match (options.get(&LOWER_BOUND)?, options.get(&UPPER_BOUND)?) {
            (lower, upper) if lower <= upper => Ok(Self { column, count, lower, upper }),
            (lower, upper) => Err(Error::invalid_option(format!(
                "`{}` is {lower}, which is above `{}`, {upper}",
                LOWER_BOUND.key, UPPER_BOUND.key
            ))),
        }
    }

    /// Each part reaches up to the start of the next, so that no fraction falls between two.
    pub(super) fn ranges(&self) -> Vec<Range> {
        let width = i128::from(self.upper) - i128::from(self.lower) + 1;
        let count = width.min(self.count as i128);
        let start = |part: i128| (i128::from(self.lower) + part * width / count) as i64;
        let range = |part| match part + 1 == count {
            true => Range { start: start(part), end: self.upper, includes_end: true },
            false => Range { start: start(part), end: start(part + 1), includes_end: false },
        };
        (0..count).map(range).collect()
    }
}

/// The values of the partition column in one part of a scan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Range {
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) includes_end: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(count: usize, lower: i64, upper: i64) -> Vec<(i64, i64, bool)> {
        let ranges = Partitions { column: String::new(), count, lower, upper }.ranges();
        ranges.into_iter().map(|range| (range.start, range.end, range.includes_end)).collect()
    }

    #[test]
    fn parts_cover_the_bounds_without_a_gap() {
        assert_eq!(ranges(3, 1, 10), [(1, 4, false), (4, 7, false), (7, 10, true)]);
        assert_eq!(ranges(5, 1, 2), [(1, 2, false), (2, 2, true)]);
        assert_eq!(ranges(2, i64::MIN, i64::MAX), [(i64::MIN, 0, false), (0, i64::MAX, true)]);
    }
}
