//! Running a script's jobs on given rows, step by step, without the systems that its tables name.
//!
//! Each connector still plans its tables, so options are checked and changelog modes are the real ones. But what it
//! would open is replaced by a table in memory. Jobs run on the caller's thread, under a clock that the caller sets.
//!
//! ```
//! use tamias_table_api::EnvironmentSettings;
//! use tamias_table_api::testing::{TestEnvironment, TextRow};
//!
//! let mut test = TestEnvironment::create(EnvironmentSettings::default(), Default::default())?;
//! test.execute_sql("CREATE TABLE clicks (page STRING) WITH ('connector' = 'datagen')")?;
//! test.execute_sql("CREATE TABLE views WITH ('connector' = 'print') AS SELECT page, COUNT(*) AS n FROM clicks GROUP BY page")?;
//!
//! let click = |line| TextRow::new(line, None, vec![Some("home".to_owned())]);
//! test.add_rows("clicks", "the example", &["page".to_owned()], &[click(1), click(2)])?;
//! test.run()?;
//! assert_eq!(format!("{:?}", test.contents("views")?), "[+U[home, 2]]");
//! # Ok::<(), tamias_table_api::Error>(())
//! ```

pub(crate) mod inner;
mod input;
mod jobs;
mod stand_in;
mod table;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use input::TextRow;
use itertools::Itertools;
use tamias_planner::internal::{PlannerExt, Rehearsal};
use tamias_planner::{Insert, Operation};
use tamias_runtime::connector::{ConnectorRegistry, JobContext, RejectCount, Rejects};
use tamias_runtime::internal::options::with_variables;
use tamias_runtime::internal::time::millis;
use tamias_runtime::internal::{ConnectorRegistryExt, ErrorExt};
use tamias_runtime::options::Options;
use tamias_runtime::time::{Clock, ManualClock};
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use self::jobs::Jobs;
use self::stand_in::{StandIn, Tables};
use self::table::SharedTable;
use crate::options::{BATCH_SIZE, DML_SYNC};
use crate::{EnvironmentSettings, Row, TableEnvironment};

/// Where the clock starts: 2026-01-01 00:00:00 UTC.
const START: i64 = 1_767_225_600_000;

const TIME_ZONE: &str = "table.local-time-zone";

/// A session for one test. A table is named by as many of the last parts of `catalog.database.table` as tell it apart,
/// and the results of queries as `query-1`, `query-2` and so on.
pub struct TestEnvironment {
    session: TableEnvironment,
    variables: BTreeMap<String, String>,
    clock: Arc<ManualClock>,
    tables: Arc<Tables>,
    jobs: Jobs,
    queries: usize,
    rejects: Rejects,
}

impl TestEnvironment {
    /// A session in UTC, unless `settings` say otherwise, in which `${env:NAME}` stands for one of `variables`.
    pub fn create(settings: EnvironmentSettings, variables: BTreeMap<String, String>) -> Result<Self> {
        let settings = match settings.config.get(TIME_ZONE) {
            Some(_) => settings,
            None => settings.with_option(TIME_ZONE, "UTC")?,
        };
        let session = TableEnvironment::create(settings);
        let tables = Arc::new(Tables::default());
        let clock = Arc::new(ManualClock::default());
        let mut connectors = ConnectorRegistry::default();
        clock.set(START);
        tamias_connectors::register_builtin(&mut connectors);
        for real in connectors.factories().cloned() {
            session.register_connector(StandIn { real, tables: tables.clone() });
        }
        session.0.planner.lock().set_clock(clock.clone());
        session.0.planner.lock().set_saved_columns_reader(None);
        session.0.planner.lock().rehearse(Rehearsal::Test);
        Ok(Self {
            session,
            variables,
            clock,
            tables,
            jobs: Jobs::default(),
            queries: 0,
            rejects: Rejects::default(),
        })
    }

    /// Executes one statement of the script. A job is planned now, and starts with the next [`run`](Self::run).
    pub fn execute_sql(&mut self, statement: &str) -> Result<()> {
        with_variables(&self.variables.clone(), || self.execute(statement))
            .map_err(|error| error.in_sql(statement))
    }

    /// Adds rows to a table that a job reads. Each has a cell for each of `columns`; all others are NULL. Messages
    /// name a row by `origin` and its line.
    pub fn add_rows(
        &mut self,
        table: &str,
        origin: &str,
        columns: &[String],
        rows: &[TextRow],
    ) -> Result<()> {
        let table = self.find(table, "reads", self.jobs.inputs())?;
        input::add_rows(&mut table.lock(), origin, columns, rows)
    }

    /// Adds the rows of a file to a table that a job reads. Without a `format`, it is in the table's own, unless its
    /// extension speaks against that.
    pub fn add_file(&mut self, table: &str, path: &Path, format: Option<&str>) -> Result<()> {
        let table = self.find(table, "reads", self.jobs.inputs())?;
        input::add_file(&mut table.lock(), path, format, self.rejects.clone())
    }

    /// Has the jobs read the rows that have been added, in that order, and returns when all that follows is done.
    pub fn run(&mut self) -> Result<()> {
        self.jobs.run()
    }

    /// Moves the watermark of a table forward to a timestamp, after the rows that have been added. For a
    /// `TIMESTAMP_LTZ` column it is in the session's zone, unless it has an offset. It cannot move back.
    pub fn advance_watermark(&mut self, table: &str, to: &str) -> Result<()> {
        let table = self.find(table, "reads", self.jobs.inputs())?;
        self.jobs.advance_watermark(&table, to)
    }

    /// Moves processing time forward, and fires the timers that are due.
    pub fn advance_clock(&mut self, by: Duration) -> Result<()> {
        self.clock.set(self.clock.now().saturating_add(millis(by)));
        self.jobs.settle()
    }

    /// Sets processing time to a timestamp, which is in UTC unless it has an offset. Once a job has started, time only
    /// moves forward.
    pub fn set_clock(&mut self, to: &str) -> Result<()> {
        let time = input::instant(to, Some("UTC"))?;
        if time < self.clock.now() && self.jobs.have_started() {
            return Err(Error::invalid_query(format!(
                "the clock is past {to} already, and cannot be set back"
            )));
        }
        self.clock.set(time);
        self.jobs.settle()
    }

    /// Ends all input, after the rows that have been added. Open windows are emitted, and the jobs that needed whole
    /// tables run: those in batch mode, and those that read to its end what an earlier one writes.
    pub fn end_input(&mut self) -> Result<()> {
        self.jobs.finish()
    }

    /// The shortest names of the tables that jobs write.
    pub fn outputs(&self) -> Vec<String> {
        let paths = self.jobs.outputs().iter().map(|table| table.lock().path.clone()).collect_vec();
        let is_unique = |name: &&str| paths.iter().filter(|path| is_named(path, name)).count() == 1;
        paths
            .iter()
            .map(|path| path.rsplit('.').next().filter(is_unique).unwrap_or(path).to_owned())
            .collect()
    }

    /// The full names of the tables that jobs read, and that have had no rows.
    pub fn empty_inputs(&self) -> Vec<String> {
        let inputs = self.jobs.inputs();
        inputs
            .iter()
            .map(|table| table.lock())
            .filter(|table| table.log.is_empty())
            .map(|table| table.path.clone())
            .collect()
    }

    /// The columns of a table that a job writes: the physical ones, and then any metadata.
    pub fn columns(&self, table: &str) -> Result<Vec<Field>> {
        Ok(self.output(table)?.lock().written_columns())
    }

    /// All changes that jobs have written to a table, in order.
    pub fn changelog(&self, table: &str) -> Result<Vec<Row>> {
        self.output(table)?.lock().written_rows()
    }

    /// The rows that a table holds after those changes, each as the change that put it there.
    pub fn contents(&self, table: &str) -> Result<Vec<Row>> {
        self.output(table)?.lock().held_rows()
    }

    /// The bad records and late rows that have been passed over so far.
    pub fn rejects(&self) -> Vec<RejectCount> {
        self.rejects.counts()
    }

    fn execute(&mut self, statement: &str) -> Result<()> {
        let options = self.session.config().snapshot();
        let operation = self.session.0.planner.lock().prepare(statement, &options)?;
        match operation {
            Operation::Query(query) => {
                self.queries += 1;
                let zone = tamias_planner::internal::config::time_zone(&options)?;
                let sink = self.tables.add_result(format!("query-{}", self.queries), query.fields(), zone);
                self.add_job(&[query.into_sink(sink)], &options)
            }
            Operation::Insert(inserts) => self.add_job(&inserts, &options),
            Operation::Set { .. }
            | Operation::Reset(_)
            | Operation::AddJar { .. }
            | Operation::RemoveJar { .. } => self.session.carry_out(operation, &options).map(drop),
            Operation::StopJob { .. } => Err(Error::unsupported("STOP JOB in a test")),
            _ => Ok(()),
        }
    }

    fn add_job(&mut self, inserts: &[Insert], options: &Options) -> Result<()> {
        let last_written = self.tables.take_uses().written.pop();
        let result = if inserts[0].table_name().is_none() { last_written } else { None };
        let graph = self.session.0.planner.lock().compile(inserts, options)?;
        let mut uses = self.tables.take_uses();
        uses.written.extend(result);
        let mut context = JobContext::new(&crate::session::job_name(inserts, None, options).0);
        context.clock = self.clock.clone();
        context.rejects = self.rejects.clone();
        context.batch_size = options.get(&BATCH_SIZE)?;
        self.jobs.add(graph, context, uses, inserts[0].is_batch(), options.get(&DML_SYNC)?)
    }

    fn output(&self, name: &str) -> Result<SharedTable> {
        self.find(name, "writes", self.jobs.outputs())
    }

    fn find(&self, name: &str, verb: &str, among: Vec<SharedTable>) -> Result<SharedTable> {
        let paths = among.iter().map(|table| table.lock().path.clone()).collect_vec();
        let matching = paths.iter().positions(|path| is_named(path, name)).collect_vec();
        let short = || paths.iter().filter_map(|path| path.rsplit('.').next());
        match matching[..] {
            [only] => Ok(among[only].clone()),
            [] => Err(Error::invalid_query(format!("no job of the script {verb} a table `{name}`"))
                .help(format!(
                    "the script {verb} {}",
                    if paths.is_empty() { "none".to_owned() } else { short().join(", ") }
                ))
                .suggest(name, short())),
            _ => {
                Err(Error::invalid_query(format!("the script {verb} several tables `{name}`")).help(format!(
                    "write one of {}",
                    matching.iter().map(|&at| format!("\"{}\"", paths[at])).join(", ")
                )))
            }
        }
    }
}

fn is_named(path: &str, name: &str) -> bool {
    path.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}
