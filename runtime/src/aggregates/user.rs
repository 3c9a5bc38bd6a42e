//! A user's aggregate function, as one of DataFusion's accumulators for each group.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::take_arrays;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use itertools::Itertools;

use super::values::valid_rows;
use super::{Accumulator, Changes, Op};
use crate::data::columns::pack;
use crate::data::relayout;
use crate::state::{Slot, vec_size};
use crate::{Error, Result};

type Group = Box<dyn datafusion_expr::Accumulator>;

/// A DataFusion aggregate, bound to the types of its arguments. Two are equal if their names and argument types are.
#[derive(Debug, Clone)]
pub struct UserAggregate {
    /// The function, under the name by which SQL calls it.
    pub call: Arc<AggregateFunctionExpr>,
    /// The Arrow types in which it takes its arguments.
    pub args: Vec<DataType>,
    /// Whether it can retract any row. If not, a group that may lose rows keeps them all, and starts anew each time.
    pub is_retractable: bool,
}

impl UserAggregate {
    pub(super) fn accumulator(&self, result: DataType) -> Box<dyn Accumulator> {
        Box::new(Groups { function: self.clone(), groups: Vec::new(), heap_size: 0, result })
    }

    /// The value for each range of `args`.
    pub(super) fn evaluate_each(
        &self,
        args: &[ArrayRef],
        ranges: impl Iterator<Item = Range<usize>>,
        result: &DataType,
    ) -> Result<ArrayRef> {
        let args = self.arguments(args)?;
        let evaluate = |rows: Range<usize>| {
            let mut group = self.call.create_accumulator()?;
            group.update_batch(&slices(&args, rows))?;
            group.evaluate()
        };
        column(self.in_function(ranges.map(evaluate).collect())?, result)
    }

    fn arguments(&self, args: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        args.iter().zip(&self.args).map(|(arg, wanted)| relayout(arg, wanted)).collect()
    }

    fn in_function<T>(&self, outcome: datafusion_common::Result<T>) -> Result<T> {
        outcome.map_err(|error| Error::from(error).context(format!("in the function {}", self.call.name())))
    }

    fn identity(&self) -> (&str, &[DataType]) {
        (self.call.name(), &self.args)
    }
}

struct Groups {
    function: UserAggregate,
    /// Each group is in a `RefCell`, because DataFusion's accumulators change when they are read.
    groups: Vec<RefCell<Option<Group>>>,
    heap_size: usize,
    result: DataType,
}

impl Groups {
    fn with_group<T>(
        &self,
        slot: Slot,
        act: impl FnOnce(&mut Group) -> datafusion_common::Result<T>,
    ) -> Result<T> {
        let mut kept = self.groups[slot as usize].borrow_mut();
        let group = kept.take().map_or_else(|| self.function.call.create_accumulator(), Ok);
        self.function.in_function(group.and_then(|group| act(kept.insert(group))))
    }

    fn size_of(&self, slot: Slot) -> usize {
        self.groups[slot as usize].borrow().as_ref().map_or(0, |group| group.size())
    }

    fn change(
        &mut self,
        slot: Slot,
        act: impl FnOnce(&mut Group) -> datafusion_common::Result<()>,
    ) -> Result<()> {
        self.heap_size = self.heap_size.saturating_sub(self.size_of(slot));
        self.with_group(slot, act)?;
        self.heap_size += self.size_of(slot);
        Ok(())
    }

    fn apply(&mut self, slot: Slot, op: Op, args: &[ArrayRef]) -> Result<()> {
        match op {
            Op::Add => self.change(slot, |group| group.update_batch(args)),
            Op::Retract => self.change(slot, |group| group.retract_batch(args)),
            Op::Skip => Ok(()),
        }
    }
}

impl Accumulator for Groups {
    fn grow(&mut self, slots: usize) {
        self.groups.resize_with(slots, RefCell::default);
    }

    fn clear(&mut self, slot: Slot) {
        self.heap_size = self.heap_size.saturating_sub(self.size_of(slot));
        self.groups[slot as usize].take();
    }

    fn update(&mut self, Changes { args, slots, ops }: Changes<'_>) -> Result<()> {
        let counted = (0..slots.len() as u32).filter(|&row| ops[row as usize] != Op::Skip);
        let rows: UInt32Array = counted.sorted_by_key(|&row| slots[row as usize]).collect();
        let args = self.function.arguments(&take_arrays(args, &rows, None)?)?;
        let mut start = 0;
        let target = |row: u32| (slots[row as usize], ops[row as usize]);
        for run in rows.values().chunk_by(|&a, &b| target(a) == target(b)) {
            let (slot, op) = target(run[0]);
            self.apply(slot, op, &slices(&args, start..start + run.len()))?;
            start += run.len();
        }
        Ok(())
    }

    fn update_running(&mut self, Changes { args, slots, ops }: Changes<'_>) -> Result<ArrayRef> {
        let args = self.function.arguments(args)?;
        let mut values = Vec::with_capacity(slots.len());
        for (row, (&slot, &op)) in slots.iter().zip(ops).enumerate() {
            self.apply(slot, op, &slices(&args, row..row + 1))?;
            values.push(self.with_group(slot, |group| group.evaluate())?);
        }
        column(values, &self.result)
    }

    fn evaluate(&self, slots: &[Slot]) -> Result<ArrayRef> {
        let values = slots.iter().map(|&slot| self.with_group(slot, |group| group.evaluate()));
        column(values.try_collect()?, &self.result)
    }

    fn export(&self, slots: &[Slot]) -> Result<ArrayRef> {
        // An accumulator may give its state away, so a new one takes that over.
        let state = |group: &mut Group| {
            let state = group.state()?;
            *group = self.function.call.create_accumulator()?;
            group.merge_batch(&state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>()?)?;
            Ok(state)
        };
        let states: Vec<_> = slots.iter().map(|&slot| self.with_group(slot, state)).try_collect()?;
        let fields = self.function.in_function(self.function.call.state_fields())?;
        if states.iter().any(|state| state.len() != fields.len()) {
            let name = self.function.call.name();
            return Err(Error::internal(format!(
                "the state of {name} does not have the fields that it declares"
            )));
        }
        let part = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            column(states.iter().map(|state| state[index].clone()).collect(), field.data_type())
        };
        pack(fields.iter().enumerate().map(part).try_collect()?, slots.len())
    }

    fn merge(&mut self, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        valid_rows(states).try_for_each(|row| {
            self.change(slots[row], |group| {
                group.merge_batch(&slices(states.as_struct().columns(), row..row + 1))
            })
        })
    }

    fn memory_size(&self) -> usize {
        vec_size(&self.groups) + self.heap_size
    }
}

fn slices(columns: &[ArrayRef], rows: Range<usize>) -> Vec<ArrayRef> {
    columns.iter().map(|column| column.slice(rows.start, rows.len())).collect()
}

fn column(values: Vec<ScalarValue>, data_type: &DataType) -> Result<ArrayRef> {
    if values.is_empty() {
        Ok(new_empty_array(data_type))
    } else {
        relayout(&ScalarValue::iter_to_array(values)?, data_type)
    }
}

impl PartialEq for UserAggregate {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for UserAggregate {}

impl PartialOrd for UserAggregate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for UserAggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
