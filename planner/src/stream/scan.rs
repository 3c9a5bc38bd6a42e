//! Lowering of scans. All of a job's scans of one table share a source, which reads what any of them needs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, TableReference as ScanName};
use datafusion_expr::expr_rewriter::unnormalize_col;
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, LogicalPlan, TableScan};
use itertools::Itertools;
use tamias_runtime::connector::{PartitionFilter, ScanRequest, TableSource};
use tamias_runtime::internal::ScanRequestExt;
use tamias_runtime::internal::data::evaluate;
use tamias_runtime::internal::graph::{SourceSpec, TransformationKind, WatermarkPrecision, WatermarkSpec};
use tamias_runtime::internal::operators::ProjectSpec;
use tamias_runtime::options::OptionReader;
use tamias_runtime::types::{Field, LogicalType, TypeKind, arrow_schema};
use tamias_runtime::{Error, Result};

use super::properties::Properties;
use super::{NodeBuilder, Stream, StreamPlan, Subject};
use crate::expr::{TypedExpr, compile, display, field_access};
use crate::logical::{Origin, ScanTable, TimeColumns, WatermarkOptions, column, substitute};

/// For each table and partition filter, the columns that are read and the source once it is lowered.
pub(super) struct Scans(HashMap<(ScanName, Vec<Expr>), SharedScan>);

#[derive(Clone, Default)]
struct SharedScan {
    /// The positions of the table's columns that any of its scans needs.
    used: BTreeSet<usize>,
    lowered: Option<Stream>,
}

impl Scans {
    pub(super) fn of(plans: &[LogicalPlan]) -> Result<Self> {
        let mut scans = Self(HashMap::new());
        for plan in plans {
            plan.apply(|node| {
                if let LogicalPlan::TableScan(scan) = node {
                    scans.entry(scan).used.extend(used_columns(scan));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(scans)
    }

    /// Has the scans among `origins` read what tells their rows apart: the primary key, or else every column.
    pub(super) fn identify_rows(&mut self, origins: &[Arc<LogicalPlan>]) -> Result<()> {
        for origin in origins {
            let LogicalPlan::TableScan(scan) = origin.as_ref() else { continue };
            let table = ScanTable::of(scan)?;
            let mut names = table.table.definition.key_names();
            if names.is_empty() {
                names.extend(table.table.definition.physical_fields().into_iter().map(|field| field.name));
            }
            self.entry(scan).used.extend(names.iter().filter_map(|name| table.position(name)));
        }
        Ok(())
    }

    fn entry(&mut self, scan: &TableScan) -> &mut SharedScan {
        self.0.entry((scan.table_name.clone(), scan.filters.clone())).or_default()
    }
}

impl StreamPlan<'_> {
    pub(super) fn scan(&mut self, plan: &LogicalPlan, scan: &TableScan) -> Result<Stream> {
        let SharedScan { used, lowered } = self.scans.entry(scan).clone();
        let source = lowered.map_or_else(|| self.source(ScanTable::of(scan)?, used, &scan.filters), Ok)?;
        self.scans.entry(scan).lowered = Some(source.clone());
        // Normalizing has already made each retraction a copy.
        let is_raw = matches!(self.nodes[source.node.0].transformation.kind, TransformationKind::Source(_));
        let table = ScanTable::of(scan)?;
        let fields = source.schema.fields();
        let differs =
            |label: &str| is_raw && table.position(label).is_some_and(|column| is_of_message(table, column));
        let unrepeatable = fields.iter().positions(|field| differs(field.name())).collect();
        let source = self.recall_if_needed(source, plan, unrepeatable)?;
        let columns = scan.projected_schema.fields().iter().map(|field| column(field.name())).collect_vec();
        let schema = DFSchema::try_from(source.schema.clone())?;
        self.project(source, &schema, &columns, &scan.projected_schema)
    }

    fn source(&mut self, table: &ScanTable, mut used: BTreeSet<usize>, filters: &[Expr]) -> Result<Stream> {
        let settings = &self.env.settings;
        let source = table
            .table
            .connect(self.env.connectors, settings, |factory, table| factory.create_source(table))?;
        let mode = source.changelog_mode();
        let primary_key =
            table.table.definition.key_names().iter().filter_map(|name| table.position(name)).collect_vec();
        let needs_normalizing = self.needs_normalizing(table, mode)?;
        if needs_normalizing {
            used.extend(&primary_key);
        }
        if let Some((time, watermark)) = &table.watermark {
            used.extend(columns_in(table, watermark).chain([*time]));
        }
        let output = arrow_schema(used.iter().map(|&index| &table.columns[index].field));
        let position = |column: &usize| used.iter().position(|used| used == column);
        let mut properties = Properties { mode, ..Properties::inserts(used.len()) };
        properties.upsert_keys.extend(
            primary_key.iter().map(position).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty()),
        );
        // An update may change the primary key, and then its `-U` is all that tells of the old one.
        properties.pairs_updates = !properties.has_update_before();
        let time_column = table.watermark.as_ref().and_then(|(time, _)| position(time));
        properties.time = TimeColumns::of_table(used.len(), time_column);

        let (mut scan, exprs) = self
            .request(table, source.as_ref(), &used)
            .map_err(|error| error.context(format!("in table `{}`", table.table.id)))?;
        scan.retraction_needs_mut().key = table.table.definition.key_names();
        let raw = raw_schema(&scan)?;
        let exprs = exprs.iter().map(|expr| compile(expr, &raw)).try_collect()?;
        let filtered = if table.takes_conditions {
            scan.conditions = filters.iter().filter_map(|filter| table.condition(filter)).collect();
            "filter"
        } else {
            scan.partition_filter = partition_filter(table, filters)?;
            "partitions"
        };
        let mut details = format!(
            "{} fields=[{}]",
            table.table.id,
            output.fields().iter().map(|field| field.name()).join(", ")
        );
        details.extend(
            conjunction(filters.to_vec())
                .map(|filter| format!(" {filtered}=[{}]", display(&unnormalize_col(filter)))),
        );
        let options = WatermarkOptions::read(&OptionReader::new(&table.table.options()))?;
        if options.asks_for_alignment {
            self.env.note_no_effect("watermark alignment, by `scan.watermark.alignment.*`,");
        }
        let interval = if options.moves_on_each_row { Duration::ZERO } else { settings.watermark_interval };
        let idle_timeout = options.idle_timeout.unwrap_or(settings.idle_timeout);
        let watermark = table.watermark.as_ref().zip(time_column).map(|((_, expr), time_column)| {
            details += &format!(" watermark=[{}]", display(expr));
            let expr = compile(expr, &DFSchema::try_from(output.clone())?)?;
            Ok::<_, Error>(WatermarkSpec {
                time_column,
                expr,
                interval,
                idle_timeout,
                precision: WatermarkPrecision::AfterBatch,
            })
        });
        let parallelism = Some(source.parallelism().unwrap_or(settings.parallelism));
        let spec = SourceSpec {
            source,
            scan,
            columns: Some(ProjectSpec { exprs, output: output.clone() }),
            watermark: watermark.transpose()?,
        };
        let stream = self.add(
            NodeBuilder {
                parallelism,
                ..NodeBuilder::new("Source", details, TransformationKind::Source(Box::new(spec)))
            }
            .about(Subject::Table { table: table.table.clone(), filters: filters.to_vec() }),
            output,
            properties,
        );
        if needs_normalizing { self.normalize(stream) } else { Ok(stream) }
    }

    /// What to ask of the connector, and how the `used` columns come from that.
    pub(super) fn request(
        &self,
        table: &ScanTable,
        source: &dyn TableSource,
        used: &BTreeSet<usize>,
    ) -> Result<(ScanRequest, Vec<Expr>)> {
        let inputs = used.iter().flat_map(|&index| match &table.columns[index].origin {
            Origin::Computed(expr) => columns_in(table, expr).collect(),
            _ => vec![index],
        });
        let inputs = inputs.sorted().dedup().map(|index| &table.columns[index]).collect_vec();
        let paths = inputs.iter().filter_map(|input| {
            if let Origin::Physical(path) = &input.origin { Some(path.as_slice()) } else { None }
        });
        let physical = table.table.definition.physical_fields();
        let mut scan = ScanRequest::new(if source.supports_projection() {
            prune(&physical, &paths.collect_vec())
        } else {
            physical
        });
        let readable = source.readable_metadata();
        for (_, key) in table.table.definition.metadata_columns() {
            metadata_field(&readable, key, "read")?;
        }

        let raw = |index: usize, field: &Field| TypedExpr {
            expr: column(&index.to_string()),
            ty: field.ty.clone(),
        };
        let mut values = Vec::new();
        for input in inputs {
            let value = match &input.origin {
                Origin::Physical(path) => {
                    let (index, field) = scan
                        .columns
                        .iter()
                        .find_position(|field| field.name == path[0])
                        .ok_or_else(|| Error::internal("a column was pruned"))?;
                    path[1..].iter().try_fold(raw(index, field), |row, name| field_access(row, name))?
                }
                Origin::Metadata(key) => {
                    let field = metadata_field(&readable, key, "read")?;
                    scan.metadata.push(field.clone());
                    let cast = self
                        .env
                        .exprs()
                        .cast(raw(scan.columns.len() + scan.metadata.len() - 1, field), &input.field.ty);
                    cast.map_err(|error| {
                        error.context(format!("in the metadata column `{}`", input.field.name))
                    })?
                }
                Origin::Computed(_) => continue,
            };
            values.push((input.field.name.clone(), value.expr));
        }
        let expr = |&index: &usize| match &table.columns[index].origin {
            Origin::Computed(expr) => expr.clone(),
            _ => column(&table.columns[index].field.name),
        };
        let exprs = used.iter().map(|index| substitute(expr(index), &values)).try_collect()?;
        Ok((scan, exprs))
    }
}

/// The positions, among its table's columns, of those that a scan gives.
pub(super) fn used_columns(scan: &TableScan) -> impl Iterator<Item = usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect()).into_iter()
}

/// The connector's columns. They are labelled by position, as a metadata key may be a column's name too.
pub(super) fn raw_schema(scan: &ScanRequest) -> Result<DFSchema> {
    let fields = scan.columns.iter().chain(&scan.metadata).enumerate();
    let fields = fields.map(|(index, field)| Field::new(index.to_string(), field.ty.clone())).collect_vec();
    Ok(DFSchema::try_from(arrow_schema(&fields))?)
}

pub(super) fn metadata_field<'f>(available: &'f [Field], key: &str, verb: &str) -> Result<&'f Field> {
    available.iter().find(|field| field.name == key).ok_or_else(|| {
        let keys = available.iter().map(|field| &field.name);
        let help = match verb {
            "write" => "declare the column VIRTUAL if it is only to be read".to_owned(),
            _ if available.is_empty() => "it has no metadata".to_owned(),
            _ => format!("its metadata keys are {}", keys.clone().join(", ")),
        };
        Error::invalid_query(format!("the connector cannot {verb} the metadata '{key}'"))
            .help(help)
            .suggest(key, keys)
    })
}

/// Whether a column tells of the message that carries a change, rather than of the row.
fn is_of_message(table: &ScanTable, column: usize) -> bool {
    match &table.columns[column].origin {
        Origin::Physical(_) => false,
        Origin::Metadata(_) => true,
        Origin::Computed(expr) => {
            expr.is_volatile() || columns_in(table, expr).any(|used| is_of_message(table, used))
        }
    }
}

fn columns_in(table: &ScanTable, expr: &Expr) -> impl Iterator<Item = usize> {
    expr.column_refs().into_iter().filter_map(|column| table.position(&column.name))
}

/// Keeps only the `fields`, and the fields nested in them, that are on one of `paths`.
fn prune(fields: &[Field], paths: &[&[String]]) -> Vec<Field> {
    let pruned = |field: &Field| {
        let within = paths.iter().filter(|path| path[0] == field.name).map(|path| &path[1..]).collect_vec();
        match &field.ty.kind {
            _ if within.is_empty() => None,
            TypeKind::Row(inner) if within.iter().all(|path| !path.is_empty()) => Some(Field::new(
                &field.name,
                LogicalType {
                    kind: TypeKind::Row(prune(inner, &within).into()),
                    nullable: field.ty.nullable,
                },
            )),
            _ => Some(field.clone()),
        }
    };
    fields.iter().filter_map(pruned).collect()
}

fn partition_filter(table: &ScanTable, filters: &[Expr]) -> Result<Option<PartitionFilter>> {
    let Some(filter) = conjunction(filters.to_vec()) else { return Ok(None) };
    let keys =
        table.table.definition.partition_names().iter().filter_map(|name| table.position(name)).collect_vec();
    let schema = DFSchema::try_from(arrow_schema(keys.iter().map(|&key| &table.columns[key].field)))?;
    let predicate = Arc::new(compile(&unnormalize_col(filter), &schema)?);
    Ok(Some(PartitionFilter::new(move |partitions| {
        Ok(evaluate(&predicate, partitions)?.as_boolean().clone())
    })))
}
