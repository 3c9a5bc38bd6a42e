//! Records, and their bytes within a data block.
//!
//! A record is a byte of flags and then those parts that it has: its position in eight little-endian bytes, and its key, subkey
//! and value, each behind its length in LEB128.

use std::cmp::Ordering;
use std::ops::Range;

/// The record has a position and a key. Otherwise they are those of the record before it in its block.
const HAS_KEY: u8 = 1;
const HAS_SUBKEY: u8 = 2;
const HAS_VALUE: u8 = 4;
const REPLACES: u8 = 8;

/// What a record is found and sorted by.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RecordId<'a> {
    pub(crate) position: u64,
    pub(crate) key: &'a [u8],
    pub(crate) subkey: &'a [u8],
}

/// A [`RecordId`] that owns its bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OwnedId {
    pub(crate) position: u64,
    key: Vec<u8>,
    subkey: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub(crate) id: RecordId<'a>,
    /// A record without a value is a deletion.
    pub(crate) value: Option<&'a [u8]>,
    /// Whether it may hide something in an older run. That tells how much garbage there is, and when a deletion can go.
    pub(crate) replaces: bool,
}

impl<'a> RecordId<'a> {
    /// The id of a key's head, which is the least of that key.
    #[inline]
    pub(crate) fn head(position: u64, key: &'a [u8]) -> Self {
        Self { position, key, subkey: &[] }
    }

    #[inline]
    pub(crate) fn is_head(self) -> bool {
        self.subkey.is_empty()
    }

    #[inline]
    pub(crate) fn has_same_key(self, other: RecordId<'_>) -> bool {
        self.position == other.position && compare(self.key, other.key).is_eq()
    }
}

impl Ord for RecordId<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let by_key = self.position.cmp(&other.position).then_with(|| compare(self.key, other.key));
        by_key.then_with(|| compare(self.subkey, other.subkey))
    }
}

impl PartialOrd for RecordId<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RecordId<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RecordId<'_> {}

/// Most subkeys are empty, and point at no memory. For such a pointer, `memcmp` with AVX-512 takes hundreds of cycles.
#[inline]
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    if a.is_empty() || b.is_empty() { a.len().cmp(&b.len()) } else { a.cmp(b) }
}

impl OwnedId {
    #[inline]
    pub(crate) fn get(&self) -> RecordId<'_> {
        RecordId { position: self.position, key: &self.key, subkey: &self.subkey }
    }

    #[inline]
    pub(crate) fn set(&mut self, id: RecordId<'_>) {
        self.position = id.position;
        id.key.clone_into(&mut self.key);
        self.subkey.clear();
        if !id.is_head() {
            self.subkey.extend_from_slice(id.subkey);
        }
    }
}

impl From<RecordId<'_>> for OwnedId {
    fn from(id: RecordId<'_>) -> Self {
        Self { position: id.position, key: id.key.to_vec(), subkey: id.subkey.to_vec() }
    }
}

impl Record<'_> {
    /// Appends the record to a block. Its key is left out if it `repeats` that of the block's last record.
    #[inline]
    pub(super) fn write(&self, repeats: bool, block: &mut Vec<u8>) {
        let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
        block.push(
            flag(HAS_KEY, !repeats)
                | flag(HAS_SUBKEY, !self.id.is_head())
                | flag(HAS_VALUE, self.value.is_some())
                | flag(REPLACES, self.replaces),
        );
        if !repeats {
            block.extend_from_slice(&self.id.position.to_le_bytes());
            push_bytes(block, self.id.key);
        }
        if !self.id.is_head() {
            push_bytes(block, self.id.subkey);
        }
        if let Some(value) = self.value {
            push_bytes(block, value);
        }
    }
}

/// Where the parts of one record lie in its block.
#[derive(Debug, Default)]
pub(super) struct RecordPlace {
    pub(super) position: u64,
    flags: u8,
    key: Range<usize>,
    subkey: Range<usize>,
    value: Range<usize>,
    /// Where the next record starts.
    pub(super) end: usize,
}

impl RecordPlace {
    /// Moves on to the next record of `block`, or returns `None` if there is no whole one.
    #[inline]
    pub(super) fn advance(&mut self, block: &[u8]) -> Option<()> {
        let mut rest = block.get(self.end..)?;
        let part = |rest: &mut &[u8]| {
            let len = take_bytes(rest)?.len();
            let end = block.len() - rest.len();
            Some(end - len..end)
        };
        self.flags = *rest.split_off_first()?;
        if self.flags & HAS_KEY != 0 {
            self.position = take_word(&mut rest)?;
            self.key = part(&mut rest)?;
        }
        self.subkey = if self.flags & HAS_SUBKEY != 0 { part(&mut rest)? } else { 0..0 };
        self.value = if self.flags & HAS_VALUE != 0 { part(&mut rest)? } else { 0..0 };
        self.end = block.len() - rest.len();
        Some(())
    }

    #[inline]
    pub(super) fn id<'a>(&self, block: &'a [u8]) -> RecordId<'a> {
        RecordId {
            position: self.position,
            key: &block[self.key.clone()],
            subkey: &block[self.subkey.clone()],
        }
    }

    #[inline]
    pub(super) fn record<'a>(&self, block: &'a [u8]) -> Record<'a> {
        Record {
            id: self.id(block),
            value: (self.flags & HAS_VALUE != 0).then(|| &block[self.value.clone()]),
            replaces: self.flags & REPLACES != 0,
        }
    }
}

#[inline]
pub(in crate::state) fn push_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(in crate::state) fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[inline]
pub(in crate::state) fn push_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    push_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline]
pub(in crate::state) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take_number(bytes)?.try_into().ok()?;
    bytes.split_off(..len)
}

#[inline]
pub(in crate::state) fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u64::from_le_bytes(*word))
}
