//! Tables that a program feeds, from batches, a channel, a source of its own or a saved state.

mod batch_reader;

use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use tamias_runtime::connector::{
    ClusterTable, ConnectorFactory, JobContext, ScanRequest, SourceEvent, SourceReader, SplitId,
    TableContext, TableSource,
};
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::checkpoint::SavedTable;
use tamias_runtime::options::{ConfigOption, Options, parse};
use tamias_runtime::types::{Field, arrow_schema};
use tamias_runtime::{ChangeBatch, ChangelogMode, Error, ErrorKind, Result};
use uuid::Uuid;

use self::batch_reader::BatchReader;
use crate::foreign::{conform, fields_of};

const CONNECTOR: &str = "program";

const TABLE_NUMBER: ConfigOption<usize> = ConfigOption {
    key: "feed",
    default: None,
    parse: parse::integer,
    doc: "Set by the table API, which creates such tables.",
};

/// `LIKE` can copy a table's number into a catalog that other sessions see, where it would mean one of their tables. The
/// key marks the value as a secret, so checkpoints do not depend on it.
const SESSION_TOKEN: ConfigOption<String> = ConfigOption {
    key: "feed.token",
    default: None,
    parse: parse::string,
    doc: "Set by the table API to a random text for each session.",
};

/// The batches that may wait for the job, before the sender waits for it.
const CAPACITY: usize = 16;

/// The sending end of [`create_table_from_channel`](crate::TableEnvironment::create_table_from_channel).
#[derive(Debug, Clone)]
pub struct TableSender {
    channel: Sender<ChangeBatch>,
    fields: Arc<[Field]>,
}

impl TableSender {
    /// Sends a `RecordBatch` of inserts, or a [`ChangeBatch`].
    ///
    /// This blocks while 16 batches wait, so start the job first or send from another thread. It fails once
    /// the job has ended.
    pub fn send(&self, batch: impl Into<ChangeBatch>) -> Result<()> {
        let batch = batch.into();
        let rows = conform(batch.rows(), &self.fields)?;
        let sent = self.channel.send(batch.with_columns(rows.schema(), rows.columns().to_vec())?);
        sent.map_err(|_| Error::new(ErrorKind::OutputClosed, "the job that read this table has ended"))
    }
}

/// One session's tables whose rows come from the program. This is also the connector that their options name.
pub(crate) struct ProgramTables {
    tables: Mutex<Vec<Arc<ProgramTable>>>,
    token: String,
}

pub(crate) struct ProgramTable {
    fields: Arc<[Field]>,
    mode: ChangelogMode,
    rows: Rows,
}

enum Rows {
    Batches(Vec<ChangeBatch>),
    /// The receiving end of the channel, until the job that reads the table takes it.
    Channel(Mutex<Option<Receiver<ChangeBatch>>>),
    /// These two belong to the `Table`s and the running jobs that read them, so that they are freed with the last of those.
    LentBatches(Weak<Vec<ChangeBatch>>),
    LentSource(Weak<dyn TableSource>),
    Saved(SavedTable),
}

impl ProgramTables {
    pub(crate) fn new() -> Self {
        Self { tables: Mutex::default(), token: Uuid::new_v4().to_string() }
    }

    /// Returns the number of `program_table`, and the options of a table that reads it.
    pub(crate) fn add(&self, program_table: ProgramTable) -> (usize, Options) {
        let mut program_tables = self.tables.lock();
        let number = program_tables.len();
        program_tables.push(Arc::new(program_table));
        let options = Options::from_iter([
            ("connector", CONNECTOR.to_owned()),
            (TABLE_NUMBER.key, number.to_string()),
            (SESSION_TOKEN.key, self.token.clone()),
        ]);
        (number, options)
    }
}

impl ConnectorFactory for ProgramTables {
    fn identifier(&self) -> &str {
        CONNECTOR
    }

    fn create_source(&self, table: &TableContext<'_>) -> Result<Arc<dyn TableSource>> {
        if table.options.get_optional(&SESSION_TOKEN)?.is_some_and(|token| token != self.token) {
            return Err(Error::invalid_query(format!(
                "the program does not feed `{}` to this session",
                table.name
            ))
            .help("read it in the session that created it from batches or a channel"));
        }
        let program_table = self.tables.lock().get(table.options.get(&TABLE_NUMBER)?).cloned();
        match program_table
            .filter(|program_table| arrow_schema(program_table.fields.iter()) == arrow_schema(table.columns))
        {
            Some(program_table) => Ok(program_table),
            None => Err(Error::invalid_query(format!(
                "the program feeds no table with the physical columns of `{}`",
                table.name
            ))),
        }
    }

    fn translate(&self, _: &mut ClusterTable) -> Result<()> {
        Err(Error::unsupported("a table of this program's batches on a Flink cluster")
            .help("write them to a file or a topic that the cluster can read"))
    }
}

impl ProgramTable {
    pub(crate) fn of_batches(
        schema: &Schema,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<Self> {
        let fields = fields_of(schema)?;
        let batches = batches.into_iter().map(|batch| conform(&batch, &fields).map(ChangeBatch::inserts));
        let rows = Rows::Batches(batches.collect::<Result<_>>()?);
        Ok(Self { fields: fields.into(), mode: ChangelogMode::INSERT_ONLY, rows })
    }

    /// `batches` are inserts, and have the layout of `fields` already.
    pub(crate) fn of_lent_batches(fields: &[Field], batches: &Arc<Vec<ChangeBatch>>) -> Self {
        Self {
            fields: fields.into(),
            mode: ChangelogMode::INSERT_ONLY,
            rows: Rows::LentBatches(Arc::downgrade(batches)),
        }
    }

    pub(crate) fn of_lent_source(fields: &[Field], source: &Arc<dyn TableSource>) -> Self {
        Self {
            fields: fields.into(),
            mode: source.changelog_mode(),
            rows: Rows::LentSource(Arc::downgrade(source)),
        }
    }

    pub(crate) fn of_channel(schema: &Schema, mode: ChangelogMode) -> Result<(Self, TableSender)> {
        let fields: Arc<[Field]> = fields_of(schema)?.into();
        let (channel, receiver) = bounded(CAPACITY);
        Ok((
            Self { fields: fields.clone(), mode, rows: Rows::Channel(Mutex::new(Some(receiver))) },
            TableSender { channel, fields },
        ))
    }

    pub(crate) fn of_saved_state(table: SavedTable) -> Result<Self> {
        let fields = fields_of(&table.schema)?.into();
        Ok(Self { fields, mode: ChangelogMode::INSERT_ONLY, rows: Rows::Saved(table) })
    }

    pub(crate) fn fields(&self) -> &[Field] {
        &self.fields
    }
}

impl TableSource for ProgramTable {
    fn is_bounded(&self) -> bool {
        !matches!(self.rows, Rows::Channel(_) | Rows::LentSource(_))
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.mode
    }

    fn parallelism(&self) -> Option<usize> {
        Some(1)
    }

    fn can_resume(&self) -> bool {
        matches!(self.rows, Rows::Batches(_) | Rows::LentBatches(_))
    }

    fn open(&self, scan: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        Ok(vec![match &self.rows {
            Rows::Batches(batches) => Box::new(BatchReader::open(batches, scan)?),
            Rows::Channel(channel) => Box::new(ChannelReader(channel.lock().take().ok_or_else(|| {
                Error::invalid_query("a table that is fed by a channel can be read only once")
                    .help("put its INSERTs into one statement set")
            })?)),
            Rows::LentBatches(batches) => {
                Box::new(BatchReader::open(&batches.upgrade().ok_or_else(freed)?, scan)?)
            }
            Rows::LentSource(source) => return source.upgrade().ok_or_else(freed)?.open(scan, job),
            Rows::Saved(table) => Box::new(SavedReader::start(table.clone(), self.fields.clone())?),
        }])
    }
}

fn freed() -> Error {
    Error::invalid_query("the program has dropped the rows of this table")
}

struct ChannelReader(Receiver<ChangeBatch>);

impl SourceReader for ChannelReader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        Ok(match self.0.recv_timeout(timeout) {
            Ok(batch) => SourceEvent::Rows(SplitId(0), batch),
            Err(RecvTimeoutError::Timeout) => SourceEvent::Pending,
            Err(RecvTimeoutError::Disconnected) => SourceEvent::Finished,
        })
    }
}

/// Takes the rows of a saved state from the thread that reads them.
struct SavedReader {
    rows: ChannelReader,
    thread: Option<JoinHandle<Result<()>>>,
}

impl SavedReader {
    fn start(table: SavedTable, fields: Arc<[Field]>) -> Result<Self> {
        let (channel, receiver) = bounded(1);
        let sender = TableSender { channel, fields };
        let thread = std::thread::Builder::new().spawn(move || table.read(&mut |rows| sender.send(rows)));
        let thread = thread.map_err(Error::no_thread)?;
        Ok(Self { rows: ChannelReader(receiver), thread: Some(thread) })
    }
}

impl SourceReader for SavedReader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        let event = self.rows.poll(timeout)?;
        if let Some(thread) = self.thread.take_if(|_| matches!(event, SourceEvent::Finished)) {
            thread.join().map_err(|_| Error::internal("the reading of a saved state has panicked"))??;
        }
        Ok(event)
    }
}
