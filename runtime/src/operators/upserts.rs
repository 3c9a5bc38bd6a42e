//! Does away with `-U` rows. No state: a batch's last `-U` waits briefly for its `+U`, so that where batches
//! end makes no difference.

use arrow::array::BooleanArray;
use arrow::datatypes::SchemaRef;

use super::{Context, END_OF_TIME, Operator, Side};
use crate::state::RowCodec;
use crate::{ChangeBatch, Result, RowKind};

/// How long a `-U` waits for the row after it, in milliseconds.
const MAX_WAIT: i64 = 100;

/// The settings of [`OperatorSpec::ToUpserts`](super::OperatorSpec::ToUpserts).
#[derive(Debug, Clone)]
pub enum UpsertSpec {
    /// Every `-U` is known to have its `+U`, and is dropped.
    Paired,
    /// A `-U` is dropped if the next row is the `+U` of its key. Otherwise it is all that tells of a row
    /// which has left the result or changed its key, and becomes a `-D`.
    ByKey {
        /// The schema of the operator's input and output.
        schema: SchemaRef,
        /// The key columns.
        key: Vec<usize>,
    },
}

pub(super) struct ToUpserts {
    key: Option<(RowCodec, Vec<usize>)>,
    /// A `-U`, and when to stop waiting.
    waiting: Option<(ChangeBatch, i64)>,
}

impl ToUpserts {
    pub(super) fn new(spec: &UpsertSpec) -> Result<Self> {
        let key = match spec {
            UpsertSpec::Paired => None,
            UpsertSpec::ByKey { schema, key } => Some((RowCodec::of_columns(schema, key), key.clone())),
        };
        Ok(Self { key, waiting: None })
    }

    fn emit(&self, batch: &ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let Some(kinds) = batch.kinds().filter(|kinds| kinds.contains(&RowKind::UpdateBefore)) else {
            return ctx.emit(batch.clone());
        };
        let keys =
            self.key.as_ref().map(|(codec, key)| codec.encode_columns(batch.rows(), key)).transpose()?;
        let is_replaced = |row: usize| {
            keys.as_ref().is_none_or(|keys| {
                kinds.get(row + 1) == Some(&RowKind::UpdateAfter) && keys.get(row) == keys.get(row + 1)
            })
        };
        let keep: BooleanArray =
            (0..kinds.len()).map(|row| kinds[row] != RowKind::UpdateBefore || !is_replaced(row)).collect();
        let kinds =
            kinds.iter().map(|&kind| if kind == RowKind::UpdateBefore { RowKind::Delete } else { kind });
        ctx.emit(ChangeBatch::new(batch.rows().clone(), kinds.collect())?.filter(&keep)?)
    }
}

impl Operator for ToUpserts {
    fn on_batch(&mut self, _: Side, mut batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        if let Some((waiting, _)) = self.waiting.take() {
            batch = ChangeBatch::concat(&batch.rows().schema(), &[waiting, batch])?;
        }
        let last = batch.len() - 1;
        if self.key.is_some() && batch.kind(last) == RowKind::UpdateBefore {
            self.waiting = Some((batch.slice(last, 1), ctx.processing_time().saturating_add(MAX_WAIT)));
            batch = batch.slice(0, last);
        }
        self.emit(&batch, ctx)
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        if watermark == END_OF_TIME {
            self.flush(ctx)?;
        }
        ctx.emit_watermark(watermark)
    }

    fn next_timer(&self) -> Option<i64> {
        self.waiting.as_ref().map(|(_, due)| *due)
    }

    fn on_timer(&mut self, _: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.flush(ctx)
    }

    fn flush(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        self.waiting.take().map_or(Ok(()), |(waiting, _)| self.emit(&waiting, ctx))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    #[test]
    fn an_update_before_without_its_update_after_is_a_delete() {
        let columns = "k STRING, n INT";
        let mut op = Harness::new(
            columns,
            OperatorSpec::ToUpserts(UpsertSpec::ByKey { schema: schema(columns), key: vec![0] }),
        );
        op.push("-U[a, 1] +U[b, 1] -U[b, 1]").emits("-D[a, 1] +U[b, 1]");
        op.push("+U[b, 2] -U[b, 2]").emits("+U[b, 2]");
        op.advance_processing_time(Duration::from_secs(1)).emits("-D[b, 2]");
    }
}
