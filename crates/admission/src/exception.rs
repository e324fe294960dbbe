//! AdmissionExceptions, and what they waive for one object.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    image::Image,
    json::Lenient,
    matching::glob,
    scope::ClusterScoped,
    v1alpha1::AdmissionExceptionSpec,
};

use crate::{
    Policy,
    policy::is_address,
    review::{Place, labels},
};

#[derive(Debug)]
pub struct Exception {
    pub name: Arc<str>,
    pub spec: AdmissionExceptionSpec,
}

impl Exception {
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let spec: AdmissionExceptionSpec =
            typed(&object["spec"]).map_err(|error| error.under("spec"))?;
        let names_namespaces =
            !spec.r#match.namespaces.is_empty() || !spec.r#match.namespace_selector.is_empty();
        if !spec.cluster_objects.is_empty() && names_namespaces {
            let fix = "is for objects that lie in no namespace; remove match.namespaces and match.namespaceSelector";
            return Err(FieldError::new("spec.clusterObjects", fix));
        }
        if spec.cluster_objects.is_empty() && !spec.r#match.limits_namespaces() {
            let fix = "must limit the namespaces; set match.namespaces or match.namespaceSelector, \
                or for objects that lie in no namespace spec.clusterObjects";
            return Err(FieldError::new("spec.match", fix));
        }
        if spec.reason.trim().is_empty() {
            return Err(FieldError::new(
                "spec.reason",
                "is empty; say why the exception is needed",
            ));
        }
        for (index, address) in spec.rules.iter().enumerate() {
            is_address(address).map_err(|advice| {
                FieldError::new(
                    format!("spec.rules[{index}]"),
                    format!("{address:?} is no part of a policy; {advice}"),
                )
            })?;
        }
        Ok(Self {
            name: object["metadata"]["name"].text().into(),
            spec,
        })
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.spec.expires.is_some_and(|expires| now >= expires)
    }

    pub(crate) fn applies(&self, place: Place<'_>, object: &Value, now: Timestamp) -> bool {
        let scope = &self.spec.r#match;
        let is_meant = match &self.spec.cluster_objects[..] {
            [] => place.within(scope),
            names => {
                place.name.is_empty()
                    && names
                        .iter()
                        .any(|name| glob(name, object["metadata"]["name"].text()))
            }
        };
        !self.has_expired(now) && is_meant && scope.object_selector.matches(labels(object))
    }

    /// Why it can have no effect on its policy.
    pub fn mismatch(&self, policy: &Policy, scoped: &ClusterScoped) -> Option<FieldError> {
        let address = self
            .spec
            .rules
            .iter()
            .find(|address| policy.is_cluster_scoped(address, scoped))?;
        let fix = format!(
            "{address} is about objects that lie in no namespace; list their names in spec.clusterObjects, in place of the namespaces"
        );
        self.spec
            .cluster_objects
            .is_empty()
            .then(|| FieldError::new("spec.match", fix))
    }

    pub(crate) fn names(&self, rule: &str) -> bool {
        self.spec.rules.iter().any(|address| covers(address, rule))
    }

    /// A pattern may be the image as written, its full reference, or its name with no tag.
    fn lists(&self, reference: &str) -> bool {
        let image = Image::parse(reference);
        let version = image.version();
        let (bare, full) = (
            &reference[..reference.len() - version.len()],
            format!("{}{version}", image.name),
        );
        self.spec.images.iter().any(|pattern| {
            [reference, bare, &full, &image.name]
                .iter()
                .any(|form| glob(pattern, form))
        })
    }
}

/// Whether `rule` is `address` or lies below it.
pub(crate) fn covers(address: &str, rule: &str) -> bool {
    rule.strip_prefix(address)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The exceptions that apply to one object under one policy.
#[derive(Debug, Default)]
pub(crate) struct Waivers<'a>(pub Vec<&'a Exception>);

impl Waivers<'_> {
    /// Whether `rule` is waived for a finding that concerns the containers with these images.
    pub fn cover(&self, rule: &str, images: &[impl AsRef<str>]) -> bool {
        let naming = || self.0.iter().filter(|exception| exception.names(rule));
        let listed = |image: &str| naming().any(|exception| exception.lists(image));
        naming().any(|exception| exception.spec.images.is_empty())
            || (!images.is_empty() && images.iter().all(|image| listed(image.as_ref())))
    }
}
