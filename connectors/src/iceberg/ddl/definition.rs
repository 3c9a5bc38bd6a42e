//! Between the definition of a table in SQL and its metadata.

use std::sync::Arc;

use iceberg::TableCreation;
use iceberg::spec::{
    NestedField, NestedFieldRef, Schema, TableMetadata, TableMetadataBuilder, Transform,
    UnboundPartitionField, UnboundPartitionSpec,
};
use itertools::Itertools;
use tamias_runtime::catalog::{CatalogColumn, CatalogColumnKind, CatalogPrimaryKey, CatalogTable};
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::internal::catalog::TypeParser;
use tamias_runtime::internal::options::{as_literal, is_secret, with_environment};
use tamias_runtime::options::Options;
use tamias_runtime::types::{Field, TypeKind};
use tamias_runtime::{Error, Result};

use super::COMMENT;
use crate::iceberg::catalog::{Properties, TableName};
use crate::iceberg::model::types::{iceberg_field, sql_type};
use crate::iceberg::options::catalog::{CatalogOptions, is_catalog_key};
use crate::iceberg::options::write::{CODEC_PROPERTY, DELETES_OLD_METADATA};
use crate::iceberg::options::{HIDDEN_PARTITIONS, SOURCE_CATALOG, check_table_options, maintenance};

/// What the properties start with by which jobs know what they have committed.
pub(crate) const COMMIT_MARK_PREFIX: &str = "tamias.committed.";
/// The precision of a table's `TIME` columns, if it is not Flink's 0. Iceberg's type has none.
pub(super) const TIME_PRECISION: &str = "tamias.time-precision";
pub(super) const FORMAT_VERSION: &str = "format-version";
pub(super) const LOCATION: &str = "location";
pub(super) const CURRENT_SNAPSHOT: &str = "current-snapshot-id";
const FIRST_PARTITION_FIELD_ID: i32 = 1000;

/// What a table is to be, of all that Iceberg can hold.
pub(super) struct Design {
    /// Each with its comment.
    pub(super) columns: Vec<(Field, Option<String>)>,
    pub(super) primary_key: Vec<String>,
    pub(super) partition_keys: Vec<String>,
    /// Its properties, and the options that stand for other parts of its metadata, such as `location`.
    pub(super) options: Options,
}

impl Design {
    pub(super) fn of_definition(table: &CatalogTable, parse_type: TypeParser) -> Result<Self> {
        let refusal = |what: &str| {
            Err(Error::unsupported(format!("{what} in an Iceberg catalog"))
                .help("declare it in a TEMPORARY table that is LIKE one of the catalog"))
        };
        match table.options.text("connector") {
            Some(connector) if table.options.text(SOURCE_CATALOG).is_none() => {
                return Err(Error::invalid_query(format!(
                    "an Iceberg catalog cannot hold a table of the connector `{connector}`"
                ))
                .help(
                    "use CREATE TEMPORARY TABLE, or another catalog; a table of this one has no `connector`, so a LIKE needs \
                     (EXCLUDING OPTIONS)",
                ));
            }
            None => {
                if let Some((key, _)) =
                    table.options.iter().find(|(key, _)| is_catalog_key(key) && *key != "property-version")
                {
                    return Err(not_for_a_table(key));
                }
            }
            Some(_) => {}
        }
        if table.watermark.is_some() {
            return refusal("a watermark");
        }
        if table.distribution.is_some() {
            return Err(Error::unsupported("DISTRIBUTED in an Iceberg catalog"));
        }
        if table.columns.is_empty() {
            return Err(Error::invalid_query("a table of an Iceberg catalog needs its columns"));
        }
        let mut columns = Vec::new();
        for column in &table.columns {
            let CatalogColumnKind::Physical { data_type, .. } = &column.kind else {
                return refusal(&format!("the computed or metadata column `{}`", column.name));
            };
            columns.push((Field::new(&column.name, parse_type(data_type)?), column.comment.clone()));
        }
        let mut options = Options::default();
        for (key, value) in table.options.iter().filter(|(key, _)| !is_catalog_key(key)) {
            options.set(key, with_environment(key, value)?);
        }
        options.extend(table.comment.iter().map(|comment| (COMMENT, comment)));
        check_table_options(&options)?;
        let primary_key = table.primary_key.iter().flat_map(|key| key.columns.clone()).collect();
        Ok(Self { columns, primary_key, partition_keys: table.partition_keys.clone(), options })
    }

    pub(super) fn into_creation(self, name: &TableName, catalog: &CatalogOptions) -> Result<TableCreation> {
        let of_catalog = |prefix: &'static str| {
            catalog.given.iter().filter_map(move |(key, value)| {
                Some((key.strip_prefix(prefix)?.to_owned(), value.to_owned()))
            })
        };
        let mut properties = Properties::from([(CODEC_PROPERTY.to_owned(), "zstd".to_owned())]);
        properties.extend(
            of_catalog("table-default.").chain(self.properties()).chain(of_catalog("table-override.")),
        );
        if let Some(key) = properties.keys().find(|key| is_catalog_key(key)) {
            return Err(not_for_a_table(key));
        }
        if let Some(version) = properties.remove(FORMAT_VERSION).filter(|version| version.trim() != "2") {
            return Err(Error::unsupported(format!("creating an Iceberg table of format version {version}"))
                .help("set 'format-version' = '2', or leave it out"));
        }
        let location = properties.remove(LOCATION);
        // A REST catalog deletes the old files of metadata only if the table says so.
        if self.options.get(&maintenance::ENABLED)? {
            properties.entry(DELETES_OLD_METADATA.to_owned()).or_insert_with(|| "true".to_owned());
        }

        let mut last_id = 0;
        let fields = (0..self.columns.len()).map(|index| self.new_field(index, &mut last_id).map(Arc::new));
        let schema = self.schema(fields.try_collect()?)?;
        let mut partition_fields = Vec::new();
        for (key, field_id) in self.partition_keys.iter().zip(FIRST_PARTITION_FIELD_ID..) {
            let source =
                schema.as_struct().field_by_name(key).filter(|source| source.field_type.is_primitive());
            let source = source.ok_or_else(|| {
                Error::invalid_query(format!("an Iceberg table cannot be partitioned by `{key}`"))
            })?;
            let field = UnboundPartitionField {
                source_id: source.id,
                field_id: Some(field_id),
                name: key.clone(),
                transform: Transform::Identity,
            };
            partition_fields.push(field);
        }
        let spec = UnboundPartitionSpec::builder()
            .with_spec_id(0)
            .add_partition_fields(partition_fields)
            .map_err(invalid)?;
        Ok(TableCreation::builder()
            .name(name.table.clone())
            .location_opt(location)
            .schema(schema)
            .partition_spec(spec.build())
            .properties(properties)
            .build())
    }

    /// Its options, with the precision of its times.
    pub(super) fn properties(&self) -> Properties {
        let mut properties: Properties =
            self.options.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        if let Some(precision @ 1..) =
            self.columns.iter().map(|(column, _)| time_precision(&column.ty.kind)).max()
        {
            properties.insert(TIME_PRECISION.to_owned(), precision.to_string());
        }
        properties
    }

    /// A field for one of its columns, with the ids after `last_id`.
    pub(super) fn new_field(&self, index: usize, last_id: &mut i32) -> Result<NestedField> {
        let (column, comment) = &self.columns[index];
        let field = iceberg_field(&column.name, &column.ty, last_id);
        let field = field.map_err(|error| error.context(format!("in the column `{}`", column.name)))?;
        Ok(NestedField { doc: comment.clone(), ..field })
    }

    /// The schema of `fields`, with its primary key.
    pub(super) fn schema(&self, fields: Vec<NestedFieldRef>) -> Result<Schema> {
        let key = fields
            .iter()
            .filter(|field| self.primary_key.contains(&field.name))
            .map(|field| field.id)
            .collect_vec();
        Schema::builder().with_fields(fields).with_identifier_field_ids(key).build().map_err(invalid)
    }
}

/// The definition that a table will have once it has been created.
pub(super) fn preview(mut creation: TableCreation, address: Options) -> Result<CatalogTable> {
    // An `ALTER TABLE` is previewed as the table that it leaves.
    creation.properties.remove(CURRENT_SNAPSHOT);
    let location = creation.location.replace("unknown".to_owned());
    let built = TableMetadataBuilder::from_table_creation(creation)
        .and_then(TableMetadataBuilder::build)
        .map_err(invalid)?;
    let mut table = definition_of(&built.metadata, address)?;
    table.options.extend(location.map(|location| (LOCATION, as_literal(&location))));
    Ok(table)
}

/// `address` has the options by which the connector finds the table.
pub(super) fn definition_of(metadata: &TableMetadata, address: Options) -> Result<CatalogTable> {
    let InferredSchema { columns, primary_key, partition_keys, .. } = inferred_schema(metadata)?;
    let mut table = CatalogTable::default();
    for (column, field) in columns.iter().zip(metadata.current_schema().as_struct().fields()) {
        let mut own = CatalogColumn::physical(&column.name, &column.ty);
        own.comment.clone_from(&field.doc);
        table.columns.push(own);
    }
    if !primary_key.is_empty() {
        table.primary_key.insert(CatalogPrimaryKey::default()).columns = primary_key;
    }
    let hides_partitions = partition_keys.is_empty() && !metadata.default_partition_spec().is_unpartitioned();
    table.partition_keys = partition_keys;
    table.comment = metadata.properties().get(COMMENT).cloned();
    let shown = metadata.properties().iter().filter(|(key, _)| is_shown(key) && *key != COMMENT);
    table.options = shown.map(|(key, value)| (key, as_literal(value))).collect();
    table.options.extend(address.iter());
    if hides_partitions && table.primary_key.is_some() {
        table.options.set(HIDDEN_PARTITIONS, "true");
    }
    Ok(table)
}

/// Whether a property is part of a table's definition. Flink keeps a connector's options among them, and those must not say where the
/// catalog is or where its keys are sent.
pub(super) fn is_shown(key: &str) -> bool {
    !is_catalog_key(key)
        && !key.starts_with(COMMIT_MARK_PREFIX)
        && ![TIME_PRECISION, FORMAT_VERSION, LOCATION].contains(&key)
}

/// As in Flink, a table shows its partitioning only if that is all by whole columns.
pub(crate) fn inferred_schema(metadata: &TableMetadata) -> Result<InferredSchema> {
    let schema = metadata.current_schema();
    let fields = schema.as_struct();
    let precision =
        metadata.properties().get(TIME_PRECISION).and_then(|precision| precision.parse::<u8>().ok());
    let column =
        |field: &NestedFieldRef| Ok(Field::new(&field.name, sql_type(field, precision.unwrap_or(0).min(3))?));
    let mut inferred = InferredSchema::new(fields.fields().iter().map(column).collect::<Result<_>>()?);

    let key = fields.fields().iter().filter(|field| schema.identifier_field_ids().contains(&field.id));
    let key = key.map(|field| field.name.clone()).collect_vec();
    // SQL has no key on a nested field.
    if key.len() == schema.identifier_field_ids().len() {
        inferred.primary_key = key;
    }
    let by_column = metadata.default_partition_spec().fields().iter().map(|field| {
        Some(
            fields
                .field_by_id(field.source_id)
                .filter(|_| field.transform == Transform::Identity)?
                .name
                .clone(),
        )
    });
    inferred.partition_keys = by_column.collect::<Option<_>>().unwrap_or_default();
    Ok(inferred)
}

/// The greatest precision of a `TIME` in a type.
fn time_precision(kind: &TypeKind) -> u8 {
    match kind {
        TypeKind::Time(precision) => *precision,
        TypeKind::Array(element) | TypeKind::Multiset(element) => time_precision(&element.kind),
        TypeKind::Map(key, value) => time_precision(&key.kind).max(time_precision(&value.kind)),
        TypeKind::Row(fields) => fields.iter().map(|field| time_precision(&field.ty.kind)).max().unwrap_or(0),
        _ => 0,
    }
}

pub(super) fn not_for_a_table(key: &str) -> Error {
    Error::invalid_option(match is_secret(key) {
        true => format!("`{key}` looks like a secret, and all who read a table see its properties"),
        false => format!("`{key}` is an option of the catalog, and not of a table in it"),
    })
}

fn invalid(cause: iceberg::Error) -> Error {
    Error::invalid_query(format!("Iceberg does not allow this table: {}", cause.message()))
}
