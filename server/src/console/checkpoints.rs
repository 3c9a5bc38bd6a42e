//! A job's checkpoints, in the shape of Flink's REST API. A checkpoint's size is what it added to earlier ones.

use std::path::Path as FilePath;

use axum::Json;
use axum::extract::{Path, State};
use itertools::Itertools;
use serde_json::{Value, json};
use tamias_table_api::CheckpointInfo;

use super::flink::tasks;
use super::{AppState, RouteResult};

pub(super) async fn statistics(State(app): State<AppState>, Path(id): Path<String>) -> RouteResult {
    let job = app.job(&id)?;
    let history = job.history();
    let tasks = tasks(&job);
    let completed = history.checkpoints.iter().map(|checkpoint| completed(checkpoint, tasks)).collect_vec();
    let summary_of =
        |value: fn(&CheckpointInfo) -> u64| summary(history.checkpoints.iter().map(value).sorted().collect());
    let restored = history.latest_restore.as_ref().map(|(time, folder)| {
        let id = folder.file_name().and_then(|name| name.to_str()?.strip_prefix("chk-")?.parse::<u64>().ok());
        json!({ "id": id.unwrap_or(0), "restore_timestamp": time, "is_savepoint": id.is_none(), "external_path": uri(folder) })
    });
    let in_progress = u64::from(history.is_checkpointing);
    Ok(Json(json!({
        "counts": {
            "restored": history.restores,
            "total": history.completed_checkpoints + history.abandoned_checkpoints + in_progress,
            "in_progress": in_progress,
            "completed": history.completed_checkpoints,
            "failed": history.abandoned_checkpoints,
        },
        "summary": {
            "checkpointed_size": summary_of(|checkpoint| checkpoint.written_bytes),
            "state_size": summary_of(|checkpoint| checkpoint.written_bytes),
            "end_to_end_duration": summary_of(millis),
            "alignment_buffered": summary_of(|_| 0),
            "processed_data": summary_of(|_| 0),
            "persisted_data": summary_of(|_| 0),
        },
        "latest": { "completed": completed.first(), "savepoint": null, "failed": null, "restored": restored },
        "history": completed,
    })))
}

/// A path as Flink spells it. That of a folder in a bucket is a URI already.
pub(super) fn uri(path: &FilePath) -> String {
    if path.is_absolute() { format!("file:{}", path.display()) } else { path.display().to_string() }
}

fn completed(checkpoint: &CheckpointInfo, tasks: usize) -> Value {
    json!({
        "className": "completed",
        "id": checkpoint.id,
        "status": "COMPLETED",
        "is_savepoint": false,
        "savepointFormat": null,
        "trigger_timestamp": checkpoint.end_time.saturating_sub_unsigned(millis(checkpoint)),
        "latest_ack_timestamp": checkpoint.end_time,
        "checkpointed_size": checkpoint.written_bytes,
        "state_size": checkpoint.written_bytes,
        "end_to_end_duration": millis(checkpoint),
        "alignment_buffered": 0,
        "processed_data": 0,
        "persisted_data": 0,
        "num_subtasks": tasks,
        "num_acknowledged_subtasks": tasks,
        "checkpoint_type": "CHECKPOINT",
        "tasks": {},
        "external_path": uri(&checkpoint.path),
        "discarded": checkpoint.path.is_absolute() && !checkpoint.path.exists(),
    })
}

fn millis(checkpoint: &CheckpointInfo) -> u64 {
    checkpoint.duration.as_millis() as u64
}

fn summary(sorted: Vec<u64>) -> Value {
    let quantile = |per_mille: usize| {
        sorted
            .get((sorted.len() * per_mille).div_ceil(1000).saturating_sub(1))
            .map_or(json!("NaN"), |value| json!(*value as f64))
    };
    json!({
        "min": sorted.first().unwrap_or(&0),
        "max": sorted.last().unwrap_or(&0),
        "avg": sorted.iter().sum::<u64>() / sorted.len().max(1) as u64,
        "p50": quantile(500),
        "p90": quantile(900),
        "p95": quantile(950),
        "p99": quantile(990),
        "p999": quantile(999),
    })
}
