//! The `avro` format: object container files, on the `arrow-avro` crate. Messages start from `message`.

#[cfg(any(feature = "iceberg", feature = "kafka"))]
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
mod binary;
mod container;
#[cfg(feature = "kafka")]
mod debezium;
#[cfg(feature = "kafka")]
mod decoder;
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
mod graph;
pub(super) mod infer;
#[cfg(feature = "kafka")]
mod message;
#[cfg(feature = "kafka")]
mod read;
#[cfg(feature = "iceberg")]
pub(super) mod records;
#[cfg(feature = "kafka")]
pub(super) mod registered;
#[cfg(feature = "kafka")]
mod registry;
mod schema;
#[cfg(feature = "kafka")]
mod write;

use std::fmt::Display;
use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SCHEMA_METADATA_KEY, SchemaStore};
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_avro::writer::{AvroWriter, WriterBuilder};
use parking_lot::Mutex;
use tamias_runtime::internal::time::time_unit;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, Error, Result};

use self::container::Container;
#[cfg(feature = "kafka")]
pub(super) use self::debezium::DebeziumAvro;
#[cfg(feature = "kafka")]
pub(super) use self::message::AvroMessages;
use self::schema::Nulls;
use super::conform::{Importer, export, export_schema, find_field};
use super::{DecodeRequest, FileFormat, FileReader, FileWriter, Input, MAX_RECORD_SIZE};

const CODEC: ConfigOption<Option<CompressionCodec>> = ConfigOption {
    key: "codec",
    default: Some("snappy"),
    parse: |text| {
        use CompressionCodec::{Bzip2, Deflate, Snappy, Xz, ZStandard};
        let codecs = [
            ("null", None),
            ("deflate", Some(Deflate)),
            ("snappy", Some(Snappy)),
            ("bzip2", Some(Bzip2)),
            ("xz", Some(Xz)),
            ("zstandard", Some(ZStandard)),
        ];
        parse::one_of(text, &codecs)
    },
    doc: "The codec of written blocks.",
};
const ENCODING: ConfigOption<()> = ConfigOption {
    key: "encoding",
    default: Some("binary"),
    parse: |text| parse::one_of(text, &[("binary", ()), ("json", ())]),
    doc: "The encoding of single messages. As in Flink, a file is binary under either.",
};
const LEGACY_TIMESTAMPS: ConfigOption<bool> = ConfigOption {
    key: "timestamp_mapping.legacy",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Writes TIMESTAMP as Avro's `timestamp`, in UTC, rather than as `local-timestamp`.",
};

/// The size from which a batch is written as several blocks, so that it reads back under the size limit.
const BLOCK_SIZE: usize = 4 << 20;

/// The `avro` format.
pub(super) struct Avro {
    columns: Vec<Field>,
    max_block_size: usize,
    codec: Option<CompressionCodec>,
    /// The schema of written files, or why the table cannot be written.
    schema: Result<SchemaRef>,
}

impl Avro {
    pub(super) fn new(options: &OptionReader<'_>, columns: &[Field]) -> Result<Self> {
        options.get(&ENCODING)?;
        let is_legacy = options.get(&LEGACY_TIMESTAMPS)?;
        let schema = export_schema("avro", columns, &time_unit).and_then(|schema| {
            let metadata = [(
                SCHEMA_METADATA_KEY.to_owned(),
                schema::derive(columns, is_legacy, Nulls::WithinColumns)?.to_string(),
            )];
            Ok(schema.with_metadata(std::collections::HashMap::from(metadata)).into())
        });
        Ok(Self {
            columns: columns.to_vec(),
            max_block_size: options.get(&MAX_RECORD_SIZE)?,
            codec: options.get(&CODEC)?,
            schema,
        })
    }
}

impl FileFormat for Avro {
    fn check_writable(&self) -> Result<()> {
        self.schema.clone().map(drop)
    }

    fn reader(&self, input: Input, origin: &str, request: &DecodeRequest) -> Result<Box<dyn FileReader>> {
        let mut importer = Importer::new(origin, &request.columns, TimeZone::UTC);
        let container = Container::open(BufReader::new(input.into_stream()), self.max_block_size);
        let Some(container) = container.map_err(|cause| damaged(origin, cause))? else {
            return Ok(Box::new(Empty));
        };
        let (record, branch) =
            schema::find_record(container.schema(), &self.columns).map_err(|cause| damaged(origin, cause))?;
        let decoder = |projection: Option<Vec<usize>>| {
            let mut schemas = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
            schemas.set(Fingerprint::Id(0), AvroSchema::new(record.clone()))?;
            let builder = ReaderBuilder::new()
                .with_writer_schema_store(schemas)
                .with_decoder_mode(DecoderMode::UnframedDatum);
            projection
                .into_iter()
                .fold(builder.with_batch_size(request.batch_size), ReaderBuilder::with_projection)
                .build_decoder()
        };
        let schema = decoder(None).map_err(|cause| damaged(origin, cause))?.schema();
        importer.check_overlap(&self.columns, schema.fields())?;
        let mut used: Vec<usize> =
            request.columns.iter().filter_map(|column| find_field(schema.fields(), &column.name)).collect();
        used.sort_unstable();
        used.dedup();
        // The decoder counts its rows by its columns.
        used.extend(used.is_empty().then_some(0));
        let decoder = decoder(Some(used)).map_err(|cause| damaged(origin, cause))?;
        Ok(Box::new(AvroReader {
            container,
            decoder,
            importer,
            origin: origin.to_owned(),
            block: Vec::new(),
            at: 0,
            records_left: 0,
            branch,
        }))
    }

    fn writer(self: Arc<Self>) -> Result<Box<dyn FileWriter>> {
        let schema = self.schema.clone()?;
        let bytes = SharedBytes::default();
        let builder = WriterBuilder::new((*schema).clone()).with_compression(self.codec);
        let writer = builder.build::<_, AvroOcfFormat>(bytes.clone()).map_err(cannot_write)?;
        Ok(Box::new(AvroFileWriter { writer, bytes, schema }))
    }
}

/// A file without any bytes.
struct Empty;

impl FileReader for Empty {
    fn next_batch(&mut self) -> Result<Option<ChangeBatch>> {
        Ok(None)
    }
}

struct AvroReader {
    container: Container<BufReader<Box<dyn Read + Send>>>,
    decoder: Decoder,
    importer: Importer,
    origin: String,
    block: Vec<u8>,
    at: usize,
    records_left: usize,
    /// See [`schema::find_record`].
    branch: Option<u8>,
}

impl AvroReader {
    /// Decodes records until the batch is full, or has taken a good many bytes, or the file ends.
    fn decode(&mut self) -> io::Result<()> {
        let mut taken = 0;
        while !self.decoder.batch_is_full() && taken < BLOCK_SIZE {
            if self.records_left > 0 {
                if self.branch.is_some_and(|branch| self.block.get(self.at) != Some(&branch)) {
                    return Err(io::Error::other("it holds a value that is not one of its records"));
                }
                self.at += usize::from(self.branch.is_some());
                let len = self.decoder.decode(&self.block[self.at..]).map_err(io::Error::other)?;
                self.at += len;
                self.records_left -= 1;
                taken += len;
            } else if self.at < self.block.len() {
                return Err(io::Error::other("a block has more bytes than its records"));
            } else if let Some((records, block)) = self.container.next_block()? {
                self.block = block;
                self.at = 0;
                self.records_left = records;
            } else {
                break;
            }
        }
        Ok(())
    }
}

impl FileReader for AvroReader {
    fn absent_columns(&self) -> &[String] {
        &self.importer.absent
    }

    fn next_batch(&mut self) -> Result<Option<ChangeBatch>> {
        self.decode().map_err(|cause| damaged(&self.origin, cause))?;
        let batch = self.decoder.flush().map_err(|cause| damaged(&self.origin, cause))?;
        batch.map(|batch| self.importer.import(batch)).transpose()
    }
}

struct AvroFileWriter {
    writer: AvroWriter<SharedBytes>,
    bytes: SharedBytes,
    schema: SchemaRef,
}

impl FileWriter for AvroFileWriter {
    fn write(&mut self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()> {
        let rows = export(batch, &self.schema)?;
        let step = (rows.num_rows() / rows.get_array_memory_size().div_ceil(BLOCK_SIZE).max(1)).max(1);
        for start in (0..rows.num_rows()).step_by(step) {
            self.writer.write(&rows.slice(start, step.min(rows.num_rows() - start))).map_err(cannot_write)?;
        }
        out.extend(std::mem::take(&mut *self.bytes.0.lock()));
        Ok(())
    }
}

/// Lets the bytes be taken while the crate's writer still owns their destination.
#[derive(Clone, Default)]
struct SharedBytes(Arc<Mutex<Vec<u8>>>);

impl Write for SharedBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn damaged(origin: &str, cause: impl Display) -> Error {
    Error::bad_data(format!("cannot read {origin} as Avro: {cause}"))
}

fn cannot_write(cause: impl Display) -> Error {
    Error::bad_data(format!("cannot write Avro: {cause}"))
}
