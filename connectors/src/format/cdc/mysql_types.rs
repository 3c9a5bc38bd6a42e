//! What Canal's `mysqlType` says of the values in a message.

use crate::format::infer::mysql::BINARY_TYPES;
use crate::format::json::cursor::{Cursor, Syntax};
use crate::format::json::decoder::Rows;
use crate::format::json::encoding::Encoding;

/// Tells the shape of `rows` what the object of `types` says of each column, and forgets what it was told before.
pub(super) fn declare(rows: &mut Rows, types: Option<Cursor<'_>>) -> Result<(), Syntax> {
    for shape in &mut rows.shape.children {
        shape.encoding = None;
    }
    let Some(types) = types else { return Ok(()) };
    let members = types.members()?;
    for (member, column) in members.iter().zip(rows.shape.names().fields_of(&members)) {
        let mut value = types.back_at(member.at);
        if let (Some(column), b'"') = (column, value.peek()) {
            let encoding = encoding_of(&value.string()?.into_value().to_lowercase());
            rows.shape.children[column].encoding =
                encoding.filter(|encoding| encoding.applies_to(rows.table.children[column].kind()));
        }
    }
    Ok(())
}

/// `declaration` is a type such as `varbinary(32)`. Canal writes bytes as Latin-1 characters.
fn encoding_of(declaration: &str) -> Option<Encoding> {
    let mut words = declaration.split(['(', ')', ' ']);
    match words.next()? {
        "bit" => Some(Encoding::BitsAsNumber(words.next().and_then(|bits| bits.parse().ok()).unwrap_or(64))),
        name => BINARY_TYPES.contains(&name).then_some(Encoding::Latin1),
    }
}
