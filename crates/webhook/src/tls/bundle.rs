//! What a registration's `caBundle` must hold. Pure.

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
    whole.filter_map(|part| Some(format!("{}\n", part[part.rfind(BEGIN)?..].replace('\r', "")))).collect()
}

impl OwnCa {
    pub fn is_in(&self, bundle: &str) -> bool {
        let present = certificates(bundle);
        certificates(&self.pem).iter().all(|certificate| present.contains(certificate))
    }

    /// The bundle to write in place of `present`, if that will not do.
    pub fn amend(&self, present: &str) -> Option<String> {
        let present = certificates(present);
        let ours = certificates(&self.pem);

        let mut wanted = present.clone();
        wanted.retain(|certificate| self.keep_others || ours.contains(certificate));
        wanted.extend(ours.into_iter().filter(|certificate| !present.contains(certificate)));
        (wanted != present).then(|| wanted.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_cas_are_added_once_and_others_stay_until_they_may_go() {
        let pem =
            |bodies: &str| String::from_iter(bodies.chars().map(|body| format!("{BEGIN}\n{body}\n{END}\n")));
        for (present, keep_others, wanted) in [
            (String::new(), true, Some(pem("ab"))),
            ("junk".to_owned(), true, Some(pem("ab"))),
            (pem("xa"), true, Some(pem("xab"))),
            (pem("bxa"), true, None),
            (pem("bxa"), false, Some(pem("ba"))),
            (format!("# ours\n{}", pem("ab").replace('\n', "\r\n").trim_end()), false, None),
        ] {
            assert_eq!(OwnCa { pem: pem("ab"), keep_others }.amend(&present), wanted, "{present}");
        }
    }
}
