//! `tamias`: runs, checks and tests Flink SQL scripts, reads their saved state, and has a shell, a web console and a server.
//!
//! It is a library only so that the Python package can be the command too. To embed Tamias, use `tamias-table-api`.

mod allocator;
mod args;
mod check;
mod command;
mod exit;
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

/// What the binary and the Python package use, and nobody else should. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::allocator::prepare_allocator;
    pub use crate::command::run_command;
}
