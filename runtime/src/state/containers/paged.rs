//! A vector that grows without moving.

use std::ops::{Index, IndexMut};

const PAGE_LEN: usize = 1 << 14;

/// Items in pages of a fixed length. A `Vec` that doubles copies all that it holds into fresh memory, which for large
/// state costs more than filling it did.
#[derive(Debug)]
pub(super) struct Paged<T> {
    pages: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for Paged<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), len: 0 }
    }
}

impl<T> Paged<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Replaces the item at `index`, or adds one if that is the length.
    #[inline]
    pub(super) fn put(&mut self, index: usize, item: T) {
        if index < self.len {
            return self[index] = item;
        }
        if self.len.is_multiple_of(PAGE_LEN) {
            // The first page grows as usual, so that small state stays small.
            self.pages.push(Vec::with_capacity(self.len.min(PAGE_LEN)));
        }
        self.pages[self.len / PAGE_LEN].push(item);
        self.len += 1;
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.pages.iter_mut().flatten()
    }

    pub(super) fn memory_size(&self) -> usize {
        self.pages.first().map_or(0, Vec::capacity) * self.pages.len() * size_of::<T>()
    }
}

impl<T> Index<usize> for Paged<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.pages[index / PAGE_LEN][index % PAGE_LEN]
    }
}

impl<T> IndexMut<usize> for Paged<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.pages[index / PAGE_LEN][index % PAGE_LEN]
    }
}

/// Pages of bytes double up to this size.
const PAGE_SIZE: usize = 1 << 20;

/// Bytes that are only added to, in pages that never move. What is added at once stays in one page.
#[derive(Debug, Default)]
pub(super) struct Pages {
    pages: Vec<Vec<u8>>,
    capacity: usize,
}

/// Where some bytes of [`Pages`] start. Later ones have greater addresses.
pub(super) type Address = u64;

impl Pages {
    /// The page to append up to `len` bytes to, and the address that they will have.
    #[inline]
    pub(super) fn reserve(&mut self, len: usize) -> (&mut Vec<u8>, Address) {
        let is_full = |page: &Vec<u8>| page.len() + len.max(1) > page.capacity().min(PAGE_SIZE);
        if self.pages.last().is_none_or(is_full) {
            let capacity = self.capacity.clamp(64, PAGE_SIZE).max(len);
            self.pages.push(Vec::with_capacity(capacity));
            self.capacity += capacity;
        }
        let index = self.pages.len() - 1;
        let page = &mut self.pages[index];
        let address = index as Address * PAGE_SIZE as Address + page.len() as Address;
        (page, address)
    }

    /// The bytes from `address` to the end of their page.
    #[inline]
    pub(super) fn at(&self, address: Address) -> &[u8] {
        let (page, start) = locate(address);
        &self.pages[page][start..]
    }

    #[inline]
    pub(super) fn at_mut(&mut self, address: Address) -> &mut [u8] {
        let (page, start) = locate(address);
        &mut self.pages[page][start..]
    }

    pub(super) fn memory_size(&self) -> usize {
        self.capacity
    }
}

#[inline]
fn locate(address: Address) -> (usize, usize) {
    ((address / PAGE_SIZE as Address) as usize, (address % PAGE_SIZE as Address) as usize)
}
