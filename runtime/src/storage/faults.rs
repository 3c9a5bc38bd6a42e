//! The errors for a checkpoint's files that do not load.

use std::fmt::Display;
use std::io;

use crate::error::is_out_of_files;
use crate::{Error, ErrorKind};

pub(crate) fn damaged(file: impl Display, fault: impl Display) -> Error {
    Error::new(ErrorKind::Checkpoint, format!("`{file}` is damaged: {fault}"))
}

/// A job may restart after a store's outage, but not after a fault of the file itself.
pub(crate) fn unreadable(file: impl Display, cause: &io::Error) -> Error {
    match cause.kind() == io::ErrorKind::NotConnected || is_out_of_files(cause) {
        true => Error::io(format_args!("cannot read `{file}`"), cause),
        false => Error::new(ErrorKind::Checkpoint, format!("cannot read `{file}`: {cause}")),
    }
}
