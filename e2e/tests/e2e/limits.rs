//! Past each limit on what others send us, the refusal says so; the largest valid object passes.

use serde_json::json;
use windlass_e2e::{merged, responder::Responder};

use crate::{
    node_pools::pool,
    stage::{CLUSTER, Stage, assert_says, pod_with},
};

#[test]
fn the_largest_pod_that_the_api_server_stores_is_mutated_and_updated() {
    let stage = Stage::shared();
    stage.enact(
        "AdmissionPolicy",
        "{defaults: {labels: {seen: 'yes'}}, require: {labels: [{key: seen}]}}",
    );
    // etcd takes 1.5 MiB. An update carries the pod twice, and each `<` is six bytes of JSON.
    let env = json!({"env": [{"name": "A", "value": "<".repeat(1_500_000)}]});
    let mut large = merged(
        pod_with("large", "{}"),
        &json!({"metadata": {"namespace": stage.namespace}, "spec": {"schedulerName": "nobody"}}),
    );
    large["spec"]["containers"][0] = merged(large["spec"]["containers"][0].take(), &env);
    assert_eq!(CLUSTER.create(&large)["metadata"]["labels"]["seen"], "yes");
    assert_says(
        &stage.try_kubectl("label pod/large seen-").unwrap_err(),
        &["require/labels"],
    );
    stage.kubectl("label pod/large more=yes");
    CLUSTER.delete(&large);
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn an_outside_answer_that_is_too_large_or_too_deep_is_refused() {
    let stage = Stage::simulated();
    for (answer, says) in [
        (
            format!("{{\"machines\": [{}]}}", " ".repeat(2 << 20)),
            "larger than 1 MiB",
        ),
        ("[".repeat(100_000), "list is unusable"),
    ] {
        let provider = Responder::plain(move |_: &str| (200, answer.clone()));
        stage.apply(pool("$NS", json!({"http": {"url": provider.url}}), "{}"));
        assert_says(
            &stage.expect_reason("nodepool/$NS", "Ready", "ProviderUnusable"),
            &[says],
        );
        stage.kubectl("delete nodepool/$NS");
    }
}
