//! Lowering of aggregates. Where rows must cross an exchange, they are combined ahead of it.

mod aggregator;
mod groups;
mod large_group;

use std::sync::Arc;

pub(super) use aggregator::NamedAggregate;
use aggregator::{Aggregator, Input};
use arrow::array::{Array, ArrayRef, RecordBatch, make_array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_expr::Aggregate;
use futures::{StreamExt, TryStreamExt};
pub(super) use groups::GROWTH;
use itertools::Itertools;
pub(super) use large_group::{GroupPiece, aggregate_large_group};
use tamias_runtime::Result;
use tamias_runtime::internal::aggregates::BatchAggregate;

use super::stage::Stage;
use super::{Exec, Lowering, column_at, partitions, rename};
use crate::logical::position;
use crate::stream::{batch_schema, spec_of};

impl Lowering<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Exec> {
        let input = self.lower(&aggregate.input)?;
        let schema = aggregate.input.schema();
        let mut keys: Vec<usize> =
            aggregate.group_expr.iter().map(|key| position(schema, key)).try_collect()?;
        let has_floats = keys.iter().any(|&key| schema.field(key).data_type().is_floating());
        let input = if has_floats { with_key_bits(input, &mut keys) } else { input };
        let rows = input.schema();
        let mut states = keys.iter().map(|&key| rows.field(key).clone()).collect_vec();
        let mut results = states.clone();
        let mut calls = Vec::new();
        for call in &aggregate.aggr_expr {
            let (spec, text) = spec_of(call, schema)?;
            let aggregate = BatchAggregate::new(&spec, &rows)?;
            states.push(Field::new(&text, aggregate.groups()?.take_states(0)?.data_type().clone(), true));
            results.push(Field::new(&text, spec.result.to_arrow(), true));
            calls.push(NamedAggregate { aggregate, text });
        }
        let states = Arc::new(Schema::new(states));
        let results = Arc::new(Schema::new(results));
        let groups = self.group(input, Arc::new(Aggregator { keys, calls, states, results }))?;
        if !has_floats {
            return rename(groups, &aggregate.schema);
        }
        let fields = batch_schema(&aggregate.schema).fields().clone();
        Ok(Stage::map(groups, "FloatsFromBits".to_owned(), fields.to_vec(), move |batch: &RecordBatch, _| {
            batch
                .columns()
                .iter()
                .zip(&fields)
                .map(|(column, field)| reinterpret(column, field.data_type()))
                .collect()
        }))
    }

    fn group(&self, input: Exec, aggregator: Arc<Aggregator>) -> Result<Exec> {
        let keys = &aggregator.keys;
        let names = aggregator.states.fields()[..keys.len()].iter().map(|key| key.name()).join(", ");
        let calls = aggregator.calls.iter().map(|call| &call.text).join(", ");
        let title = |name: &str| format!("{name}: keys=[{names}] calls=[{calls}]");
        let finish = |input: Exec, name: &str, as_input: fn(RecordBatch) -> Input| {
            let aggregator = aggregator.clone();
            Stage::after(input, title(name), aggregator.results.clone(), move |partition| {
                Ok(aggregator
                    .clone()
                    .results(partition.input()?.map_ok(as_input).boxed(), partition.workspace))
            })
        };
        if partitions(&input) == 1 {
            return Ok(finish(input, "Aggregate", Input::Rows));
        }
        let settings = &self.env.settings;
        if settings.combines == Some(false)
            || settings.parallelism == 1
            || (keys.is_empty() && aggregator.calls.is_empty())
        {
            let keys = keys.iter().map(|&key| column_at(&input, key)).collect();
            return Ok(finish(self.by_keys(input, keys)?, "Aggregate", Input::Rows));
        }
        let combiner = aggregator.clone();
        let states =
            Stage::after(input, title("LocalAggregate"), aggregator.states.clone(), move |partition| {
                Ok(combiner.clone().combined(partition.input()?, partition.workspace))
            });
        let keys = (0..keys.len()).map(|key| column_at(&states, key)).collect();
        Ok(finish(self.by_keys(states, keys)?, "GlobalAggregate", Input::States))
    }
}

/// Appends the bits of each floating-point key, and points `keys` at those. To Flink the two zeros are two groups,
/// and to DataFusion they are one.
fn with_key_bits(input: Exec, keys: &mut [usize]) -> Exec {
    let mut fields = input.schema().fields().to_vec();
    let mut floats = Vec::new();
    for key in keys {
        let bits = match fields[*key].data_type() {
            DataType::Float32 => DataType::Int32,
            DataType::Float64 => DataType::Int64,
            _ => continue,
        };
        fields.push(Arc::new(Field::new(format!("${}", fields[*key].name()), bits.clone(), true)));
        floats.push((std::mem::replace(key, fields.len() - 1), bits));
    }
    Stage::map(input, "FloatsAsBits".to_owned(), fields, move |batch: &RecordBatch, _| {
        let bits = floats.iter().map(|(key, bits)| reinterpret(batch.column(*key), bits));
        batch.columns().iter().cloned().map(Ok).chain(bits).collect()
    })
}

/// The same buffers as another type of the same layout.
fn reinterpret(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if column.data_type() == data_type {
        return Ok(column.clone());
    }
    Ok(make_array(column.to_data().into_builder().data_type(data_type.clone()).build()?))
}
