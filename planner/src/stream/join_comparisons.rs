//! Finds the comparisons by which a join can keep its rows in order.
//!
//! They decide only how a join finds its matches. Its identity and its saved state are the same with them and without.

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::DFSchema;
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
use crate::expr::{can_fail, compile, display};
use crate::logical::{COMPARISONS, JoinCondition, labels};

/// A join that can do with less for one consumer. It does so only if that turns out to be its only one.
pub(super) struct ThresholdJoin {
    join: NodeId,
    /// The nodes whose output is less then: the join, and any projection that drops its computed keys.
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
pub(super) fn of_condition(sides: [&SchemaRef; 2], condition: &Expr) -> Result<Option<JoinComparison>> {
    let (test, truth) = match condition {
        Expr::IsNotFalse(test) => (&**test, Truth::NotFalse),
        Expr::IsNull(test) => (&**test, Truth::Unknown),
        _ => (condition, Truth::True),
    };
    let parts: Option<Vec<_>> =
        split_conjunction(test).into_iter().map(|part| Compared::of(part, sides)).collect();
    let Some(parts) = parts else { return Ok(None) };
    let is_usable = match parts.as_slice() {
        [only] => !only.is_of_doubles || truth == Truth::True,
        // The operands of later parts would no longer be shielded by the earlier ones.
        several => several.iter().all(|part| {
            part.comparison == Comparison::Equal
                && !part.is_of_doubles
                && !part.operands.into_iter().any(can_fail)
        }),
    };
    is_usable.then(|| lower(&parts, sides, truth, ComparisonRole::Condition)).transpose()
}

impl StreamPlan<'_> {
    /// Notes that `stream`, the output of `plan`, has a consumer that keeps only the rows which meet `predicate`, and of those the
    /// columns `kept`. If `plan` is a join with one right row for each key, it may then leave out the others.
    pub(super) fn note_consumer(
        &mut self,
        plan: &LogicalPlan,
        stream: &Stream,
        predicate: Option<&Expr>,
        kept: &[&String],
    ) -> Result<()> {
        let LogicalPlan::Join(logical) = plan else { return Ok(()) };
        let mut path = vec![stream.node];
        if self.join_spec(stream.node).is_none() {
            path.extend(self.nodes[stream.node.0].transformation.inputs.first().map(|edge| edge.from));
        }
        let join = path[path.len() - 1];
        let Some(spec) = self.join_spec(join) else { return Ok(()) };
        let [left, right] = &spec.inputs;
        let right_properties =
            &self.nodes[self.nodes[join.0].transformation.inputs[1].from.0].output.properties;
        if !right.retracts || right.state_ttl.is_some() || !right_properties.is_unique_by(&right.keys) {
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
        // Only the first condition is not shielded by others.
        let found = candidates.into_iter().enumerate().find_map(|(position, condition)| {
            let compared = Compared::of(condition, sides)?;
            (position == 0 || !compared.operands.into_iter().any(can_fail)).then_some((condition, compared))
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

impl<'a> Compared<'a> {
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
