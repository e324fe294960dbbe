//! Timestamps and durations.

use jiff::{
    SignedDuration, Timestamp,
    civil::{DateTime, date},
    fmt::temporal::Pieces,
    tz::{Offset, TimeZone},
};

use super::{Declaration, global, method, scan};
use crate::{
    meter::{Result, failure, no_overload},
    value::Val,
};

const SECOND: i64 = 1_000_000_000;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("timestamp", 1..=1, |meter, args| match &args[0] {
        Val::Timestamp(time) => Ok(Val::Timestamp(*time)),
        Val::Int(seconds) => shifted(EPOCH, SignedDuration::from_secs(*seconds)),
        other => parse_timestamp(scan(meter, other)?)
            .map(Val::Timestamp)
            .ok_or_else(|| failure("not an RFC 3339 time")),
    }),
    global("duration", 1..=1, |meter, args| match &args[0] {
        Val::Duration(nanos) | Val::Int(nanos) => Ok(Val::Duration(*nanos)),
        other => parse_duration(scan(meter, other)?)
            .map(Val::Duration)
            .ok_or_else(|| failure("not a duration")),
    }),
    method("getFullYear", 1..=2, |_, args| {
        part(args, None, |time| time.year().into())
    }),
    method("getMonth", 1..=2, |_, args| {
        part(args, None, |time| i64::from(time.month()) - 1)
    }),
    method("getDate", 1..=2, |_, args| {
        part(args, None, |time| time.day().into())
    }),
    method("getDayOfMonth", 1..=2, |_, args| {
        part(args, None, |time| i64::from(time.day()) - 1)
    }),
    method("getDayOfYear", 1..=2, |_, args| {
        part(args, None, |time| i64::from(time.day_of_year()) - 1)
    }),
    method("getDayOfWeek", 1..=2, |_, args| {
        part(args, None, |time| {
            time.weekday().to_sunday_zero_offset().into()
        })
    }),
    method("getHours", 1..=2, |_, args| {
        part(args, Some(3600 * SECOND), |time| time.hour().into())
    }),
    method("getMinutes", 1..=2, |_, args| {
        part(args, Some(60 * SECOND), |time| time.minute().into())
    }),
    method("getSeconds", 1..=2, |_, args| {
        part(args, Some(SECOND), |time| time.second().into())
    }),
    method("getMilliseconds", 1..=2, |_, args| {
        part(args, Some(SECOND / 1000), |time| time.millisecond().into())
    }),
];

/// A field of a timestamp, or a duration in whole `unit`s.
fn part<'a>(args: &[Val<'a>], unit: Option<i64>, field: fn(DateTime) -> i64) -> Result<Val<'a>> {
    match (args, unit) {
        ([Val::Duration(nanos)], Some(unit)) => Ok(Val::Int(nanos / unit)),
        ([Val::Timestamp(time)], _) => Ok(field(*time).into()),
        ([Val::Timestamp(time), Val::Text(name)], _) => {
            let zone = zone(name).ok_or_else(|| failure("unknown time zone"))?;
            let offset = zone.to_offset(Offset::UTC.to_timestamp(*time).unwrap_or(Timestamp::MAX));
            let local = time
                .checked_add(offset.duration_since(Offset::UTC))
                .map_err(failure)?;
            Ok(field(local).into())
        }
        _ => no_overload(),
    }
}

fn zone(name: &str) -> Option<TimeZone> {
    let Some((hours, minutes)) = name.split_once(':') else {
        return TimeZone::get(name).ok();
    };
    let seconds = i32::from(hours.parse::<i8>().ok()?).abs() * 3600
        + i32::from(minutes.parse::<u8>().ok()?) * 60;
    Offset::from_seconds(if name.starts_with('-') {
        -seconds
    } else {
        seconds
    })
    .ok()
    .map(TimeZone::fixed)
}

/// CEL's timestamps run from the year 1 to 9999.
pub(crate) fn shifted<'a>(time: DateTime, by: SignedDuration) -> Result<Val<'a>> {
    match time.checked_add(by) {
        Ok(time) if time.year() >= 1 => Ok(Val::Timestamp(time)),
        _ => Err(failure("timestamp overflow")),
    }
}

pub(super) fn unix_seconds(time: DateTime) -> i64 {
    time.duration_since(EPOCH)
        .as_nanos()
        .div_euclid(SECOND.into()) as i64
}

pub(super) fn seconds(nanos: i64) -> f64 {
    nanos as f64 / SECOND as f64
}

/// RFC 3339 only: jiff alone also takes ISO 8601's shorter forms.
pub(super) fn parse_timestamp(text: &str) -> Option<DateTime> {
    let shaped = [(4, b'-'), (10, b'T'), (16, b':')]
        .iter()
        .all(|(at, mark)| text.as_bytes().get(*at) == Some(mark));
    if !shaped {
        return None;
    }
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    local
        .checked_sub(pieces.to_numeric_offset()?.duration_since(Offset::UTC))
        .ok()
        .filter(|time| time.year() >= 1)
}

/// Go's syntax, such as `1h30m` or `-1.5s`.
fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i64;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1000,
            "ms" => SECOND / 1000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        let nanos = match number.parse::<i64>() {
            Ok(whole) => whole.checked_mul(unit)?,
            Err(_) => {
                i64::try_from((number.parse::<f64>().ok()? * unit as f64).round() as i128).ok()?
            }
        };
        (total, rest) = (total.checked_add(nanos)?, after);
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}
