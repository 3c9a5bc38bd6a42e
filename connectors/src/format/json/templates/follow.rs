//! Reading an object by the template that it fits.

use super::step::{Action, Object, Step, window_at};
use crate::format::find::{STRIDE, Vectorised, Vectors};

/// It gives the end of the object, if that fits a template and has no problem.
pub(super) struct Follower<'a, 'b, 'c> {
    pub(super) steps: &'a mut [Step],
    pub(super) object: &'a mut Object<'b, 'c>,
}

impl Vectorised for Follower<'_, '_, '_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run(self, vectors: impl Vectors) -> Option<usize> {
        let Self { steps, object } = self;
        let Object { cursor, row, .. } = *object;
        let text = cursor.text();
        let mut at = cursor.at;
        let mut index = 0;
        let mut spare = None;
        object.table.put_row(row);
        loop {
            let window = window_at(text, at, &mut spare)?;
            while !steps.get(index)?.starts(window) {
                index = Some(steps[index].branch).filter(|branch| *branch > 0)?;
            }
            let step = &mut steps[index];
            let len = usize::from(step.len).min(STRIDE);
            at += len;
            index += 1;
            let columns = object.table.children.as_mut_slice();
            if step.action.has(Action::OPENS) {
                columns[step.column].put_row(row);
            }
            match step.read_usual(vectors, &window[len..], cursor, at, columns, row) {
                Some(len) => at += len,
                None if step.action.has(Action::END) => return Some(at),
                None if step.action.has(Action::MORE) => {}
                None => at = step.read_unusual(object, at)?,
            }
        }
    }
}
