//! A query as a value.

use std::fmt;
use std::sync::Arc;

use tamias_planner::Insert;
use tamias_planner::internal::{TableQuery, TableQueryPlanner};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::options::Options;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use super::TableEnvironment;
use crate::result::TableResult;

/// A query that has been checked, from [`TableEnvironment::sql_query`]. Nothing runs until it is executed, and it can be executed
/// any number of times, each under the options that its session has then.
///
/// It goes on reading the tables and views that it was made from, also once they have been dropped or replaced.
#[derive(Clone)]
pub struct Table {
    pub(super) session: TableEnvironment,
    pub(super) query: TableQuery,
}

impl Table {
    /// Its columns.
    pub fn schema(&self) -> &[Field] {
        self.query.fields()
    }

    /// Starts a job whose rows the result yields.
    pub fn execute(&self) -> Result<TableResult> {
        TableResult::with_warnings_of(|| {
            let options = self.session.config().snapshot();
            let query = self.session.0.planner.lock().prepare_table_query(&self.query, &options)?;
            self.session.submit_query(query, &options).map_err(|error| error.in_sql(self.query.sql()))
        })
    }

    /// Starts a job that writes its rows to the table at `path`, as `INSERT INTO` does.
    pub fn execute_insert(&self, path: &str) -> Result<TableResult> {
        self.write(path, false)
    }

    /// Starts a job that replaces the rows of the table at `path`, as `INSERT OVERWRITE` does.
    pub fn execute_insert_overwrite(&self, path: &str) -> Result<TableResult> {
        self.write(path, true)
    }

    /// The operators, chains and changelog modes of its job.
    pub fn explain(&self) -> Result<String> {
        self.session.0.planner.lock().explain_table_query(&self.query, &self.session.config().snapshot())
    }

    pub(super) fn inserts(&self, path: &str, overwrites: bool, options: &Options) -> Result<Vec<Insert>> {
        self.session.0.planner.lock().prepare_table_insert(&self.query, path, overwrites, options)
    }

    /// A table may read the temporary objects and the connectors of its session, which no other has.
    pub(super) fn check_session(&self, session: &TableEnvironment) -> Result<()> {
        if Arc::ptr_eq(&self.session.0, &session.0) {
            return Ok(());
        }
        Err(Error::invalid_query("the table is from another TableEnvironment")
            .help("use it in the one that has made it"))
    }

    fn write(&self, path: &str, overwrites: bool) -> Result<TableResult> {
        TableResult::with_warnings_of(|| {
            let options = self.session.config().snapshot();
            self.session.submit_inserts(&self.inserts(path, overwrites, &options)?, &options)
        })
    }
}

impl TableEnvironment {
    /// Checks a query, and gives it as a [`Table`]. Any other statement is refused.
    pub fn sql_query(&self, query: &str) -> Result<Table> {
        let query = self.0.planner.lock().table_query(query, &self.config().snapshot())?;
        Ok(Table { session: self.clone(), query })
    }

    /// All rows of the table or the view at `path`, which is written as in SQL.
    pub fn from_path(&self, path: &str) -> Result<Table> {
        let query = self.0.planner.lock().table_query_of_path(path, &self.config().snapshot())?;
        Ok(Table { session: self.clone(), query })
    }

    /// Makes `table` a temporary view, which SQL can read as `path`.
    pub fn create_temporary_view(&self, path: &str, table: &Table) -> Result<()> {
        table.check_session(self)?;
        self.0.planner.lock().create_temporary_view(path, &table.query)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("schema", &self.schema()).finish_non_exhaustive()
    }
}
