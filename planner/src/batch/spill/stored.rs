//! Rows on disk, as chunks in Arrow's IPC format that can each be read by themselves.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::{concat_batches, take_arrays};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion_execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use tamias_runtime::{Error, Result, record_batch};

use super::Workspace;
use super::disk::Extent;
use super::sizes::{batch_bytes, compacted, split};
use crate::batch::stage::{Batches, yielding};

/// More than the description of one column takes in an encoded chunk, as a rule.
const COLUMN_OVERHEAD: usize = 512;

/// The number of chunks that a reader keeps without a reservation. Two serve ranges that follow each other.
const RECENT_CHUNKS: usize = 2;

/// A list of rows on disk. A clone shares them, and a chunk is freed when no list has it any more.
#[derive(Clone)]
pub(in crate::batch) struct StoredRows {
    workspace: Arc<Workspace>,
    chunks: Vec<Chunk>,
    widest_row: usize,
}

#[derive(Clone)]
struct Chunk {
    extent: Arc<Extent>,
    /// The positions of its rows in the list.
    rows: Range<usize>,
}

impl StoredRows {
    pub(in crate::batch) fn new(workspace: &Arc<Workspace>) -> Self {
        Self { workspace: workspace.clone(), chunks: Vec::new(), widest_row: 0 }
    }

    /// Writes all of `batches`.
    pub(in crate::batch) async fn of(mut batches: Batches, workspace: &Arc<Workspace>) -> Result<Self> {
        let mut rows = Self::new(workspace);
        while let Some(batch) = batches.try_next().await? {
            rows.push(batch)?;
        }
        Ok(rows)
    }

    /// Appends rows. It keeps no reference to them.
    pub(in crate::batch) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        for piece in split(batch, self.workspace.chunk_bytes) {
            self.workspace.job.cancel.check()?;
            let bytes = batch_bytes(&piece);
            let buffer = Vec::with_capacity(bytes + COLUMN_OVERHEAD * (piece.num_columns() + 1));
            let mut writer = StreamWriter::try_new(buffer, piece.schema_ref())?;
            writer.write(&compacted(&piece)?)?;
            let extent = Arc::new(self.workspace.disk.write(&writer.into_inner()?)?);
            let start = self.len();
            self.chunks.push(Chunk { extent, rows: start..start + piece.num_rows() });
            self.widest_row = self.widest_row.max(bytes / piece.num_rows());
        }
        Ok(())
    }

    /// The number of rows.
    pub(in crate::batch) fn len(&self) -> usize {
        self.chunks.last().map_or(0, |chunk| chunk.rows.end)
    }

    /// The average bytes of a row in the chunk where that is greatest.
    pub(in crate::batch) fn widest_row(&self) -> usize {
        self.widest_row
    }

    /// Reads the rows in order, a chunk at a time.
    pub(in crate::batch) fn into_chunks(self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.chunks.into_iter().map(move |chunk| chunk.read(&self.workspace))
    }

    /// As [`into_chunks`](Self::into_chunks). It lets other tasks run between two chunks, and lets the job's end stop it.
    pub(in crate::batch) fn into_stream(self) -> Batches {
        yielding(self.into_chunks())
    }
}

impl Chunk {
    fn read(&self, workspace: &Workspace) -> Result<RecordBatch> {
        workspace.job.cancel.check()?;
        let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(self.extent.read()?))?;
        batch.ok_or_else(|| Error::internal("a spilled chunk has no rows"))
    }
}

/// Reads stored rows by their positions, and keeps the chunks that it has read last.
pub(in crate::batch) struct RowReader {
    rows: Arc<StoredRows>,
    is_reversed: bool,
    /// Chunks by their index, from the oldest.
    cache: VecDeque<(usize, RecordBatch)>,
    kept: Option<KeptChunks>,
}

/// Chunks that will be read again, by their index. Once memory is refused, the ones that are here stay, since ranges
/// that overlap read their chunks in a cycle, and would never find the newest.
struct KeptChunks {
    chunks: BTreeMap<usize, RecordBatch>,
    reservation: MemoryReservation,
}

impl RowReader {
    /// A reader for ranges that follow each other.
    pub(in crate::batch) fn new(rows: &Arc<StoredRows>) -> Self {
        Self { rows: rows.clone(), is_reversed: false, cache: VecDeque::new(), kept: None }
    }

    /// Has it keep all chunks that memory has room for until they are [released](Self::release_before), for ranges that
    /// overlap.
    pub(in crate::batch) fn keeping(self) -> Self {
        let kept = KeptChunks { chunks: BTreeMap::new(), reservation: self.rows.workspace.spillable() };
        Self { kept: Some(kept), ..self }
    }

    /// Lets go of the kept chunks that end before `row`.
    pub(in crate::batch) fn release_before(&mut self, row: usize) {
        let Some(kept) = &mut self.kept else { return };
        while let Some(first) = kept.chunks.first_entry()
            && self.rows.chunks[*first.key()].rows.end <= row
        {
            kept.reservation.shrink(batch_bytes(&first.remove()));
        }
    }

    /// Has it count positions from the last row, and give rows in that order, if `is_reversed`.
    pub(in crate::batch) fn reversed(self, is_reversed: bool) -> Self {
        Self { is_reversed, ..self }
    }

    /// The rows at `range`. The list must not be empty, but the range may be.
    pub(in crate::batch) fn read(&mut self, range: Range<usize>) -> Result<RecordBatch> {
        if !self.is_reversed {
            return self.read_forward(range);
        }
        let len = self.rows.len();
        let batch = self.read_forward(len - range.end..len - range.start)?;
        let backwards = UInt32Array::from_iter_values((0..range.len() as u32).rev());
        record_batch(batch.schema(), take_arrays(batch.columns(), &backwards, None)?, range.len())
    }

    fn read_forward(&mut self, range: Range<usize>) -> Result<RecordBatch> {
        let chunks = &self.rows.chunks;
        let first = chunks.partition_point(|chunk| chunk.rows.end <= range.start).min(chunks.len() - 1);
        let end = chunks.partition_point(|chunk| chunk.rows.start < range.end).max(first + 1);
        let mut pieces = Vec::new();
        for index in first..end {
            let rows = self.rows.chunks[index].rows.clone();
            let start = range.start.max(rows.start);
            pieces.push(self.chunk(index)?.slice(start - rows.start, range.end.min(rows.end) - start));
        }
        Ok(concat_batches(pieces[0].schema_ref(), &pieces)?)
    }

    fn chunk(&mut self, index: usize) -> Result<RecordBatch> {
        if let Some(batch) = self.kept.as_ref().and_then(|kept| kept.chunks.get(&index)) {
            return Ok(batch.clone());
        }
        if let Some((_, batch)) = self.cache.iter().find(|(cached, _)| *cached == index) {
            return Ok(batch.clone());
        }
        let batch = self.rows.chunks[index].read(&self.rows.workspace)?;
        if let Some(kept) = &mut self.kept
            && kept.reservation.try_grow(batch_bytes(&batch)).is_ok()
        {
            kept.chunks.insert(index, batch.clone());
            return Ok(batch);
        }
        if self.cache.len() == RECENT_CHUNKS {
            self.cache.pop_front();
        }
        self.cache.push_back((index, batch.clone()));
        Ok(batch)
    }
}
