//! The streaming operators that DataFusion has nothing like: windows, `UNNEST` and `MATCH_RECOGNIZE`. No row is late
//! for them, as time does not move while a row for it may still come.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{SortOptions, cast, max};
use arrow::datatypes::{DataType, TimeUnit, TimestampMillisecondType};
use datafusion_expr::LogicalPlan;
use tamias_runtime::internal::graph::TransformationKind;
use tamias_runtime::internal::job::InlineOperator;
use tamias_runtime::internal::operators::{MatchSpec, OperatorSpec, SessionSpec};
use tamias_runtime::{ChangeBatch, Error, Result};

use super::sort::sort_partitions;
use super::stage::Stage;
use super::{Exec, Lowering, column_at, rename};
use crate::logical::StreamNode;
use crate::stream::{LoweredNode, batch_schema};

/// Each row is compared with its key's open sessions, so those are closed after this many rows.
const SESSION_ROWS: usize = 256;

/// More than a clock is set forward or back by, in milliseconds.
const CLOCK_CHANGE: i64 = 3 * 3_600_000;

impl Lowering<'_> {
    pub(super) fn operator(&mut self, plan: &LogicalPlan, node: &StreamNode) -> Result<Exec> {
        let mut input = self.lower(&node.inputs[0])?;
        let LoweredNode { name, details, kind } = self.streaming.operator(plan)?;
        let TransformationKind::Operator(spec) = kind else {
            return Err(Error::internal(format!("{name} is not an operator")));
        };
        if let OperatorSpec::Session(SessionSpec { keys, .. }) | OperatorSpec::Match(MatchSpec { keys, .. }) =
            &*spec
        {
            input = self.by_keys(input.clone(), keys.iter().map(|&key| column_at(&input, key)).collect())?;
        }
        if let OperatorSpec::Session(session) = &*spec {
            let (sorted, _) = sort_partitions(input, &[(session.time_column, SortOptions::default())], None)?;
            input = rename(sorted, node.inputs[0].schema())?;
        }
        Ok(Stage::after(input, format!("{name}: {details}"), batch_schema(plan.schema()), move |partition| {
            let spec = spec.clone();
            let name = name.clone();
            partition.blocking(move |input, emit, workspace| {
                let mut operator = InlineOperator::new(&spec, &name, &workspace.job, move |batch| {
                    emit(batch.rows().clone())
                })?;
                for batch in input {
                    match &*spec {
                        OperatorSpec::Session(session) => {
                            push_in_time(&mut operator, &batch?, session.time_column)?
                        }
                        _ => operator.push(ChangeBatch::inserts(batch?))?,
                    }
                }
                operator.finish()
            })
        }))
    }
}

/// Pushes rows that are sorted by `time`, with the watermark close behind them.
fn push_in_time(operator: &mut InlineOperator, rows: &RecordBatch, time: usize) -> Result<()> {
    let zone =
        if let DataType::Timestamp(_, zone) = rows.column(time).data_type() { zone.clone() } else { None };
    // A session takes in a row at its very end, and a cast to milliseconds may round up.
    let lag = if zone.is_some() { CLOCK_CHANGE } else { 3 };
    let millis = cast(rows.column(time), &DataType::Timestamp(TimeUnit::Millisecond, zone))?;
    for offset in (0..rows.num_rows()).step_by(SESSION_ROWS) {
        let len = SESSION_ROWS.min(rows.num_rows() - offset);
        operator.push(ChangeBatch::inserts(rows.slice(offset, len)))?;
        if let Some(latest) = max(&millis.as_primitive::<TimestampMillisecondType>().slice(offset, len)) {
            operator.advance(latest.saturating_sub(lag))?;
        }
    }
    Ok(())
}
