//! The pass from sinks to sources that finds the columns whose values in a retraction decide the result.
//!
//! Some feeds give only the key of a deleted row. That is enough for a keyed sink, but not for a filter or a `SUM`. A
//! source that knows what the job needs can fail on such a delete, rather than leave its row in the result.

use std::collections::BTreeSet;

use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::utils::collect_columns;
use tamias_runtime::internal::ScanRequestExt;
use tamias_runtime::internal::graph::TransformationKind;
use tamias_runtime::internal::operators::{OperatorSpec, Side, UpsertSpec};

use super::{Node, StreamPlan};

type Columns = BTreeSet<usize>;

impl StreamPlan<'_> {
    pub(super) fn tell_sources_what_retractions_need(&mut self) {
        let mut needs = vec![Columns::new(); self.nodes.len()];
        for index in (0..self.nodes.len()).rev() {
            let needed = std::mem::take(&mut needs[index]);
            for edge in &self.nodes[index].transformation.inputs {
                let input = &self.nodes[edge.from.0].output;
                if input.properties.is_updating() {
                    let width = input.schema.fields().len();
                    let columns = needed_of_input(&self.nodes[index], edge.side, &needed);
                    let columns = columns.unwrap_or_else(|| (0..width).collect());
                    // What lies beyond the width is a column that the node adds.
                    needs[edge.from.0].extend(columns.into_iter().filter(|column| *column < width));
                }
            }
            if let TransformationKind::Source(source) = &mut self.nodes[index].transformation.kind
                && let Some(projection) = &source.columns
            {
                let scan = &mut source.scan;
                let read: Columns =
                    needed.iter().flat_map(|&column| columns_in(&projection.exprs[column])).collect();
                let names =
                    read.into_iter().filter_map(|column| Some(scan.columns.get(column)?.name.clone()));
                scan.retraction_needs_mut().columns =
                    names.filter(|name| !scan.retraction_needs().key.contains(name)).collect();
            }
        }
    }
}

/// What `node` reads of a retraction on one `side`, if its consumers read `needed` of its own. `None` is all columns.
fn needed_of_input(node: &Node, side: Side, needed: &Columns) -> Option<Vec<usize>> {
    let TransformationKind::Operator(spec) = &node.transformation.kind else {
        return Some([&node.sink_key[..], &node.locating_columns].concat());
    };
    let passed_on = || needed.iter().copied();
    Some(match spec.as_ref() {
        OperatorSpec::Project(spec) => {
            passed_on().flat_map(|column| columns_in(&spec.exprs[column])).collect()
        }
        OperatorSpec::Filter(spec) => {
            passed_on().map(|column| spec.columns[column]).chain(columns_in(&spec.predicate)).collect()
        }
        OperatorSpec::Union
        | OperatorSpec::AppendWatermark(_)
        | OperatorSpec::ToUpserts(UpsertSpec::Paired) => passed_on().collect(),
        OperatorSpec::ToUpserts(UpsertSpec::ByKey { key, .. }) => passed_on().chain(key.clone()).collect(),
        OperatorSpec::Enforce(spec) => {
            let required = (0..spec.columns.len()).filter(|&column| !spec.columns[column].ty.nullable);
            passed_on().chain(required).collect()
        }
        OperatorSpec::LookupJoin(spec) => {
            let exprs = spec.keys.exprs.iter().chain(&spec.condition);
            let first_added = spec.output.fields().len() - spec.columns.exprs.len();
            // A left join passes a retraction on whatever it finds for it.
            let needs_lookup_columns =
                !spec.is_outer || !spec.is_unique || needed.last() >= Some(&first_added);
            if needs_lookup_columns {
                passed_on().chain(exprs.flat_map(columns_in)).collect()
            } else {
                passed_on().collect()
            }
        }
        OperatorSpec::TemporalJoin(spec) if side == Side::Right => {
            [&spec.keys[1][..], &[spec.time_columns[1]]].concat()
        }
        // These operators find the row that they have stored, and retract that.
        OperatorSpec::KeepLast(spec) => spec.key.clone(),
        OperatorSpec::Recall(spec) => spec.key.clone(),
        OperatorSpec::Materialize(spec) => {
            [&spec.key[..], spec.upsert_key.as_ref().or(spec.converted_key.as_ref())?].concat()
        }
        OperatorSpec::TopN(spec) => [&spec.keys[..], spec.upsert_key.as_ref()?].concat(),
        OperatorSpec::Over(spec) => [&spec.aggregation.keys[..], spec.upsert_key.as_ref()?].concat(),
        OperatorSpec::Join(spec) => {
            let input = &spec.inputs[side as usize];
            [&input.keys[..], input.upsert_key.as_ref()?].concat()
        }
        _ => return None,
    })
}

fn columns_in(expr: &PhysicalExprRef) -> Vec<usize> {
    collect_columns(expr).iter().map(|column| column.index()).collect()
}
