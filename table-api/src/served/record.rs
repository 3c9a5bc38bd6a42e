//! What a server keeps of a job, which is all that it needs to start it again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tamias_planner::internal::JobDefinition;
use tamias_runtime::internal::ErrorReport;
use tamias_runtime::internal::checkpoint::JobKey;
use tamias_runtime::internal::options::with_references;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};

use super::folder::write_json;
use crate::options::DEAD_LETTER_PATH;
use crate::options::fault_tolerance::{DIR, FROM, IGNORE_UNCLAIMED, REBUILD, RECOVERY_PATH};

/// The options that only say how a job starts. It is without them from its first checkpoint on.
pub(super) const STARTING_OPTIONS: [&str; 4] =
    [FROM.key, REBUILD.key, RECOVERY_PATH.key, IGNORE_UNCLAIMED.key];

/// The content of a job's file. Times are in milliseconds since the epoch, and options are as they were written.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct JobRecord {
    pub(super) name: String,
    /// What its savepoints know it by.
    pub(super) key: JobKey,
    /// The name of its folder in `execution.checkpointing.dir`.
    pub(super) folder: String,
    /// The run of a script that has submitted it, if that has named itself.
    pub(super) script_id: Option<String>,
    pub(super) state: JobState,
    pub(super) submit_time: i64,
    pub(super) end_time: Option<i64>,
    pub(super) has_checkpoint: bool,
    pub(super) is_bounded: bool,
    pub(super) is_batch: bool,
    /// Tells it from another job with its name and its tables.
    pub(super) fingerprint: String,
    /// Its statement, without secrets. It is only shown, and may be cut short.
    pub(super) sql: String,
    /// It is empty once the job has finished.
    pub(super) definition: JobDefinition,
    pub(super) jars: Vec<String>,
    /// The options of its session.
    pub(super) options: Options,
    /// Those of the server that it keeps.
    pub(super) server_options: Options,
    /// Where its relative paths start.
    pub(super) working_folder: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum JobState {
    /// It runs whenever the server does.
    Running,
    Stopped,
    Cancelled,
    Failed(ErrorReport),
    Finished,
}

/// A record and its file, which always say the same.
#[derive(Debug)]
pub(super) struct StoredRecord {
    pub(super) id: String,
    path: PathBuf,
    record: Mutex<Arc<JobRecord>>,
    /// Held while the file is written, which readers do not wait for.
    writing: Mutex<()>,
}

impl JobRecord {
    /// Whether there is nothing to lose by forgetting it.
    pub(super) fn is_history(&self) -> bool {
        match self.state {
            JobState::Running => false,
            JobState::Finished => true,
            _ => self.key.name.is_none() && !self.has_checkpoint,
        }
    }

    /// Whether it has been asked to start from a savepoint, rather than from its own checkpoints.
    pub(super) fn starts_from_savepoint(&self) -> bool {
        [FROM.key, RECOVERY_PATH.key]
            .iter()
            .any(|key| self.options.text(key).is_some_and(|path| !path.trim().is_empty()))
    }

    /// What is kept of the `error` with which it has failed. That may quote what its options have from the environment.
    pub(super) fn report_of(&self, error: &Error) -> ErrorReport {
        let options = || {
            self.definition.tables().map(|(_, options)| options).chain([&self.options, &self.server_options])
        };
        let written =
            || options().flat_map(Options::iter).map(|(_, value)| value).chain(self.definition.queries());
        ErrorReport::of(error).map_texts(|text| with_references(text, written()))
    }

    /// The folder of its checkpoints as it was written, unless that is the server's own.
    pub(super) fn checkpoint_dir(&self) -> Option<&str> {
        self.options.text(DIR.key).or(self.server_options.text(DIR.key))
    }

    /// A path of its data or its state that would lead elsewhere from another working folder.
    pub(super) fn relative_path(&self) -> Option<&str> {
        let of_tables = self.definition.tables().flat_map(|(_, options)| {
            let sqlite_file = options.text("url").and_then(|url| url.strip_prefix("jdbc:sqlite:"));
            // The warehouse of a REST catalog is a name.
            let warehouse = options.text("warehouse").filter(|_| options.text("uri").is_none());
            [options.text("path"), sqlite_file, warehouse]
        });
        let mut paths =
            of_tables.chain([self.checkpoint_dir(), self.options.text(DEAD_LETTER_PATH.key)]).flatten();
        // A URI has a colon, and so has a reference to the environment.
        paths.find(|path| Path::new(path).is_relative() && !path.contains(':'))
    }
}

impl StoredRecord {
    /// `record` is what the file at `path` has, or is about to.
    pub(super) fn new(id: String, path: PathBuf, record: JobRecord) -> Self {
        Self { id, path, record: Mutex::new(Arc::new(record)), writing: Mutex::default() }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn read(&self) -> Arc<JobRecord> {
        self.record.lock().clone()
    }

    /// Changes the record, if its file can be written.
    pub(super) fn update(&self, change: impl FnOnce(&mut JobRecord)) -> Result<()> {
        let _writing = self.writing.lock();
        let mut changed = JobRecord::clone(&self.read());
        change(&mut changed);
        write_json(&self.path, &changed)?;
        *self.record.lock() = Arc::new(changed);
        Ok(())
    }
}
