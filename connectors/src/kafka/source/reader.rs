//! One reader: it fetches, gathers the messages by partition, and emits each such run as a batch.
//!
//! A split's position moves when its run is emitted, so a checkpoint never falls within a message.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use tamias_runtime::Result;
use tamias_runtime::connector::{JobContext, ScanRequest, SourceEvent, SourceReader, SplitId};

use super::discovery::Discovery;
use super::fetcher::Fetcher;
use super::group::GroupOffsets;
use super::offsets::Split;
use super::rows::{Messages, RowDecoder};
use crate::kafka::KafkaTable;
use crate::kafka::client::{Consumer, NativeClient, describe};
use crate::kafka::properties::Reset;

/// How often the client is polled for its events.
const EVENT_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// About the most bytes of messages that are taken at once.
const FETCH_BYTES: usize = 4 << 20;

pub(super) struct KafkaReader {
    fetcher: Fetcher,
    rows: RowDecoder,
    batch_size: usize,
    /// The mean size of the last messages.
    message_bytes: usize,
    is_bounded: bool,
    /// In a replay the splits do not finish, as their partitions go on.
    is_replay: bool,
    /// The reader's splits. A split's id is its position here.
    splits: Vec<Split>,
    /// How many splits have been announced, and how many of the announced ones have not finished.
    announced: usize,
    open: usize,
    /// Splits whose end is yet to be announced.
    finished: Vec<usize>,
    /// The messages that have been fetched and not yet emitted, in at most one batch for each split.
    ready: VecDeque<FetchedBatch>,
    /// The split of the last batch.
    last_split: usize,
    discovery: Option<Discovery>,
    auto_commit: Option<AutoCommit>,
    last_event_poll: Instant,
}

/// What one fetch has brought of a split.
struct FetchedBatch {
    split: usize,
    messages: Messages,
    /// The split's position afterwards.
    next: i64,
}

struct AutoCommit {
    group: GroupOffsets,
    interval: Duration,
    last: Instant,
}

impl KafkaReader {
    pub(super) fn new(
        table: Arc<KafkaTable>,
        scan: &ScanRequest,
        job: &JobContext,
        splits: Vec<Split>,
        discovery: Option<Discovery>,
    ) -> Result<Self> {
        let is_replay = scan.replay_until.is_some();
        let reset = match table.source.bounds.reset(&table) {
            _ if is_replay => "error",
            Reset::Earliest => "earliest",
            Reset::Latest => "latest",
            Reset::Fail => "error",
        };
        let mut config = table.properties.consumer()?;
        config.set("auto.offset.reset", reset).set("enable.partition.eof", "true");
        let consumer = Consumer::new(&table, &config, &job.cancel)?;
        consumer.listener().set_running();
        let auto_commit = match table.properties.auto_commit.filter(|_| !is_replay) {
            Some(interval) => {
                GroupOffsets::open(&table)?.map(|group| AutoCommit { group, interval, last: Instant::now() })
            }
            None => None,
        };
        Ok(Self {
            fetcher: Fetcher::new(consumer)?,
            rows: RowDecoder::new(&table, scan, job)?,
            batch_size: job.batch_size,
            message_bytes: FETCH_BYTES / 64,
            is_bounded: table.source.bounds.has_end() || is_replay,
            is_replay,
            splits,
            announced: 0,
            open: 0,
            finished: Vec::new(),
            ready: VecDeque::new(),
            last_split: 0,
            discovery,
            auto_commit,
            last_event_poll: Instant::now(),
        })
    }

    fn announce(&mut self) -> Result<SourceEvent> {
        let mut added = Vec::new();
        for (id, split) in self.splits.iter().enumerate().skip(self.announced) {
            match split.is_finished() {
                true => self.finished.push(id),
                false => self.fetcher.start(&split.partition, split.next, id)?,
            }
            added.push((SplitId(id), split.partition.to_string()));
        }
        self.announced = self.splits.len();
        self.open += added.len();
        Ok(SourceEvent::SplitsAdded(added))
    }

    /// Fills `ready`, which is empty.
    fn fetch(&mut self, timeout: Duration) -> Result<()> {
        let mut place = 0;
        let mut trouble = None;
        let mut count = 0;
        let mut bytes = 0;
        for (id, fetched) in
            self.fetcher.fetch(self.batch_size.min(FETCH_BYTES / self.message_bytes), timeout)
        {
            count += usize::from(fetched.news().is_none());
            bytes += fetched.value().map_or(0, <[u8]>::len);
            let split = &self.splits[id];
            if self.ready.get(place).is_none_or(|run| run.split != id) {
                place = self.ready.iter().position(|run| run.split == id).unwrap_or_else(|| {
                    self.ready.push_back(FetchedBatch {
                        split: id,
                        messages: self.rows.new_messages(),
                        next: split.next,
                    });
                    self.ready.len() - 1
                });
            }
            let run = &mut self.ready[place];
            let end = split.end.unwrap_or(i64::MAX);
            match fetched.news() {
                // Markers of transactions, and messages that are aborted or compacted, leave gaps.
                Some(Code::PartitionEOF) => run.next = fetched.offset().min(end),
                None if fetched.offset() >= end => run.next = end,
                None => match self.rows.gather(&mut run.messages, fetched) {
                    Ok(()) => run.next = fetched.offset() + 1,
                    Err(code) => {
                        trouble =
                            Some((id, code, format!("offset {}: {}", fetched.offset(), describe(code))));
                        break;
                    }
                },
                Some(code) => {
                    let words = String::from_utf8_lossy(fetched.value().unwrap_or_default());
                    trouble = Some((id, code, format!("offset {}: {words}", run.next)));
                    if !self.is_bounded && is_missing(code) {
                        continue;
                    }
                    break;
                }
            }
        }
        self.message_bytes = bytes.checked_div(count).unwrap_or(self.message_bytes).max(1);
        let Some((id, code, reason)) = trouble else { return Ok(()) };
        let listener = self.fetcher.consumer.listener();
        let partition = self.splits[id].partition.describe();
        if self.is_bounded || !is_missing(code) {
            return Err(listener.failure(&format!("read {partition}"), Some(code), &reason));
        }
        listener.warn(&format!("{partition}, {reason}"));
        Ok(())
    }

    fn do_chores(&mut self) {
        if self.last_event_poll.elapsed() >= EVENT_POLL_INTERVAL {
            self.last_event_poll = Instant::now();
            self.fetcher.consumer.poll_events(Duration::from_millis(1));
        }
        self.splits.extend(self.discovery.iter().flat_map(Discovery::take));
        if self.auto_commit.as_ref().is_some_and(|auto| auto.last.elapsed() >= auto.interval) {
            self.commit();
        }
    }

    fn commit(&mut self) {
        if let Some(auto) = &mut self.auto_commit {
            auto.last = Instant::now();
            auto.group
                .commit(self.splits.iter().map(|split| (split.partition.clone(), split.next)).collect());
        }
    }
}

impl SourceReader for KafkaReader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        self.do_chores();
        if self.announced < self.splits.len() {
            return self.announce();
        }
        while let Some(id) = self.finished.pop() {
            self.open -= 1;
            if !self.is_replay {
                return Ok(SourceEvent::SplitFinished(SplitId(id)));
            }
        }
        if self.is_bounded && self.open == 0 {
            // A warning of messages that were passed over may still be on its way.
            self.fetcher.consumer.poll_events(Duration::from_millis(1));
            self.commit();
            return Ok(SourceEvent::Finished);
        }
        if self.ready.is_empty() {
            self.fetch(timeout)?;
        }
        let Some(FetchedBatch { split: id, messages, next }) = self.ready.pop_front() else {
            return Ok(SourceEvent::Pending);
        };
        let split = &mut self.splits[id];
        let batch = self.rows.make(messages, &split.partition)?;
        split.next = next;
        self.last_split = id;
        if split.is_finished() {
            self.fetcher.stop(|tag| tag == id);
            self.finished.push(id);
        }
        Ok(batch.map_or(SourceEvent::Pending, |batch| SourceEvent::Rows(SplitId(id), batch)))
    }

    /// Also of the splits that have not moved, as they would count as new and be read from their beginning.
    fn positions(&mut self) -> Result<Vec<(String, String)>> {
        let places = self.splits.iter().map(|split| (split.partition.to_string(), split.position()));
        Ok(places.chain(self.splits.iter().filter_map(|split| split.start.clone())).collect())
    }

    fn origin_of(&mut self, row: usize) -> Option<String> {
        let partition = &self.splits.get(self.last_split)?.partition;
        Some(format!("{}, offset {}", partition.describe(), self.rows.offset_of(row)?))
    }

    fn lag(&mut self) -> Vec<(SplitId, u64)> {
        let open = self.splits.iter().enumerate().filter(|(_, split)| !split.is_finished());
        let lag = |(id, split): (usize, &Split)| {
            let latest = self.fetcher.latest(&split.partition).unwrap_or(split.latest);
            (SplitId(id), u64::try_from(latest.min(split.end.unwrap_or(latest)) - split.next).unwrap_or(0))
        };
        open.map(lag).collect()
    }
}

/// A broker that has just started may say this too, and a topic that a pattern matches may go.
fn is_missing(code: Code) -> bool {
    matches!(
        code,
        Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicId
    )
}
