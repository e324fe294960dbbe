//! Filters and scores in CEL, over `pod` and `node`.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use windlass_api::decode::FieldError;
use windlass_expr::{Activation, Environment, Program, Val};

use super::{Args, within};
use crate::{
    cluster::{Cluster, NodeId},
    model::{excerpt::Reach, pod::Pod},
    plugin::{MAX_SCORE, Plugin, Prepared, Rejection, Scores, predicate},
};

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| Environment::new(&["pod", "node"]));

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expression {
    filters: Vec<Condition>,
    scores: Vec<Preference>,
}

#[derive(Deserialize)]
#[serde(from = "ConditionArgs")]
struct Condition {
    rule: Rule,
    unmet: String,
    broken: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConditionArgs {
    name: String,
    expression: Rule,
    message: Option<String>,
}

impl From<ConditionArgs> for Condition {
    fn from(
        ConditionArgs {
            name,
            expression,
            message,
        }: ConditionArgs,
    ) -> Self {
        let unmet =
            message.unwrap_or_else(|| format!("node(s) didn't satisfy the expression {name}"));
        Self {
            rule: expression,
            unmet,
            broken: format!(
                "node(s) made the expression {name} fail, as by lacking a label that it reads"
            ),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Preference {
    #[serde(rename = "name")]
    _name: String,
    expression: Rule,
    weight: Option<i64>,
}

struct Rule(Program);

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ENVIRONMENT
            .compile(&String::deserialize(deserializer)?)
            .map(Self)
            .map_err(D::Error::custom)
    }
}

impl Rule {
    /// By node, the result as `read` sees it; `None` for an error. Kept until a node's excerpt changes.
    fn results(
        &self,
        pod: &Pod,
        cluster: &Cluster,
        read: fn(&Val<'_>) -> Option<f64>,
    ) -> Arc<Vec<Option<f64>>> {
        let pod = pod
            .needs
            .excerpt
            .clone()
            .filter(|_| self.0.reads(0))
            .unwrap_or_default();
        let judge = |node: &Value| {
            read(
                &Activation::new(&ENVIRONMENT, &[&pod, node])
                    .eval(&self.0)
                    .ok()?,
            )
        };
        cluster
            .nodes
            .judged_by(std::ptr::from_ref(self).addr(), &pod, judge)
    }
}

fn number(value: &Val<'_>) -> Option<f64> {
    match *value {
        Val::Bool(holds) => Some(holds.into()),
        Val::Int(number) => Some(number as f64),
        Val::Uint(number) => Some(number as f64),
        Val::Double(number) => (number.abs() < 1e300).then_some(number),
        _ => None,
    }
}

impl Args for Expression {
    fn validate(&self) -> Result<(), FieldError> {
        let mut weights = self.scores.iter().enumerate();
        weights.try_for_each(|(index, own)| {
            within(
                &format!("scores[{index}].weight"),
                own.weight.unwrap_or(1),
                1..=100,
            )
        })
    }
}

impl Plugin for Expression {
    fn reach(&self) -> Reach {
        let rules = || {
            self.filters
                .iter()
                .map(|own| &own.rule)
                .chain(self.scores.iter().map(|own| &own.expression))
        };
        let [pod, node] =
            [0, 1].map(|global| rules().flat_map(|own| own.0.reach(global)).collect());
        Reach { pod, node }
    }

    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let results: Vec<_> = self
            .filters
            .iter()
            .map(|own| {
                own.rule
                    .results(pod, cluster, |value| value.as_bool().map(f64::from))
            })
            .collect();
        predicate(move |node, _| {
            self.filters
                .iter()
                .zip(&results)
                .find_map(|(own, results)| match results[node] {
                    None => Some(Rejection::unresolvable(&own.broken)),
                    Some(holds) => (holds == 0.0).then(|| Rejection::unresolvable(&own.unmet)),
                })
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }

    /// Each expression's highest result gets its weight times `MAX_SCORE`, and its lowest, or an error, 0.
    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let mut sums = vec![0; nodes.len()];
        for own in &self.scores {
            let results = own.expression.results(pod, cluster, number);
            let known = || nodes.iter().filter_map(|node| results[*node]);
            let (least, most) = (
                known().fold(f64::MAX, f64::min),
                known().fold(f64::MIN, f64::max),
            );
            let share = |result: f64| {
                if most > least {
                    (result - least) / (most - least)
                } else {
                    1.0
                }
            };
            for (sum, node) in sums.iter_mut().zip(nodes) {
                *sum += (results[*node].map_or(0.0, share) * MAX_SCORE as f64) as i64
                    * own.weight.unwrap_or(1);
            }
        }
        if self.scores.is_empty() {
            Scores::Skipped
        } else {
            Scores::Each(sums)
        }
    }
}
