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

/// The positions of the variables in [`ENVIRONMENT`].
const POD: usize = 0;
const NODE: usize = 1;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expression {
    filters: Vec<Requirement>,
    scores: Vec<Scoring>,
}

#[derive(Deserialize)]
#[serde(from = "RequirementArgs")]
struct Requirement {
    rule: Rule,
    unmet: String,
    broken: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequirementArgs {
    name: String,
    expression: Rule,
    message: Option<String>,
}

impl From<RequirementArgs> for Requirement {
    fn from(args: RequirementArgs) -> Self {
        let RequirementArgs {
            name,
            expression,
            message,
        } = args;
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
struct Scoring {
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
    /// The result for each node as `read` sees it, or `None` for an error. The results are kept
    /// until a node's excerpt changes.
    fn results(
        &self,
        pod: &Pod,
        cluster: &Cluster,
        read: fn(&Val<'_>) -> Option<f64>,
    ) -> Arc<Vec<Option<f64>>> {
        // All pods share the results of a rule that does not read the pod.
        let pod = match &pod.needs.excerpt {
            Some(excerpt) if self.0.reads(POD) => Arc::clone(excerpt),
            _ => Arc::default(),
        };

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
        for (index, preference) in self.scores.iter().enumerate() {
            let field = format!("scores[{index}].weight");
            within(&field, preference.weight.unwrap_or(1), 1..=100)?;
        }
        Ok(())
    }
}

impl Plugin for Expression {
    fn reach(&self) -> Reach {
        let rules = || {
            self.filters
                .iter()
                .map(|condition| &condition.rule)
                .chain(self.scores.iter().map(|preference| &preference.expression))
        };
        let paths = |variable| rules().flat_map(|rule| rule.0.reach(variable)).collect();
        Reach {
            pod: paths(POD),
            node: paths(NODE),
        }
    }

    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let results: Vec<_> = self
            .filters
            .iter()
            .map(|condition| {
                condition
                    .rule
                    .results(pod, cluster, |value| value.as_bool().map(f64::from))
            })
            .collect();

        predicate(move |node, _| {
            for (condition, results) in self.filters.iter().zip(&results) {
                match results[node] {
                    None => return Some(Rejection::unresolvable(&condition.broken)),
                    Some(0.0) => return Some(Rejection::unresolvable(&condition.unmet)),
                    Some(_) => {}
                }
            }
            None
        })
    }

    fn filters_locally(&self) -> bool {
        true
    }

    /// An expression's highest result gets its weight times `MAX_SCORE`. Its lowest gets 0, and so
    /// does an error.
    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        if self.scores.is_empty() {
            return Scores::Skipped;
        }

        let mut sums = vec![0; nodes.len()];
        for preference in &self.scores {
            let results = preference.expression.results(pod, cluster, number);
            let known = || nodes.iter().filter_map(|node| results[*node]);
            let least = known().fold(f64::MAX, f64::min);
            let most = known().fold(f64::MIN, f64::max);
            let share = |result: f64| {
                if most > least {
                    (result - least) / (most - least)
                } else {
                    1.0
                }
            };

            for (sum, node) in sums.iter_mut().zip(nodes) {
                *sum += (results[*node].map_or(0.0, share) * MAX_SCORE as f64) as i64
                    * preference.weight.unwrap_or(1);
            }
        }
        Scores::Each(sums)
    }
}
