//! `MIN`, `MAX`, `FIRST_VALUE` and `LAST_VALUE` of input that does not retract, for which a group keeps one value. With
//! retractions, `MIN` and `MAX` keep a [`multiset`](super::multiset).

use std::borrow::Borrow;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::Accumulator;
use super::multiset::Multisets;
use super::per_group::{GroupFunction, per_group};
use super::values::{Domain, Encoded, Integers, Owned, valid_rows};
use crate::Result;
use crate::state::Slot;

#[derive(Clone, Copy)]
pub(super) enum Pick {
    Least,
    Greatest,
    First,
    Last,
}

pub(super) fn accumulator(pick: Pick, data_type: &DataType, retracts: bool) -> Result<Box<dyn Accumulator>> {
    fn of<D: Domain>(pick: Pick, domain: D, retracts: bool) -> Box<dyn Accumulator> {
        if retracts {
            Box::new(Multisets::new(domain, matches!(pick, Pick::Greatest)))
        } else {
            per_group(OneValue { pick, domain })
        }
    }
    Ok(match Integers::new(data_type) {
        Some(integers) => of(pick, integers, retracts),
        None => of(pick, Encoded::new(data_type)?, retracts),
    })
}

struct OneValue<D> {
    pick: Pick,
    domain: D,
}

impl<D: Domain> GroupFunction for OneValue<D> {
    type State = Option<Owned<D>>;
    type Args = D::Column;
    type Results = D::Builder;

    fn args(&self, args: &[ArrayRef]) -> Result<D::Column> {
        self.domain.column(&args[0])
    }

    #[inline]
    fn add(&self, state: &mut Self::State, column: &D::Column, row: usize) {
        let value = D::get(column, row);
        let Some(kept) = state else { return *state = Some(value.to_owned()) };
        let replaces = match self.pick {
            Pick::Least => value < (*kept).borrow(),
            Pick::Greatest => value > (*kept).borrow(),
            Pick::First => false,
            Pick::Last => true,
        };
        if replaces {
            value.clone_into(kept);
        }
    }

    fn retract(&self, _: &mut Self::State, _: &D::Column, _: usize) {
        unreachable!("an aggregate that was planned for insert-only input met a retraction")
    }

    #[inline]
    fn push_result(&self, state: &Self::State, results: &mut D::Builder) {
        self.domain.push(results, state.as_ref().map(Borrow::borrow));
    }

    fn finish(&self, results: D::Builder) -> Result<ArrayRef> {
        self.domain.finish(results)
    }

    fn export(&self, states: &[&Self::State]) -> Result<ArrayRef> {
        let mut results = D::Builder::default();
        states.iter().for_each(|state| self.push_result(state, &mut results));
        self.finish(results)
    }

    fn merge(&self, states: &mut [Self::State], slots: &[Slot], exported: &ArrayRef) -> Result<()> {
        let column = self.domain.column(exported)?;
        valid_rows(exported).for_each(|row| self.add(&mut states[slots[row] as usize], &column, row));
        Ok(())
    }

    fn heap_size(state: &Self::State) -> usize {
        state.as_ref().map_or(0, |value| D::heap_size(value.borrow()))
    }
}
