//! The `jdbc` catalog: the databases of a server, whose tables are those of the `jdbc` connector. It is only read.
//!
//! Each question has a connection of its own, so the answers are current and nothing stays open between statements.

use std::sync::Arc;

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tamias_runtime::catalog::{
    Catalog, CatalogColumn, CatalogDatabase, CatalogObject, CatalogPrimaryKey, CatalogTable,
};
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::internal::catalog::{CatalogContext, CatalogFactory};
use tamias_runtime::internal::options::{as_literal, with_environment};
use tamias_runtime::options::{ConfigOption, OptionReader, Options};
use tamias_runtime::time::TimeZone;
use tamias_runtime::{Error, Result};

use super::database::{Connection, Database};
use super::inquiry::{inquire, tiny_int_one};
use super::options::{PASSWORD, TABLE_NAME, URL, USERNAME, refuse_compatible_mode};
use crate::db::dialect::Dialect;
use crate::db::schema::TableName;
use crate::db::url::{Login, has_password};

const BASE_URL: ConfigOption<String> =
    ConfigOption { key: "base-url", doc: "The server, as in 'jdbc:mysql://localhost:3306'.", ..URL };
const DEFAULT_DATABASE: ConfigOption<String> = ConfigOption {
    key: "default-database",
    doc: "The database that USE CATALOG leads to. It may be in `base-url` instead.",
    ..URL
};

/// The one database of a SQLite file.
const SQLITE_DATABASE: &str = "main";
/// Where PostgreSQL's table is if its name has no schema.
const DEFAULT_SCHEMA: &str = "public";
/// What a database's name cannot have in a URL.
const IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'%').add(b'/').add(b'?').add(b'#').add(b'&').add(b';').add(b'=').add(b'@');

pub(super) struct JdbcCatalogFactory;

impl CatalogFactory for JdbcCatalogFactory {
    fn identifier(&self) -> &str {
        "jdbc"
    }

    fn create(&self, _: &CatalogContext<'_>, options: &OptionReader<'_>) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(JdbcCatalog::new(options)?))
    }
}

struct JdbcCatalog {
    dialect: Dialect,
    /// A URL up to the name of its database. For SQLite it has the file.
    server: String,
    /// The parameters of each URL, with their `?`.
    parameters: String,
    default_database: String,
    login: Option<Login>,
    /// The options of the login as they were written, so that a table shows a `${env:NAME}` as that.
    written_login: Options,
    /// `base-url` as it was written, for the same reason.
    written_url: String,
}

impl JdbcCatalog {
    fn new(options: &OptionReader<'_>) -> Result<Self> {
        refuse_compatible_mode(options)?;
        let resolved = |option: &ConfigOption<String>| with_environment(option.key, &options.get(option)?);
        let base_url = resolved(&BASE_URL)?;
        let base_url = base_url.trim();
        let (dialect, address) = Dialect::of(base_url).map_err(|error| error.context("in `base-url`"))?;
        let written =
            [USERNAME.key, PASSWORD.key].into_iter().filter_map(|key| Some((key, options.text(key)?)));
        let written_login: Options = written.collect();
        let login = match written_login.is_empty() {
            true => None,
            false => Some(Login { user: resolved(&USERNAME)?, password: resolved(&PASSWORD)? }),
        };
        // The URL is checked whole, before a misplaced password can be taken for the name of a database.
        super::database(dialect, address, login.as_ref(), TimeZone::UTC)
            .map_err(|error| error.context("in `base-url`"))?;
        let (place, parameters) = split_at_parameters(base_url);
        let (server, in_url) = match dialect {
            Dialect::Sqlite => (place, Some(SQLITE_DATABASE.to_owned())),
            _ => split_database(place),
        };
        let chosen = options.text(DEFAULT_DATABASE.key).map(|_| resolved(&DEFAULT_DATABASE)).transpose()?;
        let default_database = match (chosen, in_url) {
            (Some(chosen), Some(in_url)) if chosen != in_url => {
                return Err(Error::invalid_option("`default-database` is not the database of `base-url`")
                    .help("leave `default-database` out. A SQLite file has one database, which is called `main`"));
            }
            (Some(database), _) | (None, Some(database)) => database,
            (None, None) => options.get(&DEFAULT_DATABASE)?,
        };
        if has_password(&default_database) {
            return Err(Error::invalid_option("the name of the default database has a password in it")
                .help("give the password as the option `password`"));
        }
        Ok(Self {
            dialect,
            server: server.to_owned(),
            parameters: parameters.to_owned(),
            default_database,
            login,
            written_login,
            written_url: options.get(&BASE_URL)?.trim().to_owned(),
        })
    }

    /// The option `url` of a table. It keeps each `${env:NAME}` of `base-url`, unless the database's name belongs within one.
    fn url_option(&self, database: &str) -> String {
        let url = self.url(database);
        let name = utf8_percent_encode(database, IN_URL);
        let (place, parameters) = split_at_parameters(&self.written_url);
        let (server, _) = split_database(place);
        let mut spellings = [
            self.written_url.clone(),
            format!("{server}/{name}{parameters}"),
            format!("{place}{name}{parameters}"),
        ]
        .into_iter();
        let is_right =
            |written: &String| with_environment(URL.key, written).is_ok_and(|resolved| resolved == url);
        spellings.find(is_right).unwrap_or_else(|| as_literal(&url))
    }

    fn url(&self, database: &str) -> String {
        let Self { server, parameters, .. } = self;
        match self.dialect {
            Dialect::Sqlite => format!("{server}{parameters}"),
            _ => format!("{server}/{}{parameters}", utf8_percent_encode(database, IN_URL)),
        }
    }

    fn database(&self, name: &str) -> Result<Box<dyn Database>> {
        let url = self.url(name);
        let (dialect, address) = Dialect::of(&url)?;
        super::database(dialect, address, self.login.as_ref(), TimeZone::UTC)
    }

    /// Puts a question to a database, unless there is none of that name.
    fn ask<T: Send + 'static>(
        &self,
        database: &str,
        question: impl FnOnce(&mut dyn Connection) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        if database != self.default_database && self.get_database(database)?.is_none() {
            return Ok(None);
        }
        inquire(self.database(database)?.into(), question).map(Some)
    }

    fn definition(&self, database: &str, table_name: &str, schema: InferredSchema) -> CatalogTable {
        let mut table = CatalogTable::default();
        table.is_inferred = true;
        table.columns =
            schema.columns.iter().map(|column| CatalogColumn::physical(&column.name, &column.ty)).collect();
        if !schema.primary_key.is_empty() {
            table.primary_key.insert(CatalogPrimaryKey::default()).columns = schema.primary_key;
        }
        table.options = self.written_login.clone();
        table.options.set("connector", "jdbc");
        table.options.set(URL.key, self.url_option(database));
        table.options.set(TABLE_NAME.key, as_literal(table_name));
        table
    }
}

impl Catalog for JdbcCatalog {
    fn default_database(&self) -> String {
        self.default_database.clone()
    }

    fn list_databases(&self) -> Result<Vec<String>> {
        inquire(self.database(&self.default_database)?.into(), |connection| connection.list_databases())
    }

    fn get_database(&self, database: &str) -> Result<Option<CatalogDatabase>> {
        // The default one may be one of the server's own, which are not listed.
        let exists =
            self.list_databases()?.iter().any(|name| name == database) || database == self.default_database;
        Ok(exists.then(CatalogDatabase::default))
    }

    fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let tables = self.ask(database, |connection| connection.list_tables())?.unwrap_or_default();
        Ok(tables.iter().map(|parts| parts.join(".")).collect())
    }

    /// A view of the database is a table here.
    fn list_views(&self, _database: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn get_table(&self, database: &str, name: &str) -> Result<Option<CatalogObject>> {
        let dialect = self.dialect;
        let name = name.to_owned();
        let tiny_int_one = tiny_int_one(&self.parameters);
        let found = self.ask(database, move |connection| {
            let tables = connection.list_tables()?;
            let by_full_name = tables.iter().find(|parts| parts.join(".") == name);
            let found =
                by_full_name.or_else(|| tables.iter().find(|parts| **parts == [DEFAULT_SCHEMA, &name]));
            let Some(parts) = found else { return Ok(None) };
            let table_name = parts.iter().map(|part| as_part_of_name(part, dialect)).join(".");
            let schema = connection.infer_schema(&TableName::new(&table_name, dialect)?, tiny_int_one)?;
            Ok(Some((table_name, schema)))
        })?;
        Ok(found.flatten().map(|(table_name, schema)| self.definition(database, &table_name, schema).into()))
    }
}

/// A URL as what comes before its `?`, and the rest.
fn split_at_parameters(url: &str) -> (&str, &str) {
    url.split_at(url.find('?').unwrap_or(url.len()))
}

/// A URL without parameters, as its server and any database.
fn split_database(url: &str) -> (&str, Option<String>) {
    let hosts = url.find("//").map_or(url.len(), |slashes| slashes + 2);
    let Some(slash) = url[hosts..].find('/') else { return (url, None) };
    let (server, database) = url.split_at(hosts + slash);
    let database = percent_decode_str(database.trim_matches('/')).decode_utf8_lossy();
    (server, (!database.is_empty()).then(|| database.into_owned()))
}

/// A name as a part of `table-name`. It has quotes only if it needs them, as Flink adds its own for MySQL.
fn as_part_of_name(name: &str, dialect: Dialect) -> String {
    let is_plain = match dialect {
        Dialect::Postgres => {
            !name.starts_with(|c: char| c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        }
        _ => !name.contains(['.', '`', '"']) && name.trim() == name,
    };
    if is_plain { name.to_owned() } else { dialect.quote(name) }
}
