//! `ORDER BY` on event time, and then on any other keys, on one instance. Input and output are insert-only. A row
//! is late only if it is not after the last one emitted.
//!
//! State: the rows that the watermark has yet to reach, and the time of the last row emitted.

use arrow::array::UInt32Array;
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};

use super::late::drop_late;
use super::{Context, Operator, Side};
use crate::data::columns::epoch_millis;
use crate::state::{Due, KeyedState, Room, RowBags, RowCodec, Slot, StateVisitor};
use crate::{ChangeBatch, Result, record_batch};

/// A column to sort by, and how.
pub type SortKey = (usize, SortOptions);

/// The settings of [`OperatorSpec::Sort`](super::OperatorSpec::Sort).
#[derive(Debug, Clone)]
pub struct SortSpec {
    /// The schema of the operator's input and output.
    pub schema: SchemaRef,
    /// The time attribute, ascending, and then any others.
    pub order: Vec<SortKey>,
}

pub(super) struct Sort {
    spec: SortSpec,
    order: RowCodec,
    rows_by_time: KeyedState<RowBags<0>>,
    last_emitted: KeyedState<Vec<Option<i64>>>,
}

pub(super) fn sort_codec(schema: &Schema, order: &[SortKey]) -> Result<RowCodec> {
    RowCodec::sorted(
        order.iter().map(|&(column, options)| (schema.field(column).data_type().clone(), options)),
    )
}

pub(super) fn sort_columns(order: &[SortKey]) -> Vec<usize> {
    order.iter().map(|&(column, _)| column).collect()
}

impl Sort {
    pub(super) fn new(spec: &SortSpec) -> Result<Self> {
        let schema = spec.schema.clone();
        Ok(Self {
            spec: spec.clone(),
            order: sort_codec(&spec.schema, &spec.order)?,
            rows_by_time: KeyedState::new(&spec.schema, &[spec.order[0].0], move || {
                Ok(RowBags::of(&schema))
            })?,
            last_emitted: KeyedState::new(&Schema::empty(), &[], || Ok(Vec::new()))?,
        })
    }

    fn last_emitted(&mut self) -> Result<&mut Option<i64>> {
        self.last_emitted.load_only_key()?;
        let (slot, _) = self.last_emitted.find_or_insert(&[]);
        Ok(&mut self.last_emitted.values[slot as usize])
    }

    /// Emits the rows of some times, in their order.
    fn emit(&mut self, slots: &[Slot], ctx: &mut Context<'_>) -> Result<()> {
        let stored = &self.rows_by_time.values;
        let columns = stored
            .codec
            .decode(slots.iter().flat_map(|&slot| stored.entries(slot)).map(|id| stored.member(id)))?;
        let len = columns[0].len();
        let rows = record_batch(self.spec.schema.clone(), columns, len)?;
        let keys = self.order.encode_columns(&rows, &sort_columns(&self.spec.order))?;
        let mut order: Vec<u32> = (0..len as u32).collect();
        order.sort_by_key(|&row| keys.get(row as usize));
        *self.last_emitted()? = epoch_millis(rows.column(self.spec.order[0].0))?.values().last().copied();
        slots.iter().for_each(|&slot| self.rows_by_time.remove(slot));
        ctx.emit(ChangeBatch::inserts(rows).take(&UInt32Array::from(order))?)
    }
}

impl Operator for Sort {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let time_column = self.spec.order[0].0;
        let last = *self.last_emitted()?;
        let times = epoch_millis(batch.rows().column(time_column))?;
        let batch = drop_late(batch, |row| Some(times.value(row)) <= last, ctx)?;
        let times = epoch_millis(batch.rows().column(time_column))?;
        let rows = self.rows_by_time.values.codec.encode(batch.rows().columns())?;
        for (row, slot) in self.rows_by_time.slots_of(&batch)?.into_iter().enumerate() {
            self.rows_by_time.values.push(slot, rows.get(row));
            self.rows_by_time.set_timer(slot, times.value(row));
        }
        Ok(())
    }

    fn on_watermark(&mut self, watermark: i64, ctx: &mut Context<'_>) -> Result<()> {
        let mut due = Due::until(watermark);
        while let Some(slots) = self.rows_by_time.take_due(&mut due)? {
            let room = Room::of_rows(ctx.job().batch_size);
            for slots in room.chunks(&slots, |&slot| self.rows_by_time.values.size_of(slot)) {
                self.emit(slots, ctx)?;
            }
        }
        ctx.emit_watermark(watermark)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        declare("rows", &mut self.rows_by_time);
        declare("last-emitted", &mut self.last_emitted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, schema};

    #[test]
    fn a_row_behind_the_watermark_is_late_only_if_a_later_one_is_out() {
        let columns = "ts TIMESTAMP, n INT";
        let ascending = SortOptions::default();
        let mut op = Harness::new(
            columns,
            OperatorSpec::Sort(SortSpec {
                schema: schema(columns),
                order: vec![(0, ascending), (1, ascending.desc())],
            }),
        );
        op.push("+I[5, 1] +I[3, 2] +I[5, 3] +I[20, 4]").watermark(10).emits("+I[3, 2] +I[5, 3] +I[5, 1]");
        op.checkpoint_and_restore();
        op.push("+I[5, 5] +I[6, 6]").watermark(20).emits("+I[6, 6] +I[20, 4]");
    }
}
