//! Keys and attestations, in both of cosign's formats, with `cosign verify` as the oracle.

use rcgen::{KeyPair, PKCS_ECDSA_P384_SHA384, PKCS_ED25519};
use serde_json::json;
use windlass_e2e::signing::{Cosign, Format, Registry};

use crate::{Judge, Verdict, digest_of, tag_for};

const PROVENANCE: &str = "https://builds.example/provenance/v1";

#[test]
fn a_key_gives_the_verdict_that_cosign_gives() {
    let ours = Cosign::generate();
    let theirs = Cosign::generate();

    for format in Format::ALL {
        let registry = Registry::start();
        let judge = Judge::new(&registry.host, &ours.signer());
        let signed = registry.push("app:signed");
        ours.sign(&signed, format);
        theirs.sign(&signed, format);
        theirs.sign(&registry.push("app:foreign"), format);
        registry.push("app:unsigned");

        let suffix = if format == Format::Tag { ".sig" } else { "" };
        let copied = registry.push("app:copied");
        registry.crane(&format!(
            "tag @/app:{}{suffix} {}{suffix}",
            tag_for(&signed),
            tag_for(&copied)
        ));

        let pinned = format!("{}/app:signed@{}", registry.host, digest_of(&signed));
        assert_eq!(judge.judge("app:signed"), Verdict::Admitted(pinned));
        assert!(ours.verifies(&signed));

        for (tag, found) in [
            (
                "foreign",
                "found a signature by another key; wanted a signature by the key ",
            ),
            ("unsigned", "found no signature"),
            ("copied", "found a signature for another digest"),
            ("absent", "has no such tag"),
        ] {
            judge.judge(&format!("app:{tag}")).assert_denied(found);
            assert!(!ours.verifies(&format!("{}/app:{tag}", registry.host)));
        }

        let disguised = format!("app:signed@{}", digest_of(&copied));
        judge.judge(&disguised).assert_denied("another digest");
        judge.require(&json!({"anyOf": [ours.signer(), theirs.signer()]}));
        judge.judge("app:foreign").assert_admitted();
    }
}

#[test]
fn keys_of_other_algorithms_verify() {
    let registry = Registry::start();
    for (algorithm, format) in [
        (&PKCS_ECDSA_P384_SHA384, Format::Bundle),
        (&PKCS_ECDSA_P384_SHA384, Format::Tag),
        (&PKCS_ED25519, Format::Bundle),
        (&PKCS_ED25519, Format::Tag),
    ] {
        let cosign = Cosign::import(&KeyPair::generate_for(algorithm).unwrap().serialize_pem());
        cosign.sign(&registry.push("app:1"), format);

        let verdict = Judge::new(&registry.host, &cosign.signer()).judge("app:1");
        assert!(
            verdict.is_admitted(),
            "{algorithm:?} {format:?} {verdict:?}"
        );
    }
}

#[test]
fn an_attestation_is_no_signature_and_must_meet_its_expression() {
    let ours = Cosign::generate();
    let theirs = Cosign::generate();

    for format in Format::ALL {
        let registry = Registry::start();
        let judge = Judge::new(&registry.host, &ours.signer());
        let image = registry.push("app:1");
        let attest =
            |cosign: &Cosign, predicate| cosign.attest(&image, format, PROVENANCE, &predicate);

        attest(&ours, json!({"branch": "topic"}));
        judge.judge("app:1").assert_denied(&format!(
            "found an attestation of {PROVENANCE}; wanted a signature"
        ));
        ours.sign(&image, format);
        judge.judge("app:1").assert_admitted();

        let require = |attestation| {
            judge.require(&json!({"anyOf": [ours.signer()], "attestations": [attestation]}));
            judge.judge("app:1")
        };
        let from_main =
            json!({"predicateType": PROVENANCE, "expression": "predicate.branch == 'main'"});
        require(json!({"predicateType": PROVENANCE})).assert_admitted();
        require(json!({"predicateType": "https://spdx.dev/Document"}))
            .assert_denied("wanted an attestation of https://spdx.dev/Document");
        require(json!({"predicateType": PROVENANCE, "expression": "predicate.absent == 1"}))
            .assert_denied("on which the expression fails");

        attest(&theirs, json!({"branch": "main"}));
        require(from_main.clone()).assert_denied("for which the expression is false");
        attest(
            &ours,
            json!({"branch": "main", "padding": "x".repeat(300_000)}),
        );
        require(from_main).assert_admitted();
    }
}

#[test]
fn an_index_is_pinned_and_verified_as_a_whole() {
    let registry = Registry::start();
    let cosign = Cosign::generate();
    let judge = Judge::new(&registry.host, &cosign.signer());
    let amd64 = registry.push("app:amd64");
    let arm64 = registry.push("app:arm64");
    let index = registry.crane(&format!("index append -m {amd64} -m {arm64} -t @/app:1"));

    cosign.sign(&amd64, Format::Bundle);
    judge.judge("app:1").assert_denied("found no signature");
    assert!(!cosign.verifies(&index));

    cosign.sign(&index, Format::Bundle);
    let pinned = format!("{}/app:1@{}", registry.host, digest_of(&index));
    assert_eq!(judge.judge("app:1"), Verdict::Admitted(pinned));
    judge.judge("app:arm64").assert_denied("found no signature");
    assert!(!cosign.verifies(&arm64));
}
