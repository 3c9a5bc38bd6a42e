//! Reading and writing the entries of a manifest.
//!
//! The `iceberg` crate has this too, but finds a partition's values by their names, which other writers must change if Avro does
//! not allow them. It then reads NULL. Its writer also leaks those names for each entry, which a job that runs for weeks cannot afford.

use std::sync::Arc;

use iceberg::spec::{ManifestContentType, ManifestFile, PrimitiveType, Schema, Type};
use itertools::Itertools;
use serde_json::{Value as Json, json};
use tamias_runtime::{Error, Result};

use super::data_file::{ByField, Content, DataFile, Entry, Status};
use super::partition::{Partition, TypedSpec};
use super::value::Value;
use crate::format::{AvroValue, RecordWriter, read_records};

/// The entries in the `bytes` of a `manifest`, each with what it inherits from that. The error says what is wrong with them.
pub(crate) fn read(bytes: &[u8], manifest: &ManifestFile, spec: &TypedSpec) -> Result<Vec<Entry>, String> {
    read_records(bytes, |record| {
        let status = match record.field("status").integer() {
            Some(0) => Status::Existing,
            Some(1) => Status::Added,
            Some(2) => Status::Deleted,
            _ => return Err(lacks("status")),
        };
        let inherited = |name| record.field(name).integer().unwrap_or(manifest.sequence_number);
        Ok(Entry {
            status,
            snapshot_id: record.field("snapshot_id").integer().unwrap_or(manifest.added_snapshot_id),
            sequence: inherited("sequence_number"),
            file_sequence: inherited("file_sequence_number"),
            file: Arc::new(read_file(record.field("data_file"), spec)?),
        })
    })
}

fn read_file(record: &AvroValue<'_>, spec: &TypedSpec) -> Result<DataFile, String> {
    let text = |name| record.field(name).text().map(str::to_owned);
    let count = |name| record.field(name).integer().filter(|count| *count >= 0).ok_or_else(|| lacks(name));
    let integers = |name| record.field(name).items().iter().filter_map(AvroValue::integer);
    let bytes = |value: &AvroValue<'_>| value.bytes().map(|bytes| Value(bytes.into()));
    let content = match record.field("content").integer() {
        None | Some(0) => Content::Data,
        Some(1) => Content::PositionDeletes,
        Some(2) if integers("equality_ids").next().is_some() => Content::EqualityDeletes,
        Some(_) => return Err(lacks("content")),
    };
    let values = record.field("partition").items();
    if values.len() != spec.types.len() {
        return Err(lacks("partition"));
    }
    let values = values.iter().zip(&spec.types).map(|(value, ty)| read_partition_value(value, ty));
    Ok(DataFile {
        content,
        path: text("file_path").ok_or_else(|| lacks("file_path"))?,
        format: text("file_format").ok_or_else(|| lacks("file_format"))?,
        partition: Partition { spec_id: spec.spec.spec_id(), values: values.try_collect()? },
        rows: count("record_count")?,
        size: count("file_size_in_bytes")?,
        column_sizes: read_map(record.field("column_sizes"), |value| value.integer()),
        value_counts: read_map(record.field("value_counts"), |value| value.integer()),
        null_counts: read_map(record.field("null_value_counts"), |value| value.integer()),
        nan_counts: read_map(record.field("nan_value_counts"), |value| value.integer()),
        lower_bounds: read_map(record.field("lower_bounds"), bytes),
        upper_bounds: read_map(record.field("upper_bounds"), bytes),
        key_metadata: bytes(record.field("key_metadata")),
        split_offsets: integers("split_offsets").collect(),
        equality_ids: integers("equality_ids").map(|id| id as i32).collect(),
        sort_order_id: record.field("sort_order_id").integer().map(|id| id as i32),
        referenced_data_file: text("referenced_data_file"),
    })
}

fn read_map<T>(pairs: &AvroValue<'_>, convert: impl Fn(&AvroValue<'_>) -> Option<T>) -> ByField<T> {
    let pair =
        |pair: &AvroValue<'_>| Some((pair.field("key").integer()? as i32, convert(pair.field("value"))?));
    ByField(pairs.items().iter().filter_map(pair).collect())
}

/// The value in its field's current type, so that equal partitions have equal bytes.
fn read_partition_value(value: &AvroValue<'_>, ty: &PrimitiveType) -> Result<Option<Value>, String> {
    use PrimitiveType as Of;
    let bytes = match (value, ty) {
        (AvroValue::Null, _) => return Ok(None),
        (&AvroValue::Boolean(value), Of::Boolean) => vec![value.into()],
        (&AvroValue::Integer(value), Of::Int | Of::Date) => (value as i32).to_le_bytes().into(),
        (AvroValue::Integer(value), Of::Long | Of::Time | Of::Timestamp | Of::Timestamptz) => {
            value.to_le_bytes().into()
        }
        (AvroValue::Float(value), Of::Float) => value.to_le_bytes().into(),
        (&AvroValue::Float(value), Of::Double) => f64::from(value).to_le_bytes().into(),
        (AvroValue::Double(value), Of::Double) => value.to_le_bytes().into(),
        (AvroValue::Bytes(bytes), Of::Decimal { .. }) => Value::decimal_from(bytes).0,
        (AvroValue::Bytes(bytes), Of::Uuid) if bytes.len() != 16 => {
            uuid::Uuid::try_parse_ascii(bytes).map_err(|_| lacks("partition"))?.into_bytes().into()
        }
        (AvroValue::Bytes(bytes), Of::String | Of::Binary | Of::Uuid) => bytes.to_vec(),
        (AvroValue::Bytes(bytes), &Of::Fixed(length)) if bytes.len() as u64 == length => bytes.to_vec(),
        _ => return Err(lacks("partition")),
    };
    Ok(Some(Value(bytes)))
}

fn lacks(field: &str) -> String {
    format!("an entry has no valid `{field}`")
}

/// A manifest of format version 2, for a snapshot whose sequence number is `sequence`.
pub(crate) fn write(
    entries: &[Entry],
    content: ManifestContentType,
    schema: &Schema,
    spec: &TypedSpec,
    sequence: i64,
) -> Result<Vec<u8>> {
    let mut out = RecordWriter::default();
    for entry in entries {
        // A reader takes the snapshot's number for one that a new file leaves out.
        let own = |number: i64| (entry.status != Status::Added || number != sequence).then_some(number);
        out.integer(entry.status as i64);
        out.optional(Some(entry.snapshot_id), RecordWriter::integer);
        out.optional(own(entry.sequence), RecordWriter::integer);
        out.optional(own(entry.file_sequence), RecordWriter::integer);
        write_file(&mut out, &entry.file, spec)?;
        out.end_record();
    }
    let metadata = [
        ("schema", json!(schema).to_string()),
        ("schema-id", schema.schema_id().to_string()),
        ("partition-spec", json!(spec.spec.fields()).to_string()),
        ("partition-spec-id", spec.spec.spec_id().to_string()),
        ("format-version", "2".to_owned()),
        ("content", content.to_string()),
    ];
    let metadata = metadata.iter().map(|(key, value)| (*key, value.as_str())).collect_vec();
    let file = out.into_file(&avro_schema(spec).to_string(), &metadata);
    file.map_err(|cause| Error::io("cannot compress a manifest", &cause))
}

/// Writes the fields in the order of [`avro_schema`].
fn write_file(out: &mut RecordWriter, file: &DataFile, spec: &TypedSpec) -> Result<()> {
    out.integer(file.content as i64);
    out.bytes(&file.path);
    out.bytes(&file.format);
    for (value, ty) in file.partition.values.iter().zip(&spec.types) {
        out.integer(value.is_some());
        if let Some(value) = value {
            write_partition_value(out, value, ty).ok_or_else(|| {
                Error::bad_data(format!("the partition of `{}` has a value that is no {ty}", file.path))
            })?;
        }
    }
    out.integer(file.rows);
    out.integer(file.size);
    for counts in [&file.column_sizes, &file.value_counts, &file.null_counts, &file.nan_counts] {
        write_list(out, &counts.0, |out, (id, count)| {
            out.integer(*id);
            out.integer(*count);
        });
    }
    for bounds in [&file.lower_bounds, &file.upper_bounds] {
        write_list(out, &bounds.0, |out, (id, bound)| {
            out.integer(*id);
            out.bytes(&bound.0);
        });
    }
    out.optional(file.key_metadata.as_ref(), |out, key| out.bytes(&key.0));
    write_list(out, &file.split_offsets, |out, offset| out.integer(*offset));
    write_list(out, &file.equality_ids, |out, id| out.integer(*id));
    out.optional(file.sort_order_id, RecordWriter::integer);
    out.optional(file.referenced_data_file.as_ref(), RecordWriter::bytes);
    Ok(())
}

/// An empty list is written as NULL.
fn write_list<T>(out: &mut RecordWriter, items: &[T], write: impl FnMut(&mut RecordWriter, &T)) {
    out.optional((!items.is_empty()).then_some(items), |out, items| out.array(items, write));
}

fn write_partition_value(out: &mut RecordWriter, value: &Value, ty: &PrimitiveType) -> Option<()> {
    use iceberg::spec::PrimitiveLiteral as Literal;
    match (value.datum(ty)?.literal(), ty) {
        (Literal::Int(value), _) => out.integer(*value),
        (Literal::Long(value), _) => out.integer(*value),
        (Literal::Double(value), _) => out.fixed(&value.to_le_bytes()),
        (Literal::Int128(value), &PrimitiveType::Decimal { precision, .. }) => {
            out.fixed(&value.to_be_bytes()[16 - decimal_size(precision)..]);
        }
        (_, PrimitiveType::String | PrimitiveType::Binary | PrimitiveType::Fixed(_)) => out.bytes(&value.0),
        _ => out.fixed(&value.0),
    }
    Some(())
}

fn decimal_size(precision: u32) -> usize {
    Type::decimal_required_bytes(precision).map_or(16, |size| size.min(16) as usize)
}

/// The names and ids are those of the specification.
fn avro_schema(spec: &TypedSpec) -> Json {
    let required = |id: i32, name: &str, ty: Json| json!({ "name": name, "type": ty, "field-id": id });
    let optional = |id: i32, name: &str, ty: Json| json!({ "name": name, "type": ["null", ty], "default": null, "field-id": id });
    let record = |name: &str, fields: Vec<Json>| json!({ "type": "record", "name": name, "fields": fields });
    let list = |id: i32, items: &str| json!({ "type": "array", "items": items, "element-id": id });
    let map = |key_id: i32, value_id: i32, values: &str| {
        let pair = vec![required(key_id, "key", json!("int")), required(value_id, "value", json!(values))];
        json!({ "type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{value_id}"), pair) })
    };
    let partition =
        spec.spec.fields().iter().zip(&spec.types).map(|(field, ty)| {
            optional(field.field_id, &avro_name(&field.name), avro_type(ty, field.field_id))
        });
    let file = vec![
        required(134, "content", json!("int")),
        required(100, "file_path", json!("string")),
        required(101, "file_format", json!("string")),
        required(102, "partition", record("r102", partition.collect())),
        required(103, "record_count", json!("long")),
        required(104, "file_size_in_bytes", json!("long")),
        optional(108, "column_sizes", map(117, 118, "long")),
        optional(109, "value_counts", map(119, 120, "long")),
        optional(110, "null_value_counts", map(121, 122, "long")),
        optional(137, "nan_value_counts", map(138, 139, "long")),
        optional(125, "lower_bounds", map(126, 127, "bytes")),
        optional(128, "upper_bounds", map(129, 130, "bytes")),
        optional(131, "key_metadata", json!("bytes")),
        optional(132, "split_offsets", list(133, "long")),
        optional(135, "equality_ids", list(136, "int")),
        optional(140, "sort_order_id", json!("int")),
        optional(143, "referenced_data_file", json!("string")),
    ];
    let entry = vec![
        required(0, "status", json!("int")),
        optional(1, "snapshot_id", json!("long")),
        optional(3, "sequence_number", json!("long")),
        optional(4, "file_sequence_number", json!("long")),
        required(2, "data_file", record("r2", file)),
    ];
    record("manifest_entry", entry)
}

fn avro_type(ty: &PrimitiveType, field_id: i32) -> Json {
    let name = format!("fixed_{field_id}");
    match *ty {
        PrimitiveType::Date => json!({ "type": "int", "logicalType": "date" }),
        PrimitiveType::Time => json!({ "type": "long", "logicalType": "time-micros" }),
        PrimitiveType::Timestamp | PrimitiveType::Timestamptz => {
            let is_instant = *ty == PrimitiveType::Timestamptz;
            json!({ "type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": is_instant })
        }
        PrimitiveType::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_size(precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        PrimitiveType::Uuid => json!({ "type": "fixed", "name": name, "size": 16, "logicalType": "uuid" }),
        // Iceberg's own library expects a length before a `fixed` here, which Avro does not have. All readers agree on `bytes`.
        PrimitiveType::Binary | PrimitiveType::Fixed(_) => json!("bytes"),
        // The others are called the same in both.
        _ => json!(ty.to_string()),
    }
}

/// A name in the characters that Avro allows, as Iceberg's own writer spells it.
fn avro_name(name: &str) -> String {
    let escaped = |(index, character): (usize, char)| match character {
        '0'..='9' if index == 0 => format!("_{character}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => character.to_string(),
        _ => format!("_x{:X}", u32::from(character)),
    };
    name.chars().enumerate().map(escaped).collect()
}
