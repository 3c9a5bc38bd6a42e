//! One Avro value into columns, by a plan that matches the writer's schema to them.
//!
//! `arrow-avro` cannot go on after a bad record, nor mix records of several schemas in a batch, and a topic has both.
//! Fields are matched by name. A value is converted only within its family of types, and only if it fits.

use std::sync::Arc;

use arrow::buffer::Buffer;
use arrow::datatypes::TimeUnit;
use itertools::Itertools;
use tamias_runtime::types::TypeKind;

use super::binary::{DecodeError, Input, Outcome, encode_default, misfit};
use super::graph::{LogicalType, Member, SchemaGraph, Type, TypeId};
use crate::format::column::Column;
use crate::format::problem::excerpt;
use crate::format::value::{Spelling, from_epoch, integer_range, put_temporal};

/// The days of the years 0 to 9999, since the epoch.
const DATES: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

/// How to put a value of one Avro type into one column.
pub(super) enum ReadPlan {
    Null,
    Boolean,
    /// Within these bounds.
    Integer(i64, i64),
    IntegerAsFloat,
    Temporal(TimeUnit),
    /// A string with an offset, such as Debezium's `ZonedTimestamp`.
    InstantAsText,
    Float,
    Double,
    Text {
        size: Option<usize>,
    },
    Bytes {
        size: Option<usize>,
    },
    Decimal {
        size: Option<usize>,
        scale: u32,
    },
    Uuid,
    Enum(Vec<String>),
    Array(Box<ReadPlan>),
    Map(Box<ReadPlan>),
    Union(Vec<ReadPlan>),
    Record(Box<RecordPlan>),
    /// It is an error only once such a value comes, as it may be a branch that is never taken.
    Mismatch(String),
}

/// The value of a column that the writer's schema lacks.
struct DefaultValue {
    column: usize,
    plan: ReadPlan,
    /// The value in Avro's binary encoding.
    bytes: Vec<u8>,
}

pub(super) struct RecordPlan {
    writer: Arc<SchemaGraph>,
    /// For each field that was written, its column or else its type.
    fields: Vec<Result<(usize, ReadPlan), TypeId>>,
    /// The columns that were not written and have a default.
    defaults: Vec<DefaultValue>,
    /// The columns that are NOT NULL.
    required: Vec<usize>,
}

/// A type of the reader's schema, which has the aliases and defaults of fields.
pub(super) type Reader<'a> = Option<(&'a Arc<SchemaGraph>, TypeId)>;

impl ReadPlan {
    pub(super) fn new(writer: &Arc<SchemaGraph>, id: TypeId, column: &Column, reader: Reader<'_>) -> Self {
        use TypeKind as Kind;
        let items = || reader.and_then(|(graph, id)| Some((graph, graph.items(id)?)));
        match (writer.get(id), column.kind()) {
            (Type::Null, _) => Self::Null,
            (Type::Union(branches), _) => {
                Self::Union(branches.iter().map(|id| Self::new(writer, *id, column, reader)).collect())
            }
            (Type::Boolean, Kind::Boolean) => Self::Boolean,
            (Type::Integer { .. }, kind) if kind.is_integer() => {
                Self::Integer(*integer_range(kind).start(), *integer_range(kind).end())
            }
            (Type::Integer { .. }, Kind::Float | Kind::Double) => Self::IntegerAsFloat,
            (Type::Integer { logical_type: LogicalType::None | LogicalType::Date, .. }, Kind::Date) => {
                Self::Integer(*DATES.start(), *DATES.end())
            }
            (Type::Integer { logical_type: LogicalType::Time(unit), .. }, Kind::Time(_))
            | (
                Type::Integer { logical_type: LogicalType::Timestamp(unit), .. },
                Kind::Timestamp(_) | Kind::TimestampLtz(_),
            ) => Self::Temporal(*unit),
            (
                Type::Integer { logical_type: LogicalType::None, .. },
                Kind::Time(_) | Kind::Timestamp(_) | Kind::TimestampLtz(_),
            ) => Self::Temporal(TimeUnit::Millisecond),
            (Type::String, Kind::TimestampLtz(_)) => Self::InstantAsText,
            (Type::Float, Kind::Float | Kind::Double) => Self::Float,
            (Type::Double, Kind::Double) => Self::Double,
            (Type::Bytes { size, logical_type: LogicalType::Decimal { scale, .. } }, Kind::Decimal(..)) => {
                Self::Decimal { size: *size, scale: *scale }
            }
            (Type::Bytes { size: Some(16), logical_type: LogicalType::Uuid }, kind) if kind.is_string() => {
                Self::Uuid
            }
            (Type::String, kind) if kind.is_string() => Self::Text { size: None },
            (Type::String, kind) if kind.is_binary() => Self::Bytes { size: None },
            (Type::Bytes { size, logical_type: LogicalType::None }, kind) if kind.is_string() => {
                Self::Text { size: *size }
            }
            (Type::Bytes { size, .. }, kind) if kind.is_binary() => Self::Bytes { size: *size },
            (Type::Enum(symbols), kind) if kind.is_string() => Self::Enum(symbols.clone()),
            (Type::Array(id), Kind::Array(_)) => {
                Self::Array(Self::new(writer, *id, &column.children[0], items()).into())
            }
            (Type::Map(id), Kind::Map(key, _) | Kind::Multiset(key)) if key.kind.is_string() => {
                Self::Map(Self::new(writer, *id, &column.children[0].children[1], items()).into())
            }
            (Type::Record(members), Kind::Row(_)) => {
                let reader = reader.map(|(graph, own)| (graph, graph.counterpart(own, writer, id)));
                Self::Record(RecordPlan::new(writer, members, &column.children, reader).into())
            }
            (_, kind) => Self::Mismatch(format!(
                "the message holds {}, which cannot be read as {kind}",
                writer.describe(id)
            )),
        }
    }

    /// Passes a value, and puts it at `row`. Strings point into `buffer` if they lie in it.
    pub(super) fn read(
        &self,
        input: &mut Input<'_>,
        column: &mut Column,
        row: usize,
        buffer: &Buffer,
    ) -> Outcome {
        let unfit =
            |value: i64, kind: &TypeKind| DecodeError::new(format!("{value} is out of range for {kind}"));
        match self {
            Self::Null => {}
            Self::Boolean => match input.array()? {
                [value @ (0 | 1)] => column.put_integer(row, value.into()),
                _ => return Err(misfit("a boolean is neither true nor false")),
            },
            Self::Integer(least, most) => match input.long()? {
                value if (*least..=*most).contains(&value) => column.put_integer(row, value),
                value => return Err(unfit(value, column.kind())),
            },
            Self::IntegerAsFloat => column.put_float(row, input.long()? as f64),
            Self::Temporal(unit) => {
                let count = input.long()?;
                let value =
                    from_epoch(count, *unit, column.kind()).map_err(|_| unfit(count, column.kind()))?;
                column.put_integer(row, value);
            }
            Self::InstantAsText => {
                let text = input.text(None)?;
                put_temporal(column, row, text, &Spelling::default()).map_err(|_| {
                    DecodeError::new(format!("{} is not a timestamp with an offset", excerpt(text)))
                })?;
            }
            Self::Float => column.put_float(row, f32::from_le_bytes(input.array()?).into()),
            Self::Double => column.put_float(row, f64::from_le_bytes(input.array()?)),
            Self::Text { size } => column.put_string(row, input.text(*size)?, buffer),
            Self::Bytes { size } => column.put_bytes(row, input.take(*size)?, buffer),
            Self::Decimal { size, scale } => {
                let value = decimal(input.take(*size)?, *scale, column.kind());
                let value = value
                    .ok_or_else(|| DecodeError::new(format!("a value does not fit into {}", column.kind())));
                column.put_decimal(row, value?);
            }
            Self::Uuid => {
                let mut text = uuid::Uuid::encode_buffer();
                let text = uuid::Uuid::from_bytes(input.array()?).hyphenated().encode_lower(&mut text);
                column.put_string(row, text, buffer);
            }
            Self::Enum(symbols) => column.put_string(row, input.choice(symbols)?, buffer),
            Self::Union(branches) => input.choice(branches)?.read(input, column, row, buffer)?,
            Self::Array(element) => {
                let mut at = column.start_list(row);
                input.items(|input| {
                    at += 1;
                    element.read(input, &mut column.children[0], at - 1, buffer)
                })?;
                column.end_list(at);
            }
            Self::Map(value) => {
                let mut at = column.start_list(row);
                input.items(|input| {
                    let entries = &mut column.children[0];
                    entries.put_row(at);
                    entries.children[0].put_string(at, input.text(None)?, buffer);
                    at += 1;
                    value.read(input, &mut entries.children[1], at - 1, buffer)
                })?;
                column.end_list(at);
            }
            Self::Record(record) => record.read(input, column, row, buffer)?,
            Self::Mismatch(reason) => return Err(DecodeError::new(reason)),
        }
        Ok(())
    }
}

impl RecordPlan {
    fn new(writer: &Arc<SchemaGraph>, members: &[Member], columns: &[Column], reader: Reader<'_>) -> Self {
        let mut fields: Vec<_> = members.iter().map(|member| Err(member.ty)).collect();
        let mut defaults = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let name = &column.field.name;
            let declared = reader.and_then(|(graph, id)| {
                Some((graph, graph.members(id).iter().find(|member| member.name == *name)?))
            });
            let mut names =
                std::iter::once(name).chain(declared.iter().flat_map(|(_, member)| &member.aliases));
            let written = names.find_map(|name| members.iter().position(|member| member.name == *name));
            match (written, declared) {
                (Some(at), _) => {
                    let reader = declared.map(|(graph, member)| (graph, member.ty));
                    fields[at] = Ok((index, ReadPlan::new(writer, members[at].ty, column, reader)));
                }
                (None, Some((graph, Member { ty, default: Some(default), .. }))) if !default.is_null() => {
                    let (plan, bytes) = match encode_default(graph, *ty, default, 0) {
                        Some(bytes) => (ReadPlan::new(graph, *ty, column, None), bytes),
                        None => (ReadPlan::Mismatch("its default is not of its type".to_owned()), Vec::new()),
                    };
                    defaults.push(DefaultValue { column: index, plan, bytes });
                }
                (None, _) => {}
            }
        }
        let required = columns.iter().positions(|column| !column.field.ty.nullable).collect();
        Self { writer: writer.clone(), fields, defaults, required }
    }

    fn read(&self, input: &mut Input<'_>, record: &mut Column, row: usize, buffer: &Buffer) -> Outcome {
        record.put_row(row);
        let mut put = |index: usize, plan: &ReadPlan, input: &mut Input<'_>| {
            let column = &mut record.children[index];
            plan.read(input, column, row, buffer).map_err(|fault| fault.within(&column.field.name))
        };
        for field in &self.fields {
            match field {
                Ok((index, plan)) => put(*index, plan, input)?,
                Err(id) => input.skip(&self.writer, *id, 0)?,
            }
        }
        self.defaults.iter().try_for_each(|DefaultValue { column, plan, bytes }| {
            put(*column, plan, &mut Input::new(bytes))
        })?;
        match self.required.iter().map(|index| &record.children[*index]).find(|column| column.is_null(row)) {
            Some(column) => Err(DecodeError::new("the value is NULL or missing, but the column is NOT NULL")
                .within(&column.field.name)),
            None => Ok(()),
        }
    }
}

/// The big-endian number in `bytes`, of `scale`, as a value of `kind`. Surplus digits are rounded half up.
fn decimal(bytes: &[u8], scale: u32, kind: &TypeKind) -> Option<i128> {
    let TypeKind::Decimal(precision, wanted) = *kind else { return None };
    let sign = -i128::from(bytes.first().is_some_and(|byte| *byte >= 0x80));
    let value =
        bytes.iter().try_fold(sign, |value, byte| value.checked_mul(256)?.checked_add((*byte).into()))?;
    let factor = 10_i128.checked_pow(scale.abs_diff(wanted.into()))?;
    let value = match scale <= wanted.into() {
        true => value.checked_mul(factor)?,
        false => value / factor + value.signum() * i128::from((value % factor).abs() >= factor / 2),
    };
    (value.unsigned_abs() < 10_u128.pow(precision.into())).then_some(value)
}
