//! Byte strings in one buffer, each under a small reusable id.

use super::vec_size;

/// Inserting allocates nothing but the buffer's growth. Removal leaves a hole, and the buffer is packed
/// again once holes make up half of it.
#[derive(Debug, Default)]
pub(crate) struct Slab {
    bytes: Vec<u8>,
    extents: Vec<Extent>,
    free: Vec<u32>,
    hole_bytes: usize,
}

#[derive(Debug, Clone, Copy, Default)]
struct Extent {
    start: usize,
    len: u32,
}

impl Slab {
    #[inline]
    pub(crate) fn insert(&mut self, value: &[u8]) -> u32 {
        let extent = Extent { start: self.bytes.len(), len: value.len() as u32 };
        self.bytes.extend_from_slice(value);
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
        let Extent { start, len } = self.extents[id as usize];
        &self.bytes[start..start + len as usize]
    }

    pub(crate) fn remove(&mut self, id: u32) {
        self.hole_bytes += std::mem::take(&mut self.extents[id as usize]).len as usize;
        self.free.push(id);
        // Packing visits every extent, so it waits for enough holes to pay for that.
        if self.hole_bytes > self.bytes.len() / 2 && self.hole_bytes > self.extents.len() {
            self.pack();
        }
    }

    /// One more than the highest id ever given out.
    pub(crate) fn id_limit(&self) -> usize {
        self.extents.len()
    }

    pub(crate) fn memory_size(&self) -> usize {
        vec_size(&self.bytes) + vec_size(&self.extents) + vec_size(&self.free)
    }

    fn pack(&mut self) {
        let mut packed = Vec::with_capacity(self.bytes.len() - self.hole_bytes);
        for extent in &mut self.extents {
            let value = &self.bytes[extent.start..extent.start + extent.len as usize];
            extent.start = packed.len();
            packed.extend_from_slice(value);
        }
        (self.bytes, self.hole_bytes) = (packed, 0);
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
