use croner::parser::{CronParser, Seconds, Year};
use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    tz::{self, TimeZone},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decode::FieldError;

/// From each start until the next end, by the clock on the wall.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// When it begins: five cron fields, such as "0 8 * * 1-5".
    #[schemars(length(min = 1, max = 256))]
    pub start: String,
    /// When it ends, in the same form.
    #[schemars(length(min = 1, max = 256))]
    pub end: String,
    /// An IANA name, such as Asia/Seoul; UTC by default.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// The fewest replicas during that time.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub min_replicas: i32,
}

/// The latest time that the zone's clocks have shown, so that an hour which repeats happens once.
fn wall_clock(zone: &TimeZone, now: Timestamp) -> DateTime {
    let second = SignedDuration::from_secs(1);
    let change = zone.preceding(now.checked_add(second).unwrap_or(now)).next();
    let before = change.and_then(|own| own.timestamp().checked_sub(second).ok()).unwrap_or(now);
    zone.to_datetime(now).max(zone.to_datetime(before))
}

impl Schedule {
    pub fn is_active(&self, now: Timestamp) -> Result<bool, FieldError> {
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        let zone = tz::db().get(name).map_err(|_| {
            FieldError::new("timeZone", format!("{name:?} is no time zone; use a name such as Europe/Berlin"))
        })?;
        let wall = wall_clock(&zone, now);
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let last = |field: &str, text: &str| {
            let found = parser.parse(text).and_then(|cron| cron.find_previous_occurrence(&wall, true));
            found.map_err(|error| {
                let advice = "write five cron fields that name a real time, such as \"0 8 * * 1-5\"";
                FieldError::new(field, format!("{}; {advice}", error.to_string().trim_end_matches('.')))
            })
        };
        if self.start == self.end {
            return Err(FieldError::new("end", "is the same as start; make it a later time"));
        }
        Ok(last("start", &self.start)? > last("end", &self.end)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(start: &str, end: &str, zone: &str) -> Schedule {
        Schedule { start: start.into(), end: end.into(), time_zone: Some(zone.into()), min_replicas: 1 }
    }

    /// The quarter hours of a day, in UTC, at which it turns on or off.
    fn turns(schedule: &Schedule, day: &str) -> Vec<String> {
        let midnight: Timestamp = format!("{day}T00:00:00Z").parse().unwrap();
        let at = |quarter: i64| midnight + SignedDuration::from_mins(15 * quarter);
        let is_on = |quarter| schedule.is_active(at(quarter)).unwrap();
        let turning = (0..96).filter(|quarter| is_on(*quarter) != is_on(quarter - 1));
        turning.map(|own| format!("{} {}", at(own).strftime("%H:%M"), is_on(own))).collect()
    }

    #[test]
    fn office_hours_follow_the_wall_clock_and_skip_the_weekend() {
        let office = schedule("0 8 * * 1-5", "0 19 * * *", "Europe/Berlin");
        assert_eq!(turns(&office, "2026-03-27"), ["07:00 true", "18:00 false"]);
        assert!(turns(&office, "2026-03-28").is_empty());
        assert_eq!(turns(&office, "2026-03-30"), ["06:00 true", "17:00 false"]);
    }

    #[test]
    fn a_skipped_start_happens_at_the_jump_and_a_repeated_hour_once() {
        let skipped = schedule("30 2 * * *", "0 5 * * *", "Europe/Berlin");
        assert_eq!(turns(&skipped, "2026-03-29"), ["01:00 true", "03:00 false"]);
        let repeated = schedule("15 2 * * *", "45 2 * * *", "Europe/Berlin");
        assert_eq!(turns(&repeated, "2026-10-25"), ["00:15 true", "00:45 false"]);
    }

    #[test]
    fn what_can_never_happen_is_an_error() {
        for (start, zone, field) in [
            ("0 8 * *", "UTC", "start"),
            ("0 8 30 2 *", "UTC", "start"),
            ("0 9 * * *", "UTC", "end"),
            ("0 8 * * *", "Mars/Olympus", "timeZone"),
        ] {
            let now = "2026-01-01T00:00:00Z".parse().unwrap();
            assert_eq!(schedule(start, "0 9 * * *", zone).is_active(now).unwrap_err().field, field);
        }
    }
}
