//! What the stand-in does for each request.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::stream;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, selector::LabelSelector};
use windlass_e2e::{generate::real, merged};

use super::store::{Filter, Store};

type Query = HashMap<String, String>;

/// What a path names. A part that it lacks is empty.
struct Target<'a> {
    namespace: &'a str,
    plural: &'a str,
    name: &'a str,
    subresource: &'a str,
}

impl<'a> Target<'a> {
    fn of(segments: &[&'a str]) -> Self {
        let (namespace, rest) = match segments {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let part = |position: usize| rest.get(position).copied().unwrap_or_default();
        Self {
            namespace,
            plural: part(0),
            name: part(1),
            subresource: part(2),
        }
    }

    fn key(&self) -> String {
        match self.namespace {
            "" => self.name.to_owned(),
            namespace => format!("{namespace}/{}", self.name),
        }
    }
}

fn query_of(uri: &Uri) -> Query {
    let pairs = uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    let mut query = Query::new();
    for (name, value) in pairs {
        query
            .entry(name.to_owned())
            .or_insert_with(|| percent_decode_str(value).decode_utf8_lossy().into_owned());
    }
    query
}

pub async fn answer(
    State(shared): State<Arc<Mutex<Store>>>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Response {
    let segments = Vec::from_iter(uri.path().split('/').skip(1));
    let query = query_of(&uri);
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let mut store = shared.lock().unwrap();

    let outcome = match &segments[..] {
        ["version"] => Some(json!({"major": "1", "minor": "34", "gitVersion": "v1.34.3"})),
        ["apis", "metrics.k8s.io", ..] => {
            store.count("LIST metrics".to_owned());
            None
        }
        ["machines"] => Some(provide(&mut store, &query, &body)),
        ["apis", group, version] => Some(store.discovery(&format!("{group}/{version}"))),
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => {
            let target = Target::of(rest);
            if method == Method::GET && target.name.is_empty() {
                return read_all(&shared, &mut store, &target, &query).into_response();
            }
            handle(&mut store, &method, &target, body)
        }
        _ => None,
    };

    match outcome {
        Some(answer) => answer.to_string().into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

fn read_all(
    shared: &Arc<Mutex<Store>>,
    store: &mut Store,
    target: &Target<'_>,
    query: &Query,
) -> Body {
    let option = |name: &str| query.get(name).map_or("", String::as_str);
    let filter = Filter {
        plural: target.plural.to_owned(),
        key_prefix: target.key(),
        labels: LabelSelector::from_query(option("labelSelector")).unwrap_or_default(),
    };
    if option("watch") != "true" {
        let limit = option("limit").parse().unwrap_or(usize::MAX);
        return store.page(&filter, option("continue"), limit).into();
    }

    let watcher = Watcher {
        store: Arc::clone(shared),
        filter,
        version: option("resourceVersion").parse().unwrap(),
    };
    Body::from_stream(stream::unfold(watcher, async |mut watcher| {
        Some((Ok::<_, Infallible>(watcher.next_lines().await), watcher))
    }))
}

struct Watcher {
    store: Arc<Mutex<Store>>,
    filter: Filter,
    version: u64,
}

impl Watcher {
    async fn next_lines(&mut self) -> String {
        loop {
            let mut versions = {
                let store = self.store.lock().unwrap();
                let lines = store.changes_after(&self.filter, self.version);
                self.version = *store.version.borrow();
                if !lines.is_empty() {
                    return lines;
                }
                store.version.subscribe()
            };
            let _ = versions.changed().await;
        }
    }
}

/// Every kind of patch is taken for a merge patch. Returns `None` if there is no such object.
fn handle(
    store: &mut Store,
    method: &Method,
    target: &Target<'_>,
    mut body: Value,
) -> Option<Value> {
    let resource = [target.plural, target.subresource].join("/");
    store.count(format!("{method} {}", resource.trim_end_matches('/')));
    if target.plural == "events" {
        return Some(body);
    }

    let is_whole = body.get("kind").is_some() && target.subresource.is_empty();
    let Some(stored) = store.get(target.plural, &target.key()) else {
        if !is_whole || method == Method::DELETE {
            return None;
        }
        if !target.namespace.is_empty() {
            body["metadata"]["namespace"] = target.namespace.into();
        }
        return Some(store.write(real::stored(body), "ADDED"));
    };

    let changes = match (method.as_str(), target.subresource) {
        ("GET", "scale") => return Some(scale_of(&stored)),
        ("GET", _) => return Some(stored),
        ("DELETE", _) => return Some(store.write(stored, "DELETED")),
        ("POST", "binding") => json!({"spec": {"nodeName": body["target"]["name"]}}),
        _ => body,
    };
    Some(store.write(merged(stored, &changes), "MODIFIED"))
}

fn scale_of(workload: &Value) -> Value {
    let replicas = &workload["spec"]["replicas"];
    let selector = format!(
        "app={}",
        workload["spec"]["selector"]["matchLabels"]["app"].text()
    );
    json!({"metadata": workload["metadata"], "spec": {"replicas": replicas}, "status": {"replicas": replicas, "selector": selector}})
}

/// Lists a pool's machines, or with a body adds one.
fn provide(store: &mut Store, query: &Query, body: &Value) -> Value {
    if let Some(pool) = query.get("pool") {
        let machines = store
            .machines
            .iter()
            .filter(|machine| machine["pool"] == **pool);
        return json!({"machines": Value::from_iter(machines.cloned())});
    }

    let machine =
        json!({"id": body["key"], "key": body["key"], "pool": body["pool"], "state": "Pending"});
    if !store.machines.contains(&machine) {
        store.count("CREATE machines".to_owned());
        store.machines.push(machine.clone());
    }
    machine
}
