//! What a source reads or a sink writes, in the terms of an identity.

use std::path::PathBuf;

use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::internal::graph::{Term, digest};
use tamias_runtime::options::{Options, local_path};

use super::expressions::{listed, print};
use super::fingerprint::public_options;
use crate::logical::TableReference;
use crate::stream::Subject;

const ICEBERG: &str = "iceberg";

#[derive(Default)]
pub(super) struct Endpoint {
    pub(super) name: Option<Term>,
    pub(super) connector: String,
    /// Tells apart several uses of one table.
    pub(super) variant: String,
}

impl Endpoint {
    pub(super) fn of(subject: &Subject) -> Result<Self> {
        Ok(match subject {
            Subject::Table { table, filters } => {
                let filters: Vec<String> = filters.iter().map(print).try_collect()?;
                Self {
                    name: Some(Term::plain(&table.id.parts().join("."))),
                    connector: table.options().text("connector").unwrap_or_default().to_owned(),
                    variant: digest(public_options(&table.hinted).into_iter().chain(filters)),
                }
            }
            Subject::Values(rows) => {
                let rows: Vec<String> = rows.iter().map(|row| listed(row, print)).try_collect()?;
                Self { name: Some(Term::new("VALUES", rows)), ..Self::default() }
            }
            Subject::SourceChangelog | Subject::None => Self::default(),
        })
    }
}

/// A digest of the options by which connectors say where a table lies. A URL's parameters only say how it is reached.
pub(super) fn address_of(table: &TableReference) -> String {
    let options = with_own_names(table).without_secrets();
    let keys = match options.text("connector") {
        Some(ICEBERG) => ["warehouse", "uri", "base-namespace", "catalog-database", "catalog-table"],
        _ if has_index(&options) => ["path", "hosts", "index", "topic", "properties.bootstrap.servers"],
        _ => ["path", "url", "table-name", "topic", "properties.bootstrap.servers"],
    };
    let place = |key| {
        options.text(key).unwrap_or_default().split('?').next().unwrap_or_default().trim_end_matches('/')
    };
    digest(keys.map(place))
}

/// A digest of the name of a table's folder, its table in a database, its index or its topic.
pub(super) fn outside_name_of(table: &TableReference) -> String {
    let options = with_own_names(table);
    let last_part = |key| {
        options.text(key).unwrap_or_default().trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    };
    let name = match options.text("connector") {
        Some(ICEBERG) => "catalog-table",
        _ if has_index(&options) => "index",
        _ => "table-name",
    };
    digest(["path", name, "topic"].map(last_part))
}

/// Where a table of the `iceberg` connector lies, however its folder is spelled. Servers are not told apart, as one may have many names.
pub(crate) fn iceberg_place_of(table: &TableReference) -> Option<(Option<PathBuf>, [String; 2])> {
    let options = with_own_names(table);
    options.text("connector").filter(|connector| *connector == ICEBERG)?;
    let folder = options.text("warehouse").filter(|_| options.text("uri").is_none()).map(|text| {
        let real = local_path(text).ok().and_then(|path| path.canonicalize().ok());
        real.unwrap_or_else(|| text.split_once("://").map_or(text, |(_, rest)| rest).into())
    });
    Some((
        folder,
        ["catalog-database", "catalog-table"].map(|key| options.text(key).unwrap_or_default().to_owned()),
    ))
}

/// A table's options. Unless they name another, a table of the `iceberg` connector stands for the one with its own names.
fn with_own_names(table: &TableReference) -> Options {
    let mut options = table.options();
    for (key, name) in [("catalog-database", &table.id.path.database), ("catalog-table", &table.id.name)] {
        if options.text("connector") == Some(ICEBERG) && options.text(key).is_none() {
            options.set(key, name);
        }
    }
    options
}

/// Whether the table is an index of Elasticsearch or OpenSearch. The digests of all other tables leave out the options that say where that is.
fn has_index(options: &Options) -> bool {
    options
        .text("connector")
        .is_some_and(|name| name.starts_with("elasticsearch-") || name.starts_with("opensearch"))
}
