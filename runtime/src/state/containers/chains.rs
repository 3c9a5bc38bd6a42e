//! For each slot, a list of byte strings that only grows.

use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use super::paged::{Address, Pages};
use crate::state::codec::{INTEGER_SIZE, push_unsigned, take_unsigned};
use crate::state::{Room, Slot, vec_size};

/// At most this many members of a list are prefetched, so that they are still in the cache when they are read.
const PREFETCHED_MEMBERS: usize = 64;

/// The members of all lists lie end to end, each behind its length and the distance back to the one before it in its
/// list. So a member costs about five bytes beside its own, and adding one touches no other.
#[derive(Debug, Default)]
pub(crate) struct Chains {
    pages: Pages,
    /// The last member of each slot's list.
    lasts: Vec<Mark>,
}

/// A member's address plus one, so that zero comes before all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(Address);

impl Chains {
    pub(crate) fn grow(&mut self, slots: usize) {
        self.lasts.resize(slots, Mark::default());
    }

    #[inline]
    pub(crate) fn push(&mut self, slot: Slot, member: &[u8]) {
        let (page, address) = self.pages.reserve(2 * INTEGER_SIZE + member.len());
        let end = Mark(address + 1);
        let previous = std::mem::replace(&mut self.lasts[slot as usize], end);
        push_unsigned(page, select_unpredictable(previous.0 == 0, 0, end.0 - previous.0));
        push_unsigned(page, member.len() as u64);
        page.extend_from_slice(member);
    }

    /// See [`SlotValues::peek`](super::SlotValues::peek).
    #[inline]
    pub(crate) fn peek(&self, slot: Slot) -> usize {
        self.lasts[slot as usize].0 as usize
    }

    /// A mark that separates the members of a list so far from those added later.
    pub(crate) fn mark(&self, slot: Slot) -> Mark {
        self.lasts[slot as usize]
    }

    /// Appends to `members` those of `span`, oldest first, unless they come to more than `room`. Then it appends none, and
    /// returns false.
    #[inline]
    pub(crate) fn read<'a>(&'a self, span: Range<Mark>, mut room: Room, members: &mut Vec<&'a [u8]>) -> bool {
        let first = members.len();
        let mut next = span.end;
        while next > span.start {
            if room.is_spent() {
                members.truncate(first);
                return false;
            }
            let member = self.step_back(&mut next);
            room.take(member.len());
            members.push(member);
        }
        members[first..].reverse();
        true
    }

    /// Brings the last members of `spans` into the processor's cache. Each member says where the one before it lies, so reading
    /// one list waits for one miss after another. Stepping through all lists together lets their misses overlap.
    pub(crate) fn prefetch(&self, spans: impl Iterator<Item = Range<Mark>>) {
        let mut spans: Vec<_> = spans.filter(|span| !span.is_empty()).collect();
        for _ in 0..PREFETCHED_MEMBERS {
            let first_bytes = spans.iter().map(|span| self.pages.at(span.end.0 - 1)[0]);
            black_box(first_bytes.fold(0, u8::wrapping_add));
            spans.retain_mut(|span| {
                black_box(self.step_back(&mut span.end).last().copied());
                span.start < span.end
            });
            if spans.len() < 2 {
                return;
            }
        }
    }

    /// As [`prefetch`](Self::prefetch), for just the last member of each of `slots`.
    pub(crate) fn prefetch_lasts(&self, slots: impl Iterator<Item = Slot>) {
        let addresses = slots.filter_map(|slot| self.mark(slot).0.checked_sub(1));
        black_box(addresses.map(|address| self.pages.at(address)[0]).fold(0, u8::wrapping_add));
    }

    /// Cuts `span` into spans that each fit into `room`, oldest first.
    pub(crate) fn cut(&self, span: Range<Mark>, room: Room) -> Vec<Range<Mark>> {
        let mut spans = Vec::new();
        let mut next = span.end;
        while next > span.start {
            let end = next;
            let mut left = room;
            while next > span.start && !left.is_spent() {
                left.take(self.step_back(&mut next).len());
            }
            spans.push(next..end);
        }
        spans.reverse();
        spans
    }

    /// The member just before `mark`, which then moves to before that.
    #[inline]
    fn step_back(&self, mark: &mut Mark) -> &[u8] {
        let mut bytes = self.pages.at(mark.0 - 1);
        let distance = take_unsigned(&mut bytes);
        let len = take_unsigned(&mut bytes);
        mark.0 = distance.filter(|distance| *distance > 0).map_or(0, |distance| mark.0 - distance);
        &bytes[..len.unwrap_or_default() as usize]
    }

    /// Empties a list, though its bytes stay.
    pub(crate) fn clear(&mut self, slot: Slot) {
        self.lasts[slot as usize] = Mark::default();
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.pages.memory_size() + vec_size(&self.lasts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_their_order_across_pages_and_can_be_read_from_a_mark() {
        let members: Vec<Vec<u8>> = [0, 3, 70, 0, 3 << 20, 300, 1].map(|len| vec![len as u8; len]).into();
        let mut chains = Chains::default();
        let mut marks = Vec::new();
        chains.grow(3);
        for (index, member) in members.iter().enumerate() {
            marks.push([0, 1, 2].map(|slot| chains.mark(slot)));
            chains.push(index as Slot % 2, member);
        }
        for (from, mark) in marks.into_iter().enumerate() {
            for (slot, mark) in mark.into_iter().enumerate() {
                let mut read = Vec::new();
                let room = Room::of_rows(2);
                for span in chains.cut(mark..chains.mark(slot as Slot), room) {
                    assert!(chains.read(span, room, &mut read));
                }
                let wanted = (from..members.len()).filter(|index| index % 2 == slot);
                assert!(read.into_iter().eq(wanted.map(|index| &members[index][..])));
            }
        }
    }
}
