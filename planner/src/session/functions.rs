//! `CREATE FUNCTION` and `ALTER FUNCTION`. A class is only loaded once a statement calls it.

use std::sync::Arc;

use tamias_runtime::catalog::{CatalogFunction, FunctionLanguage};
use tamias_runtime::types::quote_identifier;
use tamias_runtime::{Error, Result};

use super::Planner;
use crate::catalog::single_part;
use crate::functions::UserFunction;
use crate::functions::declared::with_definition;
use crate::functions::hosted::HostedFunction;
use crate::parser::{Target, parse_name};

impl Planner {
    pub(super) fn create_function(
        &mut self,
        target: &Target,
        is_system: bool,
        definition: &CatalogFunction,
    ) -> Result<()> {
        let stand_in = self.functions.user_function(&definition.class);
        if !is_system {
            let created = self.catalogs.create_function(target, definition)?;
            if let Some(created) = created
                && stand_in.is_some()
            {
                let function = with_definition(stand_in, &created.id.quoted(), false, definition);
                Arc::make_mut(&mut self.created_functions).insert(created, function);
            }
            return Ok(());
        }
        let name = single_part(&target.name)?;
        if self.functions.user_function(name).is_none() {
            self.functions
                .register(name, with_definition(stand_in, &quote_identifier(name), true, definition));
        } else if !target.is_conditional && !name.eq_ignore_ascii_case(&definition.class) {
            return Err(already_exists(name));
        }
        Ok(())
    }

    pub(super) fn add_hosted_function(
        &mut self,
        path: &str,
        is_system: bool,
        function: HostedFunction,
    ) -> Result<()> {
        let function = UserFunction::hosted(function);
        if is_system {
            if self.functions.is_registered(&path.to_lowercase()) {
                return Err(already_exists(path));
            }
            self.functions.register(path, function);
            return Ok(());
        }
        let target = Target { name: parse_name(path)?, is_temporary: true, is_conditional: false };
        let mut definition = CatalogFunction::new("<a function of the program>");
        definition.language = FunctionLanguage::Python;
        if let Some(created) = self.catalogs.create_function(&target, &definition)? {
            Arc::make_mut(&mut self.created_functions).insert(created, function);
        }
        Ok(())
    }

    /// As in Flink, only the permanent functions of a catalog can be altered.
    pub(super) fn alter_function(&mut self, target: &Target, definition: &CatalogFunction) -> Result<()> {
        if target.is_temporary {
            return Err(Error::invalid_query("a temporary function cannot be altered")
                .help("drop the function and create it again"));
        }
        if target.is_conditional && !self.catalogs.has_permanent_function(target)? {
            return Ok(());
        }
        self.catalogs.drop_function(target)?;
        self.create_function(target, false, definition)
    }
}

fn already_exists(name: &str) -> Error {
    Error::invalid_query(format!("the system function `{name}` already exists"))
}
