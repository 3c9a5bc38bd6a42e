//! Samples the running jobs once a second, to compute their rates and to warn of a watermark that has stopped.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tamias_table_api::{Engine, JobClient, JobStatus, NodeMetrics, StallCause};

const INTERVAL: Duration = Duration::from_secs(1);

/// The number of samples that a rate is taken over. Sources work in bursts, which a single interval would show.
const RATE_WINDOW: usize = 4;

/// The number of points in a chart.
const CHART_LENGTH: usize = 300;

/// The number of ended jobs whose charts are kept.
const ENDED_CHARTS: usize = 16;

/// How long a warning is not given again, as a quiet topic would otherwise fill the log.
const WARNING_PAUSE: Duration = Duration::from_secs(600);

/// Keeps recent samples of each job's metrics. Clones share the samples.
#[derive(Clone)]
pub struct Monitor {
    samples_by_job_id: Arc<Mutex<HashMap<String, JobSamples>>>,
}

/// How much a job has done, and how fast it is going.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Activity {
    /// How long the job has run.
    pub elapsed: Duration,
    /// The rows that its sources have read.
    pub rows_read: u64,
    /// The rows that its sinks have taken.
    pub rows_written: u64,
    /// The rows read in a second: lately, or over the job's whole life once it has ended.
    pub read_per_second: f64,
    /// The rows written in a second, over the same time.
    pub written_per_second: f64,
}

#[derive(Default)]
struct JobSamples {
    /// The latest samples, oldest first.
    samples: VecDeque<Sample>,
    chart: VecDeque<(i64, RowCounts)>,
    /// When each stalled watermark was last warned of.
    warned: HashMap<StallKey, Instant>,
}

/// The metrics of all operators of a job at one time.
#[derive(Clone)]
struct Sample {
    time: i64,
    nodes: Vec<NodeMetrics>,
}

#[derive(PartialEq, Eq, Hash)]
struct StallKey {
    source: String,
    split: Option<String>,
    cause: StallCause,
}

/// The rows that a job's sources have read and its sinks have taken: in all, or in a second.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RowCounts {
    pub(crate) read: f64,
    pub(crate) written: f64,
}

/// An operator's rows per second, over the last few seconds.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rates {
    pub(crate) rows_in: f64,
    pub(crate) rows_out: f64,
    /// The part of the time in which its instances were blocked.
    pub(crate) blocked: f64,
}

impl Monitor {
    /// Starts a thread that samples the jobs of `engine` for as long as the process runs.
    pub fn start(engine: Engine) -> Self {
        let monitor = Self { samples_by_job_id: Arc::default() };
        let watching = monitor.clone();
        std::thread::spawn(move || {
            let mut due = Instant::now();
            loop {
                due = Instant::now().max(due + INTERVAL);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let (live, ended): (Vec<_>, Vec<_>) = engine.jobs().into_iter().partition(is_live);
                for job in &live {
                    watching.sample(job);
                }
                watching.forget(&live, &ended);
            }
        });
        monitor
    }

    /// The totals and rates of `job`.
    pub fn activity(&self, job: &JobClient) -> Activity {
        let total = RowCounts::total(job);
        let rate = self.throughput(job);
        Activity {
            elapsed: Duration::from_millis(duration(job).max(0) as u64),
            rows_read: total.read as u64,
            rows_written: total.written as u64,
            read_per_second: rate.read,
            written_per_second: rate.written,
        }
    }

    /// The rates of each operator. All are zero once the job has ended.
    pub(crate) fn rates(&self, job: &JobClient) -> Vec<Rates> {
        // Samples are whole intervals apart, and so catch as many of a source's bursts each time.
        let window = self
            .samples_by_job_id
            .lock()
            .get(job.id())
            .filter(|series| series.samples.len() > 1)
            .and_then(|series| series.samples.front().cloned().zip(series.samples.back().cloned()));
        let (first, last) = window
            .unwrap_or_else(|| (Sample { time: job.start_time(), nodes: Vec::new() }, Sample::take(job)));
        let per_second = if is_live(job) { 1000.0 / (last.time - first.time).max(1) as f64 } else { 0.0 };
        let nodes = last.nodes.into_iter().zip(job.outline()).enumerate();
        nodes
            .map(|(index, (node, outline))| {
                let rate = |of: fn(&NodeMetrics) -> f64| {
                    (of(&node) - first.nodes.get(index).map_or(0.0, of)) * per_second
                };
                Rates {
                    rows_in: rate(|node| node.rows_in as f64),
                    rows_out: rate(|node| node.rows_out as f64),
                    blocked: (rate(|node| node.blocked.as_secs_f64()) / outline.parallelism as f64).min(1.0),
                }
            })
            .collect()
    }

    /// The job's rows per second: lately, or over its whole life once it has ended.
    pub(crate) fn throughput(&self, job: &JobClient) -> RowCounts {
        if is_live(job) {
            return RowCounts::of(job, self.rates(job).iter().map(|rates| rates.rows_in));
        }
        let seconds = duration(job).max(1) as f64 / 1000.0;
        RowCounts::of(job, job.metrics().iter().map(|node| node.rows_in as f64 / seconds))
    }

    /// The time and the job's throughput at each of the latest samples.
    pub(crate) fn chart(&self, job: &JobClient) -> Vec<(i64, RowCounts)> {
        self.samples_by_job_id
            .lock()
            .get(job.id())
            .map(|series| series.chart.iter().copied().collect())
            .unwrap_or_default()
    }

    /// Drops the samples of all jobs but the `live` ones and the last few that have `ended`, whose pages keep their charts.
    fn forget(&self, live: &[JobClient], ended: &[JobClient]) {
        let mut all = self.samples_by_job_id.lock();
        let mut known: Vec<_> = ended.iter().filter(|job| all.contains_key(job.id())).collect();
        known.sort_by_key(|job| job.history().end_time);
        let kept: Vec<_> =
            known.into_iter().rev().take(ENDED_CHARTS).chain(live).map(JobClient::id).collect();
        all.retain(|id, _| kept.contains(&id.as_str()));
    }

    fn sample(&self, job: &JobClient) {
        let sample = Sample::take(job);
        push(
            &mut self.samples_by_job_id.lock().entry(job.id().to_owned()).or_default().samples,
            sample,
            RATE_WINDOW,
        );
        let throughput = self.throughput(job);
        let mut stalls = if job.is_rebuilding() { Vec::new() } else { job.stalls() };
        let mut all = self.samples_by_job_id.lock();
        let series = all.entry(job.id().to_owned()).or_default();
        push(&mut series.chart, (now(), throughput), CHART_LENGTH);
        series.warned.retain(|_, time| time.elapsed() < WARNING_PAUSE);
        stalls.retain(|stall| {
            let key =
                StallKey { source: stall.source.clone(), split: stall.split.clone(), cause: stall.cause };
            !series.warned.contains_key(&key) && series.warned.insert(key, Instant::now()).is_none()
        });
        drop(all);
        for stall in stalls {
            tracing::warn!("job `{}`: {stall}; {}", job.name(), stall.remedy());
        }
    }
}

impl Sample {
    fn take(job: &JobClient) -> Self {
        Self { time: now(), nodes: job.metrics() }
    }
}

impl RowCounts {
    pub(crate) fn total(job: &JobClient) -> Self {
        Self::of(job, job.metrics().iter().map(|node| node.rows_in as f64))
    }

    /// Adds up what the sources and the sinks among the operators have taken in.
    fn of(job: &JobClient, rows_in: impl Iterator<Item = f64>) -> Self {
        let mut counts = Self::default();
        for (node, rows) in job.outline().iter().zip(rows_in) {
            counts.read += if node.inputs.is_empty() { rows } else { 0.0 };
            counts.written += if node.is_sink { rows } else { 0.0 };
        }
        counts
    }
}

/// Whether `job` is running or about to restart, rather than ended.
pub fn is_live(job: &JobClient) -> bool {
    matches!(job.status(), JobStatus::Running | JobStatus::Restarting)
}

/// How long `job` has run, in milliseconds.
pub(crate) fn duration(job: &JobClient) -> i64 {
    job.history().end_time.unwrap_or_else(now) - job.start_time()
}

/// Milliseconds since the epoch.
pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// Appends `item`, and drops the oldest if there would be more than `most`.
fn push<T>(latest: &mut VecDeque<T>, item: T, most: usize) {
    if latest.len() == most {
        latest.pop_front();
    }
    latest.push_back(item);
}
