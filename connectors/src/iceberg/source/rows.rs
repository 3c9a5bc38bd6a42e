//! The rows of a split, without the deleted ones and in the types that the query has.

use std::sync::Arc;

use tamias_runtime::connector::{JobContext, ScanRequest};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, LogicalType, TypeKind};
use tamias_runtime::{ChangeBatch, Error, Result};

use super::plan::Split;
use crate::format::Importer;
use crate::iceberg::files::filter::Filter;
use crate::iceberg::files::reader::{FileRows, Projection};
use crate::iceberg::table::Table;

/// What all readers of one scan share.
pub(super) struct Scan {
    pub(super) filter: Filter,
    projection: Projection,
    importer: Importer,
}

pub(super) struct SplitRows {
    pub(super) split: Split,
    /// The position in its file of the first row that has not been read.
    pub(super) position: usize,
    scan: Arc<Scan>,
    rows: FileRows,
}

impl Scan {
    /// `declared` are all of the table's columns.
    pub(super) fn new(
        table: &Table,
        declared: &[Field],
        request: &ScanRequest,
        zone: TimeZone,
        job: &JobContext,
    ) -> Result<Self> {
        let metadata = &table.state.metadata;
        let stored = metadata.current_schema().as_struct();
        let field = |column: &Field| {
            stored.field_by_name(&column.name).cloned().ok_or_else(|| {
                Error::invalid_query(format!(
                    "the Iceberg table `{}` has no column `{}`",
                    table.name, column.name
                ))
                .suggest(&column.name, stored.fields().iter().map(|field| &field.name))
            })
        };
        let mut projection =
            Projection::new(table, &request.columns.iter().map(field).collect::<Result<Vec<_>>>()?)?;
        projection.batch_size = job.batch_size;
        let columns: Vec<Field> = request.columns.iter().map(with_milliseconds).collect();
        Ok(Self {
            filter: Filter::new(&request.conditions, declared, metadata),
            projection,
            importer: Importer::new(&format!("the Iceberg table `{}`", table.name), &columns, zone),
        })
    }
}

impl SplitRows {
    pub(super) fn open(table: &mut Table, scan: &Arc<Scan>, split: Split, position: usize) -> Result<Self> {
        table.keep_keys_fresh()?;
        let rows = FileRows::open(table, &split.entry().file, &scan.projection, &scan.filter, position)?;
        Ok(Self { split, position, scan: scan.clone(), rows })
    }

    /// A batch may be empty.
    pub(super) fn next(&mut self, table: &Table) -> Result<Option<ChangeBatch>> {
        let Some((first, batch)) = self.rows.next()? else {
            self.position = self.split.entry().file.rows as usize;
            return Ok(None);
        };
        self.position = first + batch.num_rows();
        self.scan.importer.import(self.split.deleted_rows(table)?.remove_from(first, batch)?).map(Some)
    }
}

/// As in Flink, a `TIME` of any precision keeps the milliseconds that the table has.
fn with_milliseconds(field: &Field) -> Field {
    let inner = |ty: &LogicalType| Arc::new(with_milliseconds(&Field::new("", ty.clone())).ty);
    let kind = match &field.ty.kind {
        TypeKind::Time(_) => TypeKind::Time(3),
        TypeKind::Array(element) => TypeKind::Array(inner(element)),
        TypeKind::Map(key, value) => TypeKind::Map(inner(key), inner(value)),
        TypeKind::Row(fields) => TypeKind::Row(fields.iter().map(with_milliseconds).collect()),
        other => other.clone(),
    };
    Field::new(&field.name, LogicalType { kind, nullable: field.ty.nullable })
}
