//! What Kubernetes 1.35 to 1.37 have changed. The expected values are worked out from
//! upstream's source.

use serde_json::json;
use windlass_api::version::KubeVersion;

use crate::world::{World, create, deployment, pod, policy, with};

fn on(minor: u32, mut world: World) -> World {
    world.version = KubeVersion::new(minor);
    world
}

#[test]
fn pod_security_relaxes_by_the_version_that_is_named_or_else_the_cluster_s() {
    let context = "allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, \
        seccompProfile: {type: RuntimeDefault}";
    let isolated = |more: &str| {
        pod(&format!(
            "{{hostUsers: false, containers: [{{name: a, image: a, \
             securityContext: {{{context}, {more}}}}}]}}"
        ))
    };
    let root = isolated("runAsUser: 0");
    let unmasked = isolated("runAsNonRoot: true, procMount: Unmasked");
    let tuned = pod(
        "{securityContext: {sysctls: [{name: net.ipv4.tcp_notsent_lowat}, \
         {name: net.ipv4.tcp_slow_start_after_idle}]}}",
    );

    for (object, level, allowed_from) in [
        (&root, "restricted", Some(35)),
        (
            &with(root.clone(), "spec.hostUsers", "true"),
            "restricted",
            None,
        ),
        (&unmasked, "baseline", Some(35)),
        (&unmasked, "restricted", None),
        (&tuned, "baseline", Some(37)),
    ] {
        for minor in 33..=38 {
            let is_allowed = |version: &str, cluster: u32| {
                let world = policy(&format!(
                    "{{require: {{podSecurity: {{level: {level}, version: {version}}}}}}}"
                ));
                on(cluster, world).admit(create(object)).1.allowed()
            };
            let expected = allowed_from.is_some_and(|first| minor >= first);
            assert_eq!(
                is_allowed("latest", minor),
                expected,
                "latest on 1.{minor}: {object}"
            );
            assert_eq!(
                is_allowed(&format!("v1.{}", minor.min(37)), 34),
                expected,
                "v1.{minor}: {object}"
            );
        }
    }
}

#[test]
fn from_1_37_a_sidecar_fits_under_pod_level_limits() {
    let app = "containers: [{name: app, image: a, resources: {requests: {cpu: 100m}}}]";
    let web = deployment(&pod(&format!(
        "{{resources: {{limits: {{cpu: 1}}}}, {app}}}"
    )));
    let preview = |minor: u32, request: &str| {
        let sidecar = format!(
            "{{inject: Always, containers: [{{name: s, image: s, \
             resources: {{requests: {{cpu: {request}}}}}}}]}}"
        );
        let world = on(minor, World::default().template("s", &sidecar));
        world.set().preview(&web, "deployments", &world.facts())
    };

    assert!(!preview(36, "50m").verdict.allowed());
    assert_eq!(
        preview(37, "50m").pod.unwrap()["spec"]["resources"]["requests"],
        json!({"cpu": "150m"})
    );
    assert!(
        preview(37, "950m")
            .verdict
            .denial()
            .unwrap()
            .1
            .contains("limits.cpu is 1 and must be at least 1050m")
    );
}

#[test]
fn a_pod_that_our_scheduler_cannot_place_keeps_its_scheduler() {
    let world = policy("{defaults: {schedulerName: windlass}}");
    let wanting = |resource: &str| {
        format!("{{containers: [{{name: a, image: a, resources: {{limits: {{{resource}: 1}}}}}}]}}")
    };

    for (spec, is_captured) in [
        (wanting("example.com/gpu"), true),
        ("{resourceClaims: [{name: gpu}]}".to_owned(), true),
        ("{schedulingGroup: {podGroupName: g}}".to_owned(), false),
        ("{workloadRef: {name: w}}".to_owned(), false),
    ] {
        assert_eq!(
            world.admit(create(&pod(&spec))).0["spec"]["schedulerName"] == "windlass",
            is_captured,
            "{spec}"
        );
    }
}
