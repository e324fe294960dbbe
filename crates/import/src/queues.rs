//! An ElasticQuota, Kueue's ClusterQueue, or Volcano's Queue.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use windlass_api::{json::Lenient, quantity::Quantity};

use crate::{
    inputs::{Inputs, name_of, namespace_of},
    node::{Node, Result},
    output::{Output, cluster_object, put},
};

const KUEUE: &str = "kueue.x-k8s.io";
const VOLCANO: &str = "scheduling.volcano.sh";
const VOLCANO_QUEUE_ANNOTATION: &str = "scheduling.volcano.sh/queue-name";
const NO_HEAD_OF_LINE: &str = "a pod that does not fit no longer holds up those behind it";

/// None of the three spares a pod for being young.
fn finish(input: &Node<'_>, mut spec: Value, mut output: Output) -> Output {
    spec["minRuntime"] = "0s".into();
    let queue = cluster_object("Queue", name_of(input.value), input.value, spec);
    output.objects.push(queue);
    output
}

fn quantity(node: &Node<'_>) -> Result<Quantity> {
    match Quantity::from_json(node.value) {
        Some(amount) if amount >= Quantity::ZERO => Ok(amount),
        _ => node.refuse("must be a quantity, such as 8 or 64Gi"),
    }
}

/// A schema takes no number with a fraction.
fn amount(node: &Node<'_>) -> Result<Value> {
    quantity(node)?;
    Ok(match node.value {
        Value::Number(number) if number.is_f64() => number.to_string().into(),
        other => other.clone(),
    })
}

/// Joins two maps of amounts by resource.
fn quotas(guaranteed: &Node<'_>, limits: &Node<'_>) -> Result<Value> {
    let mut by_resource = BTreeMap::new();
    for (field, amounts) in [("guaranteed", guaranteed), ("limit", limits)] {
        for (resource, written) in amounts.entries()? {
            let quota = by_resource
                .entry(resource)
                .or_insert_with(|| json!({"resource": resource}));
            quota[field] = amount(&written)?;
        }
    }
    Ok(by_resource.into_values().collect())
}

pub(crate) fn convert_elastic_quota(quota: &Node<'_>) -> Result<Output> {
    let written = quota.get("spec");
    written.only("min max")?;
    let namespace = quota.at("metadata.namespace").text()?;

    let mut spec = json!({"match": {"namespaces": [namespace]}});
    put(
        &mut spec,
        "quotas",
        quotas(&written.get("min"), &written.get("max"))?,
    );

    let mut output = Output::default();
    output.note("it may now borrow all idle capacity, and not only other quotas' unused min");

    // A namespace has one ElasticQuota, and those of two namespaces may have one name.
    let mut output = finish(quota, spec, output);
    for queue in &mut output.objects {
        queue["metadata"]["name"] = namespace.into();
    }
    Ok(output)
}

pub(crate) fn convert_cluster_queue(queue: &Node<'_>, inputs: &Inputs<'_>) -> Result<Output> {
    let written = queue.get("spec");
    written.only("namespaceSelector resourceGroups cohort cohortName queueingStrategy preemption fairSharing flavorFungibility stopPolicy")?;
    if written
        .get("stopPolicy")
        .optional_text()?
        .is_some_and(|policy| policy != "None")
    {
        return written
            .get("stopPolicy")
            .refuse("a Queue cannot be stopped; remove this, and set its limits to 0");
    }

    let mut output = Output::default();
    if written.get("queueingStrategy").value == "StrictFIFO" {
        output.note(NO_HEAD_OF_LINE);
    }
    let can_borrow = written.get("cohortName").is_set() || written.get("cohort").is_set();
    if can_borrow {
        output.note("it may now borrow all idle capacity, and not only its cohort's");
    }

    output.note(
        "resources that it does not cover, and nodes of no flavor of its own, are now unlimited",
    );
    if written.get("namespaceSelector").is_null() {
        output.note("with no namespaceSelector it admitted nobody; it now serves its LocalQueues' namespaces");
    }

    let mut quotas = Vec::new();
    for group in written.get("resourceGroups").items()? {
        group.only("coveredResources flavors")?;
        let mut earlier = Vec::new();
        for flavor in group.get("flavors").items()? {
            let labels = node_labels(&flavor.get("name"), inputs, &mut output)?;
            if earlier.iter().any(|other| may_share_nodes(&labels, other)) {
                return flavor.get("name").refuse("a node could count for two flavors; give them different values of one node label");
            }
            earlier.push(labels.clone());

            for resource in flavor.get("resources").items()? {
                let mut quota = kueue_quota(&resource, can_borrow)?;
                put(&mut quota, "nodeSelector", labels.clone());
                quotas.push(quota);
            }
        }
    }

    let mut spec = json!({"match": namespaces_of_cluster_queue(queue, inputs)?});
    put(&mut spec, "quotas", quotas);
    if let weight = written.at("fairSharing.weight")
        && !weight.is_null()
    {
        let whole = quantity(&weight)?.as_integer().filter(|weight| *weight > 0);
        spec["weight"] = whole
            .ok_or_else(|| weight.fault("a weight is a whole number from 1; scale all weights"))?
            .into();
    }

    spec["reclaim"] = match written
        .at("preemption.reclaimWithinCohort")
        .optional_text()?
    {
        None | Some("Never") => "Never",
        Some("LowerPriority") => {
            output.note("it now reclaims its guarantee from borrowers of any priority");
            "Guarantee"
        }
        Some(_) => "Guarantee",
    }
    .into();
    output.note(
        "its pods preempt by priority as any do, unless their class has preemptionPolicy: Never",
    );
    Ok(finish(queue, spec, output))
}

fn may_share_nodes(labels: &Value, other: &Value) -> bool {
    labels
        .entries()
        .all(|(key, value)| other.get(key).is_none_or(|theirs| theirs == value))
}

fn kueue_quota(resource: &Node<'_>, can_borrow: bool) -> Result<Value> {
    resource.only("name nominalQuota borrowingLimit lendingLimit")?;
    if !resource.get("lendingLimit").is_null() {
        return resource
            .get("lendingLimit")
            .refuse("idle capacity is always lent; remove this, and let the Queue reclaim");
    }

    let nominal = resource.get("nominalQuota");
    let mut quota =
        json!({"resource": resource.get("name").text()?, "guaranteed": amount(&nominal)?});
    let borrowing = resource.get("borrowingLimit");
    if !can_borrow {
        quota["limit"] = amount(&nominal)?;
    } else if !borrowing.is_null() {
        let limit = quantity(&nominal)? + quantity(&borrowing)?;
        quota["limit"] = match limit.as_integer() {
            Some(whole) => whole.into(),
            None => format!("{}m", limit.milli()).into(),
        };
    }
    Ok(quota)
}

fn node_labels(name: &Node<'_>, inputs: &Inputs<'_>, output: &mut Output) -> Result<Value> {
    let wanted = name.text()?;
    let Some(flavor) = inputs
        .take(KUEUE, "ResourceFlavor", |flavor| name_of(flavor) == wanted)
        .pop()
    else {
        return name.refuse("its ResourceFlavor says which nodes count; give that too");
    };

    if flavor["spec"]["tolerations"].is_array() {
        output.note(format!(
            "nothing adds the tolerations of the flavor {wanted} to pods; write them there"
        ));
    }
    Ok(flavor["spec"]["nodeLabels"].clone())
}

/// A workload reaches a ClusterQueue through a LocalQueue in its namespace.
fn namespaces_of_cluster_queue(queue: &Node<'_>, inputs: &Inputs<'_>) -> Result<Value> {
    let name = name_of(queue.value);
    let local = inputs.take(KUEUE, "LocalQueue", |local| {
        local["spec"]["clusterQueue"] == name
    });
    let namespaces: BTreeSet<&str> = local.iter().map(|local| namespace_of(local)).collect();

    for (_, other) in inputs.of_kind(KUEUE, "LocalQueue") {
        if other["spec"]["clusterQueue"] != name && namespaces.contains(namespace_of(other)) {
            return queue.get("spec").refuse(format!(
                "the namespace {:?} uses two ClusterQueues, and can be in only one Queue; split it",
                namespace_of(other)
            ));
        }
    }

    let mut scope = json!({});
    put(&mut scope, "namespaces", Vec::from_iter(namespaces));
    put(
        &mut scope,
        "namespaceSelector",
        queue.at("spec.namespaceSelector").value.clone(),
    );
    if scope == json!({}) {
        return queue
            .at("spec.namespaceSelector")
            .refuse("it does not say whose queue this is; give its LocalQueues too");
    }
    Ok(scope)
}

pub(crate) fn convert_volcano_queue(queue: &Node<'_>, inputs: &Inputs<'_>) -> Result<Output> {
    let written = queue.get("spec");
    let name = name_of(queue.value);
    let mut output = Output::default();
    if name == "root" {
        output.note("it is left out, since it stands for the whole cluster");
        return Ok(output);
    }

    let has_children = inputs
        .of_kind(VOLCANO, "Queue")
        .any(|(_, other)| other["spec"]["parent"] == name);
    if has_children
        || written
            .get("parent")
            .optional_text()?
            .is_some_and(|parent| parent != "root")
    {
        return written
            .get("parent")
            .refuse("Queues have no hierarchy; import the leaves, without their parent");
    }
    written.only("weight deserved guarantee capability reclaimable parent dequeueStrategy")?;
    if *written.get("reclaimable").value == false {
        return written.get("reclaimable").refuse("what is borrowed can always be reclaimed; remove this, or set capability to what it deserves");
    }

    if written.at("guarantee.resource").is_set() {
        output.note("its guarantee is no longer kept idle, but lent and reclaimed");
    }
    if written.get("dequeueStrategy").value == "fifo" {
        output.note(NO_HEAD_OF_LINE);
    }
    let is_by_weight = !written.get("deserved").is_set();

    // In Volcano a pod names its queue, or takes the one that its namespace names.
    let names_it =
        |namespace: &Value| namespace["metadata"]["annotations"][VOLCANO_QUEUE_ANNOTATION] == name;
    let namespaces = Vec::from_iter(
        inputs
            .take("", "Namespace", names_it)
            .into_iter()
            .map(name_of),
    );
    let scope = if namespaces.is_empty() {
        output.note(format!(
            "no pod can choose its Queue; label its namespaces windlass.dev/queue={name}"
        ));
        json!({"namespaceSelector": {"matchLabels": {"windlass.dev/queue": name}}})
    } else {
        json!({"namespaces": namespaces})
    };

    let mut spec = json!({
        "match": scope,
        "weight": written.get("weight").count_or(1)?,
        "reclaim": if is_by_weight { "FairShare" } else { "Guarantee" },
    });
    put(&mut spec, "quotas", volcano_quotas(&written)?);
    Ok(finish(queue, spec, output))
}

fn volcano_quotas(written: &Node<'_>) -> Result<Value> {
    let mut guaranteed = json!({});
    for field in ["deserved", "guarantee.resource"] {
        for (resource, stated) in written.at(field).entries()? {
            if Some(quantity(&stated)?) > Quantity::from_json(&guaranteed[resource]) {
                guaranteed[resource] = stated.value.clone();
            }
        }
    }

    // Volcano takes no CPU or memory for no limit.
    let mut limits = json!({});
    for (resource, stated) in written.get("capability").entries()? {
        if quantity(&stated)? > Quantity::ZERO || !["cpu", "memory"].contains(&resource) {
            limits[resource] = stated.value.clone();
        }
    }
    quotas(&Node::root(&guaranteed), &Node::root(&limits))
}
