//! Whether restarts that went wrong are the sidecar's fault, or a tenant's. Pure.
//!
//! One namespace can fail for its own reasons, or on purpose, so it holds up only itself.

use std::collections::BTreeMap;

use windlass_api::v1alpha1::SidecarRestart;

use super::pods::Census;

/// This many namespaces halt the rest, however many others are well.
const MOST: usize = 20;

pub struct Troubles {
    /// What is wrong in each namespace.
    by_namespace: BTreeMap<String, String>,
    /// How many namespaces have restarted workloads, and no trouble.
    well: usize,
}

impl Troubles {
    pub fn of(census: &Census, lagging: &[SidecarRestart]) -> Self {
        let mut by_namespace = BTreeMap::new();
        for (namespace, unready) in &census.restarted {
            by_namespace
                .extend(unready.iter().map(|pod| (namespace.clone(), format!("the pod {pod} is not ready"))));
        }
        by_namespace.extend(
            lagging.iter().map(|restart| (restart.namespace.clone(), format!("{restart} is not healthy"))),
        );

        let well = census.restarted.keys().filter(|namespace| !by_namespace.contains_key(*namespace)).count();
        Self { by_namespace, well }
    }

    pub fn holds(&self, namespace: &str) -> bool {
        self.halts_all() || self.by_namespace.contains_key(namespace)
    }

    fn halts_all(&self) -> bool {
        self.by_namespace.len() > self.well.clamp(1, MOST - 1)
    }

    pub fn message(&self) -> Option<String> {
        let first = self.by_namespace.values().next()?;
        let waiting = if self.halts_all() { "the rest follow" } else { "the rest of its namespace follows" };
        Some(format!("{first} since its restart; fix it or this template, and {waiting}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds_a_bystander(troubled: usize, well: usize) -> bool {
        let namespace = |index: usize| (format!("n{index}"), (index < troubled).then(|| "pod".into()));
        let census = Census { restarted: (0..troubled + well).map(namespace).collect(), ..Census::default() };
        Troubles::of(&census, &[]).holds("bystander")
    }

    #[test]
    fn all_halt_only_when_the_sidecar_fails_in_more_namespaces_than_it_works() {
        let rows =
            [(1, 0, false), (2, 0, true), (2, 1, true), (2, 2, false), (19, 500, false), (20, 500, true)];
        for (troubled, well, halts) in rows {
            assert_eq!(holds_a_bystander(troubled, well), halts, "{troubled} troubled, {well} well");
        }
    }
}
