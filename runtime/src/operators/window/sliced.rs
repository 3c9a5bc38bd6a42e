//! Aggregates by overlapping windows. Each row comes with the bounds of its slice, and is aggregated once, there; a
//! window's result is its slices merged. Input may update; output is insert-only: the keys, with the window's bounds
//! for the slice's, then the aggregates. A row is late only if all its windows are complete.
//!
//! State: one entry for each key and slice, freed with the slice's last window. The slices of `CUMULATE` are merged
//! into the first as they complete. Under `HOP`, distinct values are [counted as the window slides](super::sliding_counts).

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;

use super::sliding_counts::{SliceChange, SlidingCounts};
use super::{WindowShape, WindowTime};
use crate::aggregates::AccumulatorSet;
use crate::data::columns::{self, epoch_millis, timestamps};
use crate::operators::chunk_size::ChunkSize;
use crate::operators::late::drop_late;
use crate::operators::{Aggregation, Context, Operator, Side};
use crate::state::{Due, KeyedState, Room, Slot, SlotValues, State, StateVisitor, delegate_to_fields};
use crate::{ChangeBatch, Error, Result, record_batch};

/// The settings of [`OperatorSpec::SlicedAggregate`](crate::operators::OperatorSpec::SlicedAggregate).
#[derive(Debug, Clone)]
pub struct SlicedAggregateSpec {
    /// The keys and aggregates. No aggregate may depend on the order of its rows.
    pub aggregation: Aggregation,
    /// For each key, which bound it is, if any. Rows are dealt out by the other keys.
    pub bounds: Vec<Option<WindowBound>>,
    /// The windows. The input's bounds are those of tumbling windows of [`WindowShape::slice`].
    pub shape: WindowShape,
    /// How far the windows and their slices are shifted from the epoch, in milliseconds.
    pub offset: i64,
    /// What closes the windows.
    pub time: WindowTime,
    /// The schema of the output: the keys, then the aggregates.
    pub output: SchemaRef,
}

/// One of the columns that a windowing function adds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WindowBound {
    /// `window_start`.
    Start,
    /// `window_end`.
    End,
    /// `window_time`.
    Time,
}

pub(in crate::operators) struct SlicedAggregate {
    spec: SlicedAggregateSpec,
    start_key: usize,
    slices: KeyedState<Slices>,
    /// The groups of the window that is being emitted.
    merged: KeyedState<AccumulatorSet>,
    /// The positions of the aggregates that `merged` has. `sliding` computes the others.
    merged_calls: Vec<usize>,
    sliding: Option<SlidingCounts>,
    chunk_size: ChunkSize,
}

/// What the operator keeps for each key and slice.
pub(super) struct Slices {
    /// The end of the next window that the slice is in.
    next_ends: Vec<Option<i64>>,
    pub(super) accumulators: AccumulatorSet,
}

impl Slices {
    /// The position of the first aggregate among the exported columns. The number of rows is just before it.
    pub(super) const FIRST_CALL: usize = 2;
}

impl SlotValues for Slices {
    delegate_to_fields!(next_ends; accumulators);

    /// A checkpoint of format 1 has the instant of that time instead.
    fn timer(&self, slot: Slot) -> Option<i64> {
        self.next_ends[slot as usize].map(last_millisecond)
    }
}

impl SlicedAggregate {
    pub(in crate::operators) fn new(spec: &SlicedAggregateSpec) -> Result<Self> {
        let Aggregation { input, keys, retracts, .. } = &spec.aggregation;
        let start_key = spec.bounds.iter().position(|bound| *bound == Some(WindowBound::Start));
        let accumulators = spec.aggregation.accumulators(*retracts);
        let slices = KeyedState::new(input, keys, move || {
            Ok(Slices { next_ends: Vec::new(), accumulators: accumulators()? })
        })?;
        let route = spec.bounds.iter().positions(Option::is_none).collect_vec();
        let start_key = start_key.ok_or_else(|| Error::internal("slices without a start"))?;
        let sliding = SlidingCounts::new(spec, start_key, &route)?;
        let is_merged = |call: &usize| sliding.as_ref().is_none_or(|sliding| !sliding.calls.contains(call));
        let merged_calls = (0..spec.aggregation.aggregates.len()).filter(is_merged).collect_vec();
        let aggregates = merged_calls.iter().map(|&call| spec.aggregation.aggregates[call].clone()).collect();
        let merged = Aggregation { aggregates, ..spec.aggregation.clone() }.groups()?;
        Ok(Self {
            spec: spec.clone(),
            start_key,
            slices: slices.routed_by(route.clone()),
            merged: merged.routed_by(route).unsaved(),
            merged_calls,
            sliding,
            chunk_size: ChunkSize::new(),
        })
    }

    /// Takes the slices that are due with the window that ends at `end`, and gives that window its groups.
    fn gather_groups(&mut self, end: i64, ctx: &Context<'_>) -> Result<()> {
        let mut due = Due::until(last_millisecond(end));
        while let Some(slots) = self.slices.take_due(&mut due)? {
            let size = |&slot: &Slot| self.slices.key_len(slot) + self.slices.values.sheddable_size(slot);
            for slots in Room::of_rows(ctx.job().batch_size).chunks(&slots, size) {
                ctx.job().cancel.check()?;
                match self.spec.shape {
                    WindowShape::Cumulate { .. } => self.gather_cumulating(slots, end)?,
                    _ => self.gather_hopping(slots, end)?,
                }
            }
        }
        Ok(())
    }

    /// A key's first slice stays where it is, as it holds all that came before. Its group gets only the others.
    fn gather_cumulating(&mut self, slots: &[Slot], end: i64) -> Result<()> {
        let start = self.spec.shape.start_of(end, self.spec.offset);
        let keys = self.slices.decode_keys(slots)?;
        let starts = epoch_millis(&keys[self.start_key])?;
        let keys = self.spec.with_bounds(keys, start, end)?;
        self.merged.for_each_load(&keys, slots.len(), |merged, keys, rows| {
            (0..rows.len()).for_each(|index| _ = merged.find_or_insert(keys.get(index)));
            Ok(())
        })?;
        let later = slots.iter().zip(starts.values()).filter(|(_, own)| **own != start);
        let later = later.map(|(&slot, _)| slot).collect_vec();
        self.merge(&later, self.slices.decode_keys(&later)?, end)?;
        later.into_iter().for_each(|slot| self.slices.remove(slot));
        Ok(())
    }

    fn gather_hopping(&mut self, slots: &[Slot], end: i64) -> Result<()> {
        let SlicedAggregateSpec { shape, offset, .. } = self.spec;
        let start = shape.start_of(end, offset);
        let mut keys = self.slices.decode_keys(slots)?;
        let starts = epoch_millis(&keys[self.start_key])?;
        let (inside, passed): (Vec<_>, Vec<_>) =
            slots.iter().copied().zip(starts.values().iter().copied()).partition(|&(_, own)| own >= start);
        let [inside_slots, passed] =
            [&inside, &passed].map(|all| all.iter().map(|&(slot, _)| slot).collect_vec());
        if !passed.is_empty() {
            keys = self.slices.decode_keys(&inside_slots)?;
        }
        self.merge(&inside_slots, keys, end)?;
        if let Some(sliding) = &mut self.sliding {
            sliding.apply(SliceChange::Enter, &mut self.slices, &inside_slots)?;
            sliding.apply(SliceChange::Leave, &mut self.slices, &passed)?;
        }
        passed.into_iter().for_each(|slot| self.slices.remove(slot));
        let beyond_last = match shape {
            WindowShape::Hop { slide, .. } if self.sliding.is_some() => end.checked_add(slide),
            _ => None,
        };
        for (slot, own) in inside {
            schedule(&mut self.slices, slot, shape.next_end(own, offset, end).or(beyond_last));
        }
        Ok(())
    }

    /// Merges some slices, which have these `keys`, into the groups of the window that ends at `end`.
    fn merge(&mut self, slots: &[Slot], keys: Vec<ArrayRef>, end: i64) -> Result<()> {
        let keys = self.spec.with_bounds(keys, self.spec.shape.start_of(end, self.spec.offset), end)?;
        let states = self.slices.values.accumulators.export_calls(slots, &self.merged_calls)?;
        self.merged.merge(&keys, &states, |_, _| {})?;
        let has_shed = self.slices.has_shed() && !self.merged_calls.is_empty();
        for (row, &slot) in (0..).zip(slots).filter(|_| has_shed) {
            self.slices.export_shed(slot, |states| {
                let keys = take_arrays(&keys, &UInt32Array::from_value(row, states[0].len()), None)?;
                let calls = self.merged_calls.iter().map(|call| Slices::FIRST_CALL + call);
                let states =
                    [Slices::FIRST_CALL - 1].into_iter().chain(calls).map(|column| states[column].clone());
                self.merged.merge(&keys, &states.collect_vec(), |_, _| {})
            })?;
        }
        Ok(())
    }

    /// Emits the groups of the window of a `HOP` that ends at `end`.
    fn emit_hopping(&mut self, end: i64, ctx: &mut Context<'_>) -> Result<()> {
        let Self { spec, merged, sliding, chunk_size, .. } = self;
        merged.drain(|merged, groups| {
            chunk_size.each_chunk(groups, ctx.job().batch_size, |groups| {
                let keys = merged.decode_keys(groups)?;
                let mut values = merged.values.evaluate(groups)?;
                if let Some(sliding) = sliding {
                    let counts = sliding.evaluate(&keys, groups.len(), end)?;
                    sliding.calls.iter().zip(counts).for_each(|(&call, counts)| values.insert(call, counts));
                }
                spec.emit([keys, values].concat(), &merged.values, groups, ctx)
            })
        })
    }

    /// Merges the groups of the window of a `CUMULATE` that ends at `end` into their first slices, and emits those.
    fn emit_cumulating(&mut self, end: i64, ctx: &mut Context<'_>) -> Result<()> {
        let Self { spec, slices, merged, chunk_size, .. } = self;
        let start = spec.shape.start_of(end, spec.offset);
        let next_end = spec.shape.next_end(start, spec.offset, end);
        merged.drain(|merged, groups| {
            let has_shed = merged.has_shed();
            chunk_size.each_chunk(groups, ctx.job().batch_size, |groups| {
                let keys = merged.decode_keys(groups)?;
                let first_keys = spec.with_bounds(keys.clone(), start, start + spec.shape.slice())?;
                for (row, &group) in (0..).zip(groups).filter(|_| has_shed) {
                    merged.export_shed(group, |states| {
                        let len = states[0].len();
                        let keys = take_arrays(&first_keys, &UInt32Array::from_value(row, len), None)?;
                        slices.merge(
                            &keys,
                            &[&[new_null_array(&DataType::Int64, len)], states].concat(),
                            |_, _| {},
                        )
                    })?;
                }
                let states = merged.values.export(groups)?;
                let mut emitted = Vec::new();
                slices.for_each_load(&first_keys, groups.len(), |slices, encoded, rows| {
                    let slots = (0..rows.len())
                        .map(|index| slices.find_or_insert(encoded.get(index)).0)
                        .collect_vec();
                    let accumulators = &mut slices.values.accumulators;
                    accumulators.import(&slots, &columns::slices(&states, rows.clone()))?;
                    let columns = [columns::slices(&keys, rows), accumulators.evaluate(&slots)?].concat();
                    emitted.extend(spec.emit(columns, accumulators, &slots, ctx)?);
                    for slot in slots {
                        let has_rows = slices.values.accumulators.row_counts[slot as usize] > 0;
                        schedule(slices, slot, next_end.filter(|_| has_rows));
                    }
                    Ok(())
                })?;
                Ok(emitted)
            })
        })
    }

    /// Applies a batch's rows to their `slots`. The slices of those that are `late` for some window may have been counted.
    fn apply(&mut self, batch: &ChangeBatch, slots: &[Slot], late: &[(Slot, bool)]) -> Result<()> {
        let Some(sliding) = &mut self.sliding else {
            return self.slices.values.accumulators.apply_changes(batch, slots);
        };
        let late = late.iter().unique_by(|(slot, _)| *slot).collect_vec();
        let old = late.iter().filter(|(_, is_new)| !is_new).map(|(slot, _)| *slot).collect_vec();
        sliding.apply(SliceChange::Leave, &mut self.slices, &old)?;
        self.slices.values.accumulators.apply_changes(batch, slots)?;
        sliding.apply(
            SliceChange::Return,
            &mut self.slices,
            &late.iter().map(|(slot, _)| *slot).collect_vec(),
        )
    }
}

impl SlicedAggregateSpec {
    /// Emits the `columns` of those `groups` that have rows, and returns them all.
    fn emit(
        &self,
        columns: Vec<ArrayRef>,
        accumulators: &AccumulatorSet,
        groups: &[Slot],
        ctx: &mut Context<'_>,
    ) -> Result<Vec<ArrayRef>> {
        let has_rows: BooleanBuffer =
            groups.iter().map(|&group| accumulators.row_counts[group as usize] > 0).collect();
        let all = ChangeBatch::from(record_batch(self.output.clone(), columns.clone(), groups.len())?);
        ctx.emit(all.filter(&BooleanArray::from(has_rows))?)?;
        Ok(columns)
    }

    /// `keys` with the bounds of another stretch of time.
    pub(super) fn with_bounds(&self, mut keys: Vec<ArrayRef>, start: i64, end: i64) -> Result<Vec<ArrayRef>> {
        for (column, bound) in keys.iter_mut().zip(&self.bounds) {
            let value = match bound {
                None => continue,
                Some(WindowBound::Start) => start,
                Some(WindowBound::End) => end,
                Some(WindowBound::Time) => self.time.window_time(end),
            };
            *column = timestamps(vec![value; column.len()], column.data_type())?;
        }
        Ok(keys)
    }
}

/// Makes a slice due with the window that ends at `end`, or frees it if there is none.
fn schedule(slices: &mut KeyedState<Slices>, slot: Slot, end: Option<i64>) {
    let Some(end) = end else { return slices.remove(slot) };
    slices.values.next_ends[slot as usize] = Some(end);
    slices.set_timer(slot, last_millisecond(end));
}

/// The timer of a window. It is on the wall clock, so that windows which end at one instant, as they do where the clock
/// jumps, still close one after the other.
fn last_millisecond(end: i64) -> i64 {
    end.saturating_sub(1)
}

impl Operator for SlicedAggregate {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let SlicedAggregateSpec { shape, offset, time, .. } = self.spec;
        let start_column = self.spec.aggregation.keys[self.start_key];
        let starts = |batch: &ChangeBatch| epoch_millis(batch.rows().column(start_column));
        // Where windows slide further than they reach, some slices are in none.
        let in_window = by_runs(starts(&batch)?.values(), |start| shape.last_end(start, offset) > start);
        let batch = batch.filter(&in_window.into())?;
        let is_late =
            by_runs(starts(&batch)?.values(), |start| time.is_late(shape.last_end(start, offset), ctx));
        let batch = drop_late(batch, |row| is_late.value(row), ctx)?;
        let keys = self.slices.encode_keys(&batch)?;
        let mut late = Vec::new();
        let slot_of = |(row, &start): (usize, &i64)| {
            let (slot, is_new) = self.slices.find_or_insert(keys.get(row));
            if self.sliding.is_some()
                && time.last_instant(start.saturating_add(shape.slice())) <= ctx.watermark()
            {
                late.push((slot, is_new));
            }
            if is_new {
                let next = |after| shape.next_end(start, offset, after);
                let open =
                    std::iter::successors(next(start), |&end| next(end)).find(|&end| !time.is_late(end, ctx));
                schedule(&mut self.slices, slot, open);
            }
            slot
        };
        let slots = starts(&batch)?.values().iter().enumerate().map(slot_of).collect_vec();
        self.apply(&batch, &slots, &late)
    }

    /// The other states have other keys, and load them as they need them.
    fn load_state(&mut self, _: Side, batch: &ChangeBatch) -> Result<usize> {
        self.slices.load(batch)
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        let time = self.spec.time;
        while let Some(end) = self.slices.next_timer().map(|last| last.saturating_add(1))
            && time.last_instant(end) <= watermark
        {
            self.gather_groups(end, ctx)?;
            match self.spec.shape {
                WindowShape::Cumulate { .. } => self.emit_cumulating(end, ctx)?,
                _ => self.emit_hopping(end, ctx)?,
            }
        }
        ctx.emit_watermark(watermark)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("slices", &mut self.slices);
        declare("merged", &mut self.merged);
        if let Some(sliding) = &mut self.sliding {
            declare("derived-counts", &mut sliding.windows);
        }
    }

    fn earliest_result(&mut self) -> Option<i64> {
        self.slices.earliest_timer().map(|last| self.spec.time.last_instant(last.saturating_add(1)))
    }
}

/// Whether each of `starts` passes `test`, which is asked once for each run of equal ones.
fn by_runs(starts: &[i64], test: impl Fn(i64) -> bool) -> BooleanBuffer {
    let mut passes = BooleanBufferBuilder::new(starts.len());
    starts.chunk_by(i64::eq).for_each(|run| passes.append_n(run.len(), test(run[0])));
    passes.finish()
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::aggregates::AggregateFunction::{Count, Sum};
    use crate::aggregates::AggregateSpec;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, call, schema};
    use crate::time::TimeZone;

    fn sums(shape: WindowShape) -> Harness {
        sliced(shape, vec![call(Sum, &[2], "INT")], "total INT")
    }

    fn sliced(shape: WindowShape, aggregates: Vec<AggregateSpec>, results: &str) -> Harness {
        let columns = "start TIMESTAMP, end TIMESTAMP, n INT";
        let aggregation = Aggregation {
            input: schema(columns),
            keys: vec![0, 1],
            aggregates,
            retracts: false,
            is_combined: false,
        };
        let spec = SlicedAggregateSpec {
            aggregation,
            bounds: vec![Some(WindowBound::Start), Some(WindowBound::End)],
            shape,
            offset: 0,
            time: WindowTime { is_processing_time: false, zone: TimeZone::UTC },
            output: schema(&format!("start TIMESTAMP, end TIMESTAMP, {results}")),
        };
        Harness::new(columns, OperatorSpec::SlicedAggregate(spec))
    }

    #[test]
    fn a_row_is_kept_once_and_counts_in_those_of_its_windows_that_are_open() {
        let mut op = sums(WindowShape::Hop { slide: 10, size: 30 });
        op.push("+I[0, 10, 1] +I[10, 20, 2]").watermark(9).emits("+I[-20, 10, 1]");
        assert_eq!(op.state_keys(), 2);
        op.checkpoint_and_restore();
        op.push("+I[-10, 0, 4] +I[-20, -10, 8]")
            .watermark(99)
            .emits("+I[-10, 20, 7] +I[0, 30, 3] +I[10, 40, 2]");
        assert_eq!((op.state_keys(), op.rejects()), (0, vec!["test dropped 1 late row".to_owned()]));
    }

    #[test]
    fn distinct_values_count_once_in_each_window_that_is_open_when_they_come() {
        let mut rng = SmallRng::seed_from_u64(2);
        let hop = |slide, size| WindowShape::Hop { slide, size };
        for shape in [hop(2, 16), hop(4, 34), WindowShape::Cumulate { step: 2, size: 16 }] {
            let distinct = AggregateSpec { distinct: true, ..call(Count, &[2], "BIGINT") };
            let mut op = sliced(shape, vec![distinct, call(Sum, &[2], "INT")], "values BIGINT, total INT");
            let mut windows = std::collections::BTreeMap::<_, Vec<i32>>::new();
            let mut watermark = 0;
            for step in 0..=120 {
                for _ in 0..rng.random_range(0..3) {
                    let time = (watermark + rng.random_range(-20..10_i64)).div_euclid(2) * 2;
                    let n = rng.random_range(0..12);
                    op.push(&format!("+I[{time}, {}, {n}]", time + 2));
                    shape.for_each_window(time, 0, |start, end| {
                        if step == 0 || end - 1 > watermark {
                            windows.entry((start, end)).or_default().push(n);
                        }
                    });
                }
                watermark += if step % 40 == 0 { 90 } else { rng.random_range(0..3) };
                op.watermark(watermark);
                if step % 25 == 0 {
                    op.checkpoint_and_restore();
                }
                let complete = windows.iter().filter(|((_, end), _)| end - 1 <= watermark);
                op.has_result(complete.map(|((start, end), all)| {
                    format!("{start}, {end}, {}, {}", all.iter().unique().count(), all.iter().sum::<i32>())
                }));
            }
            assert_eq!(op.state_keys(), 0);
        }
    }

    #[test]
    fn the_complete_slices_of_a_cumulating_window_become_one() {
        let mut op = sums(WindowShape::Cumulate { step: 10, size: 40 });
        op.push("+I[0, 10, 1] +I[10, 20, 2]").watermark(19).emits("+I[0, 10, 1] +I[0, 20, 3]");
        assert_eq!(op.state_keys(), 1);
        op.checkpoint_and_restore();
        op.push("+I[10, 20, 4]").watermark(99).emits("+I[0, 30, 7] +I[0, 40, 7]");
        assert_eq!(op.state_keys(), 0);
    }
}
