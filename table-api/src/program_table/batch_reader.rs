//! Reads a program's batches, and resumes after the rows that an earlier run has read.
//!
//! Its position is the number of those rows and a digest of them. A program that gives other rows to its next run is thus refused,
//! where it would otherwise lose as many of its new ones. The position of release 7b777da has only the number.

use std::collections::VecDeque;
use std::time::Duration;

use tamias_runtime::connector::{ScanRequest, SourceEvent, SourceReader, SplitId};
use tamias_runtime::internal::operators::row_digests;
use tamias_runtime::{ChangeBatch, Error, ErrorKind, Result};

/// The name of its one split.
const ROWS: &str = "rows";

pub(super) struct BatchReader {
    unread: VecDeque<ChangeBatch>,
    /// The number of rows that this run or an earlier one has emitted.
    read: usize,
    /// The digest of those rows, but for the `undigested` last ones. A job without checkpoints never needs it.
    digest: u64,
    undigested: Vec<ChangeBatch>,
}

impl BatchReader {
    pub(super) fn open(batches: &[ChangeBatch], scan: &ScanRequest) -> Result<Self> {
        let mut reader =
            Self { unread: batches.iter().cloned().collect(), read: 0, digest: 0, undigested: Vec::new() };
        let Some(saved) = scan.positions.as_ref().and_then(|positions| positions.get(ROWS)) else {
            return Ok(reader);
        };
        let count = saved.split(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
        while reader.read < count && reader.take(count - reader.read).is_some() {}
        if saved.contains(' ') && reader.position()? != *saved {
            let error =
                Error::new(ErrorKind::Checkpoint, "the program's rows are not those that the job had read");
            return Err(error.help(format!(
                "give the table its first {count} rows as they were, or have the job start afresh"
            )));
        }
        Ok(reader)
    }

    /// The next rows, up to `most`.
    fn take(&mut self, most: usize) -> Option<ChangeBatch> {
        let mut batch = self.unread.pop_front()?;
        if batch.len() > most {
            self.unread.push_front(batch.slice(most, batch.len() - most));
            batch = batch.slice(0, most);
        }
        self.read += batch.len();
        self.undigested.push(batch.clone());
        Some(batch)
    }

    fn position(&mut self) -> Result<String> {
        for batch in self.undigested.drain(..) {
            // A sum does not depend on the order of the rows, nor does what is left to read.
            self.digest = row_digests(batch.rows())?.into_iter().fold(self.digest, u64::wrapping_add_signed);
        }
        Ok(format!("{} {:016x}", self.read, self.digest))
    }
}

impl SourceReader for BatchReader {
    fn poll(&mut self, _: Duration) -> Result<SourceEvent> {
        Ok(self.take(usize::MAX).map_or(SourceEvent::Finished, |batch| SourceEvent::Rows(SplitId(0), batch)))
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        Ok(vec![(ROWS.to_owned(), self.position()?)])
    }
}
