//! How many rows to take at a time, where the size of what each gives is not known beforehand, as that of a `LISTAGG` is not.

use arrow::array::ArrayRef;

use crate::Result;
use crate::data::columns::value_bytes;

/// About the most bytes that the values of one chunk should come to.
const CHUNK_BYTES: usize = 2 << 20;

pub(super) struct ChunkSize(usize);

impl ChunkSize {
    /// The first chunk is small, as restored groups may be large already.
    pub(super) fn new() -> Self {
        Self(32)
    }

    pub(super) fn rows(&self) -> usize {
        self.0
    }

    /// Calls `act` on chunks of no more than `most` items. It returns the values that a chunk gave.
    pub(super) fn each_chunk<T>(
        &mut self,
        mut items: &[T],
        most: usize,
        mut act: impl FnMut(&[T]) -> Result<Vec<ArrayRef>>,
    ) -> Result<()> {
        while !items.is_empty() {
            let (chunk, rest) = items.split_at(self.0.min(most).min(items.len()));
            self.adjust(chunk.len(), &act(chunk)?);
            items = rest;
        }
        Ok(())
    }

    /// Sizes the next chunk by the `values` that a chunk of `rows` gave. The size at most doubles, since the values may grow
    /// with it.
    pub(super) fn adjust(&mut self, rows: usize, values: &[ArrayRef]) {
        let fitting = CHUNK_BYTES.saturating_mul(rows) / value_bytes(values).max(1);
        self.0 = fitting.min(self.0.max(rows * 2)).max(1);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn small_values_go_ever_faster_and_large_ones_slowly() {
        let mut chunk_size = ChunkSize::new();
        (0..8).for_each(|_| {
            chunk_size.adjust(chunk_size.rows(), &[Arc::new(Int64Array::from_value(1, chunk_size.rows()))])
        });
        assert_eq!(chunk_size.rows(), 8192);
        chunk_size.adjust(8, &[Arc::new(StringViewArray::from_iter_values(vec!["x".repeat(1 << 20); 8]))]);
        assert!((1..=2).contains(&chunk_size.rows()));
    }
}
