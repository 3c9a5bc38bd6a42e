//! Python functions that run in this process. `tamias.table._running` has their other half, which calls the user's code.
//!
//! To the planner they are hosted functions like those in other processes, so they are typed, opened and saved in the same way.

mod aggregate;
mod call;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use pyo3::prelude::*;
use tamias_table_api::catalog::{CatalogFunction, FunctionLanguage};
use tamias_table_api::internal::ErrorExt;
use tamias_table_api::internal::hosted::{
    FunctionLoader, HostedAggregate, HostedArgument, HostedBody, HostedCall, HostedCode, HostedFunction,
    HostedKind, HostedParameter, JOB_PARAMETERS, PYTHON_CLIENT_EXECUTABLE, PYTHON_EXECUTABLE, PerThread,
    python_folders,
};
use tamias_table_api::option::Options;
use tamias_table_api::types::{Field, LogicalType, TypeKind};
use tamias_table_api::{Error, ErrorKind, Result, TableConfig};

use self::aggregate::Accumulators;
use self::call::Call;
use crate::error::{OrRaise, raised_by};
use crate::interpreter::with_python;
use crate::types::type_of;

/// A `tamias.table._running.Description`. Its types are SQL text.
#[derive(FromPyObject)]
struct Description {
    /// The module and the name of its code.
    origin: String,
    kind: String,
    is_deterministic: bool,
    /// Whether it takes whole columns.
    is_batched: bool,
    input_types: Option<Vec<String>>,
    /// For a table function, the type of one row.
    result_type: String,
    accumulator_type: String,
    retracts: bool,
    merges: bool,
}

/// What `udf`, `udtf` or `udaf` has made.
struct Function {
    wrapper: Arc<Py<PyAny>>,
    description: Description,
    kind: HostedKind,
    inputs: Option<Vec<LogicalType>>,
    result: LogicalType,
    /// Gives the value that `pipeline.global-job-parameters` has when a statement calls the function.
    job_parameters: Box<dyn Fn() -> Result<JobParameters> + Send + Sync>,
}

type JobParameters = BTreeMap<String, String>;

/// A function that the program registers with the session whose options are `config`.
pub(crate) fn registered(wrapper: &Bound<'_, PyAny>, config: TableConfig) -> PyResult<HostedFunction> {
    let key = JOB_PARAMETERS.key;
    hosted(wrapper, move || job_parameters(&config.get(key).map(|value| (key, value)).into_iter().collect()))
}

/// Loads `LANGUAGE PYTHON` into this process if Tamias's `udf` has made it, and leaves all else to `others`.
pub(crate) fn loader(others: Arc<dyn FunctionLoader>) -> Arc<dyn FunctionLoader> {
    Arc::new(Loader { others })
}

struct Loader {
    others: Arc<dyn FunctionLoader>,
}

impl FunctionLoader for Loader {
    fn load(&self, function: &CatalogFunction, options: &Options) -> Result<HostedFunction> {
        let names_a_python = [PYTHON_EXECUTABLE.key, PYTHON_CLIENT_EXECUTABLE.key]
            .iter()
            .any(|key| options.text(key).is_some());
        if function.language != FunctionLanguage::Python || names_a_python {
            return self.others.load(function, options);
        }
        let folders =
            python_folders(options)?.into_iter().map(|folder| folder.into_os_string()).collect_vec();
        let parameters = job_parameters(options)?;
        let (found, executable) = with_python(|py| {
            let find = || {
                let wrapper =
                    py.import("tamias.table._running")?.call_method1("find", (&function.class, folders))?;
                let found = (!wrapper.is_none())
                    .then(|| hosted(&wrapper, move || Ok(parameters.clone())))
                    .transpose()?;
                PyResult::Ok((found, py.import("sys")?.getattr("executable")?.extract::<String>()?))
            };
            find().map_err(|raised| {
                raised_by(py, &format!("loading `{}`", function.class), raised)
                    .with_kind(ErrorKind::InvalidQuery)
            })
        })??;
        found.map_or_else(
            || {
                let mut options = options.clone();
                options.set(PYTHON_EXECUTABLE.key, executable);
                self.others.load(function, &options)
            },
            Ok,
        )
    }
}

fn job_parameters(options: &Options) -> Result<JobParameters> {
    Ok(options.get_optional(&JOB_PARAMETERS)?.unwrap_or_default())
}

fn hosted(
    wrapper: &Bound<'_, PyAny>,
    job_parameters: impl Fn() -> Result<JobParameters> + Send + Sync + 'static,
) -> PyResult<HostedFunction> {
    let py = wrapper.py();
    let description: Description =
        py.import("tamias.table._running")?.call_method1("describe", (wrapper,))?.extract()?;
    let inputs = description
        .input_types
        .as_ref()
        .map(|types| types.iter().map(|sql| type_of(sql)).collect())
        .transpose()
        .or_raise(py)?;
    let result = type_of(&description.result_type).or_raise(py)?;
    let (kind, result) = match description.kind.as_str() {
        "table" => (HostedKind::Table, TypeKind::Array(Arc::new(result)).nullable()),
        "aggregate" => (HostedKind::Aggregate, result),
        _ => (HostedKind::Scalar, result),
    };
    let is_deterministic = description.is_deterministic;
    let wrapper = Arc::new(wrapper.clone().unbind());
    let function =
        Function { wrapper, description, kind, inputs, result, job_parameters: Box::new(job_parameters) };
    Ok(HostedFunction { kind, is_deterministic, code: Arc::new(function) })
}

impl HostedCode for Function {
    fn bind(&self, name: &str, arguments: &[HostedArgument]) -> Result<HostedCall> {
        if arguments.iter().any(|argument| argument.name.is_some()) {
            return Err(Error::invalid_query(format!(
                "the Python function `{name}` takes no named arguments"
            )));
        }
        let types = self
            .inputs
            .clone()
            .unwrap_or_else(|| arguments.iter().map(|argument| argument.ty.clone()).collect());
        if types.len() != arguments.len() {
            let message = format!(
                "`{name}` takes ({}), but the call has {} arguments",
                types.iter().join(", "),
                arguments.len()
            );
            return Err(Error::invalid_query(message));
        }
        let Description { origin, is_batched, accumulator_type, retracts, merges, .. } = &self.description;
        let call = Arc::new(Call {
            wrapper: self.wrapper.clone(),
            name: name.to_owned(),
            is_batched: *is_batched,
            parameters: types
                .iter()
                .enumerate()
                .map(|(index, ty)| Field::new(index.to_string(), ty.clone()))
                .collect(),
            result_layout: self.result.to_arrow(),
            result: self.result.clone(),
            job_parameters: (self.job_parameters)()?,
        });
        let body = match self.kind {
            HostedKind::Scalar | HostedKind::Table => HostedBody::Rows(Arc::new(PerThread(call))),
            HostedKind::Aggregate => HostedBody::Aggregate(HostedAggregate {
                class: origin.as_str().into(),
                identity: format!("Python {origin} {accumulator_type}").into(),
                retracts: *retracts,
                merges: *merges,
                keeps_rows: *is_batched,
                accumulators: Arc::new(move || Box::new(Accumulators::new(call.clone()))),
            }),
        };
        let parameters = types
            .into_iter()
            .enumerate()
            .map(|(index, ty)| HostedParameter { argument: Some(index), ty })
            .collect();
        Ok(HostedCall { parameters, is_checked: false, result: self.result.clone(), body })
    }
}
