//! Runs scripts, statement by statement, and then waits for the jobs that they started.

use std::time::Duration;

use tamias_table_api::internal::JobClientExt;
use tamias_table_api::{Error, ErrorKind, JobClient, Result, ScriptStatement};

use crate::input::Script;
use crate::interrupt::{Interrupt, is_failure};
use crate::log::{report, say};
use crate::progress::Progress;
use crate::session::Session;
use crate::{screen, stdio};

/// How long after the end of a pipe the signal that has killed its writer may still reach this process.
const SIGNAL_DELAY: Duration = Duration::from_millis(200);

pub(crate) struct Runner {
    session: Session,
    interrupt: Interrupt,
}

impl Runner {
    pub(crate) fn new(session: Session) -> Self {
        Self { interrupt: Interrupt::watch(session.tables.clone()), session }
    }

    /// Returns whether all went well. If it `lingers`, a person who is there can look at the console afterwards.
    pub(crate) fn run(&self, scripts: &mut [Script], lingers: bool) -> bool {
        let errors = self.run_to_end(scripts);
        errors.iter().for_each(report);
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
        jobs.iter().for_each(JobClient::stop);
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
            let outcome = self.session.execute(statement.text).and_then(|result| self.session.print(result));
            // A reader that has seen enough, such as `head`, costs the later statements nothing.
            outcome
                .or_else(|error| if error.kind() == ErrorKind::OutputClosed { Ok(()) } else { Err(error) })
                .map_err(|error| script.locate(error, statement))?;
        }
        Ok(())
    }

    fn wait_for_jobs(&self) -> Result<()> {
        for job in self.session.tables.jobs() {
            let _ = job.wait();
        }
        self.check_jobs()
    }

    /// Fails if a job has. One that was cancelled has not, unless that left its output incomplete by surprise:
    /// through a signal or the console, rather than by a statement of the script.
    fn check_jobs(&self) -> Result<()> {
        let counts = |job: &JobClient, error: &Error| {
            let is_surprise =
                self.interrupt.has_come() || (job.is_bounded() && self.session.console.has_cancelled(job));
            is_failure(error) || (error.kind() == ErrorKind::Cancelled && is_surprise)
        };
        self.session
            .tables
            .jobs()
            .iter()
            .find_map(|job| job.wait_timeout(Duration::ZERO)?.err().filter(|error| counts(job, error)))
            .map_or(Ok(()), Err)
    }
}
