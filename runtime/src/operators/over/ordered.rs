//! The state of `OVER` by ordinary columns.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::SortOptions;

use super::OverSpec;
use crate::Result;
use crate::aggregates::AccumulatorSet;
use crate::operators::Aggregation;
use crate::operators::sort::sort_codec;
use crate::state::{Edit, Pick, RowBags, RowCodec, Selection, Slot, SlotValues};

pub(super) struct Ordered {
    /// The rows in their order. Each is its sort key, its columns and its values, with the lengths of the first two.
    pub(super) rows: RowBags<2>,
    pub(super) accumulators: AccumulatorSet,
    /// The codecs of a row's sort key and of its columns.
    pub(super) codecs: [RowCodec; 2],
    /// The number of columns in the sort key, in the input and in the values.
    pub(super) widths: [usize; 3],
}

impl Ordered {
    pub(super) fn new(spec: &OverSpec) -> Result<Self> {
        let Aggregation { input, aggregates, .. } = &spec.aggregation;
        let types = spec.output.fields().iter().map(|field| field.data_type().clone());
        let sort_key =
            spec.order.iter().map(|&(column, options)| (input.field(column).data_type().clone(), options));
        let codec = RowCodec::sorted(sort_key.chain(types.clone().map(|ty| (ty, SortOptions::default()))))?;
        Ok(Self {
            rows: RowBags::listed(codec),
            accumulators: AccumulatorSet::new(input, aggregates, false)?,
            codecs: [sort_codec(input, &spec.order)?, RowCodec::new(types.take(input.fields().len()))?],
            widths: [spec.order.len(), input.fields().len(), aggregates.len()],
        })
    }
}

impl SlotValues for Ordered {
    fn grow(&mut self, slots: usize) {
        SlotValues::grow(&mut self.rows, slots);
        self.accumulators.grow(slots);
    }

    fn clear(&mut self, slot: Slot) {
        SlotValues::clear(&mut self.rows, slot);
        self.accumulators.clear(slot);
    }

    fn memory_size(&self) -> usize {
        SlotValues::memory_size(&self.rows) + self.accumulators.memory_size()
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        Ok([self.rows.export(slots)?, self.accumulators.export(slots)?].concat())
    }

    /// The saved lengths are ignored and computed again, because the encoding may have changed since.
    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let (order, rest) =
            columns[0].as_list::<i32>().values().as_struct().columns()[2..].split_at(self.widths[0]);
        let parts = [self.codecs[0].encode(order)?, self.codecs[1].encode(&rest[..self.widths[1]])?];
        self.rows.import_entries(slots, &columns[0], |rows, id, _, row| {
            *rows.value_mut(id) = parts.each_ref().map(|part| part.get(row).len() as i64);
        })?;
        self.accumulators.import(slots, &columns[1..])
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        let (rows, aggregates) = columns.split_at(columns.len().min(1));
        let inputs = edit.columns[0].clone().unwrap_or_else(|| Selection::all(self.widths[1]));
        let values =
            edit.aggregates.as_ref().map_or_else(|| Selection::all(self.widths[2]), Selection::of_results);
        // The inputs come first, so their positions hold for both.
        let mut both = Selection { saved: inputs.saved + values.saved, picks: inputs.picks };
        both.picks.extend(values.picks.into_iter().map(|pick| match pick {
            Pick::Saved(position) => Pick::Saved(inputs.saved + position),
            other => other,
        }));
        let rows = self.rows.adapt(rows, &Edit { columns: [Some(both), None], ..Edit::default() })?;
        Ok([rows, self.accumulators.adapt(aggregates, edit)?].concat())
    }
}
