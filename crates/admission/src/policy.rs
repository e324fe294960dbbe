//! An AdmissionPolicy, checked and compiled.

use std::{any::Any, sync::Arc};

use windlass_api::{
    decode::FieldError, scope::ClusterScoped, v1alpha1::AdmissionPolicySpec, workload::WORKLOADS,
};
use windlass_expr::lookup::Wanted;
use windlass_signature::Requirement;

use crate::{
    cel::Head,
    mutation::Mutation,
    part::{AnyPart, Interest, Part},
    remark::Origin,
    review::Place,
    rule::Rule,
};

#[derive(Debug)]
pub struct Policy {
    pub name: Arc<str>,
    /// The spec's parts, mutations and rules are taken out, since they are kept compiled.
    pub spec: AdmissionPolicySpec,
    /// The first thing that is wrong with it.
    pub fault: Option<FieldError>,
    pub(crate) parts: Vec<Box<dyn AnyPart>>,
    /// The entries of `require.signatures`, which is among the parts too.
    pub signatures: Vec<Arc<Requirement>>,
    pub(crate) mutations: Vec<Mutation>,
    pub(crate) rules: Vec<Rule>,
    /// What its rules and mutations look up.
    pub lookups: Wanted,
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

    /// The heads of its mutations and its rules.
    pub(crate) fn heads(&self) -> impl Iterator<Item = &Head> {
        let mutations = self.mutations.iter().map(|mutation| &mutation.head);
        mutations.chain(self.rules.iter().map(|rule| &rule.head))
    }

    /// Whether any request about `resource` could matter to it, in a namespace that it covers.
    pub(crate) fn concerns(&self, resource: &str, place: Place<'_>) -> bool {
        let has_parts_for_it =
            ["pods", "persistentvolumeclaims"].contains(&resource) && !self.parts.is_empty();
        let is_workload = WORKLOADS.iter().any(|kind| kind.resource == resource);

        has_parts_for_it
            || (is_workload && self.judges_templates())
            || self
                .heads()
                .any(|head| head.constraints.may_match(resource, place))
    }

    /// Whether an exception's address is that of CEL about objects that lie in no namespace.
    pub fn is_cluster_scoped(&self, address: &str, scoped: &ClusterScoped) -> bool {
        self.heads()
            .any(|head| *head.address == *address && head.constraints.is_cluster_scoped(scoped))
    }

    /// The API groups that its rules and mutations name.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.heads()
            .flat_map(|head| &head.constraints.resource_rules)
            .flat_map(|rule| &rule.api_groups)
            .map(String::as_str)
    }

    /// The first rule or mutation that `spec.match` switches off, given which resources are
    /// cluster-scoped.
    pub fn unreachable_rule(&self, scoped: &ClusterScoped) -> Option<FieldError> {
        self.heads()
            .find_map(|head| Some(out_of_reach(&self.spec, head, scoped)?.under(&head.field)))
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

    /// Whether an exception's address, if it is that of a rule or a mutation, names one that the
    /// policy has.
    pub fn has_part(&self, address: &str) -> bool {
        let is_of_cel = address.starts_with("rules/") || address.starts_with("mutations/");
        !is_of_cel || self.heads().any(|head| *head.address == *address)
    }
}

/// The fault of a rule on cluster-scoped objects, in a policy that matches only some namespaces.
fn out_of_reach(
    spec: &AdmissionPolicySpec,
    head: &Head,
    scoped: &ClusterScoped,
) -> Option<FieldError> {
    let is_for_namespaces =
        !spec.r#match.namespaces.is_empty() || !spec.r#match.namespace_selector.is_empty();
    if !is_for_namespaces || !head.constraints.names_cluster_scoped(scoped) {
        return None;
    }

    let fix = "names objects that lie in no namespace, which spec.match leaves out; \
        remove its namespaces and namespaceSelector, or move the rule to a policy without them";
    Some(FieldError::new("spec.matchConstraints.resourceRules", fix))
}
