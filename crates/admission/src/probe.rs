//! What the API server is asked to check in one of our objects.

use serde_json::{Value, json};
use windlass_api::{GROUP, json::Lenient};

use crate::{Review, Template, own::has_new, sidecar::Parts};

/// A pod template made of the raw Kubernetes fields in one of our objects, if they are new. A
/// strict dry-run of it finds typos that our schemas let through.
pub fn probe_template(review: &Review<'_>) -> Option<Value> {
    if review.group != GROUP {
        return None;
    }
    let mut app = json!({"name": "windlass-probe", "image": "probe"});
    match review.resource {
        "rollouts" if has_new(review, "/spec/template") => {
            Some(review.object["spec"]["template"].clone())
        }
        "admissionpolicies" if has_new(review, "/spec/defaults") => {
            let defaults = &review.object["spec"]["defaults"];
            app["securityContext"] = defaults["containerSecurityContext"].clone();
            let mut spec =
                json!({"containers": [app], "securityContext": defaults["podSecurityContext"]});
            for key in [
                "nodeSelector",
                "tolerations",
                "imagePullSecrets",
                "schedulerName",
            ] {
                spec[key] = defaults[key].clone();
            }
            Some(
                json!({"metadata": {"labels": defaults["labels"], "annotations": defaults["annotations"]}, "spec": spec}),
            )
        }
        "sidecartemplates" if has_new(review, "/spec") => {
            let template = Template::compile(review.object).ok()?;
            let mut complete = true;
            let parts = Parts::of(&template.spec, &mut |name| {
                let default = template
                    .spec
                    .params
                    .iter()
                    .find(|param| param.name == name)
                    .and_then(|param| param.default.clone());
                complete &= default.is_some();
                default.unwrap_or_default()
            });
            (app["env"], app["volumeMounts"]) = (json!(parts.env), json!(parts.volume_mounts));
            let mut containers = parts.containers;
            containers
                .iter_mut()
                .for_each(|container| container.unset("restartPolicy"));
            containers.push(app);
            // A sidecar may mount a volume that the pod brings.
            let mut volumes = parts.volumes;
            for mount in containers
                .iter()
                .chain(&parts.init_containers)
                .flat_map(|own| own["volumeMounts"].items())
            {
                if volumes.iter().all(|volume| volume["name"] != mount["name"]) {
                    volumes.push(json!({"name": mount["name"], "emptyDir": {}}));
                }
            }
            complete.then(|| {
                json!({"spec": {
                    "containers": containers, "initContainers": parts.init_containers,
                    "volumes": volumes, "imagePullSecrets": parts.image_pull_secrets,
                }})
            })
        }
        _ => None,
    }
}
