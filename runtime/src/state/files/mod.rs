//! Immutable sorted files, which hold the state that is out of memory and are also its checkpoint.
//!
//! A [`Table`] is a log-structured merge tree of [`Record`]s. It knows bytes alone. Each flush adds a run, and runs are merged
//! in the background. Records are sorted by position, key and subkey, and a position starts with its key's group. So at
//! another parallelism, an instance adopts a range of each run without reading it.
//!
//! Of two records with the same id, the newer counts. A record without a subkey is the head of its key, and hides all older
//! records of that key.
//!
//! ```text
//! file    = section.. top-index
//! section = data-block.. section-index     the index has the first id of each data block, and a Bloom filter
//! block   = CRC-32, stored length, length, kind, bytes
//! ```

mod block;
mod compaction;
mod cursor;
mod file;
mod filter;
mod index;
mod lookup;
mod record;
mod run;
mod table;
#[cfg(test)]
mod tests;
mod workspace;
mod writer;

pub(crate) use cursor::MergedCursor;
pub(crate) use file::{Content, FileInfo, Home, StateFile};
pub(crate) use lookup::{FoundKeys, ReadLimits};
pub(crate) use record::{OwnedId, Record, RecordId};
pub(super) use record::{push_bytes, push_number, take_bytes, take_number, take_word};
pub(crate) use run::RunRef;
pub(crate) use table::Table;
pub(crate) use workspace::Workspace;
pub(crate) use writer::{FileWriter, SMALL_FILE};
