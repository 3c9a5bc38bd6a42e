//! A statement's result, cut into numbered pages. The last page can be fetched again, by a client that has missed it.

use std::task::Poll;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};
use tamias_table_api::internal::TableResultExt;
use tamias_table_api::time::TimeZone;
use tamias_table_api::types::Field;
use tamias_table_api::{Batches, ChangeBatch, Error, JobClient, Result, ResultKind, TableResult};

use super::rows::{RowFormat, RowWriter};
use super::types::column_json;
use crate::monitor::is_live;

/// A page ends with the row that takes it beyond this many bytes.
const PAGE_SIZE: usize = 1 << 20;

pub(super) struct Pages {
    fields: Vec<Field>,
    zone: TimeZone,
    job: Option<JobClient>,
    is_query: bool,
    kind: ResultKind,
    /// What Tamias's own clients are told beside the rows.
    details: Value,
    batches: Batches,
    /// The rows that the last page had no room for.
    rest: Option<ChangeBatch>,
    /// How the batches have ended, once they have.
    end: Option<Result<()>>,
    next_token: u64,
    last_page: Vec<ChangeBatch>,
    last_fetch: Instant,
}

pub(super) struct PageRequest {
    /// The request's path, without the token.
    pub(super) path: String,
    pub(super) token: u64,
    pub(super) format: RowFormat,
    /// Whether its version of the protocol has a choice of formats.
    pub(super) names_format: bool,
    pub(super) has_details: bool,
}

impl Pages {
    pub(super) fn new(result: TableResult) -> Self {
        let details = json!({
            "types": result.schema().iter().map(|field| field.ty.to_string()).collect_vec(),
            "isInsertOnly": result.changelog_mode().is_insert_only(),
            "isBounded": result.job_client().is_none_or(JobClient::is_bounded),
            "jobName": result.job_client().map(JobClient::name),
            "resumesFrom": result.job_client().and_then(|job| job.history().latest_restore).map(|(_, path)| path),
            "isRebuilding": result.job_client().is_some_and(JobClient::is_rebuilding),
            "warnings": result.warnings(),
        });
        Self {
            fields: result.schema().to_vec(),
            zone: result.time_zone(),
            job: result.job_client().cloned(),
            is_query: result.is_query(),
            kind: result.kind(),
            details,
            batches: result.batches(),
            rest: None,
            end: None,
            next_token: 0,
            last_page: Vec::new(),
            last_fetch: Instant::now(),
        }
    }

    /// Whether they are a query's, whose job runs.
    pub(super) fn is_computing(&self) -> bool {
        self.is_query && self.job.as_ref().is_some_and(is_live)
    }

    pub(super) fn has_unread_query(&self) -> bool {
        self.is_query && self.end.is_none()
    }

    pub(super) fn idle_time(&self) -> Duration {
        self.last_fetch.elapsed()
    }

    /// The JSON of a page. A new one is empty if no row comes within `patience`.
    pub(super) fn fetch(&mut self, request: &PageRequest, patience: Duration) -> Result<String> {
        self.last_fetch = Instant::now();
        let mut data = String::new();
        if request.token == self.next_token {
            let page = self.next_page(&mut data, request.format, patience)?;
            if let Some(end) = self.end.clone().filter(|_| page.is_empty()) {
                self.last_page.clear();
                return end.map(|()| self.reply(request, None, ""));
            }
            self.last_page = page;
            self.next_token += 1;
        } else if Some(request.token) == self.next_token.checked_sub(1)
            && (self.end.is_none() || !self.last_page.is_empty())
        {
            for batch in &self.last_page {
                self.write(&mut data, batch, request.format, usize::MAX)?;
            }
        } else {
            return Err(Error::invalid_query(format!(
                "the result's next page is {}, and not {}",
                self.next_token, request.token
            ))
            .help("follow `nextResultUri`; only the last page can be fetched again"));
        }
        Ok(self.reply(request, Some(self.next_token), &data))
    }

    /// Writes the rows that are there to `data`, as far as a page has room, and returns them.
    fn next_page(
        &mut self,
        data: &mut String,
        format: RowFormat,
        patience: Duration,
    ) -> Result<Vec<ChangeBatch>> {
        let mut page = Vec::new();
        while data.len() < PAGE_SIZE
            && let Some(batch) = self.next_batch(if page.is_empty() { patience } else { Duration::ZERO })
        {
            let written = self.write(data, &batch, format, PAGE_SIZE)?;
            self.rest = (written < batch.len()).then(|| batch.slice(written, batch.len() - written));
            page.push(batch.slice(0, written));
        }
        Ok(page)
    }

    fn next_batch(&mut self, timeout: Duration) -> Option<ChangeBatch> {
        while self.rest.is_none() && self.end.is_none() {
            match self.batches.next_timeout(timeout) {
                Poll::Pending => return None,
                Poll::Ready(None) => self.end = Some(Ok(())),
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(error)),
                Poll::Ready(Some(Ok(batch))) => self.rest = (!batch.is_empty()).then_some(batch),
            }
        }
        self.rest.take()
    }

    /// Appends rows of `batch` until `data` has `size` bytes, and returns how many.
    fn write(&self, data: &mut String, batch: &ChangeBatch, format: RowFormat, size: usize) -> Result<usize> {
        let writer = RowWriter::new(batch, &self.fields, self.zone, format)?;
        let mut row = 0;
        while row < batch.len() && data.len() < size {
            if !data.is_empty() {
                data.push(',');
            }
            writer.write(data, row);
            row += 1;
        }
        Ok(row)
    }

    /// Without a `next_token`, it says that the result has ended.
    fn reply(&self, request: &PageRequest, next_token: Option<u64>, data: &str) -> String {
        let columns = Value::from_iter(self.fields.iter().map(column_json));
        // The rows are text already, as a `Value` would round their decimals.
        let results =
            format!(r#"{{"columns":{columns},"rowFormat":"{}","data":[{data}]}}"#, request.format.name());
        let text = |value: &str| json!(value).to_string();
        let members = [
            ("resultType", Some(text(if next_token.is_some() { "PAYLOAD" } else { "EOS" }))),
            ("isQueryResult", Some(self.is_query.to_string())),
            ("jobID", self.job.as_ref().map(|job| text(job.id()))),
            (
                "resultKind",
                Some(text(if self.kind == ResultKind::Success { "SUCCESS" } else { "SUCCESS_WITH_CONTENT" })),
            ),
            ("results", Some(results)),
            ("nextResultUri", next_token.map(|token| text(&request.uri_of(token)))),
            ("tamias", request.has_details.then(|| self.details.to_string())),
        ];
        let members = members.into_iter().filter_map(|(name, value)| Some(format!("\"{name}\":{}", value?)));
        format!("{{{}}}", members.format(","))
    }
}

impl PageRequest {
    /// The answer while the statement is being executed.
    pub(super) fn not_ready(&self) -> String {
        json!({ "resultType": "NOT_READY", "nextResultUri": self.uri_of(self.token) }).to_string()
    }

    fn uri_of(&self, token: u64) -> String {
        let format = self.names_format.then(|| format!("rowFormat={}", self.format.name()));
        let query = format.into_iter().chain(self.has_details.then(|| "details=true".to_owned())).join("&");
        format!("{}/{token}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}
