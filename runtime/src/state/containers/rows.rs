//! Whole rows in state.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};

use super::{
    Bags, EntryId, Extent, Overflow, OverflowVisitor, PieceSink, RowOrder, SlotValues, SortKeys,
    read_by_import,
};
use crate::Result;
use crate::data::Side;
use crate::data::columns::{list_range, lists, pack};
use crate::state::{Edit, ListWriter, RowCodec, Selection, Slot, list_items};

/// [`Bags`] whose members are encoded rows. They export a list for each slot: the numbers, then the columns, of
/// which the last are those of an input.
pub(crate) struct RowBags<const N: usize> {
    pub(crate) codec: RowCodec,
    pub(super) bags: Bags<N>,
    pub(super) is_indexed: bool,
    pub(super) side: Side,
    /// How the rows of a large slot lie in `overflow`. Without an order, a slot is always whole in memory.
    pub(super) order: Option<RowOrder>,
    /// What goes before that order, if anything.
    pub(super) sort_keys: Option<SortKeys>,
    pub(crate) overflow: Overflow,
}

impl<const N: usize> RowBags<N> {
    /// Empty bags for rows that are added by [`Bags::find_or_insert`].
    pub(crate) fn indexed(codec: RowCodec) -> Self {
        Self { is_indexed: true, ..Self::listed(codec) }
    }

    /// Empty bags for rows that are added by [`Bags::push`].
    pub(crate) fn listed(codec: RowCodec) -> Self {
        let overflow = Overflow::default();
        Self {
            codec,
            bags: Bags::default(),
            is_indexed: false,
            side: Side::Left,
            order: None,
            sort_keys: None,
            overflow,
        }
    }

    /// Empty bags for rows of `schema` that are added by [`Bags::push`].
    pub(crate) fn of(schema: &Schema) -> Self {
        Self::listed(RowCodec::unsorted(schema))
    }

    /// Says which input the rows come from, so that they follow an edit of that input's columns. The default is the left.
    pub(crate) fn of_side(self, side: Side) -> Self {
        Self { side, ..self }
    }

    /// Exports some `entries` of each of `slots`. They are in `bags`, which may be others with the same codec.
    pub(crate) fn export_entries<I: Iterator<Item = EntryId>>(
        &self,
        bags: &Bags<N>,
        slots: &[Slot],
        entries: impl Fn(Slot) -> I,
    ) -> Result<ArrayRef> {
        let mut ids = Vec::new();
        let mut lengths = Vec::with_capacity(slots.len());
        for &slot in slots {
            let start = ids.len();
            ids.extend(entries(slot));
            lengths.push(ids.len() - start);
        }
        let numbers = |index: usize| {
            Arc::new(Int64Array::from_iter_values(ids.iter().map(|&id| bags.value(id)[index]))) as ArrayRef
        };
        let columns = self.codec.decode(ids.iter().map(|&id| bags.member(id)))?;
        lists(lengths, pack((0..N).map(numbers).chain(columns).collect(), ids.len())?, None)
    }

    /// Finds or adds each exported row, and has `apply` give it its numbers. `apply` also gets the row's position among the
    /// exported rows.
    pub(crate) fn import_entries(
        &mut self,
        slots: &[Slot],
        exported: &ArrayRef,
        mut apply: impl FnMut(&mut Bags<N>, EntryId, [i64; N], usize),
    ) -> Result<()> {
        let exported = exported.as_list::<i32>();
        let (numbers, columns) = exported.values().as_struct().columns().split_at(N);
        let numbers: [_; N] =
            std::array::from_fn(|index| numbers[index].as_primitive::<Int64Type>().values());
        let rows = self.codec.encode(columns)?;
        for (index, &slot) in slots.iter().enumerate() {
            for row in list_range(exported, index) {
                let id = self.entry(slot, rows.get(row));
                apply(&mut self.bags, id, numbers.map(|numbers| numbers[row]), row);
            }
            self.bags.forget_keyed(slot);
        }
        Ok(())
    }

    /// The entry of `row`: a new one, or if the bags are indexed any that it has.
    #[inline]
    pub(crate) fn entry(&mut self, slot: Slot, row: &[u8]) -> EntryId {
        if self.is_indexed { self.bags.find_or_insert(slot, row) } else { self.bags.push(slot, row) }
    }
}

impl<const N: usize> Deref for RowBags<N> {
    type Target = Bags<N>;

    fn deref(&self) -> &Bags<N> {
        &self.bags
    }
}

impl<const N: usize> DerefMut for RowBags<N> {
    fn deref_mut(&mut self) -> &mut Bags<N> {
        &mut self.bags
    }
}

impl<const N: usize> SlotValues for RowBags<N> {
    fn grow(&mut self, slots: usize) {
        self.bags.grow(slots);
    }

    fn clear(&mut self, slot: Slot) {
        self.bags.clear(slot);
        self.overflow.clear(slot);
    }

    fn memory_size(&self) -> usize {
        self.bags.memory_size() + self.overflow.memory_size()
    }

    #[inline]
    fn peek(&self, slot: Slot) -> usize {
        self.bags.peek(slot)
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.export_entries(&self.bags, slots, |slot| self.entries(slot))?])
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        self.import_entries(slots, &columns[0], |bags, id, numbers, _| *bags.value_mut(id) = numbers)
    }

    fn write(&self, slots: &[(Slot, Extent)], sink: &mut PieceSink<'_>) -> Result<()> {
        let mut converted = None;
        if self.codec.plain_types().is_none() {
            let ids = slots.iter().flat_map(|&(slot, _)| self.entries(slot));
            converted = Some(self.codec.to_plain(&ids.map(|id| self.member(id)).collect::<Vec<_>>())?);
        }
        let mut list = ListWriter::default();
        let mut position = 0;
        for (index, &(slot, _)) in slots.iter().enumerate() {
            for id in self.entries(slot) {
                list.push(
                    self.value(id),
                    converted.as_ref().map_or(self.member(id), |rows| rows.get(position)),
                );
                position += 1;
            }
            sink(index, list.finish())?;
        }
        Ok(())
    }

    fn read(&mut self, types: &[DataType], slots: &[Slot], pieces: &[&[u8]], extent: Extent) -> Result<()> {
        if self.codec.plain_types().is_none() || extent != Extent::Whole {
            return read_by_import(self, types, slots, pieces, extent);
        }
        for (&slot, piece) in slots.iter().zip(pieces) {
            for (numbers, row) in list_items(piece) {
                let id = self.entry(slot, row);
                *self.value_mut(id) = numbers;
            }
        }
        Ok(())
    }

    fn overflows(&mut self, visit: &mut OverflowVisitor<'_>) {
        if self.order.is_some() {
            visit(0, &mut self.overflow);
        }
    }

    fn sheddable_size(&self, slot: Slot) -> usize {
        if self.order.is_some() { self.size_of(slot) } else { 0 }
    }

    fn shed(&mut self, slot: Slot, position: u64) -> Result<()> {
        self.shed_rows(slot, position)
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        select_in_lists(columns, N, edit.columns[self.side as usize].as_ref())
    }
}

/// Applies `selection` to the fields of an exported list of rows, apart from the first `numbers`.
pub(crate) fn select_in_lists(
    columns: &[ArrayRef],
    numbers: usize,
    selection: Option<&Selection>,
) -> Result<Vec<ArrayRef>> {
    let saved = columns.first().and_then(|column| column.as_list_opt::<i32>());
    let rows = saved.and_then(|saved| saved.values().as_struct_opt());
    let (Some(selection), Some(saved), Some(rows)) = (selection, saved, rows) else {
        return Ok(columns.to_vec());
    };
    let (numbers, columns) = rows.columns().split_at(numbers.min(rows.num_columns()));
    let rows = pack([numbers, &selection.apply(columns, rows.len())?].concat(), rows.len())?;
    let field = Field::new_list_field(rows.data_type().clone(), true);
    Ok(vec![Arc::new(ListArray::try_new(field.into(), saved.offsets().clone(), rows, None)?)])
}
