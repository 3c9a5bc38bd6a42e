//! Apache Iceberg: the `iceberg` connector and the catalogs of that type.
//!
//! The `iceberg` crate parses and changes a table's metadata, and its lists of manifests. It is on another version of Arrow, so no
//! rows pass through it. From the bottom up:
//!
//! - [`model`] has types, partitions and manifests, and [`stores`] finds the files that they name.
//! - [`catalog`] finds a [`table`]'s metadata and replaces it, and [`snapshot`] makes what a commit adds.
//! - [`files`] reads and writes Parquet by field ids, and finds deleted rows.
//! - [`ddl`], [`source`], [`sink`] and [`maintenance`] are what SQL sees.

mod catalog;
mod ddl;
mod files;
mod maintenance;
pub(crate) mod model;
mod options;
mod sink;
mod snapshot;
mod source;
mod stores;
mod table;

use std::sync::Arc;

use tamias_runtime::Result;
use tamias_runtime::connector::{
    ClusterTable, ConnectorFactory, ConnectorRegistry, InferredSchema, TableContext, TableSink, TableSource,
};
use tamias_runtime::internal::ConnectorRegistryExt;
use tamias_runtime::internal::connector::cluster_path;
use tamias_runtime::options::Options;

use self::options::catalog::WAREHOUSE;
use self::options::{CATALOG_NAME, Declaration, HIDDEN_PARTITIONS, SOURCE_CATALOG};

pub(crate) fn register(registry: &mut ConnectorRegistry) {
    registry.register(Arc::new(Iceberg));
    registry.register_catalog_type(Arc::new(ddl::IcebergCatalogFactory));
}

struct Iceberg;

impl ConnectorFactory for Iceberg {
    fn identifier(&self) -> &str {
        "iceberg"
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        Ok(Arc::new(source::IcebergSource::new(Declaration::new(table)?, table.time_zone)?))
    }

    fn takes_conditions(&self, _options: &Options) -> bool {
        true
    }

    fn create_sink(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        Ok(Arc::new(sink::IcebergSink::new(Declaration::new(table)?, table.config)?))
    }

    fn infer_schema(&self, table: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        let Declaration { name, catalog, .. } = Declaration::new(table)?;
        let state = catalog::open(&catalog, None)?.load(&name, None)?.ok_or_else(|| name.missing())?;
        ddl::inferred_schema(&state.metadata).map(Some)
    }

    /// A table of a catalog goes to a cluster as one of the connector, which finds the same table.
    fn translate(&self, table: &mut ClusterTable) -> Result<()> {
        table.options.remove(SOURCE_CATALOG);
        table.options.remove(HIDDEN_PARTITIONS);
        table.set_default(CATALOG_NAME, "iceberg");
        let is_folder = table.options.text("uri").is_none();
        if let Some(warehouse) = table.options.text(WAREHOUSE).filter(|_| is_folder) {
            table.options.set(WAREHOUSE, cluster_path(warehouse)?);
        }
        let maintenance = &options::maintenance::ENABLED;
        if table.is_written && table.options.get(maintenance)? {
            table.warnings.push(format!(
                "Flink ignores `{}`, so the table needs a job that looks after it",
                maintenance.key
            ));
        }
        if table.is_written && table.lacks_checkpoints {
            table.warnings.push(
                "without checkpoints, Flink commits to an Iceberg table only when the input ends".to_owned(),
            );
        }
        Ok(())
    }
}
