//! Answers requests for metrics from the annotations of the objects that they describe.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{StatusCode, Uri},
};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Map, Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient, resources};
use windlass_client::{discovery::Discovery, rest::Url};

use crate::script;

pub struct Api {
    pub group: &'static str,
    pub version: &'static str,
    /// The one resource that discovery lists.
    resource: &'static str,
    item_kind: &'static str,
}

pub const APIS: [Api; 3] = [
    Api {
        group: "metrics.k8s.io",
        version: "v1beta1",
        resource: "pods",
        item_kind: "PodMetrics",
    },
    Api {
        group: "custom.metrics.k8s.io",
        version: "v1beta2",
        resource: "pods/requests",
        item_kind: "MetricValue",
    },
    Api {
        group: "external.metrics.k8s.io",
        version: "v1beta1",
        resource: "queue",
        item_kind: "ExternalMetricValue",
    },
];

impl Api {
    fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    fn resource_list(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "APIResourceList",
            "groupVersion": self.api_version(),
            "resources": [{
                "name": self.resource,
                "singularName": "",
                "namespaced": true,
                "kind": self.item_kind,
                "verbs": ["get"],
            }],
        })
    }
}

struct Cluster {
    client: Client,
    discovery: Discovery,
}

pub fn router(client: &Client) -> Router {
    let cluster = Cluster {
        client: client.clone(),
        discovery: Discovery::default(),
    };
    Router::new().fallback(answer).with_state(Arc::new(cluster))
}

/// Serves `/apis/GROUP/VERSION`, and the metrics under its `/namespaces/NAME`.
async fn answer(
    State(cluster): State<Arc<Cluster>>,
    Query(query): Query<HashMap<String, String>>,
    uri: Uri,
) -> Result<Json<Value>, (StatusCode, Json<Value>)> {
    let path: Vec<&str> = uri.path().split('/').skip(2).collect();
    let api = APIS
        .iter()
        .find(|api| path.starts_with(&[api.group, api.version]))
        .ok_or_else(not_found)?;
    let ["namespaces", namespace, rest @ ..] = &path[2..] else {
        return Ok(Json(api.resource_list()));
    };

    let request = Request {
        cluster: &cluster,
        namespace,
        selector: query.get("labelSelector").map_or("", String::as_str),
        now: whole_seconds(Timestamp::now()),
    };
    let items = request.items(api.group, rest).await.ok_or_else(not_found)?;

    Ok(Json(json!({
        "apiVersion": api.api_version(),
        "kind": format!("{}List", api.item_kind),
        "metadata": {},
        "items": items,
    })))
}

fn not_found() -> (StatusCode, Json<Value>) {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": 404,
        "reason": "NotFound",
        "message": "no such metric",
    });
    (StatusCode::NOT_FOUND, Json(status))
}

struct Request<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    selector: &'a str,
    now: Timestamp,
}

impl Request<'_> {
    /// The path is what follows the namespace in the URL.
    async fn items(&self, group: &str, path: &[&str]) -> Option<Vec<Value>> {
        match (group, path) {
            ("metrics.k8s.io", ["pods"]) => {
                let pods = self.read_pods().await?;
                Some(
                    pods.iter()
                        .filter_map(|pod| pod_usage(pod, self.now))
                        .collect(),
                )
            }
            ("external.metrics.k8s.io", [metric]) => {
                let namespace = self.read_namespace().await?;
                let series = metric_value(&namespace, metric)?.split(',');
                Some(series.map(|value| self.external(metric, value)).collect())
            }
            (_, ["metrics", metric]) => {
                let namespace = self.read_namespace().await?;
                Some(vec![self.custom(&namespace, metric)?])
            }
            (_, ["pods", "*" | "%2A", metric]) => {
                let pods = self.read_pods().await?;
                Some(
                    pods.iter()
                        .filter_map(|pod| self.custom(pod, metric))
                        .collect(),
                )
            }
            (_, [resource, name, metric]) => {
                let object = self.read_object(resource, name).await?;
                Some(vec![self.custom(&object, metric)?])
            }
            _ => None,
        }
    }

    fn external(&self, metric: &str, value: &str) -> Value {
        json!({"metricName": metric, "timestamp": self.now, "value": value})
    }

    fn custom(&self, object: &Value, metric: &str) -> Option<Value> {
        let value = metric_value(object, metric)?;
        Some(json!({
            "describedObject": {"namespace": self.namespace, "name": object["metadata"]["name"]},
            "metric": {"name": metric},
            "timestamp": self.now,
            "value": value,
        }))
    }

    async fn read_pods(&self) -> Option<Vec<Value>> {
        let url =
            Url::within(resources::PODS, self.namespace).query("labelSelector", self.selector);
        let mut list = self.read(url).await?;
        Some(std::mem::take(list["items"].list()))
    }

    async fn read_namespace(&self) -> Option<Value> {
        let url = Url::all(resources::NAMESPACES).join(self.namespace);
        self.read(url).await
    }

    /// The resource is a plural with its group, such as `deployments.apps`.
    async fn read_object(&self, resource: &str, name: &str) -> Option<Value> {
        let Cluster { client, discovery } = self.cluster;
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let api_version = discovery.preferred(client, group).await.ok()??;

        let url = Url::discovered(&api_version, plural, self.namespace).join(name);
        self.read(url).await
    }

    /// Reads from the API server's cache.
    async fn read(&self, url: Url) -> Option<Value> {
        let url = url.query("resourceVersion", "0");
        url.require(&self.cluster.client).await.ok()
    }
}

fn metric_value<'a>(object: &'a Value, metric: &str) -> Option<&'a str> {
    script::get(object, &format!("metric.{metric}"))
}

/// A pod has metrics only if each of its containers and sidecars has.
fn pod_usage(pod: &Value, now: Timestamp) -> Option<Value> {
    let sidecars = pod["spec"]["initContainers"]
        .items()
        .iter()
        .filter(|container| container["restartPolicy"] == "Always");
    let containers: Vec<Value> = pod["spec"]["containers"]
        .items()
        .iter()
        .chain(sidecars)
        .map(|container| container_usage(pod, container))
        .collect::<Option<_>>()?;

    Some(json!({
        "metadata": {"namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"]},
        "timestamp": now,
        "window": "1s",
        "containers": containers,
    }))
}

fn container_usage(pod: &Value, container: &Value) -> Option<Value> {
    let name = container["name"].text();

    let mut usage = Map::new();
    for resource in ["cpu", "memory"] {
        let for_container = script::get(pod, &format!("{resource}.{name}"));
        if let Some(amount) = for_container.or_else(|| script::get(pod, resource)) {
            usage.insert(resource.to_owned(), json!(amount));
        }
    }

    if usage.is_empty() {
        return None;
    }
    Some(json!({"name": container["name"], "usage": usage}))
}
