//! Operator state: keyed, columnar, and declared by name so that the runtime can look after it.
//!
//! A [`KeyedState`] maps each key to a dense [`Slot`], and its [`SlotValues`] keep whatever belongs to the key in
//! [`containers`] that are indexed by that slot. Keys and rows are copied in as bytes, so state never pins the batches that it
//! came from.
//!
//! What is in memory is a cache over sorted [`files`]. Before an operator sees a batch, its keys are loaded together, so the
//! operator's inner loops never wait for the disk. When memory is short, a state writes the keys that have changed and starts
//! again with none. A checkpoint does the same writing, and names the files. A key that is too large to be loaded whole keeps
//! most of its entries in an [`Overflow`].

mod codec;
mod containers;
mod context;
mod edit;
pub(crate) mod files;
mod keyed;
mod room;
mod segment;
mod snapshot;

pub(crate) use codec::{
    ByteStrings, EncodedRows, KeyRange, ListWriter, RowCodec, SavedType, from_integers, integers, list_items,
    partition_rows,
};
pub(crate) use containers::{
    Amendments, Bags, Chains, EntryId, Expiry, Extent, FEW_MEMBERS, LARGE_TABLE, Mark, OneColumn, Overflow,
    OverflowVisitor, PieceSink, RowBags, RowOrder, RowOutput, SlotValues, SortKeys, Trees,
    delegate_to_fields, ordered_bytes, read_by_import, select_in_lists, time_of,
};
pub(crate) use context::StateContext;
pub(crate) use edit::{Conversion, Edit, Pick, Selection};
pub(crate) use keyed::{Access, Due, KeyedState, SavedSegments};
pub(crate) use room::Room;
pub(crate) use segment::{Segment, SegmentKind};
pub(crate) use snapshot::{Layout, StateSnapshot};

use crate::{ChangeBatch, Result};

/// The position of one key's values. It is reused once the key is gone, or has left memory.
pub(crate) type Slot = u32;

/// What the runtime does with an operator's state.
pub(crate) trait State {
    /// Lets the state spill and be saved. Until then it is all in memory, and does not count against a limit.
    fn attach(&mut self, context: &StateContext) -> Result<()>;

    /// Brings the keys of some first rows of `batch` into memory, and returns the number of those rows.
    fn load(&mut self, batch: &ChangeBatch) -> Result<usize>;

    /// Drops what has outlived its TTL at processing time `now`, and gives memory back if that is short or unused. Returns
    /// whether more has expired than one call drops.
    fn maintain(&mut self, now: i64) -> Result<bool>;

    /// Gives memory back if that is short, once no more rows will come.
    fn relieve(&mut self) -> Result<()>;

    fn usage(&self) -> Usage;

    /// No key's timer is due before this.
    fn earliest_timer(&self) -> Option<i64>;

    /// Whether checkpoints hold it. If not, it is empty between its operator's callbacks.
    fn is_saved(&self) -> bool;

    /// Writes what has changed, and returns the files that then hold all of the state.
    fn save(&mut self, now: i64) -> Result<StateSnapshot>;

    /// Takes its key groups out of what all instances have saved, in a query that differs by `edit`.
    fn restore(&mut self, snapshot: &StateSnapshot, edit: &Edit) -> Result<()>;

    /// The positions, among the key's columns, of those that decide which instance gets a row.
    fn route(&self) -> &[usize];

    /// Applies a segment, which a query that differs by `edit` wrote.
    fn replay(&mut self, segment: &Segment, edit: &Edit) -> Result<()>;
}

/// Receives each of an operator's states, with its name.
pub(crate) type StateVisitor<'a> = dyn FnMut(&'static str, &mut dyn State) + 'a;

/// What a state holds, and how well its memory has served it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// The number of keys. It is an estimate if some are on disk.
    pub(crate) keys: usize,
    pub(crate) memory_bytes: usize,
    pub(crate) disk_bytes: usize,
    /// The rows for which no key was read from the disk, and the keys that were.
    pub(crate) hits: usize,
    pub(crate) misses: usize,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.keys += other.keys;
        self.memory_bytes += other.memory_bytes;
        self.disk_bytes += other.disk_bytes;
        self.hits += other.hits;
        self.misses += other.misses;
    }
}

/// The heap behind a vector, apart from what its items own.
pub(crate) fn vec_size<T>(vec: &Vec<T>) -> usize {
    vec.capacity() * size_of::<T>()
}
