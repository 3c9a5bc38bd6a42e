//! How saved columns become those that an edited query needs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_physical_expr::PhysicalExprRef;

use crate::Result;
use crate::data::columns::evaluate;
use crate::data::relayout;

/// How a query differs from the one that saved its state.
#[derive(Clone, Default)]
pub(crate) struct Edit {
    /// For each input, how its columns come from the saved ones. `None` means that nothing has changed.
    pub(crate) columns: [Option<Selection>; 2],
    /// The same for the states of the aggregates.
    pub(crate) aggregates: Option<Selection>,
    /// Whether a key or a column may have a wider type than it was saved in.
    pub(crate) widens: bool,
}

/// Columns that are made from a list of saved ones.
#[derive(Clone)]
pub(crate) struct Selection {
    /// The number of columns that were saved.
    pub(crate) saved: usize,
    pub(crate) picks: Vec<Pick>,
}

/// Where one column comes from.
#[derive(Clone)]
pub(crate) enum Pick {
    /// The saved column at this position.
    Saved(usize),
    /// The saved state of an aggregate, which a cast would not bring into a wider type.
    Converted(usize, Conversion),
    /// The one value of this array.
    Constant(ArrayRef),
    /// An expression, with the position, the type and the source of each column that it reads.
    Computed(PhysicalExprRef, Vec<(usize, DataType, Pick)>),
}

pub(crate) type Conversion = Arc<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

impl Edit {
    pub(crate) fn changes_nothing(&self) -> bool {
        self.columns.iter().all(Option::is_none) && self.aggregates.is_none()
    }
}

impl Selection {
    /// All of `saved` columns, as they are.
    pub(crate) fn all(saved: usize) -> Self {
        Self { saved, picks: (0..saved).map(Pick::Saved).collect() }
    }

    /// Selects among the last `saved` of `columns`, which have `len` rows, and keeps all before those. If there are fewer columns
    /// than that, they are not the saved list, and are returned unchanged.
    pub(crate) fn apply(&self, columns: &[ArrayRef], len: usize) -> Result<Vec<ArrayRef>> {
        let Some(first) = columns.len().checked_sub(self.saved) else { return Ok(columns.to_vec()) };
        let (kept, saved) = columns.split_at(first);
        kept.iter().cloned().map(Ok).chain(self.picks.iter().map(|pick| pick.column(saved, len))).collect()
    }

    /// The same selection among the results of aggregates, rather than among their states.
    pub(crate) fn of_results(&self) -> Self {
        let plain = |pick: &Pick| match pick {
            Pick::Converted(position, _) => Pick::Saved(*position),
            other => other.clone(),
        };
        Self { saved: self.saved, picks: self.picks.iter().map(plain).collect() }
    }
}

impl Pick {
    /// Its values for `len` rows of the `saved` columns.
    pub(crate) fn column(&self, saved: &[ArrayRef], len: usize) -> Result<ArrayRef> {
        match self {
            Self::Saved(position) => Ok(saved[*position].clone()),
            Self::Converted(position, convert) => convert(&saved[*position]),
            Self::Constant(value) => Ok(take(value, &UInt32Array::from_value(0, len), None)?),
            Self::Computed(expr, inputs) => {
                let width = inputs.iter().map(|(position, ..)| position + 1).max().unwrap_or(0);
                let unread: ArrayRef = Arc::new(NullArray::new(len));
                let mut columns = vec![unread; width];
                for (position, data_type, pick) in inputs {
                    columns[*position] = relayout(&pick.column(saved, len)?, data_type)?;
                }
                let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
                let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
                let options = RecordBatchOptions::new().with_row_count(Some(len));
                evaluate(expr, &RecordBatch::try_new_with_options(schema, columns, &options)?)
            }
        }
    }
}
