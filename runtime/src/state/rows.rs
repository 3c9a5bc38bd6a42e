//! Whole rows in state, and their way back into batches.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{Int64Type, Schema};

use super::{Bags, ByteStrings, RowCodec, Slot, SlotValues};
use crate::Result;
use crate::columns::{list_range, lists, pack};

/// [`Bags`] whose members are encoded rows. A snapshot holds a list for each slot: the numbers, then the columns.
pub(crate) struct RowBags<const N: usize> {
    pub(crate) codec: RowCodec,
    bags: Bags<N>,
    is_indexed: bool,
}

impl<const N: usize> RowBags<N> {
    /// For rows that are added by [`Bags::find_or_insert`].
    pub(crate) fn indexed(codec: RowCodec) -> Self {
        Self { codec, bags: Bags::default(), is_indexed: true }
    }

    /// For rows that are added by [`Bags::push`].
    pub(crate) fn listed(codec: RowCodec) -> Self {
        Self { codec, bags: Bags::default(), is_indexed: false }
    }

    /// For rows of `schema` that are added by [`Bags::push`].
    pub(crate) fn of(schema: &Schema) -> Result<Self> {
        RowCodec::new(schema.fields().iter().map(|field| field.data_type().clone())).map(Self::listed)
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
    }

    fn memory_size(&self) -> usize {
        self.bags.memory_size()
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        let ids: Vec<_> = slots.iter().flat_map(|&slot| self.entries(slot)).collect();
        let numbers = |index: usize| {
            Arc::new(Int64Array::from_iter_values(ids.iter().map(|&id| self.value(id)[index]))) as ArrayRef
        };
        let columns =
            (0..N).map(numbers).chain(self.codec.decode(ids.iter().map(|&id| self.member(id)))?).collect();
        Ok(vec![lists(
            slots.iter().map(|&slot| self.entries(slot).count()),
            pack(columns, ids.len())?,
            None,
        )?])
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let bags = columns[0].as_list::<i32>();
        let (numbers, columns) = bags.values().as_struct().columns().split_at(N);
        let rows = self.codec.encode(columns)?;
        for (index, &slot) in slots.iter().enumerate() {
            for row in list_range(bags, index) {
                let id = if self.is_indexed {
                    self.find_or_insert(slot, rows.get(row))
                } else {
                    self.push(slot, rows.get(row))
                };
                *self.value_mut(id) =
                    std::array::from_fn(|number| numbers[number].as_primitive::<Int64Type>().value(row));
            }
        }
        Ok(())
    }
}

/// Rows for an output batch, each taken from the input batch or from state. Only the latter are decoded.
#[derive(Default)]
pub(crate) struct RowOutput {
    /// For each row, its source and its position there.
    positions: Vec<(usize, usize)>,
    stored: ByteStrings,
    has_nulls: bool,
}

impl RowOutput {
    const STORED: usize = 0;
    const INPUT: usize = 1;
    const NULLS: usize = 2;

    #[inline]
    pub(crate) fn push_input(&mut self, row: usize) {
        self.positions.push((Self::INPUT, row));
    }

    #[inline]
    pub(crate) fn push_stored(&mut self, row: &[u8]) {
        self.positions.push((Self::STORED, self.stored.len()));
        self.stored.push(row);
    }

    /// A row of NULLs.
    pub(crate) fn push_nulls(&mut self) {
        self.positions.push((Self::NULLS, 0));
        self.has_nulls = true;
    }

    /// The columns of the rows so far, which it then forgets. `input` is needed if any row is from it.
    pub(crate) fn finish(&mut self, codec: &RowCodec, input: Option<&RecordBatch>) -> Result<Vec<ArrayRef>> {
        let Self { positions, stored, has_nulls } = std::mem::take(self);
        let decoded = codec.decode(stored.iter())?;
        if stored.len() == positions.len() {
            return Ok(decoded);
        }
        let column = |(index, stored): (usize, &ArrayRef)| {
            let nulls = has_nulls.then(|| arrow::array::new_null_array(stored.data_type(), 1));
            let sources =
                [stored, input.map_or(stored, |input| input.column(index))].into_iter().chain(&nulls);
            Ok(interleave(&sources.map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &positions)?)
        };
        decoded.iter().enumerate().map(column).collect()
    }
}
