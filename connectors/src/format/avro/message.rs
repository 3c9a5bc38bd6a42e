//! Avro in messages: bare under `avro`, and after a zero and the id of its schema under `avro-confluent`.

use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray, new_empty_array};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use tamias_runtime::connector::JobContext;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::{Field, TypeKind, arrow_schema};
use tamias_runtime::{ChangeBatch, Error, Result, record_batch};

use super::binary::{Input, Outcome};
use super::decoder::{AvroDecoder, BodyReader, Writers};
use super::graph::{SchemaGraph, Type, TypeId};
use super::read::{ReadPlan, Reader};
use super::registry::{Registry, RegistryOptions, text_of};
use super::schema::{Nulls, derive};
use super::{ENCODING, LEGACY_TIMESTAMPS, write};
use crate::format::column::Column;
use crate::format::message::{MessageDecoder, MessageEncoder, MessageFormat, Payloads};
use crate::format::{DecodeRequest, IGNORE_PARSE_ERRORS};

pub(super) const SUBJECT: ConfigOption<String> = ConfigOption {
    key: "subject",
    default: None,
    parse: parse::string,
    doc: "The subject under which the schema is registered. Only a table of a single topic has a default.",
};

pub(crate) struct AvroMessages {
    columns: Vec<Field>,
    /// What is written, as JSON and parsed. For reading it has aliases and defaults. It is an error if the columns
    /// have no schema.
    schema: Result<(String, Arc<SchemaGraph>)>,
    registry: Option<RegistryOptions>,
    subject: Result<String>,
    is_lenient: bool,
    /// What the format's options start with, for messages.
    prefix: String,
}

impl AvroMessages {
    pub(crate) fn bare(options: &OptionReader<'_>, columns: &[Field]) -> Result<Self> {
        options.get(&ENCODING)?;
        if options.text(ENCODING.key).is_some_and(|text| text.trim().eq_ignore_ascii_case("json")) {
            return Err(Error::unsupported(format!("'{}' = 'json'", options.full_key(ENCODING.key)))
                .help("use the binary encoding, or the `json` format"));
        }
        let schema = derive(columns, options.get(&LEGACY_TIMESTAMPS)?, Nulls::AsDeclared)?;
        Self::new(options, columns, Ok(parsed(schema.to_string(), "the table's schema")?))
    }

    pub(crate) fn confluent(
        options: &OptionReader<'_>,
        columns: &[Field],
        subject: Option<String>,
    ) -> Result<Self> {
        let schema = match text_of(options, "schema") {
            Some(json) => Ok(parsed(json.to_owned(), &format!("`{}`", options.full_key("schema")))?),
            None => derive(columns, true, Nulls::AsDeclared)
                .and_then(|schema| parsed(schema.to_string(), "the table's schema")),
        };
        let subject = text_of(options, SUBJECT.key).map(str::to_owned).or(subject);
        Ok(Self {
            registry: Some(RegistryOptions::new(options)?),
            subject: subject.map_or_else(|| options.get(&SUBJECT), Ok),
            ..Self::new(options, columns, schema)?
        })
    }

    fn new(
        options: &OptionReader<'_>,
        columns: &[Field],
        schema: Result<(String, Arc<SchemaGraph>)>,
    ) -> Result<Self> {
        Ok(Self {
            columns: columns.to_vec(),
            schema,
            registry: None,
            subject: Ok(String::new()),
            is_lenient: options.get(&IGNORE_PARSE_ERRORS)?,
            prefix: options.full_key(""),
        })
    }

    /// Lets each message be null instead of a record, as Flink's schema of changes does.
    pub(super) fn allowing_null(self) -> Self {
        let schema =
            self.schema.and_then(|(json, _)| parsed(format!(r#"["null",{json}]"#), "the table's schema"));
        Self { schema, ..self }
    }

    pub(super) fn own_schema(&self) -> Option<Arc<SchemaGraph>> {
        self.schema.as_ref().ok().map(|(_, graph)| graph.clone())
    }

    /// A decoder that gives what follows the id of each message to `bodies`.
    pub(super) fn decoder_of(
        &self,
        bodies: impl BodyReader,
        request: &DecodeRequest,
        job: &JobContext,
    ) -> Result<Box<dyn MessageDecoder>> {
        let writers = match (&self.registry, self.own_schema()) {
            (Some(options), _) => Writers::Registry(Box::new(Registry::new(options, job)?)),
            (None, Some(own)) => Writers::Only(own),
            (None, None) => return Err(Error::internal("bare Avro without a schema")),
        };
        let rejects = self.is_lenient.then(|| request.rejects.clone());
        Ok(Box::new(AvroDecoder::new(bodies, writers, &request.table, rejects, &self.prefix)))
    }

    fn writer(&self, rows: &ArrayRef) -> Result<write::Write> {
        let (_, graph) = self.schema.as_ref().map_err(Error::clone)?;
        write::values(graph, graph.root, rows, &TypeKind::Row(self.columns.as_slice().into()), "the row")
    }
}

impl MessageFormat for AvroMessages {
    fn check_writable(&self) -> Result<()> {
        self.subject.clone()?;
        self.writer(&new_empty_array(&TypeKind::Row(self.columns.as_slice().into()).to_arrow())).map(drop)
    }

    fn decoder(&self, request: &DecodeRequest, job: &JobContext) -> Result<Box<dyn MessageDecoder>> {
        let rows = RowReader {
            own: self.own_schema(),
            names: self.columns.iter().map(|column| column.name.clone()).collect(),
            table: Column::table(&request.columns),
            len: 0,
            schema: arrow_schema(&request.columns),
        };
        self.decoder_of(rows, request, job)
    }

    fn encoder(self: Arc<Self>, job: &JobContext) -> Result<Arc<dyn MessageEncoder>> {
        let mut head = Vec::new();
        if let Some(options) = &self.registry {
            let id = Registry::new(options, job)?.id_of(&self.subject.clone()?, &self.schema.clone()?.0)?;
            head.extend([0].into_iter().chain(id.to_be_bytes()));
        }
        Ok(Arc::new(AvroEncoder { format: self, head }))
    }
}

pub(super) fn parsed(json: String, what: &str) -> Result<(String, Arc<SchemaGraph>)> {
    let mut graph = SchemaGraph::default();
    graph.add(&json).map_err(|why| Error::invalid_option(format!("{what} is not an Avro schema: {why}")))?;
    Ok((json, graph.into()))
}

struct AvroEncoder {
    format: Arc<AvroMessages>,
    /// What each message starts with.
    head: Vec<u8>,
}

impl MessageEncoder for AvroEncoder {
    fn encode(&self, batch: &ChangeBatch, out: &mut Payloads) -> Result<()> {
        let write = self.format.writer(&(Arc::new(StructArray::from(batch.rows().clone())) as _))?;
        for row in 0..batch.len() {
            let start = out.bytes.len();
            out.bytes.extend_from_slice(&self.head);
            write(&mut out.bytes, row)?;
            out.seal(start);
        }
        Ok(())
    }
}

/// Reads messages that are each one inserted row.
struct RowReader {
    /// The table's schema.
    own: Option<Arc<SchemaGraph>>,
    /// The names of all the table's columns, whether the scan uses them or not.
    names: Vec<String>,
    table: Column,
    len: usize,
    schema: SchemaRef,
}

impl BodyReader for RowReader {
    type Plan = ReadPlan;

    fn plan(&self, id: u32, writer: &Arc<SchemaGraph>) -> ReadPlan {
        plan_rows(
            id,
            writer,
            writer.root,
            &self.table,
            &self.names,
            self.own.as_ref().map(|own| (own, own.root)),
        )
    }

    fn read(&mut self, plan: &ReadPlan, body: &[u8], buffer: &Buffer) -> Outcome {
        let mut input = Input::new(body);
        let outcome =
            plan.read(&mut input, &mut self.table, self.len, buffer).and_then(|()| input.expect_end());
        match outcome {
            Ok(()) => self.len += usize::from(self.table.is_put(self.len)),
            Err(_) => self.table.truncate(self.len),
        }
        outcome
    }

    fn len(&self) -> usize {
        self.len
    }

    fn finish(&mut self) -> Result<ChangeBatch> {
        let len = std::mem::take(&mut self.len);
        Ok(record_batch(self.schema.clone(), self.table.finish_fields(len)?, len)?.into())
    }
}

/// How to put the type `ty` of schema `id` into `table`. A record must have one of the `names` of all the table's columns, and each
/// branch of a union is judged by itself.
pub(super) fn plan_rows(
    id: u32,
    writer: &Arc<SchemaGraph>,
    ty: TypeId,
    table: &Column,
    names: &[String],
    reader: Reader<'_>,
) -> ReadPlan {
    let written = match writer.get(ty) {
        Type::Union(branches) => {
            return ReadPlan::Union(
                branches.iter().map(|branch| plan_rows(id, writer, *branch, table, names, reader)).collect(),
            );
        }
        Type::Null if ty != writer.root => return ReadPlan::Null,
        Type::Record(members) => members.as_slice(),
        _ => &[],
    };
    let own = reader.map(|(own, root)| (own, own.counterpart(root, writer, ty)));
    let aliases = own.iter().flat_map(|(own, ty)| own.members(*ty)).flat_map(|member| &member.aliases);
    let mut known = names.iter().chain(aliases);
    if !names.is_empty() && !known.any(|name| written.iter().any(|member| member.name == *name)) {
        let names = written.iter().map(|member| format!("`{}`", member.name)).take(20).join(", ");
        let holds = if names.is_empty() { writer.describe(ty) } else { names };
        let branch = if ty == writer.root { "" } else { "the message's branch of " };
        return ReadPlan::Mismatch(format!(
            "{branch}schema {id} has none of the table's columns, but {holds}"
        ));
    }
    ReadPlan::new(writer, ty, table, own)
}
