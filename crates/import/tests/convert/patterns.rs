//! Generated patterns give the same verdict as CEL as they do in a plain interpreter.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use windlass_api::stored;

use crate::{
    Engine, cluster_policy,
    interpreter::{self, Verdict},
    try_import, yaml,
};

const POLICIES: u64 = 300;
const OBJECTS_PER_POLICY: usize = 12;

/// The fields that patterns and objects are made of. A leaf names its pool, and `!` ends the key of
/// a field that an object always has.
const SCHEMA: &str = "
metadata!:
  labels: {app: text, tier: text}
spec!:
  hostNetwork: bool
  activeDeadlineSeconds: number
  securityContext: {runAsUser: number, supplementalGroups: [number]}
  containers!:
  - name!: name
    image!: image
    args: [text]
    resources: {limits: {memory: quantity}}
    securityContext: {privileged: bool}
    ports: [{containerPort!: number, hostPort: number}]
";

fn pick(rng: &mut Rng, choices: &Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn leaf_value(rng: &mut Rng, pool: &str) -> Value {
    let choices = match pool {
        "text" => json!(["web", "webapp", "db", "", "a.b", "5"]),
        "name" => json!(["web", "webapp", "db", "5"]),
        "image" => json!(["app:1", "app:latest", "ghcr.io/a/app:1", "app"]),
        "number" => json!([0, 1, 80, 1000, 8080]),
        "quantity" => json!(["512Mi", "1Gi", "1024Mi", "2G", "0"]),
        _ => json!([true, false]),
    };
    pick(rng, &choices)
}

fn leaf_pattern(rng: &mut Rng, pool: &str) -> Value {
    let choices = match pool {
        "text" | "name" => json!([
            "*",
            "?*",
            "web",
            "web*",
            "!web",
            "w?b | db",
            "!*app & !db",
            "a.b",
            ">3"
        ]),
        "image" => json!([
            "*:*",
            "!*:latest",
            "ghcr.io/*",
            "app:? | app",
            "*/*/*",
            "?*"
        ]),
        "number" => json!([
            0,
            80,
            "80",
            ">0",
            "<=80",
            "1-1000",
            "1!-1000",
            "!80",
            "0 | >1000",
            "*"
        ]),
        "quantity" => json!(["1Gi", "<=1Gi", ">512Mi", "512Mi-1Gi", "?*", "!1Gi", "*Mi"]),
        _ => json!([true, false, "true", "false", "!true", "*"]),
    };
    pick(rng, &choices)
}

fn object_of(rng: &mut Rng, schema: &Value, is_required: bool) -> Value {
    match schema {
        Value::Object(fields) => {
            let mut object = Map::new();
            for (key, child) in fields {
                if key.ends_with('!') || rng.u8(..3) > 0 {
                    let value = object_of(rng, child, key.ends_with('!'));
                    object.insert(key.trim_end_matches('!').to_owned(), value);
                }
            }
            object.into()
        }
        Value::Array(item) => {
            let count = rng.usize(usize::from(is_required)..3);
            (0..count)
                .map(|_| object_of(rng, &item[0], false))
                .collect()
        }
        pool => leaf_value(rng, pool.as_str().unwrap()),
    }
}

fn pattern_of(rng: &mut Rng, schema: &Value) -> Value {
    match schema {
        Value::Object(fields) => {
            let mut pattern = Map::new();
            let count = rng.usize(1..3);
            for (key, child) in rng.choose_multiple(fields, count) {
                let key = key.trim_end_matches('!');
                let written = match rng.u8(..14) {
                    0..=3 => format!("=({key})"),
                    4 | 5 => format!("({key})"),
                    6 => format!("X({key})"),
                    7 => format!("<({key})"),
                    8 if child[0].is_object() => format!("^({key})"),
                    _ => key.to_owned(),
                };
                pattern.insert(written, pattern_of(rng, child));
            }
            pattern.into()
        }
        Value::Array(item) if item[0].is_string() && rng.bool() => pattern_of(rng, &item[0]),
        Value::Array(item) => json!([pattern_of(rng, &item[0])]),
        pool => leaf_pattern(rng, pool.as_str().unwrap()),
    }
}

/// Returns how many objects passed, failed and were skipped.
fn compare(kind: &str, api_version: &str) -> [usize; 3] {
    let schema = yaml(SCHEMA);
    let mut counts = [0; 3];

    for seed in 0..POLICIES {
        let mut rng = Rng::with_seed(seed);
        let patterns = Vec::from_iter((0..=seed % 3 / 2).map(|_| pattern_of(&mut rng, &schema)));
        let mut policy = yaml(&cluster_policy(
            &format!("{api_version}/{kind}"),
            "validate: {}",
        ));
        policy["spec"]["rules"][0]["validate"] = match &patterns[..] {
            [only] => json!({"pattern": only}),
            several => json!({"anyPattern": several}),
        };

        let imported = try_import(vec![policy]);
        let is_idle = imported.refusals.contains("can never deny");
        assert!(
            is_idle || imported.refusals.is_empty(),
            "{seed}: {imported:?}"
        );
        let engine = Engine {
            has_api_defaults: false,
            ..Engine::of(&imported)
        };

        for _ in 0..OBJECTS_PER_POLICY {
            let mut object = object_of(&mut rng, &schema, true);
            object["apiVersion"] = api_version.into();
            object["kind"] = kind.into();
            object["metadata"]["name"] = "one".into();
            object["metadata"]["namespace"] = "shop".into();

            // The API server drops what is empty, and spells quantities in its own way.
            stored::fill(&mut object, jiff::Timestamp::UNIX_EPOCH);

            let expected = interpreter::any_pattern(&patterns, &object);
            let verdict = engine.create(&object).verdict;
            assert_eq!(
                verdict.allowed(),
                expected != Verdict::Fail,
                "seed {seed}: {}\n{object}\n{:?}\n{:?}",
                json!(patterns),
                imported.objects.first().map(Value::to_string),
                verdict.violations,
            );
            counts[expected as usize] += 1;
        }
    }
    counts
}

#[test]
fn patterns_mean_the_same_for_a_kind_whose_fields_are_known() {
    let counts = compare("Pod", "v1");
    assert!(counts.iter().all(|count| *count > 300), "{counts:?}");
}

#[test]
fn patterns_mean_the_same_for_a_custom_resource() {
    let counts = compare("Widget", "example.com/v1");
    assert!(counts.iter().all(|count| *count > 300), "{counts:?}");
}
