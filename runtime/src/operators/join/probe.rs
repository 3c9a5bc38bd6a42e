//! Joins one batch with the other side's rows pair by pair, and stores it.
//!
//! A batch from one side cannot change which rows the other side holds. So the candidate pairs of many rows are gathered and
//! tested at once, as columns, and only the bookkeeping of who has a match goes row by row. A row that has too many candidates
//! for that is joined alone, with a chunk of them at a time.
//!
//! Where the other side is sorted, a row meets only a span of a large key's rows.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use arrow::array::ArrayRef;
use hashbrown::HashMap;
use itertools::Itertools;

use super::comparison::{NULL_KEY, Truth};
use super::pairs::{Condition, Pair, side_by_side, with_recalled};
use super::side::{COPIES, MATCHES, NUMBERS, SideRows, TIME};
use super::span::{Span, visit};
use super::store::{OwnRow, Store, delta_of};
use super::{JoinKind, JoinSpec};
use crate::operators::Context;
use crate::state::{ByteStrings, EntryId, KeyedState, Room, Slot};
use crate::{ChangeBatch, Result, RowKind};

pub(super) struct Probe<'a, 'b> {
    rules: Rules<'a>,
    store: &'b mut Store<'a>,
    other: &'b mut KeyedState<SideRows>,
    condition: Option<&'b Condition>,
    /// The sort key of each row of the batch, if the sides are sorted by a comparison.
    sort_keys: ByteStrings,
    /// For each row, whether it and another undo each other. It is empty until a row meets a large key.
    is_undone: Vec<bool>,
}

/// What a match means to the result.
#[derive(Clone, Copy)]
struct Rules<'a> {
    spec: &'a JoinSpec,
    /// The side that the batch is from.
    own: usize,
}

/// A run of input rows, and the other side's rows that they may match.
#[derive(Default)]
struct Candidates {
    /// An input row and a position in `entries`, by input row. Their keys are equal, and nothing else has been tested.
    pairs: Vec<Pair>,
    /// The other side's rows. Each is listed once, however many input rows it may match.
    entries: Vec<EntryId>,
    positions: HashMap<EntryId, u32>,
    bytes: usize,
}

/// Output rows: an input row or NULLs, a candidate or NULLs, and a mark.
#[derive(Default)]
struct Output {
    kinds: Vec<RowKind>,
    own: Vec<Option<u32>>,
    other: Vec<Option<u32>>,
    marks: Vec<bool>,
    /// The stored rows that are retracted in place of input rows. `own` counts them after the batch's rows.
    recalled: ByteStrings,
}

impl<'a, 'b> Probe<'a, 'b> {
    pub(super) fn new(
        store: &'b mut Store<'a>,
        other: &'b mut KeyedState<SideRows>,
        condition: Option<&'b Condition>,
    ) -> Result<Self> {
        let rules = Rules { spec: store.spec, own: store.own };
        let sort_keys = store.state.values.sort_keys_of(store.batch)?;
        Ok(Self { rules, store, other, condition, sort_keys, is_undone: Vec::new() })
    }

    pub(super) fn run(mut self, ctx: &mut Context<'_>) -> Result<()> {
        let len = self.store.batch.len();
        let room = Room::of_rows(2 * ctx.job().batch_size);
        let partners = self.store.partners(self.other);
        let mut next_row = 0;
        while next_row < len {
            // Pairs are gathered up to a budget, so that a row with many matches does not multiply the batch.
            let first_row = next_row;
            let mut found = Candidates::default();
            let mut alone = None;
            while next_row < len && found.pairs.len() < 2 * ctx.job().batch_size && found.bytes < Room::BYTES
            {
                if let Some(slot) = partners[next_row]
                    && !self.gather(next_row, slot, room, &mut found)?
                {
                    alone = Some(slot);
                    break;
                }
                next_row += 1;
            }
            if next_row > first_row {
                self.join_run(first_row..next_row, &found, ctx)?;
            }
            match alone {
                Some(_) if self.is_idle_update(next_row) => next_row += 2,
                Some(slot) => {
                    self.join_alone(next_row, slot, room, ctx)?;
                    next_row += 1;
                }
                None => {}
            }
        }
        Ok(())
    }

    /// See [`Store::is_idle_update`]. The new row must not be one that a later retraction undoes.
    #[inline]
    fn is_idle_update(&mut self, row: usize) -> bool {
        self.is_undone.get(row + 1) != Some(&true) && self.store.is_idle_update(row)
    }

    /// Adds the pairs of `row` and the rows in the other side's `slot`, unless the row has to be joined alone. Returns whether it
    /// has.
    #[inline]
    fn gather(&mut self, row: usize, slot: Slot, mut room: Room, found: &mut Candidates) -> Result<bool> {
        let is_large = self.other.values.is_large(slot);
        if is_large && self.is_undone.is_empty() {
            self.find_undone(row);
        }
        if self.is_undone.get(row) == Some(&true) {
            return Ok(true);
        }
        let partners = &self.other.values.rows;
        if partners.overflow.has_entries(slot) {
            return Ok(false);
        }
        if !is_large || !self.other.values.is_sorted() {
            if partners.size_of(slot) > Room::BYTES {
                return Ok(false);
            }
            let times = self.partner_times(row);
            let ids = partners.entries(slot).filter(|&id| times.contains(&partners.value(id)[TIME]));
            ids.for_each(|id| found.add(row, id, partners.member(id)));
            return Ok(true);
        }
        // A retraction may stand for a row with another sort key.
        if self.store.batch.kind(row).is_retraction() {
            return Ok(false);
        }
        self.other.values.sort(&[slot])?;
        let other = &self.other.values;
        let spans = self.spans(row, &self.sort_keys, row);
        let within = || spans.iter().flat_map(|span| other.within(slot, span));
        let fits = within().all(|id| room.admits(other.rows.member(id).len()));
        if fits {
            within().for_each(|id| found.add(row, id, other.rows.member(id)));
        }
        Ok(fits)
    }

    /// Finds the rows from `first` on that the batch itself retracts again, and those retractions. Each would fan out for nothing.
    #[cold]
    fn find_undone(&mut self, first: usize) {
        let Store { batch, rows, .. } = &*self.store;
        self.is_undone = vec![false; batch.len()];
        if batch.kinds().is_none() {
            return;
        }
        let mut added = HashMap::new();
        for index in first..batch.len() {
            if !batch.kind(index).is_retraction() {
                added.insert(rows.get(index), index);
            } else if let Some(earlier) = added.remove(rows.get(index)) {
                self.is_undone[earlier] = true;
                self.is_undone[index] = true;
            }
        }
    }

    /// The times that the entry of a partner of `row` can have. An entry's time is its row's plus its side's reach.
    #[inline]
    fn partner_times(&self, row: usize) -> RangeInclusive<i64> {
        let own = self.rules.own;
        let time = self.store.times[row];
        match self.rules.spec.timing.and_then(|timing| timing.reach) {
            Some(reach) => time.saturating_sub(reach[own])..=time.saturating_add(reach[1 - own]),
            None => i64::MIN..=i64::MAX,
        }
    }

    /// Where the partners of `row` can be. Its sort key, if it has one, is at `position` among `sort_keys`.
    fn spans(&self, row: usize, sort_keys: &ByteStrings, position: usize) -> Vec<Span> {
        let Some(comparison) = &self.rules.spec.comparison else {
            let is_by_time = self.other.values.is_sorted();
            return vec![if is_by_time { Span::of_times(self.partner_times(row)) } else { Span::default() }];
        };
        // Rows of several operands are compared here. Without a NULL in either, they are equal or they are not.
        match (sort_keys.get(position), comparison.truth) {
            (NULL_KEY, _) => vec![Span::default()],
            (_, Truth::Unknown) => vec![Span::of_key(NULL_KEY)],
            (key, Truth::True | Truth::NotFalse) => vec![Span::of_key(NULL_KEY), Span::of_key(key)],
        }
    }

    fn join_run(&mut self, rows: Range<usize>, found: &Candidates, ctx: &mut Context<'_>) -> Result<()> {
        let own = self.rules.own;
        let batch = self.store.batch;
        let partners = &self.other.values.rows;
        let others = partners.codec.decode(found.entries.iter().map(|&id| partners.member(id)))?;
        let tested = self
            .condition
            .map(|test| test.keep(own, batch.rows().columns(), &others, &found.pairs))
            .transpose()?;
        let mut pairs = tested.as_deref().unwrap_or(&found.pairs);
        let mut output = Output::default();
        let mut next_to_enter = rows.start;
        for index in rows.clone() {
            if self.is_undone.get(index) == Some(&true) {
                self.store.pass_over();
                continue;
            }
            let count = pairs.iter().take_while(|pair| pair.0 as usize == index).count();
            let mut matched = Cow::Borrowed(pairs.split_off(..count).unwrap_or_default());
            if index + 1 < rows.end && self.is_idle_update(index) {
                next_to_enter = index + 2;
            }
            if index < next_to_enter {
                continue;
            }
            let Some(row) = self.store.enter(index)? else { continue };
            let mut shown = index as u32;
            if row.is_recalled {
                let stored = &self.store.state.values.rows;
                shown = (batch.len() + output.recalled.len()) as u32;
                output.recalled.push(stored.member(row.id));
                if let Some(test) = self.condition {
                    let columns = stored.codec.decode([stored.member(row.id)])?;
                    matched = test.keep(own, &columns, &others, &found.pairs_as_first_row(index))?.into();
                }
            }
            let mut matches = 0;
            for &(_, position) in matched.iter() {
                let entry = found.entries[position as usize];
                let partner = self.other.values.rows.value_mut(entry);
                matches += partner[COPIES];
                if self.rules.meet(row.change, shown, position, partner, &mut output) {
                    self.other.rewrite(self.other.values.rows.slot_of(entry));
                }
            }
            self.settle(&row, shown, matches, &mut output);
        }
        let batch = with_recalled(batch, &self.store.state.values.rows.codec, &output.recalled)?;
        self.rules.emit(&batch, &others, output, ctx)
    }

    /// Joins one row with the rows in the other side's `slot`, as many at a time as fit into `room`.
    #[cold]
    fn join_alone(&mut self, index: usize, slot: Slot, room: Room, ctx: &mut Context<'_>) -> Result<()> {
        let Some(row) = self.store.enter(index)? else { return Ok(()) };
        let side = &self.store.state.values;
        let mut stored = ByteStrings::default();
        stored.push(side.rows.member(row.id));
        let shown = with_recalled(&self.store.batch.slice(0, 0), &side.rows.codec, &stored)?;
        let Self { rules, condition, .. } = *self;
        let codec = self.other.values.rows.codec.clone();
        let mut matches = 0;
        for span in self.spans(index, &side.sort_keys_of(&shown)?, 0) {
            visit(self.other, slot, &span, room, |partners| {
                ctx.job().cancel.check()?;
                let others = codec.decode(partners.iter().map(|partner| partner.bytes))?;
                let mut pairs = (0..partners.len() as u32).map(|position| (0, position)).collect_vec();
                if let Some(test) = condition {
                    pairs = test.keep(rules.own, shown.rows().columns(), &others, &pairs)?;
                }
                let mut output = Output::default();
                for (_, position) in pairs {
                    let partner = &mut partners[position as usize].numbers;
                    matches += partner[COPIES];
                    rules.meet(row.change, 0, position, partner, &mut output);
                }
                rules.emit(&shown, &others, output, ctx)
            })?;
        }
        let mut output = Output::default();
        self.settle(&row, 0, matches, &mut output);
        rules.emit(&shown, &codec.decode([])?, output, ctx)
    }

    /// Stores the change of a row that has met all its partners, and shows it if it is a result by itself.
    #[inline]
    fn settle(&mut self, row: &OwnRow, shown: u32, matches: i64, output: &mut Output) {
        if self.rules.spec.shows_now(self.rules.own, matches > 0) {
            output.push(row.change, Some(shown), None, matches > 0, 1);
        }
        self.store.settle(row, matches);
    }
}

impl Rules<'_> {
    /// Notes in the numbers of the partner at `position` that the row `shown` matches it, and adds what that changes to the
    /// output. Returns whether those numbers have changed.
    #[inline]
    fn meet(
        self,
        change: RowKind,
        shown: u32,
        position: u32,
        partner: &mut [i64; NUMBERS],
        output: &mut Output,
    ) -> bool {
        let other = 1 - self.own;
        let kind = self.spec.kind;
        let copies = partner[COPIES];
        let had_match = partner[MATCHES] > 0;
        // Unless a match can be retracted, only the first one makes a difference.
        let counts = (!had_match || self.spec.inputs[self.own].retracts)
            && (kind.shows_alone(other, true) || kind.shows_alone(other, false));
        if counts {
            partner[MATCHES] += delta_of(change);
        }
        let flips = had_match != (partner[MATCHES] > 0);
        if flips && self.spec.shows_now(other, had_match) {
            output.push(RowKind::Delete, None, Some(position), had_match, copies);
        }
        if matches!(kind, JoinKind::Pairs { .. }) {
            output.push(change, Some(shown), Some(position), true, copies);
        }
        if flips && self.spec.shows_now(other, !had_match) {
            output.push(RowKind::Insert, None, Some(position), !had_match, copies);
        }
        counts
    }

    fn emit(
        self,
        batch: &ChangeBatch,
        others: &[ArrayRef],
        output: Output,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        if output.kinds.is_empty() {
            return Ok(());
        }
        let sides = side_by_side(self.own, batch, others, [output.own.into(), output.other.into()])?;
        self.spec.emit(sides, output.kinds, output.marks, ctx)
    }
}

impl Candidates {
    /// Adds the pair of `row` and the other side's entry `id`, which has these `bytes`.
    #[inline]
    fn add(&mut self, row: usize, id: EntryId, bytes: &[u8]) {
        let position = *self.positions.entry(id).or_insert_with(|| {
            self.entries.push(id);
            self.bytes += bytes.len();
            self.entries.len() as u32 - 1
        });
        self.pairs.push((row as u32, position));
    }

    /// The pairs of one input row, renumbered for a batch of that row alone.
    fn pairs_as_first_row(&self, row: usize) -> Vec<Pair> {
        let later = &self.pairs[self.pairs.partition_point(|pair| (pair.0 as usize) < row)..];
        later.iter().take_while(|pair| pair.0 as usize == row).map(|pair| (0, pair.1)).collect()
    }
}

impl Output {
    #[inline]
    fn push(&mut self, kind: RowKind, own: Option<u32>, other: Option<u32>, mark: bool, copies: i64) {
        for _ in 0..copies {
            self.kinds.push(kind);
            self.own.push(own);
            self.other.push(other);
            self.marks.push(mark);
        }
    }
}
