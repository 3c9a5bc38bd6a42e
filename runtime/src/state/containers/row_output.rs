//! The way of rows from state back into batches.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take_arrays};

use crate::Result;
use crate::state::{ByteStrings, RowCodec};

/// Rows for an output batch, each taken from the input batch or from state. Only the latter are decoded.
#[derive(Default)]
pub(crate) struct RowOutput {
    /// For each row, its source and its position there.
    positions: Vec<(usize, usize)>,
    stored: ByteStrings,
    has_nulls: bool,
}

impl RowOutput {
    const STORED: usize = 0;
    const INPUT: usize = 1;
    const NULLS: usize = 2;

    #[inline]
    pub(crate) fn push_input(&mut self, row: usize) {
        self.positions.push((Self::INPUT, row));
    }

    #[inline]
    pub(crate) fn push_stored(&mut self, row: &[u8]) {
        self.positions.push((Self::STORED, self.stored.len()));
        self.stored.push(row);
    }

    /// Repeats the row that is at `index` in the output so far.
    #[inline]
    pub(crate) fn push_again(&mut self, index: usize) {
        self.positions.push(self.positions[index]);
    }

    /// The bytes of the rows so far that are from state.
    #[inline]
    pub(crate) fn stored_len(&self) -> usize {
        self.stored.total_len()
    }

    /// Adds a row of NULLs.
    pub(crate) fn push_nulls(&mut self) {
        self.positions.push((Self::NULLS, 0));
        self.has_nulls = true;
    }

    /// The columns of the rows so far, which it then forgets. `input` is needed if any row is from it.
    pub(crate) fn finish(&mut self, codec: &RowCodec, input: Option<&RecordBatch>) -> Result<Vec<ArrayRef>> {
        let Self { positions, stored, has_nulls } = std::mem::take(self);
        let decoded = codec.decode(stored.iter())?;
        if stored.len() == positions.len() {
            return Ok(decoded);
        }
        if let Some(input) = input
            && stored.len() == 0
            && !has_nulls
        {
            let rows = UInt32Array::from_iter_values(positions.iter().map(|&(_, row)| row as u32));
            return match rows.values().iter().copied().eq(0..input.num_rows() as u32) {
                true => Ok(input.columns().to_vec()),
                false => Ok(take_arrays(input.columns(), &rows, None)?),
            };
        }
        let column = |(index, stored): (usize, &ArrayRef)| {
            let nulls = has_nulls.then(|| arrow::array::new_null_array(stored.data_type(), 1));
            let sources =
                [stored, input.map_or(stored, |input| input.column(index))].into_iter().chain(&nulls);
            Ok(interleave(&sources.map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &positions)?)
        };
        decoded.iter().enumerate().map(column).collect()
    }
}
