//! The Prometheus servers that Rollouts and Autoscalers may query. Only the chart names URLs, so
//! tenants cannot aim us.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use windlass_api::{
    decode::{suggest, typed},
    json::Lenient,
    matching::glob,
};
use windlass_server::outside::{Endpoint, Method};

#[derive(Default)]
pub struct Sources(BTreeMap<String, Source>);

struct Source {
    /// Patterns for the namespaces that may query it.
    namespaces: Vec<String>,
    endpoint: Endpoint,
}

impl Source {
    fn read(mut config: Value) -> anyhow::Result<Self> {
        let namespaces: Option<Vec<String>> =
            typed(&config["namespaces"]).map_err(|error| error.under("namespaces"))?;
        let namespaces = namespaces.unwrap_or_default();
        ensure!(
            !namespaces.is_empty(),
            "namespaces: list those that may query it, or [\"*\"] for all"
        );

        config.unset("namespaces");
        let endpoint: Endpoint = typed(&config)?;
        endpoint.check()?;
        Ok(Self {
            namespaces,
            endpoint,
        })
    }

    fn is_open_to(&self, namespace: &str) -> bool {
        self.namespaces
            .iter()
            .any(|pattern| glob(pattern, namespace))
    }
}

/// What an answer says that it lacks. Thanos and Mimir warn of a store that is down, and
/// VictoriaMetrics sets `isPartial`. Prometheus 2 also sends hints on a query's style as warnings,
/// which lose no data.
fn gap_in(answer: &Value) -> Option<&str> {
    let mut warnings = answer["warnings"].items().iter().map(Lenient::text);
    let is_partial = answer["isPartial"] == true;
    warnings
        .find(|warning| !warning.starts_with("PromQL info:"))
        .or(is_partial.then_some("a store did not answer"))
}

impl Sources {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let configs: BTreeMap<String, Value> = serde_json::from_slice(&std::fs::read(path)?)?;

        let mut sources = BTreeMap::new();
        for (name, config) in configs {
            let source = Source::read(config).with_context(|| name.clone())?;
            sources.insert(name, source);
        }
        Ok(Self(sources))
    }

    /// The error names no source that the namespace may not use.
    fn endpoint(&self, name: &str, namespace: &str) -> anyhow::Result<&Endpoint> {
        if let Some(source) = self.0.get(name)
            && source.is_open_to(namespace)
        {
            return Ok(&source.endpoint);
        }

        let open: Vec<&str> = self
            .0
            .iter()
            .filter(|(_, source)| source.is_open_to(namespace))
            .map(|(name, _)| name.as_str())
            .collect();
        let advice = if open.is_empty() {
            "add it to the chart's metricSources".to_owned()
        } else {
            suggest(name, open.iter().copied())
        };
        bail!("this namespace has no metric source {name:?}; {advice}")
    }

    /// Returns at least one value, and never NaN.
    pub async fn query(
        &self,
        source: &str,
        namespace: &str,
        query: &str,
    ) -> anyhow::Result<Vec<f64>> {
        let endpoint = self.endpoint(source, namespace)?;
        let form = format!("query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
        let (status, answer) = endpoint
            .call(
                Method::POST,
                "/api/v1/query",
                "application/x-www-form-urlencoded",
                form.into_bytes(),
            )
            .await?;
        ensure!(
            status == 200 && answer["status"] == "success",
            "Prometheus answered with status {status} {}",
            answer["error"].text()
        );
        if let Some(gap) = gap_in(&answer) {
            bail!("the answer is partial: {gap:.200}");
        }

        let result = &answer["data"]["result"];
        let pairs = match answer["data"]["resultType"].text() {
            "scalar" => vec![result],
            "vector" => result
                .items()
                .iter()
                .map(|series| &series["value"])
                .collect(),
            other => bail!("the query gives a {other}; make it an instant vector or a scalar"),
        };
        ensure!(!pairs.is_empty(), "the query has no result");

        let number = |pair: &&Value| {
            pair[1]
                .text()
                .parse()
                .ok()
                .filter(|value: &f64| !value.is_nan())
        };
        pairs
            .iter()
            .map(number)
            .collect::<Option<_>>()
            .context("the query's result is not a number")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::gap_in;

    #[test]
    fn a_warning_makes_an_answer_partial_and_a_hint_does_not() {
        let hint = "PromQL info: metric might not be a counter";

        assert_eq!(
            gap_in(&json!({"warnings": [hint, "store down"]})),
            Some("store down")
        );
        assert!(gap_in(&json!({"isPartial": true})).is_some());
        assert_eq!(
            gap_in(&json!({"warnings": [hint], "infos": ["fine"], "isPartial": false})),
            None
        );
    }
}
