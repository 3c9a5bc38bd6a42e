//! The state of an aggregation as a table: its keys, and the value that each aggregate has for them.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;

use super::{Reader, View};
use crate::aggregates::{AccumulatorSet, AggregateFunction, AggregateSpec};
use crate::graph::Identity;
use crate::operators::Aggregation;
use crate::state::{Edit, KeyedState, Layout, SavedType, SlotValues, State, StateContext, StateSnapshot};
use crate::types::TypeKind;

/// An aggregation whose state would have this `layout`, if the identity describes one.
pub(super) fn aggregation(identity: &Identity, keys: &[DataType], layout: &Layout) -> Option<Aggregation> {
    let mut columns = keys.to_vec();
    let mut aggregates = Vec::new();
    for term in &identity.aggregates {
        let (function, distinct): (AggregateFunction, bool) =
            serde_json::from_value(term.call.clone()?).ok()?;
        let (result, args) = term.types.split_last()?;
        let first_arg = columns.len();
        columns.extend(args.iter().map(SavedType::to_arrow).collect::<Option<Vec<_>>>()?);
        let result = TypeKind::from_arrow(&result.to_arrow()?)?.nullable();
        aggregates.push(AggregateSpec {
            function,
            args: (first_arg..columns.len()).collect(),
            filter: None,
            distinct,
            result,
        });
    }
    let input = Arc::new(Schema::new(columns.into_iter().map(|ty| Field::new("", ty, true)).collect_vec()));
    let retracts = identity.facet("kind of input") == "updating";
    let exported = AccumulatorSet::new(&input, &aggregates, retracts).ok()?.export(&[]).ok()?;
    let is_same = SavedType::of_all(exported.iter().map(|column| column.data_type())).ok()? == layout.values;
    (is_same && identity.kind.ends_with("Aggregate")).then(|| Aggregation {
        input,
        keys: (0..keys.len()).collect(),
        aggregates,
        retracts,
        is_combined: false,
    })
}

pub(super) fn view(
    identity: &Identity,
    mut view: View,
    aggregation: Aggregation,
    opened: Option<(StateSnapshot, StateContext)>,
) -> View {
    view.names
        .extend(identity.aggregates.iter().map(|term| term.text.clone()).chain(["row_count".to_owned()]));
    view.types
        .extend(aggregation.aggregates.iter().map(|call| call.result.to_arrow()).chain([DataType::Int64]));
    view.reader = opened.map(|(snapshot, context)| -> Reader {
        Arc::new(move |visit| {
            let mut groups: KeyedState<AccumulatorSet> = aggregation.groups()?;
            groups.attach(&context)?;
            groups.restore(&snapshot, &Edit::default())?;
            groups.scan(|groups, slots| {
                let counts = slots.iter().map(|&slot| groups.values.row_counts[slot as usize]);
                let counts: ArrayRef = Arc::new(Int64Array::from_iter_values(counts));
                visit(
                    [groups.decode_keys(slots)?, groups.values.evaluate(slots)?, vec![counts]].concat(),
                    slots.len(),
                )
            })
        })
    });
    view
}
