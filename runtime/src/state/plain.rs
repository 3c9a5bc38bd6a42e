//! An encoding of flat rows that does not sort, and so is little more than a copy.
//!
//! A value of fixed width is a byte that says whether it is there, and then its bytes or zeros. A string is its length
//! plus one in four bytes, or zero for NULL, and then its bytes. So equal rows have equal bytes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, LargeBinaryArray, LargeStringArray,
    NullBufferBuilder, StringViewArray, make_array,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::ByteStrings;
use crate::Result;

const LENGTH_SIZE: usize = 4;

pub(super) fn supports(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Boolean | DataType::Utf8View | DataType::BinaryView)
        || matches!(data_type.primitive_width(), Some(1 | 2 | 4 | 8 | 16))
}

/// There is at least one column.
pub(super) fn encode(columns: &[ArrayRef]) -> ByteStrings {
    let strings = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(strings) => Some(strings.clone().to_binary_view()),
        None => column.as_binary_view_opt().cloned(),
    };
    let strings: Vec<Option<BinaryViewArray>> = columns.iter().map(strings).collect();
    let fixed = |(column, strings): (&ArrayRef, &Option<_>)| match strings {
        Some(_) => LENGTH_SIZE,
        None => 1 + column.data_type().primitive_width().unwrap_or(1),
    };
    let mut cursors = vec![columns.iter().zip(&strings).map(fixed).sum::<usize>(); columns[0].len()];
    for strings in strings.iter().flatten() {
        for (row, (size, view)) in cursors.iter_mut().zip(strings.views()).enumerate() {
            *size += if strings.is_valid(row) { *view as u32 as usize } else { 0 };
        }
    }
    // Each row's size becomes its start, which moves on to its end as the columns are written.
    let total = cursors.iter_mut().fold(0, |start, size| start + std::mem::replace(size, start));
    let mut bytes = vec![0; total];
    for (column, strings) in columns.iter().zip(&strings) {
        match (strings, column.data_type().primitive_width()) {
            (Some(strings), _) => {
                for (at, value) in cursors.iter_mut().zip(strings) {
                    let (len, value) =
                        (value.map_or(0, |value| value.len() as u32 + 1), value.unwrap_or_default());
                    bytes[*at..][..LENGTH_SIZE].copy_from_slice(&len.to_le_bytes());
                    bytes[*at + LENGTH_SIZE..][..value.len()].copy_from_slice(value);
                    *at += LENGTH_SIZE + value.len();
                }
            }
            (_, None) => {
                for (at, value) in cursors.iter_mut().zip(column.as_boolean()) {
                    bytes[*at..][..2]
                        .copy_from_slice(&[value.is_some().into(), (value == Some(true)).into()]);
                    *at += 2;
                }
            }
            (_, Some(1)) => put_fixed::<1>(column, &mut bytes, &mut cursors),
            (_, Some(2)) => put_fixed::<2>(column, &mut bytes, &mut cursors),
            (_, Some(4)) => put_fixed::<4>(column, &mut bytes, &mut cursors),
            (_, Some(8)) => put_fixed::<8>(column, &mut bytes, &mut cursors),
            (_, Some(_)) => put_fixed::<16>(column, &mut bytes, &mut cursors),
        }
    }
    ByteStrings::from_parts(bytes, cursors)
}

fn put_fixed<const WIDTH: usize>(column: &ArrayRef, bytes: &mut [u8], cursors: &mut [usize]) {
    let data = column.to_data();
    let values = data.buffers()[0][data.offset() * WIDTH..].as_chunks::<WIDTH>().0;
    for (row, (at, value)) in cursors.iter_mut().zip(values).enumerate() {
        if data.is_valid(row) {
            let place = &mut bytes[*at..][..=WIDTH];
            place[0] = 1;
            place[1..].copy_from_slice(value);
        }
        *at += 1 + WIDTH;
    }
}

pub(super) fn decode(types: &[DataType], mut rows: Vec<&[u8]>) -> Result<Vec<ArrayRef>> {
    let column = |data_type: &DataType| match (data_type, data_type.primitive_width()) {
        (DataType::Boolean, _) => {
            let values =
                rows.iter_mut().map(|row| take(row, 2)).map(|value| (value[0] == 1).then_some(value[1] == 1));
            Ok(Arc::new(values.collect::<BooleanArray>()) as _)
        }
        (_, None) => take_strings(data_type, &mut rows),
        (_, Some(1)) => take_fixed::<1>(data_type, &mut rows),
        (_, Some(2)) => take_fixed::<2>(data_type, &mut rows),
        (_, Some(4)) => take_fixed::<4>(data_type, &mut rows),
        (_, Some(8)) => take_fixed::<8>(data_type, &mut rows),
        (_, Some(_)) => take_fixed::<16>(data_type, &mut rows),
    };
    types.iter().map(column).collect()
}

#[inline]
fn take<'a>(row: &mut &'a [u8], len: usize) -> &'a [u8] {
    let (taken, rest) = row.split_at(len);
    *row = rest;
    taken
}

fn take_fixed<const WIDTH: usize>(data_type: &DataType, rows: &mut [&[u8]]) -> Result<ArrayRef> {
    let (mut values, mut nulls) =
        (MutableBuffer::from_len_zeroed(rows.len() * WIDTH), NullBufferBuilder::new(rows.len()));
    for (row, value) in rows.iter_mut().zip(values.as_chunks_mut::<WIDTH>().0) {
        let taken = take(row, 1 + WIDTH);
        nulls.append(taken[0] == 1);
        value.copy_from_slice(&taken[1..]);
    }
    let data =
        ArrayData::builder(data_type.clone()).len(rows.len()).add_buffer(values.into()).nulls(nulls.finish());
    Ok(make_array(data.build()?))
}

/// The strings go into one buffer, which is validated at once.
fn take_strings(data_type: &DataType, rows: &mut [&[u8]]) -> Result<ArrayRef> {
    let mut nulls = NullBufferBuilder::new(rows.len());
    let offsets = OffsetBuffer::<i64>::from_lengths(rows.iter_mut().map(|row| {
        let len = take(row, LENGTH_SIZE).try_into().map_or(0, u32::from_le_bytes);
        nulls.append(len > 0);
        len.saturating_sub(1) as usize
    }));
    let mut bytes = Vec::with_capacity(offsets[rows.len()] as usize);
    rows.iter_mut().zip(offsets.lengths()).for_each(|(row, len)| bytes.extend_from_slice(take(row, len)));
    Ok(match data_type {
        DataType::Utf8View => Arc::new(StringViewArray::from(&LargeStringArray::try_new(
            offsets,
            bytes.into(),
            nulls.finish(),
        )?)),
        _ => Arc::new(BinaryViewArray::from(&LargeBinaryArray::try_new(
            offsets,
            bytes.into(),
            nulls.finish(),
        )?)),
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int8Array, Int32Array, TimestampMillisecondArray};
    use arrow::compute::nullif;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        /// The NULLs hide values, and the arrays are slices.
        #[test]
        fn rows_come_back_and_equal_ones_have_equal_bytes(rows in prop::collection::vec((-2..2_i8, "a{0,2}|é{7}", any::<bool>()), 1..30)) {
            let (numbers, texts) = (|| rows.iter().map(|row| row.0), || rows.iter().map(|row| &row.1));
            let columns: [ArrayRef; 7] = [
                Arc::new(Int8Array::from_iter_values(numbers())),
                Arc::new(StringViewArray::from_iter_values(texts())),
                Arc::new(numbers().map(|n| Some(n > 0)).collect::<BooleanArray>()),
                Arc::new(Int32Array::from_iter_values(numbers().map(i32::from))),
                Arc::new(BinaryViewArray::from_iter_values(texts())),
                Arc::new(TimestampMillisecondArray::from_iter_values(numbers().map(i64::from)).with_timezone("UTC")),
                Arc::new(Decimal128Array::from_iter_values(numbers().map(i128::from))),
            ];
            let is_null: BooleanArray = rows.iter().map(|row| Some(row.2)).collect();
            let columns = columns.map(|column| nullif(&column, &is_null).unwrap().slice(1, rows.len() - 1));
            let encoded = encode(&columns);
            prop_assert_eq!(decode(&columns.each_ref().map(|column| column.data_type().clone()), encoded.iter().collect()).unwrap(), columns);
            for ((a, a_bytes), (b, b_bytes)) in rows[1..].iter().zip(encoded.iter()).zip(rows[1..].iter().zip(encoded.iter()).skip(1)) {
                prop_assert_eq!(a_bytes == b_bytes, a == b || (a.2 && b.2));
            }
        }
    }
}
