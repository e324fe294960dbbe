//! What the API server is asked to check in one of our objects.

use serde_json::{Value, json};
use windlass_api::{GROUP, json::Lenient};

use crate::{Review, Template, our_kinds::has_new, sidecar::Parts};

/// A pod template made of the raw Kubernetes fields in one of our objects, if they are new. A
/// strict dry-run of it finds typos that our schemas let through.
pub fn probe_template(review: &Review<'_>) -> Option<Value> {
    if review.group != GROUP {
        return None;
    }

    let spec = &review.object["spec"];
    match review.resource {
        "rollouts" if has_new(review, "/spec/template") => Some(spec["template"].clone()),
        "admissionpolicies" if has_new(review, "/spec/defaults") => {
            Some(with_defaults(&spec["defaults"]))
        }
        "sidecartemplates" if has_new(review, "/spec") => with_sidecars(review.object),
        _ => None,
    }
}

fn app_container() -> Value {
    json!({"name": "windlass-probe", "image": "probe"})
}

fn with_defaults(defaults: &Value) -> Value {
    let mut app = app_container();
    app["securityContext"] = defaults["containerSecurityContext"].clone();

    let mut spec = json!({"containers": [app], "securityContext": defaults["podSecurityContext"]});
    for key in [
        "nodeSelector",
        "tolerations",
        "imagePullSecrets",
        "schedulerName",
    ] {
        spec[key] = defaults[key].clone();
    }

    let metadata = json!({"labels": defaults["labels"], "annotations": defaults["annotations"]});
    json!({"metadata": metadata, "spec": spec})
}

/// Returns `None` if the template does not compile, or uses a parameter that has no default.
fn with_sidecars(object: &Value) -> Option<Value> {
    let template = Template::compile(object).ok()?;
    let parts = parts_by_default(&template)?;

    let mut app = app_container();
    app["env"] = json!(parts.env);
    app["volumeMounts"] = json!(parts.volume_mounts);

    let mut containers = parts.containers;
    for container in &mut containers {
        container.unset("restartPolicy");
    }
    containers.push(app);

    // A sidecar may mount a volume that the pod brings.
    let mut volumes = parts.volumes;
    for container in containers.iter().chain(&parts.init_containers) {
        for mount in container["volumeMounts"].items() {
            if volumes.iter().all(|volume| volume["name"] != mount["name"]) {
                volumes.push(json!({"name": mount["name"], "emptyDir": {}}));
            }
        }
    }

    Some(json!({"spec": {
        "containers": containers,
        "initContainers": parts.init_containers,
        "volumes": volumes,
        "imagePullSecrets": parts.image_pull_secrets,
    }}))
}

fn parts_by_default(template: &Template) -> Option<Parts> {
    let mut is_complete = true;
    let parts = Parts::of(&template.spec, &mut |name| {
        let param = template.spec.params.iter().find(|param| param.name == name);
        let default = param.and_then(|param| param.default.clone());
        is_complete &= default.is_some();
        default.unwrap_or_default()
    });
    is_complete.then_some(parts)
}
