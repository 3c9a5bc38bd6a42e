//! The leaves: tables, through their connectors' readers, and `VALUES`.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion_expr::LogicalPlan;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tamias_runtime::connector::{JobContext, SourceEvent, SourceReader};
use tamias_runtime::internal::graph::{SourceSpec, TransformationKind};
use tamias_runtime::internal::operators::ProjectSpec;
use tamias_runtime::{ChangeBatch, Error, Result};

use super::spill::Workspace;
use super::stage::{Emit, Stage};
use super::wide_rows::Projector;
use super::{Exec, Lowering};
use crate::logical::ScanTable;
use crate::stream::{LoweredNode, batch_schema};

/// The longest that a reader may wait for rows, and so the longest that it takes to notice the job's end.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// A read of one table. Each partition has at most one reader.
pub(super) struct Scan {
    spec: SourceSpec,
    columns: ProjectSpec,
    readers: Mutex<Vec<Option<Box<dyn SourceReader>>>>,
}

impl Lowering<'_> {
    /// Lowers a scan or `VALUES`. A scan gives the columns that any of the job's scans of its table needs.
    pub(super) fn leaf(&mut self, plan: &LogicalPlan) -> Result<Exec> {
        let LoweredNode { name, details, kind } = self.streaming.leaf(plan)?;
        let title = format!("{name}: {details}");
        let (mut spec, table) = match (kind, plan) {
            (TransformationKind::Source(spec), LogicalPlan::TableScan(scan)) => {
                (*spec, &ScanTable::of(scan)?.table.id)
            }
            (TransformationKind::Values(values), _) => {
                let start = move |_| Ok(stream::iter([Ok(values.rows().clone())]).boxed());
                return Ok(Stage::leaf(title, batch_schema(plan.schema()), 1, start));
            }
            _ => return Err(Error::internal(format!("{name} is not a leaf"))),
        };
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
        let mut columns = spec.columns.take().ok_or_else(|| Error::internal("a scan without columns"))?;
        columns.output = batch_schema(&columns.output.clone().try_into()?);
        let schema = columns.output.clone();
        let partitions = spec.scan.parallelism;
        let scan = Arc::new(Scan { spec, columns, readers: Mutex::default() });
        self.scans.push(scan.clone());
        Ok(Stage::leaf(title, schema, partitions, move |partition| {
            let scan = scan.clone();
            let reader = scan.readers.lock().get_mut(partition.index).and_then(Option::take);
            match reader {
                Some(reader) => {
                    partition.blocking(move |_, emit, workspace| scan.read(reader, &emit, workspace))
                }
                None => Ok(stream::empty().boxed()),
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
        *self.readers.lock() = readers.into_iter().map(Some).collect();
        Ok(())
    }

    fn read(&self, mut reader: Box<dyn SourceReader>, emit: &Emit, workspace: &Workspace) -> Result<()> {
        let mut projector = Projector::new(self.columns.exprs.clone(), self.columns.output.clone());
        let schema = self.spec.scan.schema();
        loop {
            workspace.job.cancel.check()?;
            let batch = match reader.poll(POLL_TIMEOUT)? {
                SourceEvent::Rows(_, batch) => batch,
                SourceEvent::Finished => return Ok(()),
                // This is how a reader that has no rows finds out that none is wanted any more.
                SourceEvent::Pending => {
                    emit(RecordBatch::new_empty(self.columns.output.clone()))?;
                    continue;
                }
                _ => continue,
            };
            check(&batch, &schema)?;
            let mut rows = batch.rows().clone();
            while let Some(batch) = projector.next_batch(&mut rows, workspace)? {
                emit(batch)?;
            }
        }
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
