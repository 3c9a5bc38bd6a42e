//! Variance and standard deviation, by Welford's method: it keeps the mean and the squared distances from it,
//! and so does not subtract one huge sum from another.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Float64Builder};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Float64Type;

use super::Accumulator;
use super::per_group::{GroupFunction, per_group};
use crate::Result;
use crate::data::columns::pack;
use crate::state::Slot;

pub(super) fn accumulator(is_sample: bool, is_root: bool) -> Box<dyn Accumulator> {
    per_group(Variance { is_sample, is_root })
}

struct Variance {
    is_sample: bool,
    is_root: bool,
}

/// The count, the mean and the sum of squared distances.
type Moments = [f64; 3];

/// Adds the moments of other rows. A count of minus one takes a row out again.
fn combine(moments: &mut Moments, [other_count, other_mean, other_squares]: Moments) {
    if other_count == 0.0 {
        return;
    }
    let [count, mean, squares] = *moments;
    let total = count + other_count;
    let distance = other_mean - mean;
    *moments = match total {
        0.0 => Moments::default(),
        // A group that comes back from the disk is then to the last bit what it was.
        _ if count == 0.0 => [other_count, other_mean, other_squares],
        1.0 => [total, mean + distance * other_count, 0.0],
        _ => [
            total,
            mean + distance * other_count / total,
            squares + other_squares + distance * distance * count * other_count / total,
        ],
    };
}

impl GroupFunction for Variance {
    type State = Moments;
    type Args = ScalarBuffer<f64>;
    type Results = Float64Builder;

    fn args(&self, args: &[ArrayRef]) -> Result<Self::Args> {
        Ok(args[0].as_primitive::<Float64Type>().values().clone())
    }

    fn add(&self, moments: &mut Moments, values: &Self::Args, row: usize) {
        combine(moments, [1.0, values[row], 0.0]);
    }

    fn retract(&self, moments: &mut Moments, values: &Self::Args, row: usize) {
        combine(moments, [-1.0, values[row], 0.0]);
    }

    fn push_result(&self, &[count, _, squares]: &Moments, results: &mut Float64Builder) {
        let divisor = count - f64::from(u8::from(self.is_sample));
        // Retractions can leave a rounding error below zero.
        let variance = (divisor > 0.0).then(|| if squares < 0.0 { 0.0 } else { squares / divisor });
        results.append_option(variance.map(|variance| if self.is_root { variance.sqrt() } else { variance }));
    }

    fn finish(&self, mut results: Float64Builder) -> Result<ArrayRef> {
        Ok(Arc::new(results.finish()))
    }

    fn export(&self, states: &[&Moments]) -> Result<ArrayRef> {
        let column = |index: usize| {
            Arc::new(Float64Array::from_iter_values(states.iter().map(|moments| moments[index]))) as ArrayRef
        };
        pack((0..3).map(column).collect(), states.len())
    }

    fn merge(&self, states: &mut [Moments], slots: &[Slot], exported: &ArrayRef) -> Result<()> {
        let columns = [0, 1, 2].map(|index| exported.as_struct().column(index).as_primitive::<Float64Type>());
        for (row, &slot) in slots.iter().enumerate() {
            combine(&mut states[slot as usize], columns.map(|column| column.value(row)));
        }
        Ok(())
    }
}
