//! Avro's binary encoding of single values.

use serde_json::Value;

use super::graph::{SchemaGraph, Type, TypeId};

/// The most records, arrays and maps within each other, in a value that is passed over or a default.
pub(super) const MAX_DEPTH: usize = 200;

/// What is wrong with a message, and in which field.
pub(super) struct DecodeError {
    pub(super) reason: String,
    /// The path to the field at fault, from the innermost name to the outermost.
    pub(super) path: Vec<String>,
    /// What to do, if this fails the job even under `ignore-parse-errors`.
    pub(super) remedy: Option<String>,
}

impl DecodeError {
    #[cold]
    pub(super) fn new(reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { reason: reason.into(), path: Vec::new(), remedy: None })
    }

    /// For a message that is sound, and that no job may skip.
    #[cold]
    pub(super) fn fatal(reason: &str, remedy: String) -> Box<Self> {
        Box::new(Self { reason: reason.to_owned(), path: Vec::new(), remedy: Some(remedy) })
    }

    #[cold]
    pub(super) fn within(mut self: Box<Self>, field: &str) -> Box<Self> {
        self.path.push(field.to_owned());
        self
    }
}

pub(super) type Outcome<T = ()> = Result<T, Box<DecodeError>>;

/// The rest of a message.
pub(super) struct Input<'a> {
    pub(super) bytes: &'a [u8],
    /// How many more values may be visited. Some take no bytes, so a short message could otherwise take for ever.
    fuel: usize,
}

impl<'a> Input<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, fuel: bytes.len().saturating_mul(16).saturating_add(1 << 16) }
    }

    /// Fails unless the whole message has been read.
    #[inline]
    pub(super) fn expect_end(&self) -> Outcome {
        if self.bytes.is_empty() { Ok(()) } else { Err(misfit("it has bytes left over")) }
    }

    /// A zigzag varint.
    #[inline]
    pub(super) fn long(&mut self) -> Outcome<i64> {
        let mut bits = 0;
        for (index, &byte) in self.bytes.iter().take(10).enumerate() {
            bits |= u64::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                self.bytes = &self.bytes[index + 1..];
                return Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
        }
        Err(misfit("a number has no end"))
    }

    /// So many bytes, or else as many as the length before them says.
    #[inline]
    pub(super) fn take(&mut self, size: Option<usize>) -> Outcome<&'a [u8]> {
        let len = match size {
            Some(size) => size,
            None => usize::try_from(self.long()?).map_err(|_| misfit("a length is negative"))?,
        };
        self.bytes.split_off(..len).ok_or_else(|| misfit("it ends within a value"))
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        let (head, rest) = self.bytes.split_first_chunk().ok_or_else(|| misfit("it ends within a value"))?;
        self.bytes = rest;
        Ok(*head)
    }

    #[inline]
    pub(super) fn text(&mut self, size: Option<usize>) -> Outcome<&'a str> {
        simdutf8::basic::from_utf8(self.take(size)?)
            .map_err(|_| DecodeError::new("the text is not valid UTF-8"))
    }

    /// The branch of a union, or the symbol of an enum.
    #[inline]
    pub(super) fn choice<'c, T>(&mut self, choices: &'c [T]) -> Outcome<&'c T> {
        let choice = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        choice.ok_or_else(|| misfit("a union or an enum has no such choice"))
    }

    /// Calls `item` for each element of an array, or entry of a map, which it must read or skip.
    #[inline]
    pub(super) fn items(&mut self, mut item: impl FnMut(&mut Self) -> Outcome) -> Outcome {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                ..0 => _ = self.long()?,
                _ => {}
            }
            self.spend(usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX))?;
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// Passes a value that lies within `depth` others.
    pub(super) fn skip(&mut self, graph: &SchemaGraph, id: TypeId, depth: usize) -> Outcome {
        if depth > MAX_DEPTH {
            return Err(DecodeError::new(format!(
                "a value is nested deeper than the limit of {MAX_DEPTH} levels"
            )));
        }
        match graph.get(id) {
            Type::Null => Ok(()),
            Type::Boolean => self.take(Some(1)).map(drop),
            Type::Integer { .. } | Type::Enum(_) => self.long().map(drop),
            Type::Float => self.take(Some(4)).map(drop),
            Type::Double => self.take(Some(8)).map(drop),
            Type::String => self.take(None).map(drop),
            Type::Bytes { size, .. } => self.take(*size).map(drop),
            Type::Array(items) => self.items(|input| input.skip(graph, *items, depth + 1)),
            Type::Map(values) => {
                self.items(|input| input.take(None).and_then(|_| input.skip(graph, *values, depth + 1)))
            }
            Type::Union(branches) => self.choice(branches).and_then(|id| self.skip(graph, *id, depth)),
            Type::Record(members) => {
                self.spend(members.len())?;
                members.iter().try_for_each(|member| self.skip(graph, member.ty, depth + 1))
            }
        }
    }

    /// Counts so many more values as visited.
    pub(super) fn spend(&mut self, values: usize) -> Outcome {
        self.fuel =
            self.fuel.checked_sub(values).ok_or_else(|| misfit("it counts more values than it holds"))?;
        Ok(())
    }
}

#[cold]
pub(super) fn misfit(how: &str) -> Box<DecodeError> {
    DecodeError::new(format!("the message does not fit its Avro schema: {how}"))
}

#[inline]
pub(super) fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut bits = (value << 1 ^ value >> 63).cast_unsigned();
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// The encoding of a field's default, unless that is not of its type.
pub(super) fn encode_default(
    graph: &SchemaGraph,
    id: TypeId,
    value: &Value,
    depth: usize,
) -> Option<Vec<u8>> {
    let inner = |id: TypeId, value: &Value| encode_default(graph, id, value, depth + 1);
    let mut out = Vec::new();
    match (graph.get(id), value) {
        _ if depth > MAX_DEPTH => return None,
        (Type::Null, Value::Null) => {}
        (Type::Boolean, Value::Bool(value)) => out.push((*value).into()),
        (Type::Integer { .. }, _) => put_long(&mut out, value.as_i64()?),
        (Type::Float, _) => out.extend((value.as_f64()? as f32).to_le_bytes()),
        (Type::Double, _) => out.extend(value.as_f64()?.to_le_bytes()),
        (Type::String, Value::String(text)) => put_bytes(&mut out, text.as_bytes()),
        (Type::Bytes { size, .. }, Value::String(text)) => {
            let bytes: Vec<u8> = text.chars().map(|c| u8::try_from(c).ok()).collect::<Option<_>>()?;
            match size {
                Some(size) => return (bytes.len() == *size).then_some(bytes),
                None => put_bytes(&mut out, &bytes),
            }
        }
        (Type::Enum(symbols), Value::String(text)) => {
            put_long(&mut out, symbols.iter().position(|symbol| symbol == text)? as i64);
        }
        (Type::Array(items), Value::Array(values)) => {
            for value in values {
                put_long(&mut out, 1);
                out.extend(inner(*items, value)?);
            }
            out.push(0);
        }
        (Type::Map(values), Value::Object(entries)) => {
            for (key, value) in entries {
                put_long(&mut out, 1);
                put_bytes(&mut out, key.as_bytes());
                out.extend(inner(*values, value)?);
            }
            out.push(0);
        }
        (Type::Union(branches), _) => {
            let mut fitting =
                branches.iter().zip(0..).filter_map(|(id, index)| Some((index, inner(*id, value)?)));
            let (index, bytes) = fitting.next()?;
            put_long(&mut out, index);
            out.extend(bytes);
        }
        (Type::Record(members), Value::Object(fields)) => {
            for member in members {
                out.extend(inner(member.ty, fields.get(&member.name).or(member.default.as_ref())?)?);
            }
        }
        _ => return None,
    }
    Some(out)
}
