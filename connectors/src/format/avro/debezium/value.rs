//! A value within a message, which is looked at where it lies.

use crate::format::avro::binary::{Input, Outcome};
use crate::format::avro::graph::{SchemaGraph, Type, TypeId};

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub(super) graph: &'a SchemaGraph,
    pub(super) ty: TypeId,
    /// Its encoding. That of a whole message has yet to be checked.
    pub(super) bytes: &'a [u8],
}

impl<'a> Value<'a> {
    /// The value, or the branch that it takes of a union, unless that is null.
    pub(super) fn present(self) -> Outcome<Option<Self>> {
        let value = self.branch()?;
        Ok((!matches!(self.graph.get(value.ty), Type::Null)).then_some(value))
    }

    /// Gives `each` the name and the value of each field, if this is a record. Returns what follows the value.
    pub(super) fn members(self, mut each: impl FnMut(&'a str, Self) -> Outcome) -> Outcome<Input<'a>> {
        let Self { graph, ty, bytes } = self.branch()?;
        let mut input = Input::new(bytes);
        let Type::Record(members) = graph.get(ty) else { return input.skip(graph, ty, 0).map(|()| input) };
        for member in members {
            let start = input.bytes;
            input.skip(graph, member.ty, 1)?;
            each(
                &member.name,
                Self { graph, ty: member.ty, bytes: &start[..start.len() - input.bytes.len()] },
            )?;
        }
        Ok(input)
    }

    /// The field of this name, unless there is none or it is null.
    pub(super) fn member(self, wanted: &str) -> Outcome<Option<Self>> {
        let mut found = None;
        self.members(|name, value| {
            if name == wanted {
                found = value.present()?;
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// The string or the symbol that it is.
    pub(super) fn text(self) -> Outcome<Option<&'a str>> {
        let Self { graph, ty, bytes } = self.branch()?;
        match graph.get(ty) {
            Type::String => Input::new(bytes).text(None).map(Some),
            Type::Enum(symbols) => Ok(Some(Input::new(bytes).choice(symbols)?)),
            _ => Ok(None),
        }
    }

    /// The `int` or the `long` that it is.
    pub(super) fn integer(self) -> Outcome<Option<i64>> {
        let Self { graph, ty, bytes } = self.branch()?;
        matches!(graph.get(ty), Type::Integer { .. }).then(|| Input::new(bytes).long()).transpose()
    }

    /// The boolean that it is.
    pub(super) fn boolean(self) -> Outcome<Option<bool>> {
        let Self { graph, ty, bytes } = self.branch()?;
        Ok(matches!(graph.get(ty), Type::Boolean).then(|| bytes != [0]))
    }

    /// Whether it is null, zero, false or empty. A decimal zero is one byte of that value.
    pub(super) fn is_blank(self) -> Outcome<bool> {
        let bytes = self.branch()?.bytes;
        Ok(bytes.iter().all(|byte| *byte == 0) || bytes == [2, 0])
    }

    fn branch(self) -> Outcome<Self> {
        let Type::Union(branches) = self.graph.get(self.ty) else { return Ok(self) };
        let mut input = Input::new(self.bytes);
        let ty = *input.choice(branches)?;
        Ok(Self { ty, bytes: input.bytes, ..self })
    }
}
