//! Finding a declared table and its columns in the database.

use itertools::Itertools;
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{Error, Result};

use super::database::Dialect;

/// The option `table-name`.
#[derive(Debug, Clone)]
pub(super) struct TableName {
    /// What follows `FROM` or `INTO`, with each part quoted.
    pub(super) sql: String,
    /// The name after any schemas; empty for a query.
    pub(super) parts: Vec<String>,
}

impl TableName {
    /// Takes parts between dots, each of which may be in quotes. As Flink quotes no name for PostgreSQL, a bare part is
    /// in lower case there, and the name may be a query in parentheses with an alias.
    pub(super) fn new(text: &str, dialect: Dialect) -> Result<Self> {
        let (mut rest, mut parts) = (text.trim(), Vec::new());
        if rest.starts_with('(') && dialect == Dialect::Postgres {
            return Ok(Self { sql: format!("(SELECT * FROM {rest}\n)"), parts });
        }
        loop {
            let (part, after) = first_part(rest, dialect).ok_or_else(|| {
                Error::invalid_option(format!("`table-name` is '{text}', which is not the name of a table"))
                    .help("write table or schema.table, with quotes around a part that has a dot")
            })?;
            parts.push(part);
            match after.strip_prefix('.') {
                Some(after) => rest = after,
                None => {
                    return Ok(Self { sql: parts.iter().map(|part| dialect.quote(part)).join("."), parts });
                }
            }
        }
    }
}

/// A part of a name, and the rest from its dot on.
fn first_part(text: &str, dialect: Dialect) -> Option<(String, &str)> {
    let (part, rest) = match text.get(..1).filter(|first| ["\"", "`"].contains(first)) {
        Some(quote) => {
            let is_end = |end: &usize| {
                text[..*end].matches(quote).count().is_multiple_of(2) && !text[*end..].starts_with(quote)
            };
            let end = text.match_indices(quote).map(|(at, _)| at + 1).find(is_end)?;
            (text[1..end - 1].replace(&quote.repeat(2), quote), &text[end..])
        }
        None => {
            let (part, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
            (if dialect == Dialect::Postgres { part.to_ascii_lowercase() } else { part.to_owned() }, rest)
        }
    };
    (!part.is_empty() && !part.contains('\0') && (rest.is_empty() || rest.starts_with('.')))
        .then_some((part, rest))
}

/// A column as the database has it.
#[derive(Debug, Clone)]
pub(super) struct RemoteColumn {
    pub(super) name: String,
    /// Its type in the database's SQL.
    pub(super) type_name: String,
    pub(super) class: Class,
    /// In MySQL, that of a column of text.
    pub(super) collation: Option<String>,
    /// The zone in which instants are written and read.
    pub(super) zone: TimeZone,
}

/// What decides how a column is read, written and compared. The numbers are digits after the point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Boolean,
    Integer,
    /// Without a scale, each value has its own.
    Decimal(Option<u8>),
    Float,
    Double,
    Text,
    Binary,
    Date,
    Time(u8),
    /// A reading of the wall clock.
    Timestamp(u8),
    Instant(u8),
    Enum,
    Other,
}

impl Class {
    pub(super) fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp(_) | Self::Instant(_))
    }
}

/// A declared column, and the one that it stands for.
#[derive(Debug, Clone)]
pub(super) struct Mapped {
    pub(super) field: Field,
    pub(super) remote: RemoteColumn,
    /// The remote name, quoted.
    pub(super) sql: String,
}

impl Mapped {
    pub(super) fn kind(&self) -> &TypeKind {
        &self.field.ty.kind
    }

    /// The column of the table `t`.
    pub(super) fn qualified(&self) -> String {
        format!("t.{}", self.sql)
    }

    /// The error for a value of this column.
    pub(super) fn refuse(&self, problem: &str) -> Error {
        Error::bad_data(format!("in the column `{}`, {problem}", self.field.name))
    }
}

/// The columns that a connection serves.
#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) columns: Vec<Field>,
    /// The positions among them of those that rows are found by.
    pub(super) key: Vec<usize>,
}

/// What is [`Wanted`], as the database has it.
pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) table: TableName,
    pub(super) columns: Vec<Mapped>,
    pub(super) key: Vec<usize>,
    remote: Vec<RemoteColumn>,
}

impl Layout {
    pub(super) fn new(
        dialect: Dialect,
        table: TableName,
        remote: Vec<RemoteColumn>,
        wanted: &Wanted,
    ) -> Result<Self> {
        let mut layout = Self { dialect, table, columns: Vec::new(), key: wanted.key.clone(), remote };
        layout.columns = wanted.columns.iter().map(|field| layout.map(field)).try_collect()?;
        Ok(layout)
    }

    /// Finds the column that Flink would, whose name for PostgreSQL is in lower case unless it has double quotes of its
    /// own. Failing that, the name's case does not matter.
    pub(super) fn map(&self, field: &Field) -> Result<Mapped> {
        let unquoted = field.name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let lower = field.name.to_lowercase();
        let spellings = [unquoted, Some(&lower), Some(&field.name)].into_iter().flatten();
        let exact = spellings.filter_map(|name| self.remote.iter().find(|column| column.name == name)).next();
        let found = exact.or_else(|| self.remote.iter().find(|column| column.name.to_lowercase() == lower));
        let remote = found.cloned().ok_or_else(|| {
            let names = self.remote.iter().map(|column| &column.name);
            Error::invalid_query(format!("the database's table has no column `{}`", field.name))
                .help(format!("its columns are {}", names.clone().join(", ")))
                .suggest(&field.name, names)
        })?;
        Ok(Mapped { field: field.clone(), sql: self.dialect.quote(&remote.name), remote })
    }

    pub(super) fn key_columns(&self) -> impl Iterator<Item = &Mapped> + Clone {
        self.key.iter().map(|&index| &self.columns[index])
    }

    /// The columns that an upsert changes in a row that exists.
    pub(super) fn value_columns(&self) -> impl Iterator<Item = &Mapped> {
        self.columns
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.key.contains(index))
            .map(|(_, column)| column)
    }

    /// `INSERT INTO table (columns)`.
    pub(super) fn insert_into(&self) -> String {
        format!(
            "INSERT INTO {} ({})",
            self.table.sql,
            self.columns.iter().map(|column| &column.sql).join(", ")
        )
    }

    /// What makes an `INSERT` an upsert in PostgreSQL and SQLite. Without a key it is nothing.
    pub(super) fn on_conflict(&self) -> String {
        let key = self.key_columns().map(|column| &column.sql).join(", ");
        let updates = self.value_columns().map(|column| format!("{0} = EXCLUDED.{0}", column.sql)).join(", ");
        match (key.is_empty(), updates.is_empty()) {
            (true, _) => String::new(),
            (_, true) => format!(" ON CONFLICT ({key}) DO NOTHING"),
            _ => format!(" ON CONFLICT ({key}) DO UPDATE SET {updates}"),
        }
    }

    /// What to do if the database cannot find rows by the key.
    pub(super) fn help_with_key(&self) -> String {
        let key = self.key_columns().map(|column| &column.remote.name).join(", ");
        format!(
            "give the database's table a primary key or a unique index on ({key}), or declare the key that it has"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sql(text: &str, dialect: Dialect) -> Option<String> {
        TableName::new(text, dialect).ok().map(|name| name.sql)
    }

    #[test]
    fn each_part_of_a_name_is_quoted() {
        assert_eq!(sql("Shop.\"A.\"\"b\"", Dialect::Postgres).unwrap(), "\"shop\".\"A.\"\"b\"");
        assert_eq!(sql("Order-Lines; x`y", Dialect::MySql).unwrap(), "`Order-Lines; x``y`");
        assert_eq!(sql("`a.b`.表", Dialect::Sqlite).unwrap(), "`a.b`.`表`");
        for text in ["", "a.", ".a", "\"a", "\"a\"b", "\"\"", "\"", "\"\"\""] {
            assert_eq!(sql(text, Dialect::Postgres), None, "{text}");
        }
    }
}
