//! The leaves: tables, through their connectors' readers, and `VALUES`.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_expr::{Expr, LogicalPlan, TableScan};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tamias_runtime::connector::{JobContext, SourceEvent, SourceReader};
use tamias_runtime::internal::connector::ScannedRows;
use tamias_runtime::internal::graph::{SourceSpec, TransformationKind};
use tamias_runtime::internal::operators::ProjectSpec;
use tamias_runtime::internal::{JobContextExt, ScanRequestExt};
use tamias_runtime::{ChangeBatch, Error, Result};

use super::spill::Workspace;
use super::stage::{Stage, yielding};
use super::wide_rows::Projector;
use super::{Exec, Lowering, select};
use crate::logical::ScanTable;
use crate::stream::{LoweredNode, SharedLowering, batch_schema};

/// The longest that a reader may wait for rows, and so the longest that it takes to notice the job's end.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// A read of one table. Each partition has at most one reader.
pub(super) struct Scan {
    table: String,
    spec: SourceSpec,
    columns: ProjectSpec,
    readers: Mutex<Vec<Option<Box<dyn SourceReader>>>>,
}

/// Where a reader runs.
#[derive(Clone, Copy)]
enum Reading {
    /// It may wait for rows, so it has a thread of its own.
    OnThread,
    /// It runs on the thread that takes its rows, which are then still in the processor's cache.
    Inline,
}

impl Lowering<'_> {
    /// Lowers a scan or `VALUES`. A scan gives the columns that any of the job's scans of its table needs.
    pub(super) fn leaf(&mut self, plan: &LogicalPlan) -> Result<Exec> {
        let LoweredNode { name, details, kind } = self.streaming.leaf(plan)?;
        let title = format!("{name}: {details}");
        match (kind, plan) {
            (TransformationKind::Source(spec), LogicalPlan::TableScan(scan)) => {
                self.scan(title, *spec, scan, Reading::OnThread)
            }
            (TransformationKind::Values(values), _) => {
                let start = move |_| Ok(stream::iter([Ok(values.rows().clone())]).boxed());
                Ok(Stage::leaf(title, batch_schema(plan.schema()), 1, start))
            }
            _ => Err(Error::internal(format!("{name} is not a leaf"))),
        }
    }

    /// Lowers `plan` if it is a scan of a columnar table. Reading that again costs less than holding its rows for another scan,
    /// and it can leave out rows that a `filter` above it would.
    pub(super) fn columnar_scan(
        &mut self,
        plan: &LogicalPlan,
        filter: Option<&Expr>,
    ) -> Result<Option<Exec>> {
        let LogicalPlan::TableScan(scan) = plan else { return Ok(None) };
        if !self.estimator.statistics(scan).is_some_and(|statistics| statistics.is_columnar) {
            return Ok(None);
        }
        let LoweredNode { name, details, kind } =
            SharedLowering::new(self.env, slice::from_ref(plan))?.leaf(plan)?;
        let TransformationKind::Source(mut spec) = kind else {
            return Err(Error::internal(format!("{name} is not a source")));
        };
        let table = ScanTable::of(scan)?;
        spec.scan.conditions.extend(filter.and_then(|filter| table.condition(filter)));
        // A single partition leaves processors idle, unless its reader has a thread of its own.
        let reading = if self.env.settings.parallelism > 1 { Reading::Inline } else { Reading::OnThread };
        select(self.scan(format!("{name}: {details}"), *spec, scan, reading)?, plan.schema()).map(Some)
    }

    fn scan(
        &mut self,
        title: String,
        mut spec: SourceSpec,
        scan: &TableScan,
        reading: Reading,
    ) -> Result<Exec> {
        let table = &ScanTable::of(scan)?.table.id;
        let streaming = "SET 'execution.runtime-mode' = 'streaming'";
        if !spec.source.is_bounded() {
            return Err(Error::invalid_query(format!(
                "batch mode cannot read `{table}`, which is unbounded"
            ))
            .help(format!("give the table an end, or {streaming}")));
        }
        let mode = spec.source.changelog_mode();
        if !mode.is_insert_only() {
            return Err(Error::invalid_query(format!(
                "batch mode reads only INSERT-only tables, but `{table}` is a changelog of [{mode}]"
            ))
            .help(streaming));
        }
        spec.scan.parallelism = spec.source.parallelism().unwrap_or(self.env.settings.parallelism);
        spec.scan.set_may_divide_splits(!self.needs_order);
        let mut columns = spec.columns.take().ok_or_else(|| Error::internal("a scan without columns"))?;
        columns.output = batch_schema(&columns.output.clone().try_into()?);
        let schema = columns.output.clone();
        let partitions = spec.scan.parallelism;
        let scan = Arc::new(Scan { table: table.to_string(), spec, columns, readers: Mutex::default() });
        self.scans.push(scan.clone());
        Ok(Stage::leaf(title, schema, partitions, move |partition| {
            let reader = scan.readers.lock().get_mut(partition.index).and_then(Option::take);
            let Some(reader) = reader else { return Ok(stream::empty().boxed()) };
            let batches = ScanBatches::new(&scan, reader, partition.workspace.clone());
            match reading {
                Reading::Inline => Ok(yielding(batches)),
                Reading::OnThread => partition
                    .blocking(move |_, emit, _| batches.into_iter().try_for_each(|batch| emit(batch?))),
            }
        }))
    }
}

impl Scan {
    pub(super) fn open(&self, job: &JobContext) -> Result<()> {
        let readers = self.spec.source.open(&self.spec.scan, job)?;
        let most = self.spec.scan.parallelism;
        if readers.len() > most {
            return Err(Error::internal(format!(
                "a source opened {} readers instead of {most}",
                readers.len()
            )));
        }
        // The table is listed as one of the job's even before it has given a row.
        job.shared::<ScannedRows>().add(&self.table, 0);
        *self.readers.lock() = readers.into_iter().map(Some).collect();
        Ok(())
    }
}

/// The rows of one reader.
struct ScanBatches {
    table: String,
    scanned: Arc<ScannedRows>,
    reader: Box<dyn SourceReader>,
    workspace: Arc<Workspace>,
    projector: Projector,
    /// What is left of the reader's last batch, in the schema that it must have.
    rows: RecordBatch,
    schema: SchemaRef,
    output: SchemaRef,
}

impl ScanBatches {
    fn new(scan: &Scan, reader: Box<dyn SourceReader>, workspace: Arc<Workspace>) -> Self {
        let schema = scan.spec.scan.schema();
        let output = scan.columns.output.clone();
        let projector = Projector::new(scan.columns.exprs.clone(), output.clone());
        Self {
            table: scan.table.clone(),
            scanned: workspace.job.shared(),
            reader,
            workspace,
            projector,
            rows: RecordBatch::new_empty(schema.clone()),
            schema,
            output,
        }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.projector.next_batch(&mut self.rows, &self.workspace)? {
                return Ok(Some(batch));
            }
            self.workspace.job.cancel.check()?;
            match self.reader.poll(POLL_TIMEOUT)? {
                SourceEvent::Rows(_, batch) => {
                    check(&batch, &self.schema)?;
                    self.scanned.add(&self.table, batch.len());
                    self.rows = batch.rows().clone();
                }
                SourceEvent::Finished => return Ok(None),
                // This is how a reader that has no rows finds out that none is wanted any more.
                SourceEvent::Pending => return Ok(Some(RecordBatch::new_empty(self.output.clone()))),
                _ => {}
            }
        }
    }
}

impl Iterator for ScanBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

/// Holds a reader, which may be a user's own, to what it promised.
fn check(batch: &ChangeBatch, wanted: &arrow::datatypes::Schema) -> Result<()> {
    let found = batch.rows().schema_ref();
    if !found
        .fields()
        .iter()
        .map(|field| field.data_type())
        .eq(wanted.fields().iter().map(|field| field.data_type()))
    {
        return Err(Error::bad_data(format!("a source emitted the columns [{found}] instead of [{wanted}]"))
            .help("build its batches with `ScanRequest::schema`"));
    }
    match batch.kinds().into_iter().flatten().find(|kind| **kind != tamias_runtime::RowKind::Insert) {
        Some(kind) => Err(Error::bad_data(format!("a source of changelog mode [I] emitted a {kind} row"))),
        None => Ok(()),
    }
}
