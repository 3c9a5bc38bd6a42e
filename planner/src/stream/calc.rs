//! Lowering of values, projections, filters, unions and limits.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::Schema;
use datafusion_common::DFSchema;
use datafusion_expr::{Expr, FetchType, Filter, Limit, LogicalPlan, Projection, SkipType, Union};
use itertools::Itertools;
use tamias_runtime::internal::graph::TransformationKind;
use tamias_runtime::internal::operators::{FilterSpec, LimitSpec, OperatorSpec, ProjectSpec, RankFunction};
use tamias_runtime::{ChangelogMode, Error, Result, record_batch};

use super::properties::Properties;
use super::recall::unrepeatable_among;
use super::retraction_key::lossless_source;
use super::{NodeBuilder, Stream, StreamPlan, Subject, UpdateBefore, batch_schema};
use crate::expr::{compile, display};
use crate::logical::{Ranking, column, is_never_true, labels, position, unaliased};

impl StreamPlan<'_> {
    pub(super) fn values(&mut self, schema: &DFSchema, rows: &[Vec<Expr>]) -> Result<Stream> {
        let schema = batch_schema(schema);
        let one_row = record_batch(Arc::new(Schema::empty()), Vec::new(), 1)?;
        let column = |index: usize| -> Result<ArrayRef> {
            let cell = |row: &Vec<Expr>| {
                Ok(compile(&row[index], &DFSchema::empty())?.evaluate(&one_row)?.into_array(1)?)
            };
            let mut cells = vec![new_empty_array(schema.field(index).data_type())];
            cells.extend(rows.iter().map(cell).collect::<Result<Vec<_>>>()?);
            Ok(concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
        };
        let batch =
            record_batch(schema.clone(), (0..schema.fields().len()).map(column).try_collect()?, rows.len())?;
        let builder = NodeBuilder::new(
            "Values",
            format!("rows={}", rows.len()),
            TransformationKind::Values(batch.into()),
        )
        .about(Subject::Values(rows.to_vec()));
        Ok(self.add(
            builder,
            schema.clone(),
            Properties { is_empty: rows.is_empty(), ..Properties::inserts(schema.fields().len()) },
        ))
    }

    pub(super) fn projection(
        &mut self,
        Projection { expr: exprs, input, schema, .. }: &Projection,
    ) -> Result<Stream> {
        let LogicalPlan::Filter(filter) = input.as_ref() else {
            let stream = self.lower(input)?;
            let read = exprs.iter().flat_map(Expr::column_refs).map(|column| &column.name).collect_vec();
            self.note_consumer(input, &stream, None, &read)?;
            return self.project(stream, input.schema(), exprs, schema);
        };
        let used = exprs
            .iter()
            .flat_map(Expr::column_refs)
            .filter_map(|column| input.schema().maybe_index_of_column(column));
        let used = used.sorted().dedup().collect_vec();
        let fields = used
            .iter()
            .map(|&index| input.schema().qualified_field(index))
            .map(|(table, field)| (table.cloned(), field.clone()));
        let kept = DFSchema::new_with_metadata(fields.collect(), HashMap::new())?;
        let stream = self.filter(filter, Some(used))?;
        self.project(stream, &kept, exprs, schema)
    }

    /// Computes `exprs` over `input`, whose columns are those of `input_schema`.
    pub(super) fn project(
        &mut self,
        input: Stream,
        input_schema: &DFSchema,
        exprs: &[Expr],
        schema: &DFSchema,
    ) -> Result<Stream> {
        let output = batch_schema(schema);
        let sources = exprs.iter().map(|expr| position(input_schema, expr).ok()).collect_vec();
        if output == input.schema && sources.iter().copied().eq((0..sources.len()).map(Some)) {
            return Ok(input);
        }
        let mut properties = input.properties.projected(&sources);
        properties.unrepeatable = unrepeatable_among(exprs, &input.properties, input_schema);
        properties.time = input.properties.time.projected(exprs, input_schema);
        let describe = |(expr, field): (&Expr, &Arc<arrow::datatypes::Field>)| match unaliased(expr) {
            Expr::Column(column) if column.name == *field.name() => column.name.clone(),
            other => format!("{} AS {}", display(other), field.name()),
        };
        let details = exprs.iter().zip(output.fields()).map(describe).join(", ");
        let lossless_sources = sources
            .iter()
            .zip(exprs)
            .map(|(source, expr)| source.or_else(|| lossless_source(expr, input_schema)))
            .collect();
        let exprs = exprs.iter().map(|expr| compile(unaliased(expr), input_schema)).try_collect()?;
        let spec = OperatorSpec::Project(ProjectSpec { exprs, output: output.clone() });
        let projected =
            self.add(NodeBuilder::operator("Project", details, spec).after(&input), output, properties);
        self.nodes[projected.node.0].lossless_sources = lossless_sources;
        Ok(projected)
    }

    /// A filter that passes on `columns`, or else all.
    pub(super) fn filter(&mut self, filter: &Filter, columns: Option<Vec<usize>>) -> Result<Stream> {
        let all = labels(filter.input.schema());
        let wanted = columns.as_ref().map_or_else(
            || all.clone(),
            |columns| columns.iter().map(|&column| all[column].clone()).collect(),
        );
        if let Some(ranked) = self.filter_on_rank(filter, &wanted)? {
            return Ok(ranked);
        }
        let input = self.lower(&filter.input)?;
        self.note_consumer(&filter.input, &input, Some(&filter.predicate), &wanted.iter().collect_vec())?;
        let stream = self.keep_where(input, filter.input.schema(), &filter.predicate, columns)?;
        Ok(if is_never_true(&filter.predicate) { self.take_rows(stream, 0, Some(0)) } else { stream })
    }

    /// The columns of `input` with these labels.
    pub(super) fn select(&mut self, input: Stream, labels: &[String]) -> Result<Stream> {
        let schema = DFSchema::try_from(input.schema.clone())?;
        let output = input.schema.project(&input.positions(labels)?)?;
        self.project(
            input,
            &schema,
            &labels.iter().map(|label| column(label)).collect_vec(),
            &DFSchema::try_from(output)?,
        )
    }

    pub(super) fn keep_where(
        &mut self,
        input: Stream,
        schema: &DFSchema,
        predicate: &Expr,
        columns: Option<Vec<usize>>,
    ) -> Result<Stream> {
        self.check_condition(&input, predicate);
        let columns = columns.unwrap_or_else(|| (0..schema.fields().len()).collect());
        let tested = predicate
            .column_refs()
            .into_iter()
            .filter_map(|column| schema.maybe_index_of_column(column))
            .collect_vec();
        // A row can leave the result by an update, which then shows only as its `-U`.
        let treats_pairs_alike = !predicate.is_volatile()
            && input
                .properties
                .upsert_keys
                .iter()
                .any(|key| tested.iter().all(|column| key.contains(column)));
        let mut properties = input.properties.projected(&columns.iter().copied().map(Some).collect_vec());
        properties.pairs_updates &= treats_pairs_alike || !properties.has_update_before();
        let output = Arc::new(input.schema.project(&columns)?);
        let spec = OperatorSpec::Filter(FilterSpec {
            predicate: compile(predicate, schema)?,
            columns,
            output: output.clone(),
        });
        let update_before = if properties.pairs_updates { UpdateBefore::Passes } else { UpdateBefore::Needs };
        Ok(self.add(
            NodeBuilder::operator("Filter", display(predicate), spec)
                .after(&input)
                .update_before(update_before),
            output,
            properties,
        ))
    }

    pub(super) fn union(&mut self, union: &Union) -> Result<Stream> {
        let schema = batch_schema(&union.schema);
        let mut inputs = Vec::new();
        for input in &union.inputs {
            // Renames the columns where a branch has other labels, as batches are merged after the union.
            let stream = self.lower(input)?;
            let columns = input.schema().columns().into_iter().map(Expr::Column).collect_vec();
            inputs.push(self.project(stream, input.schema(), &columns, &union.schema)?);
        }
        let mut properties = Properties {
            upsert_keys: Vec::new(),
            unrepeatable: Vec::new(),
            hinted_ttl: None,
            ..inputs[0].properties.clone()
        };
        for other in inputs.iter().map(|input| &input.properties) {
            properties.mode = properties.mode.union(other.mode);
            properties.pairs_updates &= other.pairs_updates;
            properties.is_empty &= other.is_empty;
            properties.unrepeatable.extend(other.unrepeatable.iter().cloned());
            properties.time = properties.time.united(&other.time);
        }
        let builder = inputs
            .iter()
            .fold(NodeBuilder::operator("Union", String::new(), OperatorSpec::Union), NodeBuilder::after);
        Ok(self.add(builder, schema, properties))
    }

    pub(super) fn limit(&mut self, limit: &Limit) -> Result<Stream> {
        let (SkipType::Literal(offset), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(Error::internal("a limit that is not a number"));
        };
        let input = self.lower(&limit.input)?;
        if !input.properties.is_updating() || fetch == Some(0) {
            return Ok(self.take_rows(input, offset as u64, fetch.map(|fetch| fetch as u64)));
        }
        // When a row is retracted, the next one takes its place.
        let ranks =
            offset as u64 + 1..=fetch.map_or(u64::MAX, |fetch| (offset as u64).saturating_add(fetch as u64));
        let labels = labels(limit.input.schema());
        let ranking =
            Ranking { keys: &[], order: &[], function: RankFunction::RowNumber, ranks, label: None };
        let ranked = self.top_n(input, &ranking, &labels.iter().collect_vec())?;
        self.select(ranked, &labels)
    }

    fn take_rows(&mut self, input: Stream, offset: u64, fetch: Option<u64>) -> Stream {
        let details =
            format!("offset={offset}{}", fetch.map(|fetch| format!(" fetch={fetch}")).unwrap_or_default());
        let builder = NodeBuilder::operator(
            "Limit",
            details,
            OperatorSpec::Limit(LimitSpec { offset, fetch }),
        )
        .keyed(&input, &[], 1);
        let is_empty = input.properties.is_empty || fetch == Some(0);
        self.add(
            builder,
            input.schema,
            Properties { is_empty, mode: ChangelogMode::INSERT_ONLY, ..input.properties },
        )
    }
}
