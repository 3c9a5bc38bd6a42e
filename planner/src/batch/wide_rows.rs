//! Filters and projections whose batches are bounded in bytes. DataFusion bounds them in rows alone, which is
//! enough only where all values have a fixed size.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::filter::FilterExecBuilder;
use datafusion_physical_plan::projection::ProjectionExec;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tamias_runtime::{Result, record_batch};

use super::Exec;
use super::spill::{Workspace, is_narrow};
use super::stage::{Stage, forward, generate, peek};

/// The number of rows that are evaluated before it is known how wide the results are.
const FIRST_ROWS: usize = 16;

/// Some `columns`, or else all, of the rows that pass `predicate`. DataFusion gathers those into batches, which are made smaller
/// for wide rows.
pub(super) fn filtered(input: Exec, predicate: PhysicalExprRef, columns: Option<Vec<usize>>) -> Result<Exec> {
    let schema = input.schema();
    let columns = columns.filter(|columns| columns.len() < schema.fields().len());
    let builder =
        move |input| FilterExecBuilder::new(predicate.clone(), input).apply_projection(columns.clone());
    let filter: Exec = Arc::new(builder(input)?.build()?);
    if is_narrow(&filter.schema()) {
        return Ok(filter);
    }
    Ok(Stage::running(&filter, move |partition| {
        let mut rows = partition.input()?;
        let schema = schema.clone();
        let builder = builder.clone();
        Ok(generate(move |mut output| async move {
            let Some(first) = peek(&mut rows).await? else { return Ok(()) };
            let most_rows = partition.workspace.rows_like(Some(&first));
            drop(first);
            let filter = builder(Stage::feed(schema, rows))?.with_batch_size(most_rows).build()?;
            forward(filter.execute(0, partition.task)?.err_into().boxed(), &mut output).await
        }))
    }))
}

/// The values of the `named` expressions.
pub(super) fn projection(input: Exec, named: Vec<(PhysicalExprRef, String)>) -> Result<Exec> {
    let exprs = named.iter().map(|(expr, _)| expr.clone()).collect_vec();
    let projection: Exec = Arc::new(ProjectionExec::try_new(named, input)?);
    if is_narrow(&projection.schema()) || exprs.iter().all(|expr| expr.is::<Column>()) {
        return Ok(projection);
    }
    let projector = Projector::new(exprs, projection.schema());
    Ok(Stage::running(&projection, move |partition| {
        let mut input = partition.input()?;
        let mut projector = projector.clone();
        Ok(generate(move |mut output| async move {
            while let Some(mut rows) = input.try_next().await? {
                while let Some(batch) = projector.next_batch(&mut rows, &partition.workspace)? {
                    output.emit(batch).await;
                }
            }
            Ok(())
        }))
    }))
}

/// Evaluates expressions over as many rows at once as make one batch. A function such as `REPEAT` can make narrow rows
/// very wide.
#[derive(Clone)]
pub(super) struct Projector {
    exprs: Vec<PhysicalExprRef>,
    output: SchemaRef,
    /// How many rows the next batch may have, judging by the last. It is `None` if no result can be wide.
    most_rows: Option<usize>,
}

impl Projector {
    pub(super) fn new(exprs: Vec<PhysicalExprRef>, output: SchemaRef) -> Self {
        Self { exprs, most_rows: (!is_narrow(&output)).then_some(FIRST_ROWS), output }
    }

    /// The results for the first of `rows`, which it removes from them, or `None` if there are no more.
    pub(super) fn next_batch(
        &mut self,
        rows: &mut RecordBatch,
        workspace: &Workspace,
    ) -> Result<Option<RecordBatch>> {
        let len = rows.num_rows().min(workspace.job.batch_size).min(self.most_rows.unwrap_or(usize::MAX));
        if len == 0 {
            return Ok(None);
        }
        let first = rows.slice(0, len);
        *rows = rows.slice(len, rows.num_rows() - len);
        let columns = self.exprs.iter().map(|expr| expr.evaluate(&first)?.into_array(len)).try_collect()?;
        let results = record_batch(self.output.clone(), columns, len)?;
        if let Some(most_rows) = &mut self.most_rows {
            *most_rows = workspace.rows_like(Some(&results));
        }
        Ok(Some(results))
    }
}
