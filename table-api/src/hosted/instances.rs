//! The instances of scalar and table functions. Each thread opens its own as rows come, as each of Flink's tasks does.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use tamias_planner::internal::hosted::{HostedRows, RowError};
use tamias_runtime::Result;

use super::replay::Replay;

thread_local! {
    /// What this thread has opened, each with its call. A task is a thread, so they close with their task.
    static OPENED: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

/// A call of a scalar or a table function, whose types are settled.
pub trait RowsCall: Send + Sync + 'static {
    /// A function that has been opened. It is closed when it is dropped.
    type Instance: 'static;

    /// The type of its values.
    fn result(&self) -> &DataType;

    /// Opens an instance for the current thread.
    fn open(&self) -> Result<Self::Instance>;

    /// The values for `rows` rows of `args`.
    fn call(
        &self,
        instance: &Self::Instance,
        args: &[ArrayRef],
        rows: usize,
    ) -> Result<ArrayRef, CallFailure>;
}

/// Why an instance has no value for some row.
pub struct CallFailure {
    /// What went wrong.
    pub error: RowError,
    /// The values of the rows before the one that has failed, if they are known.
    pub earlier_values: Option<ArrayRef>,
}

/// Runs a call in an instance for each thread.
pub struct PerThread<C>(pub Arc<C>);

struct Entry {
    call: Weak<dyn Any>,
    /// An [`Opened`].
    opened: Rc<dyn Any>,
}

struct Opened<I> {
    instance: I,
    replay: RefCell<Replay>,
}

impl<C: RowsCall> PerThread<C> {
    fn opened(&self) -> Result<Rc<Opened<C::Instance>>> {
        let is_ours = |entry: &&Entry| std::ptr::addr_eq(entry.call.as_ptr(), Arc::as_ptr(&self.0));
        let known = OPENED.with_borrow(|all| all.iter().find(is_ours)?.opened.clone().downcast().ok());
        if let Some(opened) = known {
            return Ok(opened);
        }
        // A session's own thread lives on, and has computed calls on constants for statements that are gone.
        OPENED.with_borrow_mut(|all| all.retain(|entry| entry.call.strong_count() > 0));
        let opened = Rc::new(Opened { instance: self.0.open()?, replay: RefCell::default() });
        let call: Weak<C> = Arc::downgrade(&self.0);
        OPENED.with_borrow_mut(|all| all.push(Entry { call, opened: opened.clone() }));
        Ok(opened)
    }
}

impl<C: RowsCall> HostedRows for PerThread<C> {
    fn run(&self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef, RowError> {
        if rows == 0 {
            return Ok(new_empty_array(self.0.result()));
        }
        let opened = self.opened()?;
        let mut replay = opened.replay.borrow_mut();
        if let Some(outcome) = replay.answer(args, rows) {
            return outcome;
        }
        self.0.call(&opened.instance, args, rows).map_err(|CallFailure { error, earlier_values }| {
            if let Some(values) = earlier_values.filter(|values| rows > 1 && values.len() < rows) {
                replay.keep(args, values, error.error.clone());
            }
            error
        })
    }
}

impl<E: Into<RowError>> From<E> for CallFailure {
    fn from(error: E) -> Self {
        Self { error: error.into(), earlier_values: None }
    }
}
