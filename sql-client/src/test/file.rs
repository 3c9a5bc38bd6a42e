//! Reading a test file, which is TOML. A key that means nothing is an error, so that no expectation goes unchecked.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tamias_table_api::option::parse;
use tamias_table_api::{Error, Result};
use toml_edit::{Document, Item, TableLike, Value};

use super::grid::Grid;
use crate::input::Script;

pub(super) struct TestFile {
    pub(super) path: PathBuf,
    pub(super) text: String,
    pub(super) scripts: Vec<Script>,
    pub(super) tests: Vec<Test>,
}

pub(super) struct Test {
    pub(super) name: String,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) options: BTreeMap<String, String>,
    /// What it says outside its steps. The input comes before them, and the expectations hold once all input has ended.
    pub(super) own: TestStep,
    pub(super) steps: Vec<TestStep>,
    /// A part of the error that it must end with.
    pub(super) error: Option<String>,
}

/// One step of a test. Its parts happen in the order of these fields, and each comes with its line in the file.
pub(super) struct TestStep {
    pub(super) clock: Option<(usize, Clock)>,
    pub(super) given: Vec<TableEntry<Given>>,
    pub(super) watermarks: Vec<TableEntry<String>>,
    pub(super) expectations: Vec<Expectation>,
}

/// What a step says of one table.
pub(super) struct TableEntry<T> {
    pub(super) line: usize,
    pub(super) table: String,
    pub(super) value: T,
}

pub(super) enum Clock {
    Advance(Duration),
    Set(String),
}

pub(super) enum Given {
    Rows(Grid),
    File { path: PathBuf, format: Option<String> },
}

pub(super) struct Expectation {
    pub(super) line: usize,
    pub(super) view: View,
    pub(super) table: String,
    pub(super) rows: Grid,
}

/// What of a table is expected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    /// The rows that it holds, in any order.
    Contents,
    /// The changes since the last step, in order.
    Changes,
}

impl View {
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Contents => "expect",
            Self::Changes => "changes",
        }
    }
}

impl TestFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)
            .map_err(|cause| Error::io(format_args!("cannot read `{}`", path.display()), &cause))?;
        let reader = Reader { path, text: &text };
        let document = Document::parse(text.as_str()).map_err(|error| {
            let line = reader.line(error.span());
            Error::syntax(format!("`{}`, line {line}: {}", path.display(), error.message()))
                .help("a test file is TOML, and names its script with script = \"job.sql\"")
        })?;
        let top = document.as_table();
        reader.allow(top, &["script", "init", "env", "var", "options", "test"])?;
        let script = top.get("script").ok_or_else(|| {
            reader.invalid(None, "no script is named").help("start with script = \"job.sql\"")
        })?;
        let init = top.get("init").into_iter().flat_map(|init| match init.as_array() {
            Some(names) => names.iter().cloned().map(Item::Value).collect(),
            None => vec![init.clone()],
        });
        let scripts = init.chain([script.clone()]).map(|name| Script::read(&reader.path_of(&name)?));
        let scripts = scripts.collect::<Result<_>>()?;
        let tests = reader.sections(top, "test", "[[test]]")?.into_iter().map(|test| reader.test(test, top));
        let tests: Vec<Test> = tests.collect::<Result<_>>()?;
        if tests.is_empty() {
            return Err(reader.invalid(None, "there is no test").help("each starts with [[test]]"));
        }
        Ok(Self { path: path.to_owned(), text: text.clone(), scripts, tests })
    }
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
}

impl Reader<'_> {
    fn test(&self, test: &toml_edit::Table, file: &toml_edit::Table) -> Result<Test> {
        self.allow(
            test,
            &["name", "env", "var", "options", "clock", "given", "step", "expect", "changes", "error"],
        )?;
        let name = test
            .get("name")
            .ok_or_else(|| self.invalid(test.span(), "the test has no name").help("add name = \"..\""))?;
        let settings = |key| {
            let mut all = BTreeMap::new();
            [file, test]
                .iter()
                .filter_map(|table| table.get(key))
                .try_for_each(|item| self.settings(item, "", &mut all))
                .map(|()| all)
        };
        let step = |step| {
            self.allow(step, &["clock", "given", "watermark", "expect", "changes"])
                .and_then(|()| self.step(step))
        };
        let steps = self
            .sections(test, "step", "[[test.step]]")?
            .into_iter()
            .map(|table| step(table as &dyn TableLike));
        let error = test.get("error").map(|item| match self.string(item)? {
            text if text.is_empty() => {
                Err(self.invalid(item.span(), "`error` is empty, and so would match any"))
            }
            text => Ok(text),
        });
        Ok(Test {
            name: self.string(name)?,
            environment: settings("env")?,
            variables: settings("var")?,
            options: settings("options")?,
            own: self.step(test)?,
            steps: steps.collect::<Result<_>>()?,
            error: error.transpose()?,
        })
    }

    fn step(&self, step: &dyn TableLike) -> Result<TestStep> {
        let clock = step.get("clock").map(|item| {
            let text = self.scalar(item)?;
            let clock =
                parse::duration(text.trim_start_matches('+')).map_or(Clock::Set(text), Clock::Advance);
            Ok::<_, Error>((self.line(item.span()), clock))
        });
        let given = self
            .by_table(step, "given")?
            .into_iter()
            .map(|(line, table, item)| Ok(TableEntry { line, table, value: self.given(item)? }));
        let watermarks = self
            .by_table(step, "watermark")?
            .into_iter()
            .map(|(line, table, item)| Ok(TableEntry { line, table, value: self.scalar(item)? }));
        let mut expectations = Vec::new();
        for view in [View::Changes, View::Contents] {
            for (line, table, item) in self.by_table(step, view.key())? {
                expectations.push(Expectation { line, view, table, rows: self.grid(item)? });
            }
        }
        Ok(TestStep {
            clock: clock.transpose()?,
            given: given.collect::<Result<_>>()?,
            watermarks: watermarks.collect::<Result<_>>()?,
            expectations,
        })
    }

    fn given(&self, item: &Item) -> Result<Given> {
        let Some(fixture) = item.as_table_like() else { return self.grid(item).map(Given::Rows) };
        self.allow(fixture, &["file", "format"])?;
        let file = fixture.get("file").ok_or_else(|| {
            self.invalid(item.span(), "no file is named").help("write { file = \"rows.csv\" }")
        })?;
        Ok(Given::File {
            path: self.path_of(file)?,
            format: fixture.get("format").map(|item| self.string(item)).transpose()?,
        })
    }

    fn grid(&self, item: &Item) -> Result<Grid> {
        // TOML drops a line break that follows the opening quotes at once.
        let written = item.span().map_or("", |span| &self.text[span]);
        let starts_below = written.get(3..).is_some_and(|rest| rest.starts_with(['\r', '\n']));
        let grid = Grid::parse(&self.string(item)?, self.line(item.span()) + usize::from(starts_below));
        grid.map_err(|(line, problem)| {
            Error::syntax(format!("`{}`, line {line}: {problem}", self.path.display()))
        })
    }

    /// The entries of `key.TABLE = ..`, in the order in which they are written.
    fn by_table<'t>(&self, step: &'t dyn TableLike, key: &str) -> Result<Vec<(usize, String, &'t Item)>> {
        let Some(item) = step.get(key) else { return Ok(Vec::new()) };
        let tables = item.as_table_like().ok_or_else(|| {
            self.invalid(item.span(), &format!("`{key}` names no table"))
                .help(format!("write {key}.TABLE = .."))
        })?;
        Ok(tables.iter().map(|(table, item)| (self.line(item.span()), table.to_owned(), item)).collect())
    }

    fn sections<'t>(
        &self,
        table: &'t toml_edit::Table,
        key: &str,
        header: &str,
    ) -> Result<Vec<&'t toml_edit::Table>> {
        match table.get(key) {
            None => Ok(Vec::new()),
            Some(Item::ArrayOfTables(sections)) => Ok(sections.iter().collect()),
            Some(other) => Err(self.invalid(other.span(), &format!("a {key} starts with {header}"))),
        }
    }

    /// Adds keys and values to `all`. TOML takes a key with dots for tables within each other, unless it is in quotes.
    fn settings(&self, item: &Item, prefix: &str, all: &mut BTreeMap<String, String>) -> Result<()> {
        let table =
            item.as_table_like().ok_or_else(|| self.invalid(item.span(), "expected keys and values"))?;
        table.iter().try_for_each(|(key, item)| match item.is_table_like() {
            true => self.settings(item, &format!("{prefix}{key}."), all),
            false => self.scalar(item).map(|value| drop(all.insert(format!("{prefix}{key}"), value))),
        })
    }

    fn allow(&self, table: &dyn TableLike, keys: &[&str]) -> Result<()> {
        match table.iter().find(|(key, _)| !keys.contains(key)) {
            None => Ok(()),
            Some((key, _)) => Err(self
                .invalid(
                    table.key(key).and_then(toml_edit::Key::span),
                    &format!("`{key}` means nothing here"),
                )
                .help(format!("the keys here are {}", keys.join(", ")))
                .suggest(key, keys)),
        }
    }

    /// A path is relative to the test file.
    fn path_of(&self, item: &Item) -> Result<PathBuf> {
        Ok(self.path.parent().unwrap_or(self.path).join(self.string(item)?))
    }

    fn string(&self, item: &Item) -> Result<String> {
        let wrong =
            || self.invalid(item.span(), &format!("expected a string, but found this {}", item.type_name()));
        item.as_str().map(str::to_owned).ok_or_else(wrong)
    }

    /// A string, or any other single value as it is written.
    fn scalar(&self, item: &Item) -> Result<String> {
        match (item.as_value(), item.span()) {
            (
                Some(Value::Integer(_) | Value::Float(_) | Value::Boolean(_) | Value::Datetime(_)),
                Some(span),
            ) => Ok(self.text[span].to_owned()),
            _ => self.string(item),
        }
    }

    fn line(&self, span: Option<Range<usize>>) -> usize {
        1 + self.text.bytes().take(span.map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count()
    }

    fn invalid(&self, span: Option<Range<usize>>, problem: &str) -> Error {
        let line = span.map(|span| format!(", line {}", self.line(Some(span)))).unwrap_or_default();
        Error::syntax(format!("`{}`{line}: {problem}", self.path.display()))
    }
}
