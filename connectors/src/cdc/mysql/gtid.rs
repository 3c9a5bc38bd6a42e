//! Global transaction identifiers, by which a position means the same on a server and on its replicas.
//!
//! MySQL numbers the transactions of each server, and a set of them may have gaps: `3e11fa47-..:1-5:7`. MariaDB numbers
//! those of each domain, and a position is the last of each: `0-1-100`, for the domain 0 and the server 1.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Gtid {
    /// A server's UUID, perhaps with `:` and a tag; or for MariaDB, `domain-server`.
    pub(super) origin: Arc<str>,
    pub(super) number: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Gtids(Vec<Numbers>);

/// The transactions of one origin. Of MariaDB's origins in one domain, the one that has written last comes last.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Numbers {
    origin: Arc<str>,
    /// They are in order, and no two touch.
    ranges: Vec<RangeInclusive<u64>>,
}

impl Gtids {
    pub(super) fn contains(&self, gtid: &Gtid) -> bool {
        self.ranges(&gtid.origin).iter().any(|range| range.contains(&gtid.number))
    }

    pub(super) fn add(&mut self, gtid: &Gtid) {
        let first = if domain(&gtid.origin).is_some() { 0 } else { gtid.number };
        self.add_range(&gtid.origin, first..=gtid.number);
    }

    pub(super) fn add_range(&mut self, origin: &Arc<str>, range: RangeInclusive<u64>) {
        let known = self.0.iter().rposition(|numbers| numbers.origin == *origin);
        let mut numbers = match known {
            Some(index) => self.0.remove(index),
            None => Numbers { origin: origin.clone(), ranges: Vec::new() },
        };
        let ranges = &mut numbers.ranges;
        let from = ranges.partition_point(|own| own.end().saturating_add(1) < *range.start());
        let to = ranges.partition_point(|own| *own.start() <= range.end().saturating_add(1));
        let merged =
            ranges.drain(from..to).fold(range, |a, b| *a.start().min(b.start())..=*a.end().max(b.end()));
        ranges.insert(from, merged);
        self.0.push(numbers);
    }

    /// MySQL's transactions that are in this set and not in `other`.
    pub(super) fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for Numbers { origin, ranges } in &self.0 {
            for range in ranges {
                let mut next = Some(*range.start());
                for hole in other.ranges(origin).iter().filter(|hole| hole.start() <= range.end()) {
                    if let Some(start) = next.filter(|start| start < hole.start()) {
                        rest.add_range(origin, start..=hole.start() - 1);
                    }
                    next = next.zip(hole.end().checked_add(1)).map(|(start, after)| start.max(after));
                }
                if let Some(start) = next.filter(|start| start <= range.end()) {
                    rest.add_range(origin, start..=*range.end());
                }
            }
        }
        rest
    }

    /// A position that is after neither this one nor `other`.
    pub(super) fn earlier(&self, other: &Self) -> Self {
        if self.0.iter().all(|numbers| domain(&numbers.origin).is_none()) {
            return self.without(&self.without(other));
        }
        let mut earlier = Self::default();
        let others = other.last_of_each_domain();
        for own in self.last_of_each_domain() {
            if let Some(theirs) = others.iter().find(|theirs| domain(&theirs.origin) == domain(&own.origin)) {
                earlier.add(if other.contains(&own) || own.number < theirs.number { &own } else { theirs });
            }
        }
        earlier
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The position as MariaDB wants it from a replica.
    pub(super) fn to_connect_state(&self) -> String {
        self.last_of_each_domain().iter().map(|gtid| format!("{}-{}", gtid.origin, gtid.number)).join(",")
    }

    /// The text of each origin's transactions.
    pub(super) fn parts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|Numbers { origin, ranges }| match (domain(origin), ranges.last()) {
            (Some(_), Some(last)) => format!("{origin}-{}", last.end()),
            _ => format!(
                "{origin}:{}",
                ranges.iter().map(|range| format!("{}-{}", range.start(), range.end())).join(":")
            ),
        })
    }

    fn last_of_each_domain(&self) -> Vec<Gtid> {
        let latest = self.0.iter().rev().unique_by(|numbers| domain(&numbers.origin));
        latest
            .filter_map(|own| Some(Gtid { origin: own.origin.clone(), number: *own.ranges.last()?.end() }))
            .collect()
    }

    fn ranges(&self, origin: &str) -> &[RangeInclusive<u64>] {
        self.0.iter().rfind(|numbers| *numbers.origin == *origin).map_or(&[], |numbers| &numbers.ranges)
    }

    fn add_text(&mut self, text: &str) -> Option<()> {
        let Some((server, rest)) = text.split_once(':') else {
            let (domain, server, number) = text.split('-').map(str::parse::<u64>).collect_tuple()?;
            self.add(&Gtid {
                origin: format!("{}-{}", domain.ok()?, server.ok()?).into(),
                number: number.ok()?,
            });
            return Some(());
        };
        let server = uuid::Uuid::try_parse(server).ok()?;
        let mut origin = server.to_string().into();
        for part in rest.split(':') {
            if part.starts_with(|c: char| c.is_ascii_digit()) {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let range = first.parse().ok()?..=last.parse().ok()?;
                self.add_range(
                    &origin,
                    Some(range).filter(|range| !range.is_empty() && *range.end() < u64::MAX)?,
                );
            } else if !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                origin = format!("{server}:{}", part.to_lowercase()).into();
            } else {
                return None;
            }
        }
        Some(())
    }
}

/// The domain of an origin of MariaDB's.
fn domain(origin: &str) -> Option<&str> {
    origin.split_once('-').filter(|(_, server)| !server.contains('-')).map(|(domain, _)| domain)
}

impl FromStr for Gtids {
    type Err = String;

    /// The error says what was expected.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut gtids = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            gtids
                .add_text(part)
                .ok_or("a set of GTIDs, such as '24da1670-c0c1-11e8-8442-00059a3c7b00:1-19' or '0-1-19'")?;
        }
        Ok(gtids)
    }
}

impl Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().join(","))
    }
}

impl TryFrom<String> for Gtids {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Gtids> for String {
    fn from(gtids: Gtids) -> Self {
        gtids.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn gtids(text: &str) -> Gtids {
        text.replace('S', SERVER).parse().unwrap()
    }

    #[test]
    fn the_text_of_a_set_has_its_tags_and_no_ranges_that_touch() {
        let set = gtids("S:4-5:1-3:9:Nightly:2,\nS:7");
        assert_eq!(set.to_string().replace(SERVER, "S"), "S:nightly:2-2,S:1-5:7-7:9-9");
        assert_eq!(set.to_string().parse(), Ok(set));
        for text in ["S:5-3", "S:", "x:1", "0-1", "0-1-x", "S:1-18446744073709551615"] {
            assert!(text.replace('S', SERVER).parse::<Gtids>().is_err(), "{text}");
        }
    }

    #[test]
    fn mariadb_resumes_from_the_last_transaction_of_each_domain() {
        let mut position = gtids("0-1-100,1-1-7");
        position.add(&Gtid { origin: "0-2".into(), number: 101 });
        assert_eq!(position.to_connect_state(), "0-2-101,1-1-7");
        assert!(position.contains(&Gtid { origin: "0-1".into(), number: 99 }));
        assert!(!position.contains(&Gtid { origin: "0-3".into(), number: 99 }));
        assert_eq!(position.earlier(&gtids("0-1-98,1-1-9")).to_connect_state(), "1-1-7,0-1-98");
    }

    proptest! {
        #![proptest_config(crate::tests::support::seeded(200))]

        #[test]
        fn sets_of_mysql_behave_as_sets_of_numbers(a in prop::collection::vec(1..30_u64, 0..25), b in prop::collection::vec(1..30_u64, 0..25)) {
            let gtid = |number| Gtid { origin: SERVER.into(), number };
            let set = |numbers: &[u64]| {
                let mut set = Gtids::default();
                numbers.iter().for_each(|number| set.add(&gtid(*number)));
                set
            };
            let members = |set: Gtids| (0..32).filter(|number| set.contains(&gtid(*number))).collect::<BTreeSet<_>>();
            let [left, right] = [&a, &b].map(|numbers| numbers.iter().copied().collect::<BTreeSet<_>>());
            prop_assert_eq!(members(set(&a).without(&set(&b))), &left - &right);
            prop_assert_eq!(members(set(&a).earlier(&set(&b))), &left & &right);
        }
    }
}
