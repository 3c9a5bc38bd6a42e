//! Why is there no output? Finds the split whose watermark keeps an operator waiting.
//!
//! An operator's watermark is the least of those of the splits upstream that are not idle. So if it stands still,
//! the least of these is to blame, and how that split has behaved tells what would help.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use crate::graph::{JobGraph, JobGraphExt, NodeId, TransformationKind};
use crate::operators::{END_OF_TIME, START_OF_TIME};
use crate::task::metrics::Counters;
use crate::task::watermarks::SplitState;
use crate::time::{TimeZone, millis};

/// A reader that has not looked at its splits for so many milliseconds is blocked. It does so several times a second.
const READER_ABSENCE: i64 = 1500;

/// The milliseconds of 1970, where any time of this century lands if its seconds are read as milliseconds.
const FIRST_YEAR: std::ops::Range<i64> = 0..365 * 24 * 3_600_000;

const IDLE_TIMEOUT: &str = "table.exec.source.idle-timeout";

/// An operator that holds results back for a watermark that has stopped. It displays as a sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stall {
    /// The name of the operator.
    pub operator: String,
    /// The name of the source that holds the watermark back.
    pub source: String,
    /// Its table.
    pub table: String,
    /// The partition or file that does, unless the source is between files.
    pub split: Option<String>,
    /// How many more splits stand where that one does.
    pub other_splits: usize,
    /// Where the watermark stands, unless there has been none.
    pub watermark: Option<i64>,
    /// Since when, in milliseconds since the epoch.
    pub since: i64,
    /// What the split is doing.
    pub cause: StallCause,
    /// The zones in which `since` and the watermark are shown.
    zone: TimeZone,
    watermark_zone: TimeZone,
}

/// Why a watermark stands still.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StallCause {
    /// The split has no rows, while others are ahead of it.
    SilentSplit {
        /// The timeout that will release it, if its table has one.
        idle_timeout: Option<Duration>,
    },
    /// No rows come, and no split is far enough ahead to release a result.
    NoRows,
    /// Rows come, but none with a later time.
    NoLaterRows,
    /// The split is not being read, though it may have rows.
    Unread,
}

/// The stalls that have lasted for `patience`, each for the first operator that it affects.
pub(super) fn stalls(
    graph: &JobGraph,
    counters: &[Arc<Counters>],
    now: i64,
    patience: Duration,
    zone: TimeZone,
) -> Vec<Stall> {
    let mut found: Vec<Stall> = Vec::new();
    for (index, (node, sources)) in graph.nodes().iter().zip(graph.sources_upstream()).enumerate() {
        let is_waiting = matches!(&node.kind, TransformationKind::Operator(spec) if spec.waits_for_watermark())
            && due(&counters[index]) < END_OF_TIME;
        if let Some(stall) =
            is_waiting.then(|| stall_of(graph, counters, index, &sources, now, patience, zone)).flatten()
            && !found.iter().any(|known| (&known.source, &known.split) == (&stall.source, &stall.split))
        {
            found.push(stall);
        }
    }
    found
}

/// No watermark before this releases any of the operator's results.
fn due(operator: &Counters) -> i64 {
    operator.instances.lock().iter().map(|instance| instance.due()).min().unwrap_or(END_OF_TIME)
}

fn stall_of(
    graph: &JobGraph,
    counters: &[Arc<Counters>],
    operator: usize,
    sources: &BTreeSet<NodeId>,
    now: i64,
    patience: Duration,
    zone: TimeZone,
) -> Option<Stall> {
    let mut splits: Vec<(NodeId, SplitState)> = Vec::new();
    for &source in sources {
        for reader in counters[source.0].instances.lock().iter().filter(|it| it.watermark() != END_OF_TIME) {
            splits.extend(reader.splits.lock().iter().map(|split| (source, split.clone())));
        }
    }
    let active = || splits.iter().filter(|(_, split)| !split.is_idle);
    let (source, holder) = active()
        .min_by_key(|(_, split)| split.watermark)
        .or_else(|| splits.iter().max_by_key(|(_, split)| split.watermark))?;
    let overdue = now.saturating_sub(millis(patience));
    let is_silent = holder.last_active <= overdue;
    if holder.moved_at > overdue {
        return None;
    }
    let TransformationKind::Source(spec) = &graph.nodes()[source.0].kind else { return None };
    // Going on without the holder helps only if another split still has rows, or has already come far enough.
    let due = due(&counters[operator]);
    let leads = |split: &SplitState| {
        split.watermark > holder.watermark && (split.last_active > overdue || split.watermark >= due)
    };
    let cause = match splits.iter().any(|(_, split)| leads(split)) {
        _ if now - holder.surveyed_at > READER_ABSENCE || (is_silent && holder.is_behind) => {
            StallCause::Unread
        }
        _ if !is_silent => StallCause::NoLaterRows,
        true => StallCause::SilentSplit { idle_timeout: spec.watermark.as_ref()?.idle_timeout },
        false => StallCause::NoRows,
    };
    let name = &graph.nodes()[source.0].name;
    Some(Stall {
        operator: graph.nodes()[operator].name.clone(),
        source: name.clone(),
        table: graph.caption(*source).table.as_ref().unwrap_or(name).clone(),
        split: holder.name.clone(),
        other_splits: active()
            .filter(|(_, split)| split.watermark == holder.watermark)
            .count()
            .saturating_sub(1),
        watermark: Some(holder.watermark).filter(|watermark| *watermark != START_OF_TIME),
        since: if is_silent { holder.last_active } else { holder.moved_at },
        cause,
        zone,
        watermark_zone: if spec.has_instants_for_time() { zone } else { TimeZone::UTC },
    })
}

impl Stall {
    /// What would release the watermark.
    pub fn remedy(&self) -> String {
        match self.watermark.is_some_and(|watermark| FIRST_YEAR.contains(&watermark)) {
            true => format!(
                "the watermark is in 1970, so check the unit of the time column, whose seconds may have been read as \
                 milliseconds; otherwise, {}",
                self.remedy_for_cause()
            ),
            false => self.remedy_for_cause(),
        }
    }

    fn remedy_for_cause(&self) -> String {
        match self.cause {
            StallCause::SilentSplit { idle_timeout: None } => {
                format!(
                    "SET '{IDLE_TIMEOUT}' = '1 min' lets the watermark go on without a partition that is silent for so long"
                )
            }
            StallCause::SilentSplit { idle_timeout: Some(timeout) } => format!(
                "the watermark goes on without it after {} s of silence; a lower '{IDLE_TIMEOUT}' shortens that",
                timeout.as_secs_f64()
            ),
            StallCause::NoRows => format!(
                "only a row with a later time moves the watermark, whatever '{IDLE_TIMEOUT}' is; for results by the \
                 clock, use a PROCTIME() column"
            ),
            StallCause::Unread => {
                "look for back-pressure from a slow sink; or on Kafka, for a broker that is down or a transaction that is \
                 still open"
                    .to_owned()
            }
            StallCause::NoLaterRows => {
                "check the column in WATERMARK FOR: its unit, and whether a row from the future \
                 has made the others late"
                    .to_owned()
            }
        }
    }
}

impl Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} waits for the watermark, which ", self.operator)?;
        match self.watermark {
            Some(watermark) => write!(f, "stands at {}: ", self.watermark_zone.show(watermark, "%F %T%.3f"))?,
            None => f.write_str("has yet to start: ")?,
        }
        if let Some(split) = &self.split {
            write!(f, "partition `{split}` of ")?;
        }
        let table = &self.table;
        let since = self.zone.show(self.since, "%F %T");
        match self.cause {
            StallCause::NoLaterRows => {
                write!(f, "table `{table}` has had rows, but none later, since {since}")?
            }
            StallCause::Unread => write!(f, "table `{table}` has not been read since {since}")?,
            _ => write!(f, "table `{table}` has had no rows since {since}")?,
        }
        match self.other_splits {
            0 => Ok(()),
            1 => f.write_str(", and one more partition is as far behind"),
            others => write!(f, ", and {others} more partitions are as far behind"),
        }
    }
}
