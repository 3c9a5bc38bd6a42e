//! The loops that turn a function of one group into an [`Accumulator`] of many.

use arrow::array::ArrayRef;

use super::{Accumulator, Changes, Op};
use crate::Result;
use crate::state::{Slot, vec_size};

/// An aggregate function, told in terms of one group.
pub(super) trait GroupFunction: Send + 'static {
    /// One group's state. The default is that of a group without rows.
    type State: Default + Send;
    /// A batch's arguments, downcast or encoded once.
    type Args;
    /// Collects results.
    type Results: Default;

    fn args(&self, args: &[ArrayRef]) -> Result<Self::Args>;

    fn add(&self, state: &mut Self::State, args: &Self::Args, row: usize);

    fn retract(&self, state: &mut Self::State, args: &Self::Args, row: usize);

    fn push_result(&self, state: &Self::State, results: &mut Self::Results);

    fn finish(&self, results: Self::Results) -> Result<ArrayRef>;

    fn export(&self, states: &[&Self::State]) -> Result<ArrayRef>;

    /// Merges row `i` of `exported` into `states[slots[i]]`.
    fn merge(&self, states: &mut [Self::State], slots: &[Slot], exported: &ArrayRef) -> Result<()>;

    /// The heap that a state owns.
    fn heap_size(_state: &Self::State) -> usize {
        0
    }
}

pub(super) fn per_group<F: GroupFunction>(function: F) -> Box<dyn Accumulator> {
    Box::new(PerGroup { function, states: Vec::new(), heap_size: 0 })
}

struct PerGroup<F: GroupFunction> {
    function: F,
    states: Vec<F::State>,
    /// The sum of the states' heap sizes, kept up to date so that measuring does not visit them.
    heap_size: usize,
}

impl<F: GroupFunction> PerGroup<F> {
    #[inline]
    fn apply(&mut self, changes: Changes<'_>, mut after_each: impl FnMut(&F, &F::State)) -> Result<()> {
        let args = self.function.args(changes.args)?;
        for (row, (&slot, op)) in changes.slots.iter().zip(changes.ops).enumerate() {
            let state = &mut self.states[slot as usize];
            self.heap_size -= F::heap_size(state);
            match op {
                Op::Add => self.function.add(state, &args, row),
                Op::Retract => self.function.retract(state, &args, row),
                Op::Skip => {}
            }
            self.heap_size += F::heap_size(state);
            after_each(&self.function, state);
        }
        Ok(())
    }

    fn heap_size_of(&self, slots: &[Slot]) -> usize {
        slots.iter().map(|&slot| F::heap_size(&self.states[slot as usize])).sum()
    }
}

impl<F: GroupFunction> Accumulator for PerGroup<F> {
    fn grow(&mut self, slots: usize) {
        self.states.resize_with(slots, F::State::default);
    }

    fn clear(&mut self, slot: Slot) {
        self.heap_size -= F::heap_size(&std::mem::take(&mut self.states[slot as usize]));
    }

    fn update(&mut self, changes: Changes<'_>) -> Result<()> {
        self.apply(changes, |_, _| {})
    }

    fn update_running(&mut self, changes: Changes<'_>) -> Result<ArrayRef> {
        let mut results = F::Results::default();
        self.apply(changes, |function, state| function.push_result(state, &mut results))?;
        self.function.finish(results)
    }

    fn evaluate(&self, slots: &[Slot]) -> Result<ArrayRef> {
        let mut results = F::Results::default();
        slots.iter().for_each(|&slot| self.function.push_result(&self.states[slot as usize], &mut results));
        self.function.finish(results)
    }

    fn export(&self, slots: &[Slot]) -> Result<ArrayRef> {
        self.function.export(&slots.iter().map(|&slot| &self.states[slot as usize]).collect::<Vec<_>>())
    }

    fn merge(&mut self, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        let mut touched = Vec::new();
        if std::mem::needs_drop::<F::State>() {
            touched.extend_from_slice(slots);
            touched.sort_unstable();
            touched.dedup();
        }
        self.heap_size -= self.heap_size_of(&touched);
        self.function.merge(&mut self.states, slots, states)?;
        self.heap_size += self.heap_size_of(&touched);
        Ok(())
    }

    fn memory_size(&self) -> usize {
        vec_size(&self.states) + self.heap_size
    }
}
