//! A node of ours in a DataFusion plan: a function from each partition of its input to the same of its output.

use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_common::{DataFusionError, Result as FusionResult};
use datafusion_execution::{TaskContext, TryEmitter, async_try_stream};
use datafusion_physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion_physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, SendableRecordBatchStream,
};
use futures::executor::block_on_stream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tamias_runtime::{Error, ErrorKind, Result, record_batch};

use super::spill::Workspace;
use super::{Exec, partitions};

/// The batches that a thread may be ahead of its consumer.
const CAPACITY: usize = 2;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Hands a batch on, and blocks while the consumer is behind. It fails once the consumer is gone.
pub(super) type Emit = Box<dyn Fn(RecordBatch) -> Result<()> + Send>;

/// Hands a batch on from the body of [`generate`].
pub(super) type Output = TryEmitter<RecordBatch, Error>;

type Start = dyn Fn(Partition) -> Result<Batches> + Send + Sync;

#[derive(Clone)]
pub(super) struct Stage {
    title: Title,
    inputs: Vec<Exec>,
    properties: Arc<PlanProperties>,
    start: Arc<Start>,
}

/// A stage's line in `EXPLAIN`.
#[derive(Clone)]
enum Title {
    Text(String),
    /// The line of one of DataFusion's operators.
    Of(Exec),
}

/// One partition of a stage, as it starts.
pub(super) struct Partition {
    pub(super) index: usize,
    pub(super) workspace: Arc<Workspace>,
    pub(super) task: Arc<TaskContext>,
    schema: SchemaRef,
    input: Option<Exec>,
}

/// The input of an operator that is made while the job runs. Each partition is given its rows before it starts.
#[derive(Clone)]
pub(super) struct Feed(Arc<Mutex<Vec<Option<Batches>>>>);

impl Stage {
    /// A stage without input.
    pub(super) fn leaf(
        title: String,
        schema: SchemaRef,
        partitions: usize,
        start: impl Fn(Partition) -> Result<Batches> + Send + Sync + 'static,
    ) -> Exec {
        Arc::new(Self::new(Title::Text(title), schema, partitions, Arc::new(start)))
    }

    pub(super) fn after(
        input: Exec,
        title: String,
        schema: SchemaRef,
        start: impl Fn(Partition) -> Result<Batches> + Send + Sync + 'static,
    ) -> Exec {
        let stage = Self::new(Title::Text(title), schema, partitions(&input), Arc::new(start));
        Arc::new(Self { inputs: vec![input], ..stage })
    }

    /// A stage that looks like the operator `plan`, and has its inputs. `start` runs that operator, or others like it,
    /// in a way that keeps to the limit on memory.
    pub(super) fn running(
        plan: &Exec,
        start: impl Fn(Partition) -> Result<Batches> + Send + Sync + 'static,
    ) -> Exec {
        let stage = Self::new(Title::Of(plan.clone()), plan.schema(), partitions(plan), Arc::new(start));
        Arc::new(Self { inputs: plan.children().into_iter().cloned().collect(), ..stage })
    }

    /// A stage of one partition that gives `batches`.
    pub(super) fn feed(schema: SchemaRef, batches: Batches) -> Exec {
        let feed = Feed::new(1);
        feed.give(0, batches);
        feed.plan(schema)
    }

    /// A stage that replaces the columns of each batch, given how many rows its partition has had before.
    pub(super) fn map(
        input: Exec,
        title: String,
        fields: Vec<Arc<Field>>,
        columns: impl Fn(&RecordBatch, usize) -> Result<Vec<ArrayRef>> + Clone + Send + Sync + 'static,
    ) -> Exec {
        Self::after(input, title, Arc::new(Schema::new(fields)), move |partition| {
            let columns = columns.clone();
            let schema = partition.schema.clone();
            let mut seen = 0;
            let map = move |batch: Result<RecordBatch>| {
                let batch = batch?;
                let mapped = record_batch(schema.clone(), columns(&batch, seen)?, batch.num_rows());
                seen += batch.num_rows();
                mapped
            };
            Ok(partition.input()?.map(map).boxed())
        })
    }

    fn new(title: Title, schema: SchemaRef, partitions: usize, start: Arc<Start>) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { title, inputs: Vec::new(), properties: Arc::new(properties), start }
    }
}

impl Feed {
    pub(super) fn new(partitions: usize) -> Self {
        Self(Arc::new(Mutex::new((0..partitions).map(|_| None).collect())))
    }

    pub(super) fn give(&self, partition: usize, batches: Batches) {
        self.0.lock()[partition] = Some(batches);
    }

    pub(super) fn plan(&self, schema: SchemaRef) -> Exec {
        let feed = self.clone();
        let partitions = self.0.lock().len();
        Stage::leaf("Feed".to_owned(), schema, partitions, move |partition| {
            feed.0.lock()[partition.index]
                .take()
                .ok_or_else(|| Error::internal("an operator was given no input"))
        })
    }
}

impl Partition {
    /// Starts the partition `index` of `plan`.
    pub(super) fn execute(&self, plan: &Exec, index: usize) -> Result<Batches> {
        Ok(plan.execute(index, self.task.clone())?.err_into().boxed())
    }

    /// The same partition of the stage's first input.
    pub(super) fn input(&self) -> Result<Batches> {
        match &self.input {
            Some(input) => self.execute(input, self.index),
            None => Ok(stream::empty().boxed()),
        }
    }

    /// What `run` emits from the input. It may block, as it has a thread of its own from the first demand on.
    pub(super) fn blocking(
        self,
        run: impl FnOnce(&mut dyn Iterator<Item = Result<RecordBatch>>, Emit, &Arc<Workspace>) -> Result<()>
        + Send
        + 'static,
    ) -> Result<Batches> {
        let input = self.input()?;
        let spawn = async move {
            let mut output = RecordBatchReceiverStreamBuilder::new(self.schema, CAPACITY);
            let sender = output.tx();
            let workspace = self.workspace;
            let emit = move |batch| {
                sender
                    .blocking_send(Ok(batch))
                    .map_err(|_| Error::new(ErrorKind::Cancelled, "the job was cancelled"))
            };
            output.spawn_blocking(move || Ok(run(&mut block_on_stream(input), Box::new(emit), &workspace)?));
            output.build().err_into()
        };
        Ok(stream::once(spawn).flatten().boxed())
    }
}

impl ExecutionPlan for Stage {
    fn name(&self) -> &str {
        "Stage"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Exec> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> FusionResult<TreeNodeRecursion>,
    ) -> FusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Exec>) -> FusionResult<Exec> {
        Ok(Arc::new(Self { inputs, ..Arc::unwrap_or_clone(self) }))
    }

    /// Every batch that passes a stage is a chance to notice a cancellation.
    fn execute(&self, index: usize, task: Arc<TaskContext>) -> FusionResult<SendableRecordBatchStream> {
        let workspace = task.session_config().get_extension::<Workspace>();
        let workspace = workspace.ok_or_else(|| Error::internal("a plan ran outside a job"))?;
        let cancel = workspace.job.cancel.clone();
        let schema = self.schema();
        let input = self.inputs.first().cloned();
        let batches = (self.start)(Partition { index, workspace, task, schema: schema.clone(), input })?;
        Ok(to_fusion(schema, catching_panics(batches).map(move |batch| cancel.check().and(batch)).boxed()))
    }
}

impl DisplayAs for Stage {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.title {
            Title::Text(text) => f.write_str(text),
            Title::Of(plan) => plan.fmt_as(format, f),
        }
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

/// The batches that `body` emits. It runs only while the next is wanted.
pub(super) fn generate<F>(body: impl FnOnce(Output) -> F + Send + 'static) -> Batches
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    async_try_stream(body).boxed()
}

/// The `batches`, with a turn for other tasks after each, which also lets the job's end stop them.
pub(super) fn yielding(batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
    generate(move |mut output| async move {
        for batch in batches {
            output.emit(batch?).await;
            yield_now().await;
        }
        Ok(())
    })
}

async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// Emits all of `batches`.
pub(super) async fn forward(mut batches: Batches, output: &mut Output) -> Result<()> {
    while let Some(batch) = batches.try_next().await? {
        output.emit(batch).await;
    }
    Ok(())
}

/// The next batch that has rows, which stays the next of `batches`.
pub(super) async fn peek(batches: &mut Batches) -> Result<Option<RecordBatch>> {
    let mut rest = std::mem::replace(batches, stream::empty().boxed());
    while let Some(batch) = rest.try_next().await? {
        if batch.num_rows() > 0 {
            *batches = stream::iter([Ok(batch.clone())]).chain(rest).boxed();
            return Ok(Some(batch));
        }
    }
    Ok(None)
}

/// `batches` as DataFusion takes them.
pub(super) fn to_fusion(schema: SchemaRef, batches: Batches) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.map_err(DataFusionError::from)))
}

/// The batches of a plan that may call a user's own functions and connectors.
pub(super) fn catching_panics(batches: Batches) -> Batches {
    let caught = AssertUnwindSafe(batches).catch_unwind().map(|polled| {
        polled.unwrap_or_else(|panic| {
            let text =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            Err(Error::internal(format!("a task panicked: {}", text.unwrap_or("no message"))))
        })
    });
    caught.boxed()
}
