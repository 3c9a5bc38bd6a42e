//! Reading topics. Each partition is a split, whose position is the offset of its next message.
//!
//! As in Flink, the job shares the partitions out itself and joins no group. A group's offsets are only a place to
//! start from, and a report to the outside.

mod discovery;
mod fetcher;
mod group;
mod offsets;
mod reader;
mod replay;
mod rows;
pub(super) mod sample;

use std::sync::Arc;
use std::time::Duration;

use tamias_runtime::connector::{Acknowledger, JobContext, ScanRequest, SourceReader, TableSource};
use tamias_runtime::internal::ScanRequestExt;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::Field;
use tamias_runtime::{ChangelogMode, Result};

use self::discovery::{Discovery, check_unlisted, list_partitions};
use self::group::GroupOffsets;
use self::offsets::Bounds;
use self::reader::KafkaReader;
use self::replay::splits_until;
use super::KafkaTable;
use super::client::Consumer;

const DISCOVERY_INTERVAL: ConfigOption<Option<Duration>> = ConfigOption {
    key: "scan.topic-partition-discovery.interval",
    default: Some("5 min"),
    parse: parse::duration_or_disabled,
    doc: "How often to look for new topics and partitions. Zero never looks.",
};
const PARALLELISM: ConfigOption<usize> = ConfigOption {
    key: "scan.parallelism",
    default: None,
    parse: parse::positive,
    doc: "The most readers. By default, `parallelism.default`.",
};

pub(super) struct SourceOptions {
    bounds: Bounds,
    discovery_interval: Option<Duration>,
    parallelism: Option<usize>,
}

impl SourceOptions {
    pub(super) fn new(options: &OptionReader<'_>, is_upsert: bool) -> Result<Self> {
        Ok(Self {
            bounds: Bounds::new(options, is_upsert)?,
            discovery_interval: options.get(&DISCOVERY_INTERVAL)?,
            parallelism: options.get_optional(&PARALLELISM)?,
        })
    }
}

pub(super) struct KafkaSource(Arc<KafkaTable>);

impl KafkaSource {
    pub(super) fn new(table: KafkaTable) -> Result<Self> {
        table.source.bounds.check(&table)?;
        Ok(Self(Arc::new(table)))
    }
}

impl TableSource for KafkaSource {
    fn is_bounded(&self) -> bool {
        self.0.source.bounds.has_end()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.0.layout.changelog_mode()
    }

    fn readable_metadata(&self) -> Vec<Field> {
        rows::readable_metadata(&self.0.layout)
    }

    fn supports_projection(&self) -> bool {
        true
    }

    fn parallelism(&self) -> Option<usize> {
        self.0.source.parallelism
    }

    fn can_resume(&self) -> bool {
        true
    }

    fn can_replay(&self) -> bool {
        true
    }

    fn depends_on_start_time(&self) -> bool {
        true
    }

    fn selection(&self) -> Option<String> {
        self.0.layout.value.format.as_text()?.selection()
    }

    /// No reader is without a partition, as it would hold event time back.
    fn open(&self, scan: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let table = &self.0;
        let mut config = table.properties.consumer()?;
        if table.source.bounds.uses_group()
            && let Some(group) = &table.properties.group
        {
            config.set("group.id", group);
        }
        let consumer = Consumer::new(table, &config, &job.cancel)?;
        let partitions = list_partitions(&consumer, &table.topics)?;
        if partitions.is_empty() {
            warn(format!("no topic matches the `topic-pattern` of table `{}`", table.name));
        }
        let saved = scan.positions.clone().unwrap_or_default();
        let positions = scan.positions.as_deref();
        let splits = match &scan.replay_until {
            Some(until) => {
                splits_until(table, &consumer, &partitions, until, scan.replay_scope(), positions)?
            }
            None => {
                check_unlisted(table, &partitions, &saved)?;
                table.source.bounds.warn_of_skipping(table);
                table.source.bounds.splits(table, &consumer, &partitions, positions)?
            }
        };
        let count = scan.parallelism.min(splits.len()).max(1);
        let mut discoveries = match table.source.discovery_interval {
            Some(interval) if !self.is_bounded() && scan.replay_until.is_none() => {
                Discovery::start(table.clone(), partitions, saved, interval, count)?
            }
            _ => Vec::new(),
        };
        let reader = |index: usize| {
            let share = splits.iter().skip(index).step_by(count).cloned().collect();
            Ok(Box::new(KafkaReader::new(table.clone(), scan, job, share, discoveries.pop())?) as _)
        };
        (0..count).map(reader).collect()
    }

    fn open_acknowledger(&self, _job: &JobContext) -> Result<Option<Box<dyn Acknowledger>>> {
        let group = self.0.properties.commits_on_checkpoint.then(|| GroupOffsets::open(&self.0));
        Ok(group.transpose()?.flatten().map(|group| Box::new(group) as _))
    }
}
