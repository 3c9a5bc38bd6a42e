//! The `parquet` format, on the `parquet` crate.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{self as types, DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, GzipLevel, Type as PhysicalType, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::schema::types::SchemaDescriptor;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, Error, Result};

use super::conform::{Importer, export, export_schema, find_field};
use super::{DecodeRequest, FileFormat, FileReader, FileWriter, Input};

const UTC_TIMEZONE: ConfigOption<bool> = ConfigOption {
    key: "utc-timezone",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Shows a file's instants in UTC, rather than the session's zone, when they are read as TIMESTAMP.",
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
    doc: "Writes timestamps as INT64. The deprecated INT96 is read, but not written.",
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
        let (gzip, zstd) = (Compression::GZIP(GzipLevel::default()), Compression::ZSTD(ZstdLevel::default()));
        let (none, snappy) = (Compression::UNCOMPRESSED, Compression::SNAPPY);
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
        let (one, two) = (WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0);
        parse::one_of(text, &[("v1", one), ("v2", two), ("PARQUET_1_0", one), ("PARQUET_2_0", two)])
    },
    doc: "The version of the written pages and encodings.",
};

/// The `parquet` format.
pub(super) struct Parquet {
    columns: Vec<Field>,
    zone: TimeZone,
    batch_size: Option<usize>,
    /// The schema of written files, or why the table cannot be written.
    schema: Result<SchemaRef>,
    properties: WriterProperties,
}

impl Parquet {
    pub(super) fn new(options: &OptionReader<'_>, columns: &[Field], session_zone: TimeZone) -> Result<Self> {
        let unit = options.get_optional(&TIME_UNIT)?;
        let unit_of = |precision| {
            unit.unwrap_or(if precision > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond })
        };
        let schema = match options.get(&INT64_TIMESTAMP)? {
            true => export_schema("parquet", columns, &unit_of).map(Arc::new),
            false => Err(Error::unsupported("writing timestamps as INT96").help(format!(
                "unset `{}`; Flink, Spark and Hive 3 read INT64",
                options.full_key(INT64_TIMESTAMP.key)
            ))),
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
            schema,
            properties: properties.build(),
        })
    }
}

impl FileFormat for Parquet {
    fn check_writable(&self) -> Result<()> {
        self.schema.clone().map(drop)
    }

    fn reader(&self, input: Input, origin: &str, request: &DecodeRequest) -> Result<Box<dyn FileReader>> {
        let Input::File(file) = input else {
            return Err(Error::unsupported(format!(
                "reading {origin}, a Parquet file that is compressed whole"
            ))
            .help("decompress it first"));
        };
        let mut importer = Importer::new(origin, &request.columns, self.zone);
        if file.metadata().is_ok_and(|metadata| metadata.len() == 0) {
            return Ok(Box::new(ParquetReader { batches: None, importer, origin: origin.to_owned() }));
        }
        let damaged = |cause| damaged(origin, cause);
        // Parquet's own types are enough, and there are fewer of them than of Arrow's.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let plain = ArrowReaderMetadata::load(&file, options).map_err(damaged)?;
        check_ranges(plain.metadata()).map_err(damaged)?;
        importer.check_overlap(&self.columns, plain.schema().fields())?;
        let mut plan = LeafPlan { descriptor: plain.parquet_schema(), next: 0, used: Vec::new() };
        let schema = Schema::new(plan.fields(plain.schema().fields(), &request.columns));
        let mask = ProjectionMask::leaves(plain.parquet_schema(), plan.used);
        let options = ArrowReaderOptions::new().with_schema(schema.into());
        let metadata = ArrowReaderMetadata::try_new(plain.metadata().clone(), options).map_err(damaged)?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
            .with_projection(mask)
            .with_batch_size(self.batch_size.unwrap_or(usize::MAX).min(request.batch_size));
        Ok(Box::new(ParquetReader {
            batches: Some(batches.build().map_err(damaged)?),
            importer,
            origin: origin.to_owned(),
        }))
    }

    fn writer(self: Arc<Self>) -> Result<Box<dyn FileWriter>> {
        let schema = self.schema.clone()?;
        let options =
            ArrowWriterOptions::new().with_properties(self.properties.clone()).with_skip_arrow_metadata(true);
        let writer =
            ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options).map_err(cannot_write)?;
        Ok(Box::new(ParquetWriter { writer, schema }))
    }
}

/// A walk over a file's leaf columns that picks those to read, and the Arrow type to read each as.
struct LeafPlan<'a> {
    descriptor: &'a SchemaDescriptor,
    next: usize,
    used: Vec<usize>,
}

impl LeafPlan<'_> {
    fn fields(&mut self, fields: &Fields, wanted: &[Field]) -> Fields {
        let mut kinds = vec![None; fields.len()];
        for field in wanted {
            if let Some(index) = find_field(fields, &field.name) {
                kinds[index] = Some(&field.ty.kind);
            }
        }
        fields.iter().zip(kinds).map(|(field, kind)| self.field(field, kind)).collect()
    }

    /// `kind` is what the scan reads the field as, if it does.
    fn field(&mut self, field: &FieldRef, kind: Option<&TypeKind>) -> FieldRef {
        let (first, used) = (self.next, self.used.len());
        let data_type = match (field.data_type(), kind) {
            (DataType::Struct(fields), Some(TypeKind::Row(wanted))) => {
                DataType::Struct(self.fields(fields, wanted))
            }
            (DataType::Struct(fields), _) => {
                DataType::Struct(fields.iter().map(|field| self.field(field, kind)).collect())
            }
            (DataType::List(element), Some(TypeKind::Array(wanted))) => {
                DataType::List(self.field(element, Some(&wanted.kind)))
            }
            (DataType::List(element), _) => DataType::List(self.field(element, kind)),
            // A map needs all of its leaves. Its value is what may hold timestamps.
            (DataType::Map(entry, is_sorted), Some(TypeKind::Map(_, value))) if !value.kind.is_nested() => {
                DataType::Map(self.field(entry, Some(&value.kind)), *is_sorted)
            }
            (DataType::Map(entry, is_sorted), _) => {
                DataType::Map(self.field(entry, kind.and(Some(&TypeKind::Null))), *is_sorted)
            }
            (leaf, _) => self.leaf(leaf, kind),
        };
        // Even if none of its fields is used, a row is NULL or not.
        if kind.is_some() && self.used.len() == used && first < self.next {
            self.used.push(first);
        }
        types::Field::clone(field).with_data_type(data_type).into()
    }

    fn leaf(&mut self, data_type: &DataType, kind: Option<&TypeKind>) -> DataType {
        let is_int96 = self
            .descriptor
            .columns()
            .get(self.next)
            .is_some_and(|leaf| leaf.physical_type() == PhysicalType::INT96);
        self.used.extend(kind.map(|_| self.next));
        self.next += 1;
        match (data_type, kind) {
            (_, Some(TypeKind::Timestamp(7..) | TypeKind::TimestampLtz(7..))) if is_int96 => {
                DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))
            }
            _ if is_int96 => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            (DataType::Utf8, _) => DataType::Utf8View,
            (DataType::Binary, _) => DataType::BinaryView,
            (other, _) => other.clone(),
        }
    }
}

struct ParquetReader {
    /// `None` for a file without any bytes.
    batches: Option<ParquetRecordBatchReader>,
    importer: Importer,
    origin: String,
}

impl FileReader for ParquetReader {
    fn absent_columns(&self) -> &[String] {
        &self.importer.absent
    }

    fn next_batch(&mut self) -> Result<Option<ChangeBatch>> {
        // The crate also panics where a page refers to a dictionary that is not there, which no footer shows.
        let batch =
            catch_unwind(AssertUnwindSafe(|| self.batches.as_mut().and_then(Iterator::next).transpose()));
        let batch = batch.map_err(|_| damaged(&self.origin, "a page is damaged"))?;
        batch
            .map_err(|cause| damaged(&self.origin, cause))?
            .map(|batch| self.importer.import(batch))
            .transpose()
    }
}

struct ParquetWriter {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
}

impl FileWriter for ParquetWriter {
    fn write(&mut self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()> {
        self.writer.write(&export(batch, &self.schema)?).map_err(cannot_write)?;
        out.extend(std::mem::take(self.writer.inner_mut()));
        Ok(())
    }

    fn pending_bytes(&self) -> usize {
        self.writer.in_progress_size()
    }

    fn memory(&self) -> usize {
        // The footer grows with every chunk of a column, and the crate has a buffer of its own.
        let chunks: usize = self.writer.flushed_row_groups().iter().map(|group| group.num_columns()).sum();
        self.writer.memory_size() + chunks * 1024 + (8 << 10)
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.writer.flush().map_err(cannot_write)?;
        out.extend(std::mem::take(self.writer.inner_mut()));
        Ok(())
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.writer.finish().map_err(cannot_write)?;
        out.extend(std::mem::take(self.writer.inner_mut()));
        Ok(())
    }
}

/// The crate panics on a negative offset or size.
fn check_ranges(metadata: &ParquetMetaData) -> Result<(), ParquetError> {
    let mut chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let is_damaged = chunks.any(|chunk| {
        chunk.dictionary_page_offset().unwrap_or(0).min(chunk.data_page_offset()).min(chunk.compressed_size())
            < 0
    });
    if is_damaged {
        Err(ParquetError::General("a column's offset or size is negative".to_owned()))
    } else {
        Ok(())
    }
}

fn damaged(origin: &str, cause: impl Display) -> Error {
    Error::bad_data(format!("cannot read {origin} as Parquet: {cause}"))
}

fn cannot_write(cause: impl Display) -> Error {
    Error::bad_data(format!("cannot write Parquet: {cause}"))
}
