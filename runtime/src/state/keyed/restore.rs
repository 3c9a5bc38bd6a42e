//! Takes over saved state. Files whose bytes still mean the same are adopted, and read only as their keys are needed.
//!
//! After an edit that changes what the state holds, every key is decoded, adapted and put in anew. So is every key of a
//! checkpoint of format 1. Both go through [`Segment`]s, and spill as any other rows do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::disk::{Disk, EXPIRIES, KEYS, TIMERS, overflow_name};
use super::journal::Journal;
use super::{Access, KeyedState, SavedSegments};
use crate::data::relayout;
use crate::state::codec::SavedType;
use crate::state::{Amendments, Edit, KeyRange, Segment, SegmentKind, Slot, SlotValues, StateSnapshot};
use crate::{Error, ErrorKind, Result};

impl<V: SlotValues> KeyedState<V> {
    pub(super) fn restore_from(&mut self, snapshot: &StateSnapshot, edit: &Edit) -> Result<()> {
        let unadopted = self.with_disk(None, |state, disk| {
            let is_adopted = edit.changes_nothing() && state.adopt(disk, snapshot);
            Ok((!is_adopted).then(|| (disk.context.clone(), disk.layout.keys != snapshot.layout.keys)))
        })?;
        let Some((mut context, have_keys_changed)) = unadopted else { return Ok(()) };
        if !have_keys_changed {
            return SavedSegments::new(snapshot, &context)?
                .read(&mut |segment| self.replay_segment(&segment, edit));
        }
        // A key of another type is in another key group, so this instance's keys may be anywhere.
        context.range = KeyRange::ALL;
        SavedSegments::new(snapshot, &context)?.read(&mut |segment| {
            let own = self.own_part(&segment, edit)?;
            self.replay_segment(&own, edit)
        })
    }

    /// The keys of `segment` that are in this instance's key groups, once they have this state's types.
    fn own_part(&self, segment: &Segment, edit: &Edit) -> Result<Segment> {
        let keys = self.codec.encode(&in_types_of(&segment.keys, &self.decode_keys(&[])?, edit)?)?;
        let is_own = |&row: &u32| {
            self.disk
                .as_ref()
                .is_none_or(|disk| disk.context.range.contains(disk.hasher.position(keys.get(row as usize))))
        };
        segment.take(&(0..segment.len as u32).filter(is_own).collect())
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

    pub(super) fn replay_segment(&mut self, segment: &Segment, edit: &Edit) -> Result<()> {
        let mut adapted =
            Segment { keys: in_types_of(&segment.keys, &self.decode_keys(&[])?, edit)?, ..segment.clone() };
        if segment.kind != SegmentKind::Removed {
            let (times, values) = segment.values.split_at(segment.values.len().min(2));
            let no_times: ArrayRef = Arc::new(Int64Array::new_null(0));
            let wanted = [vec![no_times; 2], self.values.export(&[])?].concat();
            adapted.values =
                in_types_of(&[times, &self.values.adapt(values, edit)?].concat(), &wanted, edit)?;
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

/// The `saved` columns in the Arrow types of the `wanted` ones, or an error if they hold something else. Identities cover most
/// types, but not the state that a user's aggregate declares.
fn in_types_of(saved: &[ArrayRef], wanted: &[ArrayRef], edit: &Edit) -> Result<Vec<ArrayRef>> {
    let types = |columns: &[ArrayRef]| SavedType::of_all(columns.iter().map(Array::data_type));
    let saved_types = types(saved)?;
    let wanted_types = types(wanted)?;
    if saved_types == wanted_types || (edit.widens && SavedType::all_widen(&saved_types, &wanted_types)) {
        return saved.iter().zip(wanted).map(|(saved, wanted)| relayout(saved, wanted.data_type())).collect();
    }
    let saved = saved_types.iter().join(", ");
    let wanted = wanted_types.iter().join(", ");
    Err(Error::new(
        ErrorKind::Checkpoint,
        format!("the saved state has the types [{saved}] instead of [{wanted}]"),
    ))
}
