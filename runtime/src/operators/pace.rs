//! How many rows to take at a time, where each gives a value that grows with all those before it, as `LISTAGG` does.

use arrow::array::ArrayRef;

/// About the most bytes that the values of one step should come to.
const STEP_BYTES: usize = 4 << 20;

pub(super) struct Pace(usize);

impl Pace {
    /// It starts slowly, as restored groups may be large already.
    pub(super) fn new() -> Self {
        Self(64)
    }

    pub(super) fn rows(&self) -> usize {
        self.0
    }

    /// Learns what a step of `rows` gave. The pace rises gently, since the values may grow with it.
    pub(super) fn learn(&mut self, rows: usize, values: &[ArrayRef]) {
        let bytes: usize = values.iter().map(|column| column.get_buffer_memory_size()).sum();
        let fitting = STEP_BYTES.saturating_mul(rows) / bytes.max(1);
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
        let mut pace = Pace::new();
        (0..7).for_each(|_| pace.learn(pace.rows(), &[Arc::new(Int64Array::from_value(1, pace.rows()))]));
        assert_eq!(pace.rows(), 8192);
        pace.learn(8, &[Arc::new(StringViewArray::from_iter_values(vec!["x".repeat(1 << 20); 8]))]);
        assert!((1..=4).contains(&pace.rows()));
    }
}
