//! `PERCENTILE`. A group keeps its numbers in order, each weighted by how often it counts, so a result takes logarithmic time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Builder, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};

use super::{Accumulator, Changes, Op};
use crate::Result;
use crate::data::columns::{list_range, lists};
use crate::state::{EncodedRows, RowBags, RowCodec, Slot, SlotValues, Trees, vec_size};

pub(super) fn accumulator(fractions: &[u64], is_array: bool, result: DataType) -> Box<dyn Accumulator> {
    Box::new(Percentiles {
        fractions: fractions.iter().copied().map(f64::from_bits).collect(),
        is_array,
        result,
        values: RowBags::indexed(RowCodec::of_types([DataType::Float64, DataType::Int64])),
        numbers: Vec::new(),
        order: Trees::default(),
    })
}

struct Percentiles {
    fractions: Vec<f64>,
    is_array: bool,
    result: DataType,
    /// Each group's pairs of a number and a frequency, with a count. That goes below zero when a retraction overtakes its row.
    values: RowBags<1>,
    /// The number of each entry.
    numbers: Vec<f64>,
    order: Trees<u128>,
}

/// The arguments of some rows.
struct Arguments<'a> {
    numbers: &'a [f64],
    frequencies: &'a [i64],
    encoded: EncodedRows,
}

#[derive(Default)]
struct Results {
    percentiles: Float64Builder,
    has_values: Vec<bool>,
}

impl Percentiles {
    fn arguments<'a>(&self, columns: &'a [ArrayRef]) -> Result<Arguments<'a>> {
        Ok(Arguments {
            encoded: self.values.codec.encode(columns)?,
            numbers: columns[0].as_primitive::<Float64Type>().values(),
            frequencies: columns[1].as_primitive::<Int64Type>().values(),
        })
    }

    fn count(&mut self, slot: Slot, arguments: &Arguments<'_>, row: usize, delta: i64) {
        let id = self.values.find_or_insert(slot, arguments.encoded.get(row));
        if !self.order.contains(id) {
            let number = arguments.numbers[row];
            self.numbers.resize(self.numbers.len().max(id as usize + 1), 0.0);
            self.numbers[id as usize] = number;
            let is_greater = |other| self.numbers[other as usize].total_cmp(&number).is_gt();
            self.order.insert(slot, id, self.order.first_where(slot, is_greater), 0);
        }
        self.values.value_mut(id)[0] += delta;
        match self.values.value(id)[0] {
            0 => {
                self.order.remove(slot, id);
                self.values.remove(id);
            }
            count => {
                let weight = count.max(0).saturating_mul(arguments.frequencies[row].max(0));
                self.order.set_weight(id, weight.unsigned_abs().into());
            }
        }
    }

    fn apply(&mut self, changes: Changes<'_>, mut after_each: impl FnMut(&Self, Slot)) -> Result<()> {
        let arguments = self.arguments(changes.args)?;
        for (row, (&slot, &op)) in changes.slots.iter().zip(changes.ops).enumerate() {
            if op != Op::Skip {
                self.count(slot, &arguments, row, op as i64);
            }
            after_each(self, slot);
        }
        Ok(())
    }

    /// The value at `fraction` of the way through a group's numbers, between the two nearest.
    fn percentile(&self, slot: Slot, fraction: f64) -> Option<f64> {
        let last = self.order.total(slot).checked_sub(1)?;
        let position = fraction * last as f64;
        let at = |index: f64| {
            let id = self.order.beyond_weight(slot, (index as u128).min(last))?;
            Some(self.numbers[id as usize])
        };
        let below = at(position.floor())?;
        let above = at(position.ceil())?;
        Some(if below == above {
            below
        } else {
            (position.ceil() - position) * below + (position - position.floor()) * above
        })
    }

    fn push_result(&self, slot: Slot, results: &mut Results) {
        let has_values = self.order.total(slot) > 0;
        results.has_values.push(has_values);
        if has_values || !self.is_array {
            results
                .percentiles
                .extend(self.fractions.iter().map(|&fraction| self.percentile(slot, fraction)));
        }
    }

    fn finish(&self, Results { mut percentiles, has_values }: Results) -> Result<ArrayRef> {
        let percentiles = Arc::new(percentiles.finish());
        if !self.is_array {
            return Ok(percentiles);
        }
        // An empty array of fractions gives NULL, as in Flink.
        if self.fractions.is_empty() {
            return Ok(new_null_array(&self.result, has_values.len()));
        }
        let lengths = has_values.iter().map(|&has_values| if has_values { self.fractions.len() } else { 0 });
        lists(lengths, percentiles, Some(NullBuffer::from(has_values.as_slice())))
    }
}

impl Accumulator for Percentiles {
    fn grow(&mut self, slots: usize) {
        SlotValues::grow(&mut self.values, slots);
    }

    fn clear(&mut self, slot: Slot) {
        self.order.clear(slot, self.values.entries(slot));
        SlotValues::clear(&mut self.values, slot);
    }

    fn update(&mut self, changes: Changes<'_>) -> Result<()> {
        self.apply(changes, |_, _| {})
    }

    fn update_running(&mut self, changes: Changes<'_>) -> Result<ArrayRef> {
        let mut results = Results::default();
        self.apply(changes, |this, slot| this.push_result(slot, &mut results))?;
        self.finish(results)
    }

    fn evaluate(&self, slots: &[Slot]) -> Result<ArrayRef> {
        let mut results = Results::default();
        slots.iter().for_each(|&slot| self.push_result(slot, &mut results));
        self.finish(results)
    }

    fn export(&self, slots: &[Slot]) -> Result<ArrayRef> {
        Ok(self.values.export(slots)?.remove(0))
    }

    fn merge(&mut self, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        let states = states.as_list::<i32>();
        let columns = states.values().as_struct().columns();
        let counts = columns[0].as_primitive::<Int64Type>();
        let arguments = self.arguments(&columns[1..])?;
        for (row, &slot) in slots.iter().enumerate() {
            list_range(states, row)
                .for_each(|entry| self.count(slot, &arguments, entry, counts.value(entry)));
        }
        Ok(())
    }

    fn memory_size(&self) -> usize {
        SlotValues::memory_size(&self.values) + vec_size(&self.numbers) + self.order.memory_size()
    }
}
