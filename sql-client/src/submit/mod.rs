//! `tamias --server URL`: runs a script's statements in a session of a server, which keeps the jobs that they start.

mod client;

use std::sync::Arc;

use tamias_table_api::internal::{TableConfigExt, Variables};
use tamias_table_api::option::Options;
use tamias_table_api::{Error, ErrorKind, Result, TableConfig};

use self::client::{Gateway, Session};
use crate::args::{Args, wrong_usage};
use crate::exit::Exit;
use crate::input::Script;
use crate::log::report;
use crate::output::Output;
use crate::signal::Signal;

/// The variable that has the server's token.
const TOKEN_VARIABLE: &str = "TAMIAS_TOKEN";

pub(crate) fn run(args: &Args, url: &str) -> Exit {
    let prepare = || {
        if args.wants_shell() {
            return Err(Error::unsupported("the shell with --server")
                .help("give a script with -f or -e, or use the console's editor"));
        }
        let variables = Arc::new(Variables::new(args.variables.values.clone())?);
        let mut scripts = Script::all(args, &variables)?;
        scripts.iter_mut().try_for_each(Script::wait_for_end)?;
        let properties = properties(args, &variables)?;
        variables.unused().iter().for_each(|name| tracing::warn!("nothing uses the variable `{name}`"));
        Ok((Gateway::new(url, token(args)?)?, properties, scripts))
    };
    let (gateway, properties, scripts) = match prepare() {
        Ok(ready) => ready,
        Err(error) => return wrong_usage(&error),
    };
    let output = Output { format: args.session.output, is_final: args.is_final };
    let outcome = Session::open(gateway, &properties, Signal::listen())
        .and_then(|session| scripts.iter().try_for_each(|script| run_script(&session, script, output)));
    outcome.inspect_err(report).map_or(Exit::Failure, |()| Exit::Success)
}

fn run_script(session: &Session, script: &Script, output: Output) -> Result<()> {
    for statement in script.statements() {
        match run_statement(session, statement.text, output) {
            // A reader that has seen enough, such as `head`, costs the later statements nothing.
            Err(error) if error.kind() != ErrorKind::OutputClosed => {
                return Err(script.locate(error, &statement));
            }
            _ => {}
        }
    }
    Ok(())
}

fn run_statement(session: &Session, statement: &str, output: Output) -> Result<()> {
    let operation = session.execute(statement)?;
    operation.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    if let Some(news) = operation.job_news() {
        tracing::info!("{news}");
    }
    if operation.is_only_ok() {
        return Ok(());
    }
    let config = display_config(&session.options()?)?;
    output.print_result(operation.result(&config)?, operation.is_bounded(), config.shell()?)
}

/// The options of the flags and of `-D`. A `${env:NAME}` in one is for the server to replace.
fn properties(args: &Args, variables: &Variables) -> Result<Options> {
    let mut properties = args.flag_options();
    properties.set("tamias.job.script-id", uuid::Uuid::new_v4().simple().to_string());
    for (key, value) in &args.session.define {
        properties.set(key, variables.fill_text(value)?);
    }
    Ok(properties)
}

/// Those of a session's options that say how a result is printed.
fn display_config(options: &Options) -> Result<TableConfig> {
    let config = TableConfig::default();
    for (key, value) in options.iter().filter(|(key, _)| key.ends_with("display.max-column-width")) {
        config.set(key, value)?;
    }
    Ok(config)
}

fn token(args: &Args) -> Result<Option<String>> {
    let token = match &args.remote.token_file {
        Some(path) => Some(
            std::fs::read_to_string(path)
                .map_err(|cause| Error::io(format_args!("cannot read `{}`", path.display()), &cause))?,
        ),
        None => std::env::var(TOKEN_VARIABLE).ok(),
    };
    Ok(token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()))
}
