//! Going over those of a key's rows whose sort keys are in a span, whether they are in memory or have been shed.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::comparison::{NULL_KEY, VALUE_KEYS};
use super::side::{NUMBERS, SideRows, TIME};
use crate::Result;
use crate::state::{EntryId, KeyedState, ListWriter, Room, Slot, list_items, ordered_bytes};

/// Some consecutive sort keys. The default is all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Span {
    from: Vec<u8>,
    /// The first key that is beyond the span.
    until: Option<Vec<u8>>,
}

/// A stored row that is being visited. The visitor may change its numbers.
pub(super) struct StoredRow<'a> {
    /// It is empty on a side that is not sorted.
    pub(super) sort_key: &'a [u8],
    pub(super) numbers: [i64; NUMBERS],
    pub(super) bytes: &'a [u8],
}

/// What is after `key`, and after any subkey that starts with it, but before all greater keys.
pub(super) fn just_after(key: &[u8]) -> Vec<u8> {
    [key, &[u8::MAX; 17]].concat()
}

impl Span {
    pub(super) fn of_key(key: &[u8]) -> Self {
        Self { from: key.to_vec(), until: Some(just_after(key)) }
    }

    pub(super) fn of_times(times: RangeInclusive<i64>) -> Self {
        Self {
            from: ordered_bytes(*times.start()).into(),
            until: Some(just_after(&ordered_bytes(*times.end()))),
        }
    }

    /// The spans of the keys that pass `test`, whose outcome changes only at NULL and around the `bounds`.
    pub(super) fn all_where<'a>(
        bounds: impl IntoIterator<Item = &'a [u8]>,
        test: impl Fn(&[u8]) -> bool,
    ) -> Vec<Self> {
        let bounds = bounds.into_iter().filter(|bound| *bound != NULL_KEY);
        let starts = bounds.flat_map(|bound| [bound.to_vec(), just_after(bound)]);
        let mut spans = Vec::<Self>::new();
        for start in starts.chain([NULL_KEY.to_vec(), VALUE_KEYS.to_vec()]).sorted() {
            match (spans.last_mut().filter(|last| last.until.is_none()), test(&start)) {
                (None, true) => spans.push(Self { from: start, until: None }),
                (Some(open), false) => open.until = Some(start),
                _ => {}
            }
        }
        spans
    }

    /// Whether `key` is before the span's end.
    #[inline]
    fn reaches(&self, key: &[u8]) -> bool {
        self.until.as_ref().is_none_or(|until| key < &until[..])
    }
}

impl SideRows {
    /// The rows in memory that are in `span`. The slot has been [sorted](Self::sort).
    pub(super) fn within<'a>(&'a self, slot: Slot, span: &'a Span) -> impl Iterator<Item = EntryId> + 'a {
        self.rows.sorted_from(slot, &span.from).take_while(|&id| span.reaches(self.rows.sort_key(id)))
    }

    /// The least sort key of the slot's rows that is not before `from`. The slot has been [sorted](Self::sort).
    pub(super) fn least_key_from(&mut self, slot: Slot, from: &[u8]) -> Result<Option<Vec<u8>>> {
        let shed = self.rows.overflow.scan(slot, from, Room::of_rows(1), |_| true)?;
        let shed = shed.subkeys.iter().map(|subkey| self.rows.sort_key_in(subkey));
        let in_memory = self.rows.first_from_key(slot, from).map(|id| self.rows.sort_key(id));
        Ok(shed.chain(in_memory).min().map(<[u8]>::to_vec))
    }
}

/// Shows `visitor` a key's rows in `span`, as many at a time as fit into `room`: first those that it has shed, and then those in
/// memory. On a side that is not sorted, the span must be all.
pub(super) fn visit(
    state: &mut KeyedState<SideRows>,
    slot: Slot,
    span: &Span,
    room: Room,
    mut visitor: impl FnMut(&mut [StoredRow<'_>]) -> Result<()>,
) -> Result<()> {
    let cutoff = state.has_ttl().then(|| state.ttl_cutoff());
    let side = &mut state.values;
    let has_changed_shed = visit_shed(side, slot, span, room, cutoff, &mut visitor)?;
    if visit_in_memory(side, slot, span, room, &mut visitor)? || has_changed_shed {
        state.rewrite(slot);
    }
    Ok(())
}

/// Returns whether the visitor has changed any row. It does not see those that were last written at or before `cutoff`.
fn visit_shed(
    side: &mut SideRows,
    slot: Slot,
    span: &Span,
    room: Room,
    cutoff: Option<i64>,
    visitor: &mut impl FnMut(&mut [StoredRow<'_>]) -> Result<()>,
) -> Result<bool> {
    let mut has_changed = false;
    let mut list = ListWriter::default();
    let mut next = side.rows.overflow.has_entries(slot).then(|| span.from.clone());
    while let Some(start) = next.filter(|start| span.reaches(start)) {
        let entries = side.rows.overflow.scan(slot, &start, room, |subkey| span.reaches(subkey))?;
        let mut rows = Vec::new();
        // For each entry, where its rows are among all.
        let mut places = Vec::new();
        for (subkey, entry) in entries.subkeys.iter().zip(entries.values.iter()) {
            let first = rows.len();
            let sort_key = side.rows.sort_key_in(subkey);
            let live =
                list_items(entry).filter(|(numbers, _)| cutoff.is_none_or(|cutoff| numbers[TIME] > cutoff));
            rows.extend(live.map(|(numbers, bytes)| StoredRow { sort_key, numbers, bytes }));
            places.push(first..rows.len());
        }
        let before = rows.iter().map(|row| row.numbers).collect_vec();
        visitor(&mut rows)?;
        for (subkey, place) in entries.subkeys.iter().zip(places) {
            if place.clone().any(|index| rows[index].numbers != before[index]) {
                rows[place].iter().for_each(|row| list.push(&row.numbers, row.bytes));
                side.rows.overflow.replace(slot, subkey, list.finish())?;
                has_changed = true;
            }
        }
        next = entries.next;
    }
    Ok(has_changed)
}

/// Returns whether the visitor has changed any row.
fn visit_in_memory(
    side: &mut SideRows,
    slot: Slot,
    span: &Span,
    room: Room,
    visitor: &mut impl FnMut(&mut [StoredRow<'_>]) -> Result<()>,
) -> Result<bool> {
    side.sort(&[slot])?;
    let is_sorted = side.is_sorted();
    let bags = &mut side.rows;
    let mut has_changed = false;
    let mut next = if is_sorted { bags.first_from_key(slot, &span.from) } else { bags.first(slot) };
    while next.is_some() {
        let mut room = room;
        let mut ids = Vec::new();
        let mut rows = Vec::new();
        while let Some(id) = next.filter(|_| !room.is_spent()) {
            let sort_key = if is_sorted { bags.sort_key(id) } else { &[] };
            if !span.reaches(sort_key) {
                next = None;
                break;
            }
            room.take(bags.member(id).len());
            ids.push(id);
            rows.push(StoredRow { sort_key, numbers: *bags.value(id), bytes: bags.member(id) });
            next = if is_sorted { bags.next_sorted(id) } else { bags.next(id) };
        }
        visitor(&mut rows)?;
        for (id, numbers) in ids.into_iter().zip(rows.into_iter().map(|row| row.numbers).collect_vec()) {
            has_changed |= std::mem::replace(bags.value_mut(id), numbers) != numbers;
        }
    }
    Ok(has_changed)
}
