//! The options and table properties that say how a table is written.

use std::collections::HashMap;
use std::time::Duration;

use iceberg::spec::MAIN_BRANCH;
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use tamias_runtime::internal::options::option;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::{Error, Result};

use super::BRANCH;
use crate::options::SINK_PARALLELISM;

pub(crate) const DELETES_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
pub(crate) const CODEC_PROPERTY: &str = "write.parquet.compression-codec";

/// The options that Flink has beside the table's properties.
pub(super) const FOR_ONE_USE: [&str; 9] = [
    "upsert-enabled",
    "overwrite-enabled",
    "write-format",
    "write-parallelism",
    "sink.parallelism",
    "target-file-size-bytes",
    "compression-codec",
    "compression-level",
    "distribution-mode",
];

pub(crate) const UPSERT: ConfigOption<bool> =
    option("write.upsert.enabled", Some("false"), parse::boolean, "Whether a row replaces any with its key.");
const OVERWRITE: ConfigOption<bool> =
    option("overwrite-enabled", Some("false"), parse::boolean, "Makes each INSERT an INSERT OVERWRITE.");
const FORMAT: ConfigOption<String> =
    option("write.format.default", Some("parquet"), parse::string, "The format of new files.");
const PARALLELISM: ConfigOption<usize> =
    option("write-parallelism", None, parse::positive, "The number of writers.");
const TARGET_FILE_SIZE: ConfigOption<usize> = option(
    "write.target-file-size-bytes",
    Some("536870912"),
    parse::positive,
    "The size at which a file is ended.",
);
const CODEC: ConfigOption<String> =
    option(CODEC_PROPERTY, Some("zstd"), parse::string, "The codec of pages.");
const LEVEL: ConfigOption<u32> =
    option("write.parquet.compression-level", None, parse::integer, "The codec's level.");
const ROW_GROUP_SIZE: ConfigOption<usize> = option(
    "write.parquet.row-group-size-bytes",
    Some("33554432"),
    parse::positive,
    "The bytes in a row group.",
);
const PAGE_SIZE: ConfigOption<usize> =
    option("write.parquet.page-size-bytes", Some("1048576"), parse::positive, "The bytes in a page.");
const METRICS: ConfigOption<Metrics> = option(
    "write.metadata.metrics.default",
    Some("full"),
    parse_metrics,
    "What a manifest tells of each column.",
);
const MANIFESTS_TO_MERGE: ConfigOption<usize> = option(
    "commit.manifest.min-count-to-merge",
    Some("100"),
    parse::positive,
    "How many small manifests a commit merges.",
);
const COMMIT_TIMEOUT: ConfigOption<Duration> = option(
    "commit.retry.total-timeout-ms",
    Some("1800000"),
    parse::duration,
    "How long conflicts are retried.",
);

#[derive(Debug, Clone)]
pub(crate) struct WriteOptions {
    pub(crate) is_upsert: bool,
    pub(crate) overwrites: bool,
    pub(crate) branch: String,
    pub(crate) parallelism: Option<usize>,
    pub(crate) target_file_size: usize,
    pub(crate) row_group_size: usize,
    pub(crate) page_size: usize,
    pub(crate) manifests_to_merge: usize,
    pub(crate) commit_timeout: Duration,
    format: String,
    codec: String,
    level: Option<u32>,
    default_metrics: Metrics,
    metrics_by_column: HashMap<String, Metrics>,
}

/// What a manifest tells of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metrics {
    None,
    Counts,
    Bounds,
}

impl WriteOptions {
    pub(crate) fn new(options: &OptionReader<'_>) -> Result<Self> {
        let by_column = options.scoped("write.metadata.metrics.column.");
        let metrics_of = |(column, text): (&str, &str)| match parse_metrics(text) {
            Ok(metrics) => Ok((column.to_owned(), metrics)),
            Err(wanted) => {
                Err(Error::invalid_option(format!("`{}` must be {wanted}", by_column.full_key(column))))
            }
        };
        Ok(Self {
            is_upsert: either(options, "upsert-enabled", UPSERT)?,
            overwrites: options.get(&OVERWRITE)?,
            branch: options.text(BRANCH).unwrap_or(MAIN_BRANCH).to_owned(),
            parallelism: options.get_optional(&PARALLELISM)?.or(options.get_optional(&SINK_PARALLELISM)?),
            target_file_size: either(options, "target-file-size-bytes", TARGET_FILE_SIZE)?,
            row_group_size: options.get(&ROW_GROUP_SIZE)?,
            page_size: options.get(&PAGE_SIZE)?,
            manifests_to_merge: options.get(&MANIFESTS_TO_MERGE)?,
            commit_timeout: options.get(&COMMIT_TIMEOUT)?,
            format: either(options, "write-format", FORMAT)?,
            codec: either(options, "compression-codec", CODEC)?,
            level: options
                .get_optional(&ConfigOption { key: "compression-level", ..LEVEL })?
                .or(options.get_optional(&LEVEL)?),
            default_metrics: options.get(&METRICS)?,
            metrics_by_column: by_column.entries().into_iter().map(metrics_of).collect::<Result<_>>()?,
        })
    }

    /// How the pages of new files are compressed. It fails for files that cannot be written, which does not keep a table from being read.
    pub(crate) fn compression(&self) -> Result<Compression> {
        if !self.format.trim().eq_ignore_ascii_case("parquet") {
            return Err(Error::unsupported(format!(
                "writing an Iceberg table in the format `{}`",
                self.format
            ))
            .help(format!("set '{}' = 'parquet'", FORMAT.key)));
        }
        let level = self.level;
        let compression = match self.codec.trim().to_lowercase().as_str() {
            "zstd" => level
                .map_or(Ok(ZstdLevel::default()), |level| ZstdLevel::try_new(level.cast_signed()))
                .map(Compression::ZSTD),
            "gzip" => level.map_or(Ok(GzipLevel::default()), GzipLevel::try_new).map(Compression::GZIP),
            "snappy" => Ok(Compression::SNAPPY),
            "lz4" | "lz4_raw" => Ok(Compression::LZ4_RAW),
            "uncompressed" => Ok(Compression::UNCOMPRESSED),
            other => {
                return Err(Error::unsupported(format!("the codec `{other}`"))
                    .help(format!("set `{}` to zstd, gzip, snappy, lz4 or uncompressed", CODEC.key)));
            }
        };
        compression.map_err(|cause| {
            Error::invalid_option(format!("`{}` does not fit the codec: {cause}", LEVEL.key))
        })
    }

    /// `column` has a dot before each nested field.
    pub(crate) fn metrics(&self, column: &str) -> Metrics {
        self.metrics_by_column.get(column).copied().unwrap_or(self.default_metrics)
    }
}

/// The value of Flink's option `key`, or else of the table's `property` that it stands for.
pub(super) fn either<T>(
    options: &OptionReader<'_>,
    key: &'static str,
    property: ConfigOption<T>,
) -> Result<T> {
    let own = options.get_optional(&ConfigOption {
        key,
        default: None,
        parse: property.parse,
        doc: property.doc,
    })?;
    let of_table = options.get(&property);
    own.map_or(of_table, Ok)
}

fn parse_metrics(text: &str) -> Result<Metrics, String> {
    match text.trim().to_lowercase().as_str() {
        "none" => Ok(Metrics::None),
        "counts" => Ok(Metrics::Counts),
        mode if mode == "full" || mode.starts_with("truncate(") => Ok(Metrics::Bounds),
        _ => Err("none, counts, truncate(length) or full".to_owned()),
    }
}
