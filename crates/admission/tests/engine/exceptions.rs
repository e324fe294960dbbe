//! Exceptions for objects and for callers.

use windlass_admission::Exception;

use crate::world::*;

const TEAM: &str = "{require: {labels: [{key: team}]}}";

fn by(user: &str, request: Request) -> Request {
    request.field(
        "userInfo",
        &format!("{{username: '{user}', groups: ['of-{user}']}}"),
    )
}

#[test]
fn a_workload_is_admitted_only_if_the_exception_covers_the_names_of_its_pods() {
    let web = deployment(&pod("{}"));
    for (objects, is_admitted) in [
        ("[web]", false),
        ("[web, 'web-*']", true),
        ("['db-*']", false),
    ] {
        let world = policy(TEAM).except(&format!("rules: [require], objects: {objects}"));
        assert_eq!(world.allows(create(&web)), is_admitted, "{objects}");
        assert_eq!(world.allows(create(&pod("{}"))), is_admitted, "{objects}");
    }
}

#[test]
fn an_exception_for_a_caller_does_not_pass_to_the_pods_of_their_workload() {
    let world = policy(TEAM).except("rules: [require], callers: {users: [ci], groups: [of-ops]}");

    for (user, is_admitted) in [("ci", true), ("ops", true), ("dev", false)] {
        assert_eq!(
            world.allows(by(user, create(&pod("{}")))),
            is_admitted,
            "{user}"
        );
    }
    assert!(!world.allows(by("ci", create(&deployment(&pod("{}"))))));
}

#[test]
fn a_caller_can_be_excepted_for_objects_in_no_namespace() {
    let never = rule("never", ["", "v1", "nodes"], "CREATE", "false");
    let world = policy(&rules(&[never]))
        .exception("{policy: main, reason: test, rules: [rules/never], callers: {users: [ci]}}");
    let node = yaml("{apiVersion: v1, kind: Node, metadata: {name: n}}");

    assert!(world.allows(by("ci", create(&node))));
    assert!(!world.allows(by("dev", create(&node))));
}

#[test]
fn an_exception_for_every_caller_is_refused() {
    for callers in ["{}", "{users: ['*']}", "{groups: ['system:*']}"] {
        let spec = format!("{{policy: p, reason: test, rules: [require], callers: {callers}}}");
        assert_eq!(
            Exception::compile(&named("e", &spec)).unwrap_err().field,
            "spec.callers"
        );
    }
}
