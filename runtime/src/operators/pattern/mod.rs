//! `MATCH_RECOGNIZE`: one row for each match of a sequence of quantified variables. Input and output are insert-only.
//!
//! Rows wait for the watermark, and one that is not ahead of it is late. All keys then move on together, a row at a
//! time, so that each variable's condition is tested on all their runs at once. A match comes out as soon as no run
//! that started earlier is still open.
//!
//! State: the rows that wait, the open runs, and the rows from the first of those on. `WITHIN` or the TTL ends a run
//! that nothing else does; the TTL spares a key while a row waits.

mod run;
mod spec;

use std::ops::Range;

use arrow::array::{Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use itertools::Itertools;
use run::Run;
pub use spec::{AfterMatch, MatchExpr, MatchSpec, Quantifier, Term};

use super::late::drop_late;
use super::pending_rows::{expiry_unless_pending, may_have_pending};
use super::sort::{sort_codec, sort_columns};
use super::{END_OF_TIME, Operator, Side};
use crate::data::columns::{epoch_millis, is_true};
use crate::operators::Context;
use crate::state::{
    Due, EntryId, Expiry, KeyedState, Room, RowBags, RowCodec, RowOrder, Slot, SlotValues, State,
    StateVisitor, delegate_to_fields,
};
use crate::{ChangeBatch, Result, record_batch};

/// What the operator keeps for each partition key.
struct Sequence {
    /// The rows that wait for the watermark, each with its time.
    pending_rows: RowBags<1>,
    /// The rows from the start of the first open run on, in order.
    held_rows: RowBags<0>,
    /// The runs. A run has an entry for each of its variables, whose numbers are the variable, its count of rows, and the
    /// run's start among the held rows.
    stored_runs: RowBags<3>,
}

impl SlotValues for Sequence {
    delegate_to_fields!(pending_rows, held_rows; stored_runs);

    fn expire(&mut self, slot: Slot, cutoff: i64) -> Result<Expiry> {
        Ok(expiry_unless_pending(&self.pending_rows, slot, cutoff))
    }
}

pub(super) struct Match {
    spec: MatchSpec,
    order: RowCodec,
    keys: KeyedState<Sequence>,
}

/// How far matching has come for one key, while that key's rows are decoded in a batch.
struct KeyCursor {
    slot: Slot,
    /// The time up to which the key has all its rows in the batch.
    time: i64,
    /// The positions of the key's rows in the batch: its held rows, then the new ones.
    rows: Range<usize>,
    next: usize,
    /// The key's runs, in the order of their starts. A complete run waits for those before it.
    runs: Vec<Run>,
}

impl Match {
    pub(super) fn new(spec: &MatchSpec) -> Result<Self> {
        let input = spec.input.clone();
        let values = move || {
            Ok(Sequence {
                pending_rows: RowBags::of(&input).overflowing(RowOrder::Time(0)),
                held_rows: RowBags::of(&input),
                stored_runs: RowBags::of(&Schema::empty()),
            })
        };
        let keys =
            KeyedState::new(&spec.input, &spec.keys, values)?.with_ttl(spec.state_ttl).with_last_timers();
        Ok(Self { spec: spec.clone(), order: sort_codec(&spec.input, &spec.order)?, keys })
    }

    fn decode<'a>(&self, rows: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<RecordBatch> {
        let len = rows.len();
        record_batch(self.spec.input.clone(), self.keys.values.pending_rows.codec.decode(rows)?, len)
    }

    /// Moves each key's rows up to its time behind its held ones, and brings all of those into one batch.
    fn load(&mut self, slots: &[(Slot, i64)]) -> Result<(RecordBatch, Vec<KeyCursor>)> {
        let pending_rows = &self.keys.values.pending_rows;
        let ready = slots
            .iter()
            .enumerate()
            .flat_map(|(key, &(slot, time))| pending_rows.until(slot, time).map(move |id| (key, id)));
        let ready: Vec<(usize, EntryId)> = ready.collect();
        let order = self.order.encode_columns(
            &self.decode(ready.iter().map(|&(_, id)| pending_rows.member(id)))?,
            &sort_columns(&self.spec.order),
        )?;
        let mut ready = ready
            .into_iter()
            .enumerate()
            .sorted_by_key(|&(row, (key, _))| (key, order.get(row)))
            .map(|(_, row)| row)
            .peekable();

        let Sequence { pending_rows, held_rows, stored_runs } = &mut self.keys.values;
        let mut keys = Vec::new();
        let mut first = 0;
        for (key, &(slot, time)) in slots.iter().enumerate() {
            let mut runs: Vec<Run> = Vec::new();
            for [variable, count, start] in
                stored_runs.entries(slot).map(|id| stored_runs.value(id).map(|number| number as usize))
            {
                if variable == 0 {
                    runs.push(Run { start: first + start, counts: Vec::new() });
                }
                if let Some(run) = runs.last_mut() {
                    run.counts.push(count);
                }
            }
            let next = first + held_rows.entries(slot).count();
            let mut end = next;
            while let Some((_, id)) = ready.next_if(|(of, _)| *of == key) {
                held_rows.push(slot, pending_rows.member(id));
                pending_rows.remove(id);
                end += 1;
            }
            keys.push(KeyCursor { slot, time, rows: first..end, next, runs });
            first = end;
        }
        let held_rows = &self.keys.values.held_rows;
        let ids = slots.iter().flat_map(|&(slot, _)| held_rows.entries(slot)).collect_vec();
        Ok((self.decode(ids.iter().map(|&id| held_rows.member(id)))?, keys))
    }

    /// Keeps a key's runs and the rows that they need, and frees the key if nothing is left.
    fn store(&mut self, key: KeyCursor, times: &Int64Array) {
        let KeyCursor { slot, rows, runs, .. } = key;
        let Sequence { pending_rows, held_rows, stored_runs } = &mut self.keys.values;
        let first = runs.first().map_or(rows.end, |run| run.start);
        let mut row = rows.start;
        held_rows.retain(slot, |_, _| {
            row += 1;
            row > first
        });
        stored_runs.clear(slot);
        for run in &runs {
            for (variable, &count) in run.counts.iter().enumerate() {
                stored_runs.push_with(
                    slot,
                    &[],
                    [variable, count, run.start - first].map(|number| number as i64),
                );
            }
        }
        let timeout = runs
            .first()
            .zip(self.spec.within)
            .map(|(run, within)| times.value(run.start).saturating_add(within));
        match pending_rows.earliest_time(slot).into_iter().chain(timeout).min() {
            None if runs.is_empty() => self.keys.remove(slot),
            // A match that waits for an earlier run comes out at the end of the input, at the latest.
            next => self.keys.set_timer(slot, next.unwrap_or(END_OF_TIME)),
        }
    }

    /// Offers each key its next row. `fixed` has the answers of the conditions that are about that row alone.
    fn offer_next_rows(
        &self,
        keys: &mut [&mut KeyCursor],
        rows: &RecordBatch,
        fixed: &[Option<BooleanBuffer>],
    ) -> Result<()> {
        // Each offer is a key, the run that it continues, and the run that it would become.
        let mut offers: Vec<(usize, usize, Run)> = Vec::new();
        for (index, key) in keys.iter_mut().enumerate() {
            key.runs.push(Run { start: key.next, counts: Vec::new() });
            let open = key.runs.iter().enumerate().filter(|(_, run)| !run.is_complete(&self.spec));
            offers.extend(open.flat_map(|(from, run)| {
                run.continuations(&self.spec).into_iter().map(move |run| (index, from, run))
            }));
            key.runs.retain(|run| run.is_complete(&self.spec));
        }
        let mut holds = vec![true; offers.len()];
        for (variable, ((_, condition), fixed)) in self.spec.variables.iter().zip(fixed).enumerate() {
            let own = offers.iter().positions(|(.., run)| run.variable() == variable).collect_vec();
            match (condition, fixed) {
                (_, Some(fixed)) => {
                    own.into_iter().for_each(|offer| holds[offer] = fixed.value(keys[offers[offer].0].next))
                }
                (Some(condition), None) if !own.is_empty() => {
                    let answers = is_true(&condition.evaluate(
                        &self.spec,
                        rows,
                        &own.iter().map(|&offer| &offers[offer].2).collect_vec(),
                    )?);
                    own.into_iter().zip(&answers).for_each(|(offer, answer)| holds[offer] = answer);
                }
                _ => {}
            }
        }
        let mut taken_greedily = None;
        for (key, from, run) in
            offers.into_iter().zip(holds).filter_map(|(offer, holds)| holds.then_some(offer))
        {
            if taken_greedily != Some((key, from)) {
                taken_greedily = self.spec.variables[run.variable()].0.is_greedy.then_some((key, from));
                if run.counts[run.variable()] <= self.spec.variables[run.variable()].0.max {
                    keys[key].runs.push(run);
                }
            }
        }
        for key in keys {
            key.runs.sort_by_key(|run| run.start);
            key.next += 1;
        }
        Ok(())
    }

    /// Ends the open runs that are too old at `time`, and takes out the matches that no open run precedes.
    fn take_matches(
        &self,
        runs: &mut Vec<Run>,
        time: i64,
        times: &Int64Array,
        matches: &mut Vec<Run>,
    ) -> Result<()> {
        let has_time = |run: &Run| {
            time != END_OF_TIME
                && self.spec.within.is_none_or(|within| time.saturating_sub(times.value(run.start)) < within)
        };
        runs.retain(|run| run.is_complete(&self.spec) || has_time(run));
        while let Some(index) = runs
            .iter()
            .take_while(|run| run.start == runs[0].start)
            .position(|run| run.is_complete(&self.spec))
        {
            let found = runs.remove(index);
            let next_start = found.next_start(self.spec.skip)?;
            runs.retain(|run| run.start >= next_start);
            matches.push(found);
        }
        Ok(())
    }

    fn advance(&mut self, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut due = Due::until(time);
        while let Some(slots) = self.keys.take_due(&mut due)? {
            let Sequence { pending_rows, held_rows, .. } = &mut self.keys.values;
            let mut room = Room::RECALL;
            let recall = |slot: Slot| Ok((slot, pending_rows.recall_until(slot, time, &mut room)?));
            let slots: Vec<(Slot, i64)> = slots.into_iter().map(recall).collect::<Result<_>>()?;
            if slots.iter().any(|&(_, recalled)| recalled < time) {
                due.repeat();
            }
            let size = |&(slot, _): &(Slot, i64)| pending_rows.size_of(slot) + held_rows.size_of(slot);
            for slots in Room::of_rows(ctx.job().batch_size).chunks(&slots, size) {
                self.advance_keys(slots, ctx)?;
            }
        }
        Ok(())
    }

    /// Moves each key on to its time, and emits the matches.
    fn advance_keys(&mut self, slots: &[(Slot, i64)], ctx: &mut Context<'_>) -> Result<()> {
        let (rows, mut keys) = self.load(slots)?;
        let times = epoch_millis(rows.column(self.spec.order[0].0))?;
        let mut matches = Vec::new();
        let answers = |(variable, (_, condition)): (usize, &(Quantifier, Option<MatchExpr>))| {
            let condition = condition.as_ref().filter(|condition| condition.is_about_one_row(variable))?;
            let counts = (0..=variable).map(|other| usize::from(other == variable)).collect_vec();
            let singles =
                (0..rows.num_rows()).map(|start| Run { start, counts: counts.clone() }).collect_vec();
            // A condition that fails on some row is left to fail only if the variable is offered that row.
            Some(is_true(&condition.evaluate(&self.spec, &rows, &singles.iter().collect_vec()).ok()?))
        };
        let fixed = self.spec.variables.iter().enumerate().map(answers).collect_vec();

        let mut active = keys.iter_mut().filter(|key| key.next < key.rows.end).collect_vec();
        while !active.is_empty() {
            ctx.job().cancel.check()?;
            active.iter_mut().try_for_each(|key| {
                self.take_matches(&mut key.runs, times.value(key.next), &times, &mut matches)
            })?;
            self.offer_next_rows(&mut active, &rows, &fixed)?;
            active.retain(|key| key.next < key.rows.end);
        }
        for mut key in keys {
            self.take_matches(&mut key.runs, key.time, &times, &mut matches)?;
            self.store(key, &times);
        }

        let last_rows = ChangeBatch::inserts(rows.clone())
            .take(&matches.iter().map(|run| run.rows(None).end as u32 - 1).collect())?;
        let mut columns = last_rows.rows().columns().to_vec();
        let matches = matches.iter().collect_vec();
        for measure in &self.spec.measures {
            columns.push(measure.evaluate(&self.spec, &rows, &matches)?);
        }
        ctx.emit(last_rows.with_columns(self.spec.output.clone(), columns)?)
    }
}

impl Operator for Match {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let time_column = self.spec.order[0].0;
        let now = ctx.processing_time();
        let by_clock = self.spec.is_processing_time;
        let times = epoch_millis(batch.rows().column(time_column))?;
        let batch = drop_late(batch, |row| !by_clock && times.value(row) <= ctx.watermark(), ctx)?;
        let times = epoch_millis(batch.rows().column(time_column))?;
        let rows = self.keys.values.pending_rows.codec.encode(batch.rows().columns())?;
        for (row, slot) in self.keys.slots_of(&batch)?.into_iter().enumerate() {
            self.keys.values.pending_rows.push_with(slot, rows.get(row), [times.value(row)]);
            self.keys.set_timer(slot, times.value(row));
            self.keys.touch(slot, now);
        }
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        if !self.spec.is_processing_time || watermark == END_OF_TIME {
            self.advance(watermark, ctx)?;
        }
        ctx.emit_watermark(watermark)
    }

    fn next_timer(&self) -> Option<i64> {
        if self.spec.is_processing_time { self.keys.next_timer() } else { None }
    }

    fn on_timer(&mut self, now: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.advance(now, ctx)
    }

    fn earliest_result(&mut self) -> Option<i64> {
        let may_wait = may_have_pending(&self.keys.values.pending_rows, self.keys.is_all_in_memory());
        self.keys.earliest_timer().filter(|_| may_wait || self.spec.within.is_some())
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("sequences", &mut self.keys);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use arrow::compute::SortOptions;
    use datafusion_physical_expr::expressions::Column;

    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    #[test]
    fn a_run_survives_a_restore_and_ends_when_its_time_is_up() {
        let columns = "ts TIMESTAMP, up BOOLEAN";
        let term = |term, ty| MatchExpr {
            terms: vec![(None, term)],
            schema: schema(ty),
            expr: Arc::new(Column::new("a", 0)),
        };
        let once = Quantifier { min: 1, max: 1, is_greedy: false };
        let spec = MatchSpec {
            input: schema(columns),
            keys: Vec::new(),
            order: vec![(0, SortOptions::default())],
            is_processing_time: false,
            operands: Vec::new(),
            variables: vec![
                (
                    Quantifier { min: 1, max: usize::MAX, is_greedy: true },
                    Some(term(Term::Last(0, 1), "a BOOLEAN")),
                ),
                (once, None),
            ],
            within: Some(10),
            skip: AfterMatch::PastLastRow,
            measures: vec![term(Term::First(0, 0), "a TIMESTAMP")],
            output: schema("ts TIMESTAMP, up BOOLEAN, began TIMESTAMP"),
            state_ttl: Some(Duration::from_secs(60)),
        };
        let mut op = Harness::new(columns, OperatorSpec::Match(spec));
        op.push("+I[2, true] +I[1, true] +I[4, false]").watermark(3).emits("");
        op.checkpoint_and_restore();
        // The TTL takes no row that waits.
        op.advance_processing_time(Duration::from_secs(100));
        op.push("+I[5, true]").watermark(6).emits("+I[4, FALSE, 1]");
        op.watermark(15).emits("");
        assert_eq!(op.state_keys(), 0);
    }
}
