//! An object that knows how far it has been read, for the progress of a job, and whether its store has failed.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tamias_runtime::internal::storage::{Info, Object};

/// Passes reads on to an object, whichever decompressor, format or thread makes them.
#[derive(Debug)]
pub(super) struct TrackedObject {
    object: Arc<dyn Object>,
    is_stream: bool,
    offset: AtomicU64,
    outage: OnceLock<io::Error>,
}

impl TrackedObject {
    pub(super) fn new(object: Arc<dyn Object>, info: Info) -> Self {
        Self { object, is_stream: info.is_stream, offset: AtomicU64::new(0), outage: OnceLock::new() }
    }

    /// The end of the latest read. It is zero for a pipe or a device, which has no size to compare it with.
    pub(super) fn offset(&self) -> u64 {
        if self.is_stream { 0 } else { self.offset.load(Ordering::Relaxed) }
    }

    /// The cause of a read that has failed through no fault of the object.
    pub(super) fn outage(&self) -> Option<&io::Error> {
        self.outage.get()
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
