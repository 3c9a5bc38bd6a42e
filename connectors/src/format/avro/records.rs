//! Small object container files as trees of values, for metadata that is no table.

use std::io::{self, Write};

use super::binary::{DecodeError, Input, MAX_DEPTH, Outcome, put_bytes, put_long};
use super::container::{Container, MAGIC};
use super::graph::{Member, SchemaGraph, Type, TypeId};

const LARGEST_BLOCK: usize = 256 << 20;

/// A value of any type. A union is the value of its branch, text is its bytes, and a map is the list of its values.
#[derive(Debug)]
pub(crate) enum AvroValue<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
    Array(Vec<Self>),
    Record(Record<'a>),
}

#[derive(Debug)]
pub(crate) struct Record<'a> {
    members: &'a [Member],
    values: Vec<AvroValue<'a>>,
}

impl<'a> AvroValue<'a> {
    /// The field of a record. One that the writer's schema lacks is NULL.
    pub(crate) fn field(&self, name: &str) -> &Self {
        let Self::Record(record) = self else { return &Self::Null };
        let index = record.members.iter().position(|member| member.name == name);
        index.map_or(&Self::Null, |index| &record.values[index])
    }

    /// The elements of an array, or the fields of a record in their order.
    pub(crate) fn items(&self) -> &[Self] {
        match self {
            Self::Array(values) | Self::Record(Record { values, .. }) => values,
            _ => &[],
        }
    }

    pub(crate) fn integer(&self) -> Option<i64> {
        if let Self::Integer(value) = self { Some(*value) } else { None }
    }

    pub(crate) fn bytes(&self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub(crate) fn text(&self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

/// What `convert` makes of each record of a `file`. The error says what is wrong with it.
pub(crate) fn read_records<T>(
    file: &[u8],
    mut convert: impl FnMut(&AvroValue<'_>) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let container = Container::open(file, LARGEST_BLOCK).map_err(|cause| cause.to_string())?;
    let mut container = container.ok_or("it is empty")?;
    let mut graph = SchemaGraph::default();
    graph.add(container.schema()).map_err(|fault| format!("its schema is not valid: {fault}"))?;
    let mut records = Vec::new();
    while let Some((count, block)) = container.next_block().map_err(|cause| cause.to_string())? {
        let mut input = Input::new(&block);
        for _ in 0..count {
            let value = read_value(&mut input, &graph, graph.root, 0).map_err(|fault| fault.reason)?;
            records.push(convert(&value)?);
        }
        input.expect_end().map_err(|fault| fault.reason)?;
    }
    Ok(records)
}

fn read_value<'a>(
    input: &mut Input<'a>,
    graph: &'a SchemaGraph,
    id: TypeId,
    depth: usize,
) -> Outcome<AvroValue<'a>> {
    if depth > MAX_DEPTH {
        return Err(DecodeError::new("a value is nested too deeply"));
    }
    Ok(match graph.get(id) {
        Type::Null => AvroValue::Null,
        Type::Boolean => AvroValue::Boolean(input.array()? != [0]),
        Type::Integer { .. } | Type::Enum(_) => AvroValue::Integer(input.long()?),
        Type::Float => AvroValue::Float(f32::from_le_bytes(input.array()?)),
        Type::Double => AvroValue::Double(f64::from_le_bytes(input.array()?)),
        Type::String => AvroValue::Bytes(input.take(None)?),
        Type::Bytes { size, .. } => AvroValue::Bytes(input.take(*size)?),
        Type::Union(branches) => {
            let branch = *input.choice(branches)?;
            read_value(input, graph, branch, depth)?
        }
        ty @ (Type::Array(items) | Type::Map(items)) => {
            let mut values = Vec::new();
            input.items(|input| {
                if matches!(ty, Type::Map(_)) {
                    input.take(None)?;
                }
                values.push(read_value(input, graph, *items, depth + 1)?);
                Ok(())
            })?;
            AvroValue::Array(values)
        }
        Type::Record(members) => {
            input.spend(members.len())?;
            let values = members.iter().map(|member| read_value(input, graph, member.ty, depth + 1));
            AvroValue::Record(Record { members, values: values.collect::<Outcome<_>>()? })
        }
    })
}

/// Encodes records one value after the other. Its caller keeps to their schema.
#[derive(Default)]
pub(crate) struct RecordWriter {
    block: Vec<u8>,
    records: i64,
}

impl RecordWriter {
    pub(crate) fn end_record(&mut self) {
        self.records += 1;
    }

    pub(crate) fn integer(&mut self, value: impl Into<i64>) {
        put_long(&mut self.block, value.into());
    }

    /// A `string` or a `bytes`.
    pub(crate) fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        put_bytes(&mut self.block, bytes.as_ref());
    }

    /// A value whose schema gives its length.
    pub(crate) fn fixed(&mut self, bytes: &[u8]) {
        self.block.extend_from_slice(bytes);
    }

    /// A union of `null` and one other type, in that order.
    pub(crate) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.integer(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// An `array`, or with a key before each value a `map`.
    pub(crate) fn array<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        if !items.is_empty() {
            self.integer(items.len() as i64);
        }
        for item in items {
            write(self, item);
        }
        self.integer(0);
    }

    /// The file of these records, compressed. `metadata` goes into its header.
    pub(crate) fn into_file(self, schema: &str, metadata: &[(&str, &str)]) -> io::Result<Vec<u8>> {
        let sync = uuid::Uuid::new_v4().into_bytes();
        let mut compressor = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
        compressor.write_all(&self.block)?;

        let header = [&[("avro.schema", schema), ("avro.codec", "deflate")], metadata].concat();
        let mut file = Self::default();
        file.fixed(MAGIC);
        file.array(&header, |file, (key, value)| {
            file.bytes(key);
            file.bytes(value);
        });
        file.fixed(&sync);
        file.integer(self.records);
        file.bytes(compressor.finish()?);
        file.fixed(&sync);
        Ok(file.block)
    }
}
