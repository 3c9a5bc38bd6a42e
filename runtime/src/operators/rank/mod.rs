//! Top-N: the rows of each key whose rank is in a range, each followed by its rank. Input may update.
//!
//! Without a window, each input row gives the difference between its key's result before and after. Where a rank identifies a
//! row, a rank that goes to another row gives `-U` and `+U`; otherwise rows leave by `-D` and enter by `+I`. With a window, a
//! key's result is emitted once, when the window is complete, and later rows are late.
//!
//! State: each key's leaders, and all its rows if the input may retract. The window's end or the TTL frees them.

mod ranked_rows;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use itertools::{EitherOrBoth, Itertools};
use ranked_rows::RankedRows;

use super::late::drop_late;
use super::sort::{sort_codec, sort_columns};
use super::upsert_key::{UpsertKeyLookup, report_unmatched};
use super::{Operator, Side, SortKey, WindowTime};
use crate::data::columns::epoch_millis;
use crate::operators::Context;
use crate::state::{Due, EntryId, KeyedState, Room, RowCodec, RowOutput, Slot, StateVisitor};
use crate::{ChangeBatch, Result, RowKind, record_batch};

/// How rows are numbered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub enum RankFunction {
    /// Each row has a number of its own, even among equal rows.
    RowNumber,
    /// Equal rows share a rank, and leave a gap after it.
    Rank,
    /// Equal rows share a rank, and leave no gap.
    DenseRank,
}

/// The settings of [`OperatorSpec::TopN`](super::OperatorSpec::TopN).
#[derive(Debug, Clone)]
pub struct TopNSpec {
    /// The schema of the operator's input.
    pub input: SchemaRef,
    /// The columns within whose values rows are ranked.
    pub keys: Vec<usize>,
    /// The order.
    pub order: Vec<SortKey>,
    /// Whether, of equal rows, the later arrival comes first.
    pub newest_wins_ties: bool,
    /// How rows are numbered.
    pub function: RankFunction,
    /// The ranks that are wanted, from one.
    pub ranks: RangeInclusive<u64>,
    /// Whether the consumer reads the rank. If not it is zero, and a row that only moves is not sent again.
    pub outputs_rank: bool,
    /// Whether the input may hold retractions.
    pub retracts: bool,
    /// The columns by which a retraction finds its row, if no stored row is equal to it.
    pub upsert_key: Option<Vec<usize>>,
    /// The key column that is a window's end, and what closes that window.
    pub window: Option<(usize, WindowTime)>,
    /// The input's columns, then the rank.
    pub output: SchemaRef,
    /// Whether the consumer needs `-U` rows.
    pub emits_update_before: bool,
    /// How long a key without a window outlives its last row.
    pub state_ttl: Option<Duration>,
}

impl TopNSpec {
    /// Whether a key has one row at each rank, and the consumer can tell the ranks apart.
    pub fn is_keyed_by_rank(&self) -> bool {
        self.function == RankFunction::RowNumber
            && (self.outputs_rank || self.ranks.start() == self.ranks.end())
    }
}

pub(super) struct TopN {
    spec: TopNSpec,
    order: RowCodec,
    rankings: KeyedState<RankedRows>,
    upsert_key: Option<UpsertKeyLookup>,
    output: Output,
}

#[derive(Default)]
struct Output {
    rows: RowOutput,
    kinds: Vec<RowKind>,
    ranks: Vec<i64>,
    /// For a stored row that is also in the input batch or already in the output, where it is. That spares decoding it.
    sources: HashMap<EntryId, Source>,
}

#[derive(Clone, Copy)]
enum Source {
    Input(usize),
    Output(usize),
}

impl Output {
    #[inline]
    fn is_full(&self, ctx: &Context<'_>) -> bool {
        self.kinds.len() >= ctx.job().batch_size || self.rows.stored_len() >= Room::BYTES
    }
}

type Ranked = (EntryId, u64);

impl TopN {
    pub(super) fn new(spec: &TopNSpec) -> Result<Self> {
        let ttl = if spec.window.is_none() { spec.state_ttl } else { None };
        let own_spec = spec.clone();
        let rankings =
            KeyedState::new(&spec.input, &spec.keys, move || RankedRows::new(&own_spec))?.with_ttl(ttl);
        Ok(Self {
            spec: spec.clone(),
            order: sort_codec(&spec.input, &spec.order)?,
            rankings,
            upsert_key: UpsertKeyLookup::new(&spec.input, spec.upsert_key.as_ref()),
            output: Output::default(),
        })
    }

    fn read_result(&self, slot: Slot, result: &mut Vec<Ranked>) {
        let shown = |(id, rank)| (id, if self.spec.outputs_rank { rank } else { 0 });
        result.clear();
        if self.spec.function == RankFunction::RowNumber {
            let leaders = self.rankings.values.leaders(slot);
            let first = *self.spec.ranks.start().max(&1);
            let wanted = leaders.get(first as usize - 1..).unwrap_or_default();
            return result
                .extend(wanted.iter().enumerate().map(|(index, &id)| shown((id, first + index as u64))));
        }
        result.extend(
            self.rankings.values.ranked(slot).filter(|(_, rank)| self.spec.ranks.contains(rank)).map(shown),
        );
    }

    fn push(&mut self, kind: RowKind, (id, rank): Ranked) {
        if kind != RowKind::UpdateBefore || self.spec.emits_update_before {
            match self.output.sources.entry(id) {
                Entry::Occupied(source) => match *source.get() {
                    Source::Input(row) => self.output.rows.push_input(row),
                    Source::Output(index) => self.output.rows.push_again(index),
                },
                Entry::Vacant(source) => {
                    source.insert(Source::Output(self.output.kinds.len()));
                    self.output.rows.push_stored(self.rankings.values.rows.member(id));
                }
            }
            self.output.kinds.push(kind);
            self.output.ranks.push(rank as i64);
        }
    }

    fn push_difference(&mut self, before: &mut [Ranked], after: &mut [Ranked]) {
        if self.spec.is_keyed_by_rank() {
            for pair in before.iter().zip_longest(after.iter()) {
                match pair {
                    EitherOrBoth::Both(old, new) if old == new => {}
                    EitherOrBoth::Both(old, new) => {
                        [(RowKind::UpdateBefore, old), (RowKind::UpdateAfter, new)]
                            .into_iter()
                            .for_each(|(kind, row)| self.push(kind, *row))
                    }
                    EitherOrBoth::Left(old) => self.push(RowKind::Delete, *old),
                    EitherOrBoth::Right(new) => self.push(RowKind::Insert, *new),
                }
            }
            return;
        }
        before.sort_unstable();
        after.sort_unstable();
        before
            .iter()
            .filter(|old| after.binary_search(old).is_err())
            .for_each(|old| self.push(RowKind::Delete, *old));
        after
            .iter()
            .filter(|new| before.binary_search(new).is_err())
            .for_each(|new| self.push(RowKind::Insert, *new));
    }

    /// Emits the output so far. `input` has the columns of the stored rows.
    fn emit(&mut self, input: Option<&RecordBatch>, ctx: &mut Context<'_>) -> Result<()> {
        self.output.sources.clear();
        if self.output.kinds.is_empty() {
            return Ok(());
        }
        let kinds = std::mem::take(&mut self.output.kinds);
        let ranks = std::mem::take(&mut self.output.ranks);
        let mut columns = self
            .output
            .rows
            .finish(&self.rankings.values.rows.codec, input)?
            .split_off(self.spec.order.len());
        columns.push(Arc::new(Int64Array::from(ranks)));
        ctx.emit(ChangeBatch::new(record_batch(self.spec.output.clone(), columns, kinds.len())?, kinds)?)
    }

    fn close_windows(&mut self, time: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut result = Vec::new();
        let mut due = Due::until(time);
        while let Some(slots) = self.rankings.take_due(&mut due)? {
            for slot in slots {
                self.read_result(slot, &mut result);
                result.iter().for_each(|row| self.push(RowKind::Insert, *row));
                self.rankings.remove(slot);
                if self.output.is_full(ctx) {
                    self.emit(None, ctx)?;
                }
            }
            self.emit(None, ctx)?;
        }
        Ok(())
    }

    /// The stored row that the retraction at `row` of the batch means, if it is equal to none.
    #[cold]
    fn find_by_upsert_key(&mut self, slot: Slot, batch: &ChangeBatch, row: usize) -> Result<Option<EntryId>> {
        let Some(lookup) = &mut self.upsert_key else { return Ok(None) };
        let rankings = &mut self.rankings.values;
        let found = lookup.find(&mut rankings.rows, slot, batch, row)?;
        if found.is_some() || !rankings.has_shed(slot) {
            return Ok(found);
        }
        let wanted = lookup.keys_of(batch.slice(row, 1).rows().columns())?;
        rankings.recall_first_where(slot, &[], |columns, len| {
            let keys = lookup.keys_of(columns)?;
            Ok((0..len).find(|&index| keys.get(index) == wanted.get(0)))
        })
    }
}

impl Operator for TopN {
    fn on_batch(&mut self, _: Side, mut batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let mut ends = None;
        if let Some((end_column, time)) = self.spec.window {
            let all_ends = epoch_millis(batch.rows().column(end_column))?;
            batch = drop_late(batch, |row| time.is_late(all_ends.value(row), ctx), ctx)?;
            ends = Some((epoch_millis(batch.rows().column(end_column))?, time));
        }
        let mut columns = sort_columns(&self.spec.order);
        let keys = self.rankings.encode_keys(&batch)?;
        let sort_keys = self.order.encode_columns(batch.rows(), &columns)?;
        columns.extend(0..batch.rows().num_columns());
        let input = batch.rows().project(&columns)?;
        let rows = self.rankings.values.rows.codec.encoder(input.columns())?;
        let mut buffer = Vec::new();
        let mut before = Vec::new();
        let mut after = Vec::new();
        let now = ctx.processing_time();
        let mut unmatched = 0;
        if let Some(lookup) = &mut self.upsert_key {
            lookup.start_batch(&batch)?;
        }
        for row in 0..batch.len() {
            let (slot, is_new) = self.rankings.find_or_insert(keys.get(row));
            let mut may_lead = self.rankings.values.may_lead(slot, sort_keys.get(row));
            if !may_lead && !self.spec.retracts {
                self.rankings.touch(slot, now);
                continue;
            }
            let bytes = rows.get(row, &mut buffer);
            let is_retraction = batch.kind(row).is_retraction();
            let mut retracted = if is_retraction {
                self.rankings.values.find(slot, sort_keys.get(row), bytes)?
            } else {
                None
            };
            if is_retraction && retracted.is_none() && self.upsert_key.is_some() {
                retracted = self.find_by_upsert_key(slot, &batch, row)?;
                may_lead = retracted.is_some_and(|id| self.rankings.values.leaders(slot).contains(&id));
            }
            let shows = ends.is_none() && may_lead;
            if shows {
                self.read_result(slot, &mut before);
            }
            match retracted {
                Some(id) => self.rankings.values.retract(slot, id)?,
                None if is_retraction => unmatched += 1,
                None => {
                    let id = self.rankings.values.add(slot, bytes, may_lead);
                    self.output.sources.insert(id, Source::Input(row));
                    if let Some(lookup) = &self.upsert_key {
                        lookup.note_stored(&mut self.rankings.values.rows, id, row);
                    }
                }
            }
            // A recalled row may have the id of one that has left the output's sources since.
            self.rankings.values.take_recalled().for_each(|id| _ = self.output.sources.remove(&id));
            if shows {
                self.read_result(slot, &mut after);
                self.push_difference(&mut before, &mut after);
            }
            self.rankings.values.sweep();
            match &ends {
                _ if self.rankings.values.rows.first(slot).is_none() => self.rankings.remove(slot),
                Some((ends, time)) if is_new => {
                    self.rankings.set_timer(slot, time.last_instant(ends.value(row)))
                }
                _ => self.rankings.touch(slot, now),
            }
            if self.output.is_full(ctx) {
                self.emit(Some(&input), ctx)?;
            }
        }
        report_unmatched(unmatched, ctx);
        self.emit(Some(&input), ctx)
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.close_windows(watermark, ctx)?;
        ctx.emit_watermark(watermark)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("boards", &mut self.rankings);
    }
}

#[cfg(test)]
mod tests {
    use arrow::compute::SortOptions;

    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    fn top_two(function: RankFunction, outputs_rank: bool) -> Harness {
        let spec = TopNSpec {
            input: schema("who STRING, n INT"),
            keys: Vec::new(),
            order: vec![(1, SortOptions::default().desc())],
            newest_wins_ties: false,
            function,
            ranks: 1..=2,
            outputs_rank,
            retracts: true,
            upsert_key: None,
            window: None,
            output: schema("who STRING, n INT, place BIGINT"),
            emits_update_before: true,
            state_ttl: None,
        };
        Harness::new("who STRING, n INT", OperatorSpec::TopN(spec))
    }

    #[test]
    fn a_row_that_left_the_top_and_was_then_deleted_never_comes_back() {
        let mut op = top_two(RankFunction::RowNumber, false);
        op.push("+I[a, 1] +I[b, 2] +I[c, 3] +I[d, 0]")
            .emits("+I[a, 1, 0] +I[b, 2, 0] -D[a, 1, 0] +I[c, 3, 0]");
        op.push("-D[a, 1] -D[a, 1]").emits("");
        assert_eq!(op.rejects(), ["test found no row for 1 retraction"]);
        op.checkpoint_and_restore();
        op.push("-D[c, 3]").emits("-D[c, 3, 0] +I[d, 0, 0]");
        op.push("-D[b, 2] -D[d, 0]").emits("-D[b, 2, 0] -D[d, 0, 0]");
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn a_rank_changes_hands_by_an_update() {
        top_two(RankFunction::RowNumber, true)
            .push("+I[a, 1] +I[b, 2]")
            .emits("+I[a, 1, 1] -U[a, 1, 1] +U[b, 2, 1] +I[a, 1, 2]");
    }

    #[test]
    fn ties_share_a_rank() {
        let rows = "+I[a, 5] +I[b, 5] +I[c, 1]";
        top_two(RankFunction::Rank, true).push(rows).emits("+I[a, 5, 1] +I[b, 5, 1]");
        top_two(RankFunction::DenseRank, true).push(rows).emits("+I[a, 5, 1] +I[b, 5, 1] +I[c, 1, 2]");
    }
}
