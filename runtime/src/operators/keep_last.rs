//! Keeps the last row of each key: deduplication, and the normalising of upserts into a full changelog.
//!
//! A row for a new key is `+I`, and one that replaces another `-U` and `+U`. A retraction deletes whatever
//! the key holds, so it need carry only the key.
//!
//! State: one row for each key, freed by its deletion or the TTL.

use std::time::Duration;

use arrow::datatypes::SchemaRef;

use super::changes::{RowChanges, emit_all};
use super::{Context, Operator, Side};
use crate::data::columns::epoch_millis;
use crate::state::{KeyedState, RowBags, StateContext, StateVisitor};
use crate::{ChangeBatch, Result, RowKind};

/// The settings of [`OperatorSpec::KeepLast`](super::OperatorSpec::KeepLast).
#[derive(Debug, Clone)]
pub struct KeepLastSpec {
    /// The schema of the operator's input and output.
    pub schema: SchemaRef,
    /// The key columns.
    pub key: Vec<usize>,
    /// The event time column that decides which row is last, or `None` to go by arrival. Of rows with equal times, the later
    /// arrival is last.
    pub time_column: Option<usize>,
    /// Whether the consumer needs `-U` rows.
    pub emits_update_before: bool,
    /// How long a key outlives its last row.
    pub state_ttl: Option<Duration>,
}

pub(super) struct KeepLast {
    spec: KeepLastSpec,
    /// Each key's row, with its time.
    rows: KeyedState<RowBags<1>>,
}

impl KeepLast {
    pub(super) fn new(spec: &KeepLastSpec) -> Result<Self> {
        let schema = spec.schema.clone();
        let rows = KeyedState::new(&spec.schema, &spec.key, move || Ok(RowBags::of(&schema)))?;
        Ok(Self { spec: spec.clone(), rows: rows.with_ttl(spec.state_ttl) })
    }
}

impl Operator for KeepLast {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let keys = self.rows.encode_keys(&batch)?;
        let rows = self.rows.values.codec.encoder(batch.rows().columns())?;
        let times =
            self.spec.time_column.map(|column| epoch_millis(batch.rows().column(column))).transpose()?;
        // As in Flink, a repeat is passed over only by arrival order, and only if no TTL downstream needs it.
        let skips_repeats = times.is_none() && !self.rows.has_ttl();
        let mut changes = RowChanges::default();
        let mut buffer = Vec::new();
        let now = ctx.processing_time();
        for row in 0..batch.len() {
            if changes.is_full() {
                changes.emit(&self.spec.schema, &self.rows.values.codec, Some(batch.rows()), ctx)?;
            }
            let (slot, _) = self.rows.find_or_insert(keys.get(row));
            let kept = &mut self.rows.values;
            let time = times.as_ref().map_or(0, |times| times.value(row));
            let bytes = rows.get(row, &mut buffer);
            match kept.first(slot) {
                old if batch.kind(row).is_retraction() => {
                    if let Some(old) = old {
                        changes.stored(RowKind::Delete, kept.member(old));
                    }
                    self.rows.remove(slot);
                    continue;
                }
                Some(old) if time < kept.value(old)[0] || (skips_repeats && kept.member(old) == bytes) => {
                    continue;
                }
                Some(old) => {
                    if self.spec.emits_update_before {
                        changes.stored(RowKind::UpdateBefore, kept.member(old));
                    }
                    kept.remove(old);
                    changes.input(RowKind::UpdateAfter, row);
                }
                None => changes.input(RowKind::Insert, row),
            }
            kept.push_with(slot, bytes, [time]);
            self.rows.touch(slot, now);
        }
        changes.emit(&self.spec.schema, &self.rows.values.codec, Some(batch.rows()), ctx)
    }

    fn repeat_result(&mut self, _: &StateContext, ctx: &mut Context<'_>) -> Result<()> {
        emit_all(&mut self.rows, &self.spec.schema, ctx)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("last-rows", &mut self.rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    fn keeping(time_column: Option<usize>) -> Harness {
        let columns = "k STRING, ts TIMESTAMP";
        let spec = KeepLastSpec {
            schema: schema(columns),
            key: vec![0],
            time_column,
            emits_update_before: true,
            state_ttl: None,
        };
        Harness::new(columns, OperatorSpec::KeepLast(spec))
    }

    #[test]
    fn upserts_become_a_full_changelog_and_replays_vanish() {
        let mut op = keeping(None);
        op.push("+U[a, 5] +I[a, 5] +U[a, 3] -D[b, NULL]").emits("+I[a, 5] -U[a, 5] +U[a, 3]");
        op.checkpoint_and_restore();
        op.push("-D[a, NULL] -D[a, NULL]").emits("-D[a, 3]");
        assert_eq!(op.state_keys(), 0);
    }

    #[test]
    fn by_event_time_an_older_row_is_passed_over() {
        keeping(Some(1)).push("+I[a, 5] +I[a, 3] +I[a, 6]").emits("+I[a, 5] -U[a, 5] +U[a, 6]");
    }
}
