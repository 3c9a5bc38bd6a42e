//! Reading objects that no few templates stand for, since their keys come and go, or come in any order.
//!
//! Each member is found on its own, by the hash of its text from the comma up to the colon.

use tamias_runtime::types::TypeKind;

use super::step::{Action, Object, Step, Window, window_at};
use crate::format::find::{STRIDE, Vectorised, Vectors};

/// The slots of the table, and the most members in it, which bounds the memory where keys are data.
const SLOTS: usize = 1024;
const MAX_MEMBERS: usize = 512;

/// The members that the objects have had.
pub(super) struct Members {
    /// For each hash, the last of the steps that have it, which branches to the others. Step 0 stands for none.
    slots: Box<[u16; SLOTS]>,
    steps: Vec<Step>,
}

impl Default for Members {
    fn default() -> Self {
        Self { slots: Box::new([0; SLOTS]), steps: vec![unlisted(Action::MORE, 0, &TypeKind::BigInt)] }
    }
}

/// It gives the end of the object, if that has no problem, and spells each field's name exactly.
pub(super) struct AnyOrder<'a, 'b, 'c> {
    pub(super) members: &'a mut Members,
    pub(super) object: &'a mut Object<'b, 'c>,
}

impl Vectorised for AnyOrder<'_, '_, '_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run(self, vectors: impl Vectors) -> Option<usize> {
        let Self { members, object } = self;
        let Object { cursor, row, .. } = *object;
        let text = cursor.text();
        let mut at = cursor.at;
        let mut spare = None;
        object.table.put_row(row);
        let end = loop {
            match text.as_bytes().get(at)? {
                b',' => {}
                b'}' => break at + 1,
                _ if at == cursor.at => {}
                b' ' | b'\n' | b'\r' | b'\t' => {
                    at += 1;
                    continue;
                }
                _ => return None,
            }
            let window = window_at(text, at + 1, &mut spare)?;
            // Where a member ends does not wait for the table, since a step has its only colon at its end.
            let colon = vectors.marks(window.first_chunk()?, [b':']).trailing_zeros() as usize % STRIDE;
            let Some(step) = members.find(window, colon) else {
                at = members.read_new(object, at + 1)?;
                continue;
            };
            let len = STRIDE.min(colon + 1 + usize::from(window[colon + 1] == b' '));
            at += 1 + len;
            match step.read_usual(vectors, &window[len..], cursor, at, &mut object.table.children, row) {
                Some(len) => at += len,
                None => at = step.read_unusual(object, at)?,
            }
        };
        let known = object.values.problems.len();
        object.values.check_row(cursor.at, object.shape, object.table, row);
        let is_whole = object.values.problems.len() == known;
        object.values.problems.truncate(known);
        is_whole.then_some(end)
    }
}

impl Members {
    #[inline(always)]
    fn find(&mut self, window: &Window, colon: usize) -> Option<&mut Step> {
        let mut index = usize::from(self.slots[slot(window, colon)]);
        while index > 0 && !self.steps[index].starts(window) {
            index = self.steps[index].branch;
        }
        self.steps.get_mut(index).filter(|_| index > 0)
    }

    /// Reads the member at `start` with the general parser, and lists it if it can. Gives its end.
    #[inline(never)]
    fn read_new(&mut self, object: &mut Object<'_, '_>, start: usize) -> Option<usize> {
        let mut cursor = object.cursor.back_at(start);
        let key = cursor.key().ok()?.into_value();
        let text = cursor.since(start).as_bytes();
        let index = object.shape.names().exact(&key);
        if index.is_none() && object.shape.names().in_other_case(&key).is_some() {
            return None;
        }
        let column = index.map(|index| (&object.table.children[index], &object.shape.children[index]));
        let action = Action::of(cursor.peek(), column, object.values.spelling());
        let kind = column.map_or(&TypeKind::BigInt, |(column, _)| column.kind());
        let index = index.unwrap_or_default();
        if text.len() <= STRIDE && !text.contains(&0) && !key.contains(':') && self.steps.len() < MAX_MEMBERS
        {
            let slot = slot(window_at(cursor.text(), start, &mut None)?, text.len() - 1);
            let mut step = Step::new(text, action, (index, None), kind);
            step.branch = std::mem::replace(&mut self.slots[slot], self.steps.len() as u16).into();
            self.steps.push(step);
        }
        unlisted(action, index, kind).read_unusual(object, cursor.at)
    }
}

/// A step that is not found by its text.
fn unlisted(action: Action, column: usize, kind: &TypeKind) -> Step {
    Step::new(&[], action, (column, None), kind)
}

/// The slot of the text up to the `colon`. It goes by the length and by the first and the last eight bytes.
#[inline(always)]
fn slot(window: &Window, colon: usize) -> usize {
    let word = |at: usize| window[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let own_bytes = u64::MAX >> (8 * 7_usize.saturating_sub(colon));
    let mixed = (word(0) & own_bytes) ^ (word(colon.saturating_sub(7)) & own_bytes).rotate_left(29);
    (mixed.wrapping_add(colon as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOTS.ilog2())) as usize
}
