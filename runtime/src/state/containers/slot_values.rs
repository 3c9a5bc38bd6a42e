//! What a state asks of the values of its keys.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::OverflowVisitor;
use crate::Result;
use crate::state::{Edit, EncodedRows, RowCodec, Slot};

/// The values of all keys, indexed by slot.
///
/// They leave memory as pieces. A piece is one row of the columns that they export, in the plain encoding.
pub(crate) trait SlotValues: Send {
    /// Makes room for the slots below `slots`. New slots are empty.
    fn grow(&mut self, slots: usize);

    /// Empties a slot.
    fn clear(&mut self, slot: Slot);

    /// Roughly how many bytes of heap they hold.
    fn memory_size(&self) -> usize;

    /// Reads any number from the memory where an access to the slot starts, to bring that memory into the processor's cache.
    fn peek(&self, _slot: Slot) -> usize {
        0
    }

    /// The values of `slots`, one row for each. What has been [shed](Self::shed) is left out.
    fn export(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>>;

    /// Adds exported rows to `slots`.
    fn import(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()>;

    /// The columns to import, from those that were exported before `edit`.
    fn adapt(&self, columns: &[ArrayRef], _edit: &Edit) -> Result<Vec<ArrayRef>> {
        Ok(columns.to_vec())
    }

    /// Whether a slot can be saved by its changes alone. Only then are the next three methods called.
    fn amendments(&self) -> Amendments {
        Amendments::Never
    }

    /// Notes that `slots` are saved as they are now, so that what changes in them from here on is tracked.
    fn mark_saved(&mut self, _slots: &[Slot]) {}

    /// As [`export`](Self::export), but it may leave out what `slots` held when they were last saved. Only the default of
    /// [`write`](Self::write) needs it.
    fn export_changes(&self, slots: &[Slot]) -> Result<Vec<ArrayRef>> {
        self.export(slots)
    }

    /// Applies exported changes. No slot is there twice.
    fn import_changes(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        slots.iter().for_each(|&slot| self.clear(slot));
        self.import(slots, columns)
    }

    /// Gives `sink` a piece for each of `slots`, in their order. Values that can be amended may give several, of which the
    /// later ones are changes. Values that hold encoded rows write those as they are, which is faster than the default.
    fn write(&self, slots: &[(Slot, Extent)], sink: &mut PieceSink<'_>) -> Result<()> {
        write_by_export(self, slots, sink)
    }

    /// Takes in one piece for each of `slots`. `types` are those of the exported columns.
    fn read(&mut self, types: &[DataType], slots: &[Slot], pieces: &[&[u8]], extent: Extent) -> Result<()> {
        read_by_import(self, types, slots, pieces, extent)
    }

    /// Shows each [`Overflow`](super::Overflow) that they have, always in the same order, with the position of the exported
    /// column whose entries it holds.
    fn overflows(&mut self, _visit: &mut OverflowVisitor<'_>) {}

    /// About how much memory [`shed`](Self::shed) would free.
    fn sheddable_size(&self, _slot: Slot) -> usize {
        0
    }

    /// Moves what they can of a large slot to their overflows. `position` is that of its key.
    fn shed(&mut self, _slot: Slot, _position: u64) -> Result<()> {
        Ok(())
    }

    /// Learns that a slot which has just been read has entries in an overflow.
    fn resume(&mut self, _slot: Slot) -> Result<()> {
        Ok(())
    }

    /// The time of the slot's timer, if the values decide that. It then counts instead of the one that was saved.
    fn timer(&self, _slot: Slot) -> Option<i64> {
        None
    }

    /// Drops the parts of a slot that were last written at or before `cutoff`, and returns when the oldest
    /// of the rest was. By default the parts of a slot have no times of their own, and go together.
    fn expire(&mut self, _slot: Slot, _cutoff: i64) -> Result<Expiry> {
        Ok(Expiry::WithKey)
    }
}

/// Receives a piece, and the position of its slot among those that are written.
pub(crate) type PieceSink<'a> = dyn FnMut(usize, &[u8]) -> Result<()> + 'a;

/// How much of a slot a piece holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Whole,
    Changes,
}

/// How values can be saved by their changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Amendments {
    Never,
    /// Changes may make earlier ones useless, so a slot is written whole again once they outweigh it.
    Differences,
    /// A slot is a list that only grows. It is never written twice, and is added to without being read.
    Appends,
}

/// What is left of a slot after [`SlotValues::expire`].
pub(crate) enum Expiry {
    /// The key's own last write decides.
    WithKey,
    /// Nothing is left.
    Empty,
    /// The oldest part was written at this time.
    Oldest(i64),
}

/// The default of [`SlotValues::write`].
fn write_by_export<V: SlotValues + ?Sized>(
    values: &V,
    slots: &[(Slot, Extent)],
    sink: &mut PieceSink<'_>,
) -> Result<()> {
    let pieces = |wanted: Extent| {
        let slots: Vec<Slot> =
            slots.iter().filter(|(_, extent)| *extent == wanted).map(|(slot, _)| *slot).collect();
        let columns = match wanted {
            _ if slots.is_empty() => return Ok(EncodedRows::Empty),
            Extent::Whole => values.export(&slots)?,
            Extent::Changes => values.export_changes(&slots)?,
        };
        RowCodec::of_types(columns.iter().map(|column| column.data_type().clone())).encode(&columns)
    };
    let pieces = [pieces(Extent::Whole)?, pieces(Extent::Changes)?];
    let mut next_rows = [0; 2];
    for (index, &(_, extent)) in slots.iter().enumerate() {
        sink(index, pieces[extent as usize].get(next_rows[extent as usize]))?;
        next_rows[extent as usize] += 1;
    }
    Ok(())
}

/// The default of [`SlotValues::read`].
pub(crate) fn read_by_import<V: SlotValues + ?Sized>(
    values: &mut V,
    types: &[DataType],
    slots: &[Slot],
    pieces: &[&[u8]],
    extent: Extent,
) -> Result<()> {
    let columns = RowCodec::of_types(types.iter().cloned()).decode(pieces.iter().copied())?;
    match extent {
        Extent::Whole => values.import(slots, &columns),
        Extent::Changes => values.import_changes(slots, &columns),
    }
}
