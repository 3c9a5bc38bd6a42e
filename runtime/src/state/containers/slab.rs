//! Byte strings, each under a small reusable id.

use super::paged::{Address, Paged, Pages};
use crate::state::vec_size;

/// The longest value that its [`Cell`] holds.
const MAX_INLINE: usize = 15;
/// The longest value whose hole is used again.
const MAX_REUSED: usize = 1 << 16;

/// Inserting allocates nothing but the next page. Removal leaves a hole, which the next value of about that size fills.
/// The pages are packed again if holes come to make up half of them.
#[derive(Debug, Default)]
pub(crate) struct Slab {
    cells: Paged<Cell>,
    free: Vec<u32>,
    heap: Heap,
}

/// A short value, and its length in the last byte. Or else the address and the length of a long one.
#[derive(Debug, Clone, Copy, Default)]
#[repr(align(16))]
struct Cell([u8; MAX_INLINE + 1]);

#[derive(Debug, Default)]
struct Heap {
    pages: Pages,
    /// The addresses of the holes, for each size class.
    holes: Vec<Vec<Address>>,
    live_bytes: usize,
    hole_bytes: usize,
}

impl Slab {
    #[inline]
    pub(crate) fn insert(&mut self, value: &[u8]) -> u32 {
        let id = self.free.pop().unwrap_or(self.cells.len() as u32);
        let cell = if value.len() > MAX_INLINE { self.heap.insert(value) } else { Cell::short(value) };
        self.cells.put(id as usize, cell);
        id
    }

    #[inline(always)]
    pub(crate) fn get(&self, id: u32) -> &[u8] {
        let cell = &self.cells[id as usize];
        match cell.long() {
            Some((address, len)) => &self.heap.pages.at(address)[..len],
            None => &cell.0[..cell.0[MAX_INLINE].into()],
        }
    }

    /// Whether the value of `id` is `value`. Most keys are so short that a call to compare them would cost the most.
    #[inline(always)]
    pub(crate) fn holds(&self, id: u32, value: &[u8]) -> bool {
        match value.len() {
            len if len <= MAX_INLINE => self.cells[id as usize].0 == Cell::short(value).0,
            ..=32 => {
                let held = self.get(id);
                let ends = |bytes: &[u8]| {
                    [bytes.first_chunk(), bytes.last_chunk()].map(|end| end.copied().map(u128::from_le_bytes))
                };
                held.len() == value.len() && ends(held) == ends(value)
            }
            _ => self.get(id) == value,
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: u32) {
        self.free.push(id);
        if let Some((address, len)) = std::mem::take(&mut self.cells[id as usize]).long() {
            self.heap.remove(address, len);
            // Packing visits every cell, so it waits for enough holes to pay for that.
            if self.heap.hole_bytes > self.heap.live_bytes.max(self.cells.len()).max(MAX_REUSED) {
                self.pack();
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.free.len() == self.cells.len()
    }

    /// One more than the highest id ever given out.
    pub(crate) fn id_limit(&self) -> usize {
        self.cells.len()
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.heap.pages.memory_size() + self.cells.memory_size() + vec_size(&self.free)
    }

    #[cold]
    fn pack(&mut self) {
        let old = std::mem::take(&mut self.heap).pages;
        for cell in self.cells.iter_mut() {
            if let Some((address, len)) = cell.long() {
                *cell = self.heap.insert(&old.at(address)[..len]);
            }
        }
    }
}

impl Cell {
    /// The cell that holds a short value. It is built in registers, from overlapping loads.
    #[inline]
    fn short(value: &[u8]) -> Self {
        let len = value.len();
        let bytes = if let (Some(head), Some(tail)) = (value.first_chunk(), value.last_chunk()) {
            u128::from(u64::from_le_bytes(*head)) | u128::from(u64::from_le_bytes(*tail)) << (8 * (len - 8))
        } else if let (Some(head), Some(tail)) = (value.first_chunk(), value.last_chunk()) {
            (u64::from(u32::from_le_bytes(*head)) | u64::from(u32::from_le_bytes(*tail)) << (8 * (len - 4)))
                .into()
        } else {
            value.iter().rev().fold(0, |bytes, &byte| bytes << 8 | u128::from(byte))
        };
        Self((bytes | (len as u128) << 120).to_le_bytes())
    }

    #[inline]
    fn long(&self) -> Option<(Address, usize)> {
        let bits = u128::from_le_bytes(self.0);
        (usize::from(self.0[MAX_INLINE]) > MAX_INLINE)
            .then_some((bits as Address, (bits << 8 >> 72) as usize))
    }
}

impl Heap {
    #[inline]
    fn insert(&mut self, value: &[u8]) -> Cell {
        let (class, size) = size_class(value.len());
        self.live_bytes += size;
        let address = match self.holes.get_mut(class).and_then(Vec::pop) {
            Some(address) => {
                self.hole_bytes -= size;
                self.pages.at_mut(address)[..value.len()].copy_from_slice(value);
                address
            }
            None => {
                let (page, address) = self.pages.reserve(size);
                page.extend_from_slice(value);
                page.resize(page.len() + size - value.len(), 0);
                address
            }
        };
        Cell((u128::from(address) | (value.len() as u128) << 64 | 0xFF << 120).to_le_bytes())
    }

    #[inline]
    fn remove(&mut self, address: Address, len: usize) {
        let (class, size) = size_class(len);
        self.live_bytes -= size;
        self.hole_bytes += size;
        if len <= MAX_REUSED {
            self.holes.resize_with(self.holes.len().max(class + 1), Vec::new);
            self.holes[class].push(address);
        }
    }
}

/// The class of a length, and the room that all of that class take: at most a sixteenth or 7 bytes more.
#[inline]
fn size_class(len: usize) -> (usize, usize) {
    if len > MAX_REUSED {
        return (usize::MAX, len);
    }
    let shift = ((len - 1) | 128).ilog2() as usize - 4;
    let steps = ((len - 1) >> shift) + 1;
    ((shift - 3) * 16 + steps, steps << shift)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_class_has_one_size_that_fits_all_its_lengths() {
        let mut sizes = BTreeMap::new();
        for len in MAX_INLINE + 1..=MAX_REUSED {
            let (class, size) = size_class(len);
            assert!((len..=len + (len / 16).max(7)).contains(&size), "{len} takes {size}");
            assert_eq!(*sizes.entry(class).or_insert(size), size);
        }
    }

    #[test]
    fn churn_keeps_the_values_and_does_not_grow_the_pages() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut slab = Slab::default();
        let mut held = Vec::new();
        for round in 0..20_000_usize {
            // The sizes drift, so that old holes are of no use.
            let len = match round % 4000 {
                7 => 1 << 20 | round,
                _ if rng.random() => rng.random_range(0..20),
                _ => round / 10,
            };
            let value: Vec<u8> = (0..len).map(|at| (at + round) as u8).collect();
            held.push((slab.insert(&value), value));
            if held.len() > 50 {
                let (id, value) = held.swap_remove(rng.random_range(0..50));
                assert_eq!(slab.get(id), value);
                assert!(slab.holds(id, &value) && !slab.holds(id, &[&value[..], &[0]].concat()));
                slab.remove(id);
            }
        }
        assert!(slab.memory_size() < 1 << 19, "{}", slab.memory_size());
    }
}
