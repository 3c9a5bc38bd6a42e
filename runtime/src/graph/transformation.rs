//! The nodes and the edges of a job's graph.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion_physical_expr::PhysicalExprRef;

use crate::ChangeBatch;
use crate::connector::{ScanRequest, TableSink, TableSource, WriteRequest};
use crate::operators::{OperatorSpec, ProjectSpec, Side};

/// The position of a transformation in its graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

/// One step of a job, and where its rows come from.
#[derive(Clone)]
pub struct Transformation {
    /// A short name for messages and metrics.
    pub name: String,
    /// What the transformation does.
    pub kind: TransformationKind,
    /// Its inputs; none for a source.
    pub inputs: Vec<Edge>,
    /// The number of instances, or `None` for as many as its widest input has. A source may run fewer.
    pub parallelism: Option<usize>,
    /// Whether its rows may be anything other than inserts.
    pub is_updating: bool,
}

/// What people know a transformation by, beyond its name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Caption {
    /// What it computes, on one line and without secrets.
    pub details: String,
    /// The table that it reads or writes.
    pub table: Option<String>,
    /// For a join by keys, the equalities in its condition, which `details` leaves out.
    pub join_keys: Option<String>,
}

/// What a transformation does.
#[derive(Clone)]
pub enum TransformationKind {
    /// Emits fixed rows, on one instance.
    Values(ChangeBatch),
    /// Reads a table.
    Source(Box<SourceSpec>),
    /// Runs an operator on its inputs.
    Operator(Box<OperatorSpec>),
    /// Writes a table.
    Sink(SinkSpec),
}

/// A scan, with the table's watermark.
#[derive(Clone)]
pub struct SourceSpec {
    /// The table.
    pub source: Arc<dyn TableSource>,
    /// What to read. The runtime sets its parallelism.
    pub scan: ScanRequest,
    /// What to make of the rows before their watermark is computed.
    pub columns: Option<ProjectSpec>,
    /// How event time advances, if the table has it.
    pub watermark: Option<WatermarkSpec>,
}

/// A write.
#[derive(Clone)]
pub struct SinkSpec {
    /// The table.
    pub sink: Arc<dyn TableSink>,
    /// How to write. The runtime sets its parallelism and boundedness.
    pub write: WriteRequest,
    /// What the table is like, if it can be updated and deleted from.
    pub updatable: Option<UpdatableTable>,
}

/// What a job needs to know of a table to give it the differences of a rebuild.
#[derive(Debug, Clone)]
pub struct UpdatableTable {
    /// The columns of its sink.
    pub schema: SchemaRef,
    /// Its primary key, which may be empty.
    pub key: Vec<usize>,
    /// Whether it takes `-U` rows.
    pub takes_update_before: bool,
}

/// An input of a transformation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edge {
    /// The producer.
    pub from: NodeId,
    /// Which of the operator's inputs this is.
    pub side: Side,
    /// How the producer's instances deal their rows out.
    pub partitioning: Partitioning,
}

/// Which instance of a consumer gets a row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Partitioning {
    /// Each producer sends everything to one consumer, which keeps its order.
    Forward,
    /// The key group of these columns decides.
    Hash(Vec<usize>),
    /// Batches go to each consumer in turn.
    Rebalance,
}

impl Transformation {
    pub(crate) fn operator(&self) -> Option<&OperatorSpec> {
        match &self.kind {
            TransformationKind::Operator(spec) => Some(spec),
            _ => None,
        }
    }

    pub(crate) fn operator_mut(&mut self) -> Option<&mut OperatorSpec> {
        match &mut self.kind {
            TransformationKind::Operator(spec) => Some(spec),
            _ => None,
        }
    }
}

impl Edge {
    /// The only input of a transformation.
    pub fn new(from: NodeId, partitioning: Partitioning) -> Self {
        Self { from, side: Side::Left, partitioning }
    }
}

/// A table's `WATERMARK FOR` clause.
#[derive(Debug, Clone)]
pub struct WatermarkSpec {
    /// The time attribute.
    pub time_column: usize,
    /// The watermark that each row allows.
    pub expr: PhysicalExprRef,
    /// How far a watermark must advance to move at once; unbounded input also moves it this often.
    pub interval: Duration,
    /// How long a split of unbounded input may be silent before it stops holding the others back.
    pub idle_timeout: Option<Duration>,
    /// What the job's operators can tell apart.
    pub precision: WatermarkPrecision,
}

/// How exactly watermarks must be placed among the rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatermarkPrecision {
    /// No row's fate depends on them.
    AfterBatch,
    /// A row behind the watermark must come after it.
    Lateness,
    /// Every move can be seen, as by `CURRENT_WATERMARK`.
    EveryMove,
}

impl SourceSpec {
    /// Whether its event time is a `TIMESTAMP_LTZ`, rather than a time without a zone.
    pub(crate) fn has_instants_for_time(&self) -> bool {
        let schema =
            self.columns.as_ref().map_or_else(|| self.scan.schema(), |columns| columns.output.clone());
        let time = self.watermark.as_ref().and_then(|watermark| schema.fields().get(watermark.time_column));
        time.is_some_and(|time| matches!(time.data_type(), arrow::datatypes::DataType::Timestamp(_, Some(_))))
    }
}
