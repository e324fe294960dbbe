//! The same 40 rules as built-in policies and as ours, through one API server; then the webhook
//! alone.

mod limit;
mod signatures;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    eventually, merged,
    webhook::{Authority, Standalone, review_of},
    yaml,
};

use windlass_e2e::usage;

const RULES: usize = 40;
const CREATES: usize = 1000;
const SPAN: Duration = Duration::from_secs(5);
const UNMATCHED: usize = 1000;
const TURNS: usize = 15;

/// Each must hold for every container. `#` becomes the rule's number, so that no two rules are
/// equal.
const CHECKS: [&str; 10] = [
    "!has(c.securityContext) || !has(c.securityContext.privileged) \
     || c.securityContext.privileged == false",
    "c.image.startsWith('registry.example.com/') && !c.image.endsWith(':latest#')",
    "!has(c.ports) || c.ports.all(p, !has(p.hostPort) && p.containerPort != #)",
    "has(c.resources.requests) && 'cpu' in c.resources.requests && c.name != 'c#'",
    "!has(c.env) || c.env.all(e, !e.name.lowerAscii().contains('secret#'))",
    "c.image.matches('^[a-z0-9./-]+:[0-9.]+(-r#)?$')",
    "c.?securityContext.?capabilities.?add.orValue([]).all(a, a in ['NET_BIND_SERVICE', 'CAP#'])",
    "quantity(c.resources.limits.memory).isLessThan(quantity('1#Gi'))",
    "!has(c.volumeMounts) || c.volumeMounts.all(m, !m.mountPath.startsWith('/host#'))",
    "c.imagePullPolicy in ['Always', 'IfNotPresent', 'P#']",
];

pub fn rule(index: usize) -> Value {
    let check = |step: usize| {
        let body = CHECKS[(index + step * 3) % CHECKS.len()].replace('#', &index.to_string());
        json!({"expression": format!("object.spec.containers.all(c, {body})")})
    };
    let pods = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["pods"],
    });
    json!({
        "matchConstraints": {"resourceRules": [pods]},
        "validations": Value::from_iter((0..=index % 3).map(check)),
    })
}

fn container(name: &str) -> Value {
    let rest = "{image: 'registry.example.com/app:1.2', ports: [{containerPort: 8080}], \
        env: [{name: MODE, value: a}, {name: LEVEL, value: b}],
        resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 128Mi}}}";
    merged(yaml(rest), &json!({"name": name}))
}

pub fn pod(namespace: &str) -> Value {
    let metadata = json!({"name": "web", "namespace": namespace, "labels": {"app": "web"}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container("app"), container("helper")]},
    })
}

pub fn ours(kind: &str, name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    })
}

fn set_up(cluster: &Cluster) -> Standalone {
    for name in ["bare", "built-in", "windlass"] {
        cluster.create_namespace(name, &json!({}));
    }
    cluster.install_definitions();

    for index in 0..RULES {
        let head = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "metadata": {"name": format!("rule-{index}")},
        });
        let only = json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "built-in"}},
        });
        let spec = merged(rule(index), &json!({"matchConstraints": only}));
        cluster.create(&merged(
            head.clone(),
            &json!({"kind": "ValidatingAdmissionPolicy", "spec": spec}),
        ));
        let binding = json!({"policyName": format!("rule-{index}"), "validationActions": ["Deny"]});
        cluster.create(&merged(
            head,
            &json!({"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}),
        ));
        cluster.create(&ours(
            "AdmissionPolicy",
            &format!("rule-{index}"),
            &json!({"rules": [{"name": "r", "spec": rule(index)}]}),
        ));
    }

    let restricted = "{require: {podSecurity: {level: restricted}}, \
        defaults: {podSecurityContext: {runAsNonRoot: true, runAsUser: 1234,
        seccompProfile: {type: RuntimeDefault}}, \
          containerSecurityContext: {allowPrivilegeEscalation: false, \
          capabilities: {drop: [ALL]}}}}";
    cluster.create(&ours("AdmissionPolicy", "restricted", &yaml(restricted)));
    cluster.create(&ours(
        "SidecarTemplate",
        "proxy",
        &json!({"inject": "Always", "containers": [container("proxy")]}),
    ));

    let webhook = Standalone::start(
        cluster,
        Authority::default(),
        &["--registration=windlass-webhook"],
    );
    webhook.register(cluster, "bare,built-in");

    for namespace in ["built-in", "windlass"] {
        let mut foreign = pod(namespace);
        foreign["spec"]["containers"][0]["image"] = "other:1".into();
        eventually(|| cluster.dry_run(&foreign).err().ok_or("not in force"));
    }
    becomes(
        || {
            cluster
                .dry_run(&pod("windlass"))
                .map(|stored| stored["spec"]["initContainers"].items().len())
        },
        Ok(1),
    );
    webhook
}

fn millis(times: &mut [Duration], quantile: f64) -> f64 {
    times.sort_unstable();
    times[(times.len() as f64 * quantile) as usize].as_secs_f64() * 1000.0
}

fn wait_until_ready(cluster: &Cluster, policy: &str) {
    let policy = format!("admissionpolicy/{policy}");
    eventually(|| cluster.run("kubectl", &["wait", "--for=condition=Ready", &policy], ""));
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Limit,
    Rules,
    Signatures,
}

pub fn run(only: Option<Part>) {
    let parts: [(Part, fn()); 3] = [
        (Part::Limit, limit::run),
        (Part::Rules, beside_built_in_rules),
        (Part::Signatures, signatures::run),
    ];
    for (part, run) in parts {
        if only.is_none_or(|only| only == part) {
            run();
        }
    }
}

fn beside_built_in_rules() {
    let cluster = Cluster::bare("bench");
    let webhook = set_up(&cluster);
    let pods = ["bare", "built-in", "windlass"].map(pod);
    let mut times = [const { Vec::new() }; 3];

    for index in 0..3 * CREATES {
        let began = Instant::now();
        cluster.dry_run(&pods[index % 3]).unwrap();
        times[index % 3].push(began.elapsed());
    }

    let [bare, built_in, windlass] = times.map(|mut samples| millis(&mut samples, 0.5));
    println!(
        "Median dry-run create: bare {bare:.2} ms, built-in {built_in:.2} ms, \
         Windlass {windlass:.2} ms"
    );
    println!(
        "Windlass adds {:.3} of what the built-in policies add",
        (windlass - bare) / (built_in - bare)
    );

    // What each stage is sent: the pod after the API server's defaults, and then after ours too.
    let arriving = merged(
        cluster.dry_run(&pods[0]).unwrap(),
        &json!({"metadata": {"namespace": "windlass"}}),
    );
    let calls = [
        ("/mutate", arriving),
        ("/validate", cluster.dry_run(&pods[2]).unwrap()),
    ]
    .map(|(path, pod)| (path, review_of(&pod).to_string()));
    let pid = webhook.process.0.id();
    for call in &calls {
        println!(
            "{}: {:.0} reviews per CPU second",
            call.0,
            per_cpu_second(&webhook, std::slice::from_ref(call), SPAN)
        );
    }
    println!(
        "Both in turn: {:.0} reviews per CPU second",
        per_cpu_second(&webhook, &calls, SPAN)
    );

    let mut latencies = paced(&webhook, &calls, 2500);
    println!(
        "At 2,500 a second: p50 {:.2} ms, p99 {:.2} ms",
        millis(&mut latencies, 0.5),
        millis(&mut latencies, 0.99)
    );
    println!("Peak memory: {:.1} MiB", usage::peak_memory(pid));

    beside_unmatched_policies(&webhook, &calls);
}

/// It is for another namespace, by name, glob or label, or for other pods, or for other resources.
fn unmatched_policy(index: usize) -> Value {
    let team = json!({"matchLabels": {"team": index.to_string()}});
    let mut spec = rule(index);
    let scope = match index % 5 {
        0 => json!({"namespaces": [format!("team-{index}")]}),
        1 => json!({"namespaces": [format!("team-{index}-*")]}),
        2 => json!({"namespaceSelector": team}),
        3 => json!({"objectSelector": team}),
        _ => {
            spec["matchConstraints"]["resourceRules"][0]["resources"] = json!(["services"]);
            json!({})
        }
    };

    let policy = json!({"match": scope, "rules": [{"name": "r", "spec": spec}]});
    ours("AdmissionPolicy", &format!("other-{index:04}"), &policy)
}

/// The machine's speed drifts, so a second webhook has the policies, and the two take turns.
fn beside_unmatched_policies(plain: &Standalone, calls: &[(&str, String)]) {
    let cluster = Cluster::bare("bench-unmatched");
    let crowded = set_up(&cluster);
    cluster.create_all((0..UNMATCHED).map(unmatched_policy));
    wait_until_ready(&cluster, &format!("other-{:04}", UNMATCHED - 1));
    let pid = crowded.process.0.id();
    usage::cpu_at_rest(pid);

    let rate = |webhook| per_cpu_second(webhook, calls, Duration::from_millis(500));
    let mut shares = Vec::from_iter((0..TURNS).map(|_| rate(&crowded) / rate(plain)));
    shares.sort_by(f64::total_cmp);
    println!(
        "With {UNMATCHED} more policies that do not match: {:.3} of the reviews per CPU second \
         (quartiles {:.3} and {:.3}), {:.1} MiB",
        shares[TURNS / 2],
        shares[TURNS / 4],
        shares[TURNS * 3 / 4],
        usage::peak_memory(pid)
    );
}

/// One connection sends as fast as it is answered.
fn per_cpu_second(webhook: &Standalone, calls: &[(&str, String)], span: Duration) -> f64 {
    let mut connection = webhook.connect(None);
    let pid = webhook.process.0.id();
    let before = usage::cpu(pid);
    let began = Instant::now();

    let mut count = 0_usize;
    for (path, body) in calls.iter().cycle() {
        if began.elapsed() >= span {
            break;
        }
        let (_, answer) = connection.post(path, body).unwrap();
        assert!(answer.contains("\"allowed\":true"));
        count += 1;
    }

    count as f64 / (usage::cpu(pid) - before).as_secs_f64()
}

/// Latency counts from when a review was due, so a slow answer also delays those behind it.
fn paced(webhook: &Standalone, calls: &[(&str, String)], rate: u32) -> Vec<Duration> {
    const CONNECTIONS: u32 = 4;
    let start = Instant::now() + Duration::from_millis(200);
    let send = |lane: u32| {
        let mut connection = webhook.connect(None);
        connection.post(calls[0].0, &calls[0].1).unwrap();
        let slots = (lane..rate * SPAN.as_secs() as u32).step_by(CONNECTIONS as usize);
        let one = |(slot, (path, body)): (u32, &(&str, String))| {
            let due = start + Duration::from_secs(1) * slot / rate;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            assert_eq!(connection.post(path, body).unwrap().0, 200);
            due.elapsed()
        };
        Vec::from_iter(slots.zip(calls.iter().cycle()).map(one))
    };

    std::thread::scope(|scope| {
        let lanes: Vec<_> = (0..CONNECTIONS)
            .map(|lane| scope.spawn(move || send(lane)))
            .collect();
        lanes
            .into_iter()
            .flat_map(|lane| lane.join().unwrap())
            .collect()
    })
}
