//! Joins one batch with the other side's rows, and stores it.
//!
//! A batch from one side cannot change which rows the other side holds. So the candidate pairs of many rows are gathered and
//! tested at once, as columns, and only the bookkeeping of who has a match goes row by row. A row whose key is large on the
//! other side is joined alone, with a chunk of those rows at a time.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use hashbrown::HashMap;
use itertools::Itertools;

use super::pairs::{Condition, Pair, can_match, side_by_side, with_recalled};
use super::side::{COPIES, MATCHES, NUMBERS, SideRows, TIME};
use super::{Join, JoinKind, JoinSpec};
use crate::operators::Context;
use crate::operators::upsert_key::{UpsertKeyLookup, report_unmatched};
use crate::state::{
    ByteStrings, EncodedRows, EntryId, KeyedState, ListWriter, Room, Slot, list_items, ordered_bytes, time_of,
};
use crate::{ChangeBatch, Result, RowKind};

pub(super) struct Probe<'a> {
    rules: Rules<'a>,
    state: &'a mut KeyedState<SideRows>,
    other: &'a mut KeyedState<SideRows>,
    upsert_key: Option<&'a mut UpsertKeyLookup>,
    condition: Option<&'a Condition>,
    batch: &'a ChangeBatch,
    /// For each row of the batch: its key, its bytes, the time that its entry gets, and whether it can match at all.
    keys: EncodedRows,
    rows: EncodedRows,
    times: &'a [i64],
    can_match: Option<NullBuffer>,
    /// The retractions that have found no row.
    unmatched: usize,
}

/// What a match means to the result.
#[derive(Clone, Copy)]
struct Rules<'a> {
    spec: &'a JoinSpec,
    /// The side that the batch is from.
    own: usize,
}

/// An input row that has been given its entry.
struct OwnRow {
    index: usize,
    slot: Slot,
    id: EntryId,
    change: RowKind,
    /// Whether the entry is not equal to the row, but has its upsert key. It is then what the output shows.
    is_recalled: bool,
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

impl<'a> Probe<'a> {
    pub(super) fn new(
        join: &'a mut Join,
        own: usize,
        batch: &'a ChangeBatch,
        times: &'a [i64],
    ) -> Result<Self> {
        let [left, right] = &mut join.sides;
        let (state, other) = if own == 0 { (left, right) } else { (right, left) };
        let keys = state.encode_keys(batch)?;
        if join.spec.inputs[own].retracts && !state.values.rows.overflow.is_unused() {
            let slots = (0..batch.len()).map(|row| state.find(keys.get(row))).collect_vec();
            let cutoff = state.ttl_cutoff();
            state
                .values
                .rows
                .recall_matching(&slots, batch.rows().columns(), |numbers| numbers[TIME] > cutoff)?;
        }
        let mut upsert_key = join.upsert_keys[own].as_mut();
        upsert_key.iter_mut().try_for_each(|lookup| lookup.start_batch(batch))?;
        Ok(Self {
            rules: Rules { spec: &join.spec, own },
            rows: state.values.rows.codec.encode(batch.rows().columns())?,
            can_match: can_match(&join.spec, own, batch),
            condition: join.condition.as_ref(),
            state,
            other,
            upsert_key,
            batch,
            keys,
            times,
            unmatched: 0,
        })
    }

    pub(super) fn run(mut self, ctx: &mut Context<'_>) -> Result<()> {
        let mut next_row = 0;
        while next_row < self.batch.len() {
            // Pairs are gathered up to a budget, so that a row with many matches does not multiply the batch.
            let first_row = next_row;
            let mut found = Candidates::default();
            let mut large = None;
            while next_row < self.batch.len()
                && found.pairs.len() < 2 * ctx.job().batch_size
                && found.bytes < Room::BYTES
            {
                let is_matchable = self.can_match.as_ref().is_none_or(|valid| valid.is_valid(next_row));
                if let Some(slot) = if is_matchable { self.other.find(self.keys.get(next_row)) } else { None }
                {
                    let partners = &self.other.values.rows;
                    if partners.size_of(slot) > Room::BYTES || partners.overflow.has_entries(slot) {
                        large = Some(slot);
                        break;
                    }
                    self.gather(next_row, slot, &mut found);
                }
                next_row += 1;
            }
            if next_row > first_row {
                self.join_run(first_row..next_row, &found, ctx)?;
            }
            if let Some(slot) = large {
                self.join_with_large(next_row, slot, ctx)?;
                next_row += 1;
            }
        }
        report_unmatched(self.unmatched, ctx);
        Ok(())
    }

    /// The times that the entry of a partner of `row` can have. An entry's time is its row's plus its side's reach.
    #[inline]
    fn partner_times(&self, row: usize) -> RangeInclusive<i64> {
        let own = self.rules.own;
        match self.rules.spec.timing.and_then(|timing| timing.reach) {
            Some(reach) => {
                self.times[row].saturating_sub(reach[own])..=self.times[row].saturating_add(reach[1 - own])
            }
            None => i64::MIN..=i64::MAX,
        }
    }

    /// Adds the pairs of `row` and the rows in the other side's `slot`.
    #[inline]
    fn gather(&self, row: usize, slot: Slot, found: &mut Candidates) {
        let partners = &self.other.values.rows;
        let times = self.partner_times(row);
        for id in partners.entries(slot).filter(|&id| times.contains(&partners.value(id)[TIME])) {
            let position = *found.positions.entry(id).or_insert_with(|| {
                found.entries.push(id);
                found.bytes += partners.member(id).len();
                found.entries.len() as u32 - 1
            });
            found.pairs.push((row as u32, position));
        }
    }

    fn join_run(
        &mut self,
        rows: std::ops::Range<usize>,
        found: &Candidates,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let own = self.rules.own;
        let partners = &self.other.values.rows;
        let others = partners.codec.decode(found.entries.iter().map(|&id| partners.member(id)))?;
        let tested = self
            .condition
            .map(|test| test.keep(own, self.batch.rows().columns(), &others, &found.pairs))
            .transpose()?;
        let mut pairs = tested.as_deref().unwrap_or(&found.pairs);
        let mut output = Output::default();
        for index in rows {
            let count = pairs.iter().take_while(|pair| pair.0 as usize == index).count();
            let mut matched = Cow::Borrowed(pairs.split_off(..count).unwrap_or_default());
            let Some(row) = self.enter(index)? else { continue };
            let mut shown = index as u32;
            if row.is_recalled {
                let stored = &self.state.values.rows;
                shown = (self.batch.len() + output.recalled.len()) as u32;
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
        let batch = with_recalled(self.batch, &self.state.values.rows.codec, &output.recalled)?;
        self.rules.emit(&batch, &others, output, ctx)
    }

    /// Joins one row with the rows in the other side's `slot`: first those that it has shed, and then those in memory.
    #[cold]
    fn join_with_large(&mut self, index: usize, slot: Slot, ctx: &mut Context<'_>) -> Result<()> {
        let Some(row) = self.enter(index)? else { return Ok(()) };
        let mut stored = ByteStrings::default();
        stored.push(self.state.values.rows.member(row.id));
        let shown = with_recalled(&self.batch.slice(0, 0), &self.state.values.rows.codec, &stored)?;
        let times = self.partner_times(index);
        let room = Room::of_rows(2 * ctx.job().batch_size);
        let mut matches = self.meet_shed(&row, &shown, slot, ctx)?;
        let mut next = self.other.values.rows.first(slot);
        while next.is_some() {
            let partners = &self.other.values.rows;
            let mut room = room;
            let mut ids = Vec::new();
            while let Some(id) = next.filter(|_| !room.is_spent()) {
                if times.contains(&partners.value(id)[TIME]) {
                    room.take(partners.member(id).len());
                    ids.push(id);
                }
                next = partners.next(id);
            }
            let mut chunk = ids.iter().map(|&id| (*partners.value(id), partners.member(id))).collect_vec();
            let (gained, changed) = self.meet_chunk(&row, &shown, &mut chunk, ctx)?;
            matches += gained;
            let numbers = chunk.into_iter().map(|(numbers, _)| numbers).collect_vec();
            ids.into_iter()
                .zip(numbers)
                .for_each(|(id, numbers)| *self.other.values.rows.value_mut(id) = numbers);
            if !changed.is_empty() {
                self.other.rewrite(slot);
            }
        }
        let mut output = Output::default();
        self.settle(&row, 0, matches, &mut output);
        self.rules.emit(&shown, &self.other.values.rows.codec.decode([])?, output, ctx)
    }

    /// Has a row meet those that the other side's `slot` has shed, and returns the number of its matches.
    fn meet_shed(
        &mut self,
        row: &OwnRow,
        shown: &ChangeBatch,
        slot: Slot,
        ctx: &mut Context<'_>,
    ) -> Result<i64> {
        let times = self.partner_times(row.index);
        let is_by_time = !self.rules.spec.inputs[1 - self.rules.own].retracts;
        let cutoff = self.other.ttl_cutoff();
        let mut matches = 0;
        let mut list = ListWriter::default();
        let mut next = Some(if is_by_time { ordered_bytes(*times.start()).to_vec() } else { Vec::new() });
        let is_in_reach = |subkey: &[u8]| !is_by_time || time_of(subkey) <= *times.end();
        while let Some(start) = next.filter(|start| is_in_reach(start)) {
            let room = Room::of_rows(2 * ctx.job().batch_size);
            let entries = self.other.values.rows.overflow.scan(slot, &start, room, is_in_reach)?;
            // Each partner, and the position of the entry that it is in.
            let rows = entries
                .values
                .iter()
                .enumerate()
                .flat_map(|(entry, rows)| list_items(rows).map(move |row| (row, entry)));
            let is_live = |((numbers, _), _): &(([i64; NUMBERS], _), _)| {
                !self.other.has_ttl() || numbers[TIME] > cutoff
            };
            let (mut chunk, homes): (Vec<_>, Vec<_>) = rows.filter(is_live).unzip();
            let (gained, changed) = self.meet_chunk(row, shown, &mut chunk, ctx)?;
            matches += gained;
            for entry in changed.into_iter().map(|position| homes[position]).dedup() {
                let rows =
                    homes.partition_point(|home| *home < entry)..homes.partition_point(|home| *home <= entry);
                chunk[rows].iter().for_each(|(numbers, row)| list.push(numbers, row));
                self.other.values.rows.overflow.replace(slot, entries.subkeys.get(entry), list.finish())?;
                self.other.rewrite(slot);
            }
            next = entries.next;
        }
        Ok(matches)
    }

    /// Has a row, which is all of `shown`, meet some `partners`, and emits what comes of that. Returns the number of its
    /// matches, and the positions of the partners whose numbers have to be saved again.
    fn meet_chunk(
        &self,
        row: &OwnRow,
        shown: &ChangeBatch,
        partners: &mut [([i64; NUMBERS], &[u8])],
        ctx: &mut Context<'_>,
    ) -> Result<(i64, Vec<usize>)> {
        ctx.job().cancel.check()?;
        let others = self.other.values.rows.codec.decode(partners.iter().map(|(_, row)| *row))?;
        let mut pairs = (0..partners.len() as u32).map(|position| (0, position)).collect_vec();
        if let Some(test) = self.condition {
            pairs = test.keep(self.rules.own, shown.rows().columns(), &others, &pairs)?;
        }
        let mut output = Output::default();
        let mut matches = 0;
        let mut changed = Vec::new();
        for (_, position) in pairs {
            let (partner, _) = &mut partners[position as usize];
            matches += partner[COPIES];
            changed.extend(
                self.rules.meet(row.change, 0, position, partner, &mut output).then_some(position as usize),
            );
        }
        self.rules.emit(shown, &others, output, ctx)?;
        Ok((matches, changed))
    }

    /// Finds or makes the entry of an input row. A retraction of a row that has expired, or never came, has none.
    #[inline]
    fn enter(&mut self, index: usize) -> Result<Option<OwnRow>> {
        let change = self.batch.kind(index);
        let (slot, _) = self.state.find_or_insert(self.keys.get(index));
        let rows = &mut self.state.values.rows;
        let id = rows.entry(slot, self.rows.get(index));
        if !change.is_retraction() {
            if let Some(lookup) = &self.upsert_key {
                lookup.note_stored(rows, id, index);
            }
        } else if rows.value(id)[COPIES] == 0 {
            rows.remove(id);
            let stored = self
                .upsert_key
                .as_mut()
                .map(|lookup| lookup.find(rows, slot, self.batch, index))
                .transpose()?
                .flatten();
            if stored.is_none() {
                self.unmatched += 1;
                self.keep_or_remove(slot, index);
            }
            return Ok(stored.map(|id| OwnRow { index, slot, id, change, is_recalled: true }));
        }
        Ok(Some(OwnRow { index, slot, id, change, is_recalled: false }))
    }

    /// Stores the change of a row that has met all its partners, and shows it if it is a result by itself.
    #[inline]
    fn settle(&mut self, row: &OwnRow, shown: u32, matches: i64, output: &mut Output) {
        if self.rules.shows(self.rules.own, matches > 0) {
            output.push(row.change, Some(shown), None, matches > 0, 1);
        }
        let time = self.times[row.index];
        self.state.values.change(row.slot, row.id, delta_of(row.change), matches, time);
        if self.state.values.rows.value(row.id)[COPIES] == 0 {
            self.state.values.rows.remove(row.id);
        }
        self.keep_or_remove(row.slot, row.index);
    }

    /// Frees a key without rows. Any other has its timer or its TTL set for the input row at `index`.
    #[inline]
    fn keep_or_remove(&mut self, slot: Slot, index: usize) {
        match self.state.values.rows.has_rows(slot) {
            false => self.state.remove(slot),
            true if self.rules.spec.timing.is_some() => self.state.set_timer(slot, self.times[index]),
            true => self.state.touch(slot, self.times[index]),
        }
    }
}

impl Rules<'_> {
    /// Whether a row of `side` is a result by itself now. A timed join shows that a row has no match only when it can get none.
    #[inline]
    fn shows(self, side: usize, has_match: bool) -> bool {
        self.spec.kind.shows_alone(side, has_match) && (has_match || self.spec.timing.is_none())
    }

    /// Notes in the numbers of the partner at `position` that the row `shown` matches it, and adds what that changes to the
    /// output. Returns whether those numbers have to be saved again.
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
        partner[MATCHES] += delta_of(change);
        let flips = had_match != (partner[MATCHES] > 0);
        if flips && self.shows(other, had_match) {
            output.push(RowKind::Delete, None, Some(position), had_match, copies);
        }
        if matches!(kind, JoinKind::Pairs { .. }) {
            output.push(change, Some(shown), Some(position), true, copies);
        }
        if flips && self.shows(other, !had_match) {
            output.push(RowKind::Insert, None, Some(position), !had_match, copies);
        }
        // Unless a match can be retracted, only the first one makes a difference.
        (flips || self.spec.inputs[self.own].retracts)
            && (kind.shows_alone(other, true) || kind.shows_alone(other, false))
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

#[inline]
fn delta_of(change: RowKind) -> i64 {
    if change.is_retraction() { -1 } else { 1 }
}
