//! A policy as it applies to one object.

use serde_json::Value;

use crate::{
    Facts, Policy, Review, Violation,
    findings::Findings,
    part::{Part, Use},
    waivers::{Authority, Waivers},
};

/// A policy that matches an object, with the object's exceptions to it.
pub(crate) struct Applied<'a> {
    pub policy: &'a Policy,
    pub authority: Authority<'a>,
}

impl<'a> Applied<'a> {
    pub fn new(policy: &'a Policy, waivers: Waivers<'a>) -> Self {
        let origin = policy.origin();
        Self {
            policy,
            authority: Authority { origin, waivers },
        }
    }

    pub fn waivers(&self) -> &Waivers<'a> {
        &self.authority.waivers
    }

    /// The requirements that `pod` breaks.
    pub fn check_pod(&self, pod: &Value, facts: &Facts<'_>) -> Vec<Violation> {
        let mut findings = Findings::new(&self.authority, pod);
        for part in &self.policy.parts {
            part.check_pod(&mut findings, facts);
        }
        findings.found
    }

    /// The requirements that a request breaks by entering `pod`.
    pub fn check_entry(&self, pod: &Value, review: &Review<'_>) -> Vec<Violation> {
        let mut findings = Findings::new(&self.authority, pod);
        for part in &self.policy.parts {
            part.check_entry(&mut findings, review);
        }
        findings.found
    }
}

/// The uses that these policies make of one part.
pub(crate) fn uses<'a, P: Part>(policies: &'a [Applied<'a>]) -> Vec<Use<'a, P>> {
    let use_by = |applied: &'a Applied<'a>| {
        Some(Use {
            part: applied.policy.part()?,
            authority: &applied.authority,
        })
    };
    policies.iter().filter_map(use_by).collect()
}
