//! An ordered map on disk for each slot that is too large to be read back whole.
//!
//! A container that is short of memory sheds the entries of its large slots here, and later recalls those that a batch needs.
//! Both move an entry, so it is either in the container or here. Changes wait in memory until they are flushed.
//!
//! A value is a [piece](super::SlotValues) of one exported column. So the subkeys can be made again from the values alone,
//! which is done when the rule for making them has changed since a checkpoint.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::memory::MemoryPool;
use crate::state::files::{
    Content, Record, RecordId, Table, push_bytes, push_number, take_bytes, take_number, take_word,
};
use crate::state::{ByteStrings, Room, Slot, StateContext};
use crate::{Error, Result};

/// The changes are flushed once they take this much memory, so that shedding a slot needs little.
const MAX_CHANGES_SIZE: usize = if cfg!(test) { 1 << 10 } else { 4 << 20 };
/// The memory that a change takes beside its bytes.
const CHANGE_OVERHEAD: usize = 96;

/// Receives an overflow, with the position of the exported column whose entries it holds.
pub(crate) type OverflowVisitor<'a> = dyn FnMut(usize, &mut Overflow) + 'a;

#[derive(Default)]
pub(crate) struct Overflow {
    /// Says how the subkeys are made. It changes whenever they would.
    pub(in crate::state) order: String,
    /// There is one from when the state is attached to a job.
    pub(in crate::state) table: Option<Table>,
    pool: Option<Arc<MemoryPool>>,
    maps: HashMap<Slot, Map>,
    /// The maps that have been cleared, but are still in the table.
    cleared: Vec<Address>,
    changes_size: usize,
}

/// The position and the key of a map's records. The key is random, so a map that starts anew meets none of the old one's.
type Address = (u64, [u8; 8]);

struct Map {
    address: Address,
    len: u64,
    /// The number of entries that have ever been added.
    serial: u64,
    /// What the container has noted about all the entries.
    summary: Vec<u8>,
    /// No entry has a lesser subkey. A scan starts there, rather than among the deletions at the front of a queue.
    floor: Vec<u8>,
    is_in_table: bool,
    changes: BTreeMap<Box<[u8]>, Change>,
}

struct Change {
    /// A change without a value is a deletion.
    value: Option<Box<[u8]>>,
    /// Whether the table has the entry.
    replaces: bool,
}

/// Consecutive entries of one map.
#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) subkeys: ByteStrings,
    pub(crate) values: ByteStrings,
    /// The subkey of the next entry, if there is one.
    pub(crate) next: Option<Vec<u8>>,
}

/// The bytes of a number, which sort as the numbers do.
pub(crate) fn ordered_bytes(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

impl Overflow {
    pub(crate) fn ordered_by(order: String) -> Self {
        Self { order, ..Self::default() }
    }

    /// Whether no slot has a map.
    #[inline]
    pub(crate) fn is_unused(&self) -> bool {
        self.maps.is_empty()
    }

    /// Whether the slot has a map, though that may be empty.
    #[inline]
    pub(crate) fn has_map(&self, slot: Slot) -> bool {
        !self.maps.is_empty() && self.maps.contains_key(&slot)
    }

    /// Whether the slot has any entry here.
    #[inline]
    pub(crate) fn has_entries(&self, slot: Slot) -> bool {
        self.len(slot) > 0
    }

    /// The number of the slot's entries.
    #[inline]
    pub(crate) fn len(&self, slot: Slot) -> usize {
        if self.maps.is_empty() { 0 } else { self.maps.get(&slot).map_or(0, |map| map.len as usize) }
    }

    /// Gives a slot a map, unless it has one. `position` is that of the slot's key.
    pub(crate) fn open(&mut self, slot: Slot, position: u64) {
        self.maps.entry(slot).or_insert_with(|| {
            // Each half of a UUID has a few bits that are not random.
            let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
            Map::new((position, (high ^ low).to_le_bytes()))
        });
    }

    /// Drops a slot's map.
    #[inline]
    pub(crate) fn clear(&mut self, slot: Slot) {
        if !self.maps.is_empty()
            && let Some(map) = self.maps.remove(&slot)
        {
            self.changes_size -=
                map.changes.iter().map(|(subkey, change)| change.size(subkey)).sum::<usize>();
            self.cleared.extend(map.is_in_table.then_some(map.address));
        }
    }

    pub(crate) fn summary(&self, slot: Slot) -> &[u8] {
        self.maps.get(&slot).map_or(&[], |map| &map.summary)
    }

    pub(crate) fn set_summary(&mut self, slot: Slot, summary: &[u8]) {
        if let Some(map) = self.maps.get_mut(&slot) {
            summary.clone_into(&mut map.summary);
        }
    }

    /// A subkey that is not after that of any of the slot's entries, if it has any.
    pub(crate) fn floor(&self, slot: Slot) -> Option<&[u8]> {
        self.maps.get(&slot).filter(|map| map.len > 0).map(|map| &map.floor[..])
    }

    /// A number that is greater for each entry that is added to the slot's map.
    pub(crate) fn serial(&self, slot: Slot) -> u64 {
        self.maps.get(&slot).map_or(0, |map| map.serial)
    }

    /// Adds an entry that the map does not have. The subkey is not empty.
    pub(crate) fn insert(&mut self, slot: Slot, subkey: &[u8], value: &[u8]) -> Result<()> {
        let map = self.map(slot)?;
        if map.len == 0 || subkey < &map.floor[..] {
            subkey.clone_into(&mut map.floor);
        }
        map.len += 1;
        map.serial += 1;
        self.change(slot, subkey, Some(value), false)
    }

    /// Gives an entry that the map has another value.
    pub(crate) fn replace(&mut self, slot: Slot, subkey: &[u8], value: &[u8]) -> Result<()> {
        self.change(slot, subkey, Some(value), true)
    }

    /// Removes an entry that the map has.
    pub(crate) fn remove(&mut self, slot: Slot, subkey: &[u8]) -> Result<()> {
        self.map(slot)?.len -= 1;
        self.change(slot, subkey, None, true)
    }

    /// Removes those of the `wanted` entries that there are, and returns their slots and values.
    pub(crate) fn take_each<'a>(
        &mut self,
        wanted: impl Iterator<Item = (Slot, &'a [u8])>,
    ) -> Result<(Vec<Slot>, ByteStrings)> {
        let mut wanted: Vec<_> =
            wanted.filter_map(|(slot, subkey)| Some((self.maps.get(&slot)?.address, subkey, slot))).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut found = Vec::new();
        let mut values = ByteStrings::default();
        let mut unknown = Vec::new();
        for (index, (_, subkey, slot)) in wanted.iter().enumerate() {
            let map = &self.maps[slot];
            match map.changes.get(*subkey) {
                Some(Change { value: Some(value), .. }) => {
                    found.push(index);
                    values.push(value);
                }
                None if map.is_in_table && map.len > 0 => unknown.push(index),
                _ => {}
            }
        }
        if let Some(table) = &mut self.table {
            let id = |&index: &usize| RecordId {
                position: wanted[index].0.0,
                key: &wanted[index].0.1,
                subkey: wanted[index].1,
            };
            table.find_entries(&unknown.iter().map(id).collect::<Vec<_>>(), |index, value| {
                found.push(unknown[index]);
                values.push(value);
            })?;
        }
        found.iter().try_for_each(|&index| self.remove(wanted[index].2, wanted[index].1))?;
        Ok((found.into_iter().map(|index| wanted[index].2).collect(), values))
    }

    /// The slot's entries from the subkey `from` on, for as long as they pass `wants` and there is `room`.
    pub(crate) fn scan(
        &mut self,
        slot: Slot,
        from: &[u8],
        room: Room,
        wants: impl FnMut(&[u8]) -> bool,
    ) -> Result<Entries> {
        let entries = self.read(slot, from, room, wants)?;
        // The next scan need not pass the deletions that this one has found at the front.
        if let Some(map) = self.maps.get_mut(&slot).filter(|map| from <= &map.floor[..])
            && let Some(first) = entries.subkeys.iter().next().or(entries.next.as_deref())
        {
            first.clone_into(&mut map.floor);
        }
        Ok(entries)
    }

    fn read(
        &mut self,
        slot: Slot,
        from: &[u8],
        mut room: Room,
        mut wants: impl FnMut(&[u8]) -> bool,
    ) -> Result<Entries> {
        let mut entries = Entries::default();
        let Some(map) = self.maps.get(&slot).filter(|map| map.len > 0) else { return Ok(entries) };
        let start = RecordId { position: map.address.0, key: &map.address.1, subkey: from.max(&map.floor) };
        let mut changes =
            map.changes.range::<[u8], _>((Bound::Included(start.subkey), Bound::Unbounded)).peekable();
        let mut cursor = self
            .table
            .as_mut()
            .filter(|_| map.is_in_table)
            .map(|table| table.cursor_within_key(start))
            .transpose()?;
        loop {
            let saved = cursor
                .as_ref()
                .and_then(|cursor| cursor.record())
                .filter(|record| record.id.has_same_key(start));
            let changed =
                changes.next_if(|(subkey, _)| saved.is_none_or(|saved| subkey[..] <= *saved.id.subkey));
            let (subkey, value) = match (changed, saved) {
                (Some((subkey, change)), _) => (&subkey[..], change.value.as_deref()),
                (None, Some(saved)) => (saved.id.subkey, saved.value),
                (None, None) => return Ok(entries),
            };
            if let Some(value) = value {
                if room.is_spent() || !wants(subkey) {
                    entries.next = Some(subkey.to_vec());
                    return Ok(entries);
                }
                room.take(value.len());
                entries.subkeys.push(subkey);
                entries.values.push(value);
            }
            if saved.is_some_and(|saved| saved.id.subkey == subkey)
                && let Some(cursor) = &mut cursor
            {
                cursor.advance()?;
            }
        }
    }

    /// A batch of the slot's entries from the subkey `from` on, each as a piece of all `width` exported columns, of which the
    /// entries are of `column`. The others are NULL, so importing such a piece adds nothing to them.
    pub(in crate::state) fn scan_pieces(
        &mut self,
        slot: Slot,
        from: &[u8],
        column: usize,
        width: usize,
    ) -> Result<Entries> {
        let entries = self.scan(slot, from, Room::BATCH, |_| true)?;
        let nulls = vec![0; width];
        let mut values = ByteStrings::default();
        for entry in entries.values.iter() {
            values.push(&[&nulls[..column], entry, &nulls[column + 1..]].concat());
        }
        Ok(Entries { values, ..entries })
    }

    /// Removes and returns the slot's first entries, for as long as they pass `wants` and there is `room`.
    pub(crate) fn take_first(
        &mut self,
        slot: Slot,
        room: Room,
        wants: impl FnMut(&[u8]) -> bool,
    ) -> Result<Entries> {
        let entries = self.scan(slot, &[], room, wants)?;
        entries.subkeys.iter().try_for_each(|subkey| self.remove(slot, subkey))?;
        if let (Some(next), Some(map)) = (&entries.next, self.maps.get_mut(&slot)) {
            map.floor.clone_from(next);
        }
        Ok(entries)
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.changes_size + self.maps.allocation_size() + self.cleared.len() * size_of::<Address>()
    }

    pub(in crate::state) fn attach(&mut self, context: &StateContext) {
        self.table = Some(context.table(Content::Entries));
        self.pool = Some(context.pool.clone());
    }

    /// An overflow without maps that goes on with this one's table.
    pub(in crate::state) fn take_table(&mut self) -> Self {
        Self { table: self.table.take(), pool: self.pool.take(), ..Self::ordered_by(self.order.clone()) }
    }

    /// The slots that have maps.
    pub(in crate::state) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.maps.keys().copied()
    }

    /// Moves the changes to the table.
    pub(in crate::state) fn flush(&mut self) -> Result<()> {
        let Some(table) = self.table.as_mut().filter(|_| self.changes_size > 0 || !self.cleared.is_empty())
        else {
            return Ok(());
        };
        let changed =
            self.maps.values_mut().filter(|map| !map.changes.is_empty()).map(|map| (map.address, Some(map)));
        let mut maps: Vec<_> = changed.chain(self.cleared.drain(..).map(|address| (address, None))).collect();
        maps.sort_unstable_by_key(|(address, _)| *address);
        let mut writer = table.writer();
        for ((position, key), map) in maps {
            let Some(map) = map else {
                writer.add(Record { id: RecordId::head(position, &key), value: None, replaces: true })?;
                continue;
            };
            map.is_in_table = true;
            for (subkey, Change { value, replaces }) in std::mem::take(&mut map.changes) {
                writer.add(Record {
                    id: RecordId { position, key: &key, subkey: &subkey },
                    value: value.as_deref(),
                    replaces,
                })?;
            }
        }
        // The state is not measured while a key sheds, so nothing else would notice the memory that this has freed.
        if std::mem::take(&mut self.changes_size) > MAX_CHANGES_SIZE
            && let Some(pool) = &self.pool
        {
            pool.trim_if_tight();
        }
        table.add(writer)
    }

    /// Appends what the head of a slot's key must hold for its map to be found again. The changes have been flushed.
    pub(in crate::state) fn write_reference(&self, slot: Slot, out: &mut Vec<u8>) {
        let Some(map) = self.maps.get(&slot) else { return };
        out.extend_from_slice(&map.address.1);
        push_number(out, map.len);
        push_number(out, map.serial);
        push_bytes(out, &map.floor);
        push_bytes(out, &map.summary);
    }

    /// The reverse of [`write_reference`](Self::write_reference).
    pub(in crate::state) fn read_reference(
        &mut self,
        slot: Slot,
        position: u64,
        mut bytes: &[u8],
    ) -> Option<()> {
        let mut map = Map::new((position, take_word(&mut bytes)?.to_le_bytes()));
        map.len = take_number(&mut bytes)?;
        map.serial = take_number(&mut bytes)?;
        map.floor = take_bytes(&mut bytes)?.to_vec();
        map.summary = take_bytes(&mut bytes)?.to_vec();
        map.is_in_table = map.serial > 0;
        self.maps.insert(slot, map);
        Some(())
    }

    fn map(&mut self, slot: Slot) -> Result<&mut Map> {
        self.maps
            .get_mut(&slot)
            .ok_or_else(|| Error::internal("a key that has shed nothing is given an entry on disk"))
    }

    /// `exists` says whether the map has had the entry until now.
    fn change(&mut self, slot: Slot, subkey: &[u8], value: Option<&[u8]>, exists: bool) -> Result<()> {
        let changes = &mut self.map(slot)?.changes;
        let earlier = changes.remove(subkey);
        let change = Change {
            value: value.map(Box::from),
            replaces: earlier.as_ref().map_or(exists, |change| change.replaces),
        };
        let mut size = 0;
        if change.replaces || change.value.is_some() {
            size = change.size(subkey);
            changes.insert(subkey.into(), change);
        }
        self.changes_size = self.changes_size + size - earlier.map_or(0, |change| change.size(subkey));
        if self.changes_size > MAX_CHANGES_SIZE { self.flush() } else { Ok(()) }
    }
}

impl Map {
    fn new(address: Address) -> Self {
        let changes = BTreeMap::new();
        Self {
            address,
            len: 0,
            serial: 0,
            summary: Vec::new(),
            floor: Vec::new(),
            is_in_table: false,
            changes,
        }
    }
}

impl Change {
    fn size(&self, subkey: &[u8]) -> usize {
        CHANGE_OVERHEAD + subkey.len() + self.value.as_ref().map_or(0, |value| value.len())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::connector::JobContext;

    #[test]
    fn it_is_an_ordered_map_for_each_slot() {
        let mut rng = SmallRng::seed_from_u64(7);
        let mut overflow = Overflow::default();
        overflow.attach(&StateContext::of_job(&JobContext::new("test"), None));
        let mut models = vec![BTreeMap::<Vec<u8>, Vec<u8>>::new(); 3];
        for step in 0..20_000_u32 {
            let slot = rng.random_range(0..3);
            let model = &mut models[slot as usize];
            let subkey = vec![rng.random(); rng.random_range(1..3)];
            let value = step.to_le_bytes().to_vec();
            overflow.open(slot, u64::from(slot % 2));
            let pairs = |entries: &Entries| {
                entries
                    .subkeys
                    .iter()
                    .zip(entries.values.iter())
                    .map(|(a, b)| (a.to_vec(), b.to_vec()))
                    .collect::<Vec<_>>()
            };
            match rng.random_range(0..1000) {
                0 => {
                    overflow.clear(slot);
                    model.clear();
                }
                1..10 => {
                    overflow.flush().unwrap();
                    let mut reference = Vec::new();
                    overflow.write_reference(slot, &mut reference);
                    overflow.read_reference(slot, u64::from(slot % 2), &reference).unwrap();
                }
                10..40 => {
                    let entries = overflow.take_first(slot, Room::of_rows(5), |_| true).unwrap();
                    assert_eq!(pairs(&entries), (0..5).filter_map(|_| model.pop_first()).collect::<Vec<_>>());
                    assert_eq!(entries.next.as_ref(), model.keys().next());
                }
                40..100 => {
                    let entries =
                        overflow.scan(slot, &subkey, Room::of_rows(20), |subkey| subkey[0] < 200).unwrap();
                    let expected = model.range(subkey..).take(20).take_while(|(subkey, _)| subkey[0] < 200);
                    assert_eq!(
                        pairs(&entries),
                        expected.map(|(a, b)| (a.clone(), b.clone())).collect::<Vec<_>>()
                    );
                }
                100..350 => {
                    let (_, values) = overflow.take_each([(slot, &subkey[..]); 2].into_iter()).unwrap();
                    assert_eq!(
                        values.iter().map(<[u8]>::to_vec).collect::<Vec<_>>(),
                        Vec::from_iter(model.remove(&subkey))
                    );
                }
                _ => match model.insert(subkey.clone(), value.clone()) {
                    Some(_) => overflow.replace(slot, &subkey, &value).unwrap(),
                    None => overflow.insert(slot, &subkey, &value).unwrap(),
                },
            }
            assert_eq!(overflow.has_entries(slot), !model.is_empty());
        }
    }
}
