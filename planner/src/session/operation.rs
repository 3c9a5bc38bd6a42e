//! What a statement leaves for the planner's caller to do.

use std::mem::take;
use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use tamias_runtime::connector::{JobContext, OpenSink, TableSink, WriteRequest};
use tamias_runtime::internal::graph::InferredTable;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result, Span};

use super::TextRows;
use super::restate::InsertText;
use crate::binder::{BoundInsert, Relation};
use crate::catalog::{IfTaken, Object, ProgramRows};
use crate::environment::Environment;
use crate::logical::TableReference;
use crate::stream::Destination;

/// A statement that has been checked against the catalog.
#[non_exhaustive]
pub enum Operation {
    /// It has taken effect, and its answer is `OK`.
    Done,
    /// It has been answered from the catalog.
    Rows(TextRows),
    /// A query whose rows go back to the caller.
    Query(Query),
    /// One `INSERT`, a statement set or a `CREATE TABLE AS`: one job.
    Insert(Vec<Insert>),
    /// `SET 'key' = 'value'`.
    #[non_exhaustive]
    Set {
        /// The option.
        key: String,
        /// Its new value.
        value: String,
        /// Where the key is in the statement.
        span: Option<Span>,
    },
    /// `RESET`, of one option or of all.
    Reset(Option<String>),
    /// `SET` alone.
    ShowOptions,
    /// `ADD JAR`.
    #[non_exhaustive]
    AddJar {
        /// The jar, as it is written.
        path: String,
        /// Where that is in the statement.
        span: Option<Span>,
    },
    /// `REMOVE JAR`.
    #[non_exhaustive]
    RemoveJar {
        /// The jar, as it is written.
        path: String,
        /// Where that is in the statement.
        span: Option<Span>,
    },
    /// `SHOW JARS`.
    ShowJars,
    /// `SHOW JOBS`, or `DESCRIBE JOB` with the job's id.
    ShowJobs(Option<String>),
    /// `STOP JOB`.
    #[non_exhaustive]
    StopJob {
        /// The job's id.
        id: String,
        /// Whether its state is to be saved.
        with_savepoint: bool,
        /// Whether time is to end first.
        with_drain: bool,
    },
}

impl Operation {
    /// Attaches the statement's text, so that its job can show it.
    pub(super) fn written_as(self, sql: &str) -> Self {
        match self {
            Self::Query(query) => Self::Query(query.written_as(sql)),
            Self::Insert(inserts) => Self::Insert(written_as(inserts, sql)),
            other => other,
        }
    }
}

pub(super) fn written_as(inserts: Vec<Insert>, sql: &str) -> Vec<Insert> {
    let sql: Arc<str> = sql.into();
    inserts.into_iter().map(|insert| Insert { sql: sql.clone(), ..insert }).collect()
}

/// A bound query.
pub struct Query {
    rows: Relation,
    is_batch: bool,
    sql: Arc<str>,
    program_rows: Vec<ProgramRows>,
}

impl Query {
    pub(super) fn new(env: &Environment<'_>, rows: Relation) -> Self {
        let program_rows = take(&mut env.uses.lock().program_rows);
        Self { rows, is_batch: env.settings.is_batch, sql: Arc::default(), program_rows }
    }

    pub(super) fn written_as(self, sql: &str) -> Self {
        Self { sql: sql.into(), ..self }
    }

    /// The columns of its result.
    pub fn fields(&self) -> Vec<Field> {
        self.rows.fields()
    }

    /// The write of its whole changelog to one writer of `sink`.
    pub fn into_sink(self, sink: Arc<dyn TableSink>) -> Insert {
        let Self { rows, is_batch, sql, program_rows } = self;
        Insert {
            plan: rows.plan,
            destination: Destination::Caller(sink),
            is_batch,
            creation: None,
            sql,
            written: None,
            program_rows,
        }
    }
}

/// A bound write of a query's rows. It no longer depends on the catalog.
#[derive(Clone)]
pub struct Insert {
    pub(super) plan: LogicalPlan,
    pub(super) destination: Destination,
    /// The mode that it was bound for.
    pub(super) is_batch: bool,
    /// Set for `CREATE TABLE AS`.
    creation: Option<Creation>,
    sql: Arc<str>,
    pub(super) written: Option<Arc<InsertText>>,
    program_rows: Vec<ProgramRows>,
}

/// How a `CREATE TABLE AS` makes its table.
#[derive(Clone, Copy)]
pub(super) struct Creation {
    pub(super) is_temporary: bool,
    pub(super) if_taken: IfTaken,
    /// Whether the table is there already, as this statement would make it.
    pub(super) is_repeat: bool,
    /// Whether its catalog has the table's rows too, as one of Iceberg does.
    pub(super) holds_rows: bool,
    /// Whether it replaces any such table that has its name.
    pub(super) deletes_rows: bool,
}

/// Whether `inserts` are a `CREATE TABLE AS` whose job can start only once the catalog has the table.
pub fn needs_its_table_first(inserts: &[Insert]) -> bool {
    inserts.iter().any(|insert| insert.creation.is_some_and(|creation| creation.holds_rows))
}

/// The rows of the program's tables that `inserts` read, which their job must keep for as long as it runs.
pub fn program_rows_of(inserts: &[Insert]) -> Vec<ProgramRows> {
    inserts.iter().flat_map(|insert| insert.program_rows.clone()).collect()
}

/// Whether `inserts` are a `REPLACE TABLE AS` that deletes the old table's rows before its job starts.
pub fn deletes_a_table(inserts: &[Insert]) -> bool {
    inserts.iter().any(|insert| insert.creation.is_some_and(|creation| creation.deletes_rows))
}

/// Whether `inserts` are a `CREATE TABLE AS` that has passed only because its table is there with the same definition.
pub fn repeats_a_table(inserts: &[Insert]) -> bool {
    inserts.iter().any(|insert| insert.creation.is_some_and(|creation| creation.is_repeat))
}

impl Insert {
    pub(super) fn new(
        env: &Environment<'_>,
        insert: BoundInsert,
        text: String,
        creation: Option<Creation>,
    ) -> Self {
        let mut uses = take(&mut *env.uses.lock());
        let program_rows = take(&mut uses.program_rows);
        let calls = take(&mut *env.calls.lock());
        Self {
            plan: insert.rows.plan.clone(),
            destination: Destination::Table(Box::new(insert)),
            is_batch: env.settings.is_batch,
            creation,
            sql: Arc::default(),
            written: Some(Arc::new(InsertText { text, path: env.path().clone(), uses, calls })),
            program_rows,
        }
    }

    /// The statement that it is from, or a part of, with its secrets.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Whether it was bound for batch mode.
    pub fn is_batch(&self) -> bool {
        self.is_batch
    }

    /// The table that it writes, as `catalog.database.table`.
    pub fn table_name(&self) -> Option<String> {
        self.table().map(|table| table.id.to_string())
    }

    /// Whether it replaces more than one partition that it names.
    pub(super) fn overwrites(&self) -> bool {
        matches!(&self.destination, Destination::Table(insert) if insert.overwrite && insert.static_partition.is_empty())
    }

    /// The columns that the tables which it reads or writes have taken from outside.
    pub(super) fn inferred_tables(&self) -> impl Iterator<Item = &InferredTable> {
        let objects = self.written.iter().flat_map(|written| written.uses.objects.values());
        let read = objects.filter_map(|object| match object {
            Object::Table(table) => Some(table),
            Object::View(_) => None,
        });
        read.chain(self.table().map(|sink| &sink.definition)).filter_map(|table| table.inferred.as_deref())
    }

    pub(super) fn created_table(&self) -> Option<(&TableReference, Creation)> {
        self.table().zip(self.creation)
    }

    pub(super) fn table(&self) -> Option<&TableReference> {
        match &self.destination {
            Destination::Table(insert) => Some(&insert.table),
            Destination::Caller(_) => None,
        }
    }
}

/// The sink of a query that is only explained.
pub(super) struct Unopened;

impl TableSink for Unopened {
    fn open(&self, _: &WriteRequest, _: &JobContext) -> Result<OpenSink> {
        Err(Error::internal("an explained query was run"))
    }
}
