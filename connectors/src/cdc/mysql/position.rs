//! A source's position in the binary log, as checkpoints hold it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::events::Transaction;
use super::gtid::{Gtid, Gtids};

/// The name under which it is saved.
pub(super) const LOG: &str = "log";

/// A place in one server's log. Its files are numbered in their names, as in `binlog.000012`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct FileOffset {
    pub(super) file: u64,
    pub(super) byte: u64,
}

impl FileOffset {
    /// The first event of a file follows its magic number.
    pub(super) const FIRST_BYTE: u64 = 4;

    pub(super) fn new(file_name: &str, byte: u64) -> Option<Self> {
        Some(Self { file: file_name.rsplit_once('.')?.1.parse().ok()?, byte })
    }
}

/// The transactions that are before it have been emitted. It has an `offset`, or `gtids`, or both.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// The server in whose log the `offset` is.
    pub(super) server: String,
    pub(super) offset: Option<FileOffset>,
    pub(super) gtids: Option<Gtids>,
    /// The transactions of which only some changes have been emitted. After a failover there may be more than one, as a
    /// replica need not keep their order.
    pub(super) unfinished: Vec<Unfinished>,
    /// While it is set, the source looks for its first transaction, which is the first from this second on.
    pub(super) not_before: Option<i64>,
    /// See [`MySqlOptions::selection`](super::options::MySqlOptions::selection).
    pub(super) selection: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Unfinished {
    pub(super) start: FileOffset,
    pub(super) gtid: Option<Gtid>,
    /// What has been emitted.
    pub(super) changes: ChangeCounts,
}

/// How many changes a transaction has had of each table. They are counted apart, as an edit may select other tables.
pub(super) type ChangeCounts = BTreeMap<Arc<str>, u64>;

impl Position {
    pub(super) fn is_after(&self, transaction: &Transaction) -> bool {
        let has_gtid =
            self.gtids.as_ref().zip(transaction.gtid.as_ref()).is_some_and(|(own, gtid)| own.contains(gtid));
        has_gtid || self.offset.is_some_and(|offset| transaction.start < offset)
    }

    /// How many changes of the transaction have been emitted. The caller answers for those from now on.
    pub(super) fn take_unfinished(&mut self, transaction: &Transaction) -> ChangeCounts {
        let is_same = |own: &mut Unfinished| match (&own.gtid, &transaction.gtid) {
            (Some(own), Some(gtid)) => own == gtid,
            _ => own.start == transaction.start,
        };
        self.unfinished.extract_if(.., is_same).flat_map(|own| own.changes).collect()
    }

    pub(super) fn advance(&mut self, offset: FileOffset) {
        self.offset = self.offset.max(Some(offset));
    }
}
