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
        AutoscalerSpec, ExternalMetric, Metric, MetricName, MetricTarget, ObjectMetric, ObjectName,
        PrometheusMetric, ResourceMetric,
    },
};
use windlass_client::{discovery::Served, rest::Url};
use windlass_server::outside::DEADLINE;

use super::{Autoscalers, error::Error, pods::Pod};

const RESOURCE: &str = "metrics.k8s.io";
const CUSTOM: &str = "custom.metrics.k8s.io";
const EXTERNAL: &str = "external.metrics.k8s.io";

/// Values are in thousandths.
#[derive(Clone, Debug)]
pub enum Reading {
    /// One sample for each pod, by the pod's name.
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
    /// There is one for each of `metrics`, in the same order.
    pub values: Vec<Result<Reading, Error>>,
    pub pods: Result<Vec<Arc<Pod>>, Error>,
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

fn amount(value: &Value) -> Result<i64, Error> {
    Quantity::from_json(value)
        .map(Quantity::milli)
        .ok_or_else(|| Error::NotANumber(value.to_string()))
}

/// Rounds up, so that a trickle is not nothing; but first away the noise of binary fractions.
fn thousandths(series: &[f64]) -> Result<i64, Error> {
    let sum: f64 = series.iter().sum();
    if !sum.is_finite() {
        return Err(Error::NotFinite);
    }
    Ok(((sum * 1e9).round() / 1e6).ceil() as i64)
}

fn sum_of<'a>(values: impl Iterator<Item = &'a Value>) -> Result<i64, Error> {
    let mut sum = 0_i64;
    for value in values {
        sum = sum.saturating_add(amount(value)?);
    }
    Ok(sum)
}

/// A pod that lacks the resource in one of its containers has no sample.
fn usage(items: &[Value], resource: &str, container: Option<&str>) -> Result<Reading, Error> {
    let mut samples = HashMap::new();
    for item in items {
        let amounts: Vec<&Value> = item["containers"]
            .items()
            .iter()
            .filter(|entry| container.is_none_or(|name| entry["name"] == name))
            .map(|entry| &entry["usage"][resource])
            .collect();
        if amounts.is_empty() || amounts.iter().any(|amount| amount.is_null()) {
            continue;
        }

        let end: Timestamp = item["timestamp"].text().parse().unwrap_or_default();
        let window: SignedDuration = item["window"].text().parse().unwrap_or_default();
        let sample = Sample {
            value: sum_of(amounts.into_iter())?,
            from: end.checked_sub(window).unwrap_or(end),
        };
        samples.insert(item["metadata"]["name"].text().to_owned(), sample);
    }
    Ok(Reading::Each(samples))
}

/// Reads the custom metrics API's values for pods, which have no window.
fn pod_values(items: &[Value]) -> Result<Reading, Error> {
    let mut samples = HashMap::new();
    for item in items {
        let sample = Sample {
            value: amount(&item["value"])?,
            from: Timestamp::MAX,
        };
        samples.insert(item["describedObject"]["name"].text().to_owned(), sample);
    }
    Ok(Reading::Each(samples))
}

impl Autoscalers {
    pub(super) async fn find(&self, object: &ObjectName) -> Result<Served, Error> {
        let ObjectName {
            api_version, kind, ..
        } = object;
        let served = self.discovery.find(&self.client, api_version, kind).await?;
        served.ok_or_else(|| Error::UnknownKind {
            api_version: api_version.clone(),
            kind: kind.clone(),
        })
    }

    pub(super) async fn read_metrics(
        &self,
        namespace: &str,
        spec: &AutoscalerSpec,
        scale: &Value,
        query: &str,
    ) -> Readings {
        let selector =
            LabelSelector::from_query(query).ok_or_else(|| Error::BadSelector(query.to_owned()));
        let metrics = metrics(spec);
        let pods = async {
            if metrics.is_empty() {
                return Ok(Vec::new());
            }
            let selector = selector.as_ref().map_err(Error::clone)?;
            let selected =
                tokio::time::timeout(DEADLINE, self.pods.select(namespace, selector)).await;
            selected.map_err(|_| Error::PodsNotListed)
        };

        let has_pods = scale["spec"]["replicas"].as_i64().unwrap_or(0) > 0;
        let pod_query = match &selector {
            Ok(_) if has_pods => Ok(query),
            Ok(_) => Err(Error::NoReplicas),
            Err(why) => Err(why.clone()),
        };
        let reads = metrics
            .iter()
            .map(|metric| self.read(namespace, metric, pod_query.clone()));

        let (values, pods) = tokio::join!(join_all(reads), pods);
        Readings { values, pods }
    }

    /// Only a metric of pods needs `pod_query`, and fails with its error.
    async fn read(
        &self,
        namespace: &str,
        metric: &Metric,
        pod_query: Result<&str, Error>,
    ) -> Result<Reading, Error> {
        let of_pods = |url: Url| {
            pod_query
                .clone()
                .map(|query| url.query("labelSelector", query))
        };

        if let Some(resource) = &metric.resource {
            let items = self.ask(RESOURCE, namespace, "pods", of_pods).await?;
            usage(&items, &resource.name, None)
        } else if let Some(resource) = &metric.container_resource {
            let items = self.ask(RESOURCE, namespace, "pods", of_pods).await?;
            usage(&items, &resource.name, Some(&resource.container))
        } else if let Some(pods) = &metric.pods {
            let of_each_pod = |url: Url| of_pods(custom(url.join("*"), &pods.metric));
            pod_values(&self.ask(CUSTOM, namespace, "pods", of_each_pod).await?)
        } else if let Some(object) = &metric.object {
            self.read_object(namespace, object)
                .await
                .map(Reading::Total)
        } else if let Some(external) = &metric.external {
            self.read_external(namespace, external)
                .await
                .map(Reading::Total)
        } else if let Some(prometheus) = &metric.prometheus {
            self.read_prometheus(namespace, prometheus)
                .await
                .map(Reading::Total)
        } else {
            Err(Error::NoMetricSource)
        }
    }

    async fn read_external(
        &self,
        namespace: &str,
        external: &ExternalMetric,
    ) -> Result<i64, Error> {
        let metric = &external.metric;
        let narrowed = |url: Url| Ok(url.query("labelSelector", &metric.selector.to_query()));
        let items = self
            .ask(EXTERNAL, namespace, &metric.name, narrowed)
            .await?;
        sum_of(items.iter().map(|item| &item["value"]))
    }

    async fn read_prometheus(
        &self,
        namespace: &str,
        prometheus: &PrometheusMetric,
    ) -> Result<i64, Error> {
        let source = prometheus.source.as_deref().unwrap_or("default");
        let query = async {
            let answer = self
                .sources
                .query(source, namespace, &prometheus.query)
                .await;
            answer.map_err(|error| Error::Query(format!("{error:#}")))
        };

        let name = format!("the metric source {source:?}");
        let series = self.call(&name, namespace, query).await?;
        thousandths(&series)
    }

    async fn read_object(&self, namespace: &str, object: &ObjectMetric) -> Result<i64, Error> {
        let ObjectMetric {
            described_object,
            metric,
            ..
        } = object;
        let (group, _) = split_api_version(&described_object.api_version);

        // A namespace's metric is always that of the Autoscaler's namespace, whichever it names.
        let items = if group.is_empty() && described_object.kind == "Namespace" {
            self.ask(CUSTOM, namespace, "metrics", |url| Ok(custom(url, metric)))
                .await?
        } else {
            let find = self.find(described_object);
            let served = self
                .call(&described_object.api_version, namespace, find)
                .await?;
            let resource = format!("{}.{group}", served.plural);
            let named = |url: Url| Ok(custom(url.join(&described_object.name), metric));
            self.ask(CUSTOM, namespace, resource.trim_end_matches('.'), named)
                .await?
        };

        match &items[..] {
            [only] => amount(&only["value"]),
            _ => Err(Error::SeveralValues {
                group: CUSTOM,
                count: items.len(),
            }),
        }
    }

    /// Returns the items that a metrics API answers with, of which there is at least one.
    async fn ask(
        &self,
        group: &'static str,
        namespace: &str,
        resource: &str,
        finish: impl FnOnce(Url) -> Result<Url, Error>,
    ) -> Result<Vec<Value>, Error> {
        let call = async {
            let version = self.discovery.preferred(&self.client, group).await?;
            let version = version.ok_or(Error::ApiNotServed(group))?;

            let url = finish(Url::discovered(&version, resource, namespace))?;
            let mut answer: Value = url.require(&self.client).await?;
            let items = std::mem::take(answer.slot("items").list());
            if items.is_empty() {
                Err(Error::NoValue(group))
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
        assert_eq!(super::thousandths(&[0.1, 0.2]).unwrap(), 300);
        assert_eq!(super::thousandths(&[0.000_01]).unwrap(), 1);
        for series in [[f64::INFINITY, 1.0], [f64::MAX, f64::MAX], [f64::NAN, 0.0]] {
            assert!(super::thousandths(&series).is_err());
        }
    }
}
