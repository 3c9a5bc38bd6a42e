//! The Parquet files of a table, which hold its rows and its deletes.

pub(super) mod conform;
pub(super) mod deletes;
pub(super) mod filter;
mod key_set;
mod metrics;
pub(super) mod reader;
pub(super) mod writer;
