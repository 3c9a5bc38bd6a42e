//! Where a scan starts and ends in each partition. Both become numbers at once, so that a checkpoint can keep them.

use std::collections::BTreeMap;

use itertools::Itertools;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::{Error, ErrorKind, Result};

use crate::kafka::KafkaTable;
use crate::kafka::client::Consumer;
use crate::kafka::offset_list::{committed, list, numbers};
use crate::kafka::properties::Reset;
use crate::kafka::topics::Partition;

const STARTUP_MODE: ConfigOption<Mode> = ConfigOption {
    key: "mode",
    default: Some("group-offsets"),
    parse: |text| parse::one_of(text, &[&[("earliest-offset", Mode::Earliest)], &MODES[..]].concat()),
    doc: "Where a job that does not resume starts to read.",
};
const BOUNDED_MODE: ConfigOption<Option<Mode>> = ConfigOption {
    key: "mode",
    default: Some("unbounded"),
    parse: |text| {
        parse::one_of(
            text,
            &[&[("unbounded", None)], &MODES.map(|(name, mode)| (name, Some(mode)))[..]].concat(),
        )
    },
    doc: "Where the table ends.",
};
const MODES: [(&str, Mode); 4] = [
    ("latest-offset", Mode::Latest),
    ("group-offsets", Mode::Group),
    ("timestamp", Mode::Timestamp),
    ("specific-offsets", Mode::Specific),
];
const TIMESTAMP: ConfigOption<i64> = ConfigOption {
    key: "timestamp-millis",
    default: None,
    parse: |text| {
        parse::integer(text).ok().filter(|it| *it >= 0).ok_or_else(|| "milliseconds since 1970".to_owned())
    },
    doc: "For the mode `timestamp`: the place is that of the first message at or after it.",
};
const SPECIFIC_OFFSETS: ConfigOption<BTreeMap<i32, i64>> = ConfigOption {
    key: "specific-offsets",
    default: None,
    parse: |text| {
        let pair = |text: &str| {
            let (partition, offset) = text.split_once(',')?;
            let offset = offset.trim().strip_prefix("offset:")?.parse().ok().filter(|offset| *offset >= 0)?;
            Some((partition.trim().strip_prefix("partition:")?.parse().ok()?, offset))
        };
        let pairs = text.trim().trim_end_matches(';').split(';').map(pair).collect::<Option<_>>();
        pairs.ok_or_else(|| "such as 'partition:0,offset:42;partition:1,offset:300'".to_owned())
    },
    doc: "For the mode `specific-offsets`, such as 'partition:0,offset:42;partition:1,offset:300'.",
};

/// What follows a partition's name in the name of its start. No topic's name has a space.
const FROM: &str = " from ";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Earliest,
    Latest,
    Group,
    Timestamp,
    Specific,
}

/// Where a scan starts, or where it ends.
struct Bound {
    mode: Mode,
    /// The prefix of this bound's options.
    prefix: String,
    timestamp: i64,
    offsets: BTreeMap<i32, i64>,
}

pub(super) struct Bounds {
    start: Bound,
    end: Option<Bound>,
}

/// A partition to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Split {
    pub(super) partition: Partition,
    /// The offset to go on from.
    pub(super) next: i64,
    /// The first offset that is not read.
    pub(super) end: Option<i64>,
    /// The offset of the partition's first message, when the split was made.
    pub(super) earliest: i64,
    /// The offset after the partition's last message, as far as is known.
    pub(super) latest: i64,
    /// For a partition that the job had not read before, the entry by which a rebuild knows where that began.
    pub(super) start: Option<(String, String)>,
}

impl Split {
    pub(super) fn position(&self) -> String {
        self.end.map_or_else(|| self.next.to_string(), |end| format!("{}..{end}", self.next))
    }

    fn parse_position(text: &str) -> Result<Position> {
        let (next, end) = text.split_once("..").map_or((text, None), |(next, end)| (next, Some(end)));
        let numbers = next.parse().ok().zip(end.map(str::parse).transpose().ok());
        numbers.map(|(next, end)| Position { next, end }).ok_or_else(|| {
            Error::new(ErrorKind::Checkpoint, format!("'{text}' is no position in a Kafka partition"))
        })
    }

    pub(super) fn is_finished(&self) -> bool {
        self.end.is_some_and(|end| self.next >= end)
    }
}

/// Where a rebuild starts in a partition.
#[derive(Clone, Copy)]
pub(super) enum ReplayStart {
    /// The job had begun there.
    Recorded(i64),
    /// The table's options say so.
    Chosen(i64),
    Unknown,
}

/// What a checkpoint holds of a partition.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// The offset to go on from.
    pub(super) next: i64,
    /// The first offset that is not read, if the scan is bounded.
    pub(super) end: Option<i64>,
}

/// The table's partitions in a checkpoint, which also has the topics that the table was in before an edit.
pub(super) fn saved_partitions(
    table: &KafkaTable,
    positions: &BTreeMap<String, String>,
) -> Result<Vec<(Partition, Position)>> {
    let mut partitions = Vec::new();
    for (name, position) in positions {
        if let Some(partition) = Partition::from_name(name)
            && table.topics.contains(&partition.topic)?
        {
            partitions.push((partition, Split::parse_position(position)?));
        }
    }
    Ok(partitions)
}

impl Bounds {
    /// `upsert-kafka` must see every key, and so has no choice of its start.
    pub(super) fn new(options: &OptionReader<'_>, is_upsert: bool) -> Result<Self> {
        let startup = options.scoped("scan.startup.");
        let bounded = options.scoped("scan.bounded.");
        let start = match is_upsert {
            true => {
                Bound { mode: Mode::Earliest, prefix: String::new(), timestamp: 0, offsets: BTreeMap::new() }
            }
            false => Bound::new(&startup, startup.get(&STARTUP_MODE)?)?,
        };
        let mode = bounded.get(&BOUNDED_MODE)?;
        let end = Bound::new(&bounded, mode.unwrap_or(Mode::Latest))?;
        Ok(Self { start, end: mode.map(|_| end) })
    }

    pub(super) fn check(&self, table: &KafkaTable) -> Result<()> {
        self.both().try_for_each(|Bound { mode, prefix, .. }| match mode {
            Mode::Group if table.properties.group.is_none() => Err(Error::invalid_option(format!(
                "`{prefix}mode` is 'group-offsets', which needs `properties.group.id`"
            ))
            .help("name the group, or choose another mode, as in 'scan.startup.mode' = 'earliest-offset'")),
            Mode::Specific if table.topics.single().is_none() => Err(Error::invalid_option(format!(
                "`{prefix}specific-offsets` is only for a table of a single topic"
            ))),
            _ => Ok(()),
        })
    }

    pub(super) fn has_end(&self) -> bool {
        self.end.is_some()
    }

    pub(super) fn uses_group(&self) -> bool {
        self.both().any(|bound| matches!(bound.mode, Mode::Group | Mode::Specific))
    }

    /// What to do without an offset. Unless `auto.offset.reset` is set, that depends on the start-up mode, as in Flink.
    pub(super) fn reset(&self, table: &KafkaTable) -> Reset {
        table.properties.reset.unwrap_or(match self.start.mode {
            Mode::Earliest | Mode::Specific => Reset::Earliest,
            Mode::Latest | Mode::Timestamp => Reset::Latest,
            Mode::Group => Reset::Fail,
        })
    }

    /// Warns of a table that is to be read from old messages, but would jump to the end if those were deleted first.
    pub(super) fn warn_of_skipping(&self, table: &KafkaTable) {
        if matches!(self.start.mode, Mode::Earliest | Mode::Specific) && self.reset(table) == Reset::Latest {
            warn(format!(
                "table `{}` has 'properties.auto.offset.reset' = 'latest': if retention deletes a message before it is \
                 read, all the others in its partition are skipped too; leave the option out to go on at the oldest",
                table.name
            ));
        }
    }

    /// What to read of `partitions`. For a scan that resumes from `positions`, any other partition is new and is read
    /// from its beginning.
    pub(super) fn splits(
        &self,
        table: &KafkaTable,
        consumer: &Consumer,
        partitions: &[Partition],
        positions: Option<&BTreeMap<String, String>>,
    ) -> Result<Vec<Split>> {
        let current = PartitionOffsets::new(table, consumer, partitions)?;
        let position = |partition: &Partition| positions?.get(&partition.to_string());
        let saved: Vec<_> = partitions
            .iter()
            .map(|it| position(it).map(|text| Split::parse_position(text)).transpose())
            .try_collect()?;
        let starts = match positions {
            Some(_) => current.earliest.clone(),
            None => current.find(&self.start, self.reset(table))?,
        };
        // The end that an earlier run has found stands, and partitions that have come since are beyond it.
        let earlier = positions.map(|positions| saved_partitions(table, positions)).transpose()?;
        let had_end = earlier.iter().flatten().any(|(_, position)| position.end.is_some());
        let ends = match &self.end {
            Some(end) if !had_end => Some(current.find(end, Reset::Fail)?),
            _ => None,
        };
        let split = |(index, partition): (usize, &Partition)| {
            let Position { next, end: saved_end } =
                saved[index].unwrap_or(Position { next: starts[index], end: None });
            let end = ends.as_ref().map(|ends| ends[index]).or(saved_end).unwrap_or(next);
            Split {
                partition: partition.clone(),
                next,
                end: self.has_end().then_some(end),
                earliest: current.earliest[index],
                latest: current.latest[index],
                start: saved[index].is_none().then(|| (self.start_name(partition), next.to_string())),
            }
        };
        Ok(partitions.iter().enumerate().map(split).collect())
    }

    /// Where a rebuild starts to read `partitions`, which the job has read as far as in `positions`: where the job had started,
    /// unless the table has been given another start since.
    pub(super) fn replay_starts(
        &self,
        table: &KafkaTable,
        consumer: &Consumer,
        partitions: &[Partition],
        positions: &BTreeMap<String, String>,
    ) -> Result<Vec<ReplayStart>> {
        let is_fixed = matches!(self.start.mode, Mode::Earliest | Mode::Timestamp | Mode::Specific);
        let current = PartitionOffsets::new(table, consumer, partitions)?;
        let fixed = is_fixed.then(|| current.find(&self.start, Reset::Earliest)).transpose()?;
        let start = |(index, partition): (usize, &Partition)| {
            let prefix = format!("{partition}{FROM}");
            let for_another_start =
                positions.range(prefix.clone()..).next().filter(|(name, _)| name.starts_with(&prefix));
            let recorded = |text: &String| Ok(ReplayStart::Recorded(Split::parse_position(text)?.next));
            match (positions.get(&self.start_name(partition)), for_another_start, &fixed) {
                (Some(text), ..) | (None, Some((_, text)), None) => recorded(text),
                (None, None, _) if self.start.mode == Mode::Earliest => Ok(ReplayStart::Recorded(0)),
                (None, _, Some(offsets)) => Ok(ReplayStart::Chosen(offsets[index])),
                (None, None, None) => Ok(ReplayStart::Unknown),
            }
        };
        partitions.iter().enumerate().map(start).collect()
    }

    /// The name of the position that has the offset at which the job began to read a partition. Checkpoints hold these
    /// names, so their words never change.
    pub(super) fn start_name(&self, partition: &Partition) -> String {
        let Bound { mode, timestamp, offsets, .. } = &self.start;
        let choice = match (mode, offsets.get(&partition.number)) {
            (Mode::Earliest, _) => "the earliest offset".to_owned(),
            (Mode::Latest, _) => "the latest offset".to_owned(),
            (Mode::Timestamp, _) => format!("timestamp {timestamp}"),
            (Mode::Specific, Some(offset)) => format!("offset {offset}"),
            (Mode::Group | Mode::Specific, _) => "the offset of its group".to_owned(),
        };
        format!("{partition}{FROM}{choice}")
    }

    fn both(&self) -> impl Iterator<Item = &Bound> {
        std::iter::once(&self.start).chain(&self.end)
    }
}

impl Bound {
    /// As in Flink, the options of other modes may stay while a hint changes the mode.
    fn new(options: &OptionReader<'_>, mode: Mode) -> Result<Self> {
        let timestamp = options.get_optional(&TIMESTAMP)?;
        let offsets = options.get_optional(&SPECIFIC_OFFSETS)?;
        Ok(Self {
            mode,
            prefix: options.full_key(""),
            timestamp: if mode == Mode::Timestamp {
                options.get(&TIMESTAMP)?
            } else {
                timestamp.unwrap_or(0)
            },
            offsets: if mode == Mode::Specific {
                options.get(&SPECIFIC_OFFSETS)?
            } else {
                offsets.unwrap_or_default()
            },
        })
    }
}

/// Some partitions, and the offsets that they have now.
struct PartitionOffsets<'a> {
    table: &'a KafkaTable,
    consumer: &'a Consumer,
    partitions: &'a [Partition],
    earliest: Vec<i64>,
    latest: Vec<i64>,
}

impl<'a> PartitionOffsets<'a> {
    fn new(table: &'a KafkaTable, consumer: &'a Consumer, partitions: &'a [Partition]) -> Result<Self> {
        let all = |time: Offset| {
            let found = offsets_at(consumer, partitions, time)?.into_iter().collect::<Option<Vec<_>>>();
            found.ok_or_else(|| consumer.listener().failure("find its offsets", None, "a partition has none"))
        };
        Ok(Self { table, consumer, partitions, earliest: all(Offset::Beginning)?, latest: all(Offset::End)? })
    }

    /// `reset` is for a partition in which the group has no offset.
    fn find(&self, bound: &Bound, reset: Reset) -> Result<Vec<i64>> {
        let partitions = self.partitions;
        let prefix = &bound.prefix;
        let (found, fallback) = match bound.mode {
            Mode::Earliest => return Ok(self.earliest.clone()),
            Mode::Latest => return Ok(self.latest.clone()),
            Mode::Timestamp => {
                (offsets_at(self.consumer, partitions, Offset::Offset(bound.timestamp))?, Reset::Latest)
            }
            Mode::Group => (committed(self.consumer, partitions)?, reset),
            Mode::Specific => {
                if let Some(number) =
                    bound.offsets.keys().find(|it| partitions.iter().all(|known| known.number != **it))
                {
                    return Err(Error::invalid_option(format!(
                        "`{prefix}specific-offsets` has partition {number}, but the topic's are 0 to {}",
                        partitions.len().saturating_sub(1)
                    )));
                }
                let asks_group =
                    self.table.properties.group.is_some() && bound.offsets.len() < partitions.len();
                let others = if asks_group {
                    committed(self.consumer, partitions)?
                } else {
                    vec![None; partitions.len()]
                };
                let given = partitions.iter().map(|partition| bound.offsets.get(&partition.number).copied());
                (given.zip(others).map(|(given, other)| given.or(other)).collect(), Reset::Earliest)
            }
        };
        let offset = |(index, found): (usize, Option<i64>)| match (found, fallback) {
            (Some(offset), _) => Ok(offset),
            (None, Reset::Earliest) => Ok(self.earliest[index]),
            (None, Reset::Latest) => Ok(self.latest[index]),
            (None, Reset::Fail) => {
                let group = self.table.properties.group.as_deref().unwrap_or_default();
                let remedy = "set 'properties.auto.offset.reset' to 'earliest' or 'latest', or ";
                let remedy = if prefix.contains("startup") { remedy } else { "" };
                Err(Error::invalid_option(format!(
                    "group `{group}` has no offset in {}",
                    partitions[index].describe()
                ))
                .context(format!("while opening table `{}`", self.table.name))
                .help(format!("{remedy}choose another `{prefix}mode`")))
            }
        };
        found.into_iter().enumerate().map(offset).collect()
    }
}

/// The offset of each partition's first message at or after a time, or of one of its ends.
pub(super) fn offsets_at(
    consumer: &Consumer,
    partitions: &[Partition],
    time: Offset,
) -> Result<Vec<Option<i64>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    consumer.ask("find its offsets", |timeout| {
        numbers(&consumer.offsets_for_times(list(partitions.iter().map(|it| (it, time)))?, timeout)?)
    })
}
