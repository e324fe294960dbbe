//! The functions of timestamps and durations.

use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    tz::{Offset, TimeZone},
};

use super::{Declaration, global, method, scan};
use crate::{
    meter::{Result, failure, no_overload},
    time::{EPOCH, HOUR, MILLISECOND, MINUTE, SECOND, parse_duration, parse_timestamp, shifted},
    value::Val,
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("timestamp", 1..=1, |meter, args| match &args[0] {
        Val::Timestamp(time) => Ok(Val::Timestamp(*time)),
        Val::Int(seconds) => {
            shifted(EPOCH, SignedDuration::from_secs(*seconds)).map(Val::Timestamp)
        }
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
        part(args, Some(HOUR), |time| time.hour().into())
    }),
    method("getMinutes", 1..=2, |_, args| {
        part(args, Some(MINUTE), |time| time.minute().into())
    }),
    method("getSeconds", 1..=2, |_, args| {
        part(args, Some(SECOND), |time| time.second().into())
    }),
    method("getMilliseconds", 1..=2, |_, args| {
        part(args, Some(MILLISECOND), |time| time.millisecond().into())
    }),
];

/// Returns a field of a timestamp, or a duration in whole `unit`s. A method with no unit does not
/// apply to durations.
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

/// Reads a zone's name, such as `Europe/Paris`, or an offset, such as `-08:00`.
fn zone(name: &str) -> Option<TimeZone> {
    let Some((hours, minutes)) = name.split_once(':') else {
        return TimeZone::get(name).ok();
    };

    let hours = i32::from(hours.parse::<i8>().ok()?).abs();
    let minutes = i32::from(minutes.parse::<u8>().ok()?);
    let sign = if name.starts_with('-') { -1 } else { 1 };

    let offset = Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok()?;
    Some(TimeZone::fixed(offset))
}
