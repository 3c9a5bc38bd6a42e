//! Drives one operator in a test: changelogs in and out as text, and a clock that the test sets.
//!
//! Each test also drives a twin of the operator, which has no memory and whose keys all count as large. The twin must emit the
//! same rows, in any order.
//!
//! A changelog reads `+I[a, 1] -D[NULL, 2]`. Timestamps are written as milliseconds.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;

use super::late::column_texts;
use super::{Operator, OperatorSpec, Side};
use crate::aggregates::{AggregateFunction, AggregateSpec};
use crate::connector::JobContext;
use crate::connector::job_context::DiskSettings;
use crate::data::columns::reinterpret;
use crate::state::{Edit, StateContext, StateSnapshot};
use crate::task::chain::{Node, Recording};
use crate::time::{Clock, ManualClock};
use crate::types::{Field, TypeKind, arrow_schema};
use crate::{ChangeBatch, RowKind};

pub(crate) struct Harness {
    spec: OperatorSpec,
    input: SchemaRef,
    clock: Arc<ManualClock>,
    /// The operator, and its twin.
    instances: [Instance; 2],
}

struct Instance {
    node: Node,
    output: Recording,
    /// The table that its output has made so far, for [`Harness::has_result`].
    result: Vec<String>,
    job: JobContext,
    context: StateContext,
}

impl Harness {
    pub(crate) fn new(input: &str, spec: OperatorSpec) -> Self {
        let clock = Arc::new(ManualClock::default());
        let instances = [None, Some(1)].map(|memory_limit| {
            let disk = DiskSettings { large_key_size: 0, ..DiskSettings::default() };
            let job = JobContext { clock: clock.clone(), memory_limit, disk, ..JobContext::new("test") };
            let context = StateContext::of_job(&job, None);
            let output = Recording::default();
            let mut node = Node::recorded(spec.instance(&context).unwrap(), &output);
            node.open(&job).unwrap();
            Instance { node, output, result: Vec::new(), job, context }
        });
        Self { spec, input: schema(input), clock, instances }
    }

    pub(crate) fn push(&mut self, changes: &str) -> &mut Self {
        self.push_to(Side::Left, changes)
    }

    pub(crate) fn push_to(&mut self, side: Side, changes: &str) -> &mut Self {
        let batch = changelog(&self.input, changes);
        self.each(|node, job| node.push(side, batch.clone(), job).unwrap())
    }

    /// The message of the error that `changes` cause.
    pub(crate) fn fails_on(&mut self, changes: &str) -> String {
        let Instance { node, job, .. } = &mut self.instances[0];
        node.push(Side::Left, changelog(&self.input, changes), job).unwrap_err().message().to_owned()
    }

    pub(crate) fn watermark(&mut self, watermark: i64) -> &mut Self {
        self.each(|node, job| node.advance(watermark, job).unwrap())
    }

    pub(crate) fn advance_processing_time(&mut self, by: Duration) -> &mut Self {
        self.clock.advance(by);
        let now = self.clock.now();
        self.each(|node, job| {
            // What has expired on disk is dropped a step at a time.
            (0..10).for_each(|_| _ = node.tick(now, job).unwrap());
        })
    }

    /// Asserts what has come out since the last call.
    #[track_caller]
    pub(crate) fn emits(&mut self, expected: &str) {
        let [own, twins] = self
            .instances
            .each_ref()
            .map(|instance| instance.output.lock().drain(..).map(|batch| render(&batch)).join(" "));
        assert_eq!(own, expected);
        let rows =
            |text: &str| text.split_terminator(']').map(|row| row.trim().to_owned()).sorted().collect_vec();
        assert_eq!(rows(&twins), rows(expected), "the twin that spills");
    }

    /// Applies what has come out to a table, and asserts that table's rows. Each retraction must find its row.
    #[track_caller]
    pub(crate) fn has_result(&mut self, expected: impl IntoIterator<Item = String>) {
        let expected = expected.into_iter().sorted().collect_vec();
        for Instance { output, result, .. } in &mut self.instances {
            let changes = output.lock().drain(..).map(|batch| render(&batch)).join(" ");
            for (kind, row) in changes.split_terminator(']').map(|row| row.trim().split_once('[').unwrap()) {
                match result.iter().position(|other| other == row) {
                    _ if kind.starts_with('+') => result.push(row.to_owned()),
                    Some(position) => drop(result.swap_remove(position)),
                    None => panic!("{changes} retracts [{row}], which is not in {result:?}"),
                }
            }
            result.sort();
            assert_eq!(*result, expected, "after {changes}");
        }
    }

    /// As [`emits`](Self::emits), where the twin must keep the order too.
    #[track_caller]
    pub(crate) fn emits_in_order(&mut self, expected: &str) {
        assert_eq!(self.instances[1].output.lock().iter().map(render).join(" "), expected);
        self.emits(expected);
    }

    /// Replaces the operator by a new one, whose state has been dealt out to three instances and back.
    ///
    /// The state is saved after each batch and watermark, so it is then in many files.
    pub(crate) fn checkpoint_and_restore(&mut self) {
        let now = self.clock.now();
        for Instance { node, job, context, .. } in &mut self.instances {
            let restored = |snapshots: &[StateSnapshot], context: &StateContext| {
                let mut operator = self.spec.instance(context).unwrap();
                let mut snapshots = snapshots.iter();
                operator.declare_state(&mut |_, state| {
                    state.restore(snapshots.next().unwrap(), &Edit::default()).unwrap()
                });
                operator
            };
            let whole = save(node.operator().as_mut(), now);
            let mut merged = vec![StateSnapshot::default(); whole.len()];
            for instance in 0..3 {
                let parts = save(restored(&whole, &context.for_instance(instance, 3)).as_mut(), now);
                merged.iter_mut().zip(&parts).for_each(|(merged, part)| merged.merge(part));
            }
            *node.operator() = restored(&merged, context);
            node.open(job).unwrap();
        }
    }

    /// Has both operators take a step. The first is then saved, and the twin's keys leave memory as it next needs any.
    fn each(&mut self, mut step: impl FnMut(&mut Node, &JobContext)) -> &mut Self {
        self.instances.iter_mut().for_each(|instance| step(&mut instance.node, &instance.job));
        let operator = self.instances[0].node.operator();
        // An operator that holds rows back is saved only once it has been flushed.
        if operator.next_timer().is_none() || !matches!(self.spec, OperatorSpec::GroupAggregate(_)) {
            save(operator.as_mut(), self.clock.now());
        }
        self
    }

    /// The number of keys that a checkpoint would hold.
    pub(crate) fn state_keys(&mut self) -> usize {
        let now = self.clock.now();
        let [own, twins] = self.instances.each_mut().map(|instance| {
            save(instance.node.operator().as_mut(), now).iter().map(StateSnapshot::count_keys).sum()
        });
        assert_eq!(own, twins, "the twin that spills");
        own
    }

    pub(crate) fn is_done(&self) -> bool {
        self.instances.iter().map(|instance| instance.node.is_done()).all_equal_value().unwrap()
    }

    pub(crate) fn rejects(&self) -> Vec<String> {
        let counts =
            |instance: &Instance| instance.job.rejects.counts().iter().map(ToString::to_string).collect_vec();
        self.instances.iter().map(counts).all_equal_value().unwrap()
    }
}

fn save(operator: &mut dyn Operator, now: i64) -> Vec<StateSnapshot> {
    let mut snapshots = Vec::new();
    operator.declare_state(&mut |_, state| {
        snapshots.push(if state.is_saved() { state.save(now).unwrap() } else { StateSnapshot::default() });
    });
    snapshots
}

fn kind(name: &str) -> TypeKind {
    match name {
        "BOOLEAN" => TypeKind::Boolean,
        "INT" => TypeKind::Int,
        "BIGINT" => TypeKind::BigInt,
        "DOUBLE" => TypeKind::Double,
        "STRING" => TypeKind::STRING,
        "TIMESTAMP" => TypeKind::Timestamp(3),
        _ => panic!("the harness does not know {name}"),
    }
}

/// From `k STRING, n INT`.
pub(crate) fn schema(columns: &str) -> SchemaRef {
    let columns = columns.split(", ").filter_map(|column| column.split_once(' '));
    arrow_schema(&columns.map(|(name, ty)| Field::new(name, kind(ty).nullable())).collect_vec())
}

pub(crate) fn call(function: AggregateFunction, args: &[usize], result: &str) -> AggregateSpec {
    AggregateSpec {
        function,
        args: args.to_vec(),
        filter: None,
        distinct: false,
        result: kind(result).nullable(),
    }
}

pub(crate) fn changelog(schema: &SchemaRef, text: &str) -> ChangeBatch {
    let rows = text.split_terminator(']').map(|row| row.trim().split_once('[').unwrap()).collect_vec();
    let all_kinds = [RowKind::Insert, RowKind::UpdateBefore, RowKind::UpdateAfter, RowKind::Delete];
    let kinds =
        rows.iter().map(|(text, _)| *all_kinds.iter().find(|kind| kind.short_string() == *text).unwrap());
    let column = |(index, field): (usize, &Arc<arrow::datatypes::Field>)| {
        let cells = rows.iter().map(|(_, cells)| cells.split(", ").nth(index).filter(|cell| *cell != "NULL"));
        let cells: StringArray = cells.collect();
        match field.data_type() {
            DataType::Timestamp(..) => {
                reinterpret(&cast(&cells, &DataType::Int64).unwrap(), field.data_type()).unwrap()
            }
            other => cast(&cells, other).unwrap(),
        }
    };
    let columns = schema.fields().iter().enumerate().map(column).collect();
    ChangeBatch::new(RecordBatch::try_new(schema.clone(), columns).unwrap(), kinds.collect()).unwrap()
}

pub(crate) fn render(batch: &ChangeBatch) -> String {
    let as_number = |column: &ArrayRef| match column.data_type() {
        DataType::Timestamp(..) => ("", reinterpret(column, &DataType::Int64).unwrap()),
        _ => ("", column.clone()),
    };
    let columns =
        column_texts(&RecordBatch::try_from_iter(batch.rows().columns().iter().map(as_number)).unwrap())
            .unwrap();
    let cells =
        |row| columns.iter().map(|column| column.value(row).unwrap_or_else(|| "NULL".to_owned())).join(", ");
    (0..batch.len()).map(|row| format!("{}[{}]", batch.kind(row), cells(row))).join(" ")
}
