//! Lookups give the answers that plain JSON would, although they keep and visit less.

use serde_json::{Value, json};
use windlass_expr::{
    AccessCheck, AccessDecision, Activation, Environment, Error, Host, failure,
    lookup::{Collection, MAX_COLLECTION_BYTES, Source},
};

const LIST: &str = "resource.List('networking.k8s.io/v1', 'ingresses', '').items";

struct Cluster(Collection);

impl Host for Cluster {
    fn collection(&self, _: &Source) -> Result<&Collection, Error> {
        Ok(&self.0)
    }

    fn authorize(&self, _: &AccessCheck) -> Result<AccessDecision, Error> {
        Err(failure("not in this test"))
    }
}

fn collection_for(source: &str) -> Collection {
    let environment = Environment::new(&["object", "all"]);
    let program = environment.compile(source).unwrap();
    let wanted = environment.lookups([&program]);
    Collection::new(wanted.0.into_values().next().unwrap_or_default())
}

/// `all` is the same objects as plain JSON.
fn eval(source: &str, object: &Value, all: &Value) -> Result<Value, Error> {
    let mut collection = collection_for(source);
    for stored in all.as_array().unwrap().iter().rev() {
        let raw = serde_json::value::to_raw_value(stored).unwrap();
        let read = collection.projection().parse_object(&raw).unwrap();
        collection.insert(read).unwrap();
    }

    let environment = Environment::new(&["object", "all"]);
    let program = environment.compile(source).unwrap();
    Activation::new(&environment, &[object, all])
        .with_host(&Cluster(collection))
        .eval_to_json(&program)
}

fn ingress(dice: &mut fastrand::Rng, number: usize) -> Value {
    let mut rules = Vec::new();
    for _ in 0..dice.usize(..3) {
        rules.push(match dice.usize(..8) {
            0 => json!({"port": 1}),
            host => json!({"host": format!("h{host}"), "port": dice.u8(..3)}),
        });
    }
    let labels = json!({format!("h{}", dice.u8(..8)): format!("h{}", dice.u8(..8))});
    let metadata = json!({"namespace": "shop", "name": format!("i{number:05}"), "labels": labels});
    json!({"metadata": metadata, "spec": {"rules": rules, "host": format!("h{}", dice.u8(..8))}})
}

#[test]
fn a_lookup_means_what_the_same_expression_means_on_plain_json() {
    let sources = [
        "#.exists(i, i.spec.host == object.spec.host)",
        "#.all(i, i.spec.host != object.spec.host || i.metadata.name == object.metadata.name)",
        "#.all(i, i.spec.host == object.spec.host)",
        "#.exists(i, !(i.spec.host == 'h1'))",
        "#.exists_one(i, i.spec.host == 'h1' || i.spec.host == 'h2')",
        "#.exists(i, i.spec.host == 'h1' || size(i.spec.rules) == 2)",
        "#.exists(i, object.spec.host == 'h1' || i.spec.host == 'h2')",
        "#.filter(i, i.spec.host in ['h1', 'h2']).map(i, i.metadata.name)",
        "#.filter(i, object.spec.host in i.metadata.labels).size()",
        "#.filter(i, i.metadata.labels.exists(k, k == object.spec.host))",
        "#.filter(i, i.spec.rules.exists(r, r.?host.orValue('') == '')).size()",
        "#.filter(i, i.spec.rules.exists(r, r.?host.orValue('h1') == 'h1')).size()",
        "#.filter(i, i.spec.rules.all(r, r.?host.orValue('') == 'h1')).size()",
        "#.exists(i, i.spec.rules.exists(a, object.spec.rules.exists(b, a.host == b.host)))",
        "object.spec.rules.map(b, #.exists(i, i.spec.rules.exists(a, a.port == b.port)))",
        "#.exists(i, cel.bind(h, i.spec.host, h == 'h3'))",
        "#.exists(i, ['h1'].map(h, i.spec.host == h)[0])",
        "#.map(i, i.spec.rules.map(r, r.port)).flatten()",
        "#.map(i, (i.spec.rules + i.spec.rules).size())",
        "#.map(i, i.metadata.labels[?object.spec.host].orValue('none'))",
        "#.map(i, i.spec.rules == object.spec.rules)",
        "#.map(i, [i.metadata, i.spec][1].host)",
        "#.map(i, {'a': i.spec}.a.host)",
        "#.map(i, i.spec.rules[?0].?host.hasValue())",
        "#.map(i, i.spec.size() + (has(i.status) ? 10 : 0))",
        "#.transformList(n, i, i.spec.transformList(k, v, k))",
        "#.sortBy(i, i.spec.host).map(i, dyn(i).metadata.name)",
    ];

    let mut compared = 0;
    for seed in 0..60 {
        let dice = &mut fastrand::Rng::with_seed(seed);
        let all = Value::from_iter((0..dice.usize(..6)).map(|number| ingress(dice, number)));
        let object = ingress(dice, 0);

        for source in sources {
            // An object that cannot match gives no error, so only answers are compared.
            if let Ok(plain) = eval(&source.replace('#', "all"), &object, &all) {
                let looked_up = eval(&source.replace('#', LIST), &object, &all);
                assert_eq!(looked_up, Ok(plain), "{source} with the seed {seed}");
                compared += 1;
            }
        }
    }
    assert!(compared > 50 * sources.len(), "{compared}");
}

#[test]
fn a_search_by_a_string_does_not_spend_the_budget_on_other_objects() {
    let dice = &mut fastrand::Rng::with_seed(1);
    let all = Value::from_iter((0..3000).map(|number| ingress(dice, number)));
    let hosts = Value::from_iter((0..200).map(|number| format!("other{number}")));
    let source = "object.all(h, !#.exists(i, i.spec.host == h))";

    assert_eq!(
        eval(&source.replace('#', "all"), &hosts, &all),
        Err(Error::Budget)
    );
    assert_eq!(
        eval(&source.replace('#', LIST), &hosts, &all),
        Ok(true.into())
    );
}

#[test]
fn a_search_pays_for_objects_that_hold_too_many_strings_to_filter() {
    let rules = Value::from_iter((0..2000).map(|number| json!({"host": format!("h{number}")})));
    let all = json!([{"metadata": {"name": "large"}, "spec": {"rules": rules}}]);
    let hosts = Value::from_iter((0..5000).map(|number| format!("other{number}")));
    let source = format!("object.all(h, !{LIST}.exists(i, i.spec.rules.exists(r, r.host == h)))");

    assert_eq!(eval(&source, &hosts, &all), Err(Error::Budget));
}

#[test]
fn a_field_that_is_not_read_may_nest_to_any_depth() {
    let deep = "[".repeat(1000) + &"]".repeat(1000);
    let text = format!(r#"{{"metadata": {{"name": "a"}}, "spec": {{"deep": {deep}}}}}"#);
    let raw = serde_json::value::RawValue::from_string(text).unwrap();
    let collection = collection_for(&format!("{LIST}.all(i, has(i.spec))"));

    assert_eq!(
        collection.projection().parse_object(&raw).unwrap(),
        json!({"metadata": {"name": "a"}, "spec": {}})
    );
}

#[test]
fn get_and_list_choose_by_namespace_name_and_labels() {
    let all = json!([
        {"metadata": {"namespace": "a", "name": "x", "labels": {"k": "1"}}},
        {"metadata": {"namespace": "a-b", "name": "y"}},
        {"metadata": {"namespace": "b", "name": "z", "labels": {"k": "2"}}},
    ]);
    let names = |rest: &str| {
        let source = format!("resource.List('v1', 'pods', {rest}).items.map(p, p.metadata.name)");
        eval(&source, &Value::Null, &all).unwrap()
    };

    assert_eq!(names("'a'"), json!(["x"]));
    assert_eq!(names("'', {'k': '2'}"), json!(["z"]));
    assert_eq!(
        eval("resource.Get('v1', 'pods', 'b', 'x')", &Value::Null, &all),
        Err(failure("pods \"x\" not found in \"b\""))
    );
}

#[test]
fn only_the_fields_that_are_read_count_against_the_limit() {
    let large = "x".repeat(MAX_COLLECTION_BYTES);
    let object = json!({"metadata": {"name": "a"}, "data": {"small": "1", "large": large}});
    let fits = |field: &str| {
        let source = format!("resource.Get('v1', 'configmaps', '', 'a').data.{field} == ''");
        collection_for(&source).insert(object.clone()).is_ok()
    };

    assert!(fits("small"));
    assert!(!fits("large"));
}

#[test]
fn images_and_service_accounts_are_taken_apart() {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (source, expected) in [
        ("image('nginx').registry()", "index.docker.io"),
        ("image('nginx').repository()", "library/nginx"),
        ("image('nginx').tag()", "latest"),
        ("image('localhost:5000/a/b:1').registry()", "localhost:5000"),
        ("image('ghcr.io/a/b:1@#').identifier()", &digest),
        ("image('ghcr.io/a/b@#').tag()", ""),
        ("string(isImage('No Image'))", "false"),
        (
            "parseServiceAccount('system:serviceaccount:ci:bot').Name",
            "bot",
        ),
        ("parseServiceAccount('alice').Namespace", ""),
    ] {
        let answer = eval(&source.replace('#', &digest), &Value::Null, &json!([]));
        assert_eq!(answer, Ok(expected.into()), "{source}");
    }
}
