//! Dropping rows on purpose: they are counted, and go to the dead-letter file if there is one.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::not;
use itertools::Itertools;

use super::Context;
use crate::connector::{RejectKind, Rejected};
use crate::data::text::{ColumnText, TextStyle, write_timestamp};
use crate::time::TimeZone;
use crate::types::TypeKind;
use crate::{ChangeBatch, Error, Result};

/// The batch without its late rows.
pub(super) fn drop_late(
    batch: ChangeBatch,
    is_late: impl Fn(usize) -> bool,
    ctx: &Context<'_>,
) -> Result<ChangeBatch> {
    let on_time = BooleanBuffer::collect_bool(batch.len(), |row| !is_late(row));
    if on_time.count_set_bits() == batch.len() {
        return Ok(batch);
    }
    let reason = || {
        let mut text = "the watermark had reached ".to_owned();
        let watermark = ctx.watermark();
        write_timestamp(
            &mut text,
            watermark.div_euclid(1000),
            watermark.rem_euclid(1000) as u32 * 1_000_000,
            3,
        );
        text
    };
    keep_rows(&batch, &BooleanArray::from(on_time), (ctx.operator_name(), RejectKind::LateRow), reason, ctx)
}

/// Counts the rows of a join's input whose `times` are behind the watermark. They are joined all the same.
pub(super) fn count_late(times: &[i64], ctx: &Context<'_>) {
    ctx.count_rejects(
        RejectKind::LateRowJoined,
        times.iter().filter(|time| **time < ctx.watermark()).count(),
    );
}

/// The rows that `keep` selects. The others are counted as rejected at `place`, and go to the dead-letter file with `reason`.
pub(super) fn keep_rows(
    batch: &ChangeBatch,
    keep: &BooleanArray,
    (place, kind): (&str, RejectKind),
    reason: impl Fn() -> String,
    ctx: &Context<'_>,
) -> Result<ChangeBatch> {
    let rejects = &ctx.job().rejects;
    rejects.count(place, kind, keep.false_count() as u64);
    if rejects.keeps_records() {
        let dropped = batch.filter(&not(keep)?)?;
        let reason = reason();
        let columns = column_texts(dropped.rows())?;
        for row in 0..dropped.len() {
            let record = as_json(dropped.rows(), &columns, row);
            rejects.keep(place, kind, Rejected { origin: place, reason: &reason, record: &record })?;
        }
    }
    batch.filter(keep)
}

/// The first of `rows`, as a dead letter has it.
pub(super) fn record_text(rows: &RecordBatch) -> Result<String> {
    Ok(as_json(rows, &column_texts(rows)?, 0))
}

fn as_json(rows: &RecordBatch, columns: &[ColumnText], row: usize) -> String {
    let fields = rows.schema_ref().fields().iter().zip(columns);
    let values = fields.map(|(field, column)| (field.name().clone(), column.value(row).into()));
    serde_json::Value::Object(values.collect()).to_string()
}

/// The text of columns whose SQL types are known only from how they are held.
pub(super) fn column_texts(rows: &RecordBatch) -> Result<Vec<ColumnText>> {
    let text = |column: &arrow::array::ArrayRef| {
        let held = column.data_type();
        let kind = TypeKind::from_arrow(held)
            .ok_or_else(|| Error::internal(format!("a column is held as {held}")))?;
        ColumnText::new(column, &kind, TimeZone::UTC, TextStyle::Result)
    };
    rows.columns().iter().map(text).try_collect()
}
