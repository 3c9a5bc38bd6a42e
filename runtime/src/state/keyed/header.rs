//! What a record holds of its key ahead of the piece: the timers, and where the key's overflows are.
//!
//! It is a byte of flags, and then those parts that it has. Times are 64-bit numbers in LEB128.

use crate::state::files::{push_bytes, push_number, take_bytes, take_number};
use crate::{Error, ErrorKind, Result};

const HAS_TIMER: u8 = 1;
const HAS_TTL: u8 = 2;
const HAS_OVERFLOWS: u8 = 4;
const IS_AMENDMENT: u8 = 8;

/// Of a key's records, the last one's header counts.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Header<'a> {
    pub(super) timer: Option<i64>,
    pub(super) ttl: Option<WriteTimes>,
    /// For each overflow in which the key has a map: the position of its column, and the reference to the map.
    pub(super) overflows: &'a [u8],
    /// Whether the piece holds later changes, rather than a part of what was last written whole.
    pub(super) is_amendment: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct WriteTimes {
    pub(super) last: i64,
    /// No part of the key was written before this.
    pub(super) oldest: i64,
}

impl<'a> Header<'a> {
    #[inline]
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
        out.push(
            flag(HAS_TIMER, self.timer.is_some())
                | flag(HAS_TTL, self.ttl.is_some())
                | flag(HAS_OVERFLOWS, !self.overflows.is_empty())
                | flag(IS_AMENDMENT, self.is_amendment),
        );
        if let Some(timer) = self.timer {
            push_number(out, timer.cast_unsigned());
        }
        if let Some(times) = self.ttl {
            push_number(out, times.last.cast_unsigned());
            push_number(out, times.last.wrapping_sub(times.oldest).cast_unsigned());
        }
        if !self.overflows.is_empty() {
            push_bytes(out, self.overflows);
        }
    }

    /// Splits the value of a record into its header and its piece.
    #[inline]
    pub(super) fn split(mut value: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let header = Self::take(&mut value).ok_or_else(malformed)?;
        Ok((header, value))
    }

    /// Appends one overflow's part of [`overflows`](Self::overflows) to `out`.
    pub(super) fn push_reference(out: &mut Vec<u8>, column: usize, reference: &[u8]) {
        push_number(out, column as u64);
        push_bytes(out, reference);
    }

    /// The column and the reference of each overflow in which the key has a map.
    pub(super) fn references(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        let mut rest = self.overflows;
        std::iter::from_fn(move || Some((take_number(&mut rest)? as usize, take_bytes(&mut rest)?)))
    }

    #[inline]
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let flags = *bytes.split_off_first()?;
        let mut header = Self { is_amendment: flags & IS_AMENDMENT != 0, ..Self::default() };
        if flags & HAS_TIMER != 0 {
            header.timer = Some(take_number(bytes)?.cast_signed());
        }
        if flags & HAS_TTL != 0 {
            let last = take_number(bytes)?.cast_signed();
            header.ttl =
                Some(WriteTimes { last, oldest: last.wrapping_sub(take_number(bytes)?.cast_signed()) });
        }
        if flags & HAS_OVERFLOWS != 0 {
            header.overflows = take_bytes(bytes)?;
        }
        Some(header)
    }
}

/// The error for bytes that pass their checksum, but that no release has written.
pub(super) fn malformed() -> Error {
    Error::new(ErrorKind::Checkpoint, "a key in the saved state is malformed")
}
