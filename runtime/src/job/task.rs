//! A task: one instance of a chain, and the loop that feeds it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::chain::Node;
use super::inbox::{Event, Inbox};
use super::source_task::SourceFeed;
use crate::connector::{CancelToken, JobContext};
use crate::operators::END_OF_TIME;
use crate::{Error, Result};

/// The longest that a task waits without looking at the clock.
const HOUSEKEEPING: Duration = Duration::from_millis(250);

pub(super) struct Task {
    pub(super) name: String,
    pub(super) feed: Feed,
    pub(super) chain: Node,
}

pub(super) enum Feed {
    Source(Box<SourceFeed>),
    /// With what tells the producers that this task is alive.
    Exchange {
        inbox: Inbox,
        _alive: Arc<()>,
    },
}

impl Task {
    /// Runs until the input ends, or the sources see `stop`. A panic becomes an error.
    pub(super) fn run(&mut self, job: &JobContext, stop: &CancelToken) -> Result<()> {
        job.cancel.watch_on_thread();
        catching_panics(|| {
            self.chain.open(job)?;
            while self.step(job, stop)? {
                if self.chain.is_done() {
                    self.chain.advance(END_OF_TIME, job)?;
                    break;
                }
            }
            self.chain.finish(job)
        })
    }

    /// Handles the next event, and returns false after the last.
    fn step(&mut self, job: &JobContext, stop: &CancelToken) -> Result<bool> {
        job.cancel.check()?;
        let now = job.clock.now();
        let until_timer = self
            .chain
            .tick(now, job)?
            .map(|due| Duration::from_millis(due.saturating_sub(now).max(0) as u64));
        let timeout = until_timer.map_or(HOUSEKEEPING, |until| until.min(HOUSEKEEPING));
        let inbox = match &mut self.feed {
            Feed::Source(source) => {
                return Ok(!stop.is_cancelled() && source.step(&mut self.chain, timeout, job)?);
            }
            Feed::Exchange { inbox, .. } => inbox,
        };
        match inbox.next(timeout, job)? {
            Some(Event::Batch(side, batch)) => {
                // The wait may have outlasted a timer or a TTL, which must act before these rows do.
                if job.clock.now() != now {
                    self.chain.tick(job.clock.now(), job)?;
                }
                self.chain.push(side, batch, job)?;
            }
            Some(Event::Watermark(watermark)) => self.chain.advance(watermark, job)?,
            Some(Event::Idle) => self.chain.mark_idle(job)?,
            Some(Event::End) => return Ok(false),
            None => {}
        }
        Ok(true)
    }
}

/// Runs code that may be a user's own.
pub(super) fn catching_panics<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::internal(format!("a task panicked: {}", text.unwrap_or("no message"))))
    })
}
