//! An AdmissionPolicy, checked and compiled.

use std::{any::Any, sync::Arc};

use windlass_api::{decode::FieldError, scope::ClusterScoped, v1alpha1::AdmissionPolicySpec};

use crate::{
    part::{AnyPart, Interest, Part},
    remark::Origin,
    rule::Rule,
};

#[derive(Debug)]
pub struct Policy {
    pub name: Arc<str>,
    /// The spec's parts and rules are taken out, since they are kept compiled.
    pub spec: AdmissionPolicySpec,
    /// The first thing that is wrong with it.
    pub fault: Option<FieldError>,
    pub(crate) parts: Vec<Box<dyn AnyPart>>,
    pub(crate) rules: Vec<Rule>,
}

impl Policy {
    pub(crate) fn origin(&self) -> Origin<'_> {
        Origin {
            policy: &self.name,
            mode: self.spec.mode,
        }
    }

    /// Whether workloads are judged by the pod that they would make.
    pub(crate) fn judges_templates(&self) -> bool {
        self.checks(Interest::NewPod) || self.rules.iter().any(Rule::judges_new_pods)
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

    /// The first rule that `spec.match` switches off, given which resources are cluster-scoped.
    pub fn unreachable_rule(&self, scoped: &ClusterScoped) -> Option<FieldError> {
        self.rules.iter().enumerate().find_map(|(index, rule)| {
            let fault = out_of_reach(&self.spec, rule, scoped)?;
            Some(fault.under(&format!("spec.rules[{index}]")))
        })
    }

    pub(crate) fn part<P: Part>(&self) -> Option<&P> {
        self.parts
            .iter()
            .find_map(|part| (part.as_ref() as &dyn Any).downcast_ref())
    }

    /// Whether any of its parts may change such a request.
    pub(crate) fn changes(&self, interest: Interest) -> bool {
        self.parts
            .iter()
            .any(|part| part.changes().contains(&interest))
    }

    /// Whether any of its parts judges such a request.
    pub(crate) fn checks(&self, interest: Interest) -> bool {
        self.parts
            .iter()
            .any(|part| part.checks().contains(&interest))
    }

    /// Whether an exception's address, if it is under `rules/`, names one of this policy's rules.
    pub fn has_part(&self, address: &str) -> bool {
        !address.starts_with("rules/") || self.rules.iter().any(|rule| *rule.address == *address)
    }
}

/// The fault of a rule on cluster-scoped objects, in a policy that matches only some namespaces.
pub(crate) fn out_of_reach(
    spec: &AdmissionPolicySpec,
    rule: &Rule,
    scoped: &ClusterScoped,
) -> Option<FieldError> {
    let is_for_namespaces =
        !spec.r#match.namespaces.is_empty() || !spec.r#match.namespace_selector.is_empty();
    if !is_for_namespaces || !rule.constraints.names_cluster_scoped(scoped) {
        return None;
    }

    let fix = "names objects that lie in no namespace, which spec.match leaves out; \
        remove its namespaces and namespaceSelector, or move the rule to a policy without them";
    Some(FieldError::new("spec.matchConstraints.resourceRules", fix))
}
