//! `World::admit` itself checks that each patch applies and that a second pass changes nothing.

use serde_json::{Value, json};
use windlass_api::{json::contains, pod::amount};

use crate::world::*;

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn random_world(random: &mut fastrand::Rng) -> World {
    let mut world = World::default();
    for name in ["a", "b"] {
        let defaults = [
            pick(
                random,
                &[
                    "labels: {}",
                    "labels: {tier: web}",
                    "annotations: {'a/b~c': x}",
                ],
            ),
            pick(
                random,
                &[
                    "podSecurityContext: {}",
                    "podSecurityContext: {runAsNonRoot: true}",
                    "podSecurityContext: {runAsUser: 9, fsGroup: 2}",
                ],
            ),
            pick(
                random,
                &[
                    "tolerations: [{key: k}]",
                    "containerSecurityContext: {allowPrivilegeEscalation: false, runAsUser: 3, \
                     capabilities: {drop: [ALL]}}",
                ],
            ),
            pick(
                random,
                &[
                    "resources: {requests: {cpu: 100m}}",
                    "resources: {limits: {cpu: 60m}}",
                    "nodeSelector: {pool: a}",
                ],
            ),
        ];
        let scope = pick(
            random,
            &["{}", "{}", "{objectSelector: {matchLabels: {tier: web}}}"],
        );
        let moves = pick(random, &["[]", "[{from: docker.io, to: m.example}]"]);
        world = world.policy(
            name,
            &format!(
                "{{match: {scope}, rewrite: {{images: {moves}}}, defaults: {{{}}}}}",
                defaults.join(", ")
            ),
        );

        let manner = pick(
            random,
            &[
                "style: Classic",
                "style: Native",
                "onConflict: Replace",
                "style: Classic, onConflict: Replace",
            ],
        );
        let sidecar = pick(random, &["s1", "s2"]);
        let parts = format!(
            "containers: [{{name: {sidecar}, image: {name}}}], volumes: [{{name: v{name}}}], \
             app: {{env: [{{name: E}}]}}"
        );
        world = world.template(
            name,
            &format!("{{inject: Always, match: {scope}, {manner}, {parts}}}"),
        );
    }
    world
}

fn random_pod(random: &mut fastrand::Rng) -> Value {
    let contexts = [
        "{}",
        "{runAsUser: 0}",
        "{runAsUser: 5}",
        "{runAsNonRoot: false}",
        "{runAsNonRoot: true}",
    ];
    let mut pod = pod(pick(
        random,
        &[
            "{future: [1]}",
            "{restartPolicy: Never, volumes: [{name: z}]}",
            "{os: {name: windows}}",
        ],
    ));
    pod["spec"]["securityContext"] = yaml(pick(random, &contexts));

    for (list, count) in [("initContainers", 2), ("containers", 3)] {
        let container = |index| {
            let context = if random.u8(..5) == 0 {
                "{privileged: true}"
            } else {
                pick(random, &contexts)
            };
            let resources = pick(
                random,
                &["{}", "{limits: {cpu: 10m}}", "{requests: {cpu: '1'}}"],
            );
            json!({
                "name": format!("{list}{index}"),
                "image": "r.example/a",
                "future": {"x": index},
                "securityContext": yaml(context),
                "resources": yaml(resources),
            })
        };
        pod["spec"][list] = (0..count).map(container).collect();
    }
    pod
}

#[test]
fn mutation_keeps_what_was_there_and_leaves_a_valid_pod() {
    for seed in 0..400 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let world = random_world(random);
        let before = random_pod(random);

        let after = world.mutated(&before);
        assert!(contains(&after, &before), "seed {seed}: {after}");
        for container in windlass_api::pod::containers(&after["spec"]) {
            let context = container.security_context();
            let request = amount(container.value, "requests", "cpu");
            let limit = amount(container.value, "limits", "cpu");

            assert!(limit.is_none() || request <= limit, "seed {seed}: {after}");
            assert!(
                context["privileged"] != true || context["allowPrivilegeEscalation"] != false,
                "seed {seed}: {after}"
            );
        }
    }
}

/// Collects the JSON pointer of `value`, and of everything below it.
fn collect_pointers(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Object(map) => {
            for (key, child) in map {
                collect_pointers(child, format!("{path}/{key}"), found);
            }
        }
        Value::Array(items) => {
            for (index, child) in items.iter().enumerate() {
                collect_pointers(child, format!("{path}/{index}"), found);
            }
        }
        _ => {}
    }
    found.push(path);
}

#[test]
fn no_shape_of_json_causes_a_panic() {
    for seed in 0..600 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let world = random_world(random).policy(
            "c",
            "{mode: Warn, \
            defaults: {resources: {limits: {memory: 1Gi}}}, \
            require: {podSecurity: {level: restricted}}}",
        );
        let world = if random.bool() {
            world.limit("{type: Container, default: {cpu: 50m}}")
        } else {
            world
        };
        let pod = random_pod(random);
        let mut object = if random.bool() { deployment(&pod) } else { pod };
        let request = create(&object);

        let mut paths = Vec::new();
        collect_pointers(&object, String::new(), &mut paths);
        *object
            .pointer_mut(&paths[random.usize(..paths.len())])
            .unwrap() = yaml(pick(random, &["null", "7", "x", "[]", "[7]", "{}"]));

        let set = world.set();
        let review = windlass_admission::Review::new(&request.fields, &object, &Value::Null);
        let after = set
            .mutate(&review, &world.facts())
            .object
            .unwrap_or_else(|| object.clone());
        set.validate(&review, &world.facts(), None);
        set.preview(&object, review.resource, &world.facts());

        let patch: json_patch::Patch =
            serde_json::from_value(json!(windlass_admission::patch::diff(&object, &after)))
                .unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
        assert_eq!(object, after, "seed {seed}");
    }
}
