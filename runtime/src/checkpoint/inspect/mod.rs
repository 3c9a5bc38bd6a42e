//! The states in a checkpoint or a savepoint, as tables. Reading them takes no lock and changes nothing, so their job may be running.

mod groups;
mod rows;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;

use super::Positions;
use super::files::Opener;
use super::findings::subject;
use super::folder::{latest_in, list, while_it_runs};
use super::metadata::{Checkpoint, SavedNode, SavedState};
use super::savepoints::savepoints_in;
use crate::connector::JobContext;
use crate::data::relayout;
use crate::graph::{Identity, Role};
use crate::operators::PENDING;
use crate::state::{SavedType, StateContext};
use crate::storage::Location;
use crate::types::TypeKind;
use crate::{Error, ErrorKind, Result, record_batch};

/// Takes some rows of a table.
type RowVisitor<'a> = dyn FnMut(RecordBatch) -> Result<()> + 'a;

/// Takes some rows' columns, and their number.
type ColumnVisitor<'a> = dyn FnMut(Vec<ArrayRef>, usize) -> Result<()> + 'a;

/// Shows a visitor all rows of a table.
type Reader = Arc<dyn Fn(&mut ColumnVisitor<'_>) -> Result<()> + Send + Sync>;

/// The states of one checkpoint.
pub struct SavedTables {
    /// The checkpoint's folder.
    pub folder: String,
    /// One table for each state, and one for each source's positions.
    pub tables: Vec<SavedTable>,
}

/// One state.
#[derive(Clone)]
pub struct SavedTable {
    /// A name that needs no quotes, such as `group_aggregate_3`.
    pub name: String,
    /// Whose state it is, in the words of the job's SQL.
    pub description: String,
    /// About how many keys it has, if the checkpoint says.
    pub keys: Option<u64>,
    /// The size of its files.
    pub bytes: Option<u64>,
    /// Its columns.
    pub schema: SchemaRef,
    /// There is none unless its files have been opened.
    reader: Option<Reader>,
}

/// The columns of a state, and how its rows are read.
struct View {
    names: Vec<String>,
    types: Vec<DataType>,
    reader: Option<Reader>,
}

impl SavedTables {
    /// Finds the checkpoint at `path`, or the newest of the one job whose checkpoints or savepoints are there. If the tables are
    /// to be read, it `opens` their files now, since a running job deletes them soon.
    pub fn find(path: &Location, opens: bool, job: &JobContext) -> Result<Self> {
        while_it_runs(
            path,
            || newest_at(path),
            |checkpoint| {
                let checkpoint = checkpoint.ok_or_else(|| {
                    Error::new(ErrorKind::Checkpoint, format!("`{path}` has no checkpoint"))
                })?;
                let context = StateContext::of_job(job, None);
                let mut opener = Opener::new(&checkpoint, false, &context);
                let nodes = &checkpoint.metadata.nodes;
                let mut tables = Vec::new();
                for (index, node) in nodes.iter().enumerate() {
                    let description =
                        subject(&node.identity, node.sinks.iter().map(|&sink| &nodes[sink].identity));
                    let names = node
                        .states
                        .keys()
                        .chain(node.logs.keys())
                        .filter(|name| !name.starts_with(PENDING))
                        .collect_vec();
                    for &name in &names {
                        let saved = node.states.get(name);
                        let view = match saved {
                            _ if node.identity.role == Role::Source => {
                                positions(&checkpoint, node, &mut opener, &context)?
                            }
                            Some(saved) => {
                                view(&node.identity, name, saved, opens.then_some(&mut opener), &context)?
                            }
                            None => View { names: Vec::new(), types: Vec::new(), reader: None },
                        };
                        let runs = |saved: &SavedState| {
                            saved.tables.values().flatten().map(|run| run.info.len).sum()
                        };
                        tables.push(SavedTable {
                            name: table_name(
                                &node.identity.kind,
                                index + 1,
                                (names.len() > 1).then_some(name),
                            ),
                            description: description.clone(),
                            keys: saved.map(|saved| saved.keys),
                            bytes: saved.map(runs),
                            schema: view.schema(),
                            reader: view.reader,
                        });
                    }
                }
                Ok(Self { folder: checkpoint.folder.to_string(), tables })
            },
        )
    }
}

impl SavedTable {
    /// Shows `visit` all its rows.
    pub fn read(&self, visit: &mut RowVisitor<'_>) -> Result<()> {
        let Some(reader) = &self.reader else {
            return Err(Error::unsupported(format!("reading `{}` from a checkpoint of format 1", self.name))
                .help("resume the job once; its next checkpoint can be read"));
        };
        reader(&mut |columns, len| {
            let columns = columns.iter().zip(self.schema.fields());
            let columns = columns.map(|(column, field)| relayout(column, field.data_type())).try_collect()?;
            if len == 0 { Ok(()) } else { visit(record_batch(self.schema.clone(), columns, len)?) }
        })
    }
}

impl View {
    /// Names are made to differ, and a column is held as SQL holds its type. One that SQL has no type for is text.
    fn schema(&self) -> SchemaRef {
        let mut fields = Vec::<Field>::new();
        for (name, data_type) in self.names.iter().zip(&self.types) {
            let mut candidates =
                std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
            let name =
                candidates.find(|name| fields.iter().all(|field| field.name() != name)).unwrap_or_default();
            fields.push(Field::new(name, shown_type(data_type), true));
        }
        Arc::new(Schema::new(fields))
    }
}

fn shown_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::List(item) => DataType::new_list(shown_type(item.data_type()), true),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| Field::new(field.name(), shown_type(field.data_type()), true))
                .collect(),
        ),
        other => TypeKind::from_arrow(other).map_or(DataType::Utf8View, |kind| kind.to_arrow()),
    }
}

fn newest_at(path: &Location) -> Result<Option<Checkpoint>> {
    let mut found = Vec::from_iter(if path.is_folder() { latest_in(path)? } else { None });
    if found.is_empty() && path.is_folder() {
        for folder in list(path)?.iter().filter(|entry| entry.is_folder()) {
            found.extend(latest_in(folder)?);
        }
    }
    if found.is_empty() {
        found = savepoints_in(path)?;
    }
    if found.len() > 1 {
        let folders = found.iter().map(|found| found.folder.to_string()).sorted().join("\n  ");
        return Err(Error::invalid_option(format!("`{path}` has several checkpoints or savepoints"))
            .help(format!("name one of them:\n  {folders}")));
    }
    Ok(found.pop())
}

fn view<'a>(
    identity: &Identity,
    state: &str,
    saved: &'a SavedState,
    opener: Option<&mut Opener<'a>>,
    context: &StateContext,
) -> Result<View> {
    let types = |types: &[SavedType]| {
        let known = types.iter().map(SavedType::to_arrow).collect::<Option<Vec<_>>>();
        known.ok_or_else(|| {
            Error::new(ErrorKind::Checkpoint, "a state has a type that this release does not know")
        })
    };
    let key_types = types(&saved.layout.keys)?;
    let value_types = types(&saved.layout.values)?;
    let is_right = state.starts_with("right");
    let key_names = identity.key_names.chunks(key_types.len().max(1)).nth(is_right.into());
    let key_names = match key_names.filter(|names| names.len() == key_types.len()) {
        Some(names) => names.to_vec(),
        None => (1..=key_types.len()).map(|number| format!("key_{number}")).collect(),
    };
    let keys = View { names: key_names, types: key_types, reader: None };
    let opened =
        opener.map(|opener| opener.open(saved)).transpose()?.map(|snapshot| (snapshot, context.clone()));
    Ok(match groups::aggregation(identity, &keys.types, &saved.layout) {
        Some(aggregation) => groups::view(identity, keys, aggregation, opened),
        None => rows::view(identity, state, keys, &value_types, opened),
    })
}

fn positions<'a>(
    checkpoint: &Checkpoint,
    node: &'a SavedNode,
    opener: &mut Opener<'a>,
    context: &StateContext,
) -> Result<View> {
    let by_split = Positions::load(checkpoint, node, opener, context)?.by_split;
    let reader: Reader = Arc::new(move |visit| {
        let splits = Arc::new(StringViewArray::from_iter_values(by_split.keys()));
        let positions = Arc::new(StringViewArray::from_iter_values(by_split.values()));
        visit(vec![splits, positions], by_split.len())
    });
    let names = vec!["split".to_owned(), "place".to_owned()];
    Ok(View { names, types: vec![DataType::Utf8View; 2], reader: Some(reader) })
}

/// The name of a `state` of the saved node with this `kind` and `number`, if that has several.
fn table_name(kind: &str, number: usize, state: Option<&String>) -> String {
    let mut name = String::new();
    for letter in kind.chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.extend(letter.to_lowercase());
    }
    let state = state.map(|state| format!("_{}", state.trim_end_matches("-rows").replace('-', "_")));
    format!("{name}_{number}{}", state.unwrap_or_default())
}
