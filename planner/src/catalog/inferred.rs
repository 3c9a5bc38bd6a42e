//! Giving a table the physical columns that it does not declare.

use std::sync::Arc;

use sqlparser::ast::Ident;
use tamias_runtime::Result;
use tamias_runtime::connector::InferredSchema;
use tamias_runtime::internal::graph::InferredTable;

use super::TableDefinition;
use crate::limits::check_types;
use crate::parser::{ColumnDef, PrimaryKey, TableElement, parse_type};

impl TableDefinition {
    /// The physical columns and the keys that it has now.
    pub(crate) fn schema(&self) -> InferredSchema {
        let mut schema = InferredSchema::new(self.physical_fields());
        schema.primary_key = self.key_names();
        schema.partition_keys = self.partition_names();
        schema
    }

    /// This table with the columns of `inferred` in place of any physical ones, and before the others. What it declares comes
    /// first: a computed or metadata column hides an inferred one of its name, and its keys are kept.
    pub(crate) fn with_inferred(&self, inferred: Arc<InferredTable>) -> Result<Self> {
        let (former, declared): (Vec<_>, Vec<_>) =
            self.columns.iter().partition(|column| column.is_physical());
        let is_hidden = |name: &String| declared.iter().any(|column| column.name.value == *name);
        let mut table = Self { columns: Vec::new(), ..self.clone() };
        for column in inferred.columns.iter().filter(|column| !is_hidden(&column.name)) {
            let ty = parse_type(&column.data_type)
                .map_err(|error| error.context(format!("in the column `{}`", column.name)))?;
            let mut physical = ColumnDef::physical(&column.name, ty);
            let known = former.iter().find(|known| known.name.value == column.name);
            physical.comment = known.and_then(|known| known.comment.clone());
            table.add(TableElement::Column(physical, None))?;
        }
        for column in &declared {
            table.add(TableElement::Column((*column).clone(), None))?;
        }
        if table.primary_key.is_none() && !inferred.primary_key.is_empty() {
            let columns = inferred.primary_key.iter().map(Ident::new).collect();
            table.primary_key = Some(PrimaryKey { name: None, columns });
        }
        if table.partition_keys.is_empty() {
            table.partition_keys = inferred.partition_keys.iter().map(Ident::new).collect();
        }
        check_types(table.columns.iter().filter_map(ColumnDef::stored_type).map(|ty| &ty.kind))?;
        table.inferred = Some(inferred);
        table.validated()
    }
}
