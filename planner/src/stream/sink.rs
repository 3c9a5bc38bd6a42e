//! Lowering of writes: a stream is brought into the changelog form that its sink takes.

use std::sync::Arc;

use datafusion_common::DFSchema;
use itertools::Itertools;
use tamias_runtime::connector::{TableSink, WriteRequest};
use tamias_runtime::internal::graph::{Edge, Partitioning, SinkSpec, TransformationKind, UpdatableTable};
use tamias_runtime::internal::operators::{
    ConflictsSpec, EnforceSpec, KeepLastSpec, LengthPolicy, MaterializeSpec, OperatorSpec, UpsertSpec,
};
use tamias_runtime::types::{Field, arrow_schema};
use tamias_runtime::{ChangelogMode, Error, Result, RowKind};

use super::properties::Properties;
use super::scan::metadata_field;
use super::{NodeBuilder, Stream, StreamPlan, Subject, UpdateBefore};
use crate::binder::BoundInsert;
use crate::expr::TypedExpr;
use crate::logical::{ScanTable, column};
use crate::parser::OnConflict;

/// Where a query's rows go.
#[derive(Clone)]
pub(crate) enum Destination {
    Table(Box<BoundInsert>),
    /// Back to the caller, with all four kinds.
    Caller(Arc<dyn TableSink>),
}

impl StreamPlan<'_> {
    pub(super) fn write(&mut self, stream: Stream, destination: &Destination) -> Result<()> {
        match destination {
            Destination::Table(insert) => self.insert(stream, insert),
            Destination::Caller(sink) => {
                // The caller's sink accepts every changelog mode. Asking it is how it learns which one the query has.
                sink.changelog_mode(stream.properties.mode);
                let kind = TransformationKind::Sink(SinkSpec {
                    sink: sink.clone(),
                    write: WriteRequest::default(),
                    updatable: None,
                });
                let builder = NodeBuilder::new("Collect", String::new(), kind)
                    .keyed(&stream, &[], 1)
                    .update_before(UpdateBefore::Needs);
                self.add(builder, stream.schema, stream.properties);
                Ok(())
            }
        }
    }

    fn insert(&mut self, mut stream: Stream, insert: &BoundInsert) -> Result<()> {
        let table = &insert.table;
        let settings = &self.env.settings;
        let name = &table.id.name;
        let fields = insert.rows.fields();
        let sink =
            table.connect(self.env.connectors, settings, |factory, table| factory.create_sink(table))?;
        if table.definition.distribution.is_some() {
            return Err(Error::unsupported(format!("writing to `{name}`, which is DISTRIBUTED"))
                .help("no connector writes buckets"));
        }
        if insert.overwrite && !sink.supports_overwrite() {
            return Err(Error::invalid_query(format!("the connector of `{name}` cannot overwrite"))
                .help("use INSERT INTO"));
        }
        if insert.overwrite && !self.graph().is_bounded() {
            return Err(Error::invalid_query(format!(
                "INSERT OVERWRITE into `{name}` needs input that ends"
            ))
            .help("use INSERT INTO"));
        }

        if settings.lengths != LengthPolicy::Ignore || fields.iter().any(|field| !field.ty.nullable) {
            let spec = EnforceSpec {
                table: name.clone(),
                columns: fields.clone(),
                nulls: settings.nulls,
                lengths: settings.lengths,
            };
            let required = fields.iter().positions(|field| !field.ty.nullable).collect_vec();
            let builder = NodeBuilder::operator(
                "Enforce",
                format!("not null=[{}]", stream.names(&required)),
                OperatorSpec::Enforce(spec),
            );
            stream = self.add(builder.after(&stream), stream.schema.clone(), stream.properties.clone());
        }
        let mut write = WriteRequest::default();
        write.overwrite = insert.overwrite;
        write.static_partition = insert.static_partition.clone();
        (stream, write.metadata) = self
            .cast_metadata(stream, insert, sink.as_ref())
            .map_err(|error| error.context(format!("in table `{}`", table.id)))?;

        let key = table
            .definition
            .key_names()
            .iter()
            .filter_map(|name| fields.iter().position(|field| field.name == *name))
            .collect_vec();
        let locating = sink.locating_columns();
        let locating = fields.iter().positions(|field| locating.contains(&field.name)).collect_vec();
        let possible = sink.changelog_mode(ChangelogMode::ALL);
        let is_updatable = possible.contains(RowKind::Delete) && !sink.discards_rows() && !settings.is_batch;
        let updatable = is_updatable.then(|| UpdatableTable {
            schema: stream.schema.clone(),
            key: key.clone(),
            takes_update_before: possible.contains(RowKind::UpdateBefore),
        });
        if insert.on_conflict != OnConflict::Deduplicate {
            stream = self.keep_first(stream, &key, insert)?;
        }
        let accepted = sink.changelog_mode(stream.properties.mode);
        let is_updating = stream.properties.is_updating();
        if is_updating {
            self.check_accepts(&stream, accepted, name)?;
            self.require_repeatable(&stream, &locating);
            stream = self.as_changes_by_key(stream, &key, accepted)?;
        }
        let partitioning = match sink.parallelism() {
            Some(2..) if !key.is_empty() => Partitioning::Hash(key.clone()),
            Some(2..) if !is_updating => Partitioning::Rebalance,
            _ => Partitioning::Forward,
        };
        let update_before = if accepted.contains(RowKind::UpdateBefore) {
            UpdateBefore::Needs
        } else {
            UpdateBefore::DoesNotNeed
        };
        let inputs = vec![Edge::new(stream.node, partitioning)];
        let parallelism = sink.parallelism();
        let builder = NodeBuilder::new(
            "Sink",
            table.id.to_string(),
            TransformationKind::Sink(SinkSpec { sink, write, updatable }),
        )
        .about(Subject::Table { table: table.clone(), filters: Vec::new() });
        let sink = self.add(
            NodeBuilder { inputs, parallelism, update_before, ..builder },
            stream.schema,
            stream.properties,
        );
        self.nodes[sink.node.0].sink_key = key;
        self.nodes[sink.node.0].locating_columns = locating;
        Ok(())
    }

    /// Brings the metadata columns from their declared types to the connector's.
    fn cast_metadata(
        &mut self,
        stream: Stream,
        insert: &BoundInsert,
        sink: &dyn TableSink,
    ) -> Result<(Stream, Vec<Field>)> {
        let writable = sink.writable_metadata();
        let mut fields = insert.rows.fields();
        let mut metadata = Vec::new();
        let mut exprs = Vec::new();
        for (field, label) in fields.iter_mut().zip(stream.schema.fields()) {
            let mut value = TypedExpr { expr: column(label.name()), ty: field.ty.clone() };
            if let Some((_, key)) =
                insert.table.definition.metadata_columns().find(|(column, _)| column.name.value == field.name)
            {
                let target = metadata_field(&writable, key, "write")?;
                value = self.env.exprs().cast(value, &target.ty)?;
                field.ty = target.ty.clone();
                metadata.push(target.clone());
            }
            exprs.push(value.expr);
        }
        let input = DFSchema::try_from(stream.schema.clone())?;
        let output = DFSchema::try_from(arrow_schema(&fields))?;
        Ok((self.project(stream, &input, &exprs, &output)?, metadata))
    }

    fn check_accepts(&self, stream: &Stream, accepted: ChangelogMode, table: &str) -> Result<()> {
        let mode = stream.properties.mode;
        if mode.without(RowKind::UpdateBefore).union(accepted) == accepted {
            return Ok(());
        }
        Err(Error::invalid_query(format!(
            "`{table}` takes the changes [{accepted}], but the query makes [{mode}]"
        ))
        .context(self.cause_of_updates(stream))
        .help(self.help_with_window_keys(stream).unwrap_or("write to a sink that takes updates, such as `jdbc`, `upsert-kafka` or `iceberg` with a PRIMARY KEY, `print`, or files in `canal-json`; or use a window, so that each result is final")))
    }

    /// Makes sure that a sink which finds rows by `key`, or takes no `-U`, ends equal to the query's result.
    fn as_changes_by_key(
        &mut self,
        mut stream: Stream,
        key: &[usize],
        accepted: ChangelogMode,
    ) -> Result<Stream> {
        self.require_repeatable(&stream, key);
        if !key.is_empty() && !stream.properties.is_unique_by(key) {
            stream = self.materialize(stream, key)?;
        }
        if accepted.contains(RowKind::UpdateBefore) || !stream.properties.has_update_before() {
            return Ok(stream);
        }
        Ok(self.upserts(stream, key))
    }

    /// The stream without `-U` rows. One that no `+U` of the same `key` follows becomes a `-D`.
    pub(super) fn upserts(&mut self, stream: Stream, key: &[usize]) -> Stream {
        let mode = stream.properties.mode.without(RowKind::UpdateBefore);
        let (details, spec, update_before, mode) = match stream.properties.pairs_updates {
            true => (String::new(), UpsertSpec::Paired, UpdateBefore::DoesNotNeed, mode),
            false => {
                let spec = UpsertSpec::ByKey { schema: stream.schema.clone(), key: key.to_vec() };
                (
                    format!("key=[{}]", stream.names(key)),
                    spec,
                    UpdateBefore::Needs,
                    mode.with(RowKind::Delete),
                )
            }
        };
        let builder = NodeBuilder::operator("DropUpdateBefore", details, OperatorSpec::ToUpserts(spec))
            .after(&stream)
            .update_before(update_before);
        self.add(builder, stream.schema, Properties { mode, pairs_updates: true, ..stream.properties })
    }

    /// `ON CONFLICT DO NOTHING` or `DO ERROR`, for a sink with this `key`.
    fn keep_first(&mut self, mut stream: Stream, key: &[usize], insert: &BoundInsert) -> Result<Stream> {
        let name = &insert.table.id.name;
        if key.is_empty() {
            return Err(Error::invalid_query(format!(
                "ON CONFLICT needs a primary key, and `{name}` has none"
            )));
        }
        let retracts = stream.properties.is_updating();
        if retracts && stream.properties.is_unique_by(key) {
            return Ok(stream);
        }
        let upsert_key = stream.properties.upsert_keys.first().filter(|_| retracts).cloned();
        match &upsert_key {
            Some(upsert_key) => {
                let both = key.iter().chain(upsert_key).copied().unique().collect_vec();
                self.require_repeatable(&stream, &both);
                // A row that changes keeps its place among those of its key, so it must not be retracted in between.
                stream.properties.pairs_updates = false;
                stream = self.upserts(stream, &both);
            }
            None => self.require_copies(&stream),
        }
        let spec = ConflictsSpec {
            schema: stream.schema.clone(),
            key: key.to_vec(),
            upsert_key,
            retracts,
            fails_for: (insert.on_conflict == OnConflict::Error).then(|| name.clone()),
            emits_update_before: true,
            state_ttl: self.env.settings.state_ttl,
        };
        let details = format!(
            "key=[{}] do={}",
            stream.names(key),
            if spec.fails_for.is_some() { "ERROR" } else { "NOTHING" }
        );
        let builder = NodeBuilder::operator("OnConflict", details, OperatorSpec::Conflicts(spec))
            .keyed(&stream, key, self.env.settings.parallelism)
            .update_before(UpdateBefore::Needs);
        let properties = Properties {
            mode: if retracts { ChangelogMode::ALL } else { ChangelogMode::INSERT_ONLY },
            upsert_keys: vec![key.to_vec()],
            ..Properties::inserts(stream.schema.fields().len())
        };
        Ok(self.add(builder, stream.schema, properties))
    }

    fn materialize(&mut self, stream: Stream, key: &[usize]) -> Result<Stream> {
        let upsert_key = stream.properties.upsert_keys.first().cloned();
        match &upsert_key {
            Some(upsert_key) => self.require_repeatable(&stream, upsert_key),
            None => self.require_copies(&stream),
        }
        let spec = MaterializeSpec {
            schema: stream.schema.clone(),
            key: key.to_vec(),
            converted_key: if upsert_key.is_none() { self.retraction_key(&stream) } else { None },
            upsert_key,
            emits_update_before: true,
            state_ttl: self.env.settings.state_ttl,
        };
        let builder = NodeBuilder::operator(
            "Materialize",
            format!("key=[{}]", stream.names(key)),
            OperatorSpec::Materialize(spec),
        );
        let builder =
            builder.keyed(&stream, key, self.env.settings.parallelism).update_before(UpdateBefore::Needs);
        let properties = Properties {
            mode: ChangelogMode::ALL,
            upsert_keys: vec![key.to_vec()],
            ..Properties::inserts(stream.schema.fields().len())
        };
        Ok(self.add(builder, stream.schema, properties))
    }

    /// Whether a source's changes must be completed, or rid of replays, by its primary key.
    pub(super) fn needs_normalizing(&self, table: &ScanTable, mode: ChangelogMode) -> Result<bool> {
        let is_upsert = mode.contains(RowKind::UpdateAfter) && !mode.contains(RowKind::UpdateBefore);
        let reason = match is_upsert {
            true => "its updates come without the old row",
            false if !mode.is_insert_only() && self.env.settings.cdc_events_duplicate => {
                "`table.exec.source.cdc-events-duplicate` is set"
            }
            false => return Ok(false),
        };
        match table.table.definition.primary_key {
            Some(_) => Ok(true),
            None => Err(Error::invalid_query(format!(
                "`{}` needs a primary key, because {reason}",
                table.table.id.name
            ))
            .help("declare PRIMARY KEY (..) NOT ENFORCED")),
        }
    }

    /// Turns a source's stream, whose first upsert key is its primary key, into a full changelog.
    pub(super) fn normalize(&mut self, stream: Stream) -> Result<Stream> {
        let key = stream.properties.upsert_keys[0].clone();
        let stream = if stream.properties.has_update_before() { self.upserts(stream, &key) } else { stream };
        let spec = KeepLastSpec {
            schema: stream.schema.clone(),
            key: key.clone(),
            time_column: None,
            emits_update_before: true,
            state_ttl: self.env.settings.state_ttl,
        };
        let builder = NodeBuilder::operator(
            "Normalize",
            format!("key=[{}]", stream.names(&key)),
            OperatorSpec::KeepLast(spec),
        )
        .about(Subject::SourceChangelog);
        let builder =
            builder.keyed(&stream, &key, self.env.settings.parallelism).update_before(UpdateBefore::Needs);
        Ok(self.add(
            builder,
            stream.schema,
            Properties { mode: ChangelogMode::ALL, pairs_updates: true, ..stream.properties },
        ))
    }
}
