//! Aggregates that an edit has added to a job which resumes.
//!
//! Before the job starts, they are shown the rows that operators upstream hold. Everything downstream has NULL for them then. So
//! the first that the operator emits is an update of each group, from that to their values.

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::concat_batches;
use itertools::Itertools;
use twox_hash::XxHash3_64;

use super::{GroupAggregate, GroupAggregateSpec};
use crate::aggregates::{AccumulatorSet, Op};
use crate::operators::{Backfill, Context};
use crate::state::{Access, KeyedState, RowCodec, Slot};
use crate::{ChangeBatch, Result, RowKind, record_batch};

impl Backfill for GroupAggregate {
    fn backfill(&mut self, batch: &ChangeBatch) -> Result<()> {
        let key_columns = &self.spec.aggregation.keys;
        let mut rest = batch.clone();
        while !rest.is_empty() {
            let len = self.groups.load_batch(&rest, Some(key_columns), Access::Whole)?;
            let batch = rest.slice(0, len);
            rest = rest.slice(len, rest.len() - len);
            let keys = self.groups.encode_keys_at(&batch, key_columns)?;
            let mut ops = AccumulatorSet::ops(&batch);
            for (row, &op) in ops.iter().enumerate() {
                self.backfilled = self.backfilled.wrapping_add(checksum(keys.get(row), op as i64));
            }
            // A row without a group is one that an outer join gives for a moment, or else the checksum shows it.
            let found = self.groups.find_all(&keys, 0..len);
            let Some(&any_slot) = found.iter().flatten().next() else { continue };
            for (row, slot) in found.iter().enumerate() {
                match slot {
                    Some(_) => _ = self.groups.find_or_insert(keys.get(row)),
                    None => ops[row] = Op::Skip,
                }
            }
            let slots = found.iter().map(|slot| slot.unwrap_or(any_slot)).collect_vec();
            self.groups.values.update_calls(batch.rows(), &slots, &ops, &self.spec.new_aggregates)?;
        }
        Ok(())
    }

    fn is_backfilled(&mut self) -> Result<bool> {
        let codec = RowCodec::of_columns(&self.spec.aggregation.input, &self.spec.aggregation.keys);
        let mut held = 0_u64;
        self.groups.scan(|groups, slots| {
            let keys = codec.encode(&groups.decode_keys(slots)?)?;
            for (index, &slot) in slots.iter().enumerate() {
                held = held.wrapping_add(checksum(keys.get(index), groups.values.row_counts[slot as usize]));
            }
            Ok(())
        })?;
        Ok(held == self.backfilled)
    }
}

impl GroupAggregate {
    /// Emits each group as it was last emitted.
    pub(super) fn repeat_groups(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        let spec = &self.spec;
        self.groups.scan(|groups, slots| {
            let columns = without_new(spec, rows_of(groups, slots)?);
            ctx.emit(record_batch(spec.output.clone(), columns, slots.len())?.into())
        })
    }

    pub(super) fn announce_new_aggregates(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        let spec = &self.spec;
        if spec.new_aggregates.is_empty() {
            return Ok(());
        }
        self.groups.scan(|groups, slots| {
            let len = slots.len();
            let values = rows_of(groups, slots)?;
            let after = record_batch(spec.output.clone(), values.clone(), len)?;
            if !spec.emits_update_before {
                return ctx.emit(ChangeBatch::new(after, vec![RowKind::UpdateAfter; len])?);
            }
            let before = record_batch(spec.output.clone(), without_new(spec, values), len)?;
            let kinds =
                [RowKind::UpdateBefore, RowKind::UpdateAfter].into_iter().flat_map(|kind| vec![kind; len]);
            let both = ChangeBatch::new(concat_batches(&spec.output, [&before, &after])?, kinds.collect())?;
            let pairs: UInt32Array = (0..len as u32).flat_map(|row| [row, len as u32 + row]).collect();
            ctx.emit(both.take(&pairs)?)
        })
    }
}

/// The keys and the aggregates of some groups.
fn rows_of(groups: &KeyedState<AccumulatorSet>, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
    Ok([groups.decode_keys(slots)?, groups.values.evaluate(slots)?].concat())
}

/// The same `columns`, with NULL for the new aggregates.
fn without_new(spec: &GroupAggregateSpec, mut columns: Vec<ArrayRef>) -> Vec<ArrayRef> {
    for aggregate in &spec.new_aggregates {
        let column = &mut columns[spec.aggregation.keys.len() + aggregate];
        *column = new_null_array(column.data_type(), column.len());
    }
    columns
}

/// What so many `rows` of a group add to a checksum.
fn checksum(key: &[u8], rows: i64) -> u64 {
    XxHash3_64::oneshot(key).wrapping_mul(rows.cast_unsigned())
}
