//! Timestamps and durations: their ranges, units and text forms.

use jiff::{
    SignedDuration,
    civil::{DateTime, date},
    fmt::temporal::Pieces,
    tz::Offset,
};

use crate::meter::{Result, failure};

// Durations are counted in nanoseconds.
const MICROSECOND: i64 = 1000;
pub(crate) const MILLISECOND: i64 = 1000 * MICROSECOND;
pub(crate) const SECOND: i64 = 1000 * MILLISECOND;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;

pub(crate) const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

/// Fails outside the range of CEL's timestamps, which run from the year 1 to 9999.
pub(crate) fn shifted(time: DateTime, by: SignedDuration) -> Result<DateTime> {
    match time.checked_add(by) {
        Ok(time) if time.year() >= 1 => Ok(time),
        _ => Err(failure("timestamp overflow")),
    }
}

pub(crate) fn unix_seconds(time: DateTime) -> i64 {
    let nanos = time.duration_since(EPOCH).as_nanos();
    nanos.div_euclid(SECOND.into()) as i64
}

pub(crate) fn seconds(nanos: i64) -> f64 {
    nanos as f64 / SECOND as f64
}

/// Reads RFC 3339, and returns the time in UTC.
pub(crate) fn parse_timestamp(text: &str) -> Option<DateTime> {
    // jiff alone would also take the shorter forms of ISO 8601.
    let has_mark = |at: usize, mark: u8| text.as_bytes().get(at) == Some(&mark);
    if !(has_mark(4, b'-') && has_mark(10, b'T') && has_mark(16, b':')) {
        return None;
    }

    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    let offset = pieces.to_numeric_offset()?.duration_since(Offset::UTC);
    let utc = local.checked_sub(offset).ok()?;
    (utc.year() >= 1).then_some(utc)
}

/// Reads Go's syntax, such as `1h30m` or `-1.5s`.
pub(crate) fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }

    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i64;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        total = total.checked_add(to_nanos(number, unit)?)?;

        rest = after;
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}

fn to_nanos(number: &str, unit: &str) -> Option<i64> {
    let unit = match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => MICROSECOND,
        "ms" => MILLISECOND,
        "s" => SECOND,
        "m" => MINUTE,
        "h" => HOUR,
        _ => return None,
    };

    // A whole number stays out of floating point, which would round a large one.
    if let Ok(whole) = number.parse::<i64>() {
        return whole.checked_mul(unit);
    }

    let nanos = number.parse::<f64>().ok()? * unit as f64;
    i64::try_from(nanos.round() as i128).ok()
}
