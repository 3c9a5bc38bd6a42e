//! Reading again what an earlier scan has read, for a job that is rebuilt.

use std::collections::BTreeMap;

use itertools::Itertools;
use tamias_runtime::internal::connector::{ReplayScope, history_is_gone};
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::{Error, Result};

use super::offsets::{ReplayStart, Split, saved_partitions};
use crate::kafka::KafkaTable;
use crate::kafka::client::Consumer;
use crate::kafka::topics::Partition;

const START_AFRESH: &str =
    "run the job once with -Dtamias.checkpointing.start-afresh=true, into tables that are empty";

const USE_WHAT_IS_LEFT: &str = "to rebuild from the messages that are left, give the table 'scan.startup.mode' = 'timestamp' \
    and the 'scan.startup.timestamp-millis' to start at";

/// What to read of the `listed` partitions to get as far as `until`. `positions` are those of a replay that was cut short.
///
/// A partition that the earlier scan did not have is left for later, unless `scope` asks for it.
pub(super) fn splits_until(
    table: &KafkaTable,
    consumer: &Consumer,
    listed: &[Partition],
    until: &BTreeMap<String, String>,
    scope: ReplayScope,
    positions: Option<&BTreeMap<String, String>>,
) -> Result<Vec<Split>> {
    let bounds = &table.source.bounds;
    let (partitions, ends): (Vec<_>, Vec<_>) =
        saved_partitions(table, until)?.into_iter().sorted_by_key(|it| it.0.clone()).unzip();
    let to_present_end = |split: Split| Split { end: split.end.or(Some(split.latest)), ..split };
    if until.is_empty() || (partitions.is_empty() && scope != ReplayScope::AsRead) {
        return Ok(bounds
            .splits(table, consumer, listed, positions)?
            .into_iter()
            .map(to_present_end)
            .collect());
    }
    let use_what_is_left = if table.layout.is_upsert { START_AFRESH } else { USE_WHAT_IS_LEFT };
    let gone = |cause: String, remedy| history_is_gone(&table.name, &cause, remedy);
    if let Some(partition) = partitions.iter().find(|partition| listed.binary_search(partition).is_err()) {
        let remedy = "to do without a topic, leave it out of `topic` or `topic-pattern`";
        return Err(gone(format!("Kafka does not list {}", partition.describe()), remedy));
    }
    let starts = bounds.replay_starts(table, consumer, &partitions, until)?;
    let none = BTreeMap::new();
    let positions = Some(positions.unwrap_or(&none));
    let mut splits = bounds.splits(table, consumer, &partitions, positions)?;
    let mut is_cut = false;
    for ((split, start), end) in splits.iter_mut().zip(starts).zip(ends) {
        let partition = split.partition.describe();
        split.end = Some(end.next);
        // A partition that this replay has begun keeps its place.
        if let Some((_, entry)) = &mut split.start {
            is_cut |= matches!(start, ReplayStart::Chosen(offset) if offset == split.earliest && offset > 0);
            let (ReplayStart::Recorded(offset) | ReplayStart::Chosen(offset)) = start else {
                let cause = format!("the checkpoint does not say where the job began in {partition}");
                return Err(gone(cause, use_what_is_left));
            };
            if offset > end.next.max(split.earliest) {
                return Err(Error::invalid_option(format!(
                    "table `{}` starts at offset {offset} of {partition}, and a rebuild cannot start beyond the job's {}",
                    table.name, end.next
                ))
                .help(format!("choose an earlier start; or {START_AFRESH}")));
            }
            split.next = offset;
            *entry = offset.to_string();
        }
        if end.next > split.latest {
            let cause = format!("{partition} ends at offset {}, before the job's {}", split.latest, end.next);
            return Err(gone(cause, START_AFRESH));
        }
        if split.next < split.earliest.min(end.next) {
            let cause = format!(
                "{partition} begins at offset {} now, and the job needs it from {}",
                split.earliest, split.next
            );
            return Err(gone(cause, use_what_is_left));
        }
    }
    if is_cut {
        warn(format!(
            "table `{}` is read from the oldest messages that Kafka still has; the rebuild knows none before",
            table.name
        ));
    }
    if scope != ReplayScope::AsRead {
        let is_of_new_topic = |new: &&Partition| partitions.iter().all(|old| old.topic != new.topic);
        let new = listed.iter().filter(is_of_new_topic).cloned().collect_vec();
        splits.extend(bounds.splits(table, consumer, &new, positions)?.into_iter().map(to_present_end));
    }
    Ok(splits)
}
