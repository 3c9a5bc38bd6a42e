//! A hash table of constants, for a long IN list or CASE.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion_common::HashMap;

/// Finds the first of some constants whose bytes equal a value's.
#[derive(Debug)]
pub(super) struct Lookup {
    positions: HashMap<Box<[u8]>, u32>,
    len: usize,
    has_null: bool,
}

impl Lookup {
    /// `None` for the types whose values are not plain bytes.
    pub(super) fn new(constants: &ArrayRef) -> Option<Self> {
        let data_type = constants.data_type();
        if !data_type.is_primitive() && !matches!(data_type, DataType::Utf8View | DataType::BinaryView) {
            return None;
        }
        let mut positions = HashMap::new();
        for_each_value(constants, |position, bytes| {
            positions.entry(bytes.into()).or_insert(position as u32);
        });
        Some(Self { positions, len: constants.len(), has_null: constants.null_count() > 0 })
    }

    /// The number of constants, with NULLs and repeats.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn positions(&self, values: &ArrayRef) -> Vec<Option<u32>> {
        let mut found = vec![None; values.len()];
        for_each_value(values, |row, bytes| found[row] = self.positions.get(bytes).copied());
        found
    }

    /// SQL's IN: what is not found is unknown if a NULL might have been it.
    pub(super) fn contains(&self, values: &ArrayRef) -> BooleanArray {
        let positions = self.positions(values);
        let found = BooleanBuffer::collect_bool(values.len(), |row| positions[row].is_some());
        let nulls = if self.has_null { Some(NullBuffer::new(found.clone())) } else { values.logical_nulls() };
        BooleanArray::new(found, nulls)
    }
}

/// Visits the bytes of each value that is not NULL.
fn for_each_value(array: &ArrayRef, mut visit: impl FnMut(usize, &[u8])) {
    let rows = (0..array.len()).filter(|row| array.is_valid(*row));
    if let Some(strings) = array.as_string_view_opt() {
        rows.for_each(|row| visit(row, strings.value(row).as_bytes()));
    } else if let Some(binaries) = array.as_binary_view_opt() {
        rows.for_each(|row| visit(row, binaries.value(row)));
    } else if let Some(width) = array.data_type().primitive_width() {
        let data = array.to_data();
        let bytes = &data.buffers()[0][data.offset() * width..];
        rows.for_each(|row| visit(row, &bytes[row * width..][..width]));
    }
}
