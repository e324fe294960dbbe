//! MutatingAdmissionPolicy specs, and objects for them.

use serde_json::{Value, json};

use super::Dice;
use crate::{cluster::BARE, yaml};

/// These give a sandbox whose API server runs MutatingAdmissionPolicies.
pub const STOCK_FLAGS: [&str; 3] = [
    BARE,
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

pub const KINDS: [&str; 6] = ["Pod", "Pod", "Pod", "Deployment", "Service", "Widget"];

pub const WIDGET_DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              size: {type: integer}
              color: {type: string, enum: [red, blue]}
              tags: {type: array, items: {type: string}, x-kubernetes-list-type: set}
              steps: {type: array, items: {type: string}}
              extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
              parts:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [id]
                items:
                  type: object
                  required: [id]
                  properties: {id: {type: string}, count: {type: integer}}";

/// A patch that begins with `[` is a JSONPatch. `$a` and `$b` become names that an object may have.
const FOR_METADATA: &[&str] = &[
    "Object{metadata: Object.metadata{labels: {'$a': params.data.team}}}",
    "Object{metadata: Object.metadata{annotations: {'example.com/$a': variables.count}}}",
    "Object{metadata: Object.metadata{finalizers: ['example.com/$a', 'example.com/z']}}",
    "Object{metadata: Object.metadata{labels: {'$a': 'not a label'}}}",
    "Object{metadata: Object.metadata{labels: {'$a': object.metadata.annotations['$b']}}}",
    "Object{metadata: Object.metadata{lables: {'$a': 'x'}}}",
    "Object{metadata: Object.metadata{?annotations: object.metadata.?labels}}",
    "Object{metadata: Object.metadata{annotations: {'$a': namespaceObject.metadata.labels.tier}}}",
    "Object{metadata: Object.metadata{labels: {'$a': null}}}",
    "Object{}",
    "[JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('a.b/c'), value: '$a'}]",
    "[JSONPatch{op: 'add', path: '/metadata/annotations/$a', value: request.operation}]",
    "[JSONPatch{op: 'replace', path: '/metadata/labels/$a', value: 'replaced'}]",
    "[JSONPatch{op: 'remove', path: '/metadata/labels/$a'}]",
    "[JSONPatch{op: 'copy', from: '/metadata/name', path: '/metadata/labels/$a'}]",
    "[JSONPatch{op: 'move', from: '/metadata/labels/$a', path: '/metadata/labels/moved'}]",
    "[JSONPatch{op: 'add', path: '/metadata/labels/before', value: 'x'}, \
      JSONPatch{op: 'test', path: '/metadata/labels/$a', value: 'v'}, \
      JSONPatch{op: 'add', path: '/metadata/labels/after', value: variables.count}]",
    "[JSONPatch{op: 'test', path: '/metadata/annotations/$a', value: 'v'}]",
];

/// These are the fields of a pod's spec. `$S` is its type, `$s` its value, and `$p` its pointer.
const FOR_POD_SPECS: &[&str] = &[
    "containers: [$S.containers{name: '$a', image: 'new:1'}]",
    "containers: [$S.containers{name: '$a', image: 'x:1'}, $S.containers{name: '$b', image: 'y'}]",
    "containers: [$S.containers{name: 'new', image: 'n:1'}, $S.containers{name: '$b', tty: true}]",
    "containers: $s.containers.map(c, $S.containers{name: c.name, imagePullPolicy: 'Always'})",
    "containers: $s.containers.map(c, $S.containers{name: c.name, env: [\
        $S.containers.env{name: '$b', value: c.imagePullPolicy}, \
        $S.containers.env{name: 'z', value: params.data.team}]})",
    "containers: $s.containers.filter(c, c.name == '$a').map(c, $S.containers{name: c.name, \
        ports: [$S.containers.ports{containerPort: 80, name: 'web'}]})",
    "containers: $s.containers.map(c, $S.containers{name: c.name, \
        resources: $S.containers.resources{limits: {'cpu': '200m'}}})",
    "containers: [$S.containers{name: '$a', image: 'x:1', args: ['atomic']}]",
    "containers: [$S.containers{name: '$a', image: 'x:1', imagePullPolicy: 'Sometimes'}]",
    "containers: [$S.containers{name: '$a', image: 'x:1', \
        volumeMounts: [$S.containers.volumeMounts{name: '$b', mountPath: '/m'}]}]",
    "initContainers: [$S.initContainers{name: 'init-$a', image: 'i:1', restartPolicy: 'Always'}]",
    "volumes: [$S.volumes{name: '$a', emptyDir: $S.volumes.emptyDir{}}]",
    "dnsConfig: $S.dnsConfig{options: [$S.dnsConfig.options{name: 'ndots', value: '1'}]}",
    "securityContext: $S.securityContext{runAsUser: 1000 + size($s.containers)}",
    "nodeSelector: {'$a': 'x'}",
    "imagePullSecrets: [$S.imagePullSecrets{name: '$a'}]",
    "hostAliases: [$S.hostAliases{ip: '127.0.0.2'}]",
    "terminationGracePeriodSeconds: 'soon'",
    "hostname: null",
    "[JSONPatch{op: 'add', path: '$p/containers/-', value: {'name': '$a', 'image': 'added'}}]",
    "[JSONPatch{op: 'add', path: '$p/containers/0/args', value: ['$a', variables.count]}]",
    "[JSONPatch{op: 'add', path: '$p/containers/0/env/-', value: {'name': 'again', 'value': '1'}}]",
    "[JSONPatch{op: 'add', path: '$p/initContainers', value: [{'name': 'i', 'image': 'i'}]}]\
        .filter(patch, !has($s.initContainers))",
    "[JSONPatch{op: 'add', path: '$p/nodeSelector', value: {'$a': '$b'}}]",
    "[JSONPatch{op: 'add', path: '$p/securityContext', value: $S.securityContext{fsGroup: 5}}]",
    "[JSONPatch{op: 'replace', path: '$p/containers/1/image', value: 'second:2'}]",
    "[JSONPatch{op: 'remove', path: '$p/containers/0'}]",
    "[JSONPatch{op: 'move', from: '$p/containers/0', path: '$p/containers/-'}]",
];

const FOR_SERVICES: &[&str] = &[
    "Object{spec: Object.spec{ports: [Object.spec.ports{port: 80, appProtocol: '$a'}]}}",
    "Object{spec: Object.spec{ports: [Object.spec.ports{port: 80, protocol: 'UDP', name: 'u'}]}}",
    "Object{spec: Object.spec{selector: {'$a': 'x'}}}",
    "[JSONPatch{op: 'add', path: '/spec/selector', value: {'$a': 'x'}}]",
    "[JSONPatch{op: 'replace', path: '/spec/ports/0/targetPort', value: 'http'}]",
];

const FOR_WIDGETS: &[&str] = &[
    "Object{spec: Object.spec{size: object.spec.size + 1}}",
    "Object{spec: Object.spec{color: '$a' == 'a' ? 'red' : 'green'}}",
    "Object{spec: Object.spec{tags: ['$b', 'new', '$a']}}",
    "Object{spec: Object.spec{steps: ['$a']}}",
    "Object{spec: Object.spec{extra: Object.spec.extra{deep: Object.spec.extra.deep{$a: 'x'}}}}",
    "Object{spec: Object.spec{extra: Object.spec.extra{deep: Object.spec.extra.deep{$a: [1]}}}}",
    "Object{spec: Object.spec{parts: [Object.spec.parts{id: '$a', count: 9}, \
        Object.spec.parts{id: 'new'}, Object.spec.parts{id: '$b'}]}}",
    "Object{spec: Object.spec{parts: [Object.spec.parts{count: 9}]}}",
    "[JSONPatch{op: 'add', path: '/spec/steps/0', value: '$a'}]",
];

const CONDITIONS: &[&str] = &[
    "true",
    "'$a' in object.metadata.labels",
    "!('$a' in object.metadata.labels)",
    "object.metadata.annotations['$a'] == 'v'",
    "request.namespace != '' && oldObject == null",
    "authorizer.group('').resource('pods').namespace('$a').check('get').allowed()",
    "authorizer.serviceAccount('$a', '$b').path('/metrics').check('get').allowed()",
    "authorizer.requestResource.check('create').allowed()",
];

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

fn with_names(dice: &mut Dice, text: &str) -> String {
    text.replace("$a", dice.pick(&NAMES))
        .replace("$b", dice.pick(&NAMES))
}

fn pod_spec_patch(dice: &mut Dice, kind: &str) -> String {
    let (path, wrapper) = match kind {
        "Pod" => ("spec", "Object{spec: $S{#}}"),
        _ => (
            "spec.template.spec",
            "Object{spec: Object.spec{template: Object.spec.template{spec: $S{#}}}}",
        ),
    };

    let fragment = dice.pick(FOR_POD_SPECS);
    let whole = if fragment.starts_with('[') {
        fragment.to_owned()
    } else {
        wrapper.replace('#', fragment)
    };
    whole
        .replace("$S", &format!("Object.{path}"))
        .replace("$s", &format!("object.{path}"))
        .replace("$p", &format!("/{}", path.replace('.', "/")))
}

fn patch(dice: &mut Dice, kind: &str) -> Value {
    let expression = match kind {
        _ if dice.chance(30) => dice.pick(FOR_METADATA).to_owned(),
        "Service" => dice.pick(FOR_SERVICES).to_owned(),
        "Widget" => dice.pick(FOR_WIDGETS).to_owned(),
        _ => pod_spec_patch(dice, kind),
    };

    let source = json!({"expression": with_names(dice, &expression)});
    if expression.starts_with('[') {
        json!({"patchType": "JSONPatch", "jsonPatch": source})
    } else {
        json!({"patchType": "ApplyConfiguration", "applyConfiguration": source})
    }
}

/// A MutatingAdmissionPolicy, or a binding of one.
pub fn stock_object(kind: &str, name: &str, spec: Value) -> Value {
    let api_version = "admissionregistration.k8s.io/v1beta1";
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Its parameter is a ConfigMap with `data.team`.
pub fn spec(dice: &mut Dice, kind: &str) -> Value {
    let resource = format!("{}s", kind.to_lowercase());
    let rule = json!({
        "apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["CREATE"],
        "resources": [resource],
    });
    let condition = if dice.chance(50) {
        "true"
    } else {
        dice.pick(CONDITIONS)
    };

    json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "c", "expression": with_names(dice, condition)}],
        "variables": [{"name": "count", "expression": "string(size(object.metadata.labels))"}],
        "failurePolicy": dice.pick(&["Fail", "Ignore", "Ignore"]),
        "reinvocationPolicy": dice.pick(&["Never", "IfNeeded"]),
        "mutations": dice.several(1, 3, |dice, _| patch(dice, kind)),
    })
}

/// At least `least` of the names, in any order.
fn some_names(dice: &mut Dice, least: usize) -> Vec<&'static str> {
    let mut names = NAMES.to_vec();
    dice.0.shuffle(&mut names);
    names.truncate(dice.0.usize(least..=NAMES.len()));
    names
}

fn pod_spec(dice: &mut Dice) -> Value {
    let mut containers = Vec::new();
    for name in some_names(dice, 1) {
        let env = some_names(dice, 0)
            .into_iter()
            .map(|name| json!({"name": name, "value": "v"}));
        containers.push(json!({
            "name": name,
            "image": dice.pick(&["app:1", "app"]),
            "env": Value::from_iter(env),
            "ports": dice.pick_yaml(&["[]", "[{containerPort: 80}]", "[{containerPort: 81}]"]),
            "resources": dice.pick_yaml(&["{}", "{requests: {cpu: 100m}}", "{requests: {cpu: 1}}"]),
        }));
    }

    let volumes = some_names(dice, 0)
        .into_iter()
        .map(|name| json!({"name": name}));
    json!({
        "containers": containers,
        "volumes": Value::from_iter(volumes),
        "hostname": dice.pick(&["", "host"]),
        "initContainers": dice.pick_yaml(&["[]", "[{name: init-a, image: 'i:0'}]"]),
        "automountServiceAccountToken": dice.chance(50),
    })
}

pub fn object(dice: &mut Dice, kind: &str) -> Value {
    let (api_version, spec) = match kind {
        "Pod" => ("v1", pod_spec(dice)),
        "Deployment" => {
            let mut spec = yaml("{selector: {matchLabels: {k: v}}}");
            spec["template"] = json!({"metadata": {"labels": {"k": "v"}}, "spec": pod_spec(dice)});
            ("apps/v1", spec)
        }
        "Service" => {
            let ports = dice.pick_yaml(&["[{name: p, port: 80}]", "[{name: p, port: 81}]"]);
            ("v1", json!({"clusterIP": "None", "ports": ports}))
        }
        _ => {
            let parts = some_names(dice, 0)
                .into_iter()
                .map(|id| json!({"id": id, "count": 1}));
            let spec = json!({
                "size": 1,
                "parts": Value::from_iter(parts),
                "tags": some_names(dice, 0),
                "steps": some_names(dice, 0),
                "extra": dice.pick_yaml(&["{}", "{deep: {a: [0], z: 1}}"]),
            });
            ("example.com/v1", spec)
        }
    };

    let mut metadata = json!({"name": "it"});
    for map in ["labels", "annotations"] {
        metadata[map] = some_names(dice, 0)
            .into_iter()
            .map(|name| (name, "v"))
            .collect();
    }
    metadata["finalizers"] = some_names(dice, 0)
        .iter()
        .map(|name| format!("example.com/{name}"))
        .collect();
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}
