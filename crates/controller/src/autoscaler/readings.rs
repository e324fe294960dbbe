//! Reads each metric from its source.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use windlass_api::{
    json::{Lenient, split_api_version},
    quantity::Quantity,
    selector::LabelSelector,
    v1alpha1::{
        AutoscalerSpec, Metric, MetricName, MetricTarget, ObjectMetric, ObjectName, ResourceMetric,
    },
};
use windlass_service::{client::describe, discovery::Served, outside::DEADLINE, rest::Url};

use super::{Autoscalers, pods::Pod};

const RESOURCE: &str = "metrics.k8s.io";
const CUSTOM: &str = "custom.metrics.k8s.io";
const EXTERNAL: &str = "external.metrics.k8s.io";

/// Values are in thousandths.
#[derive(Clone, Debug)]
pub enum Reading {
    /// By the pod's name.
    Each(HashMap<String, Sample>),
    Total(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub value: i64,
    /// The start of the time that it averages.
    pub from: Timestamp,
}

pub struct Readings {
    /// In the order of `metrics`.
    pub values: Vec<Result<Reading, String>>,
    pub pods: Result<Vec<Arc<Pod>>, String>,
}

/// The spec's metrics, or the default one.
pub fn metrics(spec: &AutoscalerSpec) -> Cow<'_, [Metric]> {
    if !spec.metrics.is_empty() || !spec.schedules.is_empty() {
        return Cow::Borrowed(&spec.metrics);
    }
    let target = MetricTarget {
        average_utilization: Some(80),
        ..MetricTarget::default()
    };
    vec![Metric {
        resource: Some(ResourceMetric {
            name: "cpu".to_owned(),
            target,
        }),
        ..Metric::default()
    }]
    .into()
}

fn amount(value: &Value) -> Result<i64, String> {
    Quantity::from_json(value)
        .map(Quantity::milli)
        .ok_or_else(|| format!("the value {:.64} is no number", value.to_string()))
}

/// Rounds up, so that a trickle is not nothing; but first away the noise of binary fractions.
fn thousandths(series: &[f64]) -> Result<i64, String> {
    let sum: f64 = series.iter().sum();
    let finite = sum
        .is_finite()
        .then(|| ((sum * 1e9).round() / 1e6).ceil() as i64);
    finite.ok_or_else(|| "the query's result is not a finite number".to_owned())
}

/// A pod that lacks the resource in one of its containers has no sample.
fn usage(items: &[Value], resource: &str, container: Option<&str>) -> Result<Reading, String> {
    let mut samples = HashMap::new();
    for item in items {
        let all = item["containers"].items().iter();
        let counted =
            Vec::from_iter(all.filter(|own| container.is_none_or(|name| own["name"] == name)));
        if counted.is_empty() || counted.iter().any(|own| own["usage"][resource].is_null()) {
            continue;
        }
        let value = counted.iter().try_fold(0_i64, |sum, own| {
            amount(&own["usage"][resource]).map(|own| own.saturating_add(sum))
        })?;
        let (end, window): (Timestamp, SignedDuration) = (
            item["timestamp"].text().parse().unwrap_or_default(),
            item["window"].text().parse().unwrap_or_default(),
        );
        samples.insert(
            item["metadata"]["name"].text().to_owned(),
            Sample {
                value,
                from: end.checked_sub(window).unwrap_or(end),
            },
        );
    }
    Ok(Reading::Each(samples))
}

impl Autoscalers {
    pub(super) async fn find(
        &self,
        ObjectName {
            api_version, kind, ..
        }: &ObjectName,
    ) -> Result<Served, String> {
        let served = self
            .discovery
            .find(&self.client, api_version, kind)
            .await
            .map_err(|error| describe(&error))?;
        served.ok_or_else(|| {
            format!(
                "the cluster has no namespaced kind {kind:?} in {api_version:?}; check apiVersion and kind"
            )
        })
    }

    pub(super) async fn read_metrics(
        &self,
        namespace: &str,
        spec: &AutoscalerSpec,
        scale: &Value,
        query: &str,
    ) -> Readings {
        let selector = LabelSelector::from_query(query).ok_or_else(|| {
            format!("the target's scale has the selector {query:.64?}, so its pods cannot be found")
        });
        let metrics = metrics(spec);
        let pods = async {
            if metrics.is_empty() {
                return Ok(Vec::new());
            }
            let selected =
                tokio::time::timeout(DEADLINE, self.pods.select(namespace, selector.as_ref()?))
                    .await;
            selected.map_err(|_| "the pods are still being listed".to_owned())
        };
        let has_pods = scale["spec"]["replicas"].as_i64().unwrap_or(0) > 0;
        let query = selector.as_ref().map(|_| query).map_err(Clone::clone);
        let query = query.and_then(|own| {
            if has_pods {
                Ok(own)
            } else {
                Err("there are no pods".to_owned())
            }
        });
        let (values, pods) = tokio::join!(
            join_all(
                metrics
                    .iter()
                    .map(|own| self.read(namespace, own, query.clone()))
            ),
            pods
        );
        Readings { values, pods }
    }

    async fn read(
        &self,
        namespace: &str,
        metric: &Metric,
        pods: Result<&str, String>,
    ) -> Result<Reading, String> {
        let of_pods = |url: Url| pods.clone().map(|query| url.query("labelSelector", query));
        match metric {
            Metric {
                resource: Some(own),
                ..
            } => usage(
                &self.ask(RESOURCE, namespace, "pods", of_pods).await?,
                &own.name,
                None,
            ),
            Metric {
                container_resource: Some(own),
                ..
            } => usage(
                &self.ask(RESOURCE, namespace, "pods", of_pods).await?,
                &own.name,
                Some(&own.container),
            ),
            Metric {
                pods: Some(own), ..
            } => {
                let items = self
                    .ask(CUSTOM, namespace, "pods", |url| {
                        of_pods(custom(url.join("*"), &own.metric))
                    })
                    .await?;
                let sample = |item: &Value| {
                    let name = item["describedObject"]["name"].text().to_owned();
                    Ok((
                        name,
                        Sample {
                            value: amount(&item["value"])?,
                            from: Timestamp::MAX,
                        },
                    ))
                };
                items
                    .iter()
                    .map(sample)
                    .collect::<Result<_, String>>()
                    .map(Reading::Each)
            }
            Metric {
                object: Some(own), ..
            } => self.read_object(namespace, own).await.map(Reading::Total),
            Metric {
                external: Some(own),
                ..
            } => {
                let narrowed =
                    |url: Url| Ok(url.query("labelSelector", &own.metric.selector.to_query()));
                let items = self
                    .ask(EXTERNAL, namespace, &own.metric.name, narrowed)
                    .await?;
                let sum = items.iter().try_fold(0_i64, |sum, item| {
                    amount(&item["value"]).map(|own| own.saturating_add(sum))
                });
                sum.map(Reading::Total)
            }
            Metric {
                prometheus: Some(own),
                ..
            } => {
                let source = own.source.as_deref().unwrap_or("default");
                let query = async {
                    self.sources
                        .query(source, namespace, &own.query)
                        .await
                        .map_err(|error| format!("{error:#}"))
                };
                thousandths(
                    &self
                        .call(&format!("the metric source {source:?}"), namespace, query)
                        .await?,
                )
                .map(Reading::Total)
            }
            _ => Err("set the field that type names".to_owned()),
        }
    }

    async fn read_object(
        &self,
        namespace: &str,
        ObjectMetric {
            described_object,
            metric,
            ..
        }: &ObjectMetric,
    ) -> Result<i64, String> {
        let group = split_api_version(&described_object.api_version).0;
        // A namespace's metric is always that of the Autoscaler's own.
        let items = if (group, described_object.kind.as_str()) == ("", "Namespace") {
            self.ask(CUSTOM, namespace, "metrics", |url| Ok(custom(url, metric)))
                .await?
        } else {
            let plural = self
                .call(
                    &described_object.api_version,
                    namespace,
                    self.find(described_object),
                )
                .await?
                .plural;
            let resource = format!("{plural}.{group}");
            let named = |url: Url| Ok(custom(url.join(&described_object.name), metric));
            self.ask(CUSTOM, namespace, resource.trim_end_matches('.'), named)
                .await?
        };
        match &items[..] {
            [only] => amount(&only["value"]),
            _ => Err(format!(
                "{CUSTOM} has {} values for one object; narrow metric.selector",
                items.len()
            )),
        }
    }

    /// At least one item of a metrics API.
    async fn ask(
        &self,
        group: &str,
        namespace: &str,
        resource: &str,
        finish: impl FnOnce(Url) -> Result<Url, String>,
    ) -> Result<Vec<Value>, String> {
        let call = async {
            let version = self
                .discovery
                .preferred(&self.client, group)
                .await
                .map_err(|error| describe(&error))?;
            let version = version.ok_or_else(|| {
                format!("the cluster does not serve {group}; install a metrics server or adapter")
            })?;
            let answer = finish(Url::new(&version, resource, namespace))?
                .require::<Value>(&self.client)
                .await;
            let items = std::mem::take(
                answer
                    .map_err(|error| describe(&error))?
                    .slot("items")
                    .list(),
            );
            if items.is_empty() {
                Err(format!("{group} has no value"))
            } else {
                Ok(items)
            }
        };
        self.call(group, namespace, call).await
    }
}

fn custom(url: Url, metric: &MetricName) -> Url {
    url.join(&metric.name)
        .query("metricLabelSelector", &metric.selector.to_query())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_query_s_series_are_summed_and_must_be_finite() {
        assert_eq!(super::thousandths(&[0.1, 0.2]), Ok(300));
        assert_eq!(super::thousandths(&[0.000_01]), Ok(1));
        for series in [[f64::INFINITY, 1.0], [f64::MAX, f64::MAX], [f64::NAN, 0.0]] {
            assert!(super::thousandths(&series).is_err());
        }
    }
}
