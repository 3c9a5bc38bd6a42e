//! Columns, to and from Python's own values. `docs/python.md` has the table of types.

mod from_python;
mod to_python;

pub(crate) use from_python::{ColumnBuilder, Fault, RowsBuilder};
pub(crate) use to_python::{Converter, used_values};
