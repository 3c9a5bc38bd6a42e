//! Turns a graph into tasks: opens its sources and sinks, makes its operators, and lays the channels.

use std::sync::Arc;

use crossbeam_channel::bounded;

use super::chain::{Node, Output};
use super::exchange::{CHANNEL_CAPACITY, Channel, Outbox};
use super::inbox::Inbox;
use super::metrics::Counters;
use super::source_task::{Once, SourceFeed};
use super::task::{Feed, Task};
use super::{JobGraph, NodeId, Partitioning, SinkSpec, Step, Transformation};
use crate::connector::{Committer, JobContext, ScanRequest, WriteRequest};
use crate::operators::{Operator, OperatorSpec, SinkOperator};
use crate::{Error, Result};

/// A job that is ready to run. The tasks come first, so that writers are dropped before their committers.
pub(super) struct Deployment {
    pub(super) tasks: Vec<Task>,
    pub(super) committers: Vec<Box<dyn Committer>>,
    pub(super) counters: Vec<Arc<Counters>>,
}

pub(super) fn deploy(graph: &JobGraph, job: &JobContext) -> Result<Deployment> {
    let nodes = graph.nodes();
    let mut feeds: Vec<Vec<SourceFeed>> =
        nodes.iter().map(|node| open_source(node, job)).collect::<Result<_>>()?;
    let parallelisms = graph.parallelisms(|node, _| feeds[node.0].len());
    let heads = graph.chain_heads(&parallelisms);
    let counters =
        nodes.iter().map(|node| Arc::new(Counters { name: node.name.clone(), ..Counters::default() }));
    let mut deployment =
        Deployment { tasks: Vec::new(), committers: Vec::new(), counters: counters.collect() };

    // Consumers first, so that each instance's outputs exist by the time it is made.
    let mut outputs: Vec<Vec<Vec<Output>>> =
        parallelisms.iter().map(|&count| (0..count).map(|_| Vec::new()).collect()).collect();
    for (index, node) in nodes.iter().enumerate().rev() {
        let count = parallelisms[index];
        let operators = match &node.step {
            Step::Sink(spec) => open_sink(spec, count, graph.is_bounded(), job, &mut deployment.committers)?,
            Step::Operator(spec) => (0..count).map(|_| spec.create()).collect::<Result<_>>()?,
            Step::Values(_) | Step::Source(_) => {
                (0..count).map(|_| OperatorSpec::Union.create()).collect::<Result<_>>()?
            }
        };
        let own_outputs = std::mem::take(&mut outputs[index]);
        let instances = operators.into_iter().zip(own_outputs).map(|(operator, mut outputs)| {
            outputs.reverse();
            Node::new(operator, outputs, deployment.counters[index].clone())
        });
        if heads[index] != NodeId(index) {
            let producers = &mut outputs[node.inputs[0].from.0];
            producers
                .iter_mut()
                .zip(instances)
                .for_each(|(outputs, node)| outputs.push(Output::Chained(node)));
            continue;
        }
        let feeds: Vec<Feed> = match node.inputs.is_empty() {
            true => feeds[index].drain(..).map(|feed| Feed::Source(Box::new(feed))).collect(),
            false => connect(node, count, &mut outputs),
        };
        let task =
            |(instance, (chain, feed))| Task { name: format!("tamias-{index}.{instance}"), feed, chain };
        deployment.tasks.extend(instances.zip(feeds).enumerate().map(task));
    }
    Ok(deployment)
}

fn open_source(node: &Transformation, job: &JobContext) -> Result<Vec<SourceFeed>> {
    match &node.step {
        Step::Values(values) => Ok(vec![SourceFeed::of_values(values)]),
        Step::Source(spec) => {
            let scan = ScanRequest { parallelism: node.parallelism.unwrap_or(1), ..spec.scan.clone() };
            let mut readers = spec.source.open(&scan, job)?;
            if readers.is_empty() {
                readers.push(Box::new(Once(None)));
            }
            Ok(readers.into_iter().map(|reader| SourceFeed::new(spec, reader, job.clock.now())).collect())
        }
        Step::Operator(_) | Step::Sink(_) => Ok(Vec::new()),
    }
}

fn open_sink(
    spec: &SinkSpec,
    parallelism: usize,
    is_bounded: bool,
    job: &JobContext,
    committers: &mut Vec<Box<dyn Committer>>,
) -> Result<Vec<Box<dyn Operator>>> {
    let open = spec.sink.open(&WriteRequest { parallelism, is_bounded, ..spec.write.clone() }, job)?;
    committers.splice(..0, open.committer);
    if open.writers.len() != parallelism {
        return Err(Error::internal(format!(
            "a sink opened {} writers instead of {parallelism}",
            open.writers.len()
        )));
    }
    Ok(open.writers.into_iter().map(|writer| Box::new(SinkOperator(writer)) as Box<dyn Operator>).collect())
}

/// Lays the channels from the producers of `node` to its `count` instances, and returns their ends.
fn connect(node: &Transformation, count: usize, outputs: &mut [Vec<Vec<Output>>]) -> Vec<Feed> {
    let mut inputs: Vec<(Vec<_>, Arc<()>)> = (0..count).map(|_| Default::default()).collect();
    for edge in &node.inputs {
        let producers = &mut outputs[edge.from.0];
        let producer_count = producers.len();
        for (producer, outputs) in producers.iter_mut().enumerate() {
            // On a forward edge, a producer's first consumer gets its rows; any others get only watermarks.
            let is_connected = |consumer: usize| match edge.partitioning {
                Partitioning::Forward if producer_count >= count => producer % count == consumer,
                Partitioning::Forward => consumer % producer_count == producer,
                _ => true,
            };
            let consumers = inputs.iter_mut().enumerate().filter(|(consumer, _)| is_connected(*consumer));
            let senders = consumers.map(|(_, (inputs, alive))| {
                let (sender, receiver) = bounded(CHANNEL_CAPACITY);
                inputs.push((edge.side, receiver));
                Channel { sender, consumer: Arc::downgrade(alive) }
            });
            outputs.push(Output::Exchange(Outbox::new(senders.collect(), edge.partitioning.clone())));
        }
    }
    inputs
        .into_iter()
        .map(|(channels, alive)| Feed::Exchange { inbox: Inbox::new(channels), _alive: alive })
        .collect()
}
