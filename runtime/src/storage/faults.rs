//! The errors for a checkpoint's files that do not load.

use std::fmt::Display;
use std::io;

use crate::{Error, ErrorKind};

pub(crate) fn damaged(file: impl Display, fault: impl Display) -> Error {
    Error::new(ErrorKind::Checkpoint, format!("`{file}` is damaged: {fault}"))
}

pub(crate) fn unreadable(file: impl Display, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Checkpoint, format!("cannot read `{file}`: {cause}"))
}
