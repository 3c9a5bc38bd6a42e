//! The `debezium-json` format: Debezium's change events, with or without Kafka Connect's schema around them.

use arrow::datatypes::TimeUnit;
use serde_json::Value;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result, RowKind};

use super::envelope::{Envelope, Metadata, MetadataKey};
use super::retractions::RetractionCheck;
use super::{IGNORE_TRUNCATE, MessageError, conclude, connect_schema, new_rows, push_delete, truncated};
use crate::format::json::JsonOptions;
use crate::format::json::cursor::{Cursor, Syntax};
use crate::format::json::decoder::{Record, Rows};
use crate::format::json::templates::Templates;
use crate::format::problem::{Problem, excerpt};
use crate::format::{DecodeRequest, Decoder, ReadOptions, RecordFormat};

pub(super) const SCHEMA_INCLUDE: ConfigOption<bool> = ConfigOption {
    key: "schema-include",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether each event is the `payload` of a message that also has its `schema`.",
};

const MEMBERS: &[&str] = &[
    "before",
    "after",
    "op",
    "ts_ms",
    "source",
    "schema",
    "payload",
    "ddl",
    "tableChanges",
    "status",
    "event_count",
];
const BEFORE: usize = 0;
const AFTER: usize = 1;
const OP: usize = 2;
const TS_MS: usize = 3;
const SOURCE: usize = 4;
const SCHEMA: usize = 5;
const PAYLOAD: usize = 6;
const DDL: usize = 7;
const TABLE_CHANGES: usize = 8;
const STATUS: usize = 9;
const EVENT_COUNT: usize = 10;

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
        connect_schema::declare(&mut rows.shape, &rows.table, &Value::Null);
        let messages = Messages {
            wrapper: self.has_schema.then(|| Envelope::new(MEMBERS)),
            event: Envelope::new(MEMBERS),
            source: Envelope::new(SOURCE_MEMBERS),
            metadata: Metadata::new(&metadata_keys(), &rows)?,
            schema: Vec::new(),
            retractions: RetractionCheck::new(&self.json, request),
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
    retractions: RetractionCheck,
    ignores_truncate: bool,
}

impl Record for Messages {
    /// A null message is a tombstone, which only tells Kafka to forget a key.
    const SKIPS_NULL: bool = true;

    fn read(&mut self, cursor: &mut Cursor<'_>, rows: &mut Rows) -> Result<(), Syntax> {
        self.wrapper.as_mut().unwrap_or(&mut self.event).scan(cursor)?;
        conclude(self.convert(cursor, rows), rows)
    }
}

impl Messages {
    fn convert(&mut self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), MessageError> {
        let outermost = self.wrapper.as_ref().unwrap_or(&self.event);
        if outermost.is_null(PAYLOAD) && outermost.find(OP).is_none() {
            return Ok(());
        }
        self.find_event(cursor)?;
        if self.is_control_event(cursor) {
            return Ok(());
        }
        self.follow_schema(cursor, rows)?;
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

    /// Finds the event within the message.
    fn find_event(&mut self, cursor: &Cursor<'_>) -> Result<(), MessageError> {
        let Some(wrapper) = &self.wrapper else {
            if self.event.find(OP).is_none() && self.event.find(PAYLOAD).is_some() {
                let problem = Problem::in_record(self.event.start(), "the event is wrapped in a `payload`");
                return Err(problem.help("set '{format}schema-include' = 'true'").into());
            }
            return Ok(());
        };
        let help =
            |problem: Problem| problem.help("for events without a schema, unset '{format}schema-include'");
        Ok(self.event.scan(&mut wrapper.expect(cursor, PAYLOAD, b'{').map_err(help)?)?)
    }

    /// Whether the event is a heartbeat, a change of a schema, or the beginning or end of a transaction.
    fn is_control_event(&self, cursor: &Cursor<'_>) -> bool {
        let event = &self.event;
        if [OP, BEFORE, AFTER].into_iter().any(|member| event.has(member)) {
            return false;
        }
        let is_heartbeat = event.has(TS_MS) && event.member_count == 1;
        let is_schema_change = event.has(SOURCE) && (event.has(DDL) || event.has(TABLE_CHANGES));
        let is_boundary = matches!(event.string(cursor, STATUS).as_deref(), Some("BEGIN" | "END"));
        is_heartbeat || is_schema_change || (is_boundary && event.has(EVENT_COUNT))
    }

    /// Makes `rows` read values as the message's schema says, if the message has one.
    fn follow_schema(&mut self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), MessageError> {
        let Some(wrapper) = &self.wrapper else { return Ok(()) };
        let text = wrapper.text(cursor, SCHEMA).unwrap_or(b"null");
        if text != self.schema {
            let schema: Value = serde_json::from_slice(text).map_err(|cause| {
                Problem::in_record(wrapper.start(), format!("cannot read the `schema`: {cause}"))
            })?;
            connect_schema::declare(&mut rows.shape, &rows.table, connect_schema::of_rows(&schema));
            rows.templates = Templates::default();
            text.clone_into(&mut self.schema);
        }
        Ok(())
    }

    fn push_change(&mut self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), MessageError> {
        let event = &self.event;
        let after = || event.expect(cursor, AFTER, b'{');
        let before = || {
            let help =
                "for PostgreSQL, run ALTER TABLE ... REPLICA IDENTITY FULL, so that old rows are logged";
            event.expect(cursor, BEFORE, b'{').map_err(|problem| problem.help(help))
        };
        match &*event.string(cursor, OP).ok_or_else(|| event.lacks(OP, "a string"))? {
            "c" | "r" => {
                let after = after()?;
                push_row(rows, &after, RowKind::Insert)?;
                self.retractions.observe(&after, rows)?;
            }
            "u" => {
                let before = before()?;
                push_row(rows, &before, RowKind::UpdateBefore)?;
                self.retractions.check(&before, rows)?;
                let after = after()?;
                push_row(rows, &after, RowKind::UpdateAfter)?;
                self.retractions.observe(&after, rows)?;
            }
            "d" => {
                let before = before()?;
                push_row(rows, &before, RowKind::Delete)?;
                self.retractions.check(&before, rows)?;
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

fn push_row(rows: &mut Rows, object: &Cursor<'_>, kind: RowKind) -> Result<(), MessageError> {
    let row = rows.kinds.len();
    if kind == RowKind::Delete {
        push_delete(rows, &mut object.clone())?;
    } else {
        rows.push(&mut object.clone(), kind)?;
    }
    if rows.table.children.iter().any(|column| column.is_put(row)) {
        Ok(())
    } else {
        check_unwrapped(object, rows)
    }
}

/// Avro's JSON encoding puts a row that may be null under the name of its record type, as `{"shop.orders.Value": {..}}`.
fn check_unwrapped(object: &Cursor<'_>, rows: &Rows) -> Result<(), MessageError> {
    let mut inner = object.clone();
    if !inner.next_item(true, b'}')? {
        return Ok(());
    }
    let key = inner.key()?.into_value();
    if key.rsplit('.').next() != Some("Value") || inner.peek() != b'{' || rows.shape.names().contains(&key) {
        return Ok(());
    }
    let reason = format!("the row is wrapped in {}, as Avro's JSON encoding does it", excerpt(&key));
    let help = "have Debezium write its events with Kafka Connect's JsonConverter";
    Err(Problem::in_record(object.at, reason).help(help).into())
}
