//! A stored object as the `parquet` crate reads it, by ranges.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};
use tamias_runtime::internal::storage::{Object, ObjectReader};

pub(super) struct Ranges {
    object: Arc<dyn Object>,
    /// The object's size when it was opened.
    size: u64,
}

impl Ranges {
    /// Fails for a pipe that has any bytes. Its size is 0, so it would pass for an empty file.
    pub(super) fn new(object: Arc<dyn Object>) -> io::Result<Self> {
        let info = object.info()?;
        if info.is_stream && object.read_at(0, &mut [0])? > 0 {
            return Err(io::Error::other(
                "it is a pipe, and Parquet is read from its end; save it to a file first",
            ));
        }
        Ok(Self { size: info.size, object })
    }

    /// Announces that these `leaves` of these row `groups` will be read. The offsets in `footer` have been mended.
    pub(super) fn expect_chunks(&self, footer: &ParquetMetaData, groups: &[usize], leaves: &[usize]) {
        if !self.object.is_remote() {
            return;
        }
        let chunks_of = |&leaf: &usize| {
            let chunks = groups.iter().filter_map(|&group| footer.row_group(group).columns().get(leaf));
            chunks
                .map(|chunk| chunk.byte_range())
                .map(|(start, len)| start..start.saturating_add(len))
                .collect()
        };
        self.object.expect_reads(&leaves.iter().map(chunks_of).collect::<Vec<_>>());
    }
}

impl Length for Ranges {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Ranges {
    type T = BufReader<ObjectReader>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(BufReader::new(ObjectReader::new(self.object.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let past_end =
            || ParquetError::EOF(format!("{length} bytes from offset {start} reach beyond its end"));
        // A damaged footer may give any length, so this is checked before the memory is taken.
        if length as u64 > self.size.saturating_sub(start) {
            return Err(past_end());
        }
        let mut bytes = vec![0; length];
        match ObjectReader::new(self.object.clone(), start).read_exact(&mut bytes) {
            Ok(()) => Ok(bytes.into()),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(past_end()),
            Err(cause) => Err(cause.into()),
        }
    }
}
