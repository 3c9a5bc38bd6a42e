//! Runs the plans of batch mode, on a Tokio runtime that lives as long as their job. Each result is a source, so
//! that sinks, names, cancellation and errors are those of any job.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use crossbeam_channel::{Receiver, RecvTimeoutError, never, unbounded};
use parking_lot::Mutex;
use tamias_planner::internal::{BatchJob, BatchStream};
use tamias_runtime::connector::{
    CancelToken, JobContext, ScanRequest, SourceEvent, SourceReader, SplitId, TableSource,
};
use tamias_runtime::internal::{CancelTokenExt, ErrorExt};
use tamias_runtime::{ChangeBatch, Error, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The batches that a partition may be ahead of its sink.
const CAPACITY: usize = 2;

/// Expressions are evaluated by recursion, and operators poll each other.
const STACK_SIZE: usize = 32 << 20;

/// How long the job's end waits for work that is in the middle of a batch.
const GRACE: Duration = Duration::from_secs(1);

/// See [`BatchRunner`](tamias_planner::internal::BatchRunner).
pub(crate) fn results(plans: Arc<BatchJob>) -> Vec<Arc<dyn TableSource>> {
    let partitions = plans.partitions();
    let state = Arc::new(Mutex::new(State::Planned(plans)));
    let result = |(index, partitions)| Arc::new(BatchResult { index, partitions, state: state.clone() }) as _;
    partitions.into_iter().enumerate().map(result).collect()
}

struct BatchResult {
    index: usize,
    partitions: usize,
    state: Arc<Mutex<State>>,
}

/// What the results of a job share. The first to be opened opens all, and from then on only the readers keep the
/// plans alive.
enum State {
    Planned(Arc<BatchJob>),
    Opened(Vec<Vec<Reader>>),
}

impl TableSource for BatchResult {
    fn is_bounded(&self) -> bool {
        true
    }

    fn parallelism(&self) -> Option<usize> {
        Some(self.partitions)
    }

    fn open(&self, _: &ScanRequest, job: &JobContext) -> Result<Vec<Box<dyn SourceReader>>> {
        let mut state = self.state.lock();
        if let State::Planned(plans) = &*state {
            let results = plans.open(job)?;
            let threads = Arc::new(Threads::new(plans.parallelism(), job.cancel.clone())?);
            let reader =
                |stream| Reader { unstarted: Some(stream), batches: never(), threads: threads.clone() };
            *state = State::Opened(
                results.into_iter().map(|streams| streams.into_iter().map(reader).collect()).collect(),
            );
        }
        match &mut *state {
            State::Opened(readers) if !readers[self.index].is_empty() => {
                Ok(readers[self.index].drain(..).map(|reader| Box::new(reader) as _).collect())
            }
            _ => Err(Error::internal("a batch job was started twice")),
        }
    }
}

/// A runtime that stops all its work when the job's last reader is dropped.
struct Threads(Option<Runtime>);

impl Threads {
    fn new(workers: usize, cancel: CancelToken) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(workers)
            // Threads that block wait for each other, so none may have to wait for its turn.
            .max_blocking_threads(u32::MAX as usize >> 1)
            .thread_name("tamias-batch")
            .on_thread_start(move || cancel.watch_on_thread())
            .thread_stack_size(STACK_SIZE)
            .build();
        runtime.map(|runtime| Self(Some(runtime))).map_err(Error::no_thread)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_timeout(GRACE);
        }
    }
}

/// A batch, the end or a failure, with the permit that counts it against the queue's capacity.
type Message = (Result<Option<RecordBatch>>, OwnedSemaphorePermit);

/// One partition of a result. It starts when it is first polled, by which time the job's sinks are open.
struct Reader {
    unstarted: Option<BatchStream>,
    batches: Receiver<Message>,
    threads: Arc<Threads>,
}

impl Reader {
    fn start(&mut self) {
        let Some((mut stream, runtime)) = self.unstarted.take().zip(self.threads.0.as_ref()) else { return };
        let (sender, receiver) = unbounded();
        self.batches = receiver;
        let permits = Arc::new(Semaphore::new(CAPACITY));
        runtime.spawn(async move {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let next = stream.next_batch().await;
                let is_last = !matches!(next, Ok(Some(_)));
                if sender.send((next, permit)).is_err() || is_last {
                    break;
                }
            }
        });
    }
}

impl SourceReader for Reader {
    fn poll(&mut self, timeout: Duration) -> Result<SourceEvent> {
        self.start();
        match self.batches.recv_timeout(timeout) {
            Ok((next, _)) => Ok(next?.map_or(SourceEvent::Finished, |rows| {
                SourceEvent::Rows(SplitId(0), ChangeBatch::inserts(rows))
            })),
            Err(RecvTimeoutError::Timeout) => Ok(SourceEvent::Pending),
            Err(RecvTimeoutError::Disconnected) => Err(Error::internal("a batch plan ended without a word")),
        }
    }
}
