//! The rows that a Top-N keeps of each key.
//!
//! The leaders are the rows up to the last rank wanted. The others are kept only if a leader may be retracted. A large key sheds
//! those, and recalls the best of them as leaders leave.

use arrow::array::{ArrayRef, AsArray};
use itertools::Itertools;

use super::ranking::{Ranked, Ranking, sort_key};
use super::{RankFunction, TopNSpec};
use crate::Result;
use crate::operators::sort::sort_codec;
use crate::state::{
    ByteStrings, Edit, EntryId, Extent, FEW_MEMBERS, Overflow, OverflowVisitor, PieceSink, Room, RowBags,
    RowCodec, Slot, SlotValues, ordered_bytes,
};

/// How many rows a key recalls at once when a leader has left.
const REFILL: Room = Room::of_rows(if cfg!(test) { 2 } else { 64 });

pub(super) struct RankedRows {
    pub(super) rows: RowBags<1>,
    pub(super) ranking: Ranking,
    function: RankFunction,
    last_rank: u64,
    keeps_others: bool,
    /// The number that the next row gets, which orders it among rows with an equal sort key.
    next_arrival: i64,
    /// What `next_arrival` changes by after each row: -1 if the newest row wins a tie, and otherwise 1.
    arrival_step: i64,
    /// The rows that have been shed, by sort key and arrival. A slot's summary there is `next_arrival` as it was then.
    overflow: Overflow,
    recalled: Vec<EntryId>,
}

impl RankedRows {
    pub(super) fn new(spec: &TopNSpec) -> Result<Self> {
        let codec = RowCodec::keyed(sort_codec(&spec.input, &spec.order)?, spec.order.len(), &spec.input);
        Ok(Self {
            rows: RowBags::listed(codec),
            ranking: Ranking::new(spec.function),
            function: spec.function,
            last_rank: *spec.ranks.end(),
            keeps_others: spec.retracts,
            next_arrival: 0,
            arrival_step: if spec.newest_wins_ties { -1 } else { 1 },
            overflow: Overflow::ordered_by(RowCodec::sorted_encoding()),
            recalled: Vec::new(),
        })
    }

    /// Where only leaders are kept: whether a row with this sort key may become one.
    #[inline]
    pub(super) fn may_lead(&self, slot: Slot, key: &[u8]) -> bool {
        let order = &self.ranking.order;
        u64::from(order.total(slot)) < self.last_rank
            || order.last(slot).is_none_or(|last| key <= sort_key(&self.rows, last))
    }

    #[inline]
    pub(super) fn add(&mut self, slot: Slot, row: &[u8]) -> EntryId {
        let id = self.rows.push_with(slot, row, [self.next_arrival]);
        self.next_arrival += self.arrival_step;
        self.ranking.insert(&self.rows, slot, id);
        id
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: Slot, id: EntryId) {
        self.ranking.remove(&self.rows, slot, id);
        self.rows.remove(id);
    }

    /// Drops the rows beyond the last rank, unless a retraction may bring them back.
    #[inline]
    pub(super) fn trim(&mut self, slot: Slot) {
        let mut next = if self.keeps_others { None } else { self.first_other(slot).map(|(id, _)| id) };
        while let Some(id) = next {
            next = self.ranking.order.next(id);
            self.remove(slot, id);
        }
    }

    /// The first of the rows that equal `row`.
    pub(super) fn find(&mut self, slot: Slot, key: &[u8], row: &[u8]) -> Result<Option<EntryId>> {
        let in_memory = self.find_in_memory(slot, key, row);
        let is_leader = |id| self.ranking.rank(&self.rows, slot, id) <= self.last_rank;
        if !self.has_shed(slot) || in_memory.is_some_and(is_leader) {
            return Ok(in_memory);
        }
        let codec = self.rows.codec.clone();
        let shed = self.recall_first_where(slot, key, |columns, len| {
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

    /// Recalls the rows that follow the leaders, as far as they may become leaders once the row `id` has left.
    #[inline]
    pub(super) fn recall_successors(&mut self, slot: Slot, id: EntryId) -> Result<()> {
        if !self.has_shed(slot) {
            return Ok(());
        }
        let rank = self.ranking.rank(&self.rows, slot, id);
        if rank > self.last_rank
            || (self.function == RankFunction::DenseRank && !self.ranking.is_alone(&self.rows, id))
        {
            return Ok(());
        }
        while let Some(floor) = self.overflow.floor(slot) {
            let is_settled = |(first, rank): Ranked| {
                let lacks_peers = self.function != RankFunction::RowNumber
                    && rank - 1 == self.last_rank
                    && floor.starts_with(sort_key(&self.rows, first));
                self.subkey(first)[..] < *floor && !lacks_peers
            };
            if self.first_other(slot).is_some_and(is_settled) {
                break;
            }
            let entries = self.overflow.take_first(slot, REFILL, |_| true)?;
            self.add_recalled(slot, &self.decode_entries(&entries.values)?)?;
        }
        Ok(())
    }

    fn find_in_memory(&mut self, slot: Slot, key: &[u8], row: &[u8]) -> Option<EntryId> {
        let peers = self.ranking.order.from(self.ranking.first_peer(&self.rows, slot, key));
        let mut peers = peers.take_while(|&id| sort_key(&self.rows, id) == key);
        let found = peers.by_ref().take(FEW_MEMBERS).find(|&id| self.rows.member(id) == row);
        let is_settled = found.is_some() || peers.next().is_none();
        drop(peers);
        if is_settled { found } else { self.rows.least_with_prefix(slot, row) }
    }

    /// The first row in memory that is no leader.
    #[inline]
    fn first_other(&self, slot: Slot) -> Option<Ranked> {
        self.ranking.first_from(&self.rows, slot, self.last_rank.checked_add(1)?)
    }

    /// Entries of the overflow as lists of one row each.
    fn decode_entries(&self, entries: &ByteStrings) -> Result<ArrayRef> {
        let list_type = self.rows.export(&[])?[0].data_type().clone();
        Ok(RowCodec::of_types([list_type]).decode(entries.iter())?.remove(0))
    }

    /// Adds rows from the overflow to the others, and returns them.
    fn add_recalled(&mut self, slot: Slot, lists: &ArrayRef) -> Result<Vec<EntryId>> {
        let ids = self.import_rows(&vec![slot; lists.len()], lists)?;
        self.recalled.extend(&ids);
        Ok(ids)
    }

    /// Stores and ranks exported rows.
    fn import_rows(&mut self, slots: &[Slot], lists: &ArrayRef) -> Result<Vec<EntryId>> {
        let mut ids = Vec::new();
        self.rows.import_entries(slots, lists, |rows, id, numbers, _| {
            *rows.value_mut(id) = numbers;
            ids.push(id);
        })?;
        ids.iter().for_each(|&id| self.ranking.insert(&self.rows, self.rows.slot_of(id), id));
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
        [sort_key(&self.rows, id), &ordered_bytes(self.rows.value(id)[0])].concat()
    }
}

impl SlotValues for RankedRows {
    fn grow(&mut self, slots: usize) {
        SlotValues::grow(&mut self.rows, slots);
    }

    fn clear(&mut self, slot: Slot) {
        self.ranking.order.clear(slot, self.rows.entries(slot));
        SlotValues::clear(&mut self.rows, slot);
        self.overflow.clear(slot);
    }

    fn memory_size(&self) -> usize {
        SlotValues::memory_size(&self.rows) + self.ranking.order.memory_size() + self.overflow.memory_size()
    }

    #[inline]
    fn peek(&self, slot: Slot) -> usize {
        self.rows.peek(slot)
    }

    fn write(&self, slots: &[(Slot, Extent)], sink: &mut PieceSink<'_>) -> Result<()> {
        self.rows.write(slots, sink)
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.rows.export(slots)
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        for id in self.import_rows(slots, &columns[0])? {
            self.pass_arrival(self.rows.value(id)[0] + self.arrival_step);
        }
        slots.iter().for_each(|&slot| self.trim(slot));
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
            let others = self.ranking.order.from(self.first_other(slot).map(|(id, _)| id));
            let ids = others.take_while(|&id| room.admits(self.rows.member(id).len())).collect_vec();
            if ids.is_empty() {
                self.overflow.set_summary(slot, &self.next_arrival.to_le_bytes());
                return Ok(());
            }
            let lists = self.rows.export_entries(&self.rows, &ids, std::iter::once)?;
            let lists = RowCodec::of_types([lists.data_type().clone()]).encode(&[lists])?;
            self.overflow.open(slot, position);
            for (index, id) in ids.into_iter().enumerate() {
                self.overflow.insert(slot, &self.subkey(id), lists.get(index))?;
                self.remove(slot, id);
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
