//! Label selectors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Anything that a selector can be tested against.
pub trait Labels {
    fn label(&self, key: &str) -> Option<&str>;
}

impl Labels for BTreeMap<String, String> {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

impl Labels for Value {
    fn label(&self, key: &str) -> Option<&str> {
        self[key].as_str()
    }
}

/// A label query. All of its parts must hold; an empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that must have exactly these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

/// One test of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "give values for In and NotIn, and none for Exists and DoesNotExist",
}]))]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// The values, for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Requirement {
    /// Whether a label with this value, or its absence, is acceptable.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|own| own == value));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &impl Labels) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.label(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|part| part.accepts(labels.label(&part.key)))
    }

    /// Reads what `to_query` writes, and `==` and `!=`.
    pub fn from_query(query: &str) -> Option<Self> {
        let (mut selector, mut is_in_set) = (Self::default(), false);
        let ends_part = |c: char| {
            is_in_set = c == '(' || is_in_set && c != ')';
            c == ',' && !is_in_set
        };
        let word = |text: &str| {
            let is_plain = text
                .trim()
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
            is_plain.then(|| text.trim().to_owned())
        };
        for part in query.split(ends_part).map(str::trim) {
            let (key, operator, values) = if let Some((head, set)) = part.split_once('(') {
                let (key, operator) = head.trim().split_once(' ')?;
                let operator = match operator.trim() {
                    "in" => Operator::In,
                    "notin" => Operator::NotIn,
                    _ => return None,
                };
                (
                    key,
                    operator,
                    Vec::from_iter(set.strip_suffix(')')?.split(',')),
                )
            } else if let Some((key, value)) = part.split_once("!=") {
                (key, Operator::NotIn, vec![value])
            } else if let Some((key, value)) = part.split_once("==").or(part.split_once('=')) {
                (key, Operator::In, vec![value])
            } else if let Some(key) = part.strip_prefix('!') {
                (key, Operator::DoesNotExist, Vec::new())
            } else {
                (part, Operator::Exists, Vec::new())
            };
            let key = word(key).filter(|key| !key.is_empty())?;
            let values: Vec<String> = values.into_iter().map(word).collect::<Option<_>>()?;
            match (operator, &values[..]) {
                (Operator::In, [only]) if !selector.match_labels.contains_key(&key) => {
                    selector.match_labels.insert(key, only.clone());
                }
                _ => selector.match_expressions.push(Requirement {
                    key,
                    operator,
                    values,
                }),
            }
        }
        Some(selector)
    }

    /// The form that `kubectl -l` and the scale subresource use.
    pub fn to_query(&self) -> String {
        let equalities = self
            .match_labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let others = self.match_expressions.iter().map(
            |Requirement {
                 key,
                 operator,
                 values,
             }| match operator {
                Operator::In => format!("{key} in ({})", values.join(",")),
                Operator::NotIn => format!("{key} notin ({})", values.join(",")),
                Operator::Exists => key.clone(),
                Operator::DoesNotExist => format!("!{key}"),
            },
        );
        equalities.chain(others).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_part_must_hold_and_not_in_accepts_absence() {
        let selector: LabelSelector = serde_json::from_value(json!({
            "matchLabels": {"app": "web"},
            "matchExpressions": [
                {"key": "tier", "operator": "NotIn", "values": ["db", "cache"]},
                {"key": "old", "operator": "DoesNotExist"},
            ],
        }))
        .unwrap();
        assert!(selector.matches(&json!({"app": "web"})));
        assert!(!selector.matches(&json!({"app": "web", "tier": "db"})));
        assert!(!selector.matches(&json!({"app": "web", "old": ""})));
        assert!(!selector.matches(&Value::Null));
        assert_eq!(selector.to_query(), "app=web,tier notin (db,cache),!old");
        assert_eq!(
            LabelSelector::from_query(&selector.to_query()),
            Some(selector)
        );
    }

    #[test]
    fn a_query_that_is_not_understood_selects_nothing() {
        for query in ["", "a,", "a in (b", "a of (b)", "a>1", "=b"] {
            assert_eq!(LabelSelector::from_query(query), None, "{query}");
        }
        let both = LabelSelector::from_query("a == b, a != c").unwrap();
        assert!(both.matches(&json!({"a": "b"})) && !both.matches(&json!({"a": "c"})));
    }
}
