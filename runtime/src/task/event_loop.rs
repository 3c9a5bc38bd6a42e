//! A task: one instance of a chain, and the loop that feeds it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::chain::Node;
use super::inbox::{Event, Inbox};
use super::reports::{CoordinatorGateway, Report, StepOutcome, SubtaskId, TaskSnapshot};
use super::source::SourceInput;
use crate::Result;
use crate::connector::JobContext;
use crate::connector::job_context::CancelTokenExt;
use crate::error::catching_panics;
use crate::operators::END_OF_TIME;

/// The longest that a task waits without looking at the clock.
const HOUSEKEEPING: Duration = Duration::from_millis(250);

pub(crate) struct Task {
    /// The task's position among the job's tasks.
    pub(crate) index: usize,
    pub(crate) head: SubtaskId,
    pub(crate) input: TaskInput,
    pub(crate) chain: Node,
}

pub(crate) enum TaskInput {
    Source(Box<SourceInput>),
    /// Rows come from other tasks. Those hold weak references to `_alive`, by which they see when this task has ended.
    Exchange {
        inbox: Inbox,
        _alive: Arc<()>,
    },
}

impl Task {
    /// Runs until the input ends, or the sources are stopped. A panic becomes an error.
    pub(crate) fn run(&mut self, job: &JobContext, gateway: &CoordinatorGateway<'_>) -> Result<()> {
        job.cancel.watch_on_thread();
        catching_panics(|| {
            self.chain.open(job)?;
            let mut passed = 0;
            let mut is_suspended = false;
            loop {
                match self.step(HOUSEKEEPING, job)? {
                    StepOutcome::Ended => break,
                    StepOutcome::Barrier => self.checkpoint(job, gateway)?,
                    StepOutcome::Worked | StepOutcome::Waited => {}
                }
                // A reader has been polled by now, and so has announced its splits.
                let may_cut = matches!(&self.input, TaskInput::Source(source) if source.may_cut());
                let stop = if may_cut { gateway.stop.get() } else { None };
                if self.chain.is_done() || stop.is_some_and(|stop| stop.drains) {
                    self.chain.advance(END_OF_TIME, job)?;
                    break;
                }
                if stop.is_some() {
                    is_suspended = true;
                    break;
                }
                if may_cut && gateway.requested.load(Ordering::SeqCst) > passed {
                    passed += 1;
                    self.checkpoint(job, gateway)?;
                    while gateway.is_starting.load(Ordering::SeqCst) {
                        job.cancel.sleep(Duration::from_millis(1))?;
                    }
                }
            }
            if gateway.stop.get().is_none() {
                self.chain.advance_to_limits(job)?;
            }
            self.chain.finish(job)?;
            let task_snapshot = TaskSnapshot { is_suspended, ..self.task_snapshot()? };
            let mut finished_operators = Vec::new();
            self.chain.take_stateful_operators(&mut finished_operators);
            job.cancel.send(&gateway.reports, Report::Ended(task_snapshot, finished_operators))
        })
    }

    fn checkpoint(&mut self, job: &JobContext, gateway: &CoordinatorGateway<'_>) -> Result<()> {
        self.chain.pass_barrier(job)?;
        let mut task_snapshot = self.task_snapshot()?;
        self.chain.save(job.clock.now(), &mut task_snapshot.states)?;
        job.cancel.send(&gateway.reports, Report::Passed(task_snapshot))
    }

    fn task_snapshot(&mut self) -> Result<TaskSnapshot> {
        let mut task_snapshot =
            TaskSnapshot { task: self.index, head: self.head.node, ..TaskSnapshot::default() };
        if let TaskInput::Source(source) = &mut self.input {
            source.report(&mut task_snapshot)?;
        }
        self.chain.report(&mut task_snapshot).map(|()| task_snapshot)
    }

    /// Fires the timers that are due, and handles the next event if it comes within `patience`.
    pub(crate) fn step(&mut self, patience: Duration, job: &JobContext) -> Result<StepOutcome> {
        job.cancel.check()?;
        if let TaskInput::Source(source) = &mut self.input
            && source.is_mid_update
        {
            return source.step(&mut self.chain, Duration::ZERO, job);
        }
        let now = job.clock.now();
        let until_timer = self
            .chain
            .tick(now, job)?
            .map(|due| Duration::from_millis(due.saturating_sub(now).max(0) as u64));
        let timeout = until_timer.map_or(patience, |until| until.min(patience));
        let inbox = match &mut self.input {
            TaskInput::Source(source) => return source.step(&mut self.chain, timeout, job),
            TaskInput::Exchange { inbox, .. } => inbox,
        };
        match inbox.next(timeout, job)? {
            Some(Event::Batch(side, batch)) => {
                // The wait may have outlasted a timer or a TTL, which must act before these rows do.
                if job.clock.now() != now {
                    self.chain.tick(job.clock.now(), job)?;
                }
                self.chain.push(side, batch, job)?;
                self.chain.take_failed_rows().iter().try_for_each(|failed| failed.reject(None, job))?;
            }
            Some(Event::Watermark(watermark)) => self.chain.advance(watermark, job)?,
            Some(Event::Idle) => self.chain.mark_idle(job)?,
            Some(Event::Barrier) => return Ok(StepOutcome::Barrier),
            Some(Event::End) => return Ok(StepOutcome::Ended),
            None => return Ok(StepOutcome::Waited),
        }
        Ok(StepOutcome::Worked)
    }
}
