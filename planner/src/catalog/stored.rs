//! Tables and views to the definitions that catalogs store, and back.

use std::sync::Arc;

use sqlparser::ast::Ident;
use tamias_runtime::catalog::{
    CatalogColumn, CatalogColumnKind, CatalogDistribution, CatalogObject, CatalogPrimaryKey, CatalogTable,
    CatalogView, CatalogViewColumn, CatalogWatermark,
};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::{Error, Result};

use super::{Object, Path, TableDefinition, View};
use crate::parser::{
    ColumnDef, ColumnKind, Distribution, PrimaryKey, Properties, Statement, TableElement, WatermarkDef,
    parse_statement, parse_type, parse_written_expr,
};

pub(super) fn write(object: &Object) -> CatalogObject {
    match object {
        Object::Table(table) => write_table(table).into(),
        Object::View(view) => CatalogObject::View(write_view(view)),
    }
}

/// A catalog may hold anything, so this checks a table as `CREATE TABLE` does.
pub(super) fn parse(stored: &CatalogObject) -> Result<Object> {
    let object = match stored {
        CatalogObject::Table(table) => parse_table(table).map(|table| Object::Table(Arc::new(table))),
        CatalogObject::View(view) => parse_view(view).map(|view| Object::View(Arc::new(view))),
        _ => Err(Error::unsupported("this kind of object")),
    };
    object.map_err(Error::without_position)
}

impl Object {
    pub(crate) fn to_stored(&self) -> CatalogObject {
        write(self)
    }

    pub(crate) fn from_stored(stored: &CatalogObject) -> Result<Self> {
        parse(stored)
    }
}

impl TableDefinition {
    pub(crate) fn to_stored(&self) -> CatalogTable {
        write_table(self)
    }

    pub(crate) fn from_stored(stored: &CatalogTable) -> Result<Self> {
        parse_table(stored).map_err(Error::without_position)
    }
}

fn write_table(table: &TableDefinition) -> CatalogTable {
    let mut stored = CatalogTable::default();
    stored.columns = table.columns.iter().map(write_column).collect();
    if let Some(WatermarkDef { column, expr }) = &table.watermark {
        let watermark = stored.watermark.insert(CatalogWatermark::default());
        watermark.column.clone_from(&column.value);
        watermark.expression = expr.text.clone();
    }
    if let Some(PrimaryKey { name, columns }) = &table.primary_key {
        let key = stored.primary_key.insert(CatalogPrimaryKey::default());
        key.name.clone_from(name);
        key.columns = names_of(columns);
    }
    if let Some(Distribution { algorithm, columns, buckets }) = &table.distribution {
        let distribution = stored.distribution.insert(CatalogDistribution::default());
        distribution.algorithm = algorithm.map(str::to_owned);
        distribution.columns = names_of(columns);
        distribution.buckets = *buckets;
    }
    stored.partition_keys = table.partition_names();
    stored.partitions.clone_from(&table.partitions);
    stored.comment.clone_from(&table.properties.comment);
    stored.options.clone_from(&table.properties.options);
    stored.is_inferred = table.is_inferred;
    stored.like.clone_from(&table.like);
    stored
}

fn write_column(column: &ColumnDef) -> CatalogColumn {
    let name = &column.name.value;
    let mut stored = match &column.kind {
        ColumnKind::Physical(ty) => CatalogColumn::physical(name, ty),
        ColumnKind::Metadata { ty, key, is_virtual } => {
            CatalogColumn::metadata(name, ty, key.as_deref(), *is_virtual)
        }
        ColumnKind::Computed(expr) => CatalogColumn::computed(name, &expr.text),
    };
    stored.comment.clone_from(&column.comment);
    stored
}

fn write_view(view: &View) -> CatalogView {
    let mut stored = CatalogView::default();
    stored.query.clone_from(&view.query.text);
    stored.catalog.clone_from(&view.path.catalog);
    stored.database.clone_from(&view.path.database);
    stored.columns =
        view.columns.iter().map(|(in_query, name)| CatalogViewColumn::new(name, in_query)).collect();
    stored.is_inferred = view.is_inferred;
    stored.comment.clone_from(&view.comment);
    stored
}

fn parse_table(stored: &CatalogTable) -> Result<TableDefinition> {
    let mut table = TableDefinition {
        partition_keys: identifiers(&stored.partition_keys),
        partitions: stored.partitions.clone(),
        distribution: stored.distribution.as_ref().map(parse_distribution).transpose()?,
        properties: Properties { comment: stored.comment.clone(), options: stored.options.clone() },
        is_inferred: stored.is_inferred,
        like: stored.like.clone(),
        ..TableDefinition::default()
    };
    for column in &stored.columns {
        let parsed = parse_column(column)
            .map_err(|error| error.context(format!("in the column `{}`", column.name)))?;
        table.add(TableElement::Column(parsed, None))?;
    }
    if let Some(watermark) = &stored.watermark {
        let expr =
            parse_written_expr(&watermark.expression).map_err(|error| error.context("in the watermark"))?;
        table.watermark = Some(WatermarkDef { column: Ident::new(&watermark.column), expr });
    }
    if let Some(key) = stored.primary_key.as_ref().filter(|key| !key.columns.is_empty()) {
        table.primary_key = Some(PrimaryKey { name: key.name.clone(), columns: identifiers(&key.columns) });
    }
    if table.awaits_columns() { Ok(table) } else { table.validated() }
}

fn parse_column(column: &CatalogColumn) -> Result<ColumnDef> {
    let kind = match &column.kind {
        CatalogColumnKind::Physical { data_type, .. } => ColumnKind::Physical(parse_type(data_type)?),
        CatalogColumnKind::Metadata { data_type, key, is_virtual, .. } => {
            ColumnKind::Metadata { ty: parse_type(data_type)?, key: key.clone(), is_virtual: *is_virtual }
        }
        CatalogColumnKind::Computed { expression: text, .. } => {
            ColumnKind::Computed(parse_written_expr(text)?)
        }
        _ => return Err(Error::unsupported("this kind of column")),
    };
    Ok(ColumnDef { name: Ident::new(&column.name), kind, comment: column.comment.clone() })
}

fn parse_distribution(stored: &CatalogDistribution) -> Result<Distribution> {
    let algorithm = match stored.algorithm.as_deref() {
        None => None,
        Some("HASH") => Some("HASH"),
        Some("RANGE") => Some("RANGE"),
        Some(other) => return Err(Error::unsupported(format!("the distribution by `{other}`"))),
    };
    Ok(Distribution { algorithm, columns: identifiers(&stored.columns), buckets: stored.buckets })
}

fn parse_view(stored: &CatalogView) -> Result<View> {
    let Statement::Query(query) = parse_statement(&stored.query)? else {
        return Err(Error::invalid_query("a view must be a query"));
    };
    if stored.columns.is_empty() {
        return Err(Error::invalid_query("a view must list its columns"));
    }
    Ok(View {
        query,
        path: Path { catalog: stored.catalog.clone(), database: stored.database.clone() },
        columns: stored
            .columns
            .iter()
            .map(|column| (column.name_in_query.clone(), column.name.clone()))
            .collect(),
        is_inferred: stored.is_inferred,
        comment: stored.comment.clone(),
        pinned: None,
    })
}

fn names_of(identifiers: &[Ident]) -> Vec<String> {
    identifiers.iter().map(|name| name.value.clone()).collect()
}

fn identifiers(names: &[String]) -> Vec<Ident> {
    names.iter().map(Ident::new).collect()
}
