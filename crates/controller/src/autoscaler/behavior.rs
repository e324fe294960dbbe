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

const DEFAULT_TOLERANCE: f64 = 0.1;
const DEFAULT_UP: [ScalingPolicy; 2] = [
    every_15s(ScalingUnit::Pods, 4),
    every_15s(ScalingUnit::Percent, 100),
];
const DEFAULT_DOWN: [ScalingPolicy; 1] = [every_15s(ScalingUnit::Percent, 100)];

/// Ends the standing recommendation, which was last made at `last_pass`.
pub fn lapse(history: &mut ScalingHistory, last_pass: Timestamp) {
    if let Some(last) = history.recommendations.last_mut() {
        last.until.get_or_insert(whole_seconds(last_pass));
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

/// How fast the count may change, at one moment.
pub struct Pace<'a> {
    /// Without a behavior, a HorizontalPodAutoscaler follows older and slightly different rules; so
    /// do we.
    pub behavior: Option<&'a Behavior>,
    pub default_window: Duration,
    pub now: Timestamp,
}

impl Pace<'_> {
    fn rules(&self, direction: Direction) -> Option<&ScalingRules> {
        let behavior = self.behavior?;
        match direction {
            Direction::Up => Some(&behavior.scale_up),
            Direction::Down => Some(&behavior.scale_down),
        }
    }

    /// The ratios of a metric to its target that change nothing.
    pub fn tolerated(&self) -> RangeInclusive<f64> {
        let tolerance = |direction| {
            let tolerance = self.rules(direction).and_then(|rules| rules.tolerance);
            tolerance.map_or(DEFAULT_TOLERANCE, |tolerance| tolerance.approximate())
        };
        1.0 - tolerance(Direction::Down)..=1.0 + tolerance(Direction::Up)
    }

    fn is_within(&self, time: Timestamp, seconds: f64) -> bool {
        self.now.duration_since(time).as_secs_f64() < seconds
    }

    fn is_in_window(&self, recommendation: &Recommendation, direction: Direction) -> bool {
        let Some(until) = recommendation.until else {
            return true;
        };

        let window = self
            .rules(direction)
            .and_then(|rules| rules.stabilization_window_seconds);
        let seconds = match (window, direction) {
            (Some(seconds), _) => f64::from(seconds),
            (None, Direction::Up) => 0.0,
            (None, Direction::Down) => self.default_window.as_secs_f64(),
        };
        self.is_within(until, seconds)
    }

    /// Adds a recommendation, and drops those that can never again be a window's lowest or highest.
    /// The same one again changes nothing, so a steady Autoscaler has nothing to write.
    pub fn remember(&self, history: &mut ScalingHistory, replicas: i32) {
        let recommendations = &mut history.recommendations;
        recommendations.push(Recommendation {
            replicas,
            until: None,
        });

        // Going from the newest, one matters only if it is lower or higher than all later ones.
        let mut lowest = i64::MAX;
        let mut highest = i64::MIN;
        recommendations.reverse();
        recommendations.retain(|recommendation| {
            let count = i64::from(recommendation.replicas);
            let limits_up = count < lowest && self.is_in_window(recommendation, Direction::Up);
            let limits_down = count > highest && self.is_in_window(recommendation, Direction::Down);
            lowest = lowest.min(count);
            highest = highest.max(count);
            limits_up || limits_down
        });
        recommendations.reverse();
    }

    /// A window can hold a change back. It never raises the count beyond what the metrics ask for
    /// now.
    pub fn stabilise(&self, history: &ScalingHistory, current: i32, asked: i32) -> i32 {
        let in_window = |direction: Direction| {
            history
                .recommendations
                .iter()
                .filter(move |recommendation| self.is_in_window(recommendation, direction))
                .map(|recommendation| recommendation.replicas)
        };
        let lowest = in_window(Direction::Up).min().unwrap_or(current);
        let highest = in_window(Direction::Down).max().unwrap_or(current);

        if self.behavior.is_some() {
            current.max(lowest).min(highest)
        } else {
            highest.min(current.max(asked))
        }
    }

    /// Drops the changes that are older than every policy's period.
    pub fn forget_changes(&self, history: &mut ScalingHistory) {
        let longest = [Direction::Up, Direction::Down]
            .into_iter()
            .filter_map(|direction| self.rules(direction))
            .flat_map(|rules| &rules.policies)
            .map(|policy| policy.period_seconds)
            .fold(15, i32::max);
        history
            .changes
            .retain(|change| self.is_within(change.time, longest.into()));
    }

    /// The counts that the policies allow now.
    pub fn reach(&self, history: &ScalingHistory, current: i32) -> RangeInclusive<i32> {
        if self.behavior.is_none() {
            return 0..=current.saturating_mul(2).max(4);
        }

        let lowest = self
            .limit(history, current, Direction::Down)
            .unwrap_or(current);
        let highest = self
            .limit(history, current, Direction::Up)
            .unwrap_or(current);
        lowest.min(current)..=highest.max(current)
    }

    /// The furthest count in one direction, or `None` if scaling that way is disabled.
    fn limit(&self, history: &ScalingHistory, current: i32, direction: Direction) -> Option<i32> {
        let rules = self.rules(direction)?;
        // With the sign, a greater number means a greater change in either direction.
        let (defaults, sign) = match direction {
            Direction::Up => (&DEFAULT_UP[..], 1.0),
            Direction::Down => (&DEFAULT_DOWN[..], -1.0),
        };
        let policies = if rules.policies.is_empty() {
            defaults
        } else {
            &rules.policies
        };

        let signed_limits = policies.iter().map(|policy| {
            let start = self.count_at_period_start(history, current, policy);
            let step = sign * f64::from(policy.value);
            let limit = match policy.r#type {
                ScalingUnit::Pods => start + step,
                ScalingUnit::Percent => start * (1.0 + step / 100.0),
            };
            (limit * sign).ceil() as i64
        });
        let chosen = match rules.select_policy {
            SelectPolicy::Max => signed_limits.max()?,
            SelectPolicy::Min => signed_limits.min()?,
            SelectPolicy::Disabled => return None,
        };
        Some((chosen as f64 * sign) as i32)
    }

    fn count_at_period_start(
        &self,
        history: &ScalingHistory,
        current: i32,
        policy: &ScalingPolicy,
    ) -> f64 {
        let changed: f64 = history
            .changes
            .iter()
            .filter(|change| self.is_within(change.time, policy.period_seconds.into()))
            .map(|change| f64::from(change.replicas))
            .sum();
        f64::from(current) - changed
    }
}
