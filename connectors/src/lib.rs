//! The sources, sinks and formats of Tamias.
//!
//! [`register_builtin`] adds `filesystem`, `kafka`, `upsert-kafka`, `jdbc`, `datagen`, `print` and `blackhole` to a
//! registry. A session does that for itself, but the connectors also work without SQL:
//!
//! ```
//! use std::time::Duration;
//!
//! use tamias_runtime::connector::{ConnectorRegistry, JobContext, ScanRequest, SourceEvent, TableContext};
//! use tamias_runtime::options::Options;
//! use tamias_runtime::types::{Field, TypeKind};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("a.csv"), "City;Visits\nOslo;3\nLima;5\n")?;
//!
//! let mut connectors = ConnectorRegistry::default();
//! tamias_connectors::register_builtin(&mut connectors);
//! let columns = vec![Field::new("visits", TypeKind::Int.nullable())];
//! let options = Options::from_iter([("path", folder.path().to_string_lossy()), ("format", "csv".into())]);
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
//! # Ok(())
//! # }
//! ```
//!
//! The features `parquet` and `avro` add those formats, `kafka` its two connectors, and `postgres`, `mysql` and `sqlite`
//! the databases of `jdbc`. All are on by default.

mod blackhole;
mod datagen;
mod document;
mod filesystem;
mod format;
mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
mod pattern;
mod print;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tamias_runtime::connector::ConnectorRegistry;
use tamias_runtime::options::{ConfigOption, parse};

pub use self::document::Document;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use self::format::invariants::{check_avro, check_decoder};
pub use self::print::{PrintTarget, print_to};

/// Adds the connectors of this crate to `registry`.
pub fn register_builtin(registry: &mut ConnectorRegistry) {
    registry.register(Arc::new(blackhole::Blackhole));
    registry.register(Arc::new(datagen::Datagen));
    registry.register(Arc::new(filesystem::Filesystem));
    registry.register(Arc::new(print::Print::default()));
    jdbc::register(registry);
    #[cfg(feature = "kafka")]
    kafka::register(registry);
}

const SINK_PARALLELISM: ConfigOption<usize> = ConfigOption {
    key: "sink.parallelism",
    default: None,
    parse: parse::positive,
    doc: "The number of writers. By default, that of the sink's input.",
};
