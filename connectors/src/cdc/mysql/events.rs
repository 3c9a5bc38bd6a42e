//! The events of the binary log that a source needs, and how each is found in the bytes that the client gives.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use mysql_common::binlog::consts::{StatusVarKey, TransactionPayloadCompressionType};
use mysql_common::binlog::events::{
    Event as RawEvent, PreviousGtidsEvent, QueryEvent, StatusVarVal, TransactionPayloadEvent,
};
use mysql_common::collations::{Collation, CollationId};
use mysql_common::io::ParseBuf;

use super::gtid::{Gtid, Gtids};
use super::position::FileOffset;
use super::table_map::{is_set, split_table_number};

/// The codes of the events that matter. Those from 160 on are MariaDB's.
pub(super) mod code {
    pub(crate) const QUERY: u8 = 2;
    pub(crate) const ROTATE: u8 = 4;
    pub(crate) const FORMAT: u8 = 15;
    pub(crate) const XID: u8 = 16;
    pub(crate) const LOAD_DATA: u8 = 18;
    pub(crate) const TABLE_MAP: u8 = 19;
    pub(crate) const OLD_ROWS: std::ops::RangeInclusive<u8> = 23..=25;
    pub(crate) const INCIDENT: u8 = 26;
    pub(crate) const HEARTBEAT: u8 = 27;
    pub(crate) const ROWS: std::ops::RangeInclusive<u8> = 30..=32;
    pub(crate) const GTID: u8 = 33;
    pub(crate) const ANONYMOUS_GTID: u8 = 34;
    pub(crate) const PREVIOUS_GTIDS: u8 = 35;
    pub(crate) const XA_PREPARE: u8 = 38;
    pub(crate) const PARTIAL_UPDATE: u8 = 39;
    pub(crate) const COMPRESSED_TRANSACTION: u8 = 40;
    pub(crate) const TAGGED_GTID: u8 = 42;
    pub(crate) const MARIADB_GTID: u8 = 162;
    pub(crate) const GTID_LIST: u8 = 163;
    pub(crate) const COMPRESSED_QUERY: u8 = 165;
    pub(crate) const COMPRESSED_OLD_ROWS: std::ops::RangeInclusive<u8> = 166..=168;
    pub(crate) const COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 169..=171;
}

pub(super) enum Event {
    /// A file begins, after these transactions.
    FileStart(Gtids),
    /// The time is in seconds since the epoch.
    Begin(Transaction, i64),
    TableMap(Vec<u8>),
    Rows(Arc<RowsEvent>),
    Savepoint(String),
    /// The transaction goes back to a savepoint, or else to its start.
    RollBack(Option<String>),
    /// Any statement but those that begin or end a transaction, with the database that its session was in.
    Statement {
        database: String,
        sql: String,
    },
    /// The transaction ends at this offset.
    Commit(FileOffset),
    /// The log has been sent up to here, and no transaction is open.
    Reached {
        offset: FileOffset,
        is_idle: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Transaction {
    pub(super) start: FileOffset,
    pub(super) gtid: Option<Gtid>,
}

pub(super) struct RowsEvent {
    pub(super) operation: Operation,
    pub(super) table_number: u64,
    /// Seconds since the epoch.
    pub(super) time: i64,
    /// Whether its rows have all of their table's columns.
    pub(super) is_whole: bool,
    pub(super) rows: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Insert,
    Update,
    Delete,
    PartialUpdate,
}

/// How the events of one code hold their rows.
#[derive(Clone, Copy)]
pub(super) struct RowsFormat {
    pub(super) operation: Operation,
    pub(super) has_extra_header: bool,
    pub(super) is_compressed: bool,
}

pub(super) fn rows_format(event: u8) -> Option<RowsFormat> {
    if event == code::PARTIAL_UPDATE {
        return Some(RowsFormat {
            operation: Operation::PartialUpdate,
            has_extra_header: true,
            is_compressed: false,
        });
    }
    let tables = [
        (code::ROWS, true, false),
        (code::OLD_ROWS, false, false),
        (code::COMPRESSED_ROWS, true, true),
        (code::COMPRESSED_OLD_ROWS, false, true),
    ];
    let (codes, has_extra_header, is_compressed) =
        tables.into_iter().find(|(codes, ..)| codes.contains(&event))?;
    let operation =
        [Operation::Insert, Operation::Update, Operation::Delete][usize::from(event - codes.start())];
    Some(RowsFormat { operation, has_extra_header, is_compressed })
}

pub(super) fn rows_event(data: &[u8], format: RowsFormat, time: i64) -> Option<RowsEvent> {
    let (table_number, body) = split_table_number(data)?;
    let mut input = ParseBuf(body);
    if format.has_extra_header {
        let len = input.checked_eat_u16_le()?;
        input.checked_eat(len.checked_sub(2)?.into())?;
    }
    let columns = usize::try_from(input.checked_eat_lenenc_int()?).ok()?;
    let images = if matches!(format.operation, Operation::Insert | Operation::Delete) { 1 } else { 2 };
    let mut is_whole = true;
    for _ in 0..images {
        let present = input.checked_eat(columns.div_ceil(8))?;
        is_whole &= (0..columns).all(|column| is_set(present, column));
    }
    let rows = if format.is_compressed { inflate(input.0)? } else { input.0.to_vec() };
    Some(RowsEvent { operation: format.operation, table_number, time, is_whole, rows })
}

/// MariaDB's compression: a byte that ends with the size of a length, that length, and then zlib's data.
pub(super) fn inflate(data: &[u8]) -> Option<Vec<u8>> {
    let compressed = data.get(1 + usize::from(data.first()? & 7)..)?;
    let mut inflated = Vec::new();
    flate2::bufread::ZlibDecoder::new(compressed).read_to_end(&mut inflated).ok()?;
    Some(inflated)
}

/// The events of a compressed transaction, which are unpacked as they are read.
pub(super) fn unpack(event: &RawEvent) -> Option<Box<dyn BufRead>> {
    let transaction: TransactionPayloadEvent<'_> = event.read_event().ok()?;
    let payload = Cursor::new(transaction.payload_raw().to_vec());
    if transaction.algorithm() == TransactionPayloadCompressionType::NONE {
        return Some(Box::new(payload));
    }
    Some(Box::new(BufReader::new(zstd::Decoder::with_buffer(payload).ok()?)))
}

pub(super) fn client_charset(query: &QueryEvent<'_>) -> &'static str {
    let variable = query.status_vars().get_status_var(StatusVarKey::Charset);
    match variable.as_ref().map(|variable| variable.get_value()) {
        Some(Ok(StatusVarVal::Charset { charset_client, .. })) => {
            Collation::from(CollationId::from(charset_client)).charset
        }
        _ => "utf8mb4",
    }
}

pub(super) fn origin_of(server: [u8; 16], tag: Option<&str>) -> Arc<str> {
    let server = uuid::Uuid::from_bytes(server);
    tag.map_or_else(|| server.to_string(), |tag| format!("{server}:{tag}")).into()
}

/// It also says whether the transaction is one statement, which no commit follows.
pub(super) fn mariadb_gtid(data: &[u8], server_id: u32) -> Option<(Gtid, bool)> {
    let mut input = ParseBuf(data);
    let number = input.checked_eat_u64_le()?;
    let domain = input.checked_eat_u32_le()?;
    let is_standalone = input.checked_eat_u8()? & 1 == 1;
    Some((Gtid { origin: format!("{domain}-{server_id}").into(), number }, is_standalone))
}

/// The transactions that an event at the start of a file says are before it.
pub(super) fn earlier_gtids(event: &RawEvent) -> Option<Gtids> {
    let mut gtids = Gtids::default();
    if event.header().event_type_raw() == code::PREVIOUS_GTIDS {
        let previous: PreviousGtidsEvent<'_> = event.read_event().ok()?;
        for numbers in previous.sids() {
            let origin = origin_of(numbers.uuid(), numbers.tag().map(|tag| &**tag));
            for range in numbers.intervals() {
                gtids.add_range(
                    &origin,
                    range.start()..=range.end().checked_sub(1).filter(|last| *last >= range.start())?,
                );
            }
        }
        return Some(gtids);
    }
    let mut input = ParseBuf(event.data());
    // The high bits of the count are flags.
    for _ in 0..input.checked_eat_u32_le()? & 0x0fff_ffff {
        let origin = format!("{}-{}", input.checked_eat_u32_le()?, input.checked_eat_u32_le()?).into();
        gtids.add(&Gtid { origin, number: input.checked_eat_u64_le()? });
    }
    Some(gtids)
}
