//! Go durations in flags and configuration files.

use std::time::Duration;

use jiff::SignedDuration;

/// The bound keeps every sum with a clock from overflowing.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let parsed = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|span| span.as_secs() <= 87_600 * 3600)
        .ok_or("give a duration of up to 87600h, such as 90s or 5m")
}

pub fn positive(text: &str) -> Result<Duration, &'static str> {
    Some(parse(text)?)
        .filter(|span| !span.is_zero())
        .ok_or("give a duration above 0, such as 15s")
}
