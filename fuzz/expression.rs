//! CEL, compiled and run.
#![no_main]

use windlass_expr::{Activation, Environment};

libfuzzer_sys::fuzz_target!(|source: &str| {
    let environment = Environment::new(&["object"]);
    if let Ok(program) = environment.compile(source) {
        let container =
            serde_json::json!({"name": "é", "image": "a:1", "resources": {"limits": {"cpu": "1"}}});
        let spec =
            serde_json::json!({"containers": [container], "priority": i64::MAX, "hostPID": true});
        let object =
            serde_json::json!({"metadata": {"name": "p", "labels": {"a": "b"}}, "spec": spec});
        let _ = Activation::new(&environment, &[&object]).eval(&program);
    }
});
