//! The `jdbc` connector: tables in PostgreSQL, MySQL, MariaDB and SQLite, through the clients of [`db`](crate::db).
//!
//! Scans, lookups and the sink are written once, against the traits in [`database`]. A [`session`] runs each connection
//! on a thread of its own, so that no client can keep a job from being cancelled.
#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres", feature = "sqlite")),
    allow(dead_code, reason = "some of the shared code serves only one database")
)]

mod catalog;
mod database;
mod filter;
mod inquiry;
mod layout;
mod lookup;
#[cfg(feature = "mysql")]
mod mysql;
mod options;
#[cfg(feature = "postgres")]
mod postgres;
mod refusal;
mod scan;
mod session;
mod sink;
mod source;
mod split;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tamias_runtime::connector::{
    ConnectorFactory, ConnectorRegistry, InferredSchema, TableContext, TableSink, TableSource,
};
use tamias_runtime::internal::ConnectorRegistryExt;
use tamias_runtime::options::Options;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use self::catalog::JdbcCatalogFactory;
use self::database::Database;
use self::inquiry::{inquire, tiny_int_one};
use self::options::{JdbcOptions, PUSHES_FILTERS, URL};
use self::sink::JdbcSink;
use self::source::JdbcSource;
use crate::db::dialect::Dialect;
use crate::db::schema::TableName;
use crate::db::url::Login;

pub(crate) fn register(registry: &mut ConnectorRegistry) {
    registry.register(Arc::new(Jdbc));
    registry.register_catalog_type(Arc::new(JdbcCatalogFactory));
}

struct Jdbc;

impl ConnectorFactory for Jdbc {
    fn identifier(&self) -> &str {
        "jdbc"
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        Ok(Arc::new(JdbcSource(Arc::new(JdbcTable::new(table)?))))
    }

    fn takes_conditions(&self, options: &Options) -> bool {
        options.get(&PUSHES_FILTERS) == Ok(true)
    }

    fn create_sink(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        Ok(Arc::new(JdbcSink::new(JdbcTable::new(table)?)?))
    }

    fn infer_schema(&self, table: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        let tiny_int_one = tiny_int_one(&table.options.get(&URL)?);
        let JdbcTable { database, remote, .. } = JdbcTable::new(table)?;
        inquire(database.into(), move |connection| connection.infer_schema(&remote, tiny_int_one)).map(Some)
    }
}

/// A table's definition, checked. One definition serves for reading and for writing.
struct JdbcTable {
    /// The table's name in the catalog, for messages.
    name: String,
    dialect: Dialect,
    database: Box<dyn Database>,
    remote: TableName,
    columns: Vec<Field>,
    /// The positions of the primary key's columns.
    key: Vec<usize>,
    options: JdbcOptions,
    /// Once the database has answered, a failure to connect is an outage rather than a mistake.
    has_connected: AtomicBool,
}

impl JdbcTable {
    fn new(table: &TableContext<'_>) -> Result<Self> {
        let url = table.options.get(&URL)?;
        let options = JdbcOptions::new(&table.options)?;
        let (dialect, address) = Dialect::of(&url)?;
        table.columns.iter().try_for_each(|column| dialect.check_type(column))?;
        if !table.partition_keys.is_empty() {
            return Err(Error::unsupported("PARTITIONED BY on a `jdbc` table")
                .help("leave it out; `scan.partition.column` divides a scan"));
        }
        let position = |name: &String| table.columns.iter().position(|column| column.name == *name);
        Ok(Self {
            name: table.name.to_owned(),
            dialect,
            database: database(dialect, address, options.login.as_ref(), table.time_zone)?,
            remote: TableName::new(&options.table_name, dialect)?,
            columns: table.columns.to_vec(),
            key: table.primary_key.iter().filter_map(position).collect(),
            options,
            has_connected: AtomicBool::new(false),
        })
    }
}

/// `address` is what follows the scheme in the URL.
#[allow(unused_variables, unreachable_patterns, reason = "they depend on the features")]
fn database(
    dialect: Dialect,
    address: &str,
    login: Option<&Login>,
    zone: TimeZone,
) -> Result<Box<dyn Database>> {
    match dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => Ok(Box::new(crate::db::postgres::Settings::new(address, login, zone)?)),
        #[cfg(feature = "mysql")]
        Dialect::MySql | Dialect::MariaDb => {
            Ok(Box::new(crate::db::mysql::Settings::new(dialect, address, login, zone)?))
        }
        #[cfg(feature = "sqlite")]
        Dialect::Sqlite => Ok(Box::new(sqlite::Settings::new(address, login)?)),
        _ => Err(Error::unsupported(format!("{dialect} in this build"))
            .help(format!("build `tamias-connectors` with the feature `{}`", dialect.feature()))),
    }
}
