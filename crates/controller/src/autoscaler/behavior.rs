//! Stabilisation windows and rate policies.

use std::{ops::RangeInclusive, time::Duration};

use jiff::Timestamp;
use windlass_api::{
    condition::whole_seconds,
    v1alpha1::{
        Behavior, Recommendation, ScalingHistory, ScalingPolicy, ScalingRules, ScalingUnit,
        SelectPolicy,
    },
};

const fn every_15s(r#type: ScalingUnit, value: i32) -> ScalingPolicy {
    ScalingPolicy {
        r#type,
        value,
        period_seconds: 15,
    }
}

const DEFAULT_UP: [ScalingPolicy; 2] = [
    every_15s(ScalingUnit::Pods, 4),
    every_15s(ScalingUnit::Percent, 100),
];
const DEFAULT_DOWN: [ScalingPolicy; 1] = [every_15s(ScalingUnit::Percent, 100)];

/// The recommendation that stood was last made at `last_pass`.
pub fn lapse(history: &mut ScalingHistory, last_pass: Timestamp) {
    if let Some(last) = history.recommendations.last_mut() {
        last.until.get_or_insert(whole_seconds(last_pass));
    }
}

pub struct Pace<'a> {
    /// Without one, a HorizontalPodAutoscaler follows older and slightly different rules; so do we.
    pub behavior: Option<&'a Behavior>,
    pub default_window: Duration,
    pub now: Timestamp,
}

impl Pace<'_> {
    pub fn tolerated(&self) -> RangeInclusive<f64> {
        let of = |rules: Option<&ScalingRules>| {
            rules
                .and_then(|own| own.tolerance)
                .map_or(0.1, |own| own.approximate())
        };
        1.0 - of(self.behavior.map(|own| &own.scale_down))
            ..=1.0 + of(self.behavior.map(|own| &own.scale_up))
    }

    fn is_within(&self, time: Option<Timestamp>, seconds: f64) -> bool {
        time.is_none_or(|time| self.now.duration_since(time).as_secs_f64() < seconds)
    }

    /// Whether a recommendation lies in the window for scaling up, and in that for scaling down.
    fn covers(&self, own: &Recommendation) -> [bool; 2] {
        let window =
            |rules: Option<&ScalingRules>| rules?.stabilization_window_seconds.map(f64::from);
        let up = window(self.behavior.map(|own| &own.scale_up)).unwrap_or(0.0);
        let down = window(self.behavior.map(|own| &own.scale_down))
            .unwrap_or(self.default_window.as_secs_f64());
        [up, down].map(|seconds| self.is_within(own.until, seconds))
    }

    /// Adds a recommendation, and drops those that can never again be a window's lowest or highest.
    /// The same one again changes nothing, so a steady Autoscaler has nothing to write.
    pub fn remember(&self, history: &mut ScalingHistory, replicas: i32) {
        let all = &mut history.recommendations;
        all.push(Recommendation {
            replicas,
            until: None,
        });
        let (mut lowest, mut highest) = (i64::MAX, i64::MIN);
        all.reverse();
        all.retain(|own| {
            let ([up, down], count) = (self.covers(own), i64::from(own.replicas));
            let matters = up && count < lowest || down && count > highest;
            (lowest, highest) = (lowest.min(count), highest.max(count));
            matters
        });
        all.reverse();
    }

    /// A window can hold a change back. It never raises the count beyond what the metrics ask for now.
    pub fn stabilise(&self, history: &ScalingHistory, current: i32, asked: i32) -> i32 {
        let within = |side: usize| {
            history
                .recommendations
                .iter()
                .filter(move |own| self.covers(own)[side])
                .map(|own| own.replicas)
        };
        let (lowest, highest) = (
            within(0).min().unwrap_or(current),
            within(1).max().unwrap_or(current),
        );
        if self.behavior.is_some() {
            current.max(lowest).min(highest)
        } else {
            highest.min(current.max(asked))
        }
    }

    pub fn forget_changes(&self, history: &mut ScalingHistory) {
        let policies = self
            .behavior
            .iter()
            .flat_map(|own| own.scale_up.policies.iter().chain(&own.scale_down.policies));
        let longest = policies.map(|own| own.period_seconds).fold(15, i32::max);
        history
            .changes
            .retain(|own| self.is_within(Some(own.time), longest.into()));
    }

    /// The counts that the policies allow now.
    pub fn reach(&self, history: &ScalingHistory, current: i32) -> RangeInclusive<i32> {
        let Some(Behavior {
            scale_up,
            scale_down,
        }) = self.behavior
        else {
            return 0..=current.saturating_mul(2).max(4);
        };
        let furthest = |rules: &ScalingRules, defaults: &[ScalingPolicy], sign: f64| {
            let step = |policy: &ScalingPolicy| {
                let recent = history
                    .changes
                    .iter()
                    .filter(|own| self.is_within(Some(own.time), policy.period_seconds.into()));
                let start =
                    f64::from(current) - recent.map(|own| f64::from(own.replicas)).sum::<f64>();
                let limit = match policy.r#type {
                    ScalingUnit::Pods => start + sign * f64::from(policy.value),
                    ScalingUnit::Percent => start * (1.0 + sign * f64::from(policy.value) / 100.0),
                };
                (limit * sign).ceil() as i64
            };
            let steps = if rules.policies.is_empty() {
                defaults
            } else {
                &rules.policies
            }
            .iter()
            .map(step);
            let chosen = match rules.select_policy {
                SelectPolicy::Max => steps.max(),
                SelectPolicy::Min => steps.min(),
                SelectPolicy::Disabled => None,
            };
            chosen.map_or(current, |own| (own as f64 * sign) as i32)
        };
        furthest(scale_down, &DEFAULT_DOWN, -1.0).min(current)
            ..=furthest(scale_up, &DEFAULT_UP, 1.0).max(current)
    }
}
