//! Sidecars that an Enforce policy denies, in any namespace of the cluster.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use windlass_admission::{Catalog, PODS_DENIED, PolicySet, Review, Surroundings, Template};
use windlass_api::{GROUP, json::Lenient, matching::glob};
use windlass_service::namespaces::Namespaces;

use crate::catalog::Snapshot;

/// An apply waits for the answer, so no more namespaces that differ are tried.
const MAX_REGIMES: usize = 500;

#[derive(Clone)]
pub struct Clashes {
    pub namespaces: Namespaces,
    /// Those that the registration never sends us.
    pub exempt: Arc<[String]>,
}

impl Clashes {
    /// Says where the first one is, and what it breaks.
    pub fn of(&self, set: &PolicySet, template: &Arc<Template>) -> Option<String> {
        let platform = self.namespaces.platform();
        let mut tried = HashSet::new();
        for name in self.namespaces.names() {
            if tried.len() == MAX_REGIMES {
                break;
            }
            let (Some(namespace), limit_ranges) = self.namespaces.get(&name) else {
                continue;
            };
            let around = Surroundings::new(&namespace, &limit_ranges, &platform, Timestamp::now());

            if !self.exempt.iter().any(|pattern| glob(pattern, &name))
                && set
                    .regime(template, &around)
                    .is_some_and(|regime| tried.insert(regime))
                && let Some(denial) = set.clash(template, &around)
            {
                return Some(format!(
                    "with the SidecarTemplate {:?}, {PODS_DENIED} in the namespace {name:?}: {denial}; \
                     change the sidecar, or give it an AdmissionException",
                    template.name
                ));
            }
        }
        None
    }

    /// For whoever applies a template or a policy: the clashes of that template, or that the policy brings.
    pub fn warnings(&self, snapshot: &Snapshot, review: &Review<'_>) -> Vec<String> {
        let kind = Catalog::KINDS
            .into_iter()
            .find(|(_, resource)| review.group == GROUP && *resource == review.resource);
        let Some((kind, _)) = kind.filter(|_| review.object["spec"] != review.old_object["spec"])
        else {
            return Vec::new();
        };
        let name = review.object["metadata"]["name"].text();

        let mut catalog = snapshot.catalog.clone();
        catalog.store(kind, name, None);
        catalog.apply(kind, review.object.clone());
        let after = catalog.set();

        let is_concerned = |template: &&Arc<Template>| match kind {
            "SidecarTemplate" => *template.name == *name,
            _ => self.of(&snapshot.set, template).is_none(),
        };
        after
            .templates()
            .iter()
            .filter(is_concerned)
            .filter_map(|template| self.of(&after, template))
            .collect()
    }
}
