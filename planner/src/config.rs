//! The session options that the planner honours.

use std::time::Duration;

use tamias_runtime::internal::operators::{Firing, LengthPolicy, MiniBatch, NullPolicy};
use tamias_runtime::options::{AnyOption, ConfigOption, Options, parse};
use tamias_runtime::time::TimeZone;
use tamias_runtime::{Error, Result};

/// Every option in this module.
pub const OPTIONS: &[&dyn AnyOption] = &[
    &PARALLELISM,
    &RUNTIME_MODE,
    &LOCAL_TIME_ZONE,
    &LEGACY_CAST,
    &STATE_TTL,
    &MINI_BATCH_ENABLED,
    &MINI_BATCH_LATENCY,
    &MINI_BATCH_SIZE,
    &AGG_PHASE_STRATEGY,
    &JOIN_REORDER,
    &WATERMARK_INTERVAL,
    &IDLE_TIMEOUT,
    &CDC_EVENTS_DUPLICATE,
    &NOT_NULL_ENFORCER,
    &TYPE_LENGTH_ENFORCER,
    &DYNAMIC_TABLE_OPTIONS,
    &OPERATOR_CHAINING,
    &TABLE_PARALLELISM,
    &EARLY_FIRE,
    &EARLY_FIRE_DELAY,
    &LATE_FIRE,
    &LATE_FIRE_DELAY,
    &ALLOWED_LATENESS,
    &REDECLARE,
];

/// The most instances of one operator: each is a thread, with a channel to each instance of the next.
const MAX_PARALLELISM: usize = 256;

const PARALLELISM: ConfigOption<usize> = ConfigOption {
    key: "parallelism.default",
    default: Some("1"),
    parse: parallelism,
    doc: "How many instances of each operator run, each on a thread: 1 to 256.",
};

const TABLE_PARALLELISM: ConfigOption<Option<usize>> = ConfigOption {
    key: "table.exec.resource.default-parallelism",
    default: Some("-1"),
    parse: |text| (text.trim() != "-1").then(|| parallelism(text)).transpose(),
    doc: "Takes the place of `parallelism.default`, unless it is -1.",
};

const RUNTIME_MODE: ConfigOption<bool> = ConfigOption {
    key: "execution.runtime-mode",
    default: Some("streaming"),
    parse: |text| parse::one_of(text, &[("streaming", false), ("batch", true)]),
    doc: "`streaming` or `batch`.",
};

const LOCAL_TIME_ZONE: ConfigOption<TimeZone> = ConfigOption {
    key: "table.local-time-zone",
    default: Some("default"),
    parse: |text| if text == "default" { Ok(TimeZone::system()) } else { text.parse() },
    doc: "The zone in which `TIMESTAMP_LTZ` values are shown, converted and windowed. `default` is the machine's.",
};

const LEGACY_CAST: ConfigOption<bool> = ConfigOption {
    key: "table.exec.legacy-cast-behaviour",
    default: Some("DISABLED"),
    parse: |text| parse::one_of(text, &[("DISABLED", false), ("ENABLED", true)]),
    doc: "`ENABLED` casts as Flink did before 1.15: a failure is NULL, and nothing is padded or trimmed.",
};

/// When a `CREATE` may have the name of something that exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Redeclare {
    Never,
    IfSame,
    Always,
}

pub(crate) const REDECLARE: ConfigOption<Redeclare> = ConfigOption {
    key: "tamias.catalog.redeclare",
    default: Some("never"),
    parse: |text| {
        parse::one_of(
            text,
            &[("never", Redeclare::Never), ("if-same", Redeclare::IfSame), ("always", Redeclare::Always)],
        )
    },
    doc: "Whether a `CREATE` that is not `TEMPORARY` may have a name that is taken: `never`; `if-same`, where it changes nothing; \
          or `always`, which replaces the definition. `--server` sets the second, and `--replace` the third.",
};

const STATE_TTL: ConfigOption<Option<Duration>> = ConfigOption {
    key: "table.exec.state.ttl",
    default: Some("0 ms"),
    parse: parse::duration_or_disabled,
    doc: "How long a key's state outlives its last write. Zero keeps it for the life of the job.",
};

const MINI_BATCH_ENABLED: ConfigOption<bool> = ConfigOption {
    key: "table.exec.mini-batch.enabled",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Lets aggregates fold the changes of a key and combine before their exchange, and in a job without a TTL lets joins leave out updates that change nothing. \
          It needs `table.exec.mini-batch.allow-latency` and `table.exec.mini-batch.size`.",
};

const MINI_BATCH_LATENCY: ConfigOption<Option<Duration>> = ConfigOption {
    key: "table.exec.mini-batch.allow-latency",
    default: Some("0 ms"),
    parse: parse::duration_or_disabled,
    doc: "The longest that an operator holds a change back for a mini-batch.",
};

const MINI_BATCH_SIZE: ConfigOption<Option<usize>> = ConfigOption {
    key: "table.exec.mini-batch.size",
    default: Some("-1"),
    parse: |text| (text.trim() != "-1").then(|| parse::positive(text)).transpose(),
    doc: "The number of rows after which a mini-batch ends.",
};

const EARLY_FIRE: ConfigOption<bool> = ConfigOption {
    key: "table.exec.emit.early-fire.enabled",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether a window's aggregates [go out before it is complete](sql.md#early-and-late-results), and are then updated.",
};

const EARLY_FIRE_DELAY: ConfigOption<Duration> = ConfigOption {
    key: "table.exec.emit.early-fire.delay",
    default: None,
    parse: parse::duration,
    doc: "How soon after a row its open window gives a result. With zero, each row gives one.",
};

const LATE_FIRE: ConfigOption<bool> = ConfigOption {
    key: "table.exec.emit.late-fire.enabled",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Whether a row that comes after its window is complete updates that window's aggregates.",
};

const LATE_FIRE_DELAY: ConfigOption<Duration> = ConfigOption {
    key: "table.exec.emit.late-fire.delay",
    default: None,
    parse: parse::duration,
    doc: "How soon after such a row the window gives a result. With zero, each row gives one.",
};

const ALLOWED_LATENESS: ConfigOption<Duration> = ConfigOption {
    key: "table.exec.emit.allow-lateness",
    default: None,
    parse: parse::duration,
    doc: "With late results, how far the watermark may pass a window before that is freed. By default it is `table.exec.state.ttl`.",
};

const AGG_PHASE_STRATEGY: ConfigOption<Option<bool>> = ConfigOption {
    key: "table.optimizer.agg-phase-strategy",
    default: Some("AUTO"),
    parse: |text| {
        parse::one_of(text, &[("AUTO", None), ("TWO_PHASE", Some(true)), ("ONE_PHASE", Some(false))])
    },
    doc: "Whether, with mini-batches, aggregates combine before their exchange. Under `AUTO` they do, unless they have both keys and `DISTINCT`.",
};

const JOIN_REORDER: ConfigOption<bool> = ConfigOption {
    key: "table.optimizer.join-reorder-enabled",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Whether, in batch mode, the sizes of files decide the order of joins and which side of each is held.",
};

const WATERMARK_INTERVAL: ConfigOption<Duration> = ConfigOption {
    key: "pipeline.auto-watermark-interval",
    default: Some("200 ms"),
    parse: parse::duration,
    doc: "A watermark moves after any row that advances it by more than this. On unbounded input it also moves this often.",
};

const IDLE_TIMEOUT: ConfigOption<Option<Duration>> = ConfigOption {
    key: "table.exec.source.idle-timeout",
    default: Some("0 ms"),
    parse: parse::duration_or_disabled,
    doc: "How long a split of an unbounded source may be silent before it stops holding the watermark back. Zero is for ever.",
};

const CDC_EVENTS_DUPLICATE: ConfigOption<bool> = ConfigOption {
    key: "table.exec.source.cdc-events-duplicate",
    default: Some("false"),
    parse: parse::boolean,
    doc: "Normalises a changelog source by its primary key, so that replayed events count once.",
};

const NOT_NULL_ENFORCER: ConfigOption<NullPolicy> = ConfigOption {
    key: "table.exec.sink.not-null-enforcer",
    default: Some("ERROR"),
    parse: |text| parse::one_of(text, &[("ERROR", NullPolicy::Error), ("DROP", NullPolicy::Drop)]),
    doc: "What a NULL in a sink's `NOT NULL` column does: `ERROR` fails the job, and `DROP` drops the row.",
};

const TYPE_LENGTH_ENFORCER: ConfigOption<LengthPolicy> = ConfigOption {
    key: "table.exec.sink.type-length-enforcer",
    default: Some("IGNORE"),
    parse: |text| {
        parse::one_of(
            text,
            &[
                ("IGNORE", LengthPolicy::Ignore),
                ("TRIM_PAD", LengthPolicy::TrimPad),
                ("ERROR", LengthPolicy::Error),
            ],
        )
    },
    doc: "What happens to a value whose length its sink column does not allow: `IGNORE`, `TRIM_PAD` or `ERROR`.",
};

const DYNAMIC_TABLE_OPTIONS: ConfigOption<bool> = ConfigOption {
    key: "table.dynamic-table-options.enabled",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Whether `OPTIONS` hints are allowed.",
};

const OPERATOR_CHAINING: ConfigOption<bool> = ConfigOption {
    key: "pipeline.operator-chaining.enabled",
    default: Some("true"),
    parse: parse::boolean,
    doc: "Whether operators that are connected one to one share a thread.",
};

/// The options as they stood when a statement began.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// All of them, for connectors.
    pub(crate) options: Options,
    pub(crate) parallelism: usize,
    pub(crate) is_batch: bool,
    pub(crate) time_zone: TimeZone,
    pub(crate) has_legacy_casts: bool,
    pub(crate) state_ttl: Option<Duration>,
    pub(crate) combines: Option<bool>,
    pub(crate) reorders_joins: bool,
    pub(crate) watermark_interval: Duration,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) cdc_events_duplicate: bool,
    pub(crate) nulls: NullPolicy,
    pub(crate) lengths: LengthPolicy,
    pub(crate) allows_option_hints: bool,
    pub(crate) chains_operators: bool,
}

impl Settings {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            options: options.clone(),
            parallelism: local_parallelism(options)?,
            is_batch: options.get(&RUNTIME_MODE)?,
            time_zone: options.get(&LOCAL_TIME_ZONE)?,
            has_legacy_casts: options.get(&LEGACY_CAST)?,
            state_ttl: options.get(&STATE_TTL)?,
            combines: options.get(&AGG_PHASE_STRATEGY)?,
            reorders_joins: options.get(&JOIN_REORDER)?,
            watermark_interval: options.get(&WATERMARK_INTERVAL)?,
            idle_timeout: options.get(&IDLE_TIMEOUT)?,
            cdc_events_duplicate: options.get(&CDC_EVENTS_DUPLICATE)?,
            nulls: options.get(&NOT_NULL_ENFORCER)?,
            lengths: options.get(&TYPE_LENGTH_ENFORCER)?,
            allows_option_hints: options.get(&DYNAMIC_TABLE_OPTIONS)?,
            chains_operators: options.get(&OPERATOR_CHAINING)?,
        })
    }

    /// When windows give results other than at their end, if they do. As with mini-batches, that is checked when a job needs it.
    pub(crate) fn firing(&self) -> Result<Option<Firing>> {
        let delay = |enabled: &ConfigOption<bool>, delay: &ConfigOption<Duration>| {
            if self.is_batch || !self.options.get(enabled)? {
                return Ok(None);
            }
            self.options.get_optional(delay)?.map(Some).ok_or_else(|| {
                Error::invalid_option(format!("`{}` is set, so `{}` must be too", enabled.key, delay.key))
                    .help(format!("for instance, SET '{}' = '1 s'", delay.key))
            })
        };
        let early_delay = delay(&EARLY_FIRE, &EARLY_FIRE_DELAY)?;
        let late_delay = delay(&LATE_FIRE, &LATE_FIRE_DELAY)?;
        if late_delay.is_none() {
            return Ok(early_delay.map(|_| Firing { early_delay, late_delay, lateness: Duration::ZERO }));
        }
        let lateness = self.options.get_optional(&ALLOWED_LATENESS)?.or(self.state_ttl).unwrap_or_default();
        if lateness.is_zero() {
            return Err(Error::invalid_option(format!(
                "`{}` is set, but no lateness is allowed",
                LATE_FIRE.key
            ))
            .help(format!("for instance, SET '{}' = '1 h'", ALLOWED_LATENESS.key)));
        }
        Ok(Some(Firing { early_delay, late_delay, lateness }))
    }

    /// Checked only when a job needs it, because a script sets the three options one by one.
    pub(crate) fn mini_batch(&self) -> Result<Option<MiniBatch>> {
        if !self.options.get(&MINI_BATCH_ENABLED)? {
            return Ok(None);
        }
        let missing = |key: &str, example: &str| {
            Error::invalid_option(format!("mini-batches are enabled, so `{key}` must be above zero"))
                .help(format!("for instance, SET '{key}' = '{example}'"))
        };
        Ok(Some(MiniBatch {
            latency: self
                .options
                .get(&MINI_BATCH_LATENCY)?
                .ok_or_else(|| missing(MINI_BATCH_LATENCY.key, "1 s"))?,
            size: self.options.get(&MINI_BATCH_SIZE)?.ok_or_else(|| missing(MINI_BATCH_SIZE.key, "5000"))?,
        }))
    }
}

/// The session's time zone.
pub fn time_zone(options: &Options) -> Result<TimeZone> {
    options.get(&LOCAL_TIME_ZONE)
}

/// A session whose jobs run on a cluster may ask for more than its queries get here.
fn local_parallelism(options: &Options) -> Result<usize> {
    let is_beyond = |key| {
        options.text(key).is_some_and(|text| parse::positive(text).is_ok_and(|count| count > MAX_PARALLELISM))
    };
    if is_beyond(TABLE_PARALLELISM.key) {
        return Ok(MAX_PARALLELISM);
    }
    let default = || if is_beyond(PARALLELISM.key) { Ok(MAX_PARALLELISM) } else { options.get(&PARALLELISM) };
    options.get(&TABLE_PARALLELISM)?.map_or_else(default, Ok)
}

fn parallelism(text: &str) -> Result<usize, String> {
    parse::positive(text)
        .ok()
        .filter(|count| *count <= MAX_PARALLELISM)
        .ok_or_else(|| format!("a whole number from 1 to {MAX_PARALLELISM}"))
}
