//! Finding the rows of a batch for which an expression fails.
//!
//! An expression is computed for many rows at once, and does not say which of them it has failed for. So a batch that fails is
//! taken in ever smaller parts, and after a part that succeeds in larger ones again.

use super::late::record_text;
use crate::connector::{JobContext, RejectKind, Rejected};
use crate::{ChangeBatch, Error, ErrorKind, Result};

/// The progress through one batch.
pub(crate) struct Sieve<'a> {
    batch: &'a ChangeBatch,
    /// The first row that is left.
    start: usize,
    /// How many rows are tried next.
    step: usize,
}

/// A row for which an expression has failed, on its way back to the source that may know where it came from.
pub(crate) struct FailedRow {
    /// Its position in the batch of whoever has this now.
    pub(crate) row: usize,
    /// If the job goes on without the row, what its dead letter says.
    letter: Option<DeadLetter>,
}

struct DeadLetter {
    operator: String,
    reason: String,
    record: String,
}

impl<'a> Sieve<'a> {
    pub(crate) fn new(batch: &'a ChangeBatch) -> Self {
        Self { batch, start: 0, step: batch.len() }
    }

    /// The position of the next rows, and what `apply` has made of them. An inner error is that of one row. `apply` returns how
    /// many first rows of a part it has taken.
    #[inline]
    pub(crate) fn next<T>(
        &mut self,
        mut apply: impl FnMut(&ChangeBatch) -> Result<(usize, T)>,
    ) -> Result<Option<(usize, Result<T>)>> {
        let start = self.start;
        loop {
            let len = self.step.min(self.batch.len() - start);
            if len == 0 {
                return Ok(None);
            }
            let outcome = if len == self.batch.len() {
                apply(self.batch)
            } else {
                apply(&self.batch.slice(start, len))
            };
            match outcome {
                Ok((taken, made)) => {
                    self.start += taken;
                    self.step = 2 * len;
                    return Ok(Some((start, Ok(made))));
                }
                Err(error) if error.kind() != ErrorKind::BadData => return Err(error),
                Err(_) if len > 1 => self.step = len / 2,
                Err(error) => {
                    self.start += 1;
                    return Ok(Some((start, Err(error))));
                }
            }
        }
    }
}

impl FailedRow {
    /// A row whose failure ends the job.
    pub(crate) fn fatal(row: usize) -> Self {
        Self { row, letter: None }
    }

    /// A `row` of `batch` that `operator` leaves out.
    pub(crate) fn dropped(batch: &ChangeBatch, row: usize, operator: &str, error: &Error) -> Result<Self> {
        let record = record_text(&batch.rows().slice(row, 1))?;
        let letter = DeadLetter { operator: operator.to_owned(), reason: error.message().to_owned(), record };
        Ok(Self { row, letter: Some(letter) })
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.letter.is_none()
    }

    /// Counts and keeps the row, if it is dropped. `origin` is where its source has it.
    pub(crate) fn reject(&self, origin: Option<&str>, job: &JobContext) -> Result<()> {
        let Some(DeadLetter { operator, reason, record }) = &self.letter else { return Ok(()) };
        job.rejects.count(operator, RejectKind::FailingRow, 1);
        job.rejects.keep(
            operator,
            RejectKind::FailingRow,
            Rejected::new(origin.unwrap_or(operator), reason, record),
        )
    }
}
