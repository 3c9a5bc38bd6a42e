//! What one commit does to a table's folder. It can be done again from any point, so a checkpoint holds it, as JSON.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, ErrorKind, Result};

use super::destination::{Destination, PartFile};
use super::overwrite::{ReplacedFiles, warn_of_foreign_files};
use crate::filesystem::FileTable;
use crate::s3::path_in_bucket;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Publication {
    /// The table's folder.
    pub(super) root: PathBuf,
    /// The files to reveal, in order.
    pub(super) files: Vec<PartFile>,
    /// What an overwrite deletes once its own files are visible.
    pub(super) replaced: Option<ReplacedFiles>,
    /// The success files to make last.
    pub(super) markers: Vec<PathBuf>,
    /// The files of an overwrite. A later commit publishes them, since they all become visible at the job's end.
    pub(super) held: Vec<PartFile>,
    /// For a later commit: the folders of the partitions that await their success file, and when each is due.
    pub(super) unmarked: BTreeMap<String, i64>,
}

impl Publication {
    pub(super) fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|_| {
            Error::new(
                ErrorKind::Checkpoint,
                "what the sink had yet to publish is not that of a `filesystem` table",
            )
        })
    }

    /// Nothing, if there is nothing to remember.
    pub(super) fn texts(&self) -> Result<Vec<String>> {
        let Self { files, replaced, markers, held, unmarked, .. } = self;
        if files.is_empty()
            && replaced.is_none()
            && markers.is_empty()
            && held.is_empty()
            && unmarked.is_empty()
        {
            return Ok(Vec::new());
        }
        let text = serde_json::to_string(self);
        Ok(vec![text.map_err(|cause| Error::unsupported(format!("a checkpoint of these files: {cause}")))?])
    }

    /// Does what follows once the new files are visible. The old ones go only then, so no failure loses data.
    pub(super) fn complete(&self, table: &FileTable, destination: &dyn Destination) -> Result<()> {
        if let Some(replaced) = &self.replaced {
            warn_of_foreign_files(table, &destination.delete(replaced)?);
        }
        destination.mark(&self.markers)
    }

    /// Whether it is for the same storage as `table`. It may not be once the table's `path` has been edited.
    pub(super) fn shares_storage_with(&self, table: &FileTable) -> bool {
        self.root == table.path || [&self.root, &table.path].iter().all(|path| path_in_bucket(path).is_none())
    }

    /// Does what an earlier run has left undone, in the `destination` that it had.
    pub(super) fn recover(&mut self, table: &FileTable, destination: &dyn Destination) -> Result<()> {
        let is_at_hand = self.shares_storage_with(table);
        if is_at_hand && self.root != table.path && !self.root.exists() {
            self.follow_move(&table.path);
        }
        for file in &self.held {
            let path = if file.upload.is_some() { &file.visible } else { &file.hidden };
            let fault = match destination.is_hidden(file)? {
                false => "is gone",
                true if !is_at_hand => "is no longer the table's",
                true => continue,
            };
            let message = format!("`{}` {fault}, with rows that were yet to be published", path.display());
            return Err(Error::new(ErrorKind::Checkpoint, message)
                .help("run the job once with -Dtamias.checkpointing.start-afresh=true"));
        }
        // A reader may have taken a published file away. But without all its new files, an overwrite deletes nothing.
        if let Some(loss) = destination.reveal_again(&self.files, &table.name)? {
            warn(loss);
            return Ok(());
        }
        self.complete(table, destination)
    }

    /// Adjusts the paths to a table whose folder has been moved to `root`.
    fn follow_move(&mut self, root: &Path) {
        let files = self
            .files
            .iter_mut()
            .chain(&mut self.held)
            .flat_map(|file| [&mut file.hidden, &mut file.visible]);
        for path in
            files.chain(&mut self.markers).chain(self.replaced.iter_mut().flat_map(ReplacedFiles::paths))
        {
            *path = path.strip_prefix(&self.root).map_or_else(|_| path.clone(), |within| root.join(within));
        }
    }
}
