//! How the rows of a query fit into a table: its columns, its partitions and its key.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{Fields, SchemaRef};
use iceberg::spec::{NestedFieldRef, PartitionSpecRef, StructType, Transform, Type};
use itertools::Itertools;
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use crate::iceberg::files::conform::Matching;
use crate::iceberg::files::reader::Projection;
use crate::iceberg::model::partition::{TypedSpec, transform};
use crate::iceberg::model::types::{can_hold, iceberg_field, sql_type};
use crate::iceberg::options::write::UPSERT;
use crate::iceberg::options::{Declaration, HIDDEN_PARTITIONS};
use crate::iceberg::table::Table;

/// The table's schema and partition spec when the job started, which its files keep.
pub(super) struct Layout {
    pub(super) fields: Vec<NestedFieldRef>,
    /// Those fields in Arrow. Each may be NULL, since a delete may have only its key.
    pub(super) schema: SchemaRef,
    pub(super) spec: PartitionSpecRef,
    /// The places of the key's columns among the fields.
    pub(super) key: Vec<usize>,
    /// A column that decides a row's partition, and that a delete may lack, since the planner has not been told of it.
    pub(super) unlocated: Option<String>,
    /// The fields of a query's rows, by the names that the table was declared with.
    declared: Fields,
    /// For each partition field, its source: the place of a column, and of a field within that at each further level.
    sources: Vec<Vec<usize>>,
}

impl Layout {
    pub(super) fn new(table: &Table, declaration: &Declaration, is_upsert: bool) -> Result<Self> {
        let metadata = &table.state.metadata;
        let schema = metadata.current_schema();
        let stored = schema.as_struct();
        check_columns(table, stored, &declaration.columns)?;
        let TypedSpec { spec, .. } = TypedSpec::of(metadata, metadata.default_partition_spec_id())?;
        if is_upsert {
            let in_use = spec.fields().iter().filter(|field| field.transform != Transform::Void);
            check_upsert_key(
                &declaration.primary_key,
                in_use.filter_map(|field| schema.name_by_field_id(field.source_id)),
            )?;
        }
        let key = stored
            .fields()
            .iter()
            .positions(|field| declaration.primary_key.contains(&field.name))
            .collect_vec();
        if let Some(field) =
            key.iter().map(|&index| &stored[index]).find(|field| field.field_type.is_nested())
        {
            return Err(Error::invalid_query(format!(
                "`{}` cannot be in the key of an Iceberg table",
                field.name
            )));
        }
        let source = |id: i32| {
            path_to(stored, id).ok_or_else(|| {
                Error::bad_data(format!("`{}` is partitioned by a field that it lacks", table.name))
            })
        };
        let sources: Vec<Vec<usize>> =
            spec.fields().iter().map(|field| source(field.source_id)).try_collect()?;
        let located = [locating_columns(declaration, is_upsert), declaration.primary_key.clone()].concat();
        let in_use =
            spec.fields().iter().zip(&sources).filter(|(field, _)| field.transform != Transform::Void);
        let unlocated =
            in_use.map(|(_, path)| &stored[path[0]].name).find(|name| !located.contains(name)).cloned();
        Ok(Self {
            fields: stored.fields().to_vec(),
            schema: Projection::new(table, stored.fields())?.schema,
            sources,
            unlocated,
            spec,
            key,
            declared: declaration.columns.iter().map(Field::to_arrow).collect(),
        })
    }

    /// The `rows` of a query as the table's columns.
    pub(super) fn columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Matching::ByName.columns(self.schema.fields(), &self.declared, rows.columns(), rows.num_rows())
    }

    /// The values of each partition field, for the table's `columns`.
    pub(super) fn partition_values(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let within =
            |row: ArrayRef, index: &usize| Arc::clone(&StructArray::flatten(row.as_struct()).1[*index]);
        let source = |path: &[usize]| path[1..].iter().fold(columns[path[0]].clone(), within);
        self.spec
            .fields()
            .iter()
            .zip(&self.sources)
            .map(|(field, path)| transform(&source(path), field.transform))
            .collect()
    }

    pub(super) fn key_of<T: Clone>(&self, columns: &[T]) -> Vec<T> {
        self.key.iter().map(|&index| columns[index].clone()).collect()
    }
}

/// The columns beside the key that may say which partition the row of a delete is in.
pub(super) fn locating_columns(declaration: &Declaration, is_upsert: bool) -> Vec<String> {
    match declaration.options.text(HIDDEN_PARTITIONS) {
        Some(_) if !is_upsert => declaration.columns.iter().map(|column| column.name.clone()).collect(),
        _ => declaration.partition_keys.clone(),
    }
}

/// An upsert deletes the older row only in its own partition, so that must follow from the key.
pub(super) fn check_upsert_key<'a>(
    key: &[String],
    mut partitioned_by: impl Iterator<Item = &'a str>,
) -> Result<()> {
    if key.is_empty() {
        return Err(Error::invalid_query(format!("`{}` needs a primary key", UPSERT.key))
            .help("declare PRIMARY KEY (..) NOT ENFORCED"));
    }
    match partitioned_by.find(|column| !key.iter().any(|part| part == column)) {
        None => Ok(()),
        Some(column) => Err(Error::invalid_query(format!(
            "with `{}`, the primary key must have `{column}`, by which the table is partitioned",
            UPSERT.key
        ))
        .help("add it to the key; or turn upserts off, and the table follows the updates and deletes of a changelog all the same")),
    }
}

fn check_columns(table: &Table, stored: &StructType, declared: &[Field]) -> Result<()> {
    let name = &table.name;
    for column in declared {
        let Some(field) = stored.field_by_name(&column.name) else {
            return Err(Error::invalid_query(format!(
                "the Iceberg table `{name}` has no column `{}`",
                column.name
            ))
            .help("add it by ALTER TABLE in the table's catalog")
            .suggest(&column.name, stored.fields().iter().map(|field| &field.name)));
        };
        if !can_hold(&field.field_type, &iceberg_field(&column.name, &column.ty, &mut 0)?.field_type) {
            return Err(Error::invalid_query(format!(
                "`{}` is declared as {}, but the Iceberg table `{name}` has it as {}",
                column.name,
                column.ty.kind,
                sql_type(field, 0)?.kind
            ))
            .help("declare it so, or widen it by ALTER TABLE in the table's catalog"));
        }
    }
    match stored
        .fields()
        .iter()
        .find(|field| field.required && declared.iter().all(|column| column.name != field.name))
    {
        Some(field) => Err(Error::invalid_query(format!(
            "the Iceberg table `{name}` requires `{}`, which is not declared",
            field.name
        ))),
        None => Ok(()),
    }
}

fn path_to(row: &StructType, id: i32) -> Option<Vec<usize>> {
    row.fields().iter().enumerate().find_map(|(index, field)| match &*field.field_type {
        _ if field.id == id => Some(vec![index]),
        Type::Struct(inner) => Some([vec![index], path_to(inner, id)?].concat()),
        _ => None,
    })
}
