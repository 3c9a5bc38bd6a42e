//! Joins a build side a portion at a time, with the probe side read again for each portion.
//!
//! Each portion settles its own pairs and its own unmatched rows. Whether a probe row has a match is only known after
//! all portions, so the probe rows are numbered, and a bit is set for each that comes out of a join. No pair is tested
//! twice, as a condition need not give the same answer again.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion_expr::JoinType::{
    self, Full, Inner, Left, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi,
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tamias_runtime::{Result, record_batch};

use super::joiner::{Joiner, Portion};
use crate::batch::spill::{StoredRows, Workspace};
use crate::batch::stage::{Batches, Output, forward};

impl Joiner {
    /// Joins each portion of `build` with all of `probe`. The result has the columns of `schema`.
    pub(super) async fn by_portions(
        &self,
        build: Batches,
        probe: StoredRows,
        schema: &SchemaRef,
        output: &mut Output,
        workspace: &Arc<Workspace>,
    ) -> Result<()> {
        let mut build = build.peekable();
        let mut portion = Portion::take(&mut build, workspace).await?;
        if portion.is_last {
            let joined = self.in_memory(portion.batches, probe.into_stream(), self.kind, workspace).await?;
            return forward(joined, output).await;
        }
        let kind = match self.kind {
            Inner | Left | LeftSemi | LeftAnti | LeftMark => self.kind,
            Right => Inner,
            Full => Left,
            RightSemi | RightAnti | RightMark => RightSemi,
        };
        let needs_matches = matches!(self.kind, Right | Full | RightSemi | RightAnti | RightMark);
        let mut joiner = self.clone();
        let mut matched = BooleanBufferBuilder::new(0);
        let reservation = workspace.unspillable();
        if needs_matches {
            joiner.probe.schema = with_number(&self.probe.schema);
            matched.append_n(probe.len(), false);
            // The bits are copied for each portion of a semi-join.
            reservation.grow(2 * matched.as_slice().len());
        }
        loop {
            let mut rows = probe.clone().into_stream();
            if needs_matches {
                rows = numbered(rows, joiner.probe.schema.clone());
            }
            if kind == RightSemi {
                // One match settles a row, so later portions need not test it.
                let unmatched = not(&matched.finish_cloned().into())?;
                rows = with_bits(rows, unmatched, |batch, bits| Ok(filter_record_batch(&batch, &bits)?));
            }
            let mut joined = joiner.in_memory(portion.batches, rows, kind, workspace).await?;
            while let Some(mut batch) = joined.try_next().await? {
                if needs_matches {
                    let numbers = batch.remove_column(batch.num_columns() - 1);
                    for number in numbers.as_primitive::<UInt64Type>().iter().flatten() {
                        matched.set_bit(number as usize, true);
                    }
                }
                if kind != RightSemi {
                    output
                        .emit(record_batch(schema.clone(), batch.columns().to_vec(), batch.num_rows())?)
                        .await;
                }
            }
            drop((joined, portion.held));
            if portion.is_last {
                break;
            }
            portion = Portion::take(&mut build, workspace).await?;
        }
        if !needs_matches {
            return Ok(());
        }
        let kind = self.kind;
        let schema = schema.clone();
        let settle = move |batch, has_match| settled(batch, has_match, kind, &schema);
        forward(with_bits(probe.into_stream(), matched.finish().into(), settle), output).await
    }
}

fn with_number(schema: &Schema) -> SchemaRef {
    let number = Arc::new(Field::new("$number", DataType::UInt64, false));
    Arc::new(Schema::new(schema.fields().iter().cloned().chain([number]).collect_vec()))
}

/// `rows`, each with its position as the last column of `schema`.
fn numbered(rows: Batches, schema: SchemaRef) -> Batches {
    let mut seen = 0;
    let number = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let first = seen;
        seen += batch.num_rows() as u64;
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(UInt64Array::from_iter_values(first..seen)));
        record_batch(schema.clone(), columns, batch.num_rows())
    };
    rows.map(number).boxed()
}

/// What `map` makes of each batch of `rows` and its part of `bits`, which has a bit for each row.
fn with_bits(
    rows: Batches,
    bits: BooleanArray,
    map: impl Fn(RecordBatch, BooleanArray) -> Result<RecordBatch> + Send + 'static,
) -> Batches {
    let mut seen = 0;
    let map = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let bits = bits.slice(seen, batch.num_rows());
        seen += batch.num_rows();
        map(batch, bits)
    };
    rows.map(map).boxed()
}

/// What a join of `kind` gives for some probe rows, besides their pairs, once it is known which of them have a match.
fn settled(
    rows: RecordBatch,
    has_match: BooleanArray,
    kind: JoinType,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    if kind == RightMark {
        let mut columns = rows.columns().to_vec();
        columns.push(Arc::new(has_match));
        return record_batch(schema.clone(), columns, rows.num_rows());
    }
    let rows = filter_record_batch(&rows, &if kind == RightSemi { has_match } else { not(&has_match)? })?;
    let build_fields = &schema.fields()[..schema.fields().len() - rows.num_columns()];
    let nulls = build_fields.iter().map(|field| new_null_array(field.data_type(), rows.num_rows()));
    record_batch(schema.clone(), nulls.chain(rows.columns().iter().cloned()).collect(), rows.num_rows())
}
