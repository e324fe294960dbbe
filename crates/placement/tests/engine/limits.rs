use serde_json::json;

use crate::world::{World, node, pod};

#[test]
fn a_pod_past_a_limit_is_told_so_and_the_next_is_placed() {
    let mut terms = pod("terms", 1, "");
    let many = Vec::from_iter((0..30_000).map(|index| json!({"topologyKey": format!("k{index}")})));
    terms["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": many}});

    let mut resources = pod("resources", 1, "");
    resources["spec"]["containers"][0]["resources"]["requests"] = (0..10_000)
        .map(|index| (format!("a.b/r{index}"), json!(1)))
        .collect();

    let mut world = World::with([node("n1", 1, ""), terms, resources, pod("plain", 1, "")]);
    assert_eq!(world.placed(), ["plain"]);
    assert!(world.reports["terms"].message.contains("more than 256"));
    assert!(world.reports["resources"].message.contains("more than 64"));
}
