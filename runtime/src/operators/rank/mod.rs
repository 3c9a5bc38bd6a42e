//! Top-N: the rows of each key whose rank is in a range, each followed by its rank. Input may update.
//!
//! Without a window, each input row gives the difference between its key's result before and after. Where a rank identifies a
//! row, a rank that goes to another row gives `-U` and `+U`; otherwise rows leave by `-D` and enter by `+I`. With a window, a
//! key's result is emitted once, when the window is complete, and later rows are late.
//!
//! State: each key's leaders, and all its rows if the input may retract. The window's end or the TTL frees them.

mod ranked_rows;
mod ranking;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use itertools::{EitherOrBoth, Itertools};
use ranked_rows::RankedRows;
use ranking::Ranked;

use super::late::drop_late;
use super::sort::{sort_codec, sort_columns};
use super::upsert_key::{UpsertKeyLookup, report_unmatched};
use super::{Operator, Side, SortKey, WindowTime};
use crate::data::columns::epoch_millis;
use crate::operators::Context;
use crate::state::{Due, EntryId, KeyedState, Room, RowCodec, RowOutput, Slot, StateContext, StateVisitor};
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

/// What one row changes in its key's result: the rows that the result has only with it, and only without it.
#[derive(Default)]
struct Difference {
    with: Vec<Ranked>,
    without: Vec<Ranked>,
}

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

    /// Finds what the stored row `id` changes. It looks only at rows that then differ in the result.
    #[inline]
    fn find_difference(&self, slot: Slot, id: EntryId, difference: &mut Difference) {
        let Difference { with, without } = difference;
        with.clear();
        without.clear();
        let (first, last) = (*self.spec.ranks.start(), *self.spec.ranks.end());
        let RankedRows { rows, ranking, .. } = &self.rankings.values;
        let rank = ranking.rank(rows, slot, id);
        if rank > last {
            return;
        }
        with.extend((rank >= first).then_some((id, rank)));
        let Some(pushed) = ranking.first_pushed_by(rows, slot, (id, rank)) else { return };
        let pushed_to = |ranks: RangeInclusive<u64>| {
            let start = match pushed.1 >= *ranks.start() {
                true => Some(pushed),
                false => ranking.first_from(rows, slot, *ranks.start()),
            };
            ranking.from(rows, start).take_while(move |(_, rank)| ranks.contains(rank))
        };
        let beyond = last.saturating_add(1);
        if self.spec.outputs_rank {
            for (id, rank) in pushed_to(first..=beyond) {
                with.extend((rank <= last).then_some((id, rank)));
                without.extend((rank > first).then_some((id, rank - 1)));
            }
        } else if first <= last {
            with.extend(pushed_to(first..=first));
            without.extend(pushed_to(beyond..=beyond));
        }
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
            self.output.ranks.push(if self.spec.outputs_rank { rank as i64 } else { 0 });
        }
    }

    fn push_difference(&mut self, before: &[Ranked], after: &[Ranked]) {
        if self.spec.is_keyed_by_rank() {
            for pair in before.iter().zip_longest(after.iter()) {
                match pair {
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
        before.iter().for_each(|old| self.push(RowKind::Delete, *old));
        after.iter().for_each(|new| self.push(RowKind::Insert, *new));
    }

    /// Outputs what the arrival or the retraction of the stored row `id` changes, and drops the rows that are then not needed.
    #[inline]
    fn apply_change(
        &mut self,
        slot: Slot,
        id: EntryId,
        is_retraction: bool,
        difference: &mut Difference,
    ) -> Result<()> {
        if is_retraction {
            self.rankings.values.recall_successors(slot, id)?;
        }
        if self.spec.window.is_none() {
            self.find_difference(slot, id, difference);
        }
        // A recalled row may have the id of one that has left the output's sources since.
        self.rankings.values.take_recalled().for_each(|id| _ = self.output.sources.remove(&id));
        if is_retraction {
            self.push_difference(&difference.with, &difference.without);
            self.rankings.values.remove(slot, id);
        } else {
            self.push_difference(&difference.without, &difference.with);
            self.rankings.values.trim(slot);
        }
        Ok(())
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
        let mut due = Due::until(time);
        while let Some(slots) = self.rankings.take_due(&mut due)? {
            for slot in slots {
                let RankedRows { rows, ranking, .. } = &self.rankings.values;
                for row in ranking.within(rows, slot, &self.spec.ranks).collect_vec() {
                    self.push(RowKind::Insert, row);
                    if self.output.is_full(ctx) {
                        self.emit(None, ctx)?;
                    }
                }
                self.rankings.remove(slot);
            }
            self.emit(None, ctx)?;
        }
        Ok(())
    }

    /// The stored row that the retraction at `row` of the batch means, if it is equal to none.
    #[cold]
    fn find_by_upsert_key(
        &mut self,
        slot: Slot,
        sort_key: &[u8],
        batch: &ChangeBatch,
        row: usize,
    ) -> Result<Option<EntryId>> {
        let Some(lookup) = &mut self.upsert_key else { return Ok(None) };
        let rankings = &mut self.rankings.values;
        let found = lookup.find(&mut rankings.rows, slot, batch, row)?;
        if found.is_some() || !rankings.has_shed(slot) {
            return Ok(found);
        }
        let wanted = lookup.keys_of(batch.slice(row, 1).rows().columns())?;
        let mut choose = |columns: &[ArrayRef], len| {
            let keys = lookup.keys_of(columns)?;
            Ok((0..len).find(|&index| keys.get(index) == wanted.get(0)))
        };
        // The row is nearly always where the retraction sorts, as when it only lacks a column that is new.
        match rankings.recall_first_where(slot, sort_key, &mut choose)? {
            None => rankings.recall_first_where(slot, &[], choose),
            found => Ok(found),
        }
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
        let mut difference = Difference::default();
        let now = ctx.processing_time();
        let mut unmatched = 0;
        if let Some(lookup) = &mut self.upsert_key {
            lookup.start_batch(&batch)?;
        }
        for row in 0..batch.len() {
            let (slot, is_new) = self.rankings.find_or_insert(keys.get(row));
            if !self.spec.retracts && !self.rankings.values.may_lead(slot, sort_keys.get(row)) {
                self.rankings.touch(slot, now);
                continue;
            }
            let bytes = rows.get(row, &mut buffer);
            let is_retraction = batch.kind(row).is_retraction();
            let changed = if is_retraction {
                match self.rankings.values.find(slot, sort_keys.get(row), bytes)? {
                    None => self.find_by_upsert_key(slot, sort_keys.get(row), &batch, row)?,
                    equal => equal,
                }
            } else {
                let id = self.rankings.values.add(slot, bytes);
                self.output.sources.insert(id, Source::Input(row));
                if let Some(lookup) = &self.upsert_key {
                    lookup.note_stored(&mut self.rankings.values.rows, id, row);
                }
                Some(id)
            };
            unmatched += usize::from(changed.is_none());
            if let Some(id) = changed {
                self.apply_change(slot, id, is_retraction, &mut difference)?;
            }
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

    fn repeat_result(&mut self, _: &StateContext, ctx: &mut Context<'_>) -> Result<()> {
        let spec = &self.spec;
        self.rankings.scan(|state, slots| {
            let RankedRows { rows, ranking, .. } = &state.values;
            let leaders =
                slots.iter().flat_map(|&slot| ranking.within(rows, slot, &spec.ranks)).collect_vec();
            for leaders in Room::BATCH.chunks(&leaders, |&(id, _)| rows.member(id).len()) {
                let stored = rows.codec.decode(leaders.iter().map(|&(id, _)| rows.member(id)))?;
                let ranks = leaders.iter().map(|&(_, rank)| if spec.outputs_rank { rank as i64 } else { 0 });
                let mut columns = stored[spec.order.len()..].to_vec();
                columns.push(Arc::new(Int64Array::from_iter_values(ranks)));
                ctx.emit(record_batch(spec.output.clone(), columns, leaders.len())?.into())?;
            }
            Ok(())
        })
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("boards", &mut self.rankings);
    }
}

#[cfg(test)]
mod tests {
    use arrow::compute::SortOptions;
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    fn top_two(function: RankFunction, outputs_rank: bool) -> Harness {
        top(function, 1..=2, outputs_rank, true)
    }

    fn top(
        function: RankFunction,
        ranks: RangeInclusive<u64>,
        outputs_rank: bool,
        retracts: bool,
    ) -> Harness {
        let spec = TopNSpec {
            input: schema("who STRING, n INT"),
            keys: Vec::new(),
            order: vec![(1, SortOptions::default().desc())],
            newest_wins_ties: false,
            function,
            ranks,
            outputs_rank,
            retracts,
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
    fn the_result_is_always_that_of_ranking_all_rows_anew() {
        use RankFunction::{DenseRank, Rank, RowNumber};
        let mut rng = SmallRng::seed_from_u64(1);
        let both = [false, true];
        for (function, ranks, outputs_rank, retracts) in
            itertools::iproduct!([RowNumber, Rank, DenseRank], [1..=1, 1..=3, 2..=4, 3..=3], both, both)
        {
            let mut op = top(function, ranks.clone(), outputs_rank, retracts);
            let mut rows = Vec::<(u8, u8)>::new();
            for _ in 0..50 {
                if retracts && !rows.is_empty() && rng.random_bool(0.4) {
                    let (who, n) = rows[rng.random_range(0..rows.len())];
                    rows.remove(rows.iter().position(|row| *row == (who, n)).unwrap());
                    op.push(&format!("-D[{who}, {n}]"));
                } else {
                    let (who, n) = (rng.random_range(0..4), rng.random_range(0..6));
                    rows.push((who, n));
                    op.push(&format!("+I[{who}, {n}]"));
                }
                let shown = rows.iter().enumerate().filter_map(|(place, &(who, n))| {
                    let better = rows.iter().map(|row| row.1).filter(|other| *other > n);
                    let rank = 1 + match function {
                        RowNumber => better.count() + rows[..place].iter().filter(|row| row.1 == n).count(),
                        Rank => better.count(),
                        DenseRank => better.unique().count(),
                    } as u64;
                    ranks.contains(&rank).then(|| format!("{who}, {n}, {}", rank * u64::from(outputs_rank)))
                });
                op.has_result(shown);
            }
        }
    }

    #[test]
    fn ties_share_a_rank() {
        let rows = "+I[a, 5] +I[b, 5] +I[c, 1]";
        top_two(RankFunction::Rank, true).push(rows).emits("+I[a, 5, 1] +I[b, 5, 1]");
        top_two(RankFunction::DenseRank, true).push(rows).emits("+I[a, 5, 1] +I[b, 5, 1] +I[c, 1, 2]");
    }
}
