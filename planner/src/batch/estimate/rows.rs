//! An estimate of some rows, and what projections, filters and joins make of it.
//!
//! Columns are taken to be independent, and their values to be spread evenly. An equality between two tables is taken to follow a
//! foreign key, to the side that can have fewer values.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use datafusion_expr::{Expr, JoinType};
use itertools::Itertools;
use tamias_runtime::types::TypeKind;

use super::selectivity::selectivity;
use crate::logical::JoinCondition;

#[derive(Debug, Clone)]
pub(in crate::batch) struct Estimate {
    /// It is at least one.
    pub(in crate::batch) rows: f64,
    /// What is known of some columns, by label. Any other may differ in each row.
    columns: HashMap<String, Values>,
}

/// The values of one column.
#[derive(Debug, Clone, Copy)]
pub(super) struct Values {
    /// How many different ones these rows have at most.
    pub(super) distinct: f64,
    /// How many different ones its table has at most, and how many rows.
    domain: f64,
    table_rows: f64,
    /// The least and the greatest.
    pub(super) range: Option<[f64; 2]>,
}

impl Values {
    pub(super) fn of_table(rows: f64, kind: &TypeKind, range: Option<&RangeInclusive<f64>>) -> Self {
        let range = range.filter(|range| !range.is_empty()).map(|range| [*range.start(), *range.end()]);
        let domain = match range {
            Some([least, greatest]) if kind.is_integer() || *kind == TypeKind::Date => {
                rows.min(greatest - least + 1.0)
            }
            _ => rows,
        };
        Self { distinct: domain, domain, table_rows: rows, range }
    }
}

impl Estimate {
    pub(super) fn new(rows: f64) -> Self {
        Self { rows: rows.max(1.0), columns: HashMap::new() }
    }

    pub(super) fn set(&mut self, label: String, values: Values) {
        self.columns.insert(label, values);
    }

    /// The values of `expr`. One that reads a single column has no more than that.
    pub(super) fn values(&self, expr: &Expr) -> Values {
        let column = expr.column_refs().into_iter().exactly_one().ok();
        match column.and_then(|column| self.columns.get(&column.name)) {
            Some(values) => Values {
                distinct: values.distinct.min(self.rows),
                range: if super::label_of(expr).is_some() { values.range } else { None },
                ..*values
            },
            None => Values { distinct: self.rows, domain: self.rows, table_rows: self.rows, range: None },
        }
    }

    /// How many different values the `keys` have together.
    pub(in crate::batch) fn distinct(&self, keys: &[Expr]) -> f64 {
        keys.iter().map(|key| self.values(key).distinct).product::<f64>().min(self.rows)
    }

    /// Notes that the columns with these `labels` will all be equal, so that each draws on the fewest values that any of them has.
    pub(in crate::batch) fn share_domain(estimates: &mut [Self], labels: &[String]) {
        let all = estimates
            .iter()
            .flat_map(|estimate| labels.iter().filter_map(|label| estimate.columns.get(label)));
        let domain = all.map(|values| values.domain).fold(f64::INFINITY, f64::min);
        for estimate in estimates {
            for label in labels {
                estimate.columns.entry(label.clone()).and_modify(|values| {
                    values.domain = domain;
                    values.distinct = values.distinct.min(domain);
                });
            }
        }
    }

    pub(super) fn with_rows(&self, rows: f64) -> Self {
        let rows = rows.max(1.0);
        let mut columns = self.columns.clone();
        columns.values_mut().for_each(|values| values.distinct = values.distinct.min(rows));
        Self { rows, columns }
    }

    /// The values of `exprs`, under the first of `labels`.
    pub(super) fn computing(&self, labels: Vec<String>, exprs: &[Expr]) -> Self {
        Self {
            rows: self.rows,
            columns: labels.into_iter().zip(exprs.iter().map(|expr| self.values(expr))).collect(),
        }
    }

    pub(super) fn filtered(&self, condition: &Expr) -> Self {
        self.with_rows(self.rows * selectivity(self, condition))
    }

    /// The inner join of these rows with those of `right`.
    pub(in crate::batch) fn joined(&self, right: &Self, condition: &JoinCondition<'_>) -> Self {
        let mut pairs = self.beside(right, self.rows * right.rows / self.common_domain(right, condition));
        for (own, other) in condition.keys[0].iter().zip(&condition.keys[1]) {
            let distinct = self.values(own).distinct.min(right.values(other).distinct);
            for label in [own, other].into_iter().filter_map(super::label_of) {
                pairs.columns.entry(label.to_owned()).and_modify(|values| values.distinct = distinct);
            }
        }
        condition.rest.iter().fold(pairs, |pairs, condition| pairs.filtered(condition))
    }

    /// A left, right or full join.
    pub(super) fn outer_joined(&self, right: &Self, condition: &JoinCondition<'_>, kind: JoinType) -> Self {
        let kept = match kind {
            JoinType::Left => self.rows,
            JoinType::Right => right.rows,
            _ => self.rows.max(right.rows),
        };
        self.beside(right, self.joined(right, condition).rows.max(kept))
    }

    /// How many of these rows have a match in `right`.
    pub(super) fn matched_rows(&self, right: &Self, condition: &JoinCondition<'_>) -> f64 {
        self.rows * (right.distinct(&condition.keys[1]) / self.common_domain(right, condition)).min(1.0)
    }

    /// So many `rows` with the columns of both.
    fn beside(&self, right: &Self, rows: f64) -> Self {
        let columns =
            self.columns.iter().chain(&right.columns).map(|(label, values)| (label.clone(), *values));
        Self { rows: rows.clamp(1.0, f64::MAX), columns: columns.collect() }
    }

    /// How many values the keys of a join can have on both sides, so that one pair of rows in so many matches.
    fn common_domain(&self, right: &Self, condition: &JoinCondition<'_>) -> f64 {
        let [own, others] = [(self, &condition.keys[0]), (right, &condition.keys[1])]
            .map(|(side, keys)| keys.iter().map(|key| side.values(key)).collect_vec());
        let product: f64 = own.iter().zip(&others).map(|(own, other)| own.domain.min(other.domain)).product();
        // Several keys together have no more values than a table that holds them has rows.
        let table_rows = |keys: &[Values]| keys.iter().map(|key| key.table_rows).fold(1.0, f64::max);
        product.min(table_rows(&own)).min(table_rows(&others))
    }
}
