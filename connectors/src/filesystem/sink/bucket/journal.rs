//! The notes by which a sink's uploads are found again after a kill.
//!
//! A listing of the uploads under the table's folder would not do. MinIO lists only those to one exact key, and an upload does not
//! say whose it is. So a note names the objects of some uploads before those start, and is deleted once none of them is open.
//!
//! A job with checkpoints has its notes in the bucket, under its sink's tag, where its next run finds them on any machine. A job
//! without has nothing by which a later run could know it. Its notes are in a local folder whose lock the system frees when the
//! process dies, and the next job on this machine that writes the table takes them over.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::Result;
use tamias_runtime::internal::checkpoint::ScratchFolder;
use tamias_runtime::internal::graph::digest;
use tamias_runtime::internal::storage::Location;
use uuid::Uuid;

use super::{objects_of, uploads_to};
use crate::filesystem::names::is_hidden;
use crate::filesystem::sink::failed;
use crate::s3::parallel::{MOST_REQUESTS, in_parallel};

/// Its methods take the table's folder as `root`, and make their requests through that.
pub(super) struct Journal {
    /// The folder of the notes.
    folder: PathBuf,
    /// What holds that folder, if it is a local one.
    local: Mutex<Option<ScratchFolder>>,
    /// Where the local folders of all jobs are, and how the names of those for this table start.
    scratch_parent: PathBuf,
    scratch_prefix: String,
    /// The uploads that may be open, by the paths of their objects.
    open: Mutex<HashMap<PathBuf, OpenUpload>>,
}

struct OpenUpload {
    /// The note that names it. The uploads of a note share this, so the last of them has the only reference.
    note: Arc<PathBuf>,
    /// It is `None` until the store has answered.
    id: Option<String>,
    /// Whether a checkpoint may name it, so that only a later run can tell whether to abort it.
    is_saved: bool,
}

impl Journal {
    pub(super) fn new(root: &Location, tag: Option<&str>, scratch_parent: &Path) -> Result<Self> {
        let scratch_prefix = format!("tamias-uploads-{}-", digest([root.to_string()]));
        let (folder, local) = match tag {
            Some(tag) => (root.path().join(format!(".uploads-{tag}")), None),
            None => {
                let local = ScratchFolder::named(scratch_parent, &scratch_prefix)?;
                (local.path().to_owned(), Some(local))
            }
        };
        Ok(Self {
            folder,
            local: Mutex::new(local),
            scratch_parent: scratch_parent.to_owned(),
            scratch_prefix,
            open: Mutex::default(),
        })
    }

    /// Notes that uploads to `objects` are about to start.
    pub(super) fn record(&self, root: &Location, objects: &[&Path]) -> Result<()> {
        let note = self.notes(root).join(Uuid::new_v4().simple().to_string());
        self.add(note.path(), objects.iter().copied(), false);
        // A path has no line break, as no key with a control character can be written.
        note.put(objects.iter().map(|path| path.display()).join("\n").as_bytes())
    }

    pub(super) fn note_id(&self, object: &Path, id: &str) {
        if let Some(upload) = self.open.lock().get_mut(object) {
            upload.id = Some(id.to_owned());
        }
    }

    /// Learns that a checkpoint or a savepoint is about to name the uploads to `objects`.
    pub(super) fn keep<'a>(&self, objects: impl Iterator<Item = &'a Path>) -> Result<()> {
        let mut notes = BTreeSet::new();
        let mut open = self.open.lock();
        for object in objects {
            if let Some(upload) = open.get_mut(object) {
                upload.is_saved = true;
                notes.insert(upload.note.to_path_buf());
            }
        }
        drop(open);
        // Whoever takes local notes over does not know the savepoint, and would abort what it needs.
        if self.is_local() {
            notes.into_iter().try_for_each(|note| Location::local(note).delete())
        } else {
            Ok(())
        }
    }

    /// Learns that the uploads to `objects` are no longer open.
    pub(super) fn settle<'a>(&self, root: &Location, objects: impl Iterator<Item = &'a Path>) {
        let mut open = self.open.lock();
        let spent = objects.filter_map(|object| Arc::into_inner(open.remove(object)?.note)).collect_vec();
        drop(open);
        // A note that stays does no harm, and the next run deletes it.
        _ = self.notes(root).storage().delete_objects(&spent);
    }

    /// Aborts this run's open uploads that no checkpoint names.
    pub(super) fn abort_unsaved(&self, root: &Location) -> Result<()> {
        let open = self.open.lock();
        let unsaved = open.iter().filter(|(_, upload)| !upload.is_saved);
        let unsaved = unsaved.map(|(object, upload)| (object.clone(), upload.id.clone())).collect_vec();
        drop(open);
        if let Err(error) =
            in_parallel(MOST_REQUESTS, &unsaved, |(object, id)| abort(root, object, id.as_deref()))
        {
            // The notes are left as a kill would leave them.
            std::mem::forget(self.local.lock().take());
            return Err(error);
        }
        self.settle(root, unsaved.iter().map(|(object, _)| object.as_path()));
        Ok(())
    }

    /// Aborts the uploads that earlier runs have left open, but for those to the objects that are `held`.
    pub(super) fn abort_leftovers(&self, root: &Location, held: &BTreeSet<&Path>) -> Result<()> {
        if !self.is_local() {
            self.take_over(root, &self.notes(root), held)?;
        }
        let abandoned = ScratchFolder::abandoned(&self.scratch_parent, &self.scratch_prefix);
        let take_over = |folder: &ScratchFolder| self.take_over(root, &Location::local(folder.path()), held);
        abandoned.iter().try_for_each(take_over).inspect_err(|_| std::mem::forget(abandoned))
    }

    /// Aborts what the notes in `folder` name, and deletes them. One that names a `held` object becomes this run's.
    fn take_over(&self, root: &Location, folder: &Location, held: &BTreeSet<&Path>) -> Result<()> {
        let mut notes = folder.list().map_err(|cause| failed("list", folder.path(), &cause))?;
        // A local note has a hidden name until it is whole.
        notes.retain(|note| !note.path().file_name().is_some_and(is_hidden));
        let texts = in_parallel(MOST_REQUESTS, &notes, |note| {
            let bytes = note.read().map_err(|cause| failed("read", note.path(), &cause))?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        })?;
        let mut orphans = Vec::new();
        let mut spent = Vec::new();
        for (note, text) in notes.iter().zip(&texts) {
            let objects = text.lines().map(Path::new).filter(|object| object.starts_with(root.path()));
            let (kept, others): (Vec<_>, Vec<_>) = objects.partition(|object| held.contains(object));
            orphans.extend(others);
            match kept.is_empty() {
                true => spent.push(note.path().to_owned()),
                false => self.add(note.path(), kept.into_iter(), true),
            }
        }
        in_parallel(MOST_REQUESTS, &orphans, |object| abort(root, object, None))?;
        folder.storage().delete_objects(&spent)
    }

    fn add<'a>(&self, note: &Path, objects: impl Iterator<Item = &'a Path>, is_saved: bool) {
        let note = Arc::new(note.to_owned());
        let upload = || OpenUpload { note: note.clone(), id: None, is_saved };
        self.open.lock().extend(objects.map(|object| (object.to_owned(), upload())));
    }

    fn is_local(&self) -> bool {
        self.local.lock().is_some()
    }

    fn notes(&self, root: &Location) -> Location {
        if self.is_local() { Location::local(&self.folder) } else { root.with_path(&self.folder) }
    }
}

/// Aborts the upload to `object` that has this `id`, or else all that there are.
fn abort(root: &Location, object: &Path, id: Option<&str>) -> Result<()> {
    let ids = match id {
        Some(id) => vec![id.to_owned()],
        None => uploads_to(root, object)?,
    };
    let objects = objects_of(root)?;
    let aborted = ids.iter().try_for_each(|id| objects.abort_upload(object, id));
    aborted.map_err(|cause| failed("abort the upload to", object, &cause))
}
