//! Guesses at how many rows each part of a plan gives, from the statistics of its tables.
//!
//! A plan that reads any table without statistics has no estimate, and runs as it is written. So does one that is small.

mod rows;
mod selectivity;

use std::collections::HashMap;
use std::rc::Rc;

use datafusion_common::TableReference as ScanName;
use datafusion_expr::{Expr, FetchType, JoinType, LogicalPlan, TableScan};
pub(super) use rows::Estimate;
use rows::Values;
use tamias_runtime::connector::Statistics;

use crate::environment::Environment;
use crate::logical::{JoinCondition, Origin, ScanTable, StreamNode, StreamOp, labels, unaliased};
use crate::stream::PlanKey;

/// Fewer rows than this are joined so quickly that no other plan is looked for.
pub(super) const MANY_ROWS: f64 = 10_000.0;

/// Makes the estimates of one job's plans, and remembers them.
pub(super) struct Estimator<'a> {
    env: &'a Environment<'a>,
    tables: HashMap<ScanName, Option<Rc<Statistics>>>,
    plans: HashMap<PlanKey, Option<Rc<Estimate>>>,
}

impl<'a> Estimator<'a> {
    pub(super) fn new(env: &'a Environment<'a>) -> Self {
        Self { env, tables: HashMap::new(), plans: HashMap::new() }
    }

    /// The statistics of the table that `scan` reads. If its connector refuses it, lowering says so.
    pub(super) fn statistics(&mut self, scan: &TableScan) -> Option<Rc<Statistics>> {
        if !self.env.reads_statistics {
            return None;
        }
        let Environment { connectors, settings, .. } = self.env;
        let ask = || {
            let table = &ScanTable::of(scan).ok()?.table;
            let source = table.connect(connectors, settings, |factory, table| factory.create_source(table));
            source.ok()?.statistics().map(Rc::new)
        };
        self.tables.entry(scan.table_name.clone()).or_insert_with(ask).clone()
    }

    /// The estimate of `plan`, if it has one and the session lets joins be planned by it.
    #[recursive::recursive]
    pub(super) fn of(&mut self, plan: &LogicalPlan) -> Option<Rc<Estimate>> {
        if !self.env.settings.reorders_joins {
            return None;
        }
        let key = PlanKey(plan.clone());
        if let Some(known) = self.plans.get(&key) {
            return known.clone();
        }
        let estimate = self.of_node(plan).map(Rc::new);
        self.plans.insert(key, estimate.clone());
        estimate
    }

    fn of_node(&mut self, plan: &LogicalPlan) -> Option<Estimate> {
        let inputs: Vec<_> = plan.inputs().into_iter().map(|input| self.of(input)).collect::<Option<_>>()?;
        let estimate = match plan {
            LogicalPlan::TableScan(scan) => of_scan(scan, &*self.statistics(scan)?)?,
            LogicalPlan::Values(values) => Estimate::new(values.values.len() as f64),
            LogicalPlan::EmptyRelation(_) => Estimate::new(1.0),
            LogicalPlan::Projection(projection) => {
                inputs[0].computing(labels(&projection.schema), &projection.expr)
            }
            LogicalPlan::Filter(filter) => inputs[0].filtered(&filter.predicate),
            LogicalPlan::Union(_) => Estimate::new(inputs.iter().map(|input| input.rows).sum()),
            LogicalPlan::Join(join) => {
                let condition = JoinCondition::of(join);
                match join.join_type {
                    JoinType::Inner => inputs[0].joined(&inputs[1], &condition),
                    JoinType::LeftSemi => inputs[0].with_rows(inputs[0].matched_rows(&inputs[1], &condition)),
                    JoinType::LeftAnti => Estimate::clone(&inputs[0]),
                    kind => inputs[0].outer_joined(&inputs[1], &condition, kind),
                }
            }
            LogicalPlan::Aggregate(aggregate) => {
                let keys = inputs[0].computing(labels(&aggregate.schema), &aggregate.group_expr);
                keys.with_rows(inputs[0].distinct(&aggregate.group_expr).min(inputs[0].rows / 2.0))
            }
            LogicalPlan::Limit(limit) => match limit.get_fetch_type().ok()? {
                FetchType::Literal(Some(fetch)) => inputs[0].with_rows(inputs[0].rows.min(fetch as f64)),
                _ => Estimate::clone(&inputs[0]),
            },
            // A collection may have any number of elements.
            _ if matches!(StreamNode::of(plan), Some(StreamNode { op: StreamOp::Unnest(_), .. })) => {
                return None;
            }
            _ => Estimate::clone(inputs.first()?),
        };
        Some(estimate)
    }
}

fn of_scan(scan: &TableScan, statistics: &Statistics) -> Option<Estimate> {
    let table = ScanTable::of(scan).ok()?;
    let mut estimate = Estimate::new(statistics.rows as f64);
    for label in labels(&scan.projected_schema) {
        let column = &table.columns[table.position(&label)?];
        let range = match &column.origin {
            Origin::Physical(path) if path.len() == 1 => statistics.ranges.get(&path[0]),
            _ => None,
        };
        estimate.set(label, Values::of_table(estimate.rows, &column.field.ty.kind, range));
    }
    Some(estimate)
}

/// The label of the column that `expr` is.
pub(super) fn label_of(expr: &Expr) -> Option<&str> {
    unaliased(expr).try_as_col().map(|column| column.name.as_str())
}
