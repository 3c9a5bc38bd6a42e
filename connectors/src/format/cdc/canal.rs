//! The `canal-json` format: the flat messages of Alibaba Canal, each with any number of rows.

use arrow::datatypes::TimeUnit;
use tamias_runtime::options::{ConfigOption, OptionReader};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, ChangelogMode, Result, RowKind};

use super::envelope::{Envelope, Metadata, MetadataKey};
use super::retractions::RetractionCheck;
use super::{
    IGNORE_TRUNCATE, MessageError, conclude, mysql_types, new_rows, push_delete, push_update, truncated,
};
use crate::format::json::JsonOptions;
use crate::format::json::cursor::{Cursor, Syntax};
use crate::format::json::decoder::{Record, Rows};
use crate::format::problem::{Problem, excerpt};
use crate::format::{DecodeRequest, Decoder, ReadOptions, RecordFormat};
use crate::pattern::WholeMatch;

pub(super) const DATABASE_INCLUDE: ConfigOption<WholeMatch> = ConfigOption {
    key: "database.include",
    default: None,
    parse: WholeMatch::new,
    doc: "Reads only the messages whose whole `database` matches this regular expression.",
};
pub(super) const TABLE_INCLUDE: ConfigOption<WholeMatch> = ConfigOption {
    key: "table.include",
    default: None,
    parse: WholeMatch::new,
    doc: "Reads only the messages whose whole `table` matches this regular expression.",
};

const MEMBERS: &[&str] =
    &["data", "old", "type", "isDdl", "database", "table", "sqlType", "pkNames", "ts", "es", "mysqlType"];
const DATA: usize = 0;
const OLD: usize = 1;
const TYPE: usize = 2;
const IS_DDL: usize = 3;
const DATABASE: usize = 4;
const TABLE: usize = 5;
const SQL_TYPE: usize = 6;
const PK_NAMES: usize = 7;
const TS: usize = 8;
const ES: usize = 9;
const MYSQL_TYPE: usize = 10;

/// The other event types of Canal and of the tools that imitate it. None of them carries a row.
const WITHOUT_ROWS: [&str; 19] = [
    "CREATE",
    "ALTER",
    "ERASE",
    "QUERY",
    "RENAME",
    "CINDEX",
    "DINDEX",
    "DDL",
    "INIT_DDL",
    "GTID",
    "BEGIN",
    "COMMIT",
    "TRANSACTIONBEGIN",
    "TRANSACTIONEND",
    "XACOMMIT",
    "XAROLLBACK",
    "HEARTBEAT",
    "MHEARTBEAT",
    "TIDB_WATERMARK",
];

/// The most rows of one message that are built before any is handed on. An empty object takes three bytes of
/// a message, and up to sixteen for each column of a batch.
const MAX_ROWS_AT_ONCE: usize = 1024;

/// The `canal-json` format.
pub(crate) struct Canal {
    json: JsonOptions,
    filters: Vec<NameFilter>,
    /// The options of the filters, as text.
    selection: Vec<String>,
    ignores_truncate: bool,
}

impl Canal {
    pub(crate) fn new(options: &OptionReader<'_>, columns: &[Field]) -> Result<Self> {
        let mut filters = Vec::new();
        let mut selection = Vec::new();
        for (member, option) in [(DATABASE, &DATABASE_INCLUDE), (TABLE, &TABLE_INCLUDE)] {
            let filter = |pattern| NameFilter { member, pattern, verdicts: hashbrown::HashMap::new() };
            filters.extend(options.get_optional(option)?.map(filter));
            selection.extend(options.text(option.key).map(|pattern| format!("{} = {pattern}", option.key)));
        }
        Ok(Self {
            json: JsonOptions::new(options, columns)?,
            filters,
            selection,
            ignores_truncate: options.get(&IGNORE_TRUNCATE)?,
        })
    }
}

impl RecordFormat for Canal {
    fn read_options(&self) -> &ReadOptions {
        &self.json.read
    }

    fn changelog_mode(&self) -> ChangelogMode {
        ChangelogMode::ALL
    }

    fn selection(&self) -> Option<String> {
        (!self.selection.is_empty()).then(|| self.selection.join(" AND "))
    }

    fn readable_metadata(&self) -> Vec<Field> {
        MetadataKey::fields(metadata_keys())
    }

    fn decoder(&self, request: &DecodeRequest) -> Result<Box<dyn Decoder>> {
        let rows = new_rows(&self.json, request);
        let messages = Messages {
            envelope: Envelope::new(MEMBERS),
            metadata: Metadata::new(&metadata_keys(), &rows)?,
            filters: self.filters.clone(),
            ignores_truncate: self.ignores_truncate,
            retractions: RetractionCheck::new(&self.json, request),
            mysql_types: request.columns.iter().any(|column| column.ty.kind.is_binary()).then(Vec::new),
            rest: None,
            is_name_in_doubt: false,
        };
        Ok(self.json.decoder(messages, rows, request))
    }

    fn encode(&self, batch: &ChangeBatch, emit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let envelope = |kind: RowKind| match kind.is_retraction() {
            true => (r#"{"data":["#, r#"],"type":"DELETE"}"#),
            false => (r#"{"data":["#, r#"],"type":"INSERT"}"#),
        };
        self.json.encode(batch, envelope, emit)
    }
}

fn metadata_keys() -> Vec<MetadataKey<usize>> {
    vec![
        MetadataKey::string("database", DATABASE),
        MetadataKey::string("table", TABLE),
        MetadataKey::map("sql-type", TypeKind::Int.nullable(), SQL_TYPE),
        MetadataKey::strings("pk-names", PK_NAMES),
        MetadataKey::instant("ingestion-timestamp", TimeUnit::Millisecond, TS),
        MetadataKey::instant("event-timestamp", TimeUnit::Millisecond, ES),
    ]
}

#[derive(Clone)]
struct NameFilter {
    member: usize,
    pattern: WholeMatch,
    /// A feed names the same few tables again and again.
    verdicts: hashbrown::HashMap<String, bool>,
}

impl NameFilter {
    fn passes(&mut self, name: &str, at: usize) -> Result<bool, Problem> {
        if let Some(verdict) = self.verdicts.get(name) {
            return Ok(*verdict);
        }
        let verdict = self.pattern.matches(name).map_err(|error| Problem::fatal(at, error.message()))?;
        if self.verdicts.len() < 16_384 && name.len() <= 256 {
            self.verdicts.insert(name.to_owned(), verdict);
        }
        Ok(verdict)
    }
}

struct Messages {
    envelope: Envelope,
    metadata: Metadata<usize>,
    filters: Vec<NameFilter>,
    ignores_truncate: bool,
    retractions: RetractionCheck,
    /// The `mysqlType` that the shape of the rows follows now. It matters only if a column of bytes is read.
    mysql_types: Option<Vec<u8>>,
    /// The rows of the last message that have been checked, but not added.
    rest: Option<Changes>,
    /// Whether the last message was left out for a name with a `?`, which is how bad text shows.
    is_name_in_doubt: bool,
}

impl Record for Messages {
    fn read(&mut self, cursor: &mut Cursor<'_>, rows: &mut Rows) -> Result<(), Syntax> {
        self.rest = None;
        self.is_name_in_doubt = false;
        self.envelope.scan(cursor)?;
        conclude(self.convert(cursor, rows), rows)
    }

    fn may_be_misread(&self) -> bool {
        self.is_name_in_doubt
    }

    fn has_more_rows(&self) -> bool {
        self.rest.is_some()
    }

    fn read_more(&mut self, cursor: &Cursor<'_>, rows: &mut Rows, max_rows: usize) -> Result<(), Syntax> {
        let Some(rest) = self.rest else { return Ok(()) };
        let first = rows.kinds.len();
        // A problem would have refused the whole message when it was checked.
        self.rest =
            rest.push(cursor, rows, &mut self.retractions, max_rows).map_err(|_| Syntax::ExpectedValue)?;
        self.metadata.fill(cursor, rows, first, |member| self.envelope.find(member))
    }
}

impl Messages {
    fn convert(&mut self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), MessageError> {
        let Some(changes) = self.find_changes(cursor)? else { return Ok(()) };
        let Self { envelope, metadata, retractions, .. } = self;
        if let Some(known) = &mut self.mysql_types
            && let text = envelope.text(cursor, MYSQL_TYPE).unwrap_or_default()
            && text != known
        {
            mysql_types::declare(rows, envelope.expect(cursor, MYSQL_TYPE, b'{').ok())?;
            text.clone_into(known);
        }
        let first = rows.kinds.len();
        self.rest = changes.push(cursor, rows, retractions, first + MAX_ROWS_AT_ONCE)?;
        // A message is applied whole or not at all, so the other rows are tried and forgotten.
        let mut unchecked = self.rest;
        let kept = rows.kinds.len();
        while let Some(changes) = unchecked {
            unchecked = changes.push(cursor, rows, retractions, kept + MAX_ROWS_AT_ONCE)?;
            rows.truncate(kept);
        }
        Ok(metadata.fill(cursor, rows, first, |member| envelope.find(member))?)
    }

    /// The rows of the message, unless it has none or is not wanted.
    fn find_changes(&mut self, cursor: &Cursor<'_>) -> Result<Option<Changes>, MessageError> {
        let envelope = &self.envelope;
        let event = envelope.string(cursor, TYPE).ok_or_else(|| envelope.lacks(TYPE, "a string"))?;
        let is = |name: &str| event.eq_ignore_ascii_case(name);
        let is_blank = |member| envelope.is_blank(cursor, member);
        let kind = if is("INSERT") || is("INIT") {
            Some(RowKind::Insert)
        } else if is("UPDATE") {
            Some(RowKind::UpdateAfter)
        } else {
            is("DELETE").then_some(RowKind::Delete)
        };
        // An event of an unknown type is harmless if it is plainly one of Canal's, and has no rows.
        let is_empty_event =
            || (envelope.has(DATA) || envelope.has(IS_DDL)) && is_blank(DATA) && is_blank(OLD);
        if kind.is_none() && !is("TRUNCATE") && (WITHOUT_ROWS.into_iter().any(is) || is_empty_event()) {
            return Ok(None);
        }
        for filter in &mut self.filters {
            let name = envelope
                .string(cursor, filter.member)
                .ok_or_else(|| envelope.lacks(filter.member, "a string"))?;
            if !filter.passes(&name, envelope.start())? {
                self.is_name_in_doubt = name.contains('?');
                return Ok(None);
            }
        }
        let array = |member| envelope.expect(cursor, member, b'[').map(|array| array.at);
        let (kind, data, old) = match kind {
            Some(kind @ RowKind::UpdateAfter) if !is_blank(OLD) => (kind, array(DATA)?, Some(array(OLD)?)),
            Some(kind @ RowKind::Delete) if is_blank(DATA) && !is_blank(OLD) => (kind, array(OLD)?, None),
            Some(kind) => (kind, array(DATA)?, None),
            None if is("TRUNCATE") && !self.ignores_truncate => {
                return Err(truncated(envelope.start()).into());
            }
            None if is("TRUNCATE") || envelope.text(cursor, IS_DDL) == Some(b"true") => return Ok(None),
            None => {
                let reason = format!("{} is not a `type` of Canal's", excerpt(&event));
                return Err(Problem::in_record(envelope.start(), reason).into());
            }
        };
        Ok(Some(Changes { kind, data, old, is_first: true }))
    }
}

/// The rows of a message from some place on. Those of `data` and `old` belong together by position.
#[derive(Clone, Copy)]
struct Changes {
    kind: RowKind,
    data: usize,
    /// The offset of the next row of `old`, if the message is an update that has old values.
    old: Option<usize>,
    is_first: bool,
}

impl Changes {
    /// Adds them until `rows` has `max_rows`, and then gives those that may be left.
    #[inline]
    fn push(
        self,
        cursor: &Cursor<'_>,
        rows: &mut Rows,
        retractions: &mut RetractionCheck,
        max_rows: usize,
    ) -> Result<Option<Self>, MessageError> {
        let mut data = cursor.back_at(self.data);
        let mut old = self.old.map(|at| cursor.back_at(at));
        let mut is_first = self.is_first;
        while rows.kinds.len() < max_rows {
            let has_next = next_row(&mut data, is_first)?;
            if let Some(old) = &mut old
                && next_row(old, is_first)? != has_next
            {
                return Err(
                    Problem::in_record(old.at, "`data` and `old` have different numbers of rows").into()
                );
            }
            let object = data.clone();
            match self.kind {
                _ if !has_next => return Ok(None),
                RowKind::UpdateAfter => push_update(rows, &mut data, old.as_mut())?,
                RowKind::Delete => push_delete(rows, &mut data)?,
                kind => rows.push(&mut data, kind)?,
            }
            match self.kind {
                RowKind::Delete => retractions.check(&object, rows)?,
                _ => retractions.observe(&object, rows)?,
            }
            Problem::abridge(&mut rows.values.problems);
            is_first = false;
        }
        Ok(Some(Self { data: data.at, old: old.map(|old| old.at), is_first, ..self }))
    }
}

/// Moves to the next object of an array, if it has one.
fn next_row(array: &mut Cursor<'_>, is_first: bool) -> Result<bool, MessageError> {
    let has_next = array.next_item(is_first, b']')?;
    if has_next && array.peek() != b'{' {
        return Err(Problem::in_record(array.at, "a row of the message is not an object").into());
    }
    Ok(has_next)
}
