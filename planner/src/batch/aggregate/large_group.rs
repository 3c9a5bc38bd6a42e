//! One call over one group or frame whose state does not fit in memory.
//!
//! `DISTINCT` and `PERCENTILE` remember every value, so their values are sorted on disk instead, and the accumulator
//! sees only those that decide its result. Any other state must fit, as the result is about as large.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::izip;
use tamias_runtime::internal::aggregates::BatchAggregate;
use tamias_runtime::{Error, Result};

use super::aggregator::NamedAggregate;
use super::groups::GROWTH;
use crate::batch::sorter::Sorter;
use crate::batch::spill::{StoredRows, Workspace};
use crate::batch::stage::Batches;

/// The columns of the values that are sorted: the arguments as bytes that sort as they do, and a serial number.
const VALUE: usize = 0;
const ARRIVAL: usize = 1;

/// Some of what a call has to see of its group.
pub(in crate::batch) enum GroupPiece {
    /// The call's operands, and the number of rows.
    Rows(Vec<ArrayRef>, usize),
    States(ArrayRef),
}

type Pieces = BoxStream<'static, Result<GroupPiece>>;

/// The value of `call` for the group that `pieces` make, as one row.
pub(in crate::batch) async fn aggregate_large_group(
    call: &NamedAggregate,
    pieces: Pieces,
    workspace: &Arc<Workspace>,
) -> Result<ArrayRef> {
    let (aggregate, mut pieces) = match call.aggregate.can_sort_values() {
        true => {
            (call.aggregate.on_chosen_values()?, chosen_values(&call.aggregate, pieces, workspace).await?)
        }
        false => (call.aggregate.clone(), pieces),
    };
    let reservation = workspace.unspillable();
    let mut state = aggregate.groups()?;
    state.grow(1);
    while let Some(piece) = pieces.try_next().await? {
        match piece {
            GroupPiece::Rows(operands, len) => state.update(&operands, &vec![0; len])?,
            GroupPiece::States(states) => state.merge(&states, &vec![0; states.len()])?,
        }
        workspace.require(&reservation, state.memory_size() * GROWTH, &call.text)?;
    }
    state.take_values(1)
}

/// Arguments that give the same result as `pieces` do, without `DISTINCT` and `FILTER`.
async fn chosen_values(
    aggregate: &BatchAggregate,
    pieces: Pieces,
    workspace: &Arc<Workspace>,
) -> Result<Pieces> {
    let converter = Arc::new(RowConverter::new(aggregate.argument_types().map(SortField::new).collect())?);
    let mut values =
        sorted(encoded(aggregate.clone(), pieces, converter.clone()), &[VALUE, ARRIVAL], workspace)?;
    if aggregate.is_distinct() {
        values = first_of_each(values);
    }
    let decode = move |batch: RecordBatch| {
        let rows = converter.from_binary(batch.column(VALUE).as_binary().clone());
        converter.convert_rows(&rows).map_err(Error::from)
    };
    if let Some(fractions) = aggregate.fractions() {
        let values = StoredRows::of(values, workspace).await?;
        let read = || values.clone().into_chunks().map(|batch| decode(batch?));
        let piece = deciding_values(read, &fractions)?;
        return Ok(stream::iter([Ok(piece)]).boxed());
    }
    if aggregate.depends_on_order() {
        values = sorted(values, &[ARRIVAL], workspace)?;
    }
    let piece = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let len = batch.num_rows();
        Ok(GroupPiece::Rows(decode(batch)?, len))
    };
    Ok(values.map(piece).boxed())
}

fn value_schema() -> SchemaRef {
    let fields =
        [Field::new("value", DataType::Binary, false), Field::new("arrival", DataType::UInt64, false)];
    Arc::new(Schema::new(fields.to_vec()))
}

fn encoded(aggregate: BatchAggregate, pieces: Pieces, converter: Arc<RowConverter>) -> Batches {
    let schema = value_schema();
    let mut seen = 0;
    let encode = move |piece: Result<GroupPiece>| {
        let arguments = match piece? {
            GroupPiece::Rows(operands, _) => aggregate.values_in_rows(&operands)?,
            GroupPiece::States(states) => aggregate.values_in_states(&states),
        };
        let values = converter.convert_columns(&arguments)?.try_into_binary()?;
        let first = seen;
        seen += arguments[0].len() as u64;
        let arrivals = UInt64Array::from_iter_values(first..seen);
        Ok(RecordBatch::try_new(schema.clone(), vec![Arc::new(values), Arc::new(arrivals)])?)
    };
    pieces.map(encode).boxed()
}

fn sorted(values: Batches, columns: &[usize], workspace: &Arc<Workspace>) -> Result<Batches> {
    let schema = value_schema();
    let key = |&column: &usize| {
        PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(column).name(), column)))
    };
    let ordering =
        LexOrdering::new(columns.iter().map(key)).ok_or_else(|| Error::internal("a sort without keys"))?;
    Ok(Sorter { schema, ordering, fetch: None }.sorted(values, workspace))
}

/// Drops each of the sorted values that equals the one before.
fn first_of_each(values: Batches) -> Batches {
    let mut last: Option<Vec<u8>> = None;
    let filter = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let mut previous = last.as_deref();
        let values = batch.column(VALUE).as_binary::<i32>();
        let is_first: BooleanArray =
            values.iter().map(|value| std::mem::replace(&mut previous, value) != value).collect();
        last = previous.map(<[u8]>::to_vec);
        Ok(filter_record_batch(&batch, &is_first)?)
    };
    values.map(filter).boxed()
}

/// Shrinks the sorted numbers and frequencies that `read` gives to those at which one of the percentiles falls, and the
/// last. Each takes over the frequencies of the numbers that are dropped before it, so it keeps its position.
fn deciding_values<I>(read: impl Fn() -> I, fractions: &[f64]) -> Result<GroupPiece>
where
    I: Iterator<Item = Result<Vec<ArrayRef>>>,
{
    let mut total = 0_i64;
    for columns in read() {
        total = columns?[1]
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .fold(total, |sum, each| sum.saturating_add(*each));
    }
    let exact = fractions.iter().map(|fraction| fraction * (total - 1) as f64);
    let positions: BTreeSet<i64> = exact
        .flat_map(|position| [position.floor() as i64, position.ceil() as i64])
        .chain([total - 1])
        .collect();
    let mut numbers = Vec::new();
    let mut frequencies = Vec::new();
    let mut passed = 0_i64;
    let mut kept = 0;
    for columns in read() {
        let columns = columns?;
        let pairs = izip!(
            columns[0].as_primitive::<Float64Type>().values(),
            columns[1].as_primitive::<Int64Type>().values()
        );
        for (&number, &frequency) in pairs {
            passed = passed.saturating_add(frequency);
            if positions.range(kept..passed).next().is_some() {
                numbers.push(number);
                frequencies.push(passed - kept);
                kept = passed;
            }
        }
    }
    let len = numbers.len();
    Ok(GroupPiece::Rows(
        vec![Arc::new(Float64Array::from(numbers)), Arc::new(Int64Array::from(frequencies))],
        len,
    ))
}
