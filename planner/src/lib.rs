//! The Flink SQL parser, catalog and planner of Tamias.

mod expr;
pub mod functions;
mod parser;
