//! The `kafka` and `upsert-kafka` connectors, on librdkafka.
//!
//! They differ only in what a message means: under `upsert-kafka` its key is the primary key, and a null value deletes.

mod client;
mod cluster;
mod headers;
mod infer;
mod layout;
mod offset_list;
mod properties;
mod property_names;
mod security;
mod sink;
mod source;
#[cfg(test)]
mod tests;
mod topics;

use std::sync::Arc;

use tamias_runtime::connector::{
    ClusterTable, ConnectorFactory, ConnectorRegistry, InferredSchema, TableContext, TableSink, TableSource,
};
use tamias_runtime::{Error, Result};

use self::layout::Layout;
use self::properties::Properties;
use self::property_names::Role;
use self::sink::{KafkaSink, SinkOptions};
use self::source::{KafkaSource, SourceOptions};
use self::topics::Topics;

pub(crate) fn register(registry: &mut ConnectorRegistry) {
    registry.register(Arc::new(Kafka { is_upsert: false }));
    registry.register(Arc::new(Kafka { is_upsert: true }));
}

struct Kafka {
    is_upsert: bool,
}

impl ConnectorFactory for Kafka {
    fn identifier(&self) -> &str {
        if self.is_upsert { "upsert-kafka" } else { "kafka" }
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        Ok(Arc::new(KafkaSource::new(KafkaTable::new(table, self.is_upsert, Role::Source)?)?))
    }

    fn create_sink(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        Ok(Arc::new(KafkaSink::new(KafkaTable::new(table, self.is_upsert, Role::Sink)?)?))
    }

    fn infer_schema(&self, table: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        infer::infer_schema(table, self.is_upsert).map(Some)
    }

    fn translate(&self, table: &mut ClusterTable) -> Result<()> {
        cluster::translate(table)
    }
}

/// A table's definition, checked. One definition serves for reading and for writing.
struct KafkaTable {
    name: String,
    topics: Topics,
    properties: Properties,
    layout: Layout,
    source: SourceOptions,
    sink: SinkOptions,
}

impl KafkaTable {
    fn new(table: &TableContext<'_>, is_upsert: bool, role: Role) -> Result<Self> {
        if !table.partition_keys.is_empty() {
            return Err(Error::invalid_query(format!(
                "the Kafka table `{}` cannot be PARTITIONED BY",
                table.name
            ))
            .help("the key of a message chooses its partition"));
        }
        let topics = Topics::new(&table.options)?;
        Ok(Self {
            name: table.name.to_owned(),
            properties: Properties::new(&table.options, role)?,
            layout: Layout::new(table, is_upsert, topics.single())?,
            source: SourceOptions::new(&table.options, is_upsert)?,
            sink: SinkOptions::new(&table.options, is_upsert)?,
            topics,
        })
    }
}

/// A list option, as Flink reads one: with `;` between its items, which may be in quotes.
fn parse_list(text: &str) -> Result<Vec<String>, String> {
    let bare = |item: &str| {
        let unquoted =
            ['\'', '"'].into_iter().find_map(|quote| item.strip_prefix(quote)?.strip_suffix(quote));
        unquoted.unwrap_or(item).to_owned()
    };
    let items: Vec<_> = text.split(';').map(str::trim).filter(|item| !item.is_empty()).map(bare).collect();
    if items.is_empty() { Err("one or more names, with `;` between them".to_owned()) } else { Ok(items) }
}
