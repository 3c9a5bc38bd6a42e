//! At most one deadline for each slot, and the slots in the order of their deadlines.

use std::collections::BTreeMap;

use crate::state::{Slot, vec_size};

/// Moving or cancelling a deadline leaves its old queue entry behind, to be passed over when it is due.
#[derive(Debug, Default)]
pub(super) struct Timers {
    deadlines: Vec<Deadline>,
    queue: BTreeMap<i64, Vec<Slot>>,
    /// The number of slots in `queue`.
    queued: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Deadline {
    Unset,
    Set(i64),
    /// A file of timers has it too.
    Filed(i64),
}

impl Timers {
    #[inline]
    pub(super) fn get(&self, slot: Slot) -> Option<i64> {
        match self.deadlines.get(slot as usize)? {
            Deadline::Unset => None,
            Deadline::Set(time) | Deadline::Filed(time) => Some(*time),
        }
    }

    /// Sets the slot's deadline to `time`, unless it has an earlier one.
    #[inline]
    pub(super) fn set_at_latest(&mut self, slot: Slot, time: i64) {
        if self.get(slot).is_none_or(|deadline| time < deadline) {
            if self.deadlines.len() <= slot as usize {
                self.deadlines.resize(slot as usize + 1, Deadline::Unset);
            }
            self.deadlines[slot as usize] = Deadline::Set(time);
            self.queue.entry(time).or_default().push(slot);
            self.queued += 1;
        }
    }

    /// Notes that a file has the slot's deadline. Returns the deadline if none had it so far.
    #[inline]
    pub(super) fn mark_filed(&mut self, slot: Slot) -> Option<i64> {
        let deadline = self.deadlines.get_mut(slot as usize)?;
        let Deadline::Set(time) = *deadline else { return None };
        *deadline = Deadline::Filed(time);
        Some(time)
    }

    pub(super) fn cancel(&mut self, slot: Slot) {
        if let Some(deadline) = self.deadlines.get_mut(slot as usize) {
            *deadline = Deadline::Unset;
        }
    }

    /// No deadline is earlier than this.
    pub(super) fn next(&self) -> Option<i64> {
        self.queue.keys().next().copied()
    }

    /// Takes the deadlines at or before `time`, earliest first, and equal ones in the order they were set.
    pub(super) fn take_due(&mut self, time: i64) -> Vec<Slot> {
        let mut due = Vec::new();
        while let Some(entry) = self.queue.first_entry().filter(|entry| *entry.key() <= time) {
            let (deadline, slots) = entry.remove_entry();
            self.queued -= slots.len();
            for slot in slots {
                if self.get(slot) == Some(deadline) {
                    self.deadlines[slot as usize] = Deadline::Unset;
                    due.push(slot);
                }
            }
        }
        due
    }

    /// The heap, and what a flush needs to sort the deadlines.
    pub(super) fn memory_size(&self) -> usize {
        let each_time = 2 * size_of::<(i64, Vec<Slot>)>() + size_of::<[Slot; 4]>();
        let each_slot = 2 * size_of::<Slot>() + size_of::<(i64, Slot)>();
        vec_size(&self.deadlines) + self.queue.len() * each_time + self.queued * each_slot
    }
}
