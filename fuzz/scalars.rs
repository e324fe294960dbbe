//! Quantities, selectors, images, globs, durations and schedules.
#![no_main]

use windlass_api::{
    duration,
    image::{Image, Prefix},
    matching::glob,
    quantity::Quantity,
    selector::LabelSelector,
    v1alpha1::Schedule,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (first, second) = text.split_once('\n').unwrap_or((text, "0 9 * * *"));
    if let Ok(quantity) = first.parse::<Quantity>() {
        assert_eq!(
            quantity
                .to_string()
                .parse::<Quantity>()
                .map(Quantity::milli),
            Ok(quantity.milli())
        );
    }
    if let Some(selector) = LabelSelector::from_query(first) {
        assert_eq!(
            LabelSelector::from_query(&selector.to_query()),
            Some(selector)
        );
    }
    let image = Image::parse(first);
    let _ = (
        image.is_latest(),
        image.version(),
        Prefix::parse(second).strip(&image),
        glob(first, second),
        duration::parse(first),
    );
    let (start, time_zone) = (
        first.chars().take(256).collect(),
        Some("Europe/Berlin".to_owned()),
    );
    let schedule = Schedule {
        start,
        end: "0 9 * * *".to_owned(),
        time_zone,
        min_replicas: 1,
    };
    let _ = schedule.is_active(jiff::Timestamp::constant(1_792_890_000, 0));
});
