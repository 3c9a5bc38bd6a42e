//! Joins each row with the rows that a table holds for its key as it passes. Kinds pass through.
//!
//! A batch asks once for those of its distinct keys that the cache lacks. A table that cannot be asked by key is read
//! whole instead, before the first row and then at intervals. No state: the cache is filled again after a restart.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use datafusion_physical_expr::PhysicalExprRef;
use hashbrown::HashMap;
use itertools::Itertools;

use super::cache::{Bytes, Cache};
use crate::connector::{
    CachePolicy, Found, LookupReader, LookupRequest, PartialCache, ScanRequest, SourceEvent, TableSource,
    check_schema,
};
use crate::data::columns::{evaluate, is_true};
use crate::operators::unnest::with_unmatched;
use crate::operators::{Context, Operator, ProjectSpec, Side};
use crate::state::{ByteStrings, RowCodec};
use crate::time::millis;
use crate::types::arrow_schema;
use crate::{ChangeBatch, Error, ErrorKind, Result};

/// The pause before a lookup's first retry. Each further one waits that much longer.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The settings of [`OperatorSpec::LookupJoin`](crate::operators::OperatorSpec::LookupJoin).
#[derive(Clone)]
pub struct LookupJoinSpec {
    /// The table.
    pub source: Arc<dyn TableSource>,
    /// What to read of the table.
    pub scan: ScanRequest,
    /// The condition that a row of the table must meet to be joined.
    pub filter: Option<PhysicalExprRef>,
    /// Computes the table's side of the output from the rows that pass `filter`.
    pub columns: ProjectSpec,
    /// The key of an input row.
    pub keys: ProjectSpec,
    /// The key of a row that is read, in the same types. Unless the cache is full, each is a plain column.
    pub table_keys: Vec<PhysicalExprRef>,
    /// Whether those keys include the table's primary key, so that a retraction need not equal its row.
    pub is_unique: bool,
    /// What is kept between batches.
    pub cache: CachePolicy,
    /// How often a failed lookup is tried again.
    pub max_retries: usize,
    /// What else a pair must meet, over the output's columns.
    pub condition: Option<PhysicalExprRef>,
    /// Whether a row without a match is kept, beside NULLs.
    pub is_outer: bool,
    /// The input's columns, then the table's.
    pub output: SchemaRef,
}

pub(in crate::operators) struct LookupJoin {
    spec: LookupJoinSpec,
    key_codec: RowCodec,
    row_codec: RowCodec,
    /// Looks keys up in the table. It is `None` if the cache holds the whole table.
    reader: Option<Box<dyn LookupReader>>,
    cache: Cache,
    next_reload: Option<i64>,
}

/// An input row, and one of the table's rows or NULLs.
type Pair = (u32, Option<u32>);

impl LookupJoin {
    pub(in crate::operators) fn new(spec: &LookupJoinSpec) -> Result<Self> {
        let codec =
            |schema: &SchemaRef| RowCodec::new(schema.fields().iter().map(|field| field.data_type().clone()));
        let bounds =
            if let CachePolicy::Partial(bounds) = spec.cache { bounds } else { PartialCache::default() };
        Ok(Self {
            spec: spec.clone(),
            key_codec: codec(&spec.keys.output)?,
            row_codec: codec(&spec.columns.output)?,
            reader: None,
            cache: Cache::new(bounds),
            next_reload: None,
        })
    }

    /// For each row that was read, its encoded side of the output, or `None` if the filter rejects it.
    fn encode(&self, read: &ChangeBatch) -> Result<Vec<Option<Bytes>>> {
        check_schema(read.rows(), &self.spec.scan.schema())?;
        let counts = match &self.spec.filter {
            Some(filter) => BooleanArray::from(is_true(&evaluate(filter, read.rows())?)),
            None => BooleanArray::from(vec![true; read.len()]),
        };
        let rows =
            self.row_codec.encode(self.spec.columns.apply(&read.filter(&counts)?)?.rows().columns())?;
        let mut rows = (0..).map(|row| Bytes::from(rows.get(row)));
        Ok(counts.values().iter().map(|counts| counts.then(|| rows.next()).flatten()).collect())
    }

    /// Reads the whole table, and keeps what its changes leave.
    fn load(&mut self, ctx: &Context<'_>) -> Result<()> {
        let mut table: HashMap<Bytes, Vec<Bytes>> = HashMap::new();
        for mut reader in self.spec.source.open(&self.spec.scan, ctx.job())? {
            loop {
                ctx.job().cancel.check()?;
                let read = match reader.poll(Duration::from_millis(50))? {
                    SourceEvent::Rows(_, read) => read,
                    SourceEvent::Finished => break,
                    _ => continue,
                };
                let rows = self.encode(&read)?;
                let keys: Vec<_> =
                    self.spec.table_keys.iter().map(|key| evaluate(key, read.rows())).try_collect()?;
                let keys = self.key_codec.encode(&keys)?;
                for (index, row) in rows.into_iter().enumerate() {
                    if !read.kind(index).is_retraction() {
                        if let Some(row) = row {
                            table.entry(keys.get(index).into()).or_default().push(row);
                        }
                    } else if let Some(rows) = table.get_mut(keys.get(index)) {
                        match rows.iter().position(|other| Some(other) == row.as_ref()) {
                            Some(position) => drop(rows.remove(position)),
                            None if self.spec.is_unique => drop(rows.pop()),
                            None => {}
                        }
                    }
                }
            }
        }
        let now = ctx.processing_time();
        self.cache = Cache::new(PartialCache::default());
        table.into_iter().for_each(|(key, rows)| self.cache.put(key, rows, now));
        if let CachePolicy::Full(Some(interval)) = self.spec.cache {
            self.next_reload = Some(now.saturating_add(millis(interval)));
        }
        Ok(())
    }

    /// The rows of each of `keys`, from the table itself.
    fn fetch(&mut self, keys: &RecordBatch, ctx: &Context<'_>) -> Result<Vec<Vec<Bytes>>> {
        let mut answers = vec![Vec::new(); keys.num_rows()];
        let mut retries = 0;
        if keys.num_rows() == 0 {
            return Ok(answers);
        }
        let Some(reader) = &mut self.reader else { return Ok(answers) };
        let Found { rows, keys: positions } = loop {
            match reader.lookup(keys) {
                Err(error) if error.kind() == ErrorKind::Io && retries < self.spec.max_retries => {
                    retries += 1;
                    tracing::warn!("job `{}`: a lookup is tried again: {}", ctx.job().name, error.message());
                    ctx.job().cancel.sleep(RETRY_PAUSE.saturating_mul(retries as u32))?;
                }
                answer => break answer?,
            }
        };
        if positions.len() != rows.num_rows() || positions.iter().any(|position| *position >= answers.len()) {
            return Err(Error::bad_data(
                "a lookup did not give each row the position of a key that it was asked for",
            ));
        }
        for (position, row) in positions.into_iter().zip(self.encode(&rows.into())?) {
            answers[position].extend(row);
        }
        Ok(answers)
    }

    /// The table's rows for a batch, and for each row of the batch the range of those that have its key.
    fn find(&mut self, batch: &ChangeBatch, ctx: &Context<'_>) -> Result<(Vec<ArrayRef>, Vec<Range<u32>>)> {
        let key_rows = self.spec.keys.apply(batch)?;
        let now = ctx.processing_time();
        let columns = key_rows.rows().columns();
        let mut rows = ByteStrings::default();
        let keys = self.key_codec.encode(columns)?;
        let is_valid = columns
            .iter()
            .fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
        let mut add = |found: &[Bytes]| {
            found.iter().for_each(|row| rows.push(row));
            (rows.len() - found.len()) as u32..rows.len() as u32
        };
        let mut ranges = HashMap::new();
        let mut missing = Vec::new();
        for row in (0..batch.len()).filter(|&row| is_valid.as_ref().is_none_or(|valid| valid.is_valid(row))) {
            ranges.entry(keys.get(row)).or_insert_with(|| {
                self.cache.get(keys.get(row), now).map(&mut add).unwrap_or_else(|| {
                    missing.push(row as u32);
                    0..0
                })
            });
        }
        let missing = UInt32Array::from(missing);
        for (&row, found) in missing.values().iter().zip(self.fetch(key_rows.take(&missing)?.rows(), ctx)?) {
            let key = keys.get(row as usize);
            ranges.insert(key, add(&found));
            if matches!(self.spec.cache, CachePolicy::Partial(_)) {
                self.cache.put(key.into(), found, now);
            }
        }
        let ranges = (0..batch.len()).map(|row| ranges.get(keys.get(row)).cloned().unwrap_or(0..0));
        Ok((self.row_codec.decode(rows.iter())?, ranges.collect()))
    }

    fn assemble(&self, batch: &ChangeBatch, table: &[ArrayRef], pairs: &[Pair]) -> Result<ChangeBatch> {
        let rows = batch.take(&pairs.iter().map(|pair| pair.0).collect())?;
        let found = take_arrays(table, &pairs.iter().map(|pair| pair.1).collect::<UInt32Array>(), None)?;
        rows.with_columns(self.spec.output.clone(), [rows.rows().columns(), &found].concat())
    }
}

impl Operator for LookupJoin {
    fn open(&mut self, ctx: &mut Context<'_>) -> Result<()> {
        if matches!(self.spec.cache, CachePolicy::Full(_)) {
            return self.load(ctx);
        }
        let position = |key: &PhysicalExprRef| {
            let column = key.downcast_ref::<datafusion_physical_expr::expressions::Column>();
            column.map(|column| column.index()).ok_or_else(|| Error::internal("a lookup key is not a column"))
        };
        let keys: Vec<usize> = self.spec.table_keys.iter().map(position).try_collect()?;
        self.spec.keys.output = arrow_schema(keys.iter().map(|&key| &self.spec.scan.columns[key]));
        let request = LookupRequest { scan: self.spec.scan.clone(), keys };
        self.reader = Some(self.spec.source.open_lookup(&request, ctx.job())?);
        Ok(())
    }

    fn on_batch(&mut self, _: Side, batch: ChangeBatch, ctx: &mut Context<'_>) -> Result<()> {
        let (table, ranges) = self.find(&batch, ctx)?;
        let mut pairs = Vec::<Pair>::new();
        let mut first = 0;
        for (row, range) in (0..).zip(ranges) {
            pairs.extend(range.map(|found| (row, Some(found))));
            if pairs.len() < ctx.job().batch_size && row as usize + 1 < batch.len() {
                continue;
            }
            if let Some(condition) = &self.spec.condition {
                let holds = is_true(&evaluate(condition, self.assemble(&batch, &table, &pairs)?.rows())?);
                let mut holds = holds.iter();
                pairs.retain(|_| holds.next() == Some(true));
            }
            if self.spec.is_outer {
                pairs = with_unmatched(pairs, first..row + 1);
            }
            ctx.emit_in_parts(self.assemble(&batch, &table, &std::mem::take(&mut pairs))?)?;
            first = row + 1;
        }
        Ok(())
    }

    fn next_timer(&self) -> Option<i64> {
        self.next_reload
    }

    fn on_timer(&mut self, _: i64, ctx: &mut Context<'_>) -> Result<()> {
        self.load(ctx)
    }

    fn cache_size(&self) -> usize {
        self.cache.memory_size()
    }
}

impl fmt::Debug for LookupJoinSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LookupJoinSpec")
            .field("scan", &self.scan)
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use datafusion_physical_expr::expressions::Column;
    use parking_lot::Mutex;

    use super::*;
    use crate::connector::{JobContext, SourceReader};
    use crate::operators::OperatorSpec;
    use crate::operators::harness::{Harness, changelog, render, schema};
    use crate::types::{Field, TypeKind};

    /// A table that has one row for each key except `x`, and records the keys that it is asked for.
    #[derive(Clone, Default)]
    struct RecordingTable(Arc<Mutex<Vec<String>>>);

    impl TableSource for RecordingTable {
        fn is_bounded(&self) -> bool {
            true
        }

        fn open(&self, _: &ScanRequest, _: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
            let rows = changelog(&schema("k STRING"), &self.0.lock().join(" "));
            Ok(vec![Box::new(crate::task::source::Once(Some(rows)))])
        }

        fn open_lookup(&self, _: &LookupRequest, _: &JobContext) -> Result<Box<dyn LookupReader>> {
            Ok(Box::new(self.clone()))
        }
    }

    impl LookupReader for RecordingTable {
        fn lookup(&mut self, keys: &RecordBatch) -> Result<Found> {
            let keys = ChangeBatch::inserts(keys.clone());
            self.0.lock().push(render(&keys));
            let known = (0..keys.len()).filter(|&row| render(&keys.slice(row, 1)) != "+I[x]").collect_vec();
            let rows = keys.take(&known.iter().map(|&row| row as u32).collect())?;
            Ok(Found::new(rows.rows().clone(), known))
        }
    }

    impl RecordingTable {
        /// The keys of each lookup. The operator's twin asks for the same, straight after it.
        fn lookups(&self) -> Vec<String> {
            self.0.lock().iter().step_by(2).cloned().collect()
        }
    }

    fn left_join(table: &RecordingTable, cache: CachePolicy) -> Harness {
        let key = ProjectSpec { exprs: vec![Arc::new(Column::new("k", 0))], output: schema("k STRING") };
        let spec = LookupJoinSpec {
            source: Arc::new(table.clone()),
            scan: ScanRequest::new(vec![Field::new("k", TypeKind::STRING.nullable())]),
            filter: None,
            columns: key.clone(),
            table_keys: key.exprs.clone(),
            keys: key,
            is_unique: false,
            cache,
            max_retries: 0,
            condition: None,
            is_outer: true,
            output: schema("k STRING, found STRING"),
        };
        Harness::new("k STRING", OperatorSpec::LookupJoin(spec))
    }

    #[test]
    fn a_batch_asks_once_for_its_distinct_keys() {
        let table = RecordingTable::default();
        let mut op = left_join(&table, CachePolicy::None);
        op.push("+I[a] -D[x] +I[NULL] +U[a]").emits("+I[a, a] -D[x, NULL] +I[NULL, NULL] +U[a, a]");
        op.push("+I[a]").emits("+I[a, a]");
        assert_eq!(table.lookups(), ["+I[a] +I[x]", "+I[a]"]);
    }

    #[test]
    fn a_key_is_asked_for_again_once_it_is_old_or_crowded_out() {
        let table = RecordingTable::default();
        let minute = Duration::from_secs(60);
        let bounds = PartialCache {
            max_rows: Some(2),
            after_write: Some(minute),
            after_access: None,
            keeps_missing_keys: true,
        };
        let mut op = left_join(&table, CachePolicy::Partial(bounds));
        op.push("+I[a] +I[x]").push("+I[x] +I[a]").push("+I[b]").push("+I[a] +I[x]");
        op.advance_processing_time(minute).push("+I[a]");
        assert_eq!(table.lookups(), ["+I[a] +I[x]", "+I[b]", "+I[x]", "+I[a]"]);
    }

    #[test]
    fn a_full_cache_holds_what_the_changes_leave_until_it_is_read_again() {
        let table = RecordingTable::default();
        let minute = Duration::from_secs(60);
        table.0.lock().push("+I[a] +I[b] +I[a] -D[b]".to_owned());
        let mut op = left_join(&table, CachePolicy::Full(Some(minute)));
        table.0.lock().push("+I[b]".to_owned());
        op.push("+I[a] +I[b]").emits("+I[a, a] +I[a, a] +I[b, NULL]");
        op.advance_processing_time(minute).push("+I[b]").emits("+I[b, b]");
    }
}
