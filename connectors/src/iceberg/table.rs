//! A table that is open: reading its manifests, and committing a change while others do the same.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use iceberg::spec::{FormatVersion, ManifestFile, ManifestList, Snapshot, Transform};
use parking_lot::Mutex;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, ErrorKind, Result};

use super::catalog::{Change, Outcome, TableCatalog, TableName, TableState};
use super::model::data_file::Entry;
use super::model::manifest;
use super::model::partition::TypedSpec;
use super::stores::{damaged, in_parallel, read};

/// After so many commits in a row without an answer, the catalog counts as broken.
const MOST_UNANSWERED_COMMITS: usize = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Keys that a catalog lends last at least 15 minutes.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);

/// Cloning is cheap.
#[derive(Clone)]
pub(super) struct Table {
    catalog: Arc<dyn TableCatalog>,
    pub(super) name: TableName,
    pub(super) state: TableState,
    pub(super) cancel: CancelToken,
    /// See [`Change::deletes_old_metadata`].
    pub(super) deletes_old_metadata: bool,
    loaded_at: Instant,
    /// The entries of the manifests that [`live_files`](Self::live_files) read last, by their paths.
    known_manifests: Arc<Mutex<HashMap<String, Arc<[Entry]>>>>,
}

/// What has become of a commit's earlier attempts.
#[derive(Clone, Copy)]
pub(super) struct Attempts {
    pub(super) count: usize,
    /// Whether one has had no answer.
    pub(super) may_have_succeeded: bool,
}

/// One attempt at a commit.
#[derive(Default)]
pub(super) struct Proposal {
    pub(super) change: Change,
    /// The files that were written for this attempt alone.
    pub(super) own_files: Vec<String>,
}

impl Table {
    pub(super) fn load(
        catalog: Arc<dyn TableCatalog>,
        name: &TableName,
        cancel: &CancelToken,
    ) -> Result<Option<Self>> {
        Ok(catalog.load(name, None)?.map(|state| Self {
            catalog,
            name: name.clone(),
            state,
            cancel: cancel.clone(),
            deletes_old_metadata: false,
            loaded_at: Instant::now(),
            known_manifests: Arc::default(),
        }))
    }

    pub(super) fn refresh(&mut self) -> Result<()> {
        let state = self.catalog.load(&self.name, Some(&self.state))?;
        let Some(state) = state.filter(|state| state.metadata.uuid() == self.state.metadata.uuid()) else {
            return Err(Error::invalid_query(format!("the Iceberg table `{}` has been dropped", self.name)));
        };
        // The type of a partition's values may have been widened.
        if state.metadata.current_schema_id() != self.state.metadata.current_schema_id() {
            self.known_manifests = Arc::default();
        }
        self.state = state;
        self.loaded_at = Instant::now();
        Ok(())
    }

    /// Gets new keys for its files in time, if its catalog lends them.
    pub(super) fn keep_keys_fresh(&mut self) -> Result<()> {
        if self.loaded_at.elapsed() < REFRESH_INTERVAL { Ok(()) } else { self.refresh() }
    }

    /// Its properties, but for those that `options` set otherwise.
    pub(super) fn properties_under(&self, options: &Options) -> Options {
        let mut all: Options = self.state.metadata.properties().iter().collect();
        all.extend(options.iter());
        all
    }

    /// See [`TableCatalog::mend`].
    pub(super) fn mend(&self) -> Result<()> {
        self.catalog.mend(&self.state)
    }

    /// Fails unless snapshots can be added to it.
    pub(super) fn check_writable(&self) -> Result<()> {
        if self.state.metadata.format_version() == FormatVersion::V1 {
            return Err(Error::unsupported(format!(
                "writing to `{}`, which is of format version 1",
                self.name
            ))
            .help("upgrade it by ALTER TABLE .. SET ('format-version' = '2')"));
        }
        self.check_is_understood()
    }

    /// The crate would write a transform that it does not know back as `unknown`.
    pub(super) fn check_is_understood(&self) -> Result<()> {
        let mut fields = self.state.metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        match fields.find(|field| field.transform == Transform::Unknown) {
            Some(field) => {
                Err(Error::unsupported(format!("the transform of the partition field `{}`", field.name)))
            }
            None => Ok(()),
        }
    }

    pub(super) fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let list = self.state.locate(snapshot.manifest_list())?;
        // Only a snapshot of format version 1 has no sequence number, and its table may have been upgraded since.
        let version = if snapshot.sequence_number() == 0 { FormatVersion::V1 } else { FormatVersion::V2 };
        let manifests = ManifestList::parse_with_version(&read(&list)?, version)
            .map_err(|cause| damaged(&list, cause))?;
        let manifests: Vec<ManifestFile> = manifests.consume_entries().into_iter().collect();
        // A list that is cut off after its header is a valid one of no manifests.
        let files = snapshot.summary().additional_properties.get("total-data-files");
        if manifests.is_empty() && files.is_some_and(|files| files != "0") {
            return Err(damaged(&list, "it has no manifests"));
        }
        Ok(manifests)
    }

    /// The entries of a manifest, the deleted ones too.
    pub(super) fn entries(&self, manifest: &ManifestFile) -> Result<Arc<[Entry]>> {
        if let Some(known) = self.known_manifests.lock().get(&manifest.manifest_path) {
            return Ok(known.clone());
        }
        self.cancel.check()?;
        let file = self.state.locate(&manifest.manifest_path)?;
        let bytes = read(&file)?;
        if (bytes.len() as i64) < manifest.manifest_length {
            return Err(damaged(&file, "it is cut off"));
        }
        let spec = TypedSpec::of(&self.state.metadata, manifest.partition_spec_id)?;
        Ok(manifest::read(&bytes, manifest, &spec).map_err(|fault| damaged(&file, fault))?.into())
    }

    /// The snapshot that the next one of a `branch` builds on. As in Iceberg's own writer, a new branch starts from `main`.
    pub(super) fn base_of(&self, branch: &str) -> Option<&Snapshot> {
        self.state.head(branch).or(self.state.metadata.current_snapshot()).map(Arc::as_ref)
    }

    /// The manifests of that snapshot that still have files.
    pub(super) fn live_manifests(&self, branch: &str) -> Result<Vec<ManifestFile>> {
        let mut manifests = self.base_of(branch).map_or(Ok(Vec::new()), |base| self.manifests(base))?;
        manifests.retain(|manifest| manifest.has_added_files() || manifest.has_existing_files());
        Ok(manifests)
    }

    /// Those files. A sink asks for them again and again, so their manifests are kept in memory.
    pub(super) fn live_files(&self, branch: &str) -> Result<Vec<Entry>> {
        let manifests = self.live_manifests(branch)?;
        let paths: HashSet<&String> = manifests.iter().map(|manifest| &manifest.manifest_path).collect();
        let mut known = self.known_manifests.lock();
        known.retain(|path, _| paths.contains(path));
        let unknown: Vec<&ManifestFile> =
            manifests.iter().filter(|manifest| !known.contains_key(&manifest.manifest_path)).collect();
        drop(known);
        let read =
            in_parallel(&unknown, |manifest| Ok((manifest.manifest_path.clone(), self.entries(manifest)?)))?;
        self.known_manifests.lock().extend(read);
        let mut files = Vec::new();
        for manifest in &manifests {
            files.extend(self.entries(manifest)?.iter().filter(|entry| entry.is_live()).cloned());
        }
        Ok(files)
    }

    /// Commits what `propose` makes of the table as it is now, and asks it again whenever that has not certainly succeeded. It
    /// returns `None` if there is nothing to do, as when it finds its own change there.
    pub(super) fn commit(
        &mut self,
        timeout: Duration,
        mut propose: impl FnMut(&Self, Attempts) -> Result<Option<Proposal>>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut unanswered = 0;
        let mut pause = Duration::from_millis(10);
        for count in 0.. {
            self.refresh()?;
            let Proposal { change, own_files } =
                match propose(self, Attempts { count, may_have_succeeded: unanswered > 0 }) {
                    Ok(Some(proposal)) => proposal,
                    Ok(None) => break,
                    Err(error)
                        if error.kind() == ErrorKind::Io
                            && start.elapsed() < timeout
                            && self.has_moved_on()? =>
                    {
                        continue;
                    }
                    Err(error) => return Err(error),
                };
            let change = Change { deletes_old_metadata: self.deletes_old_metadata, ..change };
            match self.catalog.commit(&self.name, &self.state, change)? {
                Outcome::Committed(state) => {
                    self.state = state;
                    break;
                }
                Outcome::Conflict if start.elapsed() >= timeout => {
                    let message = format!(
                        "other writers have kept a commit to `{}` from succeeding for {timeout:?}",
                        self.name
                    );
                    return Err(Error::new(ErrorKind::Io, message).help("have them commit less often"));
                }
                Outcome::Conflict => self.state.discard(own_files),
                Outcome::Unknown(error) if unanswered == MOST_UNANSWERED_COMMITS => return Err(error),
                Outcome::Unknown(_) => unanswered += 1,
            }
            self.cancel.sleep(pause.mul_f64(rand::random_range(0.5..1.5)))?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        Ok(())
    }

    /// Whether another writer has committed. A file that could not be read may then have expired.
    fn has_moved_on(&mut self) -> Result<bool> {
        let before = self.state.metadata.clone();
        self.refresh().map(|()| self.state.metadata != before)
    }
}
