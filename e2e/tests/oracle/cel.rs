use serde_json::{Value, json};
use windlass_admission::{Facts, Review, create_request};

use windlass_e2e::{
    cluster::Cluster,
    eventually,
    generate::{Dice, placement, security},
    merged, yaml,
};

/// One on each line; a line in braces is a whole spec.
const EXPRESSIONS: &str = include_str!("expressions.txt");
const PODS: usize = 16;

fn spec(line: &str, case: usize) -> Value {
    let body = if line.starts_with("{validations") {
        yaml(line)
    } else {
        json!({"validations": [{"expression": line, "message": "it is false"}]})
    };
    let pods = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
    });
    merged(
        body,
        &json!({
            "matchConstraints": {
                "resourceRules": [pods],
                "objectSelector": {"matchLabels": {"case": case.to_string()}},
            },
        }),
    )
}

fn pod(dice: &mut Dice, index: usize) -> Value {
    let mut pod = if index.is_multiple_of(2) {
        security::pod(dice, "")
    } else {
        placement::pod(dice, "p")
    };
    let images = [
        "nginx",
        "nginx:1.27.3",
        "registry.example.com/team/app:v2.0.0-rc.1",
        "ghcr.io/acme/app:latest",
        "localhost:5000/a@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
    ];
    // The pod is sent a second time, and the API server cannot narrow its selectors twice.
    pod = merged(
        pod,
        &json!({"spec": {"affinity": null, "topologySpreadConstraints": null}}),
    );
    pod["spec"]["containers"][0]["image"] = dice.pick(&images).into();
    pod["spec"]["containers"][0]["env"] = dice.pick_yaml(&[
        "[]",
        "[{name: DB_PASSWORD, value: x}]",
        "[{name: A, value: '1'}, {name: B}]",
    ]);
    let annotations = json!({
        "url": dice.pick(&[
            "https://example.com:8443/a%20b?x=1&x=2",
            "http://[::1]/",
            "/path",
            "no url",
        ]),
        "ip": dice.pick(&[
            "10.1.2.3",
            "127.0.0.1",
            "2001:db8::1",
            "010.0.0.1",
            "::ffff:1.2.3.4",
            "fe80::1",
        ]),
        "cidr": dice.pick(&["10.0.0.0/8", "10.1.2.3/24", "2001:db8::/32", "10.0.0.0/33"]),
        "size": dice.pick(&["1Gi", "500m", "1.5", "2e3", "lots", "-1"]),
        "version": dice.pick(&["1.2.3", "v1.2", "2.0.0-rc.1", "01.2.3", "1.10.0+build"]),
        "list": dice.pick(&["a,b,c", "b, a ,b", "", "Ünï,ß"]),
        "number": dice.pick(&["7", "-3", "0", "9223372036854775807", "1.5"]),
        "time": dice.pick(&["2026-03-01T12:30:00Z", "2024-02-29T23:59:59+09:00", "yesterday"]),
        "ttl": dice.pick(&["90s", "1h30m", "1d", "-1.5h"]),
    });
    merged(
        pod,
        &json!({
            "metadata": {
                "namespace": "shop",
                "name": dice.pick(&["web-1", "db.primary", "x"]),
                "annotations": annotations,
            },
        }),
    )
}

#[test]
fn rules_get_the_verdict_of_a_validating_admission_policy() {
    let cluster = Cluster::bare("cel");
    let namespace = cluster.create_namespace("shop", &json!({"env": "prod"}));
    let mut dice = Dice::new(3);
    let pods: Vec<Value> = (0..)
        .filter_map(|index| cluster.dry_run(&pod(&mut dice, index)).ok())
        .take(PODS)
        .collect();
    let in_case = |pod: &Value, case: usize| {
        merged(
            pod.clone(),
            &json!({"metadata": {"labels": {"case": case.to_string()}}}),
        )
    };

    // The last one shows when all are in force.
    let lines: Vec<&str> = EXPRESSIONS
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .chain(["false"])
        .collect();

    for (case, line) in lines.iter().enumerate() {
        let head = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "metadata": {"name": format!("case-{case}")},
        });
        cluster.create(&merged(
            head.clone(),
            &json!({"kind": "ValidatingAdmissionPolicy", "spec": spec(line, case)}),
        ));
        let binding = json!({"policyName": format!("case-{case}"), "validationActions": ["Deny"]});
        cluster.create(&merged(
            head,
            &json!({"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}),
        ));
    }

    eventually(|| {
        cluster
            .dry_run(&in_case(&pods[0], lines.len() - 1))
            .err()
            .ok_or("not in force")
    });

    let mut tally = [0; 3];
    let mut differences = Vec::new();
    let no_ranges = Default::default();
    let lines = &lines[..lines.len() - 1];
    for (case, line) in lines.iter().enumerate() {
        let ours = crate::policy(json!({"rules": [{"name": "r", "spec": spec(line, case)}]}));
        for pod in pods.iter().map(|pod| in_case(pod, case)) {
            let request = create_request(&pod, "pods");
            let facts = Facts::new(
                &namespace,
                &no_ranges,
                windlass_e2e::STOCK,
                jiff::Timestamp::now(),
            );

            let verdict = ours.validate(&Review::new(&request, &pod, &Value::Null), &facts, None);
            let stock = cluster.dry_run(&pod).err().map(|(code, why)| {
                (
                    code,
                    why.rsplit("denied request: ").next().unwrap().to_owned(),
                )
            });
            let is_error = stock
                .as_ref()
                .is_some_and(|(_, why)| why.contains("resulted in error"));
            // Errors are worded differently; any other denial has the same code and message.
            let agrees = match (&stock, verdict.violations.first()) {
                (Some((code, _)), Some(violation)) if is_error => {
                    violation.cause.reason().code() == *code
                        && violation.message.contains("resulted in error")
                }
                (Some((code, why)), Some(violation)) => {
                    violation.cause.reason().code() == *code && violation.message == *why
                }
                (stock, violation) => stock.is_none() && violation.is_none(),
            };

            tally[usize::from(stock.is_some()) + usize::from(is_error)] += 1;
            if !agrees {
                differences.push(format!(
                    "{line}\n  stock: {stock:?}\n  ours: {:?}\n  {}",
                    verdict.denial(),
                    pod["metadata"]["annotations"]
                ));
                break;
            }
        }
    }

    println!(
        "{} expressions on {PODS} pods: {} admitted, {} denied, {} errors",
        lines.len(),
        tally[0],
        tally[1],
        tally[2]
    );
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(12)].join("\n")
    );
    assert!(
        tally.iter().all(|count| *count >= 100),
        "the verdicts are lopsided: {tally:?}"
    );
}
