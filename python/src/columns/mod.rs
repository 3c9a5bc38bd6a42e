//! Arrow columns, between the engine's layouts and those of other libraries. Where the two are the same, no value is copied.

mod export;
mod import;
mod validate;

pub(crate) use export::{Layout, export};
pub(crate) use import::{column_of, columns_of_schema, import};
