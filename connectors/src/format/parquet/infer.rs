//! The columns that a Parquet file has.

use parquet::basic::LogicalType;
use tamias_runtime::Result;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::types::{Field, TypeKind};

use super::ranges::Ranges;
use super::reader::damaged;
use super::{compressed_whole, footer};
use crate::format::infer::SampleFile;
use crate::format::{Input, cannot_read};

/// It reads only the footer. A column that no type holds is left out, with a warning.
pub(in crate::format) fn columns_of_file(SampleFile { input, origin, .. }: SampleFile) -> Result<Vec<Field>> {
    let Input::Stored(object) = input else { return Err(compressed_whole(&origin)) };
    let file = Ranges::new(object).map_err(|cause| cannot_read(&origin, &cause))?;
    let footer = footer::load(&file).map_err(|cause| damaged(&origin, cause))?;
    let mut columns = Vec::new();
    for (field, stored) in
        footer.schema().fields().iter().zip(footer.parquet_schema().root_schema().get_fields())
    {
        let is_uuid = stored.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid);
        match Field::from_arrow(field) {
            Some(column) if is_uuid => columns.push(Field::new(column.name, TypeKind::STRING.nullable())),
            Some(column) => columns.push(column),
            None => warn(format!(
                "the table is without `{}` of {origin}, as no type holds its values",
                field.name()
            )),
        }
    }
    Ok(columns)
}
