//! How the API server defaults a pod before any webhook sees it.
//!
//! `e2e/tests/oracle/pod_defaults.rs` compares this module with dry-run creates.

use serde_json::{Value, json};

use super::{CONTAINER_LISTS, SIZED_LISTS, containers, limit_range::LimitRanges, whole};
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

    // `serviceAccount` is the older name of `serviceAccountName`, and both get the same value.
    if let Some(account) = service_account(spec).map(str::to_owned) {
        spec["serviceAccountName"] = account.as_str().into();
        spec["serviceAccount"] = account.into();
    }

    for list in CONTAINER_LISTS {
        spec.items_mut(list).iter_mut().for_each(container);
    }
    spec.items_mut("volumes").iter_mut().for_each(volume);
}

fn service_account(spec: &Value) -> Option<&str> {
    ["serviceAccountName", "serviceAccount"]
        .into_iter()
        .map(|key| spec[key].text())
        .find(|name| !name.is_empty())
}

/// The defaults that decide a pod's resources and ports. They apply again after every webhook.
pub fn resources(spec: &mut Value, limit_ranges: &LimitRanges, version: KubeVersion) {
    let host_network = spec["hostNetwork"] == true;
    for list in SIZED_LISTS {
        for container in spec.items_mut(list) {
            default_requests_to_limits(container);
            if host_network {
                default_host_ports(container);
            }
        }
    }

    if !version.has(Behavior::LatePodDefaults) {
        whole::fill_resources(spec, version);
    }
    limit_ranges.apply_defaults(spec);
}

fn default_requests_to_limits(container: &mut Value) {
    let limits = container["resources"]["limits"].clone();
    for (resource, limit) in limits.entries() {
        let requests = container["resources"].slot("requests");
        requests.fill(resource, limit.clone());
    }
}

fn default_host_ports(container: &mut Value) {
    for port in container.items_mut("ports") {
        if port["hostPort"].as_i64().unwrap_or(0) == 0 {
            *port.slot("hostPort") = port["containerPort"].clone();
        }
    }
}

/// Applies the defaults of [`pod`], and those that come once no webhook can change the pod.
pub fn admitted(spec: &mut Value, limit_ranges: &LimitRanges, version: KubeVersion) {
    pod(spec, limit_ranges, version);
    whole::fill_resources(spec, version);
}

/// Everything that a stock API server adds to a new pod's spec before it calls a webhook.
///
/// Left out, because they need other objects: a PriorityClass's value, a RuntimeClass's overhead,
/// and what a ServiceAccount says about tokens and pull secrets.
pub fn pod(spec: &mut Value, limit_ranges: &LimitRanges, version: KubeVersion) {
    if service_account(spec).is_none() {
        *spec.slot("serviceAccountName") = "default".into();
    }
    template(spec);
    resources(spec, limit_ranges, version);

    spec.fill("enableServiceLinks", true);
    spec.fill("preemptionPolicy", "PreemptLowerPriority");
    if spec["automountServiceAccountToken"] != false {
        mount_token(spec);
    }

    tolerate_briefly(spec, "node.kubernetes.io/not-ready");
    tolerate_briefly(spec, "node.kubernetes.io/unreachable");
}

/// Lets the pod stay for five minutes on a node with this taint, unless it already tolerates it.
fn tolerate_briefly(spec: &mut Value, taint: &str) {
    // An empty key or effect matches every key or effect.
    let covers_taint = |toleration: &Value| {
        [taint, ""].contains(&toleration["key"].text())
            && ["NoExecute", ""].contains(&toleration["effect"].text())
    };
    if spec["tolerations"].items().iter().any(covers_taint) {
        return;
    }

    spec.slot("tolerations").list().push(json!({
        "key": taint,
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 300,
    }));
}

/// Mounts the token that the API server has given the pod in containers that came later. The API
/// server would do so itself, and would then call every webhook a second time.
pub fn share_token(before: &Value, spec: &mut Value) {
    if spec["automountServiceAccountToken"] == false {
        return;
    }
    // If only some containers have a token, then the pod's author has mounted it.
    if !containers(before).all(|container| has_token(container.value)) {
        return;
    }

    let mounts = spec["containers"][0]["volumeMounts"].items();
    let token_mount = mounts.iter().find(|mount| {
        mount["mountPath"] == TOKEN_PATH && mount["name"].text().starts_with("kube-api-access-")
    });
    if let Some(mount) = token_mount {
        let volume = mount["name"].text().to_owned();
        mount_everywhere(spec, &volume);
    }
}

fn has_token(container: &Value) -> bool {
    container["volumeMounts"]
        .items()
        .iter()
        .any(|mount| mount["mountPath"] == TOKEN_PATH)
}

/// Mounts `volume` in each container that lacks a token, and returns whether there was one.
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
    let is_needed = mount_everywhere(spec, TOKEN_VOLUME);
    let volumes = spec["volumes"].items();
    if !is_needed || volumes.iter().any(|volume| volume["name"] == TOKEN_VOLUME) {
        return;
    }

    let ca_file = json!({"key": "ca.crt", "path": "ca.crt"});
    let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [ca_file]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
    ]);
    spec.slot("volumes").list().push(json!({
        "name": TOKEN_VOLUME,
        "projected": {"defaultMode": FILE_MODE, "sources": sources},
    }));
}

fn container(container: &mut Value) {
    let image = Image::parse(container["image"].text());
    // The tag `latest` is always pulled, even if a digest pins it.
    let pull_policy = if image.tag == Some("latest") || image.is_latest() {
        "Always"
    } else {
        "IfNotPresent"
    };
    container.fill("imagePullPolicy", pull_policy);
    container.fill("terminationMessagePath", "/dev/termination-log");
    container.fill("terminationMessagePolicy", "File");
    container.fill("resources", json!({}));

    for port in container.items_mut("ports") {
        port.fill("protocol", "TCP");
    }
    for variable in container.items_mut("env") {
        if let Some(source) = variable.get_mut("valueFrom") {
            field_ref(source);
        }
    }

    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        if let Some(probe) = container.get_mut(name) {
            probe.fill("timeoutSeconds", 1);
            probe.fill("periodSeconds", 10);
            probe.fill("successThreshold", 1);
            probe.fill("failureThreshold", 3);
            handler(probe);
        }
    }
    for path in ["/lifecycle/postStart", "/lifecycle/preStop"] {
        if let Some(hook) = container.pointer_mut(path) {
            handler(hook);
        }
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
        if let Some(source) = volume.get_mut(kind) {
            file_source(source);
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

/// Defaults a volume source that presents data from the API as files.
fn file_source(source: &mut Value) {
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
