//! The job's [`Disk`] as the files of DataFusion's disk manager. An exchange spills to those when one of its consumers
//! falls behind.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use datafusion_common::Result;
use datafusion_execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;

use super::disk::{Disk, Extent};

/// Small writes are gathered until they are flushed or reach this size.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct SpillFiles(pub(super) Arc<Disk>);

/// A file as the extents that were written to it, in order.
#[derive(Clone)]
struct ExtentFile {
    disk: Arc<Disk>,
    extents: Arc<Mutex<Vec<Extent>>>,
}

struct Writer {
    file: ExtentFile,
    buffer: Vec<u8>,
}

impl TempFileFactory for SpillFiles {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(ExtentFile { disk: self.0.clone(), extents: Arc::default() }))
    }
}

impl SpillFile for ExtentFile {
    fn size(&self) -> Option<u64> {
        None
    }

    /// An exchange reads a file while it is written, so each extent is looked for only when it is wanted.
    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let extents = self.extents.clone();
        let read = (0..).map_while(move |index| extents.lock().get(index).map(Extent::read));
        Ok(stream::iter(read.map(|bytes| Ok(bytes?.into()))).boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer { file: self.clone(), buffer: Vec::new() }))
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.buffer.is_empty() {
            let extent = self.file.disk.write(&std::mem::take(&mut self.buffer)).map_err(io::Error::other)?;
            self.file.extents.lock().push(extent);
        }
        Ok(())
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use arrow::error::ArrowError;
    use tamias_runtime::{Error, ErrorKind};

    use super::*;

    #[test]
    fn the_cause_of_a_failed_write_comes_back_through_arrow() {
        let files = SpillFiles(Disk::new("unused".into(), Some(0)));
        let mut writer = files.create_temp_file("").unwrap().open_writer().unwrap();
        let error = Error::from(ArrowError::from(writer.write_all(&[0; BUFFER_BYTES]).unwrap_err()));
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    }
}
