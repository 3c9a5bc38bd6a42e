//! The `debezium-avro-confluent` format: Debezium's change events in Avro, with their schemas in a registry.
//!
//! Like Flink, it writes an update as a delete and an insert.

mod events;
mod metadata;
mod value;

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, StructArray};
use arrow::buffer::NullBuffer;
use tamias_runtime::connector::JobContext;
use tamias_runtime::options::OptionReader;
use tamias_runtime::types::{Field, TypeKind, arrow_schema};
use tamias_runtime::{ChangeBatch, ChangelogMode, Result, record_batch};

use self::events::EventReader;
use super::message::AvroMessages;
use super::registry::text_of;
use crate::format::DecodeRequest;
use crate::format::cdc::IGNORE_TRUNCATE;
use crate::format::message::{MessageDecoder, MessageEncoder, MessageFormat, Payloads};

/// The `debezium-avro-confluent` format.
pub(crate) struct DebeziumAvro {
    columns: Vec<Field>,
    /// The format of events as rows of `before`, `after` and `op`.
    events: Arc<AvroMessages>,
    ignores_truncate: bool,
    /// What the format's options start with, for messages.
    prefix: String,
}

impl DebeziumAvro {
    pub(crate) fn new(
        options: &OptionReader<'_>,
        columns: &[Field],
        subject: Option<String>,
    ) -> Result<Self> {
        let events = AvroMessages::confluent(options, &event_fields(columns), subject)?;
        Ok(Self {
            columns: columns.to_vec(),
            events: Arc::new(if text_of(options, "schema").is_some() {
                events
            } else {
                events.allowing_null()
            }),
            ignores_truncate: options.get(&IGNORE_TRUNCATE)?,
            prefix: options.full_key(""),
        })
    }
}

impl MessageFormat for DebeziumAvro {
    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::ALL
    }

    fn readable_metadata(&self) -> Vec<Field> {
        metadata::fields()
    }

    fn check_writable(&self) -> Result<()> {
        self.events.check_writable()
    }

    fn decoder(&self, request: &DecodeRequest, job: &JobContext) -> Result<Box<dyn MessageDecoder>> {
        self.events.decoder_of(EventReader::new(self, request), request, job)
    }

    fn encoder(self: Arc<Self>, job: &JobContext) -> Result<Arc<dyn MessageEncoder>> {
        Ok(Arc::new(EventEncoder {
            fields: event_fields(&self.columns),
            events: self.events.clone().encoder(job)?,
        }))
    }
}

struct EventEncoder {
    fields: Vec<Field>,
    events: Arc<dyn MessageEncoder>,
}

impl MessageEncoder for EventEncoder {
    fn encode(&self, batch: &ChangeBatch, out: &mut Payloads) -> Result<()> {
        let retractions = || (0..batch.len()).map(|row| batch.kind(row).is_retraction());
        let rows_where = |is_present: NullBuffer| {
            let fields = batch.rows().schema().fields().clone();
            let rows = StructArray::try_new_with_length(
                fields,
                batch.rows().columns().to_vec(),
                Some(is_present),
                batch.len(),
            );
            rows.map(|rows| Arc::new(rows) as ArrayRef)
        };
        let before = rows_where(retractions().collect())?;
        let after = rows_where(retractions().map(|is_retraction| !is_retraction).collect())?;
        let ops = StringViewArray::from_iter_values(
            retractions().map(|is_retraction| if is_retraction { "d" } else { "c" }),
        );
        let events =
            record_batch(arrow_schema(&self.fields), vec![before, after, Arc::new(ops)], batch.len())?;
        self.events.encode(&events.into(), out)
    }
}

fn event_fields(columns: &[Field]) -> Vec<Field> {
    let row = TypeKind::Row(columns.into()).nullable();
    vec![
        Field::new("before", row.clone()),
        Field::new("after", row),
        Field::new("op", TypeKind::STRING.nullable()),
    ]
}
