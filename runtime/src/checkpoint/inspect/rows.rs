//! Any other state as a table: the rows that it keeps, or else its keys and values as they are stored.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use itertools::Itertools;

use super::{ColumnVisitor, Reader, View};
use crate::graph::{Identity, LEDGER};
use crate::state::{KeyedState, SavedSegments, Segment, State, StateContext, StateSnapshot};
use crate::{Error, Result};

/// What a table shows of a state.
#[derive(Clone, Copy)]
enum Shape {
    /// The keys alone, since the values say nothing to people.
    Keys,
    /// The last so many fields of a list of rows.
    Rows(usize),
    /// The same, where a row's first number is how many copies of it a piece adds.
    CountedRows(usize),
    /// Each piece as it is stored.
    Pieces,
}

pub(super) fn view(
    identity: &Identity,
    state: &str,
    mut view: View,
    values: &[DataType],
    opened: Option<(StateSnapshot, StateContext)>,
) -> View {
    let columns = &identity.columns[usize::from(state.starts_with("right"))];
    let fields = match values {
        [DataType::List(item)] => match item.data_type() {
            DataType::Struct(fields) if fields.len() >= columns.len() && identity.aggregates.is_empty() => {
                Some(fields)
            }
            _ => None,
        },
        _ => None,
    };
    let shape = match (identity.kind.as_str(), fields) {
        ("KeepFirst", _) => Shape::Keys,
        (_, Some(_)) if columns.is_empty() => Shape::Keys,
        ("Join" | "IntervalJoin" | "WindowJoin" | LEDGER, Some(_)) => Shape::CountedRows(columns.len()),
        (_, Some(_)) => Shape::Rows(columns.len()),
        (_, None) => Shape::Pieces,
    };
    match shape {
        Shape::Keys => {}
        Shape::Rows(width) | Shape::CountedRows(width) => {
            let fields = fields.into_iter().flat_map(|fields| &fields[fields.len() - width..]);
            view.names = columns.iter().map(|column| column.text.clone()).collect();
            view.types = fields.map(|field| field.data_type().clone()).collect();
        }
        Shape::Pieces => {
            view.names.extend((1..=values.len()).map(|number| format!("state_{number}")));
            view.types.extend_from_slice(values);
        }
    }
    let types = view.types.clone();
    view.reader = opened.map(|(snapshot, context)| -> Reader {
        Arc::new(move |visit| {
            let segments = SavedSegments::new(&snapshot, &context)?;
            match shape {
                Shape::Keys => read_once(&segments, &types, &context, visit),
                Shape::Rows(width) => segments.read(&mut |segment| {
                    let (len, fields) = rows_in(&segment)?;
                    visit(fields[fields.len() - width..].to_vec(), len)
                }),
                Shape::CountedRows(width) => read_counted(&segments, width, &types, &context, visit),
                Shape::Pieces => segments
                    .read(&mut |segment| visit([&segment.keys, &segment.values[2..]].concat(), segment.len)),
            }
        })
    });
    view
}

/// Shows each key once, however many pieces it has.
fn read_once(
    segments: &SavedSegments<'_>,
    types: &[DataType],
    context: &StateContext,
    visit: &mut ColumnVisitor<'_>,
) -> Result<()> {
    let mut counts = Counts::new(types, context)?;
    segments.read(&mut |segment| counts.add(&segment.keys, &Int64Array::from_value(1, segment.len)))?;
    counts.show(1, visit)
}

/// Shows each row as often as its pieces add up to.
fn read_counted(
    segments: &SavedSegments<'_>,
    width: usize,
    types: &[DataType],
    context: &StateContext,
    visit: &mut ColumnVisitor<'_>,
) -> Result<()> {
    let mut counts = Counts::new(types, context)?;
    segments.read(&mut |segment| {
        let (_, fields) = rows_in(&segment)?;
        counts.add(&fields[fields.len() - width..], fields[0].as_primitive::<Int64Type>())
    })?;
    counts.show(i64::MAX, visit)
}

fn rows_in(segment: &Segment) -> Result<(usize, Vec<ArrayRef>)> {
    let (owners, fields) =
        segment.listed_rows().ok_or_else(|| Error::internal("a state has no list of rows"))?;
    Ok((owners.len(), fields))
}

/// A number for each different row, which spills as any state does.
struct Counts(KeyedState<Vec<Option<i64>>>);

impl Counts {
    fn new(types: &[DataType], context: &StateContext) -> Result<Self> {
        let schema = Schema::new(types.iter().map(|ty| Field::new("", ty.clone(), true)).collect_vec());
        let mut state = KeyedState::new(&schema, &(0..types.len()).collect_vec(), || Ok(Vec::new()))?;
        state.attach(context).map(|()| Self(state))
    }

    fn add(&mut self, columns: &[ArrayRef], gains: &Int64Array) -> Result<()> {
        self.0.for_each_load(columns, gains.len(), |state, keys, rows| {
            for (index, row) in rows.enumerate() {
                let (slot, _) = state.find_or_insert(keys.get(index));
                *state.values[slot as usize].get_or_insert(0) += gains.value(row);
            }
            Ok(())
        })
    }

    /// Shows each row as often as its number says, but at `most` so many times.
    fn show(&mut self, most: i64, visit: &mut ColumnVisitor<'_>) -> Result<()> {
        self.0.scan(|state, slots| {
            let columns = state.decode_keys(slots)?;
            let copies =
                slots.iter().map(|&slot| state.values[slot as usize].unwrap_or(0).clamp(0, most) as usize);
            let rows = (0_u32..).zip(copies).flat_map(|(row, copies)| std::iter::repeat_n(row, copies));
            for rows in &rows.chunks(slots.len().max(1024)) {
                let rows = arrow::array::UInt32Array::from_iter_values(rows);
                visit(take_arrays(&columns, &rows, None)?, rows.len())?;
            }
            Ok(())
        })
    }
}
