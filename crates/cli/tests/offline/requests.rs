//! A test's operation, old object, user and permissions.

use crate::{expect, explain_with, matching, mutating, policy, test_case, validating};

fn config(value: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, data: {{a: {value}}}}}")
}

fn rule(operation: &str, expression: &str) -> String {
    policy(&validating(
        &matching("", "configmaps", operation),
        expression,
    ))
}

#[test]
fn an_update_sees_the_old_object() {
    let state = rule("UPDATE", "object.data == oldObject.data");
    for (old, allowed) in [("one", true), ("two", false)] {
        let objects = format!("object: {}, oldObject: {}", config("one"), config(old));
        let fields = format!("{objects}, expect: {{allowed: {allowed}}}");
        expect(test_case(&state, &fields), 0, &["1 passed"]);
    }
}

#[test]
fn an_update_is_mutated_as_an_update() {
    let objects = format!("object: {}, oldObject: {}", config("one"), config("two"));
    for (operation, expectation) in [
        ("UPDATE", "mutated: {data: {b: added}}"),
        ("CREATE", "changed: false"),
    ] {
        let head = matching("", "configmaps", operation);
        let state = policy(&mutating(&head, "Object{data: {'b': 'added'}}"));
        let fields = format!("{objects}, expect: {{{expectation}}}");
        expect(test_case(&state, &fields), 0, &["1 passed"]);
    }
}

#[test]
fn a_delete_sees_the_user() {
    let state = rule("DELETE", "oldObject.data.a in request.userInfo.groups");
    for (group, allowed) in [("owners", true), ("guests", false)] {
        let fields = format!(
            "operation: DELETE, oldObject: {}, user: {{username: ann, groups: [{group}]}}, \
             expect: {{allowed: {allowed}}}",
            config("owners")
        );
        expect(test_case(&state, &fields), 0, &["1 passed"]);
    }
}

const MAY_SCALE: &str = "authorizer.group('apps').resource('deployments').subresource('scale')\
    .namespace('default').check('update').allowed()";

#[test]
fn the_authorizer_allows_exactly_the_stated_permissions() {
    let granted = "verbs: [update], apiGroups: [apps], resources: [deployments/scale]";
    for (permission, allowed) in [
        (granted.to_owned(), true),
        (granted.replace("update", "'*'"), true),
        (granted.replace("/scale", ""), false),
        (format!("{granted}, namespace: other"), false),
        (format!("{granted}, user: bob"), false),
    ] {
        let fields = format!(
            "object: {}, user: {{username: ann}}, permissions: [{{{permission}}}], \
             expect: {{allowed: {allowed}}}",
            config("one")
        );
        expect(
            test_case(&rule("CREATE", MAY_SCALE), &fields),
            0,
            &["1 passed"],
        );
    }
}

#[test]
fn without_permissions_the_authorizer_never_says_yes() {
    let strict = rule("CREATE", MAY_SCALE);
    let lenient = strict.replace("validations:", "failurePolicy: Ignore, validations:");
    let why = "not checked: whether the caller may update deployments";

    expect(
        explain_with("", &strict, &config("one")),
        1,
        &["denied", why],
    );
    expect(
        explain_with("", &lenient, &config("one")),
        1,
        &["1 undecided", why],
    );

    let warning = lenient.replace("rules: [", "mode: Warn, rules: [");
    expect(explain_with("", &warning, &config("one")), 0, &[why]);
}

#[test]
fn a_request_that_makes_no_sense_is_bad_input() {
    let object = config("one");
    let other = object.replace("name: c", "name: d");

    for (fields, says) in [
        ("operation: UPDATE".to_owned(), "set oldObject"),
        ("operation: PATCH".to_owned(), "cases[0].operation"),
        (
            format!("operation: CREATE, oldObject: {object}"),
            "remove oldObject",
        ),
        (
            format!("oldObject: {other}"),
            "is not the ConfigMap default/c",
        ),
        ("user: {name: ann}".to_owned(), "cases[0].user"),
        ("permissions: [{verbs: [get]}]".to_owned(), "allows nothing"),
    ] {
        let fields = format!("object: {object}, {fields}, expect: {{allowed: true}}");
        expect(test_case(&policy(""), &fields), 2, &[says]);
    }
}
