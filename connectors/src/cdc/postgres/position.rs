//! A source's position in the write-ahead log, as checkpoints hold it, and whether a server can go on from there.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tamias_runtime::{Error, Result};

use super::message::Lsn;
use crate::cdc::saved::position_is_lost;
use crate::db::postgres::wire::Wire;

/// The name under which it is saved.
pub(super) const LOG: &str = "log";

/// The transactions whose commits start before `lsn` have been emitted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Position {
    /// The identifier of the cluster, which its standbys share.
    pub(super) system: String,
    /// A standby that is promoted starts a new one.
    pub(super) timeline: u32,
    pub(super) slot: String,
    pub(super) publication: String,
    /// The patterns that select the tables.
    pub(super) patterns: [String; 2],
    pub(super) lsn: Lsn,
    /// The start of the commit of a transaction, and how many of its changes, to any tables, have been followed.
    pub(super) unfinished: Option<(Lsn, u64)>,
}

/// Which log a server has.
pub(super) struct ServerLog {
    pub(super) system: String,
    pub(super) timeline: u32,
    /// Where the log of its own timeline ends, and where it has left each earlier one.
    ends: Vec<(u32, Lsn)>,
}

impl ServerLog {
    /// `wire` is a connection for replication.
    pub(super) fn identify(wire: &mut Wire) -> Result<Self> {
        let unexpected = || Error::bad_data("the server has not said which log it has");
        let row = wire.rows("IDENTIFY_SYSTEM")?.concat();
        let [system, timeline, end, ..] = &row[..] else { return Err(unexpected()) };
        let timeline = timeline.parse().map_err(|_| unexpected())?;
        let mut ends = vec![(timeline, end.parse()?)];
        if timeline > 1 {
            let history =
                wire.rows(&format!("TIMELINE_HISTORY {timeline}"))?.concat().pop().unwrap_or_default();
            let parse = |line: &str| {
                let (timeline, end) = line.split('\t').next_tuple()?;
                timeline.parse().ok().zip(end.parse().ok())
            };
            ends.extend(history.lines().filter_map(parse));
        }
        Ok(Self { system: system.clone(), timeline, ends })
    }
}

impl Position {
    /// Fails unless `slot`, which stands at `confirmed`, has all that follows the position. The server would go on from
    /// wherever the slot stands, and say nothing of what is missing.
    pub(super) fn check(&self, log: &ServerLog, slot: &str, confirmed: Option<Lsn>) -> Result<()> {
        let lost = |cause: String, prevention: &str| Err(position_is_lost(cause, prevention));
        let Self { slot: own, lsn, .. } = self;
        let is_in_log = log.ends.iter().any(|(timeline, end)| *timeline == self.timeline && lsn <= end);
        match confirmed {
            _ if self.system != log.system => {
                lost("the job has read the log of another cluster".to_owned(), "Check `hostname` first")
            }
            _ if own != slot => lost(
                format!(
                    "the job's tables in this database were read through two slots, `{own}` and `{slot}`"
                ),
                "Or give those tables the `hostname` and `username` that they had",
            ),
            None => lost(
                format!("the slot `{slot}`, which has kept the job's log, has gone"),
                "A standby has a slot only if it is told to keep a copy",
            ),
            Some(_) if !is_in_log => lost(
                format!("the job has read the log up to {lsn}, and the server lacks the last of that"),
                "The server has been restored from a backup, or is a standby that was behind",
            ),
            Some(confirmed) if confirmed > *lsn => lost(
                format!(
                    "the job is at position {lsn}, but the slot `{slot}` has been moved on to {confirmed}"
                ),
                "A slot serves one job, and only its last few checkpoints",
            ),
            Some(_) => Ok(()),
        }
    }
}
