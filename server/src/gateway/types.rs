//! Columns and their types, as the gateway describes them.

use serde_json::{Value, json};
use tamias_table_api::types::{Field, LogicalType, TypeKind};

pub(super) fn column_json(field: &Field) -> Value {
    json!({ "name": field.name, "logicalType": type_json(&field.ty), "comment": null })
}

fn type_json(ty: &LogicalType) -> Value {
    let plain = |name| (name, json!({}));
    let (name, parameters) = match &ty.kind {
        TypeKind::Boolean => plain("BOOLEAN"),
        TypeKind::TinyInt => plain("TINYINT"),
        TypeKind::SmallInt => plain("SMALLINT"),
        TypeKind::Int => plain("INTEGER"),
        TypeKind::BigInt => plain("BIGINT"),
        TypeKind::Float => plain("FLOAT"),
        TypeKind::Double => plain("DOUBLE"),
        TypeKind::Date => plain("DATE"),
        TypeKind::Variant => plain("VARIANT"),
        TypeKind::Decimal(precision, scale) => ("DECIMAL", json!({ "precision": precision, "scale": scale })),
        TypeKind::Char(length) => ("CHAR", json!({ "length": length })),
        TypeKind::VarChar(length) => ("VARCHAR", json!({ "length": length })),
        TypeKind::Binary(length) => ("BINARY", json!({ "length": length })),
        TypeKind::VarBinary(length) => ("VARBINARY", json!({ "length": length })),
        TypeKind::Time(precision) => ("TIME_WITHOUT_TIME_ZONE", json!({ "precision": precision })),
        TypeKind::Timestamp(precision) => ("TIMESTAMP_WITHOUT_TIME_ZONE", json!({ "precision": precision })),
        TypeKind::TimestampLtz(precision) => {
            ("TIMESTAMP_WITH_LOCAL_TIME_ZONE", json!({ "precision": precision }))
        }
        TypeKind::IntervalYearMonth => {
            ("INTERVAL_YEAR_MONTH", json!({ "precision": 2, "resolution": "MONTH" }))
        }
        TypeKind::IntervalDayTime => {
            ("INTERVAL_DAY_TIME", json!({ "precision": 2, "fractionalPrecision": 3, "resolution": "SECOND" }))
        }
        TypeKind::Array(element) => ("ARRAY", json!({ "elementType": type_json(element) })),
        TypeKind::Multiset(element) => ("MULTISET", json!({ "elementType": type_json(element) })),
        TypeKind::Map(key, value) => {
            ("MAP", json!({ "keyType": type_json(key), "valueType": type_json(value) }))
        }
        TypeKind::Row(fields) => {
            let fields =
                fields.iter().map(|field| json!({ "name": field.name, "fieldType": type_json(&field.ty) }));
            ("ROW", json!({ "fields": Value::from_iter(fields) }))
        }
        _ => return json!({ "type": "NULL" }),
    };
    let mut described = json!({ "type": name, "nullable": ty.nullable });
    for (key, value) in parameters.as_object().into_iter().flatten() {
        described[key] = value.clone();
    }
    described
}
