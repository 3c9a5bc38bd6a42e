//! The keys whose timers are due or whose TTL has run out, whether they are in memory or not.
//!
//! The keys in memory have their timers there. For the others, a table has hints in the order of time. Taking a hint loads its
//! key, and with that its timer, so a hint that no longer holds does no harm and none is ever deleted.

use super::disk::{Disk, LEAST_WORTH_SHRINKING};
use super::header::Header;
use super::{Access, KeyedState, Slab};
use crate::Result;
use crate::state::files::{FileWriter, OwnedId, Record, RecordId, Table};
use crate::state::{ByteStrings, EncodedRows, Expiry, Room, Slot, SlotValues};

/// How many keys are loaded at once for their hints.
const KEYS_PER_STEP: usize = if cfg!(test) { 3 } else { 2 * Room::ROWS };

/// The progress of taking the timers up to some time.
pub(crate) struct Due {
    time: i64,
    /// See [`reached`](Self::reached).
    reached: i64,
    is_over: bool,
}

impl Due {
    pub(crate) fn until(time: i64) -> Self {
        Self { time, reached: time, is_over: false }
    }

    /// All timers before this time have been taken. An operator whose output is in the order of time goes no further in a step.
    pub(crate) fn reached(&self) -> i64 {
        self.reached
    }

    /// Says that a key has been left with a timer that is due still, as it had too many rows for one step.
    pub(crate) fn repeat(&mut self) {
        self.is_over = false;
    }
}

/// Adds the hint that the key with this `head` is due at `time`.
#[inline]
pub(super) fn write_hint(
    writer: &mut FileWriter,
    time: i64,
    head: RecordId<'_>,
    buffer: &mut Vec<u8>,
) -> Result<()> {
    buffer.clear();
    buffer.extend_from_slice(&head.position.to_be_bytes());
    buffer.extend_from_slice(head.key);
    writer.add(Record {
        id: RecordId::head(position_of_time(time), buffer),
        value: Some(&[]),
        replaces: false,
    })
}

/// The position in a table of timers that sorts as `time` does.
fn position_of_time(time: i64) -> u64 {
    (time ^ i64::MIN).cast_unsigned()
}

fn time_of_position(position: u64) -> i64 {
    position.cast_signed() ^ i64::MIN
}

impl<V: SlotValues> KeyedState<V> {
    /// No timer is due before this.
    pub(crate) fn next_timer(&self) -> Option<i64> {
        let on_disk =
            self.disk.as_ref().filter(|disk| disk.is_partial).and_then(|disk| disk.timers.first_position());
        self.timers.next().into_iter().chain(on_disk.map(time_of_position)).min()
    }

    /// The next keys whose timers are `due`, earliest first, or `None` once there are no more. Their timers are unset. If all
    /// keys are in memory, the first call gives them all.
    pub(crate) fn take_due(&mut self, due: &mut Due) -> Result<Option<Vec<Slot>>> {
        if due.is_over {
            return Ok(None);
        }
        let reached = self.with_disk(None, |state, disk| {
            state.evict_if_pressed(disk)?;
            if due.time == i64::MAX && state.hides_last_timers && disk.is_partial {
                state.hint_at_last_timers(disk)?;
            }
            state.load_hinted(disk, |disk| &mut disk.timers, due.time)
        })?;
        due.is_over = reached.is_none();
        due.reached = reached.unwrap_or(due.time);
        let slots = self.timers.take_due(due.reached);
        if let Some(journal) = &mut self.journal {
            slots.iter().for_each(|&slot| journal.change(slot));
        }
        Ok(Some(slots))
    }

    /// Shows `visit` all keys of an [unsaved](Self::unsaved) state, some at a time, and then forgets them. No key has been
    /// removed from it.
    pub(crate) fn drain(&mut self, mut visit: impl FnMut(&mut Self, &[Slot]) -> Result<()>) -> Result<()> {
        if self.journal.is_none() {
            let slots: Vec<Slot> = (0..self.keys.id_limit() as Slot).collect();
            visit(self, &slots)?;
            if self.disk.is_some() && self.cache_size() > LEAST_WORTH_SHRINKING {
                return self.with_disk((), Self::reset);
            }
            self.table.clear();
            self.keys = Slab::default();
            slots.into_iter().for_each(|slot| self.values.clear(slot));
            return Ok(());
        }
        self.scan(visit)?;
        self.with_disk((), |state, disk| {
            state.each_table(disk, Table::clear);
            disk.is_partial = false;
            disk.usage.keys = 0;
            state.reset(disk)
        })
    }

    /// Shows `visit` all keys of a state that is attached, some at a time.
    pub(crate) fn scan(&mut self, mut visit: impl FnMut(&mut Self, &[Slot]) -> Result<()>) -> Result<()> {
        self.with_disk((), Self::evict)?;
        let mut next = (!self.is_all_in_memory()).then(OwnedId::default);
        while let Some(start) = next.take() {
            let slots = self.with_disk(Vec::new(), |state, disk| {
                disk.context.workspace.cancel.check()?;
                state.evict_if_pressed(disk)?;
                let mut ids = read_ids(&disk.keys, start.get(), |_| true)?;
                let keys = encoded(ids.iter().map(|id| id.get().key));
                let len = state.fetch_some(disk, &keys, ids.len().min(KEYS_PER_STEP), Access::Whole)?;
                next = ids.drain(len..).next();
                Ok((0..len).filter_map(|row| state.find(keys.get(row))).collect())
            })?;
            visit(self, &slots)?;
        }
        Ok(())
    }

    /// Drops what has outlived its TTL at processing time `now`. Returns whether some of that is still on disk.
    ///
    /// A key is also expired as it is loaded, so no row sees one that this has yet to reach.
    pub(super) fn expire(&mut self, now: i64) -> Result<bool> {
        let Some(ttl) = &mut self.ttl else { return Ok(false) };
        ttl.cutoff = now.saturating_sub(ttl.millis);
        let cutoff = ttl.cutoff;
        self.expire_in_memory()?;
        let reached = self.with_disk(None, |state, disk| {
            state.evict_if_pressed(disk)?;
            state.load_hinted(disk, |disk| &mut disk.expiries, cutoff)
        })?;
        Ok(reached.is_some())
    }

    pub(super) fn expire_in_memory(&mut self) -> Result<()> {
        // Before the first cutoff, a restored key with the least of all times is not to be looked at either.
        let Some(ttl) = self.ttl.as_mut().filter(|ttl| ttl.cutoff > i64::MIN) else { return Ok(()) };
        let mut expired = Vec::new();
        for slot in ttl.oldest_writes.take_due(ttl.cutoff) {
            let (oldest, has_lost_parts) = match self.values.expire(slot, ttl.cutoff)? {
                Expiry::WithKey => (ttl.last_write[slot as usize], false),
                Expiry::Oldest(time) => (time, true),
                Expiry::Empty => (ttl.cutoff, true),
            };
            if oldest <= ttl.cutoff {
                expired.push(slot);
                continue;
            }
            ttl.oldest_writes.set_at_latest(slot, oldest);
            match &mut self.journal {
                Some(journal) if has_lost_parts => journal.rewrite(slot),
                Some(journal) => journal.change(slot),
                None => {}
            }
        }
        expired.into_iter().for_each(|slot| self.remove(slot));
        Ok(())
    }

    /// Writes the hints that were [left out](Self::with_last_timers), now that time ends.
    fn hint_at_last_timers(&mut self, disk: &mut Disk) -> Result<()> {
        self.evict(disk)?;
        self.hides_last_timers = false;
        let mut writer = disk.timers.writer();
        let mut cursor = disk.keys.cursor_at(RecordId::default())?;
        while let Some(Record { id, value, .. }) = cursor.record() {
            if id.is_head()
                && value
                    .map(Header::split)
                    .transpose()?
                    .is_some_and(|(header, _)| header.timer == Some(i64::MAX))
            {
                write_hint(&mut writer, i64::MAX, id, &mut Vec::new())?;
            }
            cursor.advance()?;
        }
        disk.timers.add(writer)
    }

    /// Takes the next hints up to `time` out of a table, and loads their keys. If more are left, returns the time of the last.
    fn load_hinted(
        &mut self,
        disk: &mut Disk,
        table: fn(&mut Disk) -> &mut Table,
        time: i64,
    ) -> Result<Option<i64>> {
        let last_position = position_of_time(time);
        if table(disk).first_position().is_none_or(|first| first > last_position) {
            return Ok(None);
        }
        let mut reached = None;
        let mut next =
            last_position.checked_add(1).map(|position| OwnedId::from(RecordId::head(position, &[])));
        if disk.is_partial {
            let mut hints = read_ids(table(disk), RecordId::default(), |id| id.position <= last_position)?;
            let due = hints.iter().take(KEYS_PER_STEP).take_while(|hint| hint.position <= last_position);
            let keys =
                encoded(due.clone().map(|hint| hint.get().key.get(size_of::<u64>()..).unwrap_or_default()));
            let len = self.fetch_some(disk, &keys, due.count(), Access::Whole)?;
            next = hints.drain(len..).next();
            if next.as_ref().is_some_and(|next| next.position <= last_position) {
                reached = hints.last().map(|last| time_of_position(last.position));
            }
        }
        match next {
            Some(next) => table(disk).drop_before(next.get()),
            None => table(disk).clear(),
        }
        Ok(reached)
    }
}

/// The heads of a step's keys from `start` on, for as long as they pass `wants`, and then the next head if there is one.
fn read_ids(
    table: &Table,
    start: RecordId<'_>,
    wants: impl Fn(RecordId<'_>) -> bool,
) -> Result<Vec<OwnedId>> {
    let mut ids = Vec::new();
    let mut cursor = table.cursor_at(start)?;
    while let Some(record) = cursor.record() {
        if record.id.is_head() {
            ids.push(OwnedId::from(record.id));
            if ids.len() > KEYS_PER_STEP || !wants(record.id) {
                break;
            }
        }
        cursor.advance()?;
    }
    Ok(ids)
}

fn encoded<'a>(keys: impl Iterator<Item = &'a [u8]>) -> EncodedRows {
    let mut strings = ByteStrings::default();
    keys.for_each(|key| strings.push(key));
    EncodedRows::Plain(strings)
}
