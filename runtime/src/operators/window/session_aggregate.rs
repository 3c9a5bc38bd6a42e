//! Aggregates by [session](super::Sessions), without keeping rows: when sessions merge, so do their aggregates. Input may
//! update; output is insert-only: the keys and bounds, then the aggregates, once the session is complete.
//!
//! State: each open session's bounds and aggregates, freed as it is emitted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray};
use arrow::datatypes::{Int64Type, SchemaRef};
use itertools::Itertools;

use super::{CLOCK_TICK, WindowBound, WindowTime};
use crate::aggregates::AccumulatorSet;
use crate::data::columns::{list_range, lists, pack, timestamps};
use crate::operators::late::drop_late;
use crate::operators::{Aggregation, Context, Operator, Side};
use crate::state::{
    Amendments, Bags, Due, Edit, EntryId, KeyedState, Room, Slot, SlotValues, StateVisitor, Trees,
    select_in_lists,
};
use crate::{ChangeBatch, Error, Result, record_batch};

/// The settings of [`OperatorSpec::SessionAggregate`](crate::operators::OperatorSpec::SessionAggregate).
#[derive(Debug, Clone)]
pub struct SessionAggregateSpec {
    /// The keys within whose values rows form sessions, and the aggregates. None may depend on the order of its rows.
    pub aggregation: Aggregation,
    /// The column that places a row in time.
    pub time_column: usize,
    /// The kind of time in that column.
    pub time: WindowTime,
    /// The silence that ends a session, in milliseconds.
    pub gap: i64,
    /// For each output column ahead of the aggregates, which bound it is. The others are the keys, in their order.
    pub bounds: Vec<Option<WindowBound>>,
    /// The keys and bounds, then the aggregates.
    pub output: SchemaRef,
}

pub(in crate::operators) struct SessionAggregate {
    spec: SessionAggregateSpec,
    keys: KeyedState<OpenSessions>,
    /// When the clock is next sent as the watermark.
    due: i64,
}

/// The open sessions of each key. A slot is exported as a list of sessions: the start, the end, and then the aggregates'
/// columns. Its changes are the same list with what has changed in each, so a slot is rewritten when it gains or loses one.
struct OpenSessions {
    /// Each session's start and end, in the order of time. So a row in order looks at one session, however many are open.
    bounds: Bags<2>,
    /// The same order, in which a row that is out of order finds its place.
    order: Trees<u32>,
    /// The aggregates of each session. A session's entry in `bounds` is its slot here.
    aggregates: AccumulatorSet,
}

impl SessionAggregate {
    pub(in crate::operators) fn new(spec: &SessionAggregateSpec) -> Result<Self> {
        let Aggregation { input, keys, retracts, .. } = &spec.aggregation;
        let aggregates = spec.aggregation.accumulators(*retracts);
        let keys = KeyedState::new(input, keys, move || {
            Ok(OpenSessions { bounds: Bags::default(), order: Trees::default(), aggregates: aggregates()? })
        })?;
        Ok(Self { spec: spec.clone(), keys, due: i64::MIN })
    }

    /// The session of a row at `time`, unless the row is late. Notes each session that goes into it.
    #[inline]
    fn session_of(
        &mut self,
        slot: Slot,
        time: i64,
        merges: &mut Vec<[EntryId; 2]>,
        ctx: &Context<'_>,
    ) -> Option<EntryId> {
        let OpenSessions { bounds, order, .. } = &mut self.keys.values;
        let own_end = time.saturating_add(self.spec.gap);
        let earlier_merges = merges.len();
        let mut found = None;
        let mut merged = [time, own_end];
        let is_later = |id: EntryId| bounds.value(id)[0] > own_end;
        let mut next = bounds.last(slot);
        let mut later = None;
        if next.is_some_and(is_later) {
            later = order.first_where(slot, is_later);
            next = later.and_then(|later| order.previous(later));
        }
        while let Some(id) = next.filter(|&id| bounds.value(id)[1] >= time) {
            let [start, end] = *bounds.value(id);
            next = if start > time { order.previous(id) } else { None };
            merged = [merged[0].min(start), merged[1].max(end)];
            let target = *found.get_or_insert(id);
            *bounds.value_mut(target) = merged;
            // It stays among the bounds until its aggregates have followed.
            if target != id {
                order.remove(slot, id);
                merges.push([id, target]);
            }
        }
        // A session that grows keeps its timer, and gets the next when that fires.
        if found.is_none() && !self.spec.time.is_late(own_end, ctx) {
            found = Some(self.keys.values.open(slot, merged, later));
            self.keys.set_timer(slot, self.spec.time.last_instant(own_end));
            self.keys.rewrite(slot);
        } else if merges.len() > earlier_merges {
            self.keys.rewrite(slot);
        }
        found
    }

    fn close(&mut self, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut due = Due::until(time);
        while let Some(slots) = self.keys.take_due(&mut due)? {
            self.close_keys(slots, time, ctx)?;
        }
        ctx.emit_watermark(time)
    }

    /// Emits the sessions of the keys that are `due`, as far as they are complete at `time`.
    fn close_keys(&mut self, due: Vec<Slot>, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut complete = Vec::new();
        for &slot in &due {
            let bounds = &self.keys.values.bounds;
            let mut next = None;
            let complete_before = complete.len();
            for id in bounds.entries(slot) {
                match self.spec.time.last_instant(bounds.value(id)[1]) {
                    last if last <= time => complete.push((last, id)),
                    last => {
                        next = Some(last);
                        break;
                    }
                }
            }
            if let Some(next) = next {
                self.keys.set_timer(slot, next);
            }
            if complete.len() > complete_before {
                self.keys.rewrite(slot);
            }
        }
        complete.sort_by_key(|&(last, _)| last);
        let complete = complete.into_iter().map(|(_, id)| id).collect_vec();
        let has_rows = |id: &EntryId| self.keys.values.aggregates.row_counts[*id as usize] > 0;
        let filled = complete.iter().copied().filter(has_rows).collect_vec();
        let key_len = |&id: &EntryId| self.keys.key_len(self.keys.values.bounds.slot_of(id));
        for sessions in Room::of_rows(ctx.job().batch_size).chunks(&filled, key_len) {
            ctx.emit(self.results(sessions)?)?;
        }
        complete.into_iter().for_each(|id| self.keys.values.remove(id));
        for slot in due {
            if self.keys.values.bounds.first(slot).is_none() {
                self.keys.remove(slot);
            }
        }
        Ok(())
    }

    fn results(&self, sessions: &[EntryId]) -> Result<ChangeBatch> {
        let OpenSessions { bounds, aggregates, .. } = &self.keys.values;
        let slots = sessions.iter().map(|&id| bounds.slot_of(id)).collect_vec();
        let mut keys = self.keys.decode_keys(&slots)?.into_iter();
        let column = |(bound, field): (&Option<WindowBound>, &arrow::datatypes::FieldRef)| {
            let Some(bound) = bound else {
                return keys
                    .next()
                    .ok_or_else(|| Error::internal("a session has fewer keys than its result"));
            };
            let value = |&id: &EntryId| match (bound, *bounds.value(id)) {
                (WindowBound::Start, [start, _]) => start,
                (WindowBound::End, [_, end]) => end,
                (WindowBound::Time, [_, end]) => self.spec.time.window_time(end),
            };
            timestamps(sessions.iter().map(value).collect_vec(), field.data_type())
        };
        let mut columns: Vec<_> =
            self.spec.bounds.iter().zip(self.spec.output.fields()).map(column).try_collect()?;
        columns.extend(aggregates.evaluate(sessions)?);
        Ok(record_batch(self.spec.output.clone(), columns, sessions.len())?.into())
    }
}

impl Operator for SessionAggregate {
    fn on_batch(&mut self, _: Side, mut batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let mut times = self.spec.time.of_rows(&batch, self.spec.time_column, ctx)?;
        if let Some(has_time) = times.nulls() {
            batch = batch.filter(&has_time.inner().clone().into())?;
            times = self.spec.time.of_rows(&batch, self.spec.time_column, ctx)?;
        }
        let keys = self.keys.encode_keys(&batch)?;
        let mut merges = Vec::new();
        let session_of = |(row, &time): (usize, &i64)| {
            let (slot, is_new) = self.keys.find_or_insert(keys.get(row));
            let session = self.session_of(slot, self.spec.time.zone.to_local(time), &mut merges, ctx);
            if session.is_none() && is_new {
                self.keys.remove(slot);
            }
            session
        };
        let sessions = times.values().iter().enumerate().map(session_of).collect_vec();
        let batch = drop_late(batch, |row| sessions[row].is_none(), ctx)?;
        let open = &mut self.keys.values;
        open.aggregates.apply_changes(&batch, &sessions.into_iter().flatten().collect_vec())?;
        // A target may itself have gone into another later on.
        let mut targets = hashbrown::HashMap::new();
        for [id, target] in merges.iter_mut().rev() {
            *target = targets.get(target).copied().unwrap_or(*target);
            targets.insert(*id, *target);
        }
        if !merges.is_empty() {
            let (ids, targets): (Vec<_>, Vec<_>) =
                merges.into_iter().map(|[id, target]| (id, target)).unzip();
            open.aggregates.import(&targets, &open.aggregates.export(&ids)?)?;
            ids.into_iter().for_each(|id| open.remove(id));
        }
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.spec.time.closed_by(watermark).map_or(Ok(()), |time| self.close(time, ctx))
    }

    fn next_timer(&self) -> Option<i64> {
        self.spec.time.is_processing_time.then_some(self.due)
    }

    fn on_timer(&mut self, now: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.due = now + CLOCK_TICK;
        self.close(now - 1, ctx)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("sessions", &mut self.keys);
    }
}

impl OpenSessions {
    /// Adds a session just before the `later` one, or else after all.
    fn open(&mut self, slot: Slot, bounds: [i64; 2], later: Option<EntryId>) -> EntryId {
        let id = self.bounds.push_with(slot, &[], bounds);
        if let Some(later) = later {
            self.bounds.move_before(id, later);
        }
        self.order.insert(slot, id, later, 0);
        if id as usize >= self.aggregates.row_counts.len() {
            self.aggregates.grow(2 * (id as usize + 1));
        }
        id
    }

    fn remove(&mut self, id: EntryId) {
        if self.order.contains(id) {
            self.order.remove(self.bounds.slot_of(id), id);
        }
        self.bounds.remove(id);
        self.aggregates.clear(id);
    }

    fn sessions_of(&self, slots: &[Slot]) -> Vec<EntryId> {
        slots.iter().flat_map(|&slot| self.bounds.entries(slot)).collect()
    }

    fn export_with(
        &self,
        slots: &[Slot],
        export: fn(&AccumulatorSet, &[Slot]) -> Result<Vec<ArrayRef>>,
    ) -> Result<Vec<ArrayRef>> {
        let ids = self.sessions_of(slots);
        let bounds = [0, 1].map(|index| {
            Arc::new(Int64Array::from_iter_values(ids.iter().map(|&id| self.bounds.value(id)[index])))
                as ArrayRef
        });
        let sessions = pack([bounds.into(), export(&self.aggregates, &ids)?].concat(), ids.len())?;
        Ok(vec![lists(slots.iter().map(|&slot| self.bounds.entries(slot).count()), sessions, None)?])
    }

    /// Gives the sessions `ids` the bounds of the `exported` ones, and returns the aggregates' columns of those.
    fn import_bounds(&mut self, ids: &[EntryId], exported: &ListArray) -> Result<Vec<ArrayRef>> {
        let offsets = exported.value_offsets();
        let first = offsets[0] as usize;
        if offsets[exported.len()] as usize - first != ids.len() {
            return Err(Error::internal("saved changes do not fit their key's sessions"));
        }
        let sessions = exported.values().slice(first, ids.len());
        let (bounds, aggregates) = sessions.as_struct().columns().split_at(2);
        let bounds = [0, 1].map(|index| bounds[index].as_primitive::<Int64Type>());
        for (row, &id) in ids.iter().enumerate() {
            *self.bounds.value_mut(id) = bounds.map(|bound| bound.value(row));
        }
        Ok(aggregates.to_vec())
    }
}

impl SlotValues for OpenSessions {
    fn grow(&mut self, slots: usize) {
        self.bounds.grow(slots);
    }

    fn clear(&mut self, slot: Slot) {
        while let Some(id) = self.bounds.first(slot) {
            self.remove(id);
        }
    }

    fn memory_size(&self) -> usize {
        self.bounds.memory_size() + self.order.memory_size() + self.aggregates.memory_size()
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.export_with(slots, AccumulatorSet::export)
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let exported = columns[0].as_list::<i32>();
        let mut ids = Vec::new();
        for (index, &slot) in slots.iter().enumerate() {
            ids.extend(list_range(exported, index).map(|_| self.open(slot, [0; 2], None)));
        }
        let aggregates = self.import_bounds(&ids, exported)?;
        self.aggregates.import(&ids, &aggregates)
    }

    fn amendments(&self) -> Amendments {
        self.aggregates.amendments()
    }

    fn mark_saved(&mut self, slots: &[Slot]) {
        self.aggregates.mark_saved(&self.sessions_of(slots));
    }

    fn export_changes(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.export_with(slots, AccumulatorSet::export_changes)
    }

    fn import_changes(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let ids = self.sessions_of(slots);
        let aggregates = self.import_bounds(&ids, columns[0].as_list())?;
        self.aggregates.import_changes(&ids, &aggregates)
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        select_in_lists(columns, 2, edit.aggregates.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregates::AggregateFunction::Sum;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, call, schema};
    use crate::time::TimeZone;

    #[test]
    fn rows_between_sessions_join_their_aggregates_and_state_returns_to_empty() {
        let columns = "k STRING, ts TIMESTAMP, n INT";
        let aggregates = vec![call(Sum, &[2], "INT")];
        let spec = SessionAggregateSpec {
            aggregation: Aggregation {
                input: schema(columns),
                keys: vec![0],
                aggregates,
                retracts: true,
                is_combined: false,
            },
            time_column: 1,
            time: WindowTime { is_processing_time: false, zone: TimeZone::UTC },
            gap: 10,
            bounds: vec![Some(WindowBound::Start), None, Some(WindowBound::End)],
            output: schema("start TIMESTAMP, k STRING, end TIMESTAMP, total INT"),
        };
        let mut op = Harness::new(columns, OperatorSpec::SessionAggregate(spec));
        op.push("+I[a, 0, 1] +I[a, 20, 2] +I[a, 40, 4] +I[a, 70, 8] +I[b, 5, 1] +I[c, 5, 1]")
            .watermark(8)
            .emits("");
        op.checkpoint_and_restore();
        op.push("+I[a, 30, 16] +I[a, 10, 32] -D[c, 5, 1] +I[a, NULL, 64]")
            .watermark(48)
            .emits("+I[5, b, 15, 1]");
        op.checkpoint_and_restore();
        op.push("+I[b, 20, 1]").watermark(99).emits("+I[0, a, 50, 55] +I[70, a, 80, 8]");
        assert_eq!((op.state_keys(), op.rejects()), (0, vec!["test dropped 1 late row".to_owned()]));

        op.push("+I[a, 300, 1] +I[a, 200, 2] +I[a, 250, 4] +I[a, 150, 8] +I[a, 205, 16]").watermark(220);
        op.emits("+I[150, a, 160, 8] +I[200, a, 215, 18]");
        op.checkpoint_and_restore();
        op.push("+I[a, 245, 32]").watermark(400).emits("+I[245, a, 260, 36] +I[300, a, 310, 1]");
    }
}
