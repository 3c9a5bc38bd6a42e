//! Which columns lie in a message's key and which in its value, and in what formats.

use std::sync::Arc;

use itertools::Itertools;
use tamias_runtime::connector::TableContext;
use tamias_runtime::options::{ConfigOption, OptionReader, parse};
use tamias_runtime::types::{Field, arrow_schema};
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, Result};

use super::parse_list;
use crate::format::message::MessageFormat;
use crate::format::message_format;

const fn format_option(key: &'static str, doc: &'static str) -> ConfigOption<String> {
    ConfigOption { key, default: None, parse: parse::string, doc }
}

const FORMAT: ConfigOption<String> = format_option("format", "The format of the values, such as 'json'.");
const VALUE_FORMAT: ConfigOption<String> =
    format_option("value.format", "The format of the values, such as 'json'.");
const KEY_FORMAT: ConfigOption<String> =
    format_option("key.format", "The format of the keys, such as 'json'.");
pub(super) const KEY_FIELDS: ConfigOption<Vec<String>> = ConfigOption {
    key: "key.fields",
    default: None,
    parse: parse_list,
    doc: "The physical columns in the key, with `;` between them.",
};
pub(super) const KEY_PREFIX: ConfigOption<String> = ConfigOption {
    key: "key.fields-prefix",
    default: Some(""),
    parse: parse::string,
    doc: "What the names of the key's columns start with in the table, but not in the key.",
};
pub(super) const VALUE_HAS_KEY: ConfigOption<bool> = ConfigOption {
    key: "value.fields-include",
    default: Some("ALL"),
    parse: |text| parse::one_of(text, &[("ALL", true), ("EXCEPT_KEY", false)]),
    doc: "Whether the value has the key's columns too.",
};

pub(super) struct Layout {
    pub(super) columns: Vec<Field>,
    pub(super) key: Option<Part>,
    pub(super) value: Part,
    pub(super) is_upsert: bool,
}

/// The key or the value.
pub(super) struct Part {
    pub(super) format: Arc<dyn MessageFormat>,
    /// The positions of this part's columns in the table.
    positions: Vec<usize>,
    /// Those columns, under the names that the format knows.
    fields: Vec<Field>,
}

impl Layout {
    /// `topic` is the table's topic, if it has exactly one.
    pub(super) fn new(table: &TableContext<'_>, is_upsert: bool, topic: Option<&str>) -> Result<Self> {
        let options = &table.options;
        let columns = table.columns;
        let prefix = options.get(&KEY_PREFIX)?;
        let value_has_key = options.get(&VALUE_HAS_KEY)?;
        if value_has_key && !prefix.is_empty() {
            return Err(Error::invalid_option(format!(
                "`{}` needs '{}' = 'EXCEPT_KEY'",
                KEY_PREFIX.key, VALUE_HAS_KEY.key
            )));
        }
        let key = key_fields(table, is_upsert)?.map(|names| {
            let positions = names.iter().map(|name| key_position(columns, name, &prefix)).try_collect()?;
            let format = key_naming(options)?;
            Part::new(table, &format, positions, &prefix, topic)
        });
        let key = key.transpose()?;
        let is_in_value =
            |position: &usize| value_has_key || key.iter().all(|key| !key.positions.contains(position));
        let naming = value_naming(options, is_upsert)?;
        let value = Part::new(table, &naming, (0..columns.len()).filter(is_in_value).collect(), "", topic)?;

        let is_changelog = |part: &Part| !part.format.changelog_mode().is_insert_only();
        if key.as_ref().is_some_and(is_changelog) {
            let format = options.get(&KEY_FORMAT)?;
            return Err(Error::invalid_option(format!(
                "`key.format` is '{format}', which holds changes and not keys"
            )));
        }
        let name = table.name;
        let format = naming.format;
        match (is_upsert, is_changelog(&value)) {
            (true, true) => {
                Err(Error::invalid_option(format!("`upsert-kafka` cannot have values in `{format}`"))
                    .help("for a format that holds changes, use the `kafka` connector"))
            }
            (false, false) if !table.primary_key.is_empty() => Err(Error::invalid_query(format!(
                "`{name}` cannot have a PRIMARY KEY, as messages in `{format}` only ever insert"
            ))
            .help("leave the key out, or use the `upsert-kafka` connector")),
            _ => Ok(Self { columns: columns.to_vec(), key, value, is_upsert }),
        }
    }

    pub(super) fn changelog_mode(&self) -> ChangelogMode {
        if self.is_upsert { ChangelogMode::UPSERT } else { self.value.format.changelog_mode() }
    }
}

/// A part's format, and where its options are.
pub(super) struct Naming {
    pub(super) scope: &'static str,
    pub(super) format: String,
    /// What its subject in a schema registry ends with.
    role: &'static str,
}

impl Naming {
    /// The part's default subject in a schema registry, if the table has exactly one `topic`.
    pub(super) fn subject(&self, topic: Option<&str>) -> Option<String> {
        topic.map(|topic| format!("{topic}-{}", self.role))
    }
}

impl Part {
    fn new(
        table: &TableContext<'_>,
        naming: &Naming,
        positions: Vec<usize>,
        prefix: &str,
        topic: Option<&str>,
    ) -> Result<Self> {
        let columns = positions.iter().map(|position| &table.columns[*position]);
        let fields =
            columns.map(|column| Field::new(&column.name[prefix.len()..], column.ty.clone())).collect_vec();
        let subject = naming.subject(topic);
        let format = message_format(&naming.format, &table.options.scoped(naming.scope), &fields, subject)?;
        Ok(Self { format, positions, fields })
    }

    /// What the format calls the table's column at `position`, if that is in this part.
    pub(super) fn name_of(&self, position: usize) -> Option<&str> {
        self.positions.iter().position(|own| *own == position).map(|index| self.fields[index].name.as_str())
    }

    /// Picks this part's columns out of a sink's rows.
    pub(super) fn project(&self, batch: &ChangeBatch) -> Result<ChangeBatch> {
        let columns = self.positions.iter().map(|position| batch.rows().column(*position).clone());
        batch.with_columns(arrow_schema(&self.fields), columns.collect())
    }
}

fn key_fields(table: &TableContext<'_>, is_upsert: bool) -> Result<Option<Vec<String>>> {
    let options = &table.options;
    match is_upsert {
        true if table.primary_key.is_empty() => Err(Error::invalid_query(format!(
            "the `upsert-kafka` table `{}` needs a primary key",
            table.name
        ))
        .help("declare PRIMARY KEY (..) NOT ENFORCED; its columns are the key of each message")),
        true => Ok(Some(table.primary_key.to_vec())),
        false if options.text(KEY_FORMAT.key).is_some() => options.get(&KEY_FIELDS).map(Some),
        false => options.get_optional(&KEY_FIELDS),
    }
}

fn key_position(columns: &[Field], name: &str, prefix: &str) -> Result<usize> {
    if !name.starts_with(prefix) {
        let key = KEY_PREFIX.key;
        return Err(Error::invalid_option(format!(
            "`{name}` is in the key, but does not start with `{key}`, '{prefix}'"
        )));
    }
    columns.iter().position(|column| column.name == name).ok_or_else(|| {
        Error::invalid_option(format!("`{}` names `{name}`, which is no physical column", KEY_FIELDS.key))
            .help("put `;` between the names")
            .suggest(name, columns.iter().map(|column| &column.name).filter(|_| !name.contains(',')))
    })
}

pub(super) fn key_naming(options: &OptionReader<'_>) -> Result<Naming> {
    Ok(Naming { scope: "key.", format: options.get(&KEY_FORMAT)?, role: "key" })
}

pub(super) fn value_naming(options: &OptionReader<'_>, is_upsert: bool) -> Result<Naming> {
    let is_scoped = is_upsert || options.text(VALUE_FORMAT.key).is_some();
    if is_scoped && options.contains(FORMAT.key) {
        let message =
            if is_upsert { "`upsert-kafka` has no option `format`" } else { "`format` is set twice" };
        return Err(Error::invalid_option(message).help("set `value.format` alone"));
    }
    let (scope, option) = if is_scoped { ("value.", &VALUE_FORMAT) } else { ("", &FORMAT) };
    Ok(Naming { scope, format: options.get(option)?, role: "value" })
}
