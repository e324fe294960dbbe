//! ElasticQuotas, and the queues of Kueue and Volcano.

use crate::{assert_refused, import, yaml};

const KUEUE: &str = "apiVersion: kueue.x-k8s.io/v1beta2, kind";

fn cluster_queue(resource: &str, rest: &str) -> String {
    [
        format!(
            "{{{KUEUE}: ClusterQueue, metadata: {{name: vision}}, spec: {{resourceGroups: [{{coveredResources: [a.io/gpu], \
             flavors: [{{name: h100, resources: [{{name: a.io/gpu, nominalQuota: 8, {resource}}}]}}]}}], {rest}}}}}"
        ),
        format!("{{{KUEUE}: ResourceFlavor, metadata: {{name: h100}}, spec: {{nodeLabels: {{gpu: h100}}}}}}"),
        format!("{{{KUEUE}: LocalQueue, metadata: {{name: q, namespace: lab}}, spec: {{clusterQueue: vision}}}}"),
    ]
    .join("\n---\n")
}

fn volcano_queue(spec: &str) -> String {
    format!(
        "{{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {{name: v}}, spec: {{{spec}}}}}"
    )
}

#[test]
fn an_elastic_quota_keeps_its_namespace_its_min_and_its_max() {
    let imported = import(
        "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota, metadata: {name: q, namespace: lab}, \
         spec: {min: {cpu: 0.5}, max: {cpu: 4, memory: 8Gi}}}",
    );
    let expected = "{match: {namespaces: [lab]}, minRuntime: 0s, \
        quotas: [{resource: cpu, guaranteed: '0.5', limit: 4}, {resource: memory, limit: 8Gi}]}";

    assert_eq!(imported.objects[0]["spec"], yaml(expected));
    assert_eq!(imported.objects[0]["metadata"]["name"], "lab");
}

#[test]
fn a_cluster_queue_borrows_and_reclaims_only_if_it_did() {
    let alone = import(&cluster_queue("", "")).objects.remove(0);
    let expected = "{match: {namespaces: [lab]}, minRuntime: 0s, reclaim: Never, \
        quotas: [{resource: a.io/gpu, nodeSelector: {gpu: h100}, guaranteed: 8, limit: 8}]}";
    assert_eq!(alone["spec"], yaml(expected));

    let in_cohort =
        "cohortName: all, preemption: {reclaimWithinCohort: Any}, fairSharing: {weight: 3}";
    let spec = import(&cluster_queue("borrowingLimit: 4", in_cohort))
        .objects
        .remove(0)["spec"]
        .take();
    assert_eq!(spec["quotas"][0]["limit"], 12);
    assert_eq!(spec["reclaim"], "Guarantee");
    assert_eq!(spec["weight"], 3);
}

#[test]
fn a_queue_of_volcano_goes_by_weight_unless_it_says_what_it_deserves() {
    let by_weight = import(&volcano_queue("weight: 2, capability: {cpu: 9}"));
    assert_eq!(by_weight.objects[0]["spec"]["reclaim"], "FairShare");
    assert!(by_weight.notes.contains("windlass.dev/queue=v"));

    let deserving = import(&volcano_queue("deserved: {cpu: 4}"))
        .objects
        .remove(0);
    assert_eq!(
        deserving["spec"]["quotas"],
        yaml("[{resource: cpu, guaranteed: 4}]")
    );
    assert_eq!(deserving["spec"]["reclaim"], "Guarantee");
}

#[test]
fn what_a_queue_cannot_say_is_refused() {
    let second = format!(
        "{{{KUEUE}: LocalQueue, metadata: {{name: r, namespace: lab}}, spec: {{clusterQueue: other}}}}"
    );
    for (input, says) in [
        (volcano_queue("parent: research"), "no hierarchy"),
        (
            volcano_queue("reclaimable: false"),
            "can always be reclaimed",
        ),
        (cluster_queue("lendingLimit: 1", ""), "always lent"),
        (
            format!("{}\n---\n{second}", cluster_queue("", "")),
            "two ClusterQueues",
        ),
    ] {
        assert_refused(&input, says);
    }
}

#[test]
fn volcanos_zero_is_no_limit_and_its_root_is_no_team() {
    let spec = "parent: root, deserved: {cpu: 4}, guarantee: {resource: {cpu: 2, memory: 1Gi}}, capability: {cpu: 0}";
    let root = volcano_queue("weight: 1").replace("name: v", "name: root");
    let imported = import(&format!("{}\n---\n{root}", volcano_queue(spec)));

    let expected = "[{resource: cpu, guaranteed: 4}, {resource: memory, guaranteed: 1Gi}]";
    assert_eq!(imported.objects.len(), 1);
    assert_eq!(imported.objects[0]["spec"]["quotas"], yaml(expected));
}

#[test]
fn flavors_that_cannot_be_told_apart_are_refused() {
    let with_two =
        cluster_queue("", "").replace("flavors: [", "flavors: [{name: any, resources: []}, ");
    let unlabelled = format!("{{{KUEUE}: ResourceFlavor, metadata: {{name: any}}}}");
    assert_refused(&format!("{with_two}\n---\n{unlabelled}"), "two flavors");
}
