//! A job that runs on its owner's thread, and only when told to, so that a test gets the same changes every time.
//!
//! It has the tasks of a real job, one instance of each. They take turns, producers first, until none has anything left
//! to do. So its channels have no bound, and time is whatever the job's clock says.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::deploy::Loaded;
use crate::connector::{
    JobContext, ScanRequest, SourceEvent, SourceReader, SplitId, TableSource, WriteRequest,
};
use crate::error::catching_panics;
use crate::graph::{JobGraph, JobGraphExt, NodeId, TransformationKind};
use crate::operators::{END_OF_TIME, SinkMode};
use crate::state::StateContext;
use crate::task::event_loop::{Task, TaskInput};
use crate::task::metrics::Counters;
use crate::task::reports::StepOutcome;
use crate::{ChangeBatch, ChangelogMode, Result};

/// A job whose sources give what is [`push`](Self::push)ed to them. It takes no checkpoints, and commits nothing.
pub struct Stepper {
    /// The tasks that have yet to end, each after its producers.
    tasks: Vec<Task>,
    inputs: BTreeMap<NodeId, Queue>,
    job: JobContext,
}

impl Stepper {
    /// Opens the graph's sinks and operators, but not its sources.
    pub fn new(graph: &JobGraph, job: JobContext) -> Result<Self> {
        let mut graph = graph.clone();
        let mut inputs = BTreeMap::new();
        for (index, node) in graph.nodes_mut().iter_mut().enumerate() {
            node.parallelism = Some(1);
            if let TransformationKind::Source(spec) = &mut node.kind {
                let queue: &mut Queue = inputs.entry(NodeId(index)).or_default();
                spec.source = Arc::new(Pushed { table: spec.source.clone(), queue: queue.clone() });
            }
        }
        let counters =
            graph.nodes().iter().map(|node| Counters { name: node.name.clone(), ..Counters::default() });
        let counters: Vec<_> = counters.map(Arc::new).collect();
        let tasks = catching_panics(|| {
            let mut loaded = Loaded::new(&graph, &job, None, &counters, &StateContext::of_job(&job, None))?;
            for (index, node) in graph.nodes().iter().enumerate() {
                if let TransformationKind::Sink(spec) = &node.kind {
                    let write =
                        WriteRequest { is_bounded: graph.is_bounded(), parallelism: 1, ..spec.write.clone() };
                    loaded.add_writers(index, spec.sink.open(&write, &job)?.writers, SinkMode::default());
                }
            }
            let mut tasks = loaded.into_tasks(&graph, None);
            tasks.iter_mut().try_for_each(|task| task.chain.open(&job))?;
            tasks.reverse();
            Ok(tasks)
        })?;
        Ok(Self { tasks, inputs, job })
    }

    /// Has the source `node` read `batch`, which is in the schema of its scan, and sees that through.
    pub fn push(&mut self, node: NodeId, batch: ChangeBatch) -> Result<()> {
        self.queue(node, SourceEvent::Rows(SplitId(0), batch))
    }

    /// Moves the watermark of the source `node` forward, as if a row had, and sees that through.
    pub fn advance(&mut self, node: NodeId, watermark: i64) -> Result<()> {
        if let Some(Task { input: TaskInput::Source(source), chain, .. }) =
            self.tasks.iter_mut().find(|task| task.head.node == node.0)
        {
            catching_panics(|| source.force_watermark(watermark, chain, &self.job))?;
        }
        self.settle()
    }

    /// The watermark of the source `node`, unless it has ended.
    pub fn watermark(&self, node: NodeId) -> Option<i64> {
        let task = self.tasks.iter().find(|task| task.head.node == node.0)?;
        Some(task.chain.event_time().watermark())
    }

    /// Ends the input of all sources, and so the job.
    pub fn finish(&mut self) -> Result<()> {
        self.inputs.values().for_each(|queue| queue.0.lock().push_back(SourceEvent::Finished));
        self.settle()
    }

    /// Does all that is due by the clock, or that waits in a channel.
    pub fn settle(&mut self) -> Result<()> {
        catching_panics(|| {
            let mut index = 0;
            while let Some(task) = self.tasks.get_mut(index) {
                match run(task, &self.job)? {
                    true => index += 1,
                    false => self.tasks.remove(index).chain.finish(&self.job)?,
                }
            }
            Ok(())
        })
    }

    fn queue(&mut self, node: NodeId, event: SourceEvent) -> Result<()> {
        if let Some(queue) = self.inputs.get(&node) {
            queue.0.lock().push_back(event);
        }
        self.settle()
    }
}

/// Lets a task work until it would have to wait, and returns false if it has ended instead.
fn run(task: &mut Task, job: &JobContext) -> Result<bool> {
    loop {
        // In a real job, some time passes between two steps, in which watermarks catch up and mini-batches go out.
        if let TaskInput::Source(source) = &mut task.input {
            source.tick_at_once();
        }
        match task.step(Duration::ZERO, job)? {
            StepOutcome::Ended => return Ok(false),
            _ if task.chain.is_done() => return task.chain.advance(END_OF_TIME, job).map(|()| false),
            StepOutcome::Waited => return task.chain.flush(job).map(|()| true),
            StepOutcome::Worked | StepOutcome::Barrier => {}
        }
    }
}

/// Stands in for the source of `table`.
struct Pushed {
    table: Arc<dyn TableSource>,
    queue: Queue,
}

#[derive(Clone, Default)]
struct Queue(Arc<Mutex<VecDeque<SourceEvent>>>);

impl TableSource for Pushed {
    fn is_bounded(&self) -> bool {
        self.table.is_bounded()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.table.changelog_mode()
    }

    fn open(&self, _: &ScanRequest, _: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        Ok(vec![Box::new(self.queue.clone())])
    }
}

impl SourceReader for Queue {
    fn poll(&mut self, _: Duration) -> Result<SourceEvent> {
        Ok(self.0.lock().pop_front().unwrap_or(SourceEvent::Pending))
    }
}
