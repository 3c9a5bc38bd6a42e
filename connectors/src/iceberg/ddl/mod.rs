//! An Iceberg catalog as SQL sees it.

mod definition;
mod evolution;

use std::sync::Arc;
use std::time::Duration;

use iceberg::TableCreation;
use tamias_runtime::catalog::{Catalog, CatalogDatabase, CatalogObject, CatalogTable};
use tamias_runtime::connector::{CancelToken, JobContext};
use tamias_runtime::internal::catalog::{CatalogContext, CatalogFactory, TypeParser};
use tamias_runtime::internal::options::{as_literal, with_environment};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{OptionReader, Options};
use tamias_runtime::{Error, Result};

pub(super) use self::definition::{COMMIT_MARK_PREFIX, inferred_schema};
use self::definition::{Design, definition_of, not_for_a_table};
use super::catalog::{self, Properties, TableCatalog, TableName};
use super::options::catalog::{CatalogOptions, is_catalog_key};
use super::options::{
    CATALOG_DATABASE, CATALOG_NAME, CATALOG_TABLE, Declaration, HIDDEN_PARTITIONS, SOURCE_CATALOG,
    is_for_one_use,
};
use super::table::Table;

const COMMENT: &str = "comment";
/// How long `ALTER TABLE` retries its conflicts with a table's writers.
const ALTER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct IcebergCatalogFactory;

struct IcebergCatalog {
    name: String,
    tables: Arc<dyn TableCatalog>,
    options: CatalogOptions,
    /// The options as they were written, so that a table shows a `${env:NAME}` as that.
    written: Options,
    default_database: String,
    parse_type: TypeParser,
}

impl CatalogFactory for IcebergCatalogFactory {
    fn identifier(&self) -> &str {
        "iceberg"
    }

    fn create(&self, context: &CatalogContext<'_>, options: &OptionReader<'_>) -> Result<Arc<dyn Catalog>> {
        let mut written = Options::default();
        let mut resolved = Options::default();
        for (key, value) in options.entries().into_iter().filter(|(key, _)| *key != "type") {
            if is_catalog_key(key) {
                written.set(key, value);
                resolved.set(key, with_environment(key, value)?);
            }
        }
        let own = CatalogOptions::new(&resolved, context.session)?;
        for (key, _) in
            options.entries().into_iter().filter(|(key, _)| *key != "type" && !is_catalog_key(key))
        {
            warn(format!("the option `{key}` of the catalog `{}` has no effect", context.name));
        }
        Ok(Arc::new(IcebergCatalog {
            name: context.name.to_owned(),
            tables: catalog::open(&own, None)?,
            default_database: resolved.text("default-database").unwrap_or("default").to_owned(),
            options: own,
            written,
            parse_type: context.parse_type,
        }))
    }

    fn is_writable(&self) -> bool {
        true
    }
}

impl IcebergCatalog {
    /// The options by which the connector finds a table of this catalog, without the catalog's help.
    fn address(&self, name: &TableName) -> Options {
        let mut options = self.written.clone();
        options.set("connector", "iceberg");
        let names = [
            (SOURCE_CATALOG, &self.name),
            (CATALOG_NAME, &self.name),
            (CATALOG_DATABASE, &name.database),
            (CATALOG_TABLE, &name.table),
        ];
        options.extend(names.map(|(key, name)| (key, as_literal(name))));
        options
    }

    fn design(&self, object: &CatalogObject) -> Result<Design> {
        match object {
            CatalogObject::Table(table) => Design::of_definition(table, self.parse_type),
            _ => Err(Error::unsupported("a view in an Iceberg catalog").help("use CREATE TEMPORARY VIEW")),
        }
    }

    fn creation(&self, name: &TableName, object: &CatalogObject) -> Result<TableCreation> {
        self.design(object)?.into_creation(name, &self.options)
    }

    fn alter(&self, name: &TableName, object: &CatalogObject, renamed: Option<(&str, &str)>) -> Result<()> {
        let design = self.design(object)?;
        let address = self.address(name);
        let is_foreign = |(key, value): &(&str, &str)| {
            is_catalog_key(key)
                && ![HIDDEN_PARTITIONS, "property-version"].contains(key)
                && address.text(key) != Some(value)
        };
        if let CatalogObject::Table(table) = object
            && let Some((key, _)) = table.options.iter().find(is_foreign)
        {
            return Err(not_for_a_table(key));
        }
        let mut table =
            Table::load(self.tables.clone(), name, &CancelToken::default())?.ok_or_else(|| name.missing())?;
        table.check_is_understood()?;
        let schema_id = table.state.metadata.current_schema_id();
        table.commit(ALTER_TIMEOUT, |table, _| match evolution::propose(&table.state, &design, renamed)? {
            Some(_) if table.state.metadata.current_schema_id() != schema_id => {
                Err(Error::invalid_query(format!("the columns of `{name}` have been altered meanwhile"))
                    .help("try again"))
            }
            proposal => Ok(proposal),
        })
    }
}

impl Catalog for IcebergCatalog {
    fn default_database(&self) -> String {
        self.default_database.clone()
    }

    fn list_databases(&self) -> Result<Vec<String>> {
        self.tables.list_databases()
    }

    fn get_database(&self, database: &str) -> Result<Option<CatalogDatabase>> {
        Ok(self.tables.database(database)?.map(|mut properties| {
            let mut definition = CatalogDatabase::default();
            definition.comment = properties.remove(COMMENT);
            definition.options = properties.into_iter().collect();
            definition
        }))
    }

    fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        self.tables.list_tables(database)
    }

    fn list_views(&self, _database: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn get_table(&self, database: &str, name: &str) -> Result<Option<CatalogObject>> {
        let name = TableName::new(database, name);
        match self.tables.load(&name, None)? {
            Some(state) => Ok(Some(definition_of(&state.metadata, self.address(&name))?.into())),
            None if name.table.contains('$') => {
                Err(Error::unsupported(format!("the metadata table `{}`", name.table))
                    .help("look at a table's snapshots and files with pyiceberg or DuckDB"))
            }
            None => Ok(None),
        }
    }

    fn create_database(&self, name: &str, database: CatalogDatabase) -> Result<()> {
        self.tables.create_database(name, properties_of(&database))
    }

    fn alter_database(&self, name: &str, database: CatalogDatabase) -> Result<()> {
        let new = properties_of(&database);
        let old = self.tables.database(name)?.unwrap_or_default();
        let removals = old.keys().filter(|key| !new.contains_key(*key)).cloned().collect();
        let updates = new.into_iter().filter(|(key, value)| old.get(key) != Some(value)).collect();
        self.tables.alter_database(name, updates, removals)
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        for table in self.tables.list_tables(name)? {
            self.drop_table(name, &table)?;
        }
        self.tables.drop_database(name)
    }

    /// As in Flink, a `hadoop` catalog makes a database's folder with its first table.
    fn takes_unknown_databases(&self) -> bool {
        true
    }

    fn preview_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<CatalogObject> {
        let name = TableName::new(database, name);
        let definition: CatalogTable =
            definition::preview(self.creation(&name, &object)?, self.address(&name))?;
        Ok(definition.into())
    }

    fn create_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        let name = TableName::new(database, name);
        self.tables.create(&name, self.creation(&name, &object)?)
    }

    fn alter_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        self.alter(&TableName::new(database, name), &object, None)
    }

    fn rename_column(
        &self,
        database: &str,
        name: &str,
        from: &str,
        to: &str,
        object: CatalogObject,
    ) -> Result<()> {
        self.alter(&TableName::new(database, name), &object, Some((from, to)))
    }

    /// As in Flink, the old table goes with its rows.
    fn replace_table(&self, database: &str, name: &str, object: CatalogObject) -> Result<()> {
        let name = TableName::new(database, name);
        let creation = self.creation(&name, &object)?;
        self.tables.drop_table(&name)?;
        self.tables.create(&name, creation)
    }

    fn rename_table(&self, database: &str, name: &str, new_name: &str) -> Result<()> {
        self.tables.rename(&TableName::new(database, name), new_name)
    }

    fn drop_table(&self, database: &str, name: &str) -> Result<()> {
        self.tables.drop_table(&TableName::new(database, name))
    }
}

/// The table that a job reads or writes. As in Flink, one that is declared by `'connector' = 'iceberg'` is created if it is missing.
pub(super) fn open_table(declaration: &Declaration, job: &JobContext) -> Result<Table> {
    let name = &declaration.name;
    let tables = catalog::open(&declaration.catalog, Some(&job.cancel))?;
    let load = || Table::load(tables.clone(), name, &job.cancel);
    if let Some(table) = load()? {
        return Ok(table);
    }
    if declaration.options.text(SOURCE_CATALOG).is_some() {
        return Err(name.missing());
    }
    let creation = Design {
        columns: declaration.columns.iter().map(|column| (column.clone(), None)).collect(),
        primary_key: declaration.primary_key.clone(),
        partition_keys: declaration.partition_keys.clone(),
        options: declaration
            .options
            .iter()
            .filter(|(key, _)| !is_catalog_key(key) && !is_for_one_use(key))
            .collect(),
    }
    .into_creation(name, &declaration.catalog)?;
    // Either may fail because another job has been quicker.
    if tables.database(&name.database)?.is_none()
        && let Err(error) = tables.create_database(&name.database, Properties::new())
    {
        tables.database(&name.database)?.ok_or(error)?;
    }
    let created = tables.create(name, creation);
    if created.is_ok() {
        tracing::info!("job `{}` has created the Iceberg table `{name}`", job.name);
    }
    load()?.ok_or_else(|| created.err().unwrap_or_else(|| name.missing()))
}

fn properties_of(database: &CatalogDatabase) -> Properties {
    let comment = database.comment.iter().map(|comment| (COMMENT, comment.as_str()));
    database.options.iter().chain(comment).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
