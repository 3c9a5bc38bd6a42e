//! A catalog under `--check` or `tamias test`: the script's changes are kept in memory, on top of what the real one has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::catalog::{Catalog, CatalogDatabase, CatalogFunction, CatalogObject};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{ErrorKind, Result};

/// Why a session changes no catalog that outlasts it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rehearsal {
    /// It finds out what a script would do. A name that the script creates is taken to be free only if the catalog is out of reach.
    Check,
    /// It runs a script on rows of its own. A name that the script creates is always free, so that no test depends on a server.
    Test,
}

pub(crate) struct RehearsedCatalog {
    name: String,
    real: Arc<dyn Catalog>,
    changes: Mutex<Changes>,
}

/// What has been dropped, or is taken not to exist, is `None`.
#[derive(Default)]
struct Changes {
    databases: BTreeMap<String, Option<CatalogDatabase>>,
    /// The databases that the script has created, which have nothing of the real catalog's.
    new_databases: BTreeSet<String>,
    tables: ByName<CatalogObject>,
    functions: ByName<CatalogFunction>,
    /// Whether the real catalog is asked only for what cannot be done without.
    does_without: bool,
}

/// By database and name.
type ByName<T> = BTreeMap<(String, String), Option<T>>;

impl RehearsedCatalog {
    pub(super) fn new(name: &str, real: Arc<dyn Catalog>, rehearsal: Rehearsal) -> Self {
        let changes = Changes { does_without: rehearsal == Rehearsal::Test, ..Changes::default() };
        Self { name: name.to_owned(), real, changes: Mutex::new(changes) }
    }

    /// Learns that a statement is about to create this table, or to drop it if it exists.
    pub(super) fn expect_table(&self, database: &str, name: &str) -> Result<()> {
        if self.if_in_reach(|| self.get_table(database, name))?.is_none() {
            self.changes.lock().tables.entry(key(database, name)).or_default();
        }
        Ok(())
    }

    /// The same for a database.
    pub(super) fn expect_database(&self, name: &str) -> Result<()> {
        if self.if_in_reach(|| self.real.get_database(name))?.is_none() {
            self.changes.lock().databases.entry(name.to_owned()).or_default();
        }
        Ok(())
    }

    /// The answer to a `question` that the session can do without.
    fn if_in_reach<T>(&self, question: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        if self.changes.lock().does_without {
            return Ok(None);
        }
        match question() {
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::InvalidOption) => {
                self.changes.lock().does_without = true;
                warn(format!(
                    "the catalog `{}` cannot be asked, so it is taken to have what the script creates: {}",
                    self.name,
                    error.message()
                ));
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    fn is_new(&self, database: &str) -> bool {
        self.changes.lock().new_databases.contains(database)
    }

    /// The names that `real` lists in a `database`, as the script has changed them.
    fn list<T>(
        &self,
        database: &str,
        real: impl FnOnce() -> Result<Vec<String>>,
        changed: impl Fn(&Changes) -> &ByName<T>,
        is_listed: impl Fn(&T) -> bool,
    ) -> Result<Vec<String>> {
        let real = if self.is_new(database) { None } else { self.if_in_reach(real)? };
        let mut names = BTreeSet::from_iter(real.unwrap_or_default());
        let changes = self.changes.lock();
        for ((_, name), object) in changed(&changes).iter().filter(|((own, _), _)| own == database) {
            match object.as_ref().is_some_and(&is_listed) {
                true => names.insert(name.clone()),
                false => names.remove(name),
            };
        }
        Ok(names.into_iter().collect())
    }

    fn set_table(&self, database: &str, name: &str, object: Option<CatalogObject>) -> Result<()> {
        let object = object.map(|object| self.real.preview_table(database, name, object)).transpose()?;
        self.changes.lock().tables.insert(key(database, name), object);
        Ok(())
    }
}

impl Catalog for RehearsedCatalog {
    fn default_database(&self) -> String {
        self.real.default_database()
    }

    fn list_databases(&self) -> Result<Vec<String>> {
        let mut names =
            BTreeSet::from_iter(self.if_in_reach(|| self.real.list_databases())?.unwrap_or_default());
        for (name, database) in &self.changes.lock().databases {
            match database {
                Some(_) => names.insert(name.clone()),
                None => names.remove(name),
            };
        }
        Ok(names.into_iter().collect())
    }

    /// Without the real catalog, any database that the script uses is taken to exist.
    fn get_database(&self, database: &str) -> Result<Option<CatalogDatabase>> {
        if let Some(changed) = self.changes.lock().databases.get(database) {
            return Ok(changed.clone());
        }
        Ok(self.if_in_reach(|| self.real.get_database(database))?.unwrap_or(Some(CatalogDatabase::default())))
    }

    fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        self.list(database, || self.real.list_tables(database), |changes| &changes.tables, |_| true)
    }

    fn list_views(&self, database: &str) -> Result<Vec<String>> {
        let is_view = |object: &CatalogObject| matches!(object, CatalogObject::View(_));
        self.list(database, || self.real.list_views(database), |changes| &changes.tables, is_view)
    }

    fn get_table(&self, database: &str, name: &str) -> Result<Option<CatalogObject>> {
        if let Some(changed) = self.changes.lock().tables.get(&key(database, name)) {
            return Ok(changed.clone());
        }
        let changes = self.changes.lock();
        // A database that could not be looked for may be there already, with this table.
        if changes.databases.get(database).is_some_and(Option::is_none)
            || (changes.new_databases.contains(database) && !changes.does_without)
        {
            return Ok(None);
        }
        drop(changes);
        self.real.get_table(database, name)
    }

    fn list_functions(&self, database: &str) -> Result<Vec<String>> {
        self.list(database, || self.real.list_functions(database), |changes| &changes.functions, |_| true)
    }

    fn get_function(&self, database: &str, name: &str) -> Result<Option<CatalogFunction>> {
        if let Some(changed) = self.changes.lock().functions.get(&key(database, name)) {
            return Ok(changed.clone());
        }
        if self.is_new(database) { Ok(None) } else { self.real.get_function(database, name) }
    }

    fn create_database(&self, name: &str, database: CatalogDatabase) -> Result<()> {
        self.changes.lock().new_databases.insert(name.to_owned());
        self.alter_database(name, database)
    }

    fn alter_database(&self, name: &str, database: CatalogDatabase) -> Result<()> {
        self.changes.lock().databases.insert(name.to_owned(), Some(database));
        Ok(())
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        let mut changes = self.changes.lock();
        changes.databases.insert(name.to_owned(), None);
        changes.tables.retain(|(database, _), _| database != name);
        changes.functions.retain(|(database, _), _| database != name);
        Ok(())
    }

    fn takes_unknown_databases(&self) -> bool {
        self.real.takes_unknown_databases()
    }

    fn preview_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<CatalogObject> {
        self.real.preview_table(database, name, object)
    }

    fn create_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        if self.get_database(database)?.is_none() {
            self.create_database(database, CatalogDatabase::default())?;
        }
        self.set_table(database, name, Some(object))
    }

    fn alter_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        self.set_table(database, name, Some(object))
    }

    fn rename_table(&self, database: &str, name: &str, new_name: &str) -> Result<()> {
        self.set_table(database, new_name, self.get_table(database, name)?)?;
        self.drop_table(database, name)
    }

    fn drop_table(&self, database: &str, name: &str) -> Result<()> {
        self.set_table(database, name, None)
    }

    fn create_function(&self, database: &str, name: &str, function: CatalogFunction) -> Result<()> {
        self.changes.lock().functions.insert(key(database, name), Some(function));
        Ok(())
    }

    fn drop_function(&self, database: &str, name: &str) -> Result<()> {
        self.changes.lock().functions.insert(key(database, name), None);
        Ok(())
    }
}

fn key(database: &str, name: &str) -> (String, String) {
    (database.to_owned(), name.to_owned())
}
