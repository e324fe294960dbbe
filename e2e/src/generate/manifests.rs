//! Manifests of the kinds that applications ship.

use serde_json::{Value, json};

use super::Dice;
use crate::{merged, yaml};

const APPS: &str = "apps/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const NETWORKING: &str = "networking.k8s.io/v1";

/// A version, a kind, the least that it needs, and what an author may add.
type Kind = (
    &'static str,
    &'static str,
    &'static str,
    &'static [&'static str],
);

pub const KINDS: [Kind; 22] = [
    ("v1", "Pod", "{}", &[]),
    (
        APPS,
        "Deployment",
        "{}",
        &[
            "spec: {replicas: 0}",
            "spec: {paused: false, minReadySeconds: 0}",
            "spec: {strategy: {type: Recreate}}",
            "{spec: {replicas: 12, strategy: {}}, status: {}}",
        ],
    ),
    (APPS, "ReplicaSet", "{}", &["spec: {replicas: 3}"]),
    (
        APPS,
        "StatefulSet",
        "{}",
        &[
            "spec: {serviceName: s, updateStrategy: {type: RollingUpdate}}",
            "spec: {volumeClaimTemplates: [{metadata: {name: v}, \
                 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}]}",
        ],
    ),
    (
        APPS,
        "DaemonSet",
        "{}",
        &[
            "spec: {updateStrategy: {type: OnDelete}}",
            "spec: {minReadySeconds: 30}",
        ],
    ),
    (
        "batch/v1",
        "Job",
        "{}",
        &[
            "spec: {parallelism: 2}",
            "spec: {completions: 3, suspend: true, backoffLimit: 0}",
        ],
    ),
    (
        "batch/v1",
        "CronJob",
        "spec: {schedule: '*/5 * * * *'}",
        &["spec: {suspend: false, concurrencyPolicy: Forbid}"],
    ),
    (
        "v1",
        "Service",
        "spec: {ports: [{port: 80}]}",
        &[
            "spec: {type: NodePort, selector: {app: web}}",
            "spec: {clusterIP: None, publishNotReadyAddresses: false}",
            "spec: {type: ExternalName, externalName: a.example}",
            "spec: {sessionAffinity: ClientIP, \
             ports: [{port: 53, protocol: UDP, targetPort: dns}]}",
        ],
    ),
    (
        "v1",
        "ConfigMap",
        "{}",
        &[
            "data: {}",
            "data: {a: 'yes', b: '010', c: '', d: \"two\\nlines\"}",
            "immutable: false",
        ],
    ),
    (
        "v1",
        "Secret",
        "{}",
        &[
            "stringData: {a: plain}",
            "{data: {a: YQ==, b: Yg==}, stringData: {a: wins}}",
        ],
    ),
    (
        "v1",
        "ServiceAccount",
        "{}",
        &[
            "automountServiceAccountToken: false",
            "imagePullSecrets: []",
        ],
    ),
    (
        "v1",
        "PersistentVolumeClaim",
        "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}",
        &[
            "spec: {storageClassName: ''}",
            "spec: {volumeMode: Block, resources: {requests: {storage: 0.5Gi}}}",
        ],
    ),
    (
        "v1",
        "ResourceQuota",
        "spec: {hard: {count/widgets.example.com: 10}}",
        &["spec: {hard: {count/gadgets.example.com: 2000}}"],
    ),
    ("v1", "Namespace", "{}", &["spec: {}"]),
    (
        NETWORKING,
        "Ingress",
        "spec: {defaultBackend: {service: {name: s, port: {number: 80}}}}",
        &[
            "spec: {tls: [], ingressClassName: c}",
            "spec: {rules: [{host: '', \
                 http: {paths: [{path: /, pathType: Prefix, \
                     backend: {service: {name: s, port: {name: http}}}}]}}]}",
        ],
    ),
    (
        NETWORKING,
        "NetworkPolicy",
        "spec: {podSelector: {}}",
        &[
            "spec: {ingress: [{}], egress: []}",
            "spec: {egress: [{to: [{namespaceSelector: {}}], ports: [{port: 53}]}]}",
        ],
    ),
    (
        RBAC,
        "Role",
        "{}",
        &[
            "rules: []",
            "rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]",
        ],
    ),
    (
        RBAC,
        "ClusterRole",
        "{}",
        &["rules: [{nonResourceURLs: [/metrics], verbs: [get]}]"],
    ),
    (
        RBAC,
        "RoleBinding",
        "roleRef: {kind: ClusterRole, name: view}",
        &["subjects: [{kind: User, name: u}, {kind: ServiceAccount, name: s, apiGroup: ''}]"],
    ),
    (
        "policy/v1",
        "PodDisruptionBudget",
        "spec: {selector: {}}",
        &[
            "spec: {maxUnavailable: 0}",
            "spec: {minAvailable: 50%, selector: {matchLabels: {app: web}}}",
        ],
    ),
    (
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "spec: {maxReplicas: 10, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}}",
        &[
            "spec: {minReplicas: 2, behavior: {scaleDown: {stabilizationWindowSeconds: 0}}}",
            "spec: {metrics: [{type: Pods, \
                 pods: {metric: {name: m}, target: {type: AverageValue, averageValue: 1000}}}]}",
        ],
    ),
    (
        "storage.k8s.io/v1",
        "StorageClass",
        "provisioner: a.example/b",
        &["{allowVolumeExpansion: false, parameters: {}}"],
    ),
];

fn pod(dice: &mut Dice, restart_policy: &str) -> Value {
    let mut container = json!({
        "name": "app",
        "image": dice.pick(&["nginx:1.29", "nginx", "mirror.example/app:2", "quay.io/app:1"]),
    });
    for _ in 0..2 {
        let more = dice.pick_yaml(&[
            "{}",
            "resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {cpu: 1, memory: 2Gi}}",
            "{ports: [{containerPort: 8080}], readinessProbe: {httpGet: {port: 8080}, \
               initialDelaySeconds: 0}}",
            "{env: [{name: A, value: ''}, {name: B, value: 'on'}], args: [], stdin: false}",
            "securityContext: {privileged: false, runAsUser: 1000}",
            "securityContext: {privileged: true}",
"resources: {requests: {cpu: '1.125', memory: '1e6'}, limits: {cpu: '1.50', memory: 1.5Gi}}",
            "{securityContext: {}, resources: {}}",
        ]);
        container = merged(container, &more);
    }
    let more = dice.pick_yaml(&[
        "{}",
        "{hostNetwork: false, nodeSelector: {}, tolerations: []}",
        "{automountServiceAccountToken: false, terminationGracePeriodSeconds: 0}",
        "volumes: [{name: a, hostPath: {path: /var/log}}]",
        "volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: c, defaultMode: 256}}]",
    ]);
    let spec = merged(
        json!({"containers": [container], "restartPolicy": restart_policy}),
        &more,
    );
    json!({"metadata": {"labels": {"app": "web", "tier": "front"}}, "spec": spec})
}

pub fn manifest(dice: &mut Dice, (api_version, kind, least, choices): Kind, name: &str) -> Value {
    let mut object = merged(
        json!({"apiVersion": api_version, "kind": kind}),
        &yaml(least),
    );
    let pods = match kind {
        "Pod" => pod(dice, "Always"),
        "Job" => json!({"spec": {"template": pod(dice, "Never")}}),
        "CronJob" => {
            json!({"spec": {"jobTemplate": {"spec": {"template": pod(dice, "OnFailure")}}}})
        }
        _ if api_version == APPS => {
            json!({
                "spec": {
                    "selector": {"matchLabels": {"app": "web"}},
                    "template": pod(dice, "Always"),
                },
            })
        }
        _ => json!({}),
    };
    object = merged(object, &pods);
    if !choices.is_empty() && dice.chance(80) {
        object = merged(object, &dice.pick_yaml(choices));
    }

    let metadata = dice.pick_yaml(&[
        "{}",
        "labels: {app: web}",
        "{labels: {}, annotations: {note: '1e3'}}",
        "labels: {app: web, forbidden: 'true'}",
    ]);
    object = merged(
        object,
        &json!({"metadata": merged(metadata, &json!({"name": name}))}),
    );
    if dice.chance(20) {
        object["metadata"]["creationTimestamp"] = Value::Null;
    }
    object
}
