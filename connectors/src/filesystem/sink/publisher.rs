//! Making complete files visible, replacing older ones, and marking partitions as complete.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::Result;
use tamias_runtime::connector::{Committer, WriteRequest};
use tamias_runtime::time::Clock;

use super::failed;
use super::overwrite::Replaced;
use crate::filesystem::FileTable;

/// What the writers of one sink share. Cloning is cheap.
#[derive(Clone)]
pub(super) struct Publisher(Arc<Mutex<State>>);

struct State {
    table: Arc<FileTable>,
    is_bounded: bool,
    overwrites: bool,
    /// The partition that a bounded job writes even if it has no rows: the one that `PARTITION (..)` names
    /// in full, or the whole of a table without keys.
    target: Option<String>,
    /// The complete files of a bounded job.
    waiting: Vec<Staged>,
    /// The partitions of an unbounded job that have new rows and await their success file, by folder.
    unmarked: BTreeMap<String, Partition>,
    /// One for each writer.
    watermarks: Vec<i64>,
    /// The folders that this job made, each after its parent. Those left empty are removed again.
    created: Vec<PathBuf>,
}

struct Partition {
    /// The time, by the clock or the watermark, after which it is complete.
    due_at: i64,
    files_in_progress: usize,
    has_complete_file: bool,
}

/// A hidden file. It is removed unless it has been renamed by the time that this is dropped.
pub(super) struct Staged {
    folder: String,
    hidden: PathBuf,
    visible: PathBuf,
    ends_at: Option<i64>,
}

impl Staged {
    pub(super) fn hidden_path(&self) -> &Path {
        &self.hidden
    }

    /// The watermark after which its partition is complete, if the watermark decides that.
    pub(super) fn ends_at(&self) -> Option<i64> {
        self.ends_at
    }

    fn reveal(&self) -> Result<()> {
        fs::rename(&self.hidden, &self.visible).map_err(|cause| failed("publish", &self.visible, &cause))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // It is gone already if it was published, and stays hidden if this fails.
        _ = fs::remove_file(&self.hidden);
    }
}

impl Publisher {
    /// Makes the table's folder, so that a job that cannot write fails at its start.
    pub(super) fn new(table: Arc<FileTable>, write: &WriteRequest) -> Result<Self> {
        fs::create_dir_all(&table.path).map_err(|cause| failed("create", &table.path, &cause))?;
        Ok(Self(Arc::new(Mutex::new(State {
            target: table.partitioning.static_folder(&write.static_partition)?,
            table,
            is_bounded: write.is_bounded,
            overwrites: write.overwrite,
            waiting: Vec::new(),
            unmarked: BTreeMap::new(),
            watermarks: vec![i64::MIN; write.parallelism],
            created: Vec::new(),
        }))))
    }

    pub(super) fn is_bounded(&self) -> bool {
        self.0.lock().is_bounded
    }

    pub(super) fn into_committer(self, clock: Arc<dyn Clock>) -> Box<dyn Committer> {
        Box::new(FilesCommitter { publisher: self, clock })
    }

    /// Prepares for a file that will be called `name`, in the partition of `folder`.
    pub(super) fn stage(&self, folder: &str, name: String, now: i64) -> Result<Staged> {
        let state = &mut *self.0.lock();
        let FileTable { path: root, sink, partitioning, .. } = &*state.table;
        let path: PathBuf = root.join(folder).components().collect();
        let missing: Vec<PathBuf> =
            path.ancestors().take_while(|above| !above.exists()).map(Path::to_owned).collect();
        state.created.extend(missing.into_iter().rev());
        fs::create_dir_all(&path).map_err(|cause| failed("create", &path, &cause))?;
        let mut ends_at = None;
        if sink.success_file.is_some() && !state.is_bounded {
            if let Some(time) = &sink.partition_time {
                ends_at = Some(time.of(folder, &partitioning.keys)?.saturating_add(sink.commit_delay));
            }
            let due_at = ends_at.unwrap_or(now.saturating_add(sink.commit_delay) - 1);
            let new = Partition { due_at, files_in_progress: 0, has_complete_file: false };
            state.unmarked.entry(folder.to_owned()).or_insert(new).files_in_progress += 1;
        }
        Ok(Staged {
            folder: folder.to_owned(),
            hidden: path.join(format!(".{name}.inprogress")),
            visible: path.join(name),
            ends_at,
        })
    }

    /// Takes a file that is complete and on disk.
    pub(super) fn complete(&self, file: Staged, now: i64) -> Result<()> {
        let state = &mut *self.0.lock();
        if let Some(partition) = state.unmarked.get_mut(&file.folder) {
            partition.files_in_progress -= 1;
            partition.has_complete_file = true;
        }
        if state.is_bounded {
            state.waiting.push(file);
            return Ok(());
        }
        file.reveal()?;
        state.sync_folders([file.folder.as_str()])?;
        state.mark_due(now)
    }

    /// Learns the watermark of a writer, which has completed the files that it ends.
    pub(super) fn advance(&self, writer: usize, watermark: i64, now: i64) -> Result<()> {
        let state = &mut *self.0.lock();
        state.watermarks[writer] = watermark;
        state.mark_due(now)
    }

    /// Writes the success files that are due, and gives whether any will be later.
    pub(super) fn mark_due(&self, now: i64) -> Result<bool> {
        let state = &mut *self.0.lock();
        state.mark_due(now).map(|()| !state.unmarked.is_empty())
    }
}

impl State {
    fn mark_due(&mut self, now: i64) -> Result<()> {
        let watermark = self.table.sink.partition_time.as_ref().and(self.watermarks.iter().min());
        for (folder, partition) in &mut self.unmarked {
            let is_due = match watermark {
                Some(watermark) => *watermark > partition.due_at && partition.files_in_progress == 0,
                None => now > partition.due_at,
            };
            if is_due && std::mem::take(&mut partition.has_complete_file) {
                mark(&self.table, folder)?;
            }
        }
        self.unmarked.retain(|_, partition| partition.has_complete_file || partition.files_in_progress > 0);
        Ok(())
    }

    /// The old files go only once all the new ones are visible and on disk, so no failure loses data.
    fn publish_all(&mut self) -> Result<()> {
        let files = std::mem::take(&mut self.waiting);
        let mut folders: BTreeSet<&str> = files.iter().map(|file| file.folder.as_str()).collect();
        if let Some(target) = self.target.as_deref().filter(|_| folders.is_empty()) {
            let path = self.table.path.join(target);
            fs::create_dir_all(&path).map_err(|cause| failed("create", &path, &cause))?;
            folders.insert(target);
        }
        let replaced = self.overwrites.then(|| Replaced::list(&self.table, &folders)).transpose()?;
        let published = files.iter().try_for_each(Staged::reveal);
        if let Err(error) = published.and_then(|()| self.sync_folders(folders.iter().copied())) {
            files.iter().for_each(|file| _ = fs::remove_file(&file.visible));
            return Err(error);
        }
        replaced.into_iter().try_for_each(|replaced| replaced.delete(&self.table))?;
        folders.into_iter().try_for_each(|folder| mark(&self.table, folder))
    }

    /// Makes the names in these folders, and in those above them within the table, last through a crash.
    fn sync_folders<'a>(&self, folders: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let all: BTreeSet<&Path> =
            folders.into_iter().flat_map(|folder| Path::new(folder).ancestors()).collect();
        all.into_iter().filter(|_| cfg!(unix)).try_for_each(|folder| {
            let path = self.table.path.join(folder);
            File::open(&path)
                .and_then(|folder| folder.sync_all())
                .map_err(|cause| failed("sync", &path, &cause))
        })
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.waiting.clear();
        self.created.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

struct FilesCommitter {
    publisher: Publisher,
    clock: Arc<dyn Clock>,
}

impl Committer for FilesCommitter {
    fn commit(&mut self) -> Result<()> {
        let state = &mut *self.publisher.0.lock();
        // An unbounded job was stopped, so its newest partitions are not complete.
        if state.is_bounded { state.publish_all() } else { state.mark_due(self.clock.now()) }
    }
}

fn mark(table: &FileTable, folder: &str) -> Result<()> {
    let Some(name) = &table.sink.success_file else { return Ok(()) };
    let (folder, path) = (table.path.join(folder), table.path.join(folder).join(name));
    // An overwrite by no rows has removed the folder.
    let created = fs::create_dir_all(folder).and_then(|()| File::create(&path));
    created.map(drop).map_err(|cause| failed("create", &path, &cause))
}
