//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use itertools::Itertools;
use tamias_table_api::internal::Variables;
use tamias_table_api::option::Options;
use tamias_table_api::{EnvironmentSettings, Error, Result};

use crate::exit::Exit;
use crate::log::report;
use crate::output::Format;

/// Flink SQL without the JVM.
///
/// Runs statements, and waits for the jobs that they start. With neither -f nor -e, it opens the shell on a
/// terminal, and otherwise reads the script from standard input.
#[derive(Debug, Parser)]
#[command(
    name = "tamias",
    version,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    after_help = "Exit status: 0 success, 1 a statement, job or test failed, 2 wrong usage."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,

    /// Run the statements in FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "execute")]
    pub(crate) file: Option<PathBuf>,

    /// Run the statements in SQL
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    pub(crate) execute: Option<String>,

    /// Run the statements in FILE first
    #[arg(short, long, value_name = "FILE")]
    pub(crate) init: Vec<PathBuf>,

    #[command(flatten)]
    pub(crate) session: SessionArgs,

    #[command(flatten)]
    pub(crate) variables: VariableArgs,

    /// Print the table that a query's changes leave, once its input has ended
    #[arg(long = "final", conflicts_with = "check")]
    pub(crate) is_final: bool,

    /// Start each job from its own savepoint, whatever checkpoints it has. A folder of savepoints will do; may be repeated
    #[arg(long, value_name = "SAVEPOINT", value_parser = NonEmptyStringValueParser::new())]
    from: Vec<String>,

    /// Have each job that has been edited read its sources again, and correct its tables
    #[arg(long)]
    rebuild: bool,

    /// Serve the web console, on port 8081 unless `rest.port` says otherwise
    #[arg(long)]
    pub(crate) console: bool,

    /// Validate and plan the statements, and say what each job would keep of its checkpoint, but run nothing
    #[arg(long, conflicts_with_all = ["console", "output"])]
    pub(crate) check: bool,

    #[command(flatten)]
    pub(crate) remote: RemoteArgs,

    /// Print the completions of this command for SHELL
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub(crate) completions: Option<Shell>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run the tests of SQL jobs
    Test(TestArgs),
    /// List the states in a checkpoint or a savepoint, or query them
    State(StateArgs),
    /// Run a team's jobs in one process, with a console and Flink's SQL gateway
    Serve(ServeArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct RemoteArgs {
    /// Run the statements on the server whose SQL gateway is at URL, and leave their jobs there
    #[arg(long, value_name = "URL", conflicts_with_all = ["console", "check"])]
    pub(crate) server: Option<String>,

    /// Send that server the token in FILE, rather than the one in $TAMIAS_TOKEN
    #[arg(long, value_name = "FILE", requires = "server")]
    pub(crate) token_file: Option<PathBuf>,

    /// Have the script's tables and jobs take the place of those that the server has
    #[arg(long, requires = "server")]
    pub(crate) replace: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct ServeArgs {
    /// The folder of the jobs, their checkpoints and the catalog; it is made if it is new
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data: PathBuf,

    /// Set an option of the server, or a default for its sessions
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub(crate) define: Vec<(String, String)>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct SessionArgs {
    /// Set a configuration option
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub(crate) define: Vec<(String, String)>,

    /// How to print results
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    pub(crate) output: Format,
}

#[derive(Debug, clap::Args)]
pub(crate) struct VariableArgs {
    /// Fill each ${NAME} in the statements and the options with VALUE
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = key_and_value)]
    pub(crate) values: Vec<(String, String)>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct StateArgs {
    /// A savepoint, a checkpoint, or the folder of a job's checkpoints
    #[arg(value_name = "PATH")]
    pub(crate) path: String,

    /// Run the queries in SQL, which have each state as a table
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    pub(crate) execute: Option<String>,

    #[command(flatten)]
    pub(crate) session: SessionArgs,
}

#[derive(Debug, clap::Args)]
pub(crate) struct TestArgs {
    /// Test files, or folders to search for `*.test`
    #[arg(value_name = "PATH", default_value = ".")]
    pub(crate) paths: Vec<PathBuf>,

    /// Run only the tests whose name has TEXT in it
    #[arg(long, value_name = "TEXT")]
    pub(crate) filter: Option<String>,

    /// Write what the jobs give into the test files, in place of what they expect
    #[arg(long)]
    pub(crate) update: bool,

    /// Write a JUnit report to FILE
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) variables: VariableArgs,
}

impl Args {
    /// Reads the arguments of this process, and ends the process if they are wrong.
    pub(crate) fn read(words: Vec<OsString>) -> Self {
        Self::try_parse_from(words).unwrap_or_else(|mut error| {
            let stray = error.get(ContextKind::InvalidSubcommand).or(error.get(ContextKind::InvalidArg));
            let is_stray = matches!(
                error.kind(),
                ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument | ErrorKind::ArgumentConflict
            );
            let is_script = |word: &String| word.ends_with(".sql") || std::path::Path::new(word).is_file();
            if let Some(script) = stray.map(ToString::to_string).filter(|word| is_stray && is_script(word)) {
                let tip = format!("a script is named with -f, as in `tamias -f {script}`");
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error.exit()
        })
    }

    pub(crate) fn settings(&self, variables: &Variables) -> Result<EnvironmentSettings> {
        let settings = self
            .flag_options()
            .iter()
            .try_fold(EnvironmentSettings::in_streaming_mode(), |settings, (key, value)| {
                settings.with_option(key, value)
            });
        self.session.settings(settings?, variables)
    }

    /// The options that its flags stand for.
    pub(crate) fn flag_options(&self) -> Options {
        let from = self.from.iter().map(|path| path.replace(';', ";;")).join(";");
        let redeclare = if self.remote.replace { "always" } else { "if-same" };
        let flags = [
            self.console.then_some(("rest.port", "8081")),
            self.rebuild.then_some(("tamias.checkpointing.rebuild", "true")),
            (!from.is_empty()).then_some(("tamias.checkpointing.from", &from)),
            self.remote.server.is_some().then_some(("tamias.catalog.redeclare", redeclare)),
            self.remote.replace.then_some(("tamias.job.replace", "true")),
        ];
        flags.into_iter().flatten().collect()
    }

    /// Whether it takes jobs back or rebuilds them, which all of a script's jobs are to do or none.
    pub(crate) fn moves_jobs(&self) -> bool {
        self.rebuild || !self.from.is_empty()
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.session
            .define
            .iter()
            .any(|(key, value)| key == "execution.target" && value.eq_ignore_ascii_case("remote"))
    }

    /// Whether it names no script, and a person can type one.
    pub(crate) fn wants_shell(&self) -> bool {
        self.file.is_none() && self.execute.is_none() && !self.check && crate::screen::is_interactive()
    }
}

impl SessionArgs {
    /// `settings`, with the options of `-D`.
    pub(crate) fn settings(
        &self,
        settings: EnvironmentSettings,
        variables: &Variables,
    ) -> Result<EnvironmentSettings> {
        // Where jobs run decides which of the others are valid.
        let mut defined = self.define.iter().sorted_by_key(|(key, _)| key != "execution.target");
        defined.try_fold(settings, |settings, (key, value)| {
            settings.with_option(key, &variables.fill_text(value)?)
        })
    }
}

/// Reports `error`, and returns the exit status for it.
pub(crate) fn wrong_usage(error: &Error) -> Exit {
    report(error);
    Exit::WrongUsage
}

pub(crate) fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "tamias", &mut script);
    script
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
