//! What a footer tells of the values in a file: which row groups a query can do without, and estimates for its plan.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::RowGroupMetaData;
use tamias_runtime::connector::{Comparison, Condition, Statistics};
use tamias_runtime::time::TimeZone;
use tamias_runtime::types::{Field, TypeKind};

use crate::format::conform::{Importer, find_field};

/// Each value of a list is compared with every row group, so a longer list is not looked at.
const MAX_LISTED_VALUES: usize = 256;

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

/// The least and the greatest value that each of a table's columns has in each row group of a file.
pub(super) struct GroupBounds<'a> {
    footer: &'a ArrowReaderMetadata,
    columns: &'a [Field],
    zone: TimeZone,
}

impl<'a> GroupBounds<'a> {
    pub(super) fn new(footer: &'a ArrowReaderMetadata, columns: &'a [Field], zone: TimeZone) -> Self {
        Self { footer, columns, zone }
    }

    pub(super) fn statistics(&self) -> Statistics {
        let range = |column: &Field| {
            let held_as = match &column.ty.kind {
                TypeKind::Date => DataType::Int32,
                kind if kind.is_numeric() => DataType::Float64,
                _ => return None,
            };
            let numbers = |bounds: &ArrayRef| cast(&cast(bounds, &held_as).ok()?, &DataType::Float64).ok();
            let [least, greatest] = self.bounds(&column.name)?;
            let least = min(numbers(&least)?.as_primitive::<Float64Type>())?;
            let greatest = max(numbers(&greatest)?.as_primitive::<Float64Type>())?;
            Some((column.name.clone(), least..=greatest))
        };
        let rows = self.groups().iter().map(|group| group.num_rows().max(0).cast_unsigned());
        let mut statistics = Statistics::new(rows.fold(0, u64::saturating_add));
        statistics.ranges = self.columns.iter().filter_map(range).collect();
        statistics
    }

    /// For each row group, whether it may have a row that meets all `conditions`.
    pub(super) fn may_meet_all(&self, conditions: &[Condition]) -> BooleanBuffer {
        conditions.iter().fold(self.all_groups(), |groups, condition| &groups & &self.may_meet(condition))
    }

    fn may_meet(&self, condition: &Condition) -> BooleanBuffer {
        let none = || BooleanBuffer::new_unset(self.groups().len());
        let groups = match condition {
            Condition::And(conditions) => Some(self.may_meet_all(conditions)),
            Condition::Or(conditions) => {
                Some(conditions.iter().fold(none(), |groups, condition| &groups | &self.may_meet(condition)))
            }
            Condition::Compare(column, comparison, value) => {
                self.bounds(column).and_then(|bounds| may_compare(&bounds, *comparison, value))
            }
            Condition::In(column, values) if values.len() <= MAX_LISTED_VALUES => {
                self.bounds(column).and_then(|bounds| {
                    (0..values.len()).try_fold(none(), |groups, index| {
                        Some(&groups | &may_compare(&bounds, Comparison::Equal, &values.slice(index, 1))?)
                    })
                })
            }
            _ => None,
        };
        groups.unwrap_or_else(|| self.all_groups())
    }

    /// The least values of a column and its greatest, in the table's type. A bound that the file lacks is NULL.
    fn bounds(&self, name: &str) -> Option<[ArrayRef; 2]> {
        let kind = &self.columns.iter().find(|column| column.name == name)?.ty.kind;
        let schema = self.footer.schema();
        let held = schema.field(find_field(schema.fields(), name)?);
        let converter =
            StatisticsConverter::try_new(held.name(), schema, self.footer.parquet_schema()).ok()?;
        let leaf = converter.parquet_column_index()?;
        if !self.is_in_order(leaf, held.data_type(), kind) {
            return None;
        }
        let importer = Importer::new("", &[], self.zone);
        let least = importer.values(&converter.row_group_mins(self.groups()).ok()?, kind).ok()?;
        let greatest = importer.values(&converter.row_group_maxes(self.groups()).ok()?, kind).ok()?;
        Some([least, greatest])
    }

    /// Whether the order by which a writer found the bounds of `leaf` is that of its values as a column of `kind`.
    fn is_in_order(&self, leaf: usize, held: &DataType, kind: &TypeKind) -> bool {
        let physical_type = self.footer.parquet_schema().column(leaf).physical_type();
        let is_number = matches!(physical_type, PhysicalType::INT32 | PhysicalType::INT64);
        match (held, kind) {
            // The bounds of floats leave NaN out, and do not tell the zeros apart.
            (_, TypeKind::Float | TypeKind::Double) => false,
            // Old writers compared bytes as signed numbers.
            (DataType::Utf8, _) => {
                let mut statistics = self.groups().iter().filter_map(|group| group.column(leaf).statistics());
                statistics.all(|statistics| !statistics.is_min_max_deprecated())
            }
            // A wall clock is set back now and then.
            (DataType::Timestamp(_, Some(_)), TypeKind::Timestamp(_)) => {
                is_number && self.zone == TimeZone::UTC
            }
            (DataType::Timestamp(..) | DataType::Date32 | DataType::Decimal128(..), _) => is_number,
            _ => held.is_signed_integer(),
        }
    }

    fn groups(&self) -> &'a [RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    fn all_groups(&self) -> BooleanBuffer {
        BooleanBuffer::new_set(self.groups().len())
    }
}

/// For each pair of bounds, whether some value between them compares so with the one of `constant`.
fn may_compare(bounds: &[ArrayRef; 2], comparison: Comparison, constant: &ArrayRef) -> Option<BooleanBuffer> {
    let [least, greatest] = bounds;
    let (bound, compare): (_, Kernel) = match comparison {
        Comparison::Less => (least, cmp::lt),
        Comparison::LessOrEqual => (least, cmp::lt_eq),
        Comparison::Greater => (greatest, cmp::gt),
        Comparison::GreaterOrEqual => (greatest, cmp::gt_eq),
        Comparison::Equal => {
            let from_below = may_compare(bounds, Comparison::LessOrEqual, constant)?;
            return Some(&from_below & &may_compare(bounds, Comparison::GreaterOrEqual, constant)?);
        }
        _ => return None,
    };
    // The constant may have the coarser type, and a bound that is rounded is none.
    let converted = cast(bound, constant.data_type()).ok()?;
    if *cast(&converted, bound.data_type()).ok()? != **bound {
        return None;
    }
    let holds = compare(&converted, &Scalar::new(constant)).ok()?;
    Some(holds.iter().map(|holds| holds.unwrap_or(true)).collect())
}
