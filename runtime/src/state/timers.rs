//! At most one deadline for each slot, and the slots in the order of their deadlines.

use std::collections::BTreeMap;

use super::{Slot, vec_size};

/// Moving or cancelling a deadline leaves its old queue entry behind, to be passed over when it is due.
#[derive(Debug, Default)]
pub(super) struct Timers {
    deadlines: Vec<Option<i64>>,
    queue: BTreeMap<i64, Vec<Slot>>,
}

impl Timers {
    #[inline]
    pub(super) fn get(&self, slot: Slot) -> Option<i64> {
        self.deadlines.get(slot as usize).copied().flatten()
    }

    /// Sets the slot's deadline to `time`, unless it has an earlier one.
    #[inline]
    pub(super) fn set_at_latest(&mut self, slot: Slot, time: i64) {
        if self.get(slot).is_none_or(|deadline| time < deadline) {
            if self.deadlines.len() <= slot as usize {
                self.deadlines.resize(slot as usize + 1, None);
            }
            self.deadlines[slot as usize] = Some(time);
            self.queue.entry(time).or_default().push(slot);
        }
    }

    pub(super) fn cancel(&mut self, slot: Slot) {
        if let Some(deadline) = self.deadlines.get_mut(slot as usize) {
            *deadline = None;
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
            let deadlines = &mut self.deadlines;
            due.extend(
                slots
                    .into_iter()
                    .filter(|&slot| deadlines[slot as usize].take_if(|set| *set == deadline).is_some()),
            );
        }
        due
    }

    pub(super) fn memory_size(&self) -> usize {
        vec_size(&self.deadlines) + self.queue.len() * size_of::<(i64, Vec<Slot>, [Slot; 4])>()
    }
}
