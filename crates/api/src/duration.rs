//! Go durations in flags and configuration files.

use std::time::Duration;

use jiff::SignedDuration;

/// A bound of ten years keeps every sum of a duration and a clock from overflowing.
const MAX_SECONDS: u64 = 87_600 * 3600;

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    if let Ok(signed) = text.parse::<SignedDuration>()
        && let Ok(duration) = Duration::try_from(signed)
        && duration.as_secs() <= MAX_SECONDS
    {
        Ok(duration)
    } else {
        Err("give a duration of up to 87600h, such as 90s or 5m")
    }
}

pub fn positive(text: &str) -> Result<Duration, &'static str> {
    let duration = parse(text)?;
    if duration.is_zero() {
        return Err("give a duration above 0, such as 15s");
    }
    Ok(duration)
}
