//! Bringing a column into the Arrow type of its field, from an older file or from a query.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, TimestampMicrosecondType};
use itertools::Itertools;
use tamias_runtime::internal::time::units_per_second;
use tamias_runtime::{Error, Result};

use crate::iceberg::model::types::field_id;

/// How a field finds its values among the fields of a row.
pub(crate) enum Matching {
    /// For the rows of a query.
    ByName,
    /// For the rows of a file. One that was written for no table has no ids, and is read by the names that each id has had.
    ById { former_names: HashMap<i32, Vec<String>> },
}

impl Matching {
    pub(crate) fn find(&self, wanted: &Field, held: &Fields) -> Option<usize> {
        let by_name = |name: &String| held.iter().position(|field| field.name() == name);
        let Self::ById { former_names } = self else { return by_name(wanted.name()) };
        let id = field_id(wanted)?;
        match former_names.get(&id) {
            _ if held.iter().any(|field| field_id(field).is_some()) => {
                held.iter().position(|field| field_id(field) == Some(id))
            }
            Some(names) => names.iter().find_map(by_name),
            None if former_names.is_empty() => by_name(wanted.name()),
            None => None,
        }
    }

    /// A column for each of the `wanted` fields, from so many `rows` of the `held` ones. One that is not among them is NULL.
    pub(crate) fn columns(
        &self,
        wanted: &Fields,
        held: &Fields,
        arrays: &[ArrayRef],
        rows: usize,
    ) -> Result<Vec<ArrayRef>> {
        let column = |field: &FieldRef| match self.find(field, held) {
            Some(index) => self
                .conform(&arrays[index], field.data_type())
                .map_err(|error| error.context(format!("in `{}`", field.name()))),
            None => Ok(new_null_array(field.data_type(), rows)),
        };
        wanted.iter().map(column).try_collect()
    }

    /// It fails for a value that does not fit. Only the digits beyond a microsecond are dropped.
    pub(crate) fn conform(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let misfit =
            |cause| Error::bad_data(format!("a value does not fit the type of its Iceberg field: {cause}"));
        let convert = |array: &ArrayRef, to: &DataType| {
            cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
                .map_err(misfit)
        };
        // Only the elements of these rows: the array may be a slice, or have dead elements under a NULL.
        let compact = || take(array, &UInt32Array::from_iter_values(0..array.len() as u32), None);
        Ok(match (array.data_type(), to) {
            (from, _) if from == to => array.clone(),
            (DataType::Null, _) => new_null_array(to, array.len()),
            (DataType::Struct(_), DataType::Struct(fields)) => {
                let (held, arrays) = array.as_struct().flatten();
                let arrays = self.columns(fields, &held, &arrays, array.len())?;
                let rows = StructArray::try_new(fields.clone(), arrays, array.nulls().cloned());
                Arc::new(rows.map_err(misfit)?)
            }
            (DataType::List(_), DataType::List(element)) => {
                let (_, offsets, values, nulls) = compact()?.as_list::<i32>().clone().into_parts();
                let values = self.conform(&values, element.data_type())?;
                Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls).map_err(misfit)?)
            }
            (DataType::List(_) | DataType::Map(..), DataType::Map(entry, _)) => {
                let compact = compact()?;
                let (offsets, pairs) = match compact.as_map_opt() {
                    Some(maps) => (maps.offsets(), Some(maps.entries())),
                    None => (
                        compact.as_list::<i32>().offsets(),
                        compact.as_list::<i32>().values().as_struct_opt(),
                    ),
                };
                let (Some(pairs), DataType::Struct(fields)) = (pairs, entry.data_type()) else {
                    return Err(wrong_type(array, to));
                };
                let arrays = pairs
                    .columns()
                    .iter()
                    .zip(fields)
                    .map(|(array, field)| self.conform(array, field.data_type()));
                let pairs =
                    StructArray::try_new(fields.clone(), arrays.try_collect()?, None).map_err(misfit)?;
                let maps =
                    MapArray::try_new(entry.clone(), offsets.clone(), pairs, compact.nulls().cloned(), false);
                Arc::new(maps.map_err(misfit)?)
            }
            (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
                let per_second = units_per_second(*unit);
                let micros = |count: i64| match per_second > 1_000_000 {
                    true => Ok(count.div_euclid(per_second / 1_000_000)),
                    false => count.checked_mul(1_000_000 / per_second).ok_or_else(|| wrong_type(array, to)),
                };
                let counts = convert(array, &DataType::Int64)?;
                let counts =
                    counts.as_primitive::<Int64Type>().try_unary::<_, TimestampMicrosecondType, _>(micros)?;
                Arc::new(counts.with_timezone_opt(zone.clone()))
            }
            (DataType::BinaryView, DataType::FixedSizeBinary(_)) => {
                convert(&convert(array, &DataType::Binary)?, to)?
            }
            (from, _) if from.is_nested() || to.is_nested() => return Err(wrong_type(array, to)),
            _ => convert(array, to)?,
        })
    }
}

fn wrong_type(array: &ArrayRef, to: &DataType) -> Error {
    Error::bad_data(format!("{} cannot be held as {to}", array.data_type()))
}
