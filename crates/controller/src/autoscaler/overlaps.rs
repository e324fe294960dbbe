//! Autoscalers whose targets differ but select the same pods, so that each would read the other's
//! load.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
};

use windlass_client::watch::{Key, split_key};

use super::error::Error;

/// What each Autoscaler selected in its last pass. A pod is the hash of its namespace and name.
#[derive(Default)]
pub struct Overlaps {
    pods: HashMap<Key, Vec<u64>>,
    claims: BTreeSet<(u64, Key)>,
    hasher: RandomState,
}

impl Overlaps {
    /// Replaces an Autoscaler's pods, and says if another has one of them.
    pub fn claim(&mut self, autoscaler: &Key, pods: &[&str]) -> Result<(), Error> {
        self.release(autoscaler);

        let hashes = Vec::from_iter(
            pods.iter()
                .map(|pod| self.hasher.hash_one((split_key(autoscaler).0, pod))),
        );
        let other = hashes.iter().find_map(|&pod| {
            let (claimed, other) = self.claims.range((pod, Key::default())..).next()?;
            (*claimed == pod).then(|| split_key(other).1.to_owned())
        });
        self.claims
            .extend(hashes.iter().map(|&pod| (pod, autoscaler.clone())));
        self.pods.insert(autoscaler.clone(), hashes);

        match other {
            Some(other) => Err(Error::Overlap(other)),
            None => Ok(()),
        }
    }

    pub fn release(&mut self, autoscaler: &Key) {
        for pod in self.pods.remove(autoscaler).unwrap_or_default() {
            self.claims.remove(&(pod, autoscaler.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_are_told_until_no_pod_of_a_namespace_is_shared() {
        let mut overlaps = Overlaps::default();
        let [web, canary, far] = ["a/web", "a/canary", "b/web"].map(Key::from);

        assert!(overlaps.claim(&web, &["p", "q"]).is_ok());
        assert!(overlaps.claim(&web, &["p", "q"]).is_ok());
        assert!(overlaps.claim(&far, &["p", "q"]).is_ok());
        assert!(
            overlaps
                .claim(&canary, &["q"])
                .unwrap_err()
                .to_string()
                .contains("\"web\"")
        );
        assert!(
            overlaps
                .claim(&web, &["p", "q"])
                .unwrap_err()
                .to_string()
                .contains("\"canary\"")
        );
        assert!(overlaps.claim(&canary, &["r"]).is_ok());
        assert!(overlaps.claim(&web, &["p", "q"]).is_ok());

        for autoscaler in [web, canary, far] {
            overlaps.release(&autoscaler);
        }
        assert!(overlaps.claims.is_empty() && overlaps.pods.is_empty());
    }
}
