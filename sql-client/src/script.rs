//! Runs scripts, statement by statement, and then waits for the jobs that they started.

use std::io::{IsTerminal, Read};
use std::path::Path;
use std::time::Duration;

use tamias_table_api::{
    EnvironmentSettings, Error, ErrorKind, JobClient, Result, TableEnvironment, split_script,
};

use crate::args::Args;
use crate::interrupt::{Interrupt, is_failure};
use crate::output::Format;

pub(crate) struct Script {
    /// The file that it is from, for messages.
    file: Option<String>,
    text: String,
}

impl Script {
    /// The scripts that the command line names, in the order in which they run.
    pub(crate) fn all(args: &Args) -> Result<Vec<Self>> {
        let main = match (&args.file, &args.execute) {
            (Some(path), _) => Self::read(path),
            (None, Some(sql)) => Ok(Self { file: None, text: sql.clone() }),
            (None, None) => Self::read_standard_input(),
        };
        args.init.iter().map(|path| Self::read(path)).chain([main]).collect()
    }

    fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)
            .map_err(|cause| Error::io(format_args!("cannot read `{}`", path.display()), &cause))?;
        Self::decode(bytes, Some(path.display().to_string()))
    }

    fn read_standard_input() -> Result<Self> {
        if std::io::stdin().is_terminal() {
            return Err(Error::unsupported("the interactive shell")
                .help("give a script with -f FILE, -e SQL or on standard input"));
        }
        let mut bytes = Vec::new();
        std::io::stdin()
            .read_to_end(&mut bytes)
            .map_err(|cause| Error::io("cannot read standard input", &cause))?;
        Self::decode(bytes, None)
    }

    fn decode(bytes: Vec<u8>, file: Option<String>) -> Result<Self> {
        match String::from_utf8(bytes) {
            Ok(text) => Ok(Self { text: text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned(), file }),
            Err(error) => {
                let line =
                    error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
                let script = file.map_or_else(|| "the script".to_owned(), |file| format!("`{file}`"));
                Err(Error::bad_data(format!("line {line} of {script} is not UTF-8"))
                    .help("save the script as UTF-8"))
            }
        }
    }
}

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
    pub(crate) fn run(&self, scripts: &[Script]) -> Vec<Error> {
        let whole = self.tables.begin_script();
        let first = scripts
            .iter()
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

    fn run_script(&self, script: &Script) -> Result<()> {
        for statement in split_script(&script.text) {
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
