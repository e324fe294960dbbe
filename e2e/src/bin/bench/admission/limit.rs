//! 40 rules, 10 mutations and a lookup, beside a webhook that decides nothing.

use std::{collections::HashMap, time::Instant};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{
    cluster::Cluster,
    eventually,
    generate::mutations::{STOCK_FLAGS, stock_object},
    merged,
    playback::{Playback, UID},
    usage,
    webhook::{Authority, Standalone, review_of},
    yaml,
};

use super::{CREATES, RULES, millis, ours, pod, rule, wait_until_ready};

const INGRESSES: usize = 10_000;
const NAMESPACES: [&str; 5] = ["bare", "limit", "windlass", "scanning", "built-in"];

/// `#` stands for each container, as `c`.
const MUTATIONS: [&str; 10] = [
    "Object{metadata: Object.metadata{labels: {'team': 'shop'}}}",
    "Object{metadata: Object.metadata{annotations: {'app': object.metadata.labels.app}}}",
    "Object{spec: Object.spec{securityContext: Object.spec.securityContext{fsGroup: 2000}}}",
    "Object{spec: Object.spec{enableServiceLinks: false}}",
    "#imagePullPolicy: 'Always'",
    "#env: [Object.spec.containers.env{name: 'REGION', value: 'north'}]",
    "#securityContext: Object.spec.containers.securityContext{readOnlyRootFilesystem: true}",
    "[JSONPatch{op: 'add', path: '/spec/dnsConfig', \
        value: {'options': [{'name': 'ndots', 'value': '2'}]}}]",
    "[JSONPatch{op: 'add', path: '/spec/nodeSelector', value: {'pool': 'general'}}]",
    "[JSONPatch{op: 'add', path: '/spec/tolerations/-', \
        value: {'key': 'spot', 'operator': 'Exists'}}]",
];

fn on_new_pods() -> Value {
    yaml(
        "resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], \
         resources: [pods]}]",
    )
}

fn mutation(written: &str) -> Value {
    let patch = if written.starts_with('[') {
        json!({"patchType": "JSONPatch", "jsonPatch": {"expression": written}})
    } else {
        let expression = match written.strip_prefix('#') {
            Some(fields) => format!(
                "Object{{spec: Object.spec{{containers: object.spec.containers.map(c, \
                 Object.spec.containers{{name: c.name, {fields}}})}}}}"
            ),
            None => written.to_owned(),
        };
        json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}})
    };
    json!({"matchConstraints": on_new_pods(), "reinvocationPolicy": "Never", "mutations": [patch]})
}

/// No Ingress of another namespace may have a host for which `test` holds.
fn lookup_policy(namespace: &str, test: &str) -> Value {
    let expression = format!(
        "!resource.List('networking.k8s.io/v1', 'ingresses', '').items.exists(i, \
         i.metadata.namespace != object.metadata.namespace && i.spec.rules.exists(r, {test}))"
    );
    let spec =
        json!({"matchConstraints": on_new_pods(), "validations": [{"expression": expression}]});
    let policy =
        json!({"match": {"namespaces": [namespace]}, "rules": [{"name": "r", "spec": spec}]});
    ours("AdmissionPolicy", &format!("lookup-{namespace}"), &policy)
}

fn ingress(index: usize) -> Value {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let rule = json!({"host": format!("site-{index}.example.com"), "http": {"paths": paths}});
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": format!("site-{index}"), "namespace": "bare"},
        "spec": {"rules": [rule]},
    })
}

fn only_in(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

fn create_policies(cluster: &Cluster) {
    for (index, written) in MUTATIONS.into_iter().enumerate() {
        let name = format!("mutation-{index}");
        let spec = json!({"mutations": [{"name": "m", "spec": mutation(written)}]});
        cluster.create(&ours("AdmissionPolicy", &name, &spec));

        let scope = json!({"namespaceSelector": only_in("built-in")});
        let binding = json!({"policyName": name, "matchResources": scope});
        cluster.create(&stock_object(
            "MutatingAdmissionPolicy",
            &name,
            mutation(written),
        ));
        cluster.create(&stock_object(
            "MutatingAdmissionPolicyBinding",
            &name,
            binding,
        ));
    }

    for index in 0..RULES {
        let spec = json!({"rules": [{"name": "r", "spec": rule(index)}]});
        cluster.create(&ours("AdmissionPolicy", &format!("rule-{index}"), &spec));
    }
    cluster.create(&lookup_policy(
        "scanning",
        "r.host.startsWith(object.metadata.name + '.')",
    ));
    cluster.create(&lookup_policy(
        "windlass",
        "r.host == object.metadata.name + '.example.com'",
    ));
}

/// Registers a copy of each of our entries, which gives the answers that ours gave once.
fn register_limit(cluster: &Cluster, webhook: &Standalone) {
    let arriving = cluster.dry_run(&pod("bare")).unwrap();
    let mut review = review_of(&merged(
        arriving,
        &json!({"metadata": {"namespace": "windlass"}}),
    ));
    review["request"]["uid"] = UID.into();

    let mut connection = webhook.connect(None);
    let mut answers = HashMap::new();
    for path in ["/mutate/once", "/validate/enforce"] {
        let (_, answer) = connection.post(path, &review.to_string()).unwrap();
        assert!(answer.contains("\"allowed\":true"), "{answer}");
        answers.insert(path.to_owned(), answer);
    }
    let playback = Playback::start(answers);

    for plural in [
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ] {
        let mut copy = cluster
            .list_plural("admissionregistration.k8s.io/v1", plural)
            .remove(0);
        copy["metadata"] = json!({"name": "limit"});
        for entry in copy.items_mut("webhooks") {
            let url = entry["clientConfig"]["url"].text();
            let url = url.replace(&webhook.port.to_string(), &playback.port.to_string());
            entry["clientConfig"] =
                json!({"url": url, "caBundle": STANDARD.encode(playback.authority.pem())});
            entry["namespaceSelector"] = only_in("limit");
        }
        cluster.create(&copy);
    }
}

fn set_up(cluster: &Cluster) -> Standalone {
    for name in NAMESPACES {
        cluster.create_namespace(name, &json!({}));
    }
    cluster.install_definitions();
    cluster.create_all((0..INGRESSES).map(ingress));
    create_policies(cluster);

    let args = ["--registration=windlass-webhook"];
    let webhook = Standalone::start(cluster, Authority::default(), &args);
    webhook.register(cluster, "bare,limit,built-in");
    wait_until_ready(cluster, "lookup-windlass");
    register_limit(cluster, &webhook);

    for namespace in &NAMESPACES[1..] {
        eventually(|| match cluster.dry_run(&pod(namespace)) {
            Ok(stored) if stored["spec"]["tolerations"].items().len() == 3 => Ok(()),
            other => Err(other),
        });
    }
    for namespace in ["windlass", "scanning"] {
        let taken = merged(pod(namespace), &json!({"metadata": {"name": "site-7"}}));
        cluster.dry_run(&taken).unwrap_err();
    }
    webhook
}

pub fn run() {
    let cluster = Cluster::sandbox("bench", &STOCK_FLAGS);
    let webhook = set_up(&cluster);
    usage::cpu_at_rest(webhook.process.0.id());

    let pods = NAMESPACES.map(pod);
    let mut times = NAMESPACES.map(|_| Vec::new());
    for _ in 0..CREATES {
        // What ran just before, such as a collection in the API server, must favour no side.
        let mut order = Vec::from_iter(0..pods.len());
        fastrand::shuffle(&mut order);
        for side in order {
            let began = Instant::now();
            cluster.dry_run(&pods[side]).unwrap();
            times[side].push(began.elapsed());
        }
    }

    let [bare, limit, windlass, scanning, built_in] =
        times.map(|mut samples| millis(&mut samples, 0.5));
    println!("Median dry-run create, with {INGRESSES} Ingresses:");
    println!("  bare: {bare:.2} ms");
    println!("  a webhook that decides nothing: {limit:.2} ms");
    for (what, time) in [
        ("a lookup by equality", windlass),
        ("a lookup that visits each", scanning),
    ] {
        println!(
            "  Windlass with {what}: {time:.2} ms, {:.3} of that limit",
            time / limit
        );
    }
    println!("  the mutations alone, as built-in policies: {built_in:.2} ms");
    println!(
        "Peak memory: {:.1} MiB",
        usage::peak_memory(webhook.process.0.id())
    );
}
