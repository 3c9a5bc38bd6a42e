//! Finds the comparisons by which a join can keep its rows in order.
//!
//! They decide only how a join finds its matches. Its identity and its saved state are the same with them and without.

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan};
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::connector::Comparison;
use tamias_runtime::internal::graph::TransformationKind;
use tamias_runtime::internal::operators::{
    ComparisonRole, JoinComparison, JoinKind, JoinSpec, OperatorSpec, Truth,
};
use tamias_runtime::job::NodeId;
use tamias_runtime::types::TypeKind;

use super::{Stream, StreamPlan};
use crate::expr::operation::{Form, Operation};
use crate::expr::{can_fail, compile, constant, display};
use crate::logical::{COMPARISONS, JoinCondition, labels, substitute};

/// A join that can do with less for one consumer. It does so only if that turns out to be its only one.
pub(super) struct ThresholdJoin {
    join: NodeId,
    /// The nodes whose output is less then: the join, and any projections after it that only drop columns.
    path: Vec<NodeId>,
    comparison: JoinComparison,
}

/// A comparison with its left operand first.
struct Compared<'a> {
    operands: [&'a Expr; 2],
    comparison: Comparison,
    is_of_doubles: bool,
}

/// The comparison that the whole `condition` of a semi, anti or mark join is, if it is one.
///
/// Its operands are then computed for every row. One that can fail must not be, if `has_keys` or an earlier part shields it.
pub(crate) fn of_condition(
    sides: [&SchemaRef; 2],
    condition: &Expr,
    has_keys: bool,
) -> Result<Option<JoinComparison>> {
    let (test, truth) = match condition {
        Expr::IsNotFalse(test) => (&**test, Truth::NotFalse),
        Expr::IsNull(test) => (&**test, Truth::Unknown),
        _ => (condition, Truth::True),
    };
    let parts: Option<Vec<_>> =
        split_conjunction(test).into_iter().map(|part| Compared::of(part, sides)).collect();
    let Some(parts) = parts else { return Ok(None) };
    let is_usable = match parts.as_slice() {
        [only] => (!only.is_of_doubles || truth == Truth::True) && !(has_keys && only.can_fail()),
        several => several
            .iter()
            .all(|part| part.comparison == Comparison::Equal && !part.is_of_doubles && !part.can_fail()),
    };
    is_usable.then(|| lower(&parts, sides, truth, ComparisonRole::Condition)).transpose()
}

impl StreamPlan<'_> {
    /// Notes that `stream`, the output of `plan`, has a consumer that keeps only the rows which meet `predicate`, and of those the
    /// columns `kept`. If `plan` is a join with one right row for each key, or some of its columns, the join may then leave out the other rows.
    pub(super) fn note_consumer(
        &mut self,
        plan: &LogicalPlan,
        stream: &Stream,
        predicate: Option<&Expr>,
        kept: &[&String],
    ) -> Result<()> {
        let logical = match plan {
            LogicalPlan::Projection(only) if only.expr.iter().all(|expr| expr.try_as_col().is_some()) => {
                &only.input
            }
            other => other,
        };
        let LogicalPlan::Join(logical) = logical else { return Ok(()) };
        let mut join = stream.node;
        let mut path = vec![join];
        while self.join_spec(join).is_none() {
            let Some(edge) = self.nodes[join.0].transformation.inputs.first() else { return Ok(()) };
            join = edge.from;
            path.push(join);
        }
        let Some(spec) = self.join_spec(join) else { return Ok(()) };
        let [left, right] = &spec.inputs;
        let right_properties =
            &self.nodes[self.nodes[join.0].transformation.inputs[1].from.0].output.properties;
        if !right.retracts || !right_properties.is_unique_by(&right.keys) {
            return Ok(());
        }
        let rest = JoinCondition::of(logical).rest;
        let tests = predicate.map(split_conjunction).unwrap_or_default();
        let candidates = match (spec.kind, rest.as_slice()) {
            (JoinKind::Pairs { is_outer: [false, false] }, [only]) => vec![only],
            (JoinKind::Pairs { is_outer: [true, false] }, []) => tests.clone(),
            _ => return Ok(()),
        };
        let sides = [&left.schema, &right.schema];
        let is_outer = rest.is_empty();
        let found = candidates.into_iter().enumerate().find_map(|(position, condition)| {
            let compared = Compared::of(condition, sides)?;
            let [left_operand, right_operand] = compared.operands;
            // The first condition after an outer join sees every left row already.
            let may_fail =
                can_fail(right_operand) || (can_fail(left_operand) && !(is_outer && position == 0));
            // Once a right row has expired, it is not known whether the left ones were shown with it or beside NULLs.
            let may_pass_padding =
                is_outer && right.state_ttl.is_some() && !is_null_for_nulls(right_operand, &right.schema);
            (!may_fail && !may_pass_padding).then_some((condition, compared))
        });
        let Some((chosen, compared)) = found else { return Ok(()) };
        let others = tests.iter().filter(|test| !std::ptr::eq(**test, chosen));
        let mut read =
            others.flat_map(|test| test.column_refs()).map(|column| &column.name).chain(kept.iter().copied());
        let right_labels = labels(logical.right.schema());
        let is_right_read =
            read.any(|label| right_labels.contains(label)) || tests.iter().any(|test| test.is_volatile());
        let comparison = lower(&[compared], sides, Truth::True, ComparisonRole::Threshold { is_right_read })?;
        self.threshold_joins.push(ThresholdJoin { join, path, comparison });
        Ok(())
    }

    /// Gives the joins that have been [noted](Self::note_consumer) their comparisons, where they have no other consumer.
    pub(super) fn apply_thresholds(&mut self) {
        let edges = self.nodes.iter().flat_map(|node| &node.transformation.inputs);
        let consumers = edges.map(|edge| edge.from.0).counts();
        for ThresholdJoin { join, path, comparison } in std::mem::take(&mut self.threshold_joins) {
            let node = &mut self.nodes[join.0];
            if path.iter().all(|node| consumers.get(&node.0) == Some(&1))
                && let TransformationKind::Operator(spec) = &mut node.transformation.kind
                && let OperatorSpec::Join(spec) = spec.as_mut()
            {
                spec.comparison = Some(comparison);
            }
        }
    }

    fn join_spec(&self, node: NodeId) -> Option<&JoinSpec> {
        let TransformationKind::Operator(spec) = &self.nodes[node.0].transformation.kind else { return None };
        if let OperatorSpec::Join(spec) = spec.as_ref() { Some(spec) } else { None }
    }
}

/// Whether `expr` is NULL where all columns of `schema` are.
fn is_null_for_nulls(expr: &Expr, schema: &SchemaRef) -> bool {
    let null_of = |field: &FieldRef| {
        Some((field.name().clone(), Expr::Literal(ScalarValue::try_new_null(field.data_type()).ok()?, None)))
    };
    let nulls = schema.fields().iter().filter_map(null_of).collect_vec();
    matches!(substitute(expr.clone(), &nulls).and_then(|expr| constant(&expr)), Ok(Some(value)) if value.is_null())
}

impl<'a> Compared<'a> {
    fn can_fail(&self) -> bool {
        self.operands.into_iter().any(can_fail)
    }

    /// `condition`, if it compares a value of one side with one of the other, and those sort as they compare.
    fn of(condition: &'a Expr, sides: [&SchemaRef; 2]) -> Option<Self> {
        let (first, symbol, second, is_of_doubles) = match (condition, Operation::of(condition)) {
            (Expr::BinaryExpr(BinaryExpr { left, op, right }), _) => {
                (&**left, op.to_string().replace("!=", "<>"), &**right, false)
            }
            // NaN differs from everything, so `<>` is not among these.
            (_, Some((Operation { form: Form::Operator(symbol), inputs, .. }, [left, right])))
                if *symbol != "<>" && inputs.iter().all(|kind| *kind == TypeKind::Double) =>
            {
                (left, (*symbol).to_owned(), right, true)
            }
            _ => return None,
        };
        let [straight, swapped, _] = COMPARISONS.into_iter().find(|[known, ..]| known.symbol() == symbol)?;
        let type_in = |side: usize, operand: &Expr| {
            let schema = DFSchema::try_from(sides[side].clone()).ok()?;
            let is_own = operand.any_column_refs()
                && !operand.is_volatile()
                && operand.column_refs().iter().all(|column| schema.has_column(column));
            is_own.then(|| operand.get_type(&schema).ok())?
        };
        [([first, second], straight), ([second, first], swapped)].into_iter().find_map(
            |(operands, comparison)| {
                let data_type = type_in(0, operands[0])?;
                let sorts = !data_type.is_nested()
                    && data_type != DataType::Null
                    && data_type.is_floating() == is_of_doubles;
                (sorts && type_in(1, operands[1])? == data_type).then_some(Self {
                    operands,
                    comparison,
                    is_of_doubles,
                })
            },
        )
    }
}

fn lower(
    parts: &[Compared<'_>],
    sides: [&SchemaRef; 2],
    truth: Truth,
    role: ComparisonRole,
) -> Result<JoinComparison> {
    let operands_of = |side: usize| {
        let schema = DFSchema::try_from(sides[side].clone())?;
        parts.iter().map(|part| compile(part.operands[side], &schema)).collect::<Result<Vec<_>>>()
    };
    Ok(JoinComparison {
        operands: [operands_of(0)?, operands_of(1)?],
        comparison: parts[0].comparison,
        truth,
        role,
        name: parts.iter().flat_map(|part| part.operands).map(display).join(", "),
    })
}
