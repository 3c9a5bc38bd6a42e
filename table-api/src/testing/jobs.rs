//! The jobs of a test, and the order in which rows reach them.
//!
//! A scan that never ends follows its table's log, and so sees what other jobs write there, as on a Kafka topic. One that
//! ends sees only the test's rows; but if an earlier job writes its table, its job waits for that one's end, as
//! under `table.dml-sync`. Without that option a real run would not wait, so the script is refused.

use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;
use tamias_runtime::connector::{JobContext, TableSource};
use tamias_runtime::internal::JobGraphExt;
use tamias_runtime::internal::graph::{SourceSpec, TransformationKind};
use tamias_runtime::internal::job::Stepper;
use tamias_runtime::job::{Job, JobGraph, NodeId};
use tamias_runtime::{ChangeBatch, Error, Result};

use super::input::instant;
use super::stand_in::{Source, Uses};
use super::table::SharedTable;

#[derive(Default)]
pub(super) struct Jobs(Vec<TestJob>);

struct TestJob {
    graph: JobGraph,
    context: JobContext,
    uses: Uses,
    scans: Vec<Scan>,
    is_batch: bool,
    /// Whether a real run would wait for its end before the next statement.
    is_awaited: bool,
    has_failed: bool,
    /// Whether it starts only at the end of the input.
    needs_whole_tables: bool,
    state: State,
}

enum State {
    Planned,
    Running(Box<Stepper>),
    Finished,
}

struct Scan {
    node: NodeId,
    spec: SourceSpec,
    source: Arc<Source>,
    /// The number of entries of the table's log that it has passed.
    passed: usize,
}

impl Jobs {
    pub(super) fn add(
        &mut self,
        graph: JobGraph,
        context: JobContext,
        uses: Uses,
        is_batch: bool,
        is_awaited: bool,
    ) -> Result<()> {
        let mut scans = Vec::new();
        for (node, transformation) in (0..).map(NodeId).zip(graph.nodes()) {
            let is_its = |table: &SharedTable| graph.caption(node).table.as_ref() == Some(&table.lock().path);
            match &transformation.kind {
                TransformationKind::Source(spec) => {
                    let source = uses.read.iter().find(|source| std::ptr::addr_eq(&***source, &*spec.source));
                    scans.extend(source.map(|source| Scan {
                        node,
                        spec: *spec.clone(),
                        source: source.clone(),
                        passed: 0,
                    }));
                }
                TransformationKind::Sink(spec) => {
                    let tables = uses.written.iter().filter(|table| is_its(table));
                    tables.for_each(|table| table.lock().written.clone_from(&spec.write.metadata));
                }
                _ => {}
            }
        }
        if let Some(scan) = scans
            .iter()
            .find(|scan| !scan.source.is_bounded() && self.leads_to(&uses.written, &scan.source.table))
        {
            let path = &scan.source.table.lock().path;
            return Err(Error::unsupported(format!("a test of jobs that feed `{path}` from itself")));
        }
        let is_read_whole = |source: &&Arc<Source>| {
            source.is_bounded()
                && (!source.supports_lookup() || scans.iter().any(|scan| Arc::ptr_eq(&scan.source, source)))
        };
        let is_unfinished = |source: &&Arc<Source>| {
            self.0.iter().any(|job| !job.is_awaited && contains(&job.uses.written, &source.table))
        };
        if let Some(source) = uses.read.iter().filter(is_read_whole).find(is_unfinished) {
            let path = &source.table.lock().path;
            return Err(Error::invalid_query(format!(
                "a real run would read `{path}` while an earlier job is still writing it, and miss rows"
            ))
            .help(
                "SET 'table.dml-sync' = 'true' before the statement that writes it, so that the script waits",
            ));
        }
        let earlier = self.outputs();
        let needs_whole_tables = is_batch
            || uses.read.iter().filter(is_read_whole).any(|source| contains(&earlier, &source.table));
        self.0.push(TestJob {
            graph,
            context,
            uses,
            scans,
            is_batch,
            is_awaited,
            has_failed: false,
            needs_whole_tables,
            state: State::Planned,
        });
        Ok(())
    }

    pub(super) fn inputs(&self) -> Vec<SharedTable> {
        let sources = self.0.iter().flat_map(|job| &job.uses.read);
        sources.map(|source| source.table.clone()).unique_by(Arc::as_ptr).collect()
    }

    pub(super) fn outputs(&self) -> Vec<SharedTable> {
        self.0.iter().flat_map(|job| job.uses.written.clone()).unique_by(Arc::as_ptr).collect()
    }

    pub(super) fn have_started(&self) -> bool {
        self.0.iter().any(|job| !matches!(job.state, State::Planned))
    }

    pub(super) fn have_failed(&self) -> bool {
        self.0.iter().any(|job| job.has_failed)
    }

    /// Starts the jobs that need not wait, and has them read all that is new.
    pub(super) fn run(&mut self) -> Result<()> {
        self.0.iter_mut().filter(|job| !job.needs_whole_tables).try_for_each(TestJob::start)?;
        self.settle()
    }

    /// Lets the running jobs do what is due, and read until none has anything left to.
    pub(super) fn settle(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|job| job.drive(Stepper::settle))?;
        while self
            .0
            .iter_mut()
            .try_fold(false, |has_read, job| Ok::<_, Error>(job.read_next()? || has_read))?
        {}
        Ok(())
    }

    pub(super) fn advance_watermark(&mut self, table: &SharedTable, to: &str) -> Result<()> {
        self.run()?;
        let mut is_moved = false;
        for job in self.0.iter_mut().filter(|job| matches!(job.state, State::Running(_))) {
            let scans = job.scans.iter().filter(|scan| Arc::ptr_eq(&scan.source.table, table));
            let moves: Vec<_> = scans.filter_map(|scan| scan.watermark(to).transpose()).try_collect()?;
            is_moved |= !moves.is_empty();
            if let State::Running(stepper) = &job.state
                && moves.iter().any(|&(node, watermark)| stepper.watermark(node) > Some(watermark))
            {
                let path = &table.lock().path;
                return Err(Error::invalid_query(format!(
                    "the watermark of `{path}` is past {to} already, and cannot be set back"
                ))
                .help(
                    "rows move it too, and for a TIMESTAMP_LTZ column this time is in the session's zone",
                ));
            }
            job.drive(|stepper| {
                moves.iter().try_for_each(|&(node, watermark)| stepper.advance(node, watermark))
            })?;
        }
        if !is_moved {
            let message = format!("no running job has a watermark on `{}`", table.lock().path);
            return Err(
                Error::invalid_query(message).help("a table gets one from WATERMARK FOR, in streaming mode")
            );
        }
        self.settle()
    }

    /// Ends the jobs, each after those that feed it.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.run()?;
        loop {
            let open = self.0.iter().positions(|job| !matches!(job.state, State::Finished)).collect_vec();
            let is_fed = |&job: &usize| open.iter().any(|&other| other != job && self.feeds(other, job));
            let Some(&next) = open.iter().find(|job| !is_fed(job)).or(open.first()) else { return Ok(()) };
            self.0[next].finish()?;
            self.settle()?;
        }
    }

    fn feeds(&self, writer: usize, reader: usize) -> bool {
        let sees = |source: &&Arc<Source>| writer < reader || !source.is_bounded();
        self.0[reader]
            .uses
            .read
            .iter()
            .filter(sees)
            .any(|source| contains(&self.0[writer].uses.written, &source.table))
    }

    /// Whether rows that are written to `tables` would reach `target`, through the jobs so far.
    fn leads_to(&self, tables: &[SharedTable], target: &SharedTable) -> bool {
        let follows = |job: &&TestJob| {
            job.scans.iter().any(|scan| !scan.source.is_bounded() && contains(tables, &scan.source.table))
        };
        contains(tables, target)
            || self.0.iter().filter(follows).any(|job| self.leads_to(&job.uses.written, target))
    }
}

impl TestJob {
    fn start(&mut self) -> Result<()> {
        if matches!(self.state, State::Planned) {
            let stepper = Stepper::new(&self.graph, self.context.clone());
            self.state = State::Running(Box::new(stepper.map_err(|error| self.fail(error))?));
        }
        Ok(())
    }

    /// Reads the oldest entry that any of its scans has yet to, and returns whether there was one.
    fn read_next(&mut self) -> Result<bool> {
        let number = |scan: &Scan| scan.source.table.lock().log.get(scan.passed).map(|entry| entry.number);
        let next =
            self.scans.iter_mut().filter(|scan| number(scan).is_some()).min_by_key(|scan| number(scan));
        let Some(scan) = next else { return Ok(false) };
        if !matches!(self.state, State::Running(_)) {
            return Ok(false);
        }
        let node = scan.node;
        let batch = scan.take_entry()?;
        self.drive(|stepper| batch.map_or(Ok(()), |batch| stepper.push(node, batch))).map(|()| true)
    }

    fn finish(&mut self) -> Result<()> {
        if self.is_batch {
            self.state = State::Finished;
            let outcome = Job::start(&self.graph, self.context.clone()).and_then(|job| job.wait());
            self.has_failed = outcome.is_err();
            return outcome;
        }
        let mut whole = Vec::new();
        for scan in self.scans.iter_mut().filter(|scan| self.needs_whole_tables && scan.source.is_bounded()) {
            whole.extend(scan.source.snapshot(&scan.spec.scan)?.into_iter().map(|batch| (scan.node, batch)));
            scan.passed = usize::MAX;
        }
        self.start()?;
        self.drive(|stepper| whole.into_iter().try_for_each(|(node, batch)| stepper.push(node, batch)))?;
        while self.read_next()? {}
        self.drive(Stepper::finish)?;
        self.state = State::Finished;
        Ok(())
    }

    fn drive(&mut self, step: impl FnOnce(&mut Stepper) -> Result<()>) -> Result<()> {
        let State::Running(stepper) = &mut self.state else { return Ok(()) };
        step(stepper).map_err(|error| self.fail(error))
    }

    fn fail(&mut self, error: Error) -> Error {
        self.state = State::Finished;
        self.has_failed = true;
        error.context(format!("in job `{}`", self.context.name))
    }
}

impl Scan {
    /// Passes the next entry of the table's log, and returns it if it is for this scan.
    fn take_entry(&mut self) -> Result<Option<ChangeBatch>> {
        let table = self.source.table.lock();
        let entry = &table.log[self.passed];
        self.passed += 1;
        let is_seen = !entry.is_written || !self.source.is_bounded();
        is_seen.then(|| table.read(entry, &self.spec.scan.metadata)).transpose()
    }

    /// Its node and the watermark that `text` spells, if it has a watermark.
    fn watermark(&self, text: &str) -> Result<Option<(NodeId, i64)>> {
        let Some((watermark, columns)) = self.spec.watermark.as_ref().zip(self.spec.columns.as_ref()) else {
            return Ok(None);
        };
        let has_zone = matches!(
            columns.output.field(watermark.time_column).data_type(),
            DataType::Timestamp(_, Some(_))
        );
        let zone = has_zone.then(|| self.source.table.lock().zone_name.clone());
        Ok(Some((self.node, instant(text, zone.as_deref())?)))
    }
}

fn contains(tables: &[SharedTable], table: &SharedTable) -> bool {
    tables.iter().any(|other| Arc::ptr_eq(other, table))
}
