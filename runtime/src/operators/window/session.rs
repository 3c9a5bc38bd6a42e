//! Appends the bounds of its session to each row, once the session is complete. Kinds pass through.
//!
//! Each row opens a window of the gap's length, and windows of a key that touch merge. A row is late if its window,
//! after merging, is complete.
//!
//! State: the open sessions and their rows, freed as each is emitted.

use arrow::datatypes::{Schema, SchemaRef};

use super::{CLOCK_TICK, WindowTime};
use crate::data::columns::timestamps;
use crate::operators::late::drop_late;
use crate::operators::{Context, Operator, Side};
use crate::state::{
    ByteStrings, Due, EntryId, FEW_MEMBERS, KeyedState, Room, RowBags, RowOrder, Slot, SlotValues,
    StateVisitor, delegate_to_fields, list_items, ordered_bytes,
};
use crate::{ChangeBatch, Result, RowKind, record_batch};

/// The `SESSION` table function.
#[derive(Debug, Clone)]
pub struct SessionSpec {
    /// The schema of the operator's input.
    pub input: SchemaRef,
    /// The columns within whose values rows form sessions.
    pub keys: Vec<usize>,
    /// The column that places a row in time.
    pub time_column: usize,
    /// The kind of time in that column.
    pub time: WindowTime,
    /// The silence that ends a session, in milliseconds.
    pub gap: i64,
    /// The input's columns, then the window's start, end and time.
    pub output: SchemaRef,
}

pub(in crate::operators) struct Sessions {
    spec: SessionSpec,
    keys: KeyedState<SessionRows>,
    /// When the clock is next sent as the watermark.
    due: i64,
    /// How many rows have been sorted by time. Each has that number in its sort key, as its place in the order of arrival.
    sorted_rows: u64,
}

/// What the operator keeps for each key.
struct SessionRows {
    /// The rows of the open sessions, each with its local time and its kind.
    rows: RowBags<2>,
    /// An entry without columns for each open session, whose numbers are its start and its end.
    sessions: RowBags<2>,
}

impl SlotValues for SessionRows {
    delegate_to_fields!(rows; sessions);
}

/// The rows of complete sessions, on their way into an output batch.
#[derive(Default)]
struct SessionOutput {
    rows: ByteStrings,
    kinds: Vec<RowKind>,
    bounds: [Vec<i64>; 3],
}

impl Sessions {
    pub(in crate::operators) fn new(spec: &SessionSpec) -> Result<Self> {
        let input = spec.input.clone();
        let values = move || {
            let rows = RowBags::of(&input).overflowing(RowOrder::Arrival);
            Ok(SessionRows { rows, sessions: RowBags::of(&Schema::empty()) })
        };
        Ok(Self {
            spec: spec.clone(),
            keys: KeyedState::new(&spec.input, &spec.keys, values)?,
            due: i64::MIN,
            sorted_rows: 0,
        })
    }

    /// Merges the window of a row at `time` into its key's sessions, unless the row is late.
    fn extend(&mut self, slot: Slot, time: i64, ctx: &Context<'_>) -> bool {
        let sessions = &mut self.keys.values.sessions;
        let own_end = time.saturating_add(self.spec.gap);
        let mut start = time;
        let mut end = own_end;
        sort_by_end(sessions, slot);
        let mut next = sessions.first_from_key(slot, &ordered_bytes(time));
        while let Some(id) = next.filter(|&id| sessions.value(id)[0] <= own_end) {
            let [other_start, other_end] = *sessions.value(id);
            start = start.min(other_start);
            end = end.max(other_end);
            next = sessions.next_sorted(id);
            sessions.remove(id);
        }
        // A session that is still open cannot be late, so a late row has merged with none.
        let is_on_time = !self.spec.time.is_late(end, ctx);
        if is_on_time {
            sessions.push_with(slot, &[], [start, end]);
            self.keys.set_timer(slot, self.spec.time.last_instant(end));
        }
        is_on_time
    }

    fn close(&mut self, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut output = SessionOutput::default();
        let mut due = Due::until(time);
        while let Some(slots) = self.keys.take_due(&mut due)? {
            for slot in slots {
                let sessions = &mut self.keys.values.sessions;
                sort_by_end(sessions, slot);
                let mut complete = Vec::new();
                let mut next_due = None;
                while next_due.is_none()
                    && let Some(id) = sessions.first_from_key(slot, &[])
                {
                    next_due =
                        Some(self.spec.time.last_instant(sessions.value(id)[1])).filter(|last| *last > time);
                    if next_due.is_none() {
                        complete.push(*sessions.value(id));
                        sessions.remove(id);
                    }
                }
                if !complete.is_empty() {
                    self.take_rows(slot, &complete, next_due.is_some(), &mut output, ctx)?;
                }
                match next_due {
                    Some(last) => self.keys.set_timer(slot, last),
                    None => self.keys.remove(slot),
                }
            }
        }
        self.emit(output, ctx)?;
        ctx.emit_watermark(time)
    }

    /// Moves a key's rows that are in one of the `complete` sessions to the output, in the order of their arrival.
    fn take_rows(
        &mut self,
        slot: Slot,
        complete: &[[i64; 2]],
        has_open: bool,
        output: &mut SessionOutput,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let mut next_shed = self.keys.values.rows.overflow.has_entries(slot).then(Vec::new);
        while let Some(start) = next_shed {
            let entries = self.keys.values.rows.overflow.scan(slot, &start, Room::BATCH, |_| true)?;
            for (subkey, (numbers, row)) in
                entries.subkeys.iter().zip(entries.values.iter().flat_map(list_items))
            {
                if self.add_if_complete(row, numbers, complete, output, ctx)? {
                    self.keys.values.rows.overflow.remove(slot, subkey)?;
                }
            }
            next_shed = entries.next;
        }
        let rows = &self.keys.values.rows;
        let ids = match complete.last() {
            Some(&[_, end]) if has_open && rows.entries(slot).nth(FEW_MEMBERS).is_some() => {
                self.rows_before(slot, end)
            }
            _ => rows.entries(slot).collect(),
        };
        for id in ids {
            let rows = &self.keys.values.rows;
            if self.add_if_complete(rows.member(id), *rows.value(id), complete, output, ctx)? {
                self.keys.values.rows.remove(id);
            }
        }
        Ok(())
    }

    /// A key's rows in memory whose times are before `end`, in the order of their arrival. It does not look at the others.
    fn rows_before(&mut self, slot: Slot, end: i64) -> Vec<EntryId> {
        let rows = &mut self.keys.values.rows;
        for id in rows.unsorted(slot) {
            let key = [ordered_bytes(rows.value(id)[0]), self.sorted_rows.to_be_bytes()];
            rows.sort_by_key(id, key.as_flattened());
            self.sorted_rows += 1;
        }
        let mut ids: Vec<_> = rows.sorted_from(slot, &[]).take_while(|&id| rows.value(id)[0] < end).collect();
        ids.sort_unstable_by_key(|&id| &rows.sort_key(id)[size_of::<i64>()..]);
        ids
    }

    /// Adds a row to the output if it is in one of the `complete` sessions, and returns whether it is.
    #[inline]
    fn add_if_complete(
        &self,
        row: &[u8],
        [time, kind]: [i64; 2],
        complete: &[[i64; 2]],
        output: &mut SessionOutput,
        ctx: &mut Context<'_>,
    ) -> Result<bool> {
        let Some(&[start, end]) = complete.get(complete.partition_point(|[_, end]| *end <= time)) else {
            return Ok(false);
        };
        output.rows.push(row);
        output.kinds.push(RowKind::from_code(kind));
        let bounds = [start, end, self.spec.time.window_time(end)];
        output.bounds.iter_mut().zip(bounds).for_each(|(bounds, bound)| bounds.push(bound));
        if output.kinds.len() >= ctx.job().batch_size || output.rows.total_len() >= Room::BYTES {
            self.emit(std::mem::take(output), ctx)?;
        }
        Ok(true)
    }

    fn emit(
        &self,
        SessionOutput { rows, kinds, bounds }: SessionOutput,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let mut columns = self.keys.values.rows.codec.decode(rows.iter())?;
        for values in bounds {
            columns.push(timestamps(values, self.spec.output.field(columns.len()).data_type())?);
        }
        ctx.emit(ChangeBatch::new(record_batch(self.spec.output.clone(), columns, kinds.len())?, kinds)?)
    }
}

/// Brings the order of a key's sessions up to date. They do not overlap, so it is that of their starts too.
fn sort_by_end(sessions: &mut RowBags<2>, slot: Slot) {
    for id in sessions.unsorted(slot) {
        let end = sessions.value(id)[1];
        sessions.sort_by_key(id, &ordered_bytes(end));
    }
}

impl Operator for Sessions {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let keys = self.keys.encode_keys(&batch)?;
        let rows = self.keys.values.rows.codec.encode(batch.rows().columns())?;
        let mut is_late = vec![false; batch.len()];
        for (row, time) in self.spec.time.of_rows(&batch, self.spec.time_column, ctx)?.iter().enumerate() {
            let Some(time) = time.map(|time| self.spec.time.zone.to_local(time)) else { continue };
            let (slot, is_new) = self.keys.find_or_insert(keys.get(row));
            is_late[row] = !self.extend(slot, time, ctx);
            if !is_late[row] {
                self.keys.values.rows.push_with(slot, rows.get(row), [time, batch.kind(row) as i64]);
            } else if is_new {
                self.keys.remove(slot);
            }
        }
        drop_late(batch, |row| is_late[row], ctx).map(drop)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};
    use crate::time::TimeZone;

    #[test]
    fn a_row_between_two_sessions_joins_them_and_state_returns_to_empty() {
        let input = schema("ts TIMESTAMP");
        let output = schema("ts TIMESTAMP, start TIMESTAMP, end TIMESTAMP, last TIMESTAMP");
        let time = WindowTime { is_processing_time: false, zone: TimeZone::UTC };
        let mut op = Harness::new(
            "ts TIMESTAMP",
            OperatorSpec::Session(SessionSpec {
                input,
                keys: Vec::new(),
                time_column: 0,
                time,
                gap: 10,
                output,
            }),
        );
        op.push("+I[0] +I[20] +I[50]").watermark(8).emits("");
        op.checkpoint_and_restore();
        op.push("+I[10]").watermark(29).emits("+I[0, 0, 30, 29] +I[20, 0, 30, 29] +I[10, 0, 30, 29]");
        op.push("+I[19]").watermark(59).emits("+I[50, 50, 60, 59]");
        assert_eq!((op.state_keys(), op.rejects().len()), (0, 1));
    }
}
