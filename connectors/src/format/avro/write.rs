//! Rows as Avro values of a given schema, which may be the user's own.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type, TimeUnit};
use tamias_runtime::internal::time::{time_unit, units_per_second};
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{Error, Result};

use super::binary::{encode_default, put_bytes, put_long};
use super::graph::{LogicalType, Member, SchemaGraph, Type, TypeId};
use crate::format::problem::excerpt;

/// Appends the encoding of the value at a row.
pub(super) type Write = Box<dyn Fn(&mut Vec<u8>, usize) -> Result<()>>;

/// The writer of `array`, which holds the column or field `name`, as the type `id`. It fails if that cannot hold it.
pub(super) fn values(
    graph: &SchemaGraph,
    id: TypeId,
    array: &ArrayRef,
    kind: &TypeKind,
    name: &str,
) -> Result<Write> {
    let (write, index, null) = match graph.get(id) {
        Type::Union(branches) => {
            let is_null = |id: TypeId| matches!(graph.get(id), Type::Null);
            let others = branches.iter().zip(0..).filter(|(id, _)| !is_null(**id));
            let tried = others.map(|(id, index)| Ok((present(graph, *id, array, kind, name)?, index)));
            let fitting = tried.reduce(|first: Result<_>, next| first.or(next));
            let (write, index) = fitting.unwrap_or_else(|| Err(mismatch(graph, id, kind, name)))?;
            (write, Some(index), branches.iter().position(|id| is_null(*id)))
        }
        _ => (present(graph, id, array, kind, name)?, None, None),
    };
    let nulls = array.logical_nulls();
    let name = name.to_owned();
    Ok(Box::new(move |out, row| {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            if let Some(index) = index {
                put_long(out, index);
            }
            return write(out, row);
        }
        let refuse = || Error::bad_data(format!("`{name}` is NULL, which its Avro schema does not allow"));
        put_long(out, null.ok_or_else(refuse)? as i64);
        Ok(())
    }))
}

fn present(graph: &SchemaGraph, id: TypeId, array: &ArrayRef, kind: &TypeKind, name: &str) -> Result<Write> {
    use TypeKind as Kind;
    let unfit = format!("a value of `{name}` does not fit its Avro type, {}", graph.describe(id));
    Ok(match (graph.get(id), kind) {
        (Type::Boolean, Kind::Boolean) => {
            let array = array.as_boolean().clone();
            always(move |out, row| out.push(array.value(row).into()))
        }
        (Type::Integer { is_long, logical_type }, _) => {
            let (from, to) = match (kind, *logical_type) {
                (Kind::TinyInt | Kind::SmallInt | Kind::Int, _)
                | (Kind::Date, LogicalType::None | LogicalType::Date) => (1, 1),
                (Kind::BigInt, _) if *is_long => (1, 1),
                (Kind::Time(_), LogicalType::None) => (1, 1),
                (Kind::Time(_), LogicalType::Time(unit)) => (1000, units_per_second(unit)),
                (
                    Kind::Timestamp(digits) | Kind::TimestampLtz(digits),
                    LogicalType::None | LogicalType::Timestamp(_),
                ) if *is_long => {
                    let unit = if let LogicalType::Timestamp(unit) = logical_type {
                        *unit
                    } else {
                        TimeUnit::Millisecond
                    };
                    (units_per_second(time_unit(*digits)), units_per_second(unit))
                }
                _ => return Err(mismatch(graph, id, kind, name)),
            };
            let counts = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone();
            match from >= to {
                true if from == to => always(move |out, row| put_long(out, counts[row])),
                true => always(move |out, row| put_long(out, counts[row].div_euclid(from / to))),
                false => Box::new(move |out, row| {
                    put_long(out, counts[row].checked_mul(to / from).ok_or_else(|| Error::bad_data(&unfit))?);
                    Ok(())
                }),
            }
        }
        (Type::Float, Kind::Float) => {
            let values = array.as_primitive::<Float32Type>().values().clone();
            always(move |out, row| out.extend(values[row].to_le_bytes()))
        }
        (Type::Double, Kind::Float | Kind::Double) => {
            let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone();
            always(move |out, row| out.extend(values[row].to_le_bytes()))
        }
        (Type::String, _) if kind.is_string() => {
            let array = array.as_string_view().clone();
            always(move |out, row| put_bytes(out, array.value(row).as_bytes()))
        }
        (Type::Enum(symbols), _) if kind.is_string() => {
            let array = array.as_string_view().clone();
            let symbols = symbols.clone();
            Box::new(move |out, row| {
                let index = symbols.iter().position(|symbol| symbol == array.value(row));
                let refuse = || Error::bad_data(format!("{unfit}: {}", excerpt(array.value(row))));
                put_long(out, index.ok_or_else(refuse)? as i64);
                Ok(())
            })
        }
        (&Type::Bytes { size, .. }, _) if kind.is_binary() => {
            let array = array.as_binary_view().clone();
            Box::new(move |out, row| {
                match size {
                    None => put_bytes(out, array.value(row)),
                    Some(size) if size == array.value(row).len() => out.extend_from_slice(array.value(row)),
                    Some(size) => return Err(Error::bad_data(format!("{unfit} of {size} bytes"))),
                }
                Ok(())
            })
        }
        (&Type::Bytes { size, logical_type: LogicalType::Decimal { scale, .. } }, Kind::Decimal(_, own))
            if scale == u32::from(*own) && size.is_none_or(|size| size <= 1024) =>
        {
            let values = array.as_primitive::<Decimal128Type>().values().clone();
            Box::new(move |out, row| {
                let value = values[row];
                let bytes = values[row].to_be_bytes();
                let bytes = &bytes[((value ^ value >> 127).leading_zeros() as usize - 1) / 8..];
                let Some(size) = size else {
                    put_bytes(out, bytes);
                    return Ok(());
                };
                let padding = size.checked_sub(bytes.len()).ok_or_else(|| Error::bad_data(&unfit))?;
                out.extend(std::iter::repeat_n((value >> 127) as u8, padding).chain(bytes.iter().copied()));
                Ok(())
            })
        }
        (Type::Array(items), Kind::Array(element)) => {
            list(array, values(graph, *items, array.as_list::<i32>().values(), &element.kind, name)?)
        }
        (Type::Map(items), Kind::Map(key, _) | Kind::Multiset(key)) if key.kind.is_string() => {
            let entries = array.as_list::<i32>().values().as_struct();
            let value = if let Kind::Map(_, value) = kind { &value.kind } else { &Kind::Int };
            let keys = entries.column(0).as_string_view().clone();
            let name = name.to_owned();
            let write = values(graph, *items, entries.column(1), value, &name)?;
            let entry = move |out: &mut Vec<u8>, row| {
                if keys.is_null(row) {
                    return Err(Error::bad_data(format!(
                        "Avro cannot hold the NULL key in the map `{name}`"
                    )));
                }
                put_bytes(out, keys.value(row).as_bytes());
                write(out, row)
            };
            list(array, Box::new(entry))
        }
        (Type::Record(members), Kind::Row(fields)) => {
            record(graph, members, array.as_struct().columns(), fields)?
        }
        _ => return Err(mismatch(graph, id, kind, name)),
    })
}

/// Every column must have a field. A field without a column is written as its default.
fn record(graph: &SchemaGraph, members: &[Member], arrays: &[ArrayRef], fields: &[Field]) -> Result<Write> {
    if let Some(Field { name, .. }) =
        fields.iter().find(|field| members.iter().all(|it| it.name != field.name))
    {
        return Err(Error::invalid_option(format!("the Avro schema has no field `{name}`"))
            .suggest(name, members.iter().map(|member| &member.name)));
    }
    let writer = |Member { name, ty, default, .. }: &Member| {
        if let Some(index) = fields.iter().position(|field| field.name == *name) {
            return values(graph, *ty, &arrays[index], &fields[index].ty.kind, name);
        }
        let bytes = default.as_ref().and_then(|default| encode_default(graph, *ty, default, 0));
        let refuse =
            || Error::invalid_option(format!("the Avro field `{name}` has neither a column nor a default"));
        bytes.map(|bytes| always(move |out, _| out.extend_from_slice(&bytes))).ok_or_else(refuse)
    };
    let writers = members.iter().map(writer).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |out, row| writers.iter().try_for_each(|write| write(out, row))))
}

fn list(array: &ArrayRef, item: Write) -> Write {
    let offsets = array.as_list::<i32>().offsets().clone();
    Box::new(move |out, row| {
        let mut items = offsets[row] as usize..offsets[row + 1] as usize;
        if !items.is_empty() {
            put_long(out, items.len() as i64);
        }
        items.try_for_each(|row| item(out, row))?;
        out.push(0);
        Ok(())
    })
}

fn always(write: impl Fn(&mut Vec<u8>, usize) + 'static) -> Write {
    Box::new(move |out, row| {
        write(out, row);
        Ok(())
    })
}

fn mismatch(graph: &SchemaGraph, id: TypeId, kind: &TypeKind, name: &str) -> Error {
    Error::invalid_option(format!("`{name}` is {kind}, which Avro's {} cannot hold", graph.describe(id)))
}
