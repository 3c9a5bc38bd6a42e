//! One file of state, open for reading.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::block::{self, BlockKind, Seed};
use super::index::{BlockPlace, Index};
use super::workspace::{DiskUse, with_remedy};
use super::{SMALL_FILE, Workspace};
use crate::storage::{Location, Object, ObjectReader, damaged, unreadable};
use crate::{Error, Result};

/// The file is shared by the tables that read it and the checkpoints that name it.
pub(crate) struct StateFile {
    pub(crate) info: FileInfo,
    pub(super) bytes: Bytes,
    /// The sections.
    pub(super) top_index: Index,
    /// What a message calls the file.
    pub(super) name: String,
    pub(crate) home: Mutex<Home>,
    pub(super) _disk: DiskUse,
}

pub(super) enum Bytes {
    InMemory(Vec<u8>),
    OnDisk(Arc<dyn Object>),
}

/// Where a file is among those of its job's checkpoints.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Home {
    /// A checkpoint would have to copy it there.
    Elsewhere,
    /// It has this path there, but no checkpoint has synced it. It is deleted when it is dropped. Unless it `is_read`, it leaves
    /// the system's cache once it is synced.
    Unsynced { path: PathBuf, is_read: bool },
    /// It is safely there, at an offset in the object of this name. The checkpoints decide when that is deleted.
    Stored { name: String, offset: u64 },
}

/// What the records of a file are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Content {
    /// Keys, whose records are read together. The filters have the keys.
    #[default]
    Keys,
    /// Entries of large keys, which are read by their subkeys. The filters have those.
    Entries,
    /// Timers, which are read in order, so there are no filters. The position is a time, and the key is the position of the
    /// timer's key in eight big-endian bytes and then that key.
    Timers,
}

/// What a checkpoint says of a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileInfo {
    pub(super) content: Content,
    pub(crate) len: u64,
    /// The offset of the top index, which is the last block.
    pub(super) index_offset: u64,
    /// A random number that goes into each checksum.
    pub(super) salt: u32,
    /// The number of the last flush whose records the file has.
    pub(super) sequence: u64,
    pub(super) last_position: u64,
    pub(super) counts: Counts,
}

/// The numbers by which a table estimates its garbage.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counts {
    /// The keys that have any value, the values, and the bytes of those records before compression.
    pub(super) keys: u64,
    pub(super) values: u64,
    pub(super) bytes: u64,
    /// The bytes of the values that replace an older one.
    pub(super) replacing_bytes: u64,
    pub(super) deleted_keys: u64,
    pub(super) deleted_entries: u64,
}

/// The index and the filter of some consecutive data blocks.
pub(super) struct Section {
    pub(super) index: Index,
    pub(super) filter: Box<[u8]>,
}

impl StateFile {
    /// Opens the file that lies at `offset` in a checkpoint's object. One that is not on a local disk is copied to one.
    pub(crate) fn open(
        location: &Location,
        offset: u64,
        info: FileInfo,
        home: Home,
        workspace: &Arc<Workspace>,
    ) -> Result<Self> {
        let cannot_read = |cause| unreadable(location, &cause);
        let object = location.get().map_err(cannot_read)?;
        let size = object.info().map_err(cannot_read)?.size;
        let end = offset.saturating_add(info.len);
        if size < end {
            return Err(damaged(location, format_args!("it has {size} bytes instead of {end}")));
        }
        let mut disk = DiskUse::new(workspace);
        let mut reader = ObjectReader::new(object.clone(), offset).take(info.len);
        let bytes = if info.len <= SMALL_FILE as u64 {
            let mut bytes = vec![0; info.len as usize];
            reader.read_exact(&mut bytes).map_err(cannot_read)?;
            Bytes::InMemory(bytes)
        } else if location.storage().is_local() && offset == 0 {
            disk.count(info.len as usize);
            Bytes::OnDisk(object)
        } else {
            disk.reserve(info.len as usize)?;
            Bytes::OnDisk(download(reader, info.len, location, workspace)?)
        };
        let name = location.to_string();
        let mut file =
            Self { info, bytes, top_index: Index::default(), name, home: Mutex::new(home), _disk: disk };
        let place = BlockPlace {
            offset: file.info.index_offset,
            len: file.info.len.saturating_sub(file.info.index_offset) as usize,
        };
        file.top_index = file.read_index(place)?.index;
        Ok(file)
    }

    /// Reads all its blocks, and fails if one is damaged.
    pub(crate) fn verify(&self) -> Result<()> {
        let mut framed = Vec::new();
        let mut content = Vec::new();
        for section in 0..self.top_index.len() {
            let index = self.read_index(self.top_index.place(section))?.index;
            for place in (0..index.len()).map(|entry| index.place(entry)) {
                self.read(place, &mut framed)?;
                self.unframe(place.offset, &framed, &mut content)?;
            }
        }
        Ok(())
    }

    /// All its bytes, for a copy.
    pub(crate) fn reader(&self) -> Box<dyn Read + '_> {
        match &self.bytes {
            Bytes::InMemory(bytes) => Box::new(bytes.as_slice()),
            Bytes::OnDisk(object) => Box::new(ObjectReader::new(object.clone(), 0).take(self.info.len)),
        }
    }

    /// The heap that it holds.
    pub(super) fn memory_size(&self) -> usize {
        self.top_index.memory_size() + self.info.len as usize - self.disk_size()
    }

    pub(super) fn disk_size(&self) -> usize {
        if matches!(self.bytes, Bytes::OnDisk(_)) { self.info.len as usize } else { 0 }
    }

    /// Reads a section's index, or the top one.
    pub(super) fn read_index(&self, place: BlockPlace) -> Result<Section> {
        let mut framed = Vec::new();
        let mut content = Vec::new();
        self.read(place, &mut framed)?;
        let is_index = self.unframe(place.offset, &framed, &mut content)? == BlockKind::Index;
        let mut rest = content.as_slice();
        match Index::take(&mut rest) {
            Some(index) if is_index => Ok(Section { index, filter: rest.into() }),
            _ => Err(self.damaged_at(place.offset)),
        }
    }

    /// Replaces `buffer` by the bytes at `place`.
    pub(super) fn read(&self, place: BlockPlace, buffer: &mut Vec<u8>) -> Result<()> {
        if place.offset.saturating_add(place.len as u64) > self.info.len {
            return Err(self.damaged_at(place.offset));
        }
        match &self.bytes {
            Bytes::InMemory(bytes) => bytes[place.offset as usize..][..place.len].clone_into(buffer),
            Bytes::OnDisk(object) => {
                buffer.resize(place.len, 0);
                let mut filled = 0;
                while filled < place.len {
                    match object.read_at(place.offset + filled as u64, &mut buffer[filled..]) {
                        Ok(0) => return Err(damaged(&self.name, "it has been cut short")),
                        Ok(len) => filled += len,
                        Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                        Err(cause) => {
                            return Err(Error::io(format_args!("cannot read `{}`", self.name), &cause));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Verifies the block `framed`, which lies at `offset`, and replaces `content` by its content.
    pub(super) fn unframe(&self, offset: u64, framed: &[u8], content: &mut Vec<u8>) -> Result<BlockKind> {
        block::read(framed, Seed::new(self.info.salt, offset), content).ok_or_else(|| self.damaged_at(offset))
    }

    pub(super) fn damaged_at(&self, offset: u64) -> Error {
        damaged(&self.name, format_args!("the block at byte {offset} fails its checksum"))
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        if let Home::Unsynced { path, .. } = self.home.get_mut() {
            _ = std::fs::remove_file(path);
        }
    }
}

impl Section {
    pub(super) fn memory_size(&self) -> usize {
        size_of::<Self>() + self.index.memory_size() + self.filter.len()
    }
}

/// Copies `len` bytes to a local file, by one request for each chunk.
fn download(
    mut reader: impl Read,
    len: u64,
    from: &Location,
    workspace: &Workspace,
) -> Result<Arc<dyn Object>> {
    const CHUNK: usize = 4 << 20;
    let mut file = workspace.create_unnamed()?;
    let mut buffer = Vec::new();
    for start in (0..len).step_by(CHUNK) {
        workspace.cancel.check()?;
        buffer.resize((len - start).min(CHUNK as u64) as usize, 0);
        reader.read_exact(&mut buffer).map_err(|cause| unreadable(from, &cause))?;
        crate::storage::durable::append(&mut file, workspace.scratch(), &buffer).map_err(with_remedy)?;
    }
    Ok(Arc::new(file))
}
