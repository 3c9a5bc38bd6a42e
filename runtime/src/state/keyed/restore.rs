//! Takes over saved state. Files whose bytes still mean the same are adopted, and read only as their keys are needed.
//!
//! After an edit that changes what the state holds, every key is decoded, adapted and put in anew. So is every key of a
//! checkpoint of format 1. Both go through [`Segment`]s, and spill as any other rows do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::disk::{Disk, EXPIRIES, KEYS, TIMERS, overflow_name};
use super::header::{Header, malformed};
use super::journal::Journal;
use super::{Access, KeyedState};
use crate::data::relayout;
use crate::state::codec::SavedType;
use crate::state::files::{Content, OwnedId, RecordId};
use crate::state::{
    Amendments, ByteStrings, Edit, KeyRange, Overflow, Room, RowCodec, Segment, SegmentKind, Slot,
    SlotValues, StateContext, StateSnapshot,
};
use crate::{Error, ErrorKind, Result};

/// Saved pieces of one kind, on their way into a segment.
struct Pieces {
    kind: SegmentKind,
    keys: ByteStrings,
    timers: Vec<Option<i64>>,
    last_writes: Vec<Option<i64>>,
    values: ByteStrings,
}

/// What turns the records of a snapshot into segments.
struct Migration<'a> {
    snapshot: &'a StateSnapshot,
    edit: &'a Edit,
    context: StateContext,
    key_codec: RowCodec,
    value_codec: RowCodec,
}

impl<V: SlotValues> KeyedState<V> {
    pub(super) fn restore_from(&mut self, snapshot: &StateSnapshot, edit: &Edit) -> Result<()> {
        let context = self.with_disk(None, |state, disk| {
            let is_adopted = edit.changes_nothing() && state.adopt(disk, snapshot);
            Ok((!is_adopted).then(|| disk.context.clone()))
        })?;
        let Some(context) = context else { return Ok(()) };
        let codec = |types: &[SavedType]| {
            Ok::<_, Error>(RowCodec::of_types(
                types.iter().map(SavedType::to_arrow).collect::<Option<Vec<_>>>().ok_or_else(malformed)?,
            ))
        };
        let key_codec = codec(&snapshot.layout.keys)?;
        let value_codec = codec(&snapshot.layout.values)?;
        self.migrate(&Migration { snapshot, edit, context, key_codec, value_codec })
    }

    /// Uses the snapshot's files as they are, if it can, and returns whether it does.
    fn adopt(&mut self, disk: &mut Disk, snapshot: &StateSnapshot) -> bool {
        let saved = &snapshot.layout;
        let mut orders = saved.orders.clone();
        self.values.overflows(&mut |column, overflow| {
            orders.retain(|name, order| (name, &*order) != (&overflow_name(column), &overflow.order));
        });
        let own = &disk.layout;
        if !orders.is_empty()
            || (&saved.keys, &saved.values, saved.has_ttl) != (&own.keys, &own.values, own.has_ttl)
        {
            return false;
        }
        disk.keys.adopt(snapshot.runs(KEYS));
        disk.timers.adopt(snapshot.runs(TIMERS));
        disk.expiries.adopt(snapshot.runs(EXPIRIES));
        self.values.overflows(&mut |column, overflow| {
            overflow.table.iter_mut().for_each(|table| table.adopt(snapshot.runs(&overflow_name(column))));
        });
        disk.is_partial = !disk.keys.is_empty();
        if disk.is_partial {
            disk.usage.keys = disk.context.range.share_of(snapshot.keys, KeyRange::ALL) as usize;
        }
        self.journal = Some(Journal::default());
        self.measure(disk);
        true
    }

    fn migrate(&mut self, migration: &Migration<'_>) -> Result<()> {
        let mut table = migration.context.table(Content::Keys);
        table.adopt(migration.snapshot.runs(KEYS));
        let mut cursor = table.cursor_at(RecordId::default())?;
        // The first round has the heads. Each further one has the next amendment of each key that has so many.
        let mut rounds = vec![Pieces::new(SegmentKind::Whole)];
        let mut room = Room::BATCH;
        let mut last_key = OwnedId::default();
        let mut round = 0;
        while let Some(record) = cursor.record() {
            let id = record.id;
            round = match id.is_head() {
                true => 0,
                false if id.has_same_key(last_key.get()) => round + 1,
                false => 1,
            };
            last_key.set(id);
            if let Some((header, piece)) = record.value.map(Header::split).transpose()? {
                room.take(piece.len());
                if header.overflows.is_empty() {
                    rounds.resize_with(rounds.len().max(round + 1), || Pieces::new(SegmentKind::Amended));
                    rounds[round].push(id.key, &header, piece);
                } else {
                    self.migrate_large_key(migration, id, &header, piece)?;
                }
            }
            cursor.advance()?;
            if room.is_spent() || cursor.record().is_none() {
                migration.context.workspace.cancel.check()?;
                rounds.drain(..).try_for_each(|pieces| self.replay_pieces(migration, pieces))?;
                rounds.push(Pieces::new(SegmentKind::Whole));
                room = Room::BATCH;
                round = 0;
            }
        }
        Ok(())
    }

    /// Merges a key's entries in the overflows into it, and then its head. Such a key has no other piece.
    fn migrate_large_key(
        &mut self,
        migration: &Migration<'_>,
        head: RecordId<'_>,
        header: &Header<'_>,
        piece: &[u8],
    ) -> Result<()> {
        for (column, reference) in header.references() {
            let mut overflow = Overflow::default();
            overflow.attach(&migration.context);
            overflow
                .table
                .iter_mut()
                .for_each(|table| table.adopt(migration.snapshot.runs(&overflow_name(column))));
            overflow.read_reference(0, head.position, reference).ok_or_else(malformed)?;
            let width = Some(migration.snapshot.layout.values.len())
                .filter(|width| column < *width)
                .ok_or_else(malformed)?;
            let mut next = Some(Vec::new());
            while let Some(start) = next {
                let entries = overflow.scan_pieces(0, &start, column, width)?;
                let mut pieces = Pieces::new(SegmentKind::Merged);
                entries.values.iter().for_each(|piece| pieces.push(head.key, &Header::default(), piece));
                self.replay_pieces(migration, pieces)?;
                next = entries.next;
            }
        }
        let mut pieces = Pieces::new(SegmentKind::Merged);
        pieces.push(head.key, header, piece);
        self.replay_pieces(migration, pieces)
    }

    fn replay_pieces(&mut self, migration: &Migration<'_>, pieces: Pieces) -> Result<()> {
        let times =
            [pieces.timers, pieces.last_writes].map(|times| Arc::new(Int64Array::from(times)) as ArrayRef);
        let segment = Segment {
            kind: pieces.kind,
            time: migration.snapshot.time,
            len: pieces.keys.len(),
            keys: migration.key_codec.decode(pieces.keys.iter())?,
            values: [times.into(), migration.value_codec.decode(pieces.values.iter())?].concat(),
        };
        self.replay_segment(&segment, migration.edit)
    }

    pub(super) fn replay_segment(&mut self, segment: &Segment, edit: &Edit) -> Result<()> {
        let mut adapted =
            Segment { keys: in_types_of(&segment.keys, &self.decode_keys(&[])?)?, ..segment.clone() };
        if segment.kind != SegmentKind::Removed {
            let (times, values) = segment.values.split_at(segment.values.len().min(2));
            let no_times: ArrayRef = Arc::new(Int64Array::new_null(0));
            let wanted = [vec![no_times; 2], self.values.export(&[])?].concat();
            adapted.values = in_types_of(&[times, &self.values.adapt(values, edit)?].concat(), &wanted)?;
        }
        while adapted.len > 0 {
            let keys = self.codec.encode(&adapted.keys)?;
            let len = self.load_keys(&keys, adapted.len, Access::Append)?;
            self.prefetch(&keys, len);
            let keys = (0..len).map(|row| keys.get(row));
            if segment.kind == SegmentKind::Removed {
                keys.for_each(|key| self.find(key).into_iter().for_each(|slot| self.remove(slot)));
            } else {
                let slots = keys.map(|key| self.find_or_insert(key).0).collect_vec();
                self.apply(&slots, &adapted.slice(0, len))?;
            }
            adapted = adapted.slice(len, adapted.len - len);
        }
        Ok(())
    }

    /// Gives `slots` the timers and values of a segment that has this state's types.
    fn apply(&mut self, slots: &[Slot], segment: &Segment) -> Result<()> {
        let (times, values) = segment.values.split_at(2);
        let is_appended =
            segment.kind != SegmentKind::Whole && self.values.amendments() == Amendments::Appends;
        for &slot in slots.iter().filter(|_| !is_appended) {
            self.rewrite(slot);
            if segment.kind == SegmentKind::Whole {
                self.values.clear(slot);
            }
        }
        match segment.kind {
            SegmentKind::Amended => self.values.import_changes(slots, values)?,
            _ => self.values.import(slots, values)?,
        }
        let [timers, last_writes] = [0, 1].map(|index| times[index].as_primitive::<Int64Type>());
        for (&slot, (timer, last_write)) in slots.iter().zip(timers.iter().zip(last_writes)) {
            let timer = self.values.timer(slot).or(timer);
            if timer != self.timers.get(slot) {
                self.timers.cancel(slot);
                timer.into_iter().for_each(|time| self.set_timer(slot, time));
            }
            // A new TTL runs from when the key was saved, unless the key waits for a timer.
            if let (Some(time), Some(ttl)) =
                (last_write.or(timer.is_none().then_some(segment.time)), &mut self.ttl)
            {
                // Parts of the key may be older, so the next expiry looks at it.
                ttl.oldest_writes.set_at_latest(slot, i64::MIN);
                self.touch(slot, time);
            }
        }
        Ok(())
    }
}

impl Pieces {
    fn new(kind: SegmentKind) -> Self {
        Self {
            kind,
            keys: ByteStrings::default(),
            timers: Vec::new(),
            last_writes: Vec::new(),
            values: ByteStrings::default(),
        }
    }

    fn push(&mut self, key: &[u8], header: &Header<'_>, piece: &[u8]) {
        self.keys.push(key);
        self.timers.push(header.timer);
        self.last_writes.push(header.ttl.map(|times| times.last));
        self.values.push(piece);
    }
}

/// The `saved` columns in the Arrow types of the `wanted` ones, or an error if they hold something else. Identities cover most
/// types, but not the state that a user's aggregate declares.
fn in_types_of(saved: &[ArrayRef], wanted: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let types = |columns: &[ArrayRef]| SavedType::of_all(columns.iter().map(Array::data_type));
    let saved_types = types(saved)?;
    let wanted_types = types(wanted)?;
    if saved_types == wanted_types {
        return saved.iter().zip(wanted).map(|(saved, wanted)| relayout(saved, wanted.data_type())).collect();
    }
    let saved = saved_types.iter().join(", ");
    let wanted = wanted_types.iter().join(", ");
    Err(Error::new(
        ErrorKind::Checkpoint,
        format!("the saved state has the types [{saved}] instead of [{wanted}]"),
    ))
}
