//! What the Python package needs of a session, in order to give it a program's rows and functions.

use std::sync::Arc;

use tamias_planner::internal::hosted::{FunctionLoader, HostedFunction};
use tamias_planner::internal::{PlannerExt, ProgramRows, TableQueryPlanner, UnlistedTable};
use tamias_runtime::connector::TableSource;
use tamias_runtime::options::Options;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, Result};

use super::{Table, TableEnvironment};
use crate::program_table::ProgramTable;

/// The rows of a table that a program feeds, in the layouts of [`TypeKind::to_arrow`](tamias_runtime::types::TypeKind::to_arrow).
pub enum ProgramData {
    /// Inserts that are all there.
    Batches(Vec<ChangeBatch>),
    /// Whatever a source of the program's gives. It is unbounded, has one reader, and cannot resume.
    Source(Arc<dyn TableSource>),
}

/// The methods of a [`TableEnvironment`] for a program in another language.
pub trait Embedding {
    /// A table of `data`, which is freed with the last query that can read it. `declarations` is what `CREATE TABLE` would list
    /// after the `columns`: computed ones, a watermark and a key.
    fn table_of(&self, columns: &[Field], declarations: Option<&str>, data: ProgramData) -> Result<Table>;

    /// Adds a temporary function: a system function, or else one of the database in its `path`.
    fn create_hosted_function(&self, path: &str, is_system: bool, function: HostedFunction) -> Result<()>;

    /// Replaces what loads the code of `CREATE FUNCTION`. `wrap` is given the loader that starts other processes.
    fn wrap_function_loader(&self, wrap: impl FnOnce(Arc<dyn FunctionLoader>) -> Arc<dyn FunctionLoader>);

    /// The options that are set, under the names by which they were set.
    fn options(&self) -> Options;

    /// The zone of `table.local-time-zone`.
    fn time_zone(&self) -> Result<TimeZone>;
}

impl Embedding for TableEnvironment {
    fn table_of(&self, columns: &[Field], declarations: Option<&str>, data: ProgramData) -> Result<Table> {
        let (table, rows): (_, ProgramRows) = match data {
            ProgramData::Batches(batches) => {
                let batches = Arc::new(batches);
                (ProgramTable::of_lent_batches(columns, &batches), batches)
            }
            ProgramData::Source(source) => (ProgramTable::of_lent_source(columns, &source), Arc::new(source)),
        };
        let (number, options) = self.0.program_tables.add(table);
        let source =
            UnlistedTable { name: &format!("program${number}"), columns, declarations, options, rows };
        let query = self.0.planner.lock().table_query_of_source(source, &self.config().snapshot())?;
        Ok(Table { session: self.clone(), query })
    }

    fn create_hosted_function(&self, path: &str, is_system: bool, function: HostedFunction) -> Result<()> {
        self.0.planner.lock().create_hosted_function(path, is_system, function)
    }

    fn wrap_function_loader(&self, wrap: impl FnOnce(Arc<dyn FunctionLoader>) -> Arc<dyn FunctionLoader>) {
        self.0.planner.lock().set_function_loader(wrap(self.0.functions.clone()));
    }

    fn options(&self) -> Options {
        self.config().as_set()
    }

    fn time_zone(&self) -> Result<TimeZone> {
        tamias_planner::internal::config::time_zone(&self.config().snapshot())
    }
}
