//! The newest messages of a table's topics, from which its columns are inferred. No group learns of them.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::error::RDKafkaErrorCode as Code;
use tamias_runtime::connector::CancelToken;
use tamias_runtime::{Error, ErrorKind, Result};

use super::discovery::list_partitions;
use super::fetcher::Fetcher;
use super::offsets::offsets_at;
use crate::format::infer::messages::SampleRun;
use crate::format::infer::{MAX_BYTES, MAX_RECORDS};
use crate::format::message::Payloads;
use crate::kafka::client::{Consumer, describe};
use crate::kafka::properties::Properties;
use crate::kafka::topics::{Partition, Topics};

/// The most partitions that are read.
const MAX_PARTITIONS: usize = 50;
/// How long the messages may take to arrive.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The keys and the values of the same messages. There is at least one.
#[derive(Clone, Default)]
pub(in crate::kafka) struct Sample {
    pub(in crate::kafka) keys: Vec<SampleRun>,
    pub(in crate::kafka) values: Vec<SampleRun>,
}

/// The end of one partition.
struct Tail {
    partition: Partition,
    earliest: i64,
    /// The offset after its last message.
    end: i64,
    is_read: bool,
    offsets: Vec<i64>,
    keys: Payloads,
    values: Payloads,
}

pub(in crate::kafka) fn newest_messages(
    table: &str,
    properties: &Properties,
    topics: &Topics,
) -> Result<Sample> {
    let mut config = properties.consumer()?;
    config.set("auto.offset.reset", "earliest").set("enable.partition.eof", "true");
    let consumer = Consumer::of_properties(table, properties, &config, &CancelToken::default())?;
    let mut tails = tails(&consumer, topics)?;
    read(Fetcher::new(consumer)?, &mut tails)?;

    let mut sample = Sample::default();
    for Tail { partition, offsets, keys, values, .. } in
        tails.into_iter().filter(|tail| !tail.offsets.is_empty())
    {
        let origin = partition.describe();
        sample.keys.push(SampleRun {
            origin: format!("the key in {origin}").into(),
            offsets: offsets.clone(),
            payloads: keys,
        });
        sample.values.push(SampleRun { origin: origin.into(), offsets, payloads: values });
    }
    if sample.values.is_empty() {
        let message = match topics.single() {
            Some(topic) => format!("topic `{topic}` has no messages"),
            None => "none of the table's topics has any messages".to_owned(),
        };
        return Err(Error::new(ErrorKind::Io, message)
            .help("declare the table's columns, or wait for a first message"));
    }
    Ok(sample)
}

/// Some of the partitions that are not empty, at even steps among them.
fn tails(consumer: &Consumer, topics: &Topics) -> Result<Vec<Tail>> {
    let partitions = list_partitions(consumer, topics)?;
    let earliest = offsets_at(consumer, &partitions, Offset::Beginning)?;
    let ends = offsets_at(consumer, &partitions, Offset::End)?;
    let tail = |(partition, earliest, end): (Partition, Option<i64>, Option<i64>)| {
        let (earliest, end) = earliest.zip(end).filter(|(earliest, end)| earliest < end)?;
        Some(Tail {
            partition,
            earliest,
            end,
            is_read: false,
            offsets: Vec::new(),
            keys: Payloads::default(),
            values: Payloads::default(),
        })
    };
    let tails: Vec<Tail> = itertools::izip!(partitions, earliest, ends).filter_map(tail).collect();
    let step = tails.len().div_ceil(MAX_PARTITIONS).max(1);
    Ok(tails.into_iter().step_by(step).collect())
}

fn read(mut fetcher: Fetcher, tails: &mut [Tail]) -> Result<()> {
    let count = tails.len().max(1);
    for (tag, tail) in tails.iter().enumerate() {
        fetcher.start(&tail.partition, tail.earliest.max(tail.end - (MAX_RECORDS / count) as i64), tag)?;
    }
    let start = Instant::now();
    let mut trouble = None;
    while let Some(unread) = tails.iter().find(|tail| !tail.is_read) {
        if start.elapsed() > TIMEOUT {
            let action = format!("read {}", unread.partition.describe());
            let reason = trouble.map_or_else(|| "its messages have not arrived".to_owned(), describe);
            return Err(fetcher.consumer.listener().failure(&action, trouble, &reason));
        }
        for (tag, fetched) in fetcher.fetch(1000, Duration::from_millis(100)) {
            let tail = &mut tails[tag];
            match fetched.news() {
                _ if tail.is_read => {}
                Some(Code::PartitionEOF) => tail.is_read = true,
                Some(code) => trouble = Some(code),
                None => {
                    tail.offsets.push(fetched.offset());
                    tail.keys.push(fetched.key());
                    tail.values.push(fetched.value());
                    let bytes = tail.keys.bytes.len() + tail.values.bytes.len();
                    tail.is_read = fetched.offset() + 1 >= tail.end || bytes >= MAX_BYTES / count;
                }
            }
        }
        fetcher.stop(|tag| tails[tag].is_read);
    }
    Ok(())
}
