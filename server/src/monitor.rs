//! Samples the running jobs once a second, to compute their rates and to warn of a watermark that has stopped.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tamias_table_api::internal::JobClientExt;
pub use tamias_table_api::internal::is_live;
use tamias_table_api::{Engine, JobClient, NodeMetrics, NodeOutline, StallCause};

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
    samples_by_run: Arc<Mutex<HashMap<RunKey, RunSamples>>>,
}

/// How much a job has done, and how fast it is going.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Activity {
    /// How long the job has run.
    pub elapsed: Duration,
    /// The rows that its sources have read.
    pub rows_read: u64,
    /// The rows that its sinks have taken, without those that have been discarded.
    pub rows_written: u64,
    /// The rows read in a second: lately, or over the job's whole life once it has ended.
    pub read_per_second: f64,
    /// The rows written in a second, over the same time.
    pub written_per_second: f64,
}

/// A job as it is now, with its rates.
pub(crate) struct Observation {
    /// Its operators. A job that is not loaded has none.
    pub(crate) nodes: Vec<NodeObservation>,
    pub(crate) total: RowCounts,
    /// Its rows per second: lately, or over its whole life once it has ended.
    pub(crate) throughput: RowCounts,
    /// The time that the operators' rates are taken over.
    pub(crate) window: Duration,
}

/// One operator of an [`Observation`].
pub(crate) struct NodeObservation {
    pub(crate) outline: NodeOutline,
    pub(crate) metrics: NodeMetrics,
    /// All of these are zero once the job has ended.
    pub(crate) rates: Rates,
}

/// Tells the runs of jobs apart. A job that is started again may keep its id, but not its start time.
#[derive(PartialEq, Eq, Hash)]
struct RunKey {
    id: String,
    start_time: i64,
}

#[derive(Default)]
struct RunSamples {
    /// The latest samples, oldest first. No counter is less in one than in the one before.
    samples: VecDeque<Sample>,
    chart: VecDeque<(i64, RowCounts)>,
    /// When each stalled watermark was last warned of.
    warned: HashMap<StallKey, Instant>,
}

/// The counters of a job at one time.
#[derive(Clone, Default)]
struct Sample {
    time: i64,
    rows: RowCounts,
    nodes: Vec<NodeSample>,
}

#[derive(Clone, Copy, Default)]
struct NodeSample {
    rows_in: u64,
    rows_out: u64,
    blocked: Duration,
    busy: Duration,
    lag: u64,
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
    /// The part of the time in which they were busy.
    pub(crate) busy: f64,
    /// For a source, the lesser of its lags at the start and at the end of those seconds.
    pub(crate) lasting_lag: u64,
}

impl Monitor {
    /// Starts a thread that samples the jobs of `engine` for as long as the process runs.
    pub fn start(engine: Engine) -> Self {
        let monitor = Self { samples_by_run: Arc::default() };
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
        let Observation { total, throughput, .. } = self.observe(job);
        Activity {
            elapsed: Duration::from_millis(duration(job).max(0) as u64),
            rows_read: total.read as u64,
            rows_written: total.written as u64,
            read_per_second: throughput.read,
            written_per_second: throughput.written,
        }
    }

    pub(crate) fn observe(&self, job: &JobClient) -> Observation {
        let outline = job.outline();
        let metrics = job.metrics();
        let present = Sample::new(job, &outline, &metrics);
        let mut total = present.rows;
        total.written -= metrics.iter().map(|node| node.rows_discarded as f64).sum::<f64>();
        let is_live = is_live(job);
        let sampled = self.samples_by_run.lock().get(&RunKey::of(job)).and_then(RunSamples::window);
        let (first, last) = match sampled {
            Some((first, last)) if is_live && present.follows(&last) => (first, last),
            _ => (Sample::at_start_of(job), present),
        };
        let nodes = outline.into_iter().zip(metrics).enumerate().map(|(index, (outline, metrics))| {
            let rates =
                if is_live { last.rates_since(&first, index, outline.parallelism) } else { Rates::default() };
            NodeObservation { outline, metrics, rates }
        });
        let throughput =
            if is_live { last.throughput_since(&first) } else { total.per_second(duration(job)) };
        let window = Duration::from_millis((last.time - first.time).max(0) as u64);
        Observation { nodes: nodes.collect(), total, throughput, window }
    }

    /// The time and the job's throughput at each of the latest samples.
    pub(crate) fn chart(&self, job: &JobClient) -> Vec<(i64, RowCounts)> {
        let all = self.samples_by_run.lock();
        all.get(&RunKey::of(job)).map(|run| run.chart.iter().copied().collect()).unwrap_or_default()
    }

    /// Drops the samples of all jobs but the `live` ones and the last few that have `ended`, whose pages keep their charts.
    fn forget(&self, live: &[JobClient], ended: &[JobClient]) {
        let mut all = self.samples_by_run.lock();
        if all.len() <= live.len() + ENDED_CHARTS {
            return;
        }
        let mut known: Vec<_> = ended.iter().filter(|job| all.contains_key(&RunKey::of(job))).collect();
        known.sort_by_cached_key(|job| job.history().end_time);
        let kept: HashSet<_> =
            known.into_iter().rev().take(ENDED_CHARTS).chain(live).map(RunKey::of).collect();
        all.retain(|key, _| kept.contains(key));
    }

    fn sample(&self, job: &JobClient) {
        let sample = Sample::new(job, &job.outline(), &job.metrics());
        let mut stalls = if job.is_rebuilding() { Vec::new() } else { job.stalls() };
        let mut all = self.samples_by_run.lock();
        let run = all.entry(RunKey::of(job)).or_default();
        run.add(sample, &Sample::at_start_of(job));
        run.warned.retain(|_, time| time.elapsed() < WARNING_PAUSE);
        stalls.retain(|stall| {
            let key =
                StallKey { source: stall.source.clone(), split: stall.split.clone(), cause: stall.cause };
            !run.warned.contains_key(&key) && run.warned.insert(key, Instant::now()).is_none()
        });
        drop(all);
        for stall in stalls {
            tracing::warn!("job `{}`: {stall}; {}", job.name(), stall.remedy());
        }
    }
}

impl RunKey {
    fn of(job: &JobClient) -> Self {
        Self { id: job.id().to_owned(), start_time: job.start_time() }
    }
}

impl RunSamples {
    /// Adds a sample, and a point to the chart. The rate of the first is taken since the job's `start`.
    fn add(&mut self, sample: Sample, start: &Sample) {
        if self.samples.back().is_some_and(|last| !sample.follows(last)) {
            self.samples.clear();
        }
        if self.samples.len() == RATE_WINDOW {
            self.samples.pop_front();
        }
        if self.chart.len() == CHART_LENGTH {
            self.chart.pop_front();
        }
        self.chart.push_back((sample.time, sample.throughput_since(self.samples.front().unwrap_or(start))));
        self.samples.push_back(sample);
    }

    /// The first and the last sample, if there are several. They are whole intervals apart, and so have as many of a source's
    /// bursts between them each time.
    fn window(&self) -> Option<(Sample, Sample)> {
        if self.samples.len() < 2 {
            return None;
        }
        self.samples.front().cloned().zip(self.samples.back().cloned())
    }
}

impl Sample {
    fn new(job: &JobClient, outline: &[NodeOutline], metrics: &[NodeMetrics]) -> Self {
        let node = |node: &NodeMetrics| NodeSample {
            rows_in: node.rows_in,
            rows_out: node.rows_out,
            blocked: node.blocked,
            busy: node.busy,
            lag: node.lag.values().sum(),
        };
        Self {
            time: now(),
            rows: RowCounts::of(job, outline, metrics),
            nodes: metrics.iter().map(node).collect(),
        }
    }

    fn at_start_of(job: &JobClient) -> Self {
        Self { time: job.start_time(), ..Self::default() }
    }

    /// Whether its counters have gone on from those of `earlier`, rather than started again.
    fn follows(&self, earlier: &Self) -> bool {
        let has_grown = |(node, earlier): (&NodeSample, &NodeSample)| {
            node.rows_in >= earlier.rows_in && node.busy >= earlier.busy
        };
        self.nodes.len() == earlier.nodes.len() && self.nodes.iter().zip(&earlier.nodes).all(has_grown)
    }

    fn throughput_since(&self, first: &Self) -> RowCounts {
        let rows = RowCounts {
            read: self.rows.read - first.rows.read,
            written: self.rows.written - first.rows.written,
        };
        rows.per_second(self.time - first.time)
    }

    /// The rates of the operator at `index`, which has `parallelism` instances.
    fn rates_since(&self, first: &Self, index: usize, parallelism: usize) -> Rates {
        let seconds = (self.time - first.time).max(1) as f64 / 1000.0;
        let [last, first] = [self, first].map(|sample| sample.nodes.get(index).copied().unwrap_or_default());
        let share = |time: Duration| (time.as_secs_f64() / seconds / parallelism.max(1) as f64).min(1.0);
        Rates {
            rows_in: last.rows_in.saturating_sub(first.rows_in) as f64 / seconds,
            rows_out: last.rows_out.saturating_sub(first.rows_out) as f64 / seconds,
            blocked: share(last.blocked.saturating_sub(first.blocked)),
            busy: share(last.busy.saturating_sub(first.busy)),
            lasting_lag: last.lag.min(first.lag),
        }
    }
}

impl RowCounts {
    /// The rows that the job's tables have given, and all that its sinks have taken, whether or not they have published them.
    pub(crate) fn of(job: &JobClient, outline: &[NodeOutline], metrics: &[NodeMetrics]) -> Self {
        let rows_into = |is_wanted: fn(&NodeOutline) -> bool| -> u64 {
            outline
                .iter()
                .zip(metrics)
                .filter(|(node, _)| is_wanted(node))
                .map(|(_, node)| node.rows_in)
                .sum()
        };
        // The sources in the graph of a batch job give its results.
        let read = if job.is_batch() {
            job.scanned_rows().values().sum()
        } else {
            rows_into(|node| node.inputs.is_empty())
        };
        Self { read: read as f64, written: rows_into(|node| node.is_sink) as f64 }
    }

    fn per_second(self, millis: i64) -> Self {
        let seconds = millis.max(1) as f64 / 1000.0;
        Self { read: self.read / seconds, written: self.written / seconds }
    }
}

/// How long `job` has run, in milliseconds.
pub(crate) fn duration(job: &JobClient) -> i64 {
    job.history().end_time.unwrap_or_else(now) - job.start_time()
}

/// Milliseconds since the epoch.
pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sample of one operator that has read and written so many `rows`, with a millisecond of work for each.
    fn sample(second: i64, rows: u64) -> Sample {
        let node = NodeSample { rows_in: rows, busy: Duration::from_millis(rows), ..NodeSample::default() };
        Sample {
            time: 1000 * second,
            rows: RowCounts { read: rows as f64, written: rows as f64 },
            nodes: vec![node],
        }
    }

    #[test]
    fn rates_are_taken_over_the_latest_samples_and_shared_among_instances() {
        let mut run = RunSamples::default();
        for (second, rows) in (1..).zip([10, 1000, 1500, 2000, 2500]) {
            run.add(sample(second, rows), &Sample::default());
        }
        let (first, last) = run.window().unwrap();
        let rates = last.rates_since(&first, 0, 2);
        assert_eq!((rates.rows_in, rates.busy), (500.0, 0.25));
    }

    #[test]
    fn counters_that_start_again_give_no_negative_rate() {
        let mut run = RunSamples::default();
        for (second, rows) in (1..).zip([100, 200, 30, 80]) {
            run.add(sample(second, rows), &Sample::default());
        }
        let chart: Vec<f64> = run.chart.iter().map(|(_, rate)| rate.read).collect();
        assert_eq!(chart, [100.0, 100.0, 10.0, 50.0]);
    }
}
