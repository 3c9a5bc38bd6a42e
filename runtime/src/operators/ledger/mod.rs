//! Remembers what a job has given a table that takes changes, so that a rebuild can give it only the differences.
//!
//! While the job is live, the ledger gets the same rows as the table's sinks, and emits nothing. During a replay it collects the
//! new query's result instead, beside what it knows of the table. In the delivery that follows, it emits the changes from the one
//! to the other, and from then on knows the table to hold the new result.
//!
//! State: each key of the table with a digest of its row, or else the row itself. It is freed by the row's deletion.

mod book;
mod digest;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::SchemaRef;
use book::{Book, COPIES, DIGEST};
pub use digest::digests as row_digests;
use serde::{Deserialize, Serialize};

use super::changes::RowChanges;
use super::{Context, Operator, Side};
use crate::state::{RowCodec, StateVisitor};
use crate::{ChangeBatch, Result, RowKind, record_batch};

/// What the name of a state starts with if only a rebuild has it.
pub(crate) const PENDING: &str = "pending-";

/// What a job is doing. A rebuild goes through the second and the third, and then the job is live again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stage {
    #[default]
    Live,
    /// It reads its sources again up to where they had been, while its sinks stand still.
    Replay,
    /// It gives its sinks the differences, while its sources stand still.
    Delivery,
}

/// The settings of [`OperatorSpec::Ledger`](super::OperatorSpec::Ledger).
#[derive(Debug, Clone)]
pub struct LedgerSpec {
    pub(crate) schema: SchemaRef,
    /// The table's primary key. Without one, its rows are counted.
    pub(crate) key: Vec<usize>,
    /// Whether the table needs whole rows to be retracted, rather than keys.
    pub(crate) keeps_rows: bool,
    pub(crate) emits_update_before: bool,
    /// Whether the table may differ from what the ledger knows of it, so that no row can be left out of a delivery.
    pub(crate) is_partial: bool,
    pub(crate) stage: Stage,
}

pub(super) struct Ledger {
    spec: LedgerSpec,
    /// What the table holds.
    written: Book,
    /// In a rebuild, what the table is to hold.
    wanted: Option<Book>,
    /// What takes the place of `written` after the delivery.
    delivered: Option<Book>,
}

impl Ledger {
    pub(super) fn new(spec: &LedgerSpec) -> Result<Self> {
        let book = |keeps_rows| Book::new(spec, keeps_rows);
        Ok(Self {
            written: book(spec.keeps_rows)?,
            wanted: (spec.stage != Stage::Live).then(|| book(true)).transpose()?,
            delivered: (spec.stage == Stage::Delivery).then(|| book(spec.keeps_rows)).transpose()?,
            spec: spec.clone(),
        })
    }

    /// Deletes the rows that the table has and is not to have. That comes first, as they may be in the way of others.
    fn emit_deletes(&mut self, wanted: &mut Book, ctx: &mut Context<'_>) -> Result<()> {
        let spec = &self.spec;
        self.written.compare_with(wanted, |written, wanted, pairs| {
            if !spec.keeps_rows {
                let gone: Vec<_> =
                    pairs.iter().filter(|(_, other)| other.is_none()).map(|(slot, _)| *slot).collect();
                return ctx.emit(bare_deletes(spec, &written.decode_keys(&gone)?, gone.len())?);
            }
            let rows = &written.values;
            let mut changes = RowChanges::default();
            for &(slot, other) in pairs.iter().filter(|(_, other)| other.is_none() || spec.key.is_empty()) {
                for id in rows.entries(slot) {
                    let held = rows.value(id)[COPIES];
                    let due = book::copies(&wanted.values, other, rows.member(id));
                    // A row that has been retracted more often than added has fewer than no copies.
                    let kind = if held < 0 { RowKind::Insert } else { RowKind::Delete };
                    let copies = if held < 0 { -held } else { held - due.max(0) };
                    repeat(&mut changes, (kind, rows.member(id)), copies, (spec, &rows.codec), ctx)?;
                }
            }
            changes.emit(&spec.schema, &rows.codec, None, ctx)
        })
    }

    /// Gives the table the rows that it is to have and has not, and notes all that it then has in `delivered`.
    fn emit_upserts(&mut self, wanted: &mut Book, delivered: &mut Book, ctx: &mut Context<'_>) -> Result<()> {
        let spec = &self.spec;
        wanted.compare_with(&mut self.written, |wanted, written, pairs| {
            let rows = &wanted.values;
            let held = &written.values;
            let mut changes = RowChanges::default();
            for &(slot, other) in pairs {
                for id in rows.entries(slot) {
                    let row = rows.member(id);
                    let (kind, copies) = match other.and_then(|slot| held.first(slot)) {
                        _ if spec.key.is_empty() => {
                            (RowKind::Insert, rows.value(id)[COPIES] - book::copies(held, other, row).max(0))
                        }
                        None => (RowKind::Insert, 1),
                        Some(old) => {
                            let is_same = match spec.keeps_rows {
                                true => held.member(old) == row,
                                false => held.value(old)[DIGEST] == rows.value(id)[DIGEST],
                            };
                            let is_due = spec.is_partial || !is_same;
                            if is_due && spec.emits_update_before {
                                changes.stored(RowKind::UpdateBefore, held.member(old));
                            }
                            (RowKind::UpdateAfter, is_due.into())
                        }
                    };
                    repeat(&mut changes, (kind, row), copies, (spec, &rows.codec), ctx)?;
                }
            }
            changes.emit(&spec.schema, &rows.codec, None, ctx)?;
            delivered.copy_from(wanted, &pairs.iter().map(|(slot, _)| *slot).collect::<Vec<_>>())
        })
    }
}

impl Operator for Ledger {
    fn open(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        let Some(mut delivered) = self.delivered.take() else { return Ok(()) };
        if let Some(mut wanted) = self.wanted.take() {
            self.emit_deletes(&mut wanted, ctx)?;
            self.emit_upserts(&mut wanted, &mut delivered, ctx)?;
        }
        self.written = delivered;
        Ok(())
    }

    /// A book loads its own keys, as they may be no columns of the batch.
    fn load_state(&mut self, _: Side, batch: &ChangeBatch) -> Result<usize> {
        Ok(batch.len())
    }

    fn on_batch(&mut self, _: Side, batch: ChangeBatch, _: &mut Context<'_>) -> Result<()> {
        self.wanted.as_mut().unwrap_or(&mut self.written).record(&batch)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("rows", &mut self.written.state);
        if let Some(wanted) = &mut self.wanted {
            declare("pending-rows", &mut wanted.state);
        }
        if let Some(delivered) = &mut self.delivered {
            declare("pending-delivery", &mut delivered.state);
        }
    }
}

/// Adds so many `copies` of a change, and emits whenever there are enough.
fn repeat(
    changes: &mut RowChanges,
    (kind, row): (RowKind, &[u8]),
    copies: i64,
    (spec, codec): (&LedgerSpec, &RowCodec),
    ctx: &mut Context<'_>,
) -> Result<()> {
    for _ in 0..copies {
        changes.stored(kind, row);
        if changes.is_whole_batch(ctx) {
            changes.emit(&spec.schema, codec, None, ctx)?;
        }
    }
    Ok(())
}

/// Deletes that have NULL in all but their `keys`.
fn bare_deletes(spec: &LedgerSpec, keys: &[ArrayRef], len: usize) -> Result<ChangeBatch> {
    let mut columns: Vec<_> =
        spec.schema.fields().iter().map(|field| new_null_array(field.data_type(), len)).collect();
    spec.key.iter().zip(keys).for_each(|(&column, key)| columns[column] = key.clone());
    ChangeBatch::new(record_batch(spec.schema.clone(), columns, len)?, vec![RowKind::Delete; len])
}
