//! The `_metadata` file. It is a line with the format's version and a CRC-32 of the rest, and then JSON.

use std::collections::BTreeMap;
use std::io::Read;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::JobKey;
use super::format1::{self, SavedLog};
use crate::graph::{IDENTITY_SCHEME, Identity, InferredTable};
use crate::operators::Stage;
use crate::state::files::FileInfo;
use crate::state::{KeyRange, Layout, Segment};
use crate::storage::{Location, damaged, unreadable};
use crate::task::watermarks::SplitWatermark;
use crate::{Error, ErrorKind, Result};

pub(crate) const FILE_NAME: &str = "_metadata";
const MAGIC: &str = "tamias-checkpoint";
const FLINK_MAGIC: [u8; 4] = [0x49, 0x60, 0x67, 0x2d];
/// The version that is written. All earlier ones are read too.
const VERSION: u32 = 2;

/// Whether `path` is a checkpoint or a savepoint of Tamias, or the metadata of one.
pub fn is_checkpoint(path: &Location) -> bool {
    let file = if path.is_folder() { path.join(FILE_NAME) } else { path.clone() };
    let mut start = [0; MAGIC.len()];
    file.reader().and_then(|mut reader| reader.read_exact(&mut start)).is_ok() && start == MAGIC.as_bytes()
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Metadata {
    /// See [`JobContext::lineage`](crate::connector::JobContext::lineage).
    pub(crate) lineage: u64,
    /// The savepoint that the user had the job start from.
    pub(crate) origin: Option<String>,
    /// The run of a script that the job is part of.
    pub(crate) script: Option<String>,
    #[serde(default = "Scheme::first")]
    pub(crate) identity_scheme: Scheme,
    /// A digest of the job's SQL.
    pub(crate) fingerprint: String,
    /// If the job has finished, when, in milliseconds since the epoch. Its sinks are then all that is saved.
    pub(crate) finished: Option<i64>,
    /// The folder of the states' files, relative to this file's.
    #[serde(alias = "logs")]
    pub(crate) files: String,
    pub(crate) nodes: Vec<SavedNode>,
    /// Whether this is no checkpoint, and only keeps an earlier process from taking the number.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_fence: bool,
    /// When it was taken, in milliseconds since the epoch. Format 1 does not say.
    #[serde(default)]
    pub(crate) time: i64,
    /// Whose it is. Format 1 does not say.
    #[serde(default)]
    pub(crate) job: Option<JobKey>,
    /// Whether the job was stopped here, and so wrote nothing afterwards.
    #[serde(default)]
    pub(crate) is_stopped: bool,
    /// What a job that resumes from it has to do first.
    #[serde(default)]
    pub(crate) stage: Stage,
    /// In a replay, the [id](super::RebuildBase::id) of the checkpoint that is being rebuilt.
    #[serde(default)]
    pub(crate) base: Option<String>,
    /// Whether some of its rows were read by other SQL, so that a rebuild would change something.
    #[serde(default)]
    pub(crate) is_edited: bool,
    /// The columns of the job's tables that declare none. A release that does not know them has no such tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) inferred_tables: Vec<InferredTable>,
}

/// The [`IDENTITY_SCHEME`] by which a checkpoint's identities and fingerprint were made.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Scheme(u32);

impl Scheme {
    /// The scheme of a checkpoint that names none.
    fn first() -> Self {
        Self(1)
    }
}

impl Default for Scheme {
    fn default() -> Self {
        Self(IDENTITY_SCHEME)
    }
}

/// What one transformation has in a checkpoint, over all its instances.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SavedNode {
    pub(crate) identity: Identity,
    /// The positions, among the nodes, of the sinks that its rows reach.
    pub(crate) sinks: Vec<usize>,
    /// Whether it is a source that has come to its end.
    pub(crate) is_exhausted: bool,
    /// Each state, by its name.
    #[serde(default, rename = "state")]
    pub(crate) states: BTreeMap<String, SavedState>,
    /// What format 1 has instead: the logs of each state. Those of one instance are in order.
    #[serde(default, rename = "states", skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) logs: BTreeMap<String, Vec<SavedLog>>,
    /// The watermark that an operator had reached, short of the end of its input.
    pub(crate) watermark: Option<i64>,
    /// The watermarks of a source's open splits, by the split's name.
    pub(crate) split_watermarks: BTreeMap<String, SplitWatermark>,
    /// See [`WriteRequest::tag`](crate::connector::WriteRequest::tag).
    pub(crate) tag: Option<String>,
    /// What a sink's committer wants to be given back.
    pub(crate) committables: Vec<String>,
    /// Whether it is a sink with a committer, and so has published nothing since the checkpoint.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_committer: bool,
    /// See [`Committer::table_id`](crate::connector::Committer::table_id).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) table_id: Option<String>,
}

/// A [`StateSnapshot`](crate::state::StateSnapshot) whose files are in the checkpoint's folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SavedState {
    pub(super) layout: Layout,
    pub(super) time: i64,
    pub(super) keys: u64,
    pub(super) tables: BTreeMap<String, Vec<SavedRun>>,
}

/// A [`RunRef`](crate::state::files::RunRef) whose file lies at `offset` in the object `file`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SavedRun {
    pub(super) file: String,
    pub(super) offset: u64,
    pub(super) info: FileInfo,
    pub(super) written_for: KeyRange,
    pub(super) range: KeyRange,
    /// The position before which no record counts.
    pub(super) start: u64,
}

/// A checkpoint or a savepoint whose metadata has been read and verified.
#[derive(Debug, Clone)]
pub(crate) struct Checkpoint {
    pub(crate) folder: Location,
    pub(crate) metadata: Metadata,
}

impl SavedRun {
    /// What tells its file from all others.
    pub(super) fn place(&self) -> (&str, u64) {
        (&self.file, self.offset)
    }
}

impl Metadata {
    /// The names of the objects that the checkpoint needs. One may come several times.
    pub(super) fn objects(&self) -> impl Iterator<Item = &String> {
        let states = self.nodes.iter().flat_map(|node| node.states.values());
        let runs = states.flat_map(|state| state.tables.values().flatten()).map(|run| &run.file);
        runs.chain(self.nodes.iter().flat_map(|node| node.logs.values().flatten()).map(|log| &log.file))
    }
}

impl Checkpoint {
    /// Reads the checkpoint that a user has named by its folder or its metadata file.
    pub(crate) fn read_named(location: &Location) -> Result<Self> {
        let folder = match location.path().parent() {
            Some(parent) if location.name() == Some(FILE_NAME) => location.with_path(parent),
            _ => location.clone(),
        };
        let checkpoint = Self::read(&folder)?;
        if checkpoint.metadata.is_fence {
            let message = format!("`{folder}` only marks where one process took the job over from another");
            return Err(Error::new(ErrorKind::Checkpoint, message).help("name the checkpoint before it"));
        }
        if checkpoint.metadata.stage == Stage::Replay {
            let message = format!("`{folder}` is from the middle of a rebuild");
            return Err(Error::new(ErrorKind::Checkpoint, message).help("name the checkpoint before it"));
        }
        Ok(checkpoint)
    }

    pub(super) fn read(folder: &Location) -> Result<Self> {
        let metadata: Metadata = read(&folder.join(FILE_NAME))?;
        let Scheme(scheme) = metadata.identity_scheme;
        if scheme != IDENTITY_SCHEME {
            let message = format!("`{folder}` names its operators by version {scheme} of the scheme");
            return Err(Error::new(ErrorKind::Checkpoint, message).help(format!(
                "this release knows version {IDENTITY_SCHEME}; use the one that wrote it, or a later one"
            )));
        }
        Ok(Self { folder: folder.clone(), metadata })
    }

    /// Fails if a file that it needs is not there.
    pub(crate) fn check_files(&self) -> Result<()> {
        self.metadata
            .objects()
            .unique()
            .map(|object| self.location_of(object))
            .try_for_each(|location| location.info().map(drop).map_err(|cause| unreadable(&location, &cause)))
    }

    /// Hands `each` the segments of a state in a checkpoint of format 1.
    pub(super) fn read_logs(
        &self,
        saved: &SavedNode,
        state: &str,
        mut each: impl FnMut(Segment) -> Result<()>,
    ) -> Result<()> {
        let mut logs = saved.logs.get(state).into_iter().flatten();
        logs.try_for_each(|log| format1::read(&self.location_of(&log.file), state, log, &mut each))
    }

    pub(super) fn location_of(&self, object: &str) -> Location {
        self.folder.join(&self.metadata.files).join(object)
    }
}

/// Makes or replaces `file`.
pub(super) fn write(file: &Location, content: &impl Serialize) -> Result<()> {
    file.put(encode(content)?.as_slice())
}

pub(super) fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(content).map_err(|cause| Error::internal(cause.to_string()))?;
    Ok([format!("{MAGIC} {VERSION} {:08x}\n", checksum(VERSION, &json)).into_bytes(), json].concat())
}

pub(super) fn read<T: DeserializeOwned>(file: &Location) -> Result<T> {
    decode(file, &file.read().map_err(|cause| unreadable(file, &cause))?)
}

/// Verifies and parses the `bytes` of `file`.
pub(super) fn decode<T: DeserializeOwned>(file: &Location, bytes: &[u8]) -> Result<T> {
    if bytes.starts_with(&FLINK_MAGIC) {
        return Err(Error::new(ErrorKind::Checkpoint, format!("`{file}` was written by Flink"))
            .help("state does not move between Flink and Tamias; start the job from its sources instead"));
    }
    let (head, json) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').map_or(0, |at| at + 1));
    let head = String::from_utf8_lossy(head);
    let version = head.split(' ').nth(1).and_then(|version| version.parse().ok()).unwrap_or(0);
    if head != format!("{MAGIC} {version} {:08x}\n", checksum(version, json)) {
        return Err(damaged(file, "its checksum is wrong"));
    }
    if !(1..=VERSION).contains(&version) {
        let message = format!("`{file}` is in version {version} of the format");
        return Err(Error::new(ErrorKind::Checkpoint, message).help(format!(
            "this release reads up to version {VERSION}; use the one that wrote it, or a later one"
        )));
    }
    serde_json::from_slice(json).map_err(|cause| damaged(file, cause))
}

/// The checksum covers the version too, so that damage there is not taken for a later release.
fn checksum(version: u32, json: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(version);
    hasher.update(json);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_of_a_later_identity_scheme_is_refused_and_one_that_names_none_is_of_the_first() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = Location::local(temporary.path());
        let mut json = serde_json::to_value(Metadata::default()).unwrap();
        assert_eq!(json["identity_scheme"], IDENTITY_SCHEME);

        json["identity_scheme"] = (IDENTITY_SCHEME + 1).into();
        write(&folder.join(FILE_NAME), &json).unwrap();
        let refusal = Checkpoint::read(&folder).unwrap_err().to_string();
        assert!(
            refusal.contains("by version 2 of the scheme") && refusal.contains("use the one that wrote it"),
            "{refusal}"
        );

        json.as_object_mut().unwrap().remove("identity_scheme");
        write(&folder.join(FILE_NAME), &json).unwrap();
        assert_eq!(Checkpoint::read(&folder).unwrap().metadata.identity_scheme.0, 1);
    }
}
