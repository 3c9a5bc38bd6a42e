//! Which instance of an operator a key belongs to, and where the key lies in a file of state.
//!
//! Rows in flight are hashed as columns, and saved keys as bytes. Both give the same number, which is part of the checkpoint
//! format: each value is folded in as the words of its [`plain`](super::plain) encoding, and a string as its XXH3.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::plain::{Form, PlainEncoder, Values, take_string, take_unsigned, zigzag};
use crate::Result;

/// The top bits of a hash are its key group. Each instance owns a range of groups.
const GROUP_BITS: u32 = 15;
const GROUP_SHIFT: u32 = u64::BITS - GROUP_BITS;
const KEY_GROUPS: usize = 1 << GROUP_BITS;

/// The word that a NULL is folded in as.
const NULL: u64 = 0x6e75_6c6c_6e75_6c6c;

/// Some consecutive key groups: the first, and the one after the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyRange(usize, usize);

impl KeyRange {
    pub(crate) const ALL: Self = Self(0, KEY_GROUPS);

    /// The groups of one of `parallelism` instances.
    pub(crate) fn of_instance(instance: usize, parallelism: usize) -> Self {
        let start = |instance: usize| (instance * KEY_GROUPS).div_ceil(parallelism);
        Self(start(instance), start(instance + 1))
    }

    /// The groups that both ranges have, if there are any.
    pub(crate) fn overlap(self, other: Self) -> Option<Self> {
        Some(Self(self.0.max(other.0), self.1.min(other.1))).filter(|both| both.0 < both.1)
    }

    /// The part of `amount` that falls to this range, if it is spread evenly over `whole`.
    pub(crate) fn share_of(self, amount: u64, whole: Self) -> u64 {
        amount.saturating_mul((self.1 - self.0) as u64).div_ceil((whole.1 - whole.0).max(1) as u64)
    }

    /// The least [position](KeyHasher::position) in the range.
    pub(crate) fn first_position(self) -> u64 {
        (self.0 as u64) << GROUP_SHIFT
    }

    #[inline]
    pub(crate) fn contains(self, position: u64) -> bool {
        (self.0..self.1).contains(&((position >> GROUP_SHIFT) as usize))
    }
}

/// Hashes the encoded keys of one state.
#[derive(Debug, Clone)]
pub(crate) struct KeyHasher {
    /// The form of each column of the key, and whether the input is partitioned by it.
    columns: Vec<(Form, bool)>,
}

impl KeyHasher {
    /// `route` has the positions, in ascending order, of the columns by which the input is partitioned.
    pub(crate) fn new(types: &[DataType], route: &[usize]) -> Self {
        let column = |(index, data_type)| (Form::of(data_type), route.contains(&index));
        Self { columns: types.iter().enumerate().map(column).collect() }
    }

    /// The number by which files are sorted: the key's group, and below that a hash of all its bytes.
    #[inline]
    pub(crate) fn position(&self, key: &[u8]) -> u64 {
        let mut rest = key;
        let mut hash = 0;
        for &(form, routes) in &self.columns {
            let word = match form {
                Form::Integer => take_unsigned(&mut rest),
                Form::Decimal => {
                    take_unsigned(&mut rest).and_then(|low| Some(fold(low, take_unsigned(&mut rest)?)))
                }
                Form::String => take_string(&mut rest).map(XxHash3_64::oneshot),
            };
            if routes {
                hash = fold(hash, word.unwrap_or(NULL));
            }
        }
        hash >> GROUP_SHIFT << GROUP_SHIFT | XxHash3_64::oneshot(key) >> GROUP_BITS
    }
}

/// For each of `parallelism` instances, those of `len` rows whose `keys` fall into its key groups.
pub(crate) fn partition_rows(keys: &[ArrayRef], len: usize, parallelism: usize) -> Result<Vec<UInt32Array>> {
    let mut hashes = vec![0; len];
    for (values, nulls) in &PlainEncoder::new(keys, len)?.columns {
        let is_null = |row: usize| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        match values {
            Values::Integers(values) => fold_each(&mut hashes, is_null, |row| zigzag(values[row])),
            Values::Decimals(values) => fold_each(&mut hashes, is_null, |row| {
                let low = values[row] as i64;
                fold(zigzag(low), zigzag((values[row].wrapping_sub(low.into()) >> 64) as i64))
            }),
            Values::Strings(values) => {
                fold_each(&mut hashes, is_null, |row| XxHash3_64::oneshot(values.value(row)));
            }
        }
    }
    let mut rows = vec![Vec::new(); parallelism];
    rows.iter_mut().for_each(|rows| rows.reserve(len / parallelism + len / 8));
    for (row, hash) in hashes.into_iter().enumerate() {
        rows[((hash >> GROUP_SHIFT) as usize * parallelism) >> GROUP_BITS].push(row as u32);
    }
    Ok(rows.into_iter().map(UInt32Array::from).collect())
}

#[inline]
fn fold_each(hashes: &mut [u64], is_null: impl Fn(usize) -> bool, word: impl Fn(usize) -> u64) {
    for (row, hash) in hashes.iter_mut().enumerate() {
        *hash = fold(*hash, if is_null(row) { NULL } else { word(row) });
    }
}

/// Mixes `word` into `hash`, so that each of their bits bears on the top bits of the result.
#[inline]
fn fold(hash: u64, word: u64) -> u64 {
    let mixed = (hash.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Int32Array, Int64Array, StringViewArray};

    use super::*;
    use crate::data::columns::lists;
    use crate::state::RowCodec;

    fn positions(columns: &[ArrayRef], route: &[usize]) -> Vec<u64> {
        let types: Vec<_> = columns.iter().map(|column| column.data_type().clone()).collect();
        let keys = RowCodec::of_types(types.clone()).encode(columns).unwrap();
        (0..columns[0].len()).map(|row| KeyHasher::new(&types, route).position(keys.get(row))).collect()
    }

    fn columns(len: i32) -> Vec<ArrayRef> {
        let numbers = || (0..len).map(|number| (number % 7 > 0).then_some(number - 50));
        vec![
            Arc::new(Int32Array::from_iter(numbers())),
            Arc::new(StringViewArray::from_iter(
                numbers().map(|n| Some("ab".repeat(n?.unsigned_abs() as usize))),
            )),
            Arc::new(Decimal128Array::from_iter(numbers().map(|n| Some(i128::from(n?) << 60)))),
            lists(vec![1; len as usize], Arc::new(Int32Array::from_iter(numbers())), None).unwrap(),
        ]
    }

    #[test]
    fn a_saved_key_lies_in_the_range_of_the_instance_that_gets_its_rows() {
        let columns = columns(300);
        for (route, parallelism) in [(&[0, 1, 2, 3][..], 7), (&[1], 2), (&[2, 3], 256), (&[], 3)] {
            let positions = positions(&columns, route);
            let routing: Vec<_> = route.iter().map(|&column| columns[column].clone()).collect();
            for (instance, rows) in partition_rows(&routing, 300, parallelism).unwrap().iter().enumerate() {
                let range = KeyRange::of_instance(instance, parallelism);
                assert!(rows.values().iter().all(|&row| range.contains(positions[row as usize])));
            }
        }
    }

    #[test]
    fn keys_at_any_stride_are_spread_evenly() {
        for stride in [1, 1000, 1 << 20, 1 << 40] {
            let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..8000).map(|key| key * stride)));
            assert!(
                partition_rows(&[keys], 8000, 8)
                    .unwrap()
                    .iter()
                    .all(|rows| (880..1120).contains(&rows.len()))
            );
        }
    }

    /// These numbers are part of the checkpoint format.
    #[test]
    fn positions_never_change() {
        assert_eq!(
            positions(&columns(2), &[0, 1, 2, 3]),
            [11_883_287_859_926_898_044, 2_264_463_668_300_215_924]
        );
    }
}
