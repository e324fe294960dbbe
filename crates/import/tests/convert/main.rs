//! What each importer makes of its input, judged by the engines that would run the result.

mod autoscalers;
mod built_in;
mod cel_policies;
mod classic;
mod exceptions;
mod hostile;
mod interpreter;
mod patches;
mod patterns;
mod queues;
mod rollouts;
mod signatures;

use serde_json::{Value, json};
use windlass_admission::{Catalog, Facts, Preview, Verdict};
use windlass_api::{json::Lenient, manifest, pod::limit_range::LimitRanges};
use windlass_import::{Input, Outcome};

#[derive(Debug, Default)]
struct Imported {
    objects: Vec<Value>,
    notes: String,
    refusals: String,
}

fn documents(text: &str) -> Vec<Value> {
    let read = manifest::read(text.as_bytes()).unwrap();
    read.into_iter().map(|document| document.object).collect()
}

/// Reads any value, and not only an object with a kind.
fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn try_import(objects: Vec<Value>) -> Imported {
    let as_input = |object| Input {
        folder: ".".into(),
        object,
    };
    let inputs = Vec::from_iter(objects.into_iter().map(as_input));

    let mut imported = Imported::default();
    for outcome in windlass_import::convert(&inputs, &|_| Err("no file".to_owned())) {
        match outcome {
            Outcome::Converted { objects, notes } => {
                imported.objects.extend(objects);
                imported.notes += &notes.join("\n");
            }
            Outcome::Refused(why) => imported.refusals += &format!("{why}\n"),
        }
    }
    imported
}

#[track_caller]
fn import(text: &str) -> Imported {
    let imported = try_import(documents(text));
    assert_eq!(imported.refusals, "", "{text}");
    imported
}

#[track_caller]
fn assert_refused(text: &str, says: &str) {
    let imported = try_import(documents(text));
    assert!(imported.refusals.contains(says), "{says}: {imported:#?}");
}

/// A ClusterPolicy that enforces one rule on one kind.
fn cluster_policy(kind: &str, rule: &str) -> String {
    format!(
        "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, \
         spec: {{validationFailureAction: Enforce, rules: [{{name: r, \
         match: {{any: [{{resources: {{kinds: [{kind}]}}}}]}}, {rule}}}]}}}}"
    )
}

fn pod(metadata: &str, container: &str) -> Value {
    let mut pod = yaml(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{{metadata}}}, \
         spec: {{containers: [{{{container}}}]}}}}"
    ));
    pod["metadata"].fill("name", "web");
    pod["metadata"].fill("namespace", "shop");
    pod["spec"]["containers"][0].fill("name", "app");
    pod["spec"]["containers"][0].fill("image", "app:1");
    pod
}

fn deployment_of(pod: &Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"template": {"metadata": {"labels": {"app": "web"}}, "spec": pod["spec"]}},
    })
}

/// The imported objects, as a webhook would hold them.
struct Engine {
    catalog: Catalog,
    user: Value,
    has_api_defaults: bool,
}

impl Engine {
    fn of(imported: &Imported) -> Self {
        let mut catalog = Catalog::default();
        for object in &imported.objects {
            catalog.apply(object["kind"].text(), object.clone());
        }
        Self {
            catalog,
            user: json!({"username": "alice"}),
            has_api_defaults: true,
        }
    }

    #[track_caller]
    fn importing(text: &str) -> Self {
        Self::of(&import(text))
    }

    fn with_facts<T>(&self, object: &Value, judge: impl Fn(&str, &Facts<'_>) -> T) -> T {
        let name = &object["metadata"]["namespace"];
        let labels = json!({"kubernetes.io/metadata.name": name, "team": name});
        let namespace = json!({"metadata": {"name": name, "labels": labels}});
        let ranges = LimitRanges::default();

        let facts = Facts {
            caller: Some(&self.user),
            has_api_defaults: self.has_api_defaults,
            ..Facts::new(
                &namespace,
                &ranges,
                Default::default(),
                jiff::Timestamp::UNIX_EPOCH,
            )
        };
        judge(
            &format!("{}s", object["kind"].text().to_lowercase()),
            &facts,
        )
    }

    fn create(&self, object: &Value) -> Preview {
        self.with_facts(object, |resource, facts| {
            self.catalog.set().preview(object, resource, facts)
        })
    }

    fn update(&self, old: &Value, new: &Value) -> Verdict {
        self.with_facts(new, |resource, facts| {
            self.catalog
                .set()
                .preview_update(new, old, resource, facts)
                .verdict
        })
    }

    fn delete(&self, old: &Value) -> Verdict {
        self.with_facts(old, |resource, facts| {
            self.catalog.set().preview_delete(old, resource, facts)
        })
    }

    fn allows(&self, object: &Value) -> bool {
        self.create(object).verdict.allowed()
    }

    fn message(&self, object: &Value) -> String {
        self.create(object).verdict.violations.remove(0).message
    }
}
