//! The interactive shell. A query runs in the foreground, and an `INSERT` in the background.

mod editor;
mod help;
mod history;
mod job_watcher;
mod live;
mod syntax;

use tamias_server::internal::is_live;
use tamias_table_api::internal::{ResultMode, TableConfigExt, Variables};
use tamias_table_api::{ErrorKind, Result, ResultKind, TableResult, split_script};

use self::editor::{Editor, Entry};
use self::job_watcher::JobWatcher;
use crate::input::Script;
use crate::log::{self, report, say};
use crate::output::Format;
use crate::session::Session;
use crate::text::counted;

/// What the shell does itself. It needs no semicolon.
enum Command<'a> {
    Help(&'a str),
    Clear,
    Quit,
}

struct Shell<'a> {
    session: &'a Session,
    variables: &'a Variables,
    watcher: JobWatcher,
    /// Whether the last entry was a wish to quit, while jobs ran.
    has_been_warned: bool,
}

/// Runs `scripts` and then what is typed. Returns whether the scripts went well, and the jobs that it had to stop.
pub(crate) fn run(session: &Session, scripts: &[Script], variables: &Variables) -> bool {
    log::hide_query_jobs();
    let mut shell = Shell {
        session,
        variables,
        watcher: JobWatcher::start(session.tables.clone()),
        has_been_warned: false,
    };
    let outcome =
        scripts.iter().try_for_each(|script| shell.run_script(script)).and_then(|()| shell.converse());
    outcome.as_ref().err().inspect(|error| report(error));
    shell.watcher.stop_all() && outcome.is_ok()
}

impl Shell<'_> {
    fn run_script(&self, script: &Script) -> Result<()> {
        script.statements().iter().try_for_each(|statement| {
            self.execute(statement.text).map_err(|error| script.locate(error, statement))
        })
    }

    fn converse(&mut self) -> Result<()> {
        say(concat!(
            "Tamias ",
            env!("CARGO_PKG_VERSION"),
            ". End a statement with `;`. HELP says more, and QUIT leaves."
        ));
        let mut editor = Editor::new(self.session.tables.clone(), self.watcher.termination());
        while !self.watcher.is_terminated() {
            self.session.console.follow_options().unwrap_or_else(|error| report(&error));
            let wants_to_quit = match editor.read()? {
                Entry::Text(text) => self.take(&text, &mut editor)?,
                Entry::End => true,
            };
            if self.may_quit(wants_to_quit) {
                break;
            }
        }
        Ok(())
    }

    /// Carries out statements up to the first that fails, and returns whether one was a wish to quit.
    fn take(&self, text: &str, editor: &mut Editor) -> Result<bool> {
        let Ok(text) = &self.variables.fill_script(text).inspect_err(report) else { return Ok(false) };
        for statement in split_script(text) {
            match Command::parse(statement.text) {
                Some(Command::Quit) => return Ok(true),
                Some(Command::Clear) => editor.clear_screen()?,
                Some(Command::Help(topic)) => say(&help::about(topic, &self.session.tables)),
                None => match self.execute(statement.text) {
                    Ok(()) => {}
                    Err(error) if error.kind() == ErrorKind::Cancelled => {
                        say("\nCancelled.");
                        break;
                    }
                    Err(error) => {
                        report(&error.in_script(text, statement.start));
                        break;
                    }
                },
            }
        }
        Ok(false)
    }

    fn execute(&self, statement: &str) -> Result<()> {
        self.watcher
            .in_foreground(statement, || self.session.execute(statement).and_then(|result| self.show(result)))
    }

    fn show(&self, result: TableResult) -> Result<()> {
        let options = self.session.tables.config().shell()?;
        match self.session.output.format {
            _ if result.kind() == ResultKind::Success => say("OK"),
            // The job has said its name and id, which is all that is known of an INSERT yet.
            _ if result.job_client().is_some() && !result.is_query() => {}
            Format::Table
                if result.is_query()
                    && !self.session.output.is_final
                    && options.result_mode == ResultMode::Table =>
            {
                live::show(result, options, || self.watcher.is_interrupted())?
            }
            _ => self.session.print(result)?,
        }
        Ok(())
    }

    /// Jobs end with the shell, so leaving them takes a second wish.
    fn may_quit(&mut self, wants_to_quit: bool) -> bool {
        let running = self.session.tables.jobs().iter().filter(|job| is_live(job)).count();
        let has_been_warned = std::mem::replace(&mut self.has_been_warned, wants_to_quit);
        if wants_to_quit && running > 0 && !has_been_warned {
            say(&format!("Quitting stops {}. Quit again to go ahead.", counted(running, "running job")));
            return false;
        }
        wants_to_quit
    }
}

impl<'a> Command<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        match (word.to_ascii_uppercase().as_str(), rest.trim()) {
            ("HELP", topic) => Some(Self::Help(topic)),
            ("CLEAR", "") => Some(Self::Clear),
            ("QUIT" | "EXIT", "") => Some(Self::Quit),
            _ => None,
        }
    }
}
