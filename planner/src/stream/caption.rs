//! What the console shows of a node.

use itertools::Itertools;
use tamias_runtime::internal::graph::{Caption, TransformationKind};
use tamias_runtime::internal::operators::{JoinInput, JoinSpec, OperatorSpec};
use tamias_runtime::options::without_secrets;

use super::{Node, Subject};

impl Node {
    pub(super) fn caption(&self) -> Caption {
        let table = match &self.subject {
            Subject::Table { table, .. } => Some(table.id.to_string()),
            _ => None,
        };
        let join_keys = if let TransformationKind::Operator(spec) = &self.transformation.kind
            && let OperatorSpec::Join(join) = &**spec
        {
            equalities(join)
        } else {
            None
        };
        Caption { details: without_secrets(&self.details), table, join_keys }
    }
}

/// The part of a join's condition that its keys stand for, if it has any.
fn equalities(join: &JoinSpec) -> Option<String> {
    let name = |input: &JoinInput, key: usize| input.schema.field(key).name().clone();
    let [left, right] = &join.inputs;
    let equality = |((&left_key, &right_key), &is_null_safe): ((&usize, &usize), &bool)| {
        let operator = if is_null_safe { "IS NOT DISTINCT FROM" } else { "=" };
        format!("{} {operator} {}", name(left, left_key), name(right, right_key))
    };
    let text = left.keys.iter().zip(&right.keys).zip(&join.null_safe).map(equality).join(" AND ");
    (!text.is_empty()).then(|| without_secrets(&text))
}
