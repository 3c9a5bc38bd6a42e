//! From the command line to the part that carries it out.

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;

use tamias_table_api::internal::{STACK_SIZE, Variables};

use crate::args::{self, Args, Command, wrong_usage};
use crate::exit::Exit;
use crate::input::Script;
use crate::output::Output;
use crate::script::Runner;
use crate::session::Session;
use crate::{allocator, check, log, serve, shell, state, submit, test};

/// Takes the process over as the command, and returns its exit status. The first of `words` is the command's name.
pub fn run_command(words: Vec<OsString>) -> u8 {
    allocator::prepare_allocator();
    let args = Args::read(words);
    // Each file of state stays open. If this fails and they run out, that error says what to do.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let thread = std::thread::Builder::new()
        .name("tamias".to_owned())
        .stack_size(STACK_SIZE)
        .spawn(move || run(&args));
    thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(Exit::Failure) as u8
}

fn run(args: &Args) -> Exit {
    match &args.command {
        Some(Command::Test(test)) => return test::run(test),
        Some(Command::State(state)) => return state::run(state),
        Some(Command::Serve(serve)) => return serve::run(serve),
        None => {}
    }
    if let Some(shell) = args.completions {
        return std::io::stdout()
            .write_all(&args::completions(shell))
            .map_or(Exit::Failure, |()| Exit::Success);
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
    Exit::of(is_success)
}
