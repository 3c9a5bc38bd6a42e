//! Changes to a file's footer: mending what other writers got wrong, and giving columns other physical types.

use std::sync::Arc;

use itertools::Itertools;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as PhysicalType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{PrimitiveTypeBuilder, SchemaDescriptor, Type, TypePtr};

use super::ranges::Ranges;
use crate::format::conform::INT96_BYTES;

/// The footer as it stands in the file. Parquet's own types are enough, and there are fewer of them than of Arrow's.
pub(super) fn load(file: &Ranges) -> Result<ArrowReaderMetadata> {
    ArrowReaderMetadata::load(file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))
}

/// The footer to read a file by. The leaves `int96_as_bytes` become bytes of a fixed length, which are encoded alike.
pub(super) fn for_reading(footer: &ParquetMetaData, int96_as_bytes: &[usize]) -> Result<ParquetMetaData> {
    let mut groups = footer.row_groups().to_vec();
    for chunk in groups.iter_mut().flat_map(RowGroupMetaData::columns_mut) {
        mend_offsets(chunk)?;
    }
    let schema = map_leaves(footer.file_metadata().schema_descr(), |index, leaf| {
        match int96_as_bytes.binary_search(&index) {
            Ok(_) => retyped(leaf, PhysicalType::FIXED_LEN_BYTE_ARRAY).with_length(INT96_BYTES).build(),
            Err(_) => Ok(leaf.clone()),
        }
    })?;
    assemble(footer.file_metadata(), schema, groups)
}

fn mend_offsets(chunk: &mut ColumnChunkMetaData) -> Result<()> {
    let dictionary = chunk.dictionary_page_offset();
    let data = chunk.data_page_offset();
    // The crate panics on these.
    if dictionary.unwrap_or(0).min(data).min(chunk.compressed_size()) < 0 {
        return Err(ParquetError::General("a column's offset or size is negative".to_owned()));
    }
    // Some writers put 0 for no dictionary. A dictionary comes before the data, so parquet-java takes no other offset.
    if dictionary.is_some_and(|dictionary| dictionary == 0 || (1..=dictionary).contains(&data)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(())
}

/// A footer like that of `file`. Its count of rows is that of `groups`: some writers leave it at 0.
pub(super) fn assemble(
    file: &FileMetaData,
    schema: SchemaDescriptor,
    groups: Vec<RowGroupMetaData>,
) -> Result<ParquetMetaData> {
    let rows = groups
        .iter()
        .try_fold(
            0_i64,
            |sum, group| if group.num_rows() < 0 { None } else { sum.checked_add(group.num_rows()) },
        )
        .ok_or_else(|| ParquetError::General("a row group's count of rows is impossible".to_owned()))?;
    let created_by = file.created_by().map(str::to_owned);
    let pairs = file.key_value_metadata().cloned();
    let file = FileMetaData::new(file.version(), rows, created_by, pairs, Arc::new(schema), None);
    Ok(ParquetMetaData::new(file, groups))
}

/// `schema` with what `change` makes of each leaf and its index.
pub(super) fn map_leaves(
    schema: &SchemaDescriptor,
    change: impl Fn(usize, &Type) -> Result<Type>,
) -> Result<SchemaDescriptor> {
    fn map(node: &Type, change: &mut dyn FnMut(&Type) -> Result<Type>) -> Result<TypePtr> {
        let Type::GroupType { basic_info, fields } = node else { return change(node).map(Arc::new) };
        let fields = fields.iter().map(|field| map(field, change)).try_collect()?;
        Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }))
    }
    let mut next = 0;
    let root = map(schema.root_schema(), &mut |leaf| {
        next += 1;
        change(next - 1, leaf)
    })?;
    Ok(SchemaDescriptor::new(root))
}

/// A leaf with the name and repetition of `leaf`.
pub(super) fn retyped(leaf: &Type, physical_type: PhysicalType) -> PrimitiveTypeBuilder<'_> {
    Type::primitive_type_builder(leaf.name(), physical_type)
        .with_repetition(leaf.get_basic_info().repetition())
}
