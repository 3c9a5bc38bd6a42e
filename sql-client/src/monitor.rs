//! Looks at the running jobs once a second: for their rates, and to warn of a watermark that has stopped.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tamias_table_api::{JobClient, JobStatus, NodeMetrics, StallCause, TableEnvironment};

use crate::units::now;

const INTERVAL: Duration = Duration::from_secs(1);

/// The samples that a rate is taken over. Sources work in bursts, which a single interval would show.
const RATE_WINDOW: usize = 4;

/// The points of a chart.
const CHART_LENGTH: usize = 300;

/// The ended jobs whose charts are kept.
const ENDED_CHARTS: usize = 16;

/// How long a warning is not given again, as a quiet topic would otherwise fill the log.
const WARNING_PAUSE: Duration = Duration::from_secs(600);

/// What has been seen of each job, by its id. Cloning is cheap.
#[derive(Clone, Default)]
pub(crate) struct Monitor(Arc<Mutex<HashMap<String, Series>>>);

#[derive(Default)]
struct Series {
    /// The latest, oldest first.
    samples: VecDeque<(i64, Vec<NodeMetrics>)>,
    chart: VecDeque<(i64, Flow)>,
    warned: HashMap<(String, Option<String>, StallCause), Instant>,
}

/// The rows that a job's sources have read and its sinks have taken: in all, or in a second.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Flow {
    pub(crate) read: f64,
    pub(crate) written: f64,
}

/// An operator's last few seconds.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rates {
    pub(crate) rows_in: f64,
    pub(crate) rows_out: f64,
    /// The part of the time in which its instances were blocked.
    pub(crate) blocked: f64,
}

impl Monitor {
    pub(crate) fn start(tables: TableEnvironment) -> Self {
        let monitor = Self::default();
        let watching = monitor.clone();
        std::thread::spawn(move || {
            let mut due = Instant::now();
            loop {
                due = Instant::now().max(due + INTERVAL);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let (live, ended): (Vec<_>, Vec<_>) = tables.jobs().into_iter().partition(is_live);
                live.iter().for_each(|job| watching.sample(job));
                watching.forget(&ended);
            }
        });
        monitor
    }

    /// For each operator. All are zero once the job has ended.
    pub(crate) fn rates(&self, job: &JobClient) -> Vec<Rates> {
        // Samples are whole intervals apart, and so catch as many of a source's bursts each time.
        let window = self
            .0
            .lock()
            .get(job.id())
            .filter(|series| series.samples.len() > 1)
            .and_then(|series| series.samples.front().cloned().zip(series.samples.back().cloned()));
        let ((start, before), (end, after)) =
            window.unwrap_or_else(|| ((job.start_time(), Vec::new()), (now(), job.metrics())));
        let per_second = if is_live(job) { 1000.0 / (end - start).max(1) as f64 } else { 0.0 };
        let nodes = after.into_iter().zip(job.outline()).enumerate();
        nodes
            .map(|(index, (node, outline))| {
                let rate = |of: fn(&NodeMetrics) -> f64| {
                    (of(&node) - before.get(index).map_or(0.0, of)) * per_second
                };
                Rates {
                    rows_in: rate(|node| node.rows_in as f64),
                    rows_out: rate(|node| node.rows_out as f64),
                    blocked: (rate(|node| node.blocked.as_secs_f64()) / outline.parallelism as f64).min(1.0),
                }
            })
            .collect()
    }

    /// Rows a second: lately, or over its whole life once it has ended.
    pub(crate) fn throughput(&self, job: &JobClient) -> Flow {
        if is_live(job) {
            return Flow::of(job, self.rates(job).iter().map(|rates| rates.rows_in));
        }
        let seconds = duration(job).max(1) as f64 / 1000.0;
        Flow::of(job, job.metrics().iter().map(|node| node.rows_in as f64 / seconds))
    }

    /// Its throughput at each of the last times that it was looked at.
    pub(crate) fn chart(&self, job: &JobClient) -> Vec<(i64, Flow)> {
        self.0.lock().get(job.id()).map(|series| series.chart.iter().copied().collect()).unwrap_or_default()
    }

    /// Drops what has been seen of the jobs that have `ended`, but for the last few, whose pages keep their charts.
    fn forget(&self, ended: &[JobClient]) {
        let mut all = self.0.lock();
        let mut known: Vec<_> = ended.iter().filter(|job| all.contains_key(job.id())).collect();
        known.sort_by_key(|job| job.history().end_time);
        for job in known.iter().rev().skip(ENDED_CHARTS) {
            all.remove(job.id());
        }
    }

    fn sample(&self, job: &JobClient) {
        let sample = (now(), job.metrics());
        push(&mut self.0.lock().entry(job.id().to_owned()).or_default().samples, sample, RATE_WINDOW);
        let (flow, mut stalls, mut all) = (self.throughput(job), job.stalls(), self.0.lock());
        let series = all.entry(job.id().to_owned()).or_default();
        push(&mut series.chart, (now(), flow), CHART_LENGTH);
        series.warned.retain(|_, time| time.elapsed() < WARNING_PAUSE);
        stalls.retain(|stall| {
            let key = (stall.source.clone(), stall.split.clone(), stall.cause);
            !series.warned.contains_key(&key) && series.warned.insert(key, Instant::now()).is_none()
        });
        drop(all);
        for stall in stalls {
            tracing::warn!("job `{}`: {stall}; {}", job.name(), stall.remedy());
        }
    }
}

impl Flow {
    pub(crate) fn total(job: &JobClient) -> Self {
        Self::of(job, job.metrics().iter().map(|node| node.rows_in as f64))
    }

    /// Adds up what the sources and the sinks among the operators have taken in.
    fn of(job: &JobClient, rows_in: impl Iterator<Item = f64>) -> Self {
        let mut flow = Self::default();
        for (node, rows) in job.outline().iter().zip(rows_in) {
            flow.read += if node.inputs.is_empty() { rows } else { 0.0 };
            flow.written += if node.is_sink { rows } else { 0.0 };
        }
        flow
    }
}

pub(crate) fn is_live(job: &JobClient) -> bool {
    matches!(job.status(), JobStatus::Running | JobStatus::Restarting)
}

/// In milliseconds, so far.
pub(crate) fn duration(job: &JobClient) -> i64 {
    job.history().end_time.unwrap_or_else(now) - job.start_time()
}

fn push<T>(latest: &mut VecDeque<T>, item: T, most: usize) {
    if latest.len() == most {
        latest.pop_front();
    }
    latest.push_back(item);
}
