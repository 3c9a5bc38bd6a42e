//! The columns of several files that each say what they hold.

use std::sync::Arc;

use tamias_runtime::connector::InferredSchema;
use tamias_runtime::types::{Field, LogicalType, TypeKind};
use tamias_runtime::{Error, Result};

use super::SampleFile;
use super::widening::add_fields;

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
