//! Finding the row of a retraction that is no copy of it.
//!
//! A feed's old rows need not equal the rows that it once gave. After `ADD COLUMN .. DEFAULT 0`, say, they have 0 where
//! an operator has stored NULL. Such a retraction means the row with its upsert key.
//!
//! Most jobs never meet one, so a slot's rows are indexed by that key only once a retraction has found no equal row.
//! The index is not saved.

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use itertools::Itertools;

use super::Context;
use crate::connector::RejectKind;
use crate::connector::rejects::RejectsExt;
use crate::state::{EncodedRows, EntryId, Room, RowBags, RowCodec, Slot};
use crate::{ChangeBatch, Result};

pub(super) struct UpsertKeyLookup {
    columns: Vec<usize>,
    codec: RowCodec,
    /// The number of the input's columns. They are the last of a stored row.
    width: usize,
    is_indexing: bool,
    /// The keys of the batch at hand, while it is indexing.
    keys: Option<EncodedRows>,
}

impl UpsertKeyLookup {
    pub(super) fn new(input: &Schema, upsert_key: Option<&Vec<usize>>) -> Option<Self> {
        let columns = upsert_key?;
        Some(Self {
            columns: columns.clone(),
            codec: RowCodec::of_columns(input, columns),
            width: input.fields().len(),
            is_indexing: false,
            keys: None,
        })
    }

    /// Must be called for each batch, before the other methods.
    pub(super) fn start_batch(&mut self, batch: &ChangeBatch) -> Result<()> {
        if self.is_indexing {
            self.keys = Some(self.codec.encode_columns(batch.rows(), &self.columns)?);
        }
        Ok(())
    }

    /// Learns that `row` of the batch has been stored as `id`.
    #[inline]
    pub(super) fn note_stored<const N: usize>(&self, rows: &mut RowBags<N>, id: EntryId, row: usize) {
        if let Some(keys) = &self.keys {
            rows.set_key(id, keys.get(row));
        }
    }

    /// The stored row in `slot` that has the upsert key of `row` of the batch.
    #[cold]
    pub(super) fn find<const N: usize>(
        &mut self,
        rows: &mut RowBags<N>,
        slot: Slot,
        batch: &ChangeBatch,
        row: usize,
    ) -> Result<Option<EntryId>> {
        if rows.first(slot).is_some() && rows.mark_keyed(slot) {
            let ids = rows.entries(slot).collect_vec();
            for ids in Room::BATCH.chunks(&ids, |&id| rows.member(id).len()) {
                let keys = self.keys_of(&rows.codec.decode(ids.iter().map(|&id| rows.member(id)))?)?;
                ids.iter().enumerate().for_each(|(index, &id)| rows.set_key(id, keys.get(index)));
            }
            if !std::mem::replace(&mut self.is_indexing, true) {
                self.start_batch(batch)?;
            }
        }
        Ok(self.keys.as_ref().and_then(|keys| rows.find_by_key(slot, keys.get(row))))
    }

    /// The upsert keys of stored rows, or of input rows.
    pub(super) fn keys_of(&self, columns: &[ArrayRef]) -> Result<EncodedRows> {
        let input = &columns[columns.len() - self.width..];
        self.codec.encode(&self.columns.iter().map(|&column| input[column].clone()).collect_vec())
    }
}

/// Counts retractions for which no row was found, and warns of the first.
pub(super) fn report_unmatched(count: usize, ctx: &Context<'_>) {
    const TEXT: &str = "got a retraction of a row that it does not hold. That is to be expected with a TTL, or after a start in \
        mid-feed. Otherwise a feed's old rows differ from those it gave, as after ADD COLUMN, and the row stays in the \
        result: give that table a PRIMARY KEY and SET 'table.exec.source.cdc-events-duplicate' = 'true'";
    if count > 0 {
        ctx.count_rejects(RejectKind::UnmatchedRetraction, count);
        ctx.job().rejects.warn_once(ctx.operator_name(), "unmatched retractions", TEXT);
    }
}
