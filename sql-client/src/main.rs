//! The `tamias` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    tamias::internal::run_command(std::env::args_os().collect()).into()
}
