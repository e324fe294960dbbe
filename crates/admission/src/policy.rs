//! An AdmissionPolicy, checked and compiled.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest, typed},
    image::Prefix,
    json::Lenient,
    scope::ClusterScoped,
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
    /// The first thing that is wrong with it.
    pub fault: Option<FieldError>,
    pub(crate) moves: Vec<Move>,
    pub(crate) registries: Vec<Prefix>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) changes_pods: bool,
}

impl Policy {
    /// For a policy that is being applied: any fault refuses it.
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let policy = Self::salvage(object)?;
        policy.fault.clone().map_or(Ok(policy), Err)
    }

    /// For a policy that is stored: the parts that compile are in force, whatever the others are.
    pub fn salvage(object: &Value) -> Result<Self, FieldError> {
        let spec: Option<AdmissionPolicySpec> =
            typed(&object["spec"]).map_err(|error| error.under("spec"))?;
        let mut spec = spec.unwrap_or_default();
        let mut faults = Vec::new();

        faults.extend(
            defaults::drop_faulty(&mut spec.defaults)
                .into_iter()
                .map(|fault| fault.under("defaults")),
        );
        if let Err(fault) = require::check(&spec.require) {
            faults.push(fault.under("require"));
            spec.require
                .pod_security
                .iter_mut()
                .for_each(|standard| standard.version = None);
        }
        let moves = moves(&spec, &mut faults);
        let registries = registries(&spec, &mut faults);
        let rules = rules(&mut spec, &mut faults);

        let for_pods = Defaults {
            storage_class_name: None,
            ..spec.defaults.clone()
        };
        Ok(Self {
            name: object["metadata"]["name"].text().into(),
            fault: faults.into_iter().next().map(|fault| fault.under("spec")),
            changes_pods: !moves.is_empty() || for_pods != Defaults::default(),
            spec,
            moves,
            registries,
            rules,
        })
    }

    /// Whether workloads are judged by the pod that they would make.
    pub(crate) fn judges_templates(&self) -> bool {
        self.judges_pods() || self.rules.iter().any(Rule::judges_new_pods)
    }

    /// Whether an exception's address is that of a rule about objects that lie in no namespace.
    pub fn is_cluster_scoped(&self, address: &str, scoped: &ClusterScoped) -> bool {
        self.rules
            .iter()
            .any(|rule| *rule.address == *address && rule.constraints.is_cluster_scoped(scoped))
    }

    /// The API groups that its rules name.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        let resource_rules = self
            .rules
            .iter()
            .flat_map(|rule| &rule.constraints.resource_rules);
        resource_rules
            .flat_map(|rule| &rule.api_groups)
            .map(String::as_str)
    }

    /// The first rule that `spec.match` switches off, by what is known of a cluster's custom resources.
    pub fn unreachable_rule(&self, scoped: &ClusterScoped) -> Option<FieldError> {
        let mut rules = self.rules.iter().enumerate();
        rules.find_map(|(index, rule)| {
            Some(out_of_reach(&self.spec, rule, scoped)?.under(&format!("spec.rules[{index}]")))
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

fn moves(spec: &AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Vec<Move> {
    let mut moves = Vec::new();
    for (index, entry) in spec.rewrite.images.iter().enumerate() {
        let end = |key, text| prefix(text, format!("rewrite.images[{index}].{key}"));
        match (end("from", &entry.from), end("to", &entry.to)) {
            (Ok(from), Ok(to)) => moves.push(Move { from, to }),
            (Err(fault), _) | (_, Err(fault)) => faults.push(fault),
        }
    }
    moves
}

/// A bad entry stays, and matches no image, since an empty list would allow every registry.
fn registries(spec: &AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Vec<Prefix> {
    let mut registries = Vec::new();
    for (index, text) in spec
        .require
        .images
        .iter()
        .flat_map(|images| &images.registries)
        .enumerate()
    {
        faults.extend(prefix(text, format!("require.images.registries[{index}]")).err());
        registries.push(Prefix::parse(if text.is_empty() {
            "none.invalid"
        } else {
            text
        }));
    }
    registries
}

fn out_of_reach(
    spec: &AdmissionPolicySpec,
    rule: &Rule,
    scoped: &ClusterScoped,
) -> Option<FieldError> {
    let is_for_namespaces =
        !spec.r#match.namespaces.is_empty() || !spec.r#match.namespace_selector.is_empty();
    let fix = "names objects that lie in no namespace, which spec.match leaves out; \
        remove its namespaces and namespaceSelector, or move the rule to a policy without them";

    (is_for_namespaces && rule.constraints.names_cluster_scoped(scoped))
        .then(|| FieldError::new("spec.matchConstraints.resourceRules", fix))
}

fn rules(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Vec<Rule> {
    let mut rules = Vec::new();

    for (index, rule) in std::mem::take(&mut spec.rules).into_iter().enumerate() {
        let mut found = Vec::new();
        let rule = Rule::compile(rule, &mut found);
        found.extend(
            rule.as_ref()
                .and_then(|rule| out_of_reach(spec, rule, &ClusterScoped::default())),
        );
        faults.extend(
            found
                .into_iter()
                .map(|fault| fault.under(&format!("rules[{index}]"))),
        );
        rules.extend(rule);
    }
    rules
}

fn prefix(text: &str, field: String) -> Result<Prefix, FieldError> {
    let tagged = text
        .split_once('/')
        .is_some_and(|(_, path)| path.contains(':'));
    let plain = text
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b".-_/:[]".contains(&byte));
    if text.is_empty() || tagged || !plain || text.contains("//") {
        let fix = "give a host and an optional path, such as ghcr.io/acme, with no scheme, tag or wildcard";
        return Err(FieldError::new(
            field,
            format!("{text:?} is no registry; {fix}"),
        ));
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
