//! What the compiler refuses, and how evaluation is bounded. What expressions *mean* is compared
//! with a real API server in `e2e/tests/oracle/cel.rs`.

use serde_json::{Value, json};
use windlass_expr::{Activation, CompileError, Environment, Error};

fn eval_in(environment: &Environment, source: &str, object: &Value) -> Result<Option<bool>, Error> {
    let program = environment.compile(source).unwrap();
    Activation::new(environment, &[object])
        .eval(&program)
        .map(|value| value.as_bool())
}

fn eval(source: &str, object: &Value) -> Result<Option<bool>, Error> {
    eval_in(&Environment::new(&["object"]), source, object)
}

fn refusal(source: &str) -> String {
    Environment::new(&["object"])
        .compile(source)
        .unwrap_err()
        .to_string()
}

#[test]
fn a_syntax_error_has_its_position() {
    let error = Environment::new(&["object"])
        .compile("object.a &&\n  object.b ==)")
        .unwrap_err();

    assert!(
        matches!(
            error,
            CompileError::Syntax {
                line: 2,
                column: 14,
                ..
            }
        ),
        "{error}"
    );
}

#[test]
fn what_is_unsupported_is_refused_by_name() {
    for (source, expected) in [
        (
            "resource.Get('v1', 'secrets', 'shop', 'token')",
            "no Secret can be read",
        ),
        (
            "resource.List('v1', 'pods/../secrets', '')",
            "is no resource",
        ),
        ("resource.List('/v1', 'secrets', '')", "is no apiVersion"),
        ("resource.List('v1', object.kind, '')", "must be literals"),
        ("Object{a: 1}", "is not supported"),
        (
            "http.Get('https://example.com')",
            "the library \"http\" is not supported",
        ),
        ("objet.spec", "did you mean \"object\""),
        ("object.name.startWith('a')", "did you mean \"startsWith\""),
        (
            "math.greatest(1, 2) == 2",
            "\"math.greatest\" is not supported",
        ),
        ("object.name.contains()", "no overload of \"contains\""),
        ("variables.missing", "variables.missing is not defined"),
        (
            "object.name.matches('(')",
            "invalid regular expression \"(\"",
        ),
    ] {
        let message = refusal(source);
        assert!(message.contains(expected), "{source}: {message}");
    }
}

#[test]
fn huge_and_deep_expressions_are_refused() {
    for source in [
        "(".repeat(50_000),
        "1+".repeat(40_000) + "1",
        "1+".repeat(2000) + "1",
        "!".repeat(200_000),
        format!("object{}", ".a".repeat(4000)),
    ] {
        assert!(!refusal(&source).is_empty());
    }

    let within_the_limit = "1+".repeat(120) + "1 == 121";
    assert_eq!(eval(&within_the_limit, &Value::Null), Ok(Some(true)));
}

#[test]
fn a_chain_of_variables_counts_towards_the_depth() {
    let mut environment = Environment::new(&[]);
    environment.define("v0", "1").unwrap();

    let first_refused = (1..1000).find(|n| {
        let source = format!("variables.v{} + 1", n - 1);
        environment.define(&format!("v{n}"), &source).is_err()
    });

    assert_eq!(first_refused, Some(64));
}

#[test]
fn no_operator_or_function_gets_round_the_budget() {
    let object = json!({"items": (0..2000).collect::<Vec<_>>(), "text": "a".repeat(100_000)});

    for source in [
        "object.items.all(a, object.items.all(b, true)) || true",
        "object.items.exists(a, object.items.exists(b, false))",
        "object.text.replace('a', object.text) != ''",
        "object.items.map(a, object.text).join() != ''",
        "object.items.all(a, object.items == object.items)",
        "sets.equivalent(object.items, object.items)",
        "lists.range(9223372036854775807).size() > 0",
        "object.items.all(a, object.text.matches('^a+$'))",
        "object.items.all(a, 'x'.matches('x|' + string(a)))",
        "'%s'.format([object.items.map(a, object)]) != ''",
    ] {
        assert_eq!(eval(source, &object), Err(Error::Budget), "{source}");
    }
}

#[test]
fn a_variable_is_evaluated_only_when_read_and_only_once() {
    let mut environment = Environment::new(&["object"]);
    environment.define("broken", "object.missing").unwrap();
    environment
        .define("costly", "object.all(a, a >= 0)")
        .unwrap();
    let object = json!((0..2000).collect::<Vec<_>>());

    assert_eq!(
        eval_in(&environment, "object.all(a, variables.costly)", &object),
        Ok(Some(true))
    );
}

#[test]
fn extensions_beyond_the_oracle_work() {
    for source in [
        "cel.bind(x, 2, x * x) == 4",
        "[3, 1, 2].sort() == [1, 2, 3] && ['bb', 'a'].sortBy(s, size(s)) == ['a', 'bb']",
        "[[1], [2, 2]].flatten().distinct().reverse() == [2, 1]",
        "lists.range(4).slice(1, 3) == [1, 2]",
    ] {
        assert_eq!(eval(source, &Value::Null), Ok(Some(true)), "{source}");
    }
}

#[test]
fn wildcards_json_and_replacements_do_what_imported_rules_need() {
    for source in [
        "wildcard.matches('a*/?', 'ab/c') && !wildcard.matches('a.', 'ab')",
        "wildcard.matches('8?', 80) && !wildcard.matches('ab', 'a*')",
        "wildcard.among('get', ['*']) && wildcard.among('*', ['get'])",
        "!wildcard.among('get', ['list']) && !wildcard.among('*', [])",
        r#"json.unmarshal('{"a": [1, "b"]}').a[1] == 'b'"#,
        r"regex.replace('a-1 b-2', '(.)-(.)', '\\2\\1') == '1a 2b'",
    ] {
        assert_eq!(eval(source, &Value::Null), Ok(Some(true)), "{source}");
    }
    assert!(eval("json.unmarshal('{') == null", &Value::Null).is_err());
}
