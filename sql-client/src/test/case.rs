//! Runs one test, in a session of its own.

use std::collections::HashMap;

use tamias_table_api::option::with_variables;
use tamias_table_api::testing::TestEnvironment;
use tamias_table_api::{EnvironmentSettings, Error, Result};

use super::compare::{Difference, compare};
use super::file::{Clock, Expectation, Given, Step, Test, TestFile, View};
use super::grid::Grid;

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) mismatches: Vec<Mismatch>,
    /// What is wrong, other than rows.
    pub(super) error: Option<String>,
    /// What may explain a failure.
    pub(super) notes: Vec<String>,
}

/// An expectation that is wrong or missing.
pub(super) struct Mismatch {
    /// The step that it is in, unless it is the test's own.
    pub(super) step: Option<usize>,
    pub(super) view: View,
    pub(super) table: String,
    pub(super) actual: Grid,
    pub(super) explanation: String,
}

struct Case<'a> {
    file: &'a TestFile,
    session: TestEnvironment,
    /// For each table with expected changes, how many it had at the end of the last step.
    seen: HashMap<&'a str, usize>,
    mismatches: Vec<Mismatch>,
}

pub(super) fn run(file: &TestFile, test: &Test) -> Outcome {
    let settings = with_variables(&test.variables, || {
        test.options.iter().try_fold(EnvironmentSettings::default(), |settings, (key, value)| {
            settings.with_option(key, value)
        })
    });
    let session =
        match settings.and_then(|settings| TestEnvironment::create(settings, test.variables.clone())) {
            Ok(session) => session,
            Err(error) => return Outcome { error: Some(error.to_string()), ..Outcome::default() },
        };
    let mut case = Case { file, session, seen: HashMap::new(), mismatches: Vec::new() };
    let error = match (case.play(test).err().map(|error| error.to_string()), &test.error) {
        (Some(error), Some(expected)) if error.contains(expected) => None,
        (Some(error), Some(expected)) => {
            Some(format!("expected an error with `{expected}` in it, but it is:\n{error}"))
        }
        (None, Some(expected)) => {
            Some(format!("expected an error with `{expected}` in it, but there is none"))
        }
        (error, None) => error,
    };
    let empty = case.session.empty_inputs().into_iter().filter(|_| !case.mismatches.is_empty());
    let notes = empty.map(|table| format!("note: the test gives `{table}` no rows, and so it is empty"));
    let notes =
        notes.chain(case.session.rejects().into_iter().map(|count| format!("note: {count}"))).collect();
    Outcome { mismatches: case.mismatches, error, notes }
}

impl<'a> Case<'a> {
    fn play(&mut self, test: &'a Test) -> Result<()> {
        // Batch mode reads the clock while it plans.
        self.move_clock(&test.own)?;
        for script in &self.file.scripts {
            for statement in script.statements() {
                self.session.execute_sql(statement.text).map_err(|error| script.locate(error, &statement))?;
            }
        }
        let expectations = || test.steps.iter().chain([&test.own]).flat_map(|step| &step.expectations);
        for Expectation { line, table, .. } in expectations() {
            self.session.columns(table).map_err(at(self.file, *line))?;
        }
        self.seen
            .extend(expectations().filter(|it| it.view == View::Changes).map(|it| (it.table.as_str(), 0)));

        // A job that has started has filled its full lookup caches, so it waits for the first rows.
        if !test.own.given.is_empty() {
            self.give(&test.own)?;
        }
        for (index, step) in test.steps.iter().enumerate() {
            self.move_clock(step)?;
            self.give(step)?;
            self.check(step, Some(index))?;
        }
        self.session.end_input()?;
        self.check(&test.own, None)?;
        if expectations().next().is_none() && test.error.is_none() {
            self.ask_for_expectations()?;
        }
        Ok(())
    }

    fn move_clock(&mut self, step: &Step) -> Result<()> {
        match &step.clock {
            None => Ok(()),
            Some((line, Clock::Advance(by))) => self.session.advance_clock(*by).map_err(at(self.file, *line)),
            Some((line, Clock::Set(to))) => self.session.set_clock(to).map_err(at(self.file, *line)),
        }
    }

    fn give(&mut self, step: &Step) -> Result<()> {
        let origin = format!("`{}`", self.file.path.display());
        for (line, table, given) in &step.given {
            let added = match given {
                Given::Rows(grid) => self.session.add_rows(table, &origin, &grid.columns, &grid.rows),
                Given::File { path, format } => self.session.add_file(table, path, format.as_deref()),
            };
            added.map_err(at(self.file, *line))?;
        }
        self.session.run()?;
        let mut watermarks = step.watermarks.iter();
        watermarks.try_for_each(|(line, table, to)| {
            self.session.advance_watermark(table, to).map_err(at(self.file, *line))
        })
    }

    fn check(&mut self, step: &Step, index: Option<usize>) -> Result<()> {
        for Expectation { line, view, table, rows: expected } in &step.expectations {
            let (rows, what) = match view {
                View::Contents => (self.session.contents(table)?, "the rows"),
                View::Changes => {
                    (self.session.changelog(table)?.split_off(self.seen[table.as_str()]), "the changes")
                }
            };
            let difference = compare(expected, *view, &self.session.columns(table)?, &rows)
                .map_err(at(self.file, *line))?;
            if let Some(Difference { actual, diff }) = difference {
                let when =
                    index.map_or_else(|| "at the end".to_owned(), |index| format!("in step {}", index + 1));
                let explanation = format!(
                    "{}:{line}: {what} of `{table}` differ {when} (- expected, + actual)\n{}",
                    self.file.path.display(),
                    diff.join("\n")
                );
                self.mismatches.push(Mismatch {
                    step: index,
                    view: *view,
                    table: table.clone(),
                    actual,
                    explanation,
                });
            }
        }
        for (table, seen) in &mut self.seen {
            *seen = self.session.changelog(table)?.len();
        }
        Ok(())
    }

    /// A test that expects nothing fails, and `--update` gives it what all tables hold.
    fn ask_for_expectations(&mut self) -> Result<()> {
        let outputs = self.session.outputs();
        if outputs.is_empty() {
            return Err(Error::invalid_query("the script starts no job, so there is nothing to test"));
        }
        for table in outputs {
            let (fields, rows) = (self.session.columns(&table)?, self.session.contents(&table)?);
            let empty = || Grid {
                columns: fields.iter().map(|field| field.name.clone()).collect(),
                ..Grid::default()
            };
            let actual =
                compare(&Grid::default(), View::Contents, &fields, &rows)?.map_or_else(empty, |it| it.actual);
            let explanation = format!(
                "the test expects nothing of `{table}`; --update writes this into it\n  {}",
                actual.lines().join("\n  ")
            );
            self.mismatches.push(Mismatch { step: None, view: View::Contents, table, actual, explanation });
        }
        Ok(())
    }
}

fn at(file: &TestFile, line: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(format!("on line {line} of `{}`", file.path.display()))
}
