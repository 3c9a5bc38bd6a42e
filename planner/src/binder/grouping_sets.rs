//! `GROUPING SETS`, `ROLLUP` and `CUBE`, spelled out as a list of sets.

use itertools::Itertools;
use sqlparser::ast;
use tamias_runtime::Result;

use crate::limits::GROUPING_SETS;
use crate::parser::expr::span_of;

/// The sets of keys that the items of a `GROUP BY` stand for: every choice of one set from each item.
pub(super) fn grouping_sets(items: &[ast::Expr]) -> Result<Vec<Vec<&ast::Expr>>> {
    let mut sets = vec![Vec::new()];
    for item in items {
        let own = sets_of(item).take(GROUPING_SETS.max + 1).collect_vec();
        GROUPING_SETS.check(sets.len() * own.len()).map_err(|error| error.at(span_of(item)))?;
        sets = sets
            .iter()
            .cartesian_product(&own)
            .map(|(before, own)| [before.as_slice(), own].concat())
            .collect();
    }
    Ok(sets)
}

fn sets_of(item: &ast::Expr) -> Box<dyn Iterator<Item = Vec<&ast::Expr>> + '_> {
    match item {
        ast::Expr::Tuple(keys) => Box::new(std::iter::once(keys.iter().collect())),
        ast::Expr::GroupingSets(sets) => Box::new(sets.iter().flat_map(|set| match set.as_slice() {
            [nested] => sets_of(nested),
            keys => Box::new(std::iter::once(keys.iter().collect())),
        })),
        ast::Expr::Rollup(parts) => {
            Box::new((0..=parts.len()).rev().map(|kept| parts[..kept].iter().flatten().collect()))
        }
        ast::Expr::Cube(parts) => {
            let choices = parts.iter().map(|part| [Some(part), None]).multi_cartesian_product();
            Box::new(choices.map(|chosen| chosen.into_iter().flatten().flatten().collect()))
        }
        key => Box::new(std::iter::once(vec![key])),
    }
}
