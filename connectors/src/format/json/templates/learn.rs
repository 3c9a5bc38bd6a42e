//! Making the template of an object.

use tamias_runtime::types::TypeKind;

use super::MAX_STEPS;
use super::step::{Action, Step};
use crate::format::column::Column;
use crate::format::find::STRIDE;
use crate::format::json::cursor::Cursor;
use crate::format::json::shape::Shape;
use crate::format::json::values::ValueReader;

/// That of the object at the cursor, which is valid, if a template can stand for it.
pub(super) fn template_of(
    cursor: Cursor<'_>,
    values: &ValueReader,
    shape: &Shape,
    table: &Column,
) -> Option<Vec<Step>> {
    let mut learner = Learner { start: cursor.at, cursor, values, steps: Vec::new() };
    learner.pass_object(shape, table, None)?;
    learner.add(Action::END, (0, None), &TypeKind::BigInt)?;
    Some(learner.steps)
}

struct Learner<'a> {
    cursor: Cursor<'a>,
    values: &'a ValueReader,
    steps: Vec<Step>,
    /// Where the text of the next step starts.
    start: usize,
}

impl Learner<'_> {
    /// Passes the object of the table, or of its column `nested`.
    fn pass_object(&mut self, shape: &Shape, row: &Column, nested: Option<usize>) -> Option<()> {
        let mut seen = vec![false; row.children.len()];
        let mut is_first = true;
        let mut fields = shape.names().fields_of(&self.cursor.members().ok()?).into_iter();
        while self.cursor.next_item(is_first, b'}').ok()? {
            let opens = std::mem::take(&mut is_first) && nested.is_some();
            self.cursor.key().ok()?;
            let index = fields.next()?;
            let first = self.cursor.peek();
            let column = index.map(|index| (&row.children[index], &shape.children[index]));
            if index.is_some_and(|index| std::mem::replace(&mut seen[index], true)) {
                return None;
            }
            match column {
                Some((column, shape))
                    if nested.is_none()
                        && matches!(column.kind(), TypeKind::Row(_))
                        && shape.encoding.is_none() =>
                {
                    match first {
                        b'{' => self.pass_object(shape, column, index)?,
                        _ => self.cursor.word(b"null").ok()?,
                    }
                }
                _ => {
                    let action = Action::of(first, column, self.values.spelling());
                    let index = index.unwrap_or_default();
                    let place = nested.map_or((index, None), |nested| (nested, Some(index as u32)));
                    let kind = column.map_or(&TypeKind::BigInt, |(column, _)| column.kind());
                    self.add(action.with(Action::OPENS, opens), place, kind)?;
                    self.cursor.skip_value().ok()?;
                    self.start = self.cursor.at;
                }
            }
        }
        // A nested row without members would have no step to open it.
        (nested.is_none() || !is_first).then_some(())
    }

    /// Adds the steps of the text up to the cursor.
    fn add(&mut self, action: Action, place: (usize, Option<u32>), kind: &TypeKind) -> Option<()> {
        let whole = self.cursor.since(self.start).as_bytes();
        if whole.contains(&0) || self.steps.len() + whole.len().div_ceil(STRIDE) > MAX_STEPS {
            return None;
        }
        self.steps.extend(whole.chunks(STRIDE).map(|piece| Step::new(piece, Action::MORE, place, kind)));
        self.steps.last_mut()?.action = action;
        Some(())
    }
}
