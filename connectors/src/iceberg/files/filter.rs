//! Which manifests, files and row groups a query can do without.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::gt;
use arrow::datatypes::TimestampMicrosecondType;
use iceberg::spec::{ManifestFile, NestedField, PrimitiveType, TableMetadata, Transform};
use parquet::file::metadata::RowGroupMetaData;
use tamias_runtime::connector::{Comparison, Condition};
use tamias_runtime::types::{Field, TypeKind};

use super::conform::Matching;
use super::metrics::add_metrics;
use crate::iceberg::model::data_file::DataFile;
use crate::iceberg::model::partition::{Partition, TypedSpec, transform};
use crate::iceberg::model::types::{arrow_field, sql_type};
use crate::iceberg::model::value::Value;
use crate::iceberg::options::write::Metrics;

/// Each value of a list is compared with every file, so a longer list is not looked at.
const MAX_LISTED_VALUES: usize = 256;

/// A query's conditions, bound to a table. What it cannot judge counts as a match.
#[derive(Debug)]
pub(crate) enum Filter {
    All(Vec<Self>),
    Any(Vec<Self>),
    Column(Box<ColumnTest>),
}

#[derive(Debug)]
pub(crate) struct ColumnTest {
    field_id: i32,
    ty: PrimitiveType,
    test: Test,
    /// What follows from it for each partition field that is made from the column.
    projections: Vec<Projection>,
}

#[derive(Debug)]
struct Projection {
    spec_id: i32,
    /// The field's place in its spec.
    index: usize,
    ty: PrimitiveType,
    test: Test,
}

#[derive(Debug, Clone)]
enum Test {
    IsNull,
    IsNotNull,
    Compare(Comparison, Value),
}

/// What is known of some values.
struct Range<'a> {
    least: Option<&'a Value>,
    greatest: Option<&'a Value>,
    may_have_null: bool,
    may_have_value: bool,
}

impl Filter {
    pub(crate) const EVERYTHING: Self = Self::All(Vec::new());

    /// `columns` are those of the table as the query has them.
    pub(crate) fn new(conditions: &[Condition], columns: &[Field], metadata: &TableMetadata) -> Self {
        let binder = Binder { columns, metadata };
        Self::All(conditions.iter().filter_map(|condition| binder.bind(condition)).collect())
    }

    pub(crate) fn may_match_manifest(&self, manifest: &ManifestFile) -> bool {
        self.holds(&|column| {
            column.projections_of(manifest.partition_spec_id).all(|projection| {
                let Some(summary) = manifest.partitions.as_ref().and_then(|all| all.get(projection.index))
                else {
                    return true;
                };
                let [least, greatest] = [&summary.lower_bound, &summary.upper_bound]
                    .map(|bound| Some(Value(bound.as_ref()?.to_vec())));
                let range = Range {
                    least: least.as_ref(),
                    greatest: greatest.as_ref(),
                    may_have_null: summary.contains_null,
                    may_have_value: true,
                };
                projection.test.may_hold(&range, &projection.ty)
            })
        })
    }

    pub(crate) fn may_match_partition(&self, partition: &Partition) -> bool {
        self.holds(&|column| column.may_hold_in_partition(partition))
    }

    pub(crate) fn may_match_file(&self, file: &DataFile) -> bool {
        self.holds(&|column| {
            column.may_hold_in_partition(&file.partition) && column.may_hold_by_metrics(file)
        })
    }

    pub(super) fn may_match_group(&self, group: &RowGroupMetaData) -> bool {
        self.holds(&|column| {
            let mut described = DataFile::default();
            let describe = |id| (id == column.field_id).then(|| (column.ty.clone(), Metrics::Bounds));
            add_metrics(&mut described, std::slice::from_ref(group), describe);
            column.may_hold_by_metrics(&described)
        })
    }

    fn holds(&self, may_hold: &dyn Fn(&ColumnTest) -> bool) -> bool {
        match self {
            Self::All(filters) => filters.iter().all(|filter| filter.holds(may_hold)),
            Self::Any(filters) => filters.iter().any(|filter| filter.holds(may_hold)),
            Self::Column(column) => may_hold(column),
        }
    }
}

impl ColumnTest {
    fn projections_of(&self, spec_id: i32) -> impl Iterator<Item = &Projection> {
        self.projections.iter().filter(move |projection| projection.spec_id == spec_id)
    }

    fn may_hold_in_partition(&self, partition: &Partition) -> bool {
        self.projections_of(partition.spec_id).all(|projection| {
            let value = partition.values[projection.index].as_ref();
            let range = Range {
                least: value,
                greatest: value,
                may_have_null: value.is_none(),
                may_have_value: value.is_some(),
            };
            projection.test.may_hold(&range, &projection.ty)
        })
    }

    fn may_hold_by_metrics(&self, file: &DataFile) -> bool {
        let nulls = file.null_counts.get(self.field_id);
        let range = Range {
            least: file.lower_bounds.get(self.field_id),
            greatest: file.upper_bounds.get(self.field_id),
            may_have_null: nulls != Some(&0),
            may_have_value: nulls.is_none() || nulls != file.value_counts.get(self.field_id),
        };
        self.test.may_hold(&range, &self.ty)
    }
}

impl Test {
    fn may_hold(&self, range: &Range<'_>, ty: &PrimitiveType) -> bool {
        let Self::Compare(comparison, constant) = self else {
            return if matches!(self, Self::IsNull) { range.may_have_null } else { range.may_have_value };
        };
        // Iceberg's own library takes the halves of a UUID for signed numbers, and others do not.
        if *ty == PrimitiveType::Uuid && range.least != range.greatest {
            return range.may_have_value;
        }
        let may_be = |bound: Option<&Value>, wanted: fn(Ordering) -> bool| {
            bound.and_then(|bound| bound.compare(constant, ty)).is_none_or(wanted)
        };
        range.may_have_value
            && match comparison {
                Comparison::Less => may_be(range.least, Ordering::is_lt),
                Comparison::LessOrEqual => may_be(range.least, Ordering::is_le),
                Comparison::Greater => may_be(range.greatest, Ordering::is_gt),
                Comparison::GreaterOrEqual => may_be(range.greatest, Ordering::is_ge),
                Comparison::Equal => {
                    may_be(range.least, Ordering::is_le) && may_be(range.greatest, Ordering::is_ge)
                }
                _ => true,
            }
    }
}

struct Binder<'a> {
    columns: &'a [Field],
    metadata: &'a TableMetadata,
}

impl Binder<'_> {
    /// `None` for a condition that cannot be judged.
    fn bind(&self, condition: &Condition) -> Option<Filter> {
        match condition {
            Condition::And(parts) => {
                Some(Filter::All(parts.iter().filter_map(|part| self.bind(part)).collect()))
            }
            Condition::Or(parts) => {
                parts.iter().map(|part| self.bind(part)).collect::<Option<_>>().map(Filter::Any)
            }
            Condition::IsNull(name) => self.column_test(self.field(name)?, Test::IsNull, None),
            Condition::IsNotNull(name) => self.column_test(self.field(name)?, Test::IsNotNull, None),
            Condition::Compare(name, comparison, constant) => self.comparison(name, *comparison, constant),
            Condition::In(name, constants) if constants.len() <= MAX_LISTED_VALUES => {
                let equal = |index| self.comparison(name, Comparison::Equal, &constants.slice(index, 1));
                (0..constants.len()).map(equal).collect::<Option<_>>().map(Filter::Any)
            }
            _ => None,
        }
    }

    fn field(&self, name: &str) -> Option<&NestedField> {
        self.metadata.current_schema().as_struct().field_by_name(name).map(Arc::as_ref)
    }

    fn comparison(&self, name: &str, comparison: Comparison, constant: &ArrayRef) -> Option<Filter> {
        let field = self.field(name)?;
        let stored = Matching::ByName.conform(constant, arrow_field(field).ok()?.data_type()).ok()?;
        // A constant that had to be rounded is no bound.
        if *cast(&stored, constant.data_type()).ok()? != **constant {
            return None;
        }
        let compare = |comparison, constant: &ArrayRef| {
            self.column_test(field, Test::Compare(comparison, Value::of(constant, 0).ok()??), Some(constant))
        };
        let declared = &self.columns.iter().find(|column| column.name == name)?.ty.kind;
        match (declared, &sql_type(field, 0).ok()?.kind) {
            // The bounds of floats leave NaN out, and a time is read without its last digits.
            (_, TypeKind::Float | TypeKind::Double | TypeKind::Time(_)) => None,
            // The query sees the stored values rounded down, by less than a second.
            (TypeKind::Timestamp(..6), TypeKind::Timestamp(_))
            | (TypeKind::TimestampLtz(..6), TypeKind::TimestampLtz(_)) => {
                let micros = stored.as_primitive::<TimestampMicrosecondType>();
                let later: ArrayRef =
                    Arc::new(micros.unary::<_, TimestampMicrosecondType>(|n| n.saturating_add(1_000_000)));
                let below = || compare(Comparison::Less, &later);
                match comparison {
                    Comparison::Less | Comparison::LessOrEqual => below(),
                    Comparison::Equal => {
                        Some(Filter::All(vec![compare(Comparison::GreaterOrEqual, &stored)?, below()?]))
                    }
                    _ => compare(comparison, &stored),
                }
            }
            (declared, own) if declared == own => compare(comparison, &stored),
            (declared, own)
                if (declared.is_integer() && own.is_integer())
                    || (declared.is_string() && own.is_string()) =>
            {
                compare(comparison, &stored)
            }
            _ => None,
        }
    }

    /// `constant` is what a comparison compares with, as an array.
    fn column_test(&self, field: &NestedField, test: Test, constant: Option<&ArrayRef>) -> Option<Filter> {
        let ty = field.field_type.as_primitive_type()?.clone();
        let mut projections = Vec::new();
        for spec in self.metadata.partition_specs_iter() {
            let TypedSpec { types, .. } = TypedSpec::of(self.metadata, spec.spec_id()).ok()?;
            for (index, (made, ty)) in spec.fields().iter().zip(types).enumerate() {
                if made.source_id == field.id
                    && let Some(test) = project(&test, constant, made.transform)
                {
                    projections.push(Projection { spec_id: spec.spec_id(), index, ty, test });
                }
            }
        }
        Some(Filter::Column(Box::new(ColumnTest { field_id: field.id, ty, test, projections })))
    }
}

/// What a partition's value passes if any of its rows passes `test`.
fn project(test: &Test, constant: Option<&ArrayRef>, by: Transform) -> Option<Test> {
    let comparison = match (by, test) {
        (Transform::Void | Transform::Unknown, _) => return None,
        (Transform::Identity, _) | (_, Test::IsNull | Test::IsNotNull) => return Some(test.clone()),
        (_, Test::Compare(Comparison::Equal, _)) => Comparison::Equal,
        (Transform::Bucket(_), _) => return None,
        (_, Test::Compare(Comparison::Less | Comparison::LessOrEqual, _)) => Comparison::LessOrEqual,
        (_, Test::Compare(Comparison::Greater | Comparison::GreaterOrEqual, _)) => Comparison::GreaterOrEqual,
        _ => return None,
    };
    let made = transform(constant?, by).ok()?;
    // Truncating one of the least numbers wraps around.
    if matches!(by, Transform::Truncate(_)) && gt(&made, constant?).ok()?.value(0) {
        return None;
    }
    Some(Test::Compare(comparison, Value::of(&made, 0).ok()??))
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;

    use super::*;

    #[test]
    fn a_bound_that_wraps_around_when_it_is_truncated_rules_no_partition_out() {
        let projected = |least: i32| {
            let constant: ArrayRef = Arc::new(Int32Array::from(vec![least]));
            let test = Test::Compare(Comparison::GreaterOrEqual, Value(least.to_le_bytes().into()));
            project(&test, Some(&constant), Transform::Truncate(10))
        };
        assert!(projected(i32::MIN + 1).is_none() && projected(i32::MIN + 10).is_some());
    }

    #[test]
    fn only_a_single_uuid_rules_others_out() {
        let [low, high] = [0x10, 0xf0].map(|byte| Value(vec![byte; 16]));
        let may_have_low = |least, greatest| {
            let range = Range { least, greatest, may_have_null: false, may_have_value: true };
            Test::Compare(Comparison::Equal, low.clone()).may_hold(&range, &PrimitiveType::Uuid)
        };
        assert!(may_have_low(Some(&high), Some(&low)) && !may_have_low(Some(&high), Some(&high)));
    }
}
