//! Whether a running job keeps up with its input, and which operator holds it back.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tamias_table_api::internal::JobClientExt;
use tamias_table_api::{JobClient, JobStatus};

use crate::monitor::{NodeObservation, Observation, now};

/// The least time over which rates say anything. Every job is busy while it starts.
const LEAST_WINDOW: Duration = Duration::from_millis(1500);

/// The part of the time from which a chain that is busy has nothing to spare.
const SATURATED: f64 = 0.85;

/// The part of the time from which a chain that waits for the next one is held back by it.
const HELD_BACK: f64 = 0.5;

/// A lag is a backlog if it lasts, and would take so many seconds to read.
const BEHIND_SECONDS: f64 = 2.0;

/// A source that reads a database's log is behind from this delay on.
const BEHIND_DELAY: Duration = Duration::from_secs(10);

/// A checkpoint is overdue after two intervals and this much more.
const CHECKPOINT_GRACE: Duration = Duration::from_secs(10);

/// The signs of trouble in a job. One that is not running has none.
#[derive(Default)]
pub(super) struct Health<'a> {
    bottleneck: Option<&'a NodeObservation>,
    /// The greatest part of the time for which any chain waits for the next.
    back_pressure: f64,
    /// The records that its sources have yet to read, if any can tell.
    lag: Option<u64>,
    /// The greatest delay of its sources that read a database's log.
    delay: Option<Duration>,
    /// Whether an unbounded source does not keep up.
    is_behind: bool,
    /// For how long no checkpoint has been completed, if one is overdue.
    checkpoint_overdue: Option<Duration>,
    /// Whether a watermark has stopped.
    is_stalled: bool,
}

/// What the search for a bottleneck needs of an operator. Operators are given by their position.
struct Load {
    /// The first operator of its chain.
    chain: usize,
    inputs: Vec<usize>,
    busy: f64,
    /// The part of the time for which it waits for a channel.
    blocked: f64,
    parallelism: usize,
    /// Whether it is a source whose lag lasts, and would take a while to read.
    has_backlog: bool,
}

impl<'a> Health<'a> {
    pub(super) fn of(job: &JobClient, observation: &'a Observation) -> Self {
        if job.status() != JobStatus::Running {
            return Self::default();
        }
        let nodes = &observation.nodes;
        let loads: Vec<Load> = if observation.window >= LEAST_WINDOW {
            nodes.iter().map(Load::of).collect()
        } else {
            Vec::new()
        };
        let lags = nodes.iter().flat_map(|node| node.metrics.lag.values().copied());
        let delay = nodes.iter().filter_map(|node| Some(node.metrics.capture?.delay)).max();
        let is_behind =
            !overrun_sources(&loads).is_empty() || delay.is_some_and(|delay| delay >= BEHIND_DELAY);
        Self {
            bottleneck: bottleneck(&loads).map(|index| &nodes[index]),
            back_pressure: by_chain(&loads, |load| load.blocked).into_values().fold(0.0, f64::max).min(1.0),
            lag: lags.reduce(u64::saturating_add),
            delay,
            is_behind: !job.is_bounded() && is_behind,
            checkpoint_overdue: checkpoint_overdue(job),
            is_stalled: !job.stalls().is_empty(),
        }
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "bottleneck": self.bottleneck.map(|node| json!({ "name": node.outline.name, "busy": node.rates.busy })),
            "backPressure": self.back_pressure,
            "lag": self.lag,
            "delayMillis": self.delay.map(|delay| delay.as_millis() as u64),
            "isBehind": self.is_behind,
            "checkpointOverdueMillis": self.checkpoint_overdue.map(|time| time.as_millis() as u64),
            "isStalled": self.is_stalled,
        })
    }
}

impl Load {
    fn of(NodeObservation { outline, rates, .. }: &NodeObservation) -> Self {
        Self {
            chain: outline.chain,
            inputs: outline.inputs.iter().map(|(from, _)| *from).collect(),
            busy: rates.busy,
            parallelism: outline.parallelism,
            has_backlog: rates.lasting_lag as f64 > rates.rows_in * BEHIND_SECONDS,
            // A sink counts as blocked while it writes, which is its work.
            blocked: if outline.is_sink { 0.0 } else { rates.blocked },
        }
    }
}

/// The busiest operator in the chains that limit the job, if any does.
///
/// A chain limits the job if it is busy nearly all the time. It also does if it holds its input back without being held back
/// itself: when one key has most of the rows, only one of its instances is that busy.
fn bottleneck(loads: &[Load]) -> Option<usize> {
    let busy = by_chain(loads, |load| load.busy);
    let blocked = by_chain(loads, |load| load.blocked);
    let overrun = overrun_sources(loads);
    let is_limit = |chain: usize| {
        let holds_input_back = overrun.contains(&chain)
            || loads[chain].inputs.iter().any(|&input| loads[input].blocked >= HELD_BACK);
        busy[&chain] >= SATURATED || (holds_input_back && blocked[&chain] < busy[&chain])
    };
    let candidates = loads.iter().enumerate().filter(|(_, load)| is_limit(load.chain));
    candidates.max_by(|(_, a), (_, b)| a.busy.total_cmp(&b.busy)).map(|(index, _)| index)
}

/// The sum of a `share` of the time over the operators of each chain.
fn by_chain(loads: &[Load], share: fn(&Load) -> f64) -> HashMap<usize, f64> {
    let mut sums = HashMap::new();
    for load in loads {
        *sums.entry(load.chain).or_default() += share(load);
    }
    sums
}

/// The sources that have a backlog although one of their readers may be occupied. A source that only waits is not to blame for its
/// lag, which it has while a Kafka transaction is open.
fn overrun_sources(loads: &[Load]) -> Vec<usize> {
    let occupied = by_chain(loads, |load| (load.busy + load.blocked) * load.parallelism as f64);
    let sources = loads.iter().filter(|load| load.has_backlog && occupied[&load.chain] >= HELD_BACK);
    sources.map(|load| load.chain).collect()
}

fn checkpoint_overdue(job: &JobClient) -> Option<Duration> {
    let interval = job.checkpoint_interval()?;
    let last = job.latest_checkpoint().map_or(job.start_time(), |checkpoint| checkpoint.end_time);
    let elapsed = Duration::from_millis((now() - last).max(0) as u64);
    (elapsed > interval.saturating_mul(2).saturating_add(CHECKPOINT_GRACE)).then_some(elapsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bottleneck in a line of operators, each given by its chain and the parts of the time that it is busy and blocked.
    fn bottleneck_of(line: &[(usize, f64, f64)]) -> Option<usize> {
        let load = |(index, &(chain, busy, blocked)): (usize, _)| Load {
            chain,
            inputs: Vec::from_iter(index.checked_sub(1)),
            busy,
            blocked,
            parallelism: 1,
            has_backlog: false,
        };
        bottleneck(&line.iter().enumerate().map(load).collect::<Vec<_>>())
    }

    #[test]
    fn a_job_with_time_to_spare_has_no_bottleneck() {
        assert_eq!(bottleneck_of(&[(0, 0.2, 0.0), (0, 0.4, 0.1), (2, 0.6, 0.0)]), None);
    }

    #[test]
    fn a_chain_is_saturated_by_all_its_operators_together() {
        assert_eq!(bottleneck_of(&[(0, 0.3, 0.0), (0, 0.4, 0.0), (0, 0.3, 0.0)]), Some(1));
    }

    #[test]
    fn a_chain_that_only_passes_back_pressure_on_is_not_blamed() {
        assert_eq!(bottleneck_of(&[(0, 0.1, 0.9), (1, 0.4, 0.6), (2, 0.3, 0.0)]), Some(2));
    }

    #[test]
    fn a_backlog_counts_against_a_source_only_if_a_reader_is_occupied() {
        let source = |busy| {
            [Load { chain: 0, inputs: Vec::new(), busy, blocked: 0.0, parallelism: 4, has_backlog: true }]
        };
        assert_eq!((overrun_sources(&source(0.01)), bottleneck(&source(0.01))), (vec![], None));
        assert_eq!((overrun_sources(&source(0.25)), bottleneck(&source(0.25))), (vec![0], Some(0)));
    }

    #[test]
    fn one_busy_instance_of_four_is_found_by_the_back_pressure_before_it() {
        assert_eq!(bottleneck_of(&[(0, 0.3, 0.7), (1, 0.2, 0.0), (1, 0.05, 0.0)]), Some(1));
    }
}
