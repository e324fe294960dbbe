//! A metric's `successCondition` and `failureCondition`, as the least and the greatest good value.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::node::{Node, Result};

/// It is matched against a comparison without its spaces.
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    let result = r"(?:result(?:\[0\])?|asFloat\(result(?:\[0\])?\)|all\(result,\{#)";
    Regex::new(&format!(
        r"^{result}(>=|<=|==|>|<)(-?[0-9]+(?:\.[0-9]+)?)(?:\}}\))?$"
    ))
    .expect("the pattern is constant")
});

const UNKNOWN_FORM: &str = "only comparisons of the result with a number are translated; \
    put the rest into the query, and end it with `or vector(N)` if no result is to count as N";

#[derive(Clone, Copy, Default, PartialEq)]
struct Bounds {
    min: Option<f64>,
    max: Option<f64>,
}

/// Returns `min` and `max`, which are both good values.
pub(super) fn of_metric(
    metric: &Node<'_>,
    fill: &dyn Fn(&Node<'_>) -> Result<String>,
) -> Result<Value> {
    let read = |field, joint, is_negated| -> Result<Option<Bounds>> {
        let node = metric.get(field);
        if node.is_null() {
            return Ok(None);
        }
        let compact: String = fill(&node)?.split_whitespace().collect();
        let mut bounds = Bounds::default();
        for part in compact.split(joint) {
            bounds
                .narrow(part, is_negated)
                .ok_or_else(|| node.fault(UNKNOWN_FORM))?;
        }
        Ok(Some(bounds))
    };

    let bounds = match (
        read("successCondition", "&&", false)?,
        read("failureCondition", "||", true)?,
    ) {
        (Some(good), Some(not_bad)) if good != not_bad => {
            return metric
                .get("failureCondition")
                .refuse("no result is inconclusive in Windlass; keep one of the two conditions");
        }
        (Some(bounds), _) | (_, Some(bounds)) => bounds,
        (None, None) => {
            return metric.refuse("has no condition, and so never fails; give a successCondition");
        }
    };

    let mut fields = json!({});
    for (name, bound) in [("min", bounds.min), ("max", bounds.max)] {
        if let Some(bound) = bound {
            // A bound has an exponent of at most two digits.
            let bound = if bound != 0.0 && bound.abs() < 1e-99 {
                1e-99_f64.copysign(bound)
            } else {
                bound
            };
            fields[name] = format!("{bound:?}").trim_end_matches(".0").into();
        }
    }
    Ok(fields)
}

impl Bounds {
    /// A strict comparison gives the next number that a float can hold.
    fn narrow(&mut self, comparison: &str, is_negated: bool) -> Option<()> {
        let parts = COMPARISON.captures(comparison)?;
        let number: f64 = parts[2].parse().ok()?;
        if is_negated && comparison.starts_with("all(") {
            return None;
        }

        let (min, max) = match (&parts[1], is_negated) {
            (">=", false) | ("<", true) => (Some(number), None),
            (">", false) | ("<=", true) => (Some(number.next_up()), None),
            ("<=", false) | (">", true) => (None, Some(number)),
            ("<", false) | (">=", true) => (None, Some(number.next_down())),
            ("==", false) => (Some(number), Some(number)),
            _ => return None,
        };
        self.min = self.min.into_iter().chain(min).reduce(f64::max);
        self.max = self.max.into_iter().chain(max).reduce(f64::min);
        Some(())
    }
}
