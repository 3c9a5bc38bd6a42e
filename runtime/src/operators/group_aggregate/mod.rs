//! `GROUP BY` without a window. Input may update. Output is the keys, then the aggregates: `+I` for a new
//! group, `-U` and `+U` when its values change, and `-D` when its last row is retracted.
//!
//! By default each input row gives its own change, as in Flink. That is still columnar: the accumulators
//! return each group's value after each row, and a row's "before" is the "after" of the group's previous
//! row. With mini-batches, only a group's first "before" and last "after" are compared.
//!
//! State: one entry for each group, freed when the group empties or by the TTL.

mod new_aggregates;

use std::time::Duration;

use arrow::array::{Array, ArrayRef, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, concat, take_arrays};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;

use super::chunk_size::ChunkSize;
use super::mini_batch::{MiniBatch, MiniBatchTrigger};
use super::{Backfill, Context, END_OF_TIME, Operator, Side};
use crate::aggregates::{AccumulatorSet, AggregateSpec, Op};
use crate::state::{KeyedState, Slot, SlotValues, State, StateContext, StateVisitor};
use crate::{ChangeBatch, Result, RowKind, record_batch};

/// What is aggregated, and by which keys.
#[derive(Debug, Clone)]
pub struct Aggregation {
    /// The schema that `keys` and `aggregates` refer to.
    pub input: SchemaRef,
    /// The key columns.
    pub keys: Vec<usize>,
    /// The aggregates.
    pub aggregates: Vec<AggregateSpec>,
    /// Whether the input may hold retractions.
    pub retracts: bool,
    /// Whether the rows come through a [`CombineSpec`](super::CombineSpec) of the same aggregation, and
    /// so arrive as its output rather than as `input`.
    pub is_combined: bool,
}

impl Aggregation {
    /// What makes the accumulators of a state, whenever that starts anew.
    pub(super) fn accumulators(&self, retracts: bool) -> impl Fn() -> Result<AccumulatorSet> + Send + use<> {
        let Self { input, aggregates, .. } = self.clone();
        move || AccumulatorSet::new(&input, &aggregates, retracts)
    }

    pub(crate) fn groups(&self) -> Result<KeyedState<AccumulatorSet>> {
        let accumulators = self.accumulators(self.retracts);
        match self.is_combined {
            true => KeyedState::new(
                &self.input.project(&self.keys)?,
                &(0..self.keys.len()).collect_vec(),
                accumulators,
            ),
            false => KeyedState::new(&self.input, &self.keys, accumulators),
        }
    }
}

/// An updating aggregate.
#[derive(Debug, Clone)]
pub struct GroupAggregateSpec {
    /// The keys and aggregates. Combined input needs `mini_batch`.
    pub aggregation: Aggregation,
    /// The schema of the output: the keys, then the aggregates.
    pub output: SchemaRef,
    /// Whether the consumer needs `-U` rows.
    pub emits_update_before: bool,
    /// How long a group outlives its last row.
    pub state_ttl: Option<Duration>,
    /// How long the changes of a key may be folded.
    pub mini_batch: Option<MiniBatch>,
    /// Whether, without keys, an input that ends without rows gives the aggregates of none.
    pub emits_empty_group: bool,
    /// The positions of the aggregates that the saved state does not have. A job that resumes fills this in.
    pub new_aggregates: Vec<usize>,
}

pub(super) struct GroupAggregate {
    spec: GroupAggregateSpec,
    groups: KeyedState<AccumulatorSet>,
    /// For each slot, where its latest values are among those being compared.
    latest: Vec<u32>,
    chunk_size: ChunkSize,
    trigger: Option<MiniBatchTrigger>,
    /// The groups that the mini-batch has touched, each with whether it is new, and their values before that.
    touched: Vec<(Slot, bool)>,
    touched_values: Vec<Vec<ArrayRef>>,
    /// A checksum of the rows that the new aggregates have been shown.
    backfilled: u64,
}

const UNSEEN: u32 = u32::MAX;

/// One change of a group: the positions of its values before and after. A position is `None` if the group does not exist
/// then.
struct GroupChange {
    slot: Slot,
    before: Option<u32>,
    after: Option<u32>,
}

impl GroupAggregate {
    pub(super) fn new(spec: &GroupAggregateSpec) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            groups: spec.aggregation.groups()?.with_ttl(spec.state_ttl),
            latest: Vec::new(),
            chunk_size: ChunkSize::new(),
            trigger: spec.mini_batch.map(MiniBatchTrigger::new),
            touched: Vec::new(),
            touched_values: Vec::new(),
            backfilled: 0,
        })
    }

    /// Gives each row's change its own output.
    fn emit_each_change(&mut self, batch: &ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let keys = self.groups.encode_keys(batch)?;
        let now = ctx.processing_time();
        let mut ops = AccumulatorSet::ops(batch);
        let mut slots = Vec::with_capacity(batch.len());
        let mut changes = Vec::with_capacity(batch.len());
        // Position `row` holds the values after that row; those from before the batch follow.
        let mut existing = Vec::new();
        let mut emptied = Vec::new();
        for (row, op) in ops.iter_mut().enumerate() {
            let (slot, is_new) = self.groups.find_or_insert(keys.get(row));
            slots.push(slot);
            self.latest.resize(self.groups.values.row_counts.len(), UNSEEN);
            if is_new && *op == Op::Retract {
                // The group's rows have expired, or never came.
                *op = Op::Skip;
                self.groups.detach(slot);
                emptied.push(slot);
                continue;
            }
            let before = (!is_new).then(|| match self.latest[slot as usize] {
                UNSEEN => {
                    existing.push(slot);
                    (batch.len() + existing.len() - 1) as u32
                }
                position => position,
            });
            self.latest[slot as usize] = row as u32;
            let rows = &mut self.groups.values.row_counts[slot as usize];
            *rows += if *op == Op::Add { 1 } else { -1 };
            let after = (*rows != 0).then_some(row as u32);
            if after.is_some() {
                self.groups.touch(slot, now);
            } else {
                // A later row of the key gets a fresh slot, and so starts from nothing.
                self.groups.detach(slot);
                emptied.push(slot);
            }
            changes.push(GroupChange { slot, before, after });
        }
        let before = self.groups.values.evaluate(&existing)?;
        let after = self.groups.values.update_running(batch.rows(), &slots, &ops)?;
        self.chunk_size.adjust(batch.len(), &after);
        self.emit_changes(&changes, &[after, before], ctx)?;
        slots.iter().for_each(|&slot| self.latest[slot as usize] = UNSEEN);
        emptied.into_iter().for_each(|slot| self.groups.release(slot));
        Ok(())
    }

    /// Applies the rows, and remembers what their groups were.
    fn fold(&mut self, batch: &ChangeBatch, now: i64) -> Result<()> {
        // A mini-batch holds on to the slots that it has touched.
        self.groups.set_pinned(true);
        let slots = self.groups.slots_of(batch)?;
        self.latest.resize(self.groups.values.row_counts.len(), UNSEEN);
        let first_touched = self.touched.len();
        for &slot in &slots {
            if self.latest[slot as usize] == UNSEEN {
                self.latest[slot as usize] = self.touched.len() as u32;
                self.touched.push((slot, self.groups.values.row_counts[slot as usize] == 0));
            }
            self.groups.touch(slot, now);
        }
        let newly_touched = self.touched[first_touched..].iter().map(|&(slot, _)| slot).collect_vec();
        self.touched_values.push(self.groups.values.evaluate(&newly_touched)?);
        let accumulators = &mut self.groups.values;
        if self.spec.aggregation.is_combined {
            return accumulators.import(&slots, &batch.rows().columns()[self.spec.aggregation.keys.len()..]);
        }
        let mut ops = AccumulatorSet::ops(batch);
        for (&slot, op) in slots.iter().zip(&mut ops) {
            match (*op, &mut accumulators.row_counts[slot as usize]) {
                (Op::Retract, 0) => *op = Op::Skip,
                (Op::Retract, rows) => *rows -= 1,
                (_, rows) => *rows += 1,
            }
        }
        accumulators.update(batch.rows(), &slots, &ops)
    }

    /// Emits the changelog rows for `changes`. Their positions count through the `parts`, each of which has a column for each
    /// aggregate.
    fn emit_changes(
        &self,
        changes: &[GroupChange],
        parts: &[Vec<ArrayRef>],
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let column = |index: usize| {
            concat(&parts.iter().map(|part| part[index].as_ref()).collect::<Vec<&dyn Array>>())
        };
        let values: Vec<ArrayRef> = (0..self.spec.aggregation.aggregates.len()).map(column).try_collect()?;
        let comparators: Vec<_> = values
            .iter()
            .map(|values| make_comparator(values, values, SortOptions::default()))
            .try_collect()?;
        // With a TTL, an unchanged group is sent all the same, so that the state downstream stays alive too.
        let must_emit = |before: u32, after: u32| {
            self.groups.has_ttl()
                || comparators.iter().any(|compare| compare(before as usize, after as usize).is_ne())
        };
        for changes in changes.chunks(ctx.job().batch_size) {
            let mut kinds = Vec::new();
            let mut key_rows = Vec::new();
            let mut positions = Vec::new();
            for (index, change) in changes.iter().enumerate() {
                let mut push = |kind, position| {
                    kinds.push(kind);
                    key_rows.push(index as u32);
                    positions.push(position);
                };
                match (change.before, change.after) {
                    (None, Some(after)) => push(RowKind::Insert, after),
                    (Some(before), None) => push(RowKind::Delete, before),
                    (Some(before), Some(after)) if must_emit(before, after) => {
                        if self.spec.emits_update_before {
                            push(RowKind::UpdateBefore, before);
                        }
                        push(RowKind::UpdateAfter, after);
                    }
                    _ => {}
                }
            }
            let keys = self.groups.decode_keys(&changes.iter().map(|change| change.slot).collect_vec())?;
            let mut columns = take_arrays(&keys, &UInt32Array::from(key_rows), None)?;
            columns.extend(take_arrays(&values, &UInt32Array::from(positions), None)?);
            ctx.emit(ChangeBatch::new(
                record_batch(self.spec.output.clone(), columns, kinds.len())?,
                kinds,
            )?)?;
        }
        Ok(())
    }
}

impl Operator for GroupAggregate {
    fn open(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        self.announce_new_aggregates(ctx)
    }

    /// No batch goes beyond the end of a mini-batch, since only between those can the groups leave memory.
    fn load_state(&mut self, _: Side, batch: &ChangeBatch) -> Result<usize> {
        match self.trigger.as_ref().map(MiniBatchTrigger::room).filter(|room| *room < batch.len()) {
            Some(room) => self.groups.load(&batch.slice(0, room)),
            None => self.groups.load(batch),
        }
    }

    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        if self.trigger.is_none() {
            let mut start = 0;
            while start < batch.len() {
                let len = self.chunk_size.rows().min(batch.len() - start);
                self.emit_each_change(&batch.slice(start, len), ctx)?;
                start += len;
            }
            return Ok(());
        }
        let now = ctx.processing_time();
        self.fold(&batch, now)?;
        if self.trigger.as_mut().is_some_and(|trigger| trigger.add(&batch, now)) {
            self.flush(ctx)
        } else {
            Ok(())
        }
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        // This operator's output has no time attribute, so only the last watermark must not overtake it.
        if watermark == END_OF_TIME {
            self.flush(ctx)?;
            if self.spec.emits_empty_group && self.groups.load_only_key()?.is_none() {
                let (slot, _) = self.groups.find_or_insert(&[]);
                ctx.emit(
                    record_batch(self.spec.output.clone(), self.groups.values.evaluate(&[slot])?, 1)?.into(),
                )?;
            }
        }
        ctx.emit_watermark(watermark)
    }

    fn next_timer(&self) -> Option<i64> {
        self.trigger.as_ref()?.due()
    }

    fn on_timer(&mut self, _: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.flush(ctx)
    }

    fn flush(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        let Some(trigger) = &mut self.trigger else { return Ok(()) };
        trigger.reset();
        let touched = std::mem::take(&mut self.touched);
        let mut parts = std::mem::take(&mut self.touched_values);
        parts.push(self.groups.values.evaluate(&touched.iter().map(|&(slot, _)| slot).collect_vec())?);
        let change = |(index, &(slot, is_new)): (usize, &(Slot, bool))| {
            let has_rows = self.groups.values.row_counts[slot as usize] != 0;
            GroupChange {
                slot,
                before: (!is_new).then_some(index as u32),
                after: has_rows.then_some((touched.len() + index) as u32),
            }
        };
        let changes = touched.iter().enumerate().map(change).collect_vec();
        self.emit_changes(&changes, &parts, ctx)?;
        for GroupChange { slot, after, .. } in changes {
            self.latest[slot as usize] = UNSEEN;
            if after.is_none() {
                self.groups.remove(slot);
            }
        }
        self.groups.set_pinned(false);
        Ok(())
    }

    fn repeat_result(&mut self, _: &StateContext, ctx: &mut Context<'_>) -> Result<()> {
        self.repeat_groups(ctx)
    }

    fn as_backfill(&mut self) -> Option<&mut dyn Backfill> {
        Some(self)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("groups", &mut self.groups);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregates::AggregateFunction::{Count, Max, Sum};
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, call, schema};

    fn spec(aggregates: Vec<AggregateSpec>, output: &str) -> GroupAggregateSpec {
        let input = schema("k STRING, n INT");
        let aggregation =
            Aggregation { input, keys: vec![0], aggregates, retracts: true, is_combined: false };
        GroupAggregateSpec {
            aggregation,
            output: schema(output),
            emits_update_before: true,
            state_ttl: None,
            mini_batch: None,
            emits_empty_group: false,
            new_aggregates: Vec::new(),
        }
    }

    fn sum() -> GroupAggregateSpec {
        spec(vec![call(Sum, &[1], "INT")], "k STRING, total INT")
    }

    fn harness(spec: GroupAggregateSpec) -> Harness {
        Harness::new("k STRING, n INT", OperatorSpec::GroupAggregate(spec))
    }

    #[test]
    fn each_row_gives_its_own_change_unless_nothing_changes() {
        let mut op = harness(sum());
        op.push("+I[a, 1] +I[NULL, 5] +I[a, 2] +I[a, 0]").emits("+I[a, 1] +I[NULL, 5] -U[a, 1] +U[a, 3]");
        op.checkpoint_and_restore();
        op.push("+I[NULL, 1] +I[a, NULL]").emits("-U[NULL, 5] +U[NULL, 6]");
    }

    #[test]
    fn an_emptied_group_is_deleted_and_starts_afresh_within_a_batch() {
        let mut op = harness(sum());
        op.push("-D[x, 9] +I[a, 1] -U[a, 1] +U[a, 7] -D[a, 7]").emits("+I[a, 1] -D[a, 1] +I[a, 7] -D[a, 7]");
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn extremes_and_distinct_counts_follow_retractions_across_a_restore() {
        let distinct = AggregateSpec { distinct: true, ..call(Count, &[1], "BIGINT") };
        let mut op = harness(spec(vec![call(Max, &[1], "INT"), distinct], "k STRING, hi INT, n BIGINT"));
        op.push("+I[a, 9] +I[a, 9] +I[a, 4]").emits("+I[a, 9, 1] -U[a, 9, 1] +U[a, 9, 2]");
        op.checkpoint_and_restore();
        op.push("-D[a, 9] -D[a, 9]").emits("-U[a, 9, 2] +U[a, 4, 1]");
    }

    #[test]
    fn a_group_starts_again_only_after_its_ttl() {
        let mut op = harness(GroupAggregateSpec { state_ttl: Some(Duration::from_secs(60)), ..sum() });
        op.push("+I[a, 1] +I[b, 1]").emits("+I[a, 1] +I[b, 1]");
        op.advance_processing_time(Duration::from_secs(59));
        op.push("+I[a, 1]").emits("-U[a, 1] +U[a, 2]");
        op.checkpoint_and_restore();
        op.advance_processing_time(Duration::from_secs(1));
        op.push("+I[a, 1] +I[b, 5]").emits("-U[a, 2] +U[a, 3] +I[b, 5]");
        op.advance_processing_time(Duration::from_secs(60));
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn a_mini_batch_folds_until_it_is_full_or_old() {
        let mini_batch = Some(MiniBatch { size: 4, latency: Duration::from_secs(2) });
        let mut op = harness(GroupAggregateSpec { mini_batch, ..sum() });
        op.push("+I[a, 1] +I[a, 2] +I[b, 1]").emits("");
        op.push("-D[b, 1]").emits("+I[a, 3]");
        op.push("+I[a, 4]").emits("");
        op.advance_processing_time(Duration::from_secs(2)).emits("-U[a, 3] +U[a, 7]");
        assert_eq!(op.state_keys(), 1);
    }
}
