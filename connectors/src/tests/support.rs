//! A table in a temporary folder, and the driving of its readers and writers.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tamias_runtime::connector::{
    CommitPoint, ConnectorRegistry, JobContext, OpenSink, ScanRequest, SourceEvent, SourceReader,
    TableContext, TableSink, TableSource, WriteRequest,
};
use tamias_runtime::options::Options;
use tamias_runtime::time::{ManualClock, TimeZone};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, Result};
use tempfile::TempDir;

use crate::format::invariants::show;

/// A table whose `path` is the folder `t` in a temporary folder. Clones share the folder.
#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) columns: Vec<Field>,
    pub(crate) job: JobContext,
    pub(crate) clock: Arc<ManualClock>,
    pub(crate) time_zone: TimeZone,
    options: Options,
    partition_keys: Vec<String>,
    metadata: Vec<String>,
    folder: Arc<TempDir>,
}

impl Table {
    pub(crate) fn of(connector: &str, columns: &str) -> Self {
        let mut job = JobContext::new("test");
        let clock = Arc::new(ManualClock::default());
        job.clock = clock.clone();
        Self {
            columns: fields(columns),
            job,
            clock,
            time_zone: TimeZone::UTC,
            options: Options::from_iter([("connector", connector)]),
            partition_keys: Vec::new(),
            metadata: Vec::new(),
            folder: Arc::new(tempfile::tempdir().unwrap()),
        }
    }

    pub(crate) fn new(format: &str, columns: &str) -> Self {
        Self::of("filesystem", columns).with("format", format).at("")
    }

    pub(crate) fn with(&self, key: &str, value: &str) -> Self {
        let mut table = self.clone();
        table.options.set(key, value);
        table
    }

    /// With an option of the format's.
    pub(crate) fn set(&self, key: &str, value: &str) -> Self {
        self.with(&format!("{}.{key}", self.options.text("format").unwrap()), value)
    }

    pub(crate) fn lenient(&self) -> Self {
        self.set("ignore-parse-errors", "true")
    }

    /// With its `path` at or under `t`.
    pub(crate) fn at(&self, path: &str) -> Self {
        self.with("path", self.path(path).to_str().unwrap())
    }

    pub(crate) fn declared(&self, columns: &str) -> Self {
        Self { columns: fields(columns), ..self.clone() }
    }

    pub(crate) fn partitioned_by(&self, keys: &[&str]) -> Self {
        Self { partition_keys: keys.iter().map(|key| key.to_string()).collect(), ..self.clone() }
    }

    pub(crate) fn with_metadata(&self, keys: &[&str]) -> Self {
        Self { metadata: keys.iter().map(|key| key.to_string()).collect(), ..self.clone() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("t").join(name)
    }

    pub(crate) fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    /// Every file in the temporary folder, hidden or not, relative to `t`.
    pub(crate) fn files(&self) -> Vec<String> {
        let all = glob::glob(&format!("{}/**/*", self.folder.path().display())).unwrap().map(Result::unwrap);
        let name = |path: PathBuf| path.strip_prefix(self.path("")).unwrap().to_str().unwrap().to_owned();
        all.filter(|path| path.is_file()).map(name).collect()
    }

    pub(crate) fn source(&self) -> Result<Arc<dyn TableSource>> {
        self.create(|registry, connector, table| registry.get(connector)?.create_source(table))
    }

    pub(crate) fn sink(&self) -> Result<Arc<dyn TableSink>> {
        self.create(|registry, connector, table| registry.get(connector)?.create_sink(table))
    }

    pub(crate) fn scan(&self) -> Result<ScanRequest> {
        let mut scan = ScanRequest::new(self.columns.clone());
        let readable = self.source()?.readable_metadata();
        let field = |key: &String| readable.iter().find(|field| field.name == *key).unwrap().clone();
        scan.metadata = self.metadata.iter().map(field).collect();
        Ok(scan)
    }

    pub(crate) fn batches(&self, scan: &ScanRequest) -> Result<Vec<ChangeBatch>> {
        self.source()?
            .open(scan, &self.job)?
            .iter_mut()
            .map(|reader| drain(&mut **reader))
            .flatten_ok()
            .collect()
    }

    /// The rows of a scan, as in `+I[1, a] -D[2, b]`.
    pub(crate) fn rows_of(&self, scan: &ScanRequest) -> Result<String> {
        Ok(text(&self.batches(scan)?, &[&scan.columns[..], &scan.metadata].concat()))
    }

    pub(crate) fn try_rows(&self) -> Result<String> {
        self.rows_of(&self.scan()?)
    }

    #[track_caller]
    pub(crate) fn rows(&self) -> String {
        self.try_rows().unwrap()
    }

    /// The rows of a file that holds `bytes`.
    #[track_caller]
    pub(crate) fn read(&self, bytes: impl AsRef<[u8]>) -> String {
        self.put("file", bytes).rows()
    }

    /// Asserts that reading a file of `bytes` fails with a message that has all of `parts`.
    #[track_caller]
    pub(crate) fn refuses(&self, bytes: impl AsRef<[u8]>, parts: &[&str]) {
        assert_fails(self.put("file", bytes).try_rows(), parts);
    }

    /// The job's tally of rejected records.
    pub(crate) fn counts(&self) -> String {
        self.job.rejects.counts().iter().join("; ")
    }

    /// Rows of this table, from JSON.
    pub(crate) fn batch(&self, json: &str) -> ChangeBatch {
        let table = Self { columns: self.columns.clone(), ..Self::new("json", "") };
        let batches = table.put("file", json).batches(&table.scan().unwrap()).unwrap();
        ChangeBatch::concat(&batches[0].rows().schema(), &batches).unwrap()
    }

    pub(crate) fn open(&self, change: impl FnOnce(&mut WriteRequest)) -> Result<OpenSink> {
        let mut write = WriteRequest::default();
        change(&mut write);
        self.sink()?.open(&write, &self.job)
    }

    /// Runs a bounded job that writes `batch`.
    pub(crate) fn write(&self, batch: &ChangeBatch) -> Result<()> {
        let mut sink = self.open(|_| {})?;
        sink.writers[0].write(batch)?;
        finish(sink)
    }

    /// The text of the one file that writing these rows gives.
    #[track_caller]
    pub(crate) fn written(&self, json: &str) -> String {
        _ = fs::remove_dir_all(self.path(""));
        self.write(&self.batch(json)).unwrap();
        fs::read_to_string(self.path(&self.files().into_iter().exactly_one().unwrap())).unwrap()
    }

    fn create<T>(
        &self,
        make: impl FnOnce(&ConnectorRegistry, &str, &TableContext<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut registry = ConnectorRegistry::default();
        let config = Options::default();
        crate::register_builtin(&mut registry);
        let mut table = TableContext::new("t", &self.columns, &self.options, &config);
        table.partition_keys = &self.partition_keys;
        table.time_zone = self.time_zone;
        let made = make(&registry, table.options.text("connector").unwrap(), &table)?;
        table.options.reject_unread("the table").map(|()| made)
    }
}

/// The rows that a reader has now.
pub(crate) fn drain(reader: &mut dyn SourceReader) -> Result<Vec<ChangeBatch>> {
    let mut batches = Vec::new();
    loop {
        match reader.poll(Duration::ZERO)? {
            SourceEvent::Rows(_, batch) => batches.push(batch),
            SourceEvent::Finished | SourceEvent::Pending => return Ok(batches),
            _ => {}
        }
    }
}

pub(crate) fn finish(mut sink: OpenSink) -> Result<()> {
    sink.writers.iter_mut().try_for_each(|writer| writer.finish())?;
    prepare(&mut sink, CommitPoint::End)?;
    sink.committer.as_mut().unwrap().commit()
}

/// The first phase of a commit.
pub(crate) fn prepare(sink: &mut OpenSink, point: CommitPoint) -> Result<Vec<String>> {
    let committables: Vec<_> = sink.writers.iter_mut().map(|writer| writer.prepare_commit()).try_collect()?;
    sink.committer.as_mut().unwrap().prepare(committables.concat(), point)
}

pub(crate) fn text(batches: &[ChangeBatch], fields: &[Field]) -> String {
    batches.iter().flat_map(|batch| show(batch, fields)).join(" ")
}

#[track_caller]
pub(crate) fn assert_fails<T>(outcome: Result<T>, parts: &[&str]) {
    let message = outcome.map(drop).expect_err("it should fail").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} should all be in: {message}");
}

/// Columns such as `id INT!, tags ARRAY<STRING>`, where `!` is NOT NULL.
pub(crate) fn fields(text: &str) -> Vec<Field> {
    let field =
        |text: &str| text.split_once(' ').map(|(name, ty)| Field::new(name, logical_type(ty))).unwrap();
    split(text).into_iter().map(field).collect()
}

fn logical_type(text: &str) -> tamias_runtime::types::LogicalType {
    let bare = text.trim_end_matches('!');
    let (name, arguments) =
        bare.split_once(['(', '<']).map_or((bare, ""), |(name, rest)| (name, &rest[..rest.len() - 1]));
    let number = |index: usize| split(arguments)[index].parse::<u8>().unwrap();
    let inner = |index: usize| Arc::new(logical_type(split(arguments)[index]));
    let kind = match name {
        "BOOLEAN" => TypeKind::Boolean,
        "TINYINT" => TypeKind::TinyInt,
        "SMALLINT" => TypeKind::SmallInt,
        "INT" => TypeKind::Int,
        "BIGINT" => TypeKind::BigInt,
        "FLOAT" => TypeKind::Float,
        "DOUBLE" => TypeKind::Double,
        "DECIMAL" => TypeKind::Decimal(number(0), number(1)),
        "CHAR" => TypeKind::Char(number(0).into()),
        "STRING" => TypeKind::STRING,
        "BYTES" => TypeKind::BYTES,
        "DATE" => TypeKind::Date,
        "TIME" => TypeKind::Time(number(0)),
        "TIMESTAMP" => TypeKind::Timestamp(number(0)),
        "TIMESTAMP_LTZ" => TypeKind::TimestampLtz(number(0)),
        "ARRAY" => TypeKind::Array(inner(0)),
        "MULTISET" => TypeKind::Multiset(inner(0)),
        "MAP" => TypeKind::Map(inner(0), inner(1)),
        "ROW" => TypeKind::Row(fields(arguments).into()),
        other => panic!("no type {other}"),
    };
    if bare == text { kind.nullable() } else { kind.not_null() }
}

/// Splits at the commas outside brackets.
fn split(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let pieces = text.split(|character| {
        depth += i32::from(matches!(character, '(' | '<')) - i32::from(matches!(character, ')' | '>'));
        depth == 0 && character == ','
    });
    pieces.map(str::trim).filter(|piece| !piece.is_empty()).collect()
}

/// The settings of a property test that always has the same cases.
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// The fuzzer's starting inputs for a target, which include all that it ever failed on.
pub(crate) fn seeds(format: &str) -> Vec<Vec<u8>> {
    let folder =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(format.trim_end_matches("-json"));
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    paths.map(|path| std::fs::read(path).unwrap()).collect()
}
