//! The `canal-json` format: the flat messages of Alibaba Canal, each with any number of rows.

use arrow::datatypes::TimeUnit;
use tamias_runtime::options::{ConfigOption, OptionReader};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{ChangeBatch, ChangelogMode, Result, RowKind};

use super::envelope::{Envelope, Metadata, MetadataKey};
use super::{IGNORE_TRUNCATE, Refusal, conclude, new_rows, push_update, truncated};
use crate::format::json::JsonOptions;
use crate::format::json::cursor::{Cursor, Syntax};
use crate::format::json::decoder::{Record, Rows};
use crate::format::problem::{Problem, excerpt};
use crate::format::{DecodeRequest, Decoder, ReadOptions, RecordFormat};
use crate::pattern::WholeMatch;

const DATABASE_INCLUDE: ConfigOption<WholeMatch> = ConfigOption {
    key: "database.include",
    default: None,
    parse: WholeMatch::new,
    doc: "Reads only the messages whose whole `database` matches this regular expression.",
};
const TABLE_INCLUDE: ConfigOption<WholeMatch> = ConfigOption {
    key: "table.include",
    default: None,
    parse: WholeMatch::new,
    doc: "Reads only the messages whose whole `table` matches this regular expression.",
};

const MEMBERS: &[&str] =
    &["data", "old", "type", "isDdl", "database", "table", "sqlType", "pkNames", "ts", "es"];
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

/// Canal's other event types. None of them carries a row.
const WITHOUT_ROWS: [&str; 11] = [
    "CREATE",
    "ALTER",
    "ERASE",
    "QUERY",
    "RENAME",
    "CINDEX",
    "DINDEX",
    "GTID",
    "XACOMMIT",
    "XAROLLBACK",
    "MHEARTBEAT",
];

/// The `canal-json` format.
pub(crate) struct Canal {
    json: JsonOptions,
    filters: Vec<NameFilter>,
    ignores_truncate: bool,
}

impl Canal {
    pub(crate) fn new(options: &OptionReader<'_>, columns: &[Field]) -> Result<Self> {
        let mut filters = Vec::new();
        for (member, option) in [(DATABASE, &DATABASE_INCLUDE), (TABLE, &TABLE_INCLUDE)] {
            let filter = |pattern| NameFilter { member, pattern, verdicts: hashbrown::HashMap::new() };
            filters.extend(options.get_optional(option)?.map(filter));
        }
        Ok(Self {
            json: JsonOptions::new(options, columns)?,
            filters,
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
}

impl Record for Messages {
    fn read(&mut self, cursor: &mut Cursor<'_>, rows: &mut Rows) -> Result<(), Syntax> {
        self.envelope.scan(cursor)?;
        conclude(self.convert(cursor, rows), rows)
    }
}

impl Messages {
    fn convert(&mut self, cursor: &Cursor<'_>, rows: &mut Rows) -> Result<(), Refusal> {
        let Self { envelope, metadata, filters, .. } = self;
        let event = envelope.string(cursor, TYPE).ok_or_else(|| envelope.lacks(TYPE, "a string"))?;
        if WITHOUT_ROWS.contains(&&*event) {
            return Ok(());
        }
        for filter in filters {
            let name = envelope
                .string(cursor, filter.member)
                .ok_or_else(|| envelope.lacks(filter.member, "a string"))?;
            if !filter.passes(&name, envelope.start())? {
                return Ok(());
            }
        }
        let first = rows.kinds.len();
        match &*event {
            "INSERT" => push_all(envelope.expect(cursor, DATA, b'[')?, RowKind::Insert, rows)?,
            "DELETE" => push_all(envelope.expect(cursor, DATA, b'[')?, RowKind::Delete, rows)?,
            "UPDATE" => {
                push_updates(envelope.expect(cursor, DATA, b'[')?, envelope.expect(cursor, OLD, b'[')?, rows)?
            }
            "TRUNCATE" if self.ignores_truncate => {}
            "TRUNCATE" => return Err(truncated(envelope.start()).into()),
            _ if envelope.text(cursor, IS_DDL) == Some(b"true") => {}
            other => {
                let reason = format!("{} is not a `type` of Canal's", excerpt(other));
                return Err(Problem::in_record(envelope.start(), reason).into());
            }
        }
        Ok(metadata.fill(cursor, rows, first, |member| envelope.find(member))?)
    }
}

fn push_all(mut data: Cursor<'_>, kind: RowKind, rows: &mut Rows) -> Result<(), Refusal> {
    let first = rows.kinds.len();
    while next_row(&mut data, rows.kinds.len() == first)? {
        rows.push(&mut data, kind)?;
        Problem::abridge(&mut rows.values.problems);
    }
    Ok(())
}

/// The rows of `data` and `old` belong together by position.
fn push_updates(mut data: Cursor<'_>, mut old: Cursor<'_>, rows: &mut Rows) -> Result<(), Refusal> {
    let (first, at) = (rows.kinds.len(), old.at);
    loop {
        let is_first = rows.kinds.len() == first;
        match (next_row(&mut data, is_first)?, next_row(&mut old, is_first)?) {
            (true, true) => push_update(rows, &mut data, &mut old)?,
            (false, false) => return Ok(()),
            _ => return Err(Problem::in_record(at, "`data` and `old` have different numbers of rows").into()),
        }
        Problem::abridge(&mut rows.values.problems);
    }
}

/// Moves to the next object of an array, if it has one.
fn next_row(array: &mut Cursor<'_>, is_first: bool) -> Result<bool, Refusal> {
    let has_next = array.next_item(is_first, b']')?;
    if has_next && array.peek() != b'{' {
        return Err(Problem::in_record(array.at, "a row of the message is not an object").into());
    }
    Ok(has_next)
}
