//! The tests' vocabulary: a cluster written as YAML, and requests made to it.

use std::sync::Arc;

use serde_json::{Value, json};
use windlass_admission::{
    Answers, Exception, Facts, Policy, PolicySet, Review, Template, Verdict, create_request, patch,
};
use windlass_api::{manifest, pod::limit_range::LimitRanges, version::KubeVersion};
use windlass_signature::KnownImages;

pub fn yaml(text: &str) -> Value {
    let wrapped = format!("{{apiVersion: v1, kind: X, value: {text}}}");
    manifest::read(wrapped.as_bytes()).unwrap().remove(0).object["value"].take()
}

pub fn named(name: &str, spec: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": yaml(spec)})
}

/// A pod with one container, `app`, unless the spec brings its own.
pub fn pod(spec: &str) -> Value {
    let mut spec = yaml(spec);
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"name": "app", "image": "app:1"}]);
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "web-", "namespace": "shop"},
        "spec": spec,
    })
}

/// Sets the field at a path with dots, such as `spec.containers.0.image`, to a YAML value.
pub fn with(mut object: Value, path: &str, value: &str) -> Value {
    let mut field = &mut object;
    for key in path.split('.') {
        field = match key.parse::<usize>() {
            Ok(index) => &mut field[index],
            Err(_) => &mut field[key],
        };
    }

    *field = yaml(value);
    object
}

pub fn deployment(pod: &Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"template": {"metadata": pod["metadata"], "spec": pod["spec"]}},
    })
}

/// A CEL rule on a group, a version and a resource.
pub fn rule(
    name: &str,
    [group, version, resource]: [&str; 3],
    operations: &str,
    expression: &str,
) -> String {
    let target = format!(
        "{{apiGroups: ['{group}'], apiVersions: ['{version}'], resources: ['{resource}'], \
         operations: [{operations}]}}"
    );
    format!(
        "{{name: {name}, spec: {{matchConstraints: {{resourceRules: [{target}]}}, \
         validations: [{{expression: {expression:?}}}]}}}}"
    )
}

pub fn rules(rules: &[String]) -> String {
    format!("{{rules: [{}]}}", rules.join(", "))
}

pub struct Request {
    pub fields: Value,
    object: Value,
    old: Value,
}

pub fn create(object: &Value) -> Request {
    let resource = object["kind"].as_str().unwrap().to_lowercase() + "s";
    Request {
        fields: create_request(object, &resource),
        object: object.clone(),
        old: Value::Null,
    }
}

pub fn update(old: &Value, object: &Value) -> Request {
    Request {
        old: old.clone(),
        ..create(object).field("operation", "UPDATE")
    }
}

pub fn delete(old: &Value) -> Request {
    Request {
        object: Value::Null,
        ..update(old, old).field("operation", "DELETE")
    }
}

pub fn exec(groups: &str) -> Request {
    let request = create(&pod("{}"))
        .field("operation", "CONNECT")
        .field("subResource", "exec");
    Request {
        object: json!({"command": ["sh"]}),
        ..request.field("userInfo", &format!("{{username: dev, groups: {groups}}}"))
    }
}

impl Request {
    pub fn field(self, path: &str, value: &str) -> Self {
        Self {
            fields: with(self.fields, path, value),
            ..self
        }
    }

    pub fn review(&self) -> Review<'_> {
        Review::new(&self.fields, &self.object, &self.old)
    }
}

#[derive(Default)]
pub struct World {
    policies: Vec<Arc<Policy>>,
    exceptions: Vec<Arc<Exception>>,
    templates: Vec<Arc<Template>>,
    pub namespace: Value,
    pub limit_ranges: LimitRanges,
    pub version: KubeVersion,
    pub answers: Answers,
    pub images: Option<Box<dyn KnownImages>>,
}

pub fn policy(spec: &str) -> World {
    World::default().policy("main", spec)
}

pub fn template(spec: &str) -> World {
    World::default().template("logs", spec)
}

impl World {
    pub fn policy(mut self, name: &str, spec: &str) -> Self {
        self.policies
            .push(Arc::new(Policy::compile(&named(name, spec)).unwrap()));
        self
    }

    /// Adds a policy that may be faulty, like one that got in while the webhook was down.
    pub fn stored_policy(mut self, spec: &str) -> Self {
        self.policies
            .push(Arc::new(Policy::salvage(&named("main", spec)).unwrap()));
        self
    }

    pub fn template(mut self, name: &str, spec: &str) -> Self {
        self.templates
            .push(Arc::new(Template::compile(&named(name, spec)).unwrap()));
        self
    }

    pub fn except(self, fields: &str) -> Self {
        self.exception(&format!(
            "{{policy: main, reason: test, match: {{namespaces: [shop]}}, {fields}}}"
        ))
    }

    pub fn exception(mut self, spec: &str) -> Self {
        self.exceptions.push(Arc::new(
            Exception::compile(&named("waiver", spec)).unwrap(),
        ));
        self
    }

    pub fn limit(mut self, item: &str) -> Self {
        let range = named("limits", &format!("{{limits: [{item}]}}"));
        self.limit_ranges
            .0
            .insert("limits".into(), serde_json::from_value(range).unwrap());
        self
    }

    pub fn set(&self) -> PolicySet {
        PolicySet::new(
            self.policies.clone(),
            self.exceptions.clone(),
            self.templates.clone(),
        )
    }

    pub fn facts(&self) -> Facts<'_> {
        let base = Facts::new(
            &self.namespace,
            &self.limit_ranges,
            self.version,
            "2030-01-01T00:00:00Z".parse().unwrap(),
        );
        Facts {
            images: self.images.as_deref().unwrap_or(base.images),
            ..base.with_answers(&self.answers)
        }
    }

    /// Runs both webhooks. It also checks that the patch applies, and that a second pass changes
    /// nothing.
    pub fn admit(&self, request: Request) -> (Value, Verdict) {
        let set = self.set();
        let facts = self.facts();

        let mutation = set.mutate(&request.review(), &facts);
        let mut object = request.object.clone();
        if let Some(after) = &mutation.object {
            let operations: json_patch::Patch =
                serde_json::from_value(json!(patch::diff(&object, after))).unwrap();
            json_patch::patch(&mut object, &operations).unwrap();
            assert_eq!(&object, after);
        }
        if !mutation.verdict.allowed() {
            return (object, mutation.verdict);
        }

        let request = Request { object, ..request };
        if let Some(again) = set.mutate(&request.review(), &facts).object {
            assert_eq!(
                patch::diff(&request.object, &again),
                [Value::Null; 0],
                "a second pass changed {}",
                request.object
            );
        }

        let mut verdict = set.validate(&request.review(), &facts, None);
        verdict.notes.extend(mutation.verdict.notes);
        (request.object, verdict)
    }

    pub fn mutated(&self, object: &Value) -> Value {
        self.admit(create(object)).0
    }

    /// Describes each violation as `mode rule field`, leaving out the changes that were made.
    pub fn says(&self, request: Request) -> Vec<String> {
        let (_, verdict) = self.admit(request);

        let mut lines = Vec::new();
        for remark in verdict.remarks() {
            let view = remark.view();
            let line = format!("{} {} {}", view.mode.as_str(), view.rule, view.field);
            lines.push(line.trim_end().to_owned());
        }
        lines
    }

    pub fn allows(&self, request: Request) -> bool {
        self.admit(request).1.allowed()
    }

    pub fn denial(&self, request: Request) -> String {
        let (_, verdict) = self.admit(request);
        let (_, message) = verdict.denial().expect("the request was allowed");
        message
    }
}
