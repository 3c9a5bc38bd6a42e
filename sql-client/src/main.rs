//! `tamias`: runs, checks and tests Flink SQL scripts, reads their saved state, and has a shell, a web console and a server.

mod allocator;
mod args;
mod check;
mod input;
mod interrupt;
mod log;
mod output;
mod progress;
mod screen;
mod script;
mod serve;
mod session;
mod shell;
mod signal;
mod state;
mod stdio;
mod submit;
mod table;
mod test;
mod text;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use args::{Args, Command, wrong_usage};
use input::Script;
use output::Output;
use script::Runner;
use session::Session;
use tamias_table_api::internal::{STACK_SIZE, Variables};

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    allocator::start_with_small_pages();
    let args = Args::read();
    tamias_table_api::internal::set_allocator_trim(allocator::trim);
    // Each file of state stays open. If this fails and they run out, that error says what to do.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let thread = std::thread::Builder::new()
        .name("tamias".to_owned())
        .stack_size(STACK_SIZE)
        .spawn(move || run(&args));
    thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(ExitCode::FAILURE)
}

fn run(args: &Args) -> ExitCode {
    match &args.command {
        Some(Command::Test(test)) => return test::run(test),
        Some(Command::State(state)) => return state::run(state),
        Some(Command::Serve(serve)) => return serve::run(serve),
        None => {}
    }
    if let Some(shell) = args.completions {
        return std::io::stdout()
            .write_all(&args::completions(shell))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    log::start(&args.session.define);
    if let Some(url) = &args.remote.server {
        return submit::run(args, url);
    }
    let prepare = || {
        let variables = Arc::new(Variables::new(args.variables.values.clone())?);
        Ok((args.settings(&variables)?, Script::all(args, &variables)?, variables))
    };
    let (settings, mut scripts, variables) = match prepare() {
        Ok(ready) => ready,
        Err(error) => return wrong_usage(&error),
    };
    if !args.wants_shell() && scripts.iter().all(Script::has_ended) {
        variables.unused().iter().for_each(|name| tracing::warn!("nothing uses the variable `{name}`"));
    }
    if args.console && args.is_remote() {
        tracing::warn!("no console starts for jobs on a Flink cluster; they show in its own web interface");
    }
    let open_session =
        |settings| Session::new(settings, Output { format: args.session.output, is_final: args.is_final });
    let is_success = if args.check {
        check::run(settings, &mut scripts)
    } else if args.moves_jobs() && !check::can_all_start(settings.clone(), &mut scripts) {
        false
    } else if args.wants_shell() {
        shell::run(&open_session(settings), &scripts, &variables)
    } else {
        Runner::new(open_session(settings)).run(&mut scripts, args.console)
    };
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
