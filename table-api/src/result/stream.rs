//! A result's changes, as they come: by batch or by row, blocking or with a timeout.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, Result};

use super::inner::as_strings;
use super::row::{Row, TextBatch};
use crate::job::JobClient;

/// See [`TableResult::batches`](super::TableResult::batches).
#[derive(Debug)]
pub struct Batches {
    /// The whole result, if it needs no job and has yet to be read.
    ready: Option<ChangeBatch>,
    /// The query, until its end has been read.
    query: Option<RunningQuery>,
    /// The result of another process, in place of both.
    texts: Option<Texts>,
}

/// Batches whose columns are all strings.
#[derive(Debug)]
struct Texts {
    batches: Receiver<Result<ChangeBatch>>,
    is_query: bool,
}

#[derive(Debug)]
struct RunningQuery {
    batches: Receiver<ChangeBatch>,
    job: JobClient,
}

impl Batches {
    /// As [`next`](Iterator::next), but gives [`Poll::Pending`] if nothing comes within `timeout`. Nothing is lost by that.
    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<Result<ChangeBatch>>> {
        self.next_before(Instant::now().checked_add(timeout))
    }

    pub(super) fn ready(batch: ChangeBatch) -> Self {
        Self { ready: Some(batch), query: None, texts: None }
    }

    pub(super) fn of_query(batches: Receiver<ChangeBatch>, job: JobClient) -> Self {
        Self { ready: None, query: Some(RunningQuery { batches, job }), texts: None }
    }

    pub(super) fn of_texts(batches: Receiver<Result<ChangeBatch>>, is_query: bool) -> Self {
        Self { ready: None, query: None, texts: Some(Texts { batches, is_query }) }
    }

    pub(super) fn try_clone(&self) -> Option<Self> {
        self.ready.clone().map(Self::ready)
    }

    pub(super) fn is_query(&self) -> bool {
        self.query.is_some() || self.texts.as_ref().is_some_and(|texts| texts.is_query)
    }

    /// Without a deadline, it waits for as long as it takes.
    fn next_before(&mut self, deadline: Option<Instant>) -> Poll<Option<Result<ChangeBatch>>> {
        if let Some(texts) = &self.texts {
            return receive(&texts.batches, deadline);
        }
        let Some(RunningQuery { batches, job }) = &self.query else {
            return Poll::Ready(self.ready.take().map(Ok));
        };
        if let Some(batch) = ready!(receive(batches, deadline)) {
            return Poll::Ready(Some(Ok(batch)));
        }
        let outcome = match deadline {
            Some(deadline) => job.wait_timeout(deadline.saturating_duration_since(Instant::now())),
            None => Some(job.wait()),
        };
        let Some(outcome) = outcome else { return Poll::Pending };
        self.query = None;
        Poll::Ready(outcome.err().map(Err))
    }
}

impl Iterator for Batches {
    type Item = Result<ChangeBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        wait_for(|| self.next_before(None))
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        if let Some(query) = &self.query {
            query.job.cancel();
        }
    }
}

/// See [`TableResult::rows`](super::TableResult::rows).
pub struct Rows {
    fields: Vec<Field>,
    zone: TimeZone,
    batches: Batches,
    current: Option<Arc<TextBatch>>,
    next_row: usize,
}

impl Rows {
    /// The columns.
    pub fn schema(&self) -> &[Field] {
        &self.fields
    }

    /// Whether the next row is of a batch that may have yet to come: the moment to flush any output.
    pub fn is_between_batches(&self) -> bool {
        self.current.as_ref().is_none_or(|batch| self.next_row == batch.len())
    }

    /// As [`next`](Iterator::next), but gives [`Poll::Pending`] if nothing comes within `timeout`. Nothing is lost by that.
    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<Result<Row>>> {
        self.next_before(Instant::now().checked_add(timeout))
    }

    pub(super) fn new(fields: Vec<Field>, zone: TimeZone, batches: Batches) -> Self {
        Self { fields, zone, batches, current: None, next_row: 0 }
    }

    fn next_before(&mut self, deadline: Option<Instant>) -> Poll<Option<Result<Row>>> {
        while self.is_between_batches() {
            let Some(batch) = ready!(self.batches.next_before(deadline)) else { return Poll::Ready(None) };
            let strings = self.batches.texts.as_ref().map(|_| as_strings(&self.fields));
            let fields = strings.as_ref().unwrap_or(&self.fields);
            self.current = Some(Arc::new(TextBatch::new(batch?, fields, self.zone)?));
            self.next_row = 0;
        }
        self.next_row += 1;
        Poll::Ready(self.current.clone().map(|batch| Ok(Row::new(batch, self.next_row - 1))))
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        wait_for(|| self.next_before(None))
    }
}

fn wait_for<T>(mut poll: impl FnMut() -> Poll<T>) -> T {
    loop {
        if let Poll::Ready(value) = poll() {
            return value;
        }
    }
}

/// The channel's next item, or `None` once it has closed.
fn receive<T>(channel: &Receiver<T>, deadline: Option<Instant>) -> Poll<Option<T>> {
    let received = match deadline {
        Some(deadline) => channel.recv_deadline(deadline),
        None => channel.recv().map_err(RecvTimeoutError::from),
    };
    match received {
        Err(RecvTimeoutError::Timeout) => Poll::Pending,
        received => Poll::Ready(received.ok()),
    }
}
