//! Stands before a sink that holds one row for each primary key, when several rows of the query may share
//! one, or when its changes may come out of order. The sink always holds the newest row that is left.
//!
//! State: every row of the query's result, freed by its retraction or the TTL.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::changes::RowChanges;
use super::upsert_key::{UpsertKeyLookup, report_unmatched};
use super::{Context, Operator, Side};
use crate::state::{KeyedState, RowBags, RowCodec, StateVisitor};
use crate::{ChangeBatch, Result, RowKind};

/// The settings of [`OperatorSpec::Materialize`](super::OperatorSpec::Materialize).
#[derive(Debug, Clone)]
pub struct MaterializeSpec {
    /// The schema of the operator's input and output.
    pub schema: SchemaRef,
    /// The sink's primary key.
    pub key: Vec<usize>,
    /// The query's own key. With one, a retraction finds its row even if a column such as `NOW()` differs.
    pub upsert_key: Option<Vec<usize>>,
    /// Without an upsert key, the columns by which a retraction finds its row if no stored row is equal to it.
    pub converted_key: Option<Vec<usize>>,
    /// Whether the sink needs `-U` rows.
    pub emits_update_before: bool,
    /// How long a key outlives its last change.
    pub state_ttl: Option<Duration>,
}

pub(super) struct Materialize {
    spec: MaterializeSpec,
    /// Each row comes after its upsert key, so that the key is a prefix of its bytes.
    rows: KeyedState<RowBags<0>>,
    stored_columns: Vec<usize>,
    upsert_key: Option<RowCodec>,
    converted_key: Option<UpsertKeyLookup>,
}

impl Materialize {
    pub(super) fn new(spec: &MaterializeSpec) -> Result<Self> {
        let all: Vec<usize> = (0..spec.schema.fields().len()).collect();
        let stored_columns = [spec.upsert_key.as_deref().unwrap_or_default(), &all].concat();
        let stored = spec.schema.project(&stored_columns)?;
        let rows = KeyedState::new(&spec.schema, &spec.key, move || Ok(RowBags::of(&stored)))?;
        Ok(Self {
            rows: rows.with_ttl(spec.state_ttl),
            stored_columns,
            upsert_key: spec.upsert_key.as_ref().map(|key| RowCodec::of_columns(&spec.schema, key)),
            converted_key: UpsertKeyLookup::new(&spec.schema, spec.converted_key.as_ref()),
            spec: spec.clone(),
        })
    }
}

impl Operator for Materialize {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let keys = self.rows.encode_keys(&batch)?;
        let now = ctx.processing_time();
        let rows = self.rows.values.codec.encode_columns(batch.rows(), &self.stored_columns)?;
        let upsert_keys = self.upsert_key.as_ref().zip(self.spec.upsert_key.as_ref());
        let upsert_keys =
            upsert_keys.map(|(codec, key)| codec.encode_columns(batch.rows(), key)).transpose()?;
        if let Some(lookup) = &mut self.converted_key {
            lookup.start_batch(&batch)?;
        }
        let mut changes = RowChanges::default();
        let mut unmatched = 0;
        for row in 0..batch.len() {
            if changes.is_full() {
                changes.emit(&self.spec.schema, &self.rows.values.codec, None, ctx)?;
            }
            let (slot, _) = self.rows.find_or_insert(keys.get(row));
            let kept = &mut self.rows.values;
            let identity = upsert_keys.as_ref().unwrap_or(&rows).get(row);
            let newest = kept.last(slot);
            if batch.kind(row).is_retraction() {
                let mut found = kept.oldest_with_prefix(slot, identity);
                if let (None, Some(lookup)) = (found, &mut self.converted_key) {
                    found = lookup.find(kept, slot, &batch, row)?;
                }
                unmatched += usize::from(found.is_none() && newest.is_some());
                if let Some(id) = found
                    && found == newest
                {
                    match kept.previous(id) {
                        None => changes.stored(RowKind::Delete, kept.member(id)),
                        Some(previous) => {
                            if self.spec.emits_update_before {
                                changes.stored(RowKind::UpdateBefore, kept.member(id));
                            }
                            changes.stored(RowKind::UpdateAfter, kept.member(previous));
                        }
                    }
                }
                // The sink may have that row from before this job, or from before the TTL.
                if newest.is_none() {
                    changes.stored(RowKind::Delete, rows.get(row));
                }
                if let Some(id) = found {
                    kept.remove(id);
                }
            } else {
                if let Some(newest) = newest
                    && self.spec.emits_update_before
                {
                    changes.stored(RowKind::UpdateBefore, kept.member(newest));
                }
                changes.stored(
                    if newest.is_some() { RowKind::UpdateAfter } else { RowKind::Insert },
                    rows.get(row),
                );
                let id = kept.push(slot, rows.get(row));
                if let Some(lookup) = &self.converted_key {
                    lookup.note_stored(kept, id, row);
                }
            }
            if kept.first(slot).is_some() { self.rows.touch(slot, now) } else { self.rows.remove(slot) }
        }
        report_unmatched(unmatched, ctx);
        changes.emit(&self.spec.schema, &self.rows.values.codec, None, ctx)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("rows", &mut self.rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    fn materializing(upsert_key: Option<Vec<usize>>) -> Harness {
        let columns = "place INT, who STRING, noise INT";
        let spec = MaterializeSpec {
            schema: schema(columns),
            key: vec![0],
            upsert_key,
            converted_key: None,
            emits_update_before: false,
            state_ttl: None,
        };
        Harness::new(columns, OperatorSpec::Materialize(spec))
    }

    #[test]
    fn a_retraction_that_comes_after_the_next_row_does_not_delete_it() {
        let mut op = materializing(None);
        op.push("+I[1, a, 0] +U[1, b, 0] -U[1, a, 0]").emits("+I[1, a, 0] +U[1, b, 0]");
        op.checkpoint_and_restore();
        op.push("+I[1, c, 0] -D[1, c, 0] -D[1, b, 0] -D[2, x, 0]")
            .emits("+U[1, c, 0] +U[1, b, 0] -D[1, b, 0] -D[2, x, 0]");
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn the_upsert_key_finds_a_row_whose_other_columns_differ() {
        materializing(Some(vec![1])).push("+I[1, a, 7] -D[1, a, 8]").emits("+I[1, a, 7] -D[1, a, 7]");
    }

    #[test]
    fn a_retraction_that_finds_only_other_rows_of_its_key_is_counted() {
        let mut op = materializing(None);
        op.push("+I[1, a, 7] -D[1, a, 8] -D[2, b, 0]").emits("+I[1, a, 7] -D[2, b, 0]");
        assert_eq!(op.rejects(), ["test found no row for 1 retraction"]);
    }
}
