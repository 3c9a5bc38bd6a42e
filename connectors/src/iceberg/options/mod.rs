//! The options of catalogs and tables, by the names that Iceberg's connector for Flink has for them.
//!
//! A table may have any option, since it keeps those that it does not know as its properties.

pub(super) mod catalog;
pub(super) mod maintenance;
pub(super) mod read;
pub(super) mod write;

use tamias_runtime::connector::TableContext;
use tamias_runtime::internal::options::{OptionReaderExt, likely_meant};
use tamias_runtime::internal::warnings::warn_once;
use tamias_runtime::options::{OptionReader, Options, parse};
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use self::catalog::{CatalogOptions, is_catalog_key};
use self::maintenance::MaintenanceOptions;
use self::read::ReadOptions;
use self::write::WriteOptions;
use super::catalog::TableName;

pub(super) const CATALOG_NAME: &str = "catalog-name";
pub(super) const CATALOG_DATABASE: &str = "catalog-database";
pub(super) const CATALOG_TABLE: &str = "catalog-table";
/// Marks the definition that a catalog gives of its table, and any that is `LIKE` it.
pub(super) const SOURCE_CATALOG: &str = "src-catalog";
/// Marks that definition too, if the table has a key and partitions that `PARTITIONED BY` cannot show.
pub(super) const HIDDEN_PARTITIONS: &str = "src-hidden-partitions";
pub(super) const BRANCH: &str = "branch";

/// Options that would change what is read or written, and are not built. Each has what to do instead.
const NOT_BUILT: [(&str, &str); 5] = [
    ("watermark-column", "declare a WATERMARK, in a temporary table that is LIKE this one"),
    ("limit", "use LIMIT"),
    ("encryption.key-id", "have the bucket encrypt its objects"),
    ("dynamic-record-generator-impl", "write each table by an INSERT of its own"),
    ("cherry-pick-snapshot-id", "do that with another engine"),
];

/// A table's definition, checked. One definition serves for reading and for writing.
pub(super) struct Declaration {
    pub(super) name: TableName,
    pub(super) catalog: CatalogOptions,
    pub(super) columns: Vec<Field>,
    pub(super) primary_key: Vec<String>,
    pub(super) partition_keys: Vec<String>,
    /// All its options, with any hints.
    pub(super) options: Options,
}

impl Declaration {
    pub(super) fn new(table: &TableContext<'_>) -> Result<Self> {
        let options: Options = table.options.entries().into_iter().collect();
        check_table_options(&options)?;
        let database = options.text(CATALOG_DATABASE).map_or_else(|| own_database(table), Ok)?;
        Ok(Self {
            name: TableName::new(database, options.text(CATALOG_TABLE).unwrap_or(table.name)),
            catalog: CatalogOptions::new(&options, table.config)?,
            columns: table.columns.to_vec(),
            primary_key: table.primary_key.to_vec(),
            partition_keys: table.partition_keys.to_vec(),
            options,
        })
    }
}

/// Refuses a bad value and what is not built, and warns of what looks like a typo.
pub(super) fn check_table_options(options: &Options) -> Result<()> {
    if let Some((key, remedy)) = NOT_BUILT.iter().find(|(key, _)| options.text(key).is_some()) {
        return Err(Error::unsupported(format!("the option `{key}` of an Iceberg table")).help(*remedy));
    }
    let reader = OptionReader::new(options);
    ReadOptions::new(&reader)?;
    WriteOptions::new(&reader)?;
    MaintenanceOptions::new(&reader)?;
    let known = reader.asked();
    for key in reader.unread().into_iter().filter(|key| !is_catalog_key(key)) {
        if let Some(meant) = likely_meant(key, &known) {
            warn_once(format!("the option `{key}` has no effect; did you mean `{meant}`?"));
        }
    }
    Ok(())
}

/// Refuses what is not built, and does not keep a table from being read.
pub(super) fn check_for_writing(options: &Options) -> Result<()> {
    let key = "write.location-provider.impl";
    match options.text(key) {
        Some(_) => Err(Error::unsupported(format!("the option `{key}` of an Iceberg table"))
            .help("give `write.data.path`")),
        None => Ok(()),
    }
}

/// The database that a table of the connector is declared in.
fn own_database<'a>(table: &TableContext<'a>) -> Result<&'a str> {
    let path = table.path.strip_suffix(table.name).and_then(|path| path.strip_suffix('.')?.split_once('.'));
    match path {
        None => Ok("default"),
        Some((_, database)) if !database.contains('.') => Ok(database),
        Some(_) => Err(Error::invalid_option(format!("`{}` needs `{CATALOG_DATABASE}`", table.path))
            .help("the name of its catalog or of its database has a dot")),
    }
}

/// Whether an option of a table is about one use of it, and so is not kept as a property when a job creates the table.
pub(super) fn is_for_one_use(key: &str) -> bool {
    let nothing = Options::default();
    let reader = OptionReader::new(&nothing);
    _ = ReadOptions::new(&reader);
    reader.asked().iter().any(|asked| asked == key) || write::FOR_ONE_USE.contains(&key)
}

fn not_negative(text: &str) -> Result<u64, String> {
    parse::integer(text)
}
