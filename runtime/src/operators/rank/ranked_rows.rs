//! Each key's rows in their order.
//!
//! The leaders, which are the rows up to the last rank wanted, are a short sorted vector. The others are kept only
//! if a leader may be retracted, and then in a tree. A large key sheds those, and recalls the best of them as leaders leave.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray};
use itertools::Itertools;

use super::{RankFunction, TopNSpec};
use crate::Result;
use crate::operators::sort::sort_codec;
use crate::state::{
    ByteStrings, Edit, EntryId, Overflow, OverflowVisitor, Room, RowBags, RowCodec, Slot, SlotValues,
    ordered_bytes, vec_size,
};

/// How many rows a key recalls at once when a leader has left.
const REFILL: Room = Room::of_rows(if cfg!(test) { 2 } else { 64 });

pub(super) struct RankedRows {
    /// A row's bytes start with its sort key. Its number is its place among equals.
    pub(super) rows: RowBags<1>,
    leaders: Vec<Vec<EntryId>>,
    others: BTreeMap<(Slot, Box<[u8]>, i64), EntryId>,
    function: RankFunction,
    last_rank: u64,
    keeps_others: bool,
    /// The number that the next row gets, which orders it among rows with an equal sort key.
    next_arrival: i64,
    /// What `next_arrival` changes by after each row: -1 if the newest row wins a tie, and otherwise 1.
    arrival_step: i64,
    /// Rows that have left the ranking, but are still readable until [`sweep`](Self::sweep).
    dropped: Vec<EntryId>,
    /// The rows that have been shed, by sort key and arrival. A slot's summary there is `next_arrival` as it was then.
    overflow: Overflow,
    recalled: Vec<EntryId>,
}

impl RankedRows {
    pub(super) fn new(spec: &TopNSpec) -> Result<Self> {
        let codec = RowCodec::keyed(sort_codec(&spec.input, &spec.order)?, spec.order.len(), &spec.input);
        Ok(Self {
            rows: RowBags::listed(codec),
            leaders: Vec::new(),
            others: BTreeMap::new(),
            function: spec.function,
            last_rank: *spec.ranks.end(),
            keeps_others: spec.retracts,
            next_arrival: 0,
            arrival_step: if spec.newest_wins_ties { -1 } else { 1 },
            dropped: Vec::new(),
            overflow: Overflow::ordered_by(RowCodec::sorted_encoding()),
            recalled: Vec::new(),
        })
    }

    pub(super) fn leaders(&self, slot: Slot) -> &[EntryId] {
        &self.leaders[slot as usize]
    }

    /// The leaders, each with its rank.
    pub(super) fn ranked(&self, slot: Slot) -> impl Iterator<Item = (EntryId, u64)> {
        let leaders = &self.leaders[slot as usize];
        let mut rank = 0;
        leaders.iter().enumerate().map(move |(index, &id)| {
            rank = match self.function {
                RankFunction::RowNumber => index as u64 + 1,
                _ if index > 0 && self.sort_key(leaders[index - 1]) == self.sort_key(id) => rank,
                RankFunction::Rank => index as u64 + 1,
                RankFunction::DenseRank => rank + 1,
            };
            (id, rank)
        })
    }

    /// Whether a row with this sort key may be, or become, a leader.
    #[inline]
    pub(super) fn may_lead(&self, slot: Slot, sort_key: &[u8]) -> bool {
        let leaders = &self.leaders[slot as usize];
        !self.is_full(slot) || leaders.last().is_none_or(|&last| sort_key <= self.sort_key(last))
    }

    /// Adds a row that [may lead](Self::may_lead), or any row if the input may retract.
    pub(super) fn add(&mut self, slot: Slot, row: &[u8], may_lead: bool) -> EntryId {
        let id = self.rows.push_with(slot, row, [self.next_arrival]);
        self.next_arrival += self.arrival_step;
        self.place(slot, id, may_lead);
        id
    }

    /// The first of the rows that equal `row`.
    pub(super) fn find(&mut self, slot: Slot, sort_key: &[u8], row: &[u8]) -> Result<Option<EntryId>> {
        let is_equal = |id: &EntryId| self.rows.member(*id) == row;
        if let Some(leader) = self.leaders[slot as usize].iter().copied().find(is_equal) {
            return Ok(Some(leader));
        }
        let peers = self.others.range((slot, sort_key.into(), i64::MIN)..=(slot, sort_key.into(), i64::MAX));
        let in_memory = peers.map(|(_, &id)| id).find(is_equal);
        if !self.has_shed(slot) {
            return Ok(in_memory);
        }
        let codec = self.rows.codec.clone();
        let shed = self.recall_first_where(slot, sort_key, |columns, len| {
            let rows = codec.encode(columns)?;
            Ok((0..len).find(|&index| rows.get(index) == row))
        })?;
        Ok(in_memory.into_iter().chain(shed).min_by_key(|&id| self.rows.value(id)[0]))
    }

    pub(super) fn has_shed(&self, slot: Slot) -> bool {
        self.overflow.has_entries(slot)
    }

    /// Recalls the first shed row whose sort key starts with `prefix`, and that `choose` picks among the columns of some rows.
    pub(super) fn recall_first_where(
        &mut self,
        slot: Slot,
        prefix: &[u8],
        mut choose: impl FnMut(&[ArrayRef], usize) -> Result<Option<usize>>,
    ) -> Result<Option<EntryId>> {
        let mut next = Some(prefix.to_vec());
        let mut room = REFILL;
        while let Some(start) = next.filter(|next| next.starts_with(prefix)) {
            let entries = self.overflow.scan(slot, &start, room, |subkey| subkey.starts_with(prefix))?;
            let lists = self.decode_entries(&entries.values)?;
            if let Some(index) =
                choose(&lists.as_list::<i32>().values().as_struct().columns()[1..], lists.len())?
            {
                self.overflow.remove(slot, entries.subkeys.get(index))?;
                return Ok(self.add_recalled(slot, &lists.slice(index, 1))?.first().copied());
            }
            next = entries.next;
            room = Room::BATCH;
        }
        Ok(None)
    }

    /// The rows that have been recalled since the last call.
    #[inline]
    pub(super) fn take_recalled(&mut self) -> impl Iterator<Item = EntryId> {
        self.recalled.drain(..)
    }

    /// Takes a row out of its key's ranking.
    pub(super) fn retract(&mut self, slot: Slot, id: EntryId) -> Result<()> {
        self.dropped.push(id);
        match self.leaders[slot as usize].iter().position(|&leader| leader == id) {
            Some(index) => {
                self.leaders[slot as usize].remove(index);
                self.refill(slot)?;
            }
            None => drop(self.others.remove(&self.tree_key(slot, id))),
        }
        Ok(())
    }

    pub(super) fn sweep(&mut self) {
        self.dropped.drain(..).for_each(|id| self.rows.remove(id));
    }

    fn place(&mut self, slot: Slot, id: EntryId, may_lead: bool) {
        if !may_lead {
            self.others.insert(self.tree_key(slot, id), id);
            return;
        }
        let order = |id: EntryId| (self.sort_key(id), self.rows.value(id)[0]);
        let own = order(id);
        let index = self.leaders[slot as usize].partition_point(|&other| order(other) < own);
        self.leaders[slot as usize].insert(index, id);
        self.trim(slot);
    }

    /// Takes the rows beyond the last rank off the leaders, and says whether there were any.
    fn trim(&mut self, slot: Slot) -> bool {
        if self.leaders[slot as usize].len() as u64 <= self.last_rank {
            return false;
        }
        let leading = match self.function {
            RankFunction::RowNumber => self.last_rank as usize,
            _ => self.ranked(slot).take_while(|(_, rank)| *rank <= self.last_rank).count(),
        };
        let trailing = self.leaders[slot as usize].len() - leading;
        for _ in 0..trailing {
            match self.leaders[slot as usize].pop() {
                Some(id) if self.keeps_others => drop(self.others.insert(self.tree_key(slot, id), id)),
                id => self.dropped.extend(id),
            }
        }
        trailing > 0
    }

    fn refill(&mut self, slot: Slot) -> Result<()> {
        loop {
            let best =
                self.others.range((slot, Box::default(), i64::MIN)..).next().filter(|(key, _)| key.0 == slot);
            let best = best.map(|(key, &id)| (key.clone(), id));
            if self
                .overflow
                .floor(slot)
                .is_some_and(|floor| best.as_ref().is_none_or(|(_, id)| *floor < self.subkey(*id)[..]))
            {
                let entries = self.overflow.take_first(slot, REFILL, |_| true)?;
                self.add_recalled(slot, &self.decode_entries(&entries.values)?)?;
                continue;
            }
            let Some((key, id)) = best else { return Ok(()) };
            self.others.remove(&key);
            self.leaders[slot as usize].push(id);
            if self.trim(slot) {
                return Ok(());
            }
        }
    }

    /// Entries of the overflow as lists of one row each.
    fn decode_entries(&self, entries: &ByteStrings) -> Result<ArrayRef> {
        let list_type = self.rows.export(&[])?[0].data_type().clone();
        Ok(RowCodec::of_types([list_type]).decode(entries.iter())?.remove(0))
    }

    /// Adds rows from the overflow to the others, and returns them.
    fn add_recalled(&mut self, slot: Slot, lists: &ArrayRef) -> Result<Vec<EntryId>> {
        let ids = self.import_rows(&vec![slot; lists.len()], lists)?;
        for &id in &ids {
            self.others.insert(self.tree_key(slot, id), id);
        }
        self.recalled.extend(&ids);
        Ok(ids)
    }

    /// Stores exported rows without ranking them.
    fn import_rows(&mut self, slots: &[Slot], lists: &ArrayRef) -> Result<Vec<EntryId>> {
        let mut ids = Vec::new();
        self.rows.import_entries(slots, lists, |rows, id, numbers, _| {
            *rows.value_mut(id) = numbers;
            ids.push(id);
        })?;
        Ok(ids)
    }

    /// Makes sure that the next row comes after one that had `arrival` as the next number.
    fn pass_arrival(&mut self, arrival: i64) {
        self.next_arrival = if self.arrival_step > 0 {
            self.next_arrival.max(arrival)
        } else {
            self.next_arrival.min(arrival)
        };
    }

    fn subkey(&self, id: EntryId) -> Vec<u8> {
        [self.sort_key(id), &ordered_bytes(self.rows.value(id)[0])].concat()
    }

    /// Whether a row after all the leaders would be beyond the last rank.
    fn is_full(&self, slot: Slot) -> bool {
        match self.function {
            RankFunction::DenseRank => {
                self.ranked(slot).last().is_some_and(|(_, rank)| rank >= self.last_rank)
            }
            _ => self.leaders[slot as usize].len() as u64 >= self.last_rank,
        }
    }

    #[inline]
    fn sort_key(&self, id: EntryId) -> &[u8] {
        RowCodec::key_of(self.rows.member(id))
    }

    fn tree_key(&self, slot: Slot, id: EntryId) -> (Slot, Box<[u8]>, i64) {
        (slot, self.sort_key(id).into(), self.rows.value(id)[0])
    }
}

impl SlotValues for RankedRows {
    fn grow(&mut self, slots: usize) {
        SlotValues::grow(&mut self.rows, slots);
        self.leaders.resize_with(slots, Vec::new);
    }

    fn clear(&mut self, slot: Slot) {
        if self.keeps_others {
            for id in self.rows.entries(slot) {
                self.others.remove(&(
                    slot,
                    RowCodec::key_of(self.rows.member(id)).into(),
                    self.rows.value(id)[0],
                ));
            }
        }
        self.leaders[slot as usize].clear();
        SlotValues::clear(&mut self.rows, slot);
        self.overflow.clear(slot);
    }

    fn memory_size(&self) -> usize {
        // 96 bytes is an estimate for one entry of the tree, with a sort key of a few columns. A key's leaders are a vector of
        // their own, whose room for 4 is taken to be typical.
        let leaders = vec_size(&self.leaders) + self.leaders.len() * size_of::<[EntryId; 4]>();
        SlotValues::memory_size(&self.rows) + leaders + self.others.len() * 96 + self.overflow.memory_size()
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.rows.export(slots)
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        for id in self.import_rows(slots, &columns[0])? {
            let slot = self.rows.slot_of(id);
            self.pass_arrival(self.rows.value(id)[0] + self.arrival_step);
            self.place(slot, id, self.may_lead(slot, self.sort_key(id)));
        }
        self.sweep();
        Ok(())
    }

    fn overflows(&mut self, visit: &mut OverflowVisitor<'_>) {
        if self.keeps_others {
            visit(0, &mut self.overflow);
        }
    }

    fn sheddable_size(&self, slot: Slot) -> usize {
        self.rows.size_of(slot)
    }

    fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
        loop {
            let mut room = Room::BATCH;
            let others =
                self.others.range((slot, Box::default(), i64::MIN)..).take_while(|(key, _)| key.0 == slot);
            let ids = others
                .map(|(_, &id)| id)
                .take_while(|&id| room.admits(self.rows.member(id).len()))
                .collect_vec();
            if ids.is_empty() {
                self.overflow.set_summary(slot, &self.next_arrival.to_le_bytes());
                return Ok(());
            }
            let lists = self.rows.export_entries(&self.rows, &ids, std::iter::once)?;
            let lists = RowCodec::of_types([lists.data_type().clone()]).encode(&[lists])?;
            self.overflow.open(slot, position);
            for (index, id) in ids.into_iter().enumerate() {
                self.overflow.insert(slot, &self.subkey(id), lists.get(index))?;
                self.others.remove(&self.tree_key(slot, id));
                self.rows.remove(id);
            }
        }
    }

    fn resume(&mut self, slot: Slot) -> Result<()> {
        if let Some(&arrival) = self.overflow.summary(slot).first_chunk() {
            self.pass_arrival(i64::from_le_bytes(arrival));
        }
        Ok(())
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        self.rows.adapt(columns, edit)
    }
}
