//! What the other crates of Tamias use, and nobody else should. Any release may change it.
//!
//! A public type has its inner methods in a trait whose name ends in `Ext`.

pub use crate::batch::{BatchJob, BatchRunner, BatchStream};
pub use crate::catalog::{CatalogDeclaration, CatalogRegistry, ProgramRows, Rehearsal};
pub use crate::environment::SavedColumnsReader;
pub use crate::functions::catalog::FunctionCatalog;
pub use crate::parser::Variables;
pub use crate::session::{
    JobDefinition, PlannerExt, TableQuery, TableQueryPlanner, TableUse, TextRowsExt, UnlistedTable,
    deletes_a_table, needs_its_table_first, program_rows_of, quote_path, repeats_a_table,
};

/// The options that decide how a statement is planned.
pub mod config {
    pub use crate::config::*;
}

/// What the planner asks of whoever runs Java and Python functions.
pub mod hosted {
    pub use crate::functions::hosted::*;
    pub use crate::parser::parse_type;
}
