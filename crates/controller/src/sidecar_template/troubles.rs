//! Whether restarts that went wrong are the sidecar's fault, or a tenant's. Pure.
//!
//! A namespace can fail for its own reasons, or on purpose, so it holds up only itself. It speaks
//! against the sidecar only if we have restarted it, and no tenant can choose to be among the
//! first.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use windlass_api::{
    fingerprint,
    v1alpha1::{SidecarRestart, SidecarWitnesses},
};

use super::pods::Census;

/// This many namespaces halt the rest, however many others are well.
const MOST: usize = 20;

/// A namespace's place in the order of restarts, which is another for each revision.
pub fn rank(namespace: &str, revision: &str) -> u64 {
    // The hash of similar names has similar high bits, so it is taken twice.
    fingerprint::of(&json!(fingerprint::of(&json!([namespace, revision]))))
}

/// The witnesses of a revision, once `restarting` has begun.
pub fn witnesses(
    stored: Option<&SidecarWitnesses>,
    revision: &str,
    restarting: Option<&SidecarRestart>,
) -> Option<SidecarWitnesses> {
    let kept = stored.filter(|witnesses| witnesses.revision == revision);
    let mut namespaces = kept
        .map(|witnesses| witnesses.namespaces.clone())
        .unwrap_or_default();

    if let Some(restart) = restarting
        && restart.revision == revision
        && !restart.retry
        && namespaces.len() < 2 * MOST
        && !namespaces.contains(&restart.namespace)
    {
        namespaces.push(restart.namespace.clone());
    }
    (!namespaces.is_empty()).then(|| SidecarWitnesses {
        revision: revision.to_owned(),
        namespaces,
    })
}

pub struct Troubles {
    /// What is wrong in each namespace.
    by_namespace: BTreeMap<String, String>,
    /// How many of those we have restarted.
    failed: usize,
    /// How many witnesses have restarted pods, and no trouble.
    well: usize,
}

impl Troubles {
    pub fn of(census: &Census, lagging: &[SidecarRestart], witnesses: &[String]) -> Self {
        let mut by_namespace = BTreeMap::new();
        for (namespace, unready) in &census.restarted {
            by_namespace.extend(
                unready
                    .iter()
                    .map(|pod| (namespace.clone(), format!("the pod {pod} is not ready"))),
            );
        }
        by_namespace.extend(lagging.iter().map(|restart| {
            (
                restart.namespace.clone(),
                format!("{restart} is not healthy"),
            )
        }));

        let first_tries = lagging.iter().filter(|restart| !restart.retry);
        let restarted = BTreeSet::from_iter(
            witnesses
                .iter()
                .chain(first_tries.map(|restart| &restart.namespace)),
        );
        let (failed, others): (Vec<&String>, Vec<&String>) = restarted
            .into_iter()
            .partition(|namespace| by_namespace.contains_key(*namespace));
        let well = others
            .into_iter()
            .filter(|namespace| census.restarted.contains_key(*namespace))
            .count();
        Self {
            failed: failed.len(),
            well,
            by_namespace,
        }
    }

    pub fn holds(&self, namespace: &str) -> bool {
        self.halts_all() || self.by_namespace.contains_key(namespace)
    }

    fn halts_all(&self) -> bool {
        self.failed > self.well.clamp(1, MOST - 1)
    }

    pub fn message(&self) -> Option<String> {
        let first = self.by_namespace.values().next()?;
        let waiting = if self.halts_all() {
            "the rest follow"
        } else {
            "the rest of its namespace follows"
        };
        Some(format!(
            "{first} since its restart; fix it or this template, and {waiting}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn census(troubled: usize, well: usize) -> Census {
        let namespace = |index: usize| {
            (
                format!("n{index}"),
                (index < troubled).then(|| "pod".into()),
            )
        };
        Census {
            restarted: (0..troubled + well).map(namespace).collect(),
            ..Census::default()
        }
    }

    fn holds_a_bystander(troubled: usize, well: usize) -> bool {
        let census = census(troubled, well);
        Troubles::of(
            &census,
            &[],
            &Vec::from_iter(census.restarted.keys().cloned()),
        )
        .holds("bystander")
    }

    #[test]
    fn pods_that_only_claim_to_be_restarted_hold_up_their_own_namespaces_alone() {
        let troubles = Troubles::of(&census(100, 0), &[], &[]);
        assert!(troubles.holds("n0") && !troubles.holds("bystander"));
    }

    #[test]
    fn workloads_that_were_broken_before_halt_no_later_revision() {
        let retries = ["n0", "n1"].map(|namespace| {
            let since = jiff::Timestamp::UNIX_EPOCH;
            let restart = json!({
                "kind": "Deployment",
                "namespace": namespace,
                "name": "a",
                "revision": "r",
                "since": since,
                "retry": true,
            });
            serde_json::from_value::<SidecarRestart>(restart).unwrap()
        });
        assert_eq!(witnesses(None, "r", Some(&retries[0])), None);
        assert!(!Troubles::of(&census(2, 0), &retries, &[]).holds("bystander"));
    }

    #[test]
    fn no_choice_of_names_puts_a_tenant_first() {
        let tenant = ["0", "00"];
        let all = Vec::from_iter(
            (0..18)
                .map(|index| format!("team-{index}"))
                .chain(tenant.map(String::from)),
        );
        let goes_first = |revision: &u32| {
            let mut order = all.clone();
            order.sort_by_key(|namespace| rank(namespace, &revision.to_string()));
            order[..2]
                .iter()
                .all(|namespace| tenant.contains(&namespace.as_str()))
        };
        // By chance alone it is 1 in 190.
        assert!((0..1900).filter(goes_first).count() < 25);
    }

    #[test]
    fn all_halt_only_when_the_sidecar_fails_in_more_namespaces_than_it_works() {
        let rows = [
            (1, 0, false),
            (2, 0, true),
            (2, 1, true),
            (2, 2, false),
            (19, 500, false),
            (20, 500, true),
        ];
        for (troubled, well, halts) in rows {
            assert_eq!(
                holds_a_bystander(troubled, well),
                halts,
                "{troubled} troubled, {well} well"
            );
        }
    }
}
