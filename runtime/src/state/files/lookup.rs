//! Reading a batch of keys or entries from a table. The ids are sorted, so that each run is read forward, and a block once.

use std::cmp::Reverse;

use super::cursor::RunCursor;
use super::run::Search;
use super::table::SECTION_ROOM;
use super::{RecordId, Table};
use crate::Result;
use crate::state::ByteStrings;

/// How many bytes of values [`Table::find_keys`] may read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadLimits {
    pub(crate) in_all: usize,
    pub(crate) for_each_key: usize,
    /// What a key that is beyond that counts for in all.
    pub(crate) for_oversized_key: usize,
}

/// The values of some keys. A key is given by its position among those that were asked for.
#[derive(Default)]
pub(crate) struct FoundKeys {
    /// The values, by key, and those of one key oldest first.
    pub(crate) pieces: Vec<FoundPiece>,
    pub(crate) values: ByteStrings,
    /// The keys that were given up, as they are beyond [`ReadLimits::for_each_key`].
    pub(crate) oversized: Vec<usize>,
    /// The bytes that have been read of each key, and what they count for in all.
    pub(crate) sizes: Vec<usize>,
    pub(crate) total_size: usize,
}

pub(crate) struct FoundPiece {
    pub(crate) key: usize,
    pub(crate) is_head: bool,
    /// The position of its value in [`FoundKeys::values`].
    pub(crate) value: usize,
    /// How many runs are newer than its own.
    age: usize,
}

impl Table {
    /// Reads all records of the keys that have these `heads`. Returns `None` if they come to more than the limit.
    pub(crate) fn find_keys(
        &mut self,
        heads: &[RecordId<'_>],
        limits: ReadLimits,
    ) -> Result<Option<FoundKeys>> {
        let mut found = FoundKeys::default();
        let mut sizes = vec![0; heads.len()];
        let is_whole = self.search(heads, |key, age, cursor| {
            let mut has_head = false;
            while let Some(record) = cursor.record().filter(|record| record.id.has_same_key(heads[key])) {
                has_head |= record.id.is_head();
                if let Some(value) = record.value {
                    sizes[key] += value.len();
                    if sizes[key] > limits.for_each_key {
                        found.oversized.push(key);
                        found.total_size += limits.for_oversized_key;
                        return Ok(if found.total_size > limits.in_all {
                            Outcome::Stop
                        } else {
                            Outcome::Settled
                        });
                    }
                    found.pieces.push(FoundPiece {
                        key,
                        is_head: record.id.is_head(),
                        value: found.values.len(),
                        age,
                    });
                    found.values.push(value);
                    found.total_size += value.len();
                }
                if found.total_size > limits.in_all {
                    return Ok(Outcome::Stop);
                }
                if cursor.ends_key_and_block() {
                    break;
                }
                cursor.advance()?;
            }
            Ok(if has_head { Outcome::Settled } else { Outcome::Open })
        })?;
        found.pieces.retain(|piece| sizes[piece.key] <= limits.for_each_key);
        found.pieces.sort_unstable_by_key(|piece| (piece.key, Reverse(piece.age), piece.value));
        Ok(is_whole.then_some(FoundKeys { sizes, ..found }))
    }

    /// Calls `each` with the position among `ids`, and the value, of each entry that there is. No key of them has a head.
    pub(crate) fn find_entries(
        &mut self,
        ids: &[RecordId<'_>],
        mut each: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let visit = |entry: usize, _, cursor: &mut RunCursor| {
            let Some(record) = cursor.record().filter(|record| record.id == ids[entry]) else {
                return Ok(Outcome::Open);
            };
            if let Some(value) = record.value {
                each(entry, value);
            }
            Ok(Outcome::Settled)
        };
        self.search(ids, visit).map(drop)
    }

    /// For each of `heads`, false if the filters alone show that its key has no record.
    pub(crate) fn may_have_keys(&mut self, heads: &[RecordId<'_>]) -> Result<Vec<bool>> {
        let mut answers = vec![false; heads.len()];
        let mut room = SECTION_ROOM;
        for run in self.runs.iter_mut().rev() {
            let mut search = Search::new(room);
            for (answer, &id) in answers.iter_mut().zip(heads).filter(|(answer, _)| !**answer) {
                *answer = run.block_of(id, &mut search)?.is_some();
            }
            room = search.room;
        }
        Ok(answers)
    }

    /// Shows `visit` each of `ids` that a run may hold, newest run first, until it is settled. `visit` gets the id's position,
    /// the run's age, and a cursor that is not before the id. Returns false if it was stopped.
    fn search(
        &mut self,
        ids: &[RecordId<'_>],
        mut visit: impl FnMut(usize, usize, &mut RunCursor) -> Result<Outcome>,
    ) -> Result<bool> {
        let mut open: Vec<usize> = (0..ids.len()).collect();
        let mut is_settled = vec![false; ids.len()];
        let mut candidates = Vec::new();
        let mut room = SECTION_ROOM;
        for (age, run) in self.runs.iter_mut().rev().enumerate() {
            // The filters are tested in a loop of their own, in which many misses of the processor's cache overlap.
            let mut search = Search::new(room);
            for &index in &open {
                candidates.extend(run.block_of(ids[index], &mut search)?.map(|place| (index, place)));
            }
            room = search.room;
            if candidates.is_empty() {
                continue;
            }
            let mut cursor = RunCursor::new(&run.part);
            for (index, place) in candidates.drain(..) {
                cursor.seek(place, ids[index])?;
                match visit(index, age, &mut cursor)? {
                    Outcome::Open => {}
                    Outcome::Settled => is_settled[index] = true,
                    Outcome::Stop => return Ok(false),
                }
            }
            open.retain(|&index| !is_settled[index]);
        }
        Ok(true)
    }
}

/// What a run has told about one id.
enum Outcome {
    /// Older runs may tell more.
    Open,
    Settled,
    /// The whole search is to end.
    Stop,
}
