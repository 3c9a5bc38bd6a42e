//! The `debezium-json` format: Debezium's change events, with or without Kafka Connect's schema around them.

use arrow::datatypes::TimeUnit;
use serde_json::Value;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result, RowKind};

use super::envelope::{Envelope, Metadata, MetadataKey};
use super::{IGNORE_TRUNCATE, Refusal, conclude, new_rows, truncated};
use crate::format::column::Column;
use crate::format::json::JsonOptions;
use crate::format::json::cursor::{Cursor, Syntax};
use crate::format::json::decoder::{Record, Rows};
use crate::format::json::templates::Templates;
use crate::format::json::values::{Encoding, Shape};
use crate::format::problem::{Problem, excerpt};
use crate::format::{DecodeRequest, Decoder, ReadOptions, RecordFormat};

const SCHEMA_INCLUDE: ConfigOption<bool> = ConfigOption {
    key: "schema-include",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether each event is the `payload` of a message that also has its `schema`.",
};

const MEMBERS: &[&str] = &["before", "after", "op", "ts_ms", "source", "schema", "payload"];
const BEFORE: usize = 0;
const AFTER: usize = 1;
const OP: usize = 2;
const TS_MS: usize = 3;
const SOURCE: usize = 4;
const SCHEMA: usize = 5;
const PAYLOAD: usize = 6;

const SOURCE_MEMBERS: &[&str] = &["ts_ms", "db", "schema", "table"];

/// Where a metadata value lies.
#[derive(Clone, Copy)]
enum Place {
    Schema,
    Event(usize),
    /// An index into [`SOURCE_MEMBERS`].
    Source(usize),
}

/// The `debezium-json` format.
pub(crate) struct Debezium {
    json: JsonOptions,
    has_schema: bool,
    ignores_truncate: bool,
}

impl Debezium {
    pub(crate) fn new(options: &OptionReader<'_>, columns: &[Field]) -> Result<Self> {
        Ok(Self {
            json: JsonOptions::new(options, columns)?,
            has_schema: options.get(&SCHEMA_INCLUDE)?,
            ignores_truncate: options.get(&IGNORE_TRUNCATE)?,
        })
    }
}

impl RecordFormat for Debezium {
    fn read_options(&self) -> &ReadOptions {
        &self.json.read
    }

    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::ALL
    }

    fn readable_metadata(&self) -> Vec<Field> {
        MetadataKey::fields(metadata_keys())
    }

    fn check_writable(&self) -> Result<()> {
        let key = format!("{}{}", self.json.read.prefix, SCHEMA_INCLUDE.key);
        if self.has_schema {
            Err(Error::invalid_option(format!("`{key}` is only for reading")))
        } else {
            Ok(())
        }
    }

    fn decoder(&self, request: &DecodeRequest) -> Result<Box<dyn Decoder>> {
        let mut rows = new_rows(&self.json, request);
        declare(&mut rows.shape, &rows.table, &Value::Null);
        let messages = Messages {
            wrapper: self.has_schema.then(|| Envelope::new(MEMBERS)),
            event: Envelope::new(MEMBERS),
            source: Envelope::new(SOURCE_MEMBERS),
            metadata: Metadata::new(&metadata_keys(), &rows)?,
            schema: Vec::new(),
            ignores_truncate: self.ignores_truncate,
        };
        Ok(self.json.decoder(messages, rows, request))
    }

    fn encode(&self, batch: &ChangeBatch, emit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let envelope = |kind: RowKind| match (kind.is_retraction(), self.json.encoder.ignores_null_fields) {
            (true, false) => (r#"{"before":"#, r#","after":null,"op":"d"}"#),
            (true, true) => (r#"{"before":"#, r#","op":"d"}"#),
            (false, false) => (r#"{"before":null,"after":"#, r#","op":"c"}"#),
            (false, true) => (r#"{"after":"#, r#","op":"c"}"#),
        };
        self.json.encode(batch, envelope, emit)
    }
}

fn metadata_keys() -> Vec<MetadataKey<Place>> {
    vec![
        MetadataKey::string("schema", Place::Schema),
        MetadataKey::instant("ingestion-timestamp", TimeUnit::Millisecond, Place::Event(TS_MS)),
        MetadataKey::instant("source.timestamp", TimeUnit::Millisecond, Place::Source(0)),
        MetadataKey::string("source.database", Place::Source(1)),
        MetadataKey::string("source.schema", Place::Source(2)),
        MetadataKey::string("source.table", Place::Source(3)),
        MetadataKey::map("source.properties", TypeKind::STRING.nullable(), Place::Event(SOURCE)),
    ]
}

struct Messages {
    /// The object around the event, under `schema-include`.
    wrapper: Option<Envelope>,
    event: Envelope,
    source: Envelope,
    metadata: Metadata<Place>,
    /// The schema that the shape of the rows follows now.
    schema: Vec<u8>,
    ignores_truncate: bool,
}

impl Record for Messages {
    /// That is a tombstone, which only tells Kafka to forget a key.
    const SKIPS_NULL: bool = true;

    fn read(&mut self, cursor: &mut Cursor<'_>, rows: &mut Rows) -> Result<(), Syntax> {
        self.wrapper.as_mut().unwrap_or(&mut self.event).scan(cursor)?;
        conclude(self.convert(cursor, rows), rows)
    }
}

impl Messages {
    fn convert(&mut self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), Refusal> {
        let outermost = self.wrapper.as_ref().unwrap_or(&self.event);
        if outermost.is_null(PAYLOAD) && outermost.find(OP).is_none() {
            return Ok(());
        }
        self.unwrap(cursor, rows)?;
        let first = rows.kinds.len();
        self.push_change(cursor, rows)?;
        self.source.clear();
        if self.metadata.places().any(|place| matches!(place, Place::Source(_)))
            && let Ok(mut source) = self.event.expect(cursor, SOURCE, b'{')
        {
            self.source.scan(&mut source)?;
        }
        Ok(self.metadata.fill(cursor, rows, first, |place| match place {
            Place::Schema => self.wrapper.as_ref()?.find(SCHEMA),
            Place::Event(member) => self.event.find(member),
            Place::Source(member) => self.source.find(member),
        })?)
    }

    /// Finds the event within the message, and follows the message's schema.
    fn unwrap(&mut self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), Refusal> {
        let Some(wrapper) = &self.wrapper else {
            if self.event.find(OP).is_none() && self.event.find(PAYLOAD).is_some() {
                let problem = Problem::in_record(self.event.start(), "the event is wrapped in a `payload`");
                return Err(problem.help("set '{format}schema-include' = 'true'").into());
            }
            return Ok(());
        };
        let help =
            |problem: Problem| problem.help("for events without a schema, unset '{format}schema-include'");
        self.event.scan(&mut wrapper.expect(cursor, PAYLOAD, b'{').map_err(help)?)?;
        let text = wrapper.text(cursor, SCHEMA).unwrap_or(b"null");
        if text != self.schema {
            let schema: Value = serde_json::from_slice(text).map_err(|cause| {
                Problem::in_record(wrapper.start(), format!("cannot read the `schema`: {cause}"))
            })?;
            let row =
                [field(&schema, "after"), field(&schema, "before")].into_iter().find(|row| !row.is_null());
            declare(&mut rows.shape, &rows.table, row.unwrap_or(&Value::Null));
            rows.templates = Templates::default();
            text.clone_into(&mut self.schema);
        }
        Ok(())
    }

    fn push_change(&self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), Refusal> {
        let event = &self.event;
        let after = || event.expect(cursor, AFTER, b'{');
        let before = || {
            let help =
                "for PostgreSQL, run ALTER TABLE ... REPLICA IDENTITY FULL, so that old rows are logged";
            event.expect(cursor, BEFORE, b'{').map_err(|problem| problem.help(help))
        };
        match &*event.string(cursor, OP).ok_or_else(|| event.lacks(OP, "a string"))? {
            "c" | "r" => rows.push(&mut after()?, RowKind::Insert)?,
            "u" => {
                rows.push(&mut before()?, RowKind::UpdateBefore)?;
                rows.push(&mut after()?, RowKind::UpdateAfter)?;
            }
            "d" => {
                // The old row may be its key alone, so NOT NULL does not hold here.
                rows.table.put_row(rows.kinds.len());
                rows.values.read_fields(
                    &mut before()?,
                    &mut rows.shape,
                    &mut rows.table,
                    rows.kinds.len(),
                )?;
                rows.kinds.push(RowKind::Delete);
            }
            "t" if !self.ignores_truncate => return Err(truncated(event.start()).into()),
            "t" | "m" => {}
            other => {
                let reason = format!("{} is not an `op` of Debezium's", excerpt(other));
                return Err(Problem::in_record(event.start(), reason).into());
            }
        }
        Ok(())
    }
}

/// Tells `shape` what Kafka Connect's `schema` says of the values of `column`.
fn declare(shape: &mut Shape, column: &Column, schema: &Value) {
    let name = schema["name"].as_str().unwrap_or_default();
    let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
    shape.encoding = match packages.iter().find_map(|package| name.strip_prefix(package)) {
        Some("Date") => Some(Encoding::Days),
        Some("Time" | "Timestamp") => Some(Encoding::Epoch(TimeUnit::Millisecond)),
        Some("MicroTime" | "MicroTimestamp" | "MicroDuration") => {
            Some(Encoding::Epoch(TimeUnit::Microsecond))
        }
        Some("NanoTime" | "NanoTimestamp") => Some(Encoding::Epoch(TimeUnit::Nanosecond)),
        Some("VariableScaleDecimal") => Some(Encoding::VariableDecimal),
        Some("Decimal") => {
            let scale = &schema["parameters"]["scale"];
            let scale = scale.as_str().map_or_else(|| scale.to_string(), str::to_owned);
            scale.parse().ok().map(|scale| Encoding::Decimal { scale })
        }
        _ => (*column.kind() == TypeKind::Date).then_some(Encoding::Days),
    };
    for (shape, child) in shape.children.iter_mut().zip(&column.children) {
        let schema = match column.kind() {
            TypeKind::Array(_) => &schema["items"],
            TypeKind::Row(_) if schema["type"] == "map" => &schema[format!("{}s", child.field.name)],
            TypeKind::Row(_) => field(schema, &child.field.name),
            _ => schema,
        };
        declare(shape, child, schema);
    }
}

/// The schema of a struct's field, or null.
fn field<'a>(schema: &'a Value, name: &str) -> &'a Value {
    let mut fields = schema["fields"].as_array().into_iter().flatten();
    fields.find(|field| field["field"] == name).unwrap_or(&Value::Null)
}
