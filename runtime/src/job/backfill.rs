//! Computes the aggregates that an edit has added, before the job starts. Their rows come from the state of the operators upstream,
//! through the operators between, as they once did.

use super::deploy::Instance;
use crate::connector::JobContext;
use crate::connector::rejects::RejectsExt;
use crate::graph::{JobGraph, JobGraphExt};
use crate::operators::{Context, OperatorSpec, Relay, Side};
use crate::state::{StateContext, partition_rows};
use crate::{ChangeBatch, Error, ErrorKind, Result};

struct Upstream<'a> {
    graph: &'a JobGraph,
    /// The instances of each transformation before the aggregation.
    operators: &'a mut [Vec<Instance>],
    context: &'a StateContext,
    job: &'a JobContext,
}

/// `operators` has the instances of each transformation, with their state.
pub(super) fn backfill(
    graph: &JobGraph,
    operators: &mut [Vec<Instance>],
    context: &StateContext,
    job: &JobContext,
) -> Result<()> {
    // What these rows are rejected for has been counted before.
    let job = &JobContext { rejects: job.rejects.counted_apart(), ..job.clone() };
    for (node, spec) in graph.operators() {
        let OperatorSpec::GroupAggregate(spec) = spec else { continue };
        let Some(&first_new) = spec.new_aggregates.first() else { continue };
        let (earlier, later) = operators.split_at_mut(node);
        let mut instances: Vec<_> =
            later[0].iter_mut().filter_map(|(operator, _)| operator.as_backfill()).collect();
        let mut deal = |batch: ChangeBatch| {
            let keys: Vec<_> =
                spec.aggregation.keys.iter().map(|&key| batch.rows().column(key).clone()).collect();
            let shares = partition_rows(&keys, batch.len(), instances.len())?;
            instances
                .iter_mut()
                .zip(shares)
                .try_for_each(|(instance, rows)| instance.backfill(&batch.take(&rows)?))
        };
        Upstream { graph, operators: earlier, context, job }.repeat_input(node, &mut deal)?;
        for instance in instances {
            if !instance.is_backfilled()? {
                let call = graph.identity(node).map_or("", |identity| &identity.aggregates[first_new].text);
                let message = format!(
                    "`{call}` is new, and the rows in state are not all those that its groups have counted"
                );
                return Err(Error::new(ErrorKind::Checkpoint, message)
                    .help("run it once with --rebuild, which reads its sources again and corrects its tables; or undo the edit"));
            }
        }
    }
    Ok(())
}

impl Upstream<'_> {
    /// Hands `take` changes that add up to all that `node` has been given.
    #[recursive::recursive]
    fn repeat_input(&mut self, node: usize, take: &mut dyn FnMut(ChangeBatch) -> Result<()>) -> Result<()> {
        let graph = self.graph;
        graph.nodes()[node].inputs.iter().try_for_each(|edge| self.repeat_output(edge.from.0, take))
    }

    fn repeat_output(&mut self, node: usize, take: &mut dyn FnMut(ChangeBatch) -> Result<()>) -> Result<()> {
        let Self { graph, context, job, .. } = *self;
        let step = &graph.nodes()[node];
        let spec = step
            .operator()
            .ok_or_else(|| Error::internal("a source was asked for the rows that it has given"))?;
        if matches!(spec, OperatorSpec::Combine(_)) {
            return self.repeat_input(node, take);
        }
        let mut relay = Relay::new(&step.name, job.drops_failing_rows && !step.is_updating, take);
        let ctx = &mut Context::new(&mut relay, job);
        if spec.holds_result() {
            return self.operators[node]
                .iter_mut()
                .try_for_each(|(operator, _)| operator.repeat_result(context, ctx));
        }
        let mut operator = spec.instance(context)?;
        operator.open(ctx)?;
        self.repeat_input(node, &mut |batch| operator.feed(Side::Left, batch, ctx))?;
        operator.flush(ctx)
    }
}
