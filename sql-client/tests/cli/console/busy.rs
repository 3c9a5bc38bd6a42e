//! Each operator's busy time, in jobs where one call lasts until the job is cancelled.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tamias_table_api::arrow::array::RecordBatch;
use tamias_table_api::connector::{
    CancelToken, ConnectorFactory, Found, JobContext, LookupReader, LookupRequest, OpenSink, ScanRequest,
    SinkWriter, SourceEvent, SourceReader, TableContext, TableSink, TableSource, WriteRequest,
};
use tamias_table_api::{
    ChangeBatch, EnvironmentSettings, JobClient, Result, ScalarFunction, TableEnvironment, split_script,
};
use tamias_test_support::eventually;

const TABLES: &str = "
    CREATE TABLE feed (n INT, at_time AS PROCTIME()) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000');
    CREATE TABLE trickle (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1');
    CREATE TABLE stuck (n INT) WITH ('connector' = 'stuck');
    CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole');";

/// A connector whose every poll, lookup and write lasts until its job is cancelled.
struct Stuck;

/// Its reader and its writer.
struct StuckCall(CancelToken);

impl ConnectorFactory for Stuck {
    fn identifier(&self) -> &str {
        "stuck"
    }

    fn create_source(&self, _: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        Ok(Arc::new(Self))
    }

    fn create_sink(&self, _: &TableContext<'_>) -> Result<Arc<dyn TableSink>> {
        Ok(Arc::new(Self))
    }
}

impl TableSource for Stuck {
    fn is_bounded(&self) -> bool {
        false
    }

    fn open(&self, _: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        Ok(vec![Box::new(StuckCall(job.cancel.clone()))])
    }

    fn supports_lookup(&self) -> bool {
        true
    }

    fn open_lookup(&self, _: &LookupRequest, job: &JobContext) -> Result<Box<dyn LookupReader>> {
        Ok(Box::new(StuckCall(job.cancel.clone())))
    }
}

impl TableSink for Stuck {
    fn open(&self, _: &WriteRequest, job: &JobContext) -> Result<OpenSink> {
        Ok(OpenSink::new(vec![Box::new(StuckCall(job.cancel.clone()))]))
    }
}

impl StuckCall {
    fn until_cancelled<T>(&self) -> Result<T> {
        loop {
            self.0.sleep(Duration::from_secs(60))?;
        }
    }
}

impl SourceReader for StuckCall {
    fn poll(&mut self, _: Duration) -> Result<SourceEvent> {
        self.until_cancelled()
    }
}

impl LookupReader for StuckCall {
    fn lookup(&mut self, _: &RecordBatch) -> Result<Found> {
        self.until_cancelled()
    }
}

impl SinkWriter for StuckCall {
    fn write(&mut self, _: &ChangeBatch) -> Result<()> {
        self.until_cancelled()
    }
}

/// A function that returns only once the sender of `release` has been dropped.
fn stuck_function(release: Receiver<()>) -> ScalarFunction {
    let release = Mutex::new(release);
    ScalarFunction::new("(n INT) -> INT", move |n: i32| release.lock().recv().map_or(n, |()| n)).unwrap()
}

/// The kind of each operator that is busy for more than a tenth of the next moment, and whether it is so nearly throughout.
fn busy_operators(job: &JobClient) -> Vec<(String, bool)> {
    let start = Instant::now();
    let before = job.metrics();
    std::thread::sleep(Duration::from_millis(300));
    let after = job.metrics();
    let elapsed = start.elapsed();
    let shares = before
        .iter()
        .zip(&after)
        .map(|(before, after)| (&after.name, (after.busy - before.busy).div_duration_f64(elapsed)));
    let busy = shares.filter(|(_, share)| *share > 0.1);
    busy.map(|(name, share)| (name.split('[').next().unwrap().to_owned(), share > 0.9)).collect()
}

#[test]
fn only_the_operator_that_is_at_work_is_busy() {
    let cases = [
        ("INSERT INTO drain SELECT n / 2 FROM trickle", None),
        ("INSERT INTO drain SELECT n / 2 FROM stuck", Some("Source")),
        ("INSERT INTO drain SELECT stuck(n) FROM feed", Some("Project")),
        (
            "INSERT INTO drain SELECT s.n FROM feed f JOIN stuck FOR SYSTEM_TIME AS OF f.at_time s ON f.n = s.n",
            Some("LookupJoin"),
        ),
        ("INSERT INTO stuck SELECT n / 2 FROM feed", Some("Sink")),
    ];
    for (insert, expected) in cases {
        for is_chained in [true, false] {
            let tables = TableEnvironment::create(EnvironmentSettings::in_streaming_mode());
            let (release, released) = channel();
            tables.register_connector(Stuck);
            tables.create_temporary_system_function("stuck", stuck_function(released));
            let script =
                format!("SET 'pipeline.operator-chaining.enabled' = '{is_chained}'; {TABLES} {insert}");
            for statement in split_script(&script) {
                tables.execute_sql(statement.text).unwrap();
            }
            let job = &tables.jobs()[0];
            let expected = Vec::from_iter(expected.map(|kind| (kind.to_owned(), true)));
            eventually(|| match busy_operators(job) {
                found if found == expected => Ok(()),
                found => Err(format!("{found:?} in {script}")),
            });
            job.cancel();
            drop(release);
            job.wait().unwrap_err();
        }
    }
}
