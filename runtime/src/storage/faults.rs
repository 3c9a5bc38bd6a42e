//! The errors for a checkpoint's files that do not load.

use std::fmt::Display;
use std::io;

use crate::{Error, ErrorKind};

pub(crate) fn damaged(file: impl Display, fault: impl Display) -> Error {
    Error::new(ErrorKind::Checkpoint, format!("`{file}` is damaged: {fault}"))
}

/// A job may restart after a store's outage, but not after a fault of the file itself.
pub(crate) fn unreadable(file: impl Display, cause: &io::Error) -> Error {
    let kind =
        if cause.kind() == io::ErrorKind::NotConnected { ErrorKind::Io } else { ErrorKind::Checkpoint };
    Error::new(kind, format!("cannot read `{file}`: {cause}"))
}
