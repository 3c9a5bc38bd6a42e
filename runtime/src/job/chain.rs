//! A chain: operators on one thread, each calling the next. It is a tree, as a result may feed several.

use std::sync::Arc;

use super::exchange::{Message, Outbox};
use super::metrics::Counters;
use crate::connector::{JobContext, RejectKind};
use crate::operators::{Operator, START_OF_TIME, Side};
use crate::{ChangeBatch, Result};

/// An operator and everything after it in its chain.
pub(crate) struct Node {
    operator: Box<dyn Operator>,
    link: Link,
}

/// All of a node but its operator, so that the operator can emit while it is borrowed.
struct Link {
    outputs: Vec<Output>,
    counters: Arc<Counters>,
    /// This instance's share of the state counters.
    state_keys: usize,
    state_bytes: usize,
    watermark_in: i64,
    watermark_out: i64,
}

pub(super) enum Output {
    Chained(Node),
    Exchange(Outbox),
}

/// What an operator sees of its task.
pub(crate) struct Context<'a> {
    link: &'a mut Link,
    job: &'a JobContext,
}

impl Context<'_> {
    /// Hands rows to the consumers, and blocks while they are behind.
    pub(crate) fn emit(&mut self, batch: ChangeBatch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.link.counters.rows_out.add(batch.len());
        self.link.outputs.iter_mut().try_for_each(|output| match output {
            Output::Chained(node) => node.push(Side::Left, batch.clone(), self.job),
            Output::Exchange(outbox) => outbox.send_batch(&batch, &self.job.cancel),
        })
    }

    /// Tells the consumers that event time has reached `watermark`, if that is news.
    pub(crate) fn emit_watermark(&mut self, watermark: i64) -> Result<()> {
        if watermark <= self.link.watermark_out {
            return Ok(());
        }
        self.link.watermark_out = watermark;
        self.link
            .each_output(Message::Watermark(watermark), self.job, |node| node.advance(watermark, self.job))
    }

    /// The watermark of the operator's inputs.
    pub(crate) fn watermark(&self) -> i64 {
        self.link.watermark_in
    }

    pub(crate) fn processing_time(&self) -> i64 {
        self.job.clock.now()
    }

    pub(crate) fn job(&self) -> &JobContext {
        self.job
    }

    /// Adds to the tally of this operator's rejected rows.
    pub(crate) fn count_rejects(&self, kind: RejectKind, count: usize) {
        self.job.rejects.count(self.operator_name(), kind, count as u64);
    }

    pub(crate) fn operator_name(&self) -> &str {
        &self.link.counters.name
    }
}

impl Link {
    /// Calls `chained` on the next nodes, and sends `message` to the other tasks.
    fn each_output(
        &mut self,
        message: Message,
        job: &JobContext,
        mut chained: impl FnMut(&mut Node) -> Result<()>,
    ) -> Result<()> {
        self.outputs.iter_mut().try_for_each(|output| match output {
            Output::Chained(node) => chained(node),
            Output::Exchange(outbox) => outbox.broadcast(&message, &job.cancel),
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
    pub(super) fn new(operator: Box<dyn Operator>, outputs: Vec<Output>, counters: Arc<Counters>) -> Self {
        let (watermark_in, watermark_out) = (START_OF_TIME, START_OF_TIME);
        Self {
            operator,
            link: Link { outputs, counters, state_keys: 0, state_bytes: 0, watermark_in, watermark_out },
        }
    }

    /// Readies this node and all after it.
    pub(crate) fn open(&mut self, job: &JobContext) -> Result<()> {
        self.link.next_nodes().try_for_each(|node| node.open(job))?;
        self.operator.open(&mut Context { link: &mut self.link, job })
    }

    pub(crate) fn push(&mut self, side: Side, batch: ChangeBatch, job: &JobContext) -> Result<()> {
        job.cancel.check()?;
        self.link.counters.rows_in.add(batch.len());
        self.operator.on_batch(side, batch, &mut Context { link: &mut self.link, job })
    }

    pub(crate) fn advance(&mut self, watermark: i64, job: &JobContext) -> Result<()> {
        if watermark <= self.link.watermark_in {
            return Ok(());
        }
        self.link.watermark_in = watermark;
        self.operator.on_watermark(watermark, &mut Context { link: &mut self.link, job })
    }

    /// Tells the other tasks not to wait for this one's watermark until they next hear from it.
    pub(super) fn mark_idle(&mut self, job: &JobContext) -> Result<()> {
        self.link.each_output(Message::Idle, job, |node| node.mark_idle(job))
    }

    /// Expires and measures state and fires the timers due at `now`. Returns when the next one is due.
    pub(crate) fn tick(&mut self, now: i64, job: &JobContext) -> Result<Option<i64>> {
        if self.operator.next_timer().is_some_and(|due| due <= now) {
            self.operator.on_timer(now, &mut Context { link: &mut self.link, job })?;
        }
        self.operator.expire_state(now);
        self.measure();
        let mut next = self.operator.next_timer();
        for node in self.link.next_nodes() {
            next = next.into_iter().chain(node.tick(now, job)?).min();
        }
        Ok(next)
    }

    /// Ends the input of this node and of all after it.
    pub(super) fn finish(&mut self, job: &JobContext) -> Result<()> {
        self.operator.flush(&mut Context { link: &mut self.link, job })?;
        self.operator.on_end_of_input()?;
        self.measure();
        self.link.each_output(Message::End, job, |node| node.finish(job))
    }

    /// Whether no sink can be affected by further input.
    pub(crate) fn is_done(&self) -> bool {
        let is_done = |output: &Output| match output {
            Output::Chained(node) => node.is_done(),
            Output::Exchange(outbox) => outbox.is_closed(),
        };
        self.operator.is_done() || (!self.link.outputs.is_empty() && self.link.outputs.iter().all(is_done))
    }

    fn measure(&mut self) {
        let (mut keys, mut bytes) = (0, self.operator.cache_size());
        self.operator.declare_state(&mut |_, state| {
            keys += state.keys();
            bytes += state.memory_size();
        });
        self.link.counters.state_keys.adjust(&mut self.link.state_keys, keys);
        self.link.counters.state_bytes.adjust(&mut self.link.state_bytes, bytes);
    }
}

#[cfg(test)]
pub(crate) type Recording = Arc<parking_lot::Mutex<Vec<ChangeBatch>>>;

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
        let recorder = Self::new(Box::new(recording.clone()), Vec::new(), Arc::default());
        let counters = Counters { name: "test".to_owned(), ..Counters::default() };
        Self::new(operator, vec![Output::Chained(recorder)], Arc::new(counters))
    }

    pub(crate) fn operator(&mut self) -> &mut Box<dyn Operator> {
        &mut self.operator
    }
}
