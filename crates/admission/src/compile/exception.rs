//! From an AdmissionException as it is written to an [`Exception`].

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest, typed},
    json::Lenient,
    matching::glob,
    scope::ClusterScoped,
    v1alpha1::{AdmissionExceptionSpec, Callers},
};

use crate::{Exception, Policy, exception::covers, parts};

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

    /// The reason, if there is one, why the exception can have no effect on its policy.
    pub fn mismatch(&self, policy: &Policy, scoped: &ClusterScoped) -> Option<FieldError> {
        if !names_namespaces(&self.spec) {
            return None;
        }

        let address = self
            .spec
            .rules
            .iter()
            .find(|address| policy.is_cluster_scoped(address, scoped))?;
        let fix = format!(
            "{address} is about objects that lie in no namespace; \
             list their names in spec.clusterObjects, in place of the namespaces"
        );
        Some(FieldError::new("spec.match", fix))
    }
}

fn names_namespaces(spec: &AdmissionExceptionSpec) -> bool {
    !spec.r#match.namespaces.is_empty() || !spec.r#match.namespace_selector.is_empty()
}

/// An exception is for some namespaces, for some cluster-scoped objects, or for some callers.
fn check_scope(spec: &AdmissionExceptionSpec) -> Result<(), FieldError> {
    if !spec.cluster_objects.is_empty() && !spec.objects.is_empty() {
        let fix = "is for objects in a namespace; list the others in spec.clusterObjects alone";
        return Err(FieldError::new("spec.objects", fix));
    }
    if !spec.cluster_objects.is_empty() && names_namespaces(spec) {
        let fix = "is for objects that lie in no namespace; \
            remove match.namespaces and match.namespaceSelector";
        return Err(FieldError::new("spec.clusterObjects", fix));
    }

    if let Some(callers) = &spec.callers {
        return check_callers(callers);
    }
    if spec.cluster_objects.is_empty() && !spec.r#match.limits_namespaces() {
        let fix = "must limit the namespaces; set match.namespaces or match.namespaceSelector, \
            or for objects that lie in no namespace spec.clusterObjects";
        return Err(FieldError::new("spec.match", fix));
    }
    Ok(())
}

fn check_callers(callers: &Callers) -> Result<(), FieldError> {
    if callers.users.is_empty() && callers.groups.is_empty() {
        return Err(FieldError::new(
            "spec.callers",
            "is empty; list users or groups",
        ));
    }

    let is_every_user = |pattern: &String| pattern.chars().all(|c| c == '*' || c == '?');
    let is_every_group = |pattern: &String| glob(pattern, "system:authenticated");
    if callers.users.iter().any(is_every_user) || callers.groups.iter().any(is_every_group) {
        let fix = "matches everyone; name the callers, or remove it and limit the namespaces";
        return Err(FieldError::new("spec.callers", fix));
    }
    Ok(())
}

/// Checks that some policy could have a part at each address.
fn check_addresses(addresses: &[String]) -> Result<(), FieldError> {
    for (index, address) in addresses.iter().enumerate() {
        if covers("rules", address)
            || covers("mutations", address)
            || parts::addresses().any(|part| covers(address, part))
        {
            continue;
        }

        let advice = suggest(address, parts::addresses());
        return Err(FieldError::new(
            format!("spec.rules[{index}]"),
            format!("{address:?} is no part of a policy; {advice}"),
        ));
    }
    Ok(())
}
