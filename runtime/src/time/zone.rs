//! Time zones, with Java's answers where the wall clock skips or repeats.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::str::FromStr;

use chrono::{DateTime, Offset, TimeZone as _};
use chrono_tz::{OffsetName, Tz, TzOffset};

use super::{CivilDate, MILLIS_PER_DAY};

/// A region such as `Asia/Shanghai`, or a fixed offset such as `GMT+05:30`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimeZone(Rules);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Rules {
    Fixed { seconds: i32 },
    Region(Tz),
}

impl TimeZone {
    /// UTC.
    pub const UTC: Self = Self(Rules::Fixed { seconds: 0 });

    /// The machine's zone: `TZ`, else the system's setting, else UTC.
    pub fn system() -> Self {
        let from_environment =
            std::env::var("TZ").ok().and_then(|name| name.trim_start_matches(':').parse().ok());
        from_environment.or_else(|| iana_time_zone::get_timezone().ok()?.parse().ok()).unwrap_or(Self::UTC)
    }

    /// What its wall clock shows at an instant, in a `format` of `strftime`.
    pub(crate) fn show(self, instant: i64, format: &str) -> String {
        chrono::DateTime::from_timestamp_millis(self.to_local(instant))
            .map_or_else(|| instant.to_string(), |time| time.format(format).to_string())
    }

    /// How far the wall clock is ahead of UTC at an instant, in milliseconds.
    #[inline]
    pub fn offset_at(self, instant: i64) -> i64 {
        let seconds = match self.0 {
            Rules::Fixed { seconds } => seconds,
            Rules::Region(tz) => recent_offset(tz, instant),
        };
        i64::from(seconds) * 1000
    }

    /// The wall clock at an instant.
    #[inline]
    pub fn to_local(self, instant: i64) -> i64 {
        instant.saturating_add(self.offset_at(instant))
    }

    /// The instant at which the wall clock shows `local`. A repeated time is the earlier instant, and
    /// a skipped one moves forward by the length of the gap.
    pub fn to_instant(self, local: i64) -> i64 {
        let before = self.offset_at(local.saturating_sub(MILLIS_PER_DAY));
        let after = self.offset_at(local.saturating_add(MILLIS_PER_DAY));
        let holds = |offset| self.offset_at(local.saturating_sub(offset)) == offset;
        local.saturating_sub(if before == after || holds(before) || !holds(after) { before } else { after })
    }

    /// The last instant before the wall clock passes `local` for good. It never goes back as `local` goes on: for a
    /// skipped time it is when the clock jumps.
    #[inline]
    pub(crate) fn last_instant_of(self, local: i64) -> i64 {
        match self.0 {
            Rules::Fixed { .. } => local.saturating_sub(self.offset_at(local)),
            Rules::Region(_) => self.search_last_instant(local),
        }
    }

    fn search_last_instant(self, local: i64) -> i64 {
        let mut after = self.to_later_instant(local);
        let mut before = after.saturating_sub(self.to_local(after).saturating_sub(local));
        while after - before > 1 {
            let middle = before.midpoint(after);
            if self.to_local(middle) < local { before = middle } else { after = middle }
        }
        after
    }
}

impl FromStr for TimeZone {
    /// What was expected, as [`ConfigOption::parse`](crate::options::ConfigOption::parse) words it.
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let offset = ["GMT", "UTC", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        if matches!(name, "UTC" | "GMT" | "Z" | "Etc/UTC") {
            Ok(Self::UTC)
        } else if let Some(seconds) = parse_offset(offset) {
            Ok(Self(Rules::Fixed { seconds }))
        } else {
            let expected = "a time zone such as 'UTC', 'America/New_York' or 'GMT+08:00'";
            name.parse().map(|tz| Self(Rules::Region(tz))).map_err(|_| expected.to_owned())
        }
    }
}

impl Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rules::Region(tz) => f.write_str(tz.name()),
            Rules::Fixed { seconds: 0 } => f.write_str("UTC"),
            Rules::Fixed { seconds } => {
                let sign = if seconds < 0 { '-' } else { '+' };
                let minutes = seconds.abs() / 60;
                write!(f, "GMT{sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
        }
    }
}

/// A zone, a day of UTC, and the offset in seconds if it is the same all that day.
type KnownDay = Cell<Option<(Tz, i64, Option<i32>)>>;

/// The offset in seconds. Rows come in runs of the same few days, so each thread remembers the last ones.
fn recent_offset(tz: Tz, instant: i64) -> i32 {
    const DAYS: usize = 8;
    thread_local!(static KNOWN: [KnownDay; DAYS] = const { [const { Cell::new(None) }; DAYS] });
    let look_up = |instant| region_offset(tz, instant).fix().local_minus_utc();
    let day = instant.div_euclid(MILLIS_PER_DAY);
    let all_day = KNOWN.with(|known| {
        let slot = &known[day as usize % DAYS];
        if let Some((_, _, offset)) = slot.get().filter(|known| (known.0, known.1) == (tz, day)) {
            return offset;
        }
        let start = day.saturating_mul(MILLIS_PER_DAY);
        let offset =
            Some(look_up(start)).filter(|offset| *offset == look_up(start.saturating_add(MILLIS_PER_DAY)));
        slot.set(Some((tz, day, offset)));
        offset
    });
    all_day.unwrap_or_else(|| look_up(instant))
}

/// The zone database lists changes up to 2099. A later year follows one before that with the same calendar.
fn region_offset(tz: Tz, mut instant: i64) -> TzOffset {
    const START_OF_2099: i64 = 4_070_908_800_000;
    if instant >= START_OF_2099 {
        let new_year = |year| CivilDate { year, month: 1, day: 1 }.epoch_day();
        let calendar = |year| (new_year(year).rem_euclid(7), CivilDate::days_in_month(year, 2));
        let year = CivilDate::from_epoch_day(instant / MILLIS_PER_DAY).year;
        let twin = (2071..2099).find(|twin| calendar(*twin) == calendar(year)).unwrap_or(year);
        instant -= (new_year(year) - new_year(twin)) * MILLIS_PER_DAY;
    }
    let utc = DateTime::from_timestamp_millis(instant).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
    tz.offset_from_utc_datetime(&utc.naive_utc())
}

/// `+8`, `+08`, `+0800` or `+08:00`, in seconds.
fn parse_offset(text: &str) -> Option<i32> {
    let (sign, digits) =
        text.strip_prefix('+').map(|rest| (1, rest)).or(text.strip_prefix('-').map(|rest| (-1, rest)))?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let hours = hours.parse::<u8>().ok()?;
    let minutes = minutes.parse::<u8>().ok()?;
    (hours <= 18 && minutes < 60).then(|| sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60))
}

/// What the other crates of Tamias need of a [`TimeZone`].
pub trait TimeZoneExt: Sized {
    /// The name of its region, unless it is a fixed offset.
    fn region(self) -> Option<&'static str>;

    /// As parsing, but it also takes Java's three-letter names for regions, such as `PST`.
    fn from_java_name(name: &str) -> Result<Self, String>;

    /// As [`to_instant`](TimeZone::to_instant), but a repeated time is the later instant.
    fn to_later_instant(self, local: i64) -> i64;

    /// The zone's short name at an instant, such as `EDT`, or its offset where it has none.
    fn abbreviation_at(self, instant: i64) -> String;
}

impl TimeZoneExt for TimeZone {
    fn region(self) -> Option<&'static str> {
        match self.0 {
            Rules::Region(tz) => Some(tz.name()),
            Rules::Fixed { .. } => None,
        }
    }

    fn from_java_name(name: &str) -> Result<Self, String> {
        let region = match name {
            "ACT" => "Australia/Darwin",
            "AET" => "Australia/Sydney",
            "AGT" => "America/Argentina/Buenos_Aires",
            "ART" => "Africa/Cairo",
            "AST" => "America/Anchorage",
            "BET" => "America/Sao_Paulo",
            "BST" => "Asia/Dhaka",
            "CAT" => "Africa/Harare",
            "CNT" => "America/St_Johns",
            "CST" => "America/Chicago",
            "CTT" => "Asia/Shanghai",
            "EAT" => "Africa/Addis_Ababa",
            "ECT" => "Europe/Paris",
            "IET" => "America/Indiana/Indianapolis",
            "IST" => "Asia/Kolkata",
            "JST" => "Asia/Tokyo",
            "MIT" => "Pacific/Apia",
            "NET" => "Asia/Yerevan",
            "NST" => "Pacific/Auckland",
            "PLT" => "Asia/Karachi",
            "PNT" => "America/Phoenix",
            "PRT" => "America/Puerto_Rico",
            "PST" => "America/Los_Angeles",
            "SST" => "Pacific/Guadalcanal",
            "VST" => "Asia/Ho_Chi_Minh",
            other => other,
        };
        region.parse()
    }

    fn to_later_instant(self, local: i64) -> i64 {
        let after = self.offset_at(local.saturating_add(MILLIS_PER_DAY));
        let later = local.saturating_sub(after);
        if self.offset_at(later) == after { later } else { self.to_instant(local) }
    }

    fn abbreviation_at(self, instant: i64) -> String {
        let Rules::Region(tz) = self.0 else { return self.to_string() };
        let offset = region_offset(tz, instant);
        match offset.abbreviation().filter(|name| name.starts_with(char::is_alphabetic)) {
            Some(name) => name.to_owned(),
            None => Self(Rules::Fixed { seconds: offset.fix().local_minus_utc() }).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(text: &str) -> i64 {
        format!("{text}:00Z").parse::<DateTime<chrono::Utc>>().unwrap().timestamp_millis()
    }

    #[test]
    fn a_skipped_time_moves_forward_and_a_repeated_one_is_the_earlier() {
        let zone: TimeZone = "America/New_York".parse().unwrap();
        assert_eq!(zone.to_instant(millis("2024-03-10T02:30")), millis("2024-03-10T07:30"));
        assert_eq!(zone.to_instant(millis("2024-03-10T03:00")), millis("2024-03-10T07:00"));
        assert_eq!(zone.to_instant(millis("2024-11-03T01:30")), millis("2024-11-03T05:30"));
        assert_eq!(zone.to_instant(millis("2024-11-03T02:00")), millis("2024-11-03T07:00"));
    }

    #[test]
    fn daylight_saving_goes_on_after_the_last_listed_year() {
        let zone: TimeZone = "America/New_York".parse().unwrap();
        assert_eq!(zone.abbreviation_at(millis("2200-03-09T06:59")), "EST");
        assert_eq!(zone.abbreviation_at(millis("2200-03-09T07:00")), "EDT");
        assert_eq!(zone.to_later_instant(millis("2200-11-02T01:30")), millis("2200-11-02T06:30"));
    }

    #[test]
    fn fixed_offsets_have_the_sign_that_they_show() {
        assert_eq!("GMT+05:30".parse::<TimeZone>().unwrap().offset_at(0), 19_800_000);
        assert_eq!("-8".parse::<TimeZone>().unwrap().to_string(), "GMT-08:00");
        assert!("Mars/Olympus".parse::<TimeZone>().is_err());
    }
}
