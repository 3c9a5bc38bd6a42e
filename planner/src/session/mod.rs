//! A session's catalog, functions and connectors, and what each statement does with them.

mod create_table;
mod ddl;
mod definition;
mod describe;
mod functions;
mod inner;
mod older_tables;
mod operation;
mod restate;
mod show;
mod survey;
mod table_query;
mod text_rows;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_expr::LogicalPlan;
pub use definition::JobDefinition;
pub use inner::PlannerExt;
pub use operation::{
    Insert, Operation, Query, deletes_a_table, needs_its_table_first, program_rows_of, repeats_a_table,
};
use parking_lot::Mutex;
pub use restate::TableUse;
pub use table_query::{TableQuery, TableQueryPlanner, UnlistedTable, quote_path};
use tamias_runtime::catalog::Catalog;
use tamias_runtime::connector::{ConnectorFactory, ConnectorRegistry};
use tamias_runtime::internal::warnings;
use tamias_runtime::internal::{ErrorExt, JobGraphExt};
use tamias_runtime::job::JobGraph;
use tamias_runtime::options::Options;
use tamias_runtime::time::Clock;
use tamias_runtime::{Error, Result};
pub use text_rows::{TextRows, TextRowsExt};

use crate::batch::{BatchJob, BatchRunner};
use crate::binder::{Binder, BoundViews};
use crate::catalog::{CatalogManager, CatalogRegistry, Rehearsal};
use crate::config::Settings;
use crate::environment::{Environment, Findings, Inference, SessionInference, WhoseColumns};
use crate::functions::declared::{Classes, CreatedFunctions};
use crate::functions::hosted::FunctionLoader;
use crate::functions::{FunctionCatalog, UserFunction};
use crate::identity::{fingerprint, identify};
use crate::limits::{Budget, on_deep_stack};
use crate::logical::Rules;
use crate::parser::{Ddl, Detail, Statement, parse_statement, warn_of_literal_environment};
use crate::stream::{Destination, StreamPlan};

/// Plans the statements of one session. It runs nothing, and starts no thread.
pub struct Planner {
    catalogs: CatalogManager,
    /// The built-in and the system functions.
    functions: FunctionCatalog,
    created_functions: CreatedFunctions,
    function_loader: Option<Arc<dyn FunctionLoader>>,
    /// Whether the built-in functions may be used, which only `UNLOAD MODULE core` changes.
    has_core_module: bool,
    connectors: ConnectorRegistry,
    clock: Arc<dyn Clock>,
    batch_runner: Option<BatchRunner>,
    /// Whether sources are asked for their statistics, for which they may read their data.
    reads_statistics: bool,
    /// Set if the session is to change no catalog that outlasts it.
    rehearsal: Option<Rehearsal>,
    /// What has been said to have no effect.
    noted: Mutex<BTreeSet<String>>,
    /// Set during a [`survey`](PlannerExt::survey).
    findings: Option<Findings>,
    bound_views: BoundViews,
    inference: SessionInference,
}

impl Default for Planner {
    /// A session in `default_catalog.default_database`, without connectors.
    fn default() -> Self {
        Self::new("default_catalog", "default_database", ConnectorRegistry::default())
    }
}

impl Planner {
    /// A session with one catalog, which has one database.
    pub fn new(catalog: &str, database: &str, connectors: ConnectorRegistry) -> Self {
        Self::with_catalogs(CatalogRegistry::new(catalog, database), catalog, database, connectors)
    }

    /// Adds a catalog, or fails if its name is taken.
    pub fn register_catalog(&mut self, name: &str, catalog: Arc<dyn Catalog>) -> Result<()> {
        self.catalogs.registry.register(name, catalog)
    }

    /// Adds a connector, replacing any with the same identifier.
    pub fn register_connector(&mut self, factory: Arc<dyn ConnectorFactory>) {
        self.connectors.register(factory);
    }

    /// Says where `PROCTIME()`, `NOW()` and their like get the time.
    pub fn set_clock(&mut self, clock: Arc<dyn Clock>) {
        self.clock = clock;
    }

    /// Adds a function that every catalog and database sees, replacing any of that name.
    pub fn register_function(&mut self, name: &str, function: UserFunction) {
        self.functions.register(name, function);
    }

    /// Takes one statement under `options`. DDL takes effect here; anything else is for the caller to carry out.
    pub fn prepare(&mut self, sql: &str, options: &Options) -> Result<Operation> {
        warn_of_literal_environment(sql);
        let operation = on_deep_stack(|| self.statement(parse_statement(sql)?, options));
        operation.map(|operation| operation.written_as(sql)).map_err(|error| error.in_sql(sql))
    }

    /// As [`prepare`](Self::prepare), but refuses anything other than an `INSERT`, before it has any effect.
    pub fn prepare_inserts(&mut self, sql: &str, options: &Options) -> Result<Vec<Insert>> {
        warn_of_literal_environment(sql);
        let inserts = on_deep_stack(|| match parse_statement(sql)? {
            Statement::Insert(inserts) => self.inserts(&inserts, options),
            _ => Err(Error::invalid_query("a statement set takes only INSERT statements")),
        });
        inserts.map(|inserts| operation::written_as(inserts, sql)).map_err(|error| error.in_sql(sql))
    }

    /// The job that carries out all of `inserts`. A `CREATE TABLE AS` among them creates its table now.
    pub fn compile(&mut self, inserts: &[Insert], options: &Options) -> Result<JobGraph> {
        let graph = self.graph_of(inserts, options)?;
        self.create_tables_of(inserts).map(|()| graph)
    }

    fn compile_alone(&self, inserts: &[Insert], options: &Options) -> Result<JobGraph> {
        let fingerprint = fingerprint(&writes_of(inserts))?;
        let graph_by = |rules: Rules| {
            let (graph, has_former) =
                self.plan(inserts, options, rules, |plan, _| (identify(plan), plan.has_former()))?;
            let mut graph = graph?;
            graph.set_fingerprint(fingerprint.clone());
            graph.set_inferred_tables(inserts.iter().flat_map(Insert::inferred_tables).cloned().collect());
            Ok::<_, Error>((graph, has_former))
        };
        let (mut graph, has_former) = graph_by(Rules::Current)?;
        if has_former
            && may_resume(options)
            && let Ok((former, _)) = warnings::muted(|| graph_by(Rules::Former))
        {
            graph.set_former(former);
        }
        Ok(graph)
    }

    /// The operators, chains and changelog modes of the job that [`compile`](Self::compile) would give.
    pub fn explain(&self, inserts: &[Insert], options: &Options) -> Result<String> {
        self.explain_with(inserts, &[], options)
    }

    fn explain_with(&self, inserts: &[Insert], details: &[Detail], options: &Options) -> Result<String> {
        if details.contains(&Detail::Cost) {
            self.environment(options)?.note_no_effect("ESTIMATED_COST");
        }
        self.plan(inserts, options, Rules::Current, |plan, batch| {
            let mut text = plan.explain() + &batch.map(BatchJob::explain).unwrap_or_default();
            if details.contains(&Detail::Advice) {
                text += &format!("\n== Advice ==\n{}", plan.advice());
            }
            if details.contains(&Detail::Json) {
                text += &format!("\n== Physical Execution Plan ==\n{}", plan.explain_as_json());
            }
            text
        })
    }

    /// As [`explain`](Self::explain), for the text of a query or an `INSERT`.
    pub fn explain_sql(&mut self, sql: &str, options: &Options) -> Result<String> {
        on_deep_stack(|| self.explain_statement(parse_statement(sql)?, &[], options))
            .map_err(|error| error.in_sql(sql))
    }

    fn statement(&mut self, statement: Statement, options: &Options) -> Result<Operation> {
        if !matches!(statement, Statement::Ddl(Ddl::CreateView { replaces: false, .. }))
            || self.findings.is_some()
        {
            self.bound_views.clear();
        }
        Ok(match statement {
            Statement::Query(query) => {
                Operation::Query(Self::query(&mut self.environment(options)?, &query)?)
            }
            Statement::Insert(inserts) => Operation::Insert(self.inserts(&inserts, options)?),
            Statement::Explain(explained, details) => Operation::Rows(TextRows::single(
                "result",
                self.explain_statement(*explained, &details, options)?,
            )),
            Statement::CreateTable(create) => self.create_table(&create, options)?,
            Statement::Ddl(ddl) => self.ddl(ddl, options).map(|()| Operation::Done)?,
            Statement::Show(show) => Operation::Rows(self.environment(options)?.show(&show)?),
            Statement::Set(None) => Operation::ShowOptions,
            Statement::Set(Some((key, value))) => Operation::Set { key: key.value, value, span: key.span },
            Statement::Reset(key) => Operation::Reset(key.map(|key| key.value)),
            Statement::AddJar(path) => Operation::AddJar { path: path.value, span: path.span },
            Statement::RemoveJar(path) => Operation::RemoveJar { path: path.value, span: path.span },
            Statement::ShowJars => Operation::ShowJars,
            Statement::ShowJobs => Operation::ShowJobs(None),
            Statement::DescribeJob(id) => Operation::ShowJobs(Some(id.value)),
            Statement::StopJob { id, with_savepoint, with_drain } => {
                Operation::StopJob { id: id.value, with_savepoint, with_drain }
            }
        })
    }

    fn explain_statement(
        &mut self,
        statement: Statement,
        details: &[Detail],
        options: &Options,
    ) -> Result<String> {
        let has_job = match &statement {
            Statement::CreateTable(create) => create.query.is_some(),
            other => matches!(other, Statement::Query(_) | Statement::Insert(_)),
        };
        match has_job.then(|| self.statement(statement, options)).transpose()? {
            Some(Operation::Query(query)) => {
                self.explain_with(&[query.into_sink(Arc::new(operation::Unopened))], details, options)
            }
            Some(Operation::Insert(inserts)) => self.explain_with(&inserts, details, options),
            _ => Err(Error::invalid_query(
                "EXPLAIN takes a query, an INSERT, a statement set or CREATE TABLE AS",
            )),
        }
    }

    fn query(env: &mut Environment<'_>, query: &crate::parser::Query) -> Result<Query> {
        env.inference.jobs = WhoseColumns::Writing(Vec::new());
        let binder = Binder::new(env);
        let rows = binder.bind_result(query)?;
        binder.reject_unused(&query.hints)?;
        Ok(Query::new(env, rows))
    }

    fn inserts(&self, inserts: &[crate::parser::Insert], options: &Options) -> Result<Vec<Insert>> {
        self.inserts_in(self.environment(options)?, inserts)
    }

    fn inserts_in(&self, mut env: Environment<'_>, inserts: &[crate::parser::Insert]) -> Result<Vec<Insert>> {
        let sinks = inserts.iter().filter_map(|insert| self.catalogs.current.qualify(&insert.table).ok());
        env.inference.jobs = WhoseColumns::Writing(sinks.map(|sink| sink.to_string()).collect());
        let binder = Binder::new(&env);
        let bound = inserts
            .iter()
            .map(|insert| {
                let bound = env.with_key_from_query(binder.insert(insert)?);
                Ok(Insert::new(&env, bound, insert.text.clone(), None))
            })
            .collect::<Result<_>>()
            .map_err(|error| env.inference.explained(error))?;
        inserts.iter().take(1).try_for_each(|insert| binder.reject_unused(&insert.query.hints))?;
        Ok(bound)
    }

    fn plan<T>(
        &self,
        inserts: &[Insert],
        options: &Options,
        rules: Rules,
        read: impl FnOnce(&StreamPlan<'_>, Option<&BatchJob>) -> T,
    ) -> Result<T> {
        if let Some(name) =
            inserts.iter().filter(|insert| insert.overwrites()).filter_map(Insert::table_name).find(|name| {
                inserts.iter().filter(|insert| insert.table_name().as_ref() == Some(name)).count() > 1
            })
        {
            let error =
                Error::invalid_query(format!("one job cannot both overwrite `{name}` and write to it again"));
            return Err(error.help("join the queries with UNION ALL"));
        }
        if !self.has_core_module {
            return Err(Error::unsupported("a query without the module `core`").help("LOAD MODULE core"));
        }
        let writes = writes_of(inserts);
        let env = self.environment(options)?;
        if inserts.iter().any(|insert| insert.is_batch != env.settings.is_batch) {
            return Err(Error::invalid_query(
                "`execution.runtime-mode` has changed since a statement of this job was added",
            )
            .help("set it before the first statement"));
        }
        on_deep_stack(|| {
            if !env.settings.is_batch {
                return Ok(read(&StreamPlan::new(&env, &writes, rules)?, None));
            }
            let runner = self.batch_runner.ok_or_else(|| {
                Error::unsupported("batch mode without a runner").help("call Planner::set_batch_runner")
            })?;
            let batch = Arc::new(BatchJob::new(&env, inserts.iter().map(|insert| &insert.plan))?);
            Ok(read(&StreamPlan::of_results(&env, &writes, runner(batch.clone()))?, Some(&batch)))
        })
    }

    fn environment(&self, options: &Options) -> Result<Environment<'_>> {
        Ok(Environment {
            catalogs: &self.catalogs,
            functions: &self.functions,
            created_functions: &self.created_functions,
            has_core_module: self.has_core_module,
            classes: Arc::new(Classes::new(self.function_loader.clone(), options)),
            connectors: &self.connectors,
            reads_statistics: self.reads_statistics,
            clock: &self.clock,
            settings: Settings::new(options)?,
            budget: Budget::default(),
            inference: Inference::new(&self.inference),
            start_time: self.clock.now(),
            uses: Mutex::default(),
            calls: Arc::default(),
            noted: &self.noted,
            findings: self.findings.as_ref(),
            table: None,
        })
    }
}

fn writes_of(inserts: &[Insert]) -> Vec<(&LogicalPlan, &Destination)> {
    inserts.iter().map(|insert| (&insert.plan, &insert.destination)).collect()
}

/// Whether a job with these options can have saved state to start from.
fn may_resume(options: &Options) -> bool {
    const PREFIXES: [&str; 5] = [
        "execution.checkpointing.",
        "execution.state-recovery.",
        "execution.savepoint.",
        "state.",
        "tamias.checkpointing.",
    ];
    options.iter().any(|(key, _)| PREFIXES.iter().any(|prefix| key.starts_with(prefix)))
}
