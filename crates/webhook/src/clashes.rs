//! Sidecars that an Enforce policy denies, in any namespace of the cluster.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use windlass_admission::{Catalog, Facts, PolicySet, Review, Template};
use windlass_api::{GROUP, json::Lenient, matching::glob};
use windlass_server::namespaces::Namespaces;

use crate::catalog::Snapshot;

/// An apply waits for the answer, so at most this many namespaces that differ are tried.
const MAX_REGIMES: usize = 500;

#[derive(Clone)]
pub struct Clashes {
    pub namespaces: Namespaces,
    /// The registration sends us nothing from the namespaces that match these patterns.
    pub exempt: Arc<[String]>,
}

impl Clashes {
    /// Describes the first clash of `template`: where it is, and what it breaks.
    pub fn find(&self, set: &PolicySet, template: &Arc<Template>) -> Option<String> {
        let version = self.namespaces.version();
        let mut tried_regimes = HashSet::new();

        for name in self.namespaces.names() {
            if tried_regimes.len() == MAX_REGIMES {
                break;
            }
            let cached = self.namespaces.get(&name);
            let Some(namespace) = &cached.object else {
                continue;
            };
            if self.exempt.iter().any(|pattern| glob(pattern, &name)) {
                continue;
            }

            // Namespaces of one regime give the same answer, so only the first of them is tried.
            let facts = Facts::new(namespace, &cached.limit_ranges, version, Timestamp::now());
            let Some(regime) = set.regime(template, &facts) else {
                continue;
            };
            if !tried_regimes.insert(regime) {
                continue;
            }

            if let Some(denial) = set.clash(template, &facts) {
                return Some(format!(
                    "with the SidecarTemplate {:?}, pods will be denied in the namespace {name:?}: \
                     {denial}; change the sidecar, or give it an AdmissionException",
                    template.name
                ));
            }
        }

        None
    }

    /// Warns whoever applies a template of its clashes, and whoever applies a policy or an
    /// exception of the clashes that it brings.
    pub fn warnings(&self, snapshot: &Snapshot, review: &Review<'_>) -> Vec<String> {
        let Some(kind) = catalog_kind(review) else {
            return Vec::new();
        };
        if review.object["spec"] == review.old_object["spec"] {
            return Vec::new();
        }
        let name = review.object["metadata"]["name"].text();

        let mut catalog = snapshot.catalog.clone();
        catalog.store(kind, name, None);
        catalog.apply(kind, review.object.clone());
        let set_after = catalog.set();

        let mut warnings = Vec::new();
        for template in set_after.templates().iter() {
            let is_concerned = match kind {
                "SidecarTemplate" => *template.name == *name,
                _ => self.find(&snapshot.set, template).is_none(),
            };
            if is_concerned && let Some(clash) = self.find(&set_after, template) {
                warnings.push(clash);
            }
        }
        warnings
    }
}

fn catalog_kind(review: &Review<'_>) -> Option<&'static str> {
    if review.group != GROUP {
        return None;
    }

    let (kind, _) = Catalog::KINDS
        .into_iter()
        .find(|(_, plural)| *plural == review.resource)?;
    Some(kind)
}
