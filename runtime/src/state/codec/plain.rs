//! A compact encoding of rows that does not sort. Equal rows have equal bytes. It is part of the checkpoint format.
//!
//! Any value of up to eight bytes is an integer, and a decimal is two. An integer is one byte for its size plus one, or
//! zero for NULL, and then as few bytes as it needs. A string is its length plus one, or zero for NULL, and then its
//! bytes; a length of 255 or more is that byte and an integer. [Any other value](super::nested) is a string.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, LargeBinaryArray, LargeStringArray,
    StringViewArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

use super::{ByteStrings, nested};
use crate::Result;

/// The most bytes that an integer takes.
pub(in crate::state) const INTEGER_SIZE: usize = 9;
/// The room that the writing of any value needs, beside the bytes of a string.
const VALUE_SIZE: usize = 2 * INTEGER_SIZE;
const LONG_STRING: u8 = u8::MAX;
/// The longest string that an Arrow view holds in itself.
const MAX_INLINE: usize = 12;

/// How the values of a type are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Integer,
    Decimal,
    String,
}

impl Form {
    pub(super) fn of(data_type: &DataType) -> Self {
        match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) | (_, Some(1 | 2 | 4 | 8)) => Self::Integer,
            (_, Some(16)) => Self::Decimal,
            _ => Self::String,
        }
    }

    /// Takes one value off the front of `bytes`, without decoding it.
    #[inline]
    pub(super) fn take<'a>(self, bytes: &mut &'a [u8]) -> &'a [u8] {
        let start = *bytes;
        match self {
            Self::Integer => _ = take_unsigned(bytes),
            Self::Decimal => _ = take_unsigned(bytes).and_then(|_| take_unsigned(bytes)),
            Self::String => _ = take_string(bytes),
        }
        &start[..start.len() - bytes.len()]
    }
}

/// The columns of a batch, ready for any of its rows to be encoded.
pub(crate) struct PlainEncoder {
    pub(super) columns: Vec<(Values, Option<NullBuffer>)>,
    len: usize,
    /// The most bytes that any one row needs.
    row_room: OnceCell<usize>,
}

pub(super) enum Values {
    Integers(ScalarBuffer<i64>),
    Decimals(ScalarBuffer<i128>),
    Strings(BinaryViewArray),
}

impl PlainEncoder {
    /// An encoder for `columns` of `len` rows.
    pub(super) fn new(columns: &[ArrayRef], len: usize) -> Result<Self> {
        let column = |column: &ArrayRef| {
            let values = match (column.data_type(), Form::of(column.data_type())) {
                (_, Form::Integer) => Values::Integers(integers(column)),
                (_, Form::Decimal) => Values::Decimals(natives(column)),
                (DataType::Utf8View, _) => Values::Strings(column.as_string_view().clone().to_binary_view()),
                (DataType::BinaryView, _) => Values::Strings(column.as_binary_view().clone()),
                _ => Values::Strings(nested::encode(column)?),
            };
            Ok((values, column.logical_nulls().filter(|nulls| nulls.null_count() > 0)))
        };
        Ok(Self {
            columns: columns.iter().map(column).collect::<Result<_>>()?,
            len,
            row_room: OnceCell::new(),
        })
    }

    pub(super) fn encode_all(&self) -> ByteStrings {
        let mut bytes = vec![0; self.room(self.len, usize::saturating_add)];
        let mut at = 0;
        let mut ends = vec![0; self.len];
        for (row, end) in ends.iter_mut().enumerate() {
            at = self.write(row, &mut bytes, at);
            *end = at;
        }
        bytes.truncate(at);
        ByteStrings::from_parts(bytes, ends)
    }

    /// Writes a row into `buffer` at `at`, and gives its end. The buffer grows as needed, and never shrinks.
    #[inline]
    pub(super) fn encode(&self, row: usize, buffer: &mut Vec<u8>, at: usize) -> usize {
        let room = *self.row_room.get_or_init(|| self.room(1, usize::max));
        if buffer.len() < at + room {
            buffer.resize(at + room, 0);
        }
        self.write(row, buffer, at)
    }

    /// The most bytes that this number of `rows` needs. `total` folds the lengths of a string column into the room for its
    /// strings.
    fn room(&self, rows: usize, total: impl Fn(usize, usize) -> usize) -> usize {
        let room = |(values, _): &(Values, _)| match values {
            Values::Integers(_) => rows * INTEGER_SIZE,
            Values::Decimals(_) => rows * VALUE_SIZE,
            Values::Strings(strings) => {
                rows * (1 + INTEGER_SIZE) + strings.lengths().map(|len| len as usize).fold(0, &total)
            }
        };
        self.columns.iter().map(room).sum::<usize>() + VALUE_SIZE
    }

    /// A value is written at its greatest size, and the next one over what it did not need.
    #[inline(always)]
    fn write(&self, row: usize, bytes: &mut [u8], mut at: usize) -> usize {
        let put = |bytes: &mut [u8], at: usize, value: u64| {
            let place = &mut bytes[at..][..INTEGER_SIZE];
            let len = size_of_unsigned(value);
            place[0] = len as u8;
            place[1..].copy_from_slice(&value.to_le_bytes());
            at + len
        };
        for (values, nulls) in &self.columns {
            at = match values {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => {
                    bytes[at] = 0;
                    at + 1
                }
                Values::Integers(values) => put(bytes, at, zigzag(values[row])),
                Values::Decimals(values) => {
                    let low = values[row] as i64;
                    let at = put(bytes, at, zigzag(low));
                    put(bytes, at, zigzag((values[row].wrapping_sub(low.into()) >> 64) as i64))
                }
                Values::Strings(strings) => {
                    let view = strings.views()[row];
                    let len = view as u32 as usize;
                    let tag = (len + 1).min(LONG_STRING.into()) as u8;
                    bytes[at] = tag;
                    at = if tag == LONG_STRING { put(bytes, at + 1, len as u64) } else { at + 1 };
                    match len <= MAX_INLINE {
                        true => bytes[at..][..size_of::<u128>()].copy_from_slice(&(view >> 32).to_le_bytes()),
                        false => bytes[at..at + len].copy_from_slice(strings.value(row)),
                    }
                    at + len
                }
            };
        }
        at
    }
}

/// The bits of each value of a column whose type has up to eight bytes.
pub(crate) fn integers(column: &ArrayRef) -> ScalarBuffer<i64> {
    fn widened<T: ArrowNativeType + Into<i64>>(column: &ArrayRef) -> ScalarBuffer<i64> {
        natives::<T>(column).iter().map(|&value| value.into()).collect()
    }
    match column.data_type().primitive_width() {
        None => column.as_boolean().values().iter().map(i64::from).collect(),
        Some(1) => widened::<i8>(column),
        Some(2) => widened::<i16>(column),
        Some(4) => widened::<i32>(column),
        Some(_) => natives(column),
    }
}

/// The reverse of [`integers`].
pub(crate) fn from_integers(
    data_type: &DataType,
    values: Vec<i64>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let len = values.len();
    let buffer = match data_type.primitive_width() {
        None => {
            let values = BooleanBuffer::collect_bool(len, |row| values[row] != 0);
            return Ok(Arc::new(BooleanArray::new(values, nulls)));
        }
        Some(1) => values.iter().map(|&value| value as i8).collect(),
        Some(2) => values.iter().map(|&value| value as i16).collect(),
        Some(4) => values.iter().map(|&value| value as i32).collect(),
        Some(_) => Buffer::from_vec(values),
    };
    primitives(data_type, len, buffer, nulls)
}

fn natives<T: ArrowNativeType>(column: &ArrayRef) -> ScalarBuffer<T> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

pub(super) fn primitives(
    data_type: &DataType,
    len: usize,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    Ok(make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(values).nulls(nulls).build()?))
}

/// How many bytes `value` takes, which is also the first of them. Zero takes two, so that this needs no branch.
#[inline(always)]
fn size_of_unsigned(value: u64) -> usize {
    2 + (value | 1).ilog2() as usize / 8
}

/// Appends `value` to `bytes`, which have room for any.
#[inline(always)]
pub(in crate::state) fn push_unsigned(bytes: &mut Vec<u8>, value: u64) {
    let start = bytes.len();
    let len = size_of_unsigned(value);
    bytes.push(len as u8);
    bytes.extend_from_slice(&value.to_le_bytes());
    bytes.truncate(start + len);
}

#[inline(always)]
pub(in crate::state) fn take_unsigned(row: &mut &[u8]) -> Option<u64> {
    let len = usize::from(row[0]).checked_sub(1);
    let rest = &row[1..];
    let (bytes, after) = rest.split_at(len.unwrap_or(0));
    *row = after;
    len.map(|len| match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word) & !u64::MAX.unbounded_shl(8 * len as u32),
        None => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    })
}

/// Maps signed numbers to unsigned ones, so that small negative numbers also take few bytes.
#[inline(always)]
pub(super) fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

#[inline(always)]
pub(super) fn push_integer(bytes: &mut Vec<u8>, value: i64) {
    push_unsigned(bytes, zigzag(value));
}

/// Takes an integer off the front of `row`. NULL gives zero.
#[inline(always)]
pub(super) fn take_integer(row: &mut &[u8]) -> i64 {
    take_unsigned(row).map_or(0, |bits| (bits >> 1).cast_signed() ^ -(bits & 1).cast_signed())
}

/// Appends what comes before the bytes of a string of this length.
#[inline]
pub(super) fn push_string_length(bytes: &mut Vec<u8>, len: usize) {
    let tag = (len + 1).min(LONG_STRING.into()) as u8;
    bytes.push(tag);
    if tag == LONG_STRING {
        push_unsigned(bytes, len as u64);
    }
}

/// Takes a string off the front of `row`.
#[inline]
pub(super) fn take_string<'a>(row: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match *row.split_off_first()? {
        LONG_STRING => take_unsigned(row)? as usize,
        tag => tag.checked_sub(1)?.into(),
    };
    row.split_off(..len)
}

pub(super) fn decode(types: &[DataType], mut rows: Vec<&[u8]>) -> Result<Vec<ArrayRef>> {
    let column = |data_type: &DataType| {
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |row| rows[row][0] != 0));
        let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
        match (data_type, Form::of(data_type)) {
            (DataType::Utf8View | DataType::BinaryView, _) => take_strings(data_type, &mut rows, nulls),
            (_, Form::String) => nested::decode(data_type, rows.iter_mut().map(take_string).collect(), nulls),
            (_, Form::Decimal) => {
                let decimal = |row: &mut &[u8]| {
                    let is_null = row[0] == 0;
                    let low = take_integer(row);
                    let high = if is_null { 0 } else { take_integer(row) };
                    (i128::from(high) << 64).wrapping_add(low.into())
                };
                primitives(data_type, rows.len(), rows.iter_mut().map(decimal).collect(), nulls)
            }
            (_, Form::Integer) => {
                from_integers(data_type, rows.iter_mut().map(take_integer).collect(), nulls)
            }
        }
    };
    types.iter().map(column).collect()
}

/// The strings go into one buffer, which is validated at once.
fn take_strings(data_type: &DataType, rows: &mut [&[u8]], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let offsets = OffsetBuffer::<i64>::from_lengths(rows.iter_mut().map(|row| match row.split_off_first() {
        Some(&LONG_STRING) => take_unsigned(row).unwrap_or_default() as usize,
        len => len.map_or(0, |len| len.saturating_sub(1).into()),
    }));
    let mut bytes = Vec::with_capacity(offsets[rows.len()] as usize);
    for (row, len) in rows.iter_mut().zip(offsets.lengths()) {
        bytes.extend_from_slice(row.split_off(..len).unwrap_or_default());
    }
    Ok(match data_type {
        DataType::Utf8View => {
            Arc::new(StringViewArray::from(&LargeStringArray::try_new(offsets, bytes.into(), nulls)?))
        }
        _ => Arc::new(BinaryViewArray::from(&LargeBinaryArray::try_new(offsets, bytes.into(), nulls)?)),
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
        fn rows_come_back_and_equal_ones_have_equal_bytes(rows in prop::collection::vec((-2..2_i8, "a{0,2}|é{6,7}|b{253,256}", any::<bool>(), 0..128_u32), 1..30)) {
            let numbers = || rows.iter().map(|row| row.0);
            let texts = || rows.iter().map(|row| &row.1);
            let columns: [ArrayRef; 7] = [
                Arc::new(Int8Array::from_iter_values(numbers())),
                Arc::new(StringViewArray::from_iter_values(texts())),
                Arc::new(numbers().map(|n| Some(n > 0)).collect::<BooleanArray>()),
                Arc::new(Int32Array::from_iter_values(numbers().map(i32::from))),
                Arc::new(BinaryViewArray::from_iter_values(texts())),
                Arc::new(TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| i64::from(row.0) << (row.3 / 2))).with_timezone("UTC")),
                Arc::new(Decimal128Array::from_iter_values(rows.iter().map(|row| (i128::from(row.0) << row.3).wrapping_sub(1)))),
            ];
            let is_null: BooleanArray = rows.iter().map(|row| Some(row.2)).collect();
            let columns = columns.map(|column| nullif(&column, &is_null).unwrap().slice(1, rows.len() - 1));
            let encoder = PlainEncoder::new(&columns, rows.len() - 1).unwrap();
            let mut buffer = vec![7; 3];
            let encoded = encoder.encode_all();
            for (row, bytes) in encoded.iter().enumerate() {
                let end = encoder.encode(row, &mut buffer, 3);
                prop_assert_eq!(&buffer[3..end], bytes);
            }
            prop_assert_eq!(&decode(&columns.each_ref().map(|column| column.data_type().clone()), encoded.iter().collect()).unwrap(), &columns);
            for (row, (a, b)) in encoded.iter().zip(encoded.iter().skip(1)).enumerate() {
                prop_assert_eq!(a == b, columns.iter().all(|column| *column.slice(row, 1) == *column.slice(row + 1, 1)));
            }
        }
    }
}
