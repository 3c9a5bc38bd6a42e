//! The columns of a table that declares none: those of its values, and any that only its keys have.

use std::cell::LazyCell;

use tamias_runtime::connector::{InferredSchema, TableContext};
use tamias_runtime::types::Field;
use tamias_runtime::{Error, Result};

use super::layout::{KEY_FIELDS, KEY_PREFIX, Naming, VALUE_HAS_KEY, key_naming, value_naming};
use super::properties::Properties;
use super::property_names::Role;
use super::source::sample::{Sample, newest_messages};
use super::topics::Topics;
use crate::format::infer::messages::{SampleRun, from_messages};

pub(super) fn infer_schema(table: &TableContext<'_>, is_upsert: bool) -> Result<InferredSchema> {
    let options = &table.options;
    let topics = Topics::new(options)?;
    let properties = Properties::new(options, Role::Source)?;
    let sample = LazyCell::new(|| newest_messages(table.name, &properties, &topics));
    let infer = |naming: Naming, part: fn(&Sample) -> &Vec<SampleRun>| {
        let runs = || sample.as_ref().map(|sample| part(sample).clone()).map_err(Clone::clone);
        from_messages(
            &naming.format,
            &options.scoped(naming.scope),
            table.name,
            naming.subject(topics.single()),
            runs,
        )
    };
    let mut schema = infer(value_naming(options, is_upsert)?, |sample| &sample.values)?;

    let key_names = match is_upsert {
        true => table.primary_key.to_vec(),
        false => options.get_optional(&KEY_FIELDS)?.unwrap_or_default(),
    };
    let lacks_key = is_upsert && key_names.is_empty();
    let is_in_value = |name: &String| schema.columns.iter().any(|column| column.name == *name);
    if !lacks_key && key_names.iter().all(is_in_value) {
        return Ok(schema);
    }
    let prefix = options.get(&KEY_PREFIX)?;
    let key = infer(key_naming(options)?, |sample| &sample.keys)
        .map_err(|error| error.context("in the messages' keys"))?;
    let mut columns: Vec<Field> = key
        .columns
        .into_iter()
        .map(|column| Field::new(format!("{prefix}{}", column.name), column.ty))
        .collect();
    if lacks_key {
        schema.primary_key = columns.iter().map(|column| column.name.clone()).collect();
    }
    columns.retain(|column| (lacks_key || key_names.contains(&column.name)) && !is_in_value(&column.name));
    // Otherwise the column would be read from the values, and be NULL.
    if let Some(column) = columns.first()
        && options.get(&VALUE_HAS_KEY)?
    {
        let message = format!("`{}` is in the messages' keys, but not in their values", column.name);
        return Err(
            Error::invalid_option(message).help(format!("set '{}' = 'EXCEPT_KEY'", VALUE_HAS_KEY.key))
        );
    }
    schema.columns.splice(0..0, columns);
    Ok(schema)
}
