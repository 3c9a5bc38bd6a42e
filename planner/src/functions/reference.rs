//! The entries as tests, and as the reference page.

use itertools::Itertools;

use super::registry::BUILT_INS;
use crate::expr::testing::Table;

#[test]
fn every_example_gives_the_value_that_it_shows() {
    Table::new().check(&BUILT_INS.entries.iter().flat_map(|entry| entry.examples.clone()).collect_vec());
}
