//! The metrics APIs, behind real APIServices. Annotations under `sandbox.windlass.dev/` give the values:
//!
//! - `cpu` and `memory` on a pod, for each container; `cpu.NAME` for one of them.
//! - `metric.NAME` on any object, as its custom metric; on a namespace also as an external one, with
//!   commas between series.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{StatusCode, Uri},
    serve::Listener,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use windlass_api::{condition::whole_seconds, json::Lenient};
use windlass_service::{discovery::Discovery, rest::Url};

use crate::{
    control_plane::until,
    egress::{Route, Routes},
    kubelet::script,
    process::Places,
};

/// No resolver is asked: only the egress proxy knows this name.
const HOST: &str = "metrics.sandbox.invalid";
/// Each group with its version, a resource and the kind of its items.
const APIS: [[&str; 4]; 3] = [
    ["metrics.k8s.io", "v1beta1", "pods", "PodMetrics"],
    [
        "custom.metrics.k8s.io",
        "v1beta2",
        "pods/requests",
        "MetricValue",
    ],
    [
        "external.metrics.k8s.io",
        "v1beta1",
        "queue",
        "ExternalMetricValue",
    ],
];

/// Offers HTTP/2, and lets no handshake hold up another. The API server's probe would otherwise time
/// out behind a burst of new connections, and it would refuse all requests for metrics for a while.
async fn serve(mut listener: TcpListener, mut config: ServerConfig, router: Router) {
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let _ = stream.set_nodelay(true);
        let (handshake, service) = (
            acceptor.accept(stream),
            TowerToHyperService::new(router.clone()),
        );
        tokio::spawn(async move {
            Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(handshake.await?), service)
                .await
        });
    }
}

pub async fn start(client: &Client, places: &Places, routes: &Routes) -> anyhow::Result<()> {
    let (listener, home) = (
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
        &places.home,
    );
    let port = listener.local_addr()?.port();
    let (chain, key) = (
        CertificateDer::from_pem_file(home.join("server.crt"))?,
        PrivateKeyDer::from_pem_file(home.join("server.key"))?,
    );
    #[expect(deprecated, reason = "ring is the only provider that we build")]
    let config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![chain], key)?;
    let router = Router::new()
        .fallback(answer)
        .with_state((client.clone(), Arc::<Discovery>::default()));
    tokio::spawn(serve(listener, config, router));
    routes.borrow_mut().insert(
        HOST.to_owned(),
        Route {
            pod: Value::Null,
            address: Ipv4Addr::LOCALHOST,
            is_ready: false,
            changed_at: None,
        },
    );
    let service = json!({"metadata": {"name": "metrics"}, "spec": {"type": "ExternalName", "externalName": HOST}});
    let services = Url::new("v1", "services", "kube-system");
    until("kube-system", async || {
        services
            .clone()
            .post::<Value>(client, &service)
            .await
            .is_ok()
    })
    .await?;
    for [group, version, ..] in APIS {
        let spec = json!({
            "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": true,
            "service": {"namespace": "kube-system", "name": "metrics", "port": port},
        });
        let registration =
            json!({"metadata": {"name": format!("{version}.{group}")}, "spec": spec});
        Url::new("apiregistration.k8s.io/v1", "apiservices", "")
            .post::<Value>(client, &registration)
            .await?;
        until(group, async || {
            Url::raw("/apis")
                .join(group)
                .join(version)
                .require::<Value>(client)
                .await
                .is_ok()
        })
        .await?;
    }
    Ok(())
}

async fn answer(
    State((client, discovery)): State<(Client, Arc<Discovery>)>,
    Query(query): Query<HashMap<String, String>>,
    uri: Uri,
) -> Result<Json<Value>, (StatusCode, Json<Value>)> {
    let absent = || {
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 404, "reason": "NotFound", "message": "no such metric"});
        (StatusCode::NOT_FOUND, Json(status))
    };
    let path = Vec::from_iter(uri.path().split('/').skip(2));
    let [group, version, resource, kind] = APIS
        .into_iter()
        .find(|own| path.starts_with(&own[..2]))
        .ok_or_else(absent)?;
    let api_version = format!("{group}/{version}");
    let ["namespaces", namespace, rest @ ..] = &path[2..] else {
        let resources = json!([{"name": resource, "singularName": "", "namespaced": true, "kind": kind, "verbs": ["get"]}]);
        return Ok(Json(
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources}),
        ));
    };
    let selector = query.get("labelSelector").map_or("", String::as_str);
    let items = items(&client, &discovery, group, namespace, rest, selector)
        .await
        .ok_or_else(absent)?;
    Ok(Json(
        json!({"apiVersion": api_version, "kind": format!("{kind}List"), "metadata": {}, "items": items}),
    ))
}

async fn items(
    client: &Client,
    discovery: &Discovery,
    group: &str,
    namespace: &str,
    path: &[&str],
    selector: &str,
) -> Option<Vec<Value>> {
    let now = whole_seconds(Timestamp::now());
    let read = async |url: Url| {
        url.query("resourceVersion", "0")
            .require::<Value>(client)
            .await
            .ok()
    };
    let pods = async || {
        Some(std::mem::take(
            read(Url::new("v1", "pods", namespace).query("labelSelector", selector)).await?["items"].list(),
        ))
    };
    let own_namespace = async || read(Url::new("v1", "namespaces", "").join(namespace)).await;
    let value = |object: &Value, metric: &str| {
        Some(script(object, &format!("metric.{metric}")).to_owned()).filter(|own| !own.is_empty())
    };
    let custom = |object: &Value, metric: &str| {
        let described = json!({"namespace": namespace, "name": object["metadata"]["name"]});
        Some(
            json!({"describedObject": described, "metric": {"name": metric}, "timestamp": now, "value": value(object, metric)?}),
        )
    };
    Some(match (group, path) {
        ("metrics.k8s.io", ["pods"]) => pods()
            .await?
            .iter()
            .filter_map(|pod| usage(pod, now))
            .collect(),
        ("external.metrics.k8s.io", [metric]) => {
            let series =
                |value: &str| json!({"metricName": metric, "timestamp": now, "value": value});
            value(&own_namespace().await?, metric)?
                .split(',')
                .map(series)
                .collect()
        }
        (_, ["metrics", metric]) => vec![custom(&own_namespace().await?, metric)?],
        (_, ["pods", "*" | "%2A", metric]) => pods()
            .await?
            .iter()
            .filter_map(|pod| custom(pod, metric))
            .collect(),
        (_, [resource, name, metric]) => {
            let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
            let api_version = discovery.preferred(client, group).await.ok()??;
            vec![custom(
                &read(Url::new(&api_version, plural, namespace).join(name)).await?,
                metric,
            )?]
        }
        _ => return None,
    })
}

fn usage(pod: &Value, now: Timestamp) -> Option<Value> {
    let sidecars = pod["spec"]["initContainers"]
        .items()
        .iter()
        .filter(|own| own["restartPolicy"] == "Always");
    let container = |own: &Value| {
        let amount = |resource: &str| {
            let given = [
                script(pod, &format!("{resource}.{}", own["name"].text())),
                script(pod, resource),
            ];
            given
                .into_iter()
                .find(|own| !own.is_empty())
                .map(|amount| (resource.to_owned(), json!(amount)))
        };
        let usage: serde_json::Map<_, _> =
            ["cpu", "memory"].into_iter().filter_map(amount).collect();
        (!usage.is_empty()).then(|| json!({"name": own["name"], "usage": usage}))
    };
    let containers: Vec<Value> = pod["spec"]["containers"]
        .items()
        .iter()
        .chain(sidecars)
        .map(container)
        .collect::<Option<_>>()?;
    let metadata =
        json!({"namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"]});
    Some(json!({"metadata": metadata, "timestamp": now, "window": "1s", "containers": containers}))
}
