//! A review's bytes, through the example policies, to the answer.
#![no_main]

use std::sync::LazyLock;

use windlass_admission::{Catalog, PolicySet, Review, Surroundings, bare_namespace, patch, wire};
use windlass_api::{json::Lenient, manifest, pod::defaults};

static POLICIES: LazyLock<PolicySet> = LazyLock::new(|| {
    let mut catalog = Catalog::default();
    for text in [
        include_str!("../manifests/examples/policies/house-rules.yaml"),
        include_str!("../manifests/examples/policies/restricted.yaml"),
        include_str!("../manifests/examples/setup/logging.yaml"),
        include_str!("../manifests/examples/setup/non-root.yaml"),
    ] {
        for mut document in manifest::read(text.as_bytes()).unwrap() {
            if document.object["kind"] != "AdmissionException" {
                document.object["spec"].unset("match");
            }
            assert_eq!(
                catalog.apply(document.object["kind"].text(), document.object.clone()),
                None
            );
        }
    }
    catalog.set()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok([fields, mut object, old_object]) = wire::decode(bytes) else {
        return;
    };
    let (namespace, ranges) = (bare_namespace("shop"), Default::default());
    let (review, around) = (
        Review::new(&fields, &object, &old_object),
        Surroundings::new(
            &namespace,
            &ranges,
            &Default::default(),
            jiff::Timestamp::UNIX_EPOCH,
        ),
    );
    wire::encode(
        &fields["uid"],
        &POLICIES.validate(&review, &around, None),
        &[],
    );
    if let Some(mut after) = POLICIES.mutate(&review, &around).object {
        after
            .get_mut("spec")
            .into_iter()
            .for_each(|spec| defaults::share_token(&object["spec"], spec));
        let steps: json_patch::Patch =
            serde_json::from_value(patch::diff(&object, &after).into()).unwrap();
        json_patch::patch(&mut object, &steps).unwrap();
    }
});
