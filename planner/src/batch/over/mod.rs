//! `OVER`, on rows that DataFusion has sorted. It takes many whole partitions at once, a column at a time, where
//! DataFusion's own window operators would call an accumulator for each row.
//!
//! A partition for which memory has no room goes to disk, and is [`large`]'s to compute.

mod frames;
mod large;
mod large_aggregates;
mod partitions;

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::SchemaRef;
use datafusion_execution::memory_pool::MemoryReservation;
use datafusion_expr::UserDefinedLogicalNodeCore;
use frames::{Layout, RowPosition};
use itertools::Itertools;
use partitions::OpenPartition;
use tamias_runtime::Result;
use tamias_runtime::connector::JobContext;
use tamias_runtime::internal::aggregates::BatchAggregate;
use tamias_runtime::internal::data::used_bytes;
use tamias_runtime::internal::operators::{RankFunction, SortKey};

use super::aggregate::{GROWTH, NamedAggregate};
use super::sort::sort_partitions;
use super::stage::Stage;
use super::{Exec, Lowering, column_at, position_of, rename};
use crate::logical::{Analytic, AnalyticCall, Bound, OrderKey, StreamNode, position};
use crate::stream::{batch_schema, spec_of};

struct Over {
    keys: Vec<usize>,
    order: Vec<SortKey>,
    calls: Vec<Call>,
    output: SchemaRef,
}

enum Call {
    Ranking(Ranking),
    Shift { rows: i64, value: usize, default: usize },
    Aggregate([Bound; 2], Box<NamedAggregate>),
}

/// A call whose value follows from a row's position alone.
#[derive(Clone, Copy)]
enum Ranking {
    Rank(RankFunction),
    PercentRank,
    CumeDist,
    Ntile(usize),
}

impl Lowering<'_> {
    pub(super) fn over(
        &mut self,
        node: &StreamNode,
        keys: &[String],
        order: &[OrderKey],
        calls: &[AnalyticCall],
    ) -> Result<Exec> {
        let mut input = self.lower(&node.inputs[0])?;
        let schema = node.inputs[0].schema();
        let call = |(function, operands): &AnalyticCall| {
            Ok(match *function {
                Analytic::Rank(rank) => {
                    let name = match rank {
                        RankFunction::RowNumber => "ROW_NUMBER()",
                        RankFunction::Rank => "RANK()",
                        RankFunction::DenseRank => "DENSE_RANK()",
                    };
                    (Call::Ranking(Ranking::Rank(rank)), name.to_owned())
                }
                Analytic::PercentRank => (Call::Ranking(Ranking::PercentRank), "PERCENT_RANK()".to_owned()),
                Analytic::CumeDist => (Call::Ranking(Ranking::CumeDist), "CUME_DIST()".to_owned()),
                Analytic::Ntile(buckets) => {
                    (Call::Ranking(Ranking::Ntile(buckets)), format!("NTILE({buckets})"))
                }
                Analytic::Shift(rows) => {
                    let value = position(schema, &operands[0])?;
                    let default = position(schema, &operands[1])?;
                    let name = if rows < 0 { "LAG" } else { "LEAD" };
                    let text = format!("{name}({}, {}, {})", operands[0], rows.unsigned_abs(), operands[1]);
                    (Call::Shift { rows, value, default }, text)
                }
                Analytic::Aggregate(frame) => {
                    let (spec, text) = spec_of(&operands[0], schema)?;
                    let title = format!("{text} from {} to {}", describe(frame[0]), describe(frame[1]));
                    let aggregate = BatchAggregate::new(&spec, &batch_schema(schema))?;
                    (Call::Aggregate(frame, Box::new(NamedAggregate { aggregate, text })), title)
                }
            })
        };
        let (calls, texts): (Vec<_>, Vec<_>) = calls.iter().map(call).collect::<Result<_>>()?;
        let title = format!("Over: keys=[{}] calls=[{}]", keys.join(", "), texts.join(", "));
        let over = Arc::new(Over {
            keys: keys.iter().map(|key| position_of(&input, key)).try_collect()?,
            order: order
                .iter()
                .map(|(key, options)| position_of(&input, key).map(|key| (key, *options)))
                .try_collect()?,
            calls,
            output: batch_schema(node.schema()),
        });
        input = self.by_keys(input.clone(), over.keys.iter().map(|&key| column_at(&input, key)).collect())?;
        let by = over
            .keys
            .iter()
            .map(|&key| (key, SortOptions::default()))
            .chain(over.order.clone())
            .collect_vec();
        if !by.is_empty() {
            input = rename(sort_partitions(input, &by, None)?.0, schema)?;
        }
        Ok(Stage::after(input, title, over.output.clone(), move |partition| {
            let over = over.clone();
            partition.blocking(move |input, emit, workspace| {
                let mut open = OpenPartition::new(&over, &emit, workspace);
                for batch in input {
                    open.push(batch?)?;
                }
                open.close()
            })
        }))
    }
}

fn describe(bound: Bound) -> String {
    match bound {
        Bound::Unbounded => "unbounded".to_owned(),
        Bound::Rows(rows) => format!("row{rows:+}"),
        Bound::Peers => "key".to_owned(),
        Bound::Exact(distance) => format!("key{distance:+}"),
        Bound::Float(bits) => format!("key{:+}", f64::from_bits(bits)),
    }
}

impl Call {
    /// The value for each row of `batch`, unless `results` is refused the memory for values as large as their frames.
    fn evaluate(
        &self,
        batch: &RecordBatch,
        layout: &Layout,
        results: &MemoryReservation,
        job: &JobContext,
    ) -> Result<Option<ArrayRef>> {
        Ok(Some(match *self {
            Self::Ranking(ranking) => ranking.evaluate(layout.positions()),
            Self::Shift { rows, value, default } => {
                let pick = |at: RowPosition| {
                    let other = usize::try_from((at.row as i64).saturating_add(rows)).ok();
                    other.filter(|other| at.partition.contains(other)).map_or((1, at.row), |other| (0, other))
                };
                interleave(
                    &[batch.column(value), batch.column(default)],
                    &layout.positions().map(pick).collect_vec(),
                )?
            }
            Self::Aggregate(frame, ref call) => {
                let frames = layout.frames(frame)?;
                if call.aggregate.result_grows() {
                    let bytes: usize =
                        call.aggregate.operands_of(batch).iter().map(|operand| used_bytes(operand)).sum();
                    let values = call.aggregate.rows_in_results(&frames);
                    let needed = values.saturating_mul(bytes.div_ceil(batch.num_rows()) * GROWTH);
                    if results.try_grow(needed).is_err() {
                        return Ok(None);
                    }
                }
                call.aggregate.over(batch, &frames, &job.cancel)?
            }
        }))
    }
}

impl Ranking {
    fn evaluate(self, positions: impl Iterator<Item = RowPosition>) -> ArrayRef {
        match self {
            Self::Rank(RankFunction::RowNumber) => numbers(positions.map(|at| at.row - at.partition.start)),
            Self::Rank(RankFunction::Rank) => {
                numbers(positions.map(|at| at.peers.start - at.partition.start))
            }
            Self::Rank(RankFunction::DenseRank) => numbers(positions.map(|at| at.earlier_keys)),
            Self::PercentRank => {
                shares(positions.map(|at| (at.peers.start - at.partition.start, at.partition.len() - 1)))
            }
            Self::CumeDist => {
                shares(positions.map(|at| (at.peers.end - at.partition.start, at.partition.len())))
            }
            Self::Ntile(buckets) => {
                numbers(positions.map(|at| bucket(at.row - at.partition.start, at.partition.len(), buckets)))
            }
        }
    }
}

/// Numbers that count from one, given those that count from zero.
fn numbers(from_zero: impl Iterator<Item = usize>) -> ArrayRef {
    Arc::new(Int64Array::from(from_zero.map(|number| number as i64 + 1).collect_vec()))
}

/// Each part as a fraction of its whole.
fn shares(parts: impl Iterator<Item = (usize, usize)>) -> ArrayRef {
    Arc::new(Float64Array::from(parts.map(|(part, whole)| part as f64 / whole.max(1) as f64).collect_vec()))
}

/// The bucket of a row, both counted from zero. Where the rows do not divide evenly, the first buckets have one more.
fn bucket(row: usize, rows: usize, buckets: usize) -> usize {
    let size = rows / buckets;
    let larger = rows % buckets;
    row.checked_sub(larger * (size + 1)).map_or(row / (size + 1), |rest| larger + rest / size)
}
