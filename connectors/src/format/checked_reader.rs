//! Reading a file that someone may truncate or write over meanwhile.

use std::io::{self, Read};
use std::sync::Arc;

use tamias_runtime::internal::storage::{Object, ObjectReader};

/// How many of the bytes last read are compared.
const TAIL: usize = 256;

/// Reads an object in order, and fails once the object is no longer what it was, rather than end early or go on with
/// other content. What is appended to the object is read too.
pub(crate) struct CheckedReader {
    object: Arc<dyn Object>,
    /// The object's size when it was opened, or `None` if there is nothing to check: a pipe or a device cannot be read
    /// twice, and an object in a store cannot change.
    size: Option<u64>,
    offset: u64,
    /// The last bytes before `offset`.
    tail: Vec<u8>,
}

impl CheckedReader {
    pub(crate) fn new(object: Arc<dyn Object>) -> Self {
        let whole = 0..u64::MAX;
        object.expect_reads(&[vec![whole]]);
        let size =
            object.info().ok().filter(|info| !info.is_stream && !object.is_remote()).map(|info| info.size);
        Self { object, size, offset: 0, tail: Vec::new() }
    }

    fn still_has_tail(&self) -> io::Result<bool> {
        let stored = &mut [0; TAIL][..self.tail.len()];
        match ObjectReader::new(self.object.clone(), self.offset - self.tail.len() as u64).read_exact(stored)
        {
            Ok(()) => Ok(*stored == self.tail),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            Err(cause) => Err(cause),
        }
    }
}

impl Read for CheckedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let Some(size) = self.size else {
            let len = self.object.read_at(self.offset, buffer)?;
            self.offset += len as u64;
            return Ok(len);
        };
        let is_intact = self.still_has_tail()?;
        let len = if is_intact { self.object.read_at(self.offset, buffer)? } else { 0 };
        if len > 0 {
            self.offset += len as u64;
            self.tail.clear();
            self.tail.extend(&buffer[len.saturating_sub(TAIL)..len]);
            return Ok(len);
        }
        if self.offset == size || (is_intact && self.offset > size) {
            return Ok(0);
        }
        Err(io::Error::other(format!(
            "it was truncated or written over after {} bytes had been read; \
             write a file under a hidden name, rename it, and then leave it alone",
            self.offset
        )))
    }
}
