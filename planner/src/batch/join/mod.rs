//! Lowering of joins: by hash if the condition equates the sides, and else by nested loops.
//!
//! The right side is the build side, which is held, and the left streams past it. DataFusion holds its own left side,
//! so the two change places here.

mod joiner;
mod nested_loop;
mod portions;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{DFSchema, JoinSide, NullEquality, ScalarValue};
use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, JoinType, LogicalPlan, Operator, UserDefinedLogicalNodeCore,
};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::lit;
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use itertools::Itertools;
use joiner::{JoinInput, Joiner};
use nested_loop::NestedLoop;
use tamias_runtime::{Error, Result};

use super::stage::Stage;
use super::{Exec, Lowering, column_at, gather, project, select};
use crate::expr::compile;
use crate::expr::operation::{Form, Operation};
use crate::logical::StreamNode;
use crate::stream::batch_schema;

impl Lowering<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<Exec> {
        let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = conjunction(equalities.chain(join.filter.clone()));
        select(self.join_sides([&join.left, &join.right], condition.as_ref(), join.join_type)?, &join.schema)
    }

    pub(super) fn mark_join(&mut self, node: &StreamNode, condition: &Expr) -> Result<Exec> {
        let left = &node.inputs[0];
        let right = &node.inputs[1];
        let marked = self.join_sides([left, right], Some(condition), JoinType::LeftMark)?;
        let width = left.schema().fields().len();
        let mut exprs = (0..width).map(|index| column_at(&marked, index)).collect_vec();
        for field in right.schema().fields() {
            exprs.push(lit(ScalarValue::try_new_null(field.data_type())?));
        }
        exprs.push(column_at(&marked, width));
        project(marked, exprs, node.schema())
    }

    fn join_sides(
        &mut self,
        sides: [&LogicalPlan; 2],
        condition: Option<&Expr>,
        kind: JoinType,
    ) -> Result<Exec> {
        let left = self.lower(sides[0])?;
        let right = self.lower(sides[1])?;
        let schemas = sides.map(|side| side.schema().as_ref());
        let conditions = condition.map(split_conjunction).unwrap_or_default();
        // DataFusion treats the NULLs of all keys alike, so a mix has only its plain equalities as keys.
        let has_plain =
            conditions.iter().any(|condition| operands(condition, Operator::Eq, schemas).is_some());
        let (op, nulls) = match has_plain {
            true => (Operator::Eq, NullEquality::NullEqualsNothing),
            false => (Operator::IsNotDistinctFrom, NullEquality::NullEqualsNull),
        };
        let mut keys: [Vec<PhysicalExprRef>; 2] = Default::default();
        let mut rest = Vec::new();
        for condition in conditions {
            let pair = operands(condition, op, schemas);
            for (side, key) in pair.into_iter().flatten().enumerate() {
                keys[side].push(compile(key, schemas[side])?);
            }
            // Floats that hash alike must still be compared, as NaN equals nothing.
            rest.extend((pair.is_none() || Operation::of(condition).is_some()).then(|| condition.clone()));
        }
        let filter = conjunction(rest).map(|rest| filter(&rest, schemas)).transpose()?;
        let kind = kind.swap();
        let [left_keys, right_keys] = keys;
        let joiner = Arc::new(Joiner {
            build: JoinInput { schema: right.schema(), keys: right_keys.clone() },
            probe: JoinInput { schema: left.schema(), keys: left_keys.clone() },
            filter,
            kind,
            nulls,
        });
        if left_keys.is_empty() {
            let build = gather(right);
            let plan = joiner.plan(build.clone(), left.clone(), kind)?;
            let join = NestedLoop::new(joiner, build, left, plan.schema());
            return Ok(Stage::running(&plan, move |partition| join.clone().start(partition)));
        }
        let build = self.by_keys(right, right_keys)?;
        let probe = self.by_keys(left, left_keys)?;
        let plan = joiner.plan(build.clone(), probe.clone(), kind)?;
        let schema = plan.schema();
        Ok(Stage::running(&plan, move |partition| {
            let sides =
                [partition.execute(&build, partition.index)?, partition.execute(&probe, partition.index)?];
            Ok(joiner.clone().by_hash(sides, schema.clone(), partition.workspace))
        }))
    }
}

/// The left side's operand and the right side's, if `condition` compares one of each by `op`.
pub(super) fn operands<'e>(
    condition: &'e Expr,
    op: Operator,
    sides: [&DFSchema; 2],
) -> Option<[&'e Expr; 2]> {
    let is_of = |side: usize, expr: &Expr| {
        expr.any_column_refs()
            && !expr.is_volatile()
            && expr.column_refs().iter().all(|column| sides[side].has_column(column))
    };
    let is_float =
        |expr: &Expr| sides.iter().any(|side| matches!(expr.get_type(*side), Ok(DataType::Float64)));
    let (a, b) = match (condition, Operation::of(condition)) {
        (Expr::BinaryExpr(BinaryExpr { left, op: found, right }), _) if *found == op => (&**left, &**right),
        (_, Some((operation, [a, b])))
            if op == Operator::Eq && operation.form == Form::Operator("=") && is_float(a) =>
        {
            (a, b)
        }
        _ => return None,
    };
    [[a, b], [b, a]].into_iter().find(|[a, b]| is_of(0, a) && is_of(1, b))
}

/// The condition, over a batch of the columns that it reads.
fn filter(condition: &Expr, sides: [&DFSchema; 2]) -> Result<JoinFilter> {
    let mut indices = Vec::new();
    let mut fields = Vec::new();
    for column in condition.column_refs().into_iter().sorted() {
        let find = |(schema, side): (&DFSchema, JoinSide)| {
            let index = schema.maybe_index_of_column(column)?;
            Some((ColumnIndex { index, side }, (column.relation.clone(), schema.fields()[index].clone())))
        };
        let found = sides.into_iter().zip([JoinSide::Right, JoinSide::Left]).find_map(find);
        let (index, field) =
            found.ok_or_else(|| Error::internal(format!("the column {column} was pruned")))?;
        indices.push(index);
        fields.push(field);
    }
    let schema = DFSchema::new_with_metadata(fields, HashMap::new())?;
    Ok(JoinFilter::new(compile(condition, &schema)?, indices, batch_schema(&schema)))
}
