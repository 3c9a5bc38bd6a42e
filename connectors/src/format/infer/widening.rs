//! One type for a column that files or messages declare in several ways.

use std::collections::HashMap;
use std::sync::Arc;

use tamias_runtime::types::{Field, LogicalType, TypeKind};

/// Merges `others` into `known` by name. The error has the two fields of one name that no type holds.
pub(super) fn add_fields(known: &mut Vec<Field>, others: &[Field]) -> Result<(), Box<[Field; 2]>> {
    let mut positions: HashMap<String, usize> =
        known.iter().map(|field| field.name.clone()).zip(0..).collect();
    for other in others {
        let position = *positions.entry(other.name.clone()).or_insert(known.len());
        match known.get_mut(position) {
            None => known.push(other.clone()),
            Some(known) => {
                known.ty.kind = wider(&known.ty.kind, &other.ty.kind)
                    .ok_or_else(|| Box::new([known.clone(), other.clone()]))?;
            }
        }
    }
    Ok(())
}

/// The type that holds the values of both, if they are of one family.
pub(crate) fn wider(a: &TypeKind, b: &TypeKind) -> Option<TypeKind> {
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
