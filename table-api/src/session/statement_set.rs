//! Several `INSERT`s as one job.

use tamias_planner::Insert;
use tamias_runtime::{Error, Result};

use crate::{StreamExecutionEnvironment, Table, TableEnvironment, TableResult};

/// `INSERT`s that run as one job, and share the sources and sub-queries that they have in common.
pub struct StatementSet {
    tables: TableEnvironment,
    stream: Option<StreamExecutionEnvironment>,
    inserts: Vec<Insert>,
}

impl StatementSet {
    pub(crate) fn new(tables: TableEnvironment, stream: Option<StreamExecutionEnvironment>) -> Self {
        Self { tables, stream, inserts: Vec::new() }
    }

    /// Adds an `INSERT`, with the tables and views as they are now.
    pub fn add_insert_sql(&mut self, statement: &str) -> Result<&mut Self> {
        self.inserts.extend(
            self.tables.0.planner.lock().prepare_inserts(statement, &self.tables.config().snapshot())?,
        );
        Ok(self)
    }

    /// Adds the writing of `table`'s rows to the table at `path`, as `INSERT INTO` does.
    pub fn add_insert(&mut self, path: &str, table: &Table) -> Result<&mut Self> {
        self.add_table(path, table, false)
    }

    /// As [`add_insert`](Self::add_insert), for `INSERT OVERWRITE`.
    pub fn add_insert_overwrite(&mut self, path: &str, table: &Table) -> Result<&mut Self> {
        self.add_table(path, table, true)
    }

    /// The operators, chains and changelog modes of its job.
    pub fn explain(&self) -> Result<String> {
        self.tables.0.planner.lock().explain(self.nonempty()?, &self.tables.config().snapshot())
    }

    /// Starts its job, as [`TableEnvironment::execute_sql`] does for one `INSERT`, and empties the set.
    pub fn execute(&mut self) -> Result<TableResult> {
        self.nonempty()?;
        let inserts = std::mem::take(&mut self.inserts);
        TableResult::with_warnings_of(|| {
            self.tables.submit_inserts(&inserts, &self.tables.config().snapshot())
        })
    }

    /// Leaves its `INSERT`s for [`StreamExecutionEnvironment::execute`] to run, and empties the set.
    pub fn attach_as_data_stream(&mut self) -> Result<()> {
        self.nonempty()?;
        let Some(stream) = &self.stream else {
            let error =
                Error::invalid_query("this statement set has no StreamExecutionEnvironment to attach to");
            return Err(error.help("create it from a StreamTableEnvironment"));
        };
        stream.attach(&self.tables, std::mem::take(&mut self.inserts))
    }

    fn add_table(&mut self, path: &str, table: &Table, overwrites: bool) -> Result<&mut Self> {
        table.check_session(&self.tables)?;
        self.inserts.extend(table.inserts(path, overwrites, &self.tables.config().snapshot())?);
        Ok(self)
    }

    fn nonempty(&self) -> Result<&[Insert]> {
        match self.inserts.as_slice() {
            [] => Err(Error::invalid_query("the statement set is empty").help("call add_insert_sql first")),
            inserts => Ok(inserts),
        }
    }
}
