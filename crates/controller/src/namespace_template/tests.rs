use serde_json::{Value, json};
use windlass_api::{
    key::key_of,
    manifest,
    v1alpha1::{CopiedKind, NamespaceCopy},
};

use super::{
    known::{Known, Source},
    object::Wanted,
    originals::Originals,
    plan::{Plan, plan},
};

const TEAM: &str = "params: [{name: team, fieldPath: \"metadata.annotations['team']\"}, \
    {name: ns, fieldPath: metadata.name}]";
const PULL: &str = "copies: [{kind: Secret, name: pull}]";

fn yaml(text: &str) -> Value {
    let wrapped = format!("{{apiVersion: v1, kind: X, value: {text}}}");
    manifest::read(wrapped.as_bytes()).unwrap().remove(0).object["value"].take()
}

fn template(spec: &str) -> Value {
    json!({"metadata": {"name": "t", "uid": "1"}, "spec": yaml(&format!("{{{spec}}}"))})
}

fn note(name: &str, text: &str) -> String {
    format!("{{kind: ConfigMap, metadata: {{name: '{name}'}}, data: {{text: '{text}'}}}}")
}

/// A cluster in which the Secret `pull` may be copied.
struct Cluster(Known);

impl Cluster {
    /// It has one namespace, `a`.
    fn new(annotations: Value) -> Self {
        let pull = NamespaceCopy {
            kind: CopiedKind::Secret,
            name: "pull".to_owned(),
        };
        let mut cluster = Self(Known::new(Originals::new([pull])));
        cluster.annotate("a", annotations);
        cluster
    }

    fn annotate(&mut self, name: &str, annotations: Value) {
        let mut namespace = json!({"metadata": {"name": name}});
        namespace["metadata"]["annotations"] = annotations;
        self.0
            .store(Source::Namespace, &name.into(), Some(&namespace));
    }

    fn set_original(&mut self, secret: Option<&str>) -> bool {
        let source = Source::Original(CopiedKind::Secret);
        self.0
            .store(source, &"ours/pull".into(), secret.map(yaml).as_ref())
    }

    fn plan(&self, spec: &str) -> Plan {
        plan(&template(spec), &self.0, |_| false).unwrap()
    }

    /// Carries out the plan, and returns what was written.
    fn apply(&mut self, spec: &str) -> Vec<Value> {
        let mut written = Vec::new();
        for step in self.plan(spec).steps {
            let mut object = step.wanted.expect("an object was removed").object.clone();
            object["metadata"]["namespace"] = step.address.namespace.into();
            let source = Source::Templated(step.address.kind);
            self.0.store(source, &key_of(&object), Some(&object));
            written.push(object);
        }
        written
    }
}

#[test]
fn a_value_stays_text_and_brings_in_no_reference() {
    let value = "\"}, x: $(params.ns) $";
    let mut cluster = Cluster::new(json!({"team": value}));
    let resource = note(
        "$(params.ns)-note",
        "$(params.team)(params.ns) $$(params.other)",
    );
    let spec = format!("{TEAM}, resources: [{resource}]");

    let written = cluster.apply(&spec);
    assert_eq!(written[0]["metadata"]["name"], "a-note");
    assert_eq!(
        written[0]["data"],
        json!({"text": format!("{value}(params.ns) $(params.other)")})
    );
    assert!(cluster.apply(&spec).is_empty());
}

#[test]
fn a_template_without_params_keeps_text_that_looks_like_a_reference() {
    let text = "$(params.a) $$(params.b) $(params.";
    let written = Cluster::new(json!({})).apply(&format!("resources: [{}]", note("n", text)));
    assert_eq!(written[0]["data"]["text"], text);
}

#[test]
fn a_missing_value_removes_nothing_and_holds_up_nothing_else() {
    let mut cluster = Cluster::new(json!({"team": "red"}));
    let valued = note("valued", "$(params.team)");
    cluster.apply(&format!("{TEAM}, resources: [{valued}]"));

    cluster.annotate("a", json!({}));
    cluster.annotate("b", json!({"team": "blue"}));
    let spec = format!("{TEAM}, resources: [{valued}, {}]", note("plain", "x"));
    let written = Vec::from_iter(cluster.apply(&spec).iter().map(|o| key_of(o).to_string()));
    assert_eq!(written, ["a/plain", "b/valued", "b/plain"]);
    assert_eq!(
        cluster.plan(&spec).obstacles,
        [
            "ConfigMap a/valued: the namespace has no metadata.annotations['team']; \
          set it, or give the parameter a default"
        ]
    );
}

#[test]
fn a_value_must_be_allowed() {
    let spec = "params: [{name: team, fieldPath: \"metadata.annotations['team']\", \
        default: nobody, pattern: '[a-z:]+'}], \
        resources: [{kind: RoleBinding, metadata: {name: b}, subjects: [{name: $(params.team)}]}]";
    let written = Cluster::new(json!({})).apply(spec);
    assert_eq!(written[0]["subjects"][0]["name"], "nobody");

    for (value, why) in [
        ("red1", "give one that matches"),
        (&"r".repeat(5000), "shorten it"),
        ("system:unauthenticated", "write that subject out"),
    ] {
        let plan = Cluster::new(json!({"team": value})).plan(spec);
        assert!(plan.steps.is_empty());
        assert!(plan.obstacles[0].contains(why), "{:?}", plan.obstacles);
    }
}

#[test]
fn a_namespace_chooses_no_grant_and_no_key() {
    for (resource, expected) in [
        (
            "kind: RoleBinding, roleRef: {name: $(params.ns)}",
            "roleRef: takes no",
        ),
        (
            "kind: RoleBinding, subjects: [{kind: $(params.team)}]",
            "subjects[0].kind: takes no",
        ),
        (
            "kind: Role, rules: [{verbs: [$(params.team)]}]",
            "rules: takes no",
        ),
        (
            "kind: Role, metadata: {name: $(params.ns)}",
            "metadata.name: takes no",
        ),
        (
            "kind: ConfigMap, metadata: {name: $(params.team)}",
            "metadata.name: takes no label",
        ),
        (
            "kind: ConfigMap, data: {$(params.team): x}",
            "a key takes no parameter",
        ),
        (
            "kind: ConfigMap, data: {a: $(params.taem)}",
            "data.a: $(params.taem) is not declared",
        ),
        ("kind: ConfigMap, data: {a: $(params.team}", "is not closed"),
        ("kind: Secret", "use copies"),
    ] {
        let template = template(&format!("{TEAM}, resources: [{{{resource}}}]"));
        let fault = plan(&template, &Cluster::new(json!({})).0, |_| false).err();
        let fault = fault.expect(resource).to_string();
        assert!(
            fault.starts_with("resources[0].") && fault.contains(expected),
            "{fault}"
        );
    }
}

#[test]
fn two_objects_with_one_name_do_not_overwrite_each_other() {
    let resources = [note("a", "first"), note("$(params.ns)", "second")].join(", ");
    let plan = Cluster::new(json!({})).plan(&format!("{TEAM}, resources: [{resources}]"));
    assert_eq!(plan.steps.len(), 1);
    assert!(plan.obstacles[0].contains("twice"));
}

#[test]
fn a_copy_follows_its_original_and_outlasts_it() {
    let mut cluster = Cluster::new(json!({}));
    cluster.set_original(Some(
        "{metadata: {annotations: {last: b25l}}, type: Opaque, immutable: true, data: {k: b25l}}",
    ));
    let copy = cluster.apply(PULL).remove(0);
    assert_eq!(copy["data"]["k"], "b25l");
    assert!(copy["metadata"]["annotations"].is_null() && copy["immutable"].is_null());

    assert!(!cluster.set_original(Some("{type: Opaque, data: {k: b25l}}")));
    assert!(cluster.set_original(Some("{type: Opaque, data: {k: dHdv}}")));
    assert_eq!(cluster.apply(PULL)[0]["data"]["k"], "dHdv");

    assert!(cluster.set_original(None));
    let plan = cluster.plan(PULL);
    assert!(plan.steps.is_empty());
    assert!(plan.obstacles[0].contains("its copies stay"));
    assert!(cluster.plan("copies: []").steps[0].wanted.is_none());
}

#[test]
fn neither_a_token_nor_what_the_chart_does_not_list_is_copied() {
    let mut cluster = Cluster::new(json!({}));
    cluster.set_original(Some("{type: kubernetes.io/service-account-token}"));

    for (spec, why) in [
        (PULL, "never copied"),
        (
            "copies: [{kind: Secret, name: tls}]",
            "controller.copyableSecrets",
        ),
        (
            "copies: [{kind: ConfigMap, name: pull}]",
            "controller.copyableConfigMaps",
        ),
    ] {
        let plan = cluster.plan(spec);
        assert!(plan.steps.is_empty());
        assert!(plan.obstacles[0].contains(why), "{:?}", plan.obstacles);
    }
}

#[test]
fn only_a_field_that_cannot_change_calls_for_a_new_object() {
    let binding = |role: &str, user: &str| {
        let role_ref = json!({"kind": "ClusterRole", "name": role});
        json!({"roleRef": role_ref, "subjects": [{"name": user}]})
    };
    let wanted = Wanted::new(binding("view", "ann"), &json!({}));

    assert!(wanted.needs_a_new_object(&binding("edit", "ann")));
    assert!(!wanted.needs_a_new_object(&binding("view", "bob")));
}
