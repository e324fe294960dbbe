use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{
    SignedDuration, Timestamp,
    civil::{DateTime, Time},
    tz::{self, TimeZone},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decode::FieldError;

/// The rarest day that cron can name, such as a fifth Monday in February, comes at least every
/// 40 years.
const DAYS_SEARCHED: usize = 40 * 366;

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
    let just_after_now = now.checked_add(second).unwrap_or(now);
    let last_transition = zone.preceding(just_after_now).next();
    let before_transition = last_transition
        .and_then(|transition| transition.timestamp().checked_sub(second).ok())
        .unwrap_or(now);

    zone.to_datetime(now)
        .max(zone.to_datetime(before_transition))
}

/// Finds the latest time of day, up to `limit`, that the pattern's hours and minutes name.
fn last_time_of_day(cron: &Cron, limit: Time) -> Option<Time> {
    let hours = cron.pattern.hours.values();
    let minutes = cron.pattern.minutes.values();

    for hour in hours.iter().rev() {
        for minute in minutes.iter().rev() {
            if let Ok(time) = Time::new(*hour as i8, *minute as i8, 0, 0)
                && time <= limit
            {
                return Some(time);
            }
        }
    }
    None
}

/// Finds the latest time, up to `wall`, that the pattern names. The search in croner goes back to
/// the year 1, and takes seconds for a pattern with an empty list.
fn last_occurrence(cron: &Cron, wall: DateTime) -> Option<DateTime> {
    let occurs = |candidate: DateTime| cron.is_time_matching(&candidate).unwrap_or(false);

    let mut day = wall.date();
    if let Some(time) = last_time_of_day(cron, wall.time())
        && occurs(day.to_datetime(time))
    {
        return Some(day.to_datetime(time));
    }

    let time = last_time_of_day(cron, Time::MAX)?;
    for _ in 0..DAYS_SEARCHED {
        day = day.yesterday().ok()?;
        if occurs(day.to_datetime(time)) {
            return Some(day.to_datetime(time));
        }
    }
    None
}

/// Parses the cron pattern in one field of a schedule, and finds when it last occurred.
fn last_occurrence_of_field(
    field: &str,
    pattern: &str,
    wall: DateTime,
) -> Result<DateTime, FieldError> {
    let invalid = |problem: &str| {
        let problem = problem.trim_end_matches('.');
        let advice = "write five cron fields that name a real time, such as \"0 8 * * 1-5\"";
        FieldError::new(field, format!("{problem}; {advice}"))
    };

    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .build();
    let cron = parser
        .parse(pattern)
        .map_err(|error| invalid(&error.to_string()))?;
    last_occurrence(&cron, wall).ok_or_else(|| invalid("it never happens"))
}

impl Schedule {
    pub fn is_active(&self, now: Timestamp) -> Result<bool, FieldError> {
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        let Ok(zone) = tz::db().get(name) else {
            let message = format!("{name:?} is no time zone; use a name such as Europe/Berlin");
            return Err(FieldError::new("timeZone", message));
        };
        if self.start == self.end {
            let message = "is the same as start; make it a later time";
            return Err(FieldError::new("end", message));
        }

        let wall = wall_clock(&zone, now);
        let last_start = last_occurrence_of_field("start", &self.start, wall)?;
        let last_end = last_occurrence_of_field("end", &self.end, wall)?;
        Ok(last_start > last_end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(start: &str, end: &str, zone: &str) -> Schedule {
        Schedule {
            start: start.into(),
            end: end.into(),
            time_zone: Some(zone.into()),
            min_replicas: 1,
        }
    }

    /// The quarter hours of a day, in UTC, at which it turns on or off.
    fn turns(schedule: &Schedule, day: &str) -> Vec<String> {
        let midnight: Timestamp = format!("{day}T00:00:00Z").parse().unwrap();
        let at = |quarter: i64| midnight + SignedDuration::from_mins(15 * quarter);
        let is_on = |quarter| schedule.is_active(at(quarter)).unwrap();

        (0..96)
            .filter(|quarter| is_on(*quarter) != is_on(quarter - 1))
            .map(|quarter| format!("{} {}", at(quarter).strftime("%H:%M"), is_on(quarter)))
            .collect()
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
        assert_eq!(
            turns(&repeated, "2026-10-25"),
            ["00:15 true", "00:45 false"]
        );
    }

    #[test]
    fn an_empty_list_never_happens() {
        for start in [",, * ,, * 1", ", * * * *", "* , * * *", "* * * , *"] {
            let error = schedule(start, "0 9 * * *", "UTC")
                .is_active(Timestamp::UNIX_EPOCH)
                .unwrap_err();
            assert!(
                error.to_string().contains("it never happens"),
                "{start}: {error}"
            );
        }
    }

    #[test]
    fn the_bounded_search_finds_what_croner_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let patterns = [
            "* * * * *",
            "*/7 8-17 * * 1-5",
            "5,50 3,22 L * *",
            "0 0 29 2 *",
            "9 9 * 2 1#5",
            "0 8 13 * 5",
            "1 2 15W * *",
            "@weekly",
        ];

        for text in patterns {
            let cron: Cron = text.parse().unwrap();
            for _ in 0..40 {
                let now = Timestamp::constant(random.i64(0..5_000_000_000), 0);
                let wall = TimeZone::UTC.to_datetime(now);
                let expected = cron.find_previous_occurrence(&wall, true).unwrap();
                assert_eq!(
                    last_occurrence(&cron, wall),
                    Some(expected),
                    "{text} at {wall}"
                );
            }
        }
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
            let error = schedule(start, "0 9 * * *", zone)
                .is_active(now)
                .unwrap_err();
            assert_eq!(error.field, field);
        }
    }
}
