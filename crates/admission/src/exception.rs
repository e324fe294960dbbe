//! AdmissionExceptions, and what they waive for one object.

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    image::Image,
    matching::glob,
    v1alpha1::AdmissionExceptionSpec,
};

use crate::{policy::is_address, review::Place};

#[derive(Debug)]
pub struct Exception {
    pub spec: AdmissionExceptionSpec,
}

impl Exception {
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let spec: AdmissionExceptionSpec = typed(&object["spec"]).map_err(|error| error.under("spec"))?;
        if !spec.r#match.limits_namespaces() {
            let fix = "must limit the namespaces; set match.namespaces or match.namespaceSelector";
            return Err(FieldError::new("spec.match", fix));
        }
        if spec.reason.trim().is_empty() {
            return Err(FieldError::new("spec.reason", "is empty; say why the exception is needed"));
        }
        for (index, address) in spec.rules.iter().enumerate() {
            is_address(address).map_err(|advice| {
                FieldError::new(
                    format!("spec.rules[{index}]"),
                    format!("{address:?} is no part of a policy; {advice}"),
                )
            })?;
        }
        Ok(Self { spec })
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.spec.expires.is_some_and(|expires| now >= expires)
    }

    pub(crate) fn applies(&self, place: Place<'_>, labels: &Value, now: Timestamp) -> bool {
        let scope = &self.spec.r#match;
        !self.has_expired(now) && place.within(scope) && scope.object_selector.matches(labels)
    }

    fn names(&self, rule: &str) -> bool {
        self.spec.rules.iter().any(|address| covers(address, rule))
    }

    /// A pattern may be the image as written, its full reference, or its name with no tag.
    fn lists(&self, reference: &str) -> bool {
        let image = Image::parse(reference);
        let version = image.version();
        let (bare, full) =
            (&reference[..reference.len() - version.len()], format!("{}{version}", image.name));
        self.spec
            .images
            .iter()
            .any(|pattern| [reference, bare, &full, &image.name].iter().any(|form| glob(pattern, form)))
    }
}

/// Whether `rule` is `address` or lies below it.
pub(crate) fn covers(address: &str, rule: &str) -> bool {
    rule.strip_prefix(address).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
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
