//! Running a call whose types are settled, in instances that are opened as rows come.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, Int32Array, UInt32Array};
use arrow::datatypes::DataType;
use serde_json::{Value, json};
use tamias_planner::internal::hosted::RowError;
use tamias_runtime::internal::ErrorExt;
use tamias_runtime::internal::aggregates::HostedAccumulators;
use tamias_runtime::{ErrorKind, Result};

use super::function::{Code, LEAST_LOAD_TIMEOUT};
use super::instances::{CallFailure, RowsCall};
use super::lane::{Host, Lane};
use super::message::{Reply, Subject, request};

/// How long the end of a job waits for a function's `close`.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// All that it takes to open an instance, also in a host that has started since the call was planned.
pub(super) struct Call {
    pub(super) host: Arc<Host>,
    pub(super) code: Arc<Code>,
    pub(super) name: String,
    pub(super) timeout: Duration,
    /// The header of the request `open`, and its columns.
    pub(super) opening: Value,
    pub(super) constants: Vec<ArrayRef>,
    pub(super) result: DataType,
}

/// A function that has been opened. It is closed when this is dropped.
pub(super) struct Instance {
    lane: Arc<Lane>,
    id: u64,
}

impl Call {
    fn ask(
        &self,
        instance: &Instance,
        mut header: Value,
        columns: &[ArrayRef],
    ) -> Result<(Reply, Option<RowError>)> {
        header["instance"] = instance.id.into();
        let reply = instance.lane.ask(&request(&header, columns)?, self.timeout)?;
        Reply::read_with_failure(reply, &self.subject())
    }

    fn subject(&self) -> Subject<'_> {
        Subject { language: self.host.program.language, name: &self.name, if_missing: &self.code.if_missing }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // The host logs a `close` that fails, and one that has gone has nothing left to close.
        if let Ok(message) = request(&json!({"op": "close", "instance": self.id}), &[]) {
            let _ = self.lane.ask_in_any_case(&message, CLOSE_TIMEOUT);
        }
    }
}

impl RowsCall for Call {
    type Instance = Instance;

    fn result(&self) -> &DataType {
        &self.result
    }

    fn open(&self) -> Result<Instance> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let lane = self.host.lane()?;
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed);
        let mut header = self.opening.clone();
        header["instance"] = id.into();
        let reply = lane.ask(&request(&header, &self.constants)?, self.timeout.max(LEAST_LOAD_TIMEOUT))?;
        // No row is at fault, so this must not pass for bad data, which a job may be told to drop.
        Reply::read(reply, &self.subject())
            .map_err(|failure| failure.error.with_kind(ErrorKind::Io).context("in its `open`"))?;
        Ok(Instance { lane, id })
    }

    fn call(&self, instance: &Instance, args: &[ArrayRef], rows: usize) -> Result<ArrayRef, CallFailure> {
        let (reply, failure) = self.ask(instance, json!({"op": "call", "rows": rows}), args)?;
        let Some(error) = failure else { return Ok(reply.column(&self.result, rows)?) };
        let row = error.row.filter(|row| rows > 1 && *row < rows);
        Err(CallFailure {
            error,
            earlier_values: row.map(|row| reply.column(&self.result, row)).transpose()?,
        })
    }
}

/// One operator's accumulators of a call of an aggregate function.
pub(super) struct Accumulators {
    call: Arc<Call>,
    instance: OnceCell<Instance>,
    /// The slots that the host is told to clear with the next request.
    cleared: RefCell<Vec<u32>>,
}

impl Accumulators {
    pub(super) fn new(call: Arc<Call>) -> Self {
        Self { call, instance: OnceCell::new(), cleared: RefCell::default() }
    }

    fn ask(&self, header: Value, slots: &[u32], more: &[ArrayRef]) -> Result<Reply> {
        let instance = match self.instance.get() {
            Some(instance) => instance,
            None => {
                let opened = self.call.open()?;
                self.instance.get_or_init(|| opened)
            }
        };
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(UInt32Array::from(self.cleared.take())),
            Arc::new(UInt32Array::from(slots.to_vec())),
        ];
        columns.extend_from_slice(more);
        let (reply, failure) = self.call.ask(instance, header, &columns)?;
        failure.map_or(Ok(reply), |failure| Err(failure.error))
    }
}

impl HostedAccumulators for Accumulators {
    fn clear(&self, slot: u32) {
        self.cleared.borrow_mut().push(slot);
    }

    fn update(
        &self,
        args: &[ArrayRef],
        slots: &[u32],
        signs: &[i8],
        is_running: bool,
    ) -> Result<Option<ArrayRef>> {
        let signs: ArrayRef = Arc::new(Int32Array::from_iter_values(signs.iter().copied().map(i32::from)));
        let header = json!({"op": "update", "is_running": is_running});
        let reply = self.ask(header, slots, &[&[signs], args].concat())?;
        is_running.then(|| reply.column(&self.call.result, slots.len())).transpose()
    }

    fn evaluate(&self, slots: &[u32]) -> Result<ArrayRef> {
        self.ask(json!({"op": "evaluate"}), slots, &[])?.column(&self.call.result, slots.len())
    }

    fn export(&self, slots: &[u32]) -> Result<BinaryViewArray> {
        let states =
            self.ask(json!({"op": "export"}), slots, &[])?.column(&DataType::BinaryView, slots.len())?;
        Ok(states.as_binary_view().clone())
    }

    fn merge(&self, slots: &[u32], states: &ArrayRef) -> Result<()> {
        self.ask(json!({"op": "merge"}), slots, std::slice::from_ref(states)).map(drop)
    }
}
