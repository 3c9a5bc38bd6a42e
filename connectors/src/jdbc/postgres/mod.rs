//! PostgreSQL.
//!
//! Each column of a batch is bound as one array of text, which the statement unnests and casts. So a flush or a lookup is
//! one statement, and any type with a text form can be a `STRING`. No statement is kept prepared, which suits poolers.

mod arrays;
mod statements;

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use itertools::Itertools;
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::{Error, ErrorKind, Result};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use self::arrays::TextArray;
use self::statements::{cast_type, insert, key_match, key_table, selected};
use super::database::{Changes, Connection, Database, Parameter};
use super::inquiry::schema_and_name;
use super::layout::Layout;
use crate::db::Access;
use crate::db::postgres::errors::{Answer, error};
use crate::db::postgres::types::remote_column;
use crate::db::postgres::{Client, Settings, describe};
use crate::db::rows::OnRow;
use crate::db::schema::{MappedColumn, RemoteColumn, TableName};
use crate::format::infer::mysql::TinyIntOne;

/// A statement that would bind more text than this is halved. The protocol's limit is a gibibyte.
const STATEMENT_BYTES: usize = 64 << 20;

/// Begins a scan's transaction, with settings under which an unchanged table gives its rows in the same order each time.
const BEGIN_SCAN: &str = "BEGIN; \
    SELECT set_config(name, CASE vartype WHEN 'bool' THEN 'off' ELSE '0' END, true) FROM pg_settings \
    WHERE name IN ('synchronize_seqscans', 'max_parallel_workers_per_gather')";

impl Database for Settings {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn connect_timeout(&self) -> Option<Duration> {
        self.login_timeout
    }

    fn connect(&self, _: Access) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.log_in()?))
    }
}

impl Connection for Client {
    fn describe(&mut self, table: &TableName) -> Result<Vec<RemoteColumn>> {
        // A connection pooler sends the requests of one transaction to the same server.
        self.batch("BEGIN")?;
        let statement = self.call(self.requests.prepare(&format!("SELECT * FROM {} AS t", table.sql)));
        let columns = statement.map_err(help_with_name)?.columns().iter().map(remote_column).collect();
        self.batch("COMMIT").map(|()| columns)
    }

    fn infer_schema(&mut self, table: &TableName, _: TinyIntOne) -> Result<InferredSchema> {
        if table.parts.is_empty() {
            return describe::describe_rows(self, &table.sql).map(with_distinct_names);
        }
        let (schema, name) = schema_and_name(table)?;
        describe::describe_table(self, schema, name).map(with_distinct_names).map_err(help_with_name)
    }

    fn list_databases(&mut self) -> Result<Vec<String>> {
        describe::list_databases(self)
    }

    fn list_tables(&mut self) -> Result<Vec<Vec<String>>> {
        Ok(describe::list_tables(self)?.into_iter().map(Vec::from).collect())
    }

    fn selected(&self, column: &MappedColumn) -> String {
        selected(column)
    }

    fn operand(&self, column: &MappedColumn, value: &DataType, number: usize) -> String {
        format!("${number}::{}", cast_type(column, value))
    }

    fn scan(&mut self, query: &str, parameters: &[Parameter], on_row: OnRow<'_>) -> Result<()> {
        let texts: Vec<_> =
            parameters.iter().map(|parameter| TextArray::new(&parameter.value)).try_collect()?;
        self.batch(BEGIN_SCAN)?;
        self.stream(query, texts.iter().map(|text| (text.values().next().flatten(), Type::TEXT)), on_row)?;
        self.commit()
    }

    fn look_up(&mut self, layout: &Layout, keys: &RecordBatch, on_row: OnRow<'_>) -> Result<()> {
        let texts = text_arrays(keys)?;
        // A key that the column cannot hold has no row, and must not fail the others.
        let arrays = layout.key_columns().zip(&texts).map(|(column, texts)| {
            let is_uuid = column.remote.type_name == "uuid";
            let is_valid =
                |text: &&str| !text.contains('\0') && (!is_uuid || uuid::Uuid::try_parse(text).is_ok());
            (texts.values().map(|text| text.filter(is_valid)).collect_vec(), Type::TEXT_ARRAY)
        });
        let selected = layout.columns.iter().map(selected).join(", ");
        let query = format!(
            "SELECT {selected}, k.n - 1 FROM {} AS t, {} WHERE {}",
            layout.table.sql,
            key_table(layout),
            key_match(layout)
        );
        self.stream(&query, arrays, on_row)
    }

    fn check_writable(&mut self, layout: &Layout) -> Result<()> {
        let nothing = layout.columns.iter().map(|_| (Vec::<&str>::new(), Type::TEXT_ARRAY));
        let explain = format!("EXPLAIN {}", insert(layout));
        let rows =
            async { self.requests.query_typed_raw(&explain, nothing).await?.try_collect::<Vec<_>>().await };
        self.wait(rows)?.map(drop).map_err(|cause| match cause.code() {
            Some(&SqlState::INVALID_COLUMN_REFERENCE) => error(&cause).help(layout.help_with_key()),
            _ => error(&cause),
        })
    }

    fn write(&mut self, layout: &Layout, changes: &Changes) -> Result<()> {
        let outcome = match write_by(self, layout, changes, usize::MAX)? {
            // Two keys that differ here are one to the database, as in a `citext` column.
            Err(cause) if cause.code() == Some(&SqlState::CARDINALITY_VIOLATION) => {
                self.batch("ROLLBACK")?;
                write_by(self, layout, changes, 1)?
            }
            outcome => outcome,
        };
        outcome.map_err(|cause| error(&cause))
    }

    fn commit(&mut self) -> Result<()> {
        self.batch("COMMIT")
    }

    fn roll_back(&mut self) -> Result<bool> {
        self.batch("ROLLBACK").map(|()| true)
    }
}

fn help_with_name(error: Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidQuery => error.or_help(
            "check `table-name` and the URL's currentSchema; a name with capitals needs double quotes",
        ),
        _ => error,
    }
}

/// A declared name stands first for the column in lower case. So beside `id`, the column `Id` needs double quotes in its name.
fn with_distinct_names(mut schema: InferredSchema) -> InferredSchema {
    let all = schema.columns.iter().map(|column| column.name.clone()).collect_vec();
    for name in schema.columns.iter_mut().map(|column| &mut column.name).chain(&mut schema.primary_key) {
        let lower = name.to_lowercase();
        if lower != *name && all.contains(&lower) {
            *name = format!("\"{name}\"");
        }
    }
    schema
}

/// Writes with at most `most` upserts in a statement.
fn write_by(client: &Client, layout: &Layout, changes: &Changes, most: usize) -> Result<Answer<()>> {
    client.batch("BEGIN")?;
    if changes.deletes.num_rows() > 0 {
        let delete = format!(
            "DELETE FROM {} AS t USING {} WHERE {}",
            layout.table.sql,
            key_table(layout),
            key_match(layout)
        );
        execute(client, &delete, &layout.key_columns().collect_vec(), &changes.deletes, usize::MAX)?
            .map_err(|cause| error(&cause))?;
    }
    execute(client, &insert(layout), &layout.columns.iter().collect_vec(), &changes.rows, most)
}

fn execute(
    client: &Client,
    statement: &str,
    columns: &[&MappedColumn],
    rows: &RecordBatch,
    most: usize,
) -> Result<Answer<()>> {
    let mut done = 0;
    let mut most = most;
    while done < rows.num_rows() {
        let len = most.min(rows.num_rows() - done);
        let texts = text_arrays(&rows.slice(done, len))?;
        if len > 1 && texts.iter().map(|texts| texts.text.len()).sum::<usize>() > STATEMENT_BYTES {
            most = len / 2;
            continue;
        }
        if let Some((column, _)) = columns.iter().zip(&texts).find(|(_, texts)| texts.text.contains('\0')) {
            return Err(column
                .refuse("a string has the character U+0000, which PostgreSQL cannot store")
                .help("remove it with REPLACE"));
        }
        let arrays = texts.iter().map(|texts| texts.values().collect_vec()).collect_vec();
        let parameters = arrays.iter().map(|array| (array as _, Type::TEXT_ARRAY)).collect_vec();
        if let Err(cause) = client.wait(client.requests.execute_typed(statement, &parameters))? {
            return Ok(Err(cause));
        }
        done += len;
    }
    Ok(Ok(()))
}

fn text_arrays(rows: &RecordBatch) -> Result<Vec<TextArray>> {
    rows.columns().iter().map(|array| TextArray::new(array)).collect()
}
