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
        let is_listed =
            || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    /// Reads one part of a query, such as `a in (b,c)`, `a!=b` or `!a`.
    fn from_query(part: &str) -> Option<Self> {
        if let Some((head, set)) = part.split_once('(') {
            let (key, operator) = head.trim().split_once(' ')?;
            let operator = match operator.trim() {
                "in" => Operator::In,
                "notin" => Operator::NotIn,
                _ => return None,
            };
            Self::from_words(key, operator, set.strip_suffix(')')?.split(','))
        } else if let Some((key, value)) = part.split_once("!=") {
            Self::from_words(key, Operator::NotIn, [value])
        } else if let Some((key, value)) = part.split_once("==").or(part.split_once('=')) {
            Self::from_words(key, Operator::In, [value])
        } else if let Some(key) = part.strip_prefix('!') {
            Self::from_words(key, Operator::DoesNotExist, [])
        } else {
            Self::from_words(part, Operator::Exists, [])
        }
    }

    fn from_words<'a>(
        key: &str,
        operator: Operator,
        values: impl IntoIterator<Item = &'a str>,
    ) -> Option<Self> {
        let key = label_word(key).filter(|key| !key.is_empty())?;
        let values = values.into_iter().map(label_word).collect::<Option<_>>()?;
        Some(Self {
            key,
            operator,
            values,
        })
    }

    fn to_query(&self) -> String {
        let key = &self.key;
        match self.operator {
            Operator::In => format!("{key} in ({})", self.values.join(",")),
            Operator::NotIn => format!("{key} notin ({})", self.values.join(",")),
            Operator::Exists => key.clone(),
            Operator::DoesNotExist => format!("!{key}"),
        }
    }
}

/// Trims a key or a value of a query, and refuses it if it has a character that no label can have.
fn label_word(text: &str) -> Option<String> {
    let word = text.trim();
    let is_valid = word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    is_valid.then(|| word.to_owned())
}

/// Splits a query at the commas that lie outside parentheses.
fn query_parts(query: &str) -> impl Iterator<Item = &str> {
    let mut is_in_set = false;
    let ends_part = move |character: char| {
        match character {
            '(' => is_in_set = true,
            ')' => is_in_set = false,
            _ => {}
        }
        character == ',' && !is_in_set
    };
    query.split(ends_part).map(str::trim)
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
        let mut selector = Self::default();

        for part in query_parts(query) {
            let requirement = Requirement::from_query(part)?;
            if requirement.operator == Operator::In
                && let [value] = requirement.values.as_slice()
                && !selector.match_labels.contains_key(&requirement.key)
            {
                selector.match_labels.insert(requirement.key, value.clone());
            } else {
                selector.match_expressions.push(requirement);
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
        let others = self.match_expressions.iter().map(Requirement::to_query);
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
        assert!(both.matches(&json!({"a": "b"})));
        assert!(!both.matches(&json!({"a": "c"})));
    }
}
