//! Events into changes.
//!
//! An event's `op` comes after its rows. So a first pass finds where each of its fields lies, and a second reads those that count.

use std::sync::Arc;

use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use tamias_runtime::connector::Rejects;
use tamias_runtime::internal::RejectsExt;
use tamias_runtime::types::{Field, arrow_schema};
use tamias_runtime::{ChangeBatch, Result, RowKind, record_batch};

use super::DebeziumAvro;
use super::metadata;
use super::value::Value;
use crate::format::DecodeRequest;
use crate::format::avro::binary::{DecodeError, Input, Outcome};
use crate::format::avro::decoder::BodyReader;
use crate::format::avro::graph::SchemaGraph;
use crate::format::avro::message::plan_rows;
use crate::format::avro::read::ReadPlan;
use crate::format::cdc::{IGNORE_TRUNCATE, KEY_ONLY_REMEDY};
use crate::format::column::Column;
use crate::format::problem::excerpt;

pub(super) struct EventReader {
    /// The table's schema of events.
    own: Option<Arc<SchemaGraph>>,
    /// The names of all the table's columns, whether the scan uses them or not.
    names: Vec<String>,
    /// The scan's columns as a deleted row has them. That may be its key alone, so NOT NULL holds only for the key.
    deleted_columns: Vec<Field>,
    key_len: usize,
    /// The positions of the columns beyond the key that the job reads of a retraction.
    needed: Vec<usize>,
    table: Column,
    metadata: Column,
    kinds: Vec<RowKind>,
    schema: SchemaRef,
    ignores_truncate: bool,
    prefix: String,
    place: String,
    /// Where the one warning of old rows goes. It is `None` once that has been given.
    warner: Option<Rejects>,
}

/// How to read the events of one schema.
pub(super) struct EventPlan {
    id: u32,
    writer: Arc<SchemaGraph>,
    before: ReadPlan,
    deleted: ReadPlan,
    after: ReadPlan,
}

impl EventReader {
    pub(super) fn new(format: &DebeziumAvro, request: &DecodeRequest) -> Self {
        let needs = &request.retraction_needs;
        let deleted = |column: &Field| {
            Field::new(
                &column.name,
                column.ty.with_nullable(column.ty.nullable || !needs.key.contains(&column.name)),
            )
        };
        Self {
            own: format.events.own_schema(),
            names: format.columns.iter().map(|column| column.name.clone()).collect(),
            deleted_columns: request.columns.iter().map(deleted).collect(),
            key_len: needs.key.len(),
            needed: request.columns.iter().positions(|column| needs.columns.contains(&column.name)).collect(),
            table: Column::table(&request.columns),
            metadata: Column::table(&request.metadata),
            kinds: Vec::new(),
            schema: arrow_schema(request.columns.iter().chain(&request.metadata)),
            ignores_truncate: format.ignores_truncate,
            prefix: format.prefix.clone(),
            place: format!("table `{}`", request.table),
            warner: Some(request.rejects.clone()),
        }
    }

    fn read_event(&mut self, plan: &EventPlan, body: &[u8], buffer: &Buffer) -> Outcome {
        let mut before = None;
        let mut after = None;
        let mut op = None;
        let event = Value { graph: &plan.writer, ty: plan.writer.root, bytes: body };
        let rest = event.members(|name, value| {
            match name {
                "before" => before = Some(value),
                "after" => after = Some(value),
                "op" => op = value.text()?,
                _ => {}
            }
            Ok(())
        })?;
        rest.expect_end()?;
        if event.present()?.is_none() {
            return Ok(());
        }
        let first = self.kinds.len();
        match op {
            Some("c" | "r") => self.push(&plan.after, after, RowKind::Insert, buffer)?,
            Some("u") => {
                self.push(&plan.before, before, RowKind::UpdateBefore, buffer)?;
                self.push(&plan.after, after, RowKind::UpdateAfter, buffer)?;
            }
            Some("d") => self.push(&plan.deleted, before, RowKind::Delete, buffer)?,
            Some("t") if !self.ignores_truncate => return Err(self.truncated()),
            Some("t" | "m") => {}
            Some(other) => {
                return Err(DecodeError::new(format!("{} is not an `op` of Debezium's", excerpt(other))));
            }
            None => {
                return Err(DecodeError::new(format!(
                    "the message has no `op`, so schema {} is not of Debezium's events",
                    plan.id
                )));
            }
        }
        (first..self.kinds.len()).try_for_each(|row| metadata::fill(&mut self.metadata, row, event, buffer))
    }

    fn push(&mut self, plan: &ReadPlan, value: Option<Value<'_>>, kind: RowKind, buffer: &Buffer) -> Outcome {
        let row = self.kinds.len();
        if let Some(value) = value {
            plan.read(&mut Input::new(value.bytes), &mut self.table, row, buffer)?;
        }
        match (value.filter(|_| self.table.is_put(row)), kind.is_retraction()) {
            (Some(old), true) => self.warn_if_only_key(old, row)?,
            (Some(_), false) => {}
            (None, true) => {
                return Err(DecodeError::new(
                    "`before` is null; for PostgreSQL, run ALTER TABLE ... REPLICA IDENTITY FULL, so that old rows are logged",
                ));
            }
            (None, false) => return Err(DecodeError::new("`after` is null")),
        }
        self.kinds.push(kind);
        Ok(())
    }

    /// A record has all its fields, so Debezium fills those that the database has not logged with NULL or zero. The row may really
    /// have been so.
    fn warn_if_only_key(&mut self, old: Value<'_>, row: usize) -> Outcome {
        let columns = &self.table.children;
        let is_blank = |&position: &usize| columns[position].is_null(row) || columns[position].is_zero(row);
        if self.warner.is_none() || self.needed.is_empty() || !self.needed.iter().all(is_blank) {
            return Ok(());
        }
        let mut filled = 0;
        old.members(|_, value| {
            filled += usize::from(!value.is_blank()?);
            Ok(())
        })?;
        if let Some(warner) = self.warner.take_if(|_| filled <= self.key_len.max(1)) {
            let text = format!(
                "has an old row with little more than its key, and the query needs its `{}` to retract it. \
                 If the row had another value there, it stays in the result: {KEY_ONLY_REMEDY}",
                columns[self.needed[0]].field.name
            );
            warner.warn_once(&self.place, "old rows of NULLs", &text);
        }
        Ok(())
    }

    fn truncated(&self) -> Box<DecodeError> {
        DecodeError::fatal(
            "the table was emptied by TRUNCATE, and the message does not say which rows to retract",
            format!(
                "start again from a new snapshot, or set '{}{}' = 'true' to go on with the old rows",
                self.prefix, IGNORE_TRUNCATE.key
            ),
        )
    }
}

impl BodyReader for EventReader {
    type Plan = EventPlan;

    const SKIPS_EMPTY: bool = true;

    fn plan(&self, id: u32, writer: &Arc<SchemaGraph>) -> EventPlan {
        let rows = |name: &str, table: &Column| {
            let type_in = |graph: &SchemaGraph| {
                Some(graph.members(graph.root).iter().find(|member| member.name == name)?.ty)
            };
            let reader = self.own.as_ref().and_then(|own| Some((own, type_in(own)?)));
            type_in(writer).map_or(ReadPlan::Null, |ty| plan_rows(id, writer, ty, table, &self.names, reader))
        };
        EventPlan {
            id,
            writer: writer.clone(),
            before: rows("before", &self.table),
            deleted: rows("before", &Column::table(&self.deleted_columns)),
            after: rows("after", &self.table),
        }
    }

    fn read(&mut self, plan: &EventPlan, body: &[u8], buffer: &Buffer) -> Outcome {
        let len = self.kinds.len();
        self.read_event(plan, body, buffer).inspect_err(|_| {
            self.table.truncate(len);
            self.metadata.truncate(len);
            self.kinds.truncate(len);
        })
    }

    fn len(&self) -> usize {
        self.kinds.len()
    }

    fn finish(&mut self) -> Result<ChangeBatch> {
        let kinds = std::mem::take(&mut self.kinds);
        let mut columns = self.table.finish_fields(kinds.len())?;
        columns.extend(self.metadata.finish_fields(kinds.len())?);
        ChangeBatch::new(
            record_batch(self.schema.clone(), columns, kinds.len())?,
            kinds.into_iter().collect(),
        )
    }
}
