//! `postgres-cdc`, which reads PostgreSQL through a logical replication slot and `pgoutput`.
//!
//! A query and the log both give each value as the text that the server prints for it, under the same settings.

mod catalog;
mod column;
mod connection;
mod follower;
#[cfg(any(test, feature = "fuzzing"))]
pub(super) mod invariants;
mod known_tables;
mod message;
mod options;
mod position;
mod publication;
mod slot;
mod start;
mod stream;
mod table;
mod waiting;

use std::sync::Arc;

use tamias_runtime::connector::{
    Acknowledger, ClusterTable, ConnectorFactory, InferredSchema, TableContext, TableSource,
};
use tamias_runtime::{Error, Result};

use self::column::Column;
use self::connection::PostgresConnection;
use self::follower::WalFollower;
use self::message::Message;
use self::options::{PostgresOptions, Startup};
use self::stream::{Confirmable, SlotAcknowledger};
use super::connections::cannot_connect;
use super::database::{Connection, Database, LogRequest, OpenLog, TableId};
use super::options::CaptureOptions;
use super::schema;
use super::source::CdcSource;
use crate::db::postgres::describe::describe_table;

pub(super) struct PostgresCdc;

impl ConnectorFactory for PostgresCdc {
    fn identifier(&self) -> &str {
        "postgres-cdc"
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        let mut capture = CaptureOptions::new(table)?;
        let options = PostgresOptions::new(table, &mut capture)?;
        options.warn_of_plugin(table.name);
        if capture.is_upsert && table.primary_key.is_empty() {
            return Err(Error::invalid_option(
                "`changelog-mode` is 'upsert', but the table has no primary key",
            )
            .help("declare one: PRIMARY KEY (..) NOT ENFORCED"));
        }
        Ok(Arc::new(CdcSource::new(
            Postgres { options: Arc::new(options), confirmable: Arc::default() },
            capture,
        )))
    }

    fn infer_schema(&self, table: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        let mut capture = CaptureOptions::new(table)?;
        let options = Arc::new(PostgresOptions::new(table, &mut capture)?);
        let database = Postgres { options, confirmable: Arc::default() };
        let mut connection = database.connect().map_err(|error| cannot_connect(database.address(), error))?;
        let client = database.options.settings.log_in()?;
        let describe = |connection: &mut PostgresConnection, table: &TableId| {
            let mut schema = describe_table(&client, Some(&table.schema), &table.name)?;
            // This leaves out generated columns, which the log lacks.
            let logged = connection.describe(table)?.map(|table| table.names()).unwrap_or_default();
            schema.columns.retain(|column| logged.contains(&column.name));
            Ok(schema)
        };
        schema::infer(&database, &mut connection, describe).map(Some)
    }

    fn translate(&self, table: &mut ClusterTable) -> Result<()> {
        super::options::translate(table)
    }
}

#[derive(Clone)]
struct Postgres {
    options: Arc<PostgresOptions>,
    confirmable: Arc<Confirmable>,
}

impl Database for Postgres {
    type Connection = PostgresConnection;
    type Column = Column;
    type Event = Message;
    /// The low 32 bits of its number.
    type Transaction = u32;
    type Follower = WalFollower;

    fn address(&self) -> &str {
        &self.options.address
    }

    fn log_name(&self) -> String {
        let PostgresOptions { address, user, slot, publication, startup, .. } = &*self.options;
        // A source that starts where its slot stands cannot do with another.
        let slot = if *startup == Startup::Committed { slot.as_str() } else { "" };
        format!("{address} {user} {slot} {}", publication.as_deref().unwrap_or_default())
    }

    fn selects(&self, table: &TableId) -> Result<bool> {
        let is_of_system = table.schema == "information_schema" || table.schema.starts_with("pg_");
        Ok(!is_of_system
            && self.options.schemas.matches(&table.schema)?
            && self.options.tables.matches(&table.name)?)
    }

    fn no_table_matches(&self) -> Error {
        let PostgresOptions { schemas, tables, .. } = &*self.options;
        Error::invalid_option(format!(
            "no table matches '{}' in a schema that matches '{}'",
            tables.text, schemas.text
        ))
        .help("check `database-name`, `schema-name` and `table-name`, which has no schema in it and matches no view")
    }

    fn connect(&self) -> Result<PostgresConnection> {
        PostgresConnection::new(self)
    }

    fn open_log(requests: &[LogRequest<Self>]) -> Result<OpenLog<Self>> {
        start::open_log(requests)
    }

    fn acknowledger(self: &Arc<Self>) -> Option<Box<dyn Acknowledger>> {
        Some(Box::new(SlotAcknowledger::new(&self.confirmable, self.options.checkpoints_delay)))
    }
}
