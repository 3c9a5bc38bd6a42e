//! The receiving half of a task's exchanges: it merges small batches again, combines watermarks and aligns barriers.

use std::collections::VecDeque;
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, TryRecvError};

use super::exchange::{BYTES_PER_MESSAGE, Message};
use crate::connector::{CancelToken, JobContext, cancelled};
use crate::data::columns::value_bytes;
use crate::operators::{END_OF_TIME, START_OF_TIME, Side};
use crate::{ChangeBatch, Result};

pub(crate) struct Inbox {
    inputs: Vec<Input>,
    /// The input to try first, which rotates so that none starves.
    turn: usize,
    /// Small batches that wait for others, only while more messages are at hand.
    small: Vec<ChangeBatch>,
    small_side: Side,
    events: VecDeque<Event>,
    watermark: i64,
    is_idle: bool,
}

struct Input {
    /// The channel, or `None` once the input has ended.
    channel: Option<Receiver<Message>>,
    side: Side,
    watermark: i64,
    is_idle: bool,
    /// Whether its barrier has come. It is not read again until the others' have.
    is_blocked: bool,
}

impl Input {
    fn readable(&self) -> Option<&Receiver<Message>> {
        if self.is_blocked { None } else { self.channel.as_ref() }
    }
}

pub(crate) enum Event {
    Batch(Side, ChangeBatch),
    /// The least watermark of the inputs that are not idle has advanced.
    Watermark(i64),
    /// Every input that has not finished is idle.
    Idle,
    /// Every input has sent its barrier, or has ended.
    Barrier,
    /// Every input has ended.
    End,
}

impl Inbox {
    pub(crate) fn new(channels: Vec<(Side, Receiver<Message>)>) -> Self {
        let input = |(side, channel)| Input {
            channel: Some(channel),
            side,
            watermark: START_OF_TIME,
            is_idle: false,
            is_blocked: false,
        };
        Self {
            inputs: channels.into_iter().map(input).collect(),
            turn: 0,
            small: Vec::new(),
            small_side: Side::Left,
            events: VecDeque::new(),
            watermark: START_OF_TIME,
            is_idle: false,
        }
    }

    /// The next event, or `None` if `timeout` passes first.
    pub(crate) fn next(&mut self, timeout: Duration, job: &JobContext) -> Result<Option<Event>> {
        while self.events.is_empty() {
            job.cancel.check()?;
            match self.try_receive()? {
                Some((input, message)) => self.accept(input, message, job.batch_size)?,
                None if !self.small.is_empty() => self.release_small()?,
                None if !self.wait(timeout, &job.cancel) => return Ok(None),
                None => {}
            }
        }
        Ok(self.events.pop_front())
    }

    fn try_receive(&mut self) -> Result<Option<(usize, Message)>> {
        for _ in 0..self.inputs.len() {
            self.turn = (self.turn + 1) % self.inputs.len();
            match self.inputs[self.turn].readable().map(Receiver::try_recv) {
                Some(Ok(message)) => return Ok(Some((self.turn, message))),
                Some(Err(TryRecvError::Disconnected)) => return Err(cancelled()),
                Some(Err(TryRecvError::Empty)) | None => {}
            }
        }
        Ok(None)
    }

    /// Whether something happened before the timeout.
    fn wait(&self, timeout: Duration, cancel: &CancelToken) -> bool {
        let mut select = Select::new();
        select.recv(cancel.receiver());
        for channel in self.inputs.iter().filter_map(Input::readable) {
            select.recv(channel);
        }
        select.ready_timeout(timeout).is_ok()
    }

    fn accept(&mut self, index: usize, message: Message, batch_size: usize) -> Result<()> {
        let input = &mut self.inputs[index];
        if !matches!(message, Message::Barrier | Message::Padding) {
            input.is_idle = matches!(message, Message::Idle);
        }
        match message {
            Message::Batch(batch) => {
                let side = input.side;
                self.is_idle = false;
                return self.gather(side, batch, batch_size);
            }
            Message::Watermark(watermark) => input.watermark = watermark,
            Message::Padding => return Ok(()),
            Message::Idle => {}
            Message::Barrier => input.is_blocked = true,
            Message::End => input.channel = None,
        }
        self.combine_watermarks()?;
        if self.inputs.iter().all(|input| input.readable().is_none()) {
            let has_barrier = self.inputs.iter().any(|input| input.is_blocked);
            self.inputs.iter_mut().for_each(|input| input.is_blocked = false);
            self.queue(if has_barrier { Event::Barrier } else { Event::End })?;
        }
        Ok(())
    }

    fn gather(&mut self, side: Side, batch: ChangeBatch, batch_size: usize) -> Result<()> {
        // Copying a batch pays only where the costs for each batch would outweigh those for its rows.
        if batch.len() >= batch_size / 8 || value_bytes(batch.rows().columns()) >= BYTES_PER_MESSAGE / 16 {
            return self.queue(Event::Batch(side, batch));
        }
        if side != self.small_side {
            self.release_small()?;
            self.small_side = side;
        }
        self.small.push(batch);
        if self.small.len() >= 64 || self.small.iter().map(ChangeBatch::len).sum::<usize>() >= batch_size / 2
        {
            self.release_small()?;
        }
        Ok(())
    }

    fn combine_watermarks(&mut self) -> Result<()> {
        let unfinished = self.inputs.iter().filter(|input| input.watermark != END_OF_TIME);
        let least_active =
            unfinished.clone().filter(|input| !input.is_idle).map(|input| input.watermark).min();
        // A finished input beside an idle one must not end time: the idle one may yet have rows.
        let greatest = unfinished.map(|input| input.watermark).max();
        let watermark = least_active.or(greatest).unwrap_or(END_OF_TIME);
        let is_idle = least_active.is_none() && greatest.is_some();
        if watermark > self.watermark {
            self.watermark = watermark;
            self.is_idle = false;
            self.queue(Event::Watermark(watermark))?;
        }
        if !std::mem::replace(&mut self.is_idle, is_idle) && is_idle {
            self.queue(Event::Idle)?;
        }
        Ok(())
    }

    /// Queues `event` behind the small batches that came before it.
    fn queue(&mut self, event: Event) -> Result<()> {
        self.release_small()?;
        self.events.push_back(event);
        Ok(())
    }

    fn release_small(&mut self) -> Result<()> {
        let batch = match self.small.as_slice() {
            [] => return Ok(()),
            [only] => only.clone(),
            all @ [first, ..] => ChangeBatch::concat(&first.rows().schema(), all)?,
        };
        self.small.clear();
        self.events.push_back(Event::Batch(self.small_side, batch));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::{Sender, unbounded};

    use super::*;
    use crate::operators::harness::{changelog, render, schema};

    fn inbox() -> ([Sender<Message>; 2], Inbox) {
        let (a, from_a) = unbounded();
        let (b, from_b) = unbounded();
        ([a, b], Inbox::new(vec![(Side::Left, from_a), (Side::Left, from_b)]))
    }

    fn events(inbox: &mut Inbox) -> Vec<String> {
        let describe = |event| match event {
            Event::Batch(_, batch) => render(&batch),
            Event::Watermark(watermark) => format!("@{watermark}"),
            Event::Idle => "idle".to_owned(),
            Event::Barrier => "barrier".to_owned(),
            Event::End => "end".to_owned(),
        };
        std::iter::from_fn(|| inbox.next(Duration::ZERO, &JobContext::new("test")).unwrap())
            .map(describe)
            .collect()
    }

    #[test]
    fn small_batches_merge_but_never_across_a_watermark() {
        let ([a, b], mut inbox) = inbox();
        b.send(Message::Watermark(100)).unwrap();
        let rows = |text| Message::Batch(changelog(&schema("n INT"), text));
        for message in [rows("+I[1]"), rows("-D[2]"), Message::Watermark(5), rows("+I[3]")] {
            a.send(message).unwrap();
        }
        assert_eq!(events(&mut inbox), ["+I[1] -D[2]", "@5", "+I[3]"]);
    }

    #[test]
    fn rows_behind_a_barrier_wait_until_the_other_input_has_sent_its_own_or_ended() {
        let ([a, b], mut inbox) = inbox();
        let rows = |text| Message::Batch(changelog(&schema("n INT"), text));
        for message in [Message::Barrier, rows("+I[1]"), Message::Barrier, rows("+I[2]")] {
            a.send(message).unwrap();
        }
        b.send(rows("+I[9]")).unwrap();
        assert_eq!(events(&mut inbox), ["+I[9]"]);
        b.send(Message::Barrier).unwrap();
        assert_eq!(events(&mut inbox), ["barrier", "+I[1]"]);
        b.send(Message::End).unwrap();
        assert_eq!(events(&mut inbox), ["barrier", "+I[2]"]);
    }

    #[test]
    fn a_finished_input_beside_an_idle_one_does_not_end_time() {
        let ([a, b], mut inbox) = inbox();
        a.send(Message::Watermark(7)).unwrap();
        b.send(Message::Watermark(3)).unwrap();
        b.send(Message::Idle).unwrap();
        assert_eq!(events(&mut inbox), ["@3", "@7"]);
        a.send(Message::Watermark(END_OF_TIME)).unwrap();
        a.send(Message::End).unwrap();
        assert_eq!(events(&mut inbox), ["idle"]);
        b.send(Message::Watermark(9)).unwrap();
        assert_eq!(events(&mut inbox), ["@9"]);
    }
}
