//! Holds the built-in sources after a number of batches, so that a test can stop a job at a known place.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tamias_table_api::connector::{
    ConnectorFactory, ConnectorRegistry, JobContext, ScanRequest, SourceEvent, SourceReader, TableContext,
    TableSink, TableSource,
};
use tamias_table_api::types::Field;
use tamias_table_api::{ChangelogMode, JobClient, Result, RowKind, TableEnvironment};

/// It starts open.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<Mutex<Readers>>);

#[derive(Default)]
struct Readers {
    limit: Option<usize>,
    passes_replays: bool,
    has_had_finished_split: bool,
    /// The batches that each has emitted, or `None` once it has finished.
    emitted: Vec<Option<usize>>,
}

struct Gated<T> {
    gate: Gate,
    inner: T,
}

impl Gate {
    pub(crate) fn install(tables: &TableEnvironment) -> Self {
        let gate = Self::default();
        let mut builtin = ConnectorRegistry::default();
        tamias_connectors::register_builtin(&mut builtin);
        for name in ["filesystem", "datagen"] {
            tables
                .register_connector(Gated { gate: gate.clone(), inner: builtin.get(name).unwrap().clone() });
        }
        gate
    }

    /// Lets each reader of the next job emit this many batches.
    pub(crate) fn close_after(&self, batches: usize) {
        *self.0.lock() = Readers { limit: Some(batches), ..Readers::default() };
    }

    /// As [`close_after`](Self::close_after), but a replay is not held.
    pub(crate) fn close_after_replay(&self, batches: usize) {
        *self.0.lock() = Readers { limit: Some(batches), passes_replays: true, ..Readers::default() };
    }

    /// Lets the readers of the running job go on, to this many batches in all.
    pub(crate) fn move_to(&self, batches: usize) {
        self.0.lock().limit = Some(batches);
    }

    pub(crate) fn has_had_finished_split(&self) -> bool {
        self.0.lock().has_had_finished_split
    }

    /// Waits until no reader has more to do, and returns whether the gate is what holds any.
    pub(crate) fn holds(&self, job: &JobClient) -> bool {
        while job.wait_timeout(Duration::from_micros(200)).is_none() {
            let Readers { limit, emitted, .. } = &*self.0.lock();
            if emitted.iter().flatten().all(|batches| Some(*batches) == *limit) {
                return emitted.iter().any(Option::is_some);
            }
        }
        false
    }
}

impl ConnectorFactory for Gated<Arc<dyn ConnectorFactory>> {
    fn identifier(&self) -> &str {
        self.inner.identifier()
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        Ok(Arc::new(Gated { gate: self.gate.clone(), inner: self.inner.create_source(table)? }))
    }

    fn create_sink(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        self.inner.create_sink(table)
    }
}

impl TableSource for Gated<Arc<dyn TableSource>> {
    fn is_bounded(&self) -> bool {
        self.inner.is_bounded()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.inner.changelog_mode()
    }

    fn readable_metadata(&self) -> Vec<Field> {
        self.inner.readable_metadata()
    }

    fn supports_projection(&self) -> bool {
        self.inner.supports_projection()
    }

    fn parallelism(&self) -> Option<usize> {
        self.inner.parallelism()
    }

    fn selection(&self) -> Option<String> {
        self.inner.selection()
    }

    fn can_resume(&self) -> bool {
        self.inner.can_resume()
    }

    fn can_replay(&self) -> bool {
        self.inner.can_replay()
    }

    fn open(&self, scan: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        if scan.replay_until.is_some() && self.gate.0.lock().passes_replays {
            return self.inner.open(scan, job);
        }
        let gated = |reader| {
            let emitted = &mut self.gate.0.lock().emitted;
            emitted.push(Some(0));
            Box::new(Gated { gate: self.gate.clone(), inner: (emitted.len() - 1, reader) }) as _
        };
        Ok(self.inner.open(scan, job)?.into_iter().map(gated).collect())
    }
}

impl SourceReader for Gated<(usize, Box<dyn SourceReader>)> {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        let (index, reader) = &mut self.inner;
        let is_held = |readers: &Readers| readers.emitted[*index] == readers.limit;
        if is_held(&self.gate.0.lock()) {
            std::thread::sleep(Duration::from_micros(200));
            return Ok(SourceEvent::Pending);
        }
        let event = reader.poll(timeout)?;
        self.gate.0.lock().has_had_finished_split |= matches!(event, SourceEvent::SplitFinished(_));
        let emitted = &mut self.gate.0.lock().emitted[*index];
        match event {
            SourceEvent::Rows(_, ref batch)
                if batch.kinds().is_some_and(|kinds| kinds.ends_with(&[RowKind::UpdateBefore])) => {}
            SourceEvent::Rows(..) => *emitted = emitted.map(|batches| batches + 1),
            SourceEvent::Finished => *emitted = None,
            _ => {}
        }
        Ok(event)
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        self.inner.1.positions()
    }

    fn origin_of(&mut self, row: usize) -> Option<String> {
        self.inner.1.origin_of(row)
    }
}
