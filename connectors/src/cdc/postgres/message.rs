//! The messages of `pgoutput`, in version 1 of its protocol. A transaction is sent whole, once it has been committed.

use std::fmt::{self, Display};
use std::str::FromStr;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tamias_runtime::Error;

use super::column::{Domains, Kind};
use crate::cdc::database::TableId;

/// PostgreSQL counts time from the year 2000. These are the milliseconds from the epoch to then.
pub(super) const MILLIS_TO_2000: i64 = 946_684_800_000;

/// A position in the write-ahead log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Lsn(pub(super) u64);

pub(super) enum Message {
    /// `commit` is where the transaction's commit starts, and `time` is in milliseconds since the epoch.
    Begin {
        transaction: u32,
        commit: Lsn,
        time: i64,
    },
    /// The end of the commit.
    Commit(Lsn),
    /// All transactions that end here or before have been sent.
    Reached(Lsn),
    /// It precedes the first change of a table, and the first after the table has been altered. For the first of a partition,
    /// there is one for the table and then one for the partition.
    Relation(Relation),
    Change {
        relation: u32,
        operation: Operation,
        rows: Bytes,
    },
    Truncate(Vec<u32>),
}

#[derive(Clone)]
pub(super) struct Relation {
    pub(super) oid: u32,
    pub(super) table: TableId,
    pub(super) names: Vec<String>,
    pub(super) kinds: Vec<Kind>,
    /// The positions of the columns that an old row has.
    pub(super) identity: Vec<usize>,
    pub(super) has_whole_old_rows: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Insert,
    Update,
    Delete,
}

/// One row of a change.
#[derive(Default)]
pub(super) struct Tuple<'a> {
    /// `N` for a new row, `O` for a whole old one, and `K` for an old one that has only its key.
    pub(super) tag: u8,
    pub(super) values: Vec<Option<&'a str>>,
    /// The columns whose values are large and have not changed, and which the server has left out.
    pub(super) unchanged: Vec<usize>,
}

impl Message {
    /// The inner `None` stands for a message that does not matter.
    pub(super) fn parse(mut input: Bytes, domains: &Domains) -> Option<Option<Self>> {
        let change = |operation, mut rows: Bytes| {
            Some(Self::Change { relation: rows.try_get_u32().ok()?, operation, rows })
        };
        Some(Some(match input.try_get_u8().ok()? {
            b'B' => {
                let commit = Lsn(input.try_get_u64().ok()?);
                let time = input.try_get_i64().ok()?.div_euclid(1000) + MILLIS_TO_2000;
                Self::Begin { transaction: input.try_get_u32().ok()?, commit, time }
            }
            // Its flags and the start of the commit come first.
            b'C' => Self::Commit(Lsn(input.get(9..)?.try_get_u64().ok()?)),
            b'R' => Self::Relation(Relation::parse(&input, domains)?),
            b'I' => change(Operation::Insert, input)?,
            b'U' => change(Operation::Update, input)?,
            b'D' => change(Operation::Delete, input)?,
            // The number of tables and the statement's options come first.
            b'T' => Self::Truncate(
                input.get(5..)?.as_chunks().0.iter().map(|oid| u32::from_be_bytes(*oid)).collect(),
            ),
            b'O' | b'Y' | b'M' => return Some(None),
            _ => return None,
        }))
    }
}

impl Relation {
    fn parse(mut input: &[u8], domains: &Domains) -> Option<Self> {
        let oid = input.try_get_u32().ok()?;
        let table = TableId { schema: eat_name(&mut input)?, name: eat_name(&mut input)? };
        let has_whole_old_rows = input.try_get_u8().ok()? == b'f';
        let mut relation = Self {
            oid,
            table,
            names: Vec::new(),
            kinds: Vec::new(),
            identity: Vec::new(),
            has_whole_old_rows,
        };
        for position in 0..input.try_get_u16().ok()? {
            if input.try_get_u8().ok()? & 1 == 1 {
                relation.identity.push(position.into());
            }
            relation.names.push(eat_name(&mut input)?);
            relation.kinds.push(Kind::of(input.try_get_u32().ok()?, input.try_get_i32().ok()?, domains));
        }
        Some(relation)
    }
}

impl<'a> Tuple<'a> {
    /// Takes the next row from `input`, which must have so many `columns`.
    pub(super) fn parse(input: &mut &'a [u8], columns: usize) -> Option<Self> {
        let mut tuple = Self {
            tag: input.try_get_u8().ok()?,
            values: Vec::with_capacity(columns),
            unchanged: Vec::new(),
        };
        input.try_get_u16().ok().filter(|count| usize::from(*count) == columns)?;
        for column in 0..columns {
            tuple.values.push(match input.try_get_u8().ok()? {
                b'n' => None,
                b'u' => {
                    tuple.unchanged.push(column);
                    None
                }
                b't' => {
                    let len = input.try_get_u32().ok()? as usize;
                    Some(simdutf8::basic::from_utf8(input.split_off(..len)?).ok()?)
                }
                _ => return None,
            });
        }
        Some(tuple)
    }
}

fn eat_name(input: &mut &[u8]) -> Option<String> {
    let name = std::ffi::CStr::from_bytes_until_nul(input).ok()?;
    input.advance(name.count_bytes() + 1);
    Some(name.to_str().ok()?.to_owned())
}

pub(super) fn malformed() -> Error {
    Error::bad_data("a message of the replication cannot be read")
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)));
        lsn.ok_or_else(|| Error::bad_data(format!("the server has given '{text}' for a position in its log")))
    }
}

impl Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}
