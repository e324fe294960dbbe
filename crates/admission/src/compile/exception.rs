//! From an AdmissionException as it is written to an [`Exception`].

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest, typed},
    json::Lenient,
    v1alpha1::AdmissionExceptionSpec,
};

use crate::{Exception, exception::covers, require::pod_security};

/// The addresses of a policy's parts, other than its CEL rules and the Pod Security controls.
const PARTS: [&str; 16] = [
    "rewrite/images",
    "defaults/podSecurityContext",
    "defaults/containerSecurityContext",
    "defaults/resources",
    "defaults/labels",
    "defaults/annotations",
    "defaults/nodeSelector",
    "defaults/tolerations",
    "defaults/imagePullSecrets",
    "defaults/storageClassName",
    "defaults/schedulerName",
    "require/nonRoot",
    "require/images",
    "require/labels",
    "require/resources",
    "require/exec",
];

impl Exception {
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let spec: AdmissionExceptionSpec =
            typed(&object["spec"]).map_err(|error| error.under("spec"))?;

        check_scope(&spec)?;
        if spec.reason.trim().is_empty() {
            return Err(FieldError::new(
                "spec.reason",
                "is empty; say why the exception is needed",
            ));
        }
        check_addresses(&spec.rules)?;

        Ok(Self {
            name: object["metadata"]["name"].text().into(),
            spec,
        })
    }
}

/// An exception is either for some namespaces or for some cluster-scoped objects.
fn check_scope(spec: &AdmissionExceptionSpec) -> Result<(), FieldError> {
    let names_namespaces =
        !spec.r#match.namespaces.is_empty() || !spec.r#match.namespace_selector.is_empty();
    if !spec.cluster_objects.is_empty() && names_namespaces {
        let fix = "is for objects that lie in no namespace; \
            remove match.namespaces and match.namespaceSelector";
        return Err(FieldError::new("spec.clusterObjects", fix));
    }

    if spec.cluster_objects.is_empty() && !spec.r#match.limits_namespaces() {
        let fix = "must limit the namespaces; set match.namespaces or match.namespaceSelector, \
            or for objects that lie in no namespace spec.clusterObjects";
        return Err(FieldError::new("spec.match", fix));
    }
    Ok(())
}

/// Checks that some policy could have a part at each address.
fn check_addresses(addresses: &[String]) -> Result<(), FieldError> {
    let known = || PARTS.into_iter().chain(pod_security::addresses());

    for (index, address) in addresses.iter().enumerate() {
        if covers("rules", address) || known().any(|part| covers(address, part)) {
            continue;
        }

        let advice = suggest(address, known());
        return Err(FieldError::new(
            format!("spec.rules[{index}]"),
            format!("{address:?} is no part of a policy; {advice}"),
        ));
    }
    Ok(())
}
