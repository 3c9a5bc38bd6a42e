//! What a statement answers.

pub(crate) mod collect;
mod inner;
pub(crate) mod row;
mod stream;
mod tableau;

use std::io::{self, Write};

use arrow::array::RecordBatch;
use crossbeam_channel::Receiver;
use tamias_planner::TextRows;
use tamias_planner::internal::TextRowsExt;
use tamias_runtime::internal::warnings;
use tamias_runtime::options::Options;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, ChangelogMode, Result};

pub use self::inner::{TableResultExt, TextRow};
pub use self::row::Row;
pub use self::stream::{Batches, Rows};
use crate::job::JobClient;
use crate::options::max_column_width;

/// A statement's answer: a table, and for a query or an `INSERT` its job.
///
/// A query's job goes only as fast as its rows are read, and is cancelled if they are dropped unread.
#[derive(Debug)]
pub struct TableResult {
    kind: ResultKind,
    fields: Vec<Field>,
    mode: ChangelogMode,
    job: Option<JobClient>,
    batches: Batches,
    zone: TimeZone,
    max_column_width: usize,
    warnings: Vec<String>,
}

/// Whether a result holds more than `OK`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultKind {
    /// Its one row says `OK`.
    Success,
    /// It has rows of its own.
    SuccessWithContent,
}

impl TableResult {
    /// Whether it holds more than `OK`.
    pub fn kind(&self) -> ResultKind {
        self.kind
    }

    /// Its columns.
    pub fn schema(&self) -> &[Field] {
        &self.fields
    }

    /// The kinds of row that it may hold.
    pub fn changelog_mode(&self) -> ChangelogMode {
        self.mode
    }

    /// The job of a query or an `INSERT`.
    pub fn job_client(&self) -> Option<&JobClient> {
        self.job.as_ref()
    }

    /// What the statement was warned of while it was planned and its job was started, such as an option without effect.
    /// The warnings are logged too. What its job warns of later is only logged.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Waits for the job of an `INSERT` to end. For any other statement it returns at once.
    pub fn wait(&self) -> Result<()> {
        match &self.job {
            Some(job) if !self.is_query() => job.wait(),
            _ => Ok(()),
        }
    }

    /// Its changes as Arrow batches, as they come. If the job fails, the last item is the cause.
    pub fn batches(self) -> Batches {
        self.batches
    }

    /// Its changes one by one, as they come. If the job fails, the last item is the cause.
    pub fn rows(self) -> Rows {
        Rows::new(self.fields, self.zone, self.batches)
    }

    /// Prints it to standard output as Flink's tableau.
    pub fn print(self) -> Result<()> {
        self.print_to(&mut io::stdout())
    }

    /// Writes it to `out` as Flink's tableau, flushing after each batch.
    pub fn print_to(self, out: &mut dyn Write) -> Result<()> {
        match self.kind {
            ResultKind::Success => writeln!(out, "OK").map_err(tableau::write_failed),
            _ if self.is_query() => tableau::print_stream(self.max_column_width, self.rows(), out),
            _ => tableau::print_table(self.rows(), out),
        }
    }

    /// Whether its rows come from a job, as they are computed.
    pub fn is_query(&self) -> bool {
        self.batches.is_query()
    }

    /// Executes a statement, and gives its result the warnings.
    pub(crate) fn with_warnings_of(execute: impl FnOnce() -> Result<Self>) -> Result<Self> {
        let (result, warnings) = warnings::collect(execute);
        Ok(Self { warnings, ..result? })
    }

    pub(crate) fn ok(options: &Options) -> Result<Self> {
        Ok(Self { kind: ResultKind::Success, ..Self::of_rows(&TextRows::single("result", "OK"), options)? })
    }

    pub(crate) fn of_rows(rows: &TextRows, options: &Options) -> Result<Self> {
        Self::new(rows.fields.clone(), Batches::ready(rows.to_batch()?.into()), None, options)
    }

    /// The list that `SET` gives of `listed`.
    pub(crate) fn of_options(listed: &Options, options: &Options) -> Result<Self> {
        let shown = listed.without_secrets();
        Self::of_rows(&TextRows::new(["key", "value"], shown.iter().map(<[&str; 2]>::from)), options)
    }

    /// What a SQL gateway answers to an `INSERT`.
    pub(crate) fn of_job_id(job: JobClient, options: &Options) -> Result<Self> {
        let result = Self::of_rows(&TextRows::single("job id", job.id()), options)?;
        Ok(Self { job: Some(job), ..result })
    }

    pub(crate) fn of_insert(
        fields: Vec<Field>,
        row: RecordBatch,
        job: JobClient,
        options: &Options,
    ) -> Result<Self> {
        Self::new(fields, Batches::ready(row.into()), Some(job), options)
    }

    pub(crate) fn of_query(
        fields: Vec<Field>,
        mode: ChangelogMode,
        batches: Receiver<ChangeBatch>,
        job: JobClient,
        options: &Options,
    ) -> Result<Self> {
        Ok(Self { mode, ..Self::new(fields, Batches::of_query(batches, job.clone()), Some(job), options)? })
    }

    fn new(fields: Vec<Field>, batches: Batches, job: Option<JobClient>, options: &Options) -> Result<Self> {
        let max_column_width = max_column_width(options)?;
        let zone = tamias_planner::internal::config::time_zone(options)?;
        Ok(Self {
            kind: ResultKind::SuccessWithContent,
            warnings: Vec::new(),
            fields,
            mode: ChangelogMode::INSERT_ONLY,
            job,
            batches,
            zone,
            max_column_width,
        })
    }
}
