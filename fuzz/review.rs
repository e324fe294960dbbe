//! A review's bytes, through the example policies, to the answer.
#![no_main]

use std::sync::LazyLock;

use windlass_admission::{Catalog, Facts, PolicySet, Stage, bare_namespace, wire};
use windlass_api::{json::Lenient, manifest};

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
    let Ok(request) = wire::decode(bytes) else {
        return;
    };
    let namespace = bare_namespace("shop");
    let ranges = Default::default();
    let facts = Facts::new(
        &namespace,
        &ranges,
        Default::default(),
        jiff::Timestamp::UNIX_EPOCH,
    );

    for stage in [Stage::Validate(None), Stage::Mutate] {
        let decision = POLICIES.judge(stage, &request.review(), &facts);
        wire::encode(&request.fields, &decision.verdict, &decision.patch);

        let steps: json_patch::Patch = serde_json::from_value(decision.patch.into()).unwrap();
        json_patch::patch(&mut request.object.clone(), &steps).unwrap();
    }
});
