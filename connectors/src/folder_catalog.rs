//! The catalog of the type `tamias`, whose definitions outlast the process. It is one SQLite file in a folder.
//!
//! Any number of processes may have it open. Each question has a connection of its own, and each change is one transaction.
//! A definition is the JSON of its type in [`tamias_runtime::catalog`], with its options as they were written.

use std::fs::OpenOptions;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, TransactionBehavior, ffi};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tamias_runtime::catalog::{Catalog, CatalogDatabase, CatalogFunction, CatalogObject};
use tamias_runtime::internal::catalog::{CatalogContext, CatalogFactory};
use tamias_runtime::internal::options::with_environment;
use tamias_runtime::internal::storage::durable;
use tamias_runtime::options::{ConfigOption, OptionReader, local_path, parse};
use tamias_runtime::{Error, ErrorKind, Result};

const PATH: ConfigOption<String> = ConfigOption {
    key: "path",
    default: None,
    parse: parse::string,
    doc: "The catalog's folder, such as the data folder of `tamias serve`.",
};

const FILE_NAME: &str = "catalog.db";
const DEFAULT_DATABASE: &str = "default_database";

/// The version of the file's format, which is its `user_version`.
const VERSION: i64 = 1;

const SCHEMA: &str = r#"
    CREATE TABLE databases (name TEXT PRIMARY KEY, definition TEXT NOT NULL) STRICT;
    CREATE TABLE objects (
        database TEXT NOT NULL REFERENCES databases ON DELETE CASCADE, name TEXT NOT NULL, definition TEXT NOT NULL,
        PRIMARY KEY (database, name)) STRICT;
    CREATE TABLE functions (
        database TEXT NOT NULL REFERENCES databases ON DELETE CASCADE, name TEXT NOT NULL, definition TEXT NOT NULL,
        PRIMARY KEY (database, name)) STRICT;
"#;

/// How long a statement waits for the change that another is making.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// What the catalog is called in its own definitions, so that a view finds its tables under whatever name it is opened.
const OWN_NAME: &str = "";

const OBJECT: &str = "table or view";

pub(crate) struct FolderCatalogFactory;

struct FolderCatalog {
    /// What this process calls it.
    name: String,
    folder: PathBuf,
    file: PathBuf,
}

impl CatalogFactory for FolderCatalogFactory {
    fn identifier(&self) -> &str {
        "tamias"
    }

    fn create(&self, context: &CatalogContext<'_>, options: &OptionReader<'_>) -> Result<Arc<dyn Catalog>> {
        let folder = local_path(&with_environment(PATH.key, &options.get(&PATH)?)?)?;
        Ok(Arc::new(FolderCatalog { name: context.name.to_owned(), file: folder.join(FILE_NAME), folder }))
    }

    fn is_writable(&self) -> bool {
        true
    }
}

impl Catalog for FolderCatalog {
    fn default_database(&self) -> String {
        DEFAULT_DATABASE.to_owned()
    }

    fn list_databases(&self) -> Result<Vec<String>> {
        self.names("SELECT name FROM databases ORDER BY name", [])
    }

    fn get_database(&self, database: &str) -> Result<Option<CatalogDatabase>> {
        self.definition("SELECT definition FROM databases WHERE name = ?", [database])
    }

    fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        self.names("SELECT name FROM objects WHERE database = ? ORDER BY name", [database])
    }

    fn list_views(&self, database: &str) -> Result<Vec<String>> {
        self.names(
            "SELECT name FROM objects WHERE database = ? AND definition -> 'view' NOT NULL ORDER BY name",
            [database],
        )
    }

    fn get_table(&self, database: &str, name: &str) -> Result<Option<CatalogObject>> {
        let object = self
            .definition("SELECT definition FROM objects WHERE database = ? AND name = ?", [database, name])?;
        Ok(object.map(|object| with_catalog_renamed(object, OWN_NAME, &self.name)))
    }

    fn list_functions(&self, database: &str) -> Result<Vec<String>> {
        self.names("SELECT name FROM functions WHERE database = ? ORDER BY name", [database])
    }

    fn get_function(&self, database: &str, name: &str) -> Result<Option<CatalogFunction>> {
        self.definition("SELECT definition FROM functions WHERE database = ? AND name = ?", [database, name])
    }

    fn create_database(&self, name: &str, database: CatalogDatabase) -> Result<()> {
        self.change("database", name, "INSERT INTO databases VALUES (?, ?)", [name, &json(&database)?])
    }

    fn alter_database(&self, name: &str, database: CatalogDatabase) -> Result<()> {
        self.change(
            "database",
            name,
            "UPDATE databases SET definition = ? WHERE name = ?",
            [&json(&database)?, name],
        )
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        if name == DEFAULT_DATABASE {
            return Err(Error::invalid_query(format!(
                "cannot drop the database `{name}`, in which sessions start"
            )));
        }
        self.change("database", name, "DELETE FROM databases WHERE name = ?", [name])
    }

    fn create_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        self.change(
            OBJECT,
            name,
            "INSERT INTO objects VALUES (?, ?, ?)",
            [database, name, &self.object_json(object)?],
        )
    }

    fn alter_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        let sql = "UPDATE objects SET definition = ? WHERE database = ? AND name = ?";
        self.change(OBJECT, name, sql, [&self.object_json(object)?, database, name])
    }

    fn rename_table(&self, database: &str, name: &str, new_name: &str) -> Result<()> {
        let sql = "UPDATE objects SET name = ? WHERE database = ? AND name = ?";
        self.change_named(OBJECT, name, new_name, sql, [new_name, database, name])
    }

    fn drop_table(&self, database: &str, name: &str) -> Result<()> {
        self.change(OBJECT, name, "DELETE FROM objects WHERE database = ? AND name = ?", [database, name])
    }

    fn create_function(&self, database: &str, name: &str, function: CatalogFunction) -> Result<()> {
        self.change(
            "function",
            name,
            "INSERT INTO functions VALUES (?, ?, ?)",
            [database, name, &json(&function)?],
        )
    }

    fn drop_function(&self, database: &str, name: &str) -> Result<()> {
        self.change(
            "function",
            name,
            "DELETE FROM functions WHERE database = ? AND name = ?",
            [database, name],
        )
    }
}

impl FolderCatalog {
    fn object_json(&self, object: CatalogObject) -> Result<String> {
        json(&with_catalog_renamed(object, &self.name, OWN_NAME))
    }

    fn names(&self, sql: &str, params: impl Params) -> Result<Vec<String>> {
        let connection = self.connect()?;
        let names = connection
            .prepare(sql)
            .and_then(|mut query| query.query_map(params, |row| row.get(0))?.collect());
        names.map_err(|cause| self.failed(&cause))
    }

    fn definition<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        let text = self.connect()?.query_one(sql, params, |row| row.get::<_, String>(0)).optional();
        let Some(text) = text.map_err(|cause| self.failed(&cause))? else { return Ok(None) };
        serde_json::from_str(&text).map_err(|cause| {
            Error::bad_data(format!("a definition in `{}` is damaged: {cause}", self.file.display()))
        })
    }

    /// Runs a statement that changes the one row of the `kind` of thing that has this name.
    fn change(&self, kind: &str, name: &str, sql: &str, params: impl Params) -> Result<()> {
        self.change_named(kind, name, name, sql, params)
    }

    fn change_named(
        &self,
        kind: &str,
        name: &str,
        new_name: &str,
        sql: &str,
        params: impl Params,
    ) -> Result<()> {
        let refusal = match self.connect()?.execute(sql, params) {
            Ok(0) => format!("there is no {kind} `{name}`"),
            Ok(_) => return Ok(()),
            Err(cause) => match cause.sqlite_error().map(|error| error.extended_code.get()) {
                Some(ffi::SQLITE_CONSTRAINT_PRIMARYKEY) => format!("the {kind} `{new_name}` already exists"),
                Some(ffi::SQLITE_CONSTRAINT_FOREIGNKEY) => {
                    format!("the database of `{name}` has been dropped")
                }
                _ => return Err(self.failed(&cause)),
            },
        };
        Err(Error::invalid_query(refusal))
    }

    fn connect(&self) -> Result<Connection> {
        if !self.file.exists() {
            self.create_file()?;
        }
        let open = || {
            let mut connection = Connection::open_with_flags(&self.file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // What is deleted may be a password.
            connection.execute_batch(
                "PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON",
            )?;
            if version(&connection)? == 0 {
                create_schema(&mut connection)?;
            }
            Ok((version(&connection)?, connection))
        };
        match open().map_err(|cause| self.failed(&cause))? {
            (VERSION, connection) => Ok(connection),
            (other, _) => Err(Error::unsupported(format!(
                "the catalog `{}`, whose format is version {other}",
                self.file.display()
            ))
            .help(format!(
                "this release reads version {VERSION}; use the one that wrote it, or a later one"
            ))),
        }
    }

    /// Options may hold passwords, so only its owner can read the file.
    fn create_file(&self) -> Result<()> {
        durable::create_folder(&self.folder)?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        match options.write(true).create_new(true).open(&self.file) {
            Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => {
                Err(Error::io(format_args!("cannot create `{}`", self.file.display()), &cause))
            }
            _ => durable::sync(&self.folder),
        }
    }

    fn failed(&self, cause: &rusqlite::Error) -> Error {
        Error::new(ErrorKind::Io, format!("cannot use the catalog `{}`: {cause}", self.file.display()))
    }
}

fn with_catalog_renamed(mut object: CatalogObject, old: &str, new: &str) -> CatalogObject {
    let names = match &mut object {
        CatalogObject::View(view) => vec![&mut view.catalog],
        CatalogObject::Table(table) => table.like.iter_mut().map(|like| &mut like.catalog).collect(),
        _ => Vec::new(),
    };
    for name in names.into_iter().filter(|name| *name == old) {
        new.clone_into(name);
    }
    object
}

fn version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Another process may be about to do the same.
fn create_schema(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if version(&transaction)? == 0 {
        transaction.execute_batch(SCHEMA)?;
        transaction.execute(
            r#"INSERT INTO databases VALUES (?, '{"comment":null,"options":{}}')"#,
            [DEFAULT_DATABASE],
        )?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    transaction.commit()
}

fn json(definition: &impl Serialize) -> Result<String> {
    serde_json::to_string(definition).map_err(|cause| Error::internal(cause.to_string()))
}
