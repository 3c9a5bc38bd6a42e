//! SQL's types. Python gives them as SQL text, and gets them as the objects of `tamias.table.types`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tamias_table_api::internal::{ErrorExt, parse_type};
use tamias_table_api::types::{Field, LogicalType, TypeKind};
use tamias_table_api::{Error, Result};

use crate::error::OrRaise;

pub(crate) fn type_of(sql: &str) -> Result<LogicalType> {
    parse_type(sql).map_err(|error| error.in_sql(sql))
}

/// The fields of a `ROW` type.
pub(crate) fn columns_of(sql: &str) -> Result<Vec<Field>> {
    match type_of(sql)?.kind {
        TypeKind::Row(fields) => Ok(fields.to_vec()),
        other => Err(Error::invalid_query(format!("a table's type must be a ROW, and not {other}"))),
    }
}

/// The type that `sql` spells.
#[pyfunction]
pub(crate) fn describe_type<'py>(py: Python<'py>, sql: &str) -> PyResult<Bound<'py, PyAny>> {
    data_type(py, &type_of(sql).or_raise(py)?)
}

/// The `RowType` of a table with these columns.
pub(crate) fn row_type<'py>(py: Python<'py>, columns: &[Field]) -> PyResult<Bound<'py, PyAny>> {
    data_type(py, &TypeKind::Row(columns.into()).nullable())
}

fn data_type<'py>(py: Python<'py>, ty: &LogicalType) -> PyResult<Bound<'py, PyAny>> {
    let module = py.import("tamias.table.types")?;
    let number = |number: u32| number.into_bound_py_any(py);
    let (class, mut arguments) = match &ty.kind {
        TypeKind::Null => ("NullType", vec![]),
        TypeKind::Boolean => ("BooleanType", vec![]),
        TypeKind::TinyInt => ("TinyIntType", vec![]),
        TypeKind::SmallInt => ("SmallIntType", vec![]),
        TypeKind::Int => ("IntType", vec![]),
        TypeKind::BigInt => ("BigIntType", vec![]),
        TypeKind::Float => ("FloatType", vec![]),
        TypeKind::Double => ("DoubleType", vec![]),
        TypeKind::Decimal(precision, scale) => {
            ("DecimalType", vec![number((*precision).into())?, number((*scale).into())?])
        }
        TypeKind::Char(length) => ("CharType", vec![number(*length)?]),
        TypeKind::VarChar(length) => ("VarCharType", vec![number(*length)?]),
        TypeKind::Binary(length) => ("BinaryType", vec![number(*length)?]),
        TypeKind::VarBinary(length) => ("VarBinaryType", vec![number(*length)?]),
        TypeKind::Date => ("DateType", vec![]),
        TypeKind::Time(precision) => ("TimeType", vec![number((*precision).into())?]),
        TypeKind::Timestamp(precision) => ("TimestampType", vec![number((*precision).into())?]),
        TypeKind::TimestampLtz(precision) => ("LocalZonedTimestampType", vec![number((*precision).into())?]),
        TypeKind::IntervalYearMonth => ("YearMonthIntervalType", vec![]),
        TypeKind::IntervalDayTime => ("DayTimeIntervalType", vec![]),
        TypeKind::Variant => ("VariantType", vec![]),
        TypeKind::Array(element) => ("ArrayType", vec![data_type(py, element)?]),
        TypeKind::Multiset(element) => ("MultisetType", vec![data_type(py, element)?]),
        TypeKind::Map(key, value) => ("MapType", vec![data_type(py, key)?, data_type(py, value)?]),
        TypeKind::Row(fields) => {
            let field =
                |field: &Field| module.call_method1("RowField", (&field.name, data_type(py, &field.ty)?));
            ("RowType", vec![fields.iter().map(field).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)?])
        }
        other => return Err(unknown_type(other)).or_raise(py),
    };
    arguments.push(ty.nullable.into_bound_py_any(py)?);
    module.call_method1(class, PyTuple::new(py, arguments)?)
}

pub(crate) fn unknown_type(kind: &TypeKind) -> Error {
    Error::unsupported(format!("the type {kind} in Python"))
}

/// The type of each entry of a `MAP` or a `MULTISET`, which the engine holds as an array of those.
pub(crate) fn entry_type(kind: &TypeKind) -> Option<LogicalType> {
    let (key, value) = match kind {
        TypeKind::Map(key, value) => (key, (**value).clone()),
        TypeKind::Multiset(element) => (element, TypeKind::Int.not_null()),
        _ => return None,
    };
    Some(TypeKind::Row([Field::new("key", (**key).clone()), Field::new("value", value)].into()).not_null())
}
