//! Connectors that plan as the real ones do, and then read and write tables in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::connector::{
    ConnectorFactory, Found, InferredSchema, JobContext, LookupReader, LookupRequest, OpenSink, ScanRequest,
    SinkWriter, SourceEvent, SourceReader, SplitId, TableContext, TableSink, TableSource, WriteRequest,
};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::Field;
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result, RowKind};

use super::table::{SharedTable, Table};

/// Takes the place of the connector `real`.
pub(super) struct StandIn {
    pub(super) real: Arc<dyn ConnectorFactory>,
    pub(super) tables: Arc<Tables>,
}

/// The tables that the planner has asked for.
#[derive(Default)]
pub(super) struct Tables {
    by_path: Mutex<BTreeMap<String, SharedTable>>,
    uses: Mutex<Uses>,
}

/// The tables of one job.
#[derive(Default)]
pub(super) struct Uses {
    pub(super) read: Vec<Arc<Source>>,
    pub(super) written: Vec<SharedTable>,
}

impl Tables {
    /// The tables that the planner has asked for since the last call.
    pub(super) fn take_uses(&self) -> Uses {
        std::mem::take(&mut *self.uses.lock())
    }

    /// The sink of a query's result.
    pub(super) fn add_result(&self, name: String, columns: Vec<Field>, zone: TimeZone) -> Arc<dyn TableSink> {
        let table = Arc::new(Mutex::new(Table::new(name, columns, zone)));
        self.uses.lock().written.push(table.clone());
        Arc::new(Sink { real: None, table })
    }
}

impl StandIn {
    /// The table in memory, once the real connector has read its options. `is_keyed` says that it finds rows by key.
    fn table(&self, context: &TableContext<'_>, is_keyed: bool) -> Result<SharedTable> {
        // Copying the options would make each of them a known one.
        context.options.reject_unread(&format!("the `{}` connector", self.identifier()))?;
        let new = || Table::new(context.path.to_owned(), context.columns.to_vec(), context.time_zone);
        let mut by_path = self.tables.by_path.lock();
        let known =
            by_path.get(context.path).filter(|table| table.lock().columns == context.columns).cloned();
        let shared = known.unwrap_or_else(|| Arc::new(Mutex::new(new())));
        by_path.insert(context.path.to_owned(), shared.clone());

        let mut table = shared.lock();
        table.options = context.options.entries().into_iter().collect();
        table.metadata_columns = context.metadata_columns.to_vec();
        table.zone_name = context.config.text(super::TIME_ZONE).unwrap_or("UTC").to_owned();
        if is_keyed {
            table.key = context
                .columns
                .iter()
                .positions(|column| context.primary_key.contains(&column.name))
                .collect();
        }
        drop(table);
        Ok(shared)
    }
}

impl ConnectorFactory for StandIn {
    fn identifier(&self) -> &str {
        self.real.identifier()
    }

    fn create_source(&self, context: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        let real = self.real.create_source(context)?;
        let table = self.table(context, real.supports_lookup() || !real.changelog_mode().is_insert_only())?;
        table.lock().readable = real.readable_metadata();
        let source = Arc::new(Source { real, table });
        self.tables.uses.lock().read.push(source.clone());
        Ok(source)
    }

    /// Only the real system knows the columns of a table that declares none.
    fn infer_schema(&self, context: &TableContext<'_>) -> Result<Option<InferredSchema>> {
        self.real.infer_schema(context).map_err(|error| {
            error.context("a test needs no file or server for a table whose columns are declared; SHOW CREATE TABLE prints them")
        })
    }

    fn create_sink(&self, context: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        let real = self.real.create_sink(context)?;
        let table = self.table(context, !real.changelog_mode(ChangelogMode::ALL).is_insert_only())?;
        self.tables.uses.lock().written.push(table.clone());
        Ok(Arc::new(Sink { real: Some(real), table }))
    }
}

pub(super) struct Source {
    real: Arc<dyn TableSource>,
    pub(super) table: SharedTable,
}

impl Source {
    /// What a scan from the start to the end would read now.
    pub(super) fn snapshot(&self, scan: &ScanRequest) -> Result<Vec<ChangeBatch>> {
        let table = self.table.lock();
        match self.changelog_mode().is_insert_only() {
            true => Ok(vec![ChangeBatch::inserts(table.held(&scan.metadata)?.rows().clone())]),
            false => table.log.iter().map(|entry| table.read(entry, &scan.metadata)).collect(),
        }
    }
}

impl TableSource for Source {
    fn is_bounded(&self) -> bool {
        self.real.is_bounded()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.real.changelog_mode()
    }

    fn readable_metadata(&self) -> Vec<Field> {
        self.real.readable_metadata()
    }

    /// Only batch mode and a lookup's full cache get here. The scans of a streaming job have their rows pushed to them.
    fn open(&self, scan: &ScanRequest, _: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        Ok(vec![Box::new(Snapshot(self.snapshot(scan)?.into_iter()))])
    }

    fn supports_lookup(&self) -> bool {
        self.real.supports_lookup()
    }

    fn open_lookup(&self, lookup: &LookupRequest, _: &JobContext) -> Result<Box<dyn LookupReader>> {
        Ok(Box::new(Lookup { table: self.table.clone(), request: lookup.clone() }))
    }
}

struct Snapshot(std::vec::IntoIter<ChangeBatch>);

impl SourceReader for Snapshot {
    fn poll(&mut self, _: Duration) -> Result<SourceEvent> {
        Ok(self.0.next().map_or(SourceEvent::Finished, |batch| SourceEvent::Rows(SplitId(0), batch)))
    }
}

struct Lookup {
    table: SharedTable,
    request: LookupRequest,
}

impl LookupReader for Lookup {
    fn lookup(&mut self, keys: &RecordBatch) -> Result<Found> {
        let table = self.table.lock();
        let LookupRequest { scan, keys: columns, .. } = &self.request;
        let key_fields = columns.iter().map(|&column| scan.columns[column].clone()).collect_vec();
        let wanted = table.rows(keys.clone().into(), &key_fields)?;
        let wanted: BTreeMap<Vec<_>, usize> =
            wanted.iter().map(|key| key.texts().collect()).zip(0..).collect();
        let held = table.held(&scan.metadata)?;
        let mut rows = Vec::new();
        let mut positions = Vec::new();
        for (row, index) in table.rows(held.clone(), &scan.columns)?.iter().zip(0_u32..) {
            if let Some(position) = wanted.get(&columns.iter().map(|&column| row.text(column)).collect_vec())
            {
                rows.push(index);
                positions.push(*position);
            }
        }
        Ok(Found::new(held.take(&rows.into())?.rows().clone(), positions))
    }
}

struct Sink {
    /// The connector's own sink, or `None` for the result of a query.
    real: Option<Arc<dyn TableSink>>,
    table: SharedTable,
}

impl TableSink for Sink {
    fn changelog_mode(&self, produced: ChangelogMode) -> ChangelogMode {
        let accepted = self.real.as_ref().map_or(produced, |real| real.changelog_mode(produced));
        // `blackhole` does without both a key and `-U` rows, but a table in memory needs one of them.
        match accepted.contains(RowKind::UpdateAfter) && self.table.lock().key.is_empty() {
            true => accepted.union(produced),
            false => accepted,
        }
    }

    fn locating_columns(&self) -> Vec<String> {
        self.real.as_ref().map(|real| real.locating_columns()).unwrap_or_default()
    }

    fn writable_metadata(&self) -> Vec<Field> {
        self.real.as_ref().map(|real| real.writable_metadata()).unwrap_or_default()
    }

    fn supports_overwrite(&self) -> bool {
        self.real.as_ref().is_some_and(|real| real.supports_overwrite())
    }

    fn open(&self, write: &WriteRequest, _: &JobContext) -> Result<OpenSink> {
        let table = self.table.lock();
        if write.overwrite && !table.log.is_empty() {
            return Err(Error::unsupported(format!(
                "a test of INSERT OVERWRITE into `{}`, which has rows",
                table.path
            )));
        }
        let writer =
            |_| Box::new(Writer { table: self.table.clone(), metadata: write.metadata.clone() }) as _;
        Ok(OpenSink::new((0..write.parallelism).map(writer).collect()))
    }
}

struct Writer {
    table: SharedTable,
    metadata: Vec<Field>,
}

impl SinkWriter for Writer {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        self.table.lock().append(batch.clone(), &self.metadata, true);
        Ok(())
    }
}
