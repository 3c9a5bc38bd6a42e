//! Reading a table: as it is at a snapshot, or what is appended to it.

mod bounded;
mod plan;
mod rows;
mod stream;

use std::sync::Arc;

use tamias_runtime::Result;
use tamias_runtime::connector::{
    CancelToken, JobContext, ScanRequest, SourceReader, Statistics, TableSource,
};
use tamias_runtime::options::OptionReader;
use tamias_runtime::time::TimeZone;

use self::bounded::Extent;
use self::rows::Scan;
use super::catalog;
use super::ddl::open_table;
use super::options::Declaration;
use super::options::read::ReadOptions;
use super::table::Table;

pub(super) struct IcebergSource {
    declaration: Declaration,
    options: ReadOptions,
    zone: TimeZone,
}

impl IcebergSource {
    pub(super) fn new(declaration: Declaration, zone: TimeZone) -> Result<Self> {
        Ok(Self { options: ReadOptions::new(&OptionReader::new(&declaration.options))?, declaration, zone })
    }
}

impl TableSource for IcebergSource {
    fn is_bounded(&self) -> bool {
        !matches!(self.options, ReadOptions::Stream { .. })
    }

    fn supports_projection(&self) -> bool {
        true
    }

    /// Snapshots are read in their order.
    fn parallelism(&self) -> Option<usize> {
        (!self.is_bounded()).then_some(1)
    }

    fn can_resume(&self) -> bool {
        true
    }

    fn depends_on_start_time(&self) -> bool {
        !self.is_bounded()
    }

    fn statistics(&self) -> Option<Statistics> {
        let ReadOptions::Snapshot(choice) = &self.options else { return None };
        let catalog = catalog::open(&self.declaration.catalog, None).ok()?;
        let table = Table::load(catalog, &self.declaration.name, &CancelToken::default()).ok()??;
        let snapshot = table.state.metadata.snapshot_by_id(plan::choose(&table, choice).ok()??)?;
        let total = |key: &str| snapshot.summary().additional_properties.get(key)?.parse::<u64>().ok();
        let mut statistics = Statistics::new(total("total-records")?);
        // Each scan of a table with deletes would read all of those.
        statistics.is_columnar = total("total-delete-files") == Some(0);
        Some(statistics)
    }

    fn open(&self, request: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let table = open_table(&self.declaration, job)?;
        let scan = Arc::new(Scan::new(&table, &self.declaration.columns, request, self.zone, job)?);
        match &self.options {
            ReadOptions::Stream { branch, start, interval } => {
                let positions = request.positions.as_deref();
                Ok(vec![Box::new(stream::StreamReader::new(
                    table, scan, branch, start, *interval, positions,
                )?)])
            }
            ReadOptions::Snapshot(at) => bounded::open(table, scan, Extent::Whole, at, request, job),
            ReadOptions::Appends { after, until } => {
                bounded::open(table, scan, Extent::AppendedAfter(after.as_ref()), until, request, job)
            }
        }
    }
}
