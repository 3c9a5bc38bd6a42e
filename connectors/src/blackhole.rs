//! The `blackhole` connector: a sink that takes everything and keeps nothing.

use std::sync::Arc;

use tamias_runtime::connector::{
    ConnectorFactory, JobContext, OpenSink, SinkWriter, TableContext, TableSink, WriteRequest,
};
use tamias_runtime::{ChangeBatch, ChangelogMode, Result, RowKind};

pub(crate) struct Blackhole;

impl ConnectorFactory for Blackhole {
    fn identifier(&self) -> &str {
        "blackhole"
    }

    fn create_sink(&self, _table: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        Ok(Arc::new(Self))
    }
}

impl TableSink for Blackhole {
    fn changelog_mode(&self, produced: ChangelogMode) -> ChangelogMode {
        produced.without(RowKind::UpdateBefore)
    }

    fn discards_rows(&self) -> bool {
        true
    }

    fn open(&self, write: &WriteRequest, _job: &JobContext) -> Result<OpenSink> {
        Ok(OpenSink::new((0..write.parallelism).map(|_| Box::new(Self) as _).collect()))
    }
}

impl SinkWriter for Blackhole {
    fn write(&mut self, _batch: &ChangeBatch) -> Result<()> {
        Ok(())
    }
}
