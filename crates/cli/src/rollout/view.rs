//! What `rollout status` and `rollout history` print.

use std::cmp::Ordering;

use serde::Serialize;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::containers,
    v1alpha1::{CheckResult, PROMOTION},
};

use super::observed::{Observed, revision_number};
use crate::terminal::{self, Format, PLAIN};

fn images(revision: &Value) -> Vec<&str> {
    containers(&revision["spec"]["template"]["spec"])
        .map(|container| container.image())
        .collect()
}

#[derive(Serialize)]
struct History<'a> {
    revisions: Vec<Revision<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Revision<'a> {
    revision: u64,
    replica_set: &'a str,
    images: Vec<&'a str>,
    change_cause: &'a str,
    /// `stable`, `updating`, `aborted` or `was stable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'static str>,
}

fn standing(rollout: &Observed, revision: &Value) -> Option<&'static str> {
    let metadata = &revision["metadata"];
    if metadata["name"] == *rollout.status.stable_replica_set {
        Some("stable")
    } else if rollout.is_aborted(revision) {
        Some("aborted")
    } else if rollout.is_updating_to(revision) {
        Some("updating")
    } else if metadata["annotations"][PROMOTION].is_string() {
        Some("was stable")
    } else {
        None
    }
}

/// Returns nothing for a check that has no sample yet.
fn tally(result: Option<&CheckResult>) -> String {
    match result {
        Some(result) if !result.message.is_empty() => format!(
            ": {} good, {} bad; {}",
            result.successes, result.failures, result.message
        ),
        _ => String::new(),
    }
}

pub fn history(rollout: &Observed, format: Format) -> anyhow::Result<()> {
    let mut revisions = Vec::new();
    for revision in rollout.revisions.iter().rev() {
        let metadata = &revision["metadata"];
        revisions.push(Revision {
            revision: revision_number(revision),
            replica_set: metadata["name"].text(),
            images: images(revision),
            change_cause: metadata["annotations"]["kubernetes.io/change-cause"].text(),
            status: standing(rollout, revision),
        });
    }

    let history = History { revisions };
    format.print(&history, |page| {
        for line in history_table(&history) {
            page.add(&[(PLAIN, &line)]);
        }
    })
}

fn history_table(history: &History<'_>) -> Vec<String> {
    let header = ["REVISION", "REPLICASET", "IMAGES", "CHANGE-CAUSE", "STATUS"];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    for revision in &history.revisions {
        rows.push(vec![
            revision.revision.to_string(),
            revision.replica_set.to_owned(),
            revision.images.join(", "),
            revision.change_cause.to_owned(),
            revision.status.unwrap_or_default().to_owned(),
        ]);
    }
    terminal::table(&rows)
}

pub fn status(rollout: &Observed) -> String {
    let mut lines = summary(rollout);
    lines.extend(steps(rollout));
    lines.extend(active_revisions(rollout));
    lines
        .iter()
        .map(|line| terminal::line(line.trim_end()) + "\n")
        .collect()
}

fn summary(rollout: &Observed) -> Vec<String> {
    let Observed { spec, status, .. } = rollout;
    let state = match status.conditions.get("Ready") {
        Some(ready) if rollout.is_current() => format!("{}  {}", ready.reason, ready.message),
        _ => "waiting for the controller".to_owned(),
    };
    let name = rollout.name();
    let strategy = &spec.strategy.r#type;
    let mut lines = vec![format!("rollout/{name} ({strategy:?}): {state}")];

    if let Some(conflict) = &rollout.conflict {
        lines.push(format!("DeploymentConflict: {conflict}"));
    }
    if let Some(condition) = status.conditions.get("FailedOver") {
        lines.push(format!("FailedOver: {}", condition.message));
    }
    if let Some(held) = &status.held
        && held.replicas > spec.replicas
    {
        lines.push(format!(
            "replicas: held at {} until the HPA sees all of the load again",
            held.replicas
        ));
    }
    if let Some(new) = status.weight {
        lines.push(format!("traffic: {}% stable, {new}% new", 100 - new));
    }
    lines
}

fn steps(rollout: &Observed) -> Vec<String> {
    let Some(update) = &rollout.status.update else {
        return Vec::new();
    };

    let mut lines = Vec::new();
    for (index, step) in (0..).zip(&update.steps) {
        let mark = match index.cmp(&update.step) {
            Ordering::Less => "done",
            Ordering::Equal if update.aborted.is_some() => "FAIL",
            Ordering::Equal => "now",
            Ordering::Greater => "",
        };
        let tally = tally(update.checks.iter().find(|result| result.step == index));
        lines.push(format!("  {mark:<4} {:>2}. {step}{tally}", index + 1));
    }

    for background in &update.background_checks {
        let name = &background.check.name;
        let tally = tally(background.result.as_ref());
        lines.push(format!("  background check {name}{tally}"));
    }
    lines
}

fn active_revisions(rollout: &Observed) -> Vec<String> {
    let header = ["REVISION", "ROLE", "AVAILABLE", "IMAGES"];
    let mut rows = vec![header.map(str::to_owned).to_vec()];

    for revision in &rollout.revisions {
        let replicas = &revision["spec"]["replicas"];
        let role = if revision["metadata"]["name"].text() == rollout.status.stable_replica_set {
            "stable"
        } else if rollout.is_updating_to(revision) {
            "new"
        } else if *replicas != 0 {
            "old"
        } else {
            continue;
        };

        let available = revision["status"]["availableReplicas"].as_i64();
        rows.push(vec![
            revision_number(revision).to_string(),
            role.to_owned(),
            format!("{}/{replicas}", available.unwrap_or(0)),
            images(revision).join(", "),
        ]);
    }
    terminal::table(&rows)
}
