//! Lowering of joins: by hash if the condition equates the sides, and else by nested loops.
//!
//! One side is the build side, which is held, and the other streams past it. That is the smaller one where both have an estimate,
//! and otherwise the right one. DataFusion holds its own left side, so the two may change places here.

mod broadcast;
mod hot_keys;
mod joiner;
mod portions;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use broadcast::Broadcast;
use datafusion_common::{DFSchema, JoinSide, NullEquality, ScalarValue};
use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, JoinType, LogicalPlan, Operator, UserDefinedLogicalNodeCore,
};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::lit;
use datafusion_physical_plan::joins::PartitionMode;
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use hot_keys::Witnesses;
use itertools::Itertools;
use joiner::{JoinInput, Joiner};
use tamias_runtime::{Error, Result};

use super::estimate::MANY_ROWS;
use super::rewrite::conditions_of;
use super::stage::Stage;
use super::{Exec, Lowering, column_at, gather, project, select};
use crate::expr::compile;
use crate::expr::operation::{Form, Operation};
use crate::logical::StreamNode;
use crate::stream::batch_schema;

/// The most values, by estimate, of a build side that all partitions share. If it does spill, each of them divides it anew.
const MAX_SHARED_VALUES: f64 = 4e6;

impl Lowering<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<Exec> {
        let condition = conjunction(conditions_of(join));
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
        mut sides: [&LogicalPlan; 2],
        condition: Option<&Expr>,
        mut kind: JoinType,
    ) -> Result<Exec> {
        let mut inputs = [self.lower(sides[0])?, self.lower(sides[1])?];
        let mut rows = self
            .estimator
            .of(sides[0])
            .zip(self.estimator.of(sides[1]))
            .map(|(left, right)| [left.rows, right.rows]);
        // From here on, the build side comes first.
        if !rows.is_some_and(|[left, right]| right >= MANY_ROWS && right > left) {
            sides.reverse();
            inputs.reverse();
            rows = rows.map(|[left, right]| [right, left]);
            kind = kind.swap();
        }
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
        let rest = conjunction(rest);
        let filter = rest.as_ref().map(|rest| filter(rest, schemas)).transpose()?;
        let [build, probe] = inputs;
        let [build_keys, probe_keys] = keys;
        let joiner = Arc::new(Joiner {
            build: JoinInput { schema: build.schema(), keys: build_keys.clone() },
            probe: JoinInput { schema: probe.schema(), keys: probe_keys.clone() },
            filter,
            kind,
            witnesses: Witnesses::of(kind, rest.as_ref(), schemas)?,
            nulls,
        });

        // One thread builds a shared table, in about the time that all would take to exchange the probe side.
        let parallelism = self.env.settings.parallelism as f64;
        let width = schemas[0].fields().len() as f64;
        let is_small = |[build, probe]: [f64; 2]| {
            parallelism > 1.0
                && probe >= MANY_ROWS.max(build * parallelism)
                && build * width <= MAX_SHARED_VALUES
        };
        if build_keys.is_empty() || rows.is_some_and(is_small) {
            let build = gather(build);
            let plan = joiner.plan(build.clone(), probe.clone(), kind, PartitionMode::CollectLeft)?;
            let join = Broadcast::new(joiner, build, probe, plan.schema());
            return Ok(Stage::running(&plan, move |partition| join.clone().start(partition)));
        }
        let build = self.by_keys(build, build_keys)?;
        let probe = self.by_keys(probe, probe_keys)?;
        let plan = joiner.plan(build.clone(), probe.clone(), kind, PartitionMode::Partitioned)?;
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
        let found = sides.into_iter().zip([JoinSide::Left, JoinSide::Right]).find_map(find);
        let (index, field) =
            found.ok_or_else(|| Error::internal(format!("the column {column} was pruned")))?;
        indices.push(index);
        fields.push(field);
    }
    let schema = DFSchema::new_with_metadata(fields, HashMap::new())?;
    Ok(JoinFilter::new(compile(condition, &schema)?, indices, batch_schema(&schema)))
}
