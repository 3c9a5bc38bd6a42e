//! The rows that a changelog has left so far. They take memory for what they are now, and none for what they have been.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use tamias_table_api::internal::record_batch;
use tamias_table_api::types::{Field, arrow_schema};
use tamias_table_api::{ChangeBatch, Result, RowKind};

/// Where the new row of an update goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Updates {
    /// To the end, as in PyFlink's `to_pandas`.
    MoveToEnd,
    InPlace,
}

pub(crate) struct CurrentRows {
    schema: SchemaRef,
    converter: RowConverter,
    updates: Updates,
    /// Each row's bytes, under a number that gives its place in the order.
    rows: BTreeMap<u64, Arc<[u8]>>,
    /// The numbers of each row's copies.
    numbers: HashMap<Arc<[u8]>, VecDeque<u64>>,
    next_number: u64,
    /// The place of the row that a `-U` has just taken, for its `+U`.
    vacated: Option<u64>,
}

impl CurrentRows {
    pub(crate) fn new(columns: &[Field], updates: Updates) -> Result<Self> {
        Ok(Self {
            schema: arrow_schema(columns),
            converter: RowConverter::new(
                columns.iter().map(|column| SortField::new(column.ty.to_arrow())).collect(),
            )?,
            updates,
            rows: BTreeMap::new(),
            numbers: HashMap::new(),
            next_number: 0,
            vacated: None,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// As in Flink, the retraction of a row that is not there does nothing.
    pub(crate) fn apply(&mut self, changes: &ChangeBatch) -> Result<()> {
        for (index, row) in self.converter.convert_columns(changes.rows().columns())?.iter().enumerate() {
            let kind = changes.kind(index);
            let vacated = self.vacated.take();
            if kind.is_retraction() {
                self.vacated = self.remove(row.data());
                continue;
            }
            let number = match vacated {
                Some(number) if kind == RowKind::UpdateAfter && self.updates == Updates::InPlace => number,
                _ => self.next_number,
            };
            self.next_number += 1;
            let bytes: Arc<[u8]> = row.data().into();
            self.numbers.entry(bytes.clone()).or_default().push_back(number);
            self.rows.insert(number, bytes);
        }
        Ok(())
    }

    /// The rows in their order, in batches of up to `size`.
    pub(crate) fn batches(&self, size: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let parser = self.converter.parser();
        let mut rows = self.rows.values();
        (0..self.len()).step_by(size).map(move |start| {
            let columns =
                self.converter.convert_rows(rows.by_ref().take(size).map(|bytes| parser.parse(bytes)))?;
            record_batch(self.schema.clone(), columns, size.min(self.len() - start))
        })
    }

    fn remove(&mut self, row: &[u8]) -> Option<u64> {
        let copies = self.numbers.get_mut(row)?;
        let number = copies.pop_front()?;
        if copies.is_empty() {
            self.numbers.remove(row);
        }
        self.rows.remove(&number);
        Some(number)
    }
}
