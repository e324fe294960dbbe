//! `explain` beside `kubectl apply`, with the real webhook, on the same generated YAML.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{
    decode::typed, json::Lenient, pod, pod::limit_range::LimitRanges, stored, workload::Workload,
};
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    generate::{Dice, manifests, spelling::Speller},
    webhook::{Authority, Standalone},
    yaml,
};

const POLICY: &str = "{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, \
    metadata: {name: p}, spec: {
    match: {namespaceSelector: {matchLabels: {guarded: 'yes'}}},
    rewrite: {images: [{from: docker.io, to: mirror.example}]},
    defaults: {labels: {team: a}, podSecurityContext: {fsGroup: 7}, storageClassName: fast},
    require: {podSecurity: {level: baseline}, \
      images: {forbidLatest: true, registries: [mirror.example]}},
    rules: [{name: r, spec: {
      matchConstraints: {resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], \
            operations: [CREATE], resources: ['*']}]},
      validations: [{expression: \
          '!has(object.metadata.labels) || !(\"forbidden\" in object.metadata.labels)'}]}}]}}";
const TEMPLATE: &str =
    "{apiVersion: windlass.dev/v1alpha1, kind: SidecarTemplate, metadata: {name: logs},
    spec: {inject: Always, containers: [{name: logs, image: 'logs:1'}]}}";
const LIMITS: &str = "{apiVersion: v1, kind: LimitRange, metadata: {name: l}, \
    spec: {limits: [{type: Container, default: {cpu: 2}, defaultRequest: {cpu: 100m}}]}}";

/// What the others depend on, in the same file.
const GROUNDWORK: [&str; 5] = [
    "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {guarded: 'yes'}}}",
    "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}",
    LIMITS,
    TEMPLATE,
    POLICY,
];

/// What the API server picks for each request or cluster, and the notes that it and kubectl leave.
const CHOSEN: [&str; 12] = [
    "ipFamilies",
    "ipFamilyPolicy",
    "kubernetes.io/limit-ranger",
    "uid",
    "creationTimestamp",
    "resourceVersion",
    "clusterIP",
    "clusterIPs",
    "nodePort",
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
    "kubectl.kubernetes.io/last-applied-configuration",
];

fn comparable(value: &Value) -> Value {
    match value {
        Value::String(name) if name.starts_with("kube-api-access-") => {
            pod::defaults::TOKEN_VOLUME.into()
        }
        Value::Array(items) => items.iter().map(comparable).collect(),
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter(|(key, _)| !CHOSEN.contains(&key.as_str()));
            let kept = kept.map(|(key, child)| (key.clone(), comparable(child)));
            kept.filter(|(key, child)| key != "annotations" || *child != json!({}))
                .collect()
        }
        other => other.clone(),
    }
}

/// The JSON that a command prints, whether or not it then fails.
fn output(cluster: &Cluster, program: &str, line: &str, input: &str) -> (Value, String) {
    let outcome = cluster.run(program, &Vec::from_iter(line.split(' ')), input);
    let text = outcome.map_or_else(|both| both, |(out, err)| out + &err);
    let json = serde_json::Deserializer::from_str(&text)
        .into_iter::<Value>()
        .next();
    (json.and_then(Result::ok).unwrap_or_default(), text)
}

/// The object as `explain` shows it to rules.
fn predicted(result: &Value, text: &str) -> Value {
    let read = windlass_api::manifest::read(text.as_bytes())
        .unwrap()
        .remove(0)
        .object;
    let mut object = if Workload::of(&read).is_some() {
        read
    } else {
        result["admission"]["mutated"].clone()
    };
    if result["object"]["namespace"] != "" {
        object["metadata"]["namespace"] = result["object"]["namespace"].clone();
    }
    if object["kind"] == "Pod" {
        let ranges = LimitRanges([("l".to_owned(), typed(&yaml(LIMITS)).unwrap())].into());
        pod::defaults::pod(&mut object["spec"], &ranges, windlass_e2e::STOCK);
    }
    windlass_api::defaults::fill(&mut object);
    stored::fill(&mut object, Timestamp::now());
    object
}

#[test]
fn explain_gives_the_verdict_and_the_object_of_an_apply() {
    let cluster = Cluster::bare("explain");
    cluster.install_definitions();
    let webhook = Standalone::start(
        &cluster,
        Authority::default(),
        &["--registration=windlass-webhook"],
    );
    webhook.register(&cluster, "kube-system");

    let mut dice = Dice::new(14);
    let mut documents = BTreeMap::new();
    for round in 0..crate::rounds(12) {
        for kind in manifests::KINDS {
            let name = format!("{}-{round}", kind.1.to_lowercase());
            let manifest = manifests::manifest(&mut dice, kind, &name);
            documents.insert(name, Speller::document(&mut dice, &manifest));
        }
    }
    let groundwork = String::from_iter(GROUNDWORK.map(|document| format!("---\n{document}\n")));
    let generated = String::from_iter(documents.values().cloned());

    let (explained, said) = output(
        &cluster,
        "kubectl-windlass",
        "explain -n shop -o json -f -",
        &(groundwork.clone() + &generated),
    );
    let results = explained["results"].items();
    assert_eq!(
        results.len(),
        GROUNDWORK.len() + documents.len(),
        "{said:.2000}"
    );

    cluster
        .run("kubectl", &["apply", "-n", "shop", "-f", "-"], &groundwork)
        .unwrap();
    let probe = yaml(
        "{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: shop}, \
         spec: {containers: [{name: a, image: 'a:1'}]}}",
    );
    let is_laid = |pod: Value| {
        pod["metadata"]["labels"]["team"] == "a"
            && pod["spec"]["initContainers"][0]["resources"]["limits"]["cpu"] == "2"
    };
    cluster
        .run(
            "kubectl",
            &["wait", "--for=condition=Ready", "admissionpolicy/p"],
            "",
        )
        .unwrap();
    becomes(|| cluster.dry_run(&probe).is_ok_and(is_laid), true);
    // kubectl prints no JSON if it refuses anything.
    let (_, refusals) = output(
        &cluster,
        "kubectl",
        "apply -n shop --dry-run=server -o name -f -",
        &generated,
    );
    let accepted = documents
        .iter()
        .filter(|(name, _)| refusals.contains(&format!("/{name}\n")));
    let accepted = String::from_iter(accepted.map(|(_, text)| text.as_str()));
    let (applied, _) = output(
        &cluster,
        "kubectl",
        "apply -n shop --dry-run=server -o json -f -",
        &accepted,
    );

    let mut differences = BTreeSet::new();
    let mut admitted = 0;
    for result in &results[GROUNDWORK.len()..] {
        let [kind, name] = ["kind", "name"].map(|field| result["object"][field].text());
        let stored = applied["items"]
            .items()
            .iter()
            .find(|item| item["metadata"]["name"] == name);
        if result["admission"]["allowed"] != stored.is_some() {
            differences.insert(format!("{name}: the verdict, for {}", documents[name]));
        } else if let Some(stored) = stored {
            let changes = json_patch::diff(
                &comparable(&predicted(result, &documents[name])),
                &comparable(stored),
            );
            differences.extend(changes.0.iter().map(|change| format!("{kind}: {change}")));
            admitted += 1;
        }
    }

    let errors =
        Vec::from_iter(refusals.lines().filter(|line| {
            line.to_lowercase().starts_with("error") && !line.contains("windlass.dev")
        }));
    assert!(errors.is_empty(), "{errors:#?}");
    assert!(
        differences.is_empty(),
        "{}",
        Vec::from_iter(differences).join("\n")
    );
    println!(
        "{} manifests of {} kinds, {admitted} admitted",
        documents.len(),
        manifests::KINDS.len()
    );
    assert!(
        (documents.len() / 2..documents.len() * 9 / 10).contains(&admitted),
        "{admitted}"
    );
}

#[test]
fn scalars_and_keys_are_read_as_kubectl_reads_them() {
    let cluster = Cluster::bare("scalars");
    let spellings = [
        "0777",
        "0o17",
        "08",
        "0x1F",
        "0b11",
        "-0x1F",
        "1_000",
        "1_0.5",
        "+1",
        "1e3",
        "1E3",
        "1.5e+3",
        ".5",
        "5.",
        "-.5",
        "1e",
        "0.10",
        "12:30",
        "1:2:3",
        "2001-01-01",
        "2001-01-01T01:02:03Z",
        "9223372036854775807",
        "9223372036854775808",
        "1.10",
        "1.2.3",
        "y",
        "Y",
        "yes",
        "Yes",
        "YES",
        "yEs",
        "n",
        "NO",
        "on",
        "On",
        "oN",
        "off",
        "true",
        "True",
        "tRue",
        "~",
        "null",
        "Null",
        "nUll",
        "",
        "=",
        "!!str 1",
        "!!int '1'",
        "!!float 1",
        "!!bool 'yes'",
        "!!binary YQ==",
        "0x",
        "0_",
        "_1",
        "1__0",
        "inf",
        "nan",
        "0X1F",
        "00",
        "-0",
        "{1: a, 0x10: b}",
        "{yes: a, off: b}",
        "{1.50: a}",
        "{a: 1, a: 2}",
        "{<<: {a: 1, b: 1}, a: 2}",
        "{a: 2, <<: {a: 1}}",
        "{<<: [{a: 1}, {a: 2, b: 2}]}",
    ];

    let mut differences = Vec::new();
    let document = |spelling: &str| {
        format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c}}\nvalue: {spelling}\n")
    };
    let line = "create --dry-run=client --validate=false -o jsonpath={@}{'\\n'} -f -";
    let (text, _) = cluster
        .run(
            "kubectl",
            &Vec::from_iter(line.split(' ')),
            &String::from_iter(spellings.map(document)),
        )
        .unwrap();
    assert_eq!(text.lines().count(), spellings.len());

    for (spelling, line) in spellings.into_iter().zip(text.lines()) {
        let stock = serde_json::from_str::<Value>(line).unwrap()["value"].take();
        let ours = windlass_api::manifest::read(document(spelling).as_bytes())
            .map(|mut read| read.remove(0).object["value"].take());
        let is_same =
            |ours: &Value| *ours == stock || ours.is_number() && ours.as_f64() == stock.as_f64();
        if !ours.as_ref().is_ok_and(is_same) {
            differences.push(format!("{spelling}: {stock}, and we read {ours:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
