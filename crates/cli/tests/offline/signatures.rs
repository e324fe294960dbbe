//! Signatures, where no registry may be called.

use crate::{expect, explain_with, plugin, policy, run, stream, test_case};

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: p}, \
    spec: {containers: [{name: c, image: 'reg.example/app:1'}]}}";

fn signed_images(mode: &str) -> String {
    policy(&format!(
        "mode: {mode}, require: {{signatures: [{{images: ['reg.example/*'], \
         anyOf: [{{keyless: {{issuer: 'https://i.example', subject: ci}}}}]}}]}}"
    ))
}

#[test]
fn an_unchecked_signature_is_reported_and_is_no_pass() {
    let unchecked = "the signature of reg.example/app:1";
    expect(
        explain_with("", &signed_images("Enforce"), POD),
        1,
        &["not known to be admitted", unchecked],
    );
    expect(
        explain_with("", &signed_images("Warn"), POD),
        0,
        &[unchecked],
    );

    let state = stream(&[&signed_images("Enforce"), POD]);
    let audit = run(
        plugin("audit --state state.yaml"),
        &[("state.yaml", &state)],
    );
    expect(
        audit,
        1,
        &["require/signatures: the registries of some images were not asked"],
    );
}

#[test]
fn a_test_states_which_images_are_signed() {
    let state = signed_images("Enforce");
    for (listed, allowed) in [
        ("['reg.example/app:1']", true),
        ("['reg.example/*']", true),
        ("['reg.example/app:2']", false),
        ("[]", false),
    ] {
        let fields =
            format!("object: {POD}, signedImages: {listed}, expect: {{allowed: {allowed}}}");
        expect(test_case(&state, &fields), 0, &["1 passed"]);
    }

    let unstated = format!("object: {POD}, expect: {{allowed: false}}");
    expect(
        test_case(&state, &unstated),
        1,
        &["set permissions or signedImages"],
    );
}
