//! Which job a script is waiting for, and so what follows for the script if the console ends a job.

use parking_lot::Mutex;
use tamias_server::internal::{EndAction, JobOwner, is_live};
use tamias_table_api::internal::JobClientExt;
use tamias_table_api::{JobClient, TableEnvironment};

/// Follows the statements of a script. A `SELECT` waits for its job, and so does an `INSERT` under `table.dml-sync`.
pub(super) struct Foreground {
    tables: TableEnvironment,
    statement: Mutex<Option<Statement>>,
}

/// The statement that is running, or at which the script has ended.
#[derive(Clone)]
struct Statement {
    line: usize,
    /// The id of the last job that had started before it.
    earlier_job: Option<String>,
}

impl Foreground {
    pub(super) fn new(tables: TableEnvironment) -> Self {
        Self { tables, statement: Mutex::default() }
    }

    pub(super) fn begin_statement(&self, line: usize) {
        let earlier_job = self.tables.jobs().last().map(|job| job.id().to_owned());
        *self.statement.lock() = Some(Statement { line, earlier_job });
    }

    /// Notes that the statement has succeeded.
    pub(super) fn end_statement(&self) {
        *self.statement.lock() = None;
    }

    /// The job that the statement has started, if it has started one.
    pub(super) fn job(&self) -> Option<JobClient> {
        self.job_and_line().map(|(job, _)| job)
    }

    fn job_and_line(&self) -> Option<(JobClient, usize)> {
        let Statement { line, earlier_job } = self.statement.lock().clone()?;
        let last = self.tables.jobs().pop()?;
        (earlier_job.as_deref() != Some(last.id())).then_some((last, line))
    }
}

impl JobOwner for Foreground {
    fn consequence(&self, job: &JobClient, action: EndAction) -> String {
        let others: Vec<JobClient> =
            self.tables.jobs().into_iter().filter(|other| other.id() != job.id() && is_live(other)).collect();
        let leaves_work = job.is_bounded();
        let Some((_, line)) = self.job_and_line().filter(|(awaited, _)| awaited.id() == job.id()) else {
            let going_on =
                if others.is_empty() { "No other job is running." } else { "The script's other jobs go on." };
            let status = if leaves_work { " When the script ends, it exits with status 1." } else { "" };
            return format!("{going_on}{status}");
        };
        let waiting = format!("The script is waiting for this job, on line {line}");
        if action == EndAction::Stop && !leaves_work {
            return format!("{waiting}. It goes on from there, and no other job is affected.");
        }
        format!("{waiting}. It ends there, and exits with status 1.{}", fate_of(&others))
    }
}

/// What the end of the script does to the `others` that still run.
fn fate_of(others: &[JobClient]) -> String {
    let (stopped, cancelled): (Vec<_>, Vec<_>) = others.iter().partition(|job| job.can_stop());
    let sentence = |verb: &str, jobs: Vec<&JobClient>| {
        let names: Vec<String> = jobs.iter().map(|job| format!("`{}`", job.name())).collect();
        match names.as_slice() {
            [] => String::new(),
            [name] => format!(" That {verb} the job {name}."),
            _ => format!(" That {verb} the jobs {}.", names.join(", ")),
        }
    };
    sentence("stops", stopped) + &sentence("cancels", cancelled)
}
