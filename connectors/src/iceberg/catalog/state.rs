//! One version of a table's metadata, with the means to reach its files.

use std::collections::BTreeMap;
use std::path::Component;
use std::sync::Arc;

use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention, TableMetadata};
use serde::Deserialize;
use serde_json::Value as Json;
use tamias_runtime::internal::storage::{Info, Location};
use tamias_runtime::{Error, ErrorKind, Result};

use crate::iceberg::stores::{Stores, damaged, delete_files};

/// Cloning is cheap.
#[derive(Clone)]
pub(crate) struct TableState {
    pub(crate) metadata: Arc<TableMetadata>,
    /// The branches and tags, which the crate does not list.
    pub(crate) refs: Arc<BTreeMap<String, SnapshotReference>>,
    pub(super) stores: Arc<Stores>,
    /// In a `hadoop` catalog, the file that it was read from.
    pub(super) version: Option<VersionFile>,
}

#[derive(Clone)]
pub(super) struct VersionFile {
    /// The table's folder.
    pub(super) folder: Location,
    pub(super) number: u64,
    pub(super) file: Location,
    pub(super) info: Info,
}

impl TableState {
    /// `origin` says in messages where the `json` is from.
    pub(super) fn parse(json: &Json, origin: &str, stores: Arc<Stores>) -> Result<Self> {
        if let Some(version @ 3..) = json["format-version"].as_i64() {
            return Err(Error::unsupported(format!("Iceberg's format version {version}, in `{origin}`"))
                .help("tables of versions 1 and 2 can be read"));
        }
        let metadata = TableMetadata::deserialize(json).map_err(|cause| {
            damaged(origin, format_args!("it is not the metadata of an Iceberg table: {cause}"))
        })?;
        Self::new(metadata, json, origin, stores)
    }

    /// `json` is what `metadata` is written as.
    pub(super) fn new(
        metadata: TableMetadata,
        json: &Json,
        origin: &str,
        stores: Arc<Stores>,
    ) -> Result<Self> {
        let refs = Option::<BTreeMap<String, SnapshotReference>>::deserialize(&json["refs"]);
        let mut refs = refs.map_err(|cause| damaged(origin, cause))?.unwrap_or_default();
        if let Some(current) = metadata.current_snapshot_id() {
            let main = SnapshotReference::new(current, SnapshotRetention::branch(None, None, None));
            refs.entry(MAIN_BRANCH.to_owned()).or_insert(main);
        }
        Ok(Self { metadata: metadata.into(), refs: refs.into(), stores, version: None })
    }

    /// The snapshot that a branch or a tag is at.
    pub(crate) fn head(&self, name: &str) -> Option<&SnapshotRef> {
        self.metadata.snapshot_by_id(self.refs.get(name)?.snapshot_id)
    }

    /// A snapshot, its parent, and so on, as far as they have not expired.
    pub(crate) fn ancestors(&self, id: Option<i64>) -> impl Iterator<Item = &SnapshotRef> {
        let find = |id: Option<i64>| self.metadata.snapshot_by_id(id?);
        // Damaged metadata may have a cycle.
        let most = self.metadata.snapshots().len();
        std::iter::successors(find(id), move |snapshot| find(snapshot.parent_snapshot_id())).take(most)
    }

    pub(crate) fn property(&self, key: &str) -> Option<&str> {
        self.metadata.properties().get(key).map(String::as_str)
    }

    /// The URI of the folder for new `data` or `metadata` files.
    pub(crate) fn folder_for(&self, kind: &str) -> String {
        match self.property(&format!("write.{kind}.path")) {
            Some(folder) => folder.trim_end_matches('/').to_owned(),
            None => format!("{}/{kind}", self.metadata.location().trim_end_matches('/')),
        }
    }

    /// Where a file is that the metadata names.
    ///
    /// The folder of a `hadoop` table may have been moved, copied or mounted elsewhere. Its files are then those in the folder
    /// where it was found, so that a job on a copy never touches the original.
    pub(crate) fn locate(&self, uri: &str) -> Result<Location> {
        let within = uri.strip_prefix(self.metadata.location().trim_end_matches('/'));
        match (&self.version, within.and_then(|rest| rest.strip_prefix('/'))) {
            (Some(version), Some(within)) => Ok(version.folder.join(within.trim_start_matches('/'))),
            _ => self.stores.locate(uri),
        }
    }

    /// Deletes files that no snapshot has got. Where that fails they stay as orphans, which no reader sees.
    pub(crate) fn discard(&self, uris: impl IntoIterator<Item = impl AsRef<str>>) {
        if let Err(error) = self.delete(uris)
            && error.kind() != ErrorKind::Cancelled
        {
            tracing::warn!(
                "files that no snapshot has stay in `{}`: {}",
                self.metadata.location(),
                error.message()
            );
        }
    }

    /// Deletes files of the table. One that lies outside its folders was only lent to it, and stays.
    pub(crate) fn delete(&self, uris: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let files: Vec<Location> =
            uris.into_iter().map(|uri| self.locate(uri.as_ref())).collect::<Result<_>>()?;
        let is_plain = |file: &&Location| file.path().components().all(|part| part != Component::ParentDir);
        for kind in ["data", "metadata"] {
            let folder = self.locate(&self.folder_for(kind))?;
            let within = files.iter().filter(is_plain).filter(|file| file.path().starts_with(folder.path()));
            delete_files(folder.storage(), within.map(|file| file.path().to_owned()).collect())?;
        }
        Ok(())
    }
}
