//! The sources, sinks and formats of Tamias.
//!
//! [`register_builtin`] adds `filesystem`, `kafka`, `upsert-kafka`, `jdbc`, `mysql-cdc`, `postgres-cdc`, `datagen`,
//! `faker`, `iceberg`, `print`, `blackhole` and the sinks for Elasticsearch and OpenSearch to a registry.
//! A session does that for itself, but the connectors also work without SQL:
//!
//! ```
//! use std::time::Duration;
//!
//! use tamias_connectors::runtime::connector::{ConnectorRegistry, JobContext, ScanRequest, SourceEvent, TableContext};
//! use tamias_connectors::runtime::options::Options;
//! use tamias_connectors::runtime::types::{Field, TypeKind};
//!
//! let file = std::env::temp_dir().join(format!("visits-{}.csv", std::process::id()));
//! std::fs::write(&file, "City;Visits\nOslo;3\nLima;5\n")?;
//!
//! let mut connectors = ConnectorRegistry::default();
//! tamias_connectors::register_builtin(&mut connectors);
//! let columns = vec![Field::new("visits", TypeKind::Int.nullable())];
//! let options = Options::from_iter([("path", file.to_string_lossy()), ("format", "csv".into())]);
//! let config = Options::default();
//! let source = connectors.get("filesystem")?.create_source(&TableContext::new("t", &columns, &options, &config))?;
//!
//! let mut readers = source.open(&ScanRequest::new(columns), &JobContext::new("example"))?;
//! let mut rows = 0;
//! loop {
//!     match readers[0].poll(Duration::from_secs(1))? {
//!         SourceEvent::Rows(_, batch) => rows += batch.len(),
//!         SourceEvent::Finished => break,
//!         _ => {}
//!     }
//! }
//! assert_eq!(rows, 2);
//! std::fs::remove_file(file)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The features `parquet` and `avro` add those formats, `kafka` its two connectors, `postgres`, `mysql` and `sqlite`
//! the databases of `jdbc` and of the CDC sources, `elasticsearch`, `faker` and `iceberg` those connectors, and `s3` checkpoints and
//! tables in a bucket. All are on by default.

mod blackhole;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod cdc;
mod datagen;
mod db;
mod document;
#[cfg(feature = "elasticsearch")]
mod elasticsearch;
#[cfg(feature = "faker")]
mod faker;
mod filesystem;
#[cfg(feature = "sqlite")]
mod folder_catalog;
mod format;
mod generated;
#[cfg(any(feature = "elasticsearch", feature = "iceberg"))]
mod http;
#[cfg(feature = "iceberg")]
mod iceberg;
#[doc(hidden)]
pub mod internal;
mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod keystore;
mod migration;
mod options;
mod pattern;
mod print;
mod s3;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::Arc;

/// The traits that these connectors implement, and the types of their rows.
pub use tamias_runtime as runtime;
use tamias_runtime::connector::ConnectorRegistry;
use tamias_runtime::internal::ConnectorRegistryExt;

/// Adds the connectors of this crate to `registry`.
pub fn register_builtin(registry: &mut ConnectorRegistry) {
    registry.set_migration(&migration::FromFlink);
    registry.register(Arc::new(blackhole::Blackhole));
    registry.register(Arc::new(datagen::Datagen));
    registry.register(Arc::new(filesystem::Filesystem));
    registry.register(Arc::new(print::Print::default()));
    jdbc::register(registry);
    #[cfg(feature = "sqlite")]
    registry.register_catalog_type(Arc::new(folder_catalog::FolderCatalogFactory));
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    cdc::register(registry);
    #[cfg(feature = "kafka")]
    kafka::register(registry);
    #[cfg(feature = "elasticsearch")]
    elasticsearch::register(registry);
    #[cfg(feature = "iceberg")]
    iceberg::register(registry);
    #[cfg(feature = "faker")]
    registry.register(Arc::new(faker::Faker));
}
