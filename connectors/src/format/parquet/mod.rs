//! The `parquet` format, on the `parquet` crate.

mod footer;
mod hive;
mod infer;
mod ranges;
mod reader;
mod statistics;
#[cfg(feature = "iceberg")]
pub(super) mod stored;
mod writer;

use std::sync::Arc;

use arrow::datatypes::{SchemaRef, TimeUnit};
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterVersion};
use tamias_runtime::connector::Statistics;
use tamias_runtime::internal::storage::Object;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

pub(super) use self::infer::columns_of_file;
use self::reader::ParquetReader;
use self::writer::ParquetWriter;
use super::conform::export_schema;
use super::{DecodeRequest, FileFormat, FileReader, FileWriter, Input};

const UTC_TIMEZONE: ConfigOption<bool> = ConfigOption {
    key: "utc-timezone",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Takes a TIMESTAMP to be in UTC, rather than the session's zone, where the file holds instants.",
};
const TIME_UNIT: ConfigOption<TimeUnit> = ConfigOption {
    key: "timestamp.time.unit",
    default: None,
    parse: |text| {
        parse::one_of(
            text,
            &[
                ("millis", TimeUnit::Millisecond),
                ("micros", TimeUnit::Microsecond),
                ("nanos", TimeUnit::Nanosecond),
            ],
        )
    },
    doc: "The unit of written timestamps. By default micros, and nanos for a precision above 6.",
};
const INT64_TIMESTAMP: ConfigOption<bool> = ConfigOption {
    key: "write.int64.timestamp",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Writes timestamps as INT64. With `false`, they are INT96 and decimals have a fixed length, for Hive.",
};
const BATCH_SIZE: ConfigOption<usize> = ConfigOption {
    key: "batch-size",
    default: None,
    parse: parse::positive,
    doc: "The most rows that are read at once.",
};
const COMPRESSION: ConfigOption<Compression> = ConfigOption {
    key: "compression",
    default: Some("SNAPPY"),
    parse: |text| {
        let gzip = Compression::GZIP(GzipLevel::default());
        let zstd = Compression::ZSTD(ZstdLevel::default());
        let none = Compression::UNCOMPRESSED;
        let snappy = Compression::SNAPPY;
        parse::one_of(
            text,
            &[
                ("UNCOMPRESSED", none),
                ("SNAPPY", snappy),
                ("GZIP", gzip),
                ("ZSTD", zstd),
                ("LZ4", Compression::LZ4),
                ("LZ4_RAW", Compression::LZ4_RAW),
            ],
        )
    },
    doc: "The codec of written pages.",
};
const BLOCK_SIZE: ConfigOption<usize> = ConfigOption {
    key: "block.size",
    default: Some("134217728"),
    parse: parse::positive,
    doc: "The bytes in a row group.",
};
const PAGE_SIZE: ConfigOption<usize> = ConfigOption {
    key: "page.size",
    default: Some("1048576"),
    parse: parse::positive,
    doc: "The bytes in a page.",
};
const DICTIONARY_PAGE_SIZE: ConfigOption<usize> = ConfigOption {
    key: "dictionary.page.size",
    default: Some("1048576"),
    parse: parse::positive,
    doc: "The bytes in a dictionary, beyond which a column goes on without one.",
};
const DICTIONARY: ConfigOption<bool> = ConfigOption {
    key: "enable.dictionary",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Writes dictionaries.",
};
const WRITER_VERSION: ConfigOption<WriterVersion> = ConfigOption {
    key: "writer.version",
    default: Some("v1"),
    parse: |text| {
        let one = WriterVersion::PARQUET_1_0;
        let two = WriterVersion::PARQUET_2_0;
        parse::one_of(text, &[("v1", one), ("v2", two), ("PARQUET_1_0", one), ("PARQUET_2_0", two)])
    },
    doc: "The version of the written pages and encodings.",
};

/// The `parquet` format.
pub(super) struct Parquet {
    columns: Vec<Field>,
    zone: TimeZone,
    batch_size: Option<usize>,
    /// Whether files are written in the types that Hive 2 and 3 read.
    is_for_hive: bool,
    /// The schema of written files, or why the table cannot be written.
    schema: Result<SchemaRef>,
    properties: WriterProperties,
}

impl Parquet {
    pub(super) fn new(options: &OptionReader<'_>, columns: &[Field], session_zone: TimeZone) -> Result<Self> {
        let is_for_hive = !options.get(&INT64_TIMESTAMP)?;
        // INT96 has one unit, and holds every timestamp whole.
        let chosen_unit = options.get_optional(&TIME_UNIT)?;
        let unit = if is_for_hive { None } else { chosen_unit };
        let unit_of = |precision| {
            unit.unwrap_or(if precision > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond })
        };
        let properties = WriterProperties::builder()
            .set_compression(options.get(&COMPRESSION)?)
            .set_max_row_group_bytes(Some(options.get(&BLOCK_SIZE)?))
            .set_data_page_size_limit(options.get(&PAGE_SIZE)?)
            .set_dictionary_page_size_limit(options.get(&DICTIONARY_PAGE_SIZE)?)
            .set_dictionary_enabled(options.get(&DICTIONARY)?)
            .set_writer_version(options.get(&WRITER_VERSION)?);
        Ok(Self {
            columns: columns.to_vec(),
            zone: if options.get(&UTC_TIMEZONE)? { TimeZone::UTC } else { session_zone },
            batch_size: options.get_optional(&BATCH_SIZE)?,
            is_for_hive,
            schema: export_schema("parquet", columns, &unit_of).map(Arc::new),
            properties: properties.build(),
        })
    }
}

impl FileFormat for Parquet {
    fn is_columnar(&self) -> bool {
        true
    }

    fn statistics(&self, file: Arc<dyn Object>) -> Option<Statistics> {
        let footer = footer::load(&ranges::Ranges::new(file).ok()?).ok()?;
        let bounds = statistics::GroupBounds::new(&footer, &self.columns, self.zone);
        Some(bounds.statistics())
    }

    fn check_writable(&self) -> Result<()> {
        self.schema.clone().map(drop)
    }

    fn reader(&self, input: Input, origin: &str, request: &DecodeRequest) -> Result<Box<dyn FileReader>> {
        let Input::Stored(object) = input else {
            return Err(compressed_whole(origin));
        };
        Ok(Box::new(ParquetReader::open(self, object, origin, request)?))
    }

    fn writer(self: Arc<Self>) -> Result<Box<dyn FileWriter>> {
        Ok(Box::new(ParquetWriter::new(&self)?))
    }
}

fn compressed_whole(origin: &str) -> Error {
    Error::unsupported(format!("reading {origin}, a Parquet file that is compressed whole"))
        .help("decompress it first")
}
