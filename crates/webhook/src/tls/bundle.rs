//! Decides what a registration's `caBundle` must hold, with no client and no clock.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// A CA that is put back this soon after it was dropped is still served by some replica.
const PUT_BACK_WINDOW: Duration = Duration::from_secs(5);
/// A CA that was put back stays for this long.
const PUT_BACK_STAY: Duration = Duration::from_hours(24);

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// The CAs that vouch for this replica's certificate.
#[derive(Clone, PartialEq)]
pub struct ServingCa {
    pub pem: String,
    /// The CA is so new that some replica may still serve a certificate of the one before it.
    pub keep_others: bool,
}

impl ServingCa {
    pub fn is_in(&self, bundle: &str) -> bool {
        let present = certificates(bundle);
        certificates(&self.pem)
            .iter()
            .all(|certificate| present.contains(certificate))
    }

    /// Returns the text to write in place of `bundle`, if that will not do.
    pub fn amend(&self, bundle: &str) -> Option<String> {
        let present = certificates(bundle);
        let ours = certificates(&self.pem);

        let mut wanted = present.clone();
        if !self.keep_others {
            wanted.retain(|certificate| ours.contains(certificate));
        }
        for certificate in ours {
            if !present.contains(&certificate) {
                wanted.push(certificate);
            }
        }

        (wanted != present).then(|| wanted.concat())
    }
}

/// Decides how long the CAs that are not ours stay. Replicas of another release may serve them.
pub struct ForeignCas {
    overlap: Duration,
    sightings: BTreeMap<String, Sighting>,
}

/// What the bundles have shown of one foreign CA.
#[derive(Default)]
struct Sighting {
    /// This many bundles held it when they were last seen.
    count: usize,
    dropped_at: Option<Instant>,
    kept_until: Option<Instant>,
}

impl Sighting {
    fn was_just_dropped(&self, now: Instant) -> bool {
        self.dropped_at
            .is_some_and(|time| now - time < PUT_BACK_WINDOW)
    }

    fn update(&mut self, count: usize, overlap: Duration, now: Instant) {
        if count < self.count {
            self.dropped_at = Some(now);
        } else if count > self.count {
            let stay = if self.was_just_dropped(now) {
                PUT_BACK_STAY
            } else {
                overlap
            };
            self.kept_until = self.kept_until.max(Some(now + stay));
        }
        self.count = count;
    }
}

impl ForeignCas {
    pub fn new(overlap: Duration) -> Self {
        Self {
            overlap,
            sightings: BTreeMap::new(),
        }
    }

    /// This must be called at every change of the bundles, since it notices what comes and goes.
    pub fn may_stay(&mut self, ca: &ServingCa, bundles: &[String], now: Instant) -> bool {
        let ours = certificates(&ca.pem);
        let mut foreign = Vec::from_iter(bundles.iter().flat_map(|bundle| certificates(bundle)));
        foreign.retain(|certificate| !ours.contains(certificate));

        for certificate in &foreign {
            self.sightings.entry(certificate.clone()).or_default();
        }
        self.sightings.retain(|certificate, sighting| {
            let count = foreign.iter().filter(|seen| *seen == certificate).count();
            sighting.update(count, self.overlap, now);
            !ours.contains(certificate) && (count > 0 || sighting.was_just_dropped(now))
        });

        self.sightings.values().any(|sighting| {
            sighting.count > 0 && sighting.kept_until.is_some_and(|until| now < until)
        })
    }
}

/// Splits a PEM text into its certificates, with line ends made alike so that they can be compared.
fn certificates(pem: &str) -> Vec<String> {
    let mut certificates = Vec::new();
    for part in pem.split_inclusive(END) {
        if part.ends_with(END)
            && let Some(start) = part.rfind(BEGIN)
        {
            certificates.push(part[start..].replace('\r', "") + "\n");
        }
    }
    certificates
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes one certificate of each letter.
    fn pem(letters: &str) -> String {
        letters
            .chars()
            .map(|letter| format!("{BEGIN}\n{letter}\n{END}\n"))
            .collect()
    }

    #[test]
    fn another_ca_stays_from_its_first_entry_on_and_longer_once_it_is_put_back() {
        let ca = ServingCa {
            pem: pem("a"),
            keep_others: false,
        };
        let mut foreign_cas = ForeignCas::new(Duration::from_secs(600));
        let start = Instant::now();
        let mut stays_at = |second: u64, entries: [&str; 2]| {
            foreign_cas.may_stay(&ca, &entries.map(pem), start + Duration::from_secs(second))
        };

        assert!(!stays_at(0, ["a", "a"]));

        assert!(stays_at(1000, ["ab", "a"]));
        assert!(stays_at(1001, ["ab", "ab"]));
        assert!(!stays_at(1601, ["ab", "ab"]));

        assert!(!stays_at(1601, ["a", "ab"]));
        assert!(stays_at(1602, ["ab", "ab"]));
        assert!(stays_at(9000, ["ab", "ab"]));

        // A CA that comes just after another went has not been put back.
        assert!(!stays_at(9001, ["a", "a"]));
        assert!(stays_at(9002, ["ac", "ac"]));
        assert!(!stays_at(9603, ["ac", "ac"]));
    }

    #[test]
    fn our_cas_are_added_once_and_others_stay_until_they_may_go() {
        let keeping = ServingCa {
            pem: pem("ab"),
            keep_others: true,
        };
        assert_eq!(keeping.amend(""), Some(pem("ab")));
        assert_eq!(keeping.amend("junk"), Some(pem("ab")));
        assert_eq!(keeping.amend(&pem("xa")), Some(pem("xab")));
        assert_eq!(keeping.amend(&pem("bxa")), None);

        let dropping = ServingCa {
            pem: pem("ab"),
            keep_others: false,
        };
        assert_eq!(dropping.amend(&pem("bxa")), Some(pem("ba")));

        let reformatted = format!("# ours\n{}", pem("ab").replace('\n', "\r\n").trim_end());
        assert_eq!(dropping.amend(&reformatted), None);
    }
}
