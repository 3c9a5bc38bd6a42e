//! One operator's accumulators of a Python aggregate. They are Python's objects, and pickles when they are saved.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tamias_table_api::Result;
use tamias_table_api::connector::CancelToken;
use tamias_table_api::internal::CancelTokenExt;
use tamias_table_api::internal::hosted::{HostedAccumulators, RowsCall};

use super::call::{Call, Instance};
use crate::interpreter::with_python;

pub(super) struct Accumulators {
    call: Arc<Call>,
    instance: OnceCell<Instance>,
    /// The slots that are cleared before the next request, so that clearing takes no GIL.
    cleared: RefCell<Vec<u32>>,
}

impl Accumulators {
    pub(super) fn new(call: Arc<Call>) -> Self {
        Self { call, instance: OnceCell::new(), cleared: RefCell::default() }
    }

    fn with_instance<T>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> Result<T>) -> Result<T> {
        let instance = match self.instance.get() {
            Some(instance) => instance,
            None => {
                let mut opened = self.call.open()?;
                // An operator is dropped by its job's thread, which cannot end the state of its task's.
                if let Some(state) = opened.thread_state.take() {
                    state.leave_to_thread();
                }
                self.instance.get_or_init(|| opened)
            }
        };
        with_python(|py| {
            let instance = instance.object.bind(py);
            self.checked(py, instance.call_method1("clear", (self.cleared.take(),)))?;
            work(instance)
        })?
    }

    fn checked<T>(&self, py: Python<'_>, outcome: PyResult<T>) -> Result<T> {
        outcome.map_err(|raised| self.call.raised(py, raised))
    }

    fn column(&self, values: &Bound<'_, PyAny>, rows: usize) -> Result<ArrayRef> {
        match self.call.is_batched {
            true => self.call.column(values, rows),
            false => self.call.gather(values, rows).map_err(|failure| failure.error.error),
        }
    }
}

impl HostedAccumulators for Accumulators {
    fn clear(&self, slot: u32) {
        self.cleared.borrow_mut().push(slot);
    }

    fn update(
        &self,
        args: &[ArrayRef],
        slots: &[u32],
        signs: &[i8],
        is_running: bool,
    ) -> Result<Option<ArrayRef>> {
        self.with_instance(|instance| {
            let py = instance.py();
            let method = if is_running { "update_running" } else { "update" };
            let values = self.checked(
                py,
                instance.call_method1(method, (slots, signs, self.call.arguments(py, args, slots.len())?)),
            )?;
            if is_running {
                return self.column(&values, slots.len()).map(Some);
            }
            for step in self.checked(py, values.try_iter())? {
                self.checked(py, step)?;
                CancelToken::check_thread()?;
            }
            Ok(None)
        })
    }

    fn evaluate(&self, slots: &[u32]) -> Result<ArrayRef> {
        self.with_instance(|instance| {
            self.column(&self.checked(instance.py(), instance.call_method1("values", (slots,)))?, slots.len())
        })
    }

    fn export(&self, slots: &[u32]) -> Result<BinaryViewArray> {
        self.with_instance(|instance| {
            let pickles = instance
                .call_method1("export", (slots,))
                .and_then(|pickles| pickles.extract::<Vec<Option<PyBackedBytes>>>());
            Ok(self.checked(instance.py(), pickles)?.into_iter().collect())
        })
    }

    fn merge(&self, slots: &[u32], states: &ArrayRef) -> Result<()> {
        let pickles: Vec<Option<&[u8]>> = states.as_binary_view().iter().collect();
        self.with_instance(|instance| {
            self.checked(instance.py(), instance.call_method1("merge", (slots, pickles)).map(drop))
        })
    }
}
