//! The nodes on which claims can be allocated, beside kube-scheduler and beside brute force.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, key::key_of};
use windlass_e2e::{
    becomes,
    cluster::{BARE, Cluster, url},
    generate::{
        Dice,
        devices::{self as make, EXTENDED, Features, GATES},
        placement,
    },
    merged, yaml,
};
use windlass_placement::{Kind, ObjectEdit, Outcome, Scheduler, Seen, Write};

use crate::{device_checker::Checker, feed, kube_scheduler::KubeScheduler};

const PODS_PER_ROUND: usize = 360;
/// No more pods than this run at once, so that some devices are always free.
const RUNNING: usize = 10;

fn feasible_nodes(engine: &mut Scheduler, pod: &Value) -> BTreeSet<String> {
    let nodes = engine.explain(&key_of(pod), pod).unwrap().nodes;
    nodes
        .into_iter()
        .filter(|node| node.feasible)
        .map(|node| node.name.to_string())
        .collect()
}

fn profile_name(config: &Value) -> &str {
    config["profiles"][0]["schedulerName"].text()
}

/// The claims of a pod that kube-scheduler has bound, as they are stored.
fn claims_of(cluster: &Cluster, pod: &Value) -> Vec<Value> {
    let entries = pod["spec"]["resourceClaims"]
        .items()
        .iter()
        .chain([&pod["status"]["extendedResourceClaimStatus"]]);
    let stored = |name: &str| {
        let claim = make::object("ResourceClaim", name, &Value::Null);
        cluster.get(&merged(claim, &yaml("metadata: {namespace: shop}")))
    };
    entries
        .filter_map(|entry| entry["resourceClaimName"].as_str())
        .map(stored)
        .collect()
}

/// Does what the controller manager would once the pod has ended.
fn end(cluster: &Cluster, engine: &mut Scheduler, pod: &Value) {
    for claim in claims_of(cluster, pod) {
        let others = claim["status"]["reservedFor"]
            .items()
            .iter()
            .filter(|consumer| consumer["uid"] != pod["metadata"]["uid"]);
        let status = match Vec::from_iter(others) {
            others if others.is_empty() => json!({"allocation": null, "reservedFor": null}),
            others => json!({"reservedFor": others}),
        };
        feed(engine, &cluster.patch_status(&claim, &status));
    }
    cluster.delete(pod);
    engine.apply(Kind::Pod, &key_of(pod), None).unwrap();
}

/// The nodes that kube-scheduler 1.34 may reject although they can serve the pod.
fn misjudged_by_stock(pod: &Value, claim: &Value, objects: &[Value]) -> BTreeSet<String> {
    let mut nodes = BTreeSet::new();

    // It does not give back the counters of a partition that a constraint rules out.
    if claim["spec"]["devices"]["constraints"].is_array() {
        let partitioned = objects
            .iter()
            .filter(|slice| slice["spec"]["sharedCounters"].is_array());
        nodes.extend(partitioned.map(|slice| slice["spec"]["nodeName"].text().to_owned()));
    }
    // It fails a pod with a claim on the node whose device plugin has its extended resource.
    if pod["spec"]["containers"][0]["resources"]["limits"].is_object() {
        nodes.insert("n0".to_owned());
    }
    nodes
}

/// Whether brute force finds the pod's devices on a node that has no device plugin. `running` are
/// the pods that hold the others.
fn fits_by_brute_force(
    cluster: &Cluster,
    objects: &[Value],
    running: &[Value],
    pod: &Value,
    claim: &Value,
    node_name: &str,
) -> bool {
    let checker = Checker::of(objects);
    let is_the_node =
        |object: &&Value| object["kind"] == "Node" && object["metadata"]["name"] == node_name;
    let node = objects.iter().find(is_the_node).unwrap();

    let stored = Vec::from_iter(running.iter().flat_map(|other| claims_of(cluster, other)));
    let held = Vec::from_iter(stored.iter().flat_map(|other| checker.uses_of(other)));
    let shared_name = &pod["spec"]["resourceClaims"][1]["resourceClaimName"];
    let mut shared = stored
        .iter()
        .filter(|other| other["metadata"]["name"] == *shared_name);

    let limit = &pod["spec"]["containers"][0]["resources"]["limits"][EXTENDED];
    let extended = limit.as_str().map(|count| {
        let wanted = json!({"deviceClassName": "gpu", "count": count.parse::<u64>().unwrap()});
        json!({"spec": {"devices": {"requests": [{"name": "extended", "exactly": wanted}]}}})
    });
    let open = Vec::from_iter([claim].into_iter().chain(&extended));

    shared.all(|other| checker.is_usable_from(other, node))
        && checker.is_feasible(&open, node, &held)
}

/// kube-scheduler 1.34 can try a pod again just after binding it, if it has written the name of an
/// extended resource's claim into that pod. It then deletes the claim as a leftover.
fn forbid_deleting_claims(cluster: &Cluster) {
    let header = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: keep-claims}";
    let rule = "{apiGroups: [resource.k8s.io], apiVersions: ['*'], operations: [DELETE], resources: [resourceclaims]}";
    cluster.create(&yaml(&format!(
        "{{{header}, kind: ValidatingAdmissionPolicy, \
         spec: {{matchConstraints: {{resourceRules: [{rule}]}}, validations: [{{expression: 'false'}}]}}}}"
    )));
    cluster.create(&yaml(&format!(
        "{{{header}, kind: ValidatingAdmissionPolicyBinding, \
         spec: {{policyName: keep-claims, validationActions: [Deny]}}}}"
    )));

    let probe = make::object("ResourceClaim", "probe", &json!({}));
    let probe = cluster.create(&merged(probe, &yaml("metadata: {namespace: shop}")));
    let dry_run = json!({"dryRun": ["All"]});
    let is_refused = || {
        let deletion = url(&probe).delete_with(&cluster.client, &dry_run);
        cluster.runtime.block_on(deletion).is_err()
    };
    becomes(is_refused, true);
}

#[test]
fn generated_claims_fit_the_same_nodes_as_with_kube_scheduler() {
    let mut differences = Vec::new();
    let mut overruled = Vec::new();
    let mut placed = 0;
    let mut refused = 0;

    let rounds = crate::rounds(3);
    for round in 0..rounds {
        let (features, gates) = match round % 3 {
            2 => (Features::OneEach, GATES.to_owned()),
            _ => (
                Features::AsStock,
                GATES.replace("Capacity=true", "Capacity=false"),
            ),
        };
        let cluster = Cluster::sandbox(
            "devices",
            &[BARE, &format!("--feature-gates={gates}"), make::TAINT_RULES],
        );
        let config = placement::config(0);
        let mut engine = crate::engine(&config, 0);
        let mut dice = Dice::new(round);

        let labels = json!({"resource.kubernetes.io/admin-access": "true"});
        feed(&mut engine, &cluster.create_namespace("shop", &labels));
        let objects = make::cluster(&mut dice, 12, features);
        for object in &objects {
            feed(&mut engine, &cluster.create(object));
        }
        let stock = KubeScheduler::start_with(&cluster, &config, &gates);
        forbid_deleting_claims(&cluster);

        let mut running = Vec::<Value>::new();
        for index in 0..PODS_PER_ROUND {
            // Once kube-scheduler sees the pod's new claim, it has seen every earlier write of one.
            let name = format!("p{index}");
            let claim = cluster.create(&make::claim(&mut dice, &name, features));
            feed(&mut engine, &claim);

            let mut names = vec![name.as_str()];
            if let Some(other) = running.last()
                && dice.chance(15)
            {
                names.push(other["metadata"]["name"].text());
            }
            let mut pod = make::pod(&name, profile_name(&config), &names);
            if dice.chance(12) {
                let most = if features == Features::OneEach { 1 } else { 2 };
                pod["spec"]["containers"][0]["resources"] =
                    json!({"limits": {EXTENDED: dice.pick(&[1, most])}});
            }

            let pod = cluster.create(&pod);
            let ours = feasible_nodes(&mut engine, &pod);
            let attempt = stock.attempt(&key_of(&pod), false);
            let theirs =
                BTreeSet::from_iter(attempt.scores.into_keys().chain(attempt.node.clone()));

            // One node on which `All` breaks a constraint makes kube-scheduler give up on every node.
            if attempt
                .message
                .contains("a claim constraint would not be satisfied")
            {
                cluster.delete(&pod);
                continue;
            }
            let misjudged = misjudged_by_stock(&pod, &claim, &objects);
            for node in &(&(&ours ^ &theirs) - &(&misjudged & &ours)) {
                // Its choices are random, so each run meets other states, and now and then a fault.
                let fits = fits_by_brute_force(&cluster, &objects, &running, &pod, &claim, node);
                let list = if fits == ours.contains(node) {
                    &mut overruled
                } else {
                    &mut differences
                };
                list.push(format!(
                    "{round} {node} {}: {ours:?}, stock {theirs:?} {}",
                    claim["spec"], attempt.message
                ));
            }

            if attempt.node.is_none() {
                refused += 1;
                cluster.delete(&pod);
                continue;
            }
            placed += 1;
            let bound = cluster.get(&pod);
            for object in claims_of(&cluster, &bound).iter().chain([&bound]) {
                feed(&mut engine, object);
            }

            running.push(bound);
            if running.len() > RUNNING {
                end(
                    &cluster,
                    &mut engine,
                    &running.swap_remove(dice.0.usize(..RUNNING)),
                );
            }
        }
    }

    println!("{placed} pods placed and {refused} refused");
    println!("Brute force sides with us on {overruled:#?}");
    assert!(overruled.len() as u64 <= 4 * rounds);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
    assert!(
        placed + refused >= 334 * rounds && refused > placed / 10 && placed > refused,
        "{placed}, {refused}"
    );
}

/// The status that an edit would write into a claim that has its finalizer.
fn status_from(edit: &ObjectEdit) -> Value {
    match edit
        .edit
        .next(Seen::Nothing, Timestamp::UNIX_EPOCH)
        .unwrap()
    {
        Some(Write::PatchStatus(mut patch)) => patch["status"].take(),
        _ => panic!("no status for {}", edit.key),
    }
}

#[test]
fn shared_and_partitioned_devices_are_allocated_as_brute_force_allows() {
    const PODS: usize = 30;
    let mut placed = 0;
    let mut refused = 0;

    for seed in 0..20 * crate::rounds(2) {
        let mut dice = Dice::new(seed);
        let mut config = placement::config(0);
        if seed % 2 == 1 {
            config["profiles"][0]["plugins"] =
                yaml("multiPoint: {enabled: [{name: AcceleratorPacking}]}");
        }
        let mut engine = crate::engine(&config, seed);
        let objects = make::cluster(&mut dice, 5, Features::All);
        objects.iter().for_each(|object| feed(&mut engine, object));
        let nodes = Vec::from_iter(objects.iter().filter(|object| object["kind"] == "Node"));

        let finalizer = yaml("metadata: {finalizers: [resource.kubernetes.io/delete-protection]}");
        let all_claims = Vec::from_iter((0..2 * PODS).map(|index| {
            merged(
                make::claim(&mut dice, &format!("c{index}"), Features::All),
                &finalizer,
            )
        }));
        let checker = Checker::of(&objects);
        let mut held = Vec::new();

        for (index, pair) in all_claims.chunks(2).enumerate() {
            let claims = Vec::from_iter(&pair[..dice.pick(&[1, 1, 1, 2])]);
            claims.iter().for_each(|claim| feed(&mut engine, claim));
            let names = Vec::from_iter(claims.iter().map(|claim| claim["metadata"]["name"].text()));
            let pod = make::pod(&format!("p{index}"), profile_name(&config), &names);

            let possible = nodes
                .iter()
                .filter(|node| checker.is_feasible(&claims, node, &held));
            let possible = BTreeSet::from_iter(
                possible.map(|node| node["metadata"]["name"].text().to_owned()),
            );
            assert_eq!(
                feasible_nodes(&mut engine, &pod),
                possible,
                "seed {seed}: {}",
                json!(claims)
            );

            feed(&mut engine, &pod);
            let Outcome::Bind(reservation) = engine.next(Duration::ZERO).unwrap().outcome else {
                assert!(possible.is_empty());
                engine.apply(Kind::Pod, &key_of(&pod), None).unwrap();
                refused += 1;
                continue;
            };
            placed += 1;

            let node = nodes
                .iter()
                .find(|node| node["metadata"]["name"] == *reservation.node)
                .unwrap();
            let edits = reservation.allocations[0].preparation().edits;
            assert_eq!(edits.len(), claims.len());

            // Half of the pods stay assumed, and the others' claims come back as if stored.
            let mut own = Vec::new();
            for (claim, edit) in claims.iter().zip(&edits) {
                let status = status_from(edit);
                checker.check(claim, &status["allocation"], node, &held, &mut own);
                if index % 2 == 0 {
                    feed(
                        &mut engine,
                        &merged((*claim).clone(), &json!({"status": status})),
                    );
                }
            }
            if index % 2 == 0 {
                feed(
                    &mut engine,
                    &merged(pod, &json!({"spec": {"nodeName": reservation.node}})),
                );
            }
            held.extend(own);
        }
    }

    println!("{placed} pods placed and {refused} refused");
    assert!(placed > 300 && refused > 300, "{placed}, {refused}");
}
