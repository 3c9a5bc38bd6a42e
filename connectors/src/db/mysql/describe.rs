//! The tables of a MySQL server, in Flink's types.

use itertools::Itertools;
use mysql::prelude::Queryable;
use mysql::{Conn, Row};
use tamias_runtime::Result;
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::types::{Field, LogicalType};

use super::errors::error;
use crate::db::dialect::Dialect;
pub(crate) use crate::format::infer::mysql::TinyIntOne;
use crate::format::infer::mysql::column_type;

/// The server's own databases.
const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

/// The columns and the primary key of a table or a view. Without a `database`, it is in the connection's own.
pub(crate) fn describe_table(
    conn: &mut Conn,
    database: Option<&str>,
    table: &str,
    tiny_int_one: TinyIntOne,
) -> Result<InferredSchema> {
    let name = database.into_iter().chain([table]).map(|part| Dialect::MySql.quote(part)).join(".");
    let column = |row: Row| {
        let kind = column_type(&text(&row, "Type"), tiny_int_one);
        Field::new(text(&row, "Field"), LogicalType { kind, nullable: text(&row, "Null") != "NO" })
    };
    let mut schema =
        InferredSchema::new(conn.query_map(format!("SHOW COLUMNS FROM {name}"), column).map_err(error)?);
    // The server gives the columns of an index in their order.
    let key = format!("SHOW INDEX FROM {name} WHERE Key_name = 'PRIMARY'");
    schema.primary_key = conn.query_map(key, |row: Row| text(&row, "Column_name")).map_err(error)?;
    Ok(schema)
}

/// The databases that the user may see, without the server's own.
pub(crate) fn list_databases(conn: &mut Conn) -> Result<Vec<String>> {
    let mut names = names(conn, "SHOW DATABASES")?;
    names.retain(|name| !SYSTEM_DATABASES.contains(&name.as_str()));
    Ok(names)
}

/// The tables and views of the connection's database.
pub(crate) fn list_tables(conn: &mut Conn) -> Result<Vec<String>> {
    names(conn, "SHOW TABLES")
}

fn names(conn: &mut Conn, query: &str) -> Result<Vec<String>> {
    conn.query_map(query, |row: Row| text(&row, 0)).map_err(error)
}

fn text(row: &Row, column: impl mysql::prelude::ColumnIndex) -> String {
    row.get_opt(column).and_then(Result::ok).unwrap_or_default()
}
