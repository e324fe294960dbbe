//! Status conditions, and the one way to set them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as Ready.
    pub r#type: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, in one CamelCase word.
    pub reason: String,
    /// Why, for people.
    #[serde(default)]
    pub message: String,
    /// The generation of the spec that this describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// When `status` last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// The latest observations of the object's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(Vec<Condition>);

/// The spec generation and the time at which conditions are being set.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub generation: i64,
    pub now: Timestamp,
}

/// Drops the fraction of a second, as Kubernetes timestamps do.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == kind)
    }

    /// Adds or replaces a condition. Its transition time moves only when its status flips.
    pub fn set(
        &mut self,
        at: Observation,
        kind: &str,
        status: impl Into<Truth>,
        reason: &str,
        message: impl Into<String>,
    ) {
        let status = status.into();
        let last_transition_time = match self.get(kind) {
            Some(old) if old.status == status => old.last_transition_time,
            _ => whole_seconds(at.now),
        };
        let condition = Condition {
            r#type: kind.to_owned(),
            status,
            reason: reason.to_owned(),
            message: message.into(),
            observed_generation: at.generation,
            last_transition_time,
        };

        match self.0.iter_mut().find(|old| old.r#type == kind) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.r#type != kind);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_when_the_status_flips() {
        let mut conditions = Conditions::default();
        let mut set = |second, holds, reason| {
            let at = Observation {
                generation: 1,
                now: Timestamp::from_second(second).unwrap(),
            };
            conditions.set(at, READY, holds, reason, "");
            conditions
                .get(READY)
                .unwrap()
                .last_transition_time
                .as_second()
        };

        assert_eq!(set(1, false, "A"), 1);
        assert_eq!(set(2, false, "B"), 1);
        assert_eq!(set(3, true, "C"), 3);
    }
}
