//! Loading a function in its host, and having that type a call of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use tamias_planner::internal::hosted::{
    HostedArgument, HostedBody, HostedCall, HostedCode, HostedFunction, HostedKind, HostedParameter,
    parse_type,
};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::aggregates::HostedAggregate;
use tamias_runtime::options::Options;
use tamias_runtime::types::{LogicalType, TypeKind};
use tamias_runtime::{Error, Result};

use super::call::{Accumulators, Call};
use super::instances::PerThread;
use super::lane::Host;
use super::message::{Reply, Subject, request};
use super::types::wire_type;
use crate::options::functions::{JOB_PARAMETERS, TIMEOUT};

/// Loading a class runs its static initialisers and warms its host up, so a short timeout for calls does not apply to that.
pub(super) const LEAST_LOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a function's code is.
pub(super) struct Code {
    pub(super) class: String,
    /// What its host needs in order to find it.
    pub(super) location: Value,
    /// The help for the error that it is not there.
    pub(super) if_missing: String,
}

/// A function that its host has loaded.
#[derive(Clone)]
struct Loaded {
    host: Arc<Host>,
    code: Arc<Code>,
    kind: HostedKind,
    timeout: Duration,
    job_parameters: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Description {
    kind: String,
    is_deterministic: bool,
}

/// What a host makes of a call. Its types are SQL text.
#[derive(Deserialize)]
struct Signature {
    parameters: Vec<Parameter>,
    is_checked: bool,
    /// For a table function, the type of one row.
    result: String,
    aggregate: Option<Aggregation>,
}

#[derive(Deserialize)]
struct Parameter {
    argument: Option<usize>,
    /// Without one, the argument keeps its own.
    #[serde(rename = "type")]
    ty: Option<String>,
}

#[derive(Deserialize)]
struct Aggregation {
    accumulator: String,
    retracts: bool,
    merges: bool,
    #[serde(default)]
    keeps_rows: bool,
}

pub(super) fn load(host: Arc<Host>, code: Code, options: &Options) -> Result<HostedFunction> {
    let mut loaded = Loaded {
        host,
        code: Arc::new(code),
        kind: HostedKind::Scalar,
        timeout: options.get(&TIMEOUT)?,
        job_parameters: options.get_optional(&JOB_PARAMETERS)?.unwrap_or_default(),
    };
    let header = json!({"op": "describe", "code": loaded.code.location});
    let Description { kind, is_deterministic } = loaded.ask(&loaded.code.class, &header, &[])?.header()?;
    loaded.kind = match kind.as_str() {
        "table" => HostedKind::Table,
        "aggregate" => HostedKind::Aggregate,
        _ => HostedKind::Scalar,
    };
    Ok(HostedFunction { kind: loaded.kind, is_deterministic, code: Arc::new(loaded) })
}

impl Loaded {
    fn ask(&self, name: &str, header: &Value, columns: &[ArrayRef]) -> Result<Reply> {
        let reply =
            self.host.lane()?.ask(&request(header, columns)?, self.timeout.max(LEAST_LOAD_TIMEOUT))?;
        let subject =
            Subject { language: self.host.program.language, name, if_missing: &self.code.if_missing };
        Reply::read(reply, &subject).map_err(|failure| failure.error)
    }
}

impl HostedCode for Loaded {
    fn bind(&self, name: &str, arguments: &[HostedArgument]) -> Result<HostedCall> {
        let argument = |argument: &HostedArgument| {
            let ty = wire_type(&argument.ty)?;
            Ok(json!({"name": argument.name, "type": ty, "is_constant": argument.constant.is_some()}))
        };
        let described: Vec<Value> = arguments.iter().map(argument).collect::<Result<_>>()?;
        let call = json!({"code": self.code.location, "name": name, "arguments": described});
        let constants = arguments.iter().filter_map(|argument| argument.constant.clone()).collect_vec();
        let signature: Signature =
            self.ask(name, &json!({"op": "bind", "call": call}), &constants)?.header()?;

        let parameter = |Parameter { argument, ty }: &Parameter| {
            let given = argument.and_then(|position| arguments.get(position));
            let ty = match (ty, given) {
                (Some(text), _) => declared_type(text, name)?,
                (None, Some(given)) => given.ty.clone(),
                (None, None) => TypeKind::Null.nullable(),
            };
            Ok(HostedParameter { argument: *argument, ty })
        };
        let parameters: Vec<HostedParameter> =
            signature.parameters.iter().map(parameter).collect::<Result<_>>()?;
        let mut result = declared_type(&signature.result, name)?;
        if self.kind == HostedKind::Table {
            result = TypeKind::Array(Arc::new(result)).nullable();
        }
        let wire_types: Vec<Value> =
            parameters.iter().map(|parameter| wire_type(&parameter.ty)).try_collect()?;
        let opening = json!({
            "op": "open",
            "call": call,
            "parameters": wire_types,
            "result": wire_type(&result)?,
            "job_parameters": self.job_parameters,
        });
        let call = Arc::new(Call {
            host: self.host.clone(),
            code: self.code.clone(),
            name: name.to_owned(),
            timeout: self.timeout,
            opening,
            constants,
            result: result.to_arrow(),
        });
        let body = match signature.aggregate {
            None => HostedBody::Rows(Arc::new(PerThread(call))),
            Some(Aggregation { accumulator, retracts, merges, keeps_rows }) => {
                HostedBody::Aggregate(HostedAggregate {
                    class: self.code.class.as_str().into(),
                    identity: format!("{} {} {accumulator}", self.host.program.language, self.code.class)
                        .into(),
                    retracts,
                    merges,
                    keeps_rows,
                    accumulators: Arc::new(move || Box::new(Accumulators::new(call.clone()))),
                })
            }
        };
        Ok(HostedCall { parameters, is_checked: signature.is_checked, result, body })
    }
}

fn declared_type(text: &str, function: &str) -> Result<LogicalType> {
    parse_type(text).map_err(|error: Error| {
        error.without_position().context(format!("in the type `{text}` of `{function}`"))
    })
}
