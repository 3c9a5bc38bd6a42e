//! `ALTER TABLE`: the updates that make a table what its new definition says. No file is rewritten, since files go by field ids.

use std::sync::Arc;

use iceberg::spec::{
    FormatVersion, ListType, MAIN_BRANCH, MapType, NestedField, NestedFieldRef, Schema, SnapshotReference,
    SnapshotRetention, StructType, TableMetadata, Type,
};
use iceberg::{TableRequirement, TableUpdate};
use itertools::Itertools;
use tamias_runtime::{Error, Result};

use super::definition::{CURRENT_SNAPSHOT, Design, FORMAT_VERSION, LOCATION, inferred_schema, is_shown};
use crate::iceberg::catalog::{Change, TableState};
use crate::iceberg::model::types::{is_promotion, sql_type};
use crate::iceberg::table::Proposal;

/// `None` if the table is as designed already. `renamed` is the old and the new name of a column.
pub(super) fn propose(
    state: &TableState,
    design: &Design,
    renamed: Option<(&str, &str)>,
) -> Result<Option<Proposal>> {
    let metadata = &state.metadata;
    let mut change = Change::default();
    let schema = evolved_schema(metadata, design, renamed)?;
    if design.partition_keys != inferred_schema(metadata)?.partition_keys {
        return Err(Error::unsupported("changing the partitioning of an Iceberg table")
            .help("do that with another engine"));
    }
    let key_of = |schema: &Schema| schema.identifier_field_ids().sorted().collect_vec();
    if schema.as_struct() != metadata.current_schema().as_struct()
        || key_of(&schema) != key_of(metadata.current_schema())
    {
        change.requirements.extend([
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: metadata.last_column_id() },
        ]);
        // -1 stands for the schema that has just been added.
        change
            .updates
            .extend([TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: -1 }]);
    }

    let mut properties = design.properties();
    if properties
        .remove(LOCATION)
        .is_some_and(|location| location.trim_end_matches('/') != metadata.location())
    {
        return Err(Error::unsupported("changing the `location` of an Iceberg table"));
    }
    match properties.remove(FORMAT_VERSION).as_deref().map(str::trim) {
        Some(version) if version == (metadata.format_version() as u8).to_string() => {}
        Some("2") => {
            change.updates.push(TableUpdate::UpgradeFormatVersion { format_version: FormatVersion::V2 })
        }
        Some(version) => {
            return Err(Error::unsupported(format!("changing an Iceberg table to format version {version}")));
        }
        None => {}
    }
    if let Some(id) = properties.remove(CURRENT_SNAPSHOT) {
        change.updates.extend(rollback(state, &id)?);
    }
    let removals = metadata
        .properties()
        .keys()
        .filter(|key| is_shown(key) && !properties.contains_key(*key))
        .cloned()
        .collect_vec();
    if !removals.is_empty() {
        change.updates.push(TableUpdate::RemoveProperties { removals });
    }
    properties.retain(|key, value| state.property(key) != Some(value));
    if !properties.is_empty() {
        change.updates.push(TableUpdate::SetProperties { updates: properties });
    }
    Ok((!change.updates.is_empty()).then_some(Proposal { change, own_files: Vec::new() }))
}

/// Makes the snapshot `id` the current one, unless it is.
fn rollback(state: &TableState, id: &str) -> Result<Option<TableUpdate>> {
    let snapshot = id.trim().parse().ok().and_then(|id| state.metadata.snapshot_by_id(id));
    let id = snapshot
        .ok_or_else(|| Error::invalid_option(format!("the table has no snapshot {id}")))?
        .snapshot_id();
    let retention = state.refs.get(MAIN_BRANCH).map(|main| main.retention.clone());
    let reference =
        SnapshotReference::new(id, retention.unwrap_or(SnapshotRetention::branch(None, None, None)));
    let update = TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.to_owned(), reference };
    Ok((state.metadata.current_snapshot_id() != Some(id)).then_some(update))
}

fn evolved_schema(
    metadata: &TableMetadata,
    design: &Design,
    renamed: Option<(&str, &str)>,
) -> Result<Schema> {
    let old = metadata.current_schema();
    let mut evolution =
        Evolution { last_id: metadata.last_column_id(), has_rows: metadata.snapshots().len() > 0 };
    let mut fields = Vec::new();
    for index in 0..design.columns.len() {
        let wanted = design.new_field(index, &mut 0)?;
        let former = renamed
            .filter(|(_, to)| *to == wanted.name)
            .and_then(|(from, _)| old.as_struct().field_by_name(from));
        let field = evolution.field(former.or(old.as_struct().field_by_name(&wanted.name)), &wanted);
        fields.push(field.map_err(|error| error.context(format!("in the column `{}`", wanted.name)))?);
    }
    let mut schema = design.schema(fields)?.into_builder();
    // A key on nested fields is in no definition, and stays.
    if design.primary_key.is_empty() && inferred_schema(metadata)?.primary_key.is_empty() {
        schema = schema.with_identifier_field_ids(old.identifier_field_ids());
    }
    let next_id = metadata.schemas_iter().map(|schema| schema.schema_id()).max().unwrap_or(0) + 1;
    let schema =
        schema.with_schema_id(next_id).build().map_err(|cause| Error::invalid_query(cause.message()))?;
    match metadata
        .default_partition_spec()
        .fields()
        .iter()
        .find(|field| schema.field_by_id(field.source_id).is_none())
    {
        Some(field) => Err(Error::invalid_query(format!(
            "the table's partition field `{}` needs a column that would go",
            field.name
        ))),
        None => Ok(schema),
    }
}

struct Evolution {
    last_id: i32,
    /// Whether any file may hold NULL where the new schema would not.
    has_rows: bool,
}

impl Evolution {
    /// The `wanted` field, with the ids of the `old` one and of those within it, and new ids for the rest.
    fn field(&mut self, old: Option<&NestedFieldRef>, wanted: &NestedField) -> Result<NestedFieldRef> {
        if wanted.required && self.has_rows && old.is_none_or(|old| !old.required) {
            return Err(Error::invalid_query(format!(
                "`{}` cannot become NOT NULL, as the table's rows may lack it",
                wanted.name
            )));
        }
        self.any_field(old, wanted)
    }

    /// As [`field`](Self::field), but it may be required, as a field within a new one may.
    fn any_field(&mut self, old: Option<&NestedFieldRef>, wanted: &NestedField) -> Result<NestedFieldRef> {
        let id = match old {
            Some(old) => old.id,
            None => {
                self.last_id += 1;
                self.last_id
            }
        };
        let mut inner = |own: Option<&NestedFieldRef>, wanted: &NestedFieldRef| {
            // SQL keeps no comment on a nested field.
            let wanted =
                NestedField { doc: own.and_then(|own| own.doc.clone()), ..NestedField::clone(wanted) };
            if old.is_some() { self.field(own, &wanted) } else { self.any_field(None, &wanted) }
        };
        let field_type: Type = match (old.map(|old| &*old.field_type), &*wanted.field_type) {
            (None, Type::Primitive(new)) => new.clone().into(),
            (Some(Type::Primitive(old)), Type::Primitive(new)) if is_promotion(old, new) => {
                new.clone().into()
            }
            // A UUID is shown as BINARY(16).
            (Some(kept @ Type::Primitive(_)), _) if old.is_some_and(|old| is_shown_alike(old, wanted)) => {
                kept.clone()
            }
            (old @ (None | Some(Type::Struct(_))), Type::Struct(new)) => {
                let old = old.cloned().and_then(Type::to_struct_type);
                let fields = new
                    .fields()
                    .iter()
                    .map(|new| inner(old.as_ref().and_then(|old| old.field_by_name(&new.name)), new));
                StructType::new(fields.try_collect()?).into()
            }
            (None, Type::List(new)) => ListType::new(inner(None, &new.element_field)?).into(),
            (Some(Type::List(old)), Type::List(new)) => {
                ListType::new(inner(Some(&old.element_field), &new.element_field)?).into()
            }
            (None, Type::Map(new)) => {
                MapType::new(inner(None, &new.key_field)?, inner(None, &new.value_field)?).into()
            }
            (Some(Type::Map(old)), Type::Map(new)) if is_shown_alike(&old.key_field, &new.key_field) => {
                MapType::new(old.key_field.clone(), inner(Some(&old.value_field), &new.value_field)?).into()
            }
            _ => {
                let [from, to] = [old.map_or(wanted, Arc::as_ref), wanted].map(|field| sql_type(field, 0));
                return Err(Error::invalid_query(format!(
                    "Iceberg cannot change {} to {}",
                    from?.kind, to?.kind
                ))
                .help("it widens INT to BIGINT, FLOAT to DOUBLE, and the precision of a DECIMAL"));
            }
        };
        Ok(NestedField { id, field_type: field_type.into(), ..wanted.clone() }.into())
    }
}

fn is_shown_alike(a: &NestedField, b: &NestedField) -> bool {
    matches!((sql_type(a, 0), sql_type(b, 0)), (Ok(a), Ok(b)) if a.kind == b.kind)
}
