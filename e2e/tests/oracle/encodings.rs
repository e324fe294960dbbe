//! The API server's protobuf gives placement the same view of pods and nodes as its JSON.

use std::collections::BTreeMap;

use futures::{StreamExt, stream::BoxStream};
use kube::Client;
use serde_json::{Value, json};
use windlass_api::resources::{NODES, PODS, Resource};
use windlass_client::{
    ApiError, protobuf,
    rest::Url,
    watch::{Change, Key, Watch},
};
use windlass_e2e::{
    cluster::{BARE, Cluster},
    generate::{
        Dice,
        placement::{self as make, NAMESPACES},
        real,
    },
    merged, yaml,
};
use windlass_placement::{Config, Kind, Simulator};

const NODE_COUNT: usize = 12;
const GATES: &str =
    "--feature-gates=ImageVolume=true,ContainerRestartRules=true,DRAExtendedResource=true";

/// It has what the generator seldom or never writes.
const RARE_POD: &str = "
apiVersion: v1
kind: Pod
metadata:
  name: rare
  namespace: red
  labels: {empty: ''}
  annotations: {windlass.dev/gang: 'true', windlass.dev/disruption: All, windlass.dev/required-topology: rack}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: u, controller: true}]
spec:
  activeDeadlineSeconds: 9
  hostUsers: false
  schedulingGates: [{name: a.io/gate}]
  resources: {requests: {cpu: 2}}
  resourceClaims: [{name: own, resourceClaimTemplateName: t}, {name: shared, resourceClaimName: c}]
  tolerations: [{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: a, labelSelector: {}, namespaceSelector: {}, mismatchLabelKeys: [empty]}
      - {topologyKey: b}
  containers:
  - name: a
    image: a
    ports: [{containerPort: 1, hostPort: 1, hostIP: 127.0.0.1, protocol: UDP}]
    restartPolicy: Never
    restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [1]}}]
  volumes:
  - {name: a, awsElasticBlockStore: {volumeID: a, readOnly: true}}
  - {name: b, gcePersistentDisk: {pdName: b, readOnly: true}}
  - {name: c, azureDisk: {diskName: c, diskURI: 'https://c/c.vhd', readOnly: true}}
  - {name: d, cinder: {volumeID: d, readOnly: true}}
  - {name: e, portworxVolume: {volumeID: e, readOnly: true}}
  - {name: f, iscsi: {targetPortal: f, iqn: 'iqn.2001-04.com.example:f', lun: 0, readOnly: true}}
  - {name: g, rbd: {monitors: [m], image: g, pool: p, readOnly: true}}
  - {name: h, image: {reference: h}}
  - {name: i, persistentVolumeClaim: {claimName: i}}
  - {name: j, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}}}
status:
  resourceClaimStatuses: [{name: own, resourceClaimName: own-1}]
";

/// What a watch has shown, by key.
struct Seen {
    changes: BoxStream<'static, Change<Value>>,
    objects: BTreeMap<Key, Value>,
}

impl Seen {
    fn list(cluster: &Cluster, client: &Client, resource: Resource) -> Self {
        let mut changes = Watch::new(client, resource).changes().boxed();
        let mut objects = BTreeMap::new();
        while let Some(Change::Apply(key, object)) = cluster.runtime.block_on(changes.next()) {
            objects.insert(key, object);
        }
        Self { changes, objects }
    }

    /// Follows the watch until an object is deleted.
    fn follow(&mut self, cluster: &Cluster) {
        loop {
            match cluster.runtime.block_on(self.changes.next()).unwrap() {
                Change::Apply(key, object) => self.objects.insert(key, object),
                Change::Delete(key) => return drop(self.objects.remove(&key)),
                Change::Loaded => None,
            };
        }
    }
}

/// Protobuf also has the zeros that JSON leaves out.
#[track_caller]
fn assert_is_part(part: &Value, whole: &Value, path: &str) {
    match part {
        Value::Object(fields) if whole.is_object() => {
            for (name, field) in fields {
                assert_is_part(field, &whole[name], &format!("{path}.{name}"));
            }
        }
        Value::Array(items) if whole.as_array().is_some_and(|all| all.len() == items.len()) => {
            for (index, item) in items.iter().enumerate() {
                assert_is_part(item, &whole[index], &format!("{path}[{index}]"));
            }
        }
        _ if whole.is_null() && (*part == 0 || *part == false) => {}
        _ => assert_eq!(part, whole, "{path}"),
    }
}

fn simulator(nodes: &Seen, pods: &Seen) -> Simulator {
    let mut simulator = Simulator::new(Config::from_json(&make::config(0)).unwrap(), 0);
    for (kind, seen) in [(Kind::Node, nodes), (Kind::Pod, pods)] {
        for (key, object) in &seen.objects {
            simulator.apply_value(kind, key, object).unwrap();
        }
    }
    simulator
}

#[test]
fn a_list_and_a_watch_give_the_same_views_and_answers_in_both_encodings() {
    let cluster = Cluster::sandbox("encodings", &[BARE, GATES]);
    let mut dice = Dice::new(7);
    for name in NAMESPACES {
        cluster.create_namespace(name, &json!({}));
    }
    cluster.create(&yaml("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: h, overhead: {podFixed: {cpu: 150m, memory: 100Mi}}}"));
    cluster.create_all((0..NODE_COUNT).map(|index| make::node(&mut dice, index)));
    cluster.create(&real::node(NODE_COUNT));

    let mut add_pods = |prefix: &str| {
        for index in 0..40 {
            cluster.create(&make::pod(&mut dice, &format!("{prefix}-waiting-{index}")));
            cluster.create(&make::running_pod(
                &mut dice,
                &format!("{prefix}-running-{index}"),
                NODE_COUNT,
            ));
        }
        cluster.create(&merged(
            yaml(RARE_POD),
            &json!({"metadata": {"name": prefix}}),
        ));
    };
    add_pods("listed");

    let client = &cluster.client;
    let [pod_client, node_client] = {
        let _entered = cluster.runtime.enter();
        [protobuf::pods(client), protobuf::nodes(client)]
    };
    let nodes = [client, &node_client].map(|client| Seen::list(&cluster, client, NODES));
    let mut pods = [client, &pod_client].map(|client| Seen::list(&cluster, client, PODS));

    add_pods("watched");
    cluster.create(&real::running(real::pod(0, "red"), NODE_COUNT));
    cluster.delete(&cluster.create(&real::pod(1, "red")));
    for seen in &mut pods {
        seen.follow(&cluster);
    }

    for [whole, slim] in [&nodes, &pods] {
        assert!(whole.objects.keys().eq(slim.objects.keys()));
        for (key, object) in &slim.objects {
            assert!(
                object["metadata"]["managedFields"].is_null(),
                "{key} came as JSON"
            );
            assert_is_part(
                object,
                &merged(
                    json!({"apiVersion": "v1", "kind": "Pod"}),
                    &whole.objects[key],
                ),
                key,
            );
        }
    }

    let mut from_json = simulator(&nodes[0], &pods[0]);
    let mut from_protobuf = simulator(&nodes[1], &pods[1]);
    for (key, whole) in &pods[0].objects {
        let slim = &pods[1].objects[key];
        assert_eq!(from_json.draft(key, whole), from_protobuf.draft(key, slim));
        assert_eq!(
            from_json.explain(key, whole),
            from_protobuf.explain(key, slim)
        );
    }

    let refusal = Url::all(PODS)
        .query("fieldSelector", "a=b")
        .require::<Value>(&pod_client);
    assert!(
        matches!(cluster.runtime.block_on(refusal), Err(ApiError::BadRequest(message)) if message.contains("field label"))
    );
}
