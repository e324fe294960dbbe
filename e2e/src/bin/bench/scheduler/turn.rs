//! One contender binds every pod of a namespace.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_client::rest::Url;
use windlass_e2e::{cluster::Cluster, usage};

use crate::launch;

/// The scheduler has as many under way.
const BINDINGS_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
pub enum Contender {
    Windlass,
    Stock,
    /// It posts each Binding to a node that was chosen beforehand. It watches nothing and writes no
    /// Event, so no scheduler can be faster.
    BindingsAlone,
}

pub struct Turn {
    /// The milliseconds for each pod, from the program's start until it has written every Event.
    pub cpu: f64,
    /// The same of the API server, over the same time.
    pub server_cpu: f64,
    /// The peak, in MiB.
    pub memory: f64,
    /// The pods a second, from the first bind to the last.
    pub rate: f64,
}

impl Contender {
    pub const ALL: [Self; 3] = [Self::Windlass, Self::Stock, Self::BindingsAlone];

    pub fn name(self) -> &'static str {
        match self {
            Self::Windlass => "Windlass",
            Self::Stock => "kube-scheduler",
            Self::BindingsAlone => "bindings alone",
        }
    }

    pub fn take_turn(self, cluster: &Cluster, namespace: &str, nodes: usize, pods: usize) -> Turn {
        let per_pod = |time: Duration| time.as_secs_f64() * 1000.0 / pods as f64;
        let server = cluster.api_server_pid();
        let server_before = usage::cpu(server);

        let process = match self {
            Self::Windlass => launch::scheduler(cluster, launch::WINDLASS),
            Self::Stock => launch::scheduler(cluster, launch::STOCK),
            Self::BindingsAlone => {
                let taken = std::thread::scope(|scope| {
                    scope.spawn(|| bind_all(cluster, namespace, nodes, pods));
                    time_binds(cluster, namespace)
                });
                let server_cpu = per_pod(usage::cpu(server) - server_before);
                return Turn {
                    cpu: 0.0,
                    server_cpu,
                    memory: 0.0,
                    rate: pods as f64 / taken.as_secs_f64(),
                };
            }
        };

        let taken = time_binds(cluster, namespace);
        let used = usage::at_rest(process.0.id());
        let server_cpu = per_pod(usage::cpu(server) - server_before);

        assert_eq!(
            scheduled_events(cluster, namespace),
            pods,
            "the Events of {}",
            self.name()
        );
        Turn {
            cpu: per_pod(used.cpu),
            server_cpu,
            memory: used.memory,
            rate: pods as f64 / taken.as_secs_f64(),
        }
    }
}

/// The time from the first bind to the last. Asking costs the API server work, so every contender is
/// timed in this way.
fn time_binds(cluster: &Cluster, namespace: &str) -> Duration {
    let first = await_pods(cluster, namespace, "spec.nodeName!=", true);
    let last = await_pods(cluster, namespace, "spec.nodeName=", false);
    last - first
}

/// Waits until some pod matches the field selector, or with `exist` false until none does.
fn await_pods(cluster: &Cluster, namespace: &str, fields: &str, exist: bool) -> Instant {
    let url = Url::within(resources::PODS, namespace)
        .query("fieldSelector", fields)
        .query("limit", "1");
    let any_pod_matches = || {
        let request = url.clone().require::<Value>(&cluster.client);
        let list = cluster.runtime.block_on(request).unwrap();
        !list["items"].items().is_empty()
    };

    while any_pod_matches() != exist {
        std::thread::sleep(Duration::from_millis(100));
    }
    Instant::now()
}

fn scheduled_events(cluster: &Cluster, namespace: &str) -> usize {
    let mut count = 0;
    let note = |event: Value| count += usize::from(event["reason"] == "Scheduled");
    let listing = Url::within(resources::CORE_EVENTS, namespace).list(&cluster.client, note);
    cluster.runtime.block_on(listing).unwrap();
    count
}

fn bind_all(cluster: &Cluster, namespace: &str, nodes: usize, pods: usize) {
    let bind = async |index: usize| {
        let name = format!("pod-{index}");
        let binding = json!({"metadata": {"name": name}, "target": {"name": format!("node-{}", index % nodes)}});
        let url = Url::within(resources::PODS, namespace)
            .join(&name)
            .join("binding");
        url.create(&cluster.client, &binding).await.unwrap();
    };

    cluster
        .runtime
        .block_on(stream::iter(0..pods).for_each_concurrent(BINDINGS_AT_ONCE, &bind));
}
