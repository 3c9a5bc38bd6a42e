//! Validating and planning statements without running them.

use std::collections::BTreeSet;

use tamias_planner::internal::{PlannerExt, Rehearsal};
use tamias_planner::{Insert, Operation};
use tamias_runtime::internal::checkpoint::SavedColumns;
use tamias_runtime::internal::graph::TransformationKind;
use tamias_runtime::internal::job::Preview;
use tamias_runtime::internal::{ErrorExt, JobGraphExt, warnings};
use tamias_runtime::job::{JobGraph, NodeId};
use tamias_runtime::options::Options;
use tamias_runtime::{Error, ErrorKind, Result};

use crate::config::TableConfigExt;
use crate::fault_tolerance::{JobPlan, recovery_path, saved_columns, with_fault_tolerance};
use crate::options::fault_tolerance::{CHECKS_SAVED_STATE, FROM, START_AFRESH};
use crate::options::{Target, check_for_job};
use crate::result::collect::collector;
use crate::session::{PlannedJob, job_name};
use crate::{EnvironmentSettings, TableEnvironment};

/// The words that may come before the name in a `CREATE` statement.
const BEFORE_NAME: &str =
    "CREATE OR REPLACE TEMPORARY SYSTEM MATERIALIZED TABLE VIEW FUNCTION CATALOG DATABASE IF NOT EXISTS";

/// A session that plans the statements of a script, one after the other. It starts no job. It opens a file or a
/// connection only to learn the columns of a table that declares none, or if it is told to
/// [look at checkpoints](Self::with_checkpoints).
///
/// ```
/// use tamias_table_api::{EnvironmentSettings, ScriptCheck};
///
/// let mut check = ScriptCheck::new(EnvironmentSettings::default());
/// assert_eq!(check.check_sql("SELECT NVL(1, 2), BITMAP_BUILD(1)").errors.len(), 2);
/// ```
pub struct ScriptCheck {
    tables: TableEnvironment,
    /// The errors that would come again with each use of a table or a view.
    recurring_errors: Vec<String>,
    /// The names, in lower case, of what a statement has failed to create.
    uncreated: Vec<String>,
    reads_checkpoints: bool,
    /// What planning has warned of in the log, rather than in a verdict.
    logged: BTreeSet<String>,
}

/// What is wrong with one statement, and has not been said of an earlier one.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Verdict {
    /// What keeps it from running.
    pub errors: Vec<Error>,
    /// Its operators whose state can grow without bound, each as a sentence.
    pub warnings: Vec<String>,
    /// What its job would do with its saved state: a sentence, and then one for each thing that it keeps or changes.
    pub saved_state: Vec<String>,
    /// What else it is to be warned of, each as a sentence.
    pub other_warnings: Vec<String>,
    /// Whether it would start a job.
    pub has_job: bool,
    /// Whether an earlier error has kept it from being planned.
    pub is_blocked: bool,
}

impl ScriptCheck {
    /// A session with the built-in connectors and functions, and an empty catalog.
    pub fn new(settings: EnvironmentSettings) -> Self {
        let tables = TableEnvironment::create(settings);
        tables.0.planner.lock().set_saved_columns_reader(None);
        tables.0.planner.lock().do_without_statistics();
        tables.0.planner.lock().rehearse(Rehearsal::Check);
        Self {
            tables,
            recurring_errors: Vec::new(),
            uncreated: Vec::new(),
            reads_checkpoints: false,
            logged: BTreeSet::new(),
        }
    }

    /// Has it read the checkpoint or the savepoint that each job would start from, and say what the job would keep of that. An
    /// edit that the job would refuse is an error. It changes nothing there, so the jobs may be running.
    #[must_use]
    pub fn with_checkpoints(self) -> Self {
        self.tables.0.planner.lock().set_saved_columns_reader(Some(saved_columns_in_reach));
        Self { reads_checkpoints: true, ..self }
    }

    /// Plans one statement. DDL and `SET` take effect.
    pub fn check_sql(&mut self, statement: &str) -> Verdict {
        // The warnings are logged. Collecting them keeps each from being logged twice.
        let (verdict, logged) = warnings::collect(|| self.judge(statement));
        self.logged.extend(logged);
        verdict
    }

    fn judge(&mut self, statement: &str) -> Verdict {
        let options = self.tables.config().snapshot();
        let first = match self.plan(statement, &options) {
            Ok(Some((inserts, graph))) => return self.judge_job(&inserts, graph.as_ref(), &options),
            Ok(None) => {
                return Verdict { other_warnings: self.repeating_options(&options), ..Verdict::default() };
            }
            Err(error) => error.in_sql(statement),
        };
        let others = self.tables.0.planner.lock().survey(statement, &options);
        let mut verdict = Verdict::default();
        let created = created_name(statement);
        let known = self.recurring_errors.len();
        for error in std::iter::once(first).chain(others) {
            // An error without a position is about a table, which its full text names.
            let text = if error.span().is_some() { error.message().to_owned() } else { error.to_string() };
            let is_repeat = |other: &Error| {
                error.span().map_or(*other == error, |_| {
                    (other.span(), other.message()) == (error.span(), error.message())
                })
            };
            let is_inherited = error.span().is_none()
                || ["view", "table"]
                    .iter()
                    .any(|kind| error.to_string().contains(&format!("\n  in {kind} `")));
            if (is_inherited && self.recurring_errors[..known].contains(&text))
                || self.is_about_uncreated(&error)
            {
                verdict.is_blocked = true;
            } else if !verdict.errors.iter().any(is_repeat) {
                self.recurring_errors.extend((created.is_some() || error.span().is_none()).then_some(text));
                verdict.errors.push(error);
            }
        }
        self.uncreated.extend(created);
        verdict
    }

    /// The `INSERT`s of a statement that has a job, and the job's graph unless it is for a cluster.
    fn plan(&self, statement: &str, options: &Options) -> Result<Option<(Vec<Insert>, Option<JobGraph>)>> {
        let operation = self.tables.0.planner.lock().prepare(statement, options)?;
        let inserts: Vec<Insert> = match operation {
            Operation::Query(query) => vec![query.into_sink(collector().0)],
            Operation::Insert(inserts) => inserts,
            Operation::Set { .. }
            | Operation::Reset(_)
            | Operation::AddJar { .. }
            | Operation::RemoveJar { .. } => {
                return self.tables.carry_out(operation, options).map(|_| None);
            }
            _ => return Ok(None),
        };
        self.tables.config().console()?;
        let target = Target::of_job(&inserts, options)?;
        check_for_job(options, target)?;
        match self.tables.plan_job(&inserts, "", target, options)? {
            PlannedJob::Local(graph) => {
                recovery_path(&inserts, options).map(|_| Some((inserts, Some(graph))))
            }
            PlannedJob::Cluster(_) => {
                self.tables.0.planner.lock().create_tables_of(&inserts)?;
                Ok(Some((inserts, None)))
            }
        }
    }

    fn judge_job(&mut self, inserts: &[Insert], graph: Option<&JobGraph>, options: &Options) -> Verdict {
        let mut verdict = Verdict { has_job: true, ..Verdict::default() };
        let Some(graph) = graph else { return verdict };
        verdict.warnings = unbounded_state(graph);
        if !self.reads_checkpoints || options.get(&CHECKS_SAVED_STATE) == Ok(false) {
            return verdict;
        }
        let (name, chosen) = job_name(inserts, None, options);
        let mut is_out_of_reach = false;
        let preview = |tolerance| {
            match self.tables.job_context(&name, options).and_then(|job| Preview::of(graph, &tolerance, &job))
            {
                Ok(None) => {}
                Ok(Some(Preview { mut lines, warnings, .. })) => {
                    lines[0] = format!("job `{name}` {}", lines[0]);
                    verdict.saved_state = lines;
                    verdict.other_warnings =
                        warnings.iter().map(|warning| format!("job `{name}`: {warning}")).collect();
                }
                // A script is also checked where its state is out of reach, unless it is about to start from that.
                Err(error) if error.kind() == ErrorKind::Io && options.text(FROM.key).is_none() => {
                    is_out_of_reach = true;
                    verdict.other_warnings.push(format!(
                        "the saved state of job `{name}` and any later ones is not checked: {}",
                        error.message()
                    ));
                }
                Err(error) => verdict.errors.push(error.context(format!("in job `{name}`"))),
            }
            Ok(None)
        };
        let job = JobPlan { inserts, graph, name: chosen };
        let outcome = with_fault_tolerance(&self.tables.0.checkpointed_jobs, job, options, preview);
        verdict.errors.extend(outcome.err());
        self.reads_checkpoints = !is_out_of_reach;
        verdict
    }

    /// Warns of the options that a statement has just set, and that would take its jobs back at each start.
    fn repeating_options(&self, before: &Options) -> Vec<String> {
        let now = self.tables.config().snapshot();
        let is_set = |key| now.text(key) != before.text(key);
        let afresh = (is_set(START_AFRESH.key) && now.get(&START_AFRESH) == Ok(true)).then(|| {
            (
                START_AFRESH.key,
                "deletes its checkpoints and repeats all its output",
                format!("-D{}=true", START_AFRESH.key),
            )
        });
        let from = (is_set(FROM.key) && now.get(&FROM).is_ok_and(|paths| !paths.is_empty())).then(|| {
            (FROM.key, "goes back to its savepoint and repeats its output since", "--from".to_owned())
        });
        let warning = |(key, effect, flag)| {
            format!("with `{key}` in the script, a job {effect} at every start; give {flag} once instead")
        };
        afresh.into_iter().chain(from).map(warning).collect()
    }

    fn is_about_uncreated(&self, error: &Error) -> bool {
        let message = error.message().to_lowercase();
        let missing = message
            .strip_prefix("there is no ")
            .filter(|rest| !rest.starts_with("column"))
            .and_then(|rest| rest.split('`').nth(1));
        missing.is_some_and(|path| self.uncreated.iter().any(|name| path.split('.').any(|part| part == name)))
    }
}

/// A script is also checked where its state is out of reach, and its job's verdict then says so.
fn saved_columns_in_reach(options: &Options) -> Result<Vec<SavedColumns>> {
    if !options.get(&CHECKS_SAVED_STATE)? {
        return Ok(Vec::new());
    }
    match saved_columns(options) {
        Err(error) if error.kind() == ErrorKind::Io => Ok(Vec::new()),
        saved => saved,
    }
}

/// The last part of the name in a `CREATE` statement, which may be too broken to parse.
fn created_name(statement: &str) -> Option<String> {
    let mut words = statement.split(|c: char| c.is_whitespace() || c == '(').filter(|word| !word.is_empty());
    words.next().filter(|first| first.eq_ignore_ascii_case("CREATE"))?;
    let name = words.find(|word| !BEFORE_NAME.split(' ').any(|known| known.eq_ignore_ascii_case(word)))?;
    Some(name.rsplit('.').next()?.trim_matches('`').to_lowercase())
}

fn unbounded_state(graph: &JobGraph) -> Vec<String> {
    let is_endless = |source: &&NodeId| match &graph.nodes()[source.0].kind {
        TransformationKind::Source(spec) => !spec.source.is_bounded(),
        _ => false,
    };
    let nodes = graph.nodes().iter().zip(graph.sources_upstream()).enumerate();
    nodes
        .filter_map(|(index, (node, sources))| {
            let TransformationKind::Operator(spec) = &node.kind else { return None };
            let kept = spec.keeps_forever()?;
            let table = graph.caption(*sources.iter().find(is_endless)?).table.as_ref()?;
            let details = &graph.caption(NodeId(index)).details;
            Some(format!("{} {details} keeps {kept}, and `{table}` never ends", node.name))
        })
        .collect()
}

/// What the tests of Tamias need of a [`ScriptCheck`].
pub trait ScriptCheckExt {
    /// How many different warnings its statements have logged, beside those in their verdicts.
    fn logged_warnings(&self) -> usize;

    /// The job of one statement, if it has one. DDL and `SET` take effect.
    fn compile_sql(&self, statement: &str) -> Result<Option<JobGraph>>;
}

impl ScriptCheckExt for ScriptCheck {
    fn logged_warnings(&self) -> usize {
        self.logged.len()
    }

    fn compile_sql(&self, statement: &str) -> Result<Option<JobGraph>> {
        let job = self.plan(statement, &self.tables.config().snapshot())?;
        Ok(job.map(|(_, graph)| graph.unwrap_or_default()))
    }
}
