//! A chain: operators on one thread, each calling the next. It is a tree, as a result may feed several.

use std::sync::Arc;

use super::busy::BusyTimer;
use super::exchange::{Message, Outbox, ProducerTimers};
use super::metrics::EventTime;
use super::reports::{FinishedOperator, SavedStates, SubtaskId, TaskSnapshot};
use super::usage::StateTracker;
use crate::connector::JobContext;
use crate::operators::{Context, END_OF_TIME, FailedRow, Host, Operator, START_OF_TIME, Side, Union};
use crate::{ChangeBatch, Result};

/// An operator and everything after it in its chain.
pub(crate) struct Node {
    operator: Box<dyn Operator>,
    host: NodeHost,
}

/// All of a node but its operator, so that the operator can emit while it is borrowed.
struct NodeHost {
    outputs: Vec<Output>,
    subtask: SubtaskId,
    tracker: StateTracker,
    busy: BusyTimer,
    /// The last watermark before the end of time.
    last_finite_watermark: i64,
    watermark_in: i64,
    watermark_out: i64,
    /// A copy of `watermark_in` that other threads can read.
    event_time: Arc<EventTime>,
    /// In a replay, the watermark that the operator had reached. It goes no further, unless time ends.
    watermark_limit: Option<i64>,
    failed_rows: Vec<FailedRow>,
    drops_failing_rows: bool,
}

pub(crate) enum Output {
    Chained(Node),
    Exchange(Outbox),
}

impl Host for NodeHost {
    fn emit(&mut self, batch: ChangeBatch, job: &JobContext) -> Result<()> {
        let counters = &self.tracker.counters;
        counters.rows_out.add(batch.len());
        self.outputs.iter_mut().try_for_each(|output| match output {
            Output::Chained(node) => {
                let outcome = self.busy.paused(|| node.push(Side::Left, batch.clone(), job));
                self.failed_rows.append(&mut node.host.failed_rows);
                outcome
            }
            Output::Exchange(outbox) => {
                let mut timers = ProducerTimers { blocked: &counters.blocked, busy: &mut self.busy };
                outbox.send_batch(&batch, &mut timers, &job.cancel)
            }
        })
    }

    fn emit_watermark(&mut self, watermark: i64, job: &JobContext) -> Result<()> {
        if watermark <= self.watermark_out {
            return Ok(());
        }
        self.watermark_out = watermark;
        self.each_output(Message::Watermark(watermark), job, |node| node.advance(watermark, job))
    }

    fn input_watermark(&self) -> i64 {
        self.watermark_in
    }

    fn operator_name(&self) -> &str {
        &self.tracker.counters.name
    }

    fn failed_rows(&mut self) -> &mut Vec<FailedRow> {
        &mut self.failed_rows
    }

    fn drops_failing_rows(&self) -> bool {
        self.drops_failing_rows
    }
}

impl NodeHost {
    /// Calls `chained` on the next nodes, and sends `message` to the other tasks.
    fn each_output(
        &mut self,
        message: Message,
        job: &JobContext,
        mut chained: impl FnMut(&mut Node) -> Result<()>,
    ) -> Result<()> {
        self.outputs.iter_mut().try_for_each(|output| match output {
            Output::Chained(node) => self.busy.paused(|| chained(node)),
            Output::Exchange(outbox) => {
                let mut timers =
                    ProducerTimers { blocked: &self.tracker.counters.blocked, busy: &mut self.busy };
                outbox.broadcast(&message, &mut timers, &job.cancel)
            }
        })
    }

    fn next_nodes(&mut self) -> impl Iterator<Item = &mut Node> {
        self.outputs.iter_mut().filter_map(|output| match output {
            Output::Chained(node) => Some(node),
            Output::Exchange(_) => None,
        })
    }
}

impl Node {
    pub(crate) fn new(operator: Box<dyn Operator>, outputs: Vec<Output>, tracker: StateTracker) -> Self {
        let [last_finite_watermark, watermark_in, watermark_out] = [START_OF_TIME; 3];
        let subtask = SubtaskId::default();
        let event_time = Arc::default();
        Self {
            operator,
            host: NodeHost {
                outputs,
                subtask,
                busy: tracker.counters.busy.new_timer(),
                tracker,
                last_finite_watermark,
                watermark_in,
                watermark_out,
                event_time,
                watermark_limit: None,
                failed_rows: Vec::new(),
                drops_failing_rows: false,
            },
        }
    }

    /// Makes this node a subtask of a job. A restored node gets the `watermark` that it had, so that rows which were late
    /// stay late.
    pub(crate) fn at(mut self, subtask: SubtaskId, watermark: Option<i64>) -> Self {
        let watermark = watermark.unwrap_or(START_OF_TIME);
        self.host.subtask = subtask;
        self.host.last_finite_watermark = watermark;
        self.host.watermark_in = watermark;
        self.host.event_time.advance(watermark);
        self.host.tracker.counters.instances.lock().push(self.host.event_time.clone());
        self
    }

    /// Keeps the operator's watermark from passing `limit`, if there is one.
    pub(crate) fn with_watermark_limit(mut self, limit: Option<i64>) -> Self {
        self.host.watermark_limit = limit;
        self
    }

    pub(crate) fn dropping_failing_rows(mut self, drops: bool) -> Self {
        self.host.drops_failing_rows = drops;
        self
    }

    /// The rows of the last batch for which an expression in the chain has failed. Only operators without state find such rows,
    /// and those take each batch whole.
    pub(crate) fn take_failed_rows(&mut self) -> Vec<FailedRow> {
        std::mem::take(&mut self.host.failed_rows)
    }

    /// Ends a replay: this node and all after it go on to the watermarks that they had reached.
    pub(crate) fn advance_to_limits(&mut self, job: &JobContext) -> Result<()> {
        if let Some(limit) = self.host.watermark_limit {
            self.advance(limit, job)?;
        }
        self.host.next_nodes().try_for_each(|node| node.advance_to_limits(job))
    }

    pub(crate) fn event_time(&self) -> &EventTime {
        &self.host.event_time
    }

    /// The most nodes that a row passes, from this one on.
    pub(crate) fn depth(&mut self) -> usize {
        1 + self.host.next_nodes().map(Self::depth).max().unwrap_or(0)
    }

    /// Readies this node and all after it.
    pub(crate) fn open(&mut self, job: &JobContext) -> Result<()> {
        self.host.next_nodes().try_for_each(|node| node.open(job))?;
        self.call(job, |operator, ctx| operator.open(ctx))
    }

    /// Does `work`, which counts as this node's busy time, except while it emits to the next nodes or waits for a channel.
    pub(crate) fn work<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let was_running = self.host.busy.set_running(true);
        let outcome = work(self);
        self.host.busy.set_running(was_running);
        outcome
    }

    pub(crate) fn busy_timer(&mut self) -> &mut BusyTimer {
        &mut self.host.busy
    }

    /// Calls the operator, as [`work`](Self::work).
    fn call(
        &mut self,
        job: &JobContext,
        call: impl FnOnce(&mut dyn Operator, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        self.work(|node| call(node.operator.as_mut(), &mut Context::new(&mut node.host, job)))
    }

    pub(crate) fn push(&mut self, side: Side, batch: ChangeBatch, job: &JobContext) -> Result<()> {
        self.work(|node| node.load_and_push(side, batch, job))
    }

    fn load_and_push(&mut self, side: Side, mut batch: ChangeBatch, job: &JobContext) -> Result<()> {
        loop {
            job.cancel.check()?;
            let len = self.operator.load_state(side, &batch)?;
            if len == batch.len() {
                return self.push_loaded(side, batch, job);
            }
            self.push_loaded(side, batch.slice(0, len), job)?;
            batch = batch.slice(len, batch.len() - len);
        }
    }

    fn push_loaded(&mut self, side: Side, batch: ChangeBatch, job: &JobContext) -> Result<()> {
        self.host.tracker.counters.rows_in.add(batch.len());
        let sink_counters = self.host.outputs.is_empty().then(|| self.host.tracker.counters.clone());
        let take = || self.operator.on_batch(side, batch, &mut Context::new(&mut self.host, job));
        match sink_counters {
            Some(counters) => counters.blocked.time(take)?,
            None => take()?,
        }
        self.measure()
    }

    pub(crate) fn advance(&mut self, mut watermark: i64, job: &JobContext) -> Result<()> {
        if let Some(limit) = self.host.watermark_limit.filter(|_| watermark != END_OF_TIME) {
            watermark = watermark.min(limit);
        }
        if watermark <= self.host.watermark_in {
            return Ok(());
        }
        self.host.watermark_in = watermark;
        self.host.event_time.advance(watermark);
        if watermark != END_OF_TIME {
            self.host.last_finite_watermark = watermark;
        }
        self.call(job, |operator, ctx| operator.on_watermark(watermark, ctx))
    }

    /// Tells the other tasks not to wait for this one's watermark until they next hear from it.
    pub(crate) fn mark_idle(&mut self, job: &JobContext) -> Result<()> {
        self.host.event_time.mark_idle();
        self.host.each_output(Message::Idle, job, |node| node.mark_idle(job))
    }

    /// Expires and measures state and fires the timers due at `now`. Returns when the next one is due.
    pub(crate) fn tick(&mut self, now: i64, job: &JobContext) -> Result<Option<i64>> {
        let mut next = self.work(|node| node.tick_alone(now, job))?;
        for node in self.host.next_nodes() {
            next = next.into_iter().chain(node.tick(now, job)?).min();
        }
        Ok(next)
    }

    fn tick_alone(&mut self, now: i64, job: &JobContext) -> Result<Option<i64>> {
        if self.operator.next_timer().is_some_and(|due| due <= now) {
            self.operator.on_timer(now, &mut Context::new(&mut self.host, job))?;
        }
        let mut has_more_expired = false;
        self.operator.try_each_state(&mut |_, state| {
            state.maintain(now).map(|has_more| has_more_expired |= has_more)
        })?;
        self.measure()?;
        Ok(if has_more_expired { Some(now) } else { self.operator.next_timer() })
    }

    /// Ends the input of this node and of all after it.
    pub(crate) fn finish(&mut self, job: &JobContext) -> Result<()> {
        self.call(job, |operator, ctx| operator.flush(ctx))?;
        self.work(|node| node.operator.on_end_of_input())?;
        self.measure()?;
        self.host.each_output(Message::End, job, |node| node.finish(job))
    }

    /// Lets out the rows that this node and all after it hold back for efficiency alone.
    pub(crate) fn flush(&mut self, job: &JobContext) -> Result<()> {
        self.call(job, |operator, ctx| operator.flush(ctx))?;
        self.host.next_nodes().try_for_each(|node| node.flush(job))
    }

    /// Lets out the rows that are held back, and sends the barrier after them.
    pub(crate) fn pass_barrier(&mut self, job: &JobContext) -> Result<()> {
        self.call(job, |operator, ctx| operator.flush(ctx))?;
        self.host.each_output(Message::Barrier, job, |node| node.pass_barrier(job))
    }

    /// Has the sinks prepare to commit, and notes how far this node and all after it have come.
    pub(crate) fn report(&mut self, task_snapshot: &mut TaskSnapshot) -> Result<()> {
        let node = self.host.subtask.node;
        task_snapshot.watermarks.push((node, self.host.last_finite_watermark));
        let committables = self.work(|node| node.operator.prepare_commit())?;
        task_snapshot.committables.extend(committables.into_iter().map(|text| (node, text)));
        task_snapshot.prepared_rows.extend(self.operator.take_prepared_rows().map(|rows| (node, rows)));
        self.host.next_nodes().try_for_each(|node| node.report(task_snapshot))
    }

    /// Saves the states of this node and of all after it.
    pub(crate) fn save(&mut self, now: i64, states: &mut SavedStates) -> Result<()> {
        self.work(|node| node.host.subtask.save(node.operator.as_mut(), now, states))?;
        self.host.next_nodes().try_for_each(|node| node.save(now, states))
    }

    /// Moves the operators that have state out of this node and all after it, so that later checkpoints can save them.
    pub(crate) fn take_stateful_operators(&mut self, finished_operators: &mut Vec<FinishedOperator>) {
        if self.operator.has_state() {
            let operator = std::mem::replace(&mut self.operator, Box::new(Union));
            finished_operators.push(FinishedOperator {
                subtask: self.host.subtask,
                operator,
                _tracker: std::mem::take(&mut self.host.tracker),
            });
        }
        self.host.next_nodes().for_each(|node| node.take_stateful_operators(finished_operators));
    }

    /// Whether no sink can be affected by further input.
    pub(crate) fn is_done(&self) -> bool {
        let is_done = |output: &Output| match output {
            Output::Chained(node) => node.is_done(),
            Output::Exchange(outbox) => outbox.is_closed(),
        };
        self.operator.is_done() || (!self.host.outputs.is_empty() && self.host.outputs.iter().all(is_done))
    }

    fn measure(&mut self) -> Result<()> {
        self.host.event_time.set_due(self.operator.earliest_result().unwrap_or(END_OF_TIME));
        self.host.tracker.measure(self.operator.as_mut())
    }
}

#[cfg(test)]
pub(crate) type Recording = std::sync::Arc<parking_lot::Mutex<Vec<ChangeBatch>>>;

#[cfg(test)]
impl Operator for Recording {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, _: &mut Context<'_>) -> Result<()> {
        self.lock().push(batch);
        Ok(())
    }
}

#[cfg(test)]
impl Node {
    /// A chain of one operator, whose output goes to `recording`.
    pub(crate) fn recorded(operator: Box<dyn Operator>, recording: &Recording) -> Self {
        let recorder = Self::new(Box::new(recording.clone()), Vec::new(), StateTracker::default());
        Self::new(operator, vec![Output::Chained(recorder)], StateTracker::named("test"))
    }

    pub(crate) fn operator(&mut self) -> &mut Box<dyn Operator> {
        &mut self.operator
    }
}
