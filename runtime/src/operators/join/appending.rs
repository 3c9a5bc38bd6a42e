//! The inner join of two insert-only streams, where no row ever leaves. Output is insert-only.
//!
//! That is the commonest join, and it needs none of the bookkeeping of the [general one](super::Join).
//!
//! State: all rows of both sides, never freed. It is saved as the general join's is, so a TTL can come or go.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;

use super::pairs::{Condition, Pair, can_match, side_by_side, unzip};
use super::repeat::repeat_result;
use super::side::{COPIES, NUMBERS, PIECE, TIME};
use super::{JoinKind, JoinSpec, load_both};
use crate::data::columns::{list_range, lists, pack};
use crate::operators::{Context, Operator, Side};
use crate::state::{
    Amendments, Chains, Edit, Extent, KeyedState, ListWriter, Mark, PieceSink, Room, RowCodec, Slot,
    SlotValues, StateContext, StateVisitor, list_items, select_in_lists, vec_size,
};
use crate::{ChangeBatch, Result, record_batch};

pub(in crate::operators) struct AppendingJoin {
    spec: JoinSpec,
    condition: Option<Condition>,
    sides: [KeyedState<Rows>; 2],
}

struct Rows {
    codec: RowCodec,
    chains: Chains,
    side: Side,
    /// For each slot, what separates the rows that have been saved from those that came later. It may be too short for a slot
    /// that has saved none.
    saved: Vec<Mark>,
    /// The processing time of the latest row, which is saved as that of each.
    last_write: i64,
}

impl AppendingJoin {
    pub(in crate::operators) fn suits(spec: &JoinSpec) -> bool {
        spec.kind == JoinKind::Pairs { is_outer: [false; 2] }
            && spec.timing.is_none()
            && spec.inputs.iter().all(|input| !input.retracts && input.state_ttl.is_none())
    }

    pub(in crate::operators) fn new(spec: &JoinSpec) -> Result<Self> {
        let side = |side: Side| {
            let input = &spec.inputs[side as usize];
            let codec = RowCodec::unsorted(&input.schema);
            let rows = move || {
                Ok(Rows {
                    codec: codec.clone(),
                    chains: Chains::default(),
                    side,
                    saved: Vec::new(),
                    last_write: i64::MIN,
                })
            };
            KeyedState::new(&input.schema, &input.keys, rows)
        };
        let sides = [side(Side::Left)?, side(Side::Right)?];
        Ok(Self { spec: spec.clone(), condition: Condition::of(spec)?, sides })
    }

    /// Joins each of the `matched` rows of the batch with the rows in its slot of the other side.
    fn join(
        &mut self,
        own: usize,
        batch: &ChangeBatch,
        mut matched: &[(u32, Slot)],
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let max_pairs = 2 * ctx.job().batch_size;
        let other = &self.sides[1 - own].values;
        other.chains.prefetch_lasts(matched.iter().map(|&(_, slot)| slot));
        while !matched.is_empty() {
            // The rows of a key are decoded once for a run of input rows.
            let other = &self.sides[1 - own];
            let mut pairs = Vec::with_capacity(matched.len());
            let mut partners = Vec::new();
            let mut partner_bytes = 0;
            let mut known = HashMap::with_capacity(matched.len().min(max_pairs));
            let mut large = None;
            while pairs.len() < max_pairs
                && partner_bytes < Room::BYTES
                && large.is_none()
                && let Some(&(row, slot)) = matched.split_off_first()
            {
                let positions = known.entry(slot).or_insert_with(|| {
                    let first = partners.len();
                    let span = other.values.span(slot, Extent::Whole);
                    if other.is_unread(slot)
                        || !other.values.chains.read(span, Room::of_rows(max_pairs), &mut partners)
                    {
                        large = Some((row, slot));
                    }
                    partner_bytes += partners[first..].iter().map(|row| row.len()).sum::<usize>();
                    first as u32..partners.len() as u32
                });
                for position in positions.clone() {
                    pairs.push((row, position));
                }
            }
            self.emit(own, batch, partners, pairs, ctx)?;
            if let Some((row, slot)) = large {
                self.join_with_large(own, batch, row, slot, ctx)?;
            }
        }
        Ok(())
    }

    /// Emits those `pairs`, of a row of the batch and one of the other side's `partners`, that meet the condition.
    fn emit(
        &self,
        own: usize,
        batch: &ChangeBatch,
        partners: Vec<&[u8]>,
        mut pairs: Vec<Pair>,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let others = self.sides[1 - own].values.codec.decode(partners)?;
        if let Some(condition) = &self.condition {
            pairs = condition.keep(own, batch.rows().columns(), &others, &pairs)?;
        }
        let columns = side_by_side(own, batch, &others, unzip(&pairs))?.concat();
        ctx.emit_in_parts(record_batch(self.spec.output.clone(), columns, pairs.len())?.into())
    }

    /// Joins one row with a key of the other side that has too many rows to take at once.
    #[cold]
    fn join_with_large(
        &mut self,
        own: usize,
        batch: &ChangeBatch,
        row: u32,
        slot: Slot,
        ctx: &mut Context<'_>,
    ) -> Result<()> {
        let pairs = |partners: &[&[u8]]| (0..partners.len() as u32).map(|position| (row, position)).collect();
        let is_unread = self.sides[1 - own].is_unread(slot);
        if is_unread && let Some(mut pieces) = self.sides[1 - own].saved_pieces(slot)? {
            while let Some(piece) = pieces.next()? {
                let partners: Vec<_> = list_items::<NUMBERS>(piece).map(|(_, row)| row).collect();
                self.emit(own, batch, partners.clone(), pairs(&partners), ctx)?;
            }
        }
        let rows = &self.sides[1 - own].values;
        let room = Room::of_rows(2 * ctx.job().batch_size);
        for span in
            rows.chains.cut(rows.span(slot, if is_unread { Extent::Changes } else { Extent::Whole }), room)
        {
            let mut partners = Vec::new();
            rows.chains.read(span, room, &mut partners);
            self.emit(own, batch, partners.clone(), pairs(&partners), ctx)?;
        }
        Ok(())
    }
}

impl Operator for AppendingJoin {
    fn load_state(&mut self, side: Side, batch: &ChangeBatch) -> Result<usize> {
        load_both(&self.spec, &mut self.sides, side as usize, batch)
    }

    fn on_batch(&mut self, side: Side, mut batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let own = side as usize;
        if let Some(valid) = can_match(&self.spec, own, &batch) {
            batch = batch.filter(&valid.into_inner().into())?;
        }
        let state = &mut self.sides[own];
        let keys = state.encode_keys_at(&batch, &self.spec.inputs[own].keys)?;
        let rows = state.values.codec.encoder(batch.rows().columns())?;
        let mut buffer = Vec::new();
        for (row, slot) in state.insert_all(&keys, batch.len()).into_iter().enumerate() {
            state.values.chains.push(slot, rows.get(row, &mut buffer));
        }
        state.values.last_write = ctx.processing_time();

        let slots = self.sides[1 - own].find_all(&keys, 0..batch.len());
        let matched = slots.into_iter().enumerate().filter_map(|(row, slot)| Some((row as u32, slot?)));
        self.join(own, &batch, &matched.collect::<Vec<_>>(), ctx)
    }

    fn repeat_result(&mut self, context: &StateContext, ctx: &mut Context<'_>) -> Result<()> {
        repeat_result(&self.spec, &mut self.sides, context, ctx)
    }

    fn declare_state(&mut self, declare: &mut StateVisitor<'_>) {
        let [left, right] = &mut self.sides;
        declare("left-rows", left);
        declare("right-rows", right);
    }
}

impl Rows {
    /// The part of a slot's list that is of this extent.
    #[inline]
    fn span(&self, slot: Slot, extent: Extent) -> Range<Mark> {
        let saved = if extent == Extent::Changes { self.saved.get(slot as usize) } else { None };
        saved.copied().unwrap_or_default()..self.chains.mark(slot)
    }

    /// The numbers that the general join would have for each row.
    fn numbers(&self) -> [i64; NUMBERS] {
        let mut numbers = [0; NUMBERS];
        numbers[COPIES] = 1;
        numbers[TIME] = self.last_write;
        numbers
    }
}

impl SlotValues for Rows {
    fn grow(&mut self, slots: usize) {
        self.chains.grow(slots);
    }

    fn clear(&mut self, slot: Slot) {
        self.chains.clear(slot);
        if let Some(saved) = self.saved.get_mut(slot as usize) {
            *saved = Mark::default();
        }
    }

    fn memory_size(&self) -> usize {
        self.chains.memory_size() + vec_size(&self.saved)
    }

    #[inline]
    fn peek(&self, slot: Slot) -> usize {
        self.chains.peek(slot)
    }

    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        let mut rows = Vec::new();
        let mut lengths = Vec::with_capacity(slots.len());
        for &slot in slots {
            let start = rows.len();
            self.chains.read(
                self.span(slot, Extent::Whole),
                Room::of_rows(usize::MAX).with_bytes(usize::MAX),
                &mut rows,
            );
            lengths.push(rows.len() - start);
        }
        let len = rows.len();
        let numbers = self.numbers().map(|number| Arc::new(Int64Array::from_value(number, len)) as ArrayRef);
        Ok(vec![lists(lengths, pack([numbers.into(), self.codec.decode(rows)?].concat(), len)?, None)?])
    }

    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let exported = columns[0].as_list::<i32>();
        let (numbers, columns) = exported.values().as_struct().columns().split_at(NUMBERS);
        let rows = self.codec.encode(columns)?;
        for (index, &slot) in slots.iter().enumerate() {
            list_range(exported, index).for_each(|row| self.chains.push(slot, rows.get(row)));
        }
        let times = numbers[TIME].as_primitive::<Int64Type>().values();
        self.last_write = times.iter().fold(self.last_write, |latest, &time| latest.max(time));
        Ok(())
    }

    fn adapt(&self, columns: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
        select_in_lists(columns, NUMBERS, edit.columns[self.side as usize].as_ref())
    }

    fn amendments(&self) -> Amendments {
        Amendments::Appends
    }

    fn mark_saved(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.saved.resize(self.saved.len().max(slot as usize + 1), Mark::default());
            self.saved[slot as usize] = self.chains.mark(slot);
        }
    }

    fn write(&self, slots: &[(Slot, Extent)], sink: &mut PieceSink<'_>) -> Result<()> {
        let numbers = self.numbers();
        self.chains.prefetch(slots.iter().map(|&(slot, extent)| self.span(slot, extent)));
        let mut list = ListWriter::default();
        let mut rows = Vec::new();
        let mut write = |index: usize, span: Range<Mark>| {
            let fits = self.chains.read(span, PIECE, &mut rows);
            rows.drain(..).for_each(|row| list.push(&numbers, row));
            if fits { sink(index, list.finish()).map(|()| true) } else { Ok(false) }
        };
        for (index, &(slot, extent)) in slots.iter().enumerate() {
            let span = self.span(slot, extent);
            if !write(index, span.clone())? {
                self.chains.cut(span, PIECE).into_iter().try_for_each(|span| write(index, span).map(drop))?;
            }
        }
        Ok(())
    }

    fn read(&mut self, _: &[DataType], slots: &[Slot], pieces: &[&[u8]], _: Extent) -> Result<()> {
        for (&slot, piece) in slots.iter().zip(pieces) {
            for (numbers, row) in list_items::<NUMBERS>(piece) {
                self.chains.push(slot, row);
                self.last_write = self.last_write.max(numbers[TIME]);
            }
        }
        Ok(())
    }

    fn import_changes(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        self.import(slots, columns)
    }
}
