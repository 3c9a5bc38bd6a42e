//! An order among the entries of each slot, in which each entry has a weight.
//!
//! The entries and what they are sorted by belong to the caller, which says where each goes. All slots share one array of
//! nodes, so a slot costs no allocation. A tree is a treap: the hash of an entry's id is its priority, and no entry has a
//! higher one than its parent. That keeps a tree balanced in whatever order entries come, so each method takes logarithmic time.

use std::ops::{Add, Sub};

use super::EntryId;
use super::paged::Paged;
use crate::state::{Slot, vec_size};

const NONE: EntryId = EntryId::MAX;
/// The parent of an entry that is in no tree.
const OUTSIDE: EntryId = NONE - 1;

/// The positions of a node's children.
const EARLIER: usize = 0;
const LATER: usize = 1;

/// A number that weights are counted in.
pub(crate) trait Weight: Copy + Default + Ord + Add<Output = Self> + Sub<Output = Self> {}

impl Weight for u32 {}

impl Weight for u128 {}

#[derive(Debug, Default)]
pub(crate) struct Trees<W> {
    /// The root of each slot's tree. It may be too short for a slot that has had no entry.
    roots: Vec<EntryId>,
    nodes: Paged<Node<W>>,
}

#[derive(Debug, Clone, Copy)]
struct Node<W> {
    parent: EntryId,
    children: [EntryId; 2],
    /// The weight of the entry and of all beneath it.
    total: W,
}

impl<W: Weight> Trees<W> {
    #[inline]
    pub(crate) fn contains(&self, id: EntryId) -> bool {
        (id as usize) < self.nodes.len() && self.node(id).parent != OUTSIDE
    }

    /// Adds an entry just before `next`, or else after all.
    pub(crate) fn insert(&mut self, slot: Slot, id: EntryId, next: Option<EntryId>, weight: W) {
        if self.roots.len() <= slot as usize {
            self.roots.resize(slot as usize + 1, NONE);
        }
        let (parent, side) = match next {
            Some(next) if self.child(next, EARLIER) == NONE => (next, EARLIER),
            Some(next) => (self.outermost(self.child(next, EARLIER), LATER), LATER),
            None => (self.last(slot).unwrap_or(NONE), LATER),
        };
        let leaf = Node { parent, children: [NONE; 2], total: W::default() };
        while self.nodes.len() < id as usize {
            self.nodes.put(self.nodes.len(), Node { parent: OUTSIDE, ..leaf });
        }
        self.nodes.put(id as usize, leaf);
        match parent {
            NONE => self.roots[slot as usize] = id,
            _ => self.node_mut(parent).children[side] = id,
        }
        self.set_weight(id, weight);
        while self.node(id).parent != NONE && priority(id) > priority(self.node(id).parent) {
            self.lift(slot, id);
        }
    }

    pub(crate) fn remove(&mut self, slot: Slot, id: EntryId) {
        self.set_weight(id, W::default());
        let child = loop {
            match self.node(id).children {
                [only, NONE] | [NONE, only] => break only,
                [earlier, later] if priority(earlier) > priority(later) => self.lift(slot, earlier),
                [_, later] => self.lift(slot, later),
            }
        };
        self.replace(slot, id, child);
        self.node_mut(id).parent = OUTSIDE;
    }

    /// Empties a slot, whose `entries` these are.
    pub(crate) fn clear(&mut self, slot: Slot, entries: impl Iterator<Item = EntryId>) {
        if self.root(slot) == NONE {
            return;
        }
        self.roots[slot as usize] = NONE;
        for id in entries {
            if self.contains(id) {
                self.node_mut(id).parent = OUTSIDE;
            }
        }
    }

    #[inline]
    pub(crate) fn last(&self, slot: Slot) -> Option<EntryId> {
        some(self.root(slot)).map(|root| self.outermost(root, LATER))
    }

    #[inline]
    pub(crate) fn next(&self, id: EntryId) -> Option<EntryId> {
        self.neighbour(id, LATER)
    }

    #[inline]
    pub(crate) fn previous(&self, id: EntryId) -> Option<EntryId> {
        self.neighbour(id, EARLIER)
    }

    /// The entries from `first` on.
    #[inline]
    pub(crate) fn from(&self, first: Option<EntryId>) -> impl Iterator<Item = EntryId> {
        std::iter::successors(first, |&id| self.next(id))
    }

    /// The first entry that passes `test`, which all later ones must pass too.
    #[inline]
    pub(crate) fn first_where(&self, slot: Slot, mut test: impl FnMut(EntryId) -> bool) -> Option<EntryId> {
        let mut found = None;
        let mut id = self.root(slot);
        while id != NONE {
            if test(id) {
                found = Some(id);
                id = self.child(id, EARLIER);
            } else {
                id = self.child(id, LATER);
            }
        }
        found
    }

    /// The weight of all the slot's entries.
    #[inline]
    pub(crate) fn total(&self, slot: Slot) -> W {
        self.total_of(self.root(slot))
    }

    /// The weight of the entries before `id`.
    #[inline]
    pub(crate) fn weight_before(&self, mut id: EntryId) -> W {
        let mut before = self.total_of(self.child(id, EARLIER));
        while let Some(parent) = some(self.node(id).parent) {
            if self.child(parent, LATER) == id {
                before = before + (self.total_of(parent) - self.total_of(id));
            }
            id = parent;
        }
        before
    }

    /// The first entry that, with those before it, weighs more than `weight`.
    #[inline]
    pub(crate) fn beyond_weight(&self, slot: Slot, mut weight: W) -> Option<EntryId> {
        let mut id = some(self.root(slot)).filter(|&root| weight < self.total_of(root))?;
        loop {
            let [earlier, later] = self.node(id).children;
            let up_to_own = self.total_of(id) - self.total_of(later);
            if weight < self.total_of(earlier) {
                id = earlier;
            } else if weight < up_to_own {
                return Some(id);
            } else {
                weight = weight - up_to_own;
                id = later;
            }
        }
    }

    #[inline]
    pub(crate) fn set_weight(&mut self, mut id: EntryId, weight: W) {
        let [earlier, later] = self.node(id).children;
        let old = self.total_of(id) - self.total_of(earlier) - self.total_of(later);
        while id != NONE && old != weight {
            let node = self.node_mut(id);
            node.total = node.total - old + weight;
            id = node.parent;
        }
    }

    pub(crate) fn memory_size(&self) -> usize {
        vec_size(&self.roots) + self.nodes.memory_size()
    }

    #[inline]
    fn neighbour(&self, mut id: EntryId, side: usize) -> Option<EntryId> {
        if let Some(child) = some(self.child(id, side)) {
            return Some(self.outermost(child, 1 - side));
        }
        loop {
            let parent = some(self.node(id).parent)?;
            if self.child(parent, side) != id {
                return Some(parent);
            }
            id = parent;
        }
    }

    /// The earliest or the latest entry at or beneath `id`.
    #[inline]
    fn outermost(&self, mut id: EntryId, side: usize) -> EntryId {
        while let Some(child) = some(self.child(id, side)) {
            id = child;
        }
        id
    }

    /// Rotates `id` into the place of its parent.
    fn lift(&mut self, slot: Slot, id: EntryId) {
        let parent = self.node(id).parent;
        let side = usize::from(self.child(parent, LATER) == id);
        let between = self.child(id, 1 - side);
        let total = self.total_of(parent);
        self.node_mut(parent).total = total - self.total_of(id) + self.total_of(between);
        self.node_mut(id).total = total;
        self.replace(slot, parent, id);
        self.node_mut(id).children[1 - side] = parent;
        self.node_mut(parent).parent = id;
        self.node_mut(parent).children[side] = between;
        if between != NONE {
            self.node_mut(between).parent = parent;
        }
    }

    /// Hangs `new`, which may be [`NONE`], where `old` hangs.
    #[inline]
    fn replace(&mut self, slot: Slot, old: EntryId, new: EntryId) {
        let parent = self.node(old).parent;
        if parent == NONE {
            self.roots[slot as usize] = new;
        } else {
            let side = usize::from(self.child(parent, LATER) == old);
            self.node_mut(parent).children[side] = new;
        }
        if new != NONE {
            self.node_mut(new).parent = parent;
        }
    }

    #[inline]
    fn root(&self, slot: Slot) -> EntryId {
        self.roots.get(slot as usize).copied().unwrap_or(NONE)
    }

    #[inline]
    fn total_of(&self, id: EntryId) -> W {
        if id == NONE { W::default() } else { self.node(id).total }
    }

    #[inline]
    fn child(&self, id: EntryId, side: usize) -> EntryId {
        self.node(id).children[side]
    }

    #[inline]
    fn node(&self, id: EntryId) -> &Node<W> {
        &self.nodes[id as usize]
    }

    #[inline]
    fn node_mut(&mut self, id: EntryId) -> &mut Node<W> {
        &mut self.nodes[id as usize]
    }
}

#[inline]
fn some(id: EntryId) -> Option<EntryId> {
    (id != NONE).then_some(id)
}

/// A number that looks random, also for ids that follow each other.
#[inline]
fn priority(id: EntryId) -> u64 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let mixed = (u64::from(id) + 1).wrapping_mul(ODD);
    (mixed ^ mixed >> 32).wrapping_mul(ODD)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_slot_is_a_list_of_weighted_entries() {
        let mut rng = SmallRng::seed_from_u64(3);
        let mut trees = Trees::<u32>::default();
        let mut models = vec![Vec::<(EntryId, u32)>::new(); 3];
        let mut free = (0..200).collect_vec();
        for _ in 0..5000 {
            let slot = rng.random_range(0..3);
            let model = &mut models[slot as usize];
            let place = rng.random_range(0..=model.len());
            let weight = rng.random_range(0..3);
            let there = model.get(place).map(|&(id, _)| id);
            match (rng.random_range(0..200), there) {
                (0, _) => {
                    trees.clear(slot, model.iter().map(|&(id, _)| id));
                    free.extend(model.drain(..).map(|(id, _)| id));
                }
                (..70, Some(id)) => {
                    trees.remove(slot, id);
                    free.push(model.remove(place).0);
                }
                (..90, Some(id)) => {
                    trees.set_weight(id, weight);
                    model[place].1 = weight;
                }
                _ if free.is_empty() => {}
                _ => {
                    let id = free.swap_remove(rng.random_range(0..free.len()));
                    assert!(!trees.contains(id));
                    trees.insert(slot, id, there, weight);
                    model.insert(place, (id, weight));
                }
            }
            let ids = model.iter().map(|&(id, _)| id).collect_vec();
            assert_eq!(trees.from(trees.first_where(slot, |_| true)).collect_vec(), ids);
            let backwards = std::iter::successors(trees.last(slot), |&id| trees.previous(id));
            assert!(backwards.eq(ids.iter().rev().copied()));
            let mut before = 0;
            for &(id, weight) in model.iter() {
                assert_eq!(trees.weight_before(id), before);
                assert!((before..before + weight).all(|at| trees.beyond_weight(slot, at) == Some(id)));
                before += weight;
            }
            assert_eq!((trees.total(slot), trees.beyond_weight(slot, before)), (before, None));
        }
    }

    #[test]
    fn entries_that_come_in_order_give_a_shallow_tree() {
        let mut trees = Trees::<u32>::default();
        (0..20_000).for_each(|id| trees.insert(0, id, None, 1));
        let depth = |id| std::iter::successors(Some(id), |&id| some(trees.node(id).parent)).count();
        assert!((0..20_000).map(depth).max().unwrap() < 50);
    }
}
