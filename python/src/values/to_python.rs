//! From columns to Python's values.

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::DataType;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMillisecondType, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type, IntervalYearMonthType, Time32MillisecondType, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use arrow::temporal_conversions::{date32_to_datetime, time32ms_to_time};
use chrono::{DateTime, TimeDelta, Utc};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyList, PyTzInfo};
use tamias_table_api::internal::TimeZoneExt;
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::{Field, TypeKind};

use crate::error::OrRaise;
use crate::types::unknown_type;

type Values<'py> = Vec<Bound<'py, PyAny>>;

/// Makes Python's values.
pub(crate) struct Converter<'py> {
    pub(crate) py: Python<'py>,
    /// The zone that instants are given.
    pub(crate) zone: TimeZone,
    /// Whether a `Row` shows the names of its fields, as in PyFlink those do that a function is given.
    pub(crate) shows_names: bool,
}

impl<'py> Converter<'py> {
    pub(crate) fn column(&self, array: &dyn Array, kind: &TypeKind) -> PyResult<Values<'py>> {
        let py = self.py;
        match kind {
            TypeKind::Null => Ok(vec![py.None().into_bound(py); array.len()]),
            TypeKind::Boolean => self.each(array.as_boolean(), Ok),
            TypeKind::TinyInt => self.numbers::<Int8Type>(array),
            TypeKind::SmallInt => self.numbers::<Int16Type>(array),
            TypeKind::Int => self.numbers::<Int32Type>(array),
            TypeKind::BigInt => self.numbers::<Int64Type>(array),
            TypeKind::Float => self.numbers::<Float32Type>(array),
            TypeKind::Double => self.numbers::<Float64Type>(array),
            TypeKind::IntervalYearMonth => self.numbers::<IntervalYearMonthType>(array),
            TypeKind::Char(_) | TypeKind::VarChar(_) | TypeKind::Variant => {
                self.each(array.as_string_view(), Ok)
            }
            TypeKind::Binary(_) | TypeKind::VarBinary(_) => self.each(array.as_binary_view(), Ok),
            TypeKind::Decimal(_, scale) => {
                let decimal = py.import("decimal")?.getattr("Decimal")?;
                self.each(array.as_primitive::<Decimal128Type>(), |digits| {
                    decimal.call1((format!("{digits}E-{scale}"),))
                })
            }
            TypeKind::Date => self.each(array.as_primitive::<Date32Type>(), |days| {
                Ok(in_range(date32_to_datetime(days))?.date())
            }),
            TypeKind::Time(_) => self.each(array.as_primitive::<Time32MillisecondType>(), |millis| {
                in_range(time32ms_to_time(millis))
            }),
            TypeKind::IntervalDayTime => self
                .each(array.as_primitive::<DurationMillisecondType>(), |millis| {
                    in_range(TimeDelta::try_milliseconds(millis))
                }),
            TypeKind::Timestamp(_) => {
                self.each(instants(array), |instant| Ok(in_range(instant)?.naive_utc()))
            }
            TypeKind::TimestampLtz(_) => {
                let zone = self.tzinfo()?;
                self.each(instants(array), |instant| {
                    in_range(instant)?.into_pyobject(py)?.call_method1("astimezone", (&zone,))
                })
            }
            TypeKind::Array(element) => {
                let lists = array.as_list::<i32>();
                let mut elements = self.column(&used_values(lists), &element.kind)?.into_iter();
                self.each_list(lists, |length| PyList::new(py, elements.by_ref().take(length)))
            }
            TypeKind::Map(key, value) => self.maps(array.as_list(), &key.kind, &value.kind),
            TypeKind::Multiset(element) => self.maps(array.as_list(), &element.kind, &TypeKind::Int),
            TypeKind::Row(fields) => {
                let rows = self.rows(array.as_struct().columns(), fields, None)?;
                self.each(
                    rows.into_iter().enumerate().map(|(index, row)| array.is_valid(index).then_some(row)),
                    Ok,
                )
            }
            other => Err(unknown_type(other)).or_raise(py),
        }
    }

    /// A `Row` for each row of `columns`. Without `kinds`, which are the values of `RowKind`, all are inserts.
    pub(crate) fn rows(
        &self,
        columns: &[ArrayRef],
        fields: &[Field],
        kinds: Option<Vec<u8>>,
    ) -> PyResult<Values<'py>> {
        let column = |(array, field): (&ArrayRef, &Field)| self.column(array, &field.ty.kind);
        let columns: Vec<Values<'py>> = columns.iter().zip(fields).map(column).collect::<PyResult<_>>()?;
        let names: Vec<&str> = fields.iter().map(|field| field.name.as_str()).collect();
        let module = self.py.import("tamias.common.types")?;
        module.call_method1("_rows_of", (columns, names, self.shows_names, kinds))?.extract()
    }

    fn each<T, V: IntoPyObject<'py>>(
        &self,
        values: impl IntoIterator<Item = Option<T>>,
        mut convert: impl FnMut(T) -> PyResult<V>,
    ) -> PyResult<Values<'py>> {
        let values = values.into_iter();
        let mut converted = Vec::with_capacity(values.size_hint().0);
        for value in values {
            converted.push(value.map(&mut convert).transpose()?.into_bound_py_any(self.py)?);
        }
        Ok(converted)
    }

    fn numbers<T: ArrowPrimitiveType<Native: IntoPyObject<'py>>>(
        &self,
        array: &dyn Array,
    ) -> PyResult<Values<'py>> {
        self.each(array.as_primitive::<T>(), Ok)
    }

    /// `next` makes the value of so many elements. A NULL may have elements too, so it is called for those as well.
    fn each_list<V: IntoPyObject<'py>>(
        &self,
        lists: &ListArray,
        mut next: impl FnMut(usize) -> PyResult<V>,
    ) -> PyResult<Values<'py>> {
        let value =
            |(index, length)| lists.is_valid(index).then_some(next(length)?).into_bound_py_any(self.py);
        lists.offsets().lengths().enumerate().map(value).collect()
    }

    fn maps(&self, lists: &ListArray, key: &TypeKind, value: &TypeKind) -> PyResult<Values<'py>> {
        if key.is_nested() && !matches!(key, TypeKind::Row(_)) {
            let error =
                tamias_table_api::Error::unsupported(format!("a dict whose keys are of the type {key}"));
            return Err(error.help("CAST the keys to STRING")).or_raise(self.py);
        }
        let entries = used_values(lists);
        let entries = entries.as_struct();
        let mut pairs =
            self.column(entries.column(0), key)?.into_iter().zip(self.column(entries.column(1), value)?);
        self.each_list(lists, |length| pairs.by_ref().take(length).into_py_dict(self.py))
    }

    fn tzinfo(&self) -> PyResult<Bound<'py, PyTzInfo>> {
        match self.zone.region().filter(|region| *region != "UTC") {
            Some(region) => PyTzInfo::timezone(self.py, region),
            None => PyTzInfo::fixed_offset(self.py, TimeDelta::milliseconds(self.zone.offset_at(0))),
        }
    }
}

/// The elements that `lists` refers to, which for a slice are not all that it has.
pub(crate) fn used_values(lists: &ListArray) -> ArrayRef {
    let offsets = lists.value_offsets();
    let start = offsets[0] as usize;
    lists.values().slice(start, offsets[lists.len()] as usize - start)
}

/// The timestamps, to Python's precision. The inner `None` is for one that is out of range.
fn instants(array: &dyn Array) -> Vec<Option<Option<DateTime<Utc>>>> {
    fn read<T: ArrowPrimitiveType<Native = i64>>(
        array: &dyn Array,
        instant: fn(i64) -> Option<DateTime<Utc>>,
    ) -> Vec<Option<Option<DateTime<Utc>>>> {
        array.as_primitive::<T>().iter().map(|value| value.map(instant)).collect()
    }

    match array.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => read::<TimestampNanosecondType>(array, |nanos| {
            DateTime::from_timestamp_micros(nanos.div_euclid(1000))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            read::<TimestampMicrosecondType>(array, DateTime::from_timestamp_micros)
        }
        _ => read::<TimestampMillisecondType>(array, DateTime::from_timestamp_millis),
    }
}

fn in_range<T>(value: Option<T>) -> PyResult<T> {
    value.ok_or_else(|| PyOverflowError::new_err("a date or a time is beyond those that Python has"))
}
