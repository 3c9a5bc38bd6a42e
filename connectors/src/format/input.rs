//! The bytes that a file format reads, and the errors of reading them.

use std::io::{self, Read};
use std::sync::Arc;

use tamias_runtime::Error;
use tamias_runtime::internal::storage::Object;

use super::checked_reader::CheckedReader;

/// The bytes of a file.
pub(crate) enum Input {
    /// The bytes as they are stored, of which any range can be read.
    Stored(Arc<dyn Object>),
    /// Bytes that can be read only in order, such as those out of a decompressor.
    Stream(Box<dyn Read + Send>),
}

impl Input {
    pub(super) fn into_stream(self) -> Box<dyn Read + Send> {
        match self {
            Self::Stored(object) => Box::new(CheckedReader::new(object)),
            Self::Stream(stream) => stream,
        }
    }
}

/// As [`Read::read`], but a signal does not interrupt it.
pub(super) fn read_some(input: &mut dyn Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match input.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// The error for a failed read. A cause that is not from the operating system or a store is from a decompressor or a check of the
/// content, so it counts as bad data, which a restart would not mend.
pub(crate) fn cannot_read(origin: &str, cause: &io::Error) -> Error {
    let is_from_store = matches!(cause.kind(), io::ErrorKind::NotConnected | io::ErrorKind::NotFound);
    match is_from_store || cause.raw_os_error().is_some() {
        true => Error::io(format_args!("cannot read {origin}"), cause),
        false => Error::bad_data(format!("cannot read {origin}: {cause}")),
    }
}
