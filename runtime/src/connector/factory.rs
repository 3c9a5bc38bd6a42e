//! How a table's definition becomes a source or a sink, and how a connector is found by its name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::migration::Migration;
use super::{ClusterTable, TableSink, TableSource};
use crate::catalog::CatalogFactory;
use crate::options::{OptionReader, Options};
use crate::time::TimeZone;
use crate::types::Field;
use crate::{Error, Result};

/// Makes the sources and sinks of the tables whose `'connector'` option is its identifier.
pub trait ConnectorFactory: Send + Sync {
    /// The value of `'connector'` that selects this factory.
    fn identifier(&self) -> &str;

    /// A source for the table. Options that it does not read are refused afterwards.
    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        let name = table.name;
        let connector = self.identifier();
        Err(Error::invalid_query(format!("cannot read `{name}`: the `{connector}` connector is only a sink")))
    }

    /// Whether the source of a table with these options makes use of [`ScanRequest::conditions`](super::ScanRequest::conditions). If so, a job's scans
    /// of the table share a source only where their conditions are equal.
    fn takes_conditions(&self, _options: &Options) -> bool {
        false
    }

    /// A sink for the table. Options that it does not read are refused afterwards.
    fn create_sink(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        let name = table.name;
        let connector = self.identifier();
        Err(Error::invalid_query(format!(
            "cannot write to `{name}`: the `{connector}` connector is only a source"
        )))
    }

    /// The columns of a table that is declared without any, as its system has them. By default it is `None`, which says that
    /// the connector cannot tell.
    ///
    /// This is the one method that may look outside the process. It is called when a statement first uses the table, so it
    /// should read little, and fail rather than wait. `table` has no columns, but has any keys that were declared.
    fn infer_schema(&self, _table: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        Ok(None)
    }

    /// Puts the options of a table into the terms of Flink's connector of the same identifier, when a job is sent to a
    /// cluster. Flink names most options that it does not know, so this is for those that it would ignore or take otherwise:
    /// change them, or fail. By default they are sent as they are.
    fn translate(&self, _table: &mut ClusterTable) -> Result<()> {
        Ok(())
    }
}

/// A table as its connector sees it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TableContext<'a> {
    /// The table's name, for messages.
    pub name: &'a str,
    /// Its full name, as `catalog.database.table`.
    pub path: &'a str,
    /// The physical columns: neither computed nor metadata.
    pub columns: &'a [Field],
    /// The name and the key of each metadata column.
    pub metadata_columns: &'a [(String, String)],
    /// The names of the primary key's columns; empty without one.
    pub primary_key: &'a [String],
    /// The names in `PARTITIONED BY`.
    pub partition_keys: &'a [String],
    /// The `WITH` clause, with hints applied and `${env:NAME}` replaced.
    pub options: OptionReader<'a>,
    /// The session's configuration.
    pub config: &'a Options,
    /// The session's time zone.
    pub time_zone: TimeZone,
}

impl<'a> TableContext<'a> {
    /// A table without keys, in UTC. The other fields can be set afterwards.
    pub fn new(name: &'a str, columns: &'a [Field], options: &'a Options, config: &'a Options) -> Self {
        let options = OptionReader::new(options);
        Self {
            name,
            path: name,
            columns,
            metadata_columns: &[],
            primary_key: &[],
            partition_keys: &[],
            options,
            config,
            time_zone: TimeZone::UTC,
        }
    }
}

/// What [`ConnectorFactory::infer_schema`] has found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct InferredSchema {
    /// The physical columns.
    pub columns: Vec<Field>,
    /// The names of the primary key's columns; empty without one. A key that the table declares takes its place.
    pub primary_key: Vec<String>,
    /// The names for `PARTITIONED BY`, unless the table declares that.
    pub partition_keys: Vec<String>,
}

impl InferredSchema {
    /// A schema without keys. The other fields can be set afterwards.
    pub fn new(columns: Vec<Field>) -> Self {
        Self { columns, primary_key: Vec::new(), partition_keys: Vec::new() }
    }
}

/// The connectors that a session knows.
#[derive(Clone, Default)]
pub struct ConnectorRegistry(Factories);

#[derive(Clone, Default)]
struct Factories {
    connectors: BTreeMap<String, Arc<dyn ConnectorFactory>>,
    unlisted: BTreeSet<String>,
    catalog_types: BTreeMap<String, Arc<dyn CatalogFactory>>,
    migration: Option<&'static dyn Migration>,
}

impl ConnectorRegistry {
    /// Adds a connector, replacing any with the same identifier.
    pub fn register(&mut self, factory: Arc<dyn ConnectorFactory>) {
        self.0.connectors.insert(factory.identifier().to_owned(), factory);
    }

    /// The connector with this identifier.
    pub fn get(&self, identifier: &str) -> Result<&Arc<dyn ConnectorFactory>> {
        self.0.connectors.get(identifier).ok_or_else(|| {
            let listed = self.0.connectors.keys().filter(|name| !self.0.unlisted.contains(*name));
            let known: Vec<&str> = listed.map(String::as_str).collect();
            Error::unsupported(format!("there is no connector `{identifier}`"))
                .help(format!("the connectors are {}", known.join(", ")))
                .suggest(identifier, known)
        })
    }
}

/// What the other crates need of a [`ConnectorRegistry`].
pub trait ConnectorRegistryExt {
    /// All connectors, by identifier.
    fn factories(&self) -> impl Iterator<Item = &Arc<dyn ConnectorFactory>>;

    /// Adds a connector that users do not name themselves, so that no error offers it.
    fn register_unlisted(&mut self, factory: Arc<dyn ConnectorFactory>);

    /// Adds a type of catalog, replacing any with the same identifier.
    fn register_catalog_type(&mut self, factory: Arc<dyn CatalogFactory>);

    /// All types of catalog, by identifier.
    fn catalog_types(&self) -> impl Iterator<Item = &Arc<dyn CatalogFactory>>;

    /// Says who knows the older spellings of these connectors.
    fn set_migration(&mut self, migration: &'static dyn Migration);

    /// Who knows them, if anyone does.
    fn migration(&self) -> Option<&'static dyn Migration>;
}

impl ConnectorRegistryExt for ConnectorRegistry {
    fn factories(&self) -> impl Iterator<Item = &Arc<dyn ConnectorFactory>> {
        self.0.connectors.values()
    }

    fn register_unlisted(&mut self, factory: Arc<dyn ConnectorFactory>) {
        self.0.unlisted.insert(factory.identifier().to_owned());
        self.register(factory);
    }

    fn register_catalog_type(&mut self, factory: Arc<dyn CatalogFactory>) {
        self.0.catalog_types.insert(factory.identifier().to_owned(), factory);
    }

    fn catalog_types(&self) -> impl Iterator<Item = &Arc<dyn CatalogFactory>> {
        self.0.catalog_types.values()
    }

    fn set_migration(&mut self, migration: &'static dyn Migration) {
        self.0.migration = Some(migration);
    }

    fn migration(&self) -> Option<&'static dyn Migration> {
        self.0.migration
    }
}
