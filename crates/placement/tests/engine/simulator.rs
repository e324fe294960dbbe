use windlass_placement::{Kind, Simulator};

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
