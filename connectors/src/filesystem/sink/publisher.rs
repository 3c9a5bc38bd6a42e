//! Which complete files become visible when, and which partitions are then complete.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::Result;
use tamias_runtime::connector::{CommitPoint, Committer, JobContext, WriteRequest};
use tamias_runtime::time::Clock;

use super::bucket::BucketFolder;
use super::destination::{Destination, PartFile};
use super::local::LocalFolder;
use super::publication::Publication;
use crate::filesystem::FileTable;
use crate::s3::path_in_bucket;

/// What the writers of one sink share. Cloning is cheap.
#[derive(Clone)]
pub(super) struct Publisher(Arc<Mutex<State>>);

struct State {
    table: Arc<FileTable>,
    is_bounded: bool,
    overwrites: bool,
    has_checkpoints: bool,
    /// The partition that a bounded job writes even if it has no rows: the one that `PARTITION (..)` names
    /// in full, or the whole of a table without keys.
    target: Option<String>,
    /// The complete files that no commit has taken yet, by name.
    closed: HashMap<String, StagedFile>,
    /// The files of an overwrite that checkpoints have recorded, and that stay hidden until the job ends.
    held: Vec<PartFile>,
    /// The partitions that have new rows and await their success file, by folder.
    unmarked: BTreeMap<String, Partition>,
    /// The latest watermark of each writer.
    watermarks: Vec<i64>,
    /// It comes last, so that it is dropped after the files in it.
    destination: Arc<dyn Destination>,
}

struct Partition {
    /// The time, by the clock or the watermark, after which the partition is complete.
    due_at: i64,
    hidden_files: usize,
    has_visible_file: bool,
}

/// A hidden file. It is removed when this is dropped, unless it has been revealed or a checkpoint may name it.
pub(super) struct StagedFile {
    file: PartFile,
    name: String,
    ends_at: Option<i64>,
    is_kept: bool,
}

impl StagedFile {
    pub(super) fn hidden_path(&self) -> &Path {
        &self.file.hidden
    }

    /// The watermark after which its partition is complete, if the watermark decides that.
    pub(super) fn ends_at(&self) -> Option<i64> {
        self.ends_at
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if !self.is_kept {
            _ = fs::remove_file(&self.file.hidden);
        }
    }
}

impl Publisher {
    /// Finishes an earlier run's commit. It makes the table's folder, so that a job that cannot write fails at its start.
    pub(super) fn new(table: Arc<FileTable>, write: &WriteRequest, job: &JobContext) -> Result<Self> {
        let tag = write.tag.as_deref();
        let destination = destination_at(&table.path, &table, tag, job)?;
        destination.create()?;
        let mut held = Vec::new();
        let mut unmarked = BTreeMap::new();
        for text in &write.recovered {
            let mut publication = Publication::parse(text)?;
            if !publication.shares_storage_with(&table) {
                let former = destination_at(&publication.root, &table, tag, job)?;
                publication.recover(&table, &*former)?;
                if path_in_bucket(&publication.root).is_some() {
                    former.discard_orphans(&[])?;
                }
                continue;
            }
            publication.recover(&table, &*destination)?;
            held.extend(publication.held);
            let partition = |due_at| Partition { due_at, hidden_files: 0, has_visible_file: true };
            unmarked
                .extend(publication.unmarked.into_iter().map(|(folder, due_at)| (folder, partition(due_at))));
        }
        destination.discard_orphans(&held)?;
        Ok(Self(Arc::new(Mutex::new(State {
            target: table.partitioning.static_folder(&write.static_partition)?,
            table,
            is_bounded: write.is_bounded,
            overwrites: write.overwrite,
            has_checkpoints: write.tag.is_some(),
            closed: HashMap::new(),
            held,
            unmarked,
            watermarks: vec![i64::MIN; write.parallelism],
            destination,
        }))))
    }

    pub(super) fn is_bounded(&self) -> bool {
        self.0.lock().is_bounded
    }

    /// Whether a complete file stays hidden until a commit.
    pub(super) fn waits_for_commits(&self) -> bool {
        self.0.lock().waits_for_commits()
    }

    pub(super) fn into_committer(self, clock: Arc<dyn Clock>) -> Box<dyn Committer> {
        Box::new(FilesCommitter { staged: Vec::new(), next: Publication::default(), publisher: self, clock })
    }

    /// Prepares for a file that will be called `name`, in the partition of `folder`.
    pub(super) fn stage(&self, folder: &str, name: String, now: i64) -> Result<StagedFile> {
        let state = &mut *self.0.lock();
        let FileTable { path: root, sink, partitioning, .. } = &*state.table;
        let path = if folder.is_empty() { root.clone() } else { root.join(folder) };
        let hidden = state.destination.stage(&path, &name)?;
        let mut ends_at = None;
        if sink.success_file.is_some() {
            if !state.is_bounded
                && let Some(time) = &sink.partition_time
            {
                ends_at = Some(time.of(folder, &partitioning.keys)?.saturating_add(sink.commit_delay));
            }
            let due_at = ends_at.unwrap_or(now.saturating_add(sink.commit_delay) - 1);
            let new = Partition { due_at, hidden_files: 0, has_visible_file: false };
            state.unmarked.entry(folder.to_owned()).or_insert(new).hidden_files += 1;
        }
        let visible = path.join(&name);
        Ok(StagedFile {
            file: PartFile { folder: folder.to_owned(), hidden, visible, upload: None },
            name,
            ends_at,
            is_kept: false,
        })
    }

    /// Takes files that are complete. If a commit is to publish them, this returns the names to tell that.
    pub(super) fn complete(&self, staged: Vec<StagedFile>, now: i64) -> Result<Vec<String>> {
        // The destination may take long, so the other writers are not locked out meanwhile.
        let destination = self.destination();
        staged.iter().try_for_each(|staged| destination.accept(&staged.file))?;
        if self.waits_for_commits() {
            let names: Vec<String> = staged.iter().map(|staged| staged.name.clone()).collect();
            self.0.lock().closed.extend(names.iter().cloned().zip(staged));
            return Ok(names);
        }
        let mut files: Vec<PartFile> = staged.iter().map(|staged| staged.file.clone()).collect();
        destination.secure(&mut files, false)?;
        destination.reveal(&files)?;
        let state = &mut *self.0.lock();
        for file in &files {
            state.count_visible(file);
        }
        state.mark_due(now).map(|()| Vec::new())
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

    fn destination(&self) -> Arc<dyn Destination> {
        self.0.lock().destination.clone()
    }
}

impl State {
    fn waits_for_commits(&self) -> bool {
        self.is_bounded || self.has_checkpoints
    }

    fn count_visible(&mut self, file: &PartFile) {
        if let Some(partition) = self.unmarked.get_mut(&file.folder) {
            partition.hidden_files = partition.hidden_files.saturating_sub(1);
            partition.has_visible_file = true;
        }
    }

    /// Writes the success files that are due. In a job with checkpoints, the commits do that instead.
    fn mark_due(&mut self, now: i64) -> Result<()> {
        if self.has_checkpoints {
            return Ok(());
        }
        let due = self.take_due(now);
        self.destination.mark(&due)
    }

    /// The success files that are due. A bounded job's are due only at its end.
    fn take_due(&mut self, now: i64) -> Vec<PathBuf> {
        let watermark = self.table.sink.partition_time.as_ref().and(self.watermarks.iter().min());
        let mut due = Vec::new();
        for (folder, partition) in &mut self.unmarked {
            let is_due = match watermark {
                _ if self.is_bounded => false,
                Some(watermark) => *watermark > partition.due_at && partition.hidden_files == 0,
                None => now > partition.due_at,
            };
            if is_due && std::mem::take(&mut partition.has_visible_file) {
                due.extend(marker(&self.table, folder));
            }
        }
        self.unmarked.retain(|_, partition| partition.has_visible_file || partition.hidden_files > 0);
        due
    }

    /// What a commit of the `new` files does.
    fn plan(&mut self, new: Vec<PartFile>, point: CommitPoint, now: i64) -> Result<Publication> {
        for file in &new {
            self.count_visible(file);
        }
        self.held.extend(new);
        let is_end = point == CommitPoint::End;
        let root = self.table.path.clone();
        let files = if self.overwrites && !is_end { Vec::new() } else { std::mem::take(&mut self.held) };
        // An unbounded job that ends was stopped, so its newest partitions are not complete.
        if !(is_end && self.is_bounded) {
            let markers = self.take_due(now);
            let unmarked = self.unmarked.iter().filter(|(_, partition)| partition.has_visible_file);
            let unmarked = unmarked.map(|(folder, partition)| (folder.clone(), partition.due_at)).collect();
            return Ok(Publication {
                root,
                files,
                replaced: None,
                markers,
                held: self.held.clone(),
                unmarked,
            });
        }
        let mut folders: BTreeSet<&str> =
            files.iter().map(|file| &file.folder).chain(self.unmarked.keys()).map(String::as_str).collect();
        if folders.is_empty()
            && let Some(target) = self.target.as_deref()
        {
            self.destination.keep_folder(target, self.overwrites)?;
            folders.insert(target);
        }
        let replaced = self.overwrites.then(|| self.destination.list_replaced(&folders)).transpose()?;
        let markers = folders.into_iter().filter_map(|folder| marker(&self.table, folder)).collect();
        Ok(Publication { root, files, replaced, markers, ..Publication::default() })
    }
}

struct FilesCommitter {
    /// The new files of the next commit.
    staged: Vec<StagedFile>,
    next: Publication,
    publisher: Publisher,
    clock: Arc<dyn Clock>,
}

impl Committer for FilesCommitter {
    fn prepare(&mut self, names: Vec<String>, point: CommitPoint) -> Result<Vec<String>> {
        self.staged = names.iter().filter_map(|name| self.publisher.0.lock().closed.remove(name)).collect();
        let mut files: Vec<_> = self.staged.iter().map(|staged| staged.file.clone()).collect();
        let is_saved = point != CommitPoint::End || self.publisher.0.lock().has_checkpoints;
        self.publisher.destination().secure(&mut files, is_saved)?;
        self.next = self.publisher.0.lock().plan(files, point, self.clock.now())?;
        for staged in &mut self.staged {
            staged.is_kept = is_saved;
        }
        if is_saved { self.next.texts() } else { Ok(Vec::new()) }
    }

    fn commit(&mut self) -> Result<()> {
        let publication = std::mem::take(&mut self.next);
        let table = self.publisher.0.lock().table.clone();
        let destination = self.publisher.destination();
        if let Err(error) = destination.reveal(&publication.files) {
            // No later run would finish this commit, so it is undone.
            let unsaved = self.staged.iter().filter(|staged| !staged.is_kept);
            destination.withdraw(&unsaved.map(|staged| staged.file.clone()).collect::<Vec<_>>());
            return Err(error);
        }
        publication.complete(&table, &*destination)
    }

    fn holds_rows_back(&self) -> bool {
        !self.publisher.0.lock().held.is_empty()
    }
}

/// The folder at `root`, which is that of `table` or was in an earlier run.
fn destination_at(
    root: &Path,
    table: &Arc<FileTable>,
    tag: Option<&str>,
    job: &JobContext,
) -> Result<Arc<dyn Destination>> {
    Ok(match path_in_bucket(root) {
        Some(_) => Arc::new(BucketFolder::new(table.clone(), root, tag, job)?),
        None => Arc::new(LocalFolder::new(table.clone(), tag)),
    })
}

fn marker(table: &FileTable, folder: &str) -> Option<PathBuf> {
    table.sink.success_file.as_ref().map(|name| table.path.join(folder).join(name))
}
