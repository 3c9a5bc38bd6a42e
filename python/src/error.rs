//! Errors, from the engine to Python and back.

use pyo3::exceptions::{PyException, PyImportError, PyMemoryError};
use pyo3::prelude::*;
use tamias_table_api::{Error, ErrorKind};

/// For a result of the engine's.
pub(crate) trait OrRaise<T> {
    /// Turns an error into the exception of `tamias.errors` that goes with its kind.
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T, Error> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}

pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Syntax | ErrorKind::InvalidQuery | ErrorKind::InvalidOption => "SqlError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::BadData => "DataError",
        ErrorKind::Cancelled => "CancelledError",
        _ => "Error",
    };
    let made = py.import("tamias.errors").and_then(|errors| errors.call_method1(class, (error.to_string(),)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// The error for an exception that the user's code has raised, with its traceback. `subject` says whose code that is.
pub(crate) fn raised_by(py: Python<'_>, subject: &str, raised: PyErr) -> Error {
    let is_unsupported = || {
        py.import("tamias.errors")?.getattr("UnsupportedError").map(|class| raised.is_instance(py, &class))
    };
    let is_broken = raised.is_instance_of::<PyImportError>(py)
        || raised.is_instance_of::<PyMemoryError>(py)
        || !raised.is_instance_of::<PyException>(py);
    // Only what a row may be at fault for passes for bad data, which a job may be told to drop.
    let kind = match (is_unsupported().unwrap_or(false), is_broken) {
        (true, _) => ErrorKind::Unsupported,
        (false, true) => ErrorKind::Io,
        (false, false) => ErrorKind::BadData,
    };
    let summary = raised.to_string().replace('\n', "\n  ");
    let error = Error::new(kind, format!("{subject} raised {summary}"));
    let frames = py.import("tamias._tracebacks").and_then(|module| {
        module.call_method1("users_frames", (raised.into_value(py),))?.extract::<Vec<String>>()
    });
    frames.unwrap_or_default().into_iter().fold(error, Error::context)
}
