//! Runs scripts, statement by statement, and then waits for the jobs that they started.

mod foreground;

use std::sync::Arc;
use std::time::Duration;

use tamias_table_api::internal::JobClientExt;
use tamias_table_api::{Error, ErrorKind, JobClient, Result, ScriptStatement};

use self::foreground::Foreground;
use crate::input::Script;
use crate::interrupt::{Interrupt, failure_among, is_failure};
use crate::log::{report, say};
use crate::progress::Progress;
use crate::session::Session;
use crate::{screen, stdio};

/// How long after the end of a pipe the signal that has killed its writer may still reach this process.
const SIGNAL_DELAY: Duration = Duration::from_millis(200);

pub(crate) struct Runner {
    session: Session,
    interrupt: Interrupt,
    foreground: Arc<Foreground>,
}

impl Runner {
    pub(crate) fn new(session: Session) -> Self {
        let foreground = Arc::new(Foreground::new(session.tables.clone()));
        session.console.set_owner(foreground.clone());
        Self { interrupt: Interrupt::watch(session.tables.clone()), foreground, session }
    }

    /// Returns whether all went well. If it `lingers`, a person who is there can look at the console afterwards.
    pub(crate) fn run(&self, scripts: &mut [Script], lingers: bool) -> bool {
        let errors = self.run_to_end(scripts);
        errors.iter().for_each(report);
        self.session.console.show_failure(&errors);
        if let Some(address) = self.session.console.address()
            && lingers
            && screen::is_interactive()
            && !self.interrupt.has_come()
        {
            say(&format!("the script has ended; the console stays at http://{address} until Ctrl-C"));
            while !self.interrupt.has_come() {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        errors.is_empty()
    }

    /// Returns what went wrong, once no job is left running. The first failure stops everything else.
    fn run_to_end(&self, scripts: &mut [Script]) -> Vec<Error> {
        let progress = Progress::start(self.session.tables.clone(), self.session.monitor.clone());
        let whole = self.session.tables.begin_script();
        let first = scripts
            .iter_mut()
            .try_for_each(|script| self.run_script(script))
            .and_then(|()| self.wait_for_jobs())
            .err();
        let jobs = self.session.tables.jobs();
        self.interrupt.stop_jobs(&jobs, self.reason_to_stop(first.as_ref()).as_deref());
        // The failure of a job may be the first one too, seen through a statement.
        let others = jobs.iter().filter_map(|job| job.wait().err()).filter(is_failure);
        let others: Vec<Error> = others
            .filter(|error| first.as_ref().is_none_or(|first| first.message() != error.message()))
            .collect();
        let mut errors: Vec<Error> = first.into_iter().chain(others).collect();
        drop(progress);
        if stdio::OUTPUT.is_given_up() {
            errors.push(Error::new(
                ErrorKind::Cancelled,
                "the rest of the output is dropped, as nothing reads it",
            ));
        }
        let is_streamed = scripts.iter().any(|script| script.is_streamed);
        if is_streamed && jobs.iter().any(JobClientExt::takes_checkpoints) {
            std::thread::sleep(SIGNAL_DELAY);
        }
        // A signal may come too late to cut anything short. The next run would then skip the jobs of a script that succeeded.
        let was_cut_short =
            self.interrupt.has_come() && (is_streamed || !jobs.iter().all(JobClient::is_bounded));
        // Last of all: a process that is killed after this has failed in its caller's eyes, yet the next starts afresh.
        if errors.is_empty() && !was_cut_short {
            errors.extend(whole.finish().err());
        }
        errors
    }

    /// Why the jobs that still run are stopped when the script has ended with `error`. A signal needs no explanation.
    fn reason_to_stop(&self, error: Option<&Error>) -> Option<String> {
        if error.is_none() || self.interrupt.has_come() {
            return None;
        }
        Some(match self.foreground.job() {
            Some(job) if self.session.console.has_cancelled(&job) => {
                format!("the script was waiting for job `{}`, which was ended in the console", job.name())
            }
            _ => failure_among(&self.session.tables.jobs())
                .unwrap_or_else(|| "the script has failed".to_owned()),
        })
    }

    fn run_script(&self, script: &mut Script) -> Result<()> {
        let mut done = 0;
        loop {
            let statements = script.statements();
            self.run_statements(script, &statements[done..])?;
            done = statements.len();
            if script.has_ended() {
                return Ok(());
            }
            while !script.wait()? {
                // More options may be on their way. If not, the next statement fails with this.
                let _ = self.session.console.follow_options();
                self.check_jobs()?;
                if self.interrupt.has_come() {
                    return Ok(());
                }
            }
        }
    }

    fn run_statements(&self, script: &Script, statements: &[ScriptStatement<'_>]) -> Result<()> {
        for statement in statements {
            if self.interrupt.has_come() {
                return Err(Error::new(
                    ErrorKind::Cancelled,
                    format!("the script was interrupted before line {}", statement.start.0),
                ));
            }
            self.check_jobs()?;
            self.foreground.begin_statement(statement.start.0);
            let outcome = self.session.execute(statement.text).and_then(|result| self.session.print(result));
            // A reader that has seen enough, such as `head`, costs the later statements nothing.
            outcome
                .or_else(|error| if error.kind() == ErrorKind::OutputClosed { Ok(()) } else { Err(error) })
                .map_err(|error| script.locate(error, statement))?;
            self.foreground.end_statement();
        }
        Ok(())
    }

    fn wait_for_jobs(&self) -> Result<()> {
        for job in self.session.tables.jobs() {
            let _ = job.wait();
        }
        self.check_jobs()?;
        // A bounded job that the console has ended has left work undone, but that has been no reason to stop the others.
        self.fail_if(|job, error| {
            error.kind() == ErrorKind::Cancelled
                && job.is_bounded()
                && self.session.console.has_cancelled(job)
        })
    }

    /// Fails if a job has, or if a signal has left the output of one incomplete. A job that a statement has cancelled does not count.
    fn check_jobs(&self) -> Result<()> {
        self.fail_if(|_, error| {
            is_failure(error) || (error.kind() == ErrorKind::Cancelled && self.interrupt.has_come())
        })
    }

    /// Fails with the error of the first job that has ended with one that `counts`.
    fn fail_if(&self, counts: impl Fn(&JobClient, &Error) -> bool) -> Result<()> {
        let jobs = self.session.tables.jobs();
        let error = jobs
            .iter()
            .find_map(|job| job.wait_timeout(Duration::ZERO)?.err().filter(|error| counts(job, error)));
        error.map_or(Ok(()), Err)
    }
}
