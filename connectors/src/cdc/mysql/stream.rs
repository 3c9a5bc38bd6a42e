//! The connection to the binary log. It unpacks what is compressed, and marks where transactions begin and end.

use std::collections::VecDeque;
use std::io::BufRead;
use std::sync::Arc;

use mysql::BinlogStream;
use mysql_common::binlog::events::{Event as RawEvent, EventData, FormatDescriptionEvent, QueryEvent};
use tamias_runtime::{Error, ErrorKind, Result};

use super::column::decode;
use super::events::{
    Event, Transaction, client_charset, code, earlier_gtids, inflate, mariadb_gtid, origin_of, rows_event,
    rows_format, unpack,
};
use super::gtid::Gtid;
use super::position::FileOffset;
use super::row_image::malformed;
use super::server::{LogFile, Server};
use crate::cdc::database::{LogStream, Received};
use crate::cdc::saved::position_is_lost;

/// The flag of an event that the server has made up for the replica, and that is in no file.
const ARTIFICIAL: u16 = 0x20;

/// The error for whatever keeps a server from sending its log.
const CANNOT_READ_LOG: u16 = 1236;
const MARIADB_SAME_SERVER_ID: u16 = 4052;

pub(super) struct Stream {
    events: BinlogStream,
    server: Server,
    own_id: u32,
    /// The server's files when the connection was made.
    files: Vec<LogFile>,
    /// The end of the last event.
    offset: FileOffset,
    state: State,
    /// The origin of the last GTID, and the bytes that it was made of.
    last_origin: Option<([u8; 16], Arc<str>)>,
    /// The rest of a compressed transaction, and the format of its events.
    compressed: Option<(Box<dyn BufRead>, FormatDescriptionEvent<'static>)>,
    ready: VecDeque<(Event, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The server has yet to describe its events, and so whether they end with a checksum.
    Connecting,
    Between,
    /// A transaction has begun, and its first statement ends it unless that is `BEGIN`.
    Standalone,
    InTransaction,
}

impl Stream {
    pub(super) fn new(events: BinlogStream, server: Server, own_id: u32, files: Vec<LogFile>) -> Self {
        Self {
            events,
            server,
            own_id,
            files,
            offset: FileOffset::default(),
            state: State::Connecting,
            last_origin: None,
            compressed: None,
            ready: VecDeque::new(),
        }
    }

    fn read_event(&mut self) -> Result<()> {
        if let Some((mut rest, format)) = self.compressed.take() {
            if rest.fill_buf().map_err(|_| malformed())?.is_empty() {
                return Ok(());
            }
            let event = RawEvent::read(&format, &mut rest).map_err(|_| malformed())?;
            self.compressed = Some((rest, format));
            return self.convert(event, self.offset);
        }
        let event = match self.events.next() {
            Some(event) => event.map_err(|cause| self.explain(cause))?,
            None => return Err(Error::new(ErrorKind::Io, "the server has ended the connection to its log")),
        };
        let header = event.header();
        let start =
            FileOffset { byte: header.log_pos().saturating_sub(header.event_size()).into(), ..self.offset };
        // Only a transaction of gigabytes takes a file past the 32 bits of this field, and the next file follows it.
        self.offset.byte = self.offset.byte.max(header.log_pos().into());
        self.convert(event, start)
    }

    fn convert(&mut self, event: RawEvent, start: FileOffset) -> Result<()> {
        let header = event.header();
        let time = i64::from(header.timestamp());
        let data = event.data();
        match header.event_type_raw() {
            code::ROTATE => self.rotate(data).ok_or_else(malformed)?,
            code::FORMAT => {
                // Each file starts with this. A transaction that a crash has left open is not in the log.
                self.state = State::Between;
                self.push_reached(false);
            }
            code::HEARTBEAT => self.push_reached(true),
            code::PREVIOUS_GTIDS | code::GTID_LIST if header.flags_raw() & ARTIFICIAL == 0 => {
                self.push(Event::FileStart(earlier_gtids(&event).ok_or_else(malformed)?), 0);
                self.push_reached(false);
            }
            code::GTID | code::TAGGED_GTID => {
                let gtid = self.mysql_gtid(&event).ok_or_else(malformed)?;
                self.begin(start, Some(gtid), time, State::Standalone);
            }
            code::ANONYMOUS_GTID => self.begin(start, None, time, State::Standalone),
            code::MARIADB_GTID => {
                let (gtid, is_standalone) = mariadb_gtid(data, header.server_id()).ok_or_else(malformed)?;
                self.begin(
                    start,
                    Some(gtid),
                    time,
                    if is_standalone { State::Standalone } else { State::InTransaction },
                );
            }
            code::QUERY | code::COMPRESSED_QUERY => self.on_query(&event, start)?,
            code::LOAD_DATA => {
                let text = String::from_utf8_lossy(data);
                let sql = text.find("LOAD DATA").map_or("", |start| &text[start..]).to_owned();
                self.push(Event::Statement { database: String::new(), sql }, 0);
            }
            code::XID | code::XA_PREPARE => self.commit(),
            code::TABLE_MAP => {
                // A user may have the source start in the middle of a transaction.
                if self.state == State::Between {
                    self.begin(start, None, time, State::InTransaction);
                }
                self.push(Event::TableMap(data.to_vec()), data.len());
            }
            code::COMPRESSED_TRANSACTION => {
                let mut without_checksum = event.footer();
                without_checksum.set_checksum_enabled(false);
                let format = event.fde().clone().with_footer(without_checksum);
                self.compressed = Some((unpack(&event).ok_or_else(malformed)?, format));
            }
            code::INCIDENT => {
                return Err(position_is_lost(
                    "the log has an incident: the server has made changes that it could not write there",
                    "The server's error log has the cause",
                ));
            }
            other => match rows_format(other) {
                Some(format) => {
                    let rows = rows_event(data, format, time).ok_or_else(malformed)?;
                    let bytes = rows.rows.len();
                    self.push(Event::Rows(Arc::new(rows)), bytes);
                }
                None => self.push_reached(false),
            },
        }
        Ok(())
    }

    fn rotate(&mut self, data: &[u8]) -> Option<()> {
        let (byte, name) = data.split_first_chunk()?;
        // The first of these events may end with a checksum that the client does not know of yet.
        let known = self
            .files
            .iter()
            .rfind(|file| self.state == State::Connecting && name.starts_with(file.name.as_bytes()));
        let name = known.map_or_else(|| str::from_utf8(name).ok(), |file| Some(&file.name))?;
        self.offset = FileOffset::new(name, u64::from_le_bytes(*byte))?;
        self.push_reached(false);
        Some(())
    }

    fn on_query(&mut self, event: &RawEvent, start: FileOffset) -> Result<()> {
        let query: QueryEvent<'_> = event.read_event().map_err(|_| malformed())?;
        let time = event.header().timestamp().into();
        if self.state == State::Between {
            self.begin(start, None, time, State::Standalone);
        }
        let inflated = match event.header().event_type_raw() {
            code::COMPRESSED_QUERY => Some(inflate(query.query_raw()).ok_or_else(malformed)?),
            _ => None,
        };
        match inflated.as_deref().unwrap_or(query.query_raw()) {
            b"COMMIT" => self.commit(),
            b"ROLLBACK" => {
                self.push(Event::RollBack(None), 0);
                self.commit();
            }
            text if let Some(name) = text.strip_prefix(b"SAVEPOINT ") => {
                self.push(Event::Savepoint(String::from_utf8_lossy(name).into()), 0)
            }
            text if let Some(name) = text.strip_prefix(b"ROLLBACK TO ") => {
                self.push(Event::RollBack(Some(String::from_utf8_lossy(name).into())), 0);
            }
            text if text == b"BEGIN" || text.starts_with(b"XA START") => self.state = State::InTransaction,
            text => {
                let sql = decode(client_charset(&query), text, &mut String::new())
                    .map_or_else(|_| String::from_utf8_lossy(text).into_owned(), str::to_owned);
                self.push(Event::Statement { database: query.schema().into_owned(), sql }, text.len());
                if self.state == State::Standalone {
                    self.commit();
                }
            }
        }
        Ok(())
    }

    fn mysql_gtid(&mut self, event: &RawEvent) -> Option<Gtid> {
        let EventData::GtidEvent(gtid) = event.read_data().ok()?? else { return None };
        let origin = match (gtid.tag(), &self.last_origin) {
            (Some(tag), _) => origin_of(gtid.sid(), Some(tag)),
            (None, Some((server, origin))) if *server == gtid.sid() => origin.clone(),
            (None, _) => self.last_origin.insert((gtid.sid(), origin_of(gtid.sid(), None))).1.clone(),
        };
        Some(Gtid { origin, number: gtid.gno() })
    }

    fn begin(&mut self, start: FileOffset, gtid: Option<Gtid>, time: i64, state: State) {
        self.state = state;
        self.push(Event::Begin(Transaction { start, gtid }, time), 0);
    }

    fn commit(&mut self) {
        self.state = State::Between;
        self.push(Event::Commit(self.offset), 0);
    }

    fn push_reached(&mut self, is_idle: bool) {
        if self.state == State::Between {
            self.push(Event::Reached { offset: self.offset, is_idle }, 0);
        }
    }

    fn push(&mut self, event: Event, bytes: usize) {
        self.ready.push_back((event, bytes));
    }

    fn explain(&self, cause: mysql::Error) -> Error {
        let mysql::Error::MySqlError(told) = &cause else { return self.server.log_error(cause) };
        let message = &told.message;
        match told.code {
            CANNOT_READ_LOG | MARIADB_SAME_SERVER_ID if message.contains("same server_") => {
                Error::invalid_option(format!(
                    "another client has connected with the same `server-id`, {}",
                    self.own_id
                ))
                .help("give each job a `server-id` of its own, or leave the option out to get a random one")
            }
            CANNOT_READ_LOG if message.contains("max_allowed_packet") && self.state != State::Connecting => {
                Error::bad_data(format!("the server cannot send its log: {message}"))
            }
            CANNOT_READ_LOG => position_is_lost(
                format!("the server cannot send its log from the job's position: {message}"),
                self.server.keep_logs_longer(),
            ),
            _ => self.server.log_error(cause),
        }
    }
}

impl LogStream<Event> for Stream {
    fn next(&mut self) -> Result<Option<Received<Event>>> {
        if self.ready.is_empty() {
            self.read_event()?;
        }
        Ok(self.ready.pop_front().map(|(event, bytes)| {
            let is_mid_transaction = !matches!(event, Event::Commit(_) | Event::Reached { .. });
            Received { event, bytes, is_mid_transaction }
        }))
    }
}
