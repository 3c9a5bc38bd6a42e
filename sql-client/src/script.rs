//! Runs scripts, statement by statement, and then waits for the jobs that they started.

use std::time::Duration;

use tamias_table_api::{
    EnvironmentSettings, Error, ErrorKind, JobClient, Result, ScriptStatement, TableEnvironment,
};

use crate::input::Script;
use crate::interrupt::{Interrupt, is_failure};
use crate::output::Format;

pub(crate) struct Runner {
    tables: TableEnvironment,
    format: Format,
    interrupt: Interrupt,
}

impl Runner {
    pub(crate) fn new(settings: EnvironmentSettings, format: Format) -> Self {
        let tables = TableEnvironment::create(settings);
        Self { interrupt: Interrupt::watch(tables.clone()), tables, format }
    }

    /// Returns what went wrong, once no job is left running. The first failure stops everything else.
    pub(crate) fn run(&self, scripts: &mut [Script]) -> Vec<Error> {
        let whole = self.tables.begin_script();
        let first = scripts
            .iter_mut()
            .try_for_each(|script| self.run_script(script))
            .and_then(|()| self.wait_for_jobs())
            .and_then(|()| if self.interrupt.has_come() { Ok(false) } else { whole.finish() })
            .err();
        let jobs = self.tables.jobs();
        jobs.iter().for_each(JobClient::stop);
        // The failure of a job may be the first one too, seen through a statement.
        let others = jobs.iter().filter_map(|job| job.wait().err()).filter(is_failure);
        let others: Vec<Error> = others
            .filter(|error| first.as_ref().is_none_or(|first| first.message() != error.message()))
            .collect();
        first.into_iter().chain(others).collect()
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
            let outcome =
                self.tables.execute_sql(statement.text).and_then(|result| self.format.print(result));
            // A reader that has seen enough, such as `head`, costs the later statements nothing.
            outcome
                .or_else(|error| if error.kind() == ErrorKind::OutputClosed { Ok(()) } else { Err(error) })
                .map_err(|error| {
                    let place = script.file.as_ref().map(|file| format!(" of `{file}`")).unwrap_or_default();
                    error
                        .in_script(&script.text, statement.start)
                        .context(format!("in the statement on line {}{place}", statement.start.0))
                })?;
        }
        Ok(())
    }

    fn wait_for_jobs(&self) -> Result<()> {
        self.tables.jobs().iter().for_each(|job| drop(job.wait()));
        self.check_jobs()
    }

    /// Fails if a job has. One that was cancelled has not, unless that left its output incomplete by surprise.
    fn check_jobs(&self) -> Result<()> {
        let counts = |error: &Error| {
            is_failure(error) || (error.kind() == ErrorKind::Cancelled && self.interrupt.has_come())
        };
        self.tables
            .jobs()
            .iter()
            .filter_map(|job| job.wait_timeout(Duration::ZERO)?.err())
            .find(counts)
            .map_or(Ok(()), Err)
    }
}
