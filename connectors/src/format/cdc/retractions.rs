//! Old rows that hold only their key, as a database logs them unless it is told otherwise.
//!
//! A sink that finds rows by that key can do with them. A filter or a `SUM` cannot, and would keep the deleted row for
//! ever. The planner says which columns of a retraction the job reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tamias_runtime::RowKind;

use super::MessageError;
use crate::format::DecodeRequest;
use crate::format::json::JsonOptions;
use crate::format::json::cursor::{Cursor, Member};
use crate::format::json::decoder::Rows;
use crate::format::problem::{BadRecords, Problem};

pub(crate) const KEY_ONLY_REMEDY: &str = "declare a PRIMARY KEY and SET 'table.exec.source.cdc-events-duplicate' = 'true', so that the job \
    keeps each row; or have whole rows logged, by REPLICA IDENTITY FULL in PostgreSQL or binlog_row_image=FULL in MySQL";
const IF_NULLS_ARE_LEFT_OUT: &str =
    "if the feed only leaves out what is NULL, say so with '{format}encode.ignore-null-fields' = 'true'";

/// The names of the columns that a feed has left out of a new row, and so leaves out where they are NULL. The decoders of one
/// reader share it, since a row may be inserted in one file or block and deleted in another.
#[derive(Debug, Clone, Default)]
pub(crate) struct OmittedColumns(Arc<Mutex<BTreeSet<String>>>);

pub(super) struct RetractionCheck {
    /// The names of the primary key, in lower case.
    key: Vec<String>,
    /// The positions of those of its columns that are read.
    key_positions: Vec<usize>,
    /// The positions of the other columns that the job reads of a retraction.
    needed: Vec<usize>,
    /// The positions in `needed` at which no new row has had a NULL yet.
    unobserved: Vec<usize>,
    left_out: OmittedColumns,
    /// Whether the table's options say that the feed leaves out every NULL.
    leaves_out_nulls: bool,
    /// What gives the check's one warning. It is `None` once that has been given.
    warner: Option<BadRecords>,
}

impl RetractionCheck {
    pub(super) fn new(options: &JsonOptions, request: &DecodeRequest) -> Self {
        let needs = &request.retraction_needs;
        let positions = |names: &[String]| {
            request.columns.iter().positions(|column| names.contains(&column.name)).collect()
        };
        Self {
            key: needs.key.iter().map(|name| name.to_lowercase()).collect(),
            key_positions: positions(&needs.key),
            needed: positions(&needs.columns),
            unobserved: positions(&needs.columns),
            left_out: request.left_out.clone(),
            leaves_out_nulls: options.encoder.ignores_null_fields,
            warner: Some(BadRecords::new(&options.read, request)),
        }
    }

    /// Learns from the last of `rows`, which is a new row that was read from `object`.
    #[inline]
    pub(super) fn observe(&mut self, object: &Cursor<'_>, rows: &Rows) -> Result<(), MessageError> {
        let columns = &rows.table.children;
        let row = rows.kinds.len() - 1;
        while let Some(index) = self.unobserved.iter().position(|&position| columns[position].is_null(row)) {
            let position = self.unobserved.swap_remove(index);
            if !rows.shape.names().fields_of(&object.members()?).contains(&Some(position)) {
                self.left_out.0.lock().insert(columns[position].field.name.clone());
            }
        }
        Ok(())
    }

    /// Checks the last of `rows`, which is a retraction that was read from `object`.
    #[inline]
    pub(super) fn check(&mut self, object: &Cursor<'_>, rows: &mut Rows) -> Result<(), MessageError> {
        let columns = &rows.table.children;
        let row = rows.kinds.len() - 1;
        if let Some(&position) = self.key_positions.iter().find(|&&position| columns[position].is_null(row)) {
            rows.values.problems.push(Problem::null_in(&columns[position].field, object.at));
            return Ok(());
        }
        if let Some(&null) = self.needed.iter().find(|&&position| columns[position].is_null(row)) {
            return self.check_members(object, rows, null);
        }
        // Debezium fills the NOT NULL columns of a deleted key with zeros.
        let may_be_filled = self.warner.is_some()
            && rows.kinds[row] == RowKind::Delete
            && self.needed.iter().all(|&position| columns[position].is_zero(row));
        match self.needed.first() {
            Some(&zero) if may_be_filled => self.check_members(object, rows, zero),
            _ => Ok(()),
        }
    }

    /// `blank` is the position of a needed column that is NULL or zero. The row may really have been so, unless it is only
    /// a key.
    #[cold]
    fn check_members(&mut self, object: &Cursor<'_>, rows: &Rows, blank: usize) -> Result<(), MessageError> {
        let mut others = object.members()?;
        let fields = rows.shape.names().fields_of(&others);
        let name = |position: usize| &rows.table.children[position].field.name;
        let missing = self.needed.iter().copied().find(|&position| {
            !fields.contains(&Some(position))
                && !self.leaves_out_nulls
                && !self.left_out.0.lock().contains(name(position))
        });
        let column = name(missing.unwrap_or(blank));
        if !self.key.is_empty() {
            others.retain(|member| !self.key.contains(&member.key.to_lowercase()));
        } else if !others.is_empty() {
            let likely_key = others.iter().position(|member| !is_blank(object, member));
            others.remove(likely_key.unwrap_or(0));
        }
        if others.is_empty() && missing.is_some() {
            let reason =
                format!("the old row has only its key, but the query needs its `{column}` to retract it");
            return Err(Problem::fatal(object.at, reason)
                .help(format!("{KEY_ONLY_REMEDY}; {IF_NULLS_ARE_LEFT_OUT}"))
                .into());
        }
        let is_suspect = missing.is_some() || others.iter().all(|member| is_blank(object, member));
        if let Some(warner) = self.warner.take_if(|_| is_suspect) {
            let text = format!(
                "has an old row with little more than its key, and the query needs its `{column}` to retract it. \
                 If the row had another value there, it stays in the result: {KEY_ONLY_REMEDY}"
            );
            warner.warn("old rows of NULLs", &text);
        }
        Ok(())
    }
}

/// Whether it is NULL, or what stands in for that in a column that is `NOT NULL`.
fn is_blank(object: &Cursor<'_>, member: &Member<'_>) -> bool {
    let mut value = object.back_at(member.at);
    value.peek();
    let start = value.at;
    if value.skip_value().is_err() {
        return false;
    }
    let text = value.since(start).trim_matches('"');
    // `AA==` is a decimal zero in Base64.
    matches!(text, "null" | "" | "false" | "AA==")
        || text.parse() == Ok(0.0)
        || text.starts_with("1970-01-01")
}
