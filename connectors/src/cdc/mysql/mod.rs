//! `mysql-cdc`, which reads MySQL and MariaDB as a replica does.
//!
//! The binary log has rows by position and with few facts about their types. So a source keeps the [`definitions`] of its
//! tables as they are at its position, and follows the log's [`ddl`] to change them.

mod column;
mod connection;
mod ddl;
mod definitions;
mod events;
mod follower;
mod geometry;
mod gtid;
mod history;
#[cfg(any(test, feature = "fuzzing"))]
pub(super) mod invariants;
mod json;
mod mapped_tables;
mod open_transaction;
mod options;
mod position;
mod query;
mod row_image;
mod server;
mod start;
mod stream;
mod table_map;

use std::sync::Arc;

use parking_lot::Mutex;
use tamias_runtime::connector::{ClusterTable, ConnectorFactory, InferredSchema, TableContext, TableSource};
use tamias_runtime::{Error, Result};

use self::column::Column;
use self::connection::{MySqlConnection, OffsetSamples};
use self::events::{Event, Transaction};
use self::follower::BinlogFollower;
use self::options::MySqlOptions;
use super::connections::cannot_connect;
use super::database::{Database, LogRequest, OpenLog, TableId};
use super::options::CaptureOptions;
use super::schema;
use super::source::CdcSource;
use crate::db::mysql::describe::{TinyIntOne, describe_table};

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

pub(super) struct MySqlCdc;

impl ConnectorFactory for MySqlCdc {
    fn identifier(&self) -> &str {
        "mysql-cdc"
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        let mut capture = CaptureOptions::new(table)?;
        let options = MySqlOptions::new(table, &mut capture)?;
        Ok(Arc::new(CdcSource::new(MySql { options, samples: Arc::default() }, capture)))
    }

    fn infer_schema(&self, table: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        let options = MySqlOptions::new(table, &mut CaptureOptions::new(table)?)?;
        let database = MySql { options, samples: Arc::default() };
        let describe = |connection: &mut MySqlConnection, table: &TableId| {
            describe_table(&mut connection.conn, Some(&table.schema), &table.name, TinyIntOne::Boolean)
        };
        let mut connection = database.connect().map_err(|error| cannot_connect(database.address(), error))?;
        schema::infer(&database, &mut connection, describe).map(Some)
    }

    fn translate(&self, table: &mut ClusterTable) -> Result<()> {
        super::options::translate(table)
    }
}

struct MySql {
    options: MySqlOptions,
    samples: Arc<Mutex<OffsetSamples>>,
}

impl MySql {
    fn selects_database(&self, name: &str) -> Result<bool> {
        Ok(!SYSTEM_DATABASES.contains(&name) && self.options.databases.matches(name)?)
    }
}

impl Database for MySql {
    type Connection = MySqlConnection;
    type Column = Column;
    type Event = Event;
    type Transaction = Transaction;
    type Follower = BinlogFollower;

    fn address(&self) -> &str {
        &self.options.address
    }

    fn log_name(&self) -> String {
        format!("{} {}", self.options.address, self.options.user)
    }

    fn selects(&self, table: &TableId) -> Result<bool> {
        Ok(self.selects_database(&table.schema)? && self.options.tables.matches(&table.name)?)
    }

    fn no_table_matches(&self) -> Error {
        let MySqlOptions { databases, tables, .. } = &self.options;
        Error::invalid_option(format!("no table matches '{}' in a database that matches '{}'", tables.text, databases.text))
            .help(format!(
                "check `database-name`, and `table-name`, which has no database in it and matches no view; a table is hidden from the user until: GRANT SELECT ON its_database.* TO {}",
                self.options.account()
            ))
    }

    fn connect(&self) -> Result<MySqlConnection> {
        MySqlConnection::new(self)
    }

    fn open_log(requests: &[LogRequest<Self>]) -> Result<OpenLog<Self>> {
        start::open_log(requests)
    }
}
