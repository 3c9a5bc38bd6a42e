//! The errors of PostgreSQL, sorted into those that may pass and those that will not.

use std::error::Error as _;

use tamias_runtime::{Error, ErrorKind};
use tokio_postgres::error::SqlState;

/// The outcome of a request, with the client library's own error, for a caller that looks at its SQL state.
pub(crate) type Answer<T> = Result<T, tokio_postgres::Error>;

pub(crate) fn error(cause: &tokio_postgres::Error) -> Error {
    let Some(told) = cause.as_db_error() else {
        let message = cause.source().map_or_else(|| cause.to_string(), |source| format!("{cause}: {source}"));
        return Error::new(ErrorKind::Io, message);
    };
    refusal(told.code().code(), told.message(), told.detail())
}

/// An error that the server has sent, with its SQL state as `code`.
pub(crate) fn refusal(code: &str, message: &str, detail: Option<&str>) -> Error {
    let kind = match code.get(..2).unwrap_or_default() {
        // The connection, a deadlock, resources, a shutdown, the system, or a snapshot that is too old.
        "08" | "40" | "53" | "57" | "58" | "72" => ErrorKind::Io,
        // A lock, an object in use, a server that has become a replica, or a transaction's time limits.
        _ if matches!(code, "55P03" | "55006" | "25006" | "25P03" | "25P04") => ErrorKind::Io,
        "28" | "3D" => ErrorKind::InvalidOption,
        "0A" | "3F" | "42" | "55" => ErrorKind::InvalidQuery,
        _ => ErrorKind::BadData,
    };
    let error = detail.into_iter().fold(Error::new(kind, message), Error::context);
    match (kind, code == SqlState::DATATYPE_MISMATCH.code()) {
        (ErrorKind::InvalidOption, _) => error.help("check `username`, `password` and the database in `url`"),
        (_, true) => error.help("declare the column with the type that the database has, or as STRING"),
        _ => error,
    }
}
