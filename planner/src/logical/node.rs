//! The plan nodes of streaming SQL that DataFusion has none for. Each passes its inputs' columns on, and may
//! append some.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion_common::{DFSchema, DFSchemaRef};
use datafusion_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use tamias_runtime::operators::WindowShape;
use tamias_runtime::types::Field;

use super::column;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct StreamNode {
    pub(crate) op: StreamOp,
    pub(crate) inputs: Vec<LogicalPlan>,
    pub(crate) appended: Vec<Field>,
    schema: DFSchemaRef,
}

/// Columns are given by their labels.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum StreamOp {
    /// A windowing table function. It appends the window's start, end and time.
    Window { time: String, shape: WindowShape, offset: i64 },
    /// The `STATE_TTL` hint, for the state that the next stateful operator keeps of this input.
    StateTtl(Option<Duration>),
}

impl StreamNode {
    pub(crate) fn plan(
        op: StreamOp,
        inputs: Vec<LogicalPlan>,
        appended: Vec<Field>,
    ) -> datafusion_common::Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(op, inputs, appended)?) }))
    }

    pub(crate) fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    fn new(op: StreamOp, inputs: Vec<LogicalPlan>, appended: Vec<Field>) -> datafusion_common::Result<Self> {
        let passed = inputs
            .iter()
            .flat_map(|input| input.schema().iter())
            .map(|(table, field)| (table.cloned(), field.clone()));
        let fields = passed.chain(appended.iter().map(|field| (None, Arc::new(field.to_arrow()))));
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), HashMap::new())?);
        Ok(Self { op, inputs, appended, schema })
    }
}

impl PartialOrd for StreamNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (&self.op, &self.inputs, &self.appended).partial_cmp(&(&other.op, &other.inputs, &other.appended))
    }
}

impl UserDefinedLogicalNodeCore for StreamNode {
    fn name(&self) -> &str {
        match self.op {
            StreamOp::Window { .. } => "Window",
            StreamOp::StateTtl(_) => "StateTtl",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// The columns that it reads, which must not be pruned.
    fn expressions(&self) -> Vec<Expr> {
        match &self.op {
            StreamOp::Window { time, .. } => vec![column(time)],
            StreamOp::StateTtl(_) => Vec::new(),
        }
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.appended.iter().map(|field| field.name.clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(
        &self,
        _: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> datafusion_common::Result<Self> {
        Self::new(self.op.clone(), inputs, self.appended.clone())
    }

    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        let mut start = 0;
        let of_input = |input: &LogicalPlan| {
            let own = start..start + input.schema().fields().len();
            start = own.end;
            outputs.iter().filter(|output| own.contains(output)).map(|output| output - own.start).collect()
        };
        Some(self.inputs.iter().map(of_input).collect())
    }
}
