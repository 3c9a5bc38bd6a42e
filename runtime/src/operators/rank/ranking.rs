//! Each key's rows in their order, and the ranks that follow from that.
//!
//! A row weighs one, except that under `DENSE_RANK` only the first of equal rows does. So a rank is the weight before a row, and
//! adding or removing a row moves all later ranks at once.

use std::ops::RangeInclusive;

use super::RankFunction;
use crate::state::{Bags, EntryId, RowCodec, Slot, Trees};

/// A row and its rank.
pub(super) type Ranked = (EntryId, u64);

pub(super) struct Ranking {
    function: RankFunction,
    pub(super) order: Trees<u32>,
}

/// A row's bytes start with its sort key. Its number is its place among equals.
pub(super) type Rows = Bags<1>;

#[inline]
pub(super) fn sort_key(rows: &Rows, id: EntryId) -> &[u8] {
    RowCodec::key_of(rows.member(id))
}

impl Ranking {
    pub(super) fn new(function: RankFunction) -> Self {
        Self { function, order: Trees::default() }
    }

    pub(super) fn insert(&mut self, rows: &Rows, slot: Slot, id: EntryId) {
        let place = |id: EntryId| (sort_key(rows, id), rows.value(id)[0]);
        let own = place(id);
        let next = self.order.first_where(slot, |other| place(other) > own);
        self.order.insert(slot, id, next, 1);
        if self.function == RankFunction::DenseRank {
            self.weigh(rows, id);
            if let Some(next) = next {
                self.weigh(rows, next);
            }
        }
    }

    pub(super) fn remove(&mut self, rows: &Rows, slot: Slot, id: EntryId) {
        let next = if self.function == RankFunction::DenseRank { self.order.next(id) } else { None };
        self.order.remove(slot, id);
        if let Some(next) = next {
            self.weigh(rows, next);
        }
    }

    #[inline]
    pub(super) fn rank(&self, rows: &Rows, slot: Slot, id: EntryId) -> u64 {
        let first = match self.function {
            RankFunction::RowNumber => id,
            _ => self.first_peer(rows, slot, sort_key(rows, id)).unwrap_or(id),
        };
        u64::from(self.order.weight_before(first)) + 1
    }

    /// The first row whose sort key is not before `key`.
    #[inline]
    pub(super) fn first_peer(&self, rows: &Rows, slot: Slot, key: &[u8]) -> Option<EntryId> {
        self.order.first_where(slot, |other| sort_key(rows, other) >= key)
    }

    /// The first row whose rank is `rank` or more.
    #[inline]
    pub(super) fn first_from(&self, rows: &Rows, slot: Slot, rank: u64) -> Option<Ranked> {
        let rank = rank.max(1);
        let id = self.order.beyond_weight(slot, u32::try_from(rank - 1).ok()?)?;
        if self.function == RankFunction::Rank && self.has_earlier_peer(rows, id) {
            return self.first_after_peers(rows, slot, id);
        }
        Some((id, rank))
    }

    /// The rows that have one of these `ranks`, in order.
    pub(super) fn within(
        &self,
        rows: &Rows,
        slot: Slot,
        ranks: &RangeInclusive<u64>,
    ) -> impl Iterator<Item = Ranked> {
        self.from(rows, self.first_from(rows, slot, *ranks.start()))
            .take_while(|(_, rank)| ranks.contains(rank))
    }

    /// The first row that would have a lower rank without `id`, if any would. So would all after it.
    #[inline]
    pub(super) fn first_pushed_by(&self, rows: &Rows, slot: Slot, (id, rank): Ranked) -> Option<Ranked> {
        match self.function {
            RankFunction::RowNumber => Some((self.order.next(id)?, rank + 1)),
            RankFunction::DenseRank if !self.is_alone(rows, id) => None,
            RankFunction::Rank | RankFunction::DenseRank => self.first_after_peers(rows, slot, id),
        }
    }

    /// The rows from `first` on, which is the first of its rank.
    #[inline]
    pub(super) fn from(&self, rows: &Rows, first: Option<Ranked>) -> impl Iterator<Item = Ranked> {
        let mut peers = 1;
        std::iter::successors(first, move |&(id, rank)| {
            let next = self.order.next(id)?;
            let step = match self.function {
                RankFunction::RowNumber => 1,
                _ if sort_key(rows, next) == sort_key(rows, id) => 0,
                RankFunction::Rank => peers,
                RankFunction::DenseRank => 1,
            };
            peers = if step == 0 { peers + 1 } else { 1 };
            Some((next, rank + step))
        })
    }

    /// Whether no other row has the sort key of `id`.
    pub(super) fn is_alone(&self, rows: &Rows, id: EntryId) -> bool {
        !self.has_earlier_peer(rows, id)
            && self.order.next(id).is_none_or(|next| sort_key(rows, next) != sort_key(rows, id))
    }

    fn first_after_peers(&self, rows: &Rows, slot: Slot, id: EntryId) -> Option<Ranked> {
        let later = self.order.first_where(slot, |other| sort_key(rows, other) > sort_key(rows, id))?;
        Some((later, u64::from(self.order.weight_before(later)) + 1))
    }

    fn has_earlier_peer(&self, rows: &Rows, id: EntryId) -> bool {
        self.order.previous(id).is_some_and(|previous| sort_key(rows, previous) == sort_key(rows, id))
    }

    fn weigh(&mut self, rows: &Rows, id: EntryId) {
        self.order.set_weight(id, u32::from(!self.has_earlier_peer(rows, id)));
    }
}
