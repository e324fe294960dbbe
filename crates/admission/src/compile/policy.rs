//! From an AdmissionPolicy as it is written to a [`Policy`].

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    image::Prefix,
    json::Lenient,
    scope::ClusterScoped,
    v1alpha1::{AdmissionPolicySpec, Defaults},
};

use crate::{
    Policy, defaults,
    policy::{ImageRewrite, out_of_reach},
    require,
    rule::Rule,
};

impl Policy {
    /// Compiles a policy that is being applied. Any fault refuses it.
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let policy = Self::salvage(object)?;
        match policy.fault {
            Some(fault) => Err(fault),
            None => Ok(policy),
        }
    }

    /// Compiles a stored policy. The parts that compile are in force, even if others do not.
    pub fn salvage(object: &Value) -> Result<Self, FieldError> {
        let spec: Option<AdmissionPolicySpec> =
            typed(&object["spec"]).map_err(|error| error.under("spec"))?;
        let mut spec = spec.unwrap_or_default();
        let mut faults = Vec::new();

        for fault in defaults::drop_faulty(&mut spec.defaults) {
            faults.push(fault.under("defaults"));
        }
        if let Err(fault) = require::check(&spec.require) {
            faults.push(fault.under("require"));
            if let Some(standard) = &mut spec.require.pod_security {
                standard.version = None;
            }
        }
        let rewrites = compile_rewrites(&spec, &mut faults);
        let registries = compile_registries(&spec, &mut faults);
        let rules = take_rules(&mut spec, &mut faults);

        let pod_defaults = Defaults {
            storage_class_name: None,
            ..spec.defaults.clone()
        };
        Ok(Self {
            name: object["metadata"]["name"].text().into(),
            fault: faults.into_iter().next().map(|fault| fault.under("spec")),
            changes_pods: !rewrites.is_empty() || pod_defaults != Defaults::default(),
            spec,
            rewrites,
            registries,
            rules,
        })
    }
}

fn compile_rewrites(spec: &AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Vec<ImageRewrite> {
    let mut rewrites = Vec::new();
    for (index, entry) in spec.rewrite.images.iter().enumerate() {
        let from = parse_prefix(&entry.from, format!("rewrite.images[{index}].from"));
        let to = parse_prefix(&entry.to, format!("rewrite.images[{index}].to"));

        match (from, to) {
            (Ok(from), Ok(to)) => rewrites.push(ImageRewrite { from, to }),
            (Err(fault), _) | (_, Err(fault)) => faults.push(fault),
        }
    }
    rewrites
}

/// A bad entry stays, and matches no image, since an empty list would allow every registry.
fn compile_registries(spec: &AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Vec<Prefix> {
    let Some(images) = &spec.require.images else {
        return Vec::new();
    };

    let mut registries = Vec::new();
    for (index, text) in images.registries.iter().enumerate() {
        if let Err(fault) = parse_prefix(text, format!("require.images.registries[{index}]")) {
            faults.push(fault);
        }

        let text = if text.is_empty() {
            "none.invalid"
        } else {
            text
        };
        registries.push(Prefix::parse(text));
    }
    registries
}

/// Takes the CEL rules out of `spec`, and compiles them.
fn take_rules(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (index, written) in std::mem::take(&mut spec.rules).into_iter().enumerate() {
        let mut rule_faults = Vec::new();
        if let Some(rule) = Rule::compile(written, &mut rule_faults) {
            rule_faults.extend(out_of_reach(spec, &rule, &ClusterScoped::default()));
            rules.push(rule);
        }

        for fault in rule_faults {
            faults.push(fault.under(&format!("rules[{index}]")));
        }
    }
    rules
}

fn parse_prefix(text: &str, field: String) -> Result<Prefix, FieldError> {
    let has_tag = text
        .split_once('/')
        .is_some_and(|(_, path)| path.contains(':'));
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b".-_/:[]".contains(&byte));

    if text.is_empty() || has_tag || !is_plain || text.contains("//") {
        let fix = "give a host and an optional path, such as ghcr.io/acme, \
            with no scheme, tag or wildcard";
        return Err(FieldError::new(
            field,
            format!("{text:?} is no registry; {fix}"),
        ));
    }
    Ok(Prefix::parse(text))
}
