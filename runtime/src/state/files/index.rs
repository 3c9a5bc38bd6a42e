//! An index from ids to the blocks of a file.
//!
//! An entry is a separator, and the offset and length of a block. A separator is an id that is after all the ids of the blocks
//! before, and not after the first of its own. Mostly a position is enough for that.

use super::RecordId;
use super::record::{push_bytes, push_number, take_bytes, take_number, take_word};
use crate::state::{ByteStrings, vec_size};

#[derive(Default)]
pub(super) struct Index {
    entries: Vec<Entry>,
    /// The key and the subkey of each separator that has more than a position.
    details: ByteStrings,
}

struct Entry {
    position: u64,
    offset: u64,
    len: u32,
    /// One more than the position of the separator's key in `details`, or zero.
    details: u32,
}

/// Where a block lies in its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BlockPlace {
    pub(super) offset: u64,
    pub(super) len: usize,
}

/// The shortest separator between two consecutive ids. The records of a key are sought by its head, so that is never in an
/// earlier block than the first of them.
pub(super) fn separator<'a>(last: Option<RecordId<'_>>, next: RecordId<'a>) -> RecordId<'a> {
    match last {
        Some(last) if last.has_same_key(next) => next,
        Some(last) if last.position == next.position => RecordId::head(next.position, next.key),
        _ => RecordId::head(next.position, &[]),
    }
}

impl Index {
    pub(super) fn push(&mut self, separator: RecordId<'_>, place: BlockPlace) {
        let mut details = 0;
        if !(separator.key.is_empty() && separator.subkey.is_empty()) {
            self.details.push(separator.key);
            details = self.details.len() as u32;
            self.details.push(separator.subkey);
        }
        self.entries.push(Entry {
            position: separator.position,
            offset: place.offset,
            len: place.len as u32,
            details,
        });
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The entry whose block would hold `id`, which is not before the entry `start`. Ids that are sought in ascending order
    /// are mostly near each other, so the search gallops from there.
    #[inline]
    pub(super) fn find(&self, id: RecordId<'_>, mut start: usize) -> usize {
        let is_reached = |entry: &Entry| {
            entry.position < id.position || (entry.position == id.position && self.separator_of(entry) <= id)
        };
        let mut step = 1;
        while self.entries.get(start + step).is_some_and(is_reached) {
            start += step;
            step *= 2;
        }
        start + self.entries[start + 1..self.entries.len().min(start + step)].partition_point(is_reached)
    }

    pub(super) fn separator(&self, entry: usize) -> RecordId<'_> {
        self.separator_of(&self.entries[entry])
    }

    #[inline]
    pub(super) fn place(&self, entry: usize) -> BlockPlace {
        BlockPlace { offset: self.entries[entry].offset, len: self.entries[entry].len as usize }
    }

    pub(super) fn memory_size(&self) -> usize {
        vec_size(&self.entries) + self.details.memory_size()
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        push_number(out, self.entries.len() as u64);
        for entry in &self.entries {
            let separator = self.separator_of(entry);
            out.extend_from_slice(&separator.position.to_le_bytes());
            push_bytes(out, separator.key);
            push_bytes(out, separator.subkey);
            push_number(out, entry.offset);
            push_number(out, entry.len.into());
        }
    }

    /// Takes an index with at least one entry off the front of `bytes`.
    pub(super) fn take(bytes: &mut &[u8]) -> Option<Self> {
        let len = take_number(bytes).filter(|len| (1..=bytes.len() as u64).contains(len))?;
        let mut index = Self { entries: Vec::with_capacity(len as usize), ..Self::default() };
        for _ in 0..len {
            let separator =
                RecordId { position: take_word(bytes)?, key: take_bytes(bytes)?, subkey: take_bytes(bytes)? };
            index.push(
                separator,
                BlockPlace { offset: take_number(bytes)?, len: take_number(bytes)? as usize },
            );
        }
        Some(index)
    }

    #[inline]
    fn separator_of(&self, entry: &Entry) -> RecordId<'_> {
        match entry.details as usize {
            0 => RecordId::head(entry.position, &[]),
            next => RecordId {
                position: entry.position,
                key: self.details.get(next - 1),
                subkey: self.details.get(next),
            },
        }
    }
}
