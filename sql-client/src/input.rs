//! The scripts that the command line names. Standard input is run as it arrives, so that a pipe can steer the jobs.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use tamias_table_api::internal::Variables;
use tamias_table_api::{Error, Result, ScriptStatement, split_script};

use crate::args::Args;

#[derive(Default)]
pub(crate) struct Script {
    /// The file that the script is from, for messages.
    file: Option<String>,
    /// The text that has arrived so far, as it is written and with its variables filled in.
    written: String,
    text: String,
    variables: Arc<Variables>,
    /// The lines that are yet to, until the end.
    rest: Option<Receiver<std::io::Result<Vec<u8>>>>,
    /// Whether it is read as it arrives, so that its writer's death looks like its end.
    pub(crate) is_streamed: bool,
}

impl Script {
    /// The scripts in the order in which they run. For the shell, those that come before it.
    pub(crate) fn all(args: &Args, variables: &Arc<Variables>) -> Result<Vec<Self>> {
        let read = |path: &Path| Self::read(path)?.with_variables(variables);
        let main = match (&args.file, &args.execute) {
            (Some(path), _) => Some(read(path)),
            (None, Some(sql)) => Some(Self::of_text(sql, variables)),
            (None, None) => {
                (!args.wants_shell()).then(|| Self::of_standard_input().with_variables(variables))
            }
        };
        args.init.iter().map(|path| read(path)).chain(main).collect()
    }

    pub(crate) fn of_text(sql: &str, variables: &Arc<Variables>) -> Result<Self> {
        Self { written: sql.to_owned(), ..Self::default() }.with_variables(variables)
    }

    /// The script in a file. It has no statements until it has been [given its variables](Self::with_variables).
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)
            .map_err(|cause| Error::io(format_args!("cannot read `{}`", path.display()), &cause))?;
        let mut script = Self { file: Some(path.display().to_string()), ..Self::default() };
        script.append(&bytes).map(|()| script)
    }

    pub(crate) fn with_variables(self, variables: &Arc<Variables>) -> Result<Self> {
        let mut script = Self { variables: variables.clone(), ..self };
        script.fill().map(|()| script)
    }

    /// A copy of what has arrived.
    pub(crate) fn copy(&self) -> Self {
        Self { file: self.file.clone(), written: self.written.clone(), ..Self::default() }
    }

    /// The statements that are complete so far.
    pub(crate) fn statements(&self) -> Vec<ScriptStatement<'_>> {
        let mut statements = split_script(&self.text);
        let end = self.text.as_bytes().as_ptr_range().end;
        statements.pop_if(|last| self.rest.is_some() && last.text.as_bytes().as_ptr_range().end == end);
        statements
    }

    /// Turns the position of an error within `statement` into its position in the script.
    pub(crate) fn locate(&self, error: Error, statement: &ScriptStatement<'_>) -> Error {
        error.in_script(&self.text, statement.start).context(self.place_of(statement))
    }

    pub(crate) fn place_of(&self, statement: &ScriptStatement<'_>) -> String {
        let file = self.file.as_ref().map(|file| format!(" of `{file}`")).unwrap_or_default();
        format!("in the statement on line {}{file}", statement.start.0)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.rest.is_none()
    }

    /// Waits a moment for more input, and returns whether more text or the end has come.
    pub(crate) fn wait(&mut self) -> Result<bool> {
        let Some(rest) = &self.rest else { return Ok(true) };
        let lines: Vec<_> = match rest.recv_timeout(Duration::from_millis(100)) {
            Ok(first) => std::iter::once(first).chain(rest.try_iter()).collect(),
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => {
                self.rest = None;
                Vec::new()
            }
        };
        for line in lines {
            self.append(&line.map_err(|cause| Error::io("cannot read standard input", &cause))?)?;
        }
        self.fill().map(|()| true)
    }

    pub(crate) fn wait_for_end(&mut self) -> Result<()> {
        while !self.has_ended() {
            self.wait()?;
        }
        Ok(())
    }

    fn of_standard_input() -> Self {
        let (sender, rest) = channel();
        std::thread::spawn(move || {
            let mut input = BufReader::new(std::io::stdin());
            let lines = std::iter::from_fn(|| {
                let mut line = Vec::new();
                input.read_until(b'\n', &mut line).map(|len| (len > 0).then_some(line)).transpose()
            });
            lines.map(|line| (line.is_ok(), sender.send(line))).all(|(is_read, sent)| is_read && sent.is_ok())
        });
        Self { rest: Some(rest), is_streamed: true, ..Self::default() }
    }

    fn fill(&mut self) -> Result<()> {
        self.text = self.variables.fill_script(&self.written).map_err(|error| match &self.file {
            Some(file) => error.context(format!("in `{file}`")),
            None => error,
        })?;
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = self.written.matches('\n').count()
                + bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            let script =
                self.file.as_ref().map_or_else(|| "the script".to_owned(), |file| format!("`{file}`"));
            Error::bad_data(format!("line {line} of {script} is not UTF-8")).help("save the script as UTF-8")
        })?;
        let text = if self.written.is_empty() { text.strip_prefix('\u{feff}').unwrap_or(text) } else { text };
        self.written.push_str(text);
        Ok(())
    }
}
