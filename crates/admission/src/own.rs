//! Checks of our own kinds, beyond what their schemas can say.

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{
    GROUP,
    decode::{FieldError, typed},
    json::Lenient,
    v1alpha1::AutoscalerSpec,
};

use crate::{Catalog, Exception, Policy, Reason, Review, Template, Violation, sidecar::Parts};

/// Whether the request is about an object that configures admission itself.
pub(crate) fn is_configuration(review: &Review<'_>) -> bool {
    review.group == GROUP && Catalog::KINDS.iter().any(|(_, resource)| *resource == review.resource)
}

/// A broken object that got in can still be relabelled, or lose a finalizer.
fn has_new(review: &Review<'_>, pointer: &str) -> bool {
    review.object.is_object()
        && review.subresource.is_empty()
        && review.object.pointer(pointer) != review.old_object.pointer(pointer)
}

pub(crate) fn check(review: &Review<'_>, now: Timestamp) -> Option<Violation> {
    let object = (review.group == GROUP && has_new(review, "/spec")).then_some(review.object)?;
    let error = match review.resource {
        "admissionpolicies" => Policy::compile(object).err(),
        "admissionexceptions" => Exception::compile(object).err(),
        "sidecartemplates" => Template::compile(object).err(),
        "autoscalers" => typed::<AutoscalerSpec>(&object["spec"])
            .map_err(|error| error.under("spec"))
            .and_then(|spec| spec.scheduled_minimum(now))
            .err(),
        _ => None,
    };
    Some(invalid(object, error?))
}

pub fn invalid(object: &Value, FieldError { field, message }: FieldError) -> Violation {
    let violation =
        Violation::new(&object["metadata"]["name"].text().into(), object["kind"].text(), field, message);
    Violation { reason: Reason::Invalid, ..violation }
}

/// A pod template made of the raw Kubernetes fields in one of our objects, if they are new. A
/// strict dry-run of it finds typos that our schemas let through.
pub fn probe(review: &Review<'_>) -> Option<Value> {
    if review.group != GROUP {
        return None;
    }
    let mut app = json!({"name": "windlass-probe", "image": "probe"});
    match review.resource {
        "rollouts" if has_new(review, "/spec/template") => Some(review.object["spec"]["template"].clone()),
        "admissionpolicies" if has_new(review, "/spec/defaults") => {
            let defaults = &review.object["spec"]["defaults"];
            app["securityContext"] = defaults["containerSecurityContext"].clone();
            let mut spec = json!({"containers": [app], "securityContext": defaults["podSecurityContext"]});
            for key in ["nodeSelector", "tolerations", "imagePullSecrets", "schedulerName"] {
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
            containers.iter_mut().for_each(|container| container.unset("restartPolicy"));
            containers.push(app);
            // A sidecar may mount a volume that the pod brings.
            let mut volumes = parts.volumes;
            for mount in
                containers.iter().chain(&parts.init_containers).flat_map(|own| own["volumeMounts"].items())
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
