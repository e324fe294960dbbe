//! A HorizontalPodAutoscaler, or a KEDA ScaledObject.

use serde_json::{Value, json};
use windlass_api::{
    API_VERSION,
    json::{Lenient, split_api_version},
    quantity::Quantity,
};

use crate::{
    argo,
    inputs::{Inputs, name_of, namespace_of},
    node::{Node, Result},
    output::{Output, namespaced_object, put},
    sources::source_of,
};

pub(crate) fn convert_hpa(hpa: &Node<'_>, inputs: &Inputs<'_>) -> Result<Output> {
    let owners = hpa.value["metadata"]["ownerReferences"].items();
    if owners.iter().any(|owner| owner["kind"] == "ScaledObject") {
        let mut output = Output::default();
        output.note("it is left out, since KEDA made it; import its ScaledObject");
        return Ok(output);
    }

    let written = hpa.get("spec");
    let is_v1 = hpa.get("apiVersion").value == "autoscaling/v1";
    let has_more = |(key, _): (&String, &Value)| {
        ["metrics", "behavior"]
            .iter()
            .any(|name| *key == format!("autoscaling.alpha.kubernetes.io/{name}"))
    };
    if hpa.get("apiVersion").value == "autoscaling/v2beta1"
        || hpa.at("metadata.annotations").value.entries().any(has_more)
    {
        return hpa
            .get("apiVersion")
            .refuse("this form is not read; export it as autoscaling/v2");
    }
    written.only(
        "scaleTargetRef minReplicas maxReplicas metrics behavior targetCPUUtilizationPercentage",
    )?;

    let mut spec = written.copy("minReplicas maxReplicas metrics behavior");
    if let percentage = written.get("targetCPUUtilizationPercentage")
        && percentage.is_set()
        && is_v1
    {
        let target = json!({"type": "Utilization", "averageUtilization": percentage.value});
        spec["metrics"] =
            json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]);
    }

    let mut output = Output::default();
    spec["scaleTargetRef"] = retarget(
        written.get("scaleTargetRef").copy("apiVersion kind name"),
        hpa.value,
        inputs,
    );
    output
        .objects
        .push(namespaced_object("Autoscaler", hpa.value, spec));
    Ok(output)
}

/// An Argo Rollout that is among the inputs, and converts, is about to be one of ours.
fn retarget(mut reference: Value, scaler: &Value, inputs: &Inputs<'_>) -> Value {
    let is_it = |(_, rollout): (usize, &Value)| {
        reference["name"] == name_of(rollout)
            && namespace_of(rollout) == namespace_of(scaler)
            && argo::convert(&Node::root(rollout), inputs).is_ok()
    };
    let is_argo = split_api_version(reference["apiVersion"].text()).0 == "argoproj.io"
        && reference["kind"] == "Rollout";

    if is_argo && inputs.of_kind("argoproj.io", "Rollout").any(is_it) {
        reference["apiVersion"] = API_VERSION.into();
    }
    reference
}

pub(crate) fn convert_scaled_object(object: &Node<'_>, inputs: &Inputs<'_>) -> Result<Output> {
    let written = object.get("spec");
    if !written.get("idleReplicaCount").is_null() {
        return written
            .get("idleReplicaCount")
            .refuse("there is no count below the minimum; use minReplicaCount: 0");
    }
    written
        .at("advanced.scalingModifiers")
        .refuse_if_set("formulas are not translated; put the formula into one Prometheus query")?;
    written.only("scaleTargetRef pollingInterval cooldownPeriod minReplicaCount maxReplicaCount fallback advanced triggers")?;
    written
        .get("advanced")
        .only("horizontalPodAutoscalerConfig")?;

    let mut output = Output::default();
    let mut target = json!({"apiVersion": "apps/v1", "kind": "Deployment"});
    for (key, value) in written
        .get("scaleTargetRef")
        .copy("apiVersion kind name")
        .entries()
    {
        target[key] = value.clone();
    }
    let mut spec = json!({
        "scaleTargetRef": retarget(target, object.value, inputs),
        "maxReplicas": written.get("maxReplicaCount").count_or(100)?,
    });
    put(
        &mut spec,
        "behavior",
        written
            .at("advanced.horizontalPodAutoscalerConfig.behavior")
            .value
            .clone(),
    );

    let triggers = written.get("triggers").items()?;
    if triggers.is_empty() {
        return written.get("triggers").refuse("is empty; give a trigger");
    }
    for trigger in &triggers {
        add_trigger(trigger, &mut spec, inputs, &mut output)?;
    }

    // KEDA does not go to zero by cpu and memory alone.
    let can_wake = triggers
        .iter()
        .any(|trigger| !["cpu", "memory"].contains(&trigger.value["type"].text()));
    let minimum = written
        .get("minReplicaCount")
        .count_or(0)?
        .max(i64::from(!can_wake));
    spec["minReplicas"] = minimum.into();
    if minimum == 0 {
        spec["idleAfter"] = format!("{}s", written.get("cooldownPeriod").count_or(300)?).into();
    }

    add_fallback(&written, &mut spec, &mut output)?;
    apply_pause(&object.at("metadata.annotations"), &mut spec)?;
    output
        .objects
        .push(namespaced_object("Autoscaler", object.value, spec));
    Ok(output)
}

fn add_fallback(written: &Node<'_>, spec: &mut Value, output: &mut Output) -> Result<()> {
    let fallback = written.get("fallback");
    if !fallback.is_set() {
        return Ok(());
    }
    fallback.only("failureThreshold replicas behavior")?;
    match fallback
        .get("behavior")
        .optional_text()?
        .unwrap_or("static")
    {
        "static" => {
            output.note("the fallback is now a floor, so a workload above it stays as it is")
        }
        "currentReplicasIfHigher" => {}
        "currentReplicas" => return Ok(()),
        _ => {
            return fallback
                .get("behavior")
                .refuse("an unknown metric never scales down; use currentReplicasIfHigher");
        }
    }

    let seconds = fallback.get("failureThreshold").count_or(0)?
        * written.get("pollingInterval").count_or(30)?;
    spec["fallback"] =
        json!({"replicas": fallback.get("replicas").count_or(0)?, "after": format!("{seconds}s")});
    Ok(())
}

fn apply_pause(annotations: &Node<'_>, spec: &mut Value) -> Result<()> {
    for (key, value) in annotations.entries()? {
        match key.strip_prefix("autoscaling.keda.sh/") {
            Some(_) if value.value == "false" => {}
            Some("paused") => spec["mode"] = "Recommend".into(),
            Some(_) => return value.refuse("only a plain pause is translated; remove this, and set the replicas or the behavior yourself"),
            None => {}
        }
    }
    Ok(())
}

fn add_trigger(
    trigger: &Node<'_>,
    spec: &mut Value,
    inputs: &Inputs<'_>,
    output: &mut Output,
) -> Result<()> {
    trigger.only("type name metadata metricType authenticationRef useCachedMetrics")?;
    let metadata = trigger.get("metadata");

    let metric = match trigger.get("type").text()? {
        name @ ("cpu" | "memory") => resource_metric(name, trigger)?,
        "prometheus" => prometheus_metric(trigger, inputs, output)?,
        "cron" => {
            metadata.only("timezone start end desiredReplicas")?;
            let mut schedule = metadata.copy("start end");
            schedule["minReplicas"] = metadata.get("desiredReplicas").count_or(1)?.into();
            put(&mut schedule, "timeZone", metadata.get("timezone").value.clone());
            spec.slot("schedules").list().push(schedule);
            return Ok(());
        }
        _ => return trigger.get("type").refuse("only cpu, memory, cron and prometheus are translated; export the value to Prometheus, or keep KEDA for this one"),
    };
    spec.slot("metrics").list().push(metric);
    Ok(())
}

fn quantity(node: &Node<'_>) -> Result<Value> {
    let text = node
        .value
        .as_str()
        .map_or_else(|| node.value.to_string(), |text| text.trim().to_owned());
    match text.parse::<Quantity>() {
        Ok(_) => Ok(text.into()),
        Err(_) => node.refuse("must be a number"),
    }
}

fn resource_metric(name: &str, trigger: &Node<'_>) -> Result<Value> {
    let metadata = trigger.get("metadata");
    metadata.only("type value containerName")?;

    let stated = trigger
        .get("metricType")
        .optional_text()?
        .or(metadata.get("type").optional_text()?);
    let target = match stated {
        Some("Utilization") => {
            json!({"type": "Utilization", "averageUtilization": metadata.get("value").count_or(-1)?})
        }
        Some("AverageValue") => {
            json!({"type": "AverageValue", "averageValue": quantity(&metadata.get("value"))?})
        }
        _ => {
            return trigger
                .get("metricType")
                .refuse("use Utilization or AverageValue");
        }
    };

    Ok(match metadata.get("containerName").optional_text()? {
        Some(container) => {
            json!({"type": "ContainerResource", "containerResource": {"name": name, "container": container, "target": target}})
        }
        None => json!({"type": "Resource", "resource": {"name": name, "target": target}}),
    })
}

fn prometheus_metric(
    trigger: &Node<'_>,
    inputs: &Inputs<'_>,
    output: &mut Output,
) -> Result<Value> {
    let metadata = trigger.get("metadata");
    metadata.only("serverAddress query threshold activationThreshold ignoreNullValues metricName authModes customHeaders timeout")?;

    let threshold = quantity(&metadata.get("threshold"))?;
    let target = match trigger
        .get("metricType")
        .optional_text()?
        .unwrap_or("AverageValue")
    {
        "AverageValue" => json!({"type": "AverageValue", "averageValue": threshold}),
        "Value" => json!({"type": "Value", "value": threshold}),
        _ => {
            return trigger
                .get("metricType")
                .refuse("use AverageValue or Value");
        }
    };

    // KEDA takes no result for zero unless it is told otherwise, and Windlass for unknown.
    let mut query = metadata.get("query").text()?.trim().to_owned();
    if ![json!("false"), json!(false)].contains(metadata.get("ignoreNullValues").value)
        && !query.starts_with("scalar(")
    {
        let ending = if query.contains('#') { "\n" } else { "" };
        query = format!("({query}{ending}) or on() vector(0)");
    }

    let mut prometheus = json!({"query": query, "target": target});
    put(
        &mut prometheus,
        "source",
        source_of(&metadata.get("serverAddress"), inputs, output)?,
    );
    if metadata.get("activationThreshold").is_set() {
        prometheus["activation"] = quantity(&metadata.get("activationThreshold"))?;
    }
    Ok(json!({"type": "Prometheus", "prometheus": prometheus}))
}
