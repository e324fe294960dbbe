use windlass_placement::{Kind, POD_GROUP_LABEL, Simulator};

use crate::world::{config, node, pod};

#[test]
fn a_simulator_counts_bound_and_nominated_pods_and_no_others() {
    let mut simulator = Simulator::new(config("").unwrap(), 0);
    simulator
        .apply_value(Kind::Node, &"n".into(), &node("n", 1, ""))
        .unwrap();

    for (other, leaves_room) in [
        ("spec: {nodeName: 'n'}", false),
        ("", true),
        ("status: {nominatedNodeName: 'n'}", false),
        ("spec: {nodeName: 'n'}, status: {phase: Succeeded}", true),
    ] {
        simulator
            .apply_value(Kind::Pod, &"shop/other".into(), &pod("other", 1, other))
            .unwrap();
        let explanation = simulator
            .explain(&"shop/a".into(), &pod("a", 1, ""))
            .unwrap();
        assert_eq!(explanation.node.is_some(), leaves_room, "{other}");
    }
}

#[test]
fn text_and_values_are_refused_for_the_same_field() {
    let mut simulator = Simulator::new(config("").unwrap(), 0);
    let key = "shop/a".into();
    let broken = pod("a", 1, "spec: {priority: high}");

    let of_value = simulator.apply_value(Kind::Pod, &key, &broken).unwrap_err();
    assert_eq!(of_value.field, "spec.priority");
    assert_eq!(
        simulator.apply(Kind::Pod, &key, Some(&broken.to_string())),
        Err(of_value)
    );
}

#[test]
fn a_pod_that_names_its_node_is_kept_off_only_by_a_no_execute_taint() {
    let tolerant = "spec: {tolerations: [{operator: Exists}]}";

    for (effect, changes, is_taken) in [
        ("NoSchedule", "", true),
        ("NoExecute", "", false),
        ("NoExecute", tolerant, true),
    ] {
        let mut simulator = Simulator::new(config("").unwrap(), 0);
        let taints = format!("spec: {{taints: [{{key: broken, effect: {effect}}}]}}");
        simulator
            .apply_value(Kind::Node, &"n1".into(), &node("n1", 1, &taints))
            .unwrap();
        let pod = simulator
            .draft(&"shop/a".into(), &pod("a", 1, changes))
            .unwrap();

        let pinned = simulator.trial().pin(&pod, "n1");
        assert_eq!(pinned.is_some(), is_taken, "{effect} {changes}");
    }
}

#[test]
fn the_stock_profile_places_no_gangs() {
    let config = config("").unwrap().with_stock_profile().unwrap();
    let mut simulator = Simulator::new(config, 0);
    simulator
        .apply_value(Kind::Node, &"n1".into(), &node("n1", 1, ""))
        .unwrap();

    // The PodGroup does not exist, which stops the pod only under a profile with gangs.
    for (scheduler, fits) in [("default-scheduler", true), ("windlass", false)] {
        let changes = format!(
            "metadata: {{labels: {{{POD_GROUP_LABEL}: g}}}}, spec: {{schedulerName: {scheduler}}}"
        );
        let explanation = simulator
            .explain(&"shop/a".into(), &pod("a", 1, &changes))
            .unwrap();
        assert_eq!(explanation.node.is_some(), fits, "{scheduler}");
    }
}
