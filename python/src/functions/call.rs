//! A call whose types are settled: opening its function, handing it arguments, and taking its values.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tamias_table_api::connector::CancelToken;
use tamias_table_api::internal::hosted::{CallFailure, RowError, RowsCall};
use tamias_table_api::internal::{CancelTokenExt, ErrorExt};
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::{Field, LogicalType};
use tamias_table_api::{Error, ErrorKind, Result};

use super::JobParameters;
use crate::columns::{Layout, column_of, export};
use crate::error::{OrRaise, raised_by};
use crate::interpreter::{ThreadState, with_python};
use crate::stream::ArrowStream;
use crate::values::{ColumnBuilder, Converter, Fault};

/// A function's instants are in UTC, as they are for one in another process.
const ZONE: TimeZone = TimeZone::UTC;

pub(super) struct Call {
    pub(super) wrapper: Arc<Py<PyAny>>,
    pub(super) name: String,
    pub(super) is_batched: bool,
    pub(super) parameters: Vec<Field>,
    pub(super) result: LogicalType,
    pub(super) result_layout: DataType,
    pub(super) job_parameters: JobParameters,
}

/// A `tamias.table._running.Instance`. It is closed when this is dropped.
pub(super) struct Instance {
    pub(super) object: Py<PyAny>,
    /// It keeps the function's `threading.local`s from batch to batch.
    pub(super) thread_state: Option<Arc<ThreadState>>,
}

impl Call {
    /// A list of values for each argument, or for a function of batches an Arrow stream of one.
    pub(super) fn arguments<'py>(
        &self,
        py: Python<'py>,
        args: &[ArrayRef],
        rows: usize,
    ) -> Result<Bound<'py, PyAny>> {
        let convert = || {
            if self.is_batched {
                let schema = Layout { zone: ZONE, keeps_views: false }.schema(&self.parameters);
                return ArrowStream::of_batch(export(args, rows, &schema).or_raise(py)?)
                    .into_bound_py_any(py);
            }
            let converter = Converter { py, zone: ZONE, shows_names: true };
            let columns = args
                .iter()
                .zip(&self.parameters)
                .map(|(array, parameter)| converter.column(array, &parameter.ty.kind));
            columns.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        };
        convert().map_err(|raised| raised_by(py, &format!("an argument of `{}`", self.name), raised))
    }

    /// The column of the `rows` values that `values` yields. The user's code runs as each is taken.
    pub(super) fn gather(&self, values: &Bound<'_, PyAny>, rows: usize) -> Result<ArrayRef, CallFailure> {
        let py = values.py();
        let mut column =
            ColumnBuilder::new(py, &self.result, ZONE).map_err(|raised| self.raised(py, raised))?;
        let mut values = values.try_iter().map_err(|raised| self.raised(py, raised))?;
        for row in 0..rows {
            CancelToken::check_thread()?;
            // Only a function that raises this can end its values early.
            let value = values.next().unwrap_or_else(|| Err(pyo3::exceptions::PyStopIteration::new_err(())));
            let Err(fault) = value.map_err(Fault::Raised).and_then(|value| column.push(&value)) else {
                continue;
            };
            let earlier_values = column.finish().ok().filter(|values| values.len() == row);
            let error = self.failure(py, fault);
            let row = (error.kind() == ErrorKind::BadData).then_some(row);
            return Err(CallFailure {
                error: RowError { row, error },
                earlier_values: row.and(earlier_values),
            });
        }
        Ok(column.finish()?)
    }

    /// The column for what a function of batches has given.
    pub(super) fn column(&self, values: &Bound<'_, PyAny>, rows: usize) -> Result<ArrayRef> {
        let column =
            column_of(values, &self.result, ZONE).map_err(|fault| self.failure(values.py(), fault))?;
        if column.len() != rows {
            // This must not pass for bad data, for which the runtime would try ever smaller batches until the numbers agree.
            return Err(Error::invalid_query(format!(
                "the Python function `{}` gave {} values for {rows} rows",
                self.name,
                column.len()
            )));
        }
        Ok(column)
    }

    pub(super) fn raised(&self, py: Python<'_>, raised: PyErr) -> Error {
        raised_by(py, &format!("the Python function `{}`", self.name), raised)
    }

    fn failure(&self, py: Python<'_>, fault: Fault) -> Error {
        match fault {
            Fault::Raised(raised) => self.raised(py, raised),
            Fault::Misfit(text) => {
                Error::bad_data(format!("the Python function `{}` gave a wrong result: {text}", self.name))
            }
        }
    }
}

impl RowsCall for Call {
    type Instance = Instance;

    fn result(&self) -> &DataType {
        &self.result_layout
    }

    fn open(&self) -> Result<Instance> {
        with_python(|py| {
            let module = py.import("tamias.table._running");
            let opened = module.and_then(|module| {
                module.call_method1("open_instance", (&*self.wrapper, &self.name, &self.job_parameters))
            });
            // No row is at fault, so this must not pass for bad data, which a job may be told to drop.
            let opened = opened.map_err(|raised| {
                self.raised(py, raised)
                    .with_kind(ErrorKind::Io)
                    .context("while a task's copy of it was made and opened")
            })?;
            Ok(Instance { object: opened.unbind(), thread_state: ThreadState::own() })
        })?
    }

    fn call(&self, instance: &Instance, args: &[ArrayRef], rows: usize) -> Result<ArrayRef, CallFailure> {
        with_python(|py| {
            let values =
                instance.object.bind(py).call_method1("call", (self.arguments(py, args, rows)?, rows));
            let values = values.map_err(|raised| self.raised(py, raised))?;
            if self.is_batched { Ok(self.column(&values, rows)?) } else { self.gather(&values, rows) }
        })?
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // It logs a failure of its own.
        let _ = with_python(|py| self.object.call_method0(py, "close").map(drop));
    }
}
