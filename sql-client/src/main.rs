//! `tamias`: runs, checks and tests Flink SQL scripts, and has a shell and a web console.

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
mod session;
mod shell;
mod stdio;
mod test;
mod text;

use std::io::Write;
use std::process::ExitCode;

use args::{Args, Command, WRONG_USAGE};
use input::Script;
use log::report;
use script::Runner;
use session::Session;

/// Statements are parsed and planned by recursion, on the thread that this is the stack of.
const STACK_SIZE: usize = 256 << 20;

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
    if let Some(Command::Test(test)) = &args.command {
        return test::run(test);
    }
    if let Some(shell) = args.completions {
        return std::io::stdout()
            .write_all(&args::completions(shell))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    log::start();
    let (settings, mut scripts) =
        match args.settings().and_then(|settings| Ok((settings, Script::all(args)?))) {
            Ok(ready) => ready,
            Err(error) => {
                report(&error);
                return ExitCode::from(WRONG_USAGE);
            }
        };
    if args.console && args.is_remote() {
        tracing::warn!("no console starts for jobs on a Flink cluster; they show in its own web interface");
    }
    let is_success = if args.check {
        check::run(settings, &mut scripts)
    } else if args.wants_shell() {
        shell::run(&Session::new(settings, args.output), &scripts)
    } else {
        Runner::new(Session::new(settings, args.output)).run(&mut scripts, args.console)
    };
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
