//! What a plugin reserves beside room, with volumes as the example.

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::resources::VOLUMES;
use windlass_placement::{Seen, Write};

use crate::world::{World, merged, node, pod};

fn claim(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "shop", "uid": name},
        "spec": {"storageClassName": "local"},
    })
}

fn user_of(claim: &str) -> Value {
    let volume = format!("{{name: data, persistentVolumeClaim: {{claimName: {claim}}}}}");
    pod(claim, 1, &format!("spec: {{volumes: [{volume}]}}"))
}

/// The pods a and b each have a claim, and there is one volume.
fn one_volume_for_two() -> World {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local"},
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "disk", "resourceVersion": "7"},
        "spec": {"storageClassName": "local"},
        "status": {"phase": "Available"},
    });
    World::with([
        node("n", 9, ""),
        class,
        volume,
        claim("a"),
        claim("b"),
        user_of("a"),
        user_of("b"),
    ])
}

#[test]
fn an_allocation_is_taken_until_its_bind_fails() {
    let mut world = one_volume_for_two();
    assert_eq!(world.decide(), ["a on n", "b waits"]);
    assert_eq!(world.fail("a").decide(), ["b on n"]);
}

#[test]
fn an_allocation_says_what_to_write_and_when_that_has_taken_effect() {
    let mut world = one_volume_for_two();
    world.decide();
    let allocated = world.reserved["a"].1.allocations[0].clone();

    let write = allocated.preparation().edits.remove(0);
    assert_eq!((write.resource, &*write.key), (VOLUMES, "disk"));
    let Ok(Some(Write::Patch(patch))) = write.edit.next(Seen::Nothing, Timestamp::UNIX_EPOCH)
    else {
        panic!("no patch");
    };
    assert_eq!(patch["metadata"]["resourceVersion"], "7");
    assert_eq!(patch["spec"]["claimRef"]["name"], "a");
    assert!(!world.engine.is_ready(&allocated).unwrap());

    world.add(merged(
        claim("a"),
        "spec: {volumeName: disk}, status: {phase: Bound}",
    ));
    assert!(world.engine.is_ready(&allocated).unwrap());

    world.add(merged(claim("a"), "metadata: {uid: again}"));
    let error = world.engine.is_ready(&allocated).unwrap_err();
    assert_eq!(error.to_string(), "the claim shop/a has been deleted");
}

#[test]
fn a_trial_gives_its_allocations_back() {
    let mut world = one_volume_for_two();
    let [a, b] = ["a", "b"].map(|name| {
        world
            .engine
            .draft(&format!("shop/{name}").into(), &user_of(name))
            .unwrap()
    });

    let mut trial = world.engine.trial();
    let mark = trial.mark();
    assert!(trial.seat(&a).is_some());
    assert!(trial.seat(&b).is_none());
    trial.rewind(mark);
    assert!(trial.seat(&b).is_some());
    drop(trial);

    assert_eq!(world.decide(), ["a on n", "b waits"]);
}
