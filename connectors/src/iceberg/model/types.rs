//! Between the types of SQL, those of Iceberg, and the Arrow types in which its files are read and written.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, FieldRef, SchemaRef, TimeUnit};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, TableMetadata, Type,
};
use itertools::Itertools;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use tamias_runtime::types::{Field, LogicalType, TypeKind};
use tamias_runtime::{Error, Result};

/// The field for a column, as Flink makes it. It and the fields within it get the ids after `last_id`.
pub(crate) fn iceberg_field(name: &str, ty: &LogicalType, last_id: &mut i32) -> Result<NestedField> {
    *last_id += 1;
    let id = *last_id;
    let mut map = |key: &LogicalType, value: &LogicalType| {
        let key = iceberg_field("key", &key.with_nullable(false), last_id)?;
        Ok::<_, Error>(MapType::new(key.into(), iceberg_field("value", value, last_id)?.into()).into())
    };
    let field_type: Type = match &ty.kind {
        TypeKind::Map(key, value) => map(key, value)?,
        TypeKind::Multiset(element) => map(element, &TypeKind::Int.not_null())?,
        TypeKind::Array(element) => ListType::new(iceberg_field("element", element, last_id)?.into()).into(),
        TypeKind::Row(fields) if !fields.is_empty() => {
            let fields =
                fields.iter().map(|field| iceberg_field(&field.name, &field.ty, last_id).map(Arc::new));
            StructType::new(fields.try_collect()?).into()
        }
        kind => primitive_type(kind)?.into(),
    };
    Ok(NestedField::new(id, name, field_type, !ty.nullable))
}

fn primitive_type(kind: &TypeKind) -> Result<PrimitiveType> {
    Ok(match kind {
        TypeKind::Boolean => PrimitiveType::Boolean,
        TypeKind::TinyInt | TypeKind::SmallInt | TypeKind::Int => PrimitiveType::Int,
        TypeKind::BigInt => PrimitiveType::Long,
        TypeKind::Float => PrimitiveType::Float,
        TypeKind::Double => PrimitiveType::Double,
        &TypeKind::Decimal(precision, scale) => {
            PrimitiveType::Decimal { precision: precision.into(), scale: scale.into() }
        }
        TypeKind::Char(_) | TypeKind::VarChar(_) => PrimitiveType::String,
        &TypeKind::Binary(length) => PrimitiveType::Fixed(length.into()),
        TypeKind::VarBinary(_) => PrimitiveType::Binary,
        TypeKind::Date => PrimitiveType::Date,
        TypeKind::Time(_) => PrimitiveType::Time,
        TypeKind::Timestamp(..=6) => PrimitiveType::Timestamp,
        TypeKind::TimestampLtz(..=6) => PrimitiveType::Timestamptz,
        TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
            return Err(Error::invalid_query(format!(
                "an Iceberg table of format version 2 cannot hold {kind}"
            ))
            .help("it counts microseconds, so declare a precision of 6 or less"));
        }
        _ => return Err(Error::invalid_query(format!("an Iceberg table cannot hold {kind}"))),
    })
}

/// The type of a field's column. Iceberg has one `time`, which gets `time_precision`.
pub(crate) fn sql_type(field: &NestedField, time_precision: u8) -> Result<LogicalType> {
    let inner = |field: &NestedField| sql_type(field, time_precision);
    let kind = match &*field.field_type {
        Type::Primitive(primitive) => match *primitive {
            PrimitiveType::Boolean => TypeKind::Boolean,
            PrimitiveType::Int => TypeKind::Int,
            PrimitiveType::Long => TypeKind::BigInt,
            PrimitiveType::Float => TypeKind::Float,
            PrimitiveType::Double => TypeKind::Double,
            PrimitiveType::Decimal { precision: precision @ 1..=38, scale } if scale <= precision => {
                TypeKind::Decimal(precision as u8, scale as u8)
            }
            PrimitiveType::Date => TypeKind::Date,
            PrimitiveType::Time => TypeKind::Time(time_precision),
            PrimitiveType::Timestamp => TypeKind::Timestamp(6),
            PrimitiveType::Timestamptz => TypeKind::TimestampLtz(6),
            PrimitiveType::String => TypeKind::STRING,
            PrimitiveType::Uuid => TypeKind::Binary(16),
            PrimitiveType::Fixed(length @ 1..=0x7FFF_FFFF) => TypeKind::Binary(length as u32),
            PrimitiveType::Binary => TypeKind::BYTES,
            _ => return Err(unknown_type(field)),
        },
        Type::Struct(row) => {
            let fields = row.fields().iter().map(|field| Ok(Field::new(&field.name, inner(field)?)));
            TypeKind::Row(fields.collect::<Result<_>>()?)
        }
        Type::List(list) => TypeKind::Array(inner(&list.element_field)?.into()),
        Type::Map(map) => TypeKind::Map(inner(&map.key_field)?.into(), inner(&map.value_field)?.into()),
        Type::Variant(_) => return Err(unknown_type(field)),
    };
    Ok(LogicalType { kind, nullable: !field.required })
}

/// The Arrow field of a field in a file, with its id. Text is not held in views, so a batch pins no other.
pub(crate) fn arrow_field(field: &NestedField) -> Result<FieldRef> {
    let data_type = match &*field.field_type {
        Type::Struct(row) => DataType::Struct(arrow_schema(row.fields())?.fields().clone()),
        Type::List(list) => DataType::List(arrow_field(&list.element_field)?),
        Type::Map(map) => {
            let pair = vec![arrow_field(&map.key_field)?, arrow_field(&map.value_field)?];
            DataType::Map(arrow_types::Field::new_struct("key_value", pair, false).into(), false)
        }
        _ => match sql_type(field, 0)?.kind {
            TypeKind::Time(_) => DataType::Time64(TimeUnit::Microsecond),
            TypeKind::VarChar(_) => DataType::Utf8,
            TypeKind::VarBinary(_) => DataType::Binary,
            TypeKind::Binary(length) => DataType::FixedSizeBinary(length.cast_signed()),
            kind => kind.to_arrow(),
        },
    };
    let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), field.id.to_string())]);
    Ok(arrow_types::Field::new(&field.name, data_type, !field.required).with_metadata(id).into())
}

pub(crate) fn arrow_schema(fields: &[NestedFieldRef]) -> Result<SchemaRef> {
    let fields: Vec<FieldRef> = fields.iter().map(|field| arrow_field(field)).try_collect()?;
    Ok(arrow_types::Schema::new(fields).into())
}

/// The id that a file or [`arrow_field`] has given a field.
pub(crate) fn field_id(field: &arrow_types::Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// The field with this id, as it was last defined. Older files may still need one that has been dropped.
pub(crate) fn find_field(metadata: &TableMetadata, id: i32) -> Result<&NestedFieldRef> {
    let former = || {
        let newest_first = metadata.schemas_iter().sorted_by_key(|schema| -schema.schema_id());
        newest_first.filter_map(|schema| schema.field_by_id(id)).next()
    };
    let field = metadata.current_schema().field_by_id(id).or_else(former);
    field.ok_or_else(|| {
        Error::bad_data(format!("the table's metadata uses the field {id}, which no schema has"))
    })
}

/// Whether Iceberg lets a column's type change so. That includes no change at all.
pub(crate) fn is_promotion(from: &PrimitiveType, to: &PrimitiveType) -> bool {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    match (from, to) {
        (Int, Long) | (Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: wider, scale: same }) => {
            precision <= wider && scale == same
        }
        _ => from == to,
    }
}

/// Whether a field of the type `stored` holds each value of the type `given`. The fields of a row go by name.
pub(crate) fn can_hold(stored: &Type, given: &Type) -> bool {
    let holds = |stored: &NestedField, given: &NestedField| can_hold(&stored.field_type, &given.field_type);
    match (stored, given) {
        (Type::Primitive(PrimitiveType::Uuid), Type::Primitive(PrimitiveType::Fixed(16))) => true,
        (Type::Primitive(PrimitiveType::Binary), Type::Primitive(PrimitiveType::Fixed(_))) => true,
        (Type::Primitive(stored), Type::Primitive(given)) => is_promotion(given, stored),
        (Type::List(stored), Type::List(given)) => holds(&stored.element_field, &given.element_field),
        (Type::Map(stored), Type::Map(given)) => {
            holds(&stored.key_field, &given.key_field) && holds(&stored.value_field, &given.value_field)
        }
        (Type::Struct(stored), Type::Struct(given)) => given
            .fields()
            .iter()
            .all(|given| stored.field_by_name(&given.name).is_some_and(|stored| holds(stored, given))),
        _ => false,
    }
}

fn unknown_type(field: &NestedField) -> Error {
    Error::unsupported(format!("the Iceberg type `{}` of `{}`", field.field_type, field.name))
}
