//! A set of byte strings for each slot, in the order of insertion, each with `N` numbers such as a count.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::Slab;
use super::hashing::{prefetch, spread};
use super::key_index::KeyIndex;
use super::paged::Paged;
use super::sorted_index::SortedIndex;
use crate::state::{Slot, vec_size};

/// Names a member of a bag until it is removed.
pub(crate) type EntryId = u32;

const NONE: EntryId = EntryId::MAX;

/// A bag's size is counted in so many bytes.
const SIZE_UNIT: usize = 16;

/// The members of all bags share one buffer and one hash table, and those of a bag form a linked list.
/// So a bag costs no allocation of its own, and finding, adding or removing a member takes constant time.
#[derive(Debug)]
pub(crate) struct Bags<const N: usize> {
    members: Slab,
    nodes: Paged<ListNode<N>>,
    /// The ends of each slot's list.
    ends: Vec<ListEnds>,
    index: HashTable<(EntryId, u32)>,
    hasher: RandomState,
    /// The index by key, which exists only once a member has been [given a key](Self::set_key).
    by_key: Option<Box<KeyIndex>>,
    /// The sorted index, which exists only once a bag has been searched by it.
    pub(super) sorted: Option<Box<SortedIndex>>,
}

/// The first and the last member of a bag. Both are [`NONE`] if the bag is empty.
#[derive(Debug, Clone, Copy)]
struct ListEnds {
    first: EntryId,
    last: EntryId,
    /// The memory of the members, in [`SIZE_UNIT`]s.
    size: u32,
}

/// A member's position in the linked list of its bag, and its numbers.
#[derive(Debug)]
struct ListNode<const N: usize> {
    slot: Slot,
    previous: EntryId,
    next: EntryId,
    value: [i64; N],
}

impl<const N: usize> Default for Bags<N> {
    fn default() -> Self {
        let members = Slab::default();
        let hasher = RandomState::default();
        Self {
            members,
            nodes: Paged::default(),
            ends: Vec::new(),
            index: HashTable::new(),
            hasher,
            by_key: None,
            sorted: None,
        }
    }
}

impl<const N: usize> Bags<N> {
    pub(crate) fn grow(&mut self, slots: usize) {
        self.ends.resize(slots, ListEnds { first: NONE, last: NONE, size: 0 });
        if let Some(by_key) = &mut self.by_key {
            by_key.grow(slots);
        }
    }

    /// The entry of a `member` that [`find_or_insert`](Self::find_or_insert) has added.
    pub(crate) fn find(&self, slot: Slot, member: &[u8]) -> Option<EntryId> {
        let is_match = |&(id, _): &(EntryId, u32)| self.slot_of(id) == slot && self.members.holds(id, member);
        self.index.find(spread(self.hash(slot, member)), is_match).map(|&(id, _)| id)
    }

    /// Gives `id` a key within its bag. Of several members with one key, the one that got it first is found.
    pub(crate) fn set_key(&mut self, id: EntryId, key: &[u8]) {
        let slot = self.slot_of(id);
        let by_key = self.by_key.get_or_insert_default();
        by_key.grow(self.ends.len());
        by_key.insert(slot, key, id);
    }

    pub(crate) fn find_by_key(&self, slot: Slot, key: &[u8]) -> Option<EntryId> {
        self.by_key.as_ref()?.find(slot, key)
    }

    /// Notes that all members of the bag have been given keys, and returns whether that is news. It holds until the bag is
    /// cleared, or [`forget_keyed`](Self::forget_keyed) says otherwise.
    pub(crate) fn mark_keyed(&mut self, slot: Slot) -> bool {
        self.by_key.get_or_insert_default().keyed_slots.insert(slot)
    }

    pub(crate) fn forget_keyed(&mut self, slot: Slot) {
        if let Some(by_key) = &mut self.by_key {
            by_key.keyed_slots.remove(&slot);
        }
    }

    /// The entry of `member`, which starts with zeros if it is new.
    #[inline]
    pub(crate) fn find_or_insert(&mut self, slot: Slot, member: &[u8]) -> EntryId {
        let hash = self.hash(slot, member);
        let is_match = |&(id, other): &(EntryId, u32)| {
            other == hash && self.nodes[id as usize].slot == slot && self.members.holds(id, member)
        };
        match self.index.entry(spread(hash), is_match, |&(_, hash)| spread(hash)) {
            Entry::Occupied(entry) => entry.get().0,
            Entry::Vacant(entry) => {
                let id = self.members.insert(member);
                entry.insert((id, hash));
                self.link(slot, id, member.len());
                id
            }
        }
    }

    /// Readies the index for [`find_or_insert`](Self::find_or_insert) of these members.
    pub(crate) fn prefetch<'a>(&self, members: impl Iterator<Item = (Slot, &'a [u8])>) {
        let ids = prefetch(&self.index, members.map(|(slot, member)| self.hash(slot, member)));
        std::hint::black_box(ids.into_iter().map(|id| self.peek_entry(id)).fold(0, usize::wrapping_add));
    }

    /// See [`SlotValues::peek`](super::SlotValues::peek). It reads the last member, to which the next is linked.
    #[inline]
    pub(crate) fn peek(&self, slot: Slot) -> usize {
        self.last(slot).map_or(0, |id| self.peek_entry(id))
    }

    #[inline]
    fn peek_entry(&self, id: EntryId) -> usize {
        self.slot_of(id) as usize + self.member(id).first().map_or(0, |&byte| usize::from(byte))
    }

    /// Adds `member` even if the bag has it, and without the cost of making it possible to look up.
    #[inline]
    pub(crate) fn push(&mut self, slot: Slot, member: &[u8]) -> EntryId {
        let id = self.members.insert(member);
        self.link(slot, id, member.len());
        id
    }

    /// As [`push`](Self::push), with its numbers.
    #[inline]
    pub(crate) fn push_with(&mut self, slot: Slot, member: &[u8], numbers: [i64; N]) -> EntryId {
        let id = self.push(slot, member);
        *self.value_mut(id) = numbers;
        id
    }

    /// Removes the members of a bag for which `keep` is false.
    pub(crate) fn retain(&mut self, slot: Slot, mut keep: impl FnMut(&[u8], &[i64; N]) -> bool) {
        let mut next = self.first(slot);
        while let Some(id) = next {
            next = self.next(id);
            if !keep(self.member(id), self.value(id)) {
                self.remove(id);
            }
        }
    }

    pub(crate) fn remove(&mut self, id: EntryId) {
        if !self.index.is_empty() {
            let hash = self.hash(self.slot_of(id), self.members.get(id));
            if let Ok(entry) = self.index.find_entry(spread(hash), |&(other, _)| other == id) {
                entry.remove();
            }
        }
        if let Some(by_key) = &mut self.by_key {
            by_key.remove(id);
        }
        if let Some(sorted) = &mut self.sorted {
            sorted.remove(self.nodes[id as usize].slot, id);
        }
        let ends = &mut self.ends[self.nodes[id as usize].slot as usize];
        ends.size = ends.size.wrapping_sub(Self::units(self.members.get(id).len()));
        self.unlink(id);
        self.members.remove(id);
    }

    /// Whether no bag has a member.
    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Puts `id` just before `next`, another member of its bag.
    pub(crate) fn move_before(&mut self, id: EntryId, next: EntryId) {
        self.unlink(id);
        let ListNode { slot, previous, .. } = self.nodes[next as usize];
        self.join(slot, previous, id);
        self.join(slot, id, next);
    }

    pub(crate) fn clear(&mut self, slot: Slot) {
        self.forget_keyed(slot);
        while let Some(id) = self.first(slot) {
            self.remove(id);
        }
    }

    #[inline]
    pub(crate) fn first(&self, slot: Slot) -> Option<EntryId> {
        Some(self.ends[slot as usize].first).filter(|&id| id != NONE)
    }

    #[inline]
    pub(crate) fn last(&self, slot: Slot) -> Option<EntryId> {
        Some(self.ends[slot as usize].last).filter(|&id| id != NONE)
    }

    #[inline]
    pub(crate) fn next(&self, id: EntryId) -> Option<EntryId> {
        Some(self.nodes[id as usize].next).filter(|&id| id != NONE)
    }

    #[inline]
    pub(crate) fn previous(&self, id: EntryId) -> Option<EntryId> {
        Some(self.nodes[id as usize].previous).filter(|&id| id != NONE)
    }

    /// The members of a bag, oldest first.
    pub(crate) fn entries(&self, slot: Slot) -> impl Iterator<Item = EntryId> {
        std::iter::successors(self.first(slot), |&id| self.next(id))
    }

    #[inline]
    pub(crate) fn slot_of(&self, id: EntryId) -> Slot {
        self.nodes[id as usize].slot
    }

    #[inline]
    pub(crate) fn member(&self, id: EntryId) -> &[u8] {
        self.members.get(id)
    }

    #[inline]
    pub(crate) fn value(&self, id: EntryId) -> &[i64; N] {
        &self.nodes[id as usize].value
    }

    #[inline]
    pub(crate) fn value_mut(&mut self, id: EntryId) -> &mut [i64; N] {
        &mut self.nodes[id as usize].value
    }

    /// About how much memory the members of one bag take.
    #[inline]
    pub(crate) fn size_of(&self, slot: Slot) -> usize {
        self.ends[slot as usize].size as usize * SIZE_UNIT
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.members.memory_size()
            + self.nodes.memory_size()
            + vec_size(&self.ends)
            + self.index.allocation_size()
            + self.by_key.as_ref().map_or(0, |by_key| by_key.memory_size())
            + self.sorted.as_ref().map_or(0, |sorted| sorted.memory_size())
    }

    #[inline]
    fn link(&mut self, slot: Slot, id: EntryId, len: usize) {
        let ends = &mut self.ends[slot as usize];
        ends.size = ends.size.wrapping_add(Self::units(len));
        let previous = std::mem::replace(&mut ends.last, id);
        match previous {
            NONE => self.ends[slot as usize].first = id,
            _ => self.nodes[previous as usize].next = id,
        }
        self.nodes.put(id as usize, ListNode { slot, previous, next: NONE, value: [0; N] });
    }

    /// The size of a member of this length, with its cell and its node.
    #[inline]
    fn units(len: usize) -> u32 {
        ((len + SIZE_UNIT + size_of::<ListNode<N>>()) / SIZE_UNIT) as u32
    }

    fn unlink(&mut self, id: EntryId) {
        let ListNode { slot, previous, next, .. } = self.nodes[id as usize];
        self.join(slot, previous, next);
    }

    /// Makes two members neighbours. Either may be the end of the bag.
    #[inline]
    fn join(&mut self, slot: Slot, previous: EntryId, next: EntryId) {
        match previous {
            NONE => self.ends[slot as usize].first = next,
            _ => self.nodes[previous as usize].next = next,
        }
        match next {
            NONE => self.ends[slot as usize].last = previous,
            _ => self.nodes[next as usize].previous = previous,
        }
    }

    #[inline]
    fn hash(&self, slot: Slot, member: &[u8]) -> u32 {
        self.hasher.hash_one((slot, member)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bags_are_separate_and_keep_their_order_across_removals() {
        let mut bags = Bags::<0>::default();
        bags.grow(2);
        let ids = [b"a", b"b", b"c"].map(|member| bags.find_or_insert(0, member));
        assert_ne!(bags.find_or_insert(1, b"b"), ids[1]);
        bags.remove(ids[1]);

        bags.find_or_insert(0, b"b");
        assert_eq!(bags.entries(0).map(|id| bags.member(id)).collect::<Vec<_>>(), [b"a", b"c", b"b"]);
        bags.clear(0);
        assert_eq!((bags.first(0), bags.entries(1).count()), (None, 1));
    }
}
