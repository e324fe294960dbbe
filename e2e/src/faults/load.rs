//! Steady pod creation: single pods and gangs that keep three nodes full, with a watch on what must
//! hold.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::Client;
use serde_json::{Value, json};
use tokio::task::AbortHandle;
use windlass_api::{json::Lenient, pod::amount, resources};
use windlass_client::{
    ApiError,
    rest::Url,
    watch::{Changed, Key, Watch, together},
};

use crate::{
    becomes,
    cluster::{Cluster, collection},
    eventually, merged, yaml,
};

const GROUP: &str = "scheduling.x-k8s.io/pod-group";
/// A unit is a single pod or a gang. Each takes 3 of the nodes' 24 CPUs, so some always wait.
const UNITS: usize = 9;
const PACE: Duration = Duration::from_millis(100);

/// The policy whose label shows that a pod was judged.
pub fn policy() -> Value {
    yaml(
        "{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, metadata: {name: load}, \
         spec: {defaults: {labels: {judged: 'yes'}}, require: {labels: [{key: unit}]}}}",
    )
}

/// Each pod of the load takes one GPU by this template.
pub fn claim_template() -> Value {
    yaml(
        "{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu, namespace: default}, \
         spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]}}}}",
    )
}

fn with_gpu(pod: Value) -> Value {
    merged(
        pod,
        &yaml("spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]}"),
    )
}

pub fn pod(name: &str, cpu: u32) -> Value {
    let zoned = "{nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
          {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, \
                operator: Exists}]}]}}}";
    let container = json!({
        "name": "a",
        "image": "a:1",
        "command": ["sleep"],
        "resources": {"requests": {"cpu": cpu.to_string()}},
    });
    let spec = json!({
        "schedulerName": "windlass",
        "terminationGracePeriodSeconds": 0,
        "affinity": yaml(zoned),
        "containers": [container],
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "default", "name": name, "labels": {"unit": name}},
        "spec": spec,
    })
}

/// Whether the policy gives a new pod its label.
pub fn is_policy_in_effect(cluster: &Cluster) -> bool {
    let stored = cluster.dry_run(&pod("p", 0));
    stored.is_ok_and(|pod| pod["metadata"]["labels"]["judged"] == "yes")
}

pub fn rollout() -> Value {
    let template = merged(
        pod("web", 0),
        &yaml("{apiVersion: null, kind: null, metadata: {name: null, namespace: null}}"),
    );
    let spec = json!({
        "replicas": 2,
        "revisionHistoryLimit": 1000,
        "selector": {"matchLabels": {"unit": "web"}},
        "template": template,
    });
    json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"namespace": "default", "name": "web"},
        "spec": spec,
    })
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub admitted: usize,
    /// Admitted without the policy's label.
    pub unjudged: usize,
    pub failures: Vec<String>,
    /// Units that were bound whole, and then deleted.
    pub finished: usize,
    pub overfilled: usize,
    /// How often two bound pods had one device, or a kubelet refused a pod for its claim.
    pub device_faults: usize,
    pub last_unjudged: Option<Instant>,
    pub last_failure: Option<Instant>,
}

#[derive(Default)]
struct State {
    tally: Tally,
    is_paused: bool,
    is_resting: bool,
    /// The number of pods in each unit.
    units: BTreeMap<String, usize>,
    bound: HashMap<Key, BoundPod>,
    /// By a claim's key, the pod that it is reserved for, and its device.
    devices: HashMap<Key, (Key, String)>,
}

struct BoundPod {
    unit: String,
    node: String,
    cpus: i64,
}

impl State {
    fn note_claim(&mut self, key: Key, claim: Option<Value>) {
        let status = &claim.unwrap_or_default()["status"];
        let result = &status["allocation"]["devices"]["results"][0];

        match status["reservedFor"][0]["name"].as_str() {
            Some(pod) => self.devices.insert(
                key,
                (
                    format!("default/{pod}").into(),
                    format!("{}/{}", result["pool"], result["device"]),
                ),
            ),
            None => self.devices.remove(&key),
        };
    }

    fn has_doubled_device(&self) -> bool {
        let is_running = |pod: &Key| {
            self.bound
                .get(pod)
                .is_some_and(|pod| self.units.contains_key(&pod.unit))
        };
        let mut taken = HashSet::new();
        self.devices
            .values()
            .any(|(pod, device)| is_running(pod) && !taken.insert(device))
    }

    fn bound_of(&self, unit: &str) -> usize {
        self.bound.values().filter(|pod| pod.unit == unit).count()
    }
}

pub struct Load {
    state: Arc<Mutex<State>>,
    tasks: [AbortHandle; 2],
}

impl Drop for Load {
    fn drop(&mut self) {
        for task in &self.tasks {
            task.abort();
        }
    }
}

impl Load {
    pub fn start(cluster: &Cluster, seed: u64) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let client = || cluster.client.clone();
        let tasks = [
            cluster.runtime.spawn(follow(client(), Arc::clone(&state))),
            cluster
                .runtime
                .spawn(create(client(), Arc::clone(&state), seed)),
        ];
        Self {
            state,
            tasks: tasks.map(|task| task.abort_handle()),
        }
    }

    pub fn tally(&self) -> Tally {
        self.state.lock().unwrap().tally.clone()
    }

    /// Waits until some more units have been bound.
    pub fn expect_progress(&self) {
        let before = self.tally().finished;
        becomes(|| self.tally().finished >= before + 2, true);
    }

    /// Stops creating and deleting, and waits until no gang is partly bound.
    pub fn pause(&self) {
        self.state.lock().unwrap().is_paused = true;
        eventually(|| {
            let state = self.state.lock().unwrap();
            let partial = state
                .units
                .iter()
                .find(|(unit, size)| ![0, **size].contains(&state.bound_of(unit)));
            if state.is_resting && partial.is_none() {
                Ok(())
            } else {
                Err(format!("partly bound: {partial:?}"))
            }
        });
    }

    pub fn resume(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_paused = false;
        state.is_resting = false;
    }
}

async fn follow(client: Client, state: Arc<Mutex<State>>) {
    let watch = |resource| (resource, Watch::new(&client, resource).within("default"));
    let mut batches =
        together::<_, Value>([resources::PODS, resources::RESOURCE_CLAIMS].map(watch));
    while let Some(batch) = batches.next().await {
        let mut state = state.lock().unwrap();
        for Changed {
            tag,
            key,
            object: pod,
        } in batch.changes
        {
            if tag == resources::RESOURCE_CLAIMS {
                state.note_claim(key, pod);
                continue;
            }

            state.bound.remove(&key);
            let Some(pod) = pod.filter(|pod| pod["spec"]["nodeName"].is_string()) else {
                continue;
            };
            let cpus = amount(&pod["spec"]["containers"][0], "requests", "cpu")
                .unwrap_or_default()
                .units();
            let unit = pod["metadata"]["labels"]["unit"].text().to_owned();
            let node = pod["spec"]["nodeName"].text().to_owned();
            if pod["status"]["reason"] == "FailedPrepareDynamicResources"
                && state.units.contains_key(&unit)
            {
                state.tally.device_faults += 1;
            }
            state.bound.insert(key, BoundPod { unit, node, cpus });
        }

        // A relist reports what has gone last, so only units that we have not deleted count.
        let cpus_on = |node: &str| {
            state
                .bound
                .values()
                .filter(|pod| pod.node == node && state.units.contains_key(&pod.unit))
                .map(|pod| pod.cpus)
                .sum::<i64>()
        };
        let is_overfilled = state.bound.values().any(|pod| cpus_on(&pod.node) > 8);
        if is_overfilled {
            state.tally.overfilled += 1;
        }
        if state.has_doubled_device() {
            state.tally.device_faults += 1;
        }
    }
}

async fn create(client: Client, state: Arc<Mutex<State>>, seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let groups = Url::within(resources::POD_GROUPS, "default");
    for serial in 0_u64.. {
        tokio::time::sleep(PACE).await;
        let (done, has_room) = {
            let mut state = state.lock().unwrap();
            state.is_resting = state.is_paused;

            let done = if !state.is_paused && state.units.len() >= UNITS {
                state
                    .units
                    .iter()
                    .find(|(unit, size)| state.bound_of(unit) == **size)
                    .map(|(unit, _)| unit.clone())
            } else {
                None
            };
            if let Some(unit) = &done {
                state.units.remove(unit);
            }

            (done, !state.is_paused && state.units.len() < UNITS)
        };

        if let Some(unit) = done {
            let pods = Url::within(resources::PODS, "default")
                .query("labelSelector", &format!("unit={unit}"));
            for url in [pods, groups.clone().join(&unit)] {
                while url.clone().delete_with(&client, &json!({})).await.is_err() {
                    tokio::time::sleep(PACE).await;
                }
            }
            state.lock().unwrap().tally.finished += 1;
        }

        let unit = format!("u{serial:07}");
        if !has_room {
            // Admission is still asked while no scheduler frees room.
            if !state.lock().unwrap().is_paused {
                admit(&client, &state, &pod(&unit, 0), true).await;
            }
            continue;
        }

        let mut objects = vec![with_gpu(pod(&unit, 3))];
        if dice.u8(..3) == 0 {
            let metadata = json!({"namespace": "default", "name": unit});
            let group = json!({
                "apiVersion": "scheduling.x-k8s.io/v1alpha1",
                "kind": "PodGroup",
                "metadata": metadata,
                "spec": {"minMember": 3},
            });
            let member = |index| {
                merged(
                    with_gpu(pod(&format!("{unit}-{index}"), 1)),
                    &json!({"metadata": {"labels": {"unit": unit, GROUP: unit}}}),
                )
            };
            objects = (0..3).map(member).chain([group]).collect();
        }

        state
            .lock()
            .unwrap()
            .units
            .insert(unit, objects.len().min(3));
        for object in &objects {
            while !admit(&client, &state, object, false).await {
                tokio::time::sleep(PACE).await;
            }
        }
    }
}

async fn admit(client: &Client, state: &Mutex<State>, object: &Value, is_dry_run: bool) -> bool {
    let url = if is_dry_run {
        collection(object).query("dryRun", "All")
    } else {
        collection(object)
    };
    let outcome = url.post::<Value>(client, object).await;
    let tally = &mut state.lock().unwrap().tally;

    match outcome {
        Ok(stored) if stored["kind"] == "Pod" => {
            let is_judged = stored["metadata"]["labels"]["judged"] == "yes";
            tally.admitted += 1;
            if !is_judged {
                tally.unjudged += 1;
                tally.last_unjudged = Some(Instant::now());
            }
        }
        Err(error) if !matches!(error, ApiError::Conflict(_)) => {
            tally.failures.push(error.to_string());
            tally.last_failure = Some(Instant::now());
            return false;
        }
        _ => {}
    }
    true
}
