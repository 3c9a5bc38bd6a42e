//! The metadata columns that come from an event's `ts_ms` and `source`.

use std::sync::Arc;

use arrow::buffer::Buffer;
use arrow::datatypes::TimeUnit;
use tamias_runtime::types::{Field, TypeKind};

use super::value::Value;
use crate::format::avro::binary::{DecodeError, Outcome};
use crate::format::column::Column;
use crate::format::value::from_epoch;

const INGESTION_TIME: &str = "ingestion-timestamp";
const SOURCE_TIME: &str = "source.timestamp";
const PROPERTIES: &str = "source.properties";
/// The keys that are strings, each with its field in `source`.
const NAMES: [(&str, &str); 3] =
    [("source.database", "db"), ("source.schema", "schema"), ("source.table", "table")];

pub(super) fn fields() -> Vec<Field> {
    let text = Arc::new(TypeKind::STRING.nullable());
    let times = [INGESTION_TIME, SOURCE_TIME].map(|key| (key, TypeKind::TimestampLtz(3)));
    let names = NAMES.map(|(key, _)| (key, TypeKind::STRING));
    let all = times.into_iter().chain(names).chain([(PROPERTIES, TypeKind::Map(text.clone(), text))]);
    all.map(|(key, kind)| Field::new(key, kind.nullable())).collect()
}

/// Puts the metadata of `event` at `row`. What the event lacks is NULL.
pub(super) fn fill(metadata: &mut Column, row: usize, event: Value<'_>, buffer: &Buffer) -> Outcome {
    if metadata.children.is_empty() {
        return Ok(());
    }
    metadata.put_row(row);
    let source = event.member("source")?;
    for column in &mut metadata.children {
        match (column.field.name.as_str(), source) {
            (INGESTION_TIME, _) => put_time(column, row, event)?,
            (_, None) => {}
            (SOURCE_TIME, Some(source)) => put_time(column, row, source)?,
            (PROPERTIES, Some(source)) => put_properties(column, row, source, buffer)?,
            (key, Some(source)) => {
                if let Some((_, field)) = NAMES.iter().find(|(known, _)| *known == key)
                    && let Some(value) = source.member(field)?
                    && let Some(text) = value.text()?
                {
                    column.put_string(row, text, buffer);
                }
            }
        }
    }
    Ok(())
}

fn put_time(column: &mut Column, row: usize, record: Value<'_>) -> Outcome {
    let Some(millis) = record.member("ts_ms")?.map(Value::integer).transpose()?.flatten() else {
        return Ok(());
    };
    let time = from_epoch(millis, TimeUnit::Millisecond, column.kind());
    column.put_integer(
        row,
        time.map_err(|_| DecodeError::new(format!("`ts_ms` is {millis}, which is out of range")))?,
    );
    Ok(())
}

/// The fields of `source` are strings, whole numbers and booleans. Any other is NULL.
fn put_properties(column: &mut Column, row: usize, source: Value<'_>, buffer: &Buffer) -> Outcome {
    let mut at = column.start_list(row);
    source.members(|name, value| {
        let entries = &mut column.children[0];
        entries.put_row(at);
        entries.children[0].put_copy(at, name);
        if let Some(text) = value.text()? {
            entries.children[1].put_string(at, text, buffer);
        } else if let Some(number) = value.integer()? {
            entries.children[1].put_copy(at, itoa::Buffer::new().format(number));
        } else if let Some(flag) = value.boolean()? {
            entries.children[1].put_copy(at, if flag { "true" } else { "false" });
        }
        at += 1;
        Ok(())
    })?;
    column.end_list(at);
    Ok(())
}
