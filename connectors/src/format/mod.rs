//! Formats: how rows are spelled, apart from where the bytes are kept.
//!
//! A [`RecordFormat`] decodes blocks of bytes and encodes one record for each row, so it serves files and
//! messages alike. A [`FileFormat`] reads and writes whole files: either a record format, line by line,
//! or a container such as Parquet. The formats of keys and values are in `message`.

#[cfg(feature = "avro")]
mod avro;
pub(crate) mod block;
mod buffer_pool;
mod cdc;
mod charset;
mod checked_reader;
pub(crate) mod cluster;
pub(crate) mod column;
#[cfg(any(feature = "avro", feature = "parquet"))]
mod conform;
mod csv;
mod find;
pub(crate) mod infer;
mod input;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod invariants;
pub(crate) mod json;
mod lines;
mod magic;
#[cfg(feature = "kafka")]
pub(crate) mod message;
#[cfg(feature = "parquet")]
mod parquet;
pub(crate) mod problem;
mod raw;
mod read_ahead;
mod row_lines;
mod tracked;
mod unknown_options;
pub(crate) mod value;

use std::sync::Arc;

use tamias_runtime::connector::{Condition, Rejects, Statistics};
use tamias_runtime::internal::connector::RetractionNeeds;
use tamias_runtime::internal::options::OptionReaderExt;
use tamias_runtime::internal::storage::Object;
use tamias_runtime::internal::warnings::warn_once;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result};

#[cfg(feature = "iceberg")]
pub(crate) use self::avro::records::{AvroValue, RecordWriter, read_records};
use self::block::Block;
use self::charset::Charset;
pub(crate) use self::checked_reader::CheckedReader;
#[cfg(feature = "iceberg")]
pub(crate) use self::conform::Importer;
pub(crate) use self::input::{Input, cannot_read};
#[cfg(feature = "iceberg")]
pub(crate) use self::parquet::stored::{StoredBatches, StoredParquet};
pub(crate) use self::tracked::TrackedObject;
use self::value::Spelling;

const FORMATS: [&str; 11] = [
    "avro",
    "avro-confluent",
    "canal-json",
    "csv",
    "debezium-avro-confluent",
    "debezium-json",
    "json",
    "maxwell-json",
    "ogg-json",
    "parquet",
    "raw",
];
const FLINK_ONLY: [&str; 2] = ["orc", "protobuf"];

const IGNORE_PARSE_ERRORS: ConfigOption<bool> = ConfigOption {
    key: "ignore-parse-errors",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Reads a bad field as NULL and skips an unreadable record, and counts both, instead of failing.",
};
const MAX_RECORD_SIZE: ConfigOption<usize> = ConfigOption {
    key: "max-record-size",
    default: Some("64 mb"),
    parse: |text| match parse::memory_size(text)? {
        size @ 1..=0x4000_0000 => Ok(size as usize),
        _ => Err("a size from 1 b to 1 gb".to_owned()),
    },
    doc: "The largest record that is read.",
};

/// The format `name` for files that hold `columns`. Its options are those under `name.`.
pub(crate) fn file_format(
    name: &str,
    options: &OptionReader<'_>,
    columns: &[Field],
    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))] time_zone: TimeZone,
) -> Result<Arc<dyn FileFormat>> {
    let options = options.scoped(&format!("{name}."));
    Ok(match name {
        #[cfg(feature = "avro")]
        "avro" => Arc::new(avro::Avro::new(&options, columns)?),
        #[cfg(feature = "parquet")]
        "parquet" => Arc::new(parquet::Parquet::new(&options, columns, time_zone)?),
        "avro-confluent" => {
            return Err(Error::invalid_option("the `avro-confluent` format holds messages, not files")
                .help("use `avro`, whose files hold their schema"));
        }
        "debezium-avro-confluent" => {
            return Err(Error::invalid_option(
                "the `debezium-avro-confluent` format holds messages, not files",
            )
            .help("use `debezium-json`"));
        }
        _ => Arc::new(lines::Lines(record_format(name, &options, columns)?.into())),
    })
}

/// Warns of the options under `name.` that [`file_format`] has not read, and that Flink's format does not have either.
pub(crate) fn pass_unknown_options(name: &str, options: &OptionReader<'_>) -> Result<()> {
    let options = options.scoped(&format!("{name}."));
    let known = options.asked();
    for key in options.unread().into_iter().filter(|key| !cluster::is_in_flink(name, key)) {
        warn_once(unknown_options::warning(name, key, &known)?);
        options.text(key);
    }
    Ok(())
}

/// The format `name` for keys or values that hold `columns`. Its options are those under `name.`, and `subject` is
/// the default for a schema registry.
#[cfg(feature = "kafka")]
pub(crate) fn message_format(
    name: &str,
    options: &OptionReader<'_>,
    columns: &[Field],
    #[cfg_attr(not(feature = "avro"), expect(unused_variables))] subject: Option<String>,
) -> Result<Arc<dyn message::MessageFormat>> {
    let options = options.scoped(&format!("{name}."));
    Ok(match name {
        #[cfg(feature = "avro")]
        "avro" => Arc::new(avro::AvroMessages::bare(&options, columns)?),
        #[cfg(feature = "avro")]
        "avro-confluent" => Arc::new(avro::AvroMessages::confluent(&options, columns, subject)?),
        #[cfg(feature = "avro")]
        "debezium-avro-confluent" => Arc::new(avro::DebeziumAvro::new(&options, columns, subject)?),
        "raw" => Arc::new(raw::Raw::new(&options, columns)?),
        "parquet" => {
            return Err(Error::invalid_option("the `parquet` format holds files, not messages")
                .help("use `avro`, `avro-confluent` or `json`"));
        }
        _ => {
            let format = record_format(name, &options, columns)?;
            if format.header()?.is_some() {
                let key = options.full_key("header");
                return Err(Error::invalid_option(format!("`{key}` is true, but messages have no header")));
            }
            if name == "csv" && options.get(&csv::IGNORE_FIRST_LINE)? {
                let key = options.full_key(csv::IGNORE_FIRST_LINE.key);
                return Err(Error::invalid_option(format!(
                    "`{key}` is for files; messages have no first line"
                )));
            }
            Arc::new(message::TextMessages(format.into()))
        }
    })
}

fn record_format(name: &str, options: &OptionReader<'_>, columns: &[Field]) -> Result<Box<dyn RecordFormat>> {
    Ok(match name {
        "csv" => Box::new(csv::Csv::new(options, columns)?),
        "json" => Box::new(json::Json::new(options, columns)?),
        "raw" => Box::new(raw::Raw::new(options, columns)?),
        "canal-json" => Box::new(cdc::Canal::new(options, columns)?),
        "debezium-json" => Box::new(cdc::Debezium::new(options, columns)?),
        "maxwell-json" => Box::new(cdc::Maxwell::new(options, columns)?),
        "ogg-json" => Box::new(cdc::Ogg::new(options, columns)?),
        _ if FORMATS.contains(&name) => {
            let feature = if name.contains("avro") { "avro" } else { name };
            return Err(Error::unsupported(format!("this build leaves out the `{name}` format"))
                .help(format!("turn on the `{feature}` feature of `tamias-connectors`")));
        }
        _ => {
            let help = format!("the formats are {}", FORMATS.join(", "));
            return Err(match FLINK_ONLY.contains(&name) {
                true => Error::unsupported(format!("the `{name}` format")).help(help),
                false => Error::invalid_option(format!("there is no format `{name}`"))
                    .help(help)
                    .suggest(name, FORMATS),
            });
        }
    })
}

/// A format whose records stand alone.
pub(crate) trait RecordFormat: Send + Sync {
    fn read_options(&self) -> &ReadOptions;

    /// The row kinds that it can hold.
    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::INSERT_ONLY
    }

    /// See [`TableSource::selection`](tamias_runtime::connector::TableSource::selection).
    fn selection(&self) -> Option<String> {
        None
    }

    /// The metadata keys that its decoders can fill.
    fn readable_metadata(&self) -> Vec<Field> {
        Vec::new()
    }

    /// Whether its records are text, so that a file of them may start with a byte-order mark.
    fn is_text(&self) -> bool {
        true
    }

    /// Fails if the options are such that it cannot write.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// The record that a file starts with, if any.
    fn header(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// A decoder for one file, or one run of messages.
    fn decoder(&self, request: &DecodeRequest) -> Result<Box<dyn Decoder>>;

    /// Passes the record of each row to `emit`, without a line end.
    fn encode(&self, batch: &ChangeBatch, emit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

/// Turns records into rows.
pub(crate) trait Decoder: Send {
    /// Decodes the records from `at` on, and moves `at` past them, until it has `max_rows` rows or the
    /// block has no whole record left. The next block starts with the bytes from `at` on. It comes only
    /// after a call that gave fewer rows, because one record may give the rows of several.
    ///
    /// After an error, [`finish`](Self::finish) still gives the rows before the record at fault.
    fn decode(&mut self, block: &Block, at: &mut usize, max_rows: usize) -> Result<()>;

    /// The number of rows that [`finish`](Self::finish) would give.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    fn len(&self) -> usize;

    /// The rows decoded since the last call.
    fn finish(&mut self) -> Result<ChangeBatch>;

    /// Whether the record at which it has stopped has given only some of its rows.
    fn has_more_rows(&self) -> bool {
        false
    }

    /// Whether it would read what follows just as any decoder would that has seen only the start of the file.
    fn is_between_records(&self) -> bool {
        false
    }
}

/// A format of whole files.
pub(crate) trait FileFormat: Send + Sync {
    /// See [`RecordFormat::changelog_mode`].
    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::INSERT_ONLY
    }

    /// See [`RecordFormat::selection`].
    fn selection(&self) -> Option<String> {
        None
    }

    /// See [`RecordFormat::readable_metadata`].
    fn readable_metadata(&self) -> Vec<Field> {
        Vec::new()
    }

    /// Whether files are compressed from within, so that compressing them whole would only hide them.
    fn is_container(&self) -> bool {
        true
    }

    /// Whether a reader passes over the columns, and the [parts](FilePart) of a file, that are not asked of it.
    fn is_columnar(&self) -> bool {
        false
    }

    /// What a quick look at a file tells of its rows, if anything.
    fn statistics(&self, _file: Arc<dyn Object>) -> Option<Statistics> {
        None
    }

    /// See [`RecordFormat::check_writable`].
    fn check_writable(&self) -> Result<()>;

    /// Whether its files start with a header that a reader must look for.
    fn writes_header(&self) -> bool {
        false
    }

    /// Starts to read the file that messages call `origin`.
    fn reader(&self, input: Input, origin: &str, request: &DecodeRequest) -> Result<Box<dyn FileReader>>;

    /// As [`reader`](Self::reader), with so many threads to decode on if the format can use them.
    fn reader_on(
        &self,
        _threads: usize,
        input: Input,
        origin: &str,
        request: &DecodeRequest,
    ) -> Result<Box<dyn FileReader>> {
        self.reader(input, origin, request)
    }

    /// Starts a file.
    fn writer(self: Arc<Self>) -> Result<Box<dyn FileWriter>>;
}

/// The rows of one file.
pub(crate) trait FileReader: Send {
    /// Does a bounded amount of work, which may find no rows. `None` is the end of the file.
    fn next_batch(&mut self) -> Result<Option<ChangeBatch>>;

    /// Where it stands, if the format can tell and all rows of the records before there have been given.
    fn bookmark(&self) -> Option<Bookmark> {
        None
    }

    /// Does a bounded amount of work toward the `bookmark` of an earlier reader of the file, and gives the rows on the way.
    fn read_to(&mut self, _bookmark: Bookmark) -> Result<(Skipped, Option<ChangeBatch>)> {
        Ok((Skipped::Lost, None))
    }

    /// The line, or the lines, in which a `row` of the last batch is. It is `None` for a format without lines.
    fn line_of(&mut self, _row: usize) -> Option<String> {
        None
    }

    /// The columns of the scan that the file is known to lack, and that are NULL.
    fn absent_columns(&self) -> &[String] {
        &[]
    }
}

/// A place between two records of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Bookmark {
    /// The number of bytes before this place, once the file is decompressed and in UTF-8.
    offset: u64,
    /// A CRC-32 of the first few of those, by which another file of the same name shows.
    head: u32,
}

/// How far [`FileReader::read_to`] has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Skipped {
    Partly,
    /// The next step may read a record beyond it.
    Nearly,
    Wholly,
    /// This is not the file that the bookmark is from.
    Lost,
}

/// Makes the bytes of one file. Each method appends those that are ready to `out`.
pub(crate) trait FileWriter: Send {
    fn write(&mut self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()>;

    /// About how many bytes the rows that it holds will add to the file.
    fn pending_bytes(&self) -> usize {
        0
    }

    /// About how much memory it takes.
    fn memory(&self) -> usize {
        0
    }

    /// Lets go of the rows that it holds.
    fn flush(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// Ends the file.
    fn finish(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

/// What a scan wants of a format.
#[derive(Debug, Clone)]
pub(crate) struct DecodeRequest {
    /// The table's name, for messages and counts.
    pub(crate) table: String,
    /// The columns that are used, pruned as in a `ScanRequest`.
    pub(crate) columns: Vec<Field>,
    /// The format's metadata that is used. It follows the columns.
    pub(crate) metadata: Vec<Field>,
    pub(crate) author: Author,
    pub(crate) batch_size: usize,
    pub(crate) rejects: Rejects,
    pub(crate) retraction_needs: RetractionNeeds,
    pub(crate) left_out: cdc::OmittedColumns,
    /// Rows that fail one of these may be left out.
    #[cfg_attr(not(feature = "parquet"), expect(dead_code))]
    pub(crate) conditions: Vec<Condition>,
    #[cfg_attr(not(feature = "parquet"), expect(dead_code))]
    pub(crate) part: FilePart,
}

/// One of some equal shares of a file whose format [is columnar](FileFormat::is_columnar).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FilePart {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl FilePart {
    pub(crate) const WHOLE: Self = Self { index: 0, count: 1 };
}

/// Who made the input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    /// Perhaps a person or a spreadsheet, so there may be titles, a header and empty rows.
    Anyone,
    /// A sink, of Tamias or of Flink. Every line is a row, however it looks, apart from a declared header.
    Sink { wrote_header: bool },
}

/// The options that all record formats read by.
#[derive(Debug, Clone)]
pub(crate) struct ReadOptions {
    /// What the format's options start with, for messages.
    prefix: String,
    ignore_parse_errors: bool,
    max_record_size: usize,
    charset: Charset,
    spelling: Spelling,
}

impl ReadOptions {
    fn new(options: &OptionReader<'_>) -> Result<Self> {
        Ok(Self { spelling: Spelling::new(options)?, ..Self::without_spelling(options)? })
    }

    fn without_spelling(options: &OptionReader<'_>) -> Result<Self> {
        Ok(Self {
            prefix: options.full_key(""),
            ignore_parse_errors: options.get(&IGNORE_PARSE_ERRORS)?,
            max_record_size: options.get(&MAX_RECORD_SIZE)?,
            charset: options.get(&charset::CHARSET)?,
            spelling: Spelling::default(),
        })
    }
}
