//! An object that knows how far it has been read, for the progress of a job, and whether its store has failed.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tamias_runtime::Error;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::internal::storage::{Info, Object};

use super::cannot_read;

/// Passes reads on to an object, whichever decompressor, format or thread makes them.
#[derive(Debug)]
pub(crate) struct TrackedObject {
    object: Arc<dyn Object>,
    is_stream: bool,
    offset: AtomicU64,
    /// The cause of a read that has failed through no fault of the object.
    outage: OnceLock<io::Error>,
}

impl TrackedObject {
    pub(crate) fn new(object: Arc<dyn Object>, info: Info) -> Self {
        Self { object, is_stream: info.is_stream, offset: AtomicU64::new(0), outage: OnceLock::new() }
    }

    /// The end of the latest read. It is zero for a pipe or a device, which has no size to compare it with.
    pub(crate) fn offset(&self) -> u64 {
        if self.is_stream { 0 } else { self.offset.load(Ordering::Relaxed) }
    }

    /// A format takes any failure for damage to its file, after which a job does not restart. This tells an outage from that.
    pub(crate) fn true_cause(&self, error: Error, origin: &str, cancel: &CancelToken) -> Error {
        let Some(cause) = self.outage.get() else { return error };
        cancel.check().err().unwrap_or_else(|| cannot_read(origin, cause))
    }
}

impl Object for TrackedObject {
    fn info(&self) -> io::Result<Info> {
        self.object.info()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.object.read_at(offset, buffer).inspect_err(|cause| {
            if cause.kind() == io::ErrorKind::NotConnected {
                _ = self.outage.set(io::Error::new(cause.kind(), cause.to_string()));
            }
        })?;
        self.offset.store(offset + len as u64, Ordering::Relaxed);
        Ok(len)
    }

    fn is_remote(&self) -> bool {
        self.object.is_remote()
    }

    fn expect_reads(&self, sequences: &[Vec<Range<u64>>]) {
        self.object.expect_reads(sequences);
    }
}
