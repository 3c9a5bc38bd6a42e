//! Puts together one column from parts of several.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{ArrowNativeType, DataType};
use itertools::Itertools;
use tamias_runtime::Result;

use super::{Operand, Values, primitive_array};

/// Each row's value from the part whose mask holds it, and NULL if none does. The masks are disjoint.
pub(crate) fn merge(parts: &[(BooleanBuffer, Operand)], rows: usize, output: &DataType) -> Result<ArrayRef> {
    match (parts, output.primitive_width()) {
        ([], _) => Ok(new_null_array(output, rows)),
        ([(mask, only)], _) if mask.count_set_bits() == rows => only.expand(rows),
        (_, Some(4)) => overwrite::<i32>(parts, rows, output),
        (_, Some(8)) => overwrite::<i64>(parts, rows, output),
        (_, Some(16)) => overwrite::<i128>(parts, rows, output),
        _ => {
            let null = new_null_array(output, 1);
            let mut picks = vec![(parts.len(), 0); rows];
            for (part, (mask, operand)) in parts.iter().enumerate() {
                mask.set_indices().for_each(|row| picks[row] = (part, operand.index(row)));
            }
            let sources = parts.iter().map(|(_, operand)| &*operand.array).chain([&*null as &dyn Array]);
            Ok(interleave(&sources.collect_vec(), &picks)?)
        }
    }
}

/// Copies the first part whole, since it usually has most of the rows, and writes the others over it.
fn overwrite<T: ArrowNativeType>(
    parts: &[(BooleanBuffer, Operand)],
    rows: usize,
    output: &DataType,
) -> Result<ArrayRef> {
    let mut values = Values::<T>::new(&parts[0].1).to_vec(rows);
    for (mask, operand) in &parts[1..] {
        let source = Values::<T>::new(operand);
        mask.set_indices().for_each(|row| values[row] = source.get(row));
    }
    let valid =
        parts.iter().map(|(mask, operand)| mask & &operand.valid(rows)).reduce(|all, part| &all | &part);
    primitive_array(output, values, valid.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0))
}
