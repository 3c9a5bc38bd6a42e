//! Reads the statements in the log, as far as they change which columns a table has or take its rows away.
//!
//! The server has run each statement, so none is checked. What is not understood gives `None`, and the table's columns
//! are then asked of the server.

mod columns;
#[cfg(test)]
mod tests;
mod tokens;

use sqlparser::tokenizer::Token;

use self::columns::read_column;
pub(super) use self::columns::{ColumnClause, DEFAULT_CHARSET, Place, parse_type};
use self::tokens::{Cursor, tokenize};
use crate::cdc::database::TableId;

/// The words that start something other than a column, in a table's definition and after `ADD` or `DROP`.
const NOT_COLUMNS: [&str; 13] = [
    "CHECK",
    "CONSTRAINT",
    "FOREIGN",
    "FULLTEXT",
    "INDEX",
    "KEY",
    "PARTITION",
    "PERIOD FOR",
    "PRIMARY",
    "SPATIAL",
    "SYSTEM VERSIONING",
    "UNIQUE",
    "VECTOR INDEX",
];

#[derive(Debug, PartialEq)]
pub(super) enum Statement {
    Create {
        table: TableId,
        if_not_exists: bool,
        body: Option<TableBody>,
    },
    Alter {
        table: TableId,
        alterations: Vec<Alteration>,
    },
    /// The old and the new names, in turn.
    Rename(Vec<(TableId, TableId)>),
    Drop(Vec<TableId>),
    DropDatabase(String),
    Truncate(TableId),
    /// It changes rows of some of these tables, which the log should have instead.
    ChangeRows(Vec<TableId>),
    RollBackPrepared,
}

#[derive(Debug, PartialEq)]
pub(super) enum TableBody {
    Like(TableId),
    Columns { columns: Vec<ColumnClause>, charset: Option<String> },
}

#[derive(Debug, PartialEq)]
pub(super) enum Alteration {
    Add {
        column: ColumnClause,
        if_not_exists: bool,
    },
    Drop(String),
    Change {
        old_name: String,
        column: ColumnClause,
    },
    RenameColumn {
        old_name: String,
        new_name: String,
    },
    DefaultCharset(String),
    ConvertTo(String),
    RenameTo(TableId),
    TruncatePartition,
    /// Rows come or go with a partition or a tablespace.
    MoveRows,
    /// It may change the columns, and is not understood.
    Unknown,
}

/// `database` is that of the tables whose names have none. It gives `None` for a statement that concerns no table.
pub(super) fn parse(sql: &str, database: &str) -> Option<Statement> {
    let (tokens, is_whole) = tokenize(sql);
    // Such a table has hidden columns, and keeps its old rows.
    let is_versioned = (0..tokens.len()).any(|start| Cursor(&tokens[start..]).eat("SYSTEM VERSIONING"));
    let is_understood = is_whole && !is_versioned;
    let mut cursor = Cursor(&tokens);
    if cursor.eat("SET STATEMENT") {
        while !cursor.is_empty() && !cursor.eat("FOR") {
            cursor.skip();
        }
    }
    if cursor.eat_any(&["CREATE TABLE", "CREATE OR REPLACE TABLE"]) {
        let if_not_exists = cursor.eat("IF NOT EXISTS");
        let table = cursor.table(database)?;
        return Some(Statement::Create {
            table,
            if_not_exists,
            body: read_body(cursor, database).filter(|_| is_understood),
        });
    }
    if cursor.eat("ALTER") {
        while cursor.eat_any(&["ONLINE", "IGNORE"]) {}
        return cursor.eat("TABLE").then(|| read_alter(cursor, database, is_understood))?;
    }
    if cursor.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
        cursor.eat("IF EXISTS");
        let pair = |mut part: Cursor<'_>| {
            let from = part.table(database)?;
            while !part.is_empty() && !part.eat("TO") {
                part.skip();
            }
            Some((from, part.table(database)?))
        };
        return Some(Statement::Rename(cursor.parts().into_iter().filter_map(pair).collect()));
    }
    if cursor.eat_any(&["DROP TABLE", "DROP TABLES"]) {
        cursor.eat("IF EXISTS");
        return Some(Statement::Drop(
            cursor.parts().into_iter().filter_map(|mut part| part.table(database)).collect(),
        ));
    }
    if cursor.eat_any(&["DROP DATABASE", "DROP SCHEMA"]) {
        cursor.eat("IF EXISTS");
        return cursor.name().map(Statement::DropDatabase);
    }
    if cursor.eat("TRUNCATE") {
        cursor.eat("TABLE");
        return cursor.table(database).map(Statement::Truncate);
    }
    if cursor.eat("XA ROLLBACK") {
        return Some(Statement::RollBackPrepared);
    }
    read_change_of_rows(cursor, database)
}

fn read_body(mut cursor: Cursor<'_>, database: &str) -> Option<TableBody> {
    let mut elements = cursor.group().unwrap_or(cursor);
    if elements.eat("LIKE") {
        return elements.table(database).map(TableBody::Like);
    }
    let columns = elements.parts().into_iter().filter(|element| !element.starts_with_any(&NOT_COLUMNS));
    Some(TableBody::Columns {
        columns: columns.map(read_column).collect::<Option<_>>()?,
        charset: cursor.find_charset(),
    })
}

fn read_alter(mut cursor: Cursor<'_>, database: &str, is_understood: bool) -> Option<Statement> {
    cursor.eat("IF EXISTS");
    let table = cursor.table(database)?;
    if cursor.eat("WAIT") {
        cursor.skip();
    }
    cursor.eat("NOWAIT");
    let mut alterations = Vec::new();
    for part in cursor.parts() {
        alterations.extend(read_alteration(part, database).unwrap_or_else(|| vec![Alteration::Unknown]));
    }
    if !is_understood {
        alterations.push(Alteration::Unknown);
    }
    Some(Statement::Alter { table, alterations })
}

fn read_alteration(mut cursor: Cursor<'_>, database: &str) -> Option<Vec<Alteration>> {
    let alteration = if cursor.eat("TRUNCATE PARTITION") {
        Alteration::TruncatePartition
    } else if cursor.eat_any(&[
        "DROP PARTITION",
        "EXCHANGE PARTITION",
        "CONVERT PARTITION",
        "CONVERT TABLE",
        "IMPORT",
    ]) {
        Alteration::MoveRows
    } else if cursor.eat("ADD") {
        return read_additions(cursor);
    } else if cursor.eat("DROP") {
        if !cursor.eat("COLUMN") && cursor.starts_with_any(&NOT_COLUMNS) {
            return Some(Vec::new());
        }
        cursor.eat("IF EXISTS");
        Alteration::Drop(cursor.name()?)
    } else if cursor.starts_with_any(&["CHANGE", "MODIFY"]) {
        let has_two_names = cursor.starts_with_any(&["CHANGE"]);
        cursor.skip();
        cursor.eat("COLUMN");
        cursor.eat("IF EXISTS");
        let mut after_name = cursor;
        let old_name = after_name.name()?;
        Alteration::Change { old_name, column: read_column(if has_two_names { after_name } else { cursor })? }
    } else if cursor.eat("RENAME COLUMN") {
        cursor.eat("IF EXISTS");
        let old_name = cursor.name()?;
        cursor.eat("TO");
        Alteration::RenameColumn { old_name, new_name: cursor.name()? }
    } else if !cursor.starts_with_any(&["RENAME INDEX", "RENAME KEY"]) && cursor.eat("RENAME") {
        cursor.eat_any(&["TO", "AS"]);
        Alteration::RenameTo(cursor.table(database)?)
    } else if cursor.eat("CONVERT TO") {
        Alteration::ConvertTo(cursor.find_charset()?)
    } else {
        return Some(cursor.find_charset().map(Alteration::DefaultCharset).into_iter().collect());
    };
    Some(vec![alteration])
}

fn read_additions(mut cursor: Cursor<'_>) -> Option<Vec<Alteration>> {
    cursor.eat("COLUMN");
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let elements = cursor.group().map_or_else(|| vec![cursor], Cursor::parts);
    let columns = elements.into_iter().filter(|element| !element.starts_with_any(&NOT_COLUMNS));
    columns.map(|element| Some(Alteration::Add { column: read_column(element)?, if_not_exists })).collect()
}

/// The names that come before the statement's values or conditions, of which some are its tables.
fn read_change_of_rows(mut cursor: Cursor<'_>, database: &str) -> Option<Statement> {
    if !cursor.eat_any(&["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD DATA"]) {
        return None;
    }
    let keywords = ["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "TABLE", "FROM"];
    let mut names = Vec::new();
    while !cursor.is_empty()
        && !cursor.starts_with_any(&["SET", "VALUE", "VALUES", "SELECT", "WHERE", "FIELDS"])
    {
        match cursor.0 {
            _ if cursor.starts_with_any(&keywords) => cursor.skip(),
            [Token::Word(_), ..] => names.extend(cursor.table(database)),
            _ => cursor.skip(),
        }
    }
    Some(Statement::ChangeRows(names))
}
