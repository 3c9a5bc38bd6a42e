//! The `mysql-cdc` and `postgres-cdc` sources: the rows of some tables, and then their changes.
//!
//! A source follows the server's log from its start, and takes its [`snapshot`] meanwhile, in the order of each table's
//! key. One rule holds between any two batches: **what has been emitted adds up to the rows up to the snapshot's
//! frontier, as they are at the source's position in the log.** So a change is emitted if its key is behind the frontier,
//! and otherwise becomes part of a later chunk. A checkpoint needs only the position and the frontier.
//!
//! ```text
//! server --one connection--> log::SharedLog --events--> reader::ChangeReader (one for each table of the job)
//!        --a few others----> snapshot::Fetcher --chunks--^
//! ```
//!
//! All of this is written once, against the traits in [`database`]. [`mysql`] and [`postgres`] implement them.
#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres")),
    allow(dead_code, reason = "some of the shared code serves only one database")
)]

mod binding;
mod changes;
mod connections;
mod database;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod invariants;
mod keys;
mod log;
#[cfg(feature = "mysql")]
mod mysql;
mod options;
#[cfg(feature = "postgres")]
mod postgres;
mod progress;
mod reader;
mod rows;
mod saved;
mod schema;
mod snapshot;
mod source;
mod table_events;
mod value;

use std::sync::Arc;

use tamias_runtime::connector::ConnectorRegistry;

pub(crate) fn register(registry: &mut ConnectorRegistry) {
    #[cfg(feature = "mysql")]
    registry.register(Arc::new(mysql::MySqlCdc));
    #[cfg(feature = "postgres")]
    registry.register(Arc::new(postgres::PostgresCdc));
}
