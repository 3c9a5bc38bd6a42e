//! Runs one test, in a session of its own.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use tamias_table_api::internal::{TestEnvironmentExt, Variables, with_variables};
use tamias_table_api::testing::TestEnvironment;
use tamias_table_api::{EnvironmentSettings, Error, ErrorKind, Result};

use super::compare::{Difference, compare};
use super::file::{Clock, Expectation, Given, TableEntry, Test, TestFile, TestStep, View};
use super::grid::Grid;
use crate::input::Script;

const ORDER_NOTE: &str = "note: what follows [[test.step]] is checked before the input ends; \
                          expectations for the end go above the first step";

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
    notes: Vec<String>,
    /// The number of steps whose expectations have been checked.
    checked: usize,
    /// Whether the script has failed, or has met a record that would fail its job.
    has_script_failed: bool,
}

/// `given` are the variables of the command line. The test's own go before them.
pub(super) fn run(file: &TestFile, test: &Test, given: &[(String, String)]) -> Outcome {
    let (session, scripts) = match set_up(file, test, given) {
        Ok(ready) => ready,
        Err(error) => return Outcome { error: Some(error.to_string()), ..Outcome::default() },
    };
    let mut case = Case {
        file,
        session,
        seen: HashMap::new(),
        mismatches: Vec::new(),
        notes: Vec::new(),
        checked: 0,
        has_script_failed: false,
    };
    let error = match (case.play(test, &scripts).err(), &test.error) {
        // A mistake in the test itself is never the error that it expects.
        (Some(error), _) if !case.has_script_failed && !case.session.has_failed_job() => {
            Some(error.to_string())
        }
        (Some(error), Some(expected)) if error.message().contains(expected) => case.unreached(test),
        (Some(error), Some(expected)) => {
            Some(format!("expected an error with `{expected}` in its message, but it is:\n{error}"))
        }
        (None, Some(expected)) => {
            Some(format!("expected an error with `{expected}` in it, but there is none"))
        }
        (error, None) => error.map(|error| error.to_string()),
    };
    let empty = if case.mismatches.is_empty() { Vec::new() } else { case.session.empty_inputs() };
    let notes =
        empty.into_iter().map(|table| format!("note: the test gives `{table}` no rows, and so it is empty"));
    let notes = case
        .notes
        .into_iter()
        .chain(notes)
        .chain(case.session.rejects().into_iter().map(|count| format!("note: {count}")))
        .collect();
    Outcome { mismatches: case.mismatches, error, notes }
}

fn set_up(
    file: &TestFile,
    test: &Test,
    given: &[(String, String)],
) -> Result<(TestEnvironment, Vec<Script>)> {
    let variables = Arc::new(Variables::new(given.iter().cloned().chain(test.variables.clone()))?);
    let settings = with_variables(&test.environment, || {
        test.options.iter().try_fold(EnvironmentSettings::default(), |settings, (key, value)| {
            settings.with_option(key, &variables.fill_text(value)?)
        })
    })?;
    let scripts = file.scripts.iter().map(|script| script.copy().with_variables(&variables));
    Ok((TestEnvironment::create(settings, test.environment.clone())?, scripts.collect::<Result<_>>()?))
}

impl<'a> Case<'a> {
    fn play(&mut self, test: &'a Test, scripts: &[Script]) -> Result<()> {
        // Batch mode reads the clock while it plans.
        self.move_clock(&test.own)?;
        for script in scripts {
            for statement in script.statements() {
                let outcome = self.session.execute_sql(statement.text);
                self.has_script_failed = outcome.is_err();
                outcome.map_err(|error| script.locate(error, &statement))?;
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
            self.check(step, Some(index), index + 1 == test.steps.len() && test.own.expectations.is_empty())?;
            self.checked += 1;
        }
        self.session.end_input()?;
        self.check(&test.own, None, false)?;
        if expectations().next().is_none() && test.error.is_none() {
            self.ask_for_expectations()?;
        }
        Ok(())
    }

    /// Refuses the expectations that an expected error has kept from being checked.
    fn unreached(&self, test: &Test) -> Option<String> {
        let steps = test.steps.iter().skip(self.checked).chain([&test.own]);
        let refusals =
            steps.flat_map(|step| &step.expectations).map(|Expectation { line, view, table, .. }| {
                let path = self.file.path.display();
                let key = view.key();
                format!(
                    "{path}:{line}: `{key}.{table}` cannot be checked, as the expected error comes first\n"
                )
            });
        let refusals: String = refusals.collect();
        (!refusals.is_empty())
            .then(|| refusals + "help: move it to a step before the one that fails, or remove it")
    }

    fn add_file(&mut self, table: &str, path: &Path, format: Option<&str>) -> Result<()> {
        let before = self.session.input_size(table)?;
        let added = self.session.add_file(table, path, format);
        // The file is decoded as the job's source would, so a bad record in it is the job's failure.
        self.has_script_failed = added.as_ref().is_err_and(|error| error.kind() == ErrorKind::BadData);
        added?;
        if self.session.input_size(table)? == before {
            self.notes.push(format!(
                "note: `{}` gives `{table}` no rows; check its format, and the options by which the table leaves rows out",
                path.display()
            ));
        }
        Ok(())
    }

    fn move_clock(&mut self, step: &TestStep) -> Result<()> {
        match &step.clock {
            None => Ok(()),
            Some((line, Clock::Advance(by))) => self.session.advance_clock(*by).map_err(at(self.file, *line)),
            Some((line, Clock::Set(to))) => self.session.set_clock(to).map_err(at(self.file, *line)),
        }
    }

    fn give(&mut self, step: &TestStep) -> Result<()> {
        let origin = format!("`{}`", self.file.path.display());
        for TableEntry { line, table, value: given } in &step.given {
            let added = match given {
                Given::Rows(grid) => self
                    .session
                    .add_rows(table, &origin, &grid.columns, &grid.rows)
                    .map_err(|error| hinted(error, grid, true)),
                Given::File { path, format } => self.add_file(table, path, format.as_deref()),
            };
            added.map_err(at(self.file, *line))?;
        }
        self.session.run()?;
        let mut watermarks = step.watermarks.iter();
        watermarks.try_for_each(|TableEntry { line, table, value: to }| {
            self.session.advance_watermark(table, to).map_err(at(self.file, *line))
        })
    }

    /// `is_last` says that the step's expectations may have been meant for the end of the input.
    fn check(&mut self, step: &TestStep, index: Option<usize>, is_last: bool) -> Result<()> {
        for Expectation { line, view, table, rows: expected } in &step.expectations {
            let (rows, what) = match view {
                View::Contents => (self.session.contents(table)?, "the rows"),
                View::Changes => {
                    (self.session.changelog(table)?.split_off(self.seen[table.as_str()]), "the changes")
                }
            };
            let difference = compare(expected, *view, &self.session.columns(table)?, &rows)
                .map_err(|error| hinted(error, expected, false))
                .map_err(at(self.file, *line))?;
            if let Some(Difference { actual, diff }) = difference {
                let when =
                    index.map_or_else(|| "at the end".to_owned(), |index| format!("in step {}", index + 1));
                if is_last && self.notes.iter().all(|note| note != ORDER_NOTE) {
                    self.notes.push(ORDER_NOTE.to_owned());
                }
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
            let fields = self.session.columns(&table)?;
            let rows = self.session.contents(&table)?;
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

/// Explains a header whose only column is unknown because it was meant as something else.
fn hinted(error: Error, grid: &Grid, is_given: bool) -> Error {
    let [only] = &grid.columns[..] else { return error };
    if !error.message().contains("has no column") {
        error
    } else if only.contains([',', '\t']) {
        error.help("`|` parts the cells of a row, as in `a | b`")
    } else if is_given && grid.rows.is_empty() && Path::new(only).extension().is_some() {
        error.help(format!("for the rows of a file, write {{ file = \"{only}\" }}"))
    } else {
        error
    }
}

fn at(file: &TestFile, line: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(format!("on line {line} of `{}`", file.path.display()))
}
