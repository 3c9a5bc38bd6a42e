//! A session: where statements come in.

use std::sync::Arc;

use arrow::array::{RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tamias_planner::functions::UserFunction;
use tamias_planner::internal::{FunctionCatalog, PlannerExt, TextRowsExt};
use tamias_planner::{Insert, Operation, Planner, TextRows};
use tamias_runtime::catalog::Catalog;
use tamias_runtime::connector::{ConnectorFactory, ConnectorRegistry};
use tamias_runtime::internal::{ConnectorRegistryExt, ErrorExt};
use tamias_runtime::options::Options;
use tamias_runtime::types::TypeKind;
use tamias_runtime::{ChangelogMode, Error, Result};

use super::StatementSet;
use crate::config::{EnvironmentSettings, TableConfig, savepoint_dir};
use crate::engine::{Engine, SessionId};
use crate::fault_tolerance::{CheckpointedJobs, saved_columns};
use crate::hosted::{Hosts, SessionFunctions};
use crate::job::JobClient;
use crate::program_table::{ProgramTable, ProgramTables, TableSender};
use crate::result::TableResult;

/// A session, with its configuration and its place in the catalogs. Clones share it, also across threads.
///
/// Jobs run on threads of this process, and end with it: wait for them before `main` returns.
#[derive(Clone)]
pub struct TableEnvironment(pub(crate) Arc<Session>);

pub(crate) struct Session {
    pub(super) engine: Engine,
    pub(crate) id: SessionId,
    config: TableConfig,
    pub(crate) planner: Mutex<Planner>,
    pub(crate) checkpointed_jobs: Mutex<CheckpointedJobs>,
    pub(crate) functions: Arc<SessionFunctions>,
    /// What `sql_update` has gathered.
    buffered: Mutex<Vec<Insert>>,
    pub(super) program_tables: Arc<ProgramTables>,
}

impl Engine {
    /// A new session, with the built-in connectors and functions. Its jobs go on when it is dropped.
    pub fn create_session(&self) -> TableEnvironment {
        self.create_session_with(self.settings.config.fork(), self.hosts.clone())
    }

    pub(crate) fn create_session_with(&self, config: TableConfig, hosts: Arc<Hosts>) -> TableEnvironment {
        let program_tables = Arc::new(ProgramTables::new());
        let mut connectors = ConnectorRegistry::default();
        tamias_connectors::register_builtin(&mut connectors);
        connectors.register_unlisted(program_tables.clone());
        let EnvironmentSettings { catalog, database, .. } = &self.settings;
        let mut planner = Planner::with_catalogs(self.catalogs.clone(), catalog, database, connectors);
        planner.set_batch_runner(crate::batch::results);
        planner.set_saved_columns_reader(Some(saved_columns));
        let functions = Arc::new(SessionFunctions::new(hosts));
        planner.set_function_loader(functions.clone());
        TableEnvironment(Arc::new(Session {
            engine: self.clone(),
            id: self.next_session_id(),
            config,
            planner: Mutex::new(planner),
            checkpointed_jobs: Mutex::default(),
            functions,
            buffered: Mutex::default(),
            program_tables,
        }))
    }
}

impl TableEnvironment {
    /// A session with the built-in connectors and functions, and an [`Engine`] of its own with an empty catalog.
    pub fn create(settings: EnvironmentSettings) -> Self {
        Engine::new(settings).create_session()
    }

    /// The session's options.
    pub fn config(&self) -> &TableConfig {
        &self.0.config
    }

    /// Executes exactly one statement.
    ///
    /// A query starts a job whose rows the result yields. An `INSERT` starts a job and returns at once,
    /// unless `table.dml-sync` is set. Anything else has taken effect when this returns.
    pub fn execute_sql(&self, statement: &str) -> Result<TableResult> {
        TableResult::with_warnings_of(|| {
            let options = self.config().snapshot();
            let operation = self.0.planner.lock().prepare(statement, &options)?;
            self.carry_out(operation, &options).map_err(|error| error.in_sql(statement))
        })
    }

    /// The operators, chains and changelog modes of a query or an `INSERT`.
    pub fn explain_sql(&self, statement: &str) -> Result<String> {
        self.0.planner.lock().explain_sql(statement, &self.config().snapshot())
    }

    /// An empty set of `INSERT`s that will run as one job.
    pub fn create_statement_set(&self) -> StatementSet {
        StatementSet::new(self.clone(), None)
    }

    /// Flink's older style: an `INSERT` waits for [`execute`](Self::execute), and DDL takes effect at once.
    pub fn sql_update(&self, statement: &str) -> Result<()> {
        let options = self.config().snapshot();
        let operation = self.0.planner.lock().prepare(statement, &options)?;
        match operation {
            Operation::Insert(inserts) => self.0.buffered.lock().extend(inserts),
            Operation::Query(_)
            | Operation::Rows(_)
            | Operation::ShowOptions
            | Operation::ShowJars
            | Operation::ShowJobs(_) => {
                return Err(Error::invalid_query("sql_update cannot return rows").help("use execute_sql"));
            }
            other => drop(self.carry_out(other, &options).map_err(|error| error.in_sql(statement))?),
        }
        Ok(())
    }

    /// Runs the `INSERT`s that [`sql_update`](Self::sql_update) has gathered as one job, and waits for its
    /// end. Unless `name` is blank, it comes before the `job.name` and `pipeline.name` options.
    pub fn execute(&self, name: &str) -> Result<JobClient> {
        let inserts = std::mem::take(&mut *self.0.buffered.lock());
        let job = self.execute_internal(&inserts, Some(name), &self.config().snapshot())?;
        job.wait().map(|()| job)
    }

    /// Those of its engine's [jobs](Engine::jobs) that this session has started, oldest first.
    pub fn jobs(&self) -> Vec<JobClient> {
        self.0.engine.jobs_of(self.0.id)
    }

    /// Adds a catalog, which all sessions of its engine see, or fails if its name is taken.
    pub fn register_catalog(&self, name: &str, catalog: Arc<dyn Catalog>) -> Result<()> {
        self.0.engine.register_catalog(name, catalog)
    }

    /// Makes `'connector' = '<its identifier>'` available, in place of any connector of that name.
    pub fn register_connector(&self, factory: impl ConnectorFactory + 'static) {
        self.0.planner.lock().register_connector(Arc::new(factory));
    }

    /// Has `print` tables hand their lines to `target`, with whether they are meant for standard error.
    pub fn redirect_print(&self, target: impl Fn(&str, bool) -> std::io::Result<()> + Send + Sync + 'static) {
        self.register_connector(tamias_connectors::internal::print_to(Arc::new(target)));
    }

    /// How a built-in scalar function is written and what it does, with examples.
    pub fn describe_function(&self, name: &str) -> Option<String> {
        FunctionCatalog::describe(name)
    }

    /// Makes a Rust function callable as `name`, and as the class `name` in `CREATE FUNCTION`.
    pub fn create_temporary_system_function(&self, name: &str, function: impl Into<UserFunction>) {
        self.0.planner.lock().register_function(name, function.into());
    }

    /// Creates a temporary table that holds `batches`, whose columns are those of `schema`.
    ///
    /// For a watermark or a primary key, declare a second table `LIKE` this one.
    pub fn create_table_from_batches(
        &self,
        name: &str,
        schema: &SchemaRef,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<()> {
        self.create_program_table(name, ProgramTable::of_batches(schema, batches)?)
    }

    /// Creates a temporary, unbounded table of what is sent to it. It ends when all its senders are dropped,
    /// and one job can read it, once. `mode` says which kinds of row will be sent.
    pub fn create_table_from_channel(
        &self,
        name: &str,
        schema: &SchemaRef,
        mode: ChangelogMode,
    ) -> Result<TableSender> {
        let (program_table, sender) = ProgramTable::of_channel(schema, mode)?;
        self.create_program_table(name, program_table).map(|()| sender)
    }

    pub(super) fn create_program_table(&self, name: &str, program_table: ProgramTable) -> Result<()> {
        let fields = program_table.fields().to_vec();
        let (_, options) = self.0.program_tables.add(program_table);
        self.0.planner.lock().create_temporary_table(name, &fields, options)
    }

    pub(crate) fn carry_out(&self, operation: Operation, options: &Options) -> Result<TableResult> {
        match operation {
            Operation::Query(query) => return self.submit_query(query, options),
            Operation::Insert(inserts) => return self.submit_inserts(&inserts, options),
            Operation::Rows(rows) => return TableResult::of_rows(&rows, options),
            Operation::ShowOptions => return TableResult::of_options(&self.config().as_set(), options),
            Operation::ShowJobs(id) => {
                let jobs =
                    id.map_or_else(|| Ok(self.0.engine.jobs()), |id| self.job(&id).map(|job| vec![job]))?;
                return TableResult::of_rows(&job_list(&jobs), options);
            }
            Operation::Set { key, value, span, .. } => {
                self.config().set(&key, &value).map(|_| ()).map_err(|error| error.at(span))?
            }
            Operation::AddJar { path, span, .. } => {
                self.0.functions.jars.add(&path).map_err(|error| error.at(span))?
            }
            Operation::RemoveJar { path, span, .. } => {
                self.0.functions.jars.remove(&path).map_err(|error| error.at(span))?
            }
            Operation::ShowJars => {
                let jars = self.0.functions.jars.added().into_iter().map(|jar| [jar]);
                return TableResult::of_rows(&TextRows::new(["jars"], jars), options);
            }
            Operation::Reset(Some(key)) => self.config().reset(&key),
            Operation::Reset(None) => self.config().reset_all(),
            Operation::StopJob { id, with_savepoint: true, with_drain, .. } => {
                let path = self.job(&id)?.stop_with_savepoint(savepoint_dir(options)?, with_drain)?;
                return TableResult::of_rows(
                    &TextRows::single("savepoint path", path.to_string_lossy()),
                    options,
                );
            }
            Operation::StopJob { id, .. } => {
                let job = self.job(&id)?;
                job.stop();
                // How it ended is the job's to tell, not this statement's.
                let _ = job.wait();
            }
            Operation::Done => {}
            _ => return Err(Error::internal("a statement that the table API does not know")),
        }
        TableResult::ok(options)
    }

    fn job(&self, id: &str) -> Result<JobClient> {
        let jobs = self.0.engine.jobs();
        let missing = || {
            let help = match jobs.iter().rfind(|job| job.name() == id) {
                Some(named) => format!("the latest job of that name has the id '{}'", named.id()),
                None => "SHOW JOBS lists the ids".to_owned(),
            };
            Error::invalid_query(format!("there is no job with the id '{id}'")).help(help)
        };
        jobs.iter().find(|job| job.id() == id).cloned().ok_or_else(missing)
    }
}

fn job_list(jobs: &[JobClient]) -> TextRows {
    let starts = TimestampMillisecondArray::from_iter_values(jobs.iter().map(JobClient::start_time))
        .with_timezone("UTC");
    let rows = jobs.iter().map(|job| [job.id().to_owned(), job.name().to_owned(), job.status().to_string()]);
    TextRows::new(["job id", "job name", "status"], rows).with(
        "start time",
        TypeKind::TimestampLtz(3),
        Arc::new(starts),
    )
}
