//! From Python's values to columns. Each value is copied as it comes, so its owner may change it afterwards.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryViewBuilder, BooleanBuilder, Decimal128Builder, Float64Builder,
    Int64Builder, ListArray, NullArray, NullBufferBuilder, OffsetBufferBuilder, StringViewBuilder,
    StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field as ArrowField, TimeUnit};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use pyo3::exceptions::PyOverflowError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyList, PyMapping, PyMemoryView, PyString, PyTuple};
use tamias_table_api::Error;
use tamias_table_api::internal::TimeZoneExt;
use tamias_table_api::time::{TimeZone, units_per_second};
use tamias_table_api::types::{Field, LogicalType, TypeKind};

use crate::error::exception;
use crate::types::entry_type;

/// The most characters of a value that a message quotes.
const LONGEST_QUOTE: usize = 80;

/// Why a value has not been added.
pub(crate) enum Fault {
    /// It is not of the column's type. The text says how, and the column is of no more use.
    Misfit(String),
    /// It is an iterator, whose code has raised this. The column still has the values before it.
    Raised(PyErr),
}

/// A column that grows.
pub(crate) struct ColumnBuilder<'py> {
    ty: LogicalType,
    /// The zone of a `datetime` that has none, where an instant is wanted.
    zone: TimeZone,
    values: Values<'py>,
}

enum Values<'py> {
    Nulls(usize),
    Booleans(BooleanBuilder),
    /// Also dates, times and intervals, in their columns' units.
    Integers(Int64Builder),
    Floats(Float64Builder),
    Decimals {
        digits: Decimal128Builder,
        context: Bound<'py, PyAny>,
        unit: Bound<'py, PyAny>,
    },
    Strings(StringViewBuilder),
    Bytes(BinaryViewBuilder),
    /// Arrays, and maps as arrays of their entries.
    Lists {
        elements: Box<ColumnBuilder<'py>>,
        offsets: OffsetBufferBuilder<i32>,
        nulls: NullBufferBuilder,
    },
    Rows {
        fields: RowsBuilder<'py>,
        nulls: NullBufferBuilder,
    },
}

/// The columns of a table or of a `ROW`, which grow together.
pub(crate) struct RowsBuilder<'py> {
    names: Bound<'py, PyTuple>,
    columns: Vec<ColumnBuilder<'py>>,
    /// `tamias.common.types._values_of`.
    values_of: Bound<'py, PyAny>,
}

impl<'py> ColumnBuilder<'py> {
    pub(crate) fn new(py: Python<'py>, ty: &LogicalType, zone: TimeZone) -> PyResult<Self> {
        let lists = |element: &LogicalType| {
            let elements = Box::new(Self::new(py, element, zone)?);
            PyResult::Ok(Values::Lists {
                elements,
                offsets: OffsetBufferBuilder::new(0),
                nulls: NullBufferBuilder::new(0),
            })
        };
        let values = match &ty.kind {
            TypeKind::Null => Values::Nulls(0),
            TypeKind::Boolean => Values::Booleans(BooleanBuilder::new()),
            TypeKind::Float | TypeKind::Double => Values::Floats(Float64Builder::new()),
            TypeKind::Decimal(precision, scale) => {
                let module = py.import("decimal")?;
                Values::Decimals {
                    digits: Decimal128Builder::new().with_data_type(ty.to_arrow()),
                    context: module.call_method1("Context", (precision,))?,
                    unit: module.call_method1("Decimal", (format!("1E-{scale}"),))?,
                }
            }
            kind if kind.is_string() => Values::Strings(StringViewBuilder::new()),
            kind if kind.is_binary() => Values::Bytes(BinaryViewBuilder::new()),
            TypeKind::Array(element) => lists(element)?,
            kind if let Some(entry) = entry_type(kind) => lists(&entry)?,
            TypeKind::Row(fields) => {
                Values::Rows { fields: RowsBuilder::new(py, fields, zone)?, nulls: NullBufferBuilder::new(0) }
            }
            TypeKind::Variant => {
                let error = Error::unsupported("a VARIANT from Python")
                    .help("give a STRING of JSON, and call PARSE_JSON");
                return Err(exception(py, &error));
            }
            _ => Values::Integers(Int64Builder::new()),
        };
        Ok(Self { ty: ty.clone(), zone, values })
    }

    pub(crate) fn len(&self) -> usize {
        match &self.values {
            Values::Nulls(count) => *count,
            Values::Booleans(values) => values.len(),
            Values::Integers(values) => values.len(),
            Values::Floats(values) => values.len(),
            Values::Decimals { digits, .. } => digits.len(),
            Values::Strings(values) => values.len(),
            Values::Bytes(values) => values.len(),
            Values::Lists { nulls, .. } | Values::Rows { nulls, .. } => nulls.len(),
        }
    }

    pub(crate) fn push(&mut self, value: &Bound<'py, PyAny>) -> Result<(), Fault> {
        let ty = &self.ty;
        let misfit = || misfit(value, ty);
        if value.is_none() {
            if !ty.nullable {
                return Err(misfit());
            }
            self.push_null();
            return Ok(());
        }
        match &mut self.values {
            Values::Nulls(_) => return Err(misfit()),
            Values::Booleans(values) => values.append_value(boolean(value).ok_or_else(misfit)?),
            Values::Integers(values) => {
                values.append_value(integer(value, &ty.kind, self.zone).map_err(|_| misfit())?)
            }
            Values::Floats(values) => values.append_value(value.extract().map_err(|_| misfit())?),
            Values::Decimals { digits, context, unit } => {
                digits.append_value(unscaled(value, context, unit).map_err(|_| misfit())?)
            }
            Values::Strings(values) => values.append_value(value.extract::<&str>().map_err(|_| misfit())?),
            Values::Bytes(values) => values.append_value(bytes(value).ok_or_else(misfit)?.as_bytes()),
            Values::Lists { elements, offsets, nulls } => {
                let items = match &ty.kind {
                    TypeKind::Array(_) => Some(value.clone())
                        .filter(|value| !is_text(value) && !value.is_instance_of::<PyDict>()),
                    _ => value.cast::<PyMapping>().ok().and_then(|map| map.items().ok()).map(Bound::into_any),
                };
                let before = elements.len();
                for item in items.and_then(|items| items.try_iter().ok()).ok_or_else(misfit)? {
                    elements.push(&item.map_err(Fault::Raised)?)?;
                }
                offsets.push_length(elements.len() - before);
                nulls.append_non_null();
            }
            Values::Rows { fields, nulls } => {
                fields.push(value)?;
                nulls.append_non_null();
            }
        }
        Ok(())
    }

    fn push_null(&mut self) {
        match &mut self.values {
            Values::Nulls(count) => *count += 1,
            Values::Booleans(values) => values.append_null(),
            Values::Integers(values) => values.append_null(),
            Values::Floats(values) => values.append_null(),
            Values::Decimals { digits, .. } => digits.append_null(),
            Values::Strings(values) => values.append_null(),
            Values::Bytes(values) => values.append_null(),
            Values::Lists { offsets, nulls, .. } => {
                offsets.push_length(0);
                nulls.append_null();
            }
            Values::Rows { fields, nulls } => {
                fields.columns.iter_mut().for_each(Self::push_null);
                nulls.append_null();
            }
        }
    }

    pub(crate) fn finish(self) -> Result<ArrayRef, Error> {
        let data_type = self.ty.to_arrow();
        Ok(match self.values {
            Values::Nulls(count) => Arc::new(NullArray::new(count)),
            Values::Booleans(mut values) => Arc::new(values.finish()),
            Values::Integers(mut values) => match data_type {
                DataType::Date32 | DataType::Time32(_) | DataType::Interval(_) => {
                    cast(&cast(&values.finish(), &DataType::Int32)?, &data_type)?
                }
                _ => cast(&values.finish(), &data_type)?,
            },
            Values::Floats(mut values) => cast(&values.finish(), &data_type)?,
            Values::Decimals { mut digits, .. } => Arc::new(digits.finish()),
            Values::Strings(mut values) => Arc::new(values.finish()),
            Values::Bytes(mut values) => Arc::new(values.finish()),
            Values::Lists { elements, offsets, mut nulls } => {
                let offsets = offsets
                    .try_finish()
                    .map_err(|_| Error::bad_data("the lists of one batch have too many elements"))?;
                let elements = elements.finish()?;
                let field = Arc::new(ArrowField::new_list_field(elements.data_type().clone(), true));
                Arc::new(ListArray::try_new(field, offsets, elements, nulls.finish())?)
            }
            Values::Rows { fields, mut nulls } => {
                let DataType::Struct(names) = data_type else {
                    return Err(Error::internal("a ROW that is no struct"));
                };
                let length = nulls.len();
                // An exception in a later field may have left the earlier ones a value ahead.
                let columns = fields.finish()?.iter().map(|column| column.slice(0, length)).collect();
                Arc::new(StructArray::try_new_with_length(names, columns, nulls.finish(), length)?)
            }
        })
    }
}

impl<'py> RowsBuilder<'py> {
    pub(crate) fn new(py: Python<'py>, fields: &[Field], zone: TimeZone) -> PyResult<Self> {
        Ok(Self {
            names: PyTuple::new(py, fields.iter().map(|field| &field.name))?,
            columns: fields
                .iter()
                .map(|field| ColumnBuilder::new(py, &field.ty, zone))
                .collect::<PyResult<_>>()?,
            values_of: py.import("tamias.common.types")?.getattr("_values_of")?,
        })
    }

    /// Adds a tuple, a list, a dict or a `Row`.
    pub(crate) fn push(&mut self, row: &Bound<'py, PyAny>) -> Result<(), Fault> {
        let values = match (row.cast_exact::<PyTuple>(), row.cast::<PyList>()) {
            (Ok(tuple), _) => tuple.clone(),
            (_, Ok(list)) => list.to_tuple(),
            _ => {
                let values =
                    self.values_of.call1((row, &self.names)).and_then(|values| Ok(values.cast_into()?));
                values.map_err(|error| Fault::Misfit(format!("{} {}", quoted(row), error.value(row.py()))))?
            }
        };
        if values.len() != self.columns.len() {
            return Err(Fault::Misfit(format!(
                "{} has {} fields, and not {}",
                quoted(row),
                values.len(),
                self.columns.len()
            )));
        }
        for ((column, value), name) in self.columns.iter_mut().zip(values).zip(&self.names) {
            column.push(&value).map_err(|fault| match fault {
                Fault::Misfit(text) => Fault::Misfit(format!("in `{name}`, {text}")),
                raised => raised,
            })?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<Vec<ArrayRef>, Error> {
        self.columns.into_iter().map(ColumnBuilder::finish).collect()
    }
}

/// A value of a type whose columns hold integers.
fn integer(value: &Bound<'_, PyAny>, kind: &TypeKind, zone: TimeZone) -> PyResult<i64> {
    Ok(match kind {
        TypeKind::TinyInt => value.extract::<i8>()?.into(),
        TypeKind::SmallInt => value.extract::<i16>()?.into(),
        TypeKind::Int | TypeKind::IntervalYearMonth => value.extract::<i32>()?.into(),
        TypeKind::Date => value.extract::<NaiveDate>()?.to_epoch_days().into(),
        TypeKind::Time(_) => {
            let time: NaiveTime = value.extract()?;
            (time.num_seconds_from_midnight() * 1000 + time.nanosecond() / 1_000_000).into()
        }
        TypeKind::IntervalDayTime => value.extract::<TimeDelta>()?.num_milliseconds(),
        TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => timestamp(value, kind, zone)?,
        _ => value.extract()?,
    })
}

/// A `TIMESTAMP` takes the clock of a `datetime`, and a `TIMESTAMP_LTZ` its instant.
fn timestamp(value: &Bound<'_, PyAny>, kind: &TypeKind, zone: TimeZone) -> PyResult<i64> {
    let py = value.py();
    let offset: Option<TimeDelta> = value.call_method0(intern!(py, "utcoffset"))?.extract()?;
    let clock: NaiveDateTime = match offset {
        Some(_) => value
            .call_method0(intern!(py, "date"))?
            .extract::<NaiveDate>()?
            .and_time(value.call_method0(intern!(py, "time"))?.extract()?),
        None => value.extract()?,
    };
    let local = clock.and_utc();
    let ahead = match (kind, offset) {
        (TypeKind::Timestamp(_), _) => TimeDelta::zero(),
        (_, Some(offset)) => offset,
        (_, None) => {
            let millis = local.timestamp_millis();
            let is_later = value.getattr(intern!(py, "fold"))?.is_truthy()?;
            TimeDelta::milliseconds(
                millis - if is_later { zone.to_later_instant(millis) } else { zone.to_instant(millis) },
            )
        }
    };
    let DataType::Timestamp(unit, _) = kind.to_arrow() else { return value.extract() };
    let mut nanos = i128::from((local - ahead).timestamp_micros()) * 1000;
    // A `Timestamp` of pandas has these too.
    if unit == TimeUnit::Nanosecond
        && let Some(more) = value.getattr_opt(intern!(py, "nanosecond"))?
    {
        nanos += more.extract::<i128>()?;
    }
    i64::try_from(nanos.div_euclid((1_000_000_000 / units_per_second(unit)).into()))
        .map_err(PyOverflowError::new_err)
}

/// The digits of a decimal, rounded to `unit`. The `context` refuses more of them than the type has.
fn unscaled(value: &Bound<'_, PyAny>, context: &Bound<'_, PyAny>, unit: &Bound<'_, PyAny>) -> PyResult<i128> {
    let py = value.py();
    let rounded = context.call_method1(intern!(py, "quantize"), (value, unit))?;
    context
        .call_method1(intern!(py, "divide"), (rounded, unit))?
        .call_method0(intern!(py, "__int__"))?
        .extract()
}

fn boolean(value: &Bound<'_, PyAny>) -> Option<bool> {
    value
        .extract()
        .ok()
        .or_else(|| value.extract::<u8>().ok().filter(|number| *number <= 1).map(|number| number == 1))
}

fn bytes<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyBytes>> {
    if value.is_instance_of::<PyByteArray>() || value.is_instance_of::<PyMemoryView>() {
        return value.py().get_type::<PyBytes>().call1((value,)).ok()?.cast_into().ok();
    }
    value.cast().ok().cloned()
}

fn is_text(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>()
}

fn misfit(value: &Bound<'_, PyAny>, ty: &LogicalType) -> Fault {
    Fault::Misfit(format!("{} is no {ty}", quoted(value)))
}

fn quoted(value: &Bound<'_, PyAny>) -> String {
    let mut text = value.repr().map_or_else(|_| "a value".to_owned(), |text| text.to_string());
    if let Some((end, _)) = text.char_indices().nth(LONGEST_QUOTE) {
        text.replace_range(end.., "...");
    }
    text
}
