//! The columns of several files that each say what they hold.

use std::sync::Arc;

use tamias_runtime::connector::InferredSchema;
use tamias_runtime::types::{Field, LogicalType, TypeKind};
use tamias_runtime::{Error, Result};

use super::SampleFile;

/// The columns that any of the files has, each in a type that holds it in all of them.
pub(super) fn from_files(
    files: Vec<SampleFile>,
    columns_of: impl Fn(SampleFile) -> Result<Vec<Field>>,
) -> Result<InferredSchema> {
    let mut columns = Vec::new();
    for file in files {
        let origin = file.origin.clone();
        add_fields(&mut columns, &columns_of(file)?).map_err(|clash| {
            let [known, own] = *clash;
            let name = &own.name;
            Error::bad_data(format!(
                "`{name}` is {} in {origin}, but {} in an earlier file",
                own.ty.kind, known.ty.kind
            ))
        })?;
    }
    Ok(InferredSchema::new(columns.iter().map(settled_field).collect()))
}

/// The error has the two fields of one name that no type holds.
fn add_fields(known: &mut Vec<Field>, others: &[Field]) -> Result<(), Box<[Field; 2]>> {
    for other in others {
        match known.iter_mut().find(|known| known.name == other.name) {
            None => known.push(other.clone()),
            Some(known) => {
                known.ty.kind = wider(&known.ty.kind, &other.ty.kind)
                    .ok_or_else(|| Box::new([known.clone(), other.clone()]))?;
            }
        }
    }
    Ok(())
}

fn wider(a: &TypeKind, b: &TypeKind) -> Option<TypeKind> {
    use TypeKind::{Array, Decimal, Double, Float, Map, Null, Row, Time, Timestamp, TimestampLtz};
    let inner = |a: &LogicalType, b: &LogicalType| Some(Arc::new(wider(&a.kind, &b.kind)?.nullable()));
    Some(match (a, b) {
        (Null, only) | (only, Null) => only.clone(),
        _ if a == b => a.clone(),
        // Within each of these families, the order of the types is that of their widths.
        _ if a.is_integer() && b.is_integer() => a.max(b).clone(),
        (Float | Double, Float | Double)
        | (Time(_), Time(_))
        | (Timestamp(_), Timestamp(_))
        | (TimestampLtz(_), TimestampLtz(_)) => a.max(b).clone(),
        (Float | Double, other) | (other, Float | Double) if other.is_integer() => Double,
        (&Decimal(a_precision, a_scale), &Decimal(b_precision, b_scale)) => {
            let scale = a_scale.max(b_scale);
            let whole = a_precision.saturating_sub(a_scale).max(b_precision.saturating_sub(b_scale));
            Decimal(whole.saturating_add(scale).min(38), scale)
        }
        _ if a.is_binary() && b.is_binary() => TypeKind::BYTES,
        (Array(a), Array(b)) => Array(inner(a, b)?),
        (Map(a_key, a_value), Map(b_key, b_value)) => Map(inner(a_key, b_key)?, inner(a_value, b_value)?),
        (Row(a), Row(b)) => {
            let mut fields = a.to_vec();
            add_fields(&mut fields, b).ok()?;
            Row(fields.into())
        }
        _ => return None,
    })
}

fn settled_field(field: &Field) -> Field {
    Field::new(&field.name, settled(&field.ty))
}

/// `ty` with NULL allowed throughout, and with a string wherever the files have only NULL.
fn settled(ty: &LogicalType) -> LogicalType {
    let kind = match &ty.kind {
        TypeKind::Null => TypeKind::STRING,
        TypeKind::Array(element) => TypeKind::Array(Arc::new(settled(element))),
        TypeKind::Map(key, value) => TypeKind::Map(Arc::new(settled(key)), Arc::new(settled(value))),
        TypeKind::Row(fields) => TypeKind::Row(fields.iter().map(settled_field).collect()),
        scalar => scalar.clone(),
    };
    kind.nullable()
}
