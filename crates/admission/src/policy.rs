//! An AdmissionPolicy, checked and compiled.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest, typed},
    image::Prefix,
    json::Lenient,
    v1alpha1::{AdmissionPolicySpec, Defaults},
};

use crate::{defaults, exception::covers, require, rewrite::Move, rule::Rule};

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

#[derive(Debug)]
pub struct Policy {
    pub name: Arc<str>,
    /// Without its `rules`, which are kept compiled.
    pub spec: AdmissionPolicySpec,
    pub(crate) moves: Vec<Move>,
    pub(crate) registries: Vec<Prefix>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) changes_pods: bool,
}

impl Policy {
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let name = object["metadata"]["name"].text().into();
        Self::from_spec(name, &object["spec"]).map_err(|error| error.under("spec"))
    }

    fn from_spec(name: Arc<str>, spec: &Value) -> Result<Self, FieldError> {
        let mut spec: AdmissionPolicySpec =
            if spec.is_null() { AdmissionPolicySpec::default() } else { typed(spec)? };
        defaults::check(&spec.defaults).map_err(|error| error.under("defaults"))?;
        require::check(&spec.require).map_err(|error| error.under("require"))?;
        let moves = spec.rewrite.images.iter().enumerate().map(|(index, entry)| {
            let end = |key, text| prefix(text, format!("rewrite.images[{index}].{key}"));
            Ok(Move { from: end("from", &entry.from)?, to: end("to", &entry.to)? })
        });
        let moves = moves.collect::<Result<Vec<_>, FieldError>>()?;
        let registries = spec.require.images.iter().flat_map(|images| &images.registries).enumerate();
        let registries =
            registries.map(|(index, text)| prefix(text, format!("require.images.registries[{index}]")));
        let registries = registries.collect::<Result<_, _>>()?;
        let rules = std::mem::take(&mut spec.rules).into_iter().enumerate();
        let rules = rules.map(|(index, rule)| {
            Rule::compile(rule).map_err(|error| error.under(&format!("rules[{index}]")))
        });
        let for_pods = Defaults { storage_class_name: None, ..spec.defaults.clone() };
        Ok(Self {
            changes_pods: !moves.is_empty() || for_pods != Defaults::default(),
            rules: rules.collect::<Result<_, _>>()?,
            name,
            spec,
            moves,
            registries,
        })
    }

    pub(crate) fn judges_pods(&self) -> bool {
        let require = &self.spec.require;
        require.non_root.is_some()
            || require.pod_security.is_some()
            || require.images.is_some()
            || require.resources.is_some()
            || !require.labels.is_empty()
    }

    /// Whether an exception's address, if it is under `rules/`, names one of this policy's rules.
    pub fn has_part(&self, address: &str) -> bool {
        !address.starts_with("rules/") || self.rules.iter().any(|rule| *rule.address == *address)
    }
}

fn prefix(text: &str, field: String) -> Result<Prefix, FieldError> {
    let tagged = text.split_once('/').is_some_and(|(_, path)| path.contains(':'));
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_/:[]".contains(&byte));
    if text.is_empty() || tagged || !plain || text.contains("//") {
        let fix = "give a host and an optional path, such as ghcr.io/acme, with no scheme, tag or wildcard";
        return Err(FieldError::new(field, format!("{text:?} is no registry; {fix}")));
    }
    Ok(Prefix::parse(text))
}

/// Checks that some policy could have a part at `address`, or gives advice.
pub(crate) fn is_address(address: &str) -> Result<(), String> {
    let known = || PARTS.into_iter().chain(require::pod_security::addresses());
    if covers("rules", address) || known().any(|part| covers(address, part)) {
        return Ok(());
    }
    Err(suggest(address, known()))
}
