//! What the Kafka Connect schema of a Debezium message says of its values.

use std::sync::Arc;

use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use serde_json::Value;
use tamias_runtime::types::{Field, TypeKind};

use crate::format::column::Column;
use crate::format::infer::decimal;
use crate::format::json::encoding::Encoding;
use crate::format::json::shape::Shape;

const PACKAGES: [&str; 3] = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];

/// The schema of the rows, within that of a whole event. It is null if the event has none.
pub(super) fn of_rows(event: &Value) -> &Value {
    let after = field(event, "after");
    if after.is_null() { field(event, "before") } else { after }
}

/// Tells `shape` what `schema` says of the values of `column`.
pub(super) fn declare(shape: &mut Shape, column: &Column, schema: &Value) {
    let by_type = (*column.kind() == TypeKind::Date).then_some(Encoding::Days);
    shape.encoding = encoding_of(schema).filter(|encoding| encoding.applies_to(column.kind())).or(by_type);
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

/// The columns that hold the fields of a struct.
pub(super) fn columns_of(schema: &Value) -> Vec<Field> {
    let column = |field: &Value| Some(Field::new(field["field"].as_str()?, column_type(field).nullable()));
    schema["fields"].as_array().into_iter().flatten().filter_map(column).collect()
}

/// Recursion is bounded by the JSON parser's own limit.
fn column_type(schema: &Value) -> TypeKind {
    let parameter = |name: &str| {
        let value = &schema["parameters"][name];
        value.as_str().map_or_else(|| value.to_string(), str::to_owned).parse::<u32>().ok()
    };
    let inner = |name: &str| Arc::new(column_type(&schema[name]).nullable());
    match (logical_name(schema), schema["type"].as_str().unwrap_or_default()) {
        ("Date" | "IsoDate", _) => TypeKind::Date,
        ("Time" | "MicroTime" | "NanoTime" | "IsoTime", _) => TypeKind::Time(3),
        ("Timestamp", _) => TypeKind::Timestamp(3),
        ("MicroTimestamp" | "IsoTimestamp", _) => TypeKind::Timestamp(6),
        ("NanoTimestamp", _) => TypeKind::Timestamp(9),
        ("ZonedTimestamp", _) => TypeKind::TimestampLtz(6),
        ("Decimal", _) => {
            decimal(parameter("connect.decimal.precision").unwrap_or(38), parameter("scale").unwrap_or(0))
        }
        ("VariableScaleDecimal", _) => TypeKind::Decimal(38, 18),
        (_, "boolean") => TypeKind::Boolean,
        (_, "int8") => TypeKind::TinyInt,
        (_, "int16") => TypeKind::SmallInt,
        (_, "int32") => TypeKind::Int,
        (_, "int64") => TypeKind::BigInt,
        (_, "float" | "float32") => TypeKind::Float,
        (_, "double" | "float64") => TypeKind::Double,
        (_, "bytes") => TypeKind::BYTES,
        (_, "array") => TypeKind::Array(inner("items")),
        (_, "map") if schema["keys"]["type"] == "string" => TypeKind::Map(inner("keys"), inner("values")),
        (_, "struct") if schema["fields"][0]["field"].is_string() => TypeKind::Row(columns_of(schema).into()),
        _ => TypeKind::STRING,
    }
}

/// The name of a logical type of Debezium's or of Kafka Connect's, without its package. It is empty for any other type.
fn logical_name(schema: &Value) -> &str {
    let name = schema["name"].as_str().unwrap_or_default();
    PACKAGES.iter().find_map(|package| name.strip_prefix(package)).unwrap_or_default()
}

/// The logical types that are not listed here, such as `Uuid`, `Enum` and `ZonedTimestamp`, read as they are written.
fn encoding_of(schema: &Value) -> Option<Encoding> {
    Some(match logical_name(schema) {
        "Year" => Encoding::Year,
        "Date" => Encoding::Days,
        "Time" | "Timestamp" => Encoding::WallClock(Millisecond),
        "MicroTime" | "MicroTimestamp" => Encoding::WallClock(Microsecond),
        "NanoTime" | "NanoTimestamp" => Encoding::WallClock(Nanosecond),
        "IsoDate" | "IsoTime" | "IsoTimestamp" => Encoding::IsoWallClock,
        "MicroDuration" => Encoding::Duration(Microsecond),
        "NanoDuration" => Encoding::Duration(Nanosecond),
        "Interval" => Encoding::IsoDuration,
        "VariableScaleDecimal" => Encoding::VariableDecimal,
        "Decimal" => {
            let scale = &schema["parameters"]["scale"];
            let scale = scale.as_str().map_or_else(|| scale.to_string(), str::to_owned);
            Encoding::Decimal { scale: scale.parse().ok()? }
        }
        "Bits" => Encoding::Bits,
        "EnumSet" => Encoding::Set,
        "Json" => Encoding::Json,
        _ if schema["type"] == "bytes" => Encoding::Base64,
        _ => return None,
    })
}

/// The schema of a struct's field of this name, or else of one in another case. It is null if there is neither.
fn field<'a>(schema: &'a Value, name: &str) -> &'a Value {
    let fields = schema["fields"].as_array().map_or(&[][..], Vec::as_slice);
    let in_other_case = || {
        let name = name.to_lowercase();
        fields.iter().rfind(|field| field["field"].as_str().is_some_and(|own| own.to_lowercase() == name))
    };
    fields.iter().find(|field| field["field"] == name).or_else(in_other_case).unwrap_or(&Value::Null)
}
