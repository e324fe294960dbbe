use crate::world::{World, config, node, pod};

#[test]
fn what_is_unknown_or_unsupported_is_refused_by_name() {
    for (fields, expected) in [
        ("profile: []", "profile: unknown field"),
        (
            "extenders: [{urlPrefix: 'http://x'}]",
            "extenders[0]: the extender \"http://x\" is not supported",
        ),
        (
            "profiles: [{plugins: {score: {enabled: [{name: ImageLocalty}]}}}]",
            "profiles[0].plugins.score.enabled[0]: unknown plugin \"ImageLocalty\"; did you mean",
        ),
        (
            "profiles: [{plugins: {scor: {}}}]",
            "profiles[0].plugins: unknown variant `scor`",
        ),
        (
            "profiles: [{plugins: {filter: {enabled: [{name: ImageLocality}]}}}]",
            "profiles[0].plugins.filter.enabled[0]: ImageLocality has no such",
        ),
        (
            "profiles: [{plugins: {multiPoint: {disabled: [{name: '*'}]}}}]",
            "profiles[0].plugins.queueSort: no plugin is left",
        ),
        (
            "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {strategy: {}}}]}]",
            "profiles[0].pluginConfig[0].args.strategy: unknown field",
        ),
        (
            "profiles: [{pluginConfig: [{name: NodeAffinity, \
             args: {addedAffinity: {required: {}}}}]}]",
            "profiles[0].pluginConfig[0].args.addedAffinity: required: unknown field",
        ),
        (
            "profiles: [{schedulerName: a}, {schedulerName: a}]",
            "profiles[1].schedulerName: \"a\" is used twice",
        ),
        (
            "leaderElection: {renewDeadline: 20s}",
            "leaderElection.leaseDuration: make it longer",
        ),
        (
            "apiVersion: kubescheduler.config.k8s.io/v1beta3",
            "apiVersion: \"kubescheduler.config.k8s.io/v1beta3\" is not supported",
        ),
    ] {
        let error = config(fields).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn each_profile_places_its_own_pods_in_its_own_way() {
    let packing = "{schedulerName: packer,
        plugins: {score: {disabled: [{name: '*'}], enabled: [{name: NodeResourcesFit}]}},
        pluginConfig: [{name: NodeResourcesFit,
          args: {kind: NodeResourcesFitArgs, scoringStrategy: {type: MostAllocated}}}]}";
    let mut world = World::configured(
        &format!("profiles: [{{}}, {packing}]"),
        [
            node("busy", 9, ""),
            node("idle", 9, ""),
            pod("x", 4, "spec: {nodeName: busy}"),
        ],
    );
    world
        .add(pod("a", 1, ""))
        .add(pod("b", 1, "spec: {schedulerName: packer}"))
        .add(pod("c", 1, "spec: {schedulerName: default-scheduler}"));
    assert_eq!(world.decide(), ["a on idle", "b on busy"]);
}

#[test]
fn both_of_scheduler_plugins_timings_are_accepted() {
    let args = "{permitWaitingTimeSeconds: 10, podGroupBackoffSeconds: 1}";
    config(&format!(
        "profiles: [{{pluginConfig: [{{name: Coscheduling, args: {args}}}]}}]"
    ))
    .unwrap();
}

#[test]
fn any_name_may_be_disabled_and_an_unknown_one_gets_a_warning() {
    let disabled = "[{name: NodePorts}, {name: EBSLimits}, {name: '*'}, {name: NodePort}]";
    let config = config(&format!(
        "profiles: [{{plugins: {{filter: {{disabled: {disabled}}}}}}}]"
    ))
    .unwrap();

    let [retired, misspelt] = config.warnings() else {
        panic!("{:?}", config.warnings());
    };
    assert_eq!(retired.field, "profiles[0].plugins.filter.disabled[1]");
    assert_eq!(
        misspelt.message,
        r#"unknown plugin "NodePort", so this has no effect; did you mean "NodePorts"?"#
    );
}
