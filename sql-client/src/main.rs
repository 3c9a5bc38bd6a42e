//! `tamias`: runs Flink SQL scripts.

mod args;
mod input;
mod interrupt;
mod log;
mod output;
mod script;

use std::io::Write;
use std::process::ExitCode;

use args::Args;
use clap::Parser;
use input::Script;
use script::Runner;
use tamias_table_api::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Statements are parsed and planned by recursion, on the thread that this is the stack of.
const STACK_SIZE: usize = 256 << 20;

fn main() -> ExitCode {
    let args = Args::parse();
    log::start();
    let thread = std::thread::Builder::new()
        .name("tamias".to_owned())
        .stack_size(STACK_SIZE)
        .spawn(move || run(&args));
    thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(ExitCode::FAILURE)
}

fn run(args: &Args) -> ExitCode {
    let (settings, mut scripts) =
        match args.settings().and_then(|settings| Ok((settings, Script::all(args)?))) {
            Ok(ready) => ready,
            Err(error) => {
                report(&error);
                return ExitCode::from(2);
            }
        };
    let errors = Runner::new(settings, args.output).run(&mut scripts);
    errors.iter().for_each(report);
    if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn report(error: &Error) {
    // With standard error closed, the exit status is all that is left to say.
    let _ = writeln!(std::io::stderr(), "{}", log::printable(&error.to_string(), true));
}
