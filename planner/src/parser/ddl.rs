//! `CREATE`, `ALTER` and `DROP`.

use sqlparser::ast::Ident;
use sqlparser::tokenizer::Token;
use tamias_runtime::catalog::{CatalogFunction, CatalogPartition, FunctionLanguage};
use tamias_runtime::internal::warnings::warn_once;
use tamias_runtime::{Error, Result};

use super::commands::{NO_MATERIALIZED_TABLES, NO_MODELS};
use super::expr::{parse_data_type, syntax_error};
use super::{
    ColumnDef, ColumnKind, CreateTable, Cursor, Ddl, Distribution, Feature, Merge, Name, ObjectKind,
    Position, PrimaryKey, Properties, PropertyChange, Replace, Statement, TableChange, TableElement, Target,
    WatermarkDef,
};

const KINDS: [(&str, ObjectKind); 6] = [
    ("TABLE", ObjectKind::Table),
    ("VIEW", ObjectKind::View),
    ("DATABASE", ObjectKind::Database),
    ("CATALOG", ObjectKind::Catalog),
    ("FUNCTION", ObjectKind::Function),
    ("SYSTEM FUNCTION", ObjectKind::SystemFunction),
];

impl Cursor<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let replace = self.eat("OR REPLACE").then_some(Replace::OrCreate);
        self.refuse("CREATE", &[("OR ALTER MATERIALIZED TABLE", NO_MATERIALIZED_TABLES)])?;
        let (kind, target) = self.target("CREATE", "IF NOT EXISTS")?;
        if replace.is_some() && !matches!(kind, ObjectKind::Table | ObjectKind::View) {
            return Err(Error::syntax(format!("a {kind} cannot be replaced"))
                .at(target.name.span())
                .help("drop it first"));
        }
        Ok(Statement::Ddl(match kind {
            ObjectKind::Table => return self.create_table(target, replace),
            ObjectKind::Database => Ddl::CreateDatabase { target, properties: self.properties()? },
            ObjectKind::Catalog => Ddl::CreateCatalog { target, properties: self.properties()? },
            ObjectKind::View => {
                let columns =
                    if *self.peek(0) == Token::LParen { self.list(Self::identifier)? } else { Vec::new() };
                let comment = self.after("COMMENT", Self::string)?;
                self.expect("AS")?;
                Ddl::CreateView {
                    target,
                    replaces: replace.is_some(),
                    columns,
                    comment,
                    query: self.query()?,
                }
            }
            ObjectKind::Function | ObjectKind::SystemFunction => Ddl::CreateFunction {
                target,
                is_system: kind == ObjectKind::SystemFunction,
                definition: self.function_definition()?,
            },
        }))
    }

    /// Parses `AS 'class' [LANGUAGE ..] [USING JAR '..', ..]`.
    fn function_definition(&mut self) -> Result<CatalogFunction> {
        use FunctionLanguage::{Java, Python};
        self.expect("AS")?;
        let mut definition = CatalogFunction::new(self.string()?);
        if self.eat("LANGUAGE") {
            definition.language =
                self.expect_one_of(&[("JAVA", Java), ("SCALA", Java), ("PYTHON", Python)])?;
        }
        let span = self.next_span();
        if self.eat("USING") {
            if definition.language == Python {
                return Err(Error::syntax("a Python function has no jars")
                    .at(span)
                    .help("SET 'python.files' to the files or folders of its code"));
            }
            loop {
                self.expect_one_of(&[("JAR", ()), ("ARTIFACT", ())])?;
                definition.jars.push(self.string()?);
                if !self.eat_token(&Token::Comma) {
                    break;
                }
            }
        }
        Ok(definition)
    }

    pub(super) fn replace_table(&mut self) -> Result<Statement> {
        let target = Target { name: self.name()?, is_temporary: false, is_conditional: false };
        self.create_table(target, Some(Replace::Existing))
    }

    pub(super) fn drop(&mut self) -> Result<Ddl> {
        let (kind, target) = self.target("DROP", "IF EXISTS")?;
        let cascade = kind == ObjectKind::Database
            && self.eat_one_of(&[("CASCADE", true), ("RESTRICT", false)]) == Some(true);
        Ok(Ddl::Drop { kind, target, cascade })
    }

    pub(super) fn alter(&mut self) -> Result<Ddl> {
        let (kind, target) = self.target("ALTER", "IF EXISTS")?;
        match kind {
            ObjectKind::Table | ObjectKind::View if self.eat("RENAME TO") => {
                Ok(Ddl::Rename { kind, target, to: self.name()? })
            }
            ObjectKind::Table => Ok(Ddl::AlterTable { target, change: self.explained_table_change()? }),
            ObjectKind::View => {
                self.expect("AS").and_then(|()| Ok(Ddl::AlterView { target, query: self.query()? }))
            }
            ObjectKind::Database | ObjectKind::Catalog => {
                Ok(Ddl::AlterProperties { kind, target, change: self.property_change()? })
            }
            ObjectKind::Function | ObjectKind::SystemFunction => {
                Ok(Ddl::AlterFunction { target, definition: self.function_definition()? })
            }
        }
    }

    /// Parses `[TEMPORARY] kind [condition] name`.
    fn target(&mut self, verb: &str, condition: &str) -> Result<(ObjectKind, Target)> {
        let span = self.next_span();
        let is_temporary = self.eat("TEMPORARY");
        self.refuse(verb, &[("MATERIALIZED TABLE", NO_MATERIALIZED_TABLES), ("MODEL", NO_MODELS)])?;
        let kind = self.expect_one_of(&KINDS)?;
        if is_temporary && matches!(kind, ObjectKind::Database | ObjectKind::Catalog) {
            return Err(Error::syntax(format!("a {kind} cannot be temporary")).at(span));
        }
        Ok((kind, Target { is_temporary, is_conditional: self.eat(condition), name: self.name()? }))
    }

    fn properties(&mut self) -> Result<Properties> {
        Ok(Properties {
            comment: self.after("COMMENT", Self::string)?,
            options: self.after("WITH", Self::options)?.unwrap_or_default(),
        })
    }

    fn create_table(&mut self, target: Target, replace: Option<Replace>) -> Result<Statement> {
        let mut elements = Vec::new();
        let mut column_order = Vec::new();
        if *self.peek(0) == Token::LParen && matches!(self.peek(2), Token::Comma | Token::RParen) {
            column_order = self.list(Self::identifier)?;
        } else if *self.peek(0) == Token::LParen {
            elements = self.list(|cursor| cursor.element(false))?.concat();
        }
        let comment = self.after("COMMENT", Self::string)?;
        let distribution = self.after("DISTRIBUTED", Self::distribution)?;
        let partition_keys =
            self.after("PARTITIONED BY", |cursor| cursor.list(Self::partition_key))?.unwrap_or_default();
        let properties =
            Properties { comment, options: self.after("WITH", Self::options)?.unwrap_or_default() };
        let like = self.after("LIKE", Self::like_clause)?;
        if (replace == Some(Replace::Existing) || !column_order.is_empty()) && !self.sees("AS") {
            let error = self.unexpected(&["AS"]);
            return Err(column_order
                .first()
                .map_or(error.clone(), |name| error.help(format!("give `{}` a type", name.value))));
        }
        let query = if like.is_none() { self.after("AS", Self::query)? } else { None };
        let create = CreateTable {
            target,
            replace,
            elements,
            column_order,
            properties,
            distribution,
            partition_keys,
            like,
            query,
        };
        Ok(Statement::CreateTable(Box::new(create)))
    }

    /// A column, watermark or constraint. A column with a constraint of its own gives two elements.
    fn element(&mut self, takes_position: bool) -> Result<Vec<TableElement>> {
        if self.eat("WATERMARK FOR") {
            let column = self.identifier()?;
            self.expect("AS")?;
            return Ok(vec![TableElement::Watermark(WatermarkDef { column, expr: self.written_expr()? })]);
        }
        if let Some(key) = self.primary_key(None)? {
            return Ok(vec![key]);
        }
        let name = self.identifier()?;
        let kind = if self.eat("AS") {
            ColumnKind::Computed(self.written_expr()?)
        } else {
            let ty = parse_data_type(&mut self.parser)
                .map_err(|error| syntax_error(error).at(self.next_span()))?;
            match self.eat("METADATA") {
                true => ColumnKind::Metadata {
                    ty,
                    key: self.after("FROM", Self::string)?,
                    is_virtual: self.eat("VIRTUAL"),
                },
                false => ColumnKind::Physical(ty),
            }
        };
        let key = self.primary_key(Some(&name))?;
        let comment = self.after("COMMENT", Self::string)?;
        let position = match takes_position {
            true if self.eat("FIRST") => Some(Position::First),
            true => self.after("AFTER", Self::identifier)?.map(Position::After),
            false => None,
        };
        Ok([TableElement::Column(ColumnDef { name, kind, comment }, position)]
            .into_iter()
            .chain(key)
            .collect())
    }

    /// A constraint on `column`, or else on the columns that it lists.
    fn primary_key(&mut self, column: Option<&Ident>) -> Result<Option<TableElement>> {
        let name = self.after("CONSTRAINT", Self::identifier)?.map(|name| name.value);
        self.refuse("the constraint", &[("UNIQUE", "the only constraint is PRIMARY KEY .. NOT ENFORCED")])?;
        if name.is_none() && !self.sees("PRIMARY KEY") {
            return Ok(None);
        }
        let span = self.next_span();
        self.expect("PRIMARY KEY")?;
        let columns =
            column.map_or_else(|| self.list(Self::identifier), |column| Ok(vec![column.clone()]))?;
        if columns.is_empty() {
            return Err(Error::syntax("a primary key needs a column").at(span));
        }
        if !self.eat("NOT ENFORCED") {
            // Flink 1.11 let that pass after a column, and many scripts have it so.
            let Some(column) = column.filter(|_| !self.sees("ENFORCED")) else {
                let error = Error::invalid_query(
                    "a primary key cannot be enforced, as the data lives outside the job",
                );
                return Err(error.at(span).help("add NOT ENFORCED after it"));
            };
            warn_once(format!("the primary key `{}` is taken as NOT ENFORCED", column.value));
        }
        Ok(Some(TableElement::PrimaryKey(PrimaryKey { name, columns })))
    }

    fn distribution(&mut self) -> Result<Distribution> {
        let mut algorithm = None;
        let mut columns = Vec::new();
        if self.eat("BY") {
            algorithm = self.eat_one_of(&[("HASH", "HASH"), ("RANGE", "RANGE")]);
            columns = self.list(Self::identifier)?;
        } else if !self.sees("INTO") {
            return Err(self.unexpected(&["BY", "INTO"]));
        }
        let buckets = self.after("INTO", |cursor| {
            let count = cursor.parser.parse_literal_uint().map_err(syntax_error)?;
            cursor.expect("BUCKETS").map(|()| count)
        })?;
        Ok(Distribution { algorithm, columns, buckets })
    }

    fn like_clause(&mut self) -> Result<(Name, Vec<(Merge, Feature)>)> {
        let merges = [
            ("INCLUDING", Merge::Including),
            ("EXCLUDING", Merge::Excluding),
            ("OVERWRITING", Merge::Overwriting),
        ];
        let features = [
            ("GENERATED", Feature::Generated),
            ("METADATA", Feature::Metadata),
            ("OPTIONS", Feature::Options),
            ("WATERMARKS", Feature::Watermarks),
            ("ALL", Feature::All),
            ("CONSTRAINTS", Feature::Constraints),
            ("DISTRIBUTION", Feature::Distribution),
            ("PARTITIONS", Feature::Partitions),
        ];
        let source = self.name()?;
        let mut options = Vec::new();
        if self.eat_token(&Token::LParen) {
            while !self.eat_token(&Token::RParen) {
                let merge = self.expect_one_of(&merges)?;
                // `OVERWRITING` applies only to the first four features.
                options.push((
                    merge,
                    self.expect_one_of(&features[..if merge == Merge::Overwriting { 4 } else { 8 }])?,
                ));
                self.eat_token(&Token::Comma);
            }
        }
        Ok((source, options))
    }

    /// Parses `(key = value, ..)`.
    pub(super) fn partition(&mut self) -> Result<CatalogPartition> {
        let mut partition = CatalogPartition::default();
        partition.values = self.list(|cursor| {
            let key = cursor.identifier()?.value;
            cursor.expect_token(&Token::Eq)?;
            let is_string = matches!(cursor.peek(0), Token::SingleQuotedString(_));
            Ok((key, if is_string { cursor.string()? } else { cursor.written_expr()?.text.clone() }))
        })?;
        Ok(partition)
    }

    /// Other dialects write `ADD COLUMN`. Here that word would be a column's name, and the statement would fail obscurely after it.
    fn explained_table_change(&mut self) -> Result<TableChange> {
        let verb =
            ["ADD", "MODIFY", "DROP", "RENAME"].into_iter().find(|verb| self.sees(&format!("{verb} COLUMN")));
        let span = self.next_span();
        let change = self.table_change();
        match verb {
            Some(verb) if change.is_err() || !self.is_at_statement_end() => {
                Err(Error::syntax(format!("Flink SQL has no `{verb} COLUMN`"))
                    .at(span)
                    .help("leave out the word COLUMN"))
            }
            _ => change,
        }
    }

    fn table_change(&mut self) -> Result<TableChange> {
        let of_partitions = [
            ("ADD PARTITION", (true, false)),
            ("ADD IF NOT EXISTS PARTITION", (true, true)),
            ("DROP PARTITION", (false, false)),
            ("DROP IF EXISTS PARTITION", (false, true)),
        ];
        if let Some((adds, is_conditional)) = self.eat_one_of(&of_partitions) {
            let mut partitions = Vec::new();
            while partitions.is_empty() || self.eat("PARTITION") {
                let mut partition = self.partition()?;
                if adds && self.eat("WITH") {
                    partition.options = self.options()?;
                }
                partitions.push(partition);
                self.eat_token(&Token::Comma);
            }
            return Ok(TableChange::Partitions { adds, is_conditional, partitions });
        }
        let elements =
            |cursor: &mut Self| Ok::<_, Error>(cursor.one_or_list(|cursor| cursor.element(true))?.concat());
        Ok(if self.eat("ADD DISTRIBUTION") || self.eat("MODIFY DISTRIBUTION") {
            TableChange::Distribution(Some(self.distribution()?))
        } else if self.eat("DROP DISTRIBUTION") {
            TableChange::Distribution(None)
        } else if self.eat("ADD") {
            TableChange::Add(elements(self)?)
        } else if self.eat("MODIFY") {
            TableChange::Modify(elements(self)?)
        } else if self.eat("DROP PRIMARY KEY") {
            TableChange::DropPrimaryKey(None)
        } else if self.eat("DROP CONSTRAINT") {
            TableChange::DropPrimaryKey(Some(self.identifier()?))
        } else if self.eat("DROP WATERMARK") {
            TableChange::DropWatermark
        } else if self.eat("DROP") {
            TableChange::DropColumns(self.one_or_list(Self::identifier)?)
        } else if self.eat("RENAME") {
            let from = self.identifier()?;
            self.expect("TO")?;
            TableChange::RenameColumn(from, self.identifier()?)
        } else if self.sees("SET") || self.sees("RESET") {
            TableChange::Properties(self.property_change()?)
        } else {
            return Err(self.unexpected(&["ADD", "MODIFY", "DROP", "RENAME", "SET", "RESET"]));
        })
    }

    fn partition_key(&mut self) -> Result<Ident> {
        let key = self.identifier()?;
        if *self.peek(0) == Token::LParen {
            let error = Error::syntax("a table is partitioned by its columns, and not by a function of them")
                .at(self.next_span());
            return Err(error.help("add a column for the partition, and have the INSERT fill it"));
        }
        Ok(key)
    }

    fn property_change(&mut self) -> Result<PropertyChange> {
        if self.eat("SET") {
            self.options().map(PropertyChange::Set)
        } else if self.eat("RESET") {
            self.list(Self::string).map(PropertyChange::Reset)
        } else if self.eat("COMMENT") {
            self.string().map(PropertyChange::Comment)
        } else {
            Err(self.unexpected(&["SET", "RESET", "COMMENT"]))
        }
    }
}
