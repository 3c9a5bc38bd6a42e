//! Makes each retraction a copy of the row that it retracts, where some columns would differ: the clock, a
//! message's metadata, or what a join has looked up. Kinds pass through, and so does a retraction that finds no row.
//!
//! State: every row, freed by its retraction or the TTL.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::changes::{RowChanges, emit_all};
use super::{Context, Operator, Side};
use crate::state::{KeyedState, RowBags, StateContext, StateVisitor};
use crate::{ChangeBatch, Result};

/// The settings of [`OperatorSpec::Recall`](super::OperatorSpec::Recall).
#[derive(Debug, Clone)]
pub struct RecallSpec {
    /// The schema of the operator's input and output.
    pub schema: SchemaRef,
    /// The columns by which a retraction finds its row. Of several rows, it takes the oldest.
    pub key: Vec<usize>,
    /// How long a key outlives its last change.
    pub state_ttl: Option<Duration>,
}

pub(super) struct Recall {
    schema: SchemaRef,
    rows: KeyedState<RowBags<0>>,
}

impl Recall {
    pub(super) fn new(spec: &RecallSpec) -> Result<Self> {
        let schema = spec.schema.clone();
        let rows = KeyedState::new(&spec.schema, &spec.key, move || Ok(RowBags::of(&schema)))?;
        Ok(Self { schema: spec.schema.clone(), rows: rows.with_ttl(spec.state_ttl) })
    }
}

impl Operator for Recall {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let keys = self.rows.encode_keys(&batch)?;
        let rows = self.rows.values.codec.encode(batch.rows().columns())?;
        let mut changes = RowChanges::default();
        let now = ctx.processing_time();
        for row in 0..batch.len() {
            if changes.is_full() {
                changes.emit(&self.schema, &self.rows.values.codec, Some(batch.rows()), ctx)?;
            }
            let (slot, _) = self.rows.find_or_insert(keys.get(row));
            let kept = &mut self.rows.values;
            let kind = batch.kind(row);
            match kept.first(slot) {
                Some(oldest) if kind.is_retraction() => {
                    changes.stored(kind, kept.member(oldest));
                    kept.remove(oldest);
                }
                _ => changes.input(kind, row),
            }
            if !kind.is_retraction() {
                kept.push(slot, rows.get(row));
            }
            if kept.first(slot).is_some() { self.rows.touch(slot, now) } else { self.rows.remove(slot) }
        }
        changes.emit(&self.schema, &self.rows.values.codec, Some(batch.rows()), ctx)
    }

    fn repeat_result(&mut self, _: &StateContext, ctx: &mut Context<'_>) -> Result<()> {
        emit_all(&mut self.rows, &self.schema, ctx)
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

    #[test]
    fn a_retraction_gets_the_values_of_its_row() {
        let columns = "k STRING, noise INT";
        let spec = RecallSpec { schema: schema(columns), key: vec![0], state_ttl: None };
        let mut op = Harness::new(columns, OperatorSpec::Recall(spec));
        op.push("+I[a, 1] +I[a, 2] -U[a, 3] +U[a, 4]").emits("+I[a, 1] +I[a, 2] -U[a, 1] +U[a, 4]");
        op.checkpoint_and_restore();
        op.push("-D[a, 5] -D[b, 6] -D[a, 7]").emits("-D[a, 2] -D[b, 6] -D[a, 4]");
        assert_eq!(op.state_keys(), 0);
    }
}
