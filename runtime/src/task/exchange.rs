//! The sending half of an exchange between tasks.

use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::Buffer;
use crossbeam_channel::Sender;

use super::busy::BusyTimer;
use super::metrics::Stopwatch;
use crate::connector::CancelToken;
use crate::data::columns::value_bytes;
use crate::graph::Partitioning;
use crate::state::partition_rows;
use crate::{ChangeBatch, Result};

/// The messages that may wait in one channel.
pub(crate) const CHANNEL_CAPACITY: usize = 8;

/// A batch takes one more of those places for each so many of its bytes, which bounds the memory of wide rows in flight.
pub(super) const BYTES_PER_MESSAGE: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) enum Message {
    Batch(ChangeBatch),
    /// Takes a further place for the batch before it.
    Padding,
    Watermark(i64),
    /// The sender holds no watermark back until its next message.
    Idle,
    /// All that came before belongs to the checkpoint that is being taken, and nothing after does.
    Barrier,
    End,
}

pub(crate) struct Channel {
    pub(crate) sender: Sender<Message>,
    /// Lives as long as the consumer, so that its end shows even to a producer with nothing to send.
    pub(crate) consumer: Weak<()>,
}

/// A wait for room in a channel counts as the time in which its producer is blocked, and not as that in which it is busy.
pub(crate) struct ProducerTimers<'a> {
    pub(crate) blocked: &'a Stopwatch,
    pub(crate) busy: &'a mut BusyTimer,
}

/// One producer's channels to the instances of one consumer.
pub(crate) struct Outbox {
    channels: Vec<Channel>,
    partitioning: Partitioning,
    turn: usize,
}

impl Outbox {
    pub(crate) fn new(channels: Vec<Channel>, partitioning: Partitioning) -> Self {
        Self { channels, partitioning, turn: 0 }
    }

    pub(crate) fn send_batch(
        &mut self,
        batch: &ChangeBatch,
        timers: &mut ProducerTimers<'_>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let padding = (value_bytes(batch.rows().columns()) / BYTES_PER_MESSAGE).min(CHANNEL_CAPACITY);
        let mut send = |this: &Self, channel: usize, part: ChangeBatch| {
            let mut messages =
                std::iter::once(Message::Batch(part)).chain(std::iter::repeat_n(Message::Padding, padding));
            messages.try_for_each(|message| this.send(channel, message, timers, cancel))
        };
        let parts = match &self.partitioning {
            Partitioning::Hash(keys) if self.channels.len() > 1 => {
                let keys: Vec<ArrayRef> = keys.iter().map(|&key| batch.rows().column(key).clone()).collect();
                partition_rows(&keys, batch.len(), self.channels.len())?
            }
            partitioning => {
                if *partitioning == Partitioning::Rebalance {
                    self.turn = (self.turn + 1) % self.channels.len();
                }
                return send(self, self.turn, batch.clone());
            }
        };
        for (channel, rows) in parts.iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let part = if rows.len() == batch.len() { batch.clone() } else { compact(batch.take(rows)?)? };
            send(self, channel, part)?;
        }
        Ok(())
    }

    pub(crate) fn broadcast(
        &mut self,
        message: &Message,
        timers: &mut ProducerTimers<'_>,
        cancel: &CancelToken,
    ) -> Result<()> {
        (0..self.channels.len()).try_for_each(|channel| self.send(channel, message.clone(), timers, cancel))
    }

    /// Whether every consumer has finished early.
    pub(crate) fn is_closed(&self) -> bool {
        self.channels.iter().all(|channel| channel.consumer.strong_count() == 0)
    }

    fn send(
        &self,
        channel: usize,
        message: Message,
        timers: &mut ProducerTimers<'_>,
        cancel: &CancelToken,
    ) -> Result<()> {
        let sender = &self.channels[channel].sender;
        let sent = match sender.is_full() {
            true => timers.busy.paused(|| timers.blocked.time(|| cancel.send(sender, message))),
            false => cancel.send(sender, message),
        };
        // A consumer that has hung up has finished early, or else it has cancelled the job.
        sent.or_else(|_| cancel.check())
    }
}

/// Copies strings out of buffers that are mostly something else, such as the text that they were decoded from. Here they
/// are still in the processor's cache, and the consumer then reads them in sequence, and pins no block.
fn compact(batch: ChangeBatch) -> Result<ChangeBatch> {
    let compacted = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(strings)
            if strings.data_buffers().iter().map(Buffer::len).sum::<usize>()
                > 4 * strings.total_buffer_bytes_used() =>
        {
            Arc::new(strings.gc())
        }
        _ => column.clone(),
    };
    batch.with_columns(batch.rows().schema(), batch.rows().columns().iter().map(compacted).collect())
}
