use crate::{NODE, expect, plugin, pod, run, stream};

#[test]
fn each_remedy_is_enough_for_the_pod_to_fit() {
    let tainted = NODE
        .replace("n1", "n2")
        .replace("cpu: 2", "cpu: 8")
        .replace(
            "status:",
            "spec: {taints: [{key: a, value: b, effect: NoSchedule}]}, status:",
        );
    let why = |pod: &str| {
        run(
            plugin("why p --state state.yaml"),
            &[("state.yaml", &stream(&[NODE, &tainted, pod]))],
        )
    };

    let large = pod("resources: {requests: {cpu: 2500m}}");
    expect(
        why(&large),
        1,
        &[
            "to fit   request at most 2 cpu in all, for n1",
            "or       tolerate the taint a=b:NoSchedule, for n2",
        ],
    );
    expect(
        why(&large.replace("2500m", "2")),
        1,
        &[
            "it fits n1 now",
            "check that one named \"default-scheduler\" runs",
        ],
    );
    expect(
        why(&large.replace("spec: {", "spec: {tolerations: [{key: a, value: b}], ")),
        1,
        &["it fits n2 now"],
    );
    expect(
        why(NODE),
        2,
        &["there is no pod \"p\" in the namespace \"default\""],
    );
}
