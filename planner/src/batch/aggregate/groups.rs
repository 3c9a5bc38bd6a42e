//! The groups that are in memory: DataFusion's table of keys, and the runtime's accumulators.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion_expr::EmitTo;
use datafusion_physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion_physical_plan::aggregates::order::GroupClustering;
use itertools::Itertools;
use tamias_runtime::internal::aggregates::GroupStates;
use tamias_runtime::internal::data::value_bytes;
use tamias_runtime::{Result, record_batch};

use super::aggregator::{Aggregator, Input};
use crate::batch::spill::{Workspace, split};

/// A table that grows exists for a moment beside one of twice its size, and so does one beside its exported states.
pub(in crate::batch) const GROWTH: usize = 3;

pub(super) struct Groups {
    aggregator: Arc<Aggregator>,
    keys: KeyTable,
    states: Vec<GroupStates>,
}

/// Numbers keys from zero up. Without key columns there is one group, even before the first row.
pub(super) struct KeyTable {
    values: Option<Box<dyn GroupValues>>,
    /// The group of each row of the last batch.
    groups: Vec<usize>,
}

impl Groups {
    pub(super) fn new(aggregator: &Arc<Aggregator>) -> Result<Self> {
        let states = aggregator.calls.iter().map(|call| call.aggregate.groups()).try_collect()?;
        Ok(Self { aggregator: aggregator.clone(), keys: KeyTable::new(aggregator)?, states })
    }

    pub(super) fn add(&mut self, input: &Input) -> Result<()> {
        self.keys.look_up(&self.aggregator, input)?;
        for (index, states) in self.states.iter_mut().enumerate() {
            states.grow(self.keys.len());
            match input {
                Input::Rows(rows) => states
                    .update(&self.aggregator.calls[index].aggregate.operands_of(rows), &self.keys.groups)?,
                Input::States(batch) => {
                    states.merge(batch.column(self.aggregator.keys.len() + index), &self.keys.groups)?
                }
            }
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    /// The memory to reserve for it.
    pub(super) fn peak_bytes(&self) -> usize {
        self.bytes() * GROWTH
    }

    fn bytes(&self) -> usize {
        let keys = self.keys.values.as_ref().map_or(0, |values| values.size());
        keys + self.states.iter().map(GroupStates::memory_size).sum::<usize>()
    }

    /// Each group's key and results.
    pub(super) fn into_results(
        self,
        workspace: &Workspace,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let schema = self.aggregator.results.clone();
        let batches = self.drain(GroupStates::take_values, workspace)?;
        Ok(batches.map(move |drained| {
            drained.and_then(|(columns, len)| record_batch(schema.clone(), columns, len))
        }))
    }

    /// Each group's key and states, in batches of about `most_bytes`. A larger group becomes several rows if it can.
    pub(super) fn into_states(
        self,
        most_bytes: usize,
        workspace: &Workspace,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let aggregator = self.aggregator.clone();
        let batches = self.drain(GroupStates::take_states, workspace)?;
        let cut = batches.map(move |drained| -> Result<Vec<RecordBatch>> {
            let (columns, len) = drained?;
            let batch = record_batch(aggregator.states.clone(), columns, len)?;
            split(batch, most_bytes)
                .map(|batch| split_group(&aggregator, batch, most_bytes))
                .flatten_ok()
                .collect()
        });
        Ok(cut.flatten_ok())
    }

    /// The columns and the number of rows of each batch of groups, with what `take` gives for each call.
    fn drain(
        mut self,
        take: fn(&mut GroupStates, usize) -> Result<ArrayRef>,
        workspace: &Workspace,
    ) -> Result<impl Iterator<Item = Result<(Vec<ArrayRef>, usize)>> + use<>> {
        let count = self.len();
        let step = workspace.rows_per_batch(self.bytes() / count.max(1));
        let keys = self.keys.into_keys()?;
        self.states.iter_mut().for_each(|states| states.grow(count));
        let mut states = self.states;
        Ok((0..count).step_by(step).map(move |offset| {
            let len = step.min(count - offset);
            let keys = keys.iter().map(|key| Ok(key.slice(offset, len)));
            let columns: Result<_> = keys.chain(states.iter_mut().map(|states| take(states, len))).collect();
            Ok((columns?, len))
        }))
    }
}

/// Cuts one group's states into rows of about `most_bytes`, which give those states again when merged in order.
fn split_group(aggregator: &Aggregator, batch: RecordBatch, most_bytes: usize) -> Result<Vec<RecordBatch>> {
    let (keys, states) = batch.columns().split_at(aggregator.keys.len());
    let calls = aggregator.calls.iter().map(|call| &call.aggregate).zip(states);
    let longest = calls.clone().map(|(call, state)| call.count_values(state)).max().unwrap_or(0);
    if batch.num_rows() > 1 || longest < 2 {
        return Ok(vec![batch]);
    }
    let bytes = value_bytes(states);
    let count = bytes.div_ceil(most_bytes.max(1)).min(longest);
    let piece = |index| {
        let pieces = calls.clone().map(|(call, state)| call.piece_of_state(state, index, count));
        record_batch(batch.schema(), keys.iter().cloned().map(Ok).chain(pieces).try_collect()?, 1)
    };
    (0..count).map(piece).collect()
}

impl KeyTable {
    pub(super) fn new(aggregator: &Aggregator) -> Result<Self> {
        let schema = Arc::new(aggregator.states.project(&(0..aggregator.keys.len()).collect_vec())?);
        let values = match aggregator.keys.is_empty() {
            true => None,
            false => Some(new_group_values(schema, &GroupClustering::None)?),
        };
        Ok(Self { values, groups: Vec::new() })
    }

    /// The group of each row of `input`. A new key gets the next number.
    pub(super) fn look_up(&mut self, aggregator: &Aggregator, input: &Input) -> Result<&[usize]> {
        match &mut self.values {
            Some(values) => values.intern(&aggregator.keys_of(input), &mut self.groups)?,
            None => self.groups.resize(input.batch().num_rows(), 0),
        }
        Ok(&self.groups)
    }

    pub(super) fn len(&self) -> usize {
        self.values.as_ref().map_or(1, |values| values.len())
    }

    /// The key columns, with a row for each group.
    pub(super) fn into_keys(self) -> Result<Vec<ArrayRef>> {
        match self.values {
            Some(mut values) if !values.is_empty() => Ok(values.emit(EmitTo::All)?),
            _ => Ok(Vec::new()),
        }
    }
}
