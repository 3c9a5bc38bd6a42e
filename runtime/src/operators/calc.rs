//! The operators that look at one row at a time, and keep nothing.

use std::cell::LazyCell;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_physical_expr::PhysicalExprRef;

use super::chunk_size::ChunkSize;
use super::{Context, Operator, START_OF_TIME, Side, Sieve};
use crate::data::columns::{evaluate, is_true, timestamps};
use crate::{ChangeBatch, Result};

/// Keeps the rows for which `predicate` is true, with their kinds.
#[derive(Debug, Clone)]
pub struct FilterSpec {
    /// A boolean expression.
    pub predicate: PhysicalExprRef,
    /// The columns to pass on, so that those which only the predicate needs are not copied.
    pub columns: Vec<usize>,
    /// The schema of those columns.
    pub output: SchemaRef,
}

impl Operator for FilterSpec {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let test = |part: &ChangeBatch| {
            let keep = evaluate(&self.predicate, part.rows())?;
            let columns = self.columns.iter().map(|&column| part.rows().column(column).clone()).collect();
            let kept = part.with_columns(self.output.clone(), columns)?.filter(keep.as_boolean())?;
            Ok((part.len(), (kept, keep)))
        };
        let mut sieve = Sieve::new(&batch);
        while let Some((start, outcome)) = sieve.next(test)? {
            match outcome {
                Ok((kept, keep)) => {
                    let positions = LazyCell::new(|| is_true(&keep).set_indices().collect::<Vec<_>>());
                    ctx.emit_traced(kept, |row| start + positions[row])?;
                }
                Err(error) => ctx.fail_row(&batch, start, error)?,
            }
        }
        Ok(())
    }
}

/// Replaces each row's columns.
#[derive(Debug, Clone)]
pub struct ProjectSpec {
    /// One expression for each output column.
    pub exprs: Vec<PhysicalExprRef>,
    /// The names and types of the output columns.
    pub output: SchemaRef,
}

impl ProjectSpec {
    pub(crate) fn apply(&self, batch: &ChangeBatch) -> Result<ChangeBatch> {
        let columns = self.exprs.iter().map(|expr| evaluate(expr, batch.rows())).collect::<Result<_>>()?;
        batch.with_columns(self.output.clone(), columns)
    }
}

/// Applies a [`ProjectSpec`] to as many rows at a time as give a batch of a bounded size. A function such as `REPEAT` makes wide
/// rows of narrow ones.
pub(crate) struct Project {
    spec: ProjectSpec,
    /// The output columns that are computed, and have no fixed width.
    growing: Vec<usize>,
    chunk_size: ChunkSize,
}

impl Project {
    pub(crate) fn new(spec: &ProjectSpec) -> Self {
        let may_grow = |&column: &usize| {
            let data_type = spec.output.field(column).data_type();
            !spec.exprs[column].children().is_empty()
                && !data_type.is_primitive()
                && *data_type != DataType::Boolean
        };
        Self {
            spec: spec.clone(),
            growing: (0..spec.exprs.len()).filter(may_grow).collect(),
            chunk_size: ChunkSize::new(),
        }
    }

    /// The output for some first rows of `batch`.
    pub(crate) fn apply_to_some(&mut self, batch: &ChangeBatch) -> Result<ChangeBatch> {
        if self.growing.is_empty() {
            return self.spec.apply(batch);
        }
        let output = self.spec.apply(&batch.slice(0, self.chunk_size.rows().min(batch.len())))?;
        let grown: Vec<_> = self.growing.iter().map(|&column| output.rows().column(column).clone()).collect();
        self.chunk_size.adjust(output.len(), &grown);
        Ok(output)
    }
}

impl Operator for Project {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let mut sieve = Sieve::new(&batch);
        while let Some((start, outcome)) =
            sieve.next(|part| self.apply_to_some(part).map(|output| (output.len(), output)))?
        {
            match outcome {
                Ok(output) => ctx.emit_traced(output, |row| start + row)?,
                Err(error) => ctx.fail_row(&batch, start, error)?,
            }
        }
        Ok(())
    }
}

/// Appends the watermark to each row: NULL before the first. It holds the schema of its output.
pub(super) struct AppendWatermark(pub(super) SchemaRef);

impl Operator for AppendWatermark {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let mut columns = batch.rows().columns().to_vec();
        let watermark = Some(ctx.watermark()).filter(|watermark| *watermark != START_OF_TIME);
        columns.push(timestamps(vec![watermark; batch.len()], self.0.field(columns.len()).data_type())?);
        ctx.emit(batch.with_columns(self.0.clone(), columns)?)
    }
}

pub(crate) struct Union;

impl Operator for Union {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        ctx.emit_traced(batch, |row| row)
    }
}
