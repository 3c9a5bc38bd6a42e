//! The limits on a type that is computed rather than written, as by `ROW(r, r)` in view upon view.

use tamias_runtime::Result;
use tamias_runtime::types::TypeKind;

use super::{COLUMNS, TYPE_DEPTH};

/// Checks the types of one row's columns.
pub(crate) fn check_types<'a>(kinds: impl IntoIterator<Item = &'a TypeKind>) -> Result<()> {
    let mut fields = 0;
    kinds.into_iter().try_for_each(|kind| count(kind, 0, &mut fields))
}

fn count(kind: &TypeKind, depth: usize, fields: &mut usize) -> Result<()> {
    *fields += 1;
    COLUMNS.check(*fields)?;
    TYPE_DEPTH.check(depth)?;
    let mut within = |kind| count(kind, depth + 1, fields);
    match kind {
        TypeKind::Array(element) | TypeKind::Multiset(element) => within(&element.kind),
        TypeKind::Map(key, value) => within(&key.kind).and_then(|()| within(&value.kind)),
        TypeKind::Row(row) => row.iter().try_for_each(|field| within(&field.ty.kind)),
        _ => Ok(()),
    }
}
