//! Divides rows among lists on disk by the hash of their keys. Rows with equal keys keep their order.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use datafusion_execution::memory_pool::MemoryReservation;
use itertools::Itertools;
use tamias_runtime::{Result, record_batch};

use super::sizes::{batch_bytes, densified};
use super::{FAN_OUT, StoredRows, Workspace};

/// The position of a row among the gathered batches: its batch, and its row in that.
type Position = (usize, usize);

pub(in crate::batch) struct Partitioner {
    /// How often the rows have been divided before. Each level divides them differently.
    level: u64,
    parts: Vec<SpilledPart>,
    /// Rows are gathered until each part has about one chunk to write.
    gathered: Vec<RecordBatch>,
    positions: Vec<Vec<Position>>,
    reservation: MemoryReservation,
    most_bytes: usize,
}

pub(in crate::batch) struct SpilledPart {
    pub(in crate::batch) rows: StoredRows,
    /// The least and the greatest hash of its keys.
    hashes: Option<(u64, u64)>,
}

impl Partitioner {
    pub(in crate::batch) fn new(workspace: &Arc<Workspace>, level: u64) -> Self {
        Self {
            level,
            parts: (0..FAN_OUT)
                .map(|_| SpilledPart { rows: StoredRows::new(workspace), hashes: None })
                .collect(),
            gathered: Vec::new(),
            positions: vec![Vec::new(); FAN_OUT],
            reservation: workspace.unspillable(),
            most_bytes: workspace.chunk_bytes * FAN_OUT / 2,
        }
    }

    /// Adds the rows of `batch`, whose keys are `keys`.
    pub(in crate::batch) fn push(&mut self, batch: &RecordBatch, keys: &[ArrayRef]) -> Result<()> {
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(keys, &RandomState::default(), &mut hashes)?;
        for (row, &hash) in hashes.iter().enumerate() {
            let part = part_of(hash, self.level);
            self.positions[part].push((self.gathered.len(), row));
            let (least, greatest) = self.parts[part].hashes.unwrap_or((hash, hash));
            self.parts[part].hashes = Some((least.min(hash), greatest.max(hash)));
        }
        self.gathered.push(densified(batch)?);
        self.reservation.grow(batch_bytes(batch) + batch.num_rows() * size_of::<Position>());
        if self.reservation.size() >= self.most_bytes { self.flush() } else { Ok(()) }
    }

    /// All parts, including the empty ones.
    pub(in crate::batch) fn finish(mut self) -> Result<Vec<SpilledPart>> {
        self.flush()?;
        Ok(self.parts)
    }

    fn flush(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.gathered);
        let Some(first) = batches.first() else { return Ok(()) };
        for (part, positions) in self.parts.iter_mut().zip(&mut self.positions) {
            let positions = std::mem::take(positions);
            if positions.is_empty() {
                continue;
            }
            let column = |index: usize| {
                interleave(
                    &batches.iter().map(|batch| batch.column(index).as_ref()).collect_vec(),
                    &positions,
                )
            };
            let columns = (0..first.num_columns()).map(column).try_collect()?;
            part.rows.push(record_batch(first.schema(), columns, positions.len())?)?;
        }
        self.reservation.free();
        Ok(())
    }
}

impl SpilledPart {
    /// Whether a further level could divide the rows of `parts`, which it cannot if all their keys have one hash.
    pub(in crate::batch) fn can_divide(parts: &[&Self]) -> bool {
        !parts
            .iter()
            .filter_map(|part| part.hashes)
            .flat_map(|(least, greatest)| [least, greatest])
            .all_equal()
    }
}

/// Mixes the bits as SplitMix64 does, so that neither an exchange nor an earlier level has decided the part.
fn part_of(hash: u64, level: u64) -> usize {
    let mut bits = hash.wrapping_add((level + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits ^ (bits >> 31)) as usize % FAN_OUT
}
