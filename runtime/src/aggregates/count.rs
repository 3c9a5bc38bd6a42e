//! `COUNT`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

use super::Accumulator;
use super::per_group::{GroupFunction, per_group};
use crate::Result;
use crate::state::Slot;

pub(super) fn accumulator() -> Box<dyn Accumulator> {
    per_group(Count)
}

struct Count;

impl GroupFunction for Count {
    type State = i64;
    type Args = ();
    type Results = Vec<i64>;

    fn args(&self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn add(&self, count: &mut i64, (): &(), _: usize) {
        *count += 1;
    }

    fn retract(&self, count: &mut i64, (): &(), _: usize) {
        *count -= 1;
    }

    fn push_result(&self, count: &i64, results: &mut Vec<i64>) {
        results.push(*count);
    }

    fn finish(&self, results: Vec<i64>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(results)))
    }

    fn export(&self, counts: &[&i64]) -> Result<ArrayRef> {
        self.finish(counts.iter().map(|count| **count).collect())
    }

    fn merge(&self, counts: &mut [i64], slots: &[Slot], exported: &ArrayRef) -> Result<()> {
        let exported = exported.as_primitive::<Int64Type>().values();
        slots.iter().zip(exported).for_each(|(&slot, count)| counts[slot as usize] += count);
        Ok(())
    }
}
