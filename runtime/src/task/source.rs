//! Feeds a chain from a connector's reader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;

use super::chain::Node;
use super::metrics::Counters;
use super::reports::{StepOutcome, TaskSnapshot};
use super::watermarks::{SplitWatermark, WatermarkGenerator};
use crate::connector::{JobContext, SourceEvent, SourceReader, SplitId, check_schema};
use crate::graph::SourceSpec;
use crate::operators::{END_OF_TIME, FailedRow, Project, Side, Sieve};
use crate::time::millis;
use crate::{ChangeBatch, ChangelogMode, Error, Result, RowKind};

/// The longest that a reader may wait for rows, and so the longest that it takes to notice a barrier or a cancellation.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// The same for a reader that has had no rows for [`QUIET_MILLIS`], so that a server's many idle jobs cost little. A row still
/// ends the wait at once.
const QUIET_POLL_TIMEOUT: Duration = Duration::from_millis(250);
const QUIET_MILLIS: i64 = 2000;

/// A poll that may wait counts as work from this long after its timeout on, as a thread may be woken late.
const LATENESS: Duration = Duration::from_millis(100);

/// The milliseconds from one question about a reader's lag to the next.
const LAG_INTERVAL: i64 = 250;

pub(crate) struct SourceInput {
    reader: Box<dyn SourceReader>,
    /// The schema that the reader must deliver. The reader may be a user's own, so its batches are checked.
    schema: SchemaRef,
    mode: ChangelogMode,
    columns: Option<Project>,
    watermarks: Option<WatermarkGenerator>,
    /// When watermarks next move by the clock. They never do on bounded input, whose results must not depend on it.
    next_tick: Option<i64>,
    last_active: i64,
    /// The names of the splits that are being read.
    splits: BTreeMap<SplitId, String>,
    counters: Arc<Counters>,
    next_lag: i64,
    is_idle: bool,
    is_exhausted: bool,
    /// Whether the reader has shown that it has no rows at hand, so that its next poll may wait for some.
    may_wait: bool,
    /// Whether the reader's end is that of the table. In a rebuild, more may follow.
    pub(crate) ends_time: bool,
    /// The source's name, if the job goes on without the rows for which its computed columns fail.
    pub(crate) drops_failing_rows_as: Option<String>,
    /// Whether the last row was a `-U`, and the reader may have its `+U` at hand.
    pub(crate) is_mid_update: bool,
}

impl SourceInput {
    pub(crate) fn new(
        spec: &SourceSpec,
        reader: Box<dyn SourceReader>,
        restored_watermarks: BTreeMap<String, SplitWatermark>,
        counters: Arc<Counters>,
        now: i64,
    ) -> Self {
        let mode = spec.source.changelog_mode();
        let has_bare_deletes = !mode.contains(RowKind::UpdateBefore);
        Self {
            reader,
            schema: spec.scan.schema(),
            mode,
            columns: spec.columns.as_ref().map(Project::new),
            watermarks: spec
                .watermark
                .clone()
                .map(|spec| WatermarkGenerator::new(spec, restored_watermarks, has_bare_deletes)),
            next_tick: (!spec.source.is_bounded()).then_some(now),
            last_active: now,
            splits: BTreeMap::new(),
            counters,
            next_lag: now,
            is_exhausted: false,
            may_wait: true,
            ends_time: true,
            drops_failing_rows_as: None,
            is_mid_update: false,
            is_idle: false,
        }
    }

    /// A source of fixed rows. It gives none if they `were_read` before the checkpoint that the job resumes from.
    pub(crate) fn of_values(values: &ChangeBatch, were_read: bool) -> Self {
        Self {
            reader: Box::new(Once((!were_read).then(|| values.clone()))),
            schema: values.rows().schema(),
            mode: ChangelogMode::ALL,
            columns: None,
            watermarks: None,
            next_tick: None,
            last_active: 0,
            splits: BTreeMap::new(),
            counters: Arc::default(),
            next_lag: i64::MAX,
            is_exhausted: false,
            may_wait: true,
            ends_time: true,
            drops_failing_rows_as: None,
            is_mid_update: false,
            is_idle: false,
        }
    }

    /// Handles the reader's next event.
    pub(crate) fn step(
        &mut self,
        chain: &mut Node,
        timeout: Duration,
        job: &JobContext,
    ) -> Result<StepOutcome> {
        chain.work(|chain| {
            let event = self.poll(chain, timeout.min(self.poll_timeout(job.clock.now())))?;
            self.handle(event, chain, job)
        })
    }

    /// The watermark's ticks are as late for a quiet reader as for any other.
    fn poll_timeout(&self, now: i64) -> Duration {
        if now.saturating_sub(self.last_active) < QUIET_MILLIS {
            return POLL_TIMEOUT;
        }
        let tick = self.next_tick.filter(|_| self.watermarks.is_some());
        let until_tick = tick.map(|tick| Duration::from_millis(tick.saturating_sub(now).max(0) as u64));
        until_tick.unwrap_or(QUIET_POLL_TIMEOUT).clamp(POLL_TIMEOUT, QUIET_POLL_TIMEOUT)
    }

    /// Polls the reader. A reader does not say how much of a poll it has spent waiting, so it is given no time to wait for as
    /// long as it has rows. Those polls are the source's busy time.
    fn poll(&mut self, chain: &mut Node, timeout: Duration) -> Result<SourceEvent> {
        if !self.may_wait {
            let event = self.reader.poll(Duration::ZERO)?;
            self.may_wait = matches!(event, SourceEvent::Pending);
            return Ok(event);
        }
        let start = Instant::now();
        let event =
            chain.busy_timer().paused_for_at_most(timeout + LATENESS, || self.reader.poll(timeout))?;
        // A reader that comes back early without rows is about to have some.
        self.may_wait = matches!(event, SourceEvent::Pending) && start.elapsed() >= timeout;
        Ok(event)
    }

    fn handle(&mut self, event: SourceEvent, chain: &mut Node, job: &JobContext) -> Result<StepOutcome> {
        let now = job.clock.now();
        let outcome =
            if matches!(event, SourceEvent::Pending) { StepOutcome::Waited } else { StepOutcome::Worked };
        self.is_exhausted = self.ends_time && matches!(event, SourceEvent::Finished);
        self.is_mid_update = matches!(&event, SourceEvent::Rows(_, batch)
            if batch.kinds().and_then(<[RowKind]>::last) == Some(&RowKind::UpdateBefore));
        match &event {
            SourceEvent::SplitsAdded(splits) => self.splits.extend(splits.iter().cloned()),
            SourceEvent::SplitFinished(split) => {
                if let Some(name) = self.splits.remove(split) {
                    self.counters.lag.lock().remove(&name);
                }
            }
            _ if self.next_lag <= now => self.note_lag(chain, now),
            _ => {}
        }
        match (event, &mut self.watermarks) {
            (SourceEvent::Rows(split, batch), _) => self.emit(split, batch, chain, now, job)?,
            (SourceEvent::SplitsAdded(splits), Some(watermarks)) => {
                splits.into_iter().for_each(|(id, name)| watermarks.add_split(id, name, now));
            }
            (SourceEvent::SplitFinished(split), Some(watermarks)) => {
                if let Some(watermark) = watermarks.finish_split(split, self.next_tick.is_some()) {
                    chain.advance(watermark, job)?;
                }
            }
            (SourceEvent::Finished, _) if !self.ends_time => return Ok(StepOutcome::Ended),
            (SourceEvent::Finished, _) => {
                return chain.advance(END_OF_TIME, job).map(|()| StepOutcome::Ended);
            }
            _ => {}
        }
        if let Some(watermarks) = &mut self.watermarks
            && self.next_tick.is_some_and(|tick| tick <= now)
        {
            self.next_tick = Some(now.saturating_add(millis(watermarks.tick_interval())));
            if let Some(watermark) = watermarks.on_tick(now) {
                self.is_idle = false;
                chain.advance(watermark, job)?;
            }
            if watermarks.is_idle(self.last_active, now) && !std::mem::replace(&mut self.is_idle, true) {
                chain.mark_idle(job)?;
            }
        }
        Ok(outcome)
    }

    /// Whether a barrier or a stop may follow the last step. None may come between a `-U` and its `+U`.
    pub(crate) fn may_cut(&self) -> bool {
        !self.is_mid_update && self.reader.is_at_position()
    }

    /// Makes the next step move the watermark as the clock would.
    pub(crate) fn tick_at_once(&mut self) {
        self.next_tick = self.next_tick.map(|_| i64::MIN);
    }

    pub(crate) fn force_watermark(
        &mut self,
        watermark: i64,
        chain: &mut Node,
        job: &JobContext,
    ) -> Result<()> {
        if let Some(watermarks) = &mut self.watermarks {
            watermarks.skip_to(watermark);
        }
        self.is_idle = false;
        self.last_active = job.clock.now();
        chain.advance(watermark, job)
    }

    pub(crate) fn report(&mut self, task_snapshot: &mut TaskSnapshot) -> Result<()> {
        task_snapshot.reader.is_exhausted = self.is_exhausted;
        task_snapshot.reader.split_watermarks =
            self.watermarks.as_ref().map(WatermarkGenerator::saved).unwrap_or_default();
        task_snapshot.positions = self.reader.positions()?;
        Ok(())
    }

    fn note_lag(&mut self, chain: &Node, now: i64) {
        self.next_lag = now.saturating_add(LAG_INTERVAL);
        if let Some(status) = self.reader.capture_status() {
            *self.counters.capture.lock() = Some(status);
        }
        for (split, lag) in self.reader.lag() {
            if let Some(watermarks) = &mut self.watermarks {
                watermarks.set_behind(split, lag > 0);
            }
            self.counters.lag.lock().extend(self.splits.get(&split).map(|name| (name.clone(), lag)));
        }
        if let Some(watermarks) = &mut self.watermarks
            && self.next_tick.is_some()
        {
            *chain.event_time().splits.lock() = watermarks.survey(self.last_active, self.is_idle, now);
        }
    }

    fn emit(
        &mut self,
        split: SplitId,
        batch: ChangeBatch,
        chain: &mut Node,
        now: i64,
        job: &JobContext,
    ) -> Result<()> {
        self.check(&batch)?;
        self.is_idle = false;
        let mut sieve = Sieve::new(&batch);
        while let Some((start, outcome)) = sieve.next(|part| self.compute_columns(part, job))? {
            match (outcome, &self.drops_failing_rows_as) {
                (Ok(rows), _) => self.push_with_watermarks(split, rows, start, chain, now, job)?,
                (Err(error), None) => return Err(self.at_row(error, start)),
                (Err(error), Some(name)) => {
                    let failed = FailedRow::dropped(&batch, start, name, &error)?;
                    failed.reject(self.reader.origin_of(start).as_deref(), job)?;
                }
            }
        }
        // Time spent waiting for the consumers is not idleness.
        self.last_active = job.clock.now();
        Ok(())
    }

    /// The table's columns for some first rows of `batch`, and the number of those.
    fn compute_columns(&mut self, batch: &ChangeBatch, job: &JobContext) -> Result<(usize, ChangeBatch)> {
        let mut batch = batch.slice(0, job.batch_size.min(batch.len()));
        if let Some(columns) = &mut self.columns {
            batch = columns.apply_to_some(&batch)?;
        }
        Ok((batch.len(), batch))
    }

    /// Hands the chain some rows, which start at `offset` in the reader's batch, with the watermarks between them.
    fn push_with_watermarks(
        &mut self,
        split: SplitId,
        batch: ChangeBatch,
        offset: usize,
        chain: &mut Node,
        now: i64,
        job: &JobContext,
    ) -> Result<()> {
        let placed =
            self.watermarks.as_mut().map(|watermarks| watermarks.on_rows(split, &batch, now)).transpose()?;
        let mut start = 0;
        for (end, watermark) in placed.into_iter().flatten() {
            if start < end {
                self.push(batch.slice(start, end - start), offset + start, chain, job)?;
            }
            chain.advance(watermark, job)?;
            start = end;
        }
        if start < batch.len() {
            self.push(batch.slice(start, batch.len() - start), offset + start, chain, job)?;
        }
        Ok(())
    }

    /// Hands the chain some rows, and says where those that it fails for are in the source.
    fn push(&mut self, batch: ChangeBatch, offset: usize, chain: &mut Node, job: &JobContext) -> Result<()> {
        let mut outcome = chain.push(Side::Left, batch, job);
        for failed in chain.take_failed_rows() {
            match failed.is_fatal() {
                true => outcome = outcome.map_err(|error| self.at_row(error, offset + failed.row)),
                false => failed.reject(self.reader.origin_of(offset + failed.row).as_deref(), job)?,
            }
        }
        outcome
    }

    fn at_row(&mut self, error: Error, row: usize) -> Error {
        match self.reader.origin_of(row) {
            Some(origin) => error.context(format!("for the row from {origin}")),
            None => error,
        }
    }

    fn check(&self, batch: &ChangeBatch) -> Result<()> {
        check_schema(batch.rows(), &self.schema)?;
        match batch.kinds().into_iter().flatten().find(|kind| !self.mode.contains(**kind)) {
            Some(kind) => Err(Error::bad_data(format!(
                "a source of changelog mode [{}] emitted a {kind} row",
                self.mode
            ))),
            None => Ok(()),
        }
    }
}

/// Stands in for a source that has nothing to read.
pub(crate) struct NoRows;

impl SourceReader for NoRows {
    fn poll(&mut self, _: Duration) -> Result<SourceEvent> {
        Ok(SourceEvent::Finished)
    }
}

/// A reader of at most one batch.
pub(crate) struct Once(pub(crate) Option<ChangeBatch>);

impl SourceReader for Once {
    fn poll(&mut self, _: Duration) -> Result<SourceEvent> {
        Ok(self.0.take().map_or(SourceEvent::Finished, |batch| SourceEvent::Rows(SplitId(0), batch)))
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        Ok(Vec::from_iter(self.0.is_none().then(|| ("values".to_owned(), "read".to_owned()))))
    }
}
