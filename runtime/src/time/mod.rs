//! Clocks, calendars and time zones. Instants are milliseconds since the epoch unless a name says otherwise.

mod calendar;
mod clock;
mod zone;

#[doc(hidden)]
pub use calendar::{CivilDate, MILLIS_PER_DAY, units_per_second};
pub use clock::{Clock, ManualClock, SystemClock};
pub use zone::TimeZone;

/// A duration in milliseconds, saturating.
#[doc(hidden)]
pub fn millis(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
