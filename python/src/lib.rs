//! `tamias._engine`, the native part of the Python package. The Python modules beside it give it PyFlink's shape.
//!
//! One rule keeps it from deadlocks: a thread that holds the GIL never waits for the engine, not even for one of its locks, because the
//! engine's threads take the GIL in order to call functions and to log. `interpreter` has the ways in and out.

mod columns;
mod current_rows;
mod error;
mod feed;
mod functions;
mod interpreter;
mod job;
mod output;
mod result;
mod session;
mod stream;
mod testing;
mod types;
mod values;

use pyo3::prelude::*;

#[pymodule]
mod _engine {
    use std::ffi::OsString;
    use std::io::Write;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::interpreter::{forget_other_threads, leave_interpreter};
    #[pymodule_export]
    use crate::job::{Job, live_jobs};
    #[pymodule_export]
    use crate::result::{Answer, LiveTable, RowReader};
    #[pymodule_export]
    use crate::session::{Query, Session, Statements, StreamEnvironment, quote_path};
    #[pymodule_export]
    use crate::stream::ArrowStream;
    #[pymodule_export]
    use crate::testing::TestSession;
    #[pymodule_export]
    use crate::types::describe_type;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::interpreter::note_interpreter(module.py());
        Ok(())
    }

    /// Takes the process over as the `tamias` command, and returns its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| {
            let status = tamias::internal::run_command(words);
            // Only a Rust program does this by itself when it ends.
            let _ = std::io::stdout().flush();
            status
        })
    }
}
