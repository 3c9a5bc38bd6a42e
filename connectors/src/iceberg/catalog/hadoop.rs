//! The `hadoop` catalog: a folder for each database, and in that one for each table.
//!
//! A table's metadata is `metadata/v1.metadata.json`, `v2` and so on. A commit is the put of the next of those, if it is absent.
//! `version-hint.text` spares a reader the listing. It may be behind, and then DuckDB and pyiceberg read an older version.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use iceberg::TableCreation;
use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use itertools::Itertools;
use serde_json::{Value as Json, json};
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::storage::{Info, Location, durable};
use tamias_runtime::{Error, ErrorKind, Result};

use super::state::VersionFile;
use super::{Change, Outcome, Properties, TableCatalog, TableName, TableState};
use crate::iceberg::options::catalog::CatalogOptions;
use crate::iceberg::options::write::DELETES_OLD_METADATA;
use crate::iceberg::stores::{Stores, cannot_read, checksum_of, damaged, delete_files, read};

const HINT: &str = "metadata/version-hint.text";
const PLAIN: &str = ".metadata.json";
const COMPRESSED: &str = ".gz.metadata.json";
/// A bucket has no folders, so this empty object stands for a database that has no table yet.
const DATABASE_MARKER: &str = ".database";

pub(super) struct HadoopCatalog {
    /// The folder of the databases, as the metadata of new tables spells it.
    uri: String,
    root: Location,
    stores: Arc<Stores>,
    has_tried_conditional_puts: AtomicBool,
}

impl HadoopCatalog {
    pub(super) fn new(
        warehouse: &str,
        options: &CatalogOptions,
        cancel: Option<&CancelToken>,
    ) -> Result<Self> {
        let stores = Stores::new(options.s3_options(&options.given)?, cancel);
        let levels: Vec<&str> =
            options.base_namespace.iter().map(|level| folder_name(level)).try_collect()?;
        let uri = std::iter::once(warehouse).chain(levels).join("/");
        Ok(Self { root: stores.locate(&uri)?, uri, stores, has_tried_conditional_puts: false.into() })
    }

    fn folder(&self, name: &TableName) -> Result<Location> {
        Ok(self.root.join(folder_name(&name.database)?).join(folder_name(&name.table)?))
    }

    fn read(&self, version: VersionFile) -> Result<TableState> {
        let origin = version.file.to_string();
        let mut bytes = read(&version.file)?;
        if origin.ends_with(COMPRESSED) {
            let compressed = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(&*compressed)
                .read_to_end(&mut bytes)
                .map_err(|cause| damaged(&origin, cause))?;
        }
        let json = serde_json::from_slice(&bytes).map_err(|cause| damaged(&origin, cause))?;
        Ok(TableState { version: Some(version), ..TableState::parse(&json, &origin, self.stores.clone())? })
    }

    /// Makes `metadata` the version `number`, unless another writer has made that.
    fn publish(&self, folder: &Location, number: u64, metadata: TableMetadata) -> Result<Option<TableState>> {
        self.check_conditional_puts(folder)?;
        let json = in_order(json!(metadata));
        let bytes = json.to_string().into_bytes();
        let file = version_file(folder, number, PLAIN);
        if version_file(folder, number, COMPRESSED).info_if_there()?.is_some() {
            return Ok(None);
        }
        // If the store's answer was lost, the file that is in the way is this one.
        if !file.put_if_absent(&bytes)? && read(&file)? != bytes {
            return Ok(None);
        }
        let info = file.info().map_err(|cause| cannot_read(&file, &cause))?;
        let state = TableState::new(metadata, &json, &file.to_string(), self.stores.clone())?;
        Ok(Some(TableState {
            version: Some(VersionFile { folder: folder.clone(), number, file, info }),
            ..state
        }))
    }

    /// Fails for a store on which two writers would both win, and one's snapshot be lost.
    fn check_conditional_puts(&self, folder: &Location) -> Result<()> {
        if folder.storage().is_local() || self.has_tried_conditional_puts.load(Ordering::Relaxed) {
            return Ok(());
        }
        let probe = folder.join("metadata/.conditional-put");
        // The probe stays, since another writer may be trying it too.
        if probe.put_if_absent(&[])? && probe.put_if_absent(&[])? {
            probe.delete()?;
            return Err(Error::unsupported(format!(
                "writing to a `hadoop` catalog at `{}`, whose store ignores conditional puts",
                self.root
            ))
            .help("writers could undo each other's commits there; use a `rest` catalog"));
        }
        self.has_tried_conditional_puts.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl TableCatalog for HadoopCatalog {
    fn list_databases(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in visible_names(&self.root)? {
            if self.database(&name)?.is_some() {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn database(&self, name: &str) -> Result<Option<Properties>> {
        let folder = self.root.join(folder_name(name)?);
        let is_database = is_folder(&folder)? && newest_version(&folder)?.is_none();
        Ok(is_database.then(Properties::new))
    }

    fn create_database(&self, name: &str, properties: Properties) -> Result<()> {
        if !properties.is_empty() {
            return Err(no_database_properties());
        }
        let folder = self.root.join(folder_name(name)?);
        match folder.storage().is_local() {
            true => folder.create_folder(),
            false => folder.join(DATABASE_MARKER).put(std::io::empty()),
        }
    }

    fn alter_database(&self, _name: &str, _updates: Properties, _removals: Vec<String>) -> Result<()> {
        Err(no_database_properties())
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        let folder = self.root.join(folder_name(name)?);
        match visible_names(&folder)?.first() {
            Some(other) => Err(Error::invalid_query(format!("`{folder}` has `{other}`, which is no table"))
                .help("move or delete that first")),
            None => folder.delete(),
        }
    }

    fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let folder = self.root.join(folder_name(database)?);
        let mut names = Vec::new();
        for name in visible_names(&folder)? {
            if newest_version(&folder.join(&name))?.is_some() {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn load(&self, name: &TableName, known: Option<&TableState>) -> Result<Option<TableState>> {
        let folder = self.folder(name)?;
        loop {
            let Some(version) = newest_version(&folder)? else { return Ok(None) };
            let is_known = |state: &&TableState| {
                state
                    .version
                    .as_ref()
                    .is_some_and(|own| (own.number, own.info) == (version.number, version.info))
            };
            if let Some(state) = known.filter(is_known) {
                return Ok(Some(state.clone()));
            }
            match self.read(version.clone()) {
                // Writers that delete their old metadata have gone past it meanwhile.
                Err(error) if error.kind() == ErrorKind::Io && !version.is_unchanged()? => {}
                state => return state.map(Some),
            }
        }
    }

    fn create(&self, name: &TableName, mut creation: TableCreation) -> Result<()> {
        let folder = self.folder(name)?;
        if let Some(location) = &creation.location
            && self.stores.locate(location)?.path() != folder.path()
        {
            return Err(Error::invalid_option(format!("a `hadoop` catalog keeps this table in `{folder}`"))
                .help("leave `location` out"));
        }
        creation.location = Some(format!("{}/{}/{}", self.uri, name.database, name.table));
        let built = TableMetadataBuilder::from_table_creation(creation).and_then(TableMetadataBuilder::build);
        let metadata = built.map_err(|cause| Error::invalid_query(cause.message()))?.metadata;
        if newest_version(&folder)?.is_some() || self.publish(&folder, 1, metadata)?.is_none() {
            return Err(Error::invalid_query(format!("the table `{name}` already exists")));
        }
        write_hint(&folder, 1)
    }

    fn commit(&self, name: &TableName, base: &TableState, change: Change) -> Result<Outcome> {
        let version = base.version.as_ref().ok_or_else(|| name.missing())?;
        let file_name = version.file.name().unwrap_or_default();
        let previous = format!("{}/metadata/{file_name}", base.metadata.location().trim_end_matches('/'));
        let builder = TableMetadata::clone(&base.metadata).into_builder(Some(previous));
        let built = change.updates.into_iter().try_fold(builder, |builder, update| update.apply(builder));
        let built = built
            .and_then(TableMetadataBuilder::build)
            .map_err(|cause| Error::invalid_query(cause.message()))?;

        if !version.is_unchanged()? {
            return Ok(Outcome::Conflict);
        }
        let Some(state) = self.publish(&version.folder, version.number + 1, built.metadata)? else {
            return Ok(Outcome::Conflict);
        };
        // Old versions are deleted in their order. So while the base is there, the next number has never been used before.
        if !version.is_unchanged()? {
            let message = format!("other writers have gone past `{}` during the commit", version.file);
            return Ok(Outcome::Unknown(Error::new(ErrorKind::Io, message)));
        }
        write_hint(&version.folder, version.number + 1)?;
        let by_property =
            state.property(DELETES_OLD_METADATA).map(|value| value.eq_ignore_ascii_case("true"));
        let unlogged = built
            .expired_metadata_logs
            .last()
            .and_then(|old| number_of(old.metadata_file.rsplit('/').next()?));
        if let Some(last) = unlogged
            && by_property.unwrap_or(change.deletes_old_metadata)
            && let Err(error) = delete_versions(&version.folder, last.min(version.number.saturating_sub(1)))
        {
            tracing::warn!("old files of metadata stay in `{}`: {}", version.folder, error.message());
        }
        Ok(Outcome::Committed(state))
    }

    fn mend(&self, state: &TableState) -> Result<()> {
        match &state.version {
            Some(VersionFile { folder, number, .. })
                if read_hint(folder).is_none_or(|hint| hint < *number) =>
            {
                write_hint(folder, *number)
            }
            _ => Ok(()),
        }
    }

    fn rename(&self, _name: &TableName, _new_name: &str) -> Result<()> {
        Err(Error::unsupported("renaming a table of a `hadoop` catalog")
            .help("its name is its folder; copy it by CREATE TABLE AS"))
    }

    fn drop_table(&self, name: &TableName) -> Result<()> {
        let folder = self.folder(name)?;
        if !folder.storage().is_local() {
            // Without these, the database would go with its last table, and a half-deleted table would still be found.
            self.create_database(&name.database, Properties::new())?;
            folder.join("metadata").delete()?;
        }
        folder.delete()
    }
}

impl VersionFile {
    /// Whether the file is still there, and is not that of a table which has taken its table's place.
    fn is_unchanged(&self) -> Result<bool> {
        Ok(self.file.info_if_there()? == Some(self.info))
    }
}

fn newest_version(folder: &Location) -> Result<Option<VersionFile>> {
    if let Some(number) = read_hint(folder)
        && let Some(mut newest) = find_version(folder, number)?
    {
        while let Some(next) = find_version(folder, newest.number + 1)? {
            newest = next;
        }
        // If it has been deleted meanwhile, so may the next one have been.
        if newest.is_unchanged()? {
            return Ok(Some(newest));
        }
    }
    let metadata = folder.join("metadata");
    if !is_folder(&metadata)? {
        return Ok(None);
    }
    for number in visible_names(&metadata)?.iter().filter_map(|name| number_of(name)).sorted().rev() {
        if let Some(newest) = find_version(folder, number)? {
            return Ok(Some(newest));
        }
    }
    Ok(None)
}

fn find_version(folder: &Location, number: u64) -> Result<Option<VersionFile>> {
    for suffix in [PLAIN, COMPRESSED] {
        let file = version_file(folder, number, suffix);
        if let Some(info) = file.info_if_there()? {
            return Ok(Some(VersionFile { folder: folder.clone(), number, file, info }));
        }
    }
    Ok(None)
}

/// The version that a file of metadata is, by its name.
fn number_of(name: &str) -> Option<u64> {
    name.strip_prefix('v')?.split_once('.')?.0.parse().ok()
}

/// Deletes the versions up to `last`, from the oldest on. One that stayed while its successor went would seem to be the newest.
fn delete_versions(folder: &Location, last: u64) -> Result<()> {
    let numbers = match find_version(folder, last.saturating_sub(1))? {
        None => vec![last],
        Some(_) => {
            visible_names(&folder.join("metadata"))?.iter().filter_map(|name| number_of(name)).collect()
        }
    };
    for number in numbers.into_iter().filter(|number| *number <= last).sorted() {
        let files = [PLAIN, COMPRESSED].map(|suffix| version_file(folder, number, suffix).path().to_owned());
        delete_files(folder.storage(), files.into())?;
    }
    Ok(())
}

fn version_file(folder: &Location, number: u64, suffix: &str) -> Location {
    folder.join(format!("metadata/v{number}{suffix}"))
}

fn read_hint(folder: &Location) -> Option<u64> {
    str::from_utf8(&folder.join(HINT).read().ok()?).ok()?.trim().parse().ok()
}

/// A later version's hint may have been written first, so this goes on to the newest.
fn write_hint(folder: &Location, mut number: u64) -> Result<()> {
    loop {
        put_hint(folder, number)?;
        let written = number;
        while version_file(folder, number + 1, PLAIN).info_if_there()?.is_some() {
            number += 1;
        }
        if number == written {
            return Ok(());
        }
    }
}

fn put_hint(folder: &Location, number: u64) -> Result<()> {
    let hint = folder.join(HINT);
    if !hint.storage().is_local() {
        return hint.put(number.to_string().as_bytes());
    }
    // Several writers may be here at once, which a local put does not allow for.
    let staged = folder.join(format!("metadata/.version-hint.{}", uuid::Uuid::new_v4().simple()));
    durable::write(staged.path(), number.to_string().as_bytes())?;
    durable::remove(&checksum_of(hint.path()))?;
    durable::rename(staged.path(), hint.path())
}

/// The crate writes these lists in any order, and some readers take the last entry for the newest.
fn in_order(mut metadata: Json) -> Json {
    for (list, key) in
        [("snapshots", "sequence-number"), ("schemas", "schema-id"), ("partition-specs", "spec-id")]
    {
        if let Some(Json::Array(entries)) = metadata.get_mut(list) {
            entries.sort_by_key(|entry| (entry[key].as_i64(), entry["timestamp-ms"].as_i64()));
        }
    }
    metadata
}

fn is_folder(location: &Location) -> Result<bool> {
    Ok(matches!(location.info_if_there()?, Some(Info { is_folder: true, .. })))
}

fn visible_names(folder: &Location) -> Result<Vec<String>> {
    let entries = folder.list().map_err(|cause| Error::io(format_args!("cannot list `{folder}`"), &cause))?;
    let names = entries.iter().filter_map(Location::name).filter(|name| !name.starts_with('.'));
    Ok(names.map(str::to_owned).collect())
}

/// A name stays within its folder, whatever it has in it.
fn folder_name(name: &str) -> Result<&str> {
    if name.is_empty()
        || name.starts_with('.')
        || name.contains(|c: char| c == '/' || c == '\\' || c.is_control())
    {
        return Err(Error::invalid_query(format!(
            "`{}` cannot be the name of a folder",
            name.escape_debug()
        ))
        .help("in a `hadoop` catalog, a name has no slash and does not start with a dot"));
    }
    Ok(name)
}

fn no_database_properties() -> Error {
    Error::unsupported("a comment or options on a database of a `hadoop` catalog").help("it is only a folder")
}
