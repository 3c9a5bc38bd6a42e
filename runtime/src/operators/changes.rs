//! The output of an operator that emits its input's rows, now or later, under kinds of its own.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::Context;
use crate::state::{KeyedState, Room, RowBags, RowCodec, RowOutput};
use crate::{ChangeBatch, Result, RowKind, record_batch};

#[derive(Default)]
pub(super) struct RowChanges {
    kinds: Vec<RowKind>,
    rows: RowOutput,
}

impl RowChanges {
    /// Whether the rows from state have so many bytes that they should be emitted before more are added.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.rows.stored_len() >= Room::BYTES
    }

    /// Whether they fill a batch, by their number or by their bytes.
    #[inline]
    pub(super) fn is_whole_batch(&self, ctx: &Context<'_>) -> bool {
        self.kinds.len() >= ctx.job().batch_size || self.is_full()
    }

    #[inline]
    pub(super) fn input(&mut self, kind: RowKind, row: usize) {
        self.kinds.push(kind);
        self.rows.push_input(row);
    }

    #[inline]
    pub(super) fn stored(&mut self, kind: RowKind, row: &[u8]) {
        self.kinds.push(kind);
        self.rows.push_stored(row);
    }

    /// Emits the changes so far. Any columns that `codec` has ahead of those of `schema` are left out.
    pub(super) fn emit(
        &mut self,
        schema: &SchemaRef,
        codec: &RowCodec,
        input: Option<&RecordBatch>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        if self.kinds.is_empty() {
            return Ok(());
        }
        let mut columns = self.rows.finish(codec, input)?;
        columns.drain(..columns.len() - schema.fields().len());
        let rows = record_batch(schema.clone(), columns, self.kinds.len())?;
        ctx.emit(ChangeBatch::new(rows, std::mem::take(&mut self.kinds))?)
    }
}

/// Emits all rows of a state as inserts.
pub(super) fn emit_all<const N: usize>(
    state: &mut KeyedState<RowBags<N>>,
    schema: &SchemaRef,
    ctx: &mut Context<'_>,
) -> Result<()> {
    state.scan(|state, slots| {
        let rows = &state.values;
        let mut changes = RowChanges::default();
        for id in slots.iter().flat_map(|&slot| rows.entries(slot)) {
            changes.stored(RowKind::Insert, rows.member(id));
            if changes.is_whole_batch(ctx) {
                changes.emit(schema, &rows.codec, None, ctx)?;
            }
        }
        changes.emit(schema, &rows.codec, None, ctx)
    })
}
