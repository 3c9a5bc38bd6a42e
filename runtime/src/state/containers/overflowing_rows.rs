//! How [`RowBags`] shed the rows of a large slot, and recall them. An entry of their overflow is a list of rows.

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use itertools::Itertools;
use twox_hash::XxHash3_64;

use super::{EntryId, Overflow, RowBags, ordered_bytes};
use crate::Result;
use crate::data::columns::list_range;
use crate::state::{ByteStrings, ListWriter, Room, RowCodec, Slot, list_items};

/// The most memory that the waiting rows of a slot take before they are sorted by time.
const LARGEST_UNSORTED: usize = if cfg!(test) { 100 } else { 32 << 10 };

/// What the rows in an overflow are found by.
#[derive(Debug, Clone)]
pub(crate) enum RowOrder {
    /// They are sorted by their number at this position, which is a time, and then by arrival.
    Time(usize),
    /// They are sorted by arrival.
    Arrival,
    /// They are looked up by some of their columns, or else by all. Rows whose hashes of those are equal share an entry.
    Columns(Option<Vec<usize>>),
}

/// Gives rows the keys by which they are sorted. No key starts with another.
pub(crate) struct SortKeys {
    /// It changes whenever the keys would.
    pub(crate) name: String,
    pub(crate) of_rows: Box<KeysOfRows>,
}

/// Takes the columns of some rows, and their number.
type KeysOfRows = dyn Fn(&[ArrayRef], usize) -> Result<ByteStrings> + Send;

impl<const N: usize> RowBags<N> {
    /// Lets large slots shed their rows, which must be in the plain encoding.
    pub(crate) fn overflowing(self, order: RowOrder) -> Self {
        let text = match &order {
            RowOrder::Time(_) => "time".to_owned(),
            RowOrder::Arrival => "arrival".to_owned(),
            RowOrder::Columns(None) => "row".to_owned(),
            RowOrder::Columns(Some(columns)) => format!("columns {}", columns.iter().join(" ")),
        };
        Self { order: Some(order), overflow: Overflow::ordered_by(text), ..self }
    }

    /// Has the rows that are shed by arrival or by their columns sorted by `keys` first.
    pub(crate) fn with_sort_keys(self, keys: SortKeys) -> Self {
        let overflow = Overflow::ordered_by(format!("{}, then {}", keys.name, self.overflow.order));
        Self { sort_keys: Some(keys), overflow, ..self }
    }

    #[inline]
    pub(crate) fn has_sort_keys(&self) -> bool {
        self.sort_keys.is_some()
    }

    /// The sort key of each of `len` rows. If the rows have none, neither has the result.
    pub(crate) fn sort_keys_of(&self, columns: &[ArrayRef], len: usize) -> Result<ByteStrings> {
        self.sort_keys.as_ref().map_or(Ok(ByteStrings::default()), |keys| (keys.of_rows)(columns, len))
    }

    /// The sort key that a subkey in the overflow starts with.
    #[inline]
    pub(crate) fn sort_key_in<'a>(&self, subkey: &'a [u8]) -> &'a [u8] {
        let words = if matches!(self.order, Some(RowOrder::Columns(_))) { 1 } else { 2 };
        &subkey[..subkey.len().saturating_sub(words * size_of::<u64>())]
    }

    /// Whether the slot has any row, in memory or not.
    #[inline]
    pub(crate) fn has_rows(&self, slot: Slot) -> bool {
        self.first(slot).is_some() || self.overflow.has_entries(slot)
    }

    /// For rows in the order of time: the earliest time of the slot's rows, in memory or not.
    ///
    /// It is asked for once the rows that were due are gone. If many are left, they are sorted, so that they need not be looked at
    /// again at each watermark.
    pub(crate) fn earliest_time(&mut self, slot: Slot) -> Option<i64> {
        let Some(RowOrder::Time(time)) = self.order else { return None };
        let mut unsorted = self.unsorted(slot);
        // Recalling a shed row would undo the sorting.
        if self.size_of(slot) > LARGEST_UNSORTED && !self.overflow.has_entries(slot) {
            for id in unsorted.drain(..) {
                let key = ordered_bytes(self.value(id)[time]);
                self.sort_by_key(id, &key);
            }
        }
        let candidates = self.first_from_key(slot, &[]).into_iter().chain(unsorted);
        candidates.map(|id| self.value(id)[time]).chain(self.earliest_shed_time(slot)).min()
    }

    /// For rows in the order of time: those in memory up to `last`. Rows of one time are in the order of their arrival.
    pub(crate) fn until(&self, slot: Slot, last: i64) -> impl Iterator<Item = EntryId> {
        let time = if let Some(RowOrder::Time(time)) = self.order { time } else { 0 };
        let is_due = move |id: &EntryId| self.value(*id)[time] <= last;
        self.sorted_from(slot, &[]).take_while(is_due).chain(self.unsorted(slot).into_iter().filter(is_due))
    }

    /// For rows in the order of time: the earliest time of those that the slot has shed.
    #[inline]
    pub(crate) fn earliest_shed_time(&self, slot: Slot) -> Option<i64> {
        if self.overflow.is_unused() { None } else { self.overflow.floor(slot).map(time_of) }
    }

    /// For rows in the order of time: recalls the earliest ones up to `time`, and puts them before those in memory. It stops
    /// when `room` is spent, but never among rows of one time. Returns the time up to which all rows are in memory.
    #[inline]
    pub(crate) fn recall_until(&mut self, slot: Slot, time: i64, room: &mut Room) -> Result<i64> {
        let mut last_time = None;
        let in_memory = if self.overflow.is_unused() { None } else { self.first(slot) };
        while let Some(next) = self.earliest_shed_time(slot).filter(|next| *next <= time) {
            let entries = match room.is_spent() {
                true if last_time != Some(next) => return Ok(next - 1),
                true => self.overflow.take_first(slot, Room::BATCH, |subkey| time_of(subkey) == next)?,
                false => self.overflow.take_first(slot, *room, |subkey| time_of(subkey) <= time)?,
            };
            self.unsort(slot);
            last_time = entries.subkeys.iter().last().map(time_of);
            for list in entries.values.iter() {
                room.take(list.len());
                for (numbers, row) in list_items(list) {
                    let id = self.push_with(slot, row, numbers);
                    in_memory.into_iter().for_each(|first| self.move_before(id, first));
                }
            }
        }
        Ok(time)
    }

    /// For rows that are looked up: recalls those that the rows of `columns` would find in their `slots`. Those
    /// for whose numbers `keeps` is false are dropped instead.
    #[inline]
    pub(crate) fn recall_matching(
        &mut self,
        slots: &[Option<Slot>],
        columns: &[ArrayRef],
        keeps: impl Fn(&[i64; N]) -> bool,
    ) -> Result<()> {
        if self.overflow.is_unused() || !slots.iter().flatten().any(|&slot| self.overflow.has_entries(slot)) {
            return Ok(());
        }
        let subkeys = self.subkeys(columns, slots.len())?;
        let wanted = slots.iter().zip(subkeys.iter()).filter_map(|(slot, subkey)| Some(((*slot)?, subkey)));
        let (slots, lists) = self.overflow.take_each(wanted)?;
        slots.into_iter().zip(lists.iter()).for_each(|(slot, list)| self.add_recalled(slot, list, &keeps));
        Ok(())
    }

    /// As [`recall_matching`](Self::recall_matching), but it reads all that the slot has shed. `chooses` gets the columns and the
    /// number of some rows, and says of each whether it is wanted.
    pub(crate) fn recall_where(
        &mut self,
        slot: Slot,
        keeps: impl Fn(&[i64; N]) -> bool,
        chooses: impl Fn(&[ArrayRef], usize) -> Result<Vec<bool>>,
    ) -> Result<()> {
        let mut next = Some(Vec::new());
        while let Some(start) = next {
            let entries = self.overflow.scan(slot, &start, Room::BATCH, |_| true)?;
            let lists = entries.values.iter().enumerate();
            let (homes, rows): (Vec<_>, Vec<_>) = lists
                .flat_map(|(entry, list)| list_items::<N>(list).map(move |(_, row)| (entry, row)))
                .unzip();
            let is_chosen = chooses(&self.codec.decode(rows)?, homes.len())?;
            for entry in is_chosen.into_iter().positions(|is_chosen| is_chosen).map(|row| homes[row]).dedup()
            {
                self.overflow.remove(slot, entries.subkeys.get(entry))?;
                self.add_recalled(slot, entries.values.get(entry), &keeps);
            }
            next = entries.next;
        }
        Ok(())
    }

    fn add_recalled(&mut self, slot: Slot, list: &[u8], keeps: impl Fn(&[i64; N]) -> bool) {
        for (numbers, row) in list_items(list).filter(|(numbers, _)| keeps(numbers)) {
            let id = self.entry(slot, row);
            *self.value_mut(id) = numbers;
        }
        self.forget_keyed(slot);
    }

    /// As [`recall_matching`](Self::recall_matching), for the rows of an `exported` list for each of `slots`.
    pub(crate) fn recall_exported(&mut self, slots: &[Slot], exported: &ListArray) -> Result<()> {
        if self.overflow.is_unused() || !matches!(self.order, Some(RowOrder::Columns(_))) {
            return Ok(());
        }
        let mut slot_of_row = vec![None; exported.values().len()];
        for (index, &slot) in slots.iter().enumerate() {
            slot_of_row[list_range(exported, index)].fill(Some(slot));
        }
        self.recall_matching(&slot_of_row, &exported.values().as_struct().columns()[N..], |_| true)
    }

    /// Moves all rows of the slot to the overflow.
    pub(super) fn shed_rows(&mut self, slot: Slot, position: u64) -> Result<()> {
        let Some(order) = self.order.clone() else { return Ok(()) };
        let mut list = ListWriter::default();
        while self.first(slot).is_some() {
            self.overflow.open(slot, position);
            let mut room = Room::BATCH;
            let ids = self.entries(slot).take_while(|&id| room.admits(self.member(id).len())).collect_vec();
            match order {
                RowOrder::Columns(_) => self.shed_by_hash(slot, &ids, &mut list)?,
                RowOrder::Time(_) | RowOrder::Arrival => {
                    let mut keys = ByteStrings::default();
                    if self.has_sort_keys() {
                        keys = self.sort_keys_of(&self.decode_members(&ids)?, ids.len())?;
                    }
                    let mut keys = keys.iter();
                    for &id in &ids {
                        let time = if let RowOrder::Time(time) = order { self.value(id)[time] } else { 0 };
                        let serial = self.overflow.serial(slot).to_be_bytes();
                        let subkey =
                            [keys.next().unwrap_or_default(), &ordered_bytes(time), &serial].concat();
                        list.push(self.value(id), self.member(id));
                        self.overflow.insert(slot, &subkey, list.finish())?;
                    }
                }
            }
            ids.into_iter().for_each(|id| self.bags.remove(id));
        }
        Ok(())
    }

    fn shed_by_hash(&mut self, slot: Slot, ids: &[EntryId], list: &mut ListWriter) -> Result<()> {
        let subkeys = self.subkeys(&self.decode_members(ids)?, ids.len())?;
        // Rows with one subkey may be shed in different chunks, so the entries that there are already are written again too.
        let (_, lists) = self.overflow.take_each(subkeys.iter().map(|subkey| (slot, subkey)))?;
        let earlier: Vec<([i64; N], &[u8])> = lists.iter().flat_map(list_items).collect();
        let earlier_subkeys =
            self.subkeys(&self.codec.decode(earlier.iter().map(|(_, row)| *row))?, earlier.len())?;
        let rows = ids.iter().map(|&id| (*self.bags.value(id), self.bags.member(id)));
        let all = earlier_subkeys.iter().zip(earlier).chain(subkeys.iter().zip(rows));
        for same in all.sorted_by_key(|(subkey, _)| *subkey).collect_vec().chunk_by(|a, b| a.0 == b.0) {
            same.iter().for_each(|(_, (numbers, row))| list.push(numbers, row));
            self.overflow.insert(slot, same[0].0, list.finish())?;
        }
        Ok(())
    }

    fn decode_members(&self, ids: &[EntryId]) -> Result<Vec<ArrayRef>> {
        self.codec.decode(ids.iter().map(|&id| self.member(id)))
    }

    /// For rows that are looked up: the subkey of each of `len` rows.
    fn subkeys(&self, columns: &[ArrayRef], len: usize) -> Result<ByteStrings> {
        let sort_keys = self.sort_keys_of(columns, len)?;
        let columns = match &self.order {
            Some(RowOrder::Columns(Some(chosen))) => {
                chosen.iter().map(|&column| columns[column].clone()).collect()
            }
            _ => columns.to_vec(),
        };
        let rows =
            RowCodec::of_types(columns.iter().map(|column| column.data_type().clone())).encode(&columns)?;
        let mut sort_keys = sort_keys.iter();
        let mut subkeys = ByteStrings::default();
        for row in 0..len {
            let hash = XxHash3_64::oneshot(rows.get(row)).to_be_bytes();
            subkeys.push_parts(&[sort_keys.next().unwrap_or_default(), &hash]);
        }
        Ok(subkeys)
    }
}

/// The time in the subkey of a row in the order of time.
pub(crate) fn time_of(subkey: &[u8]) -> i64 {
    subkey.first_chunk().map_or(i64::MIN, |bytes| i64::from_be_bytes(*bytes) ^ i64::MIN)
}
