//! What a script and the shell have in common: a table environment, whose jobs are watched and shown.

use tamias_server::internal::{Console, Monitor};
use tamias_table_api::internal::{TableConfigExt, TableEnvironmentExt};
use tamias_table_api::{EnvironmentSettings, Result, TableEnvironment, TableResult};

use crate::log;
use crate::output::Output;
use crate::screen::{self, Stream};

pub(crate) struct Session {
    pub(crate) tables: TableEnvironment,
    pub(crate) output: Output,
    pub(crate) monitor: Monitor,
    pub(crate) console: Console,
}

impl Session {
    pub(crate) fn new(settings: EnvironmentSettings, output: Output) -> Self {
        let tables = TableEnvironment::create(settings);
        tables.redirect_print(|lines, is_error| {
            screen::write_rows(if is_error { Stream::Error } else { Stream::Output }, lines)
        });
        log::follow(tables.config());
        let monitor = Monitor::start(tables.engine().clone());
        Self { console: Console::new(&tables, monitor.clone()), tables, output, monitor }
    }

    /// The console follows its options only once a run of `SET`s is over, so that their order does not matter.
    pub(crate) fn execute(&self, statement: &str) -> Result<TableResult> {
        let first_word = statement.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        if !["SET", "RESET"].iter().any(|word| word.eq_ignore_ascii_case(first_word)) {
            self.console.follow_options()?;
        }
        self.tables.execute_sql(statement).inspect(|_| log::follow(self.tables.config()))
    }

    pub(crate) fn print(&self, result: TableResult) -> Result<()> {
        self.output.print(result, self.tables.config().shell()?)
    }
}
