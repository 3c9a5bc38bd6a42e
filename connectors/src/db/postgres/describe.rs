//! The tables of a PostgreSQL server, in Flink's types.

use std::sync::Arc;

use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::types::{Field, TypeKind};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Kind, Type};

use super::Client;
use super::errors::error;
use crate::db::dialect::Dialect;
use crate::format::infer::decimal;

/// For each column of a table: its name, whether it is NOT NULL, its declared dimensions, and its place in the primary key.
const ATTRIBUTES: &str = "SELECT a.attname::text, a.attnotnull, a.attndims::int4, array_position(k.conkey, a.attnum) \
    FROM pg_attribute a LEFT JOIN pg_constraint k ON k.conrelid = a.attrelid AND k.contype = 'p' \
    WHERE a.attrelid = $1::regclass AND a.attnum > 0 AND NOT a.attisdropped";

const TABLES: &str = "SELECT n.nspname::text, c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' \
    AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT, INSERT, UPDATE')";

/// The most dimensions that an array can have.
const MAX_DIMENSIONS: i32 = 6;

/// The columns and the primary key of a table or a view. Without a `schema`, it is on the connection's search path. No
/// transaction may be open.
pub(crate) fn describe_table(client: &Client, schema: Option<&str>, table: &str) -> Result<InferredSchema> {
    let name = schema.into_iter().chain([table]).map(|part| Dialect::Postgres.quote(part)).join(".");
    let mut described = describe_rows(client, &name)?;
    let mut key = Vec::new();
    for row in client.call(client.requests.query_typed(ATTRIBUTES, &[(&name, Type::TEXT)]))? {
        let name: String = value(&row, 0)?;
        let Some(column) = described.columns.iter_mut().find(|column| column.name == name) else { continue };
        for _ in 1..value::<i32>(&row, 2)?.min(MAX_DIMENSIONS) {
            column.ty.kind = TypeKind::Array(Arc::new(column.ty.kind.clone().nullable()));
        }
        column.ty.nullable = !value::<bool>(&row, 1)?;
        key.extend(value::<Option<i32>>(&row, 3)?.map(|place| (place, name)));
    }
    described.primary_key = key.into_iter().sorted().map(|(_, name)| name).collect();
    Ok(described)
}

/// The columns of what may follow `FROM`: a quoted name, or a query in parentheses. All of them may be NULL.
pub(crate) fn describe_rows(client: &Client, from: &str) -> Result<InferredSchema> {
    // A connection pooler sends the requests of one transaction to the same server.
    client.batch("BEGIN")?;
    let statement = client.call(client.requests.prepare(&format!("SELECT * FROM {from} AS t")))?;
    let columns = statement.columns().iter();
    let columns = columns.map(|column| {
        Field::new(column.name(), column_type(column.type_(), column.type_modifier()).nullable())
    });
    let described = InferredSchema::new(columns.collect());
    drop(statement);
    client.batch("COMMIT").map(|()| described)
}

/// The databases, without the templates.
pub(crate) fn list_databases(client: &Client) -> Result<Vec<String>> {
    let query = "SELECT datname::text FROM pg_database WHERE NOT datistemplate";
    client.call(client.requests.query_typed(query, &[]))?.iter().map(|row| value(row, 0)).collect()
}

/// The schema and the name of each table and view that the user may read or write, without the server's own.
pub(crate) fn list_tables(client: &Client) -> Result<Vec<[String; 2]>> {
    let rows = client.call(client.requests.query_typed(TABLES, &[]))?;
    rows.iter().map(|row| Ok([value(row, 0)?, value(row, 1)?])).collect()
}

/// A type without a counterpart is read as its text.
fn column_type(ty: &Type, modifier: i32) -> TypeKind {
    let digits = u8::try_from(modifier).unwrap_or(6);
    // The modifier of a string or a number starts after a header of four.
    let size = u32::try_from(modifier.saturating_sub(4)).ok().filter(|size| *size > 0);
    match (ty, ty.kind(), size) {
        (_, Kind::Array(element), _) => TypeKind::Array(Arc::new(column_type(element, modifier).nullable())),
        (_, Kind::Domain(base), _) => column_type(base, modifier),
        (&Type::BOOL, ..) => TypeKind::Boolean,
        (&Type::INT2, ..) => TypeKind::SmallInt,
        (&Type::INT4, ..) => TypeKind::Int,
        (&Type::INT8, ..) => TypeKind::BigInt,
        (&Type::FLOAT4, ..) => TypeKind::Float,
        (&Type::FLOAT8, ..) => TypeKind::Double,
        (&Type::NUMERIC, _, Some(size)) => decimal(size >> 16, size & 0x7ff),
        (&Type::NUMERIC, _, None) => TypeKind::Decimal(38, 18),
        (&Type::BPCHAR, _, Some(length)) => TypeKind::Char(length),
        (&Type::VARCHAR, _, Some(length)) => TypeKind::VarChar(length),
        (&Type::UUID, ..) => TypeKind::VarChar(36),
        (&Type::BYTEA, ..) => TypeKind::BYTES,
        (&Type::DATE, ..) => TypeKind::Date,
        (&Type::TIME, ..) => TypeKind::Time(digits),
        (&Type::TIMESTAMP, ..) => TypeKind::Timestamp(digits),
        (&Type::TIMESTAMPTZ, ..) => TypeKind::TimestampLtz(digits),
        _ => TypeKind::STRING,
    }
}

fn value<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(|cause| error(&cause))
}
