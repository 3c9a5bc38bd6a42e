//! Operator state: keyed, columnar, and declared by name so that the runtime can look after it.
//!
//! A [`KeyedState`] maps each key to a dense [`Slot`], and its [`SlotValues`] keep whatever belongs to the
//! key in vectors indexed by that slot. Keys and rows are copied in as bytes, so state never pins the
//! batches that it came from. A [`Snapshot`] is plain Arrow data and holds no hash or byte encoding: it
//! can be dealt out to any number of instances by the function that routes their input.

mod bags;
mod codec;
mod keyed;
mod rows;
mod slab;
mod timers;
mod values;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
pub(crate) use bags::{Bags, EntryId};
pub(crate) use codec::{ByteStrings, EncodedRows, RowCodec};
pub(crate) use keyed::KeyedState;
pub(crate) use rows::{RowBags, RowOutput};
pub(crate) use slab::Slab;

use crate::Result;
use crate::job::partition_rows;

/// The position of one key's values. It is reused once the key is gone.
pub(crate) type Slot = u32;

/// What the runtime does with an operator's state.
pub(crate) trait State {
    /// The number of keys.
    fn keys(&self) -> usize;

    /// The heap that it holds, roughly.
    fn memory_size(&self) -> usize;

    /// Drops whatever has outlived its TTL at processing time `now`.
    fn expire(&mut self, now: i64);

    /// All of it, one row for each key.
    #[cfg_attr(not(test), expect(dead_code, reason = "no job takes checkpoints; the operators' tests do"))]
    fn snapshot(&self) -> Result<Snapshot>;

    /// Adds the keys of `snapshot`, which it must not hold yet.
    #[cfg_attr(not(test), expect(dead_code, reason = "no job takes checkpoints; the operators' tests do"))]
    fn restore(&mut self, snapshot: &Snapshot) -> Result<()>;
}

/// Receives each of an operator's states, with its name.
pub(crate) type StateVisitor<'a> = dyn FnMut(&'static str, &mut dyn State) + 'a;

/// The values of all keys, indexed by slot.
pub(crate) trait SlotValues {
    /// Makes room for the slots below `slots`. New slots are empty.
    fn grow(&mut self, slots: usize);

    /// Empties a slot.
    fn clear(&mut self, slot: Slot);

    /// See [`State::memory_size`].
    fn memory_size(&self) -> usize;

    /// The values of `slots`, one row for each.
    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>>;

    /// Puts exported rows into `slots`.
    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()>;

    /// Drops the parts of a slot that were last written at or before `cutoff`, and returns when the oldest
    /// of the rest was. By default the parts of a slot have no times of their own, and go together.
    fn expire(&mut self, _slot: Slot, _cutoff: i64) -> Expiry {
        Expiry::WithKey
    }
}

/// What [`SlotValues::expire`] left.
pub(crate) enum Expiry {
    /// The key's own last write decides.
    WithKey,
    /// Nothing is left.
    Empty,
    /// The oldest part was written at this time.
    Oldest(i64),
}

/// The content of one [`State`].
#[derive(Debug, Clone)]
pub(crate) struct Snapshot {
    pub(crate) len: usize,
    pub(crate) keys: Vec<ArrayRef>,
    pub(crate) values: Vec<ArrayRef>,
    pub(crate) route: Vec<usize>,
}

impl Snapshot {
    /// One snapshot for each of `parallelism` instances, by the key groups of their input.
    #[cfg_attr(not(test), expect(dead_code, reason = "no job takes checkpoints; the operators' tests do"))]
    pub(crate) fn rescale(&self, parallelism: usize) -> Result<Vec<Self>> {
        let take = |rows: UInt32Array| {
            let (keys, values) =
                (take_arrays(&self.keys, &rows, None)?, take_arrays(&self.values, &rows, None)?);
            Ok(Self { len: rows.len(), keys, values, route: self.route.clone() })
        };
        partition_rows(
            &self.route.iter().map(|&key| self.keys[key].clone()).collect::<Vec<_>>(),
            self.len,
            parallelism,
        )?
        .into_iter()
        .map(take)
        .collect()
    }
}

/// The heap behind a vector, apart from what its items own.
pub(crate) fn vec_size<T>(vec: &Vec<T>) -> usize {
    vec.capacity() * size_of::<T>()
}
