//! Rows in the gateway's two formats.
//!
//! In `PLAIN_TEXT` a value is its SQL text. In `JSON` it is as Flink's `json` format writes it, with ISO 8601 for times. Flink's clients
//! count on one oddity there: a `TIMESTAMP_LTZ` outside a `ROW` has the session's wall clock, and a `Z` all the same.

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde_json::json;
use tamias_table_api::arrow::array::{Array, ArrayRef, AsArray};
use tamias_table_api::arrow::datatypes::{DurationMillisecondType, IntervalYearMonthType};
use tamias_table_api::internal::{ColumnText, TextStyle};
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::{Field, TypeKind};
use tamias_table_api::{ChangeBatch, Result, RowKind};

use super::message::Failure;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowFormat {
    Json,
    PlainText,
}

/// Writes the rows of one batch.
pub(super) struct RowWriter<'a> {
    batch: &'a ChangeBatch,
    columns: Vec<WriteValue>,
}

/// Appends the JSON of a column's value in a row.
type WriteValue = Box<dyn Fn(&mut String, usize)>;

impl RowFormat {
    pub(super) fn named(name: &str) -> Result<Self, Failure> {
        let found =
            [Self::Json, Self::PlainText].into_iter().find(|format| format.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Failure::bad_request("`rowFormat` must be JSON or PLAIN_TEXT"))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::PlainText => "PLAIN_TEXT",
        }
    }
}

impl<'a> RowWriter<'a> {
    pub(super) fn new(
        batch: &'a ChangeBatch,
        fields: &[Field],
        zone: TimeZone,
        format: RowFormat,
    ) -> Result<Self> {
        let column = |(array, field): (&ArrayRef, &Field)| match format {
            RowFormat::Json => json_writer(array, &field.ty.kind, zone),
            RowFormat::PlainText => from_text(array, &field.ty.kind, zone, push_string),
        };
        Ok(Self { batch, columns: batch.rows().columns().iter().zip(fields).map(column).try_collect()? })
    }

    pub(super) fn write(&self, out: &mut String, row: usize) {
        let kind = match self.batch.kind(row) {
            RowKind::Insert => "INSERT",
            RowKind::UpdateBefore => "UPDATE_BEFORE",
            RowKind::UpdateAfter => "UPDATE_AFTER",
            RowKind::Delete => "DELETE",
        };
        out.extend([r#"{"kind":""#, kind, r#"","fields":"#]);
        push_joined(out, ['[', ']'], &self.columns, |out, column| column(out, row));
        out.push('}');
    }
}

fn json_writer(array: &ArrayRef, kind: &TypeKind, zone: TimeZone) -> Result<WriteValue> {
    let text = |write: fn(&mut String, &str)| from_text(array, kind, zone, write);
    let write_value: WriteValue = match kind {
        TypeKind::Boolean => return text(|out, text| out.push_str(&text.to_lowercase())),
        TypeKind::Variant => return text(String::push_str),
        _ if kind.is_numeric() => return text(push_number),
        TypeKind::Time(_) => return text(|out, text| push_string(out, without_zeros(text))),
        TypeKind::Timestamp(_) => return text(|out, text| push_string(out, &iso_8601(text))),
        TypeKind::TimestampLtz(_) => return text(|out, text| push_string(out, &(iso_8601(text) + "Z"))),
        TypeKind::IntervalYearMonth | TypeKind::IntervalDayTime => interval_writer(array),
        _ if kind.is_binary() => {
            let values = array.as_binary_view().clone();
            Box::new(move |out, row| push_string(out, &BASE64_STANDARD.encode(values.value(row))))
        }
        TypeKind::Array(element) => {
            let elements = json_writer(array.as_list::<i32>().values(), &element.kind, zone)?;
            list_writer(array, ['[', ']'], elements)
        }
        TypeKind::Map(key, value) => map_writer(array, &key.kind, &value.kind, zone)?,
        TypeKind::Multiset(element) => map_writer(array, &element.kind, &TypeKind::Int, zone)?,
        TypeKind::Row(fields) => row_writer(array, fields)?,
        _ => return text(push_string),
    };
    let nulls = array.logical_nulls();
    Ok(Box::new(move |out, row| match &nulls {
        Some(nulls) if nulls.is_null(row) => out.push_str("null"),
        _ => write_value(out, row),
    }))
}

/// Has `write` make each value's JSON of its SQL text.
fn from_text(
    array: &ArrayRef,
    kind: &TypeKind,
    zone: TimeZone,
    write: fn(&mut String, &str),
) -> Result<WriteValue> {
    let texts = ColumnText::new(array, kind, zone, TextStyle::Result)?;
    Ok(Box::new(move |out, row| match texts.value(row) {
        Some(text) => write(out, &text),
        None => out.push_str("null"),
    }))
}

/// An interval is its number of months or of milliseconds.
fn interval_writer(array: &ArrayRef) -> WriteValue {
    let array = array.clone();
    Box::new(move |out, row| {
        let number = match array.as_primitive_opt::<IntervalYearMonthType>() {
            Some(months) => i64::from(months.value(row)),
            None => array.as_primitive::<DurationMillisecondType>().value(row),
        };
        out.push_str(&number.to_string());
    })
}

fn list_writer(array: &ArrayRef, brackets: [char; 2], write_item: WriteValue) -> WriteValue {
    let offsets = array.as_list::<i32>().offsets().clone();
    Box::new(move |out, row| {
        push_joined(out, brackets, offsets[row] as usize..offsets[row + 1] as usize, &write_item)
    })
}

/// Flink fails on a key that is no string. Here it is its text.
fn map_writer(array: &ArrayRef, key: &TypeKind, value: &TypeKind, zone: TimeZone) -> Result<WriteValue> {
    let entries = array.as_list::<i32>().values().as_struct();
    let keys = ColumnText::new(entries.column(0), key, zone, TextStyle::Result)?;
    let values = json_writer(entries.column(1), value, zone)?;
    let write_entry = move |out: &mut String, entry| {
        push_string(out, keys.value(entry).as_deref().unwrap_or("null"));
        out.push(':');
        values(out, entry);
    };
    Ok(list_writer(array, ['{', '}'], Box::new(write_entry)))
}

fn row_writer(array: &ArrayRef, fields: &[Field]) -> Result<WriteValue> {
    let member = |(column, field): (&ArrayRef, &Field)| {
        Ok((field.name.clone(), json_writer(column, &field.ty.kind, TimeZone::UTC)?))
    };
    let members = array.as_struct().columns().iter().zip(fields).map(member).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |out, row| {
        push_joined(out, ['{', '}'], &members, |out, (name, value)| {
            push_string(out, name);
            out.push(':');
            value(out, row);
        });
    }))
}

fn push_joined<T>(
    out: &mut String,
    [opening, closing]: [char; 2],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut String, T),
) {
    out.push(opening);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(out, item);
    }
    out.push(closing);
}

fn push_string(out: &mut String, text: &str) {
    out.push_str(&json!(text).to_string());
}

/// `NaN` and the infinities are strings.
fn push_number(out: &mut String, text: &str) {
    if text.ends_with(|c: char| c.is_ascii_digit()) { out.push_str(text) } else { push_string(out, text) }
}

fn iso_8601(timestamp: &str) -> String {
    without_zeros(timestamp).replacen(' ', "T", 1)
}

/// A time without the zeros at the end of its fraction.
fn without_zeros(time: &str) -> &str {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
}
