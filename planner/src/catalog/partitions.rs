//! The partitions that `ALTER TABLE` has listed for a table. As in Flink, they are the catalog's notes, and no connector reads them.

use itertools::Itertools;
use tamias_runtime::catalog::CatalogPartition;
use tamias_runtime::{Error, Result};

use super::TableDefinition;

impl TableDefinition {
    pub(super) fn add_partition(&mut self, partition: &CatalogPartition, is_conditional: bool) -> Result<()> {
        let partition = self.complete(partition)?;
        if !self.partitions.iter().any(|known| known.values == partition.values) {
            self.partitions.push(partition);
        } else if !is_conditional {
            return Err(Error::invalid_query(format!(
                "the partition `{}` already exists",
                name_of(&partition)
            )));
        }
        Ok(())
    }

    pub(super) fn drop_partition(
        &mut self,
        partition: &CatalogPartition,
        is_conditional: bool,
    ) -> Result<()> {
        let partition = self.complete(partition)?;
        match self.partitions.iter().position(|known| known.values == partition.values) {
            Some(position) => drop(self.partitions.remove(position)),
            None if is_conditional => {}
            None => {
                return Err(Error::invalid_query(format!("there is no partition `{}`", name_of(&partition))));
            }
        }
        Ok(())
    }

    /// The names of the partitions that have all the values of `among`.
    pub(crate) fn partition_paths(&self, among: &CatalogPartition) -> Result<Vec<String>> {
        self.check_keys(among)?;
        let has_all =
            |partition: &&CatalogPartition| among.values.iter().all(|value| partition.values.contains(value));
        Ok(self.partitions.iter().filter(has_all).map(name_of).collect())
    }

    /// Whether an Iceberg catalog has given this definition, or the one that it is `LIKE`. Such a table's rows go with it.
    pub(crate) fn is_of_iceberg_catalog(&self) -> bool {
        let options = &self.properties.options;
        options.text("connector") == Some("iceberg") && options.text("src-catalog").is_some()
    }

    /// `partition`, which must have a value for each key, with those in the order of `PARTITIONED BY`.
    fn complete(&self, partition: &CatalogPartition) -> Result<CatalogPartition> {
        self.check_keys(partition)?;
        let value_of = |key: String| {
            let found = partition.values.iter().find(|(own, _)| *own == key);
            found
                .cloned()
                .ok_or_else(|| Error::invalid_query(format!("the partition needs a value for `{key}`")))
        };
        let mut complete = partition.clone();
        complete.values = self.partition_names().into_iter().map(value_of).try_collect()?;
        Ok(complete)
    }

    fn check_keys(&self, partition: &CatalogPartition) -> Result<()> {
        if self.is_of_iceberg_catalog() {
            return Err(Error::unsupported("listing, adding or dropping the partitions of an Iceberg table")
                .help("they follow from its rows: SELECT DISTINCT lists them, and INSERT OVERWRITE replaces them"));
        }
        let keys = self.partition_names();
        if keys.is_empty() {
            return Err(Error::invalid_query("the table is not partitioned"));
        }
        match partition.values.iter().find(|(key, _)| !keys.contains(key)) {
            Some((key, _)) => {
                Err(Error::invalid_query(format!("the table is not partitioned by `{key}`"))
                    .suggest(key, &keys))
            }
            None => Ok(()),
        }
    }
}

fn name_of(partition: &CatalogPartition) -> String {
    partition.values.iter().map(|(key, value)| format!("{key}={value}")).join("/")
}
