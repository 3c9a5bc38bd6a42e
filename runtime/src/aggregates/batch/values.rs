//! The values that a call remembers, for a group whose values do not fit in memory.
//!
//! `DISTINCT` and the aggregates of lists export a group's state as a list of entries, in the order of their arrival.
//! Each entry is a count followed by the arguments.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;

use super::BatchAggregate;
use crate::Result;
use crate::aggregates::{AggregateFunction, AggregateSpec};
use crate::data::columns::{is_true, lists};

impl BatchAggregate {
    /// Whether it sees each combination of arguments once.
    pub fn is_distinct(&self) -> bool {
        self.spec.distinct
    }

    /// The fractions, if this is a `PERCENTILE`. Its arguments are then a `DOUBLE` and a `BIGINT` frequency.
    pub fn fractions(&self) -> Option<Vec<f64>> {
        let AggregateFunction::Percentile { fractions, .. } = &self.spec.function else { return None };
        Some(fractions.iter().copied().map(f64::from_bits).collect())
    }

    /// Whether it remembers values only to compare them, which sorting them does as well.
    pub fn can_sort_values(&self) -> bool {
        self.spec.distinct || matches!(self.spec.function, AggregateFunction::Percentile { .. })
    }

    /// Whether its value may change with the order of its rows, if only by the rounding of floats.
    pub fn depends_on_order(&self) -> bool {
        self.spec.function.depends_on_order() || (self.is_arithmetic() && !self.retracts_exactly())
    }

    /// The types of its arguments.
    pub fn argument_types(&self) -> impl Iterator<Item = DataType> {
        self.spec.args.iter().map(|&argument| self.schema.field(argument).data_type().clone())
    }

    /// The same function without `DISTINCT` and `FILTER`, whose operands are just its arguments.
    pub fn on_chosen_values(&self) -> Result<Self> {
        Self::new(&AggregateSpec { distinct: false, filter: None, ..self.spec.clone() }, &self.schema)
    }

    /// The arguments of those rows of `operands` that the call does not pass over.
    pub fn values_in_rows(&self, operands: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let arguments = &operands[..self.spec.args.len()];
        let mut counts = match self.spec.filter {
            Some(column) => is_true(&operands[column]),
            None => BooleanBuffer::new_set(operands[0].len()),
        };
        if !self.spec.function.sees_nulls() {
            for nulls in arguments.iter().filter_map(|argument| argument.logical_nulls()) {
                counts = &counts & nulls.inner();
            }
        }
        let counts = BooleanArray::new(counts, None);
        Ok(arguments.iter().map(|argument| filter(argument, &counts)).try_collect()?)
    }

    /// Arguments that stand for the rows which made `states`. The call must be [able to sort](Self::can_sort_values).
    pub fn values_in_states(&self, states: &ArrayRef) -> Vec<ArrayRef> {
        let entries = entries(states);
        let columns = entries.as_struct().columns();
        let mut arguments = columns[1..].to_vec();
        if !self.spec.distinct {
            // A percentile's value that came several times has that many times its frequency.
            let [counts, frequencies] =
                [0, 2].map(|index| columns[index].as_primitive::<Int64Type>().values());
            let products =
                counts.iter().zip(frequencies).map(|(count, frequency)| count.saturating_mul(*frequency));
            arguments[1] = Arc::new(Int64Array::from_iter_values(products));
        }
        arguments
    }

    /// The number of entries in `states`, which is zero if its states are no lists.
    pub fn count_values(&self, states: &ArrayRef) -> usize {
        if self.lists_values() { entries(states).len() } else { 0 }
    }

    /// One of `count` states that give the `state` of one group again when they are merged in order.
    pub fn piece_of_state(&self, state: &ArrayRef, index: usize, count: usize) -> Result<ArrayRef> {
        if self.lists_values() {
            let entries = entries(state);
            let start = entries.len() * index / count;
            let len = entries.len() * (index + 1) / count - start;
            return lists([len], entries.slice(start, len), None);
        }
        if index == 0 {
            return Ok(state.clone());
        }
        let mut empty = self.groups()?;
        empty.grow(1);
        empty.take_states(1)
    }

    fn lists_values(&self) -> bool {
        self.can_sort_values() || self.result_grows()
    }
}

/// The entries of all lists in `states`.
fn entries(states: &ArrayRef) -> ArrayRef {
    let lists = states.as_list::<i32>();
    let start = lists.value_offsets()[0] as usize;
    lists.values().slice(start, lists.value_offsets()[lists.len()] as usize - start)
}
