//! What the values of keys are kept in. Each container holds those of all slots, so that a key costs no allocation.

mod bags;
mod chains;
mod hashing;
mod key_index;
mod overflow;
mod overflowing_rows;
mod paged;
mod row_output;
mod rows;
mod slab;
mod slot_values;
mod sorted_index;
mod trees;
mod values;

pub(crate) use bags::{Bags, EntryId};
pub(crate) use chains::{Chains, Mark};
pub(crate) use hashing::LARGE_TABLE;
pub(super) use hashing::{id_with, spread};
pub(crate) use overflow::{Overflow, OverflowVisitor, ordered_bytes};
pub(crate) use overflowing_rows::{RowOrder, SortKeys, time_of};
pub(crate) use row_output::RowOutput;
pub(crate) use rows::{RowBags, select_in_lists};
pub(crate) use slab::Slab;
pub(crate) use slot_values::{Amendments, Expiry, Extent, PieceSink, SlotValues, read_by_import};
pub(crate) use sorted_index::FEW_MEMBERS;
pub(crate) use trees::Trees;
pub(crate) use values::{OneColumn, delegate_to_fields};
