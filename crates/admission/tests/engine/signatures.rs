//! `require.signatures`, with a registry's answers given.

use serde_json::Value;
use windlass_admission::{Need, Policy, Stake};
use windlass_api::json::Lenient;
use windlass_signature::{Answer, Digest, Failure, KnownImages, Question, Version};

use crate::world::{World, create, deployment, pod, policy, update, with};

const KEYLESS: &str = "anyOf: [{keyless: {issuer: 'https://i.example', subject: ci}}]";

/// Every tag leads to the hash of its name, and only the tag `good` is signed.
#[derive(Debug)]
struct Registry;

impl KnownImages for Registry {
    fn step(&self, step: &Question) -> Option<Answer> {
        Some(match &step.image.version {
            Version::Tag(tag) => Ok(digest(tag)),
            Version::Digest(given) if *given == digest("good") => Ok(*given),
            Version::Digest(_) => Err(Failure::Refused("unsigned".to_owned())),
        })
    }
}

fn digest(tag: &str) -> Digest {
    Digest::of(tag.as_bytes())
}

fn unanswered(rest: &str) -> World {
    policy(&format!(
        "{{require: {{signatures: [{{images: ['reg.example/*', 'docker.io/nginx'], \
         excludeImages: ['reg.example/free/*'], {KEYLESS}}}]}}, {rest}}}"
    ))
}

fn signed(rest: &str) -> World {
    let mut world = unanswered(rest);
    world.images = Some(Box::new(Registry));
    world
}

fn running(image: &str) -> Value {
    pod(&format!(
        "{{containers: [{{name: app, image: '{image}'}}]}}"
    ))
}

fn mounting(image: &str) -> Value {
    pod(&format!(
        "{{volumes: [{{name: data, image: {{reference: '{image}'}}}}]}}"
    ))
}

#[test]
fn no_other_spelling_of_a_host_evades_the_policy() {
    for (image, is_covered) in [
        ("reg.example/a/b:bad", true),
        ("REG.example/a:bad", true),
        ("reg.example.:443/a:bad", true),
        ("reg.example:0443/a:bad", true),
        (" reg.example/a:bad", true),
        ("nginx", true),
        ("registry-1.docker.io/nginx", true),
        ("index.docker.io/library/nginx", true),
        ("reg.example/free/a:bad", false),
        ("reg.example.other.test/a:bad", false),
        ("other.test/reg.example/a:bad", false),
        ("team/nginx", false),
    ] {
        assert_eq!(
            signed("").allows(create(&running(image))),
            !is_covered,
            "{image}"
        );
    }
}

#[test]
fn an_image_volume_is_pinned_and_keeps_its_digest_when_applied_again() {
    let written = mounting("reg.example/data:good");
    let stored = signed("").mutated(&written);
    let reference = stored["spec"]["volumes"][0]["image"]["reference"].text();
    assert_eq!(
        reference,
        format!("reg.example/data:good@{}", digest("good"))
    );

    let (updated, verdict) = unanswered("").admit(update(&stored, &written));
    assert_eq!((updated, verdict.needs), (stored, Vec::new()));
    assert!(!signed("").allows(create(&mounting("reg.example/data:bad"))));
}

#[test]
fn what_a_mutation_leaves_is_what_is_pinned() {
    let world = signed(
        "mutations: [{name: m, spec: {reinvocationPolicy: Never, matchConstraints: {resourceRules: \
         [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}, \
         matchConditions: [{name: c, expression: \"object.spec.containers[0].image == 'app'\"}], \
         mutations: [{patchType: JSONPatch, jsonPatch: {expression: \"[JSONPatch{op: 'replace', \
         path: '/spec/containers/0/image', value: 'reg.example/app:good'}]\"}}]}}]",
    );
    let pinned = format!("reg.example/app:good@{}", digest("good"));
    assert_eq!(
        world.mutated(&running("app"))["spec"]["containers"][0]["image"],
        pinned
    );
}

#[test]
fn an_exception_for_a_tag_covers_its_pin_and_no_other_digest() {
    let world = signed("")
        .policy("root", "{require: {nonRoot: {}}}")
        .exception(
            "{policy: root, rules: [require], reason: r, match: {namespaces: [shop]}, \
                    images: ['reg.example/app:good']}",
        )
        .except("rules: [require/signatures], images: ['reg.example/app:legacy']");

    assert_eq!(
        world.says(create(&running("reg.example/app:good"))),
        [""; 0]
    );
    let by_digest = format!(
        "rules: [require], images: ['reg.example/app@{}']",
        digest("bad")
    );
    assert!(
        signed("")
            .except(&by_digest)
            .allows(create(&running("reg.example/app:bad")))
    );

    let disguised = running(&format!("reg.example/app:legacy@{}", digest("bad")));
    assert!(world.denial(create(&disguised)).contains("unsigned"));
}

#[test]
fn a_registry_is_asked_only_about_what_is_at_stake() {
    let stakes = |world: &World, request| {
        let (_, verdict) = world.admit(request);
        let stakes = verdict.needs.iter().map(|need| match need {
            Need::Image(_, stake) => *stake,
            other => panic!("{other:?}"),
        });
        stakes.max()
    };
    let old = running("reg.example/app:bad");
    let labelled = with(old.clone(), "metadata.labels", "{a: b}");
    let scaled = with(deployment(&old), "spec.replicas", "3");
    let enforced = unanswered("");

    assert_eq!(stakes(&enforced, create(&old)), Some(Stake::Admission));
    assert_eq!(
        stakes(&enforced, create(&deployment(&old))),
        Some(Stake::Admission)
    );
    assert_eq!(
        stakes(&unanswered("mode: Warn"), create(&old)),
        Some(Stake::Report)
    );
    assert_eq!(
        stakes(&enforced, update(&deployment(&old), &scaled)),
        Some(Stake::Reminder)
    );
    assert_eq!(stakes(&enforced, update(&old, &labelled)), None);
    assert_eq!(
        stakes(&enforced, create(&running("other.example/app"))),
        None
    );
}

#[test]
fn a_bad_entry_is_refused_by_its_field_and_denies_if_it_is_stored() {
    let good = format!("images: ['reg.example/*'], {KEYLESS}");
    for (entry, field) in [
        (format!("images: ['*.example/*'], {KEYLESS}"), "images[0]"),
        (
            format!("images: ['reg.example/app:*'], {KEYLESS}"),
            "images[0]",
        ),
        (format!("images: ['reg.example'], {KEYLESS}"), "images[0]"),
        (
            "images: ['reg.example/*'], anyOf: [{}]".to_owned(),
            "anyOf[0]",
        ),
        (
            "images: ['reg.example/*'], anyOf: [{key: {pem: no-key}}]".to_owned(),
            "anyOf[0].key.pem",
        ),
        (
            "images: ['reg.example/*'], anyOf: [{keyless: {issuer: i, subjectPattern: 'a)|(.*'}}]"
                .to_owned(),
            "anyOf[0].keyless.subjectPattern",
        ),
        (
            format!("{good}, attestations: [{{predicateType: spdx}}]"),
            "attestations[0].predicateType",
        ),
        (
            format!("{good}, attestations: [{{predicateType: 'a:b', expression: object.a}}]"),
            "attestations[0].expression",
        ),
    ] {
        let object = with(
            pod("{}"),
            "spec",
            &format!("{{require: {{signatures: [{{{entry}}}]}}}}"),
        );
        let fault = Policy::compile(&object).unwrap_err();
        assert_eq!(fault.field, format!("spec.require.signatures[0].{field}"));
    }

    let spec = format!("{{require: {{signatures: [{{images: ['*.example/*'], {KEYLESS}}}]}}}}");
    let (_, verdict) = policy("{}")
        .stored_policy(&spec)
        .admit(create(&running("reg.example/a")));
    assert!(!verdict.allowed() && verdict.needs.is_empty());
}
