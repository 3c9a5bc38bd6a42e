//! `OVER` in the order of a time attribute. Input and output are insert-only.
//!
//! By event time a row waits for the watermark. It is late if its frame is unbounded and it is not ahead of the
//! watermark, or if its frame is bounded and it is not after its key's last row out.
//!
//! State: the rows that wait, those in a bounded frame, and the aggregates. A frame of a time range is freed once
//! it has passed; any other by the TTL, once no row waits.

use arrow::array::UInt32Array;
use arrow::compute::take_arrays;
use arrow::datatypes::Schema;

use super::{Frame, OverSpec};
use crate::aggregates::{AccumulatorSet, Op};
use crate::data::columns::epoch_millis;
use crate::operators::chunk_size::ChunkSize;
use crate::operators::late::drop_late;
use crate::operators::pending_rows::{expiry_unless_pending, may_have_pending};
use crate::operators::{Aggregation, Context, Operator, Side, WindowTime};
use crate::state::{
    ByteStrings, Due, EntryId, Expiry, KeyedState, Room, RowBags, RowOrder, Slot, SlotValues, StateVisitor,
    delegate_to_fields,
};
use crate::{ChangeBatch, Result, record_batch};

/// What the operator keeps for each partition key.
struct Partition {
    /// The rows that wait for the watermark, each with its time.
    pending_rows: RowBags<1>,
    /// The rows in a bounded frame, each with its time.
    frame_rows: RowBags<1>,
    /// One entry without columns, whose number is the time of the last row that was emitted.
    last_time: RowBags<1>,
    accumulators: AccumulatorSet,
}

impl SlotValues for Partition {
    delegate_to_fields!(pending_rows, frame_rows, last_time; accumulators);

    fn expire(&mut self, slot: Slot, cutoff: i64) -> Result<Expiry> {
        Ok(expiry_unless_pending(&self.pending_rows, slot, cutoff))
    }
}

pub(super) struct ByTime {
    spec: OverSpec,
    chunk_size: ChunkSize,
    is_processing_time: bool,
    partitions: KeyedState<Partition>,
}

/// Rows on their way into and out of the accumulators.
#[derive(Default)]
struct FrameUpdates {
    rows: ByteStrings,
    slots: Vec<Slot>,
    ops: Vec<Op>,
    /// For each output row, the position of the update that adds it, and of the update after which its frame is complete.
    outputs: Vec<(u32, u32)>,
}

impl FrameUpdates {
    fn push(&mut self, row: &[u8], slot: Slot, op: Op) -> u32 {
        self.rows.push(row);
        self.slots.push(slot);
        self.ops.push(op);
        self.ops.len() as u32 - 1
    }
}

impl ByTime {
    pub(super) fn new(spec: &OverSpec, time: WindowTime) -> Result<Self> {
        let Aggregation { input, keys, .. } = &spec.aggregation;
        let frame = spec.frame;
        let accumulators =
            spec.aggregation.accumulators(!matches!(frame, Frame::Rows(None) | Frame::Range(None)));
        let schema = input.clone();
        let values = move || {
            let by_time = || RowBags::of(&schema).overflowing(RowOrder::Time(0));
            Ok(Partition {
                pending_rows: by_time(),
                // A frame of rows is in the order of arrival, and its size is in the query.
                frame_rows: if matches!(frame, Frame::Range(_)) { by_time() } else { RowBags::of(&schema) },
                last_time: RowBags::of(&Schema::empty()),
                accumulators: accumulators()?,
            })
        };
        let ttl = if matches!(spec.frame, Frame::Range(Some(_))) { None } else { spec.state_ttl };
        Ok(Self {
            spec: spec.clone(),
            chunk_size: ChunkSize::new(),
            is_processing_time: time.is_processing_time,
            partitions: KeyedState::new(input, keys, values)?.with_ttl(ttl),
        })
    }

    fn last_time(&self, slot: Slot) -> Option<i64> {
        let last = &self.partitions.values.last_time;
        last.first(slot).map(|id| last.value(id)[0])
    }

    /// Takes the rows that are too old at `time` out of a key's frame of a time range.
    fn retract_passed(
        &mut self,
        slot: Slot,
        time: i64,
        updates: &mut FrameUpdates,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let Frame::Range(Some(millis)) = self.spec.frame else { return Ok(()) };
        let last_passed = time.saturating_sub(millis).saturating_sub(1);
        loop {
            let recalled =
                self.partitions.values.frame_rows.recall_until(slot, last_passed, &mut { Room::RECALL })?;
            loop {
                let Partition { frame_rows, accumulators, .. } = &mut self.partitions.values;
                let Some(oldest) = frame_rows.first(slot).filter(|&id| frame_rows.value(id)[0] <= recalled)
                else {
                    break;
                };
                updates.push(frame_rows.member(oldest), slot, Op::Retract);
                frame_rows.remove(oldest);
                accumulators.row_counts[slot as usize] -= 1;
                self.emit_if_full(updates, ctx)?;
            }
            if recalled == last_passed {
                return Ok(());
            }
        }
    }

    /// Moves the frame of a key on to rows that share a time, and so a frame of the kind `Range`.
    fn advance(&mut self, slot: Slot, time: i64, peers: &[EntryId], updates: &mut FrameUpdates) {
        let Partition { pending_rows, frame_rows, last_time, accumulators } = &mut self.partitions.values;
        let size = &mut accumulators.row_counts[slot as usize];
        let first_output = updates.outputs.len();
        for &id in peers {
            while let Frame::Rows(Some(preceding)) = self.spec.frame
                && let Some(oldest) = frame_rows.first(slot).filter(|_| *size > preceding)
            {
                updates.push(frame_rows.member(oldest), slot, Op::Retract);
                frame_rows.remove(oldest);
                *size -= 1;
            }
            if !matches!(self.spec.frame, Frame::Rows(None) | Frame::Range(None)) {
                frame_rows.push_with(slot, pending_rows.member(id), [time]);
            }
            *size += 1;
            let update = updates.push(pending_rows.member(id), slot, Op::Add);
            updates.outputs.push((update, update));
            pending_rows.remove(id);
        }
        if matches!(self.spec.frame, Frame::Range(_)) {
            let complete = updates.ops.len() as u32 - 1;
            updates.outputs[first_output..].iter_mut().for_each(|output| output.1 = complete);
        }
        last_time.clear(slot);
        last_time.push_with(slot, &[], [time]);
    }

    #[inline]
    fn emit_if_full(&mut self, updates: &mut FrameUpdates, ctx: &mut Context<'_>) -> Result<()> {
        let is_full = updates.ops.len() >= ctx.job().batch_size.min(self.chunk_size.rows());
        if is_full || updates.rows.total_len() >= Room::BYTES {
            self.emit(std::mem::take(updates), ctx)
        } else {
            Ok(())
        }
    }

    fn emit(&mut self, updates: FrameUpdates, ctx: &mut Context<'_>) -> Result<()> {
        let Partition { pending_rows, accumulators, .. } = &mut self.partitions.values;
        let rows = record_batch(
            self.spec.aggregation.input.clone(),
            pending_rows.codec.decode(updates.rows.iter())?,
            updates.ops.len(),
        )?;
        let values = accumulators.update_running(&rows, &updates.slots, &updates.ops)?;
        self.chunk_size.adjust(updates.ops.len().max(1), &values);
        let (added, complete): (Vec<u32>, Vec<u32>) = updates.outputs.into_iter().unzip();
        let len = added.len();
        let mut columns = take_arrays(rows.columns(), &UInt32Array::from(added), None)?;
        columns.extend(take_arrays(&values, &UInt32Array::from(complete), None)?);
        ctx.emit(record_batch(self.spec.output.clone(), columns, len)?.into())
    }

    /// Emits `ready` rows in their order. Each is a time, a key and an entry among the key's waiting rows.
    fn release(&mut self, ready: &[(i64, Slot, EntryId)], ctx: &mut Context<'_>) -> Result<()> {
        let mut updates = FrameUpdates::default();
        let now = ctx.processing_time();
        let has_peers = !self.is_processing_time;
        for peers in ready.chunk_by(|a, b| has_peers && (a.0, a.1) == (b.0, b.1)) {
            let (time, slot, _) = peers[0];
            self.retract_passed(slot, time, &mut updates, ctx)?;
            self.advance(slot, time, &peers.iter().map(|peer| peer.2).collect::<Vec<_>>(), &mut updates);
            self.partitions.touch(slot, now);
            self.emit_if_full(&mut updates, ctx)?;
        }
        self.emit(updates, ctx)
    }

    /// Sets a key's timer for its next row, or else for when its frame has passed. If the frame has passed and no row waits,
    /// frees the key.
    fn schedule(&mut self, slot: Slot, time: i64) {
        let next = self.partitions.values.pending_rows.earliest_time(slot);
        let passed = match self.spec.frame {
            // As in Flink, the frame is kept for half as long again, in case of rows behind the watermark.
            Frame::Range(Some(millis)) => {
                self.last_time(slot).map(|last| last.saturating_add(millis).saturating_add(millis / 2 + 1))
            }
            _ => None,
        };
        match (next, passed) {
            (None, Some(passed)) if passed <= time => self.partitions.remove(slot),
            (next, passed) => {
                if let Some(next) = next.or(passed) {
                    self.partitions.set_timer(slot, next);
                }
            }
        }
    }

    fn on_time(&mut self, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut due = Due::until(time);
        while let Some(slots) = self.partitions.take_due(&mut due)? {
            let pending_rows = &mut self.partitions.values.pending_rows;
            let mut room = Room::RECALL;
            let mut ready = Vec::new();
            for &slot in &slots {
                let recalled = pending_rows.recall_until(slot, time, &mut room)?;
                if recalled < time {
                    due.repeat();
                }
                ready.extend(
                    pending_rows.until(slot, recalled).map(|id| (pending_rows.value(id)[0], slot, id)),
                );
            }
            ready.sort_by_key(|&(time, ..)| time);
            self.release(&ready, ctx)?;
            slots.into_iter().for_each(|slot| self.schedule(slot, time));
        }
        Ok(())
    }
}

impl Operator for ByTime {
    fn on_batch(&mut self, _: Side, mut batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        if !self.is_processing_time {
            let keys = self.partitions.encode_keys(&batch)?;
            let times = epoch_millis(batch.rows().column(self.spec.order[0].0))?;
            let bound = |row| match self.spec.frame {
                Frame::Rows(None) | Frame::Range(None) => Some(ctx.watermark()),
                _ => self.last_time(self.partitions.find(keys.get(row))?),
            };
            batch = drop_late(batch, |row| Some(times.value(row)) <= bound(row), ctx)?;
        }
        let times = epoch_millis(batch.rows().column(self.spec.order[0].0))?;
        let rows = self.partitions.values.pending_rows.codec.encode(batch.rows().columns())?;
        let mut arrived = Vec::with_capacity(batch.len());
        let now = ctx.processing_time();
        for (row, slot) in self.partitions.slots_of(&batch)?.into_iter().enumerate() {
            arrived.push((
                times.value(row),
                slot,
                self.partitions.values.pending_rows.push_with(slot, rows.get(row), [times.value(row)]),
            ));
            self.partitions.touch(slot, now);
        }
        if self.is_processing_time {
            self.release(&arrived, ctx)?;
            arrived.into_iter().for_each(|(_, slot, _)| self.schedule(slot, i64::MIN));
        } else {
            arrived.into_iter().for_each(|(time, slot, _)| self.partitions.set_timer(slot, time));
        }
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        if !self.is_processing_time {
            self.on_time(watermark, ctx)?;
        }
        ctx.emit_watermark(watermark)
    }

    fn next_timer(&self) -> Option<i64> {
        if self.is_processing_time { self.partitions.next_timer() } else { None }
    }

    fn on_timer(&mut self, now: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.on_time(now, ctx)
    }

    fn earliest_result(&mut self) -> Option<i64> {
        let may_wait =
            may_have_pending(&self.partitions.values.pending_rows, self.partitions.is_all_in_memory());
        self.partitions.next_timer().filter(|_| may_wait)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("partitions", &mut self.partitions);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::aggregates::AggregateFunction::Sum;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, call, schema};
    use crate::time::TimeZone;

    fn summing(frame: Frame) -> Harness {
        let columns = "ts TIMESTAMP, n INT";
        let aggregates = vec![call(Sum, &[1], "INT")];
        let aggregation = Aggregation {
            input: schema(columns),
            keys: Vec::new(),
            aggregates,
            retracts: false,
            is_combined: false,
        };
        let output = schema("ts TIMESTAMP, n INT, total INT");
        Harness::new(
            columns,
            OperatorSpec::Over(OverSpec {
                aggregation,
                order: vec![(0, Default::default())],
                time: Some(WindowTime { is_processing_time: false, zone: TimeZone::UTC }),
                frame,
                output,
                state_ttl: Some(Duration::from_secs(60)),
                upsert_key: None,
            }),
        )
    }

    #[test]
    fn a_range_holds_its_peers_and_is_freed_once_it_has_passed() {
        let mut op = summing(Frame::Range(Some(10)));
        op.push("+I[15, 4] +I[5, 1] +I[5, 2] +I[16, 8]")
            .watermark(15)
            .emits("+I[5, 1, 3] +I[5, 2, 3] +I[15, 4, 7]");
        op.checkpoint_and_restore();
        op.push("+I[15, 64]").watermark(16).emits("+I[16, 8, 12]");
        op.watermark(32).emits("");
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn the_ttl_spares_a_key_while_a_row_waits() {
        let mut op = summing(Frame::Rows(None));
        let long = Duration::from_secs(100);
        op.push("+I[1, 1] +I[5, 2]").watermark(3).advance_processing_time(long).emits("+I[1, 1, 1]");
        op.watermark(9).advance_processing_time(long).emits("+I[5, 2, 3]");
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn rows_are_counted_one_by_one() {
        summing(Frame::Rows(Some(1)))
            .push("+I[5, 1] +I[5, 2] +I[6, 4]")
            .watermark(9)
            .emits("+I[5, 1, 1] +I[5, 2, 3] +I[6, 4, 6]");
    }
}
