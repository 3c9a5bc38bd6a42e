//! The connection to a slot, and the positions that it confirms. The server may then delete the log before those.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use tamias_runtime::connector::Acknowledger;
use tamias_runtime::time::{Clock, SystemClock};
use tamias_runtime::{Error, ErrorKind, Result};

use super::column::Domains;
use super::message::{Lsn, MILLIS_TO_2000, Message, malformed};
use super::position::{LOG, Position};
use crate::cdc::database::{LogStream, Received};
use crate::cdc::saved::from_json;
use crate::db::postgres::wire::Wire;

/// How long the stream waits for a message, before it looks at what it has to tell the server.
pub(super) const PATIENCE: Duration = Duration::from_millis(100);

/// The longest time between two reports to the server. Each asks for an answer, which tells how far its log has come.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

const MOST_REPEATED_QUESTIONS: u32 = 10;

/// A transaction that is older than this is part of a backlog.
const BACKLOG_MILLIS: i64 = 50;

/// How far the slot may be moved for the sake of one source.
#[derive(Default)]
pub(super) struct Confirmable {
    lsn: AtomicU64,
    /// Whether only checkpoints and savepoints move it. If not, the job cannot come back, and it follows the source.
    awaits_checkpoints: AtomicBool,
}

impl Confirmable {
    pub(super) fn await_checkpoints(&self) {
        self.awaits_checkpoints.store(true, Ordering::SeqCst);
    }

    /// Notes that the source has emitted all up to `lsn`.
    pub(super) fn pass(&self, lsn: Lsn) {
        if !self.awaits_checkpoints.load(Ordering::SeqCst) {
            self.lsn.store(lsn.0, Ordering::SeqCst);
        }
    }
}

pub(super) struct SlotAcknowledger {
    confirmable: Arc<Confirmable>,
    /// The positions of the last checkpoints, which a job may still be started from.
    held: VecDeque<Lsn>,
    delay: usize,
}

impl SlotAcknowledger {
    pub(super) fn new(confirmable: &Arc<Confirmable>, delay: usize) -> Self {
        Self { confirmable: confirmable.clone(), held: VecDeque::new(), delay }
    }
}

impl Acknowledger for SlotAcknowledger {
    fn acknowledge(&mut self, positions: &BTreeMap<String, String>) -> Result<()> {
        let Some(text) = positions.get(LOG) else { return Ok(()) };
        self.held.push_back(from_json::<Position>(text)?.lsn);
        if self.held.len() > self.delay
            && let Some(lsn) = self.held.pop_front()
        {
            self.confirmable.lsn.fetch_max(lsn.0, Ordering::SeqCst);
        }
        Ok(())
    }
}

pub(super) struct Stream {
    wire: Wire,
    settings: StreamSettings,
    /// Where the slot stood when the connection was made, or the last position that has been reported.
    confirmed: Lsn,
    is_in_transaction: bool,
    last_report: Instant,
    last_message: Instant,
    /// When the server last asked for a report, and how often it has done so in quick succession.
    last_question: Instant,
    repeated_questions: u32,
}

pub(super) struct StreamSettings {
    /// One for each source that shares the slot.
    pub(super) confirmables: Vec<Arc<Confirmable>>,
    pub(super) domains: Domains,
    /// How long the server may be silent.
    pub(super) timeout: Duration,
    pub(super) have_tables_changed: Arc<AtomicBool>,
}

impl Stream {
    pub(super) fn new(wire: Wire, confirmed: Lsn, settings: StreamSettings) -> Self {
        let now = Instant::now();
        Self {
            wire,
            settings,
            confirmed,
            is_in_transaction: false,
            last_report: now,
            last_message: now,
            last_question: now,
            repeated_questions: 0,
        }
    }

    fn confirmable(&self) -> Lsn {
        let least = self.settings.confirmables.iter().map(|source| source.lsn.load(Ordering::SeqCst)).min();
        self.confirmed.max(Lsn(least.unwrap_or(0)))
    }

    fn report_if_due(&mut self) -> Result<()> {
        let elapsed = self.last_report.elapsed();
        if elapsed >= REPORT_INTERVAL || (elapsed >= PATIENCE && self.confirmable() > self.confirmed) {
            self.report(true)?;
        }
        Ok(())
    }

    /// A server that is shutting down asks again and again, and waits until all is confirmed or its client has gone.
    fn answer(&mut self) -> Result<()> {
        let is_repeated = self.last_question.elapsed() < PATIENCE;
        self.repeated_questions = if is_repeated { self.repeated_questions + 1 } else { 0 };
        self.last_question = Instant::now();
        if self.repeated_questions >= MOST_REPEATED_QUESTIONS {
            return Err(Error::new(ErrorKind::Io, "the server is shutting down"));
        }
        self.report(false)
    }

    fn report(&mut self, wants_answer: bool) -> Result<()> {
        self.confirmed = self.confirmable();
        self.last_report = Instant::now();
        let mut report = vec![b'r'];
        // The positions that have been written, flushed and applied are all the same.
        report.extend(self.confirmed.0.to_be_bytes().repeat(3));
        report.put_i64((SystemClock.now() - MILLIS_TO_2000) * 1000);
        report.put_u8(wants_answer.into());
        self.wire.send_copy(&report)
    }
}

impl LogStream<Message> for Stream {
    fn next(&mut self) -> Result<Option<Received<Message>>> {
        self.report_if_due()?;
        let Some(mut data) = self.wire.receive_copy()? else {
            if self.last_message.elapsed() > self.settings.timeout {
                return Err(Error::new(ErrorKind::Io, "the server has sent nothing for too long"));
            }
            return Ok(None);
        };
        self.last_message = Instant::now();
        let bytes = data.len();
        let message = match data.try_get_u8().map_err(|_| malformed())? {
            // Two positions and a time precede the plug-in's message.
            b'w' if data.len() > 24 => {
                Message::parse(data.slice(24..), &self.settings.domains).ok_or_else(malformed)?
            }
            b'k' if data.len() == 17 => {
                let reached = Lsn(data.get_u64());
                let wants_answer = data.last() == Some(&1);
                if wants_answer {
                    self.answer()?;
                }
                (!self.is_in_transaction).then_some(Message::Reached(reached))
            }
            _ => return Err(malformed()),
        };
        match message {
            Some(Message::Begin { time, .. }) => {
                self.is_in_transaction = true;
                self.wire.set_catching_up(SystemClock.now() - time > BACKLOG_MILLIS);
            }
            Some(Message::Commit(_)) => self.is_in_transaction = false,
            _ => {}
        }
        Ok(message.map(|event| Received { event, bytes, is_mid_transaction: self.is_in_transaction }))
    }

    fn is_outdated(&self) -> bool {
        !self.is_in_transaction && self.settings.have_tables_changed.load(Ordering::SeqCst)
    }

    fn keep_alive(&mut self) -> Result<()> {
        self.last_message = Instant::now();
        if self.last_report.elapsed() >= REPORT_INTERVAL { self.report(false) } else { Ok(()) }
    }
}
