//! An Argo Rollout, with the AnalysisTemplates that it uses.

mod analysis;
mod bounds;

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use self::analysis::{Checks, Timing};
use crate::{
    inputs::{Inputs, name_of, namespace_of},
    node::{Node, Result},
    output::{Output, namespaced_object, put},
};

const COPIED: &str = "replicas selector template minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds";
const GATEWAY_PLUGIN: &str = "argoproj-labs/gatewayAPI";

pub(crate) fn convert(rollout: &Node<'_>, inputs: &Inputs<'_>) -> Result<Output> {
    let written = rollout.get("spec");
    written.only(&format!(
        "{COPIED} strategy workloadRef progressDeadlineAbort rollbackWindow analysis restartAt"
    ))?;
    let mut spec = written.copy(COPIED);
    if written.get("workloadRef").is_set() {
        adopt(
            &written.get("workloadRef"),
            rollout.value,
            &mut spec,
            inputs,
        )?;
    }

    let strategy = written.get("strategy");
    strategy.only("canary blueGreen")?;
    let mut checks = Checks::new(rollout.value, inputs);
    spec["strategy"] = match (strategy.get("canary"), strategy.get("blueGreen")) {
        (canary, blue_green) if blue_green.is_null() => convert_canary(&canary, &mut checks)?,
        (canary, blue_green) if canary.is_null() => convert_blue_green(&blue_green, &mut checks)?,
        _ => return strategy.refuse("give either canary or blueGreen"),
    };

    let Checks {
        all, mut output, ..
    } = checks;
    put(&mut spec, "checks", all);
    if spec["strategy"]["type"] != "RollingUpdate" && !written.get("progressDeadlineAbort").is_set()
    {
        output.note("an update that passes its progress deadline is now aborted");
    }
    output
        .objects
        .push(namespaced_object("Rollout", rollout.value, spec));
    Ok(output)
}

fn adopt(
    reference: &Node<'_>,
    rollout: &Value,
    spec: &mut Value,
    inputs: &Inputs<'_>,
) -> Result<()> {
    let name = reference.get("name").text()?;
    let is_it =
        |other: &Value| name_of(other) == name && namespace_of(other) == namespace_of(rollout);
    let found = inputs.take("apps", "Deployment", is_it).pop();
    let Some(deployment) = found.filter(|_| reference.get("kind").value == "Deployment") else {
        return reference.refuse("a Rollout has its own template; give the Deployment too");
    };

    spec["template"] = deployment["spec"]["template"].clone();
    spec.fill("selector", deployment["spec"]["selector"].clone());
    spec["adopt"] = json!({"deployment": name});
    Ok(())
}

/// Argo takes a number for seconds.
fn duration(node: &Node<'_>) -> Result<String> {
    match node.count_or(0) {
        Ok(seconds) => Ok(format!("{seconds}s")),
        Err(_) => Ok(node.text()?.to_owned()),
    }
}

fn convert_canary(canary: &Node<'_>, checks: &mut Checks<'_>) -> Result<Value> {
    canary.only("steps analysis maxSurge maxUnavailable canaryService stableService trafficRouting scaleDownDelaySeconds")?;
    let mut ours = json!({});
    let mut steps = Vec::new();
    for step in canary.get("steps").items()? {
        steps.extend(convert_step(&step, checks)?);
    }

    let background = canary.get("analysis");
    if background.is_set() {
        let written_steps = canary.get("steps").value.items();
        let first_share = written_steps
            .iter()
            .position(|step| step["setWeight"].as_i64() > Some(0));
        if background.get("startingStep").count_or(0)?
            > first_share.map_or(0, |index| index as i64 + 1)
        {
            return background.get("startingStep").refuse("background checks begin with the first weight; remove this, or use an analysis step");
        }
        ours["backgroundChecks"] = checks.add(&background, Timing::Background)?.into();
    }
    let namespace = canary
        .at("trafficRouting.plugins")
        .get(GATEWAY_PLUGIN)
        .get("namespace");
    let own = namespace_of(checks.rollout);
    if namespace
        .optional_text()?
        .is_some_and(|other| !own.is_empty() && other != own)
    {
        return namespace.refuse("a route must be in the Rollout's namespace; move it there");
    }
    put(&mut ours, "traffic", traffic(canary)?);

    let mut strategy = json!({"type": "RollingUpdate"});
    put(
        &mut strategy,
        "rollingUpdate",
        canary.copy("maxSurge maxUnavailable"),
    );
    if !steps.is_empty() {
        ours["steps"] = steps.into();
        strategy["type"] = "Canary".into();
        strategy["canary"] = ours;
    } else if ours != json!({}) {
        return canary
            .get("steps")
            .refuse("checks and routes need a canary with steps; add a setWeight");
    }
    Ok(strategy)
}

fn convert_step(step: &Node<'_>, checks: &mut Checks<'_>) -> Result<Vec<Value>> {
    step.only("setWeight pause analysis")?;
    let [(name, written)] = &step.entries()?[..] else {
        return step.refuse("give one of setWeight, pause and analysis");
    };

    Ok(match *name {
        "setWeight" => vec![json!({"weight": {"percent": written.count_or(0)?}})],
        "pause" if written.get("duration").is_null() => vec![json!({"approval": {}})],
        "pause" => vec![json!({"pause": {"duration": duration(&written.get("duration"))?}})],
        "analysis" => checks.add(written, Timing::Step)?,
        _ => {
            return written
                .refuse("has no counterpart in Windlass; remove it, if you can do without");
        }
    })
}

fn traffic(canary: &Node<'_>) -> Result<Value> {
    let routing = canary.get("trafficRouting");
    if routing.is_null() {
        let why = "Services follow the revisions only together with a route; add a Gateway API route, or remove this";
        canary.get("canaryService").refuse_if_set(why)?;
        canary.get("stableService").refuse_if_set(why)?;
        return Ok(Value::Null);
    }

    let plugin = routing.get("plugins").get(GATEWAY_PLUGIN);
    if routing.entries()?.len() != 1
        || routing.get("plugins").entries()?.len() != 1
        || !plugin.is_set()
    {
        return routing.refuse("weights are set only through the Gateway API; move the traffic to an HTTPRoute or a GRPCRoute");
    }
    plugin.only("httpRoute httpRoutes grpcRoute grpcRoutes namespace")?;

    let mut routes = Vec::new();
    for (field, kind) in [("httpRoute", "HTTPRoute"), ("grpcRoute", "GRPCRoute")] {
        routes.extend(
            plugin
                .get(field)
                .optional_text()?
                .map(|name| json!({"kind": kind, "name": name})),
        );
        for route in plugin.get(&format!("{field}s")).items()? {
            route.only("name")?;
            routes.push(json!({"kind": kind, "name": route.get("name").text()?}));
        }
    }

    let mut traffic = canary.copy("stableService canaryService");
    traffic["routes"] = routes.into();
    add_delay(canary, &mut traffic)?;
    Ok(traffic)
}

fn add_delay(strategy: &Node<'_>, ours: &mut Value) -> Result<()> {
    let seconds = strategy.get("scaleDownDelaySeconds");
    if !seconds.is_null() {
        ours["scaleDownDelay"] = duration(&seconds)?.into();
    }
    Ok(())
}

fn convert_blue_green(written: &Node<'_>, checks: &mut Checks<'_>) -> Result<Value> {
    written
        .get("postPromotionAnalysis")
        .refuse_if_set("checks run only before the switch; move them to prePromotionAnalysis")?;
    written
        .get("autoPromotionSeconds")
        .refuse_if_set("there is no timed promotion; use minReadySeconds, or a check")?;
    written.only("activeService previewService autoPromotionEnabled prePromotionAnalysis scaleDownDelaySeconds")?;

    let mut ours = written.copy("activeService previewService");
    put(
        &mut ours,
        "autoPromote",
        written.get("autoPromotionEnabled").value.clone(),
    );
    add_delay(written, &mut ours)?;
    if written.get("prePromotionAnalysis").is_set() {
        ours["checks"] = checks
            .add(&written.get("prePromotionAnalysis"), Timing::BeforeSwitch)?
            .into();
    }
    Ok(json!({"type": "BlueGreen", "blueGreen": ours}))
}
