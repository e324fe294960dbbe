//! Certificates and logs, under a trusted root of the test's own.

use serde_json::json;
use windlass_e2e::{
    merged,
    signing::{Cosign, Format, ISSUER, Issuance, Registry, Sigstore},
};

use crate::Judge;

const WORKFLOW: &str = "https://git.example/acme/app/release";
const UNTRUSTED: &str = "with a certificate that is not trusted";

#[test]
fn an_identity_gives_the_verdict_that_cosign_gives() {
    let sigstore = Sigstore::start();
    let foreign = Sigstore::start();
    let registry = Registry::start();
    let cosign = Cosign::without_key();
    let judge = Judge::new(
        &registry.host,
        &json!({"keyless": {"issuer": ISSUER, "subject": WORKFLOW}}),
    );
    judge.write("root.json", sigstore.trusted_root());

    let good = Issuance::to(WORKFLOW);
    let old = Issuance {
        issued_minutes_ago: 60,
        ..good.clone()
    };
    let cases = [
        ("right", &sigstore, good.clone(), None),
        (
            "since-expired",
            &sigstore,
            Issuance {
                logged_minutes_ago: 55,
                ..old.clone()
            },
            None,
        ),
        ("used-after-expiry", &sigstore, old, Some(UNTRUSTED)),
        ("foreign", &foreign, good.clone(), Some(UNTRUSTED)),
        (
            "unlogged",
            &sigstore,
            Issuance {
                is_in_certificate_log: false,
                ..good.clone()
            },
            Some(UNTRUSTED),
        ),
        (
            "other-subject",
            &sigstore,
            Issuance::to("https://git.example/other"),
            Some("by \"https://git.example/other\""),
        ),
        (
            "other-issuer",
            &sigstore,
            Issuance {
                issuer: "https://other.example".to_owned(),
                ..good
            },
            Some("from \"https://other.example\""),
        ),
    ];

    for format in Format::ALL {
        for (tag, services, issuance, refusal) in &cases {
            let image = registry.push(&format!("app:{tag}"));
            services.issue(issuance.clone());
            cosign.sign_keyless(&image, format, services);

            let flags =
                format!("--certificate-identity {WORKFLOW} --certificate-oidc-issuer {ISSUER}");
            let oracle = cosign.verify_under(&sigstore, &flags, &image);
            assert_eq!(
                oracle.is_ok(),
                refusal.is_none(),
                "{format:?} {tag}: {oracle:?}"
            );

            let verdict = judge.judge(&format!("app:{tag}"));
            match refusal {
                None => verdict.assert_admitted(),
                Some(why) => verdict.assert_denied(why),
            }
        }
    }

    for (pattern, is_admitted) in [
        (r"https://git\.example/acme/.*", true),
        (r"https://git\.example/acme", false),
        (r"git\.example/acme/.*", false),
        (r"https://git\.example/acme|nothing", false),
    ] {
        judge.require(
            &json!({"anyOf": [{"keyless": {"issuer": ISSUER, "subjectPattern": pattern}}]}),
        );
        assert_eq!(
            judge.judge("app:right").is_admitted(),
            is_admitted,
            "{pattern}"
        );
    }

    let under_public_root = Judge::new(
        &registry.host,
        &json!({"keyless": {"issuer": ISSUER, "subject": WORKFLOW}}),
    );
    under_public_root
        .judge("app:right")
        .assert_denied(UNTRUSTED);
}

#[test]
fn a_key_that_requires_the_log_gives_the_verdict_that_cosign_gives() {
    let sigstore = Sigstore::start();
    let foreign = Sigstore::start();
    let registry = Registry::start();
    let cosign = Cosign::generate();
    let signer = merged(cosign.signer(), &json!({"key": {"requireLog": true}}));
    let judge = Judge::new(&registry.host, &signer);
    judge.write("root.json", sigstore.trusted_root());

    for format in Format::ALL {
        for (log, is_admitted) in [
            (Some(&sigstore), true),
            (Some(&foreign), false),
            (None, false),
        ] {
            let image = registry.push("app:1");
            match log {
                Some(log) => cosign.sign_into_log(&image, format, log),
                None => cosign.sign(&image, format),
            }

            let oracle = cosign.verify_under(&sigstore, "--key cosign.pub", &image);
            let verdict = judge.judge("app:1");
            assert_eq!(
                verdict.is_admitted(),
                is_admitted,
                "{format:?}: {verdict:?}"
            );
            assert_eq!(oracle.is_ok(), is_admitted, "{format:?}: {oracle:?}");
        }
    }
}
