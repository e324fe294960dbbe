//! How the API server defaults a pod before any webhook sees it.
//!
//! `e2e/tests/oracle/pod_defaults.rs` compares this module with dry-run creates.

use serde_json::{Value, json};

use super::{CONTAINER_LISTS, SIZED_LISTS, limit_range::LimitRanges, whole};
use crate::{
    image::Image,
    json::Lenient,
    version::{Behavior, KubeVersion},
};

/// The default `defaultMode` of a volume, 0644.
const FILE_MODE: i32 = 420;
/// The API server ends this name with five random characters.
pub const TOKEN_VOLUME: &str = "kube-api-access-xxxxx";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The defaults of a pod spec wherever it stands, a workload's template included.
pub fn template(spec: &mut Value) {
    spec.fill("dnsPolicy", "ClusterFirst");
    spec.fill("restartPolicy", "Always");
    spec.fill("securityContext", json!({}));
    spec.fill("terminationGracePeriodSeconds", 30);
    if spec["schedulerName"].text().is_empty() {
        spec["schedulerName"] = "default-scheduler".into();
    }
    let account = ["serviceAccountName", "serviceAccount"].map(|key| spec[key].text().to_owned());
    if let Some(account) = account.iter().find(|name| !name.is_empty()) {
        spec["serviceAccountName"] = account.as_str().into();
        spec["serviceAccount"] = account.as_str().into();
    }
    for list in CONTAINER_LISTS {
        spec.items_mut(list).iter_mut().for_each(container);
    }
    spec.items_mut("volumes").iter_mut().for_each(volume);
}

/// The defaults that decide a pod's resources and ports. They apply again after every webhook.
pub fn resources(spec: &mut Value, limit_ranges: &LimitRanges, version: KubeVersion) {
    let host_network = spec["hostNetwork"] == true;
    for list in SIZED_LISTS {
        for container in spec.items_mut(list) {
            for (resource, limit) in container["resources"]["limits"].clone().entries() {
                container["resources"]
                    .slot("requests")
                    .fill(resource, limit.clone());
            }
            for port in container
                .items_mut("ports")
                .iter_mut()
                .filter(|_| host_network)
            {
                if port["hostPort"].as_i64().unwrap_or(0) == 0 {
                    *port.slot("hostPort") = port["containerPort"].clone();
                }
            }
        }
    }
    if !version.has(Behavior::LatePodDefaults) {
        whole::fill_resources(spec, version);
    }
    limit_ranges.apply_defaults(spec);
}

/// As `pod`, and what is added once no webhook can change the pod any more.
pub fn admitted(spec: &mut Value, limit_ranges: &LimitRanges, version: KubeVersion) {
    pod(spec, limit_ranges, version);
    whole::fill_resources(spec, version);
}

/// Everything that a stock API server adds to a new pod's spec before it calls a webhook.
///
/// Left out, because they need other objects: a PriorityClass's value, a RuntimeClass's overhead,
/// and what a ServiceAccount says about tokens and pull secrets.
pub fn pod(spec: &mut Value, limit_ranges: &LimitRanges, version: KubeVersion) {
    if spec["serviceAccountName"].text().is_empty() && spec["serviceAccount"].text().is_empty() {
        *spec.slot("serviceAccountName") = "default".into();
    }
    template(spec);
    resources(spec, limit_ranges, version);
    spec.fill("enableServiceLinks", true);
    spec.fill("preemptionPolicy", "PreemptLowerPriority");
    if spec["automountServiceAccountToken"] != false {
        mount_token(spec);
    }
    for key in [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ] {
        let covers = |own: &Value| {
            [key, ""].contains(&own["key"].text())
                && ["NoExecute", ""].contains(&own["effect"].text())
        };
        if !spec["tolerations"].items().iter().any(covers) {
            let added = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            spec.slot("tolerations").list().push(added);
        }
    }
}

/// Mounts the token that the API server has given the pod in containers that came later. The API server
/// would do so itself, and would then call every webhook a second time.
pub fn share_token(before: &Value, spec: &mut Value) {
    // If only some have it, the pod's author has mounted it.
    if !super::containers(before).all(|own| has_token(own.value)) {
        return;
    }
    let mut mounts = spec["containers"][0]["volumeMounts"].items().iter();
    let given = mounts.find(|own| {
        own["mountPath"] == TOKEN_PATH && own["name"].text().starts_with("kube-api-access-")
    });
    if let Some(volume) = given
        .map(|own| own["name"].text().to_owned())
        .filter(|_| spec["automountServiceAccountToken"] != false)
    {
        mount_everywhere(spec, &volume);
    }
}

fn has_token(container: &Value) -> bool {
    container["volumeMounts"]
        .items()
        .iter()
        .any(|mount| mount["mountPath"] == TOKEN_PATH)
}

/// Returns whether any container lacked a token.
fn mount_everywhere(spec: &mut Value, volume: &str) -> bool {
    let mut needed = false;
    for list in SIZED_LISTS {
        for container in spec.items_mut(list) {
            if !has_token(container) {
                let mount = json!({"name": volume, "readOnly": true, "mountPath": TOKEN_PATH});
                container.slot("volumeMounts").list().push(mount);
                needed = true;
            }
        }
    }
    needed
}

fn mount_token(spec: &mut Value) {
    if mount_everywhere(spec, TOKEN_VOLUME)
        && !spec["volumes"]
            .items()
            .iter()
            .any(|volume| volume["name"] == TOKEN_VOLUME)
    {
        let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
        let sources = json!([
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
        ]);
        let projected = json!({"defaultMode": FILE_MODE, "sources": sources});
        spec.slot("volumes")
            .list()
            .push(json!({"name": TOKEN_VOLUME, "projected": projected}));
    }
}

fn container(container: &mut Value) {
    let image = Image::parse(container["image"].text());
    let floating = image.tag == Some("latest") || image.is_latest();
    container.fill(
        "imagePullPolicy",
        if floating { "Always" } else { "IfNotPresent" },
    );
    container.fill("terminationMessagePath", "/dev/termination-log");
    container.fill("terminationMessagePolicy", "File");
    container.fill("resources", json!({}));
    container
        .items_mut("ports")
        .iter_mut()
        .for_each(|port| port.fill("protocol", "TCP"));
    container
        .items_mut("env")
        .iter_mut()
        .filter_map(|env| env.get_mut("valueFrom"))
        .for_each(field_ref);
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let Some(probe) = container.get_mut(name) else {
            continue;
        };
        let timing = [
            ("timeoutSeconds", 1),
            ("periodSeconds", 10),
            ("successThreshold", 1),
            ("failureThreshold", 3),
        ];
        timing
            .into_iter()
            .for_each(|(key, value)| probe.fill(key, value));
        handler(probe);
    }
    for hook in ["/lifecycle/postStart", "/lifecycle/preStop"] {
        container.pointer_mut(hook).into_iter().for_each(handler);
    }
}

fn handler(handler: &mut Value) {
    if let Some(get) = handler.get_mut("httpGet") {
        get.fill("path", "/");
        get.fill("scheme", "HTTP");
    }
    if let Some(grpc) = handler.get_mut("grpc") {
        grpc.fill("service", "");
    }
}

fn field_ref(holder: &mut Value) {
    if let Some(reference) = holder.get_mut("fieldRef") {
        reference.fill("apiVersion", "v1");
    }
    if let Some(reference) = holder.get_mut("resourceFieldRef") {
        reference.fill("divisor", "0");
    }
}

fn volume(volume: &mut Value) {
    if volume.entries().all(|(key, _)| key == "name") {
        volume.fill("emptyDir", json!({}));
    }
    for kind in ["secret", "configMap", "downwardAPI", "projected"] {
        let Some(source) = volume.get_mut(kind) else {
            continue;
        };
        source.fill("defaultMode", FILE_MODE);
        source.items_mut("items").iter_mut().for_each(field_ref);
        for projection in source.items_mut("sources") {
            if let Some(token) = projection.get_mut("serviceAccountToken") {
                token.fill("expirationSeconds", 3600);
            }
            if let Some(downward) = projection.get_mut("downwardAPI") {
                downward.items_mut("items").iter_mut().for_each(field_ref);
            }
        }
    }
    if let Some(iscsi) = volume.get_mut("iscsi") {
        iscsi.fill("iscsiInterface", "default");
    }
    if let Some(host_path) = volume.get_mut("hostPath") {
        host_path.fill("type", "");
    }
    if let Some(claim) = volume.pointer_mut("/ephemeral/volumeClaimTemplate/spec") {
        claim.fill("volumeMode", "Filesystem");
    }
}
