//! Turns a graph into tasks: opens its sources, makes its operators and loads their state, and lays the channels.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{bounded, unbounded};

use super::backfill::backfill;
use super::resumption::Resumption;
use crate::Result;
use crate::checkpoint::{Loader, Positions, ReplayBound};
use crate::connector::source::ReplayScope;
use crate::connector::{JobContext, ScanRequest, SinkWriter};
use crate::graph::{JobGraph, JobGraphExt, NodeId, Partitioning, Transformation, TransformationKind};
use crate::operators::{Operator, OperatorSpec, SinkMode, SinkOperator, Stage, Union};
use crate::state::StateContext;
use crate::task::chain::{Node, Output};
use crate::task::event_loop::{Task, TaskInput};
use crate::task::exchange::{Channel, Outbox};
use crate::task::inbox::Inbox;
use crate::task::metrics::Counters;
use crate::task::reports::SubtaskId;
use crate::task::source::{NoRows, SourceInput};
use crate::task::usage::StateTracker;

/// A job with its sources open and its state loaded. It has changed nothing outside the process.
pub(super) struct Loaded {
    /// Each vector in this struct has one entry for each transformation.
    pub(super) parallelisms: Vec<usize>,
    pub(super) positions: Vec<Positions>,
    watermarks: Vec<Option<i64>>,
    /// In a replay, how far each operator's watermark is to go. Otherwise it is empty.
    watermark_limits: Vec<Option<i64>>,
    /// In a replay, the positions that each source is read up to.
    pub(super) replayed_until: Vec<Option<Arc<BTreeMap<String, String>>>>,
    sources: Vec<Vec<SourceInput>>,
    operators: Vec<Vec<Instance>>,
    counters: Vec<Arc<Counters>>,
    context: StateContext,
    drops_failing_rows: bool,
}

/// What one run reads of a source.
enum Extent {
    /// All that follows its positions.
    Rest,
    Replay(ReplayBound),
    Nothing,
}

pub(super) type Instance = (Box<dyn Operator>, StateTracker);

impl Loaded {
    pub(super) fn new(
        graph: &JobGraph,
        job: &JobContext,
        resumption: Option<&Resumption>,
        counters: &[Arc<Counters>],
        context: &StateContext,
    ) -> Result<Self> {
        counters.iter().for_each(|counters| counters.begin_run());
        let restore = resumption.map(|resumption| &resumption.restore);
        let base = resumption.and_then(|resumption| resumption.base.as_ref());
        let mut loader = restore.map(|restore| Loader::new(restore, context));
        let nodes = || graph.nodes().iter().enumerate().map(|(index, node)| (NodeId(index), node));
        let mut replayed_until = Vec::new();
        let open = |(id, node): (NodeId, _)| {
            let extent = match base {
                Some(base) => Extent::Replay(base.bound(id, context)?),
                None if resumption.is_some_and(|resumption| resumption.stage == Stage::Delivery) => {
                    Extent::Nothing
                }
                None => Extent::Rest,
            };
            replayed_until.push(if let Extent::Replay(bound) = &extent {
                bound.positions.clone()
            } else {
                None
            });
            open_source(id, node, job, loader.as_mut(), &extent, &counters[id.0])
        };
        let (sources, positions): (Vec<_>, _) = nodes().map(open).collect::<Result<_>>()?;
        let parallelisms = graph.parallelisms(|node, _| sources[node.0].len());
        let instances = |(id, node): (NodeId, &Transformation)| {
            let parallelism = parallelisms[id.0];
            let operators = match &node.kind {
                TransformationKind::Operator(spec) => {
                    load_operator(id, spec, parallelism, context, loader.as_mut())?
                }
                TransformationKind::Values(_) | TransformationKind::Source(_) => {
                    (0..parallelism).map(|_| Box::new(Union) as _).collect()
                }
                TransformationKind::Sink(_) => Vec::new(),
            };
            Ok(operators
                .into_iter()
                .map(|operator| (operator, StateTracker::new(&counters[id.0], &context.pool)))
                .collect())
        };
        let mut operators: Vec<_> = nodes().map(instances).collect::<Result<_>>()?;
        backfill(graph, &mut operators, context, job)?;
        let watermarks = nodes().map(|(id, _)| restore?.saved(id)?.watermark).collect();
        Ok(Self {
            parallelisms,
            positions,
            watermarks,
            watermark_limits: base.map(|base| base.watermark_limits()).unwrap_or_default(),
            replayed_until,
            sources,
            operators,
            counters: counters.to_vec(),
            context: context.clone(),
            drops_failing_rows: job.drops_failing_rows,
        })
    }

    /// Gives a sink its writers.
    pub(super) fn add_writers(&mut self, node: usize, writers: Vec<Box<dyn SinkWriter>>, mode: SinkMode) {
        let counters = &self.counters[node];
        let instance = |writer| -> Instance {
            let operator = SinkOperator::new(writer, mode, counters.rows_unpublished.clone());
            (Box::new(operator), StateTracker::new(counters, &self.context.pool))
        };
        self.operators[node] = writers.into_iter().map(instance).collect();
    }

    /// The tasks, consumers first, with channels that hold `capacity` messages or else any number.
    pub(super) fn into_tasks(mut self, graph: &JobGraph, capacity: Option<usize>) -> Vec<Task> {
        let heads = graph.chain_heads(&self.parallelisms);
        let mut tasks = Vec::new();
        // Consumers first, so that each instance's outputs exist by the time it is made.
        let mut outputs: Vec<Vec<Vec<Output>>> =
            self.parallelisms.iter().map(|&count| (0..count).map(|_| Vec::new()).collect()).collect();
        for (index, node) in graph.nodes().iter().enumerate().rev() {
            let parts = std::mem::take(&mut self.operators[index])
                .into_iter()
                .zip(std::mem::take(&mut outputs[index]));
            let instances = parts.enumerate().map(|(instance, ((operator, tracker), mut outputs))| {
                outputs.reverse();
                Node::new(operator, outputs, tracker)
                    .at(SubtaskId { node: index, instance }, self.watermarks[index])
                    .with_watermark_limit(self.watermark_limits.get(index).copied().flatten())
                    .dropping_failing_rows(self.drops_failing_rows && !node.is_updating)
            });
            if heads[index] != NodeId(index) {
                let producers = outputs[node.inputs[0].from.0].iter_mut();
                producers.zip(instances).for_each(|(outputs, node)| outputs.push(Output::Chained(node)));
                continue;
            }
            let inputs: Vec<TaskInput> = match node.inputs.is_empty() {
                true => {
                    self.sources[index].drain(..).map(|input| TaskInput::Source(Box::new(input))).collect()
                }
                false => connect(node, self.parallelisms[index], capacity, &mut outputs),
            };
            for (instance, (chain, input)) in instances.zip(inputs).enumerate() {
                tasks.push(Task {
                    index: tasks.len(),
                    head: SubtaskId { node: index, instance },
                    input,
                    chain,
                });
            }
        }
        tasks
    }
}

fn open_source(
    id: NodeId,
    node: &Transformation,
    job: &JobContext,
    loader: Option<&mut Loader<'_>>,
    extent: &Extent,
    counters: &Arc<Counters>,
) -> Result<(Vec<SourceInput>, Positions)> {
    let saved = loader.as_ref().and_then(|loader| loader.saved(id));
    let restored = loader.map(|loader| loader.positions(id)).transpose()?.flatten();
    let by_split = restored.as_ref().map(|positions| positions.by_split.clone());
    let positions = restored.unwrap_or_default();
    let (has_nothing, ends_time) = match extent {
        Extent::Rest => (false, true),
        Extent::Replay(bound) => (bound.is_empty(), bound.scope == ReplayScope::Whole),
        Extent::Nothing => (true, false),
    };
    let mut sources = match &node.kind {
        TransformationKind::Values(values) => {
            vec![SourceInput::of_values(values, has_nothing || !positions.by_split.is_empty())]
        }
        TransformationKind::Source(spec) => {
            let scan = if let Extent::Replay(bound) = extent { bound.scan(spec) } else { spec.scan.clone() };
            let scan =
                ScanRequest { parallelism: node.parallelism.unwrap_or(1), positions: by_split, ..scan };
            // Time has ended for whatever follows such a source, so more rows would reopen its windows.
            let is_over = spec.source.is_bounded() && saved.is_some_and(|saved| saved.is_exhausted);
            let mut readers =
                if is_over || has_nothing { Vec::new() } else { spec.source.open(&scan, job)? };
            if readers.is_empty() {
                readers.push(Box::new(NoRows));
            }
            let now = job.clock.now();
            let split_watermarks = saved.map(|saved| saved.split_watermarks.clone()).unwrap_or_default();
            readers
                .into_iter()
                .map(|reader| SourceInput::new(spec, reader, split_watermarks.clone(), counters.clone(), now))
                .collect()
        }
        TransformationKind::Operator(_) | TransformationKind::Sink(_) => Vec::new(),
    };
    for source in &mut sources {
        source.ends_time = ends_time;
        source.drops_failing_rows_as =
            (job.drops_failing_rows && !node.is_updating).then(|| node.name.clone());
    }
    Ok((sources, positions))
}

fn load_operator(
    id: NodeId,
    spec: &OperatorSpec,
    parallelism: usize,
    context: &StateContext,
    loader: Option<&mut Loader<'_>>,
) -> Result<Vec<Box<dyn Operator>>> {
    let instance = |instance| spec.instance(&context.for_instance(instance, parallelism));
    let mut operators = (0..parallelism).map(instance).collect::<Result<Vec<_>>>()?;
    loader.map_or(Ok(()), |loader| loader.load(id, &mut operators))?;
    Ok(operators)
}

/// Lays the channels from the producers of `node` to its `count` instances, and returns their ends.
fn connect(
    node: &Transformation,
    count: usize,
    capacity: Option<usize>,
    outputs: &mut [Vec<Vec<Output>>],
) -> Vec<TaskInput> {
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
                let (sender, receiver) = capacity.map_or_else(unbounded, bounded);
                inputs.push((edge.side, receiver));
                Channel { sender, consumer: Arc::downgrade(alive) }
            });
            outputs.push(Output::Exchange(Outbox::new(senders.collect(), edge.partitioning.clone())));
        }
    }
    inputs
        .into_iter()
        .map(|(channels, alive)| TaskInput::Exchange { inbox: Inbox::new(channels), _alive: alive })
        .collect()
}
