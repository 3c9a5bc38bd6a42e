//! Byte strings in large pages, each under a small reusable id.

use super::vec_size;

/// Pages double up to this size. They never move, so growing neither copies nor needs twice the memory.
const PAGE_SIZE: usize = 1 << 20;

/// Inserting allocates nothing but the next page. Removal leaves a hole, and the pages are packed
/// again once holes make up half of them.
#[derive(Debug, Default)]
pub(crate) struct Slab {
    pages: Pages,
    extents: Vec<Extent>,
    free: Vec<u32>,
    hole_bytes: usize,
}

#[derive(Debug, Default)]
struct Pages {
    pages: Vec<Vec<u8>>,
    /// The bytes in use, holes included, and those allocated.
    len: usize,
    capacity: usize,
}

#[derive(Debug, Clone, Copy, Default)]
struct Extent {
    page: u32,
    start: u32,
    len: u32,
}

impl Pages {
    #[inline]
    fn push(&mut self, value: &[u8]) -> Extent {
        if self.pages.last().is_none_or(|page| page.capacity() - page.len() < value.len()) {
            let capacity = self.capacity.clamp(64, PAGE_SIZE).max(value.len());
            self.pages.push(Vec::with_capacity(capacity));
            self.capacity += capacity;
        }
        let page = self.pages.len() - 1;
        let start = self.pages[page].len();
        self.pages[page].extend_from_slice(value);
        self.len += value.len();
        Extent { page: page as u32, start: start as u32, len: value.len() as u32 }
    }

    #[inline]
    fn get(&self, Extent { page, start, len }: Extent) -> &[u8] {
        &self.pages[page as usize][start as usize..start as usize + len as usize]
    }
}

impl Slab {
    #[inline]
    pub(crate) fn insert(&mut self, value: &[u8]) -> u32 {
        let extent = self.pages.push(value);
        match self.free.pop() {
            Some(id) => {
                self.extents[id as usize] = extent;
                id
            }
            None => {
                self.extents.push(extent);
                self.extents.len() as u32 - 1
            }
        }
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> &[u8] {
        self.pages.get(self.extents[id as usize])
    }

    pub(crate) fn remove(&mut self, id: u32) {
        self.hole_bytes += std::mem::take(&mut self.extents[id as usize]).len as usize;
        self.free.push(id);
        // Packing visits every extent, so it waits for enough holes to pay for that.
        if self.hole_bytes > self.pages.len / 2 && self.hole_bytes > self.extents.len() {
            self.pack();
        }
    }

    /// One more than the highest id ever given out.
    pub(crate) fn id_limit(&self) -> usize {
        self.extents.len()
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.pages.capacity + vec_size(&self.extents) + vec_size(&self.free)
    }

    fn pack(&mut self) {
        let mut packed = Pages::default();
        self.extents.iter_mut().for_each(|extent| *extent = packed.push(self.pages.get(*extent)));
        (self.pages, self.hole_bytes) = (packed, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn churn_keeps_the_values_and_does_not_grow_the_buffer() {
        let mut slab = Slab::default();
        let kept = slab.insert(b"kept");
        for round in 0..10_000_u32 {
            let id = slab.insert(&round.to_be_bytes());
            assert_eq!(slab.get(id), round.to_be_bytes());
            slab.remove(id);
        }
        assert_eq!(slab.get(kept), b"kept");
        assert!(slab.memory_size() < 256);
    }
}
