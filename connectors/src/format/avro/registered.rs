//! The columns of a topic whose schemas are in a registry.

use tamias_runtime::connector::JobContext;
use tamias_runtime::options::OptionReader;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use super::decoder::split_id;
use super::graph::{SchemaGraph, Type};
use super::infer::columns_of_record;
use super::message::{SUBJECT, parsed};
use super::registry::{Registry, RegistryOptions, text_of};
use crate::format::infer::messages::SampleRun;

/// What a message is.
#[derive(Clone, Copy)]
pub(in crate::format) enum Content {
    Rows,
    /// Debezium's events, each with a row in `after`.
    Changes,
}

/// The columns of the option `schema`, or else of the newest schema of the subject. If the registry has no such subject, as under
/// another strategy of naming, they are those of the newest schema that the `sample` was written by.
pub(in crate::format) fn registered_columns(
    options: &OptionReader<'_>,
    content: Content,
    default_subject: Option<String>,
    job: &JobContext,
    sample: impl FnOnce() -> Result<Vec<SampleRun>>,
) -> Result<Vec<Field>> {
    if let Some(json) = text_of(options, "schema") {
        let (_, graph) = parsed(json.to_owned(), &format!("`{}`", options.full_key("schema")))?;
        return columns_of(&graph, content);
    }
    let mut registry = Registry::new(&RegistryOptions::new(options)?, job)?;
    let subject = text_of(options, SUBJECT.key).map(str::to_owned).or(default_subject);
    if let Some(subject) = &subject {
        match registry.latest(subject)? {
            Ok(graph) => return columns_of(&graph, content),
            Err(refusal) if refusal.is_missing => {}
            Err(refusal) => {
                return Err(Error::bad_data(format!(
                    "the schema of `{subject}` cannot be used: {}",
                    refusal.reason
                )));
            }
        }
    }
    let without_subject = |error: Error| match &subject {
        Some(subject) => error.context(format!("the schema registry has no subject `{subject}`")),
        None => error,
    };
    let runs = sample().map_err(without_subject)?;
    let payloads = runs.iter().flat_map(|run| run.payloads.iter()).flatten();
    let Some(id) = payloads.filter_map(|payload| Some(split_id(payload)?.0)).max() else {
        return Err(without_subject(Error::bad_data("no message starts with a zero and a schema's id")));
    };
    columns_of(&registry.schema(id)?.map_err(|refusal| Error::bad_data(refusal.reason))?, content)
}

fn columns_of(graph: &SchemaGraph, content: Content) -> Result<Vec<Field>> {
    if let Type::Union(branches) = graph.get(graph.root)
        && branches.iter().filter(|branch| matches!(graph.get(**branch), Type::Record(_))).count() > 1
    {
        return Err(Error::bad_data("the schema is a union of several records"));
    }
    let members = graph.members(graph.root);
    if members.is_empty() {
        return Err(Error::bad_data(format!(
            "the schema is {}, and no record with fields",
            graph.describe(graph.root)
        )));
    }
    match (content, members.iter().find(|member| member.name == "after")) {
        (Content::Rows, _) => Ok(columns_of_record(graph, graph.root)),
        (Content::Changes, Some(after)) => Ok(columns_of_record(graph, after.ty)),
        (Content::Changes, None) => {
            Err(Error::bad_data("the schema is not of Debezium's events, as it has no `after`")
                .help("for plain rows, use the `avro-confluent` format"))
        }
    }
}
