//! The columns that hold the fields of an Avro record.

use std::io::BufReader;
use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use itertools::Itertools;
use tamias_runtime::Result;
use tamias_runtime::internal::warnings::warn;
use tamias_runtime::options::OptionReader;
use tamias_runtime::types::{Field, TypeKind};

use super::container::Container;
use super::damaged;
use super::graph::{LogicalType, SchemaGraph, Type, TypeId};
use crate::format::MAX_RECORD_SIZE;
use crate::format::infer::SampleFile;

/// How many records, arrays and maps may lie within each other. A record that holds itself has no end.
const MAX_DEPTH: usize = 20;
/// The most types within one column. A small schema can stand for very many, by using each of its records twice in the next.
const MAX_TYPES: usize = 10_000;

/// It reads only the file's header.
pub(in crate::format) fn columns_of_file(
    SampleFile { input, origin, .. }: SampleFile,
    options: &OptionReader<'_>,
) -> Result<Vec<Field>> {
    let container = Container::open(BufReader::new(input.into_stream()), options.get(&MAX_RECORD_SIZE)?);
    let Some(container) = container.map_err(|cause| damaged(&origin, cause))? else { return Ok(Vec::new()) };
    let mut graph = SchemaGraph::default();
    graph
        .add(container.schema())
        .map_err(|cause| damaged(&origin, format!("its schema is not valid: {cause}")))?;
    Ok(columns_of_record(&graph, graph.root))
}

/// The columns of the record that a type is, or has as its first such branch. A field that no type holds is left out, with a warning.
pub(super) fn columns_of_record(graph: &SchemaGraph, record: TypeId) -> Vec<Field> {
    let mut columns = Vec::new();
    for member in graph.members(record) {
        match (Conversion { graph, types_left: MAX_TYPES }).kind(member.ty, 0) {
            Some(kind) => columns.push(Field::new(&member.name, kind.nullable())),
            None => warn(format!(
                "the table is without the Avro field `{}`, as no type holds its values: {}",
                member.name,
                graph.describe(member.ty)
            )),
        }
    }
    columns
}

struct Conversion<'a> {
    graph: &'a SchemaGraph,
    types_left: usize,
}

impl Conversion<'_> {
    /// As in Flink, Avro's `timestamp` is a TIMESTAMP in UTC.
    fn kind(&mut self, id: TypeId, depth: usize) -> Option<TypeKind> {
        self.types_left = self.types_left.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
        let graph = self.graph;
        let mut inner = |id: TypeId| self.kind(id, depth + 1).map(TypeKind::nullable);
        Some(match graph.get(id) {
            Type::Boolean => TypeKind::Boolean,
            Type::Integer { logical_type: LogicalType::Date, .. } => TypeKind::Date,
            Type::Integer { logical_type: LogicalType::Time(_), .. } => TypeKind::Time(3),
            Type::Integer { logical_type: LogicalType::Timestamp(unit), .. } => {
                TypeKind::Timestamp(match unit {
                    TimeUnit::Nanosecond => 9,
                    TimeUnit::Microsecond => 6,
                    _ => 3,
                })
            }
            Type::Integer { is_long: false, .. } => TypeKind::Int,
            Type::Integer { .. } => TypeKind::BigInt,
            Type::Float => TypeKind::Float,
            Type::Double => TypeKind::Double,
            // Kafka Connect says 64 digits where it does not know. A value that does not fit is an error.
            &Type::Bytes { logical_type: LogicalType::Decimal { precision, scale }, .. } => {
                let scale = u8::try_from(scale).ok().filter(|scale| *scale <= 38)?;
                TypeKind::Decimal((precision.clamp(1, 38) as u8).max(scale), scale)
            }
            Type::Null
            | Type::String
            | Type::Enum(_)
            | Type::Bytes { logical_type: LogicalType::Uuid, .. } => TypeKind::STRING,
            Type::Bytes { .. } => TypeKind::BYTES,
            Type::Array(items) => TypeKind::Array(Arc::new(inner(*items)?)),
            Type::Map(values) => {
                TypeKind::Map(Arc::new(TypeKind::STRING.nullable()), Arc::new(inner(*values)?))
            }
            Type::Record(members) if members.is_empty() => return None,
            Type::Record(members) => {
                let fields = members.iter().map(|member| Some(Field::new(&member.name, inner(member.ty)?)));
                TypeKind::Row(fields.collect::<Option<_>>()?)
            }
            Type::Union(branches) => {
                let only =
                    branches.iter().filter(|id| !matches!(graph.get(**id), Type::Null)).exactly_one().ok()?;
                return self.kind(*only, depth);
            }
        })
    }
}
