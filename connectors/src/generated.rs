//! A source of rows that are made up, at a set rate. `datagen` and `faker` say what is in them.
//!
//! Rows are numbered from zero, and reader `i` of `n` makes rows `i`, `i + n` and so on. A sequence is a
//! function of that number, so the set of rows is the same at any parallelism. Each such stride is a split, and a job
//! that resumes shares out those that it began with.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use rand::rngs::SmallRng;
use tamias_runtime::connector::{
    JobContext, ScanProgress, ScanRequest, SourceEvent, SourceReader, SplitId, TableContext, TableSource,
};
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::LogicalType;
use tamias_runtime::{Error, Result, record_batch};

use crate::format::column::Column;

const ROWS_PER_SECOND: ConfigOption<usize> = ConfigOption {
    key: "rows-per-second",
    default: Some("10000"),
    parse: parse::positive,
    doc: "The rate of all readers together.",
};
pub(crate) const NULL_RATE: ConfigOption<f64> = ConfigOption {
    key: "null-rate",
    default: Some("0"),
    parse: |text| {
        let rate = text.trim().parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
        rate.ok_or_else(|| "a number from 0 to 1".to_owned())
    },
    doc: "The share of values that are NULL.",
};
const SCAN_PARALLELISM: ConfigOption<usize> = ConfigOption {
    key: "scan.parallelism",
    default: None,
    parse: parse::positive,
    doc: "The number of readers. By default, `parallelism.default`.",
};

/// The size beyond which a batch takes no further row, and that of the largest row.
const BATCH_BYTES: u64 = 8 << 20;
const MAX_ROW_SIZE: u64 = 1 << 30;

/// What makes up the rows of a table.
pub(crate) trait RowMaker: Send + Sync {
    /// About the most bytes that a row takes. It is above zero.
    fn weight(&self) -> u64;

    /// Puts the rows with these `numbers` into the table's empty `columns`, at the instant `now`.
    fn fill(&self, columns: &mut [Column], numbers: RowNumbers, now: i64, rng: &mut SmallRng) -> Result<()>;
}

/// So many numbers from the `first` on, each a `step` after the one before.
#[derive(Clone, Copy)]
pub(crate) struct RowNumbers {
    pub(crate) first: u64,
    pub(crate) step: u64,
    pub(crate) len: u64,
}

#[derive(Clone)]
pub(crate) struct GeneratedSource {
    rows: Arc<dyn RowMaker>,
    /// The rows that make [`BATCH_BYTES`].
    max_batch: u64,
    total: Option<u64>,
    rows_per_second: u64,
    parallelism: Option<usize>,
}

impl GeneratedSource {
    /// A source that ends after the `total`, if there is one.
    pub(crate) fn new(table: &TableContext<'_>, rows: Arc<dyn RowMaker>, total: Option<u64>) -> Result<Self> {
        let weight = rows.weight();
        if weight > MAX_ROW_SIZE {
            return Err(Error::invalid_option(format!(
                "the `length` options of `{}` make rows of more than 1 GiB",
                table.name
            )));
        }
        Ok(Self {
            rows,
            max_batch: BATCH_BYTES.div_ceil(weight),
            total,
            rows_per_second: table.options.get(&ROWS_PER_SECOND)? as u64,
            parallelism: table.options.get_optional(&SCAN_PARALLELISM)?,
        })
    }
}

impl TableSource for GeneratedSource {
    fn is_bounded(&self) -> bool {
        self.total.is_some()
    }

    fn parallelism(&self) -> Option<usize> {
        self.parallelism
    }

    fn can_resume(&self) -> bool {
        true
    }

    fn open(&self, scan: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let saved =
            scan.positions.iter().flat_map(|positions| positions.values()).map(|text| text.parse::<u64>());
        let saved =
            saved.collect::<Result<Vec<_>, _>>().map_err(|_| Error::internal("a position is no number"))?;
        let nexts = if saved.is_empty() { (0..scan.parallelism as u64).collect() } else { saved };
        let first = nexts.iter().copied().min().unwrap_or(0);
        let progress = job.progress.add_scan(self.total.unwrap_or(0).saturating_sub(first));
        let readers = (0..scan.parallelism.min(nexts.len())).map(|reader| {
            Box::new(Reader {
                source: self.clone(),
                job: job.clone(),
                schema: scan.schema(),
                table: Column::table(&scan.columns),
                rng: rand::make_rng(),
                nexts: nexts.iter().copied().skip(reader).step_by(scan.parallelism).collect(),
                stride: nexts.len() as u64,
                first,
                progress: progress.clone(),
                started: None,
            }) as _
        });
        Ok(readers.collect())
    }
}

struct Reader {
    source: GeneratedSource,
    job: JobContext,
    schema: SchemaRef,
    table: Column,
    rng: SmallRng,
    /// The number of the next row of each of its splits, and the distance to the one after it.
    nexts: Vec<u64>,
    stride: u64,
    /// The number from which this run's rate counts.
    first: u64,
    /// The time of the first poll.
    started: Option<i64>,
    progress: ScanProgress,
}

impl Reader {
    /// The milliseconds from the start until row `number` is due. As in Flink, the rows of each second are
    /// due at its start, so a small table is there at once.
    fn due(&self, number: u64) -> i64 {
        i64::try_from((number - self.first) / self.source.rows_per_second)
            .unwrap_or(i64::MAX)
            .saturating_mul(1000)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.nexts.iter().map(|next| format!("stride {} of {}", next % self.stride + 1, self.stride))
    }
}

impl SourceReader for Reader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        let end = self.source.total.unwrap_or(u64::MAX);
        let now = self.job.clock.now();
        let Some(elapsed) = self.started.map(|started| now - started) else {
            self.started = Some(now);
            return Ok(SourceEvent::SplitsAdded((0..).map(SplitId).zip(self.names()).collect()));
        };
        let furthest_behind = self.nexts.iter().copied().zip(0..).min();
        let Some((next, split)) = furthest_behind.filter(|(next, _)| *next < end) else {
            return Ok(SourceEvent::Finished);
        };
        if let Ok(wait @ 1..) = u64::try_from(self.due(next).saturating_sub(elapsed)) {
            std::thread::sleep(timeout.min(Duration::from_millis(wait)));
            return Ok(SourceEvent::Pending);
        }
        let due = ((elapsed / 1000).unsigned_abs() + 1)
            .saturating_mul(self.source.rows_per_second)
            .saturating_add(self.first)
            .min(end);
        let len =
            (due - next).div_ceil(self.stride).min(self.source.max_batch).min(self.job.batch_size as u64);
        let numbers = RowNumbers { first: next, step: self.stride, len };
        self.source.rows.fill(&mut self.table.children, numbers, now, &mut self.rng)?;
        self.progress.advance(len);
        self.nexts[split] = next.saturating_add(len * self.stride);
        let rows = record_batch(self.schema.clone(), self.table.finish_fields(len as usize)?, len as usize)?;
        Ok(SourceEvent::Rows(SplitId(split), rows.into()))
    }

    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        Ok(self.names().zip(self.nexts.iter().map(u64::to_string)).collect())
    }

    /// The rows that were due in earlier seconds. A table with an end reports its progress instead.
    fn lag(&mut self) -> Vec<(SplitId, u64)> {
        let (Some(started), None) = (self.started, self.source.total) else { return Vec::new() };
        let seconds = u64::try_from((self.job.clock.now() - started) / 1000).unwrap_or(0);
        let overdue = seconds.saturating_mul(self.source.rows_per_second).saturating_add(self.first);
        let lags = self.nexts.iter().map(|next| overdue.saturating_sub(*next).div_ceil(self.stride));
        (0..).map(SplitId).zip(lags).collect()
    }
}

/// The share of NULLs among the values of the type `ty` that have these options.
pub(crate) fn null_rate(options: &OptionReader<'_>, ty: &LogicalType) -> Result<f64> {
    let null_rate = options.get(&NULL_RATE)?;
    if null_rate > 0.0 && !ty.nullable {
        let key = options.full_key(NULL_RATE.key);
        return Err(Error::invalid_option(format!("`{key}` is above zero, but the field is NOT NULL")));
    }
    Ok(null_rate)
}
