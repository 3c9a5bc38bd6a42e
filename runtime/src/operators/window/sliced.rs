//! Aggregates by overlapping windows. Each row comes with the bounds of its slice, and is aggregated once, there; a
//! window's result is its slices merged. Input may update; output is insert-only: the keys, with the window's bounds
//! for the slice's, then the aggregates. A row is late only if all its windows are complete.
//!
//! State: one entry for each key and slice, freed with the slice's last window. The slices of `CUMULATE` are merged
//! for good as they complete.

use arrow::array::{ArrayRef, BooleanBufferBuilder, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;

use super::{WindowShape, WindowTime};
use crate::aggregates::AccumulatorSet;
use crate::data::columns::{epoch_millis, timestamps};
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
    chunk_size: ChunkSize,
}

/// What the operator keeps for each key and slice.
struct Slices {
    /// The end of the next window that the slice is in.
    next_ends: Vec<Option<i64>>,
    accumulators: AccumulatorSet,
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
        Ok(Self {
            spec: spec.clone(),
            start_key: start_key.ok_or_else(|| Error::internal("slices without a start"))?,
            slices: slices.routed_by(route.clone()),
            merged: spec.aggregation.groups()?.routed_by(route).unsaved(),
            chunk_size: ChunkSize::new(),
        })
    }

    /// Merges the slices of the window that ends at `end` into its groups.
    fn merge_slices(&mut self, end: i64, ctx: &Context<'_>) -> Result<()> {
        let SlicedAggregateSpec { shape, offset, .. } = self.spec;
        let start = shape.start_of(end, offset);
        let mut due = Due::until(last_millisecond(end));
        while let Some(slots) = self.slices.take_due(&mut due)? {
            let has_shed = self.slices.has_shed();
            let room = Room::of_rows(ctx.job().batch_size);
            for slots in room
                .chunks(&slots, |&slot| self.slices.key_len(slot) + self.slices.values.sheddable_size(slot))
            {
                ctx.job().cancel.check()?;
                let keys = self.slices.decode_keys(slots)?;
                let starts = epoch_millis(&keys[self.start_key])?;
                let keys = self.spec.with_bounds(keys, start, end)?;
                self.merged.merge(&keys, &self.slices.values.accumulators.export(slots)?, |_, _| {})?;
                for (row, &slot) in slots.iter().enumerate().filter(|_| has_shed) {
                    self.slices.export_shed(slot, |states| {
                        let keys =
                            take_arrays(&keys, &UInt32Array::from_value(row as u32, states[0].len()), None)?;
                        self.merged.merge(&keys, &states[1..], |_, _| {})
                    })?;
                }
                for (&slot, &slice_start) in slots.iter().zip(starts.values()) {
                    let is_cumulative = matches!(shape, WindowShape::Cumulate { .. });
                    schedule(
                        &mut self.slices,
                        slot,
                        shape.next_end(slice_start, offset, end).filter(|_| !is_cumulative),
                    );
                }
            }
        }
        Ok(())
    }

    /// Emits the groups of the window that ends at `end`. Those of `CUMULATE` become the first slice of its next window.
    fn emit_groups(&mut self, end: i64, ctx: &mut Context<'_>) -> Result<()> {
        let Self { spec, slices, merged, chunk_size, .. } = self;
        let start = spec.shape.start_of(end, spec.offset);
        let is_cumulative = matches!(spec.shape, WindowShape::Cumulate { .. });
        let next_end = spec.shape.next_end(start, spec.offset, end).filter(|_| is_cumulative);
        merged.drain(|merged, groups| {
            let filled = groups
                .iter()
                .copied()
                .filter(|&group| merged.values.row_counts[group as usize] > 0)
                .collect_vec();
            let has_shed = merged.has_shed();
            chunk_size.each_chunk(&filled, ctx.job().batch_size, |groups| {
                let keys = merged.decode_keys(groups)?;
                let columns = [keys.clone(), merged.values.evaluate(groups)?].concat();
                ctx.emit(record_batch(spec.output.clone(), columns.clone(), groups.len())?.into())?;
                if next_end.is_none() {
                    return Ok(columns);
                }
                let keys = spec.with_bounds(keys, start, start + spec.shape.slice())?;
                let mut carry = |keys: &[ArrayRef], states: &[ArrayRef]| {
                    let no_ends = new_null_array(&DataType::Int64, states[0].len());
                    slices.merge(keys, &[&[no_ends], states].concat(), |slices, slot| {
                        schedule(slices, slot, next_end)
                    })
                };
                carry(&keys, &merged.values.export(groups)?)?;
                for (row, &group) in groups.iter().enumerate().filter(|_| has_shed) {
                    merged.export_shed(group, |states| {
                        carry(
                            &take_arrays(&keys, &UInt32Array::from_value(row as u32, states[0].len()), None)?,
                            states,
                        )
                    })?;
                }
                Ok(columns)
            })
        })
    }
}

impl SlicedAggregateSpec {
    /// `keys` with the bounds of another stretch of time.
    fn with_bounds(&self, mut keys: Vec<ArrayRef>, start: i64, end: i64) -> Result<Vec<ArrayRef>> {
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
        let slot_of = |(row, &start): (usize, &i64)| {
            let (slot, is_new) = self.slices.find_or_insert(keys.get(row));
            if is_new {
                let next = |after| shape.next_end(start, offset, after);
                let open =
                    std::iter::successors(next(start), |&end| next(end)).find(|&end| !time.is_late(end, ctx));
                schedule(&mut self.slices, slot, open);
            }
            slot
        };
        let slots = starts(&batch)?.values().iter().enumerate().map(slot_of).collect_vec();
        self.slices.values.accumulators.apply_changes(&batch, &slots)
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        let time = self.spec.time;
        while let Some(end) = self.slices.next_timer().map(|last| last.saturating_add(1))
            && time.last_instant(end) <= watermark
        {
            self.merge_slices(end, ctx)?;
            self.emit_groups(end, ctx)?;
        }
        ctx.emit_watermark(watermark)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("slices", &mut self.slices);
        declare("merged", &mut self.merged);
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
    use super::*;
    use crate::aggregates::AggregateFunction::Sum;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, call, schema};
    use crate::time::TimeZone;

    fn sums(shape: WindowShape) -> Harness {
        let columns = "start TIMESTAMP, end TIMESTAMP, n INT";
        let aggregation = Aggregation {
            input: schema(columns),
            keys: vec![0, 1],
            aggregates: vec![call(Sum, &[2], "INT")],
            retracts: false,
            is_combined: false,
        };
        let spec = SlicedAggregateSpec {
            aggregation,
            bounds: vec![Some(WindowBound::Start), Some(WindowBound::End)],
            shape,
            offset: 0,
            time: WindowTime { is_processing_time: false, zone: TimeZone::UTC },
            output: schema(columns),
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
    fn the_complete_slices_of_a_cumulating_window_become_one() {
        let mut op = sums(WindowShape::Cumulate { step: 10, size: 40 });
        op.push("+I[0, 10, 1] +I[10, 20, 2]").watermark(19).emits("+I[0, 10, 1] +I[0, 20, 3]");
        assert_eq!(op.state_keys(), 1);
        op.checkpoint_and_restore();
        op.push("+I[10, 20, 4]").watermark(99).emits("+I[0, 30, 7] +I[0, 40, 7]");
        assert_eq!(op.state_keys(), 0);
    }
}
