//! Writes a file of state from records in their order.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::block::{self, BlockKind, Seed};
use super::file::Bytes;
use super::index::{BlockPlace, Index, separator};
use super::workspace::{DiskUse, with_remedy};
use super::{Content, FileInfo, Home, OwnedId, Record, RecordId, StateFile, Workspace, filter};
use crate::storage::durable;
use crate::{Error, Result};

/// A file of up to this many bytes may stay in memory, and shares an object with others in a checkpoint.
pub(crate) const SMALL_FILE: usize = 64 << 10;

/// A data block ends once it has this many bytes. Each key that is not in memory costs the reading of one.
const BLOCK_SIZE: usize = if cfg!(test) { 64 } else { 2 << 10 };
/// A section ends once it has this many blocks, or this many hashes in its filter.
const SECTION_BLOCKS: usize = if cfg!(test) { 3 } else { 128 };
const SECTION_HASHES: usize = 2048;
/// How many bytes are written at once.
const BUFFER_SIZE: usize = 256 << 10;
/// After a block that compression did not shrink, this many are not tried.
const UNTRIED_BLOCKS: usize = 31;

pub(crate) struct FileWriter {
    workspace: Arc<Workspace>,
    info: FileInfo,
    /// The file and its path, once there are too many bytes to keep in memory.
    file: Option<(File, Option<PathBuf>)>,
    disk: DiskUse,
    /// The blocks that have yet to be written.
    buffer: Vec<u8>,
    /// The records of the block that has yet to be framed.
    block: Vec<u8>,
    block_separator: OwnedId,
    last_id: Option<OwnedId>,
    section_index: Index,
    section_hashes: Vec<u64>,
    top_index: Index,
    /// How many blocks are left as they are before compression is next tried.
    blocks_to_skip: usize,
    /// Whether the file is likely to be read soon.
    pub(super) is_read: bool,
}

impl FileWriter {
    /// A writer of the records of the flush `sequence`. A flush holds rows up, so only a merge `compresses`.
    pub(super) fn new(workspace: &Arc<Workspace>, content: Content, sequence: u64, compresses: bool) -> Self {
        Self {
            workspace: workspace.clone(),
            info: FileInfo {
                content,
                sequence,
                salt: uuid::Uuid::new_v4().as_u128() as u32,
                ..FileInfo::default()
            },
            file: None,
            disk: DiskUse::new(workspace),
            buffer: Vec::new(),
            block: Vec::new(),
            block_separator: OwnedId::default(),
            last_id: None,
            section_index: Index::default(),
            section_hashes: Vec::new(),
            top_index: Index::default(),
            blocks_to_skip: if compresses { 0 } else { usize::MAX },
            is_read: true,
        }
    }

    /// The number of this flush, which is greater than that of any before it.
    pub(crate) fn sequence(&self) -> u64 {
        self.info.sequence
    }

    /// Adds a record whose id is greater than all so far.
    #[inline]
    pub(crate) fn add(&mut self, record: Record<'_>) -> Result<()> {
        let id = record.id;
        let last_id = self.last_id.as_ref().map(OwnedId::get);
        if last_id.is_some_and(|last| last.position >= id.position && last >= id) {
            return Err(Error::internal("state is written out of order"));
        }
        let repeats = last_id.is_some_and(|last| last.has_same_key(id));
        if self.block.len() >= BLOCK_SIZE {
            self.end_block(if repeats { BlockKind::UnfinishedData } else { BlockKind::Data })?;
        }
        let start = self.block.len();
        if start == 0 {
            self.block_separator.set(separator(self.last_id.as_ref().map(OwnedId::get), id));
        }
        record.write(repeats && start > 0, &mut self.block);
        match self.info.content {
            Content::Keys if !repeats => {
                self.section_hashes.push(filter::hash_of(RecordId::head(id.position, id.key)))
            }
            Content::Entries => self.section_hashes.push(filter::hash_of(id)),
            Content::Keys | Content::Timers => {}
        }
        let counts = &mut self.info.counts;
        let bytes = (self.block.len() - start) as u64;
        match record.value {
            Some(_) => {
                counts.keys += u64::from(!repeats);
                counts.values += 1;
                counts.bytes += bytes;
                counts.replacing_bytes += bytes * u64::from(record.replaces);
            }
            None if id.is_head() => counts.deleted_keys += 1,
            None => counts.deleted_entries += 1,
        }
        self.last_id.get_or_insert_default().set(id);
        Ok(())
    }

    /// The file, unless it has no records.
    pub(super) fn finish(mut self) -> Result<Option<StateFile>> {
        let Some(last_id) = &self.last_id else { return Ok(None) };
        self.info.last_position = last_id.position;
        self.end_block(BlockKind::Data)?;
        self.end_section()?;
        let mut content = Vec::new();
        self.top_index.write(&mut content);
        self.info.index_offset = self.frame(BlockKind::Index, &content, false)?.0.offset;
        if self.file.is_some() || self.buffer.len() > self.workspace.small_len {
            self.write_buffer()?;
        }
        let (bytes, path) = match self.file.take() {
            Some((file, path)) => (Bytes::OnDisk(Arc::new(file)), path),
            None => (Bytes::InMemory(self.buffer.as_slice().into()), None),
        };
        Ok(Some(StateFile {
            info: self.info.clone(),
            bytes,
            top_index: std::mem::take(&mut self.top_index),
            name: path
                .as_deref()
                .unwrap_or(&self.workspace.scratch().join("(spilled state)"))
                .display()
                .to_string(),
            home: Mutex::new(
                path.map_or(Home::Elsewhere, |path| Home::Unsynced { path, is_read: self.is_read }),
            ),
            _disk: std::mem::replace(&mut self.disk, DiskUse::new(&self.workspace)),
        }))
    }

    fn end_block(&mut self, kind: BlockKind) -> Result<()> {
        let mut block = std::mem::take(&mut self.block);
        let (place, is_compressed) = self.frame(kind, &block, self.blocks_to_skip == 0)?;
        self.blocks_to_skip = match self.blocks_to_skip {
            0 if is_compressed => 0,
            0 => UNTRIED_BLOCKS,
            blocks => blocks - 1,
        };
        block.clear();
        self.block = block;
        self.section_index.push(self.block_separator.get(), place);
        if self.section_index.len() >= SECTION_BLOCKS || self.section_hashes.len() >= SECTION_HASHES {
            self.end_section()?;
        }
        if self.buffer.len() >= BUFFER_SIZE { self.write_buffer() } else { Ok(()) }
    }

    fn end_section(&mut self) -> Result<()> {
        let index = std::mem::take(&mut self.section_index);
        if index.len() == 0 {
            return Ok(());
        }
        let mut content = Vec::new();
        index.write(&mut content);
        filter::write(&self.section_hashes, &mut content);
        self.section_hashes.clear();
        let (place, _) = self.frame(BlockKind::Index, &content, false)?;
        self.top_index.push(index.separator(0), place);
        Ok(())
    }

    /// Adds a block to the buffer. Returns its place, and whether it is compressed.
    fn frame(&mut self, kind: BlockKind, content: &[u8], compresses: bool) -> Result<(BlockPlace, bool)> {
        let start = self.buffer.len();
        let offset = self.info.len;
        let is_compressed =
            block::write(&mut self.buffer, kind, content, Seed::new(self.info.salt, offset), compresses)?;
        let len = self.buffer.len() - start;
        self.info.len += len as u64;
        Ok((BlockPlace { offset, len }, is_compressed))
    }

    fn write_buffer(&mut self) -> Result<()> {
        self.workspace.cancel.check()?;
        self.disk.reserve(self.buffer.len())?;
        let (file, path) = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(self.workspace.create()?),
        };
        durable::append(file, path.as_deref().unwrap_or(self.workspace.scratch()), &self.buffer)
            .map_err(with_remedy)?;
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for FileWriter {
    fn drop(&mut self) {
        if let Some((_, Some(path))) = self.file.take() {
            _ = std::fs::remove_file(path);
        }
    }
}
