//! Aggregates one partition, whatever the number and the size of its groups.
//!
//! When the groups outgrow memory, their states and all further input are divided on disk by the hash of their keys.
//! Each part then starts from its states and goes on with its rows, so every accumulator sees its rows in the order of
//! their arrival, as it would in memory. DataFusion's own aggregate is not used, because its merge of spilled runs
//! loses that order, and because it needs each group to fit in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use itertools::{Itertools, izip};
use tamias_runtime::internal::aggregates::BatchAggregate;
use tamias_runtime::{Result, record_batch};

use super::groups::{Groups, KeyTable};
use super::large_group::{GroupPiece, aggregate_large_group};
use crate::batch::spill::{Partitioner, SpilledPart, StoredRows, Workspace};
use crate::batch::stage::{Batches, Output, generate};

/// Combining is judged after this many rows, and given up once more than [`MOST_GROUPS_PER_ROW`] of them are new groups.
const TRIAL_ROWS: usize = 100_000;
const MOST_GROUPS_PER_ROW: f64 = 0.8;

pub(super) struct Aggregator {
    /// The key columns of the rows.
    pub(super) keys: Vec<usize>,
    pub(super) calls: Vec<NamedAggregate>,
    /// The keys, and then the state of each call.
    pub(super) states: SchemaRef,
    /// The keys, and then the result of each call.
    pub(super) results: SchemaRef,
}

/// An aggregate call, with its text for plans and errors.
#[derive(Clone)]
pub(in crate::batch) struct NamedAggregate {
    pub(in crate::batch) aggregate: BatchAggregate,
    pub(in crate::batch) text: String,
}

pub(super) enum Input {
    Rows(RecordBatch),
    /// What earlier rows have been combined into.
    States(RecordBatch),
}

/// Input in the order of its arrival. No states come after rows.
pub(super) type Inputs = BoxStream<'static, Result<Input>>;

/// All input of some groups, on disk.
#[derive(Clone)]
struct Part {
    states: StoredRows,
    rows: StoredRows,
    /// How often it has been divided.
    level: u64,
    can_divide: bool,
}

impl Aggregator {
    /// The key and the results of each group.
    pub(super) fn results(self: Arc<Self>, input: Inputs, workspace: Arc<Workspace>) -> Batches {
        generate(move |mut output| async move {
            let mut pending = self.aggregate(input, None, &mut output, &workspace).await?;
            while let Some(part) = pending.pop() {
                pending.extend(self.aggregate(part.inputs(), Some(part), &mut output, &workspace).await?);
            }
            Ok(())
        })
    }

    /// Combines rows into states. It never spills, as it can hand on its states whenever memory is short.
    pub(super) fn combined(self: Arc<Self>, mut input: Batches, workspace: Arc<Workspace>) -> Batches {
        generate(move |mut output| async move {
            let reservation = workspace.spillable();
            let mut groups = Groups::new(&self)?;
            let mut rows_in = 0;
            let mut groups_out = 0;
            loop {
                let batch = input.try_next().await?;
                let has_ended = batch.is_none();
                if let Some(batch) = batch {
                    rows_in += batch.num_rows();
                    groups.add(&Input::Rows(batch))?;
                }
                let is_futile = rows_in >= TRIAL_ROWS
                    && (groups_out + groups.len()) as f64 > rows_in as f64 * MOST_GROUPS_PER_ROW;
                if has_ended || is_futile || reservation.try_resize(groups.peak_bytes()).is_err() {
                    groups_out += groups.len();
                    let full = std::mem::replace(&mut groups, Groups::new(&self)?);
                    for batch in full.into_states(workspace.batch_bytes, &workspace)? {
                        output.emit(batch?).await;
                    }
                    reservation.free();
                }
                if has_ended {
                    return Ok(());
                }
                if is_futile {
                    break;
                }
            }
            while let Some(batch) = input.try_next().await? {
                output.emit(self.state_of_each(batch)?).await;
            }
            Ok(())
        })
    }

    pub(super) fn keys_of(&self, input: &Input) -> Vec<ArrayRef> {
        match input {
            Input::Rows(rows) => self.keys.iter().map(|&key| rows.column(key).clone()).collect(),
            Input::States(states) => states.columns()[..self.keys.len()].to_vec(),
        }
    }

    /// Emits the results for `input`, or returns the parts that it has been divided into. If it is read from disk,
    /// `part` has the same input.
    async fn aggregate(
        self: &Arc<Self>,
        mut input: Inputs,
        part: Option<Part>,
        output: &mut Output,
        workspace: &Arc<Workspace>,
    ) -> Result<Vec<Part>> {
        let level = part.as_ref().map_or(0, |part| part.level);
        // Any other part is let go here, so that its disk is freed as it is read.
        let indivisible = part.filter(|part| !part.can_divide);
        let reservation = workspace.spillable();
        let mut groups = Groups::new(self)?;
        let mut has_room = true;
        let mut next = input.try_next().await?;
        while let Some(batch) = next.take_if(|_| has_room) {
            groups.add(&batch)?;
            has_room = reservation.try_resize(groups.peak_bytes()).is_ok();
            drop(batch);
            next = input.try_next().await?;
        }
        if next.is_none() {
            for batch in groups.into_results(workspace)? {
                output.emit(batch?).await;
            }
            return Ok(Vec::new());
        }
        if let Some(part) = indivisible {
            drop((groups, reservation));
            self.aggregate_each_group(part, output, workspace).await?;
            return Ok(Vec::new());
        }
        let mut states = Partitioner::new(workspace, level);
        let mut rows = Partitioner::new(workspace, level);
        for batch in groups.into_states(workspace.chunk_bytes, workspace)? {
            let batch = batch?;
            states.push(&batch, &batch.columns()[..self.keys.len()])?;
        }
        drop(reservation);
        while let Some(batch) = next {
            let parts = if matches!(batch, Input::Rows(_)) { &mut rows } else { &mut states };
            parts.push(batch.batch(), &self.keys_of(&batch))?;
            next = input.try_next().await?;
        }
        let parts = izip!(states.finish()?, rows.finish()?).map(|(states, rows)| Part {
            can_divide: SpilledPart::can_divide(&[&states, &rows]),
            states: states.rows,
            rows: rows.rows,
            level: level + 1,
        });
        Ok(parts.filter(|part| part.states.len() + part.rows.len() > 0).collect())
    }

    /// Aggregates a part whose keys all have one hash, which is nearly always one group, a call at a time.
    async fn aggregate_each_group(
        self: &Arc<Self>,
        part: Part,
        output: &mut Output,
        workspace: &Arc<Workspace>,
    ) -> Result<()> {
        let mut keys = KeyTable::new(self)?;
        if !self.keys.is_empty() {
            let mut inputs = part.inputs();
            while let Some(input) = inputs.try_next().await? {
                keys.look_up(self, &input)?;
            }
        }
        let count = keys.len();
        let keys = keys.into_keys()?;
        for group in 0..count {
            let mut columns = keys.iter().map(|key| key.slice(group, 1)).collect_vec();
            for (index, call) in self.calls.iter().enumerate() {
                let pieces = self.pieces(&part, group, index)?;
                columns.push(aggregate_large_group(call, pieces, workspace).await?);
            }
            output.emit(record_batch(self.results.clone(), columns, 1)?).await;
        }
        Ok(())
    }

    /// What one call has to see of one group of `part`. Groups are numbered in the order of their first rows.
    fn pieces(
        self: &Arc<Self>,
        part: &Part,
        group: usize,
        call: usize,
    ) -> Result<BoxStream<'static, Result<GroupPiece>>> {
        let aggregator = self.clone();
        let mut keys = KeyTable::new(self)?;
        let mut piece = move |input: Input| {
            let is_in_group: BooleanArray =
                keys.look_up(&aggregator, &input)?.iter().map(|found| *found == group).collect();
            let batch = filter_record_batch(input.batch(), &is_in_group)?;
            Ok(match input {
                Input::Rows(_) => {
                    GroupPiece::Rows(aggregator.calls[call].aggregate.operands_of(&batch), batch.num_rows())
                }
                Input::States(_) => GroupPiece::States(batch.column(aggregator.keys.len() + call).clone()),
            })
        };
        Ok(part.inputs().and_then(move |input| future::ready(piece(input))).boxed())
    }

    /// The states of `rows`, each as a group of its own.
    fn state_of_each(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let len = rows.num_rows();
        let groups = (0..len).collect_vec();
        let mut columns = self.keys.iter().map(|&key| rows.column(key).clone()).collect_vec();
        for call in &self.calls {
            let mut states = call.aggregate.groups()?;
            states.grow(len);
            states.update(&call.aggregate.operands_of(&rows), &groups)?;
            columns.push(states.take_states(len)?);
        }
        record_batch(self.states.clone(), columns, len)
    }
}

impl Input {
    pub(super) fn batch(&self) -> &RecordBatch {
        match self {
            Self::Rows(batch) | Self::States(batch) => batch,
        }
    }
}

impl Part {
    fn inputs(&self) -> Inputs {
        let states = self.states.clone().into_stream().map_ok(Input::States);
        states.chain(self.rows.clone().into_stream().map_ok(Input::Rows)).boxed()
    }
}
