//! The `rest` catalog: a server that speaks Iceberg's REST protocol, and applies each commit itself.

mod auth;
mod client;

use std::sync::Arc;

use iceberg::{TableCreation, TableRequirement};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tamias_runtime::connector::CancelToken;
use tamias_runtime::options::Options;
use tamias_runtime::{Error, Result};
use ureq::http::Method;

use self::client::{Client, encoded, options_in};
use super::{Change, Outcome, Properties, TableCatalog, TableName, TableState};
use crate::iceberg::options::catalog::CatalogOptions;
use crate::iceberg::stores::Stores;

/// What stands between the levels of a namespace in a URL.
const LEVEL_SEPARATOR: &str = "%1F";

pub(super) struct RestCatalog {
    client: Client,
    options: CatalogOptions,
    cancel: Option<CancelToken>,
    /// The stores of the table that was loaded last, which serve again while the server gives the same keys.
    stores: Mutex<Option<Arc<Stores>>>,
}

impl RestCatalog {
    pub(super) fn new(uri: &str, options: &CatalogOptions, cancel: Option<&CancelToken>) -> Result<Self> {
        let client = Client::new(uri, options, cancel)?;
        Ok(Self { client, options: options.clone(), cancel: cancel.cloned(), stores: Mutex::default() })
    }

    fn levels<'a>(&'a self, database: &'a str) -> Vec<&'a str> {
        self.options.base_namespace.iter().map(String::as_str).chain([database]).collect()
    }

    fn database_path(&self, database: &str) -> String {
        format!("namespaces/{}", self.levels(database).into_iter().map(encoded).join(LEVEL_SEPARATOR))
    }

    fn table_path(&self, name: &TableName) -> String {
        format!("{}/tables/{}", self.database_path(&name.database), encoded(&name.table))
    }

    /// The entries of `member` in all pages of a listing. One of a namespace that does not exist has none.
    fn list(&self, path: &str, member: &str) -> Result<Vec<Json>> {
        let mut entries = Vec::new();
        let mut page_path = path.to_owned();
        while let Some(page) = self.client.get(&page_path)? {
            entries.extend(page[member].as_array().into_iter().flatten().cloned());
            let Some(token) = page["next-page-token"].as_str().filter(|token| !token.is_empty()) else {
                break;
            };
            let separator = if path.contains('?') { '&' } else { '?' };
            let next = format!("{path}{separator}pageToken={}", encoded(token));
            if next == std::mem::replace(&mut page_path, next.clone()) {
                return Err(Error::bad_data(format!(
                    "the catalog gives the same page of `{path}` again and again"
                )));
            }
        }
        Ok(entries)
    }

    /// The stores for a table that the server has described in `answer`, with any keys that it has lent for it.
    fn stores_for(&self, answer: &Json) -> Result<Arc<Stores>> {
        let mut given = self.client.settings()?;
        given.extend(options_in(&answer["config"]).iter());
        let location = answer["metadata"]["location"].as_str().unwrap_or_default();
        let prefix_of =
            |lent: &Json| lent["prefix"].as_str().unwrap_or_default().trim_end_matches('/').to_owned();
        let lent = answer["storage-credentials"].as_array().into_iter().flatten();
        if let Some(lent) = lent
            .filter(|lent| location.starts_with(&prefix_of(lent)))
            .max_by_key(|lent| prefix_of(lent).len())
        {
            given.extend(options_in(&lent["config"]).iter());
        }
        let options: Options = self.options.s3_options(&given)?;
        let mut last = self.stores.lock();
        match last.as_ref().filter(|stores| stores.options == options) {
            Some(stores) => Ok(stores.clone()),
            None => Ok(last.insert(Stores::new(options, self.cancel.as_ref())).clone()),
        }
    }
}

impl TableCatalog for RestCatalog {
    fn list_databases(&self) -> Result<Vec<String>> {
        let base = self.options.base_namespace.iter().map(|level| encoded(level)).join(LEVEL_SEPARATOR);
        let path =
            if base.is_empty() { "namespaces".to_owned() } else { format!("namespaces?parent={base}") };
        let last_level = |levels: &Json| Some(levels.as_array()?.last()?.as_str()?.to_owned());
        Ok(self.list(&path, "namespaces")?.iter().filter_map(last_level).sorted().collect())
    }

    fn database(&self, name: &str) -> Result<Option<Properties>> {
        let answer = self.client.get(&self.database_path(name))?;
        Ok(answer.map(|answer| Properties::deserialize(&answer["properties"]).unwrap_or_default()))
    }

    fn create_database(&self, name: &str, properties: Properties) -> Result<()> {
        let request = json!({ "namespace": self.levels(name), "properties": properties });
        self.client.change(Method::POST, "namespaces", Some(&request))
    }

    fn alter_database(&self, name: &str, updates: Properties, removals: Vec<String>) -> Result<()> {
        let request = json!({ "updates": updates, "removals": removals });
        self.client.change(Method::POST, &format!("{}/properties", self.database_path(name)), Some(&request))
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        self.client.change(Method::DELETE, &self.database_path(name), None)
    }

    fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let tables = self.list(&format!("{}/tables", self.database_path(database)), "identifiers")?;
        Ok(tables.iter().filter_map(|table| Some(table["name"].as_str()?.to_owned())).collect())
    }

    fn load(&self, name: &TableName, _known: Option<&TableState>) -> Result<Option<TableState>> {
        let Some(answer) = self.client.get(&self.table_path(name))? else { return Ok(None) };
        TableState::parse(&answer["metadata"], &name.to_string(), self.stores_for(&answer)?).map(Some)
    }

    fn create(&self, name: &TableName, mut creation: TableCreation) -> Result<()> {
        creation.properties.insert("format-version".to_owned(), "2".to_owned());
        let mut request = json!({
            "name": name.table,
            "schema": creation.schema,
            "partition-spec": creation.partition_spec,
            "properties": creation.properties,
        });
        if let Some(location) = creation.location {
            request["location"] = location.into();
        }
        self.client.change(
            Method::POST,
            &format!("{}/tables", self.database_path(&name.database)),
            Some(&request),
        )
    }

    fn commit(&self, name: &TableName, base: &TableState, mut change: Change) -> Result<Outcome> {
        change.requirements.push(TableRequirement::UuidMatch { uuid: base.metadata.uuid() });
        let request = json!({
            "identifier": { "namespace": self.levels(&name.database), "name": name.table },
            "requirements": change.requirements,
            "updates": change.updates,
        });
        let reply = match self.client.send(Method::POST, &self.table_path(name), Some(&request)) {
            Ok(reply) => reply,
            Err(error) => return Ok(Outcome::Unknown(error)),
        };
        match reply.status {
            409 => Ok(Outcome::Conflict),
            _ if reply.may_pass() => Ok(Outcome::Unknown(reply.error())),
            _ => {
                let state =
                    TableState::parse(&reply.json()?["metadata"], &name.to_string(), base.stores.clone());
                state.map(Outcome::Committed)
            }
        }
    }

    fn rename(&self, name: &TableName, new_name: &str) -> Result<()> {
        let table = |table: &str| json!({ "namespace": self.levels(&name.database), "name": table });
        let request = json!({ "source": table(&name.table), "destination": table(new_name) });
        self.client.change(Method::POST, "tables/rename", Some(&request))
    }

    fn drop_table(&self, name: &TableName) -> Result<()> {
        self.client.change(Method::DELETE, &format!("{}?purgeRequested=true", self.table_path(name)), None)
    }
}
