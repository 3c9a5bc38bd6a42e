//! A number that stands for a row. Checkpoints hold these, so the way in which they are made never changes.
//!
//! It is the sum of a hash for each value that is not NULL, together with the column's name and unit. So a row keeps its digest when
//! its table's columns are moved, when one is added, and when a type of integers is widened.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use twox_hash::XxHash3_64;

use crate::Result;
use crate::state::{RowCodec, SavedType};

/// The number of each row.
pub fn digests(rows: &RecordBatch) -> Result<Vec<i64>> {
    let mut digests = vec![0_i64; rows.num_rows()];
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let seed = XxHash3_64::oneshot([field.name(), &unit_of(column.data_type())?[..]].concat().as_bytes());
        let nulls = column.logical_nulls();
        let mut add = |row: usize, value: &[u8]| {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let hash = XxHash3_64::oneshot(value) ^ seed;
                digests[row] =
                    digests[row].wrapping_add(XxHash3_64::oneshot(&hash.to_le_bytes()).cast_signed());
            }
        };
        match column.data_type() {
            DataType::Utf8View => {
                column.as_string_view().bytes_iter().enumerate().for_each(|(row, text)| add(row, text))
            }
            integers if integers.is_signed_integer() => {
                let wide = cast(column, &DataType::Int64)?;
                let numbers = wide.as_primitive::<Int64Type>().values();
                numbers.iter().enumerate().for_each(|(row, number)| add(row, &number.to_le_bytes()));
            }
            other => {
                let values = RowCodec::of_types([other.clone()]).encode(std::slice::from_ref(column))?;
                (0..column.len()).for_each(|row| add(row, values.get(row)));
            }
        }
    }
    Ok(digests)
}

/// What tells equal bytes apart that stand for different values, such as those of 1234 and 12.34.
fn unit_of(data_type: &DataType) -> Result<String> {
    Ok(match data_type {
        DataType::Utf8View => "\0text".to_owned(),
        DataType::Decimal128(_, scale) => format!("\0scale {scale}"),
        integers if integers.is_signed_integer() => "\0integer".to_owned(),
        other => format!("\0{}", SavedType::of(other)?),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, StringViewArray};

    use super::*;

    fn digest<const N: usize>(columns: [(&str, ArrayRef); N]) -> i64 {
        digests(&RecordBatch::try_from_iter(columns).unwrap()).unwrap()[0]
    }

    #[test]
    fn a_row_keeps_its_digest_through_edits_of_its_table_and_through_releases() {
        let int = |number| Arc::new(Int32Array::from(vec![number])) as ArrayRef;
        let text: ArrayRef = Arc::new(StringViewArray::from(vec!["a"]));
        let wide: ArrayRef = Arc::new(Int64Array::from(vec![7]));
        let first = digest([("n", int(Some(7))), ("s", text.clone())]);
        assert_eq!(first, digest([("s", text.clone()), ("new", int(None)), ("n", wide)]));
        assert_ne!(
            digest([("a", int(Some(1))), ("b", int(Some(2)))]),
            digest([("a", int(Some(2))), ("b", int(Some(1)))])
        );
        let decimal = |scale| {
            Arc::new(Decimal128Array::from(vec![1234]).with_precision_and_scale(12, scale).unwrap())
                as ArrayRef
        };
        assert_ne!(digest([("n", decimal(0))]), digest([("n", decimal(2))]));
        let float: ArrayRef = Arc::new(Float64Array::from(vec![0.5]));
        assert_eq!(digest([("n", int(Some(7))), ("s", text), ("x", float)]), -5_698_385_231_181_121_559);
    }
}
