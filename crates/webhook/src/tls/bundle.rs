//! What a registration's `caBundle` must hold. Pure.

use std::time::{Duration, Instant};

/// A CA that is put back this soon after it was dropped is still served by some replica, and stays for a day.
const PROTEST: Duration = Duration::from_secs(5);
const DAY: Duration = Duration::from_hours(24);

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// The CAs that vouch for this replica's certificate.
#[derive(Clone, PartialEq)]
pub struct OwnCa {
    pub pem: String,
    /// The CA is so new that some replica may still serve a certificate of the one before it.
    pub keep_others: bool,
}

fn certificates(pem: &str) -> Vec<String> {
    let whole = pem.split_inclusive(END).filter(|part| part.ends_with(END));
    whole
        .filter_map(|part| {
            Some(format!(
                "{}\n",
                part[part.rfind(BEGIN)?..].replace('\r', "")
            ))
        })
        .collect()
}

impl OwnCa {
    pub fn is_in(&self, bundle: &str) -> bool {
        let present = certificates(bundle);
        certificates(&self.pem)
            .iter()
            .all(|certificate| present.contains(certificate))
    }

    /// The bundle to write in place of `present`, if that will not do.
    pub fn amend(&self, present: &str) -> Option<String> {
        let present = certificates(present);
        let ours = certificates(&self.pem);

        let mut wanted = present.clone();
        wanted.retain(|certificate| self.keep_others || ours.contains(certificate));
        wanted.extend(
            ours.into_iter()
                .filter(|certificate| !present.contains(certificate)),
        );
        (wanted != present).then(|| wanted.concat())
    }
}

/// How long the CAs that are not ours stay: replicas of another release may serve them.
pub struct Strangers {
    overlap: Duration,
    /// How many the entries hold together.
    count: usize,
    dropped_at: Option<Instant>,
    kept_until: Option<Instant>,
}

impl Strangers {
    pub fn new(overlap: Duration) -> Self {
        Self {
            overlap,
            count: 0,
            dropped_at: None,
            kept_until: None,
        }
    }

    /// To be asked at every change of the bundles.
    pub fn may_stay(&mut self, ca: &OwnCa, bundles: &[String], now: Instant) -> bool {
        let ours = certificates(&ca.pem);
        let all = bundles.iter().flat_map(|bundle| certificates(bundle));
        let count = all
            .filter(|certificate| !ours.contains(certificate))
            .count();

        if count < self.count {
            self.dropped_at = Some(now);
        } else if count > self.count {
            let is_put_back = self.dropped_at.is_some_and(|time| now - time < PROTEST);
            let until = now + if is_put_back { DAY } else { self.overlap };
            self.kept_until = self.kept_until.max(Some(until));
        }
        self.count = count;
        self.kept_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pem(bodies: &str) -> String {
        bodies
            .chars()
            .map(|body| format!("{BEGIN}\n{body}\n{END}\n"))
            .collect()
    }

    #[test]
    fn another_ca_stays_from_its_first_entry_on_and_longer_once_it_is_put_back() {
        let ca = OwnCa {
            pem: pem("a"),
            keep_others: false,
        };
        let mut strangers = Strangers::new(Duration::from_secs(600));
        let start = Instant::now();
        for (second, entries, stays) in [
            (0, ["a", "a"], false),
            (1000, ["ab", "a"], true),
            (1001, ["ab", "ab"], true),
            (1601, ["ab", "ab"], false),
            (1601, ["a", "ab"], false),
            (1602, ["ab", "ab"], true),
            (9000, ["ab", "ab"], true),
        ] {
            assert_eq!(
                strangers.may_stay(&ca, &entries.map(pem), start + Duration::from_secs(second)),
                stays,
                "{second}"
            );
        }
    }

    #[test]
    fn our_cas_are_added_once_and_others_stay_until_they_may_go() {
        for (present, keep_others, wanted) in [
            (String::new(), true, Some(pem("ab"))),
            ("junk".to_owned(), true, Some(pem("ab"))),
            (pem("xa"), true, Some(pem("xab"))),
            (pem("bxa"), true, None),
            (pem("bxa"), false, Some(pem("ba"))),
            (
                format!("# ours\n{}", pem("ab").replace('\n', "\r\n").trim_end()),
                false,
                None,
            ),
        ] {
            assert_eq!(
                OwnCa {
                    pem: pem("ab"),
                    keep_others
                }
                .amend(&present),
                wanted,
                "{present}"
            );
        }
    }
}
