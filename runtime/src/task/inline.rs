//! One operator outside any task, for an engine that has its own loop.

use super::chain::{Node, Output};
use super::usage::StateTracker;
use crate::connector::JobContext;
use crate::operators::{Context, END_OF_TIME, Operator, OperatorSpec, Side};
use crate::state::StateContext;
use crate::{ChangeBatch, Result};

/// An operator with one input, which its owner feeds. It has no timers, and its state does not expire.
pub struct InlineOperator {
    node: Node,
    job: JobContext,
}

impl InlineOperator {
    /// An instance of `spec` that hands each of its batches to `emit`.
    pub fn new(
        spec: &OperatorSpec,
        name: &str,
        job: &JobContext,
        emit: impl FnMut(ChangeBatch) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let consumer = Node::new(Box::new(Callback(emit)), Vec::new(), StateTracker::default());
        let operator = spec.instance(&StateContext::of_job(job, None))?;
        Ok(Self {
            node: Node::new(operator, vec![Output::Chained(consumer)], StateTracker::named(name)),
            job: job.clone(),
        })
    }

    /// Hands it rows.
    pub fn push(&mut self, batch: ChangeBatch) -> Result<()> {
        if batch.is_empty() { Ok(()) } else { self.node.push(Side::Left, batch, &self.job) }
    }

    /// Tells it that event time has reached `watermark`.
    pub fn advance(&mut self, watermark: i64) -> Result<()> {
        self.node.advance(watermark, &self.job)
    }

    /// Ends its input, so that it emits all that it holds.
    pub fn finish(mut self) -> Result<()> {
        self.advance(END_OF_TIME)?;
        self.node.finish(&self.job)
    }
}

struct Callback<F>(F);

impl<F: FnMut(ChangeBatch) -> Result<()> + Send> Operator for Callback<F> {
    fn on_batch(&mut self, _: Side, batch: ChangeBatch, _: &mut Context<'_>) -> Result<()> {
        (self.0)(batch)
    }
}
