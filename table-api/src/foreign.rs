//! A program's Arrow data, brought into the layout that [`TypeKind::to_arrow`] gives.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema};
use tamias_runtime::types::{Field, TypeKind, arrow_schema};
use tamias_runtime::{Error, Result, record_batch};

/// The SQL columns of `schema`.
pub(crate) fn fields_of(schema: &Schema) -> Result<Vec<Field>> {
    let field = |field: &Arc<arrow::datatypes::Field>| {
        Field::from_arrow(field).ok_or_else(|| {
            Error::unsupported(format!("the Arrow type {} of column `{}`", field.data_type(), field.name()))
        })
    };
    schema.fields().iter().map(field).collect()
}

pub(crate) fn conform(batch: &RecordBatch, fields: &[Field]) -> Result<RecordBatch> {
    if batch.num_columns() != fields.len() {
        return Err(Error::bad_data(format!(
            "a batch has {} columns, but its table has {}",
            batch.num_columns(),
            fields.len()
        )));
    }
    let column = |(column, field): (&ArrayRef, &Field)| {
        let problem = |problem: String| {
            Error::bad_data(format!("column `{}` is {}, but {problem}", field.name, field.ty))
        };
        if TypeKind::from_arrow(column.data_type()).map(|kind| kind.to_arrow()) != Some(field.ty.to_arrow()) {
            return Err(problem(format!("a batch holds {} there", column.data_type())));
        }
        if !field.ty.nullable && column.logical_null_count() > 0 {
            return Err(problem("a batch has NULL in it".to_owned()));
        }
        convert(column, &field.ty.to_arrow())
            .map_err(|error| problem(format!("a value does not fit: {}", error.message())))
    };
    record_batch(
        arrow_schema(fields),
        batch.columns().iter().zip(fields).map(column).collect::<Result<_>>()?,
        batch.num_rows(),
    )
}

/// A cast that also takes maps, at any depth.
fn convert(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), target) {
        (held, _) if held == target => array.clone(),
        (DataType::Map(..), DataType::List(entry)) => {
            let map = array.as_map();
            let entries = convert(&(Arc::new(map.entries().clone()) as ArrayRef), entry.data_type())?;
            Arc::new(ListArray::try_new(entry.clone(), map.offsets().clone(), entries, map.nulls().cloned())?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            Arc::new(ListArray::try_new(
                element.clone(),
                list.offsets().clone(),
                convert(list.values(), element.data_type())?,
                list.nulls().cloned(),
            )?)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let columns = array
                .as_struct()
                .columns()
                .iter()
                .zip(fields)
                .map(|(column, field)| convert(column, field.data_type()));
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns.collect::<Result<_>>()?,
                array.nulls().cloned(),
                array.len(),
            )?)
        }
        _ => cast_with_options(array, target, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}
