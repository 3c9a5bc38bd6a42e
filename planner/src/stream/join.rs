//! Lowering of joins: regular, timed by a window or an interval, temporal, and with the elements of a collection.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, ExprSchemable, Join, JoinType, LogicalPlan, UserDefinedLogicalNodeCore};
use itertools::Itertools;
use tamias_runtime::internal::graph::WatermarkPrecision;
use tamias_runtime::internal::operators::{
    JoinInput, JoinKind, JoinSpec, OperatorSpec, TemporalJoinSpec, UnnestSpec,
};
use tamias_runtime::{ChangelogMode, Error, Result, RowKind};

use super::properties::Properties;
use super::{NodeBuilder, Stream, StreamPlan, UpdateBefore, batch_schema, join_comparisons};
use crate::expr::operation::{Form, Operation};
use crate::expr::{compile, display};
use crate::logical::{JoinCondition, ScanTable, StreamNode, Unnest, column, labels, position, unique_name};

/// A join's inputs, with their keys as columns.
struct KeyedInputs {
    sides: [Stream; 2],
    keys: [Vec<usize>; 2],
}

impl StreamPlan<'_> {
    pub(super) fn join(&mut self, join: &Join) -> Result<Stream> {
        let pairs = |left, right| JoinKind::Pairs { is_outer: [left, right] };
        let kind = match join.join_type {
            JoinType::Inner => pairs(false, false),
            JoinType::Left => pairs(true, false),
            JoinType::Right => pairs(false, true),
            JoinType::Full => pairs(true, true),
            JoinType::LeftSemi => JoinKind::Semi,
            JoinType::LeftAnti => JoinKind::Anti,
            other => return Err(Error::internal(format!("a {other} join"))),
        };
        let joined = self.join_streams(
            [&join.left, &join.right],
            &JoinCondition::of(join),
            kind,
            &join.join_type.to_string(),
        )?;
        self.select(joined, &labels(&join.schema))
    }

    pub(super) fn mark_join(&mut self, node: &StreamNode, condition: &Expr) -> Result<Stream> {
        let inputs = [&node.inputs[0], &node.inputs[1]];
        let joined = self.join_streams(inputs, &split(inputs, condition), JoinKind::Mark, "Mark")?;
        let left = labels(node.inputs[0].schema());
        let mark = joined.schema.field(joined.schema.fields().len() - 1).name();
        let nothing = |field: &Arc<Field>| {
            Ok::<_, Error>(Expr::Literal(ScalarValue::try_new_null(field.data_type())?, None))
        };
        let right: Vec<Expr> = node.inputs[1].schema().fields().iter().map(nothing).try_collect()?;
        let exprs = left.iter().map(|label| column(label)).chain(right).chain([column(mark)]).collect_vec();
        self.project(joined.clone(), &DFSchema::try_from(joined.schema.clone())?, &exprs, node.schema())
    }

    fn join_streams(
        &mut self,
        inputs: [&LogicalPlan; 2],
        condition: &JoinCondition<'_>,
        kind: JoinKind,
        name: &str,
    ) -> Result<Stream> {
        let keyed = self.keyed(inputs, condition)?;
        let settings = &self.env.settings;
        let KeyedInputs { sides: [left, right], keys } = &keyed;
        let JoinCondition { null_safe, rest, .. } = condition;
        let is_updating = left.properties.is_updating() || right.properties.is_updating();
        for side in [left, right] {
            self.require_copies(side);
            rest.iter().for_each(|condition| self.check_condition(side, condition));
        }
        let may_be_timed = !is_updating && kind != JoinKind::Mark;
        let timing = if may_be_timed {
            condition.timing([&left.properties.time, &right.properties.time])
        } else {
            None
        };
        let pair = Arc::new(Schema::new(
            [left, right].iter().flat_map(|side| side.schema.fields()).cloned().collect_vec(),
        ));
        let output = match kind {
            JoinKind::Pairs { .. } => pair.clone(),
            JoinKind::Semi | JoinKind::Anti => left.schema.clone(),
            JoinKind::Mark => {
                let mark = Field::new(
                    unique_name("$mark", |label| left.position(label).is_ok()),
                    DataType::Boolean,
                    true,
                );
                Arc::new(Schema::new(
                    left.schema.fields().iter().cloned().chain([Arc::new(mark)]).collect_vec(),
                ))
            }
        };

        let mut properties = Properties::inserts(0);
        properties.time = left.properties.time.joined(&right.properties.time, timing);
        if !matches!(kind, JoinKind::Pairs { .. }) {
            properties.time =
                properties.time.resized(left.schema.fields().len()).resized(output.fields().len());
        }
        let only_adds = matches!(kind, JoinKind::Semi | JoinKind::Pairs { is_outer: [false, false] });
        if timing.is_none() && (is_updating || !only_adds) {
            properties.mode = if is_updating {
                ChangelogMode::ALL
            } else {
                ChangelogMode::INSERT_ONLY.with(RowKind::Delete)
            };
            properties.pairs_updates = !is_updating;
        }
        // A left row that can meet only one right row keeps its key, if all its changes go to one instance.
        if !matches!(kind, JoinKind::Pairs { is_outer } if is_outer[1] || !right.properties.is_unique_by(&keys[1]))
        {
            properties.upsert_keys = left.properties.upsert_keys_with(&keys[0]);
        }

        let rest = conjunction(rest.clone());
        let input = |side: usize| {
            let Stream { schema, properties, .. } = &keyed.sides[side];
            JoinInput {
                schema: schema.clone(),
                keys: keys[side].clone(),
                retracts: properties.is_updating(),
                upsert_key: self.retraction_key(&keyed.sides[side]),
                folds_updates: !self.has_ttl && matches!(settings.mini_batch(), Ok(Some(_))),
                state_ttl: properties.state_ttl(settings.state_ttl),
            }
        };
        let condition = rest.as_ref().map(|rest| compile(rest, &DFSchema::try_from(pair)?)).transpose()?;
        let mut comparison = None;
        if let Some(rest) = &rest
            && timing.is_none()
            && !matches!(kind, JoinKind::Pairs { .. })
        {
            comparison =
                join_comparisons::of_condition([&left.schema, &right.schema], rest, !keys[0].is_empty())?;
        }
        let spec = JoinSpec {
            kind,
            inputs: [input(0), input(1)],
            null_safe: null_safe.clone(),
            condition,
            comparison,
            timing,
            output: output.clone(),
        };
        let operator = timing
            .map_or("Join", |timing| if timing.reach.is_some() { "IntervalJoin" } else { "WindowJoin" });
        let details =
            name.to_owned() + &rest.map(|rest| format!(" where {}", display(&rest))).unwrap_or_default();
        let builder = NodeBuilder::operator(operator, details, OperatorSpec::Join(spec))
            .keyed(left, &keys[0], settings.parallelism)
            .keyed(right, &keys[1], settings.parallelism);
        let precision =
            if timing.is_some() { WatermarkPrecision::Lateness } else { WatermarkPrecision::AfterBatch };
        Ok(self.add(builder.update_before(UpdateBefore::Needs).precision(precision), output, properties))
    }

    pub(super) fn temporal_join(
        &mut self,
        node: &StreamNode,
        times: &[String; 2],
        is_outer: bool,
        condition: &Expr,
    ) -> Result<Stream> {
        let inputs = [&node.inputs[0], &node.inputs[1]];
        let KeyedInputs { sides: [left, mut right], keys } = self.keyed(inputs, &split(inputs, condition))?;
        for (side, time) in [&left, &right].into_iter().zip(times) {
            self.require_time_attribute(side, time, "a temporal join")?;
        }
        let parallelism = self.env.settings.parallelism;
        let within_keys = |key: &Vec<usize>| {
            key.iter()
                .map(|column| keys[1].iter().position(|other| other == column))
                .collect::<Option<Vec<usize>>>()
        };
        let Some(used) = right.properties.upsert_keys.iter().find_map(within_keys) else {
            let message =
                "a temporal join needs an equality on each column of the versioned table's primary key";
            return Err(Error::invalid_query(message).help(match self.key_names(&right, &node.inputs[1]) {
                Some(names) => format!("its key is ({names})"),
                None => "declare a PRIMARY KEY on it, or make it a view that keeps the last row of each key by event time".to_owned(),
            }));
        };
        self.check_condition(&left, condition);
        let keys = keys.map(|keys| used.iter().map(|&index| keys[index]).collect_vec());
        if right.properties.has_update_before() {
            right = self.upserts(right, &keys[1]);
        }
        let output = Arc::new(Schema::new(
            [&left, &right].iter().flat_map(|side| side.schema.fields()).cloned().collect_vec(),
        ));
        let spec = TemporalJoinSpec {
            schemas: [left.schema.clone(), right.schema.clone()],
            keys: keys.clone(),
            time_columns: [left.position(&times[0])?, right.position(&times[1])?],
            is_outer,
            condition: compile(condition, &DFSchema::try_from(output.clone())?)?,
            output: output.clone(),
        };
        let mut properties = Properties {
            upsert_keys: Vec::new(),
            pairs_updates: !left.properties.has_update_before(),
            hinted_ttl: None,
            ..left.properties.clone()
        };
        properties.time = properties.time.resized(output.fields().len());
        let details = format!(
            "{} as of {} on {}",
            if is_outer { "Left" } else { "Inner" },
            times[0],
            display(condition)
        );
        let builder = NodeBuilder::operator("TemporalJoin", details, OperatorSpec::TemporalJoin(spec))
            .keyed(&left, &keys[0], parallelism)
            .keyed(&right, &keys[1], parallelism);
        let joined = self.add(
            builder.update_before(UpdateBefore::Needs).precision(WatermarkPrecision::Lateness),
            output,
            properties,
        );
        self.select(joined, &labels(node.schema()))
    }

    /// The key of the versioned table `plan`, even if `stream`, its output, has done without those columns.
    fn key_names(&self, stream: &Stream, mut plan: &LogicalPlan) -> Option<String> {
        let mut node = &self.nodes[stream.node.0];
        while let ([], [input]) =
            (node.output.properties.upsert_keys.as_slice(), node.transformation.inputs.as_slice())
        {
            node = &self.nodes[input.from.0];
        }
        if let Some(key) = node.output.properties.upsert_keys.first() {
            return Some(node.output.names(key));
        }
        while let [input] = plan.inputs()[..] {
            plan = input;
        }
        let LogicalPlan::TableScan(scan) = plan else { return None };
        Some(ScanTable::of(scan).ok()?.table.definition.key_names().join(", "))
            .filter(|names| !names.is_empty())
    }

    pub(super) fn unnest(&mut self, node: &StreamNode, unnest: &Unnest) -> Result<Stream> {
        let input = self.lower(&node.inputs[0])?;
        let output = batch_schema(node.schema());
        let &Unnest { is_multiset, is_replication, has_ordinality, is_outer, .. } = unnest;
        let condition =
            unnest.condition.as_ref().map(|condition| compile(condition, node.schema())).transpose()?;
        let column = input.position(&unnest.column)?;
        self.require_repeatable(&input, &[column]);
        if let Some(condition) = &unnest.condition {
            self.check_condition(&input, condition);
        }
        let spec = UnnestSpec {
            column,
            is_multiset,
            is_replication,
            has_ordinality,
            is_outer,
            condition,
            output: output.clone(),
        };
        let mut properties = Properties {
            upsert_keys: Vec::new(),
            pairs_updates: !input.properties.has_update_before(),
            ..input.properties.clone()
        };
        properties.time = properties.time.resized(output.fields().len());
        Ok(self.add(
            NodeBuilder::operator("Unnest", unnest.column.clone(), OperatorSpec::Unnest(spec))
                .after(&input)
                .update_before(UpdateBefore::Needs),
            output,
            properties,
        ))
    }

    /// Lowers the inputs, and appends to each a column for each of its keys that is computed.
    fn keyed(&mut self, inputs: [&LogicalPlan; 2], condition: &JoinCondition<'_>) -> Result<KeyedInputs> {
        let exprs = &condition.keys;
        let mut with_keys = |side: usize| {
            let stream = self.lower(inputs[side])?;
            let schema = inputs[side].schema();
            let mut columns = schema.columns().into_iter().map(Expr::Column).collect_vec();
            let mut fields = stream.schema.fields().to_vec();
            let mut keys = Vec::new();
            for key in &exprs[side] {
                keys.push(position(schema, key).unwrap_or(columns.len()));
                if key.try_as_col().is_none() {
                    let label = unique_name(&format!("$key{side}_{}", keys.len()), |label| {
                        inputs.iter().any(|input| input.schema().has_column_with_unqualified_name(label))
                    });
                    fields.push(Arc::new(Field::new(label, key.get_type(schema)?, true)));
                    columns.push(key.clone());
                }
            }
            let mut stream =
                self.project(stream, schema, &columns, &DFSchema::try_from(Schema::new(fields))?)?;
            // A comparison may widen a column, which is then as unique as it was.
            for (key, &widened) in exprs[side].iter().zip(&keys) {
                let Some(source) = widened_column(key, schema) else { continue };
                let with_source = stream.properties.upsert_keys.iter().filter(|key| key.contains(&source));
                let replaced = |key: &Vec<usize>| {
                    key.iter().map(|&column| if column == source { widened } else { column }).collect()
                };
                let added = with_source.map(replaced).collect_vec();
                stream.properties.upsert_keys.extend(added);
            }
            Ok::<_, Error>((stream, keys))
        };
        let (left, left_keys) = with_keys(0)?;
        let (right, right_keys) = with_keys(1)?;
        Ok(KeyedInputs { sides: [left, right], keys: [left_keys, right_keys] })
    }
}

fn split<'a>(inputs: [&'a LogicalPlan; 2], condition: &Expr) -> JoinCondition<'a> {
    JoinCondition::new(inputs.map(|input| input.schema().as_ref()), Some(condition))
}

/// The position of a column, if `expr` casts it to an exact type in which its values stay apart.
fn widened_column(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    let (Operation { form: Form::Cast(_), output, .. }, [source]) = Operation::of(expr)? else { return None };
    let source = position(schema, source).ok()?;
    let is_wider = match (schema.field(source).data_type(), &output.clone().nullable().to_arrow()) {
        (&DataType::Decimal128(from, from_scale), &DataType::Decimal128(to, scale)) => {
            from_scale <= scale && from as i8 - from_scale <= to as i8 - scale
        }
        (from, &DataType::Decimal128(to, scale)) if from.is_integer() => {
            // The digits of an integer of 1, 2, 4 and 8 bytes.
            [3, 5, 10, 19][from.primitive_width()?.ilog2() as usize] <= to as i8 - scale
        }
        (from, to) => from.is_integer() && to.is_integer() && from.primitive_width() <= to.primitive_width(),
    };
    is_wider.then_some(source)
}
