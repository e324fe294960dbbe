//! `verifyImages` and ImageValidatingPolicy.

use serde_json::json;

use crate::{assert_refused, cel_policies::PODS, cluster_policy, import};

const ISSUER: &str = "https://token.actions.githubusercontent.com";

fn verifying(references: &str, rest: &str) -> String {
    let signer = format!("keyless: {{issuer: '{ISSUER}', subject: 'https://github.com/shop/*'}}");
    let entry =
        format!("imageReferences: [{references}], attestors: [{{entries: [{{{signer}}}]}}]");
    cluster_policy("Pod", &format!("verifyImages: [{{{entry}, {rest}}}]"))
}

#[test]
fn a_keyless_attestor_keeps_its_wildcard_and_its_attestations() {
    let attestations = "attestations: [{type: 'https://slsa.dev/provenance/v1', \
        conditions: [{all: [{key: '{{ builder.id }}', operator: Equals, value: ci}]}]}]";
    let policy = import(&verifying("'ghcr.io/shop/*'", attestations))
        .objects
        .remove(0);

    let entry = &policy["spec"]["require"]["signatures"][0];
    assert_eq!(entry["images"], json!(["ghcr.io/shop/*"]));
    assert_eq!(
        entry["attestations"][0]["expression"],
        "predicate.builder.id == 'ci'"
    );

    let subject = entry["anyOf"][0]["keyless"]["subjectPattern"]
        .as_str()
        .unwrap();
    let subject = regex::Regex::new(&format!("^(?:{subject})$")).unwrap();
    assert!(subject.is_match("https://github.com/shop/web@main"));
    assert!(!subject.is_match("https://githubXcom/shop/web"));
}

#[test]
fn an_image_validating_policy_gives_the_same_requirement() {
    let policy = format!(
        "{{apiVersion: policies.kyverno.io/v1, kind: ImageValidatingPolicy, metadata: {{name: p}}, \
         spec: {{{PODS}, matchImageReferences: [{{glob: 'ghcr.io/shop/*'}}], \
         attestors: [{{name: ci, cosign: {{keyless: {{identities: [{{issuer: '{ISSUER}', subject: me}}]}}}}}}], \
         validations: [{{expression: 'images.containers.map(image, \
         verifyImageSignatures(image, [attestors.ci])).all(e, e > 0)'}}]}}}}"
    );

    let signer = json!({"keyless": {"issuer": ISSUER, "subject": "me"}});
    assert_eq!(
        import(&policy).objects[0]["spec"]["require"]["signatures"],
        json!([{"images": ["ghcr.io/shop/*"], "anyOf": [signer]}])
    );
    assert_refused(
        &policy.replace("e > 0", "e > 1"),
        "validations[0].expression",
    );
}

#[test]
fn what_would_verify_less_is_refused() {
    assert_refused(&verifying("'*'", ""), "list each host");
    assert_refused(&verifying("'ghcr.io/shop/a:v*'", ""), "avoid a tag");
    assert_refused(
        &verifying("'ghcr.io/shop/*'", "type: Notary"),
        "only cosign",
    );
}
